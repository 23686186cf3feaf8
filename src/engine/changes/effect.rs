//! What a transaction changed, in a form that can be logged and applied elsewhere.
//!
//! Effects say what happened rather than what was asked: deadlines are absolute, sums are
//! computed, and expiry and eviction appear as removals. Applying them depends on no clock,
//! limit or random number.

use smallvec::SmallVec;

use super::removal::RemovalCause;
use crate::engine::Engine;
use crate::engine::store::{Bytes, Entry, Key};
use crate::engine::time::Millis;
use crate::engine::txn::{
    HashChange, KeyGuard, ListChange, Scope, SetChange, SortedSetChange, Txn, Writer,
};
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
    SortedSet(SortedSetChange),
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

impl Engine {
    /// Applies another engine's transaction as one transaction, expiring and evicting nothing.
    pub(crate) fn apply(&self, effects: &[Effect]) -> Result<()> {
        self.transact(Scope::Everything, |txn| {
            txn.begin_replay();
            apply_all(txn, effects)
        })
    }
}

/// Applies effects up to the first that does not fit, and leaves every invariant whole.
///
/// An operation may empty a collection, but then it refills or removes it before anything else.
pub(crate) fn apply_all(txn: &mut Txn, effects: &[Effect]) -> Result<()> {
    let mut emptied: Option<Key> = None;
    let outcome = effects.iter().enumerate().try_for_each(|(index, effect)| {
        if index % READ_AHEAD == 0 && effects.len() > 1 {
            prefetch(txn, effects[index..].iter().take(READ_AHEAD));
        }
        if emptied.is_some_and(|key| !effect.may_follow_emptying(&key)) {
            return Err(LEFT_EMPTY);
        }
        emptied = apply(txn, effect)?;
        Ok(())
    });
    let Some(key) = emptied else { return outcome };
    txn.open(&key)?.remove();
    outcome.and(Err(LEFT_EMPTY))
}

const READ_AHEAD: usize = 32;

fn prefetch<'a>(txn: &Txn, effects: impl Iterator<Item = &'a Effect>) {
    let keys = effects.filter_map(|effect| match effect {
        Effect::Key { db, key, .. } => Some(txn.key(*db, key)),
        _ => None,
    });
    let keys: SmallVec<[Key; READ_AHEAD]> = keys.collect();
    txn.prefetch(&keys);
}

const LEFT_EMPTY: Error = Error::InvalidArgument("a collection is left empty");

impl Effect {
    pub(crate) fn may_follow_emptying(&self, emptied: &Key) -> bool {
        use Change::{Hash, List, Remove, Set, SortedSet};
        matches!(
            self,
            Self::Key { db, key, change: Remove(_) | List(_) | Hash(_) | Set(_) | SortedSet(_) }
                if *db == emptied.db && key == emptied.name
        )
    }
}

/// Returns the key if its collection is now empty. An effect that fails empties nothing.
fn apply<'a>(txn: &mut Txn, effect: &'a Effect) -> Result<Option<Key<'a>>> {
    match effect {
        Effect::Key { db, key, change } => {
            let key = txn.key(*db, key);
            return Ok(apply_change(txn, &key, change)?.then_some(key));
        }
        Effect::Swap { first, second } => txn.swap(*first, *second)?,
        Effect::Library { name, source } => txn.set_library(name.clone(), source.clone())?,
        Effect::Flush { db } => txn.flush(*db)?,
    }
    Ok(None)
}

/// Returns whether the key's collection is now empty. Removing what is not there is no error.
fn apply_change(txn: &mut Txn, key: &Key, change: &Change) -> Result<bool> {
    match change {
        Change::Put(entry) => txn.open(key)?.put(entry.clone())?,
        Change::Remove(cause) => _ = txn.open(key)?.remove_because(*cause),
        Change::Deadline(deadline) => _ = existing(txn, key)?.store_deadline(*deadline),
        Change::Pinned(pinned) => _ = existing(txn, key)?.set_pinned(*pinned),
        Change::CopiedFrom { db, key: source } => _ = txn.copy(&txn.key(*db, source), key)?,
        Change::MovedFrom { db, key: source } => _ = txn.rename(&txn.key(*db, source), key)?,
        Change::Written { offset, bytes } => _ = txn.open(key)?.write_text(*offset, bytes)?,
        Change::Spliced(patch) => txn.open(key)?.apply_patch(patch)?,
        Change::List(change) => return edit::<List>(txn, key, |it| it.apply(change)),
        Change::Hash(change) => return edit::<Hash>(txn, key, |it| it.apply(change)),
        Change::Set(change) => return edit::<Set>(txn, key, |it| it.apply(change)),
        Change::SortedSet(change) => return edit::<SortedSet>(txn, key, |it| it.apply(change)),
        Change::Appended(id, fields) => {
            return edit::<Stream>(txn, key, |it| it.append_again(*id, fields));
        }
        Change::Stream(change) => return edit::<Stream>(txn, key, |it| it.apply(change)),
    }
    Ok(false)
}

fn existing<'g, 'e>(txn: &'g mut Txn<'_, 'e>, key: &Key<'g>) -> Result<KeyGuard<'g, 'e>> {
    Some(txn.open(key)?)
        .filter(KeyGuard::exists)
        .ok_or(Error::NoSuchKey)
}

/// Changes a collection that exists, and returns whether it is now empty.
fn edit<T: Collection>(
    txn: &mut Txn,
    key: &Key,
    change: impl FnOnce(&mut Writer<T>) -> Result<()>,
) -> Result<bool> {
    let mut collection = txn.write::<T>(key)?.ok_or(Error::NoSuchKey)?;
    change(&mut collection)?;
    Ok(collection.is_spent())
}
