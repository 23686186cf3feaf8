//! Turning what the threads have counted into the rank of each cell.
//!
//! Every few ticks a *check* reads a handful of counters. Less often, or at once if the check shows
//! regret, an *update* reads every cell and takes some microseconds.

use std::array;

use super::counts::{EVENTS, Event, Reading, ThreadCounts};
use super::fallback::{Fallback, Period};
use super::history::History;
use super::word::{BUCKETS, CELLS, CLASSES, ages, log};
use super::{TICK, TICKS_PER_TURNOVER};
use crate::sync::PerThread;

/// Updates are no closer than this, unless there is regret.
const UPDATE_TICKS: f32 = TICKS_PER_TURNOVER / 4.0;
/// In a small cache they are further apart, to share their cost among more inserts: by a sixteenth
/// of those that the history rests on, up to this many.
const MAX_UPDATE_INSERTS: f32 = 1024.0;
/// In a tiny cache, or one of large values, this many ticks are the limit instead.
const MAX_UPDATE_TICKS: f32 = 2.0 * TICKS_PER_TURNOVER;
/// Early ghost hits call for an update when they are this share of the inserts.
const SUSPECT_SHARE: f32 = 0.3;
/// More hits a tick than any cell is worth.
const LRU_RANK: u32 = log(8.0);
/// What one bucket of age costs a key that is ranked by recency.
const LRU_STEP: u32 = 8;
/// There, a key of an idle class counts as this many buckets older. Sampling cannot keep LRU's
/// exact order, so it should err toward the keys that are not being hit.
const IDLE_BUCKETS: usize = 2;

/// The cache at the time of a check.
pub(super) struct Status {
    pub(super) clock: u64,
    pub(super) keys: usize,
    /// How many ghosts there is room for.
    pub(super) ghost_room: usize,
    /// The reads that have ever missed.
    pub(super) misses: u64,
}

pub(super) struct Learner {
    history: History,
    pub(super) fallback: Fallback,
    /// How many inserts the history rests on.
    experience: f32,
    /// The classes that had next to no hits before the last update.
    idle: [bool; CLASSES],
    since_update: Period,
    clock: u64,
    misses: u64,
    events: Reading<EVENTS>,
    hits: Reading<CELLS>,
    keys: Reading<CELLS>,
    ghosts: Reading<CELLS>,
}

impl Learner {
    pub(super) fn new() -> Self {
        Self {
            history: History::EMPTY,
            fallback: Fallback::default(),
            experience: 0.0,
            idle: [false; CLASSES],
            since_update: Period::default(),
            clock: 0,
            misses: 0,
            events: Reading::ZERO,
            hits: Reading::ZERO,
            keys: Reading::ZERO,
            ghosts: Reading::ZERO,
        }
    }

    /// Returns whether the ranks have changed.
    pub(super) fn check(&mut self, status: &Status, threads: &PerThread<ThreadCounts>) -> bool {
        let events = self.events.advance(threads, |counts| &counts.events);
        let count = |event: Event| events[event as usize];
        let period = Period {
            ticks: status.clock.wrapping_sub(self.clock) as f32 / TICK as f32,
            inserts: count(Event::Insert).max(1.0),
            evictions: count(Event::Eviction),
            ghost_hits: count(Event::GhostHit),
        };
        let lru_ticks = self.fallback.lru_ticks;
        let misses = status.misses.saturating_sub(self.misses);
        self.fallback
            .advance(period, misses as f32, count(Event::Fill));
        (self.clock, self.misses) = (status.clock, status.misses);

        let total = &mut self.since_update;
        total.ticks += period.ticks;
        total.inserts += period.inserts;
        total.evictions += period.evictions;
        total.ghost_hits += period.ghost_hits;
        let enough_inserts = (self.experience / 16.0).min(MAX_UPDATE_INSERTS);
        let is_due = total.ticks >= UPDATE_TICKS && total.inserts >= enough_inserts
            || total.ticks >= MAX_UPDATE_TICKS && total.inserts >= MAX_UPDATE_INSERTS / 8.0;
        let is_suspect =
            count(Event::EarlyGhostHit) > SUSPECT_SHARE * period.inserts && lru_ticks.is_finite();
        let is_updated = (is_due || is_suspect) && self.update(status, threads);
        is_updated || self.fallback.lru_ticks != lru_ticks
    }

    /// Adds the time since the last update to the history, and returns whether it could. Hits are
    /// counted in full, but only samples tell how many keys they came from, so a period without
    /// evictions is left out.
    fn update(&mut self, status: &Status, threads: &PerThread<ThreadCounts>) -> bool {
        let period = std::mem::take(&mut self.since_update);
        let hits = self.hits.advance(threads, |counts| &counts.hits);
        let keys = self.keys.advance(threads, |counts| &counts.keys);
        let ghosts = self.ghosts.advance(threads, |counts| &counts.ghosts);
        let sampled: f32 = keys.iter().sum();
        if sampled == 0.0 {
            return false;
        }
        let key_weight = period.ticks * status.keys as f32 / sampled;
        // Each eviction samples one place in the ghosts' table.
        let ghost_weight = period.ticks * status.ghost_room as f32 / period.evictions.max(1.0);
        let exposure = array::from_fn(|cell| keys[cell] * key_weight + ghosts[cell] * ghost_weight);
        let seen = History { hits, exposure };
        (self.fallback).compare_with_lru(period, &seen, status.keys as f32);
        self.idle = seen.idle_classes();
        let kept = self.history.extend(&seen, period.ticks);
        self.experience = self.experience * kept + period.inserts;
        true
    }

    /// For each cell in order, the [`log`] of its worth.
    pub(super) fn ranks(&self) -> impl Iterator<Item = u32> {
        (0..CLASSES).flat_map(move |class| {
            let worth = self.history.worth(class);
            let lead = IDLE_BUCKETS * usize::from(!self.idle[class]);
            (0..BUCKETS).map(move |bucket| {
                if ages(bucket).start < self.fallback.lru_ticks {
                    LRU_RANK + LRU_STEP * (BUCKETS + lead - bucket) as u32
                } else {
                    log(worth[bucket]).min(LRU_RANK)
                }
            })
        })
    }
}
