//! The caches as the benchmarks set them up: the replay example's, and dashmap.

use std::hint::black_box;

use ahash::RandomState;
use anyhow::{Result, ensure};
use larder::prelude::*;

use crate::contender::{self, Contender, SEED, Shared};
use crate::workload::{self, VALUE};

pub type DashMap = dashmap::DashMap<Shared, Shared, RandomState>;

/// A keyspace that accounts for every write against a memory limit, under a cache's policy.
pub fn larder(capacity: usize) -> Result<Keyspace> {
    larder_under(Eviction::Adaptive, capacity)
}

/// The limit is generous, so that the key count is what evicts, as it is for the peers.
pub fn larder_under(policy: Eviction, capacity: usize) -> Result<Keyspace> {
    Ok(Keyspace::builder()
        .max_keys(capacity)
        .max_memory((1 << 20) + 256 * capacity)
        .eviction(policy)
        .seed(SEED)
        .build()?)
}

/// A concurrent map that never evicts: it shows what a cache pays for being one.
pub fn dashmap() -> DashMap {
    DashMap::with_hasher(contender::hasher())
}

/// A capacity at which no cache evicts one of `keys` keys, however they fall among its shards.
pub fn room_for(keys: usize) -> usize {
    keys + keys / 4
}

/// Stores the keys with these distinct numbers, and checks that the cache kept them all.
pub fn fill(cache: &dyn Contender, ids: impl ExactSizeIterator<Item = usize>) -> Result<()> {
    let keys = ids.len();
    ids.for_each(|id| cache.store(&workload::key(id), VALUE));
    let kept = cache.settled_len();
    ensure!(kept == keys, "a cache kept only {kept} of {keys} keys");
    Ok(())
}

impl Contender for DashMap {
    fn lookup(&self, key: &[u8]) -> bool {
        black_box(self.get(key).map(|entry| entry.value().clone())).is_some()
    }

    fn store(&self, key: &[u8], value: &[u8]) {
        self.insert(key.into(), value.into());
    }

    fn settled_len(&self) -> usize {
        self.len()
    }
}
