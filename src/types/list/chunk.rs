//! A run of a large list's elements: one length byte each, and their bytes end to end in a buffer
//! that has room at both ends.
//!
//! A long element has a shared allocation of its own and takes no room in the buffer, so moving or
//! copying a chunk never copies it.

use std::ops::Range;
use std::slice;

use crate::heap::{Arc, HeapVec};
use crate::types::deque::{self, Deque};

/// The length byte of an element that has this many bytes or more.
pub(super) const LONG: u8 = u8::MAX;

#[derive(Clone, Debug, Default)]
pub(super) struct Chunk {
    lengths: HeapVec<u8>,
    /// The short elements, from `head` on.
    buffer: HeapVec<u8>,
    head: usize,
    long: Deque<Arc<[u8]>>,
    /// The sum of the long elements' lengths, and of what their blocks take.
    long_bytes: usize,
    long_heap_bytes: usize,
}

/// How many bytes of short elements, and how many long elements, a run of elements has.
#[derive(Clone, Copy)]
struct Sizes {
    short: usize,
    long: usize,
}

impl Chunk {
    pub(super) fn len(&self) -> usize {
        self.lengths.len()
    }

    /// The sum of the elements' lengths.
    pub(super) fn content_bytes(&self) -> usize {
        self.short().len() + self.long_bytes
    }

    /// Counts the `Arc` that holds the chunk too.
    pub(super) fn heap_bytes(&self) -> usize {
        let short = self.lengths.heap_bytes() + self.buffer.heap_bytes();
        Arc::<Self>::BLOCK_SIZE + short + self.long.heap_bytes() + self.long_heap_bytes
    }

    pub(super) fn relocate(&mut self) {
        self.lengths.relocate();
        self.buffer.relocate();
        self.long.relocate().for_each(|element| element.relocate());
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &[u8] {
        let before = self.before(index);
        match self.lengths[index] {
            LONG => &self.long[before.long],
            len => &self.short()[before.short..][..len.into()],
        }
    }

    pub(super) fn range(&self, indexes: Range<usize>) -> Iter<'_> {
        let (start, end) = (self.before(indexes.start), self.before(indexes.end));
        Iter {
            lengths: self.lengths[indexes].iter(),
            short: &self.short()[start.short..end.short],
            long: self.long.range(start.long..end.long),
        }
    }

    pub(super) fn insert(&mut self, index: usize, element: &[u8]) {
        let before = self.before(index);
        let len = u8::try_from(element.len()).unwrap_or(LONG);
        if len == LONG {
            self.insert_long(before.long, element.into());
        } else {
            self.insert_short(before.short, element);
        }
        self.lengths.insert(index, len);
    }

    pub(super) fn replace(&mut self, index: usize, element: &[u8]) {
        let len = self.lengths[index];
        if len != LONG && usize::from(len) == element.len() {
            let start = self.head + self.before(index).short;
            self.buffer[start..][..element.len()].copy_from_slice(element);
        } else {
            self.remove(index..index + 1);
            self.insert(index, element);
        }
    }

    pub(super) fn remove(&mut self, indexes: Range<usize>) {
        let (before, run) = (self.before(indexes.start), self.sizes(indexes.clone()));
        self.lengths.drain(indexes);
        if before.short == 0 {
            self.head += run.short;
        } else {
            let start = self.head + before.short;
            self.buffer.drain(start..start + run.short);
        }
        for _ in 0..run.long {
            let element = self.long.remove(before.long);
            self.long_bytes -= element.len();
            self.long_heap_bytes -= element.block_size();
        }
        if self.short().len() + usize::from(LONG) < self.buffer.capacity() / 4 {
            self.shrink_to_fit();
        }
    }

    pub(super) fn append(&mut self, other: &Self) {
        self.lengths.extend_from_slice(&other.lengths);
        self.buffer.extend_from_slice(other.short());
        for element in other.long.iter() {
            self.insert_long(self.long.len(), element.clone());
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        if self.buffer.capacity() > self.short().len() {
            self.reallocate(0, 0);
        }
        self.lengths.shrink_to_fit();
        self.long.shrink_to_fit();
    }

    #[inline]
    fn short(&self) -> &[u8] {
        &self.buffer[self.head..]
    }

    /// What lies before `index`, counted from the nearer end.
    #[inline(always)]
    fn before(&self, index: usize) -> Sizes {
        if index <= self.len() / 2 {
            return self.sizes(0..index);
        }
        let after = self.sizes(index..self.len());
        Sizes {
            short: self.short().len() - after.short,
            long: self.long.len() - after.long,
        }
    }

    #[inline]
    fn sizes(&self, indexes: Range<usize>) -> Sizes {
        let lengths = &self.lengths[indexes];
        let sum: u32 = lengths.iter().copied().map(u32::from).sum();
        let long = match self.long.len() {
            0 => 0,
            _ => lengths.iter().filter(|&&len| len == LONG).count(),
        };
        let short = sum as usize - long * usize::from(LONG);
        Sizes { short, long }
    }

    fn insert_long(&mut self, index: usize, element: Arc<[u8]>) {
        self.long_bytes += element.len();
        self.long_heap_bytes += element.block_size();
        self.long.insert(index, element);
    }

    fn insert_short(&mut self, offset: usize, element: &[u8]) {
        let used = self.short().len();
        let back_room = self.buffer.capacity() - self.buffer.len();
        // Growing one end keeps some room at the other, or alternating pushes would each reallocate.
        if offset == 0 && used > 0 {
            if self.head < element.len() {
                self.reallocate(element.len() + used, back_room.min(used / 2));
            }
            self.head -= element.len();
        } else {
            if back_room < element.len() {
                self.reallocate(self.head.min(used / 2), element.len() + used);
            }
            let tail = self.head + offset..self.buffer.len();
            self.buffer.extend_from_slice(element);
            if tail.is_empty() {
                return;
            }
            self.buffer
                .copy_within(tail.clone(), tail.start + element.len());
        }
        self.buffer[self.head + offset..][..element.len()].copy_from_slice(element);
    }

    fn reallocate(&mut self, front_room: usize, back_room: usize) {
        let mut buffer = HeapVec::with_capacity(front_room + self.short().len() + back_room);
        buffer.resize(front_room, 0);
        buffer.extend_from_slice(self.short());
        self.buffer = buffer;
        self.head = front_room;
    }
}

#[derive(Clone)]
pub(super) struct Iter<'a> {
    lengths: slice::Iter<'a, u8>,
    short: &'a [u8],
    long: deque::Iter<'a, Arc<[u8]>>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        match *self.lengths.next()? {
            LONG => self.long.next().map(Arc::as_ref),
            len => self.short.split_off(..usize::from(len)),
        }
    }
}

impl DoubleEndedIterator for Iter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        match *self.lengths.next_back()? {
            LONG => self.long.next_back().map(Arc::as_ref),
            len => self.short.split_off(self.short.len() - usize::from(len)..),
        }
    }
}
