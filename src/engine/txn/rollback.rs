//! Undoing part of a transaction.
//!
//! The first write to a key keeps its old slot. That shares the entry, so the write copies it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use hashbrown::HashTable;

use super::journal::TxnState;
use super::{KeyGuard, Txn, locked_mut};
use crate::engine::effect::Bookmark;
use crate::engine::store::{Extent, Key, Lane, OwnedKey, Slot};
use crate::sync::thread;

/// What each written key held before.
#[derive(Default)]
pub(super) struct OldValues {
    values: HashTable<OldValue>,
    /// They go to the sink, to undo the writes if the log fails.
    pub(super) outlast_commit: bool,
}

struct OldValue {
    key: OwnedKey,
    slot: Option<Slot>,
    /// The sizes of its tables. Left grown, they would cost other keys their place.
    extents: [Extent; 2],
}

impl OldValues {
    /// Keeps `slot` as the old value of `key`, unless an older one is kept already.
    pub(super) fn keep(&mut self, key: &Key, slot: Option<&Slot>, extents: [Extent; 2]) {
        self.values
            .entry(
                key.address.hash(),
                |old| old.key.as_key() == *key,
                |old| old.key.as_key().address.hash(),
            )
            .or_insert_with(|| OldValue {
                key: key.into(),
                slot: slot.cloned(),
                extents,
            });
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
                for old in &inner.values {
                    (self.state).undo_by_restoring(&old.key.as_key(), old.slot.as_ref());
                }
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
            outer.keep(&old.key.as_key(), old.slot.as_ref(), old.extents);
        }
        if let Some(slot) = old.slot {
            self.state.free(slot.into_entry());
        }
    }

    fn restore(&mut self, old: &mut OldValue) {
        let (key, slot) = (old.key.as_key(), old.slot.take());
        let shard =
            locked_mut(self.shards, key.address.shard).expect("the key was written under it");
        KeyGuard::find(shard, &mut self.state, key).restore(slot);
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
