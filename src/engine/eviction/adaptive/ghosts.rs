//! The words of evicted keys. Those that come back show what holding a key longer would earn.
//!
//! Ghosts take memory only once keys are evicted, and then in proportion to the keys held. Their
//! sets are dealt over stripes, so that threads rarely meet, and so that the table can be built a
//! part at a time: no one write has to evict for all of it.

use std::array;

use super::word::Word;
use crate::sync::{AtomicUsize, Mutex, Ordering::Relaxed};

const STRIPES: usize = 64;
const WAYS: usize = 4;
/// About how much is built in one step, unless a single stripe is more.
const STEP_BYTES: usize = 4 << 10;

/// The latest eviction first, and vacant ways last.
type Set = [u32; WAYS];
/// No ghost has a fingerprint of zero.
const VACANT: u32 = 0;

pub(super) struct Ghosts {
    /// How many sets the whole table has, whether or not they are built yet.
    sets: AtomicUsize,
    bytes: AtomicUsize,
    stripes: [Mutex<Box<[Set]>>; STRIPES],
    /// Held to resize.
    stripes_built: Mutex<usize>,
}

impl Ghosts {
    pub(super) fn new() -> Self {
        Self {
            sets: 0.into(),
            bytes: 0.into(),
            stripes: array::from_fn(|_| Mutex::default()),
            stripes_built: Mutex::new(0),
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// How many ghosts there is room for.
    pub(super) fn room(&self) -> usize {
        self.bytes() / size_of::<u32>()
    }

    #[inline]
    pub(super) fn remember(&self, hash: u64, word: Word) {
        self.with_set(hash, |set| {
            *set = [
                word.with_detail(fingerprint(hash)).0,
                set[0],
                set[1],
                set[2],
            ];
            Some(())
        });
    }

    #[inline]
    pub(super) fn take(&self, hash: u64) -> Option<Word> {
        self.with_set(hash, |set| {
            let way = set
                .iter()
                .position(|&ghost| Word(ghost).detail() == fingerprint(hash))?;
            let (ghost, closed) = (set[way], [set[1], set[2], set[3], VACANT]);
            *set = array::from_fn(|at| if at < way { set[at] } else { closed[at] });
            Some(Word(ghost))
        })
    }

    #[inline(always)]
    fn with_set<R>(&self, hash: u64, visit: impl FnOnce(&mut Set) -> Option<R>) -> Option<R> {
        if self.bytes() == 0 {
            return None;
        }
        let index = ((u128::from(hash) * self.sets.load(Relaxed) as u128) >> 64) as usize;
        visit(
            self.stripes[index % STRIPES]
                .lock()
                .get_mut(index / STRIPES)?,
        )
    }

    /// Visits the ghosts in about `ways` ways from `hand` on, and returns how many ways that was.
    pub(super) fn sample(
        &self,
        hand: &mut Hand,
        ways: usize,
        mut visit: impl FnMut(Word),
    ) -> usize {
        let mut seen = 0;
        for _ in 0..STRIPES {
            let stripe = self.stripes[hand.stripe].lock();
            let rest = stripe.get(hand.set..).unwrap_or_default();
            let run = &rest[..rest.len().min(ways.saturating_sub(seen).div_ceil(WAYS))];
            let ghosts = run.as_flattened().iter().filter(|&&ghost| ghost != VACANT);
            ghosts.for_each(|&ghost| visit(Word(ghost)));
            seen += run.len() * WAYS;
            if run.len() < rest.len() {
                hand.set += run.len();
                break;
            }
            (hand.stripe, hand.set) = ((hand.stripe + 1) % STRIPES, 0);
        }
        seen
    }

    /// Drops the table if it is far from the size for this many keys, and returns whether it did.
    #[inline]
    pub(super) fn drop_unless_fit_for(&self, keys: usize) -> bool {
        let (sets, wanted) = (self.sets.load(Relaxed), sets_for(keys));
        let is_misfit = sets > 0 && (2 * sets > 3 * wanted || 2 * wanted > 3 * sets);
        if is_misfit {
            let mut built = self.stripes_built.lock();
            for stripe in &self.stripes[..*built] {
                *stripe.lock() = Box::default();
            }
            *built = 0;
            self.sets.store(0, Relaxed);
            self.bytes.store(0, Relaxed);
        }
        is_misfit
    }

    /// Builds the next part of the table, unless it is complete.
    #[inline]
    pub(super) fn build(&self, keys: usize) {
        if self.bytes() < self.sets.load(Relaxed).max(1) * size_of::<Set>() {
            self.build_step(keys);
        }
    }

    #[cold]
    fn build_step(&self, keys: usize) {
        let mut built = self.stripes_built.lock();
        if *built == 0 {
            self.sets.store(sets_for(keys), Relaxed);
        }
        let (sets, mut added) = (self.sets.load(Relaxed), 0);
        while *built < STRIPES.min(sets) && added < STEP_BYTES {
            let len = (sets - *built).div_ceil(STRIPES);
            *self.stripes[*built].lock() = vec![[VACANT; WAYS]; len].into();
            added += len * size_of::<Set>();
            *built += 1;
        }
        self.bytes.fetch_add(added, Relaxed);
    }
}

/// Where sampling goes on.
#[derive(Default)]
pub(super) struct Hand {
    stripe: usize,
    set: usize,
}

/// Three ghosts for two keys. More would cost memory, and gain no hits.
fn sets_for(keys: usize) -> usize {
    keys * 3 / 2 / WAYS
}

#[inline]
fn fingerprint(hash: u64) -> u32 {
    Word(hash as u32).detail().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_keeps_its_latest_four_and_gives_each_back_once() {
        let ghosts = Ghosts::new();
        ghosts.build(3);
        (1..=5).for_each(|hash| ghosts.remember(hash, Word::new(0, hash as u32)));
        let classes = [1, 4, 4, 2, 5, 3].map(|hash| ghosts.take(hash).map(Word::class));
        assert_eq!(classes, [None, Some(4), None, Some(2), Some(5), Some(3)]);
    }

    #[test]
    fn a_large_table_is_built_in_steps_and_counted_exactly() {
        let ghosts = Ghosts::new();
        for step in 1..=STRIPES {
            ghosts.build(100_000);
            assert!(ghosts.bytes() <= step * 10_000);
        }
        let stripes = ghosts.stripes.iter().map(|it| size_of_val(&**it.lock()));
        assert_eq!((stripes.sum(), ghosts.bytes()), (600_000, 600_000));
        assert!(!ghosts.drop_unless_fit_for(80_000) && ghosts.drop_unless_fit_for(60_000));
        assert_eq!(ghosts.bytes(), 0);
    }
}
