//! Streams: their nodes of entries, their metadata, their groups and their receipts.

use std::collections::BTreeMap;

use super::Decoder;
use crate::Result;
use crate::ops::stream::add::{RETENTION_COUNT, RETENTION_SECONDS};
use crate::persist::rdb::format::{entry_flag, version};
use crate::persist::rdb::input::Input;
use crate::persist::rdb::listpack;
use crate::types::integer;
use crate::types::stream::{
    Activity, Block, BlockHeader, BlockLimits, GroupChange, MAX_COUNT, Metadata, Name, Pending,
    Progress, Retention, Stream, StreamChange, StreamId,
};

impl Decoder<'_> {
    /// Reads a stream in the encoding of `version`.
    pub(super) fn stream(&mut self, version: u16) -> Result<Stream> {
        let mut stream = Stream::default();
        for _ in 0..self.input.number()? {
            let base = self.input.string()?.try_into().map(id_from_bytes);
            self.unpack(listpack::unpack)?;
            // Each block that the node fills repeats the names.
            let (elements, before) = (self.elements.to_vec(), stream.heap_bytes());
            let most = before as u64 + self.input.allowance();
            let added = (base.ok()).and_then(|base| add_node(&mut stream, base, &elements, most));
            self.input
                .spend(stream.heap_bytes().saturating_sub(before))?;
            (self.input).ensure(added.is_some(), "a stream's node is damaged")?;
        }
        let input = &mut self.input;
        read_history(input, &mut stream, version)?;
        for _ in 0..input.number()? {
            read_group(input, &mut stream, version)?;
        }
        if version >= version::STREAM_RECEIPTS {
            read_receipts(input, &mut stream)?;
        }
        Ok(stream)
    }
}

/// Appends the entries that are not deleted, or returns `None` if the node is damaged or takes the
/// stream past `most_bytes`.
///
/// ```text
/// | live | deleted | n | n names | 0 | (flags | millis | sequence | fields | their length)* |
/// ```
fn add_node(
    stream: &mut Stream,
    base: StreamId,
    mut rest: &[&[u8]],
    most_bytes: u64,
) -> Option<()> {
    let number = |rest: &mut &[&[u8]]| integer::parse(rest.split_off_first()?);
    let count = |rest: &mut &[&[u8]]| usize::try_from(number(rest)?).ok();
    let (live, deleted, name_count) = (count(&mut rest)?, count(&mut rest)?, count(&mut rest)?);
    let names = rest.split_off(..name_count)?;
    number(&mut rest).filter(|&end| end == 0)?;

    let (before, mut shared) = (stream.entries.len(), Vec::new());
    while !rest.is_empty() {
        let flags = number(&mut rest)?;
        let millis = base.millis.wrapping_add_signed(number(&mut rest)?);
        let sequence = base.sequence.wrapping_add_signed(number(&mut rest)?);
        let fields = if flags & entry_flag::SHARES_NAMES == 0 {
            let len = count(&mut rest)?.checked_mul(2)?;
            rest.split_off(..len)?
        } else {
            let pairs = names.iter().zip(rest.split_off(..names.len())?);
            shared.clear();
            shared.extend(pairs.flat_map(|(&name, &value)| [name, value]));
            &shared
        };
        let _length = rest.split_off_first()?;
        if flags & entry_flag::DELETED != 0 {
            continue;
        }
        let id = StreamId::new(millis, sequence);
        (id > stream.metadata.last_id && !fields.is_empty()).then_some(())?;
        if stream.entries.len() == before {
            begin_block(stream, id, fields, deleted).ok()?;
        } else {
            stream.append(id, fields, BlockLimits::DEFAULT);
        }
        (stream.heap_bytes() as u64 <= most_bytes).then_some(())?;
    }
    (stream.entries.len() - before == live).then_some(())
}

/// A node begins a block, and its deleted entries take up room there, as they do in Redis.
fn begin_block(
    stream: &mut Stream,
    id: StreamId,
    fields: &[&[u8]],
    deleted: usize,
) -> Result<(), &'static str> {
    let header = BlockHeader {
        first: id,
        last: id,
        appended: (BlockLimits::DEFAULT.entries).min(deleted.saturating_add(1)),
        redis_bytes: 0,
    };
    stream.push_block(Block::restore(header, &[], &[(id, fields.to_vec())])?)?;
    let last_id = id;
    stream.apply(&StreamChange::Metadata(Metadata {
        last_id,
        ..stream.metadata
    }));
    Ok(())
}

fn read_history(input: &mut Input, stream: &mut Stream, version: u16) -> Result<()> {
    let (len, last_id) = (input.number()?, id(input)?);
    let agrees = len == stream.entries.len() as u64 && last_id >= stream.metadata.last_id;
    input.ensure(
        agrees,
        "a stream's length or last ID disagrees with its entries",
    )?;
    let mut metadata = Metadata {
        last_id,
        entries_added: len,
        max_deleted_id: StreamId::MIN,
    };
    if version >= version::STREAM_HISTORY {
        let _first_id = id(input)?;
        metadata.max_deleted_id = id(input)?;
        metadata.entries_added = counter(input)?;
    }
    stream.apply(&StreamChange::Metadata(metadata));
    Ok(())
}

fn read_group(input: &mut Input, stream: &mut Stream, version: u16) -> Result<()> {
    let (group, last_delivered) = (name(input)?, id(input)?);
    let entries_read = match version {
        version::STREAM_HISTORY.. => Some(input.number()?).filter(|&read| read <= MAX_COUNT),
        _ => stream.added_up_to(last_delivered, stream.first_id()),
    };
    let progress = Progress {
        last_delivered,
        entries_read,
    };
    input.ensure(stream.group(&group).is_none(), "a stream has a group twice")?;
    stream.apply(&StreamChange::CreateGroup(group.clone(), progress));
    let mut change = |change| stream.apply(&StreamChange::Group(group.clone(), change));

    let mut unclaimed = BTreeMap::new();
    for _ in 0..input.number()? {
        let id = input.array().map(id_from_bytes)?;
        let pending = Pending {
            owner: None,
            delivered_at: input.millis()?.max(0),
            deliveries: counter(input)?,
        };
        let is_new = unclaimed.insert(id, pending).is_none();
        input.ensure(is_new, "an entry is pending twice")?;
    }
    let mut claim = |input: &mut Input, owner: Option<Name>| {
        // Each change looks these names up again.
        input.spend(group.len() + owner.as_ref().map_or(0, |name| name.len()))?;
        let id = input.array().map(id_from_bytes)?;
        let pending = unclaimed
            .remove(&id)
            .map(|it| (id, Pending { owner, ..it }));
        pending.ok_or_else(|| input.malformed("a consumer has an entry that is not pending"))
    };

    let mut owned = BTreeMap::new();
    for _ in 0..input.number()? {
        input.spend(group.len())?;
        let (consumer, seen) = (name(input)?, input.millis()?.max(0));
        let active = match version {
            version::CONSUMER_ACTIVITY.. => Some(input.millis()?).filter(|&time| time >= 0),
            _ => Some(seen),
        };
        change(GroupChange::Consumer(
            consumer.clone(),
            Activity { seen, active },
        ));
        for _ in 0..input.number()? {
            owned.extend([claim(input, Some(consumer.clone()))?]);
        }
    }
    // Entries that were delivered at the same time are claimed in the order that they are added.
    for (id, pending) in owned {
        change(GroupChange::Pending(id, pending));
    }
    if version >= version::RELEASED_ENTRIES {
        for _ in 0..input.number()? {
            let (id, mut pending) = claim(input, None)?;
            pending.delivered_at = 0;
            change(GroupChange::Pending(id, pending));
        }
    }
    input.ensure(unclaimed.is_empty(), "a pending entry has no consumer")
}

fn read_receipts(input: &mut Input, stream: &mut Stream) -> Result<()> {
    let (seconds, per_producer) = (input.number()?, input.number()?);
    let is_valid = RETENTION_SECONDS.contains(&seconds) && RETENTION_COUNT.contains(&per_producer);
    input.ensure(is_valid, "a stream's IDMP settings are out of range")?;
    stream.apply(&StreamChange::Retention(Retention {
        seconds: seconds as u32,
        per_producer: per_producer as usize,
    }));
    for _ in 0..input.number()? {
        let producer = name(input)?;
        for _ in 0..input.number()? {
            input.spend(producer.len())?;
            let (message, id) = (name(input)?, id(input)?);
            let is_new = stream.receipts.get(&producer, &message).is_none();
            input.ensure(is_new, "a stream remembers a message twice")?;
            stream.apply(&StreamChange::Receipt {
                producer: producer.clone(),
                message,
                id,
            });
        }
    }
    let counted = stream.set_receipt_counts(counter(input)?, counter(input)?);
    counted.map_err(|problem| input.malformed(problem))
}

fn name(input: &mut Input) -> Result<Name> {
    Ok(input.string()?[..].into())
}

fn counter(input: &mut Input) -> Result<u64> {
    Ok(input.number()?.min(MAX_COUNT))
}

fn id(input: &mut Input) -> Result<StreamId> {
    Ok(StreamId::new(input.number()?, input.number()?))
}

fn id_from_bytes(bytes: [u8; 16]) -> StreamId {
    let bits = u128::from_be_bytes(bytes);
    StreamId::new((bits >> 64) as u64, bits as u64)
}
