//! What a transaction does about a log that fails, or whose disk is full.
//!
//! A write is told of the log's failure after it has unlocked. If it was to hand data out, the data
//! would be lost with its result. So it adds to its record the effects that undo it. The sink keeps
//! those until the record is safe, or else has the engine [apply them](Engine::undo), latest first.
//!
//! On a full disk, a write runs as usual and is then rolled back, unless it has only removed.

use std::{mem, slice};

use super::journal::{Intent, TxnState};
use super::replay::apply_all;
use super::{KeyGuard, Scope, Txn, Writer};
use crate::Result;
use crate::engine::Engine;
use crate::engine::effect::{Change, Effect, RemovalCause};
use crate::engine::flags::Flag;
use crate::engine::shard::Locked;
use crate::engine::store::{Bytes, Key, Slot};
use crate::types::object::Collection;

impl Engine {
    /// Applies the effects that `take` returns once every shard is locked.
    pub(crate) fn undo(&self, take: impl FnOnce() -> Vec<Effect>) {
        let _ = self.transact_unswept(Scope::Everything, |txn| {
            for effect in take() {
                // It does not fit if a later write has deleted the key, which is then right.
                let _ = txn.replay(|txn| apply_all(txn, slice::from_ref(&effect)));
            }
            txn.begin_upkeep();
            Ok(())
        });
    }
}

impl TxnState<'_> {
    /// Whether writes are logged, and so can fail after their commit.
    #[inline(always)]
    pub(super) fn is_logged(&self) -> bool {
        let sink = || self.engine.observers.sink.get()?.encoding();
        self.engine.has_sink() && sink().is_some()
    }

    /// To undo the transaction is to put `old` back under `key`.
    pub(super) fn undo_by_restoring(&mut self, key: &Key, old: Option<&Slot>) {
        let Some(slot) = old else {
            return self.undo_by(key, [Change::Remove(RemovalCause::Deleted)]);
        };
        let pinned = Change::Pinned(slot.class().is_pinned());
        self.undo_by(key, [pinned, Change::Put(slot.entry().clone())]);
    }

    /// The changes are applied last first.
    #[inline(never)]
    pub(super) fn undo_by(&mut self, key: &Key, changes: impl IntoIterator<Item = Change>) {
        let (db, name) = (key.db, Bytes::from(key.name));
        let effect = |change| Effect::Key {
            db,
            key: name.clone(),
            change,
        };
        let undo = &mut self.journal().record.undo;
        undo.extend(changes.into_iter().map(effect));
    }

    /// Comes before the first write, and before any savepoint.
    #[inline]
    pub(super) fn prepare_for_full_disk(&mut self) {
        if self.engine.flags.is(Flag::DiskFull) {
            self.restrict_to_removals();
        }
    }

    #[cold]
    fn restrict_to_removals(&mut self) {
        let (refusal, journal) = (self.engine.flags.check_has_room().err(), self.journal());
        if journal.intent == Intent::Reading && journal.old_values.is_none() {
            let restriction = refusal.map(|error| Box::new((self.bare_savepoint(), error)));
            self.journal().only_removals = restriction;
        }
    }

    /// Fails if the disk is full, and the transaction has done more than remove.
    pub(in crate::engine) fn check_only_removes(&self) -> Result<()> {
        let (Some(journal), Some(encoding)) = (&self.journal, self.engine.encoding()) else {
            return Ok(());
        };
        match &journal.only_removals {
            Some(it) if !(encoding.only_removes)(&journal.record.bytes) => Err(it.1.clone()),
            _ => Ok(()),
        }
    }
}

/// Ends a transaction that began to write on a full disk, by keeping it or rolling it back.
#[cold]
pub(super) fn keep_if_only_removals<'e>(
    shards: &mut [Locked<'e>],
    state: &mut TxnState<'e>,
) -> Result<()> {
    let outcome = state.check_only_removes();
    let Some((savepoint, _)) = state.journal().only_removals.take().map(|it| *it) else {
        return Ok(());
    };
    let lent = mem::replace(state, TxnState::new(state.engine, state.thread));
    let mut txn = Txn {
        shards,
        state: lent,
    };
    let outcome = txn.keep_or_undo(savepoint, Ok(outcome));
    *state = txn.state;
    outcome
}

impl Txn<'_, '_> {
    /// Has the present [`all_or_nothing`](Self::all_or_nothing) undone whole if the log fails it,
    /// since its result may be all that is left of some data.
    pub(crate) fn undo_all_if_not_durable(&mut self) {
        let is_logged = self.state.is_logged();
        if let Some(old_values) = self.state.old_values() {
            old_values.outlast_commit = is_logged;
        }
    }

    /// Fails if the transaction is going to be refused for a full disk.
    pub(crate) fn check_only_removes(&self) -> Result<()> {
        self.state.check_only_removes()
    }

    /// Fails if the disk is full, for a change that no rollback would undo.
    pub(crate) fn check_has_room(&self) -> Result<()> {
        let restriction = self
            .state
            .journal
            .as_ref()
            .and_then(|it| it.only_removals.as_ref());
        restriction.map_or(Ok(()), |it| Err(it.1.clone()))
    }
}

/// These come before the change that they undo.
impl KeyGuard<'_, '_> {
    /// Has the key put back as it is now if the log fails.
    #[inline]
    pub(crate) fn restore_if_not_durable(&mut self) {
        if self.state.is_logged() {
            let slot = self.position.map(|at| self.database.slot(at));
            self.state.undo_by_restoring(&self.key, slot);
        }
    }

    /// Has `len` bytes of the string, from `offset`, put back if the log fails.
    #[inline]
    pub(crate) fn restore_bytes_if_not_durable(&mut self, offset: usize, len: usize) {
        if !self.exists() {
            self.restore_if_not_durable();
        } else if self.state.is_logged() {
            let old = self.stored_text().unwrap_or_default();
            let bytes = (offset..offset + len).map(|at| old.get(at).copied().unwrap_or(0));
            let bytes = Vec::from_iter(bytes)[..].into();
            (self.state).undo_by(&self.key, [Change::Written { offset, bytes }]);
        }
    }
}

impl<T: Collection> Writer<'_, '_, T> {
    /// Has the changes that `undo` gives applied, last first, if the log fails. If the write
    /// `may_empty` the collection, that is put back whole instead, with its deadline.
    #[inline]
    pub(crate) fn undo_if_not_durable(
        &mut self,
        may_empty: bool,
        undo: impl FnOnce(&T) -> Vec<Change>,
    ) {
        if may_empty {
            self.key.restore_if_not_durable();
        } else if self.key.state.is_logged() {
            let changes = undo(self);
            self.key.state.undo_by(&self.key.key, changes);
        }
    }
}
