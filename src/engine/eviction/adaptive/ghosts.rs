//! The words of a shard's evicted keys. Those that come back show what holding a key longer would
//! have earned.

use std::array;

use super::word::Word;

pub(super) const WAYS: usize = 4;
pub(super) const GHOST_BYTES: usize = size_of::<u32>();

/// The latest eviction first, and vacant ways last.
type Set = [u32; WAYS];
/// No ghost has a fingerprint of zero.
const VACANT: u32 = 0;

/// A set-associative table. A key's tag picks its set with its high bits, and gives its
/// fingerprint with its low ones.
#[derive(Default)]
pub(super) struct Ghosts(Box<[Set]>);

impl Ghosts {
    pub(super) fn with_sets(sets: usize) -> Self {
        Self(vec![[VACANT; WAYS]; sets].into())
    }

    #[inline]
    pub(super) fn sets(&self) -> usize {
        self.0.len()
    }

    /// Returns what one of the set's ways held before, as a sample of the table.
    #[inline]
    pub(super) fn insert(&mut self, tag: u32, word: Word) -> Option<Word> {
        let set = self.set(tag)?;
        let sample = set[fingerprint(tag) as usize % WAYS];
        *set = [word.with_detail(fingerprint(tag)).0, set[0], set[1], set[2]];
        (sample != VACANT).then_some(Word(sample))
    }

    #[inline]
    pub(super) fn take(&mut self, tag: u32) -> Option<Word> {
        let set = self.set(tag)?;
        let is_own = |&ghost: &u32| Word(ghost).detail() == fingerprint(tag);
        let way = set.iter().position(is_own)?;
        let (ghost, closed) = (set[way], [set[1], set[2], set[3], VACANT]);
        *set = array::from_fn(|at| if at < way { set[at] } else { closed[at] });
        Some(Word(ghost))
    }

    #[inline]
    fn set(&mut self, tag: u32) -> Option<&mut Set> {
        let index = (u64::from(tag) * self.sets() as u64) >> 32;
        self.0.get_mut(index as usize)
    }
}

/// A slot keeps flags in the lowest bits, so a tag has none there.
#[inline]
fn fingerprint(tag: u32) -> u32 {
    Word(tag >> 3).detail().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_keeps_its_latest_four_and_gives_each_back_once() {
        let mut ghosts = Ghosts::with_sets(1);
        (1..=5).for_each(|id| _ = ghosts.insert(id << 3, Word::new(0, id)));
        let classes = [1, 4, 4, 2, 5, 3].map(|id| ghosts.take(id << 3).map(Word::class));
        assert_eq!(classes, [None, Some(4), None, Some(2), Some(5), Some(3)]);
    }
}
