//! The write guard's mutators for hashes.

use crate::engine::effect::{Change, HashChange};

use crate::engine::pubsub::Event;
use crate::engine::time::Millis;
use crate::engine::txn::Writer;
use crate::types::Written;
use crate::types::hash::Hash;
use crate::{Error, Result};

impl Writer<'_, '_, Hash> {
    /// Announces that `count` fields are about to be set.
    #[inline]
    pub(crate) fn reserve(&mut self, count: usize) {
        if self.is_too_small_for(count) {
            self.unpack();
        }
    }

    /// Sets a field's value and clears its deadline. Returns whether the field is new.
    #[inline]
    pub(crate) fn insert(&mut self, field: &[u8], value: &[u8]) -> bool {
        let seed = self.seed();
        let written = self.unshared().insert(field, value, seed);
        if written != Written::Unchanged {
            self.record(|| Change::Hash(HashChange::Insert(field.into(), value.into())));
        }
        written == Written::Added
    }

    /// Sets a field's value and keeps its deadline.
    #[inline]
    pub(crate) fn update(&mut self, field: &[u8], value: &[u8]) {
        let seed = self.seed();
        if self.unshared().insert_keeping_deadline(field, value, seed) != Written::Unchanged {
            self.record(|| Change::Hash(HashChange::Update(field.into(), value.into())));
        }
    }

    /// Returns whether the field was there.
    #[inline]
    pub(crate) fn remove(&mut self, field: &[u8]) -> bool {
        let removed = self.unshared().remove(field);
        if removed {
            self.record(|| Change::Hash(HashChange::Remove(field.into())));
        }
        removed
    }

    /// Sets or clears the deadline of a field that exists. One that is not in the future removes it.
    /// Returns whether that changed anything.
    pub(crate) fn set_deadline(&mut self, field: &[u8], deadline: Option<Millis>) -> bool {
        let changed = match deadline {
            Some(deadline) if deadline <= self.key.now() => return self.remove(field),
            Some(deadline) => self.unshared().set_deadline(field, deadline),
            None => self.unshared().clear_deadline(field),
        };
        if changed {
            self.record(|| Change::Hash(HashChange::Deadline(field.into(), deadline)));
        }
        changed
    }

    /// Removes those of `fields` that are due, and that the lookup has left.
    #[inline]
    pub(crate) fn expire_if_due<'f>(&mut self, fields: impl IntoIterator<Item = &'f [u8]>) {
        if self.next_deadline().is_some() {
            let (now, mut expired) = (self.key.now(), Vec::new());
            for field in fields {
                if self.is_due(field, now) {
                    self.expire(field);
                    expired.push(field);
                }
            }
            self.notify_of(Event::HEXPIRED, expired);
        }
    }

    fn expire(&mut self, field: &[u8]) {
        if self.unshared().remove(field) {
            self.record(|| Change::Hash(HashChange::Expire(field.into())));
        }
    }

    fn unpack(&mut self) {
        let seed = self.seed();
        self.unshared().unpack(seed);
        self.record(|| Change::Hash(HashChange::Unpack));
    }

    pub(in crate::engine) fn apply(&mut self, change: &HashChange) -> Result<()> {
        match change {
            HashChange::Unpack => self.unpack(),
            HashChange::Insert(field, value) => _ = self.insert(field, value),
            HashChange::Update(field, value) => self.update(field, value),
            HashChange::Deadline(field, _) if self.get(field).is_none() => {
                return Err(Error::NoSuchMember);
            }
            HashChange::Deadline(field, deadline) => _ = self.set_deadline(field, *deadline),
            HashChange::Remove(field) => _ = self.remove(field),
            HashChange::Expire(field) => self.expire(field),
        }
        Ok(())
    }
}
