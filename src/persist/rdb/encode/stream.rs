//! Streams, with a node for each block, so that approximate trimming does the same afterwards.

use std::io::{Result, Write};

use crate::persist::rdb::format::{entry_flag, version};
use crate::persist::rdb::listpack::Listpack;
use crate::persist::rdb::output::Output;
use crate::types::stream::{
    Activity, Fields, Group, GroupChange, Name, Pending, Stream, StreamChange, StreamId,
};

/// The oldest version whose reader would not have to guess wrong at something.
pub(super) fn oldest_version(stream: &Stream) -> u16 {
    let groups = || stream.groups().map(|(_, group)| group);
    let mut consumers = groups().flat_map(Group::consumers);
    let (metadata, receipts) = (&stream.metadata, &stream.receipts);
    if groups().any(|group| group.released_count() > 0) {
        version::RELEASED_ENTRIES
    } else if receipts.added > 0 || receipts.retention != Stream::default().receipts.retention {
        version::STREAM_RECEIPTS
    } else if consumers.any(|(_, it)| it.activity.active != Some(it.activity.seen)) {
        version::CONSUMER_ACTIVITY
    } else if stream.group_count() > 0
        || metadata.entries_added != stream.entries.len() as u64
        || metadata.max_deleted_id != StreamId::MIN
    {
        version::STREAM_HISTORY
    } else {
        version::STREAMS
    }
}

impl<W: Write> Output<W> {
    pub(super) fn stream(&mut self, stream: &Stream, version: u16) -> Result<()> {
        let adopted = (version < version::RELEASED_ENTRIES).then(|| with_released_adopted(stream));
        let adopted = adopted.flatten();
        let stream = adopted.as_ref().unwrap_or(stream);
        let blocks = || (stream.entries.blocks(StreamId::ALL)).filter(|block| block.len() > 0);
        self.count(blocks().count())?;
        for block in blocks() {
            let entries = Vec::from_iter(block.iter());
            self.string(&id_bytes(entries[0].0))?;
            self.string(&node(&entries))?;
        }
        self.count(stream.entries.len())?;
        self.id(stream.metadata.last_id)?;
        if version >= version::STREAM_HISTORY {
            self.id(stream.first_id())?;
            self.id(stream.metadata.max_deleted_id)?;
            self.number(stream.metadata.entries_added)?;
        }
        self.count(stream.group_count())?;
        for (name, group) in stream.groups() {
            self.string(name)?;
            self.group(group, version)?;
        }
        if version >= version::STREAM_RECEIPTS {
            self.receipts(stream)?;
        }
        Ok(())
    }

    /// Only for the versions that have a stream's metadata.
    fn group(&mut self, group: &Group, version: u16) -> Result<()> {
        self.id(group.progress.last_delivered)?;
        self.number(group.progress.entries_read.unwrap_or(u64::MAX))?;
        self.count(group.pending_count())?;
        for (id, pending) in group.pending_in(StreamId::ALL, None) {
            self.raw(&id_bytes(id))?;
            self.millis(pending.delivered_at)?;
            self.number(pending.deliveries)?;
        }
        self.count(group.consumer_count())?;
        for (name, consumer) in group.consumers() {
            self.string(name)?;
            self.millis(consumer.activity.seen)?;
            if version >= version::CONSUMER_ACTIVITY {
                self.millis(consumer.activity.active.unwrap_or(-1))?;
            }
            let owned = group.pending_in(StreamId::ALL, Some(consumer));
            self.pending_ids(consumer.pending_count(), owned)?;
        }
        if version >= version::RELEASED_ENTRIES {
            self.pending_ids(group.released_count(), released(group))?;
        }
        Ok(())
    }

    fn pending_ids<'a>(
        &mut self,
        count: usize,
        mut pending: impl Iterator<Item = (StreamId, &'a Pending)>,
    ) -> Result<()> {
        self.count(count)?;
        pending.try_for_each(|(id, _)| self.raw(&id_bytes(id)))
    }

    fn receipts(&mut self, stream: &Stream) -> Result<()> {
        let receipts = &stream.receipts;
        self.number(receipts.retention.seconds.into())?;
        self.count(receipts.retention.per_producer)?;
        self.count(receipts.producer_count())?;
        for (producer, count, messages) in receipts.by_producer() {
            self.string(producer)?;
            self.count(count)?;
            for (message, id) in messages {
                self.string(message)?;
                self.id(id)?;
            }
        }
        self.number(receipts.added)?;
        self.number(receipts.duplicates)
    }

    fn id(&mut self, id: StreamId) -> Result<()> {
        self.number(id.millis)?;
        self.number(id.sequence)
    }
}

/// A copy in which the released entries belong to the consumer with an empty name, if there are any.
/// They have been idle since 1970, so the next to claim gets them.
fn with_released_adopted(stream: &Stream) -> Option<Stream> {
    let mut copy: Option<Stream> = None;
    for (name, group) in stream.groups().filter(|(_, it)| it.released_count() > 0) {
        let (copy, nobody) = (
            copy.get_or_insert_with(|| stream.clone()),
            Name::from(&[][..]),
        );
        let mut change = |change| copy.apply(&StreamChange::Group(name.clone(), change));
        if group.consumer(&nobody).is_none() {
            let (seen, active) = (0, None);
            change(GroupChange::Consumer(
                nobody.clone(),
                Activity { seen, active },
            ));
        }
        for (id, pending) in released(group) {
            let owner = Some(nobody.clone());
            change(GroupChange::Pending(id, Pending { owner, ..*pending }));
        }
    }
    copy
}

fn released(group: &Group) -> impl Iterator<Item = (StreamId, &Pending)> {
    group.longest_pending().filter(|(_, it)| it.owner.is_none())
}

/// Packs one or more entries. IDs count from the first, whose names the others may share.
fn node(entries: &[(StreamId, Fields)]) -> Vec<u8> {
    let (mut node, (base, first)) = (Listpack::new(), &entries[0]);
    let names = || first.clone().map(|(name, _)| name);
    for count in [entries.len(), 0, first.len()] {
        node.push_integer(count as i64);
    }
    names().for_each(|name| node.push(name));
    node.push_integer(0);

    for (id, fields) in entries {
        let shares_names = fields.clone().map(|(name, _)| name).eq(names());
        let count = fields.len() as i64;
        node.push_integer(i64::from(shares_names) * entry_flag::SHARES_NAMES);
        node.push_integer(id.millis.wrapping_sub(base.millis) as i64);
        node.push_integer(id.sequence.wrapping_sub(base.sequence) as i64);
        if shares_names {
            fields.clone().for_each(|(_, value)| node.push(value));
            node.push_integer(3 + count);
        } else {
            node.push_integer(count);
            (fields.clone().flat_map(<[_; 2]>::from)).for_each(|element| node.push(element));
            node.push_integer(4 + 2 * count);
        }
    }
    node.finish()
}

fn id_bytes(id: StreamId) -> [u8; 16] {
    id.to_bits().to_be_bytes()
}
