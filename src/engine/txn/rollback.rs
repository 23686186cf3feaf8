//! Undoing part of a transaction.
//!
//! The first write to a key keeps its old slot. That shares the entry, so the write copies it. A
//! string is one block that may be very long, so a small change to one keeps an [`Undo`] instead.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use hashbrown::HashTable;

use super::journal::TxnState;
use super::{KeyGuard, Txn, locked_mut};
use crate::engine::effect::{Bookmark, Change};
use crate::engine::store::{Extent, Key, Lane, OwnedKey, Slot};
use crate::engine::time::Millis;
use crate::sync::thread;
use crate::types::object::Object;
use crate::types::patch::Patch;

/// What each written key held before.
#[derive(Default)]
pub(super) struct OldValues {
    values: HashTable<OldValue>,
    /// The change that is being made has its [`Undo`], and needs no slot kept.
    has_undo: bool,
    /// They go to the sink, to undo the writes if the log fails.
    pub(super) outlast_commit: bool,
}

/// To get the old value back, restore the slot if it was kept, and then undo the earlier changes.
struct OldValue {
    key: OwnedKey,
    /// Oldest first.
    undos: Vec<Undo>,
    undo_bytes: usize,
    is_slot_kept: bool,
    slot: Option<Slot>,
    /// The sizes of its tables. Left grown, they would cost other keys their place.
    extents: [Extent; 2],
}

/// What a string was like before a small change.
pub(super) enum Undo {
    /// It changes the length only by cutting off the end.
    Bytes(Patch),
    Attributes {
        deadline: Option<Millis>,
        is_pinned: bool,
    },
}

impl OldValues {
    /// Keeps `slot` as the old value of `key`, unless an older one is kept already.
    pub(super) fn keep(&mut self, key: &Key, slot: Option<&Slot>, extents: [Extent; 2]) {
        if !self.has_undo
            && let old = self.of(key, extents)
            && !old.is_slot_kept
        {
            (old.is_slot_kept, old.slot) = (true, slot.cloned());
        }
    }

    fn of(&mut self, key: &Key, extents: [Extent; 2]) -> &mut OldValue {
        let entry = self.values.entry(
            key.address.hash(),
            |old| old.key.as_key() == *key,
            |old| old.key.as_key().address.hash(),
        );
        let new = || OldValue {
            key: key.into(),
            undos: Vec::new(),
            undo_bytes: 0,
            is_slot_kept: false,
            slot: None,
            extents,
        };
        entry.or_insert_with(new).into_mut()
    }
}

impl OldValue {
    fn push(&mut self, undo: Undo) {
        self.undo_bytes += size_of::<Undo>();
        if let Undo::Bytes(patch) = &undo {
            self.undo_bytes += patch.bytes.len();
        }
        self.undos.push(undo);
    }

    /// Has this value put back if the log fails.
    fn record_undo(&self, state: &mut TxnState) {
        let key = self.key.as_key();
        for undo in &self.undos {
            match *undo {
                Undo::Bytes(ref patch) => state.undo_by(&key, [Change::Spliced(patch.clone())]),
                Undo::Attributes {
                    deadline,
                    is_pinned,
                } => state.undo_by(
                    &key,
                    [Change::Pinned(is_pinned), Change::Deadline(deadline)],
                ),
            }
        }
        if self.is_slot_kept {
            state.undo_by_restoring(&key, self.slot.as_ref());
        }
    }
}

impl KeyGuard<'_, '_> {
    /// Makes a change that `undo` describes. For a long string, a rollback then needs only that.
    #[inline]
    pub(super) fn with_undo<R>(
        &mut self,
        undo: impl FnOnce(&Slot) -> Undo,
        change: impl FnOnce(&mut Self) -> R,
    ) -> R {
        if let Some(old_values) = self.state.old_values()
            && let Some(slot) = self.position.map(|at| self.database.slot(at))
            && let Some(text) = slot.entry().object().and_then(Object::as_text)
            && let old = old_values.of(&self.key, self.database.extents())
            // Past this, one copy is cheaper than all the changes.
            && !old.is_slot_kept && old.undo_bytes < text.len()
        {
            old.push(undo(slot));
            old_values.has_undo = true;
        }
        let result = change(self);
        if let Some(old_values) = self.state.old_values() {
            old_values.has_undo = false;
        }
        result
    }

    fn undo(&mut self, undo: Undo) {
        let name = self.key.name;
        match undo {
            Undo::Bytes(Patch { range, bytes }) => self.edit_text(|text| {
                text.truncate(text.len() - range.len() + bytes.len());
                text.write_at(range.start, &bytes, text.capacity());
            }),
            Undo::Attributes {
                deadline,
                is_pinned,
            } => self.rebuild_slot(|entry, _| (entry.move_as(name, deadline), is_pinned)),
        }
    }
}

/// How far the journal had got when a part that may be undone began.
pub(super) struct Savepoint {
    expired: i64,
    record: Bookmark,
    removals: usize,
    changed_keys: usize,
    publications: usize,
    outer: Option<OldValues>,
}

impl TxnState<'_> {
    pub(super) fn bare_savepoint(&mut self) -> Savepoint {
        let expired = self.thread.expired.get();
        let journal = self.journal();
        Savepoint {
            expired,
            record: journal.record.bookmark(),
            removals: journal.removals.len(),
            changed_keys: journal.changed_keys.len(),
            publications: journal.publications.len(),
            outer: journal.old_values.replace(OldValues::default()),
        }
    }
}

impl Txn<'_, '_> {
    /// Runs `body`, and undoes its writes if it fails or panics. Calls may nest.
    pub(crate) fn all_or_nothing<R, E>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<R, E>,
    ) -> Result<R, E> {
        let savepoint = self.savepoint();
        let outcome = catch_unwind(AssertUnwindSafe(|| body(self)));
        self.keep_or_undo(savepoint, outcome)
    }

    pub(super) fn savepoint(&mut self) -> Savepoint {
        self.state.prepare_for_full_disk();
        self.state.bare_savepoint()
    }

    /// Keeps the writes since `savepoint` if `outcome` is a success, and passes it on.
    pub(super) fn keep_or_undo<R, E>(
        &mut self,
        savepoint: Savepoint,
        outcome: thread::Result<Result<R, E>>,
    ) -> Result<R, E> {
        let Savepoint {
            expired,
            record,
            removals,
            changed_keys,
            publications,
            outer,
        } = savepoint;
        let journal = self.state.journal();
        let inner = journal.old_values.take().unwrap_or_default();
        if let Ok(Ok(_)) = outcome {
            journal.old_values = outer;
            if inner.outlast_commit {
                journal.record.undo.truncate(record.undo);
                inner
                    .values
                    .iter()
                    .for_each(|old| old.record_undo(&mut self.state));
            }
            inner
                .values
                .into_iter()
                .for_each(|old| self.hand_outward(old));
        } else {
            journal.record.rewind(record);
            journal.removals.truncate(removals);
            journal.changed_keys.truncate(changed_keys);
            journal.publications.truncate(publications);
            self.state.thread.expired.set(expired);
            let mut inner = inner.values;
            inner.iter_mut().for_each(|old| self.restore(old));
            inner.iter().for_each(|old| self.shrink_tables(old));
            self.state.journal().old_values = outer;
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn hand_outward(&mut self, old: OldValue) {
        if let Some(outer) = self.state.old_values() {
            let key = old.key.as_key();
            let older = outer.of(&key, old.extents);
            if !older.is_slot_kept {
                old.undos.into_iter().for_each(|undo| older.push(undo));
            }
            if old.is_slot_kept {
                outer.keep(&key, old.slot.as_ref(), old.extents);
            }
        }
        if let Some(slot) = old.slot {
            self.state.free(slot.into_entry());
        }
    }

    fn restore(&mut self, old: &mut OldValue) {
        let (key, slot) = (old.key.as_key(), old.slot.take());
        let shard =
            locked_mut(self.shards, key.address.shard).expect("the key was written under it");
        let mut guard = KeyGuard::find(shard, &mut self.state, key);
        if old.is_slot_kept {
            guard.restore(slot);
        }
        old.undos.drain(..).rev().for_each(|undo| guard.undo(undo));
    }

    fn shrink_tables(&mut self, old: &OldValue) {
        let Key { address, db, .. } = old.key.as_key();
        let database = self.shard(address.shard).databases.get_or_create(db);
        let before = database.table_bytes();
        for (lane, extent) in Lane::BOTH.into_iter().zip(old.extents) {
            database.table_mut(lane).shrink_back(extent);
        }
        let after = database.table_bytes();
        self.state.charge_tables(before, after);
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;
    use crate::engine::{Engine, EngineOptions, Event};
    use crate::{Error, Result};

    type State = (Option<Vec<u8>>, Option<Millis>, bool);

    fn state(txn: &mut Txn, key: &Key) -> Result<State> {
        let key = txn.open(key)?;
        let view = key.view();
        Ok((
            view.text()?.map(Vec::from),
            view.deadline(),
            view.is_pinned(),
        ))
    }

    /// Makes random changes, some of them in parts of their own that may fail.
    fn change(txn: &mut Txn, key: &Key, depth: u32, rng: &mut SmallRng) -> Result<()> {
        for _ in 0..rng.random_range(0..8) {
            let mut guard = txn.open(key)?;
            let len = guard.stored_text()?.len();
            let bytes = vec![rng.random(); 1 << rng.random_range(0..13)];
            match rng.random_range(0..20) {
                0 => guard.set_text(&[1; 9000], None, Event::string("set"))?,
                1 => _ = guard.remove(),
                2 => _ = guard.set_pinned(rng.random()),
                3..6 => _ = guard.set_deadline(rng.random_bool(0.7).then(|| i64::MAX - len as i64)),
                6..9 => _ = guard.write_text(len + rng.random_range(0..3), &bytes)?,
                9..15 => _ = guard.write_text(rng.random_range(0..=len), &bytes)?,
                _ if depth < 3 => {
                    let (before, fails) = (state(txn, key)?, rng.random());
                    let outcome = txn.all_or_nothing(|txn| {
                        change(txn, key, depth + 1, rng)?;
                        if fails { Err(Error::NoSuchKey) } else { Ok(()) }
                    });
                    assert_eq!(outcome.is_err(), fails);
                    assert!(!fails || state(txn, key)? == before);
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[test]
    fn small_changes_to_a_long_string_are_undone_at_any_depth() -> Result<()> {
        let engine = Engine::new(EngineOptions::default());
        let (key, mut rng) = (engine.key(0, b"long"), SmallRng::seed_from_u64(1));
        for _ in 0..1000 {
            engine.write(&key, |txn| change(txn, &key, 0, &mut rng))?;
        }
        engine.validate();
        Ok(())
    }
}
