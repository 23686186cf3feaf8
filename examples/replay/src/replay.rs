//! One replay: an empty cache, a trace, and what came of it.
//!
//! Only the cache's own work is timed and weighed, never the progress bar's.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use larder::prelude::*;
use quick_cache::Weighter;
use quick_cache::sync::DefaultLifecycle;

use crate::contender::{self, Contender, QuickCache, SEED, Shared};
use crate::heap;
use crate::trace::Trace;
use crate::workload::VALUE;

const ACCESSES_PER_PROGRESS_STEP: usize = 1 << 14;
/// The longest string that larder or Redis takes. No cache is offered a longer one.
const MAX_VALUE: usize = 512 << 20;

/// A trace, with the size of each access if that is known.
#[derive(Debug, PartialEq)]
pub struct Requests {
    pub keys: Trace,
    pub sizes: Option<Vec<usize>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Capacity {
    Keys(usize),
    /// larder counts its own overhead toward this, and the peers only their keys and values.
    Bytes(usize),
}

/// A cache that has a row in the table.
#[derive(Clone, Copy, PartialEq)]
pub enum Entrant {
    Larder(Eviction),
    QuickCache,
    Moka,
}

#[derive(Default)]
pub struct Outcome {
    pub hits: usize,
    pub misses: usize,
    /// The sum of the sizes of the accesses that hit.
    pub hit_bytes: u128,
    pub elapsed: Duration,
    /// The keys held at the end.
    pub keys: usize,
    /// What the cache holds of the allocator's at the end: keys, values and its own structures.
    pub heap_bytes: isize,
}

impl Requests {
    pub fn size(&self, access: usize) -> usize {
        self.sizes.as_ref().map_or(VALUE.len(), |it| it[access])
    }

    pub fn total_bytes(&self) -> u128 {
        (0..self.keys.len()).map(|at| self.size(at) as u128).sum()
    }

    /// The length of the value that a miss stores. Sizes take real memory, so they are used only
    /// under a capacity that bounds it.
    fn stored_len(&self, access: usize, capacity: Capacity) -> Option<usize> {
        match capacity {
            Capacity::Keys(_) => Some(VALUE.len()),
            Capacity::Bytes(bytes) => {
                Some(self.size(access)).filter(|&size| size <= bytes.min(MAX_VALUE))
            }
        }
    }
}

impl From<Trace> for Requests {
    fn from(keys: Trace) -> Self {
        Self { keys, sizes: None }
    }
}

impl Capacity {
    pub fn amount(self) -> usize {
        let (Self::Keys(amount) | Self::Bytes(amount)) = self;
        amount
    }
}

impl Entrant {
    /// Gets each key and sets it on a miss. `progress` hears how many more accesses are done.
    pub fn replay(
        self,
        requests: &Requests,
        capacity: Capacity,
        mut progress: impl FnMut(usize),
    ) -> Result<Outcome> {
        let lengths = (0..requests.keys.len()).filter_map(|at| requests.stored_len(at, capacity));
        let filler = vec![b'v'; lengths.max().unwrap_or(0)];
        let (mut outcome, mut heap_bytes, mut accesses) = (Outcome::default(), 0, 0..);
        let cache = heap::tally(&mut heap_bytes, || self.build(requests, capacity))?;
        for batch in requests.keys.batches(ACCESSES_PER_PROGRESS_STEP) {
            let start = Instant::now();
            heap::tally(&mut heap_bytes, || {
                for (key, access) in batch.keys().zip(&mut accesses) {
                    if cache.lookup(key) {
                        outcome.hits += 1;
                        outcome.hit_bytes += requests.size(access) as u128;
                    } else if let Some(len) = requests.stored_len(access, capacity) {
                        cache.store(key, &filler[..len]);
                    }
                }
            });
            outcome.elapsed += start.elapsed();
            progress(batch.len());
        }
        Ok(Outcome {
            misses: requests.keys.len() - outcome.hits,
            keys: heap::tally(&mut heap_bytes, || cache.settled_len()),
            heap_bytes,
            ..outcome
        })
    }

    fn build(self, requests: &Requests, capacity: Capacity) -> Result<Box<dyn Contender>> {
        Ok(match (self, capacity) {
            (Self::Larder(policy), _) => {
                let builder = Keyspace::builder().eviction(policy).seed(SEED);
                let db = match capacity {
                    Capacity::Keys(keys) => builder.max_keys(keys).build()?,
                    Capacity::Bytes(bytes) => builder.max_memory(bytes).build()?,
                };
                if contender::is_volatile(policy) {
                    let writes = AtomicU64::new(0);
                    Box::new(WithDeadlines { db, writes })
                } else {
                    Box::new(db)
                }
            }
            (Self::QuickCache, Capacity::Keys(keys)) => Box::new(contender::quick_cache(keys)),
            (Self::Moka, Capacity::Keys(keys)) => Box::new(contender::moka(keys)),
            (Self::QuickCache, Capacity::Bytes(bytes)) => {
                let accesses = requests.keys.len();
                let mean_size = (requests.total_bytes() / accesses as u128) as usize;
                Box::new(QuickCache::with(
                    (bytes / mean_size.max(1)).clamp(1, accesses),
                    bytes as u64,
                    ByLength,
                    contender::hasher(),
                    DefaultLifecycle::default(),
                ))
            }
            (Self::Moka, Capacity::Bytes(bytes)) => Box::new(
                moka::sync::Cache::builder()
                    .max_capacity(bytes as u64)
                    .weigher(|key, value| ByLength.weight(key, value) as u32)
                    .build_with_hasher(contender::hasher()),
            ),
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

/// Weighs an entry of a peer by the bytes of its key and value.
#[derive(Clone)]
struct ByLength;

impl Weighter<Shared, Shared> for ByLength {
    fn weight(&self, key: &Shared, value: &Shared) -> u64 {
        (key.len() + value.len()) as u64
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
        contender::unless_refused(self.db.set_ex(key, value, ttl));
    }

    fn settled_len(&self) -> usize {
        self.db.settled_len()
    }
}
