//! One replay: an empty cache, a trace, and what came of it.
//!
//! Only the cache's own work is timed and weighed, never the progress bar's.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use larder::prelude::*;

use crate::contender::{self, Contender};
use crate::heap;
use crate::trace::Trace;

const ACCESSES_PER_PROGRESS_STEP: usize = 1 << 14;

/// A cache that has a row in the table.
#[derive(Clone, Copy)]
pub enum Entrant {
    Larder(Eviction),
    QuickCache,
    Moka,
}

#[derive(Default)]
pub struct Outcome {
    pub hits: usize,
    pub misses: usize,
    pub elapsed: Duration,
    /// The keys held at the end.
    pub keys: usize,
    /// What the cache holds of the allocator's at the end: keys, values and its own structures.
    pub heap_bytes: isize,
}

impl Entrant {
    pub fn replay(
        &self,
        trace: &Trace,
        capacity: usize,
        progress: &ProgressBar,
    ) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let cache = heap::tally(&mut outcome.heap_bytes, || self.build(capacity))?;
        for batch in trace.batches(ACCESSES_PER_PROGRESS_STEP) {
            let start = Instant::now();
            let hits = heap::tally(&mut outcome.heap_bytes, || cache.read_through(batch));
            outcome.elapsed += start.elapsed();
            outcome.hits += hits;
            outcome.misses += batch.len() - hits;
            progress.inc(batch.len() as u64);
        }
        outcome.keys = heap::tally(&mut outcome.heap_bytes, || cache.settled_len());
        Ok(outcome)
    }

    fn build(&self, capacity: usize) -> Result<Box<dyn Contender>> {
        Ok(match *self {
            Self::Larder(policy) if contender::is_volatile(policy) => Box::new(WithDeadlines {
                db: contender::larder(capacity, policy)?,
                writes: AtomicU64::new(0),
            }),
            Self::Larder(policy) => Box::new(contender::larder(capacity, policy)?),
            Self::QuickCache => Box::new(contender::quick_cache(capacity)),
            Self::Moka => Box::new(contender::moka(capacity)),
        })
    }
}

impl fmt::Display for Entrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Larder(policy) => write!(f, "larder {policy}"),
            Self::QuickCache => f.write_str("quick_cache"),
            Self::Moka => f.write_str("moka"),
        }
    }
}

impl Outcome {
    pub fn hit_percent(&self) -> f64 {
        100.0 * self.hits as f64 / (self.hits + self.misses) as f64
    }

    /// A hit is one operation; a miss is two, the get and the set.
    pub fn operations_per_second(&self) -> f64 {
        (self.hits + 2 * self.misses) as f64 / self.elapsed.as_secs_f64()
    }
}

/// A keyspace whose keys all have a TTL, since the volatile policies evict no others.
struct WithDeadlines {
    db: Keyspace,
    writes: AtomicU64,
}

impl Contender for WithDeadlines {
    fn lookup(&self, key: &[u8]) -> bool {
        self.db.lookup(key)
    }

    /// Nothing expires during a replay. Each TTL is longer than the last, so `volatile-ttl` sees
    /// the order of the writes even though thousands of them share a millisecond.
    fn store(&self, key: &[u8], value: &[u8]) {
        const DAY: Duration = Duration::from_secs(24 * 60 * 60);
        let ttl = DAY + Duration::from_millis(self.writes.fetch_add(1, Ordering::Relaxed));
        self.db
            .set_ex(key, value, ttl)
            .expect("every key can be evicted");
    }

    fn settled_len(&self) -> usize {
        self.db.settled_len()
    }
}
