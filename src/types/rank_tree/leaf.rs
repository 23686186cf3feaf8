//! A run of items: their keys in one array, and their bytes end to end in one buffer.
//!
//! An item with more than [`MAX_INLINE`] bytes has its own shared allocation and takes no room in
//! the buffer, so that moving or copying a leaf never copies it.

use std::ops::Range;
use std::sync::Arc;

use super::Item;
use super::node::{MAX_WIDTH, equal_range, partition_point};
use crate::types::ARC_HEADER;

const MAX_INLINE: usize = 128;

/// Where an item stops, which is also where the next one starts.
#[derive(Clone, Copy, Default)]
struct End {
    /// Bytes of the buffer used so far.
    inline: u16,
    /// Long items so far.
    long: u16,
}

#[derive(Clone)]
#[repr(C)] // Keeps what every visit reads in the cache line of the reference counts.
pub(super) struct Leaf {
    len: usize,
    inline: Vec<u8>,
    long: Vec<Arc<[u8]>>,
    keys: [u64; MAX_WIDTH],
    /// Item `i` lies between `ends[i]` and `ends[i + 1]`.
    ends: [End; MAX_WIDTH + 1],
}

impl Leaf {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn first_key(&self) -> u64 {
        self.keys[0]
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let long = self.long.iter().map(|bytes| ARC_HEADER + bytes.len());
        self.inline.capacity() + self.long.capacity() * size_of::<Arc<[u8]>>() + long.sum::<usize>()
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Item<'_> {
        let (inline, long) = self.spans(index..index + 1);
        let bytes = if long.is_empty() {
            &self.inline[inline]
        } else {
            &self.long[long.start][..]
        };
        (self.keys[index], bytes)
    }

    /// The item's index, or as `Err` the index at which to insert it.
    pub(super) fn search(&self, key: u64, bytes: &[u8]) -> Result<usize, usize> {
        let index = self.candidate(key, bytes)?;
        match self.get(index).1.cmp(bytes) {
            std::cmp::Ordering::Less => Err(index + 1),
            std::cmp::Ordering::Equal => Ok(index),
            std::cmp::Ordering::Greater => Err(index),
        }
    }

    /// The only index that the item can have, or as `Err` the gap for a key that no item has.
    /// It reads no bytes unless several items have the key.
    pub(super) fn candidate(&self, key: u64, bytes: &[u8]) -> Result<usize, usize> {
        let mut ties = equal_range(&self.keys[..self.len], key);
        ties.next_back().ok_or(ties.start)?;
        Ok(partition_point(ties, |index| self.get(index).1 < bytes))
    }

    pub(super) fn insert(&mut self, index: usize, key: u64, bytes: &[u8]) {
        let start = self.ends[index];
        let size = if bytes.len() > MAX_INLINE {
            self.long.insert(start.long.into(), bytes.into());
            End { inline: 0, long: 1 }
        } else {
            self.insert_inline(start.inline.into(), bytes);
            End {
                inline: bytes.len() as u16,
                long: 0,
            }
        };
        self.keys.copy_within(index..self.len, index + 1);
        self.keys[index] = key;
        self.len += 1;
        self.ends.copy_within(index..self.len, index + 1);
        for end in &mut self.ends[index + 1..=self.len] {
            *end = *end + size;
        }
    }

    pub(super) fn remove(&mut self, run: Range<usize>) {
        let (inline, long) = self.spans(run.clone());
        self.inline.drain(inline);
        self.long.drain(long);
        if self.inline.len() < self.inline.capacity() / 2 {
            self.inline.shrink_to_fit();
        }
        let size = self.ends[run.end] - self.ends[run.start];
        self.keys.copy_within(run.end..self.len, run.start);
        self.ends.copy_within(run.end..=self.len, run.start);
        self.len -= run.len();
        for end in &mut self.ends[run.start..=self.len] {
            *end = *end - size;
        }
    }

    /// Copies a run of `other`'s items to the end.
    pub(super) fn append(&mut self, other: &Self, run: Range<usize>) {
        let (inline, long) = other.spans(run.clone());
        self.inline.reserve_exact(inline.len());
        self.inline.extend_from_slice(&other.inline[inline]);
        self.long.extend_from_slice(&other.long[long]);
        let (from, to) = (other.ends[run.start], self.ends[self.len]);
        for index in run {
            self.keys[self.len] = other.keys[index];
            self.len += 1;
            self.ends[self.len] = other.ends[index + 1] - from + to;
        }
    }

    /// Where a run of items lies in `inline` and in `long`.
    #[inline]
    fn spans(&self, run: Range<usize>) -> (Range<usize>, Range<usize>) {
        let (start, end) = (self.ends[run.start], self.ends[run.end]);
        (
            start.inline.into()..end.inline.into(),
            start.long.into()..end.long.into(),
        )
    }

    fn insert_inline(&mut self, offset: usize, bytes: &[u8]) {
        let old_len = self.inline.len();
        if self.inline.capacity() - old_len < bytes.len() {
            // Doubling would leave a third of all buffers' room unused.
            self.inline.reserve_exact(bytes.len() + old_len / 4);
        }
        self.inline.extend_from_slice(bytes);
        self.inline
            .copy_within(offset..old_len, offset + bytes.len());
        self.inline[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl Default for Leaf {
    fn default() -> Self {
        Self {
            len: 0,
            inline: Vec::new(),
            long: Vec::new(),
            keys: [0; MAX_WIDTH],
            ends: [End::default(); MAX_WIDTH + 1],
        }
    }
}

impl<'a> FromIterator<Item<'a>> for Leaf {
    fn from_iter<I: IntoIterator<Item = Item<'a>>>(items: I) -> Self {
        let mut leaf = Self::default();
        for (key, bytes) in items {
            leaf.insert(leaf.len, key, bytes);
        }
        leaf.inline.shrink_to_fit();
        leaf
    }
}

impl std::ops::Add for End {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            inline: self.inline + other.inline,
            long: self.long + other.long,
        }
    }
}

impl std::ops::Sub for End {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            inline: self.inline - other.inline,
            long: self.long - other.long,
        }
    }
}
