//! Hits of a `Cache<T>`, which decodes its value, beside moka's `get`, which clones it.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Result, ensure};
use larder::cache::CacheBuilder;
use larder::prelude::*;
use serde::{Deserialize, Serialize};

use crate::contender::{self, Contender};
use crate::options::Options;
use crate::report::{self, Report, Target};
use crate::speed::race::Race;
use crate::speed::racer::{Operation, Racer};
use crate::{lineup, output, workload};

pub const KEYS: usize = 10_000;
const TTL: Duration = Duration::from_secs(3600);

/// Its fields hold 100 bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct User {
    id: u64,
    name: String,
    email: String,
    address: String,
    age: u32,
    balance: f64,
    active: bool,
}

impl User {
    fn sample() -> Self {
        Self {
            id: 1_234_567,
            name: "Annika Johansson".into(),
            email: "annika.johansson@example.com".into(),
            address: "Karl Johans gate 22, 0026 Oslo, NOR".into(),
            age: 37,
            balance: 1024.5,
            active: true,
        }
    }
}

type Moka = moka::sync::Cache<Box<[u8]>, User, ahash::RandomState>;

/// A cache of users, and what to call it.
pub struct Entrant<C>(pub &'static str, pub C);

impl Contender for Entrant<Cache<User>> {
    fn lookup(&self, key: &[u8]) -> bool {
        black_box(self.1.get(key).expect("the keyspace is open")).is_some()
    }

    fn store(&self, key: &[u8], _: &[u8]) {
        self.1.insert(key, &User::sample()).expect("there is room");
    }

    fn settled_len(&self) -> usize {
        self.1.keys().expect("the keyspace is open").len()
    }
}

impl Contender for Entrant<Moka> {
    fn lookup(&self, key: &[u8]) -> bool {
        black_box(self.1.get(key)).is_some()
    }

    fn store(&self, key: &[u8], _: &[u8]) {
        self.1.insert(key.into(), User::sample());
    }

    fn settled_len(&self) -> usize {
        self.1.run_pending_tasks();
        self.1.entry_count() as usize
    }
}

impl<C> Racer for Entrant<C>
where
    Self: Contender,
{
    fn name(&self) -> &'static str {
        self.0
    }
}

pub fn users() -> CacheBuilder<User> {
    Cache::builder(&Keyspace::cache(64 << 20), "user").ttl(TTL)
}

pub fn run(options: &Options) -> Result<Report> {
    let race = Race {
        turns: options.full_or_quick(11, 3),
        turn: Duration::from_millis(options.full_or_quick(100, 20)),
    };
    let moka = || moka::sync::Cache::builder().max_capacity(2 * KEYS as u64);
    let timed = moka().time_to_live(TTL);
    #[cfg(feature = "bincode")]
    let bincode = || users().codec(larder::cache::Bincode::version(1));
    let shared = users().second_level(Keyspace::new());
    #[rustfmt::skip]
    let (racers, targets): (Vec<Box<dyn Racer>>, Vec<_>) = [
        (Box::new(Entrant("moka", timed.build_with_hasher(contender::hasher()))) as _, None),
        (Box::new(Entrant("moka, no TTL", moka().build_with_hasher(contender::hasher()))) as _, None),
        (Box::new(Entrant("default codec", users().build()?)) as _, Some(0.8)),
        #[cfg(feature = "bincode")]
        (Box::new(Entrant("bincode", bincode().build()?)) as _, Some(1.2)),
        (Box::new(Entrant("default codec, second level", shared.build()?)) as Box<dyn Racer>, None),
    ].into_iter().unzip();
    for racer in &racers {
        lineup::fill(racer.as_ref(), 0..KEYS)?;
    }

    let traces = [0, 1].map(|seed| workload::zipf(KEYS, 1_000_000, seed));
    let mut table = output::table(["", "M/s", "× moka", "target", "met"]);
    for (threads, threads_label) in [(1, "1 thread"), (2, "2 threads")] {
        let label = |name| format!("hit, {name}, {threads_label}");
        if !racers.iter().any(|it| options.picks_row(&label(it.name()))) {
            continue;
        }
        let standings = race.run(&racers, Operation::Get, &traces[..threads]);
        for (standing, target) in standings.iter().zip(&targets) {
            ensure!(standing.hit_percent == 100.0, "{} missed", standing.name);
            let ratio = standing.per_second / standings[0].per_second;
            let mut cells = Vec::from(report::score(
                &label(standing.name),
                ratio,
                target.map(Target::AtLeast),
            ));
            cells.insert(1, format!("{:.2}", standing.per_second / 1e6));
            table.add_row(cells);
        }
    }
    let mut report = Report::default();
    let caption = format!(
        "Millions of hits a second on a struct of 100 bytes in 7 fields, 3 of them strings: the \
         median of {} turns of {:?}\nover {KEYS} keys, Zipf {}. Each cache has a size limit and a TTL.",
        race.turns,
        race.turn,
        workload::SKEW,
    );
    report.table(caption, table);
    Ok(report)
}
