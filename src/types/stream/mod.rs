//! A log of entries in the order of their IDs, with the groups that consume it.
//!
//! Unlike other collections, a stream that loses its last entry is still there: it keeps its last
//! ID and its groups. Apart from appending, it changes only by a [`StreamChange`].

mod block;
mod entries;
mod group;
mod id;
mod receipts;
#[cfg(test)]
mod tests;

use std::ops::{Deref, RangeInclusive};

pub(crate) use block::{Block, BlockHeader, BlockLimits, Fields, MAX_BLOCK_BYTES};
pub(crate) use group::{Activity, Consumer, Group, GroupChange, Pending, Progress};
pub use id::StreamId;
pub(crate) use receipts::Retention;

use super::ordered_map::OrderedMap;
use crate::heap::Arc;
use entries::Entries;
use group::replace;
use receipts::Receipts;

/// The name of a group, a consumer, a producer or a message.
pub(crate) type Name = Arc<[u8]>;

/// It reads as empty until its first change creates it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stream(Option<Arc<Contents>>);

const _: () = assert!(size_of::<Stream>() <= 24);

#[derive(Clone, Debug)]
pub(crate) struct Contents {
    pub(crate) entries: Entries,
    pub(crate) metadata: Metadata,
    pub(crate) receipts: Receipts,
    groups: OrderedMap<Name, Group>,
}

/// What a stream remembers of entries that may be gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Metadata {
    pub(crate) last_id: StreamId,
    pub(crate) entries_added: u64,
    /// The greatest ID that was deleted by name, or `0-0`. Trimming does not count.
    pub(crate) max_deleted_id: StreamId,
}

#[derive(Clone, Debug)]
pub(crate) enum StreamChange {
    Delete(StreamId),
    /// The entries with these IDs are gone, as are the emptied blocks that end among them.
    Trim(RangeInclusive<StreamId>),
    Metadata(Metadata),
    CreateGroup(Name, Progress),
    DestroyGroup(Name),
    Group(Name, GroupChange),
    Retention(Retention),
    Receipt {
        producer: Name,
        message: Name,
        id: StreamId,
    },
    /// A message was sent again.
    Duplicate,
    /// The receipts that are too old at this time are gone.
    ExpireReceipts(i64),
}

/// Counters stop here, since Redis replies with them as signed integers.
pub(crate) const MAX_COUNT: u64 = i64::MAX as u64;

static EMPTY: Contents = Contents {
    entries: Entries::NONE,
    metadata: Metadata {
        last_id: StreamId::MIN,
        entries_added: 0,
        max_deleted_id: StreamId::MIN,
    },
    receipts: Receipts::NONE,
    groups: OrderedMap::EMPTY,
};

impl Stream {
    pub(crate) fn is_uncreated(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn encoding(&self) -> &'static str {
        "stream"
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |it| {
            let parts = it.entries.heap_bytes() + it.receipts.heap_bytes() + it.groups.heap_bytes();
            Arc::<Contents>::BLOCK_SIZE + parts
        })
    }

    pub(crate) fn relocate(&mut self) {
        if let Some(contents) = self.0.as_mut().and_then(|it| it.relocate_block()) {
            contents.entries.relocate();
            contents.receipts.relocate();
            contents.groups.relocate();
        }
    }

    /// Adds an entry whose ID is above the last. `fields` alternates names and values.
    #[inline]
    pub(crate) fn append(&mut self, id: StreamId, fields: &[&[u8]], limits: BlockLimits) {
        let Contents {
            entries, metadata, ..
        } = self.create();
        entries.append(id, fields, limits);
        metadata.last_id = id;
        metadata.entries_added = MAX_COUNT.min(metadata.entries_added + 1);
    }

    /// Adds a whole block after all others. The metadata must be set afterwards.
    pub(crate) fn push_block(&mut self, block: Block) -> Result<(), &'static str> {
        self.create().entries.push_block(block)
    }

    /// Sets how many receipts and duplicates there have been, once the receipts are in.
    pub(crate) fn set_receipt_counts(
        &mut self,
        added: u64,
        duplicates: u64,
    ) -> Result<(), &'static str> {
        let receipts = &mut self.create().receipts;
        if added < receipts.added {
            return Err("a stream has more receipts than it has had");
        }
        (receipts.added, receipts.duplicates) = (added, duplicates);
        Ok(())
    }

    /// Says what is wrong with a change that may have been made for another stream.
    pub(crate) fn check(&self, change: &StreamChange) -> Result<(), &'static str> {
        match change {
            StreamChange::Trim(ids) if ids.is_empty() => Err("a range of IDs runs backwards"),
            StreamChange::Metadata(new)
                if self.entries.last().is_some_and(|(id, _)| new.last_id < id) =>
            {
                Err("a stream's last ID is below an entry's")
            }
            StreamChange::CreateGroup(name, _) if self.group(name).is_some() => {
                Err("a stream has a group twice")
            }
            StreamChange::Group(name, change) => {
                let (_, group) = self.group(name).ok_or("the stream has no such group")?;
                group.check(change)
            }
            StreamChange::Receipt {
                producer, message, ..
            } if self.receipts.get(producer, message).is_some() => {
                Err("a message has two receipts")
            }
            _ => Ok(()),
        }
    }

    /// Returns whether anything changed.
    pub(crate) fn apply(&mut self, change: &StreamChange) -> bool {
        let Contents {
            entries,
            metadata,
            receipts,
            groups,
        } = self.create();
        match change {
            &StreamChange::Delete(id) if entries.contains(id) => {
                entries.remove(id..=id, |_| true);
                metadata.max_deleted_id = metadata.max_deleted_id.max(id);
            }
            StreamChange::Delete(_) => return false,
            StreamChange::Trim(ids) => {
                entries.remove(ids.clone(), |block| ids.contains(block.span().end()));
            }
            StreamChange::Metadata(new) => return replace(metadata, *new),
            StreamChange::CreateGroup(name, progress) => {
                let mut group = Group::default();
                group.progress = *progress;
                groups.insert(name.clone(), group);
            }
            StreamChange::DestroyGroup(name) => return groups.remove(name).is_some(),
            StreamChange::Group(name, change) => {
                return groups.update(name, |group| group.apply(change)) == Some(true);
            }
            StreamChange::Retention(retention) => return receipts.retain(*retention),
            StreamChange::Receipt {
                producer,
                message,
                id,
            } => receipts.add(producer, message, *id),
            StreamChange::Duplicate => receipts.duplicates += 1,
            StreamChange::ExpireReceipts(now) => receipts.expire(*now),
        }
        true
    }

    #[inline]
    fn create(&mut self) -> &mut Contents {
        self.0
            .get_or_insert_with(|| Arc::new(EMPTY.clone()))
            .make_mut()
    }

    /// Panics unless every invariant holds.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        self.entries.validate();
        self.receipts.validate();
        self.groups.validate();
        self.groups().for_each(|(_, group)| group.validate());
    }
}

impl Deref for Stream {
    type Target = Contents;

    #[inline]
    fn deref(&self) -> &Contents {
        self.0.as_deref().unwrap_or(&EMPTY)
    }
}

impl Contents {
    pub(crate) fn group(&self, name: &[u8]) -> Option<(&Name, &Group)> {
        self.groups.get_key_value(name)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = (&Name, &Group)> {
        self.groups.iter()
    }

    pub(crate) fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// The ID of the first entry, or `0-0`.
    pub(crate) fn first_id(&self) -> StreamId {
        self.entries.first().map_or(StreamId::MIN, |(id, _)| id)
    }

    /// Whether some group has yet to read or to acknowledge this ID.
    pub(crate) fn is_awaited(&self, id: StreamId) -> bool {
        self.groups()
            .any(|(_, group)| group.progress.last_delivered < id || group.pending(id).is_some())
    }

    /// A group's progress once it has read these entries, which are the next.
    pub(crate) fn advance(&self, from: Progress, ids: impl Iterator<Item = StreamId>) -> Progress {
        let first = self.first_id();
        ids.fold(from, |so_far, id| Progress {
            last_delivered: id,
            entries_read: match self.trusted_count(so_far) {
                Some(read) if so_far.last_delivered >= first => Some(MAX_COUNT.min(read + 1)),
                _ => self.added_up_to(id, first),
            },
        })
    }

    /// How many entries a group has yet to read, unless deletions hide that.
    pub(crate) fn lag(&self, progress: Progress) -> Option<i64> {
        let (first, len) = (self.first_id(), self.entries.len() as i64);
        if len == 0 || progress.last_delivered.max(self.metadata.max_deleted_id) < first {
            return Some(len);
        }
        let read = (self.trusted_count(progress))
            .or_else(|| self.added_up_to(progress.last_delivered, first))?;
        Some(self.metadata.entries_added as i64 - read as i64)
    }

    /// A group's own count of what it has read, unless an entry ahead of it was deleted.
    fn trusted_count(&self, progress: Progress) -> Option<u64> {
        let deleted = self.metadata.max_deleted_id;
        let is_unbroken = deleted == StreamId::MIN || deleted < progress.last_delivered;
        progress.entries_read.filter(|_| is_unbroken)
    }

    /// How many entries had been added up to `id`, where either end of the stream tells.
    pub(crate) fn added_up_to(&self, id: StreamId, first: StreamId) -> Option<u64> {
        let Metadata {
            last_id,
            entries_added,
            max_deleted_id,
        } = self.metadata;
        if id == last_id {
            Some(entries_added)
        } else if (max_deleted_id..=first).contains(&id) && max_deleted_id < first {
            let gone = entries_added.saturating_sub(self.entries.len() as u64);
            Some(gone + u64::from(id == first))
        } else {
            None
        }
    }
}
