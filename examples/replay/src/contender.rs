//! larder and its peers behind one interface, set up alike.
//!
//! Every operation starts from borrowed bytes, so each cache pays for its own copies. The peers
//! hold `Arc<[u8]>`, which makes their reads as cheap as they can be, and hash as larder does.

use std::hint::black_box;
use std::sync::Arc;

use ahash::RandomState;
use larder::prelude::*;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{UnitWeighter, Weighter};

use crate::trace::Batch;
use crate::workload::VALUE;

/// Seeds every hasher and policy, so that hit ratios repeat from run to run.
pub const SEED: u64 = 1;

pub type Shared = Arc<[u8]>;
pub type QuickCache<W = UnitWeighter> = quick_cache::sync::Cache<Shared, Shared, W, RandomState>;
pub type Moka = moka::sync::Cache<Shared, Shared, RandomState>;

pub trait Contender: Sync {
    /// Takes a handle to the key's value, and says whether there was one.
    fn lookup(&self, key: &[u8]) -> bool;

    fn store(&self, key: &[u8], value: &[u8]);

    /// The number of keys held, once any deferred upkeep is done.
    fn settled_len(&self) -> usize;

    /// Gets each key, sets it on a miss, and returns the number of hits.
    #[allow(dead_code, reason = "the benchmarks use it")]
    fn read_through(&self, batch: Batch<'_>) -> usize {
        let mut hits = 0;
        for key in batch.keys() {
            if self.lookup(key) {
                hits += 1;
            } else {
                self.store(key, black_box(VALUE));
            }
        }
        hits
    }
}

/// Whether the policy evicts only keys that have a TTL.
pub fn is_volatile(policy: Eviction) -> bool {
    policy.name().starts_with("volatile-")
}

pub fn quick_cache(capacity: usize) -> QuickCache {
    let lifecycle = DefaultLifecycle::default();
    QuickCache::with(capacity, capacity as u64, UnitWeighter, hasher(), lifecycle)
}

pub fn moka(capacity: usize) -> Moka {
    moka::sync::Cache::builder()
        .max_capacity(capacity as u64)
        .build_with_hasher(hasher())
}

pub fn hasher() -> RandomState {
    RandomState::with_seeds(SEED, SEED + 1, SEED + 2, SEED + 3)
}

/// A key that does not fit stays a miss. Any other failure is a fault.
pub fn unless_refused(written: larder::Result<()>) {
    match written {
        Ok(()) | Err(larder::Error::OutOfMemory | larder::Error::ExceedsLimit { .. }) => {}
        Err(error) => panic!("a plain set failed: {error}"),
    }
}

impl Contender for Keyspace {
    fn lookup(&self, key: &[u8]) -> bool {
        black_box(self.get(key).expect("every key holds a string")).is_some()
    }

    fn store(&self, key: &[u8], value: &[u8]) {
        unless_refused(self.set(key, value));
    }

    fn settled_len(&self) -> usize {
        self.stats().keys
    }
}

impl<W: Weighter<Shared, Shared> + Clone + Send + Sync> Contender for QuickCache<W> {
    fn lookup(&self, key: &[u8]) -> bool {
        black_box(self.get(key)).is_some()
    }

    fn store(&self, key: &[u8], value: &[u8]) {
        self.insert(key.into(), value.into());
    }

    fn settled_len(&self) -> usize {
        self.len()
    }
}

impl Contender for Moka {
    fn lookup(&self, key: &[u8]) -> bool {
        black_box(self.get(key)).is_some()
    }

    fn store(&self, key: &[u8], value: &[u8]) {
        self.insert(key.into(), value.into());
    }

    fn settled_len(&self) -> usize {
        self.run_pending_tasks();
        self.entry_count() as usize
    }
}
