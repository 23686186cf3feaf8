//! The contenders, filled and ready to be timed.

use std::hint::black_box;

use anyhow::{Result, ensure};
use larder::prelude::*;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::sizes::Sizes;
use crate::contender::{self, Contender, Moka, QuickCache, SEED};
use crate::lineup::{self, DashMap, Expiring};
use crate::options::Options;
use crate::trace::Batch;

/// The name of a keyspace without TTLs, in a race with one that has them.
pub const WITHOUT_TTL: &str = "larder without a TTL";
/// One access in this many is a write, where most are reads.
const WRITE_EVERY: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Get,
    BorrowedRead,
    MostlyGet(Sizes),
    Set(Sizes),
    ReadThrough(Sizes),
}

/// A contender with the timed loops compiled for it, so that no access pays for a dynamic call.
pub trait Racer: Contender {
    fn name(&self) -> &'static str;

    /// Looks at the value where it lies, if the cache allows that.
    fn borrowed_read(&self, key: &[u8]) -> bool {
        self.lookup(key)
    }

    /// Returns the number of hits.
    fn perform(&self, operation: Operation, batch: Batch<'_>) -> usize {
        let writes = |sizes: Sizes| batch.keys().zip(sizes.values());
        let mut hits = 0;
        match operation {
            Operation::Get => hits = batch.keys().filter(|key| self.lookup(key)).count(),
            Operation::BorrowedRead => {
                hits = batch.keys().filter(|key| self.borrowed_read(key)).count();
            }
            Operation::MostlyGet(sizes) => {
                for (at, (key, value)) in writes(sizes).enumerate() {
                    match at % WRITE_EVERY {
                        0 => self.store(key, value),
                        _ => hits += usize::from(self.lookup(key)),
                    }
                }
            }
            Operation::Set(sizes) => writes(sizes).for_each(|(key, value)| self.store(key, value)),
            Operation::ReadThrough(sizes) => {
                for (key, value) in writes(sizes) {
                    match self.lookup(key) {
                        true => hits += 1,
                        false => self.store(key, value),
                    }
                }
            }
        }
        hits
    }
}

impl Racer for Keyspace {
    fn name(&self) -> &'static str {
        "larder"
    }

    fn borrowed_read(&self, key: &[u8]) -> bool {
        let length = self.get_with(key, |value| black_box(value).len());
        length.expect("every key holds a string").is_some()
    }
}

struct WithoutTtl(Keyspace);

impl Contender for WithoutTtl {
    fn lookup(&self, key: &[u8]) -> bool {
        self.0.lookup(key)
    }

    fn store(&self, key: &[u8], value: &[u8]) {
        self.0.store(key, value);
    }

    fn settled_len(&self) -> usize {
        self.0.settled_len()
    }
}

impl Racer for WithoutTtl {
    fn name(&self) -> &'static str {
        WITHOUT_TTL
    }
}

impl Racer for Expiring {
    fn name(&self) -> &'static str {
        "larder"
    }
}

impl Racer for QuickCache {
    fn name(&self) -> &'static str {
        "quick_cache"
    }
}

impl Racer for Moka {
    fn name(&self) -> &'static str {
        "moka"
    }
}

impl Racer for DashMap {
    fn name(&self) -> &'static str {
        "dashmap"
    }

    fn borrowed_read(&self, key: &[u8]) -> bool {
        let length = self.view(key, |_, value| black_box(&**value).len());
        length.is_some()
    }
}

type Racers = Vec<Box<dyn Racer>>;

pub fn holding_every_key(keys: usize, sizes: Sizes, options: &Options) -> Result<Racers> {
    let mut racers = caches(Eviction::Adaptive, lineup::room_for(keys), sizes, options)?;
    if !options.quick {
        racers.push(Box::new(lineup::dashmap()));
    }
    filled(racers, keys, sizes)
}

/// The contenders that have TTLs, and larder without.
pub fn expiring_every_key(keys: usize, sizes: Sizes, options: &Options) -> Result<Racers> {
    let capacity = lineup::room_for(keys);
    let larder = || larder(Eviction::Adaptive, capacity, sizes);
    let mut racers: Racers = vec![
        Box::new(Expiring(larder()?)),
        Box::new(WithoutTtl(larder()?)),
    ];
    if !options.quick {
        racers.push(Box::new(lineup::expiring_moka(capacity)));
    }
    filled(racers, keys, sizes)
}

fn filled(racers: Racers, keys: usize, sizes: Sizes) -> Result<Racers> {
    for racer in &racers {
        let writes = shuffled(keys).zip(sizes.values().iter().cycle());
        writes.for_each(|(id, value)| racer.store(&sizes.key(id), value));
        let kept = racer.settled_len();
        ensure!(kept == keys, "{} kept {kept} of {keys} keys", racer.name());
    }
    Ok(racers)
}

/// Filled in order of popularity, the hot keys would be neighbours in memory.
pub fn shuffled(keys: usize) -> impl ExactSizeIterator<Item = usize> {
    let mut ids = Vec::from_iter(0..keys);
    ids.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(SEED));
    ids.into_iter()
}

/// Caches that are full and already evicting.
pub fn holding_a_tenth(
    policy: Eviction,
    keys: usize,
    sizes: Sizes,
    options: &Options,
) -> Result<Racers> {
    let racers = caches(policy, keys / 10, sizes, options)?;
    let warm_up = sizes.zipf(0, keys, keys, u64::MAX);
    for racer in &racers {
        for batch in warm_up.batches(sizes.values().len()) {
            racer.perform(Operation::ReadThrough(sizes), batch);
        }
    }
    Ok(racers)
}

/// The contenders that can evict. A quick run has no time to fill moka.
fn caches(policy: Eviction, capacity: usize, sizes: Sizes, options: &Options) -> Result<Racers> {
    let mut racers: Racers = vec![
        Box::new(larder(policy, capacity, sizes)?),
        Box::new(contender::quick_cache(capacity)),
    ];
    if !options.quick {
        racers.push(Box::new(contender::moka(capacity)));
    }
    Ok(racers)
}

fn larder(policy: Eviction, capacity: usize, sizes: Sizes) -> Result<Keyspace> {
    lineup::larder_with(policy, capacity, sizes.generous_bytes())
}
