//! The write guard's mutators for sorted sets.

use std::ops::Range;

use crate::engine::effect::{Change, SortedSetChange};
use crate::engine::txn::Writer;
use crate::types::Written;
use crate::types::sorted_set::SortedSet;
use crate::{Error, Result};

impl Writer<'_, '_, SortedSet> {
    /// Announces `count` insertions. Redis converts on that number, even if they prove to be repeats.
    #[inline]
    pub(crate) fn reserve(&mut self, count: usize) {
        if self.is_too_small_for(count) {
            self.unpack();
        }
    }

    /// Adds a member or changes its score, which must not be NaN.
    #[inline]
    pub(crate) fn insert(&mut self, member: &[u8], score: f64) -> Written {
        let seed = self.seed();
        let written = self.unshared().insert(member, score, seed);
        if written != Written::Unchanged {
            self.record(|| Change::SortedSet(SortedSetChange::Insert(member.into(), score)));
        }
        written
    }

    /// Returns whether the member was there.
    #[inline]
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        let removed = self.unshared().remove(member);
        if removed {
            self.record(|| Change::SortedSet(SortedSetChange::Remove(member.into())));
        }
        removed
    }

    /// Removes ranks that all exist, and returns how many those are.
    pub(crate) fn remove_ranks(&mut self, ranks: Range<usize>) -> usize {
        if !ranks.is_empty() {
            self.unshared().remove_range(ranks.clone());
            self.record(|| Change::SortedSet(SortedSetChange::RemoveRanks(ranks.clone())));
        }
        ranks.len()
    }

    fn unpack(&mut self) {
        let seed = self.seed();
        self.unshared().unpack(seed);
        self.record(|| Change::SortedSet(SortedSetChange::Unpack));
    }

    pub(in crate::engine) fn apply(&mut self, change: &SortedSetChange) -> Result<()> {
        match change {
            SortedSetChange::Insert(member, score) => _ = self.insert(member, *score),
            SortedSetChange::Remove(member) => _ = self.remove(member),
            SortedSetChange::RemoveRanks(ranks) if ranks.is_empty() || ranks.end > self.len() => {
                return Err(Error::IndexOutOfRange);
            }
            SortedSetChange::RemoveRanks(ranks) => _ = self.remove_ranks(ranks.clone()),
            SortedSetChange::Unpack => self.unpack(),
        }
        Ok(())
    }
}
