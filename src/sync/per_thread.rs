//! State that each thread writes alone and any thread may read.
//!
//! No two live threads have the same index, and so the same value. When a thread ends, the next
//! new one inherits both. The values at high indices that nobody has inherited are merged into one,
//! so that visiting all of them costs by the threads that are alive. Unlike the `thread_local`
//! crate, this keeps working inside thread-local destructors.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::iter;
use std::ops::Deref;

use crossbeam_utils::CachePadded;

use super::Ordering::{Acquire, Relaxed, Release};
use super::{AtomicI64, AtomicU64, AtomicUsize, GlobalMutex, OnceLock, RwLock};
use super::{global, thread_local};

/// The values at these first indices are the quickest to find, and are never merged.
const DIRECT: usize = 32;
/// One visit of all values in this many merges first.
const VISITS_PER_MERGE: usize = 64;
const WORD: usize = u64::BITS as usize;

/// A value that can give what it holds to another when its thread has ended.
pub(crate) trait Merge: Default {
    /// Moves everything into `total` and returns true, or returns false if it has to stay.
    fn merge_into(&self, total: &Self) -> bool;
}

/// One lazily created `T` for each thread.
pub(crate) struct PerThread<T> {
    direct: [Value<T>; DIRECT],
    /// No direct value from this index on has been made.
    direct_end: AtomicUsize,
    overflow: OnceLock<Box<Overflow<T>>>,
}

type Value<T> = OnceLock<Box<CachePadded<T>>>;

/// The values of a process that has had many threads at once.
struct Overflow<T> {
    first: Block<T>,
    /// What ended threads have left.
    merged: T,
    /// Held alone for a merge, so that no visit sees an amount twice or not at all.
    merging: RwLock<()>,
    visits: AtomicUsize,
}

struct Block<T> {
    start: usize,
    values: Box<[Value<T>]>,
    /// A bit for each value that has been used since it was last merged.
    in_use: Box<[AtomicU64]>,
    /// Twice as many values, for higher indices.
    next: OnceLock<Box<Self>>,
}

/// The calling thread's value. A reference to it is the thread's alone only while this lives.
pub(crate) struct Mine<'a, T> {
    value: &'a T,
    _loan: Option<Loan>,
}

impl<T: Merge> PerThread<T> {
    pub(crate) const fn new() -> Self {
        Self {
            direct: [const { OnceLock::new() }; DIRECT],
            direct_end: AtomicUsize::new(0),
            overflow: OnceLock::new(),
        }
    }

    /// The calling thread's value.
    #[inline(always)]
    pub(crate) fn mine(&self) -> Mine<'_, T> {
        match self.mine_unless_ending() {
            Some(value) => value.into(),
            None => self.on_loan(),
        }
    }

    /// The calling thread's value, unless the thread has given its index back.
    #[inline(always)]
    pub(crate) fn mine_unless_ending(&self) -> Option<&T> {
        let direct = self.direct.get(index());
        match direct.and_then(OnceLock::get) {
            Some(value) => Some(value),
            None => self.find_or_create(),
        }
    }

    #[cold]
    fn find_or_create(&self) -> Option<&T> {
        thread_index().map(|index| self.at(index))
    }

    #[cold]
    fn on_loan(&self) -> Mine<'_, T> {
        let (index, loan) = Loan::take();
        Mine {
            value: self.at(index),
            _loan: Some(loan),
        }
    }

    fn at(&self, index: usize) -> &T {
        match self.direct.get(index) {
            Some(value) => value.get_or_init(|| {
                self.direct_end.fetch_max(index + 1, Relaxed);
                Box::default()
            }),
            None => self.overflow.get_or_init(Overflow::new).first.at(index),
        }
    }

    /// Values that hold, between them, all that any thread has put in.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let overflow = self.overflow.get();
        let visiting = overflow.map(|it| it.begin_visit());
        let merged = overflow.map(|it| &it.merged);
        (self.iter_unmerged().chain(merged)).inspect(move |_| _ = &visiting)
    }

    /// The values that threads have in use. This takes no lock, and so may miss what is being merged.
    pub(crate) fn iter_unmerged(&self) -> impl Iterator<Item = &T> {
        let overflow = self.overflow.get().into_iter().flat_map(|it| it.in_use());
        let direct = self.direct.iter().take(self.direct_end.load(Relaxed));
        let direct = direct.filter_map(|it| Some(&***it.get()?));
        direct.chain(overflow)
    }
}

/// A value of a static [`PerThread`], which its thread finds here without looking it up.
pub(crate) struct Cached<T: 'static> {
    index: usize,
    value: &'static T,
}

impl<T: Merge> Cached<T> {
    pub(crate) fn new(all: &'static PerThread<T>) -> Self {
        let value = all.mine().value();
        // A value that may be merged, or is on loan, is no thread's for good.
        let index = Some(index()).filter(|&index| index < DIRECT);
        Self {
            index: index.unwrap_or(UNASSIGNED - 1),
            value,
        }
    }

    /// The value, if it is the calling thread's.
    #[inline(always)]
    pub(crate) fn mine(&self) -> Option<&'static T> {
        (self.index == index()).then_some(self.value)
    }
}

impl<T: Merge> Overflow<T> {
    fn new() -> Box<Self> {
        Box::new(Self {
            first: Block::new(DIRECT, WORD),
            merged: T::default(),
            merging: RwLock::new(()),
            visits: AtomicUsize::new(0),
        })
    }

    fn blocks(&self) -> impl Iterator<Item = &Block<T>> {
        iter::successors(Some(&self.first), |block| block.next.get().map(Box::as_ref))
    }

    /// Nothing is merged until the result is dropped.
    fn begin_visit(&self) -> impl Sized {
        if (self.visits.fetch_add(1, Relaxed)).is_multiple_of(VISITS_PER_MERGE) {
            self.merge();
        }
        self.merging.read()
    }

    fn in_use(&self) -> impl Iterator<Item = &T> {
        self.blocks().flat_map(Block::iter).map(|(_, value)| value)
    }

    /// It never waits for visitors, so a visit may begin inside another.
    fn merge(&self) {
        let indices = INDICES.lock();
        let Some(_alone) = self.merging.try_write() else {
            return;
        };
        for block in self.blocks() {
            for (at, value) in block.iter() {
                if indices.free.contains(&(block.start + at)) && value.merge_into(&self.merged) {
                    block.in_use[at / WORD].fetch_and(!(1 << (at % WORD)), Relaxed);
                }
            }
        }
    }
}

impl<T: Default> Block<T> {
    fn new(start: usize, len: usize) -> Self {
        Self {
            start,
            values: iter::repeat_with(OnceLock::new).take(len).collect(),
            in_use: (0..len / WORD).map(|_| AtomicU64::new(0)).collect(),
            next: OnceLock::new(),
        }
    }

    fn at(&self, index: usize) -> &T {
        let (at, len) = (index - self.start, self.values.len());
        let Some(value) = self.values.get(at) else {
            let create = || Box::new(Self::new(self.start + len, 2 * len));
            return self.next.get_or_init(create).at(index);
        };
        let value = value.get_or_init(Box::default);
        let (word, bit) = (&self.in_use[at / WORD], 1 << (at % WORD));
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Release);
        }
        value
    }

    /// The values in use, and their places.
    fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let places = self.in_use.iter().enumerate().flat_map(|(number, word)| {
            let mut bits = word.load(Acquire);
            iter::from_fn(move || {
                let lowest = bits.trailing_zeros() as usize;
                bits &= bits.checked_sub(1)?;
                Some(number * WORD + lowest)
            })
        });
        places.filter_map(|at| Some((at, &***self.values[at].get()?)))
    }
}

impl<'a, T> Mine<'a, T> {
    /// The value, for a caller that keeps this guard while it writes to it.
    #[inline(always)]
    pub(crate) fn value(&self) -> &'a T {
        self.value
    }

    /// The same guard for a part of the value.
    #[inline(always)]
    pub(crate) fn map<U>(self, part: impl FnOnce(&'a T) -> &'a U) -> Mine<'a, U> {
        Mine {
            value: part(self.value),
            _loan: self._loan,
        }
    }
}

impl<'a, T> From<&'a T> for Mine<'a, T> {
    /// For a value that an enclosing guard keeps.
    #[inline(always)]
    fn from(value: &'a T) -> Self {
        Self { value, _loan: None }
    }
}

impl<T> Deref for Mine<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.value
    }
}

/// A counter with one writer, which therefore needs no atomic read-modify-write.
#[derive(Default)]
pub(crate) struct Tally(AtomicI64);

impl Tally {
    #[inline]
    pub(crate) fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    /// Adds `amount` and returns the sum.
    #[inline]
    pub(crate) fn add(&self, amount: i64) -> i64 {
        let sum = self.get().wrapping_add(amount);
        self.set(sum);
        sum
    }
}

impl Merge for Tally {
    fn merge_into(&self, total: &Self) -> bool {
        total.add(self.get());
        self.set(0);
        true
    }
}

impl<T: Merge, const N: usize> Merge for [T; N]
where
    Self: Default,
{
    fn merge_into(&self, total: &Self) -> bool {
        iter::zip(self, total).all(|(part, total)| part.merge_into(total))
    }
}

const UNASSIGNED: usize = usize::MAX;

global! {
    static INDICES: GlobalMutex<Indices> = GlobalMutex::new(Indices {
        issued: 0,
        free: BTreeSet::new(),
    });
}

struct Indices {
    issued: usize,
    free: BTreeSet<usize>,
}

impl Indices {
    fn take() -> usize {
        let mut indices = INDICES.lock();
        indices.free.pop_first().unwrap_or_else(|| {
            indices.issued += 1;
            indices.issued - 1
        })
    }

    fn give_back(index: usize) {
        INDICES.lock().free.insert(index);
    }
}

thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(UNASSIGNED) };
    static CLAIM: Claim = Claim(Indices::take());
    /// The index that an ending thread has borrowed, and the number of its [`Loan`]s.
    static BORROWED: Cell<(usize, usize)> = const { Cell::new((UNASSIGNED, 0)) };
}

/// Gives a thread's index back when the thread ends.
struct Claim(usize);

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = INDEX.try_with(|index| index.set(UNASSIGNED));
        Indices::give_back(self.0);
    }
}

/// Only the model checker ever destroys it.
#[inline(always)]
fn index() -> usize {
    INDEX.try_with(Cell::get).unwrap_or(UNASSIGNED)
}

#[inline]
fn thread_index() -> Option<usize> {
    if index() == UNASSIGNED {
        INDEX
            .try_with(|index| CLAIM.try_with(|claim| index.set(claim.0)))
            .ok()?
            .ok()?;
    }
    Some(index())
}

/// An index for one call from a destructor that runs after the [`Claim`]'s, since nothing would
/// give it back later.
struct Loan;

impl Loan {
    fn take() -> (usize, Self) {
        let (index, loans) = match BORROWED.with(Cell::get) {
            (_, 0) => (Indices::take(), 0),
            borrowed => borrowed,
        };
        BORROWED.with(|borrowed| borrowed.set((index, loans + 1)));
        (index, Self)
    }
}

impl Drop for Loan {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        let (index, loans) = BORROWED.with(Cell::get);
        BORROWED.with(|borrowed| borrowed.set((index, loans - 1)));
        if loans == 1 {
            Indices::give_back(index);
        }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::sync::{Arc, thread};

    /// Runs `body` on this many threads, which are all alive at once and have ended on return.
    fn at_once(threads: usize, body: impl Fn() + Sync) {
        let all_alive = Barrier::new(threads);
        thread::scope(|scope| {
            let run = || (body(), all_alive.wait());
            let running = Vec::from_iter((0..threads).map(|_| scope.spawn(run)));
            running.into_iter().for_each(|it| _ = it.join().unwrap());
        });
    }

    #[test]
    fn live_threads_never_share_a_value() {
        let counts = PerThread::<Tally>::new();
        let all_counted = Barrier::new(120);
        at_once(120, || {
            counts.mine().add(1);
            all_counted.wait();
            assert_eq!(counts.mine().get(), 1);
        });
    }

    #[test]
    fn ended_threads_are_summed_and_no_longer_visited() {
        let counts = PerThread::<Tally>::new();
        at_once(1000, || _ = counts.mine().add(1));
        for _ in 0..VISITS_PER_MERGE {
            assert_eq!(counts.iter().map(Tally::get).sum::<i64>(), 1000);
        }
        // The threads of other tests may have inherited some.
        assert!(counts.iter().count() < 500);
    }

    #[test]
    fn a_late_destructor_keeps_no_index() {
        struct CountsAtExit(Arc<PerThread<Tally>>);
        impl Drop for CountsAtExit {
            fn drop(&mut self) {
                let outer = self.0.mine();
                assert!(std::ptr::eq(outer.value(), self.0.mine().value()));
                outer.add(1);
            }
        }
        thread_local!(static LATE: Cell<Option<CountsAtExit>> = const { Cell::new(None) });

        let counts = Arc::new(PerThread::<Tally>::new());
        for _ in 0..2000 {
            at_once(1, || {
                // Destructors run in the reverse order of first use.
                LATE.set(Some(CountsAtExit(counts.clone())));
                counts.mine().add(1);
            });
        }
        assert_eq!(counts.iter().map(Tally::get).sum::<i64>(), 4000);
        assert!(counts.iter().count() < 500);
    }
}
