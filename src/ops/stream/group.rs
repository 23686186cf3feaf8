//! Creating and removing groups and consumers, and what each step of a delivery does to them.

use super::{GroupWriter, StreamEntry, open_group, try_open_group};
use crate::engine::{Event, Key, Millis, Txn};
use crate::types::stream::{
    Activity, GroupChange, MAX_COUNT, Name, Pending, Progress, Stream, StreamChange, StreamId,
};
use crate::{Error, Result};

/// Where in its stream a group stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct GroupPosition {
    after: Option<StreamId>,
    entries_read: Option<u64>,
}

impl GroupPosition {
    /// Before the first entry.
    pub const START: Self = Self::after(StreamId::MIN);
    /// After every entry so far. Redis's `$`.
    pub const END: Self = Self {
        after: None,
        entries_read: None,
    };

    /// After this ID.
    pub const fn after(id: StreamId) -> Self {
        Self {
            after: Some(id),
            entries_read: None,
        }
    }

    /// Says how many entries had been added up to here, so that the group's lag is known.
    pub const fn entries_read(self, count: u64) -> Self {
        Self {
            entries_read: Some(count),
            ..self
        }
    }

    fn within(self, stream: &Stream) -> Progress {
        Progress {
            last_delivered: self.after.unwrap_or(stream.metadata.last_id),
            entries_read: self
                .entries_read
                .map(|read| read.min(stream.metadata.entries_added)),
        }
    }
}

/// Returns whether the group is new. `creates_stream` allows the key to be missing.
pub(crate) fn create(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    position: GroupPosition,
    creates_stream: bool,
) -> Result<bool> {
    if !creates_stream && !super::exists(txn, key)? {
        return Err(Error::NoSuchKey);
    }
    if try_open_group(txn, key, group)?.is_some() {
        return Ok(false);
    }
    let mut stream = txn.grow::<Stream>(key, [group])?;
    let progress = position.within(&stream);
    stream.change(StreamChange::CreateGroup(group.into(), progress));
    stream.notify_unwatched(Event::stream("xgroup-create"));
    Ok(true)
}

pub(crate) fn set_position(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    position: GroupPosition,
) -> Result<()> {
    let mut group = open_group(txn, key, group)?;
    group.change(GroupChange::Progress(position.within(&group.stream)));
    group.stream.notify_unwatched(Event::stream("xgroup-setid"));
    Ok(())
}

/// Returns whether the group was there.
pub(crate) fn destroy(txn: &mut Txn, key: &Key, group: &[u8]) -> Result<bool> {
    let Some(GroupWriter { mut stream, name }) = try_open_group(txn, key, group)? else {
        return Ok(false);
    };
    stream.change(StreamChange::DestroyGroup(name));
    stream.notify_unwatched(Event::stream("xgroup-destroy"));
    Ok(true)
}

/// Returns whether the consumer is new.
pub(crate) fn create_consumer(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    consumer: &[u8],
) -> Result<bool> {
    if open_group(txn, key, group)?
        .group()
        .consumer(consumer)
        .is_some()
    {
        return Ok(false);
    }
    let now = txn.now();
    let stream = txn.grow::<Stream>(key, [consumer])?;
    GroupWriter {
        stream,
        name: group.into(),
    }
    .see(consumer, now);
    Ok(true)
}

/// Returns how many entries the consumer had pending. They are pending no more.
pub(crate) fn delete_consumer(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    consumer: &[u8],
) -> Result<usize> {
    let mut group = open_group(txn, key, group)?;
    let Some((name, consumer)) = group.group().consumer(consumer) else {
        return Ok(0);
    };
    let (name, pending) = (name.clone(), consumer.pending_count());
    group.change(GroupChange::RemoveConsumer(name));
    group
        .stream
        .notify_unwatched(Event::stream("xgroup-delconsumer"));
    Ok(pending)
}

/// Returns how many of the IDs were pending.
pub(crate) fn xack(txn: &mut Txn, key: &Key, group: &[u8], ids: &[StreamId]) -> Result<usize> {
    let Some(mut group) = try_open_group(txn, key, group)? else {
        return Ok(0);
    };
    Ok(ids
        .iter()
        .filter(|&&id| group.change(GroupChange::Acknowledge(id)))
        .count())
}

impl GroupWriter<'_, '_> {
    pub(super) fn entry(&self, id: StreamId) -> Option<StreamEntry> {
        Some(StreamEntry::new((id, self.stream.entries.get(id)?)))
    }

    /// Notes that a consumer has asked for entries, which creates it.
    pub(super) fn see(&mut self, consumer: &[u8], now: Millis) -> Name {
        let (name, active) = match self.group().consumer(consumer) {
            Some((name, consumer)) => (name.clone(), consumer.activity.active),
            None => {
                self.stream
                    .notify_unwatched(Event::stream("xgroup-createconsumer"));
                (consumer.into(), None)
            }
        };
        self.change(GroupChange::Consumer(
            name.clone(),
            Activity { seen: now, active },
        ));
        name
    }

    /// Notes that a consumer has been given entries.
    pub(super) fn note_activity(&mut self, consumer: &Name, now: Millis) {
        let activity = Activity {
            seen: now,
            active: Some(now),
        };
        self.change(GroupChange::Consumer(consumer.clone(), activity));
    }

    /// Makes an entry pending for a consumer.
    pub(super) fn assign(
        &mut self,
        id: StreamId,
        consumer: &Name,
        delivered_at: Millis,
        deliveries: u64,
    ) {
        let pending = Pending {
            owner: Some(consumer.clone()),
            delivered_at,
            deliveries: deliveries.min(MAX_COUNT),
        };
        self.deliver(GroupChange::Pending(id, pending));
    }
}
