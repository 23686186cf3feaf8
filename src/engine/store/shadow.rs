//! Hiding what has expired on a replica, which may remove nothing until its primary says so.
//!
//! A key that is gone is simply not found. A hash that has lost only some fields is read through
//! its shadow: a copy without them, which lasts until the hash itself next changes.

use super::Millis;
use super::database::{Database, Lane, SlotIndex};
use super::key::Key;
use super::slot::Slot;

impl Database {
    /// Where a reader finds the key that is stored `at`.
    #[cold]
    pub(crate) fn hide_expired(
        &mut self,
        key: &Key,
        at: SlotIndex,
        now: Millis,
    ) -> (&mut Self, Option<SlotIndex>) {
        let stored = self.slot(at);
        if !stored.entry().is_due(now) {
            return (self, Some(at));
        } else if stored.entry().is_gone(now) {
            return (self, None);
        }
        let stored = stored.clone();
        let shadows = self.shadows.get_or_insert_default();
        let known = shadows.find(key).map(|(at, _)| at);
        let at = known.unwrap_or_else(|| SlotIndex {
            lane: Lane::Timed,
            index: shadows
                .table_mut(Lane::Timed)
                .insert(stored, key.address.shard),
        });
        while shadows.pop_due_field(at, now).is_some() {}
        (shadows, Some(at))
    }

    /// The shadow of a key, if it has one that is up to date.
    pub(crate) fn shadow(&self, key: &Key, now: Millis) -> Option<&Slot> {
        let (_, slot) = self.shadows.as_ref()?.find(key)?;
        Some(slot).filter(|slot| !slot.entry().is_due(now))
    }

    /// Comes before any change to a key that time can change.
    #[inline]
    pub(crate) fn forget_shadow(&mut self, key: &Key) {
        if let Some(shadows) = &mut self.shadows {
            if let Some((at, _)) = shadows.find(key) {
                shadows.table_mut(at.lane).remove(at.index);
            }
            self.shadows.take_if(|shadows| shadows.len() == 0);
        }
    }
}
