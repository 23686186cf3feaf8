//! The write guard: the only way to change a key.
//!
//! Each mutator admits the write, keeps the old value if the transaction may be undone, accounts
//! for the memory, and records an effect, all only for a real change. Operations do none of this.

use super::books::Books;
use super::notify::Overwrite;
use crate::Result;
use crate::engine::changes::{Change, Effect, Interests, RemovalCause};
use crate::engine::eviction::{Candidate, EvictionPolicy, PastUse};
use crate::engine::pubsub::Event;
use crate::engine::read::View;
use crate::engine::store::{Database, Entry, Key, Lane, Position, Shard, Slot};
use crate::engine::time::Millis;
use crate::types::object::Kind;

/// One key, present or not, locked for writing.
pub(crate) struct KeyGuard<'g, 'e> {
    pub(super) key: Key<'g>,
    pub(super) position: Option<Position>,
    pub(super) database: &'g mut Database,
    pub(super) policy: &'g dyn EvictionPolicy,
    pub(super) interests: &'g Interests,
    pub(super) books: &'g mut Books<'e>,
}

impl<'g, 'e> KeyGuard<'g, 'e> {
    /// Looks up the key as it is stored, expired or not.
    #[inline(always)]
    pub(super) fn find(shard: &'g mut Shard, books: &'g mut Books<'e>, key: Key<'g>) -> Self {
        let database = shard.databases.get_or_create(key.db);
        let position = database.find(&key).map(|(position, _)| position);
        Self {
            key,
            position,
            database,
            policy: &*shard.policy,
            interests: &shard.interests,
            books,
        }
    }

    #[inline(always)]
    pub(super) fn open(shard: &'g mut Shard, books: &'g mut Books<'e>, key: Key<'g>) -> Self {
        let Self {
            mut position,
            mut database,
            policy,
            interests,
            books,
            ..
        } = Self::find(shard, books, key);
        let timed = position.filter(|at| at.lane == Lane::Timed);
        if let Some(at) = timed.filter(|_| books.only_reads()) {
            (database, position) = database.hide_expired(&{ key }, at, books.now());
        } else if timed.is_some() {
            // A guard of its own, so that the one returned is built once and never copied.
            let mut timed = KeyGuard {
                key,
                position,
                database,
                policy,
                interests,
                books,
            };
            timed.expire_if_due();
            position = timed.position;
        }
        Self {
            key,
            position,
            database,
            policy,
            interests,
            books,
        }
    }

    /// The key as it is now. This is not counted as a hit or a miss.
    #[inline(always)]
    pub(crate) fn view(&self) -> View<'_> {
        let Self { policy, books, .. } = self;
        View {
            engine: books.engine,
            slot: self.slot(),
            policy: *policy,
            local: books.local,
            now: books.time_read(),
        }
    }

    #[inline]
    pub(super) fn into_view(self) -> View<'g> {
        let Self {
            position,
            database,
            policy,
            books,
            ..
        } = self;
        let slot = position.map(|at| database.slot(at));
        View {
            engine: books.engine,
            slot,
            policy,
            local: books.local,
            now: books.time_read(),
        }
    }

    #[inline]
    pub(crate) fn exists(&self) -> bool {
        self.position.is_some()
    }

    #[inline]
    pub(crate) fn now(&mut self) -> Millis {
        self.books.now()
    }

    /// Deletes the key, and returns whether it existed.
    pub(crate) fn remove(&mut self) -> bool {
        self.remove_because(RemovalCause::Deleted)
    }

    /// Sets or clears the deadline of a key that exists. One that is not in the future deletes it.
    pub(crate) fn set_deadline(&mut self, deadline: Option<Millis>) -> bool {
        match deadline {
            Some(deadline) if deadline <= self.now() => self.remove(),
            _ => {
                let changed = self.store_deadline(deadline);
                if deadline.is_some() && self.exists() {
                    self.notify(Event::EXPIRE);
                } else if changed {
                    self.notify(Event::PERSIST);
                }
                changed
            }
        }
    }

    /// Pins or unpins a key that exists, and returns whether that changed anything.
    pub(crate) fn set_pinned(&mut self, pinned: bool) -> bool {
        if !self.exists() || self.view().is_pinned() == pinned {
            return false;
        }
        self.rebuild_slot(|entry, _| (entry, pinned));
        self.record(|_| Change::Pinned(pinned));
        true
    }

    /// Replaces whatever the key holds with `entry`, which has this key's name.
    pub(in crate::engine) fn put(&mut self, entry: Entry) -> Result<()> {
        self.admit(entry.size(), Lane::of(&entry))?;
        self.view().touch();
        self.replace(entry);
        self.record_put();
        Ok(())
    }

    /// [`put`](Self::put), for a value from outside. To the policy it is a new key with that past.
    pub(crate) fn put_restored(&mut self, entry: Entry, past_use: PastUse) -> Result<()> {
        self.admit(entry.size(), Lane::of(&entry))?;
        let (new, old) = (entry.kind(), self.store(entry));
        let word = past_use.word(self.policy, || {
            self.books.engine.glance_at_clock();
            self.books.now()
        });
        let slot = self.slot().expect("the key was just written");
        let candidate = Candidate::new(self.key.address.shard, slot);
        match word {
            Some(word) => candidate.set_word(word),
            None if old.is_some() => candidate.introduce_to(self.policy),
            None => {}
        }
        self.record_put();
        let overwrite = self.announce_arrival(old, new);
        self.emit(Event::generic("restore"));
        self.books.emit_overwrite(self.key, overwrite);
        Ok(())
    }

    pub(super) fn put_copy(
        &mut self,
        source: &Entry,
        change: impl FnOnce() -> Change,
    ) -> Result<Overwrite> {
        self.check_name()?;
        let entry = source.copy_as(self.key.name, source.deadline());
        self.admit(entry.size(), Lane::of(&entry))?;
        self.view().touch();
        let (new, old) = (entry.kind(), self.store(entry));
        Ok(self.arrive(old, new, change))
    }

    /// Gives this key the slot that another has given up. As in Redis, being full is no obstacle.
    pub(super) fn put_moved(&mut self, slot: Slot, change: impl FnOnce() -> Change) -> Overwrite {
        let (pinned, word, entry) = (slot.class().is_pinned(), slot.word(), slot.into_entry());
        let deadline = entry.deadline();
        let entry = entry.move_as(self.key.name, deadline);
        let new = entry.kind();
        let old = self.swap_in(Slot::new(self.key.address.tag, entry, pinned, word));
        self.arrive(old, new, change)
    }

    /// Records a value from another key. To Redis the key is then new, even if it had one before.
    fn arrive(
        &mut self,
        old: Option<Entry>,
        new: Kind,
        change: impl FnOnce() -> Change,
    ) -> Overwrite {
        self.record(|_| change());
        self.announce_arrival(old, new)
    }

    fn announce_arrival(&mut self, old: Option<Entry>, new: Kind) -> Overwrite {
        self.emit(Event::NEW);
        let overwrite = Overwrite {
            old: old.as_ref().map(Entry::kind),
            new,
        };
        if let Some(old) = old {
            self.books.dismiss(self.key.db, old, RemovalCause::Replaced);
        }
        overwrite
    }

    pub(in crate::engine) fn store_deadline(&mut self, deadline: Option<Millis>) -> bool {
        if !self.exists() || self.view().deadline() == deadline {
            return false;
        }
        self.view().touch();
        let name = self.key.name;
        self.rebuild_slot(|entry, pinned| (entry.move_as(name, deadline), pinned));
        self.record(|_| Change::Deadline(deadline));
        true
    }

    #[inline(always)]
    pub(in crate::engine) fn remove_because(&mut self, cause: RemovalCause) -> bool {
        let existed = self.remove_silently(cause);
        if existed {
            self.emit(match cause {
                RemovalCause::Expired => Event::EXPIRED,
                RemovalCause::Evicted => Event::EVICTED,
                _ => Event::DEL,
            });
        }
        existed
    }

    /// Removes the key, and names no event.
    #[inline(always)]
    pub(super) fn remove_silently(&mut self, cause: RemovalCause) -> bool {
        let Some(slot) = self.take() else {
            return false;
        };
        match cause {
            RemovalCause::Expired => _ = self.books.local.expired.add(1),
            RemovalCause::Evicted => _ = self.books.local.evicted.add(1),
            _ => {}
        }
        // A replica may have hidden the key long ago. A watch that saw it will find it gone.
        if !(cause == RemovalCause::Expired && self.books.replaying) {
            self.note_change();
        }
        self.record_effect(|_| Change::Remove(cause));
        self.books.dismiss(self.key.db, slot.into_entry(), cause);
        self.books.shrink_policy(self.policy);
        true
    }

    pub(super) fn restore(&mut self, slot: Option<Slot>) {
        let undone = match slot {
            Some(slot) => self.swap_in(slot),
            None => self.take().map(Slot::into_entry),
        };
        if let Some(entry) = undone {
            self.books.free(entry);
        }
    }

    fn expire_if_due(&mut self) {
        self.database.forget_shadow(&self.key);
        let now = self.now();
        match self.slot().map(Slot::entry) {
            Some(entry) if entry.is_expired(now) => _ = self.remove_because(RemovalCause::Expired),
            Some(entry) if entry.is_due(now) => self.expire_fields(now),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn slot(&self) -> Option<&Slot> {
        self.position.map(|at| self.database.slot(at))
    }

    #[inline(always)]
    pub(super) fn record(&mut self, change: impl FnOnce(Option<&Slot>) -> Change) {
        self.note_change();
        self.record_effect(change);
    }

    /// Records a change that waiters are told of, and watchers are not.
    pub(super) fn record_unwatched(&mut self, change: impl FnOnce(Option<&Slot>) -> Change) {
        self.note_for_waiters();
        self.record_effect(change);
    }

    #[inline(always)]
    fn record_effect(&mut self, change: impl FnOnce(Option<&Slot>) -> Change) {
        let Self {
            key,
            position,
            database,
            books,
            ..
        } = self;
        books.record(|| {
            let change = change(position.map(|at| database.slot(at)));
            Effect::Key {
                db: key.db,
                key: key.name.into(),
                change,
            }
        });
    }

    #[inline(always)]
    pub(super) fn record_put(&mut self) {
        self.note_change();
        if self.books.records() {
            let slot = self
                .database
                .slot(self.position.expect("it was just written"));
            self.books.push_put(self.key.db, slot.entry());
        }
    }
}
