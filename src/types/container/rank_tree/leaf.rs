//! A run of items: their keys in order, and for each the place of its bytes in one buffer.
//!
//! The buffer is in order of arrival, so that a write moves no other item's bytes. An item with
//! more than [`MAX_INLINE`] bytes has its own shared allocation, so that moving or copying a leaf
//! never copies it.

use std::mem;
use std::ops::Range;

use super::Item;
use super::keys::Keys;
use super::node::{MAX_WIDTH, partition_point};
use crate::heap::{Arc, HeapVec};

const MAX_INLINE: usize = 128;

#[derive(Clone, Copy)]
enum Place {
    Inline { len: u8, start: u16 },
    Long(u8),
}

impl Place {
    fn inline_len(&self) -> usize {
        match *self {
            Self::Inline { len, .. } => len.into(),
            Self::Long(_) => 0,
        }
    }
}

#[derive(Clone)]
#[repr(C)] // Keeps what every visit reads beside the reference count.
pub(super) struct Leaf {
    inline: HeapVec<u8>,
    /// Bytes of `inline` that belong to removed items.
    garbage: usize,
    long: HeapVec<Arc<[u8]>>,
    keys: Keys,
    places: [Place; MAX_WIDTH],
}

impl Leaf {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub(super) fn first_key(&self) -> u64 {
        self.keys[0]
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        let long = self.long.iter().map(|bytes| bytes.block_size());
        self.inline.heap_bytes() + self.long.heap_bytes() + long.sum::<usize>()
    }

    pub(super) fn relocate(&mut self) {
        self.inline.relocate();
        self.long.relocate();
        self.long.iter_mut().for_each(|bytes| bytes.relocate());
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Item<'_> {
        let bytes = match self.places[index] {
            Place::Inline { len, start } => &self.inline[start.into()..][..len.into()],
            Place::Long(index) => &self.long[usize::from(index)],
        };
        (self.keys[index], bytes)
    }

    /// The item's index, or as `Err` the index at which to insert it.
    #[inline]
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
    #[inline]
    pub(super) fn candidate(&self, key: u64, bytes: &[u8]) -> Result<usize, usize> {
        let mut ties = self.keys.equal_range(key);
        ties.next_back().ok_or(ties.start)?;
        Ok(partition_point(ties, |index| self.get(index).1 < bytes))
    }

    pub(super) fn insert(&mut self, index: usize, key: u64, bytes: &[u8]) {
        let place = if bytes.len() > MAX_INLINE {
            self.store_long(bytes.into())
        } else {
            if self.inline.capacity() - self.inline.len() < bytes.len() {
                // Doubling would leave a third of all buffers' room unused.
                self.reallocate(bytes.len() + self.live_bytes() / 4);
            }
            store_inline(&mut self.inline, bytes)
        };
        let len = self.len();
        self.places.copy_within(index..len, index + 1);
        self.places[index] = place;
        self.keys.insert(index, key);
    }

    /// Gives an item another key if it is sure to keep its rank, and returns whether it did.
    #[inline]
    pub(super) fn rekey_in_place(&mut self, index: usize, key: u64) -> bool {
        // At an edge the neighbour is in another leaf, so the item's own key has to stand in.
        let below = self.keys[index.saturating_sub(1)];
        let above = self.keys[(index + 1).min(self.len() - 1)];
        let stays = below < key && key < above;
        if stays {
            self.keys.set(index, key);
        }
        stays
    }

    pub(super) fn remove(&mut self, run: Range<usize>) {
        for index in run.clone() {
            match self.places[index] {
                Place::Inline { len, .. } => self.garbage += usize::from(len),
                Place::Long(long) => self.release_long(long),
            }
        }
        let len = self.len();
        self.places.copy_within(run.end..len, run.start);
        self.keys.remove(run);
        if self.live_bytes() < self.inline.capacity() / 3 {
            self.reallocate(0);
        }
    }

    /// Copies a run of `other`'s items to the end.
    pub(super) fn append(&mut self, other: &Self, run: Range<usize>) {
        let places = &other.places[run.clone()];
        let size: usize = places.iter().map(Place::inline_len).sum();
        self.inline.reserve_exact(size + size / 8);
        for (index, &place) in (self.len()..).zip(places) {
            self.places[index] = match place {
                Place::Inline { len, start } => {
                    let bytes = &other.inline[start.into()..][..len.into()];
                    store_inline(&mut self.inline, bytes)
                }
                Place::Long(long) => self.store_long(other.long[usize::from(long)].clone()),
            };
        }
        self.keys.extend(&other.keys[run]);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.inline.shrink_to_fit();
    }

    fn live_bytes(&self) -> usize {
        self.inline.len() - self.garbage
    }

    /// Leaves the buffer with no garbage, and with `room` bytes to spare.
    fn reallocate(&mut self, room: usize) {
        if self.garbage == 0 {
            let len = self.inline.len();
            self.inline.shrink_to(len + room);
            return self.inline.reserve_exact(room);
        }
        let new = HeapVec::with_capacity(self.live_bytes() + room);
        let old = mem::replace(&mut self.inline, new);
        for place in &mut self.places[..self.keys.len()] {
            if let Place::Inline { len, start } = *place {
                *place = store_inline(&mut self.inline, &old[start.into()..][..len.into()]);
            }
        }
        self.garbage = 0;
    }

    fn store_long(&mut self, bytes: Arc<[u8]>) -> Place {
        self.long.push(bytes);
        Place::Long(self.long.len() as u8 - 1)
    }

    #[cold]
    fn release_long(&mut self, released: u8) {
        self.long.remove(released.into());
        for place in &mut self.places[..self.keys.len()] {
            if let Place::Long(index) = place
                && *index > released
            {
                *index -= 1;
            }
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        let places = self.places[..self.len()].iter();
        let inline_bytes: usize = places.clone().map(Place::inline_len).sum();
        assert_eq!(inline_bytes, self.live_bytes());
        let long = places.filter(|place| matches!(place, Place::Long(_)));
        assert_eq!(long.count(), self.long.len());
    }
}

#[inline]
fn store_inline(buffer: &mut HeapVec<u8>, bytes: &[u8]) -> Place {
    let (len, start) = (bytes.len() as u8, buffer.len() as u16);
    buffer.extend_from_slice(bytes);
    Place::Inline { len, start }
}

impl Default for Leaf {
    fn default() -> Self {
        Self {
            inline: HeapVec::default(),
            garbage: 0,
            long: HeapVec::default(),
            keys: Keys::default(),
            places: [Place::Long(0); MAX_WIDTH],
        }
    }
}

impl<'a> FromIterator<Item<'a>> for Leaf {
    fn from_iter<I: IntoIterator<Item = Item<'a>>>(items: I) -> Self {
        let mut leaf = Self::default();
        for (key, bytes) in items {
            leaf.insert(leaf.len(), key, bytes);
        }
        leaf.shrink_to_fit();
        leaf
    }
}
