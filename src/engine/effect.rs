//! What a transaction changed, in a form that can be logged and applied elsewhere.
//!
//! Effects say what happened rather than what was asked: deadlines are absolute, sums are
//! computed, and expiry and eviction appear as removals. Applying them depends on no clock,
//! limit or random number.

#![cfg_attr(
    not(test),
    expect(dead_code, reason = "the only sink is the tests' mirror")
)]

use super::Engine;
use super::bytes::Bytes;
use super::clock::Millis;
use super::entry::Entry;
use super::key::Key;
use super::removal::RemovalCause;
use super::txn::{HashChange, ListChange, Scope, SetChange, Txn, Writer};
use crate::types::hash::Hash;
use crate::types::list::List;
use crate::types::object::Collection;
use crate::types::patch::Patch;
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::stream::{Stream, StreamChange, StreamId};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) enum Effect {
    Key {
        db: u8,
        key: Bytes,
        change: Change,
    },
    Flush {
        db: u8,
    },
    Swap {
        first: u8,
        second: u8,
    },
    /// A function library has this source, or is gone.
    Library {
        name: Bytes,
        source: Option<Bytes>,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum Change {
    /// The key has this value and deadline. It stays pinned if it was.
    Put(Entry),
    Remove(RemovalCause),
    Deadline(Option<Millis>),
    Pinned(bool),
    /// The key has the value and deadline of another.
    CopiedFrom {
        db: u8,
        key: Bytes,
    },
    /// The key has the value, deadline and pin of another, which is gone.
    MovedFrom {
        db: u8,
        key: Bytes,
    },
    /// The string has these bytes at this offset.
    Written {
        offset: usize,
        bytes: Bytes,
    },
    Hash(HashChange),
    /// A part of the string is replaced, perhaps by one of another length.
    Spliced(Patch),
    List(ListChange),
    Set(SetChange),
    SortedSet(super::txn::SortedSetChange),
    /// The stream has a new entry, whose names and values alternate.
    Appended(StreamId, Box<[Bytes]>),
    Stream(StreamChange),
}

impl From<ListChange> for Change {
    fn from(change: ListChange) -> Self {
        Self::List(change)
    }
}

impl From<SetChange> for Change {
    fn from(change: SetChange) -> Self {
        Self::Set(change)
    }
}

/// A position in a sink, to wait on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

/// Takes the effects of each transaction that changed something.
pub(crate) trait EffectSink: Send + Sync {
    /// Called before the transaction unlocks, so each key's changes arrive in their order.
    fn append(&self, effects: &[Effect]) -> Ticket;

    /// Called with no lock held. Returns once everything up to `ticket` is safe.
    fn wait(&self, ticket: Ticket) -> Result<()>;
}

impl Engine {
    /// Applies another engine's transaction as one transaction, expiring and evicting nothing.
    pub(crate) fn apply(&self, effects: &[Effect]) -> Result<()> {
        self.transact(Scope::Everything, |txn| {
            txn.begin_replay();
            effects.iter().try_for_each(|effect| apply(txn, effect))
        })
    }
}

fn apply(txn: &mut Txn, effect: &Effect) -> Result<()> {
    let (key, change) = match effect {
        Effect::Key { db, key, change } => (txn.key(*db, key), change),
        Effect::Swap { first, second } => {
            txn.swap(*first, *second);
            return Ok(());
        }
        Effect::Library { name, source } => {
            txn.set_library(name.clone(), source.clone());
            return Ok(());
        }
        Effect::Flush { db } => {
            txn.flush(*db);
            return Ok(());
        }
    };
    match change {
        Change::Put(entry) => txn.open(&key)?.put(entry.clone())?,
        Change::Remove(cause) => _ = txn.open(&key)?.remove_because(*cause),
        Change::Deadline(deadline) => _ = txn.open(&key)?.store_deadline(*deadline),
        Change::Pinned(pinned) => _ = txn.open(&key)?.set_pinned(*pinned),
        Change::CopiedFrom { db, key: source } => _ = txn.copy(&txn.key(*db, source), &key)?,
        Change::MovedFrom { db, key: source } => _ = txn.rename(&txn.key(*db, source), &key)?,
        Change::Written { offset, bytes } => _ = txn.open(&key)?.write_text(*offset, bytes)?,
        Change::List(change) => existing::<List>(txn, &key)?.apply(change),
        Change::Hash(change) => existing::<Hash>(txn, &key)?.apply(change),
        Change::Spliced(patch) => txn.open(&key)?.patch_text(std::slice::from_ref(patch))?,
        Change::Set(change) => existing::<Set>(txn, &key)?.apply(change),
        Change::SortedSet(change) => existing::<SortedSet>(txn, &key)?.apply(change),
        Change::Appended(id, fields) => existing::<Stream>(txn, &key)?.append_again(*id, fields),
        Change::Stream(change) => _ = existing::<Stream>(txn, &key)?.change(change.clone()),
    }
    Ok(())
}

fn existing<'g, 'e, T: Collection>(
    txn: &'g mut Txn<'_, 'e>,
    key: &Key<'g>,
) -> Result<Writer<'g, 'e, T>> {
    txn.write(key)?.ok_or(Error::NoSuchKey)
}
