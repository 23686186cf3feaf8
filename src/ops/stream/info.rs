//! Reports on a stream, its groups, their consumers and their pending entries.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use super::{StreamEntry, whole_millis};
use crate::engine::{Bytes, Key, Millis, Txn, View, to_time};
use crate::types::stream::{Consumer, Group, Name, Pending, Stream, StreamId};
use crate::{Error, Result};

/// A stream at a glance.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// The number of entries.
    pub len: usize,
    /// The number of blocks that hold them.
    pub blocks: usize,
    /// The ID that the next entry's must be above.
    pub last_id: StreamId,
    /// The greatest ID that was deleted, other than by trimming.
    pub max_deleted_id: Option<StreamId>,
    /// How many entries there have been.
    pub entries_added: u64,
    /// The number of groups.
    pub groups: usize,
    /// The oldest entry.
    pub first_entry: Option<StreamEntry>,
    /// The newest entry.
    pub last_entry: Option<StreamEntry>,
    /// What it remembers in order to add each message only once.
    pub idempotence: IdempotenceInfo,
}

/// What a stream remembers of its producers' messages.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdempotenceInfo {
    /// How long a message is remembered.
    pub duration: Duration,
    /// How many of a producer's messages are remembered.
    pub max_per_producer: usize,
    /// The producers of which it remembers a message.
    pub producers: usize,
    /// The messages that it remembers.
    pub messages: usize,
    /// The messages that it has ever remembered.
    pub added: u64,
    /// How often a message was sent again, and not added.
    pub duplicates: u64,
}

/// A group at a glance.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: Bytes,
    /// The number of consumers.
    pub consumers: usize,
    /// The number of pending entries.
    pub pending: usize,
    /// How many of those were released, and have no consumer.
    pub released: usize,
    /// The ID after which entries are new to it.
    pub last_delivered_id: StreamId,
    /// How many entries had been added up to that ID, if that is known.
    pub entries_read: Option<u64>,
    /// How many entries it has yet to read, unless deletions hide that. It is negative only if the
    /// group was given too high a count of entries read.
    pub lag: Option<i64>,
}

/// A consumer at a glance.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its name.
    pub name: Bytes,
    /// The number of its pending entries.
    pub pending: usize,
    /// When it last asked for entries.
    pub seen: Moment,
    /// When it last got any.
    pub active: Option<Moment>,
}

/// An entry that was delivered and is not acknowledged.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingEntry {
    /// The entry's ID.
    pub id: StreamId,
    /// Who has it, and since when, unless it was released.
    pub holder: Option<(Bytes, Moment)>,
    /// How often it was delivered.
    pub deliveries: u64,
}

/// A time in the past, by the keyspace's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Moment {
    /// When it was.
    pub at: SystemTime,
    /// How long before the report that is.
    pub ago: Duration,
}

/// A group's pending entries in sum.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingSummary {
    /// How many there are.
    pub count: usize,
    /// From the first of their IDs to the last.
    pub ids: Option<RangeInclusive<StreamId>>,
    /// Each consumer that has any, and how many.
    pub consumers: Vec<(Bytes, usize)>,
}

/// A stream with the first of its entries, and its groups in detail.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamDetails {
    /// The stream at a glance.
    pub info: StreamInfo,
    /// Its oldest entries.
    pub entries: Vec<StreamEntry>,
    /// Its groups, by name.
    pub groups: Vec<GroupDetails>,
}

/// A group with the first of its pending entries, and its consumers with theirs.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDetails {
    /// The group at a glance.
    pub info: GroupInfo,
    /// Its oldest pending entries.
    pub pending: Vec<PendingEntry>,
    /// Its consumers, by name, each with its oldest pending entries.
    pub consumers: Vec<(ConsumerInfo, Vec<PendingEntry>)>,
}

/// Which pending entries to list.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct PendingQuery<'a> {
    pub(crate) ids: RangeInclusive<StreamId>,
    pub(crate) count: usize,
    pub(crate) min_idle: Duration,
    pub(crate) consumer: Option<&'a [u8]>,
}

pub(crate) fn stream(txn: &mut Txn, key: &Key) -> Result<StreamInfo> {
    let now = txn.now();
    Ok(describe(existing(txn.view(key)?)?, now))
}

/// Each list of entries in it has at most `count`.
pub(crate) fn details(txn: &mut Txn, key: &Key, count: usize) -> Result<StreamDetails> {
    let now = txn.now();
    let stream = existing(txn.view(key)?)?;
    let detail = |(name, group): (&Name, &Group)| {
        let pending = |owner| {
            let pending = group.pending_in(StreamId::ALL, owner).take(count);
            pending.map(|it| describe_pending(it, now)).collect()
        };
        GroupDetails {
            info: describe_group(stream, (name, group)),
            pending: pending(None),
            consumers: (group.consumers())
                .map(|it| (describe_consumer(it, now), pending(Some(it.1))))
                .collect(),
        }
    };
    let entries = stream.entries.range(StreamId::ALL).take(count);
    Ok(StreamDetails {
        info: describe(stream, now),
        entries: entries.map(StreamEntry::new).collect(),
        groups: stream.groups().map(detail).collect(),
    })
}

pub(crate) fn groups(key: View) -> Result<Vec<GroupInfo>> {
    let stream = existing(key)?;
    Ok(stream
        .groups()
        .map(|it| describe_group(stream, it))
        .collect())
}

pub(crate) fn consumers(txn: &mut Txn, key: &Key, group: &[u8]) -> Result<Vec<ConsumerInfo>> {
    let now = txn.now();
    let consumers = existing_group(txn.view(key)?, group)?.consumers();
    Ok(consumers.map(|it| describe_consumer(it, now)).collect())
}

pub(crate) fn pending_summary(key: View, group: &[u8]) -> Result<PendingSummary> {
    let group = existing_group(key, group)?;
    let counts = (group.consumers()).map(|(name, it)| (name[..].into(), it.pending_count()));
    Ok(PendingSummary {
        count: group.pending_count(),
        ids: group.pending_span(),
        consumers: counts.filter(|(_, count)| *count > 0).collect(),
    })
}

pub(crate) fn pending(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    query: PendingQuery,
) -> Result<Vec<PendingEntry>> {
    let (now, min_idle) = (txn.now(), whole_millis(query.min_idle));
    let group = existing_group(txn.view(key)?, group)?;
    let owner = match query.consumer.map(|name| group.consumer(name)) {
        Some(None) => return Ok(Vec::new()),
        found => found.flatten().map(|(_, consumer)| consumer),
    };
    let idle = (group.pending_in(query.ids, owner)).filter(|(_, it)| it.has_waited(min_idle, now));
    Ok(idle
        .take(query.count)
        .map(|it| describe_pending(it, now))
        .collect())
}

fn existing(key: View<'_>) -> Result<&Stream> {
    key.get()?.ok_or(Error::NoSuchKey)
}

fn existing_group<'a>(key: View<'a>, name: &[u8]) -> Result<&'a Group> {
    let found = key.get::<Stream>()?.and_then(|stream| stream.group(name));
    Ok(found.ok_or(Error::NoSuchGroup)?.1)
}

fn describe(stream: &Stream, now: Millis) -> StreamInfo {
    // Receipts expire at the next write, and a report must not be one.
    let mut receipts = stream.receipts.clone();
    receipts.expire(now);
    StreamInfo {
        len: stream.entries.len(),
        blocks: stream.entries.block_count(),
        last_id: stream.metadata.last_id,
        max_deleted_id: Some(stream.metadata.max_deleted_id).filter(|id| *id != StreamId::MIN),
        entries_added: stream.metadata.entries_added,
        groups: stream.group_count(),
        first_entry: stream.entries.first().map(StreamEntry::new),
        last_entry: stream.entries.last().map(StreamEntry::new),
        idempotence: IdempotenceInfo {
            duration: Duration::from_secs(receipts.retention.seconds.into()),
            max_per_producer: receipts.retention.per_producer,
            producers: receipts.producer_count(),
            messages: receipts.len(),
            added: receipts.added,
            duplicates: receipts.duplicates,
        },
    }
}

fn describe_group(stream: &Stream, (name, group): (&Name, &Group)) -> GroupInfo {
    GroupInfo {
        name: name[..].into(),
        consumers: group.consumer_count(),
        pending: group.pending_count(),
        released: group.released_count(),
        last_delivered_id: group.progress.last_delivered,
        entries_read: group.progress.entries_read,
        lag: stream.lag(group.progress),
    }
}

fn describe_consumer((name, consumer): (&Name, &Consumer), now: Millis) -> ConsumerInfo {
    ConsumerInfo {
        name: name[..].into(),
        pending: consumer.pending_count(),
        seen: moment(consumer.activity.seen, now),
        active: consumer.activity.active.map(|time| moment(time, now)),
    }
}

fn describe_pending((id, pending): (StreamId, &Pending), now: Millis) -> PendingEntry {
    let since = moment(pending.delivered_at, now);
    PendingEntry {
        id,
        holder: pending.owner.as_ref().map(|name| (name[..].into(), since)),
        deliveries: pending.deliveries,
    }
}

fn moment(time: Millis, now: Millis) -> Moment {
    Moment {
        at: to_time(time),
        ago: Duration::from_millis(now.saturating_sub(time).max(0) as u64),
    }
}
