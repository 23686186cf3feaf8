//! LFU, with Redis's logarithmic counter.
//!
//! The counter starts at 5, rises on a hit with probability 1 / ((counter - 5) x 10 + 1), and
//! falls by one for each period that the key lies unused. A period is a minute, as in Redis, or
//! a few turnovers of the keyspace: in a fast cache, no minute passes before old favourites have
//! crowded out the new.

use std::time::SystemTime;

use super::named::Eviction;
use super::policy::{Candidate, Evictable, EvictionPolicy, Turnover};
use crate::engine::time::to_millis;
use crate::sync::{AtomicI64, AtomicU64, Ordering::Relaxed};

const INITIAL: u32 = 5;
const LOG_FACTOR: u32 = 10;
const MILLIS_PER_PERIOD: u64 = 60_000;
const TURNOVERS_PER_PERIOD: u64 = 4;

/// One period on the policy's clock.
const PERIOD: u64 = 1 << 32;
/// A word is an 8-bit counter under a 24-bit stamp, which counts 256ths of a period.
const STAMP_SHIFT: u32 = 24;
const STAMP_MASK: u32 = (1 << 24) - 1;

pub(super) struct Frequency {
    named: Eviction,
    clock: AtomicU64,
    last_time: AtomicI64,
}

impl Frequency {
    pub(super) fn new(named: Eviction) -> Self {
        Self {
            named,
            clock: 0.into(),
            last_time: i64::MAX.into(),
        }
    }

    #[inline]
    fn stamp(&self) -> u32 {
        (self.clock.load(Relaxed) >> STAMP_SHIFT) as u32 & STAMP_MASK
    }
}

/// The counter, less one for each period since the last use.
#[inline]
fn decayed(word: u32, now: u32) -> u32 {
    let idle = now.wrapping_sub(word >> 8) & STAMP_MASK;
    // A word from another thread may be a little ahead of the clock as this one saw it.
    let idle = if idle > STAMP_MASK - 256 { 0 } else { idle };
    (word & 0xff).saturating_sub(idle / 256)
}

impl EvictionPolicy for Frequency {
    fn name(&self) -> &str {
        self.named.name()
    }

    fn evictable(&self) -> Evictable {
        self.named.evictable()
    }

    /// Ties are left to chance. Breaking them by age would make a loop over many keys miss always.
    #[inline]
    fn rank(&self, key: &Candidate) -> u64 {
        u64::from(decayed(key.word(), self.stamp())) << 32 | key.random() >> 32
    }

    fn on_insert(&self, _: &Candidate) -> u32 {
        self.stamp() << 8 | INITIAL
    }

    fn on_hit(&self, word: u32, random: &dyn Fn() -> u32) -> u32 {
        let now = self.stamp();
        let counter = decayed(word, now);
        let odds = counter.saturating_sub(INITIAL) * LOG_FACTOR + 1;
        let rises = (u64::from(random()) * u64::from(odds)) >> 32 == 0;
        now << 8 | (counter + u32::from(rises)).min(0xff)
    }

    fn frequency(&self, word: u32) -> Option<u8> {
        Some(decayed(word, self.stamp()) as u8)
    }

    fn word_for_frequency(&self, frequency: u8) -> Option<u32> {
        Some(self.stamp() << 8 | u32::from(frequency))
    }

    fn on_turnover(&self, Turnover { inserts, keys, .. }: Turnover) {
        let period_in_inserts = TURNOVERS_PER_PERIOD * keys as u64;
        self.clock
            .fetch_add(PERIOD / period_in_inserts * inserts as u64, Relaxed);
    }

    fn on_time(&self, now: SystemTime) {
        let now = to_millis(now);
        let passed = now.saturating_sub(self.last_time.swap(now, Relaxed)).max(0) as u64;
        // After 256 periods every counter is zero, and a longer jump could wrap the stamps.
        let passed = passed.min(256 * MILLIS_PER_PERIOD);
        self.clock
            .fetch_add((passed * PERIOD).div_ceil(MILLIS_PER_PERIOD), Relaxed);
    }
}
