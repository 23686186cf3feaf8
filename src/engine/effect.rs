//! What a transaction changed, in a form that can be logged and applied elsewhere.
//!
//! Effects say what happened rather than what was asked: deadlines are absolute, sums are
//! computed, and expiry and eviction appear as removals. Applying them depends on no clock,
//! limit or random number.

use std::ops::Range;

use super::store::{Bytes, Entry, Key};
use super::time::Millis;
use crate::types::list::End;
use crate::types::object::Kind;
use crate::types::patch::Patch;
use crate::types::stream::{GroupChange, StreamChange, StreamId};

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

impl Effect {
    pub(crate) fn may_follow_emptying(&self, emptied: &Key) -> bool {
        use Change::{Hash, List, Remove, Set, SortedSet};
        matches!(
            self,
            Self::Key { db, key, change: Remove(_) | List(_) | Hash(_) | Set(_) | SortedSet(_) }
                if *db == emptied.db && key == emptied.name
        )
    }

    /// Whether it only takes keys, elements or libraries away.
    pub(crate) fn only_removes(&self) -> bool {
        use GroupChange::{Acknowledge, RemoveConsumer};
        use StreamChange::{Delete, DestroyGroup, Group, Metadata, Trim};
        match self {
            Self::Key { change, .. } => matches!(
                change,
                Change::Remove(_)
                    | Change::List(ListChange::Discard(..) | ListChange::RemoveMatching(..))
                    | Change::Hash(HashChange::Remove(_) | HashChange::Expire(_))
                    | Change::Set(SetChange::Remove(_))
                    | Change::SortedSet(SortedSetChange::Remove(_))
                    | Change::SortedSet(SortedSetChange::RemoveRanks(_))
                    | Change::Stream(Delete(_) | Trim(_) | Metadata(_) | DestroyGroup(_))
                    | Change::Stream(Group(_, Acknowledge(_) | RemoveConsumer(_)))
            ),
            Self::Flush { .. } => true,
            Self::Swap { .. } => false,
            Self::Library { source, .. } => source.is_none(),
        }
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

#[derive(Debug, Clone)]
pub(crate) enum HashChange {
    /// The hash is a table, which has changed its order.
    Unpack,
    /// The field has this value and no deadline.
    Insert(Bytes, Bytes),
    /// The field has this value, and keeps any deadline.
    Update(Bytes, Bytes),
    Deadline(Bytes, Option<Millis>),
    Remove(Bytes),
    /// The field outlived its deadline.
    Expire(Bytes),
}

#[derive(Debug, Clone)]
pub(crate) enum ListChange {
    Push(End, Bytes),
    /// This many elements are gone from this end.
    Discard(End, usize),
    Set(usize, Bytes),
    Insert(usize, Bytes),
    /// This many copies of the element are gone, those nearest to this end.
    RemoveMatching(Bytes, End, usize),
}

#[derive(Debug, Clone)]
pub(crate) enum SetChange {
    Insert(Bytes),
    Remove(Bytes),
    /// The set is a hash table, which has changed its order.
    Unpack,
}

#[derive(Debug, Clone)]
pub(crate) enum SortedSetChange {
    Insert(Bytes, f64),
    Remove(Bytes),
    RemoveRanks(Range<usize>),
    /// The set took its large form, which keeps the sign of a zero.
    Unpack,
}

/// How effects become bytes, which a higher layer knows.
pub(crate) struct Encoding {
    pub(crate) effect: fn(&Effect, &mut Vec<u8>),
    /// The effect that puts an entry into a database, without sharing the entry.
    pub(crate) put: fn(u8, &Entry, &mut Vec<u8>),
    /// Whether each effect in these bytes [only removes](Effect::only_removes).
    pub(crate) only_removes: fn(&[u8]) -> bool,
}

/// A transaction's effects. They are encoded as they happen, into a buffer that the thread reuses.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) effects: usize,
    /// Empty if whoever takes the record only counts.
    pub(crate) bytes: Vec<u8>,
    /// The effects themselves, while there is a tracker.
    pub(super) tracked: Vec<Effect>,
    /// What undoes it, last first, if it hands data out. The sink takes these.
    pub(crate) undo: Vec<Effect>,
}

/// How far a record had got.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bookmark {
    effects: usize,
    len: usize,
    tracked: usize,
    pub(super) undo: usize,
}

impl Record {
    pub(super) fn bookmark(&self) -> Bookmark {
        Bookmark {
            effects: self.effects,
            len: self.bytes.len(),
            tracked: self.tracked.len(),
            undo: self.undo.len(),
        }
    }

    #[inline]
    pub(super) fn rewind(&mut self, to: Bookmark) {
        self.effects = to.effects;
        self.bytes.truncate(to.len);
        self.tracked.truncate(to.tracked);
        self.undo.truncate(to.undo);
    }
}

/// A position in a sink, to wait on. The default is before everything, and needs no waiting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    pub(crate) const NONE: Self = Self(0);
}

/// Why a value left the keyspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalCause {
    /// Its deadline passed.
    Expired,
    /// The eviction policy gave it up to keep within a limit.
    Evicted,
    /// A call deleted it.
    Deleted,
    /// A call such as `set` or `rename` put another value under its key. Changing a value, as
    /// `incr` and `append` do, is not a removal.
    Replaced,
    /// Its database was flushed.
    Flushed,
}

/// A value that has left the keyspace; see [`Builder::on_removal`](crate::Builder::on_removal).
#[derive(Debug, Clone)]
pub struct Removal {
    pub(super) db: u8,
    pub(super) entry: Entry,
    pub(super) cause: RemovalCause,
}

impl Removal {
    /// The number of the database that held the key.
    pub fn database(&self) -> usize {
        self.db.into()
    }

    /// The key.
    pub fn key(&self) -> &[u8] {
        self.entry.key()
    }

    /// The type of the value.
    pub fn kind(&self) -> Kind {
        self.entry.kind()
    }

    /// The value, if it was a string.
    pub fn value(&self) -> Option<&[u8]> {
        self.entry.text()
    }

    pub(crate) fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Why it left.
    pub fn cause(&self) -> RemovalCause {
        self.cause
    }
}
