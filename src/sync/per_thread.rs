//! State that each thread writes alone and any thread may read.
//!
//! No two live threads have the same value. When a thread ends, the next new one inherits its
//! value, so totals survive and memory follows the peak number of threads. Unlike the
//! `thread_local` crate, this keeps working inside thread-local destructors.

use std::cell::Cell;
use std::iter;

use crossbeam_utils::CachePadded;

use super::{AtomicI64, Global, Mutex, OnceLock, Ordering, thread_local};

/// One lazily created `T` for each thread.
pub(crate) struct PerThread<T> {
    values: Box<[OnceLock<Box<CachePadded<T>>>]>,
    /// Twice as many values, for the threads with higher indices.
    more: OnceLock<Box<Self>>,
}

impl<T: Default> PerThread<T> {
    pub(crate) fn new() -> Self {
        Self::with_room_for(16)
    }

    fn with_room_for(threads: usize) -> Self {
        Self {
            values: iter::repeat_with(OnceLock::new).take(threads).collect(),
            more: OnceLock::new(),
        }
    }

    /// The calling thread's value.
    #[inline(always)]
    pub(crate) fn mine(&self) -> &T {
        match self
            .values
            .get(INDEX.with(Cell::get))
            .and_then(OnceLock::get)
        {
            Some(value) => value,
            None => self.find_or_create(),
        }
    }

    #[inline(never)]
    fn find_or_create(&self) -> &T {
        let (mut block, mut index) = (self, thread_index());
        while index >= block.values.len() {
            let room = block.values.len();
            index -= room;
            block = block
                .more
                .get_or_init(|| Box::new(Self::with_room_for(2 * room)));
        }
        block.values[index].get_or_init(Box::default)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        iter::successors(Some(self), |block| block.more.get().map(Box::as_ref))
            .flat_map(|block| &block.values)
            .filter_map(|value| value.get().map(|padded| &***padded))
    }
}

/// A counter with one writer, which therefore needs no atomic read-modify-write.
#[derive(Default)]
pub(crate) struct Tally(AtomicI64);

impl Tally {
    #[inline]
    pub(crate) fn get(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: i64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Adds `amount` and returns the sum.
    #[inline]
    pub(crate) fn add(&self, amount: i64) -> i64 {
        let sum = self.get().wrapping_add(amount);
        self.set(sum);
        sum
    }
}

const UNASSIGNED: usize = usize::MAX;

/// Which indices belong to a live thread.
static TAKEN: Global<Mutex<Vec<bool>>> = Global::new(Mutex::default);

thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(UNASSIGNED) };
    static CLAIM: Cell<Option<Claim>> = const { Cell::new(None) };
}

/// Gives an index back when its thread ends.
struct Claim(usize);

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = INDEX.try_with(|index| index.set(UNASSIGNED));
        TAKEN.get().lock()[self.0] = false;
    }
}

fn thread_index() -> usize {
    if INDEX.with(Cell::get) == UNASSIGNED {
        let mut taken = TAKEN.get().lock();
        let index = taken.iter().position(|taken| !taken).unwrap_or_else(|| {
            taken.push(false);
            taken.len() - 1
        });
        taken[index] = true;
        INDEX.with(|own| own.set(index));
        // This fails only in a thread that is already ending, which then keeps its index.
        let _ = CLAIM.try_with(|claim| claim.set(Some(Claim(index))));
    }
    INDEX.with(Cell::get)
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::sync::thread;

    #[test]
    fn live_threads_never_share_a_value() {
        let counts = PerThread::<Tally>::new();
        let all_alive = Barrier::new(60);
        thread::scope(|scope| {
            for _ in 0..60 {
                scope.spawn(|| {
                    counts.mine().add(1);
                    all_alive.wait();
                });
            }
        });
        assert_eq!(counts.iter().map(Tally::get).collect::<Vec<_>>(), [1; 60]);
    }
}
