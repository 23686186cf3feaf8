//! An eviction policy of your own: keep what is expensive to compute again.
//!
//! This is GreedyDual (Young, 1994). A key is worth its cost on top of a floor, and the floor rises
//! to the worth of each evicted key, so even an expensive key goes once it has lain unused for long.
//!
//! Run it with `cargo run --release --example custom_policy`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use larder::eviction::{Candidate, EvictionPolicy};
use larder::prelude::*;
use larder::{Builder, Result};
use rand::prelude::*;

const REQUESTS: u32 = 200_000;

/// The milliseconds that it takes to compute the value of `key`.
fn cost(key: &[u8]) -> u64 {
    if key.starts_with(b"report:") { 50 } else { 1 }
}

/// Each key's word holds the low 32 bits of the floor at its last use.
#[derive(Default)]
struct GreedyDual {
    floor: AtomicU64,
}

impl EvictionPolicy for GreedyDual {
    fn name(&self) -> &str {
        "greedy-dual"
    }

    fn on_insert(&self, _: &Candidate) -> u32 {
        self.floor.load(Relaxed) as u32
    }

    fn on_hit(&self, _word: u32, _random: &dyn Fn() -> u32) -> u32 {
        self.floor.load(Relaxed) as u32
    }

    fn rank(&self, key: &Candidate) -> u64 {
        let floor = self.floor.load(Relaxed);
        let risen_since_use = (floor as u32).wrapping_sub(key.word()) as i32;
        (floor + cost(key.key())).saturating_add_signed(-i64::from(risen_since_use))
    }

    fn on_evict(&self, key: &Candidate) {
        self.floor.fetch_max(self.rank(key), Relaxed);
    }
}

/// Serves skewed requests through a cache, and prints what the misses cost.
fn serve(builder: Builder) -> Result<()> {
    let db = builder.max_keys(2000).seed(1).build()?;
    let mut rng = SmallRng::seed_from_u64(1);
    let mut millis = 0;
    for _ in 0..REQUESTS {
        let id = 20_000_f64.powf(rng.random()) as u32;
        let kind = if id % 10 == 9 { "report" } else { "row" };
        let key = format!("{kind}:{id}");
        if db.get(&key)?.is_none() {
            millis += cost(key.as_bytes());
            db.set(&key, "computed")?;
        }
    }
    let (name, hits) = (db.eviction_name(), 100.0 * db.stats().hit_ratio());
    let mean = millis as f64 / f64::from(REQUESTS);
    println!("{name:12} {hits:.1}% hits, {mean:.2} ms of computing per request");
    Ok(())
}

fn main() -> Result<()> {
    serve(Keyspace::builder().eviction(Eviction::AllKeysLru))?;
    serve(Keyspace::builder().eviction(Eviction::AllKeysLfu))?;
    serve(Keyspace::builder().eviction_policy(GreedyDual::default()))
}
