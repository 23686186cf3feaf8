//! Operations on keys of any type.

use super::members::Page;
use crate::engine::{Bytes, Cursor, Entry, Event, Key, Txn};
use crate::types::glob::Glob;
use crate::types::object::Kind;
use crate::{Error, Result};

/// What to do when the destination of a rename or a copy exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfTaken {
    Replace,
    Skip,
}

/// Which keys a listing includes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Filter {
    pub(crate) pattern: Option<Glob>,
    pub(crate) kind: Option<Kind>,
}

impl Filter {
    pub(crate) fn matching(pattern: &[u8]) -> Result<Self> {
        Ok(Self {
            pattern: Some(Glob::new(pattern)?),
            kind: None,
        })
    }

    /// The entry's key, if it passes.
    pub(crate) fn key_of(&self, entry: &Entry) -> Option<Bytes> {
        let matches = |pattern: &Glob| pattern.matches(entry.key());
        let passes = self.kind.is_none_or(|kind| kind == entry.kind())
            && self.pattern.as_ref().is_none_or(matches);
        passes.then(|| entry.key().into())
    }
}

/// Deletes the keys and returns how many existed.
pub(crate) fn del(txn: &mut Txn, keys: &[Key]) -> Result<usize> {
    keys.iter()
        .map(|key| Ok(usize::from(txn.open(key)?.remove())))
        .sum()
}

/// Moves `from`, which must exist, to `to`. Returns whether it moved.
pub(crate) fn rename(txn: &mut Txn, from: &Key, to: &Key, if_taken: IfTaken) -> Result<bool> {
    // A rename that is sure to go ahead finds out for itself whether `from` exists.
    if from == to || if_taken == IfTaken::Skip {
        if !txn.open(from)?.exists() {
            return Err(Error::NoSuchKey);
        } else if txn.open(to)?.exists() {
            return Ok(false);
        }
    }
    let overwrite = txn.rename(from, to)?;
    let [left, arrived] = if from.db == to.db {
        ["rename_from", "rename_to"]
    } else {
        ["move_from", "move_to"]
    };
    txn.notify(from, Event::generic(left));
    txn.notify(to, Event::generic(arrived));
    txn.notify_overwrite(to, overwrite);
    Ok(true)
}

/// Copies `from` to `to`, and returns whether it did.
pub(crate) fn copy(txn: &mut Txn, from: &Key, to: &Key, if_taken: IfTaken) -> Result<bool> {
    if from == to {
        return Err(Error::SameKey);
    }
    if !txn.view(from)?.exists() || (if_taken == IfTaken::Skip && txn.open(to)?.exists()) {
        return Ok(false);
    }
    let overwrite = txn.copy(from, to)?;
    txn.notify(to, Event::generic("copy_to"));
    txn.notify_overwrite(to, overwrite);
    Ok(true)
}

/// Moves the key to another database, unless it exists there. Returns whether it moved.
pub(crate) fn move_to(txn: &mut Txn, key: &Key, db: u8) -> Result<bool> {
    if db == key.db {
        return Err(Error::SameKey);
    }
    Ok(txn.open(key)?.exists() && rename(txn, key, &key.in_database(db), IfTaken::Skip)?)
}

/// Counts a use of each key, and returns how many exist.
pub(crate) fn touch(txn: &mut Txn, keys: &[Key]) -> Result<usize> {
    let touch = |key| {
        let key = txn.view(key)?;
        key.touch();
        Ok(usize::from(key.exists()))
    };
    keys.iter().map(touch).sum()
}

/// Pins or unpins the key, and returns whether it exists.
pub(crate) fn pin(txn: &mut Txn, key: &Key, pinned: bool) -> Result<bool> {
    let mut key = txn.open(key)?;
    key.set_pinned(pinned);
    Ok(key.exists())
}

pub(crate) fn keys(txn: &mut Txn, db: u8, filter: &Filter) -> Vec<Bytes> {
    txn.entries(db)
        .filter_map(|entry| filter.key_of(entry))
        .collect()
}

/// Looks at about `count` keys from `cursor` on, and returns those that pass.
pub(crate) fn scan(
    txn: &mut Txn,
    db: u8,
    cursor: u64,
    count: usize,
    filter: &Filter,
) -> Page<Bytes> {
    let mut items = Vec::new();
    let visit = |entry: &Entry| items.extend(filter.key_of(entry));
    let next = Cursor::from_number(cursor).and_then(|from| txn.scan(db, from, count, visit));
    Page {
        cursor: next.map_or(0, Cursor::number),
        items,
    }
}

pub(crate) fn random(txn: &mut Txn, db: u8) -> Option<Bytes> {
    txn.random_entry(db).map(|entry| entry.key().into())
}
