//! Two caches in front of one database, which read and write while their second level is broken.

use std::convert::Infallible;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use larder::cache::{Cache, SecondLevel};
use larder::{Error, Keyspace};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::server::eventually;

/// Enough that the writes after a fault do not happen to repair every key.
const KEYS: usize = 120;
/// Enough to reach every node.
const SAMPLE: usize = 16;
const HOUR: Duration = Duration::from_secs(3600);

/// What a fault may do to a write that Redis has acknowledged.
#[derive(Clone, Copy, PartialEq)]
pub enum Writes {
    AreKept,
    MayBeLost,
}

pub struct Traffic {
    pub caches: [Cache<u64>; 2],
    /// Shows what Redis holds, since it is made anew for each look.
    witness: Box<dyn Fn() -> Cache<u64> + Sync>,
    rows: Vec<Row>,
    calls: AtomicU64,
}

#[derive(Default)]
struct Row {
    version: AtomicU64,
    /// Whether Redis acknowledged the last write. Writers of a row take turns, as in a database.
    is_acknowledged: Mutex<bool>,
}

/// A cache of its own process, in which nothing is put right by expiring.
pub fn cache(level: impl SecondLevel) -> Cache<u64> {
    let builder = Cache::builder(&Keyspace::new(), "row").second_level(level);
    let cache = builder.ttl(HOUR).offline_ttl(HOUR).build().unwrap();
    await_online(&cache);
    cache
}

fn await_online(cache: &Cache<u64>) {
    eventually("the cache is online", || cache.stats().parts_offline == 0);
}

impl Traffic {
    pub fn new<L: SecondLevel + Clone>(level: impl Fn() -> L) -> Self {
        let third = level();
        let traffic = Self {
            caches: [cache(level()), cache(level())],
            witness: Box::new(move || cache(third.clone())),
            rows: (0..KEYS).map(|_| Row::default()).collect(),
            calls: AtomicU64::new(0),
        };
        traffic.check_nothing_is_stale(Writes::AreKept);
        traffic
    }

    /// Reads and writes before, during and after `fault`. Then nothing may be stale, and changes
    /// must be tracked again.
    pub fn endure(&self, writes: Writes, fault: impl FnOnce()) {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let _also_on_a_panic = Raise(&is_over);
            for (seed, cache) in (0..4).zip(self.caches.iter().cycle()) {
                let is_over = &is_over;
                let mut rng = SmallRng::seed_from_u64(self.calls.load(SeqCst) * 4 + seed);
                scope.spawn(move || {
                    while !is_over.load(SeqCst) {
                        self.call(cache, &mut rng, writes);
                        thread::sleep(Duration::from_millis(2));
                    }
                });
            }
            self.let_calls_pass();
            fault();
            self.let_calls_pass();
        });
        self.check_nothing_is_stale(writes);
        self.check_tracking();
    }

    pub fn let_calls_pass(&self) {
        let goal = self.calls.load(SeqCst) + 50;
        eventually("the calls go on", || self.calls.load(SeqCst) >= goal);
    }

    /// Runs `fault`, and waits until both caches have noticed.
    pub fn lose_link(&self, fault: impl FnOnce()) {
        let before = self.caches.each_ref().map(|it| it.stats().link_losses);
        fault();
        for (cache, before) in self.caches.iter().zip(before) {
            eventually("the loss is noticed", || cache.stats().link_losses > before);
        }
    }

    /// Waits until both caches owe Redis invalidations.
    pub fn await_backlogs(&self) {
        for cache in &self.caches {
            eventually("invalidations are queued", || cache.stats().queued > 3);
        }
    }

    fn call(&self, cache: &Cache<u64>, rng: &mut SmallRng, writes: Writes) {
        let key = rng.random_range(0..KEYS);
        if rng.random_ratio(3, 4) {
            self.read(cache, key);
        } else {
            let row = &self.rows[key];
            let mut is_acknowledged = row.is_acknowledged.lock().unwrap();
            let version = row.version.fetch_add(1, SeqCst) + 1;
            let written = match rng.random() {
                true => cache.insert(key, &version),
                false => cache.invalidate(key),
            };
            assert!(matches!(written, Ok(()) | Err(Error::Undelivered(_))));
            *is_acknowledged = written.is_ok();
            if writes == Writes::AreKept {
                assert_eq!(self.read(cache, key), version, "its own write to {key}");
            }
        }
        self.calls.fetch_add(1, SeqCst);
    }

    fn read(&self, cache: &Cache<u64>, key: usize) -> u64 {
        let load = || {
            let version = self.version(key);
            // Room for a write to overtake the load.
            thread::yield_now();
            Ok::<_, Infallible>(Some(version))
        };
        cache.get_or_load(key, load).unwrap().unwrap()
    }

    fn version(&self, key: usize) -> u64 {
        self.rows[key].version.load(SeqCst)
    }

    /// This leaves both caches with a copy of every key.
    fn check_nothing_is_stale(&self, writes: Writes) {
        self.caches.iter().for_each(await_online);
        for (key, row) in self.rows.iter().enumerate() {
            let may_be_lost = writes == Writes::MayBeLost && *row.is_acknowledged.lock().unwrap();
            for cache in &self.caches {
                eventually(&format!("{key} is not stale"), || {
                    let cached = self.read(cache, key);
                    cached == self.version(key)
                        || may_be_lost && (self.witness)().get(key) == Ok(Some(cached))
                });
            }
        }
    }

    /// Each cache's writes reach the other's copies.
    fn check_tracking(&self) {
        let [first, second] = &self.caches;
        for (writer, reader) in [(first, second), (second, first)] {
            for (key, row) in self.rows[..SAMPLE].iter().enumerate() {
                let version = row.version.fetch_add(1, SeqCst) + 1;
                eventually("Redis takes a write", || {
                    writer.insert(key, &version).is_ok()
                });
                *row.is_acknowledged.lock().unwrap() = true;
            }
            for key in 0..SAMPLE {
                eventually(&format!("the write to {key} shows, and is kept"), || {
                    let is_right = || reader.get(key) == Ok(Some(self.version(key)));
                    let hits = is_right().then(|| reader.stats().hits);
                    hits.is_some_and(|hits| is_right() && reader.stats().hits > hits)
                });
            }
        }
    }
}

/// Raises a flag when it is dropped.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
