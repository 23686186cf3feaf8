//! What each thread counts for the learner, and reading the sums.

use std::array;

use super::word::CELLS;
use crate::sync::{AtomicU32, Merge, Ordering::Relaxed, PerThread};

#[derive(Default)]
pub(super) struct ThreadCounts {
    /// Hits on keys and on ghosts, by cell.
    pub(super) hits: Counts<CELLS>,
    /// Sampled keys, by cell.
    pub(super) keys: Counts<CELLS>,
    /// Sampled ghosts, by cell.
    pub(super) ghosts: Counts<CELLS>,
    pub(super) events: Counts<EVENTS>,
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    Insert,
    /// An insert of the key that its thread last missed.
    Fill,
    Eviction,
    /// An insert of a key that had a ghost.
    GhostHit,
    /// One of those that LRU may still have held.
    EarlyGhostHit,
}

pub(super) const EVENTS: usize = Event::EarlyGhostHit as usize + 1;

impl ThreadCounts {
    #[inline]
    pub(super) fn count(&self, event: Event) {
        self.events.add(event as usize, 1);
    }
}

impl Merge for ThreadCounts {
    fn merge_into(&self, total: &Self) -> bool {
        self.hits.move_into(&total.hits);
        self.keys.move_into(&total.keys);
        self.ghosts.move_into(&total.ghosts);
        self.events.move_into(&total.events);
        true
    }
}

/// Counters with one writer. They wrap, and their sum over all threads is never reset.
pub(super) struct Counts<const N: usize>([AtomicU32; N]);

impl<const N: usize> Default for Counts<N> {
    fn default() -> Self {
        Self(array::from_fn(|_| 0.into()))
    }
}

impl<const N: usize> Counts<N> {
    #[inline]
    pub(super) fn add(&self, index: usize, amount: u32) {
        let count = &self.0[index];
        count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    fn move_into(&self, total: &Self) {
        (0..N).for_each(|index| total.add(index, self.0[index].swap(0, Relaxed)));
    }
}

/// The sums of all threads' [`Counts`] of one kind when they were last read.
pub(super) struct Reading<const N: usize>([u32; N]);

impl<const N: usize> Reading<N> {
    pub(super) const ZERO: Self = Self([0; N]);

    /// Reads again, and returns what has been added since.
    pub(super) fn advance(
        &mut self,
        threads: &PerThread<ThreadCounts>,
        kind: impl Fn(&ThreadCounts) -> &Counts<N>,
    ) -> [f32; N] {
        let before = std::mem::replace(&mut self.0, [0; N]);
        for counts in threads.iter().map(kind) {
            for (sum, count) in self.0.iter_mut().zip(&counts.0) {
                *sum = sum.wrapping_add(count.load(Relaxed));
            }
        }
        array::from_fn(|index| self.0[index].wrapping_sub(before[index]) as f32)
    }
}
