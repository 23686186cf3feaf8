//! When entries are due, and how a database finds those that are.

use super::{Bytes, Database, Entry, Lane, Millis, Tag};
use crate::types::hash::Hash;
use crate::types::object::{Collection, Object};

/// Keys looked at under one lock.
pub(crate) const SAMPLE: usize = 32;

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
        while self.pop_due_field(now).is_some() {}
        Some(self)
    }

    /// Removes one field that is due, if this is a hash that has any, and returns its name.
    pub(in crate::engine) fn pop_due_field(&mut self, now: Millis) -> Option<Vec<u8>> {
        // Asked first, since an entry that is shared is copied to be changed.
        self.object()?.next_deadline().filter(|&due| now > due)?;
        Hash::of_mut(self.object_mut()?)?.pop_due(now)
    }
}

/// The sweeper's place among one shard's timed keys, and when it next has work there.
pub(crate) struct Schedule {
    /// No key is due until after this.
    earliest: Millis,
    /// The same for the keys seen or written since the walk last began at the first tag.
    earliest_this_lap: Millis,
    cursor: Tag,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            earliest: Millis::MAX,
            earliest_this_lap: Millis::MAX,
            cursor: Tag::default(),
        }
    }
}

impl Schedule {
    #[inline]
    pub(crate) fn note(&mut self, due: Millis) {
        self.earliest = self.earliest.min(due);
        self.earliest_this_lap = self.earliest_this_lap.min(due);
    }

    pub(crate) fn earliest(&self) -> Millis {
        self.earliest
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn covers(&self, due: Millis) -> bool {
        self.earliest <= due
    }
}

impl Database {
    /// The keys of the next sample that are due.
    pub(crate) fn sample_due(&mut self, now: Millis) -> Vec<(Tag, Bytes)> {
        let (mut due, mut earliest, mut next) = (Vec::new(), Millis::MAX, None);
        let mut previous = self.schedule.cursor;
        for (seen, slot) in self.table(Lane::Timed).iter_from(previous).enumerate() {
            if seen >= SAMPLE && slot.tag() != previous {
                next = Some(slot.tag());
                break;
            }
            previous = slot.tag();
            match slot.entry().next_due() {
                Some(time) if now <= time => earliest = earliest.min(time),
                _ => due.push((slot.tag(), slot.entry().key().into())),
            }
        }
        self.schedule.note(earliest);
        self.schedule = match next {
            Some(cursor) => Schedule {
                cursor,
                ..self.schedule
            },
            None => Schedule {
                earliest: self.schedule.earliest_this_lap,
                ..Schedule::default()
            },
        };
        due
    }
}
