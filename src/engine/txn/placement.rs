//! The lower half of the write guard: moving a key's slot into and out of its table.
//!
//! Each step keeps the old value for rollback and captures, and accounts for the memory. None
//! admits a write or records an effect: the mutators that call them do.

use std::mem;

use super::KeyGuard;
use super::books::Books;
use crate::engine::budget::Usage;
use crate::engine::changes::RemovalCause;
use crate::engine::eviction::Candidate;
use crate::engine::store::{Class, Entry, Lane, Position, Slot};
use crate::engine::time::Millis;

impl KeyGuard<'_, '_> {
    /// Stores a new value, and reports the one that it replaces.
    #[inline(always)]
    pub(super) fn replace(&mut self, entry: Entry) {
        if self.books.wants_events() {
            self.emit_replacement(entry.kind());
        }
        if let Some(old) = self.store(entry) {
            self.books.dismiss(self.key.db, old, RemovalCause::Replaced);
        }
    }

    /// Stores a new entry and returns the old. A key that exists keeps its pin and its word.
    #[inline(always)]
    pub(super) fn store(&mut self, entry: Entry) -> Option<Entry> {
        let tag = self.key.address.tag;
        let slot = match self.slot() {
            Some(old) => {
                let (before, after) = (old.entry().size(), entry.size());
                let slot = Slot::new(tag, entry, old.class().is_pinned(), old.word());
                Candidate::new(self.key.address.shard, &slot).report_resize(
                    self.policy,
                    before,
                    after,
                );
                slot
            }
            None => {
                let slot = Slot::new(tag, entry, false, 0);
                Candidate::new(self.key.address.shard, &slot).introduce_to(self.policy);
                self.count_insert();
                slot
            }
        };
        self.swap_in(slot)
    }

    #[inline]
    fn count_insert(&mut self) {
        let Books { engine, local, .. } = *self.books;
        if engine.count_insert(local, self.policy) {
            self.books.watch_clock();
        }
    }

    pub(super) fn rebuild_slot(&mut self, rebuild: impl FnOnce(Entry, bool) -> (Entry, bool)) {
        let Some(old) = self.take() else { return };
        let (tag, word, pinned) = (old.tag(), old.word(), old.class().is_pinned());
        let (entry, pinned) = rebuild(old.into_entry(), pinned);
        self.swap_in(Slot::new(tag, entry, pinned, word));
    }

    /// Changes the entry where it is. `edit` leaves it in its class and its lane.
    #[inline]
    pub(super) fn edit<R>(&mut self, at: Position, edit: impl FnOnce(&mut Entry) -> R) -> R {
        self.keep_old_value();
        let slot = self.database.slot_mut(at);
        let before = slot.entry().size();
        let result = edit(slot.entry_mut());
        let after = slot.entry().size();
        if after != before {
            self.resized(at, before, after);
        }
        result
    }

    /// Accounts for an entry that has changed its size where it is.
    #[inline(always)]
    pub(super) fn resized(&mut self, at: Position, before: usize, after: usize) {
        let class = self.database.slot(at).class();
        self.charge(class, Usage::of_bytes(after) - Usage::of_bytes(before));
        Candidate::new(self.key.address.shard, self.database.slot(at)).report_resize(
            self.policy,
            before,
            after,
        );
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
        self.books.charge_tables(before, table.heap_bytes());
        self.charge(slot.class(), -Usage::of_key(slot.entry().size()));
        Some(slot)
    }

    /// Puts a slot into its table, and returns the entry that the key had.
    #[inline(always)]
    pub(super) fn swap_in(&mut self, slot: Slot) -> Option<Entry> {
        self.keep_old_value();
        let (lane, class, size) = (Lane::of(slot.entry()), slot.class(), slot.entry().size());
        self.schedule(slot.entry().next_due());
        let old = match self.position {
            Some(at) if at.lane == lane => {
                let old = mem::replace(self.database.slot_mut(at), slot);
                self.charge(old.class(), -Usage::of_key(old.entry().size()));
                Some(old)
            }
            _ => {
                let old = self.take();
                let table = self.database.table_mut(lane);
                let before = table.heap_bytes();
                self.position = Some(Position {
                    lane,
                    index: table.insert(slot, self.key.address.shard),
                });
                self.books.charge_tables(before, table.heap_bytes());
                self.books
                    .engine
                    .populated_shards
                    .insert(self.key.address.shard);
                old
            }
        };
        self.charge(class, Usage::of_key(size));
        old.map(Slot::into_entry)
    }

    /// Tells the sweeper when the key is due.
    #[inline(always)]
    pub(super) fn schedule(&mut self, due: Option<Millis>) {
        if let Some(due) = due {
            self.database.schedule.note(due);
            self.books
                .engine
                .timed_shards
                .insert(self.key.address.shard);
            self.books.watch_clock();
        }
    }

    #[inline(always)]
    pub(super) fn keep_old_value(&mut self) {
        self.database.copy_for_captures();
        if let Some(old_values) = self.books.old_values() {
            let slot = self.position.map(|at| self.database.slot(at));
            old_values.keep(&self.key, slot, self.database.extents());
        }
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, class: Class, amount: Usage) {
        self.database.census[class.index()] += amount;
        self.books.charge(class, amount);
    }
}
