//! The write guard's mutators for lists.

use crate::engine::effect::{Change, ListChange};
use crate::engine::txn::Writer;
use crate::types::list::{End, List};
use crate::{Error, Result};

impl Writer<'_, '_, List> {
    #[inline]
    pub(crate) fn push(&mut self, end: End, element: &[u8]) {
        self.unshared().push(end, element);
        self.record(|| Change::List(ListChange::Push(end, element.into())));
    }

    /// Removes `count` elements at one end, or all if there are no more.
    #[inline]
    pub(crate) fn discard(&mut self, end: End, count: usize) {
        let count = self.unshared().discard(end, count);
        if count > 0 {
            self.record(|| Change::List(ListChange::Discard(end, count)));
        }
    }

    /// Replaces the element at `position`, if there is one.
    pub(crate) fn set(&mut self, position: usize, element: &[u8]) {
        if self.unshared().set(position, element) == Some(true) {
            self.record(|| Change::List(ListChange::Set(position, element.into())));
        }
    }

    pub(crate) fn insert(&mut self, position: usize, element: &[u8]) {
        self.unshared().insert(position, element);
        self.record(|| Change::List(ListChange::Insert(position, element.into())));
    }

    /// Removes up to `limit` copies of `element`, those nearest to `from`, and returns how many.
    pub(crate) fn remove_matching(&mut self, element: &[u8], from: End, limit: usize) -> usize {
        let count = self.unshared().remove_matching(element, from, limit);
        if count > 0 {
            self.record(|| Change::List(ListChange::RemoveMatching(element.into(), from, count)));
        }
        count
    }

    pub(in crate::engine) fn apply(&mut self, change: &ListChange) -> Result<()> {
        let len = self.len();
        match *change {
            ListChange::Push(end, ref element) => self.push(end, element),
            ListChange::Discard(end, count) if count <= len => self.discard(end, count),
            ListChange::Set(at, ref element) if at < len => self.set(at, element),
            ListChange::Insert(at, ref element) if at <= len => self.insert(at, element),
            ListChange::RemoveMatching(ref element, from, count) if count <= len => {
                if self.remove_matching(element, from, count) < count {
                    return Err(Error::NoSuchMember);
                }
            }
            _ => return Err(Error::IndexOutOfRange),
        }
        Ok(())
    }
}
