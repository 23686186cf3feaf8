//! The contenders, filled and ready to be timed.

use std::hint::black_box;

use anyhow::Result;
use larder::prelude::*;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::contender::{self, Contender, Moka, QuickCache, SEED};
use crate::lineup::{self, DashMap, Expiring};
use crate::options::Options;
use crate::trace::Batch;
use crate::workload::{self, VALUE};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Get,
    BorrowedRead,
    Set,
    ReadThrough,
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
        match operation {
            Operation::Get => batch.keys().filter(|key| self.lookup(key)).count(),
            Operation::BorrowedRead => batch.keys().filter(|key| self.borrowed_read(key)).count(),
            Operation::Set => {
                for key in batch.keys() {
                    self.store(key, black_box(VALUE));
                }
                0
            }
            Operation::ReadThrough => self.read_through(batch),
        }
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

pub fn holding_every_key(
    policy: Eviction,
    keys: usize,
    options: &Options,
) -> Result<Vec<Box<dyn Racer>>> {
    let mut racers = caches(policy, lineup::room_for(keys), options)?;
    racers.push(Box::new(lineup::dashmap()));
    filled(racers, keys)
}

/// The contenders that have TTLs.
pub fn expiring_every_key(policy: Eviction, keys: usize) -> Result<Vec<Box<dyn Racer>>> {
    let capacity = lineup::room_for(keys);
    let larder = Box::new(Expiring(lineup::larder_under(policy, capacity)?));
    filled(
        vec![larder, Box::new(lineup::expiring_moka(capacity))],
        keys,
    )
}

fn filled(racers: Vec<Box<dyn Racer>>, keys: usize) -> Result<Vec<Box<dyn Racer>>> {
    for racer in &racers {
        lineup::fill(racer.as_ref(), shuffled(keys))?;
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
    options: &Options,
) -> Result<Vec<Box<dyn Racer>>> {
    let racers = caches(policy, keys / 10, options)?;
    let warm_up = workload::zipf(keys, keys, u64::MAX);
    for racer in &racers {
        racer.read_through(warm_up.all());
    }
    Ok(racers)
}

/// The contenders that can evict. A quick run has no time to fill moka.
fn caches(policy: Eviction, capacity: usize, options: &Options) -> Result<Vec<Box<dyn Racer>>> {
    let mut racers: Vec<Box<dyn Racer>> = vec![
        Box::new(lineup::larder_under(policy, capacity)?),
        Box::new(contender::quick_cache(capacity)),
    ];
    if !options.quick {
        racers.push(Box::new(contender::moka(capacity)));
    }
    Ok(racers)
}
