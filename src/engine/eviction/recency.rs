//! The policies whose word is the time of last use: LRU, and those that need no word at all.

use std::time::SystemTime;

use super::named::Eviction;
use super::policy::{Candidate, Evictable, EvictionPolicy, Turnover};
use super::timeline::Timeline;
use crate::engine::time::{Millis, to_millis, to_time};
use crate::sync::{Arc, AtomicI64, AtomicU64, Mutex, Ordering::Relaxed};

/// Well under a second, so that a key that was just used never seems idle for one.
const PERIOD: Millis = 250;

/// A clock that ticks with inserts, since one of seconds cannot order the keys of a fast cache,
/// and with time, since one of inserts stands still in a cache that only hits.
#[derive(Default)]
pub(in crate::engine) struct UseClock {
    ticks: AtomicU64,
    last_period: AtomicI64,
    timeline: Mutex<Timeline>,
}

impl UseClock {
    #[inline]
    fn now(&self) -> u64 {
        self.ticks.load(Relaxed)
    }

    pub(in crate::engine) fn tick(&self) {
        self.ticks.fetch_add(1, Relaxed);
    }

    /// Whether a period has begun since the last mark.
    #[inline]
    pub(in crate::engine) fn is_behind(&self, now: Millis) -> bool {
        self.last_period.load(Relaxed) != now / PERIOD
    }

    /// Ticks, and records what time that is.
    pub(in crate::engine) fn mark(&self, now: Millis) {
        let mut timeline = self.timeline.lock();
        let gap = timeline.gap_until(now);
        let tick = self.ticks.fetch_add(gap + 1, Relaxed) + gap + 1;
        timeline.mark(tick, gap, now);
        self.last_period.store(now / PERIOD, Relaxed);
    }

    pub(in crate::engine) fn note_time(&self, now: Millis) {
        if self.is_behind(now) {
            self.mark(now);
        }
    }

    /// The full tick of which a word keeps the low 32 bits, plus 2^32 so that it is never negative.
    #[inline]
    fn widen(&self, word: u32) -> u64 {
        let now = self.now() + (1 << 32);
        // A word from another thread may be a little ahead of the clock as this one sees it.
        let age = (now as u32).wrapping_sub(word) as i32;
        now.wrapping_sub(age as u64)
    }
}

pub(super) fn by_last_use(clock: &UseClock, key: &Candidate) -> u64 {
    clock.widen(key.word())
}

pub(super) fn by_chance(_: &UseClock, key: &Candidate) -> u64 {
    key.random()
}

pub(super) fn by_deadline(_: &UseClock, key: &Candidate) -> u64 {
    key.deadline_millis()
        .map_or(u64::MAX, |millis| millis as u64)
}

struct Recency<F> {
    named: Eviction,
    clock: Arc<UseClock>,
    rank: F,
}

pub(super) fn policy(
    named: Eviction,
    clock: &Arc<UseClock>,
    rank: impl Fn(&UseClock, &Candidate) -> u64 + Send + Sync + 'static,
) -> Arc<dyn EvictionPolicy> {
    Arc::new(Recency {
        named,
        clock: clock.clone(),
        rank,
    })
}

impl<F: Fn(&UseClock, &Candidate) -> u64 + Send + Sync + 'static> EvictionPolicy for Recency<F> {
    fn name(&self) -> &str {
        self.named.name()
    }

    fn evictable(&self) -> Evictable {
        self.named.evictable()
    }

    #[inline]
    fn rank(&self, key: &Candidate) -> u64 {
        (self.rank)(&self.clock, key)
    }

    fn on_insert(&self, _: &Candidate) -> u32 {
        self.clock.now() as u32
    }

    fn on_hit(&self, _: u32, _: &dyn Fn() -> u32) -> u32 {
        self.clock.now() as u32
    }

    fn last_use(&self, word: u32) -> Option<SystemTime> {
        let tick = self.clock.widen(word).saturating_sub(1 << 32);
        self.clock.timeline.lock().time_of(tick).map(to_time)
    }

    fn word_for_last_use(&self, time: SystemTime) -> Option<u32> {
        let tick = self.clock.timeline.lock().tick_at(to_millis(time))?;
        Some(tick as u32)
    }

    fn on_turnover(&self, _: Turnover) {
        self.clock.tick();
    }

    fn on_time(&self, now: SystemTime) {
        self.clock.note_time(to_millis(now));
    }
}
