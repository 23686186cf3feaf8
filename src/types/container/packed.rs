//! A sequence of byte strings in one exactly-sized allocation: the small form of a collection.
//!
//! The bytes are a four-byte count, then each element behind its length. A length takes one byte,
//! or `LONG` and four more. An empty sequence has no bytes at all. Every operation may walk or
//! move the whole sequence, so owners keep it to a few kilobytes.

use std::ops::Range;
use std::{fmt, iter};

use super::equality::same_bytes;
use crate::heap::{BoxedBytes, HeapVec};

const COUNT_BYTES: usize = size_of::<u32>();
const LONG: u8 = u8::MAX;

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Packed {
    bytes: BoxedBytes,
}

/// Where an element starts, or where the sequence ends. A change invalidates the positions after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position(usize);

impl Packed {
    pub(crate) fn len(&self) -> usize {
        let count = self.bytes.first_chunk();
        count.map_or(0, |count| u32::from_le_bytes(*count) as usize)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.bytes.heap_bytes()
    }

    pub(crate) fn relocate(&mut self) {
        self.bytes.relocate();
    }

    pub(crate) fn get(&self, index: usize) -> Option<&[u8]> {
        self.iter().nth(index)
    }

    pub(crate) fn iter(&self) -> Iter<'_> {
        self.iter_from(Position(0))
    }

    pub(crate) fn iter_from(&self, at: Position) -> Iter<'_> {
        Iter {
            elements: self.elements(),
            offset: at.0,
        }
    }

    /// The elements at these indexes. Indexes past the last are ignored.
    pub(crate) fn range(&self, indexes: Range<usize>) -> Iter<'_> {
        let mut elements = self.iter_from(self.position(indexes.start));
        let end = elements.clone().position_after(indexes.len());
        elements.elements = &elements.elements[..end.0];
        elements
    }

    /// The elements two at a time.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let mut elements = self.iter();
        iter::from_fn(
            #[inline(always)]
            move || Some((elements.next()?, elements.next()?)),
        )
    }

    /// The position of the element at `index`, or the end if there is none.
    pub(crate) fn position(&self, index: usize) -> Position {
        self.iter().position_after(index)
    }

    pub(crate) fn end(&self) -> Position {
        Position(self.elements().len())
    }

    /// Reads the sequence as rows of `width` elements and finds the first that starts with `key`.
    /// Returns the row's position and the elements after the key.
    #[inline]
    pub(crate) fn find(&self, key: &[u8], width: usize) -> Option<(Position, Iter<'_>)> {
        let mut elements = self.iter();
        loop {
            let row = elements.next_position();
            let candidate = elements.next()?;
            if same_bytes(candidate, key) {
                return Some((row, elements));
            }
            elements.position_after(width - 1);
        }
    }

    pub(crate) fn push(&mut self, elements: &[&[u8]]) {
        self.splice(self.end(), 0, elements);
    }

    pub(crate) fn insert(&mut self, at: Position, elements: &[&[u8]]) {
        self.splice(at, 0, elements);
    }

    pub(crate) fn remove(&mut self, at: Position, count: usize) {
        self.splice(at, count, &[]);
    }

    /// Moves the `count` elements at `from` to before the one at `to`, which is not among them
    /// unless it is the first. Returns where they are now.
    pub(crate) fn shift(&mut self, from: Position, count: usize, to: Position) -> Position {
        let end = self.iter_from(from).position_after(count).0;
        let (elements, size) = (&mut self.bytes[COUNT_BYTES..], end - from.0);
        if to.0 <= from.0 {
            elements[to.0..end].rotate_right(size);
            to
        } else {
            elements[from.0..to.0].rotate_left(size);
            Position(to.0 - size)
        }
    }

    /// Replaces the `removed` elements that start at `at`, which must exist, with `inserted`.
    pub(crate) fn splice(&mut self, at: Position, removed: usize, inserted: &[&[u8]]) {
        let count = self.len() - removed + inserted.len();
        if count == 0 {
            *self = Self::default();
            return;
        }
        let len = inserted.iter().copied().map(encoded_len).sum();
        let mut gap = if self.bytes.is_empty() {
            &mut self.bytes.resize_range(0..0, COUNT_BYTES + len)[COUNT_BYTES..]
        } else {
            let end = self.iter_from(at).position_after(removed);
            (self.bytes).resize_range(COUNT_BYTES + at.0..COUNT_BYTES + end.0, len)
        };
        for element in inserted {
            gap = encode(element, gap);
        }
        self.bytes[..COUNT_BYTES].copy_from_slice(&(count as u32).to_le_bytes());
    }

    fn elements(&self) -> &[u8] {
        self.bytes.get(COUNT_BYTES..).unwrap_or_default()
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        assert_eq!(self.iter().count(), self.len());
        assert_eq!(self.iter().next().is_none(), self.bytes.is_empty());
        assert_eq!(self.iter().map(encoded_len).sum::<usize>(), self.end().0);
    }
}

#[inline]
pub(crate) fn encoded_len(element: &[u8]) -> usize {
    if element.len() < usize::from(LONG) {
        1 + element.len()
    } else {
        1 + size_of::<u32>() + element.len()
    }
}

/// Adds an element to a buffer of its owner's, for [`Iter::over`] to read.
#[inline]
pub(crate) fn append(buffer: &mut HeapVec<u8>, element: &[u8]) {
    let start = buffer.len();
    buffer.resize(start + encoded_len(element), 0);
    encode(element, &mut buffer[start..]);
}

/// Writes `element` at the start of `gap` and returns what is left of the gap.
#[inline]
fn encode<'a>(element: &[u8], gap: &'a mut [u8]) -> &'a mut [u8] {
    let (prefix, gap) = gap.split_at_mut(encoded_len(element) - element.len());
    if let [short] = prefix {
        *short = element.len() as u8;
    } else {
        prefix[0] = LONG;
        prefix[1..].copy_from_slice(&(element.len() as u32).to_le_bytes());
    }
    let (body, gap) = gap.split_at_mut(element.len());
    body.copy_from_slice(element);
    gap
}

impl<'a> FromIterator<&'a [u8]> for Packed {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(elements: I) -> Self {
        let mut packed = Self::default();
        packed.push(&Vec::from_iter(elements));
        packed
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elements = self.iter().map(String::from_utf8_lossy);
        f.debug_list().entries(elements).finish()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Iter<'a> {
    elements: &'a [u8],
    offset: usize,
}

impl<'a> Iter<'a> {
    pub(crate) fn over(elements: &'a [u8]) -> Self {
        Self {
            elements,
            offset: 0,
        }
    }

    /// The position of the element that `next` would return.
    pub(crate) fn next_position(&self) -> Position {
        Position(self.offset)
    }

    #[inline]
    fn position_after(&mut self, skipped: usize) -> Position {
        self.take(skipped).for_each(drop);
        self.next_position()
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let mut start = self.offset + 1;
        let len = match *self.elements.get(self.offset)? {
            LONG => {
                let len = self.elements[start..].first_chunk()?;
                start += len.len();
                u32::from_le_bytes(*len) as usize
            }
            short => usize::from(short),
        };
        self.offset = start + len;
        Some(&self.elements[start..self.offset])
    }
}

/// Lengths are written only in front, so each step walks all that is left.
impl DoubleEndedIterator for Iter<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let last = self.clone().reduce(|_, later| later)?;
        self.elements = &self.elements[..self.elements.len() - encoded_len(last)];
        Some(last)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn splices_like_a_vec() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut packed, mut model) = (Packed::default(), Vec::<Vec<u8>>::new());
        for _ in 0..3000 {
            let index = rng.random_range(0..=model.len());
            let removed = rng.random_range(0..=(model.len() - index).min(3));
            let inserted: Vec<_> = (0..rng.random_range(0..3))
                .map(|_| vec![rng.random(); [0, 1, 16, 254, 255, 300][rng.random_range(0..6)]])
                .collect();
            let slices: Vec<_> = inserted.iter().map(Vec::as_slice).collect();
            packed.splice(packed.position(index), removed, &slices);
            model.splice(index..index + removed, inserted);
            packed.validate();
            assert!(packed.iter().eq(&model));
        }
    }

    #[test]
    fn find_looks_only_at_the_start_of_each_row() {
        let packed = Packed::from_iter([b"a", b"b", b"b", b"c"].map(|element| &element[..]));
        let (position, mut rest) = packed.find(b"b", 2).unwrap();
        assert_eq!(position, packed.position(2));
        assert_eq!(rest.next(), Some(&b"c"[..]));
        assert!(packed.find(b"c", 2).is_none());
        assert_eq!(packed.bytes.len(), COUNT_BYTES + 4 * 2);
    }
}
