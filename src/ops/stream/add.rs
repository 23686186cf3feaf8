//! Adding entries, at most once if their producer asks for that.

use std::ops::RangeInclusive;

use twox_hash::{XxHash3_64, XxHash3_128};

use super::StreamWriter;
use super::remove::{self, Trim};
use crate::engine::{Event, Key, Millis, Txn};
use crate::types::stream::{MAX_COUNT, Metadata, Name, Retention, Stream, StreamChange, StreamId};
use crate::{Error, Result};

pub(crate) const RETENTION_SECONDS: RangeInclusive<u64> = 1..=86_400;
pub(crate) const RETENTION_COUNT: RangeInclusive<u64> = 1..=10_000;
const MAX_ENTRY_BYTES: usize = 1 << 30;

pub(crate) const ZERO_ID: Error = Error::InvalidArgument("an entry's ID must be above 0-0");
pub(crate) const EXHAUSTED: Error =
    Error::InvalidArgument("the stream has used the last ID there is");
pub(crate) const TOO_LARGE: Error = Error::InvalidArgument("an entry is limited to 1 GiB");
pub(crate) const NO_SUCH_ENTRY: Error =
    Error::InvalidArgument("the stream has no entry with that ID");
pub(crate) const MESSAGE_TAKEN: Error =
    Error::InvalidArgument("the message is recorded as another entry");
pub(crate) const BELOW_DELETED: Error =
    Error::InvalidArgument("the last ID cannot be below a deleted one");
pub(crate) const BELOW_ENTRY: Error =
    Error::InvalidArgument("the last ID cannot be below an entry's");
pub(crate) const BELOW_LENGTH: Error =
    Error::InvalidArgument("the entries added cannot be fewer than the stream has");

/// How an entry gets its ID.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NewId<'a> {
    Generated,
    /// The next in this millisecond.
    At(u64),
    Exactly(StreamId),
    /// Generated, unless the producer has sent this message before. Without a name of its own, a
    /// message is known by its fields.
    Once {
        producer: &'a [u8],
        message: Option<&'a [u8]>,
    },
}

/// Adds an entry and returns its ID, or nothing if the stream is missing and may not be created.
/// `fields` alternates names and values.
#[inline]
pub(crate) fn xadd(
    txn: &mut Txn,
    key: &Key,
    id: NewId,
    fields: &[&[u8]],
    trim: Option<Trim>,
    creates: bool,
) -> Result<Option<StreamId>> {
    check_entry(id, fields)?;
    if !creates && !super::exists(txn, key)? {
        return Ok(None);
    }
    let now = txn.now();
    let sender = match id {
        NewId::Once { producer, message } => {
            Some((producer, message.map_or_else(|| digest(fields), Name::from)))
        }
        _ => None,
    };
    let names = sender
        .iter()
        .flat_map(|(producer, message)| [*producer, message]);
    let mut stream = txn.grow::<Stream>(key, fields.iter().copied().chain(names))?;
    expire_receipts(&mut stream, now);
    if let Some((producer, message)) = &sender
        && let Some(earlier) = stream.receipts.get(producer, message)
    {
        stream.change(StreamChange::Duplicate);
        return Ok(Some(earlier));
    }

    let id = choose_id(id, stream.metadata.last_id, now)?;
    stream.append(id, fields);
    stream.notify(Event::stream("xadd"));
    if let Some((producer, message)) = sender {
        let producer = producer.into();
        stream.change(StreamChange::Receipt {
            producer,
            message,
            id,
        });
    }
    if let Some(trim) = trim {
        remove::trim(&mut stream, trim);
    }
    Ok(Some(id))
}

/// Records that a producer's message became the entry `id`.
pub(crate) fn xidmprecord(
    txn: &mut Txn,
    key: &Key,
    producer: &[u8],
    message: &[u8],
    id: StreamId,
) -> Result<()> {
    check_names(producer, Some(message))?;
    if !super::exists(txn, key)? {
        return Err(Error::NoSuchKey);
    }
    let now = txn.now();
    let mut stream = txn.grow::<Stream>(key, [producer, message])?;
    if !stream.entries.contains(id) {
        return Err(NO_SUCH_ENTRY);
    }
    expire_receipts(&mut stream, now);
    match stream.receipts.get(producer, message) {
        Some(earlier) if earlier != id => return Err(MESSAGE_TAKEN),
        Some(_) => {}
        None => {
            let (producer, message) = (producer.into(), message.into());
            stream.change(StreamChange::Receipt {
                producer,
                message,
                id,
            });
        }
    }
    Ok(())
}

/// Sets for how long messages are remembered, and how many for each producer.
pub(crate) fn xcfgset(
    txn: &mut Txn,
    key: &Key,
    seconds: Option<u64>,
    count: Option<u64>,
) -> Result<()> {
    let mut stream = txn.write::<Stream>(key)?.ok_or(Error::NoSuchKey)?;
    let old = stream.receipts.retention;
    let seconds = seconds.unwrap_or(old.seconds.into());
    let count = count.unwrap_or(old.per_producer as u64);
    if !RETENTION_SECONDS.contains(&seconds) || !RETENTION_COUNT.contains(&count) {
        return Err(Error::InvalidArgument(
            "a stream remembers 1 to 10,000 messages of a producer, for a second to a day",
        ));
    }
    stream.change(StreamChange::Retention(Retention {
        seconds: seconds as u32,
        per_producer: count as usize,
    }));
    Ok(())
}

/// Rewrites what the stream remembers of its past. A `max_deleted_id` of `0-0` changes nothing.
pub(crate) fn xsetid(
    txn: &mut Txn,
    key: &Key,
    last_id: StreamId,
    entries_added: Option<u64>,
    max_deleted_id: StreamId,
) -> Result<()> {
    let mut stream = txn.write::<Stream>(key)?.ok_or(Error::NoSuchKey)?;
    let old = stream.metadata;
    if last_id < old.max_deleted_id.max(max_deleted_id) {
        return Err(BELOW_DELETED);
    }
    if stream.entries.last().is_some_and(|(id, _)| last_id < id) {
        return Err(BELOW_ENTRY);
    }
    let entries_added = entries_added.unwrap_or(old.entries_added).min(MAX_COUNT);
    if entries_added < stream.entries.len() as u64 {
        return Err(BELOW_LENGTH);
    }
    stream.change(StreamChange::Metadata(Metadata {
        last_id,
        entries_added,
        max_deleted_id: if max_deleted_id == StreamId::MIN {
            old.max_deleted_id
        } else {
            max_deleted_id
        },
    }));
    stream.notify_unwatched(Event::stream("xsetid"));
    Ok(())
}

#[inline]
fn check_entry(id: NewId, fields: &[&[u8]]) -> Result<()> {
    let size = (fields.iter()).fold(0, |size: usize, it| size.saturating_add(it.len()));
    match id {
        _ if fields.is_empty() => Err(Error::InvalidArgument("an entry needs a field")),
        _ if size.max(fields.len()) > MAX_ENTRY_BYTES => Err(TOO_LARGE),
        NewId::Exactly(StreamId::MIN) => Err(ZERO_ID),
        NewId::Once { producer, message } => check_names(producer, message),
        _ => Ok(()),
    }
}

fn check_names(producer: &[u8], message: Option<&[u8]>) -> Result<()> {
    if producer.is_empty() || message.is_some_and(<[u8]>::is_empty) {
        return Err(Error::InvalidArgument(
            "a producer's or a message's name cannot be empty",
        ));
    }
    Ok(())
}

#[inline]
fn choose_id(wanted: NewId, last: StreamId, now: Millis) -> Result<StreamId> {
    let next = last.next().ok_or(EXHAUSTED)?;
    let id = match wanted {
        NewId::Generated | NewId::Once { .. } => next.max(StreamId::new(now.max(0) as u64, 0)),
        NewId::At(millis) if millis == next.millis => next,
        NewId::At(millis) => StreamId::new(millis, 0),
        NewId::Exactly(id) => id,
    };
    if id < next {
        return Err(Error::IdNotIncreasing);
    }
    Ok(id)
}

#[inline]
fn expire_receipts(stream: &mut StreamWriter, now: Millis) {
    if stream.receipts.has_expired(now) {
        stream.change(StreamChange::ExpireReceipts(now));
    }
}

/// A name for a message that is the same whatever the order of its fields.
fn digest(fields: &[&[u8]]) -> Name {
    let hash =
        |field: &[&[u8]]| XxHash3_128::oneshot_with_seed(XxHash3_64::oneshot(field[0]), field[1]);
    let sum = fields.chunks_exact(2).map(hash).fold(0, u128::wrapping_add);
    sum.to_le_bytes()[..].into()
}
