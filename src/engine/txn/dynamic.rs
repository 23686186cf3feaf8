//! Transactions that learn their keys as they go, as scripts do.
//!
//! One locks each shard when it first needs it and keeps it to the end, so it is as isolated as
//! if it had locked them all. Locking out of order cannot deadlock, because it holds the engine's
//! gate alone, and nobody else waits for a second shard without passing the gate.

#![cfg_attr(
    not(feature = "lua"),
    expect(dead_code, reason = "only scripts use it")
)]

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::journal::TxnState;
use super::serve::is_closed_under_links;
use super::{Scope, Txn};
use crate::Result;
use crate::engine::Engine;
use crate::engine::shard::{LockList, Locked};
use crate::engine::store::Key;

pub(crate) struct DynamicTxn<'r, 'e> {
    shards: Held<'r, 'e>,
    state: &'r mut TxnState<'e>,
}

enum Held<'r, 'e> {
    All(&'r mut [Locked<'e>]),
    SoFar(&'r mut LockList<'e>),
}

impl Engine {
    /// Runs `body` in a transaction that starts with `keys` and may reach any other. No other
    /// such transaction runs meanwhile, nor one over everything.
    pub(crate) fn transact_dynamic<R>(
        &self,
        keys: &[Key],
        body: impl FnOnce(&mut DynamicTxn) -> R,
    ) -> Result<R> {
        self.expire_before_refusing();
        let entered = self.enter()?;
        let gate = self.shards.gate.write();
        let (mut shards, mut state) = (LockList::new(), TxnState::new(self, entered.thread()));
        self.widen(&mut shards, Scope::Keys(keys));
        if shards.is_empty() {
            self.widen(&mut shards, Scope::Shard(0));
        }
        let mut dynamic = DynamicTxn {
            shards: Held::SoFar(&mut shards),
            state: &mut state,
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut dynamic)));
        // Serving waiters may take more shards, and it is too late to unlock and start again.
        if !is_closed_under_links(&shards) {
            self.widen(&mut shards, Scope::Everything);
        }
        drop((gate, entered));

        // It ends as any other transaction does.
        self.run(
            || shards,
            keys,
            |txn| {
                txn.state = state;
                Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
            },
        )
    }

    fn widen<'e>(&'e self, held: &mut LockList<'e>, scope: Scope) {
        let mut add = |shard| {
            if let Err(at) = held.binary_search_by_key(&shard, |(number, _)| *number) {
                held.insert(at, self.shards.lock(shard));
            }
        };
        match scope {
            Scope::Keys(keys) => keys.iter().for_each(|key| add(key.address.shard)),
            Scope::Shard(shard) => add(shard),
            Scope::Everything => self.shards.numbers().for_each(add),
        }
    }
}

impl<'e> Txn<'_, 'e> {
    /// This transaction, which is over everything, as one that has nothing left to lock.
    pub(crate) fn as_dynamic(&mut self) -> DynamicTxn<'_, 'e> {
        debug_assert_eq!(self.shards.len(), self.state.engine.shards.len());
        DynamicTxn {
            shards: Held::All(self.shards),
            state: &mut self.state,
        }
    }
}

impl DynamicTxn<'_, '_> {
    /// Locks `scope` as well, and runs the next step of the transaction.
    pub(crate) fn step<R>(&mut self, scope: Scope, step: impl FnOnce(&mut Txn) -> R) -> R {
        let TxnState { engine, thread, .. } = *self.state;
        let shards = match &mut self.shards {
            Held::All(shards) => shards,
            Held::SoFar(shards) => {
                engine.widen(shards, scope);
                &mut shards[..]
            }
        };
        let state = mem::replace(self.state, TxnState::new(engine, thread));
        let mut txn = Txn { shards, state };
        let outcome = catch_unwind(AssertUnwindSafe(|| step(&mut txn)));
        *self.state = txn.state;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// As [`Txn::all_or_nothing`].
    pub(crate) fn all_or_nothing<R, E>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<R, E>,
    ) -> Result<R, E> {
        let savepoint = self.step(Scope::NOTHING, |txn| txn.savepoint());
        let outcome = catch_unwind(AssertUnwindSafe(|| body(self)));
        self.step(Scope::NOTHING, |txn| txn.keep_or_undo(savepoint, outcome))
    }

    /// The bytes that the transaction has added to its keys, or holds until it commits.
    pub(crate) fn growth(&self) -> i64 {
        let journal = self.state.journal.as_ref();
        let held = journal.map_or(0, |it| it.held_bytes.saturating_add(it.garbage.bytes));
        // The record repeats what was added, and grows with each overwrite too.
        let recorded = journal.map_or(0, |it| it.record.bytes.len());
        let added = self.state.growth.bytes + held as i64;
        if recorded == 0 {
            added
        } else {
            added.max(recorded as i64)
        }
    }
}
