//! Gathering what the threads have counted into a [`History`].

use std::array;

use super::ghosts::{Ghosts, Hand};
use super::history::History;
use super::word::CELLS;
use crate::sync::{AtomicU32, Merge, Ordering::Relaxed, PerThread};

/// The ways of the ghost table that one lesson looks at, at most.
const GHOST_SAMPLES: usize = 4096;

/// What one thread has seen of each cell.
#[derive(Default)]
pub(super) struct Observations {
    pub(super) hits: Counts,
    pub(super) samples: Counts,
}

impl Merge for Observations {
    fn merge_into(&self, total: &Self) -> bool {
        for (counts, sums) in [(&self.hits, &total.hits), (&self.samples, &total.samples)] {
            for (count, sum) in counts.0.iter().zip(&sums.0) {
                sum.fetch_add(count.swap(0, Relaxed), Relaxed);
            }
        }
        true
    }
}

/// Counters with one writer. They wrap, and are never reset.
pub(super) struct Counts([AtomicU32; CELLS]);

impl Default for Counts {
    fn default() -> Self {
        Self(array::from_fn(|_| 0.into()))
    }
}

impl Counts {
    #[inline]
    pub(super) fn add(&self, cell: usize) {
        let count = &self.0[cell];
        count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// The sums of all threads' [`Counts`] when they were last read.
struct Reading([u32; CELLS]);

impl Reading {
    /// Reads again, and returns what has been added since.
    fn advance<'a>(&mut self, threads: impl Iterator<Item = &'a Counts>) -> [f32; CELLS] {
        let before = std::mem::replace(&mut self.0, [0; CELLS]);
        for counts in threads {
            for (sum, count) in self.0.iter_mut().zip(&counts.0) {
                *sum = sum.wrapping_add(count.load(Relaxed));
            }
        }
        array::from_fn(|cell| self.0[cell].wrapping_sub(before[cell]) as f32)
    }
}

/// The time since the last lesson.
pub(super) struct Period {
    pub(super) now: u32,
    pub(super) ticks: f32,
    pub(super) inserts: usize,
    pub(super) keys: usize,
}

pub(super) struct Learner {
    pub(super) history: History,
    hits: Reading,
    samples: Reading,
    hand: Hand,
}

impl Learner {
    pub(super) fn new() -> Self {
        Self {
            history: History::EMPTY,
            hits: Reading([0; CELLS]),
            samples: Reading([0; CELLS]),
            hand: Hand::default(),
        }
    }

    /// Adds a period to the history, and returns whether it could. Hits are counted in full, but
    /// only samples tell how many keys they came from, so a period without evictions is left out.
    pub(super) fn learn(
        &mut self,
        period: &Period,
        threads: &PerThread<Observations>,
        ghosts: &Ghosts,
    ) -> bool {
        let hits = self.hits.advance(threads.iter().map(|seen| &seen.hits));
        let samples = self
            .samples
            .advance(threads.iter().map(|seen| &seen.samples));
        let sampled: f32 = samples.iter().sum();
        if sampled == 0.0 {
            return false;
        }
        let mut haunted = [0_u16; CELLS];
        let ways = period.inserts.min(GHOST_SAMPLES);
        let ways = ghosts.sample(&mut self.hand, ways, |it| haunted[it.cell(period.now)] += 1);

        let key_weight = period.ticks * period.keys as f32 / sampled;
        let ghost_weight = period.ticks * ghosts.room() as f32 / ways.max(1) as f32;
        let exposure =
            array::from_fn(|at| samples[at] * key_weight + f32::from(haunted[at]) * ghost_weight);
        self.history
            .extend(&History { hits, exposure }, period.ticks);
        true
    }
}
