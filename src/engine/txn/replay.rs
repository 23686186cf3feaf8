//! Applying effects that were decided elsewhere: by a primary, or before a restart.

use std::hint;

use smallvec::SmallVec;

use super::{KeyGuard, Scope, Txn, Writer};
use crate::engine::Engine;
use crate::engine::effect::{Change, Effect};
use crate::engine::pubsub::Event;
use crate::engine::store::Key;
use crate::engine::time::Millis;
use crate::types::hash::Hash;
use crate::types::list::List;
use crate::types::object::Collection;
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::stream::Stream;
use crate::{Error, Result};

/// So many keys wait for memory together.
const READ_AHEAD: usize = 32;

const LEFT_EMPTY: Error = Error::InvalidArgument("a collection is left empty");

/// Consecutive effects. Most put a string, and those need no allocation to be applied.
pub(crate) enum Run<'a> {
    Strings(Vec<StringPut<'a>>),
    Effects(Vec<Effect>),
}

pub(crate) struct StringPut<'a> {
    pub(crate) db: u8,
    pub(crate) key: &'a [u8],
    pub(crate) text: &'a [u8],
    pub(crate) deadline: Option<Millis>,
}

impl Engine {
    /// Applies another engine's transaction as one transaction, expiring and evicting nothing.
    pub(crate) fn apply(&self, effects: &[Effect]) -> Result<()> {
        self.transact(Scope::Everything, |txn| {
            txn.state.begin_replay();
            apply_all(txn, effects)
        })
    }
}

impl Txn<'_, '_> {
    /// Runs `changes` as a replay. The waiters that it serves see the present, as readers do.
    pub(in crate::engine) fn replay<R>(&mut self, changes: impl FnOnce(&mut Self) -> R) -> R {
        self.state.begin_replay();
        let outcome = changes(self);
        self.state.end_replay();
        outcome
    }

    pub(in crate::engine) fn apply_runs(&mut self, runs: &[Run]) -> Result<()> {
        runs.iter().try_for_each(|run| match run {
            Run::Strings(puts) => puts
                .chunks(READ_AHEAD)
                .try_for_each(|it| self.put_strings(it)),
            Run::Effects(effects) => apply_all(self, effects),
        })
    }

    fn put_strings(&mut self, puts: &[StringPut]) -> Result<()> {
        let keys = puts.iter().map(|put| self.key(put.db, put.key));
        let keys: SmallVec<[Key; READ_AHEAD]> = keys.collect();
        self.prefetch(&keys);
        // The entries, too, are fetched side by side.
        for key in &keys {
            let database = self.shard(key.address.shard).databases.get(key.db);
            hint::black_box(database.and_then(|it| it.find(key)).is_some());
        }
        for (key, put) in keys.iter().zip(puts) {
            (self.open(key)?).set_text(put.text, put.deadline, Event::string("set"))?;
        }
        Ok(())
    }
}

/// Applies effects up to the first that does not fit, and leaves every invariant whole.
///
/// An operation may empty a collection, but then it refills or removes it before anything else.
pub(in crate::engine) fn apply_all(txn: &mut Txn, effects: &[Effect]) -> Result<()> {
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

fn prefetch<'a>(txn: &Txn, effects: impl Iterator<Item = &'a Effect>) {
    let keys = effects.filter_map(|effect| match effect {
        Effect::Key { db, key, .. } => Some(txn.key(*db, key)),
        _ => None,
    });
    let keys: SmallVec<[Key; READ_AHEAD]> = keys.collect();
    txn.prefetch(&keys);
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
