//! The reads of streams that can wait.

use super::read::{self, Backlog, Delivery, ReadFrom, ReadGroupOptions};
use super::{StreamEntry, open_group};
use crate::Result;
use crate::engine::{Bytes, Key, Millis, Request, Taken, Txn, Wanted};
use crate::types::object::Kind;
use crate::types::stream::{GroupChange, Progress, StreamId};

/// [`read::xread`], once any stream has entries.
pub(crate) fn xread(
    txn: &mut Txn,
    keys: &[Key],
    mut starts: Vec<ReadFrom>,
    count: usize,
) -> Result<Request<Vec<Vec<StreamEntry>>>> {
    // The end is where it was at first, but the last entry is whichever is last when one comes.
    for (key, from) in keys.iter().zip(&mut starts) {
        if *from == ReadFrom::End {
            *from = read::resolve(txn, key, *from)?.into();
        }
    }
    let attempt = move |txn: &mut Txn, keys: &[Key]| {
        let mut streams = Vec::with_capacity(keys.len());
        for (key, &from) in keys.iter().zip(&starts) {
            streams.push((*key, read::resolve(txn, key, from)?));
        }
        let found = read::xread(txn, &streams, count)?;
        let has_entries = found.iter().any(|entries| !entries.is_empty());
        Ok(has_entries.then(|| Taken::seen(found)))
    };
    Ok(Request::new(keys, Wanted::Value(Kind::Stream), attempt))
}

/// [`read::xreadgroup`], once it delivers anything. Asking for pending entries never waits, and
/// the loss of a stream or its group ends the wait with an error.
pub(crate) fn xreadgroup(
    keys: &[Key],
    backlogs: Vec<Backlog>,
    group: &[u8],
    consumer: &[u8],
    options: ReadGroupOptions,
) -> Request<Vec<Vec<Delivery>>> {
    let (group, consumer) = (Bytes::from(group), Bytes::from(consumer));
    let name = group.clone();
    let attempt = move |txn: &mut Txn, keys: &[Key]| {
        let streams: Vec<_> = keys.iter().copied().zip(backlogs.iter().copied()).collect();
        let before = progress(txn, keys, &group)?;
        let found = read::xreadgroup(txn, &streams, &group, &consumer, options)?;
        if found.iter().all(Vec::is_empty) && backlogs.iter().all(|it| *it == Backlog::New) {
            return Ok(None);
        }
        let (group, after) = (group.clone(), progress(txn, keys, &group)?);
        Ok(Some(Taken::removed(found, move |txn, keys| {
            let steps = keys.iter().zip(before.into_iter().zip(after));
            // One stream that is gone is no reason to leave the others as they are.
            steps.for_each(|(key, step)| _ = rewind(txn, key, &group, step));
            Ok(())
        })))
    };
    Request::new(keys, Wanted::AnyChange, attempt).with_ready_at(move |txn, keys| {
        let forecast = |key| next_delivery(txn, key, &name, options).unwrap_or(Some(Millis::MIN));
        keys.iter().filter_map(forecast).min()
    })
}

fn progress(txn: &mut Txn, keys: &[Key], group: &[u8]) -> Result<Vec<Progress>> {
    let of = |key| Ok(open_group(txn, key, group)?.group().progress);
    keys.iter().map(of).collect()
}

/// From when the group has something to deliver.
fn next_delivery(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    options: ReadGroupOptions,
) -> Result<Option<Millis>> {
    let open = open_group(txn, key, group)?;
    let (group, entries) = (open.group(), &open.stream.entries);
    let last = entries.last().map(|(id, _)| id);
    if last > Some(group.progress.last_delivered) {
        return Ok(Some(Millis::MIN));
    }
    Ok(options.min_idle.and_then(|min_idle| {
        let (_, longest) = group
            .longest_pending()
            .find(|(id, _)| entries.contains(*id))?;
        longest.delivered_at.checked_add_unsigned(min_idle)
    }))
}

/// Makes delivered entries new again. If the group has moved on since, they stay pending.
fn rewind(
    txn: &mut Txn,
    key: &Key,
    group: &[u8],
    (before, after): (Progress, Progress),
) -> Result<()> {
    let mut group = open_group(txn, key, group)?;
    if before == after || group.group().progress != after {
        return Ok(());
    }
    let first = before.last_delivered.next().unwrap_or(StreamId::MAX);
    let pending = group.group().pending_in(first..=after.last_delivered, None);
    for id in Vec::from_iter(pending.map(|(id, _)| id)) {
        group.change(GroupChange::Acknowledge(id));
    }
    group.change(GroupChange::Progress(before));
    Ok(())
}
