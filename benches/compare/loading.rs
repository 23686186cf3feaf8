//! `Cache::get_or_load` beside the loading calls of moka and quick_cache.
//!
//! The source hands out values that exist already, so only the cache's own work is timed.

use std::convert::Infallible;
use std::hash::Hash;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use larder::ToBytes;
use larder::prelude::*;
use quick_cache::{UnitWeighter, sync::DefaultLifecycle};
use serde::{Deserialize, Serialize, Serializer};
use tokio::runtime::{self, Runtime};

use crate::contender::{self, Contender};
use crate::options::Options;
use crate::report::{self, Report};
use crate::speed::race::{Race, Standing};
use crate::speed::racer::{Operation, Racer};
use crate::trace::{Batch, Trace};
use crate::{lineup, output, workload};

/// How many entries each cache holds.
const ENTRIES: usize = 10_000;
const TTL: Duration = Duration::from_secs(3600);

/// Its fields hold 60 bytes, and each line 40 more.
#[derive(Serialize, Deserialize)]
struct Order {
    id: u64,
    customer: u64,
    total: f64,
    status: u32,
    address: String,
    lines: Vec<Line>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    product: String,
    quantity: u32,
    price: f64,
}

/// What every cache is given and gives back.
#[derive(Clone, Deserialize)]
#[serde(from = "Order")]
struct Value(Arc<Order>);

impl From<Order> for Value {
    fn from(order: Order) -> Self {
        Self(Arc::new(order))
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

fn order(id: usize, lines: usize) -> Value {
    let line = Line {
        product: "Loose leaf Darjeeling, 250 g".into(),
        quantity: 2,
        price: 12.5,
    };
    Value::from(Order {
        id: id as u64,
        customer: 4711,
        total: 25.0,
        status: 1,
        address: "Karl Johans gate 22, 0026 Oslo N".into(),
        lines: vec![line; lines],
    })
}

/// The keys and values of one row, by their rank in popularity.
struct Source<K> {
    keys: Vec<K>,
    values: Vec<Value>,
}

impl<K> Source<K> {
    fn load(&self, rank: usize, is_hit: &mut bool) -> Value {
        *is_hit = false;
        self.values[rank % ENTRIES].clone()
    }
}

/// A cache's loading call, which takes a key's rank and clears the flag if it has to load.
struct Caller<C> {
    name: &'static str,
    call: C,
    len: Box<dyn Fn() -> usize + Sync>,
}

struct Blocking<F>(F);

struct Awaited<F>(F);

trait Call: Sync {
    /// Returns the number of hits.
    fn each(&self, ranks: impl Iterator<Item = usize>) -> usize;
}

impl<F: Fn(usize, &mut bool) -> Value + Sync> Call for Blocking<F> {
    fn each(&self, ranks: impl Iterator<Item = usize>) -> usize {
        let mut hits = 0;
        for rank in ranks {
            let mut is_hit = true;
            black_box(self.0(rank, &mut is_hit));
            hits += usize::from(is_hit);
        }
        hits
    }
}

impl<F: AsyncFn(usize, &mut bool) -> Value + Sync> Call for Awaited<F> {
    fn each(&self, ranks: impl Iterator<Item = usize>) -> usize {
        thread_local! {
            static RUNTIME: Runtime = runtime::Builder::new_current_thread().build().expect("it has no driver");
        }
        let calls = async {
            let mut hits = 0;
            for rank in ranks {
                let mut is_hit = true;
                black_box(self.0(rank, &mut is_hit).await);
                hits += usize::from(is_hit);
            }
            hits
        };
        RUNTIME.with(|runtime| runtime.block_on(calls))
    }
}

/// The traces of this section hold ranks, so that no call pays for making its key.
fn rank(bytes: &[u8]) -> usize {
    usize::from_ne_bytes(bytes.try_into().expect("it is a rank"))
}

fn zipf(keys: usize, seed: u64) -> Trace {
    let ranks = workload::zipf_ranks(workload::SKEW, keys, seed);
    ranks.take(1_000_000).map(usize::to_ne_bytes).collect()
}

impl<C: Call> Contender for Caller<C> {
    fn lookup(&self, key: &[u8]) -> bool {
        self.call.each([rank(key)].into_iter()) == 1
    }

    fn store(&self, key: &[u8], _: &[u8]) {
        self.lookup(key);
    }

    fn settled_len(&self) -> usize {
        (self.len)()
    }
}

impl<C: Call> Racer for Caller<C> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn perform(&self, _: Operation, batch: Batch<'_>) -> usize {
        self.call.each(batch.keys().map(rank))
    }
}

trait Key: ToBytes + Hash + Eq + Clone + Send + Sync + 'static {}

impl<K: ToBytes + Hash + Eq + Clone + Send + Sync + 'static> Key for K {}

fn caller(
    name: &'static str,
    len: impl Fn() -> usize + Sync + 'static,
    call: impl Call + 'static,
) -> Box<dyn Racer> {
    let len = Box::new(len);
    Box::new(Caller { name, call, len })
}

fn larder<K: Key>(
    name: &'static str,
    cache: Cache<Value>,
    source: Arc<Source<K>>,
) -> Box<dyn Racer> {
    let same = cache.clone();
    let call = move |rank: usize, is_hit: &mut bool| {
        let load = || Ok::<_, Infallible>(Some(source.load(rank, is_hit)));
        let loaded = cache.get_or_load(&source.keys[rank], load);
        loaded.ok().flatten().expect("the source has every key")
    };
    caller(
        name,
        move || same.len().expect("it is open"),
        Blocking(call),
    )
}

fn larder_async<K: Key>(cache: Cache<Value>, source: Arc<Source<K>>) -> Box<dyn Racer> {
    let same = cache.clone();
    let call = async move |rank: usize, is_hit: &mut bool| {
        let load = async { Ok::<_, Infallible>(Some(source.load(rank, is_hit))) };
        let loaded = cache.get_or_load_async(&source.keys[rank], || load).await;
        loaded.ok().flatten().expect("the source has every key")
    };
    caller(
        "larder, async",
        move || same.len().expect("it is open"),
        Awaited(call),
    )
}

/// It has no TTL.
fn quick_cache<K: Key>(capacity: usize, source: Arc<Source<K>>) -> Box<dyn Racer> {
    let (hasher, lifecycle) = (contender::hasher(), DefaultLifecycle::default());
    let cache =
        quick_cache::sync::Cache::with(capacity, capacity as u64, UnitWeighter, hasher, lifecycle);
    let cache = Arc::new(cache);
    let same = cache.clone();
    let call = move |rank: usize, is_hit: &mut bool| {
        let load = || Ok::<_, Infallible>(source.load(rank, is_hit));
        let Ok(value) = cache.get_or_insert_with(&source.keys[rank], load);
        value
    };
    caller("quick_cache", move || same.len(), Blocking(call))
}

fn moka<K: Key>(capacity: usize, has_ttl: bool, source: Arc<Source<K>>) -> Box<dyn Racer> {
    let builder = moka::sync::Cache::builder().max_capacity(capacity as u64);
    let builder = if has_ttl {
        builder.time_to_live(TTL)
    } else {
        builder
    };
    let cache = builder.build_with_hasher(contender::hasher());
    let same = cache.clone();
    let call = move |rank: usize, is_hit: &mut bool| {
        cache.get_with_by_ref(&source.keys[rank], || source.load(rank, is_hit))
    };
    caller("moka", move || same.iter().count(), Blocking(call))
}

fn moka_async<K: Key>(capacity: usize, has_ttl: bool, source: Arc<Source<K>>) -> Box<dyn Racer> {
    let builder = moka::future::Cache::builder().max_capacity(capacity as u64);
    let builder = if has_ttl {
        builder.time_to_live(TTL)
    } else {
        builder
    };
    let cache = builder.build_with_hasher(contender::hasher());
    let same = cache.clone();
    let call = async move |rank: usize, is_hit: &mut bool| {
        let load = async { source.load(rank, is_hit) };
        cache.get_with_by_ref(&source.keys[rank], load).await
    };
    caller("moka, async", move || same.iter().count(), Awaited(call))
}

/// One workload, for any number of threads.
#[derive(Clone, Copy)]
struct Case {
    holds_all: bool,
    has_number_keys: bool,
    is_large: bool,
    has_ttl: bool,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        (0..16).map(|bits| Self {
            holds_all: bits & 8 == 0,
            has_number_keys: bits & 4 == 0,
            is_large: bits & 2 != 0,
            has_ttl: bits & 1 != 0,
        })
    }

    fn label(self, threads: usize) -> String {
        let room = if self.holds_all {
            "hit"
        } else {
            "room for 10%"
        };
        let key = if self.has_number_keys {
            "u64"
        } else {
            "string"
        };
        let value = if self.is_large { "2 KB" } else { "60 B" };
        let ttl = if self.has_ttl { "TTL" } else { "no TTL" };
        let threads = ["1 thread", "2 threads"][threads - 1];
        format!("{room}, {key}, {value}, {ttl}, {threads}")
    }

    fn keys(self) -> usize {
        if self.holds_all {
            ENTRIES
        } else {
            10 * ENTRIES
        }
    }

    /// In the order that [`ratios`](Self::ratios) expects.
    fn racers<K: Key>(self, key: fn(usize) -> K) -> Result<Vec<Box<dyn Racer>>> {
        let lines = if self.is_large { 50 } else { 0 };
        let source = Arc::new(Source {
            keys: (0..self.keys()).map(key).collect(),
            values: (0..ENTRIES).map(|id| order(id, lines)).collect(),
        });
        let capacity = if self.holds_all {
            lineup::room_for(ENTRIES)
        } else {
            ENTRIES
        };
        let live = || match self.has_ttl {
            true => Cache::live(&Keyspace::new(), "order")
                .max_entries(capacity)
                .ttl(TTL)
                .build(),
            false => Ok(Cache::new(capacity)),
        };
        let db = Keyspace::builder()
            .max_keys(capacity)
            .eviction(Eviction::Adaptive)
            .build()?;
        let ttl = if self.has_ttl { TTL } else { Duration::MAX };
        let encoded = Cache::builder(&db, "order").ttl(ttl).build()?;
        let racers = vec![
            larder("larder", live()?, source.clone()),
            larder_async(live()?, source.clone()),
            larder("larder, encoded", encoded, source.clone()),
            quick_cache(capacity, source.clone()),
            moka(capacity, self.has_ttl, source.clone()),
            moka_async(capacity, self.has_ttl, source),
        ];
        let warm_up = match self.holds_all {
            true => (0..ENTRIES).map(usize::to_ne_bytes).collect(),
            false => zipf(self.keys(), u64::MAX),
        };
        for racer in &racers {
            for batch in warm_up.batches(ENTRIES).take(5) {
                racer.perform(Operation::Get, batch);
            }
        }
        Ok(racers)
    }

    /// Each column's ratio, and its target for one thread and for two.
    fn ratios(self, standings: &[Standing]) -> [(f64, Option<[f64; 2]>); 4] {
        let [live, live_async, encoded, quick_cache, moka, moka_async] =
            std::array::from_fn(|racer| standings[racer].per_second);
        let hit = self.holds_all;
        [
            (
                live / quick_cache,
                Some(if hit { [1.0, 1.3] } else { [0.5, 0.7] }),
            ),
            (live / moka, Some(if hit { [6.0; 2] } else { [4.0; 2] })),
            (live_async / moka_async, hit.then_some([6.0; 2])),
            (encoded / moka, (!hit).then_some([1.2; 2])),
        ]
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let race = Race {
        turns: options.full_or_quick(7, 3),
        turn: Duration::from_millis(options.full_or_quick(40, 15)),
    };
    let mut table = output::table([
        "",
        "M/s",
        "× quick_cache",
        "× moka",
        "async, × moka's",
        "encoded, × moka",
        "hit %",
        "quick_cache's",
        "moka's",
    ]);
    for case in Case::all() {
        let picked = [1, 2]
            .into_iter()
            .filter(|&it| options.picks_row(&case.label(it)));
        let thread_counts = Vec::from_iter(picked);
        if thread_counts.is_empty() {
            continue;
        }
        let racers = match case.has_number_keys {
            true => case.racers(|rank| 1_000_000 + rank as u64)?,
            false => case.racers(|rank| format!("order:{rank:010}"))?,
        };
        let traces = [0, 1].map(|seed| zipf(case.keys(), seed));
        for threads in thread_counts {
            let standings = race.run(&racers, Operation::Get, &traces[..threads]);
            for Standing {
                name,
                hit_percent,
                keys,
                ..
            } in &standings
            {
                ensure!(!case.holds_all || *hit_percent == 100.0, "{name} missed");
                ensure!(*keys < 2 * ENTRIES, "{name} holds {keys} entries");
            }
            let mut row = vec![
                case.label(threads),
                format!("{:.1}", standings[0].per_second / 1e6),
            ];
            row.extend(case.ratios(&standings).map(|(ratio, targets)| {
                match targets
                    .map(|it| it[threads - 1])
                    .filter(|&target| ratio < target)
                {
                    Some(target) => format!("{ratio:.2} (≥ {target}: {})", report::verdict(false)),
                    None => format!("{ratio:.2}"),
                }
            }));
            row.extend([0, 3, 4].map(|racer| format!("{:.1}", standings[racer].hit_percent)));
            table.add_row(row);
        }
    }
    let mut report = Report::default();
    let caption = format!(
        "Millions of `get_or_load` calls a second on `Arc` values, beside moka's `get_with_by_ref` and \
         quick_cache's\n`get_or_insert_with`, which has no TTL. Each cache holds {ENTRIES} entries. Keys are \
         numbers of 7 digits or strings of\n16 bytes, Zipf {}. The median of {} turns of {:?}. A missed \
         target follows its figure.",
        workload::SKEW,
        race.turns,
        race.turn,
    );
    report.table(caption, table);
    Ok(report)
}
