//! The caches as the benchmarks set them up: the replay example's, and dashmap.

use std::hint::black_box;
use std::time::Duration;

use ahash::RandomState;
use anyhow::{Result, ensure};
use larder::prelude::*;

use crate::contender::{self, Contender, Shared};
use crate::workload::{self, VALUE};

pub type DashMap = dashmap::DashMap<Shared, Shared, RandomState>;

/// A keyspace that accounts for every write against a memory limit, under a cache's policy.
pub fn larder(capacity: usize) -> Result<Keyspace> {
    larder_under(Eviction::Adaptive, capacity)
}

pub fn larder_under(policy: Eviction, capacity: usize) -> Result<Keyspace> {
    larder_with(policy, capacity, 256)
}

/// The limit is generous, so that the key count is what evicts, as it is for the peers. There is
/// no seed, which would trade speed for repeating exactly.
pub fn larder_with(policy: Eviction, capacity: usize, bytes_each: usize) -> Result<Keyspace> {
    Ok(Keyspace::builder()
        .max_keys(capacity)
        .max_memory((1 << 20) + bytes_each * capacity)
        .eviction(policy)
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

/// Long enough that no key expires.
const TTL: Duration = Duration::from_secs(3600);

/// A keyspace in which every key is given a TTL.
pub struct Expiring(pub Keyspace);

pub fn expiring_moka(capacity: usize) -> contender::Moka {
    let builder = moka::sync::Cache::builder().max_capacity(capacity as u64);
    builder
        .time_to_live(TTL)
        .build_with_hasher(contender::hasher())
}

impl Contender for Expiring {
    fn lookup(&self, key: &[u8]) -> bool {
        self.0.lookup(key)
    }

    fn store(&self, key: &[u8], value: &[u8]) {
        self.0.set_ex(key, value, TTL).expect("there is room");
    }

    fn settled_len(&self) -> usize {
        self.0.settled_len()
    }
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
