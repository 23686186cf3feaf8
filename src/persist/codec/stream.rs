//! Streams, whole and by change.
//!
//! Apart from its blocks, a stream is read as the changes that would make it, and is checked as
//! they are in a replay.

use std::io::{self, BufRead, Write};

use super::wire::{Decode, Encode, Reader, invalid, unknown, write_list};
use crate::engine::Bytes;
use crate::ops::stream::add::{RETENTION_COUNT, RETENTION_SECONDS};
use crate::types::stream::{
    Activity, Block, BlockHeader, Group, GroupChange, MAX_BLOCK_BYTES, MAX_COUNT, Metadata, Name,
    Pending, Progress, Retention, Stream, StreamChange, StreamId,
};

/// What an entry of 1 GiB can have.
const MAX_FIELDS: u64 = 1 << 29;

impl Encode for Stream {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        let (entries, receipts) = (&self.entries, &self.receipts);
        write_list(entries.block_count(), entries.blocks(StreamId::ALL), out)?;
        (self.metadata, receipts.retention, receipts.producer_count()).encode(out)?;
        for (producer, count, messages) in receipts.by_producer() {
            producer.encode(out)?;
            write_list(count, messages, out)?;
        }
        (Counter(receipts.added), Counter(receipts.duplicates)).encode(out)?;
        write_list(self.group_count(), self.groups(), out)
    }
}

impl Decode for Stream {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let mut stream = Self::default();
        for _ in 0..input.read::<u64>()? {
            stream.push_block(input.read()?).map_err(invalid)?;
        }
        apply(&mut stream, StreamChange::Metadata(input.read()?))?;
        apply(&mut stream, StreamChange::Retention(input.read()?))?;
        for _ in 0..input.read::<u64>()? {
            let producer: Name = input.read()?;
            for _ in 0..input.read::<u64>()? {
                let (producer, (message, id)) = (producer.clone(), input.read()?);
                apply(
                    &mut stream,
                    StreamChange::Receipt {
                        producer,
                        message,
                        id,
                    },
                )?;
            }
        }
        let (Counter(added), Counter(duplicates)) = input.read()?;
        stream
            .set_receipt_counts(added, duplicates)
            .map_err(invalid)?;
        for _ in 0..input.read::<u64>()? {
            read_group(input, &mut stream)?;
        }
        Ok(stream)
    }
}

fn apply(stream: &mut Stream, change: StreamChange) -> io::Result<()> {
    stream.check(&change).map_err(invalid)?;
    stream.apply(&change);
    Ok(())
}

impl Encode for Block {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        let BlockHeader {
            first,
            last,
            appended,
            redis_bytes,
        } = self.header();
        (first, last, appended, redis_bytes).encode(out)?;
        let names = self.lost_names();
        write_list(names.len(), names, out)?;
        self.len().encode(out)?;
        self.iter().try_for_each(|(id, fields)| {
            id.encode(out)?;
            write_list(fields.len(), fields, out)
        })
    }
}

impl Decode for Block {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let (first, last, appended, redis_bytes) = input.read()?;
        let header = BlockHeader {
            first,
            last,
            appended,
            redis_bytes,
        };
        let names = input.at_most(MAX_FIELDS, "the fields of an entry")?;
        let lost_names = input.items(names)?;
        let len: usize = input.at_most(MAX_BLOCK_BYTES as u64, "the entries of a block")?;
        let entries = (0..len).map(|_| Ok((input.read()?, read_fields(input)?)));
        let entries = entries.collect::<io::Result<Vec<_>>>()?;
        Self::restore(header, &lost_names, &entries).map_err(invalid)
    }
}

/// An entry's names and values, which alternate.
pub(super) fn read_fields(input: &mut Reader<impl BufRead>) -> io::Result<Vec<Bytes>> {
    match input.at_most::<usize>(MAX_FIELDS, "the fields of an entry")? {
        0 => Err(invalid("a stream's entry has no field")),
        count => input.items(2 * count),
    }
}

/// Pending entries come in the order of delivery, and name their owner by its place.
impl Encode for Group {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        self.progress.encode(out)?;
        let consumers = self.consumers().map(|(name, it)| (name, it.activity));
        write_list(self.consumer_count(), consumers, out)?;
        let names: Vec<_> = self.consumers().map(|(name, _)| name).collect();
        let pending = self.longest_pending().map(|(id, it)| {
            let owner = it
                .owner
                .as_ref()
                .and_then(|name| names.binary_search(&name).ok());
            (id, owner, it.delivered_at, Counter(it.deliveries))
        });
        write_list(self.pending_count(), pending, out)
    }
}

fn read_group(input: &mut Reader<impl BufRead>, stream: &mut Stream) -> io::Result<()> {
    let name: Name = input.read()?;
    apply(
        stream,
        StreamChange::CreateGroup(name.clone(), input.read()?),
    )?;
    let mut change = |change| apply(stream, StreamChange::Group(name.clone(), change));

    let count = input.read()?;
    let consumers: Vec<(Name, Activity)> = input.items(count)?;
    if !consumers.is_sorted_by(|a, b| a.0 < b.0) {
        return Err(invalid("a group's consumers are out of order"));
    }
    for (consumer, activity) in &consumers {
        change(GroupChange::Consumer(consumer.clone(), *activity))?;
    }

    let count = input.read()?;
    for _ in 0..count {
        let (id, owner, delivered_at, Counter(deliveries)) = input.read()?;
        let name_at = |place: usize| match consumers.get(place) {
            Some((name, _)) => Ok(name.clone()),
            None => Err(invalid("a pending entry's owner is not in its group")),
        };
        let owner = Option::map(owner, name_at).transpose()?;
        change(GroupChange::Pending(
            id,
            Pending {
                owner,
                delivered_at,
                deliveries,
            },
        ))?;
    }
    match stream.group(&name) {
        Some((_, group)) if group.pending_count() == count => Ok(()),
        _ => Err(invalid("an entry is pending twice")),
    }
}

impl Encode for StreamChange {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Delete(id) => (1u8, id).encode(out),
            Self::Trim(ids) => (2u8, ids.start(), ids.end()).encode(out),
            Self::Metadata(metadata) => (3u8, metadata).encode(out),
            Self::CreateGroup(name, progress) => (4u8, name, progress).encode(out),
            Self::DestroyGroup(name) => (5u8, name).encode(out),
            Self::Group(name, change) => (6u8, name, change).encode(out),
            Self::Retention(retention) => (7u8, retention).encode(out),
            Self::Receipt {
                producer,
                message,
                id,
            } => (8u8, producer, message, id).encode(out),
            Self::Duplicate => 9u8.encode(out),
            Self::ExpireReceipts(now) => (10u8, now).encode(out),
        }
    }
}

impl Decode for StreamChange {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(match input.read()? {
            1 => Self::Delete(input.read()?),
            2 => Self::Trim(input.read()?..=input.read()?),
            3 => Self::Metadata(input.read()?),
            4 => Self::CreateGroup(input.read()?, input.read()?),
            5 => Self::DestroyGroup(input.read()?),
            6 => Self::Group(input.read()?, input.read()?),
            7 => Self::Retention(input.read()?),
            8 => Self::Receipt {
                producer: input.read()?,
                message: input.read()?,
                id: input.read()?,
            },
            9 => Self::Duplicate,
            10 => Self::ExpireReceipts(input.read()?),
            tag => return Err(unknown("change to a stream", tag)),
        })
    }
}

impl Encode for GroupChange {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Progress(progress) => (1u8, progress).encode(out),
            Self::Consumer(name, activity) => (2u8, name, activity).encode(out),
            Self::RemoveConsumer(name) => (3u8, name).encode(out),
            Self::Pending(id, it) => {
                (4u8, id, &it.owner, it.delivered_at, Counter(it.deliveries)).encode(out)
            }
            Self::Acknowledge(id) => (5u8, id).encode(out),
        }
    }
}

impl Decode for GroupChange {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(match input.read()? {
            1 => Self::Progress(input.read()?),
            2 => Self::Consumer(input.read()?, input.read()?),
            3 => Self::RemoveConsumer(input.read()?),
            4 => {
                let (id, owner, delivered_at, Counter(deliveries)) = input.read()?;
                Self::Pending(
                    id,
                    Pending {
                        owner,
                        delivered_at,
                        deliveries,
                    },
                )
            }
            5 => Self::Acknowledge(input.read()?),
            tag => return Err(unknown("change to a group", tag)),
        })
    }
}

/// A number that stops at [`MAX_COUNT`].
struct Counter(u64);

impl Encode for Counter {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        self.0.min(MAX_COUNT).encode(out)
    }
}

impl Decode for Counter {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        input.at_most(MAX_COUNT, "a stream's counter").map(Self)
    }
}

impl Encode for Name {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        self[..].encode(out)
    }
}

impl Decode for Name {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        input.lend(|name| name.into())
    }
}

impl Encode for StreamId {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (self.millis, self.sequence).encode(out)
    }
}

impl Decode for StreamId {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(Self::new(input.read()?, input.read()?))
    }
}

impl Encode for Metadata {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (
            self.last_id,
            Counter(self.entries_added),
            self.max_deleted_id,
        )
            .encode(out)
    }
}

impl Decode for Metadata {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let (last_id, Counter(entries_added), max_deleted_id) = input.read()?;
        Ok(Self {
            last_id,
            entries_added,
            max_deleted_id,
        })
    }
}

impl Encode for Progress {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (self.last_delivered, self.entries_read.map(Counter)).encode(out)
    }
}

impl Decode for Progress {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(Self {
            last_delivered: input.read()?,
            entries_read: input.read::<Option<Counter>>()?.map(|read| read.0),
        })
    }
}

impl Encode for Activity {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (self.seen, self.active).encode(out)
    }
}

impl Decode for Activity {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let (seen, active) = input.read()?;
        Ok(Self { seen, active })
    }
}

impl Encode for Retention {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (u64::from(self.seconds), self.per_producer).encode(out)
    }
}

impl Decode for Retention {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let (seconds, count) = input.read()?;
        if !RETENTION_SECONDS.contains(&seconds) || !RETENTION_COUNT.contains(&count) {
            return Err(invalid("a stream's retention of messages is out of range"));
        }
        Ok(Self {
            seconds: seconds as u32,
            per_producer: count as usize,
        })
    }
}
