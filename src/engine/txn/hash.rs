//! The write guard's mutators for hashes, and the expiry of their fields.

use super::{KeyGuard, Writer};
use crate::engine::bytes::Bytes;
use crate::engine::clock::Millis;
use crate::engine::effect::Change;
use crate::engine::pubsub::Event;
use crate::engine::removal::RemovalCause;
use crate::types::Written;
use crate::types::hash::Hash;
use crate::types::object::Collection;

#[derive(Debug, Clone)]
pub(crate) enum HashChange {
    /// Room for this many fields changed the form of the hash, and so its order.
    Reserve(usize),
    /// The field has this value and no deadline.
    Insert(Bytes, Bytes),
    /// The field has this value, and keeps any deadline.
    Update(Bytes, Bytes),
    Deadline(Bytes, Option<Millis>),
    Remove(Bytes),
    /// The field outlived its deadline.
    Expire(Bytes),
}

impl From<HashChange> for Change {
    fn from(change: HashChange) -> Self {
        Self::Hash(change)
    }
}

impl Writer<'_, '_, Hash> {
    /// Announces that `count` fields are about to be set.
    #[inline]
    pub(crate) fn reserve(&mut self, count: usize) {
        if self.converts_for(count) {
            let seed = self.seed();
            self.unshared().convert_to_table(seed);
            self.record(|| HashChange::Reserve(count));
        }
    }

    /// Sets a field's value and clears its deadline. Returns whether the field is new.
    #[inline]
    pub(crate) fn insert(&mut self, field: &[u8], value: &[u8]) -> bool {
        let seed = self.seed();
        let written = self.unshared().insert(field, value, seed);
        if written != Written::Unchanged {
            self.record(|| HashChange::Insert(field.into(), value.into()));
        }
        written == Written::Added
    }

    /// Sets a field's value and keeps its deadline.
    #[inline]
    pub(crate) fn update(&mut self, field: &[u8], value: &[u8]) {
        let seed = self.seed();
        if self.unshared().insert_keeping_deadline(field, value, seed) != Written::Unchanged {
            self.record(|| HashChange::Update(field.into(), value.into()));
        }
    }

    /// Returns whether the field was there.
    #[inline]
    pub(crate) fn remove(&mut self, field: &[u8]) -> bool {
        let removed = self.unshared().remove(field);
        if removed {
            self.record(|| HashChange::Remove(field.into()));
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
            self.record(|| HashChange::Deadline(field.into(), deadline));
        }
        changed
    }

    pub(in crate::engine) fn apply(&mut self, change: &HashChange) {
        match change {
            HashChange::Reserve(count) => self.reserve(*count),
            HashChange::Insert(field, value) => _ = self.insert(field, value),
            HashChange::Update(field, value) => self.update(field, value),
            HashChange::Deadline(field, deadline) => _ = self.set_deadline(field, *deadline),
            HashChange::Remove(field) => _ = self.remove(field),
            HashChange::Expire(field) => {
                if self.unshared().remove(field) {
                    self.record(|| change.clone());
                }
            }
        }
    }
}

impl KeyGuard<'_, '_> {
    /// Removes the fields that are due, and the key if that empties it.
    #[cold]
    pub(super) fn expire_fields(&mut self, now: Millis) {
        let Some(at) = self.position else { return };
        self.keep_old_value();
        let size_before = self.database.slot(at).entry().size();
        let mut expired = Vec::new();
        while let Some(field) = (self.database.slot_mut(at).entry_mut().object_mut())
            .and_then(Hash::of_mut)
            .and_then(|hash| hash.pop_due(now))
        {
            self.record(|_| HashChange::Expire(field[..].into()).into());
            expired.extend(self.books.wants_events().then_some(field));
        }
        if !expired.is_empty() {
            let fields = expired.iter().map(|field| &field[..]);
            self.books.emit(self.key, Event::hash("hexpired"), fields);
        }
        self.settle::<Hash>(at, size_before, RemovalCause::Expired);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::engine::effect::{Effect, EffectSink, Ticket};
    use crate::engine::{Engine, Parts};
    use crate::ops::expiry::{ExpireIf, NewDeadline, When};
    use crate::ops::hash::{self, Condition};
    use crate::sync::{Arc, Mutex};
    use crate::{ManualClock, Result};
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    #[derive(Default)]
    struct Log(Mutex<Vec<Effect>>);

    impl EffectSink for Log {
        fn append(&self, effects: &[Effect]) -> Ticket {
            self.0.lock().extend_from_slice(effects);
            Ticket(0)
        }

        fn wait(&self, _: Ticket) -> Result<()> {
            Ok(())
        }
    }

    fn engine(clock: &ManualClock, sink: Option<Arc<dyn EffectSink>>) -> Arc<Engine> {
        Engine::new(Parts {
            seed: Some(1),
            clock: Some(Box::new(clock.clone())),
            sink,
            ..Parts::default()
        })
    }

    /// Each field with its value and deadline, in order, without expiring any.
    fn stored(engine: &Engine) -> Vec<(Bytes, Bytes, Option<Millis>)> {
        engine.validate();
        let contents = engine.contents();
        let hashes = contents
            .values()
            .filter_map(|(entry, _)| Hash::of(entry.object()?));
        let rows = hashes.flat_map(|hash| {
            assert!(!hash.is_empty());
            hash.iter()
                .map(|(field, value)| (field.into(), value.into(), hash.deadline(field)))
        });
        rows.collect()
    }

    #[test]
    fn replaying_the_effects_gives_the_same_fields_in_the_same_order() -> Result<()> {
        let (clock, log) = (ManualClock::new(), Arc::new(Log::default()));
        let (primary, replica) = (
            engine(&clock, Some(log.clone())),
            engine(&ManualClock::new(), None),
        );
        let key = primary.key(0, b"h");
        let mut rng = SmallRng::seed_from_u64(1);
        let mut expiries = 0;
        for _ in 0..1500 {
            let field: &[u8] = &[rng.random_range(b'a'..b'e')];
            let when = When::In(rng.random_range(1..6));
            let deadline = [
                NewDeadline::Clear,
                NewDeadline::Keep,
                NewDeadline::Set(when),
            ][rng.random_range(0..3)];
            primary.write(&key, |txn| match rng.random_range(0..41) {
                0..10 => {
                    hash::hsetex(txn, &key, &[[field, b"1"]], Condition::Always, deadline).map(drop)
                }
                10..15 => hash::hincrby(txn, &key, field, 1).map(drop),
                15..25 => hash::hexpire(txn, &key, &[field], when, ExpireIf::Always).map(drop),
                25..30 => hash::hgetex(txn, &key, &[field], deadline).map(drop),
                30..40 => hash::hdel(txn, &key, &[field]).map(drop),
                _ => hash::hset(txn, &key, &[[field, b"2"]; 513]).map(drop),
            })?;
            clock.advance(Duration::from_millis(rng.random_range(0..2)));

            let effects = std::mem::take(&mut *log.0.lock());
            let is_expiry = |effect: &&Effect| {
                matches!(
                    effect,
                    Effect::Key {
                        change: Change::Hash(HashChange::Expire(_)),
                        ..
                    }
                )
            };
            expiries += effects.iter().filter(is_expiry).count();
            replica.apply(&effects)?;
            assert_eq!(stored(&replica), stored(&primary));
        }
        assert!(expiries > 50);
        Ok(())
    }
}
