//! A run of entries that ends where a node of Redis's would.
//!
//! Approximate trimming removes whole nodes, so their boundaries show. A block therefore keeps the
//! size that its entries would have in Redis's encoding, and counts removed entries as Redis does.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use super::StreamId;
use crate::heap::{Arc, HeapVec};
use crate::types::ordered_map::HeapBytes;
use crate::types::{integer, packed};

/// Redis's `stream-node-max-entries` and `stream-node-max-bytes`, at which a block is full. 0 is no
/// limit.
#[derive(Clone, Copy)]
pub(crate) struct BlockLimits {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
}

impl BlockLimits {
    pub(crate) const DEFAULT: Self = Self {
        entries: 100,
        bytes: 4096,
    };
    const NONE: Self = Self {
        entries: 0,
        bytes: 0,
    };
}

/// No block grows past this, whatever the limits. So neither does its number of entries.
pub(crate) const MAX_BLOCK_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub(crate) struct Block {
    /// The entries that are left.
    rows: HeapVec<Row>,
    /// The names and values of all that were appended.
    bytes: HeapVec<u8>,
    /// The first and last that were appended.
    first: Row,
    last: StreamId,
    appended: usize,
    redis_bytes: usize,
}

/// What decides where a block ends and when it is trimmed. Removed entries count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockHeader {
    pub(crate) first: StreamId,
    pub(crate) last: StreamId,
    pub(crate) appended: usize,
    /// At most what fills a block by default.
    pub(crate) redis_bytes: usize,
}

#[derive(Clone, Copy)]
struct Row {
    id: StreamId,
    /// 0 if only the values are stored, since the names are those of the block's first entry.
    own_fields: u32,
    /// Nothing starts after a block is full, so this fits.
    start: u32,
}

impl Block {
    /// `fields` alternates names and values.
    pub(super) fn new(id: StreamId, fields: &[&[u8]]) -> Self {
        let first = Row {
            id,
            own_fields: (fields.len() / 2) as u32,
            start: 0,
        };
        let size = fields.iter().copied().map(packed::encoded_len).sum();
        let mut bytes = HeapVec::with_capacity(size);
        fields.iter().for_each(|it| packed::append(&mut bytes, it));
        // A listpack's frame, two counters, the names with their number, and a terminator.
        let names = fields.iter().step_by(2).map(|name| element_size(name));
        let header = 7 + 2 * 2 + integer_size(first.own_fields.into()) + names.sum::<usize>() + 2;
        Self {
            rows: HeapVec::from_iter([first]),
            bytes,
            first,
            last: id,
            appended: 1,
            redis_bytes: header + entry_size(id, id, fields, true),
        }
    }

    /// The block that has this header, [lost names](Self::lost_names) and entries, or what is
    /// wrong with them. Each entry has a field, and its names and values alternate.
    pub(crate) fn restore<B: AsRef<[u8]>>(
        header: BlockHeader,
        lost_names: &[B],
        entries: &[(StreamId, Vec<B>)],
    ) -> Result<Self, &'static str> {
        let mut fields = Vec::from_iter(lost_names.iter().flat_map(|name| [name.as_ref(), &[]]));
        let mut entries = entries.iter();
        if lost_names.is_empty() {
            let first = entries.next().filter(|(id, _)| *id == header.first);
            let (_, first) = first.ok_or("a stream's block lacks its first entry")?;
            fields.extend(first.iter().map(B::as_ref));
        }
        let mut block = Self::new(header.first, &fields);
        if !lost_names.is_empty() {
            block.rows.clear();
        }
        for (id, next) in entries {
            if *id <= block.last {
                return Err("a stream's entries are out of order");
            } else if !block.has_room_for(&[], BlockLimits::NONE) {
                return Err("a stream's block is overfull");
            }
            fields.clear();
            fields.extend(next.iter().map(B::as_ref));
            block.push(*id, &fields);
        }
        if header.last < block.last
            || !(block.appended..=MAX_BLOCK_BYTES).contains(&header.appended)
            || header.redis_bytes > BlockLimits::DEFAULT.bytes
        {
            return Err("a stream's block does not fit its header");
        }
        (block.last, block.appended) = (header.last, header.appended);
        block.redis_bytes = block.redis_bytes.max(header.redis_bytes);
        block.shrink();
        Ok(block)
    }

    pub(crate) fn header(&self) -> BlockHeader {
        BlockHeader {
            first: self.first.id,
            last: self.last,
            appended: self.appended,
            redis_bytes: self.redis_bytes.min(BlockLimits::DEFAULT.bytes),
        }
    }

    /// The names of the first entry, if that is gone. A later entry with these takes less room.
    pub(crate) fn lost_names(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let is_left = self.rows.first().is_some_and(|row| row.id == self.first.id);
        let names = self.fields(&self.first).map(|(name, _)| name);
        names.take(if is_left { 0 } else { usize::MAX })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (StreamId, Fields<'_>)> {
        self.entries(0..self.len())
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// From the first ID that was appended to the last, whether or not they are left.
    pub(crate) fn span(&self) -> RangeInclusive<StreamId> {
        self.first.id..=self.last
    }

    /// Shortens the span. No entry after `last` is left.
    pub(super) fn end_at(&mut self, last: StreamId) {
        self.last = last;
    }

    pub(super) fn has_room_for(&self, fields: &[&[u8]], limits: BlockLimits) -> bool {
        let size: usize = fields.iter().map(|element| element.len()).sum();
        let is_below = |amount, limit| amount < limit || limit == 0;
        is_below(self.appended, limits.entries)
            && is_below(self.redis_bytes + size, limits.bytes)
            && self.redis_bytes + size < MAX_BLOCK_BYTES
    }

    #[inline]
    pub(super) fn push(&mut self, id: StreamId, fields: &[&[u8]]) {
        let names = self.fields(&self.first).map(|(name, _)| name);
        let shares_names = names.eq(fields.iter().step_by(2).copied());
        self.rows.push(Row {
            id,
            own_fields: if shares_names {
                0
            } else {
                (fields.len() / 2) as u32
            },
            start: self.bytes.len() as u32,
        });
        for element in stored(fields, shares_names) {
            packed::append(&mut self.bytes, element);
        }
        self.redis_bytes += entry_size(self.first.id, id, fields, shares_names);
        self.appended += 1;
        self.last = id;
    }

    pub(super) fn has_spare_room(&self) -> bool {
        self.bytes.len() < self.bytes.capacity() || self.rows.len() < self.rows.capacity()
    }

    pub(super) fn shrink(&mut self) {
        self.rows.shrink_to_fit();
        self.bytes.shrink_to_fit();
    }

    /// The indexes of the entries with these IDs.
    pub(super) fn find(&self, ids: &RangeInclusive<StreamId>) -> Range<usize> {
        let start = self.rows.partition_point(|row| row.id < *ids.start());
        start..start + self.rows[start..].partition_point(|row| row.id <= *ids.end())
    }

    pub(super) fn entries(
        &self,
        indexes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (StreamId, Fields<'_>)> {
        let rows = self.rows[indexes].iter();
        rows.map(|row| (row.id, self.fields(row)))
    }

    pub(super) fn remove(&mut self, indexes: Range<usize>) {
        self.rows.drain(indexes);
    }

    #[inline]
    fn fields(&self, row: &Row) -> Fields<'_> {
        let shares_names = row.own_fields == 0;
        let names = if shares_names { &self.first } else { row };
        Fields {
            first_entry: shares_names.then(|| packed::Iter::over(&self.bytes)),
            own: packed::Iter::over(&self.bytes[row.start as usize..]),
            left: names.own_fields as usize,
        }
    }
}

/// Leaves out the bytes of removed entries, which nothing reads.
impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(id, fields)| (id, Vec::from_iter(fields)));
        f.debug_struct("Block")
            .field("header", &self.header())
            .field("lost_names", &Vec::from_iter(self.lost_names()))
            .field("entries", &Vec::from_iter(entries))
            .finish()
    }
}

impl HeapBytes for Arc<Block> {
    fn heap_bytes(&self) -> usize {
        Self::BLOCK_SIZE + self.rows.heap_bytes() + self.bytes.heap_bytes()
    }

    fn relocate(&mut self) {
        if let Some(block) = self.relocate_block() {
            block.rows.relocate();
            block.bytes.relocate();
        }
    }
}

/// An entry's names and values.
#[derive(Clone)]
pub(crate) struct Fields<'a> {
    first_entry: Option<packed::Iter<'a>>,
    own: packed::Iter<'a>,
    left: usize,
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let name = match &mut self.first_entry {
            Some(first) => first.next().zip(first.next())?.0,
            None => self.own.next()?,
        };
        Some((name, self.own.next()?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Fields<'_> {}

#[inline]
fn stored<'a>(fields: &[&'a [u8]], shares_names: bool) -> impl Iterator<Item = &'a [u8]> {
    let skipped = usize::from(shares_names);
    fields[skipped..].iter().step_by(1 + skipped).copied()
}

/// What Redis spends on flags, the ID's distance from the node's first, the fields and a count.
#[inline]
fn entry_size(first: StreamId, id: StreamId, fields: &[&[u8]], shares_names: bool) -> usize {
    let count = (fields.len() / 2) as i64;
    let counts = if shares_names {
        integer_size(count + 3)
    } else {
        integer_size(count) + integer_size(2 * count + 4)
    };
    let elements: usize = stored(fields, shares_names).map(element_size).sum();
    2 + integer_size(id.millis.wrapping_sub(first.millis) as i64)
        + integer_size(id.sequence.wrapping_sub(first.sequence) as i64)
        + elements
        + counts
}

/// An element's size in a listpack.
#[inline]
fn element_size(element: &[u8]) -> usize {
    match (integer::parse(element), element.len()) {
        (Some(number), _) => integer_size(number),
        (None, len @ ..64) => len + 2,
        (None, len @ ..126) => len + 3,
        (None, len @ ..4096) => len + 4,
        // After it comes its length, at 7 bits a byte.
        (None, len) => len + 5 + (len + 6).ilog(128) as usize + 1,
    }
}

#[inline]
fn integer_size(number: i64) -> usize {
    let bits = 65 - (number ^ (number >> 63)).leading_zeros();
    match bits {
        ..=8 if number >= 0 => 2,
        ..=13 => 3,
        14..=16 => 4,
        17..=24 => 5,
        25..=32 => 6,
        _ => 10,
    }
}
