//! Reading entries, alone or as a member of a group.
//!
//! [`xread`] and [`xreadgroup`] can be tried again with the same arguments until they find
//! something. What depends on the moment of the first try is settled before it, by [`resolve`].

use std::ops::RangeInclusive;
use std::time::Duration;

use either::Either;

use super::{GroupWriter, StreamEntry, open_group, whole_millis};
use crate::Result;
use crate::engine::{Key, Millis, Txn, View};
use crate::ops::repeats::limit_repeats;
use crate::types::stream::{Fields, GroupChange, Name, Stream, StreamId};

/// Where a read of a stream starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ReadFrom {
    /// The entries after this ID.
    After(StreamId),
    /// The last entry, and any later ones. Redis's `+`.
    Last,
    /// Only entries that have yet to be added. Redis's `$`.
    End,
}

impl From<StreamId> for ReadFrom {
    fn from(id: StreamId) -> Self {
        Self::After(id)
    }
}

/// Which entries a consumer asks its group for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Backlog {
    /// Those that the group has not delivered to anyone. Redis's `>`.
    New,
    /// The consumer's own pending entries after this ID.
    PendingAfter(StreamId),
}

/// How a consumer reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct ReadGroupOptions {
    pub(crate) count: Option<usize>,
    no_ack: bool,
    pub(super) min_idle: Option<u64>,
}

impl ReadGroupOptions {
    /// Reads all there is, and leaves it pending until it is acknowledged.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads at most this many entries from each stream.
    pub fn count(self, count: usize) -> Self {
        Self {
            count: Some(count),
            ..self
        }
    }

    /// Counts new entries as acknowledged at once.
    pub fn no_ack(self) -> Self {
        Self {
            no_ack: true,
            ..self
        }
    }

    /// Before any new entries, takes over those that have been pending this long, longest first.
    pub fn claim(self, min_idle: Duration) -> Self {
        Self {
            min_idle: Some(whole_millis(min_idle)),
            ..self
        }
    }
}

/// An entry that a group has handed to a consumer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// It has no fields if it was deleted while it was pending.
    pub entry: StreamEntry,
    /// How long it had been pending. Zero for a new entry.
    pub idle: Duration,
    /// How often it was delivered before.
    pub earlier_deliveries: u64,
}

pub(crate) fn xlen(key: View) -> Result<usize> {
    Ok(key
        .get::<Stream>()?
        .map_or(0, |stream| stream.entries.len()))
}

pub(crate) fn xrange(
    key: View<'_>,
    ids: RangeInclusive<StreamId>,
    newest_first: bool,
) -> Result<impl Iterator<Item = (StreamId, Fields<'_>)>> {
    let entries = key.get::<Stream>()?.map(|stream| match newest_first {
        false => Either::Left(stream.entries.range(ids)),
        true => Either::Right(stream.entries.range_rev(ids)),
    });
    Ok(entries.into_iter().flatten())
}

/// The ID after which a read starts.
pub(crate) fn resolve(txn: &mut Txn, key: &Key, from: ReadFrom) -> Result<StreamId> {
    let stream = txn.peek(key)?.get::<Stream>()?;
    let id = match from {
        ReadFrom::After(id) => Some(id),
        ReadFrom::Last => stream.and_then(|it| it.entries.last()?.0.previous()),
        ReadFrom::End => stream.map(|it| it.metadata.last_id),
    };
    Ok(id.unwrap_or(StreamId::MIN))
}

/// For each stream, up to `count` entries after its ID.
pub(crate) fn xread(
    txn: &mut Txn,
    streams: &[(Key, StreamId)],
    count: usize,
) -> Result<Vec<Vec<StreamEntry>>> {
    limit_repeated_keys(txn, streams)?;
    let read = |(key, after): &(Key, StreamId)| {
        let entries = xrange(txn.view(key)?, ids_after(*after), false)?;
        Ok(entries.take(count).map(StreamEntry::new).collect())
    };
    streams.iter().map(read).collect()
}

/// For each stream, what its group delivers to `consumer`.
pub(crate) fn xreadgroup(
    txn: &mut Txn,
    streams: &[(Key, Backlog)],
    group: &[u8],
    consumer: &[u8],
    options: ReadGroupOptions,
) -> Result<Vec<Vec<Delivery>>> {
    for (key, _) in streams {
        txn.view(key)?;
        open_group(txn, key, group)?;
    }
    limit_repeated_keys(txn, streams)?;
    let (now, count) = (txn.now(), options.count.unwrap_or(usize::MAX));
    let read = |(key, backlog): &(Key, Backlog)| {
        let mut group = open_group(txn, key, group)?;
        let consumer = group.see(consumer, now);
        let Backlog::PendingAfter(after) = *backlog else {
            let mut deliveries = Vec::new();
            if let Some(min_idle) = options.min_idle {
                deliveries = deliver_idle(&mut group, &consumer, min_idle, count, now);
            }
            let (owner, count) = (
                (!options.no_ack).then_some(&consumer),
                count - deliveries.len(),
            );
            deliveries.extend(deliver_new(&mut group, owner, count, now));
            return Ok(deliveries);
        };
        let own = group.group().consumer(&consumer).map(|(_, it)| it);
        let pending = group.group().pending_in(ids_after(after), own);
        let ids = pending.map(|(id, _)| id).take(count).collect();
        Ok(deliver_again(&mut group, &consumer, ids, now))
    };
    streams.iter().map(read).collect()
}

/// Moves the group on, and makes what it passes pending for `owner`, if there is one.
fn deliver_new(
    group: &mut GroupWriter,
    owner: Option<&Name>,
    count: usize,
    now: Millis,
) -> impl Iterator<Item = Delivery> + use<> {
    let progress = group.group().progress;
    let entries = group
        .stream
        .entries
        .range(ids_after(progress.last_delivered));
    let entries: Vec<_> = entries.take(count).map(StreamEntry::new).collect();
    if !entries.is_empty() {
        let progress = group
            .stream
            .advance(progress, entries.iter().map(|it| it.id));
        group.deliver(GroupChange::Progress(progress));
        if let Some(owner) = owner {
            entries
                .iter()
                .for_each(|it| group.assign(it.id, owner, now, 1));
            group.note_activity(owner, now);
        }
    }
    entries.into_iter().map(|entry| Delivery {
        entry,
        idle: Duration::ZERO,
        earlier_deliveries: 0,
    })
}

fn deliver_idle(
    group: &mut GroupWriter,
    consumer: &Name,
    min_idle: u64,
    count: usize,
    now: Millis,
) -> Vec<Delivery> {
    let ids = (group.group().longest_pending())
        .take_while(|(_, pending)| pending.idle(now) >= min_idle)
        .map(|(id, _)| id)
        .filter(|&id| group.stream.entries.contains(id));
    let ids: Vec<_> = ids.take(count).collect();
    if !ids.is_empty() {
        group.note_activity(consumer, now);
    }
    deliver_again(group, consumer, ids, now)
}

/// Delivers pending entries. One that was deleted is reported, and stays pending as it was.
fn deliver_again(
    group: &mut GroupWriter,
    consumer: &Name,
    ids: Vec<StreamId>,
    now: Millis,
) -> Vec<Delivery> {
    let deliver = |id| {
        let pending = group.group().pending(id)?;
        let (idle, earlier_deliveries) =
            (Duration::from_millis(pending.idle(now)), pending.deliveries);
        let entry = group.entry(id);
        if entry.is_some() {
            group.assign(id, consumer, now, earlier_deliveries + 1);
        }
        let entry = entry.unwrap_or(StreamEntry::bare(id));
        Some(Delivery {
            entry,
            idle,
            earlier_deliveries,
        })
    };
    ids.into_iter().filter_map(deliver).collect()
}

fn ids_after(id: StreamId) -> RangeInclusive<StreamId> {
    id.next()
        .map_or(StreamId::NONE, |next| next..=StreamId::MAX)
}

fn limit_repeated_keys<T>(txn: &mut Txn, streams: &[(Key, T)]) -> Result<()> {
    limit_repeats(streams.iter().map(|(key, _)| key), |key| {
        let stream = txn.peek(key)?.get::<Stream>()?;
        Ok(stream.map_or(0, |it| it.heap_bytes()))
    })
}
