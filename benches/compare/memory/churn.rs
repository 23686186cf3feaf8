//! Resident memory against the limit, while many threads write far more than fits.

use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use larder::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{peak_resident_bytes, resident_bytes};
use crate::workload;

const SETTLING_TIME: Duration = Duration::from_secs(3);
static BYTES: [u8; 100_000] = [b'v'; _];

/// What is written under each new key.
#[derive(Clone, Copy)]
pub enum Values {
    /// Strings of this size.
    Strings(usize),
    /// Strings of 16 bytes to 16 KiB. Every doubling of the size is equally likely.
    MixedStrings,
    /// So many elements of this size.
    Hashes(usize, usize),
    Sets(usize, usize),
    Lists(usize, usize),
    SortedSets(usize, usize),
    Streams(usize, usize),
}

impl Values {
    /// Returns the bytes written.
    fn write(self, db: &Keyspace, key: &[u8], random: &mut Xoshiro256PlusPlus) -> Result<usize> {
        let elements = |count, size: usize| {
            (0..count).map(move |id| [&workload::key(id), &BYTES[..size - key.len()]].concat())
        };
        let fields = |count, size| (0..count).map(move |id| (id, &BYTES[..size]));
        match self {
            Self::Strings(size) => db.set(key, &BYTES[..size]).map(|()| size),
            Self::MixedStrings => {
                let least = 1 << random.random_range(4..14);
                let size = random.random_range(least..=2 * least);
                return Self::Strings(size).write(db, key, random);
            }
            Self::Hashes(count, size) => db.hset(key, fields(count, size)).map(|_| count * size),
            Self::Sets(count, size) => db.sadd(key, elements(count, size)).map(|_| count * size),
            Self::Lists(count, size) => db.rpush(key, elements(count, size)).map(|_| count * size),
            Self::SortedSets(count, size) => {
                let members = elements(count, size).map(|member| (random.random(), member));
                db.zadd(key, members).map(|_| count * size)
            }
            Self::Streams(count, size) => (0..count)
                .try_for_each(|_| db.xadd(key, fields(1, size)).map(drop))
                .map(|()| count * size),
        }
        .map(|bytes| key.len() + bytes)
        .map_err(Into::into)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Writers {
    /// As on tokio's blocking pool under a light load.
    InTurn,
    AtOnce,
}

#[derive(Clone, Copy)]
pub struct Churn {
    pub threads: usize,
    pub writers: Writers,
    /// Together they write eight times the limit, an equal part of that in each phase.
    pub phases: &'static [Values],
}

impl Churn {
    pub const fn new(writers: Writers, phases: &'static [Values]) -> Self {
        Self {
            threads: 16,
            writers,
            phases,
        }
    }

    pub fn peak(self, limit: usize) -> Result<f64> {
        let before = resident_bytes()?;
        let idle_threads = self.run(&Keyspace::cache(limit), limit)?;
        Ok((peak_resident_bytes()? - before - idle_threads) / limit as f64)
    }

    /// What is still resident a while after `end`. Whatever `end` returns is alive until then.
    pub fn left_after<T>(
        self,
        limit: usize,
        end: impl FnOnce(Keyspace) -> Result<T>,
    ) -> Result<f64> {
        let (before, db) = (resident_bytes()?, Keyspace::cache(limit));
        self.run(&db, limit)?;
        let _alive = end(db)?;
        thread::sleep(SETTLING_TIME);
        Ok((resident_bytes()? - before) / limit as f64)
    }

    /// Returns what the threads took before they wrote, which is no cost of the cache.
    ///
    /// No thread ends before the last, or the next would inherit what the allocator kept for it.
    fn run(self, db: &Keyspace, limit: usize) -> Result<f64> {
        let (before, start) = (resident_bytes()?, Barrier::new(self.threads + 1));
        let (turn, phase_end) = (Mutex::new(()), Barrier::new(self.threads));
        let share = 8 * limit / self.phases.len() / self.threads;
        let write = |thread: usize| {
            // Memory is measured between these two.
            start.wait();
            start.wait();
            let mut outcome = Ok(());
            for (phase, &values) in self.phases.iter().enumerate() {
                let own_turn = (self.writers == Writers::InTurn).then(|| turn.lock());
                outcome = outcome.and(write(db, values, phase * self.threads + thread, share));
                drop(own_turn);
                phase_end.wait();
            }
            outcome
        };
        thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..self.threads).map(|id| scope.spawn(move || write(id))));
            start.wait();
            let started = resident_bytes();
            start.wait();
            (threads.into_iter()).try_for_each(|it| it.join().expect("a writer panicked"))?;
            Ok(started? - before)
        })
    }
}

/// Writes `bytes` under keys that no other `series` has.
pub fn write(db: &Keyspace, values: Values, series: usize, bytes: usize) -> Result<()> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(series as u64);
    let (mut id, mut written) = (series * 10_000_000, 0);
    while written < bytes {
        written += values.write(db, &workload::key(id), &mut random)?;
        id += 1;
    }
    Ok(())
}
