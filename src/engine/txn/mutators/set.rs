//! The write guard's mutators for sets.

use crate::Result;
use crate::engine::effect::{Change, SetChange};
use crate::engine::txn::Writer;
use crate::types::set::Set;

impl Writer<'_, '_, Set> {
    /// Announces that `members` are about to be inserted.
    #[inline]
    pub(crate) fn reserve(&mut self, members: &[&[u8]]) {
        if self.is_too_small_for(members) {
            self.unpack();
        }
    }

    /// Returns whether the member is new.
    #[inline]
    pub(crate) fn insert(&mut self, member: &[u8]) -> bool {
        let seed = self.seed();
        let added = self.unshared().insert(member, seed);
        if added {
            self.record(|| Change::Set(SetChange::Insert(member.into())));
        }
        added
    }

    /// Returns whether the member was there.
    #[inline]
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        let removed = self.unshared().remove(member);
        if removed {
            self.record(|| Change::Set(SetChange::Remove(member.into())));
        }
        removed
    }

    pub(in crate::engine) fn apply(&mut self, change: &SetChange) -> Result<()> {
        match change {
            SetChange::Insert(member) => _ = self.insert(member),
            SetChange::Remove(member) => _ = self.remove(member),
            SetChange::Unpack => self.unpack(),
        }
        Ok(())
    }

    fn unpack(&mut self) {
        let seed = self.seed();
        self.unshared().unpack(seed);
        self.record(|| Change::Set(SetChange::Unpack));
    }
}
