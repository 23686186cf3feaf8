//! What a transaction changed, in a form that can be logged and applied elsewhere.
//!
//! Effects say what happened rather than what was asked: deadlines are absolute, sums are
//! computed, and expiry and eviction appear as removals. Applying them depends on no clock,
//! limit or random number.

use super::removal::RemovalCause;
use crate::engine::store::{Bytes, Entry, Key};
use crate::engine::time::Millis;
use crate::engine::txn::{HashChange, ListChange, SetChange, SortedSetChange};
use crate::types::patch::Patch;
use crate::types::stream::{StreamChange, StreamId};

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

impl Effect {
    pub(crate) fn may_follow_emptying(&self, emptied: &Key) -> bool {
        use Change::{Hash, List, Remove, Set, SortedSet};
        matches!(
            self,
            Self::Key { db, key, change: Remove(_) | List(_) | Hash(_) | Set(_) | SortedSet(_) }
                if *db == emptied.db && key == emptied.name
        )
    }

    /// The single keys that it changes, with their databases.
    pub(crate) fn changed_keys(&self) -> impl Iterator<Item = (u8, &[u8])> {
        let keys = match self {
            Self::Key { db, key, change } => match change {
                Change::MovedFrom { db: from, key: old } => [Some((*db, key)), Some((*from, old))],
                _ => [Some((*db, key)), None],
            },
            _ => [None, None],
        };
        keys.into_iter().flatten().map(|(db, key)| (db, &**key))
    }
}
