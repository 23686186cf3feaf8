//! Streams: adding, reading and removing entries, and consuming them in groups.

pub(crate) mod add;
pub(crate) mod blocking;
pub(crate) mod claim;
pub(crate) mod group;
pub(crate) mod info;
pub(crate) mod read;
pub(crate) mod remove;

use std::time::Duration;

use crate::engine::{Bytes, Change, Key, Txn, View, Writer};
use crate::types::stream::{Fields, Group, GroupChange, Name, Stream, StreamChange, StreamId};
use crate::{Error, Result};

type StreamWriter<'g, 'e> = Writer<'g, 'e, Stream>;

/// An entry of a stream.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamEntry {
    /// Its place in the stream.
    pub id: StreamId,
    /// Its names and values, as they were added.
    pub fields: Vec<(Bytes, Bytes)>,
}

impl StreamEntry {
    pub(crate) fn new((id, fields): (StreamId, Fields)) -> Self {
        let fields = fields.map(|(name, value)| (name.into(), value.into()));
        Self {
            id,
            fields: super::collect_sized(fields.len(), fields),
        }
    }

    /// The value of the first field with this name.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Bytes> {
        let (_, value) = self.fields.iter().find(|(it, _)| **it == *name.as_ref())?;
        Some(value)
    }

    /// Stands for an entry of which only the ID is wanted, or left.
    fn bare(id: StreamId) -> Self {
        Self {
            id,
            fields: Vec::new(),
        }
    }
}

/// Whether there is a stream at the key. It counts as neither a hit nor a miss.
pub(crate) fn exists(txn: &mut Txn, key: &Key) -> Result<bool> {
    Ok(txn.peek(key)?.get::<Stream>()?.is_some())
}

pub(crate) fn has_group(txn: &mut Txn, key: &Key, group: &[u8]) -> Result<bool> {
    reads_group(txn.peek(key)?, group)
}

/// Like [`has_group`], for a lookup that counts as a hit or a miss.
pub(crate) fn reads_group(key: View, group: &[u8]) -> Result<bool> {
    Ok(key
        .get::<Stream>()?
        .is_some_and(|it| it.group(group).is_some()))
}

/// A stream that is open for writing, and one of its groups.
struct GroupWriter<'g, 'e> {
    stream: StreamWriter<'g, 'e>,
    name: Name,
}

impl GroupWriter<'_, '_> {
    fn group(&self) -> &Group {
        let found = self.stream.group(&self.name);
        found.expect("the group was found on opening").1
    }

    fn change(&mut self, change: GroupChange) -> bool {
        self.stream.change_group(&self.name, change)
    }

    /// [`change`](Self::change) as part of a delivery, which is undone if the log fails.
    fn deliver(&mut self, change: GroupChange) -> bool {
        let Self { stream, name } = self;
        stream.undo_if_not_durable(false, |stream| {
            let undo = stream.group(name).and_then(|(_, group)| match change {
                GroupChange::Progress(_) => Some(GroupChange::Progress(group.progress)),
                GroupChange::Pending(id, _) | GroupChange::Acknowledge(id) => {
                    let before = group
                        .pending(id)
                        .map(|it| GroupChange::Pending(id, it.clone()));
                    Some(before.unwrap_or(GroupChange::Acknowledge(id)))
                }
                GroupChange::Consumer(..) | GroupChange::RemoveConsumer(_) => None,
            });
            Vec::from_iter(undo.map(|it| Change::Stream(StreamChange::Group(name.clone(), it))))
        });
        self.change(change)
    }
}

fn try_open_group<'g, 'e>(
    txn: &'g mut Txn<'_, 'e>,
    key: &Key<'g>,
    group: &[u8],
) -> Result<Option<GroupWriter<'g, 'e>>> {
    Ok(txn.write::<Stream>(key)?.and_then(|stream| {
        let name = stream.group(group)?.0.clone();
        Some(GroupWriter { stream, name })
    }))
}

fn open_group<'g, 'e>(
    txn: &'g mut Txn<'_, 'e>,
    key: &Key<'g>,
    group: &[u8],
) -> Result<GroupWriter<'g, 'e>> {
    try_open_group(txn, key, group)?.ok_or(Error::NoSuchGroup)
}

fn whole_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
