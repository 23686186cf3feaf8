//! When entries are due, and how a database finds those that are.
//!
//! The timed table is sorted by tag. Its tags are cut into equal ranges of a few dozen keys, and
//! each range has a time before which none of its keys is due. So finding what is due costs by the
//! keys that are, however many others there are, for at most a byte a key.

use super::{Bytes, Database, Entry, Lane, Millis, Slot, Tag};
use crate::types::hash::Hash;
use crate::types::object::{Collection, Object};

/// The most keys in a range, on average. The least is a quarter of that.
const KEYS_PER_RANGE: usize = 32;

impl Entry {
    /// The earliest time after which the entry has to change.
    #[inline(always)]
    pub(in crate::engine) fn next_due(&self) -> Option<Millis> {
        match (
            self.deadline(),
            self.object().and_then(Object::next_deadline),
        ) {
            (Some(whole), Some(part)) => Some(whole.min(part)),
            (whole, part) => whole.or(part),
        }
    }

    #[inline]
    pub(in crate::engine) fn is_due(&self, now: Millis) -> bool {
        self.next_due().is_some_and(|due| now > due)
    }

    #[inline]
    pub(in crate::engine) fn is_expired(&self, now: Millis) -> bool {
        self.deadline().is_some_and(|deadline| now > deadline)
    }

    /// Whether a lookup would find nothing: the key has expired, or each of its fields has.
    #[inline]
    pub(in crate::engine) fn is_gone(&self, now: Millis) -> bool {
        let all_due = |hash: &Hash| hash.is_all_due(now);
        self.is_due(now)
            && (self.is_expired(now) || self.object().and_then(Hash::of).is_some_and(all_due))
    }

    /// What a lookup at `now` would find of an entry that is in no table.
    #[inline]
    pub(crate) fn left_at(mut self, now: Millis) -> Option<Self> {
        if self.is_gone(now) {
            return None;
        }
        while self.has_due_field(now) {
            Hash::of_mut(self.object_mut()?)?.pop_due(now);
        }
        Some(self)
    }

    pub(super) fn has_due_field(&self, now: Millis) -> bool {
        let due = self.object().and_then(|object| object.next_deadline());
        due.is_some_and(|due| now > due)
    }
}

/// Lower bounds on when a database's keys are due. A write may lower one, and only
/// [`Database::raise_bounds`] raises any.
pub(crate) struct DueBounds {
    all: Millis,
    /// A power of two of them, or none while `all` serves for the only range.
    ranges: Box<[Millis]>,
}

impl Default for DueBounds {
    fn default() -> Self {
        let (all, ranges) = (Millis::MAX, Box::default());
        Self { all, ranges }
    }
}

impl DueBounds {
    fn ranges(&self) -> &[Millis] {
        match self.ranges.is_empty() {
            true => std::slice::from_ref(&self.all),
            false => &self.ranges,
        }
    }

    #[inline]
    fn range_of(&self, tag: Tag) -> usize {
        ((u64::from(tag.bits()) * self.ranges.len() as u64) >> 32) as usize
    }

    #[cold]
    fn split_ranges(&mut self) {
        self.ranges = self.ranges().iter().flat_map(|&bound| [bound; 2]).collect();
    }

    #[cold]
    fn merge_ranges(&mut self) {
        let pairs = self.ranges.chunks(2).filter(|_| self.ranges.len() > 2);
        self.ranges = pairs.map(|pair| pair[0].min(pair[1])).collect();
    }
}

impl Database {
    /// No key is due until after this.
    #[inline]
    pub(crate) fn earliest_due(&self) -> Millis {
        self.due.all
    }

    /// Notes when a key is due, and returns whether that may be before all others.
    #[inline]
    pub(crate) fn note_due(&mut self, tag: Tag, due: Millis) -> bool {
        if self.table(Lane::Timed).len() > self.due.ranges.len().max(1) * KEYS_PER_RANGE {
            self.due.split_ranges();
        }
        let range = self.due.range_of(tag);
        if let Some(bound) = self.due.ranges.get_mut(range) {
            *bound = due.min(*bound);
        }
        let is_earliest = due < self.due.all;
        self.due.all = due.min(self.due.all);
        is_earliest
    }

    /// Follows the removal of a timed key.
    #[inline]
    pub(crate) fn shrink_due_bounds(&mut self) {
        if self.table(Lane::Timed).len() < self.due.ranges.len() * (KEYS_PER_RANGE / 4) {
            self.due.merge_ranges();
        }
    }

    /// The keys that are due in the first `count` ranges that may have any, and a tag in each range.
    pub(crate) fn due_keys(&self, now: Millis, count: usize) -> (Vec<(Tag, Bytes)>, Vec<Tag>) {
        let bounds = self.due.ranges().iter().enumerate();
        let due = bounds.filter(|&(_, &bound)| now > bound).take(count);
        let starts: Vec<_> = due.map(|(range, _)| self.first_tag_in(range)).collect();
        let slots = starts.iter().flat_map(|&start| self.range_around(start));
        let keys = slots.filter(|slot| slot.entry().is_due(now));
        (
            keys.map(|it| (it.tag(), it.entry().key().into())).collect(),
            starts,
        )
    }

    /// Makes the bounds of the ranges with these tags exact.
    pub(crate) fn raise_bounds(&mut self, tags: &[Tag]) {
        for &tag in tags {
            let times = self
                .range_around(tag)
                .filter_map(|it| it.entry().next_due());
            let (bound, range) = (times.fold(Millis::MAX, Millis::min), self.due.range_of(tag));
            *self.due.ranges.get_mut(range).unwrap_or(&mut self.due.all) = bound;
        }
        self.due.all = self.due.ranges().iter().fold(Millis::MAX, |a, &b| a.min(b));
    }

    fn first_tag_in(&self, range: usize) -> Tag {
        Tag::from_hash((((range as u64) << 32) / self.due.ranges().len() as u64) as u32)
    }

    fn range_around(&self, tag: Tag) -> impl Iterator<Item = &Slot> {
        let range = self.due.range_of(tag);
        let slots = self.table(Lane::Timed).iter_from(self.first_tag_in(range));
        slots.take_while(move |slot| self.due.range_of(slot.tag()) == range)
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn covers(&self, tag: Tag, due: Millis) -> bool {
        self.due.all.max(self.due.ranges()[self.due.range_of(tag)]) <= due
    }
}
