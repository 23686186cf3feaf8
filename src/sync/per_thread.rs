//! State that each thread writes alone and any thread may read.
//!
//! No two live threads have the same value. When a thread ends, the next new one inherits its
//! value, so totals survive and memory follows the peak number of threads. Unlike the
//! `thread_local` crate, this keeps working inside thread-local destructors.

use std::cell::Cell;
use std::iter;

use crossbeam_utils::CachePadded;

use super::{AtomicI64, Mutex, OnceLock, Ordering};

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
        match self.values.get(INDEX.get()).and_then(OnceLock::get) {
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
static TAKEN: Mutex<Vec<bool>> = Mutex::new(Vec::new());

thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(UNASSIGNED) };
    static RELEASE: ReleaseIndex = const { ReleaseIndex };
}

struct ReleaseIndex;

impl Drop for ReleaseIndex {
    fn drop(&mut self) {
        TAKEN.lock()[INDEX.replace(UNASSIGNED)] = false;
    }
}

fn thread_index() -> usize {
    if INDEX.get() == UNASSIGNED {
        let mut taken = TAKEN.lock();
        let index = taken.iter().position(|taken| !taken).unwrap_or_else(|| {
            taken.push(false);
            taken.len() - 1
        });
        taken[index] = true;
        INDEX.set(index);
        // This fails only in a thread that is already ending, which then keeps its index.
        let _ = RELEASE.try_with(|_| ());
    }
    INDEX.get()
}

#[cfg(test)]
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
