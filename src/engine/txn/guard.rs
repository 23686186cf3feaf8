//! The write guard: the only way to change a key.
//!
//! Every change takes the same steps, and this file has them in that order:
//!
//! 1. *Admission* decides whether the write may add memory, before it allocates anything. It may if
//!    it fits, or if evicting can make it fit; then it overshoots until [commit](super::commit).
//! 2. *Placement* keeps the old value for rollback and captures, moves the slot into or out of its
//!    table, and accounts for the memory.
//! 3. *Recording* notes the change for watches and waiters, and adds its effect and its event to
//!    the transaction's journal.
//!
//! Operations do none of this. The changes to strings are in [`text`](super::text).

use std::iter;

use super::journal::TxnState;
use super::rollback::Undo;
use crate::engine::effect::{Change, Effect, HashChange, RemovalCause};
use crate::engine::eviction::{AdaptiveShard, Candidate, Evictable, PastUse, Policy};
use crate::engine::pubsub::Event;
use crate::engine::shard::{Interests, Shard};
use crate::engine::store::{Address, Class, Database, Entry, Key, Lane};
use crate::engine::store::{Slot, SlotIndex, Table, Usage};
use crate::engine::time::Millis;
use crate::engine::view::View;
use crate::heap;
use crate::types::hash::Hash;
use crate::types::object::{Collection, Kind, Object};
use crate::types::text::MAX_LEN;
use crate::{Error, Result};

/// The most fields of a hash that one lookup expires. Operations pass over the rest.
const FIELDS_PER_LOOKUP: usize = 512;
/// A table with a single key in it.
pub(in crate::engine) const SMALLEST_TABLE: i64 = 5 * size_of::<Slot>() as i64;
/// The most table that one key keeps alive when its neighbours are evicted, unless it is
/// [tightened](super::Txn::tighten_tables).
pub(in crate::engine) const LONE_KEY_TABLE: i64 = heap::block_size(19 * size_of::<Slot>()) as i64;

/// The types of a key's value before and after it was replaced whole.
#[derive(Clone, Copy)]
pub(crate) struct Overwrite {
    pub(super) old: Option<Kind>,
    pub(super) new: Kind,
}

/// One key, present or not, locked for writing.
pub(crate) struct KeyGuard<'g, 'e> {
    pub(super) key: Key<'g>,
    pub(super) position: Option<SlotIndex>,
    pub(super) database: &'g mut Database,
    pub(super) policy: &'g Policy,
    pub(super) adaptive: &'g mut Option<AdaptiveShard>,
    pub(super) interests: &'g Interests,
    pub(super) state: &'g mut TxnState<'e>,
}

impl<'g, 'e> KeyGuard<'g, 'e> {
    // ---- Looking the key up ----

    /// Looks up the key as it is stored, expired or not.
    #[inline(always)]
    pub(super) fn find(shard: &'g mut Shard, state: &'g mut TxnState<'e>, key: Key<'g>) -> Self {
        let database = shard.databases.get_or_create(key.db);
        let position = database.find(&key).map(|(position, _)| position);
        Self {
            key,
            position,
            database,
            policy: &shard.policy,
            adaptive: &mut shard.adaptive,
            interests: &shard.interests,
            state,
        }
    }

    /// Looks up the key, and expires it if it is due. A replica hides it instead.
    #[inline(always)]
    pub(super) fn open(shard: &'g mut Shard, state: &'g mut TxnState<'e>, key: Key<'g>) -> Self {
        let Self {
            mut position,
            database,
            policy,
            adaptive,
            interests,
            state,
            ..
        } = Self::find(shard, state, key);
        let timed = position.filter(|at| at.lane == Lane::Timed);
        if let Some(at) = timed.filter(|_| state.only_reads() && key.is_public()) {
            position = timed.filter(|_| !database.slot(at).entry().is_gone(state.now()));
        } else if timed.is_some() {
            // A guard of its own, so that the one returned is built once and never copied.
            let mut timed = KeyGuard {
                key,
                position,
                database,
                policy,
                adaptive,
                interests,
                state,
            };
            timed.expire_if_due();
            position = timed.position;
        }
        Self {
            key,
            position,
            database,
            policy,
            adaptive,
            interests,
            state,
        }
    }

    fn expire_if_due(&mut self) {
        let now = self.now();
        match self.slot().map(Slot::entry) {
            Some(entry) if entry.is_expired(now) => _ = self.remove_because(RemovalCause::Expired),
            Some(entry) if entry.is_due(now) => self.expire_fields(now),
            _ => {}
        }
    }

    /// Removes a batch of the fields that are due, or the key if all of them are.
    #[cold]
    fn expire_fields(&mut self, now: Millis) {
        let Some(at) = self.position else { return };
        let hash = self.database.slot(at).entry().object().and_then(Hash::of);
        if let Some(hash) = hash.filter(|it| it.len() > FIELDS_PER_LOOKUP && it.is_all_due(now)) {
            let fields = hash.iter().map(|(field, _)| field);
            self.state.emit(self.key, Event::HEXPIRED, fields);
            return self.remove_spent(RemovalCause::Expired);
        }
        self.keep_old_value();
        let size_before = self.database.slot(at).entry().size();
        let mut expired = Vec::new();
        for _ in 0..FIELDS_PER_LOOKUP {
            let Some(field) = self.database.pop_due_field(at, now) else {
                break;
            };
            self.record(|| Change::Hash(HashChange::Expire(field[..].into())));
            expired.extend(self.state.wants_events().then_some(field));
        }
        if !expired.is_empty() {
            let fields = expired.iter().map(|field| &field[..]);
            self.state.emit(self.key, Event::HEXPIRED, fields);
        }
        self.settle::<Hash>(at, size_before, RemovalCause::Expired);
    }

    /// Runs `step`, which is out of line, on a guard of its own. This one can then stay in registers.
    #[inline(always)]
    pub(super) fn apart<R>(&mut self, step: impl FnOnce(&mut KeyGuard<'_, 'e>) -> R) -> R {
        let mut guard = KeyGuard {
            database: self.database,
            adaptive: self.adaptive,
            state: self.state,
            ..*self
        };
        let result = step(&mut guard);
        self.position = guard.position;
        result
    }

    #[inline(always)]
    pub(super) fn slot(&self) -> Option<&Slot> {
        self.position.map(|at| self.database.slot(at))
    }

    /// The key as it is now. This is not counted as a hit or a miss.
    #[inline(always)]
    pub(crate) fn view(&self) -> View<'_> {
        let Self { policy, state, .. } = self;
        View {
            engine: state.engine,
            slot: self.slot().map(Slot::as_ref),
            policy: Some(policy),
            thread: state.thread,
            now: state.time_read(),
            found: None,
        }
    }

    #[inline]
    pub(super) fn into_view(self) -> View<'g> {
        let (database, policy, state): (&Database, _, _) = (self.database, self.policy, self.state);
        View {
            engine: state.engine,
            slot: self.position.map(|at| database.slot(at).as_ref()),
            policy: Some(policy),
            thread: state.thread,
            now: state.time_read(),
            found: None,
        }
    }

    /// The key for a read, which counts as a hit or a miss.
    #[inline]
    pub(crate) fn counted(&mut self) -> View<'_> {
        self.emit_if_missing();
        self.view().counted()
    }

    #[inline]
    pub(crate) fn exists(&self) -> bool {
        self.position.is_some()
    }

    #[inline]
    pub(crate) fn now(&mut self) -> Millis {
        self.state.now()
    }

    // ---- Changes ----

    /// Replaces whatever the key holds with `entry`, which has this key's name.
    pub(in crate::engine) fn put(&mut self, entry: Entry) -> Result<()> {
        self.admit(entry.size(), Lane::of(&entry))?;
        self.view().touch();
        self.replace(entry);
        self.record_put();
        Ok(())
    }

    /// [`put`](Self::put), for a live value, which it takes unless it refuses.
    pub(in crate::engine) fn put_live(&mut self, entry: &mut Option<Entry>) -> Result<()> {
        let (new, budget) = (
            entry.as_ref().expect("it is put once"),
            &self.state.engine.budget,
        );
        if budget.counts_overhead {
            self.admit(new.size(), Lane::of(new))?;
        } else {
            let pinned = self.slot().filter(|old| old.class().is_pinned());
            let replaced =
                pinned.map_or_else(Usage::default, |old| Usage::of_key(old.entry().size()));
            if !(budget.unevictable() - replaced + Usage::of_key(new.size()))
                .fits_in(budget.limits())
            {
                return Err(Error::OutOfMemory);
            }
        }
        self.view().touch();
        self.replace(entry.take().expect("it was there"));
        Ok(())
    }

    /// [`put`](Self::put), for a value from outside. To the policy it is a new key with that past.
    pub(crate) fn put_restored(&mut self, entry: Entry, past_use: PastUse) -> Result<()> {
        self.admit(entry.size(), Lane::of(&entry))?;
        let (new, old) = (entry.kind(), self.store(entry));
        let word = past_use.word(&**self.policy, || {
            let engine = self.state.engine;
            engine.evictor.refresh_time(&engine.clock);
            self.state.now()
        });
        let slot = self.slot().expect("the key was just written");
        let candidate = Candidate::new(self.key.address.shard, slot);
        match word {
            Some(word) => candidate.set_word(word),
            None if old.is_some() => candidate.introduce_to(&**self.policy),
            None => {}
        }
        self.record_put();
        let overwrite = self.emit_arrival(old, new);
        self.emit(Event::generic("restore"));
        self.state.emit_overwrite(self.key, overwrite);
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
        self.record(change);
        Ok(self.emit_arrival(old, new))
    }

    /// Gives this key the slot that another has given up. As in Redis, being full is no obstacle.
    pub(super) fn put_moved(&mut self, slot: Slot, change: impl FnOnce() -> Change) -> Overwrite {
        let (pinned, word, entry) = (slot.class().is_pinned(), slot.word(), slot.into_entry());
        let deadline = entry.deadline();
        let entry = entry.move_as(self.key.name, deadline);
        let new = entry.kind();
        let old = self.swap_in(Slot::new(self.key.address.tag, entry, pinned, word));
        self.record(change);
        self.emit_arrival(old, new)
    }

    /// Replaces whatever the key holds, and its deadline. An empty collection deletes the key.
    pub(crate) fn set_collection(
        &mut self,
        collection: impl Collection,
        event: Event,
    ) -> Result<()> {
        if collection.is_spent() {
            self.remove();
            return Ok(());
        }
        self.check_name()?;
        self.put(Entry::with_object(self.key.name, collection.into(), None))?;
        self.emit(event);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn create(&mut self, object: Object) {
        self.store(Entry::with_object(self.key.name, object, None));
        self.record_put();
    }

    /// Accounts for a collection that has changed where it is.
    #[inline(always)]
    pub(super) fn settle<T: Collection>(
        &mut self,
        at: SlotIndex,
        size_before: usize,
        cause: RemovalCause,
    ) {
        let entry = self.database.slot(at).entry();
        let collection = entry
            .object()
            .and_then(T::of)
            .expect("its type has not changed");
        let size = entry.own_size() + collection.heap_bytes();
        let (due, is_spent) = (entry.next_due(), collection.is_spent());
        if size != size_before {
            self.resized(at, size_before, size);
        }
        // In a replay, a key that was emptied for good has a removal of its own.
        if is_spent && !self.state.replaying {
            self.remove_spent(cause);
        } else if due.is_some() != (at.lane == Lane::Timed) {
            self.rebuild_slot(|entry, pinned| (entry, pinned));
        } else {
            self.schedule(due);
        }
    }

    /// Out of line, so that the usual write saves no registers for it.
    #[inline(never)]
    fn remove_spent(&mut self, cause: RemovalCause) {
        self.remove_silently(cause);
        self.emit(Event::DEL);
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

    pub(in crate::engine) fn store_deadline(&mut self, deadline: Option<Millis>) -> bool {
        if !self.exists() || self.view().deadline() == deadline {
            return false;
        }
        self.view().touch();
        let name = self.key.name;
        self.rebuild_slot(|entry, pinned| (entry.move_as(name, deadline), pinned));
        self.record(|| Change::Deadline(deadline));
        true
    }

    /// Pins or unpins a key that exists, and returns whether that changed anything.
    pub(crate) fn set_pinned(&mut self, pinned: bool) -> bool {
        if !self.exists() || self.view().is_pinned() == pinned {
            return false;
        }
        self.rebuild_slot(|entry, _| (entry, pinned));
        self.record(|| Change::Pinned(pinned));
        true
    }

    /// Deletes the key, and returns whether it existed.
    pub(crate) fn remove(&mut self) -> bool {
        self.remove_because(RemovalCause::Deleted)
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
            RemovalCause::Expired => _ = self.state.thread.expired.add(1),
            RemovalCause::Evicted => _ = self.state.thread.evicted.add(1),
            _ => {}
        }
        // A replica may have hidden the key long ago. A watch that saw it will find it gone.
        if !(cause == RemovalCause::Expired && self.state.replaying) {
            self.note_change();
        }
        self.record_effect(|| Change::Remove(cause));
        self.state
            .report_removal(self.key.db, slot.into_entry(), cause);
        if self.state.table_growth < 0 {
            // Eviction empties a shard of a few large values often, and they still need their ghosts.
            let is_cleared = cause != RemovalCause::Evicted && self.database.len() == 0;
            (self.state).shrink_policy(&**self.policy, self.adaptive, is_cleared);
        }
        true
    }

    pub(super) fn restore(&mut self, slot: Option<Slot>) {
        let undone = match slot {
            Some(slot) => self.swap_in(slot),
            None => self.take().map(Slot::into_entry),
        };
        if let Some(entry) = undone {
            self.state.free(entry);
        }
    }

    // ---- Admission ----

    #[inline]
    pub(super) fn check_name(&self) -> Result<()> {
        Self::check_length(self.key.name)
    }

    #[inline]
    pub(super) fn check_length(bytes: &[u8]) -> Result<()> {
        if bytes.len() > MAX_LEN {
            Err(Error::TooLong)
        } else {
            Ok(())
        }
    }

    /// Refuses an entry of `size` bytes that would not fit even in an empty keyspace.
    pub(crate) fn check_size(&self, size: usize) -> Result<()> {
        self.check_bytes(size as i64)
    }

    /// Sums are not kept in a `usize`, which on a 32-bit target they could overflow.
    fn check_bytes(&self, bytes: i64) -> Result<()> {
        let (needed, limit) = (
            bytes + SMALLEST_TABLE,
            self.state.engine.budget.limits().bytes,
        );
        if needed > limit && !self.state.replaying {
            return Err(Error::ExceedsLimit {
                needed: needed as u64,
                limit: limit as u64,
            });
        }
        Ok(())
    }

    /// Admits a write that leaves this key with an entry of `size` bytes in `lane`.
    #[inline(always)]
    pub(super) fn admit(&mut self, size: usize, lane: Lane) -> Result<()> {
        let engine = self.state.engine;
        if !engine.budget.is_limited() || self.state.replaying {
            return Ok(());
        }
        // A replica evicts nothing, and admits only live values.
        let evictable = match engine.is_replica() {
            true => Evictable::None,
            false => engine.evictor.evictable(),
        };
        let staying = Usage::of_key(size)
            + self.state.growth.max(Usage::default())
            + engine.budget.unevictable();
        if evictable == Evictable::AllKeys
            && with_tables(staying, staying.keys * LONE_KEY_TABLE).fits_in(engine.budget.limits())
        {
            return Ok(());
        }
        self.apart(|it| it.reserve(size, lane, evictable))
    }

    /// Admits a write that evicting might not make room for.
    #[inline(never)]
    fn reserve(&mut self, size: usize, lane: Lane, evictable: Evictable) -> Result<()> {
        let (budget, none) = (&self.state.engine.budget, Usage::default());
        let old = self
            .slot()
            .map_or(none, |slot| Usage::of_key(slot.entry().size()));
        let growth = Usage::of_key(size) - old;
        let changes_table = self.position.is_none_or(|at| at.lane != lane);
        if growth.fits_in(none) && !changes_table {
            return Ok(());
        }
        self.check_size(size)?;
        if self.state.admitted {
            return Ok(());
        }
        self.check_bytes((self.state.growth + growth).bytes.max(0))?;

        let table = self.database.table(lane);
        let table_growth = Usage::of_bytes(if changes_table {
            table.growth_bound(self.key.address.shard)
        } else {
            0
        });
        // The transaction's own keys are not evicted for it.
        let is_evictable = self
            .slot()
            .is_some_and(|slot| evictable.includes(slot.class()));
        let spared = if is_evictable { old } else { none };
        if evictable == Evictable::AllKeys {
            let (own, unevictable) = (
                self.state.growth.max(none) + spared + growth,
                budget.unevictable(),
            );
            let tables = budget.table_bytes() + self.state.table_growth + table_growth.bytes;
            let staying_tables = own.keys * SMALLEST_TABLE + unevictable.keys * LONE_KEY_TABLE;
            let needed = with_tables(own + unevictable, tables.min(staying_tables));
            let limits = budget.limits();
            if needed.bytes <= limits.bytes && (growth.keys == 0 || needed.keys <= limits.keys) {
                return Ok(());
            }
        }

        // A write that adds no key is not refused for a surplus of keys, and likewise for bytes.
        let added = growth + table_growth;
        let missing = (self.state.uncommitted() + added).max(none);
        let amount = Usage {
            bytes: if added.bytes > 0 { missing.bytes } else { 0 },
            keys: if added.keys > 0 { missing.keys } else { 0 },
        };
        let spared_volatile = (evictable == Evictable::Volatile)
            .then(|| spared + (-self.state.volatile_growth).max(none));
        // Earlier writes may have counted on evicting this key, which now loses its deadline.
        let loses_victim = evictable == Evictable::Volatile && is_evictable && changes_table;
        let at_stake = amount
            + if loses_victim {
                self.state.reserved
            } else {
                none
            };
        self.state.charged = true;
        if !budget.reserve(&self.state.thread.quota, amount, at_stake, spared_volatile) {
            return Err(Error::OutOfMemory);
        }
        self.state.reserved += amount;
        Ok(())
    }

    // ---- Placement ----

    /// Stores a new value, and reports the one that it replaces.
    #[inline(always)]
    pub(super) fn replace(&mut self, entry: Entry) {
        if self.state.wants_events() {
            self.apart(|it| it.emit_replacement(entry.kind()));
        }
        if let Some(old) = self.store(entry) {
            self.state
                .report_removal(self.key.db, old, RemovalCause::Replaced);
        }
    }

    /// Stores a new entry and returns the old. A key that exists keeps its pin and its word.
    #[inline(always)]
    pub(super) fn store(&mut self, entry: Entry) -> Option<Entry> {
        let (tag, size) = (self.key.address.tag, entry.size());
        let slot = match self.slot() {
            Some(old) => {
                let before = old.entry().size();
                let slot = Slot::new(tag, entry, old.class().is_pinned(), old.word());
                let candidate = Candidate::new(self.key.address.shard, &slot);
                self.policy.on_resize(&candidate, before, size);
                slot
            }
            None => {
                let slot = Slot::new(tag, entry, false, 0);
                let candidate = Candidate::new(self.key.address.shard, &slot);
                let TxnState { engine, thread, .. } = *self.state;
                let (evictor, budget) = (&engine.evictor, &engine.budget);
                match self.adaptive {
                    Some(adaptive) => {
                        let is_fill = evictor.is_fill(thread, tag);
                        candidate.set_word(adaptive.on_insert(tag, size, is_fill));
                    }
                    None => candidate.introduce_to(&**self.policy),
                }
                if evictor.count_insert(thread, size)
                    && evictor.report_inserts(budget, thread, &**self.policy, self.adaptive)
                {
                    self.state.need_time();
                }
                slot
            }
        };
        self.swap_in_sized(slot, size)
    }

    pub(super) fn rebuild_slot(&mut self, rebuild: impl FnOnce(Entry, bool) -> (Entry, bool)) {
        let undo = |slot: &Slot| Undo::Attributes {
            deadline: slot.entry().deadline(),
            is_pinned: slot.class().is_pinned(),
        };
        self.with_undo(undo, |key| {
            let Some(old) = key.take() else { return };
            let (tag, word, pinned) = (old.tag(), old.word(), old.class().is_pinned());
            let (entry, pinned) = rebuild(old.into_entry(), pinned);
            key.swap_in(Slot::new(tag, entry, pinned, word));
        });
    }

    /// Changes the entry where it is. `edit` leaves it in its class and its lane.
    #[inline]
    pub(super) fn edit<R>(&mut self, at: SlotIndex, edit: impl FnOnce(&mut Table) -> R) -> R {
        self.keep_old_value();
        let before = self.database.slot(at).entry().size();
        let result = edit(self.database.table_mut(at.lane));
        let after = self.database.slot(at).entry().size();
        if after != before {
            self.resized(at, before, after);
        }
        result
    }

    /// Accounts for an entry that has changed its size where it is.
    #[inline(always)]
    pub(super) fn resized(&mut self, at: SlotIndex, before: usize, after: usize) {
        let class = self.database.slot(at).class();
        let (change, key) = (Usage::of_bytes(after) - Usage::of_bytes(before), self.key);
        self.charge(class, change);
        (self.database.prefixes).note(|| key.name, key.address.tag, change);
        let candidate = Candidate::new(self.key.address.shard, self.database.slot(at));
        self.policy.on_resize(&candidate, before, after);
    }

    /// Takes the slot out of its table.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<Slot> {
        let at = self.position?;
        self.keep_old_value();
        self.position = None;
        let table = self.database.table_mut(at.lane);
        let before = table.heap_bytes();
        let slot = table.remove(at.index);
        self.state.charge_tables(before, table.heap_bytes());
        if at.lane == Lane::Timed {
            self.database.shrink_due_bounds();
        }
        self.charge_slot(&slot, -Usage::of_key(slot.entry().size()));
        Some(slot)
    }

    /// Puts a slot into its table, and returns the entry that the key had.
    fn swap_in(&mut self, slot: Slot) -> Option<Entry> {
        let size = slot.entry().size();
        self.swap_in_sized(slot, size)
    }

    #[inline(always)]
    fn swap_in_sized(&mut self, slot: Slot, size: usize) -> Option<Entry> {
        let due = slot.entry().next_due();
        let lane = Lane::when_due(due);
        self.keep_old_value();
        self.schedule(due);
        self.charge_slot(&slot, Usage::of_key(size));
        let old = match self.position {
            Some(at) if at.lane == lane => {
                let old = self.database.table_mut(lane).replace(at.index, slot);
                self.charge_slot(&old, -Usage::of_key(old.entry().size()));
                Some(old)
            }
            _ => {
                let old = self.take();
                let table = self.database.table_mut(lane);
                let before = table.heap_bytes();
                self.position = Some(SlotIndex {
                    lane,
                    index: table.insert(slot, self.key.address.shard),
                });
                self.state.charge_tables(before, table.heap_bytes());
                self.state
                    .engine
                    .shards
                    .populated
                    .insert(self.key.address.shard);
                old
            }
        };

        old.map(Slot::into_entry)
    }

    /// Tells the sweeper when the key is due.
    #[inline(always)]
    pub(super) fn schedule(&mut self, due: Option<Millis>) {
        if let Some(due) = due {
            let (shards, Address { shard, tag }) = (&self.state.engine.shards, self.key.address);
            if self.database.note_due(tag, due) {
                shards.due.lower(shard, due);
            }
            shards.timed.insert(shard);
            self.state.need_time();
        }
    }

    #[inline(always)]
    pub(super) fn keep_old_value(&mut self) {
        self.database.copy_for_captures();
        if let Some(old_values) = self.state.old_values() {
            let slot = self.position.map(|at| self.database.slot(at));
            old_values.keep(&{ self.key }, slot, self.database.extents());
        }
    }

    #[inline(always)]
    fn charge_slot(&mut self, slot: &Slot, amount: Usage) {
        self.charge(slot.class(), amount);
        (self.database.prefixes).note(|| slot.entry().key(), slot.tag(), amount);
    }

    #[inline(always)]
    fn charge(&mut self, class: Class, amount: Usage) {
        self.database.usage[class.index()] += amount;
        self.state.charge(class, amount);
    }

    // ---- Recording ----

    #[inline(always)]
    pub(super) fn record(&mut self, change: impl FnOnce() -> Change) {
        self.note_change();
        self.record_effect(change);
    }

    /// Records a change that waiters are told of, and watchers are not.
    pub(super) fn record_unwatched(&mut self, change: impl FnOnce() -> Change) {
        self.note_for_waiters();
        self.record_effect(change);
    }

    #[inline(always)]
    fn record_effect(&mut self, change: impl FnOnce() -> Change) {
        self.database.changes += 1;
        let Key { db, name, .. } = self.key;
        self.state.record(|| {
            let (key, change) = (name.into(), change());
            Effect::Key { db, key, change }
        });
    }

    #[inline(always)]
    pub(super) fn record_put(&mut self) {
        self.record_put_by(TxnState::push_put);
    }

    #[inline(always)]
    pub(super) fn record_put_by(&mut self, push: impl FnOnce(&mut TxnState<'e>, u8, &Entry)) {
        self.note_change();
        self.database.changes += 1;
        if self.state.records() {
            let slot = self
                .database
                .slot(self.position.expect("it was just written"));
            push(self.state, self.key.db, slot.entry());
        }
    }

    /// Notes that the key has changed, if anybody is interested.
    #[inline(always)]
    pub(super) fn note_change(&mut self) {
        if !self.interests.is_empty() {
            self.apart(|it| it.note_for_interested());
        }
    }

    #[cold]
    fn note_for_interested(&mut self) {
        if let Some(interest) = self.interests.get(&self.key) {
            let changed_keys = &mut self.state.journal().changed_keys;
            if changed_keys.last() != Some(&interest.key) {
                changed_keys.push(interest.key.clone());
            }
        }
        if self.exists() {
            self.note_for_waiters();
        }
    }

    fn note_for_waiters(&mut self) {
        let interest = self.interests.get(&self.key);
        if let Some(interest) = interest.filter(|it| !it.waiters.is_empty()) {
            let ready_keys = &mut self.state.journal().ready_keys;
            if ready_keys.last() != Some(&interest.key) {
                ready_keys.push(interest.key.clone());
            }
        }
    }

    /// Names what the operation did. That counts as a change, even if the value is the same.
    #[inline(always)]
    pub(crate) fn notify(&mut self, event: Event) {
        self.note_change();
        self.emit(event);
    }

    #[inline]
    pub(in crate::engine) fn emit_if_missing(&mut self) {
        if !self.exists() {
            self.emit(Event::MISS);
        }
    }

    /// Tells that the key is about to get a whole value of this type.
    #[cold]
    fn emit_replacement(&mut self, new: Kind) {
        match self.view().kind() {
            None => self.emit(Event::NEW),
            old => self.state.emit_overwrite(self.key, Overwrite { old, new }),
        }
    }

    /// Tells of a value from another key or from outside. To Redis the key is then new.
    fn emit_arrival(&mut self, old: Option<Entry>, new: Kind) -> Overwrite {
        self.emit(Event::NEW);
        let overwrite = Overwrite {
            old: old.as_ref().map(Entry::kind),
            new,
        };
        if let Some(old) = old {
            self.state
                .report_removal(self.key.db, old, RemovalCause::Replaced);
        }
        overwrite
    }

    #[inline(always)]
    pub(super) fn emit(&mut self, event: Event) {
        self.state.emit(self.key, event, iter::empty());
    }
}

#[inline]
fn with_tables(entries: Usage, tables: i64) -> Usage {
    Usage {
        bytes: entries.bytes + tables,
        ..entries
    }
}
