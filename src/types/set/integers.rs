//! A small set of integers in ascending order.
//!
//! They are kept as text, so that a set lends out every member alike. The first byte is the width
//! of a row; each row is a length, the text and padding. Equal rows allow bisection.

use std::cmp::Ordering;

use crate::heap::BoxedBytes;

/// Every text passed in is an integer as [`parse`](crate::types::integer::parse) accepts it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Integers {
    bytes: BoxedBytes,
}

impl Integers {
    pub(super) fn from_sorted<'a>(texts: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let longest = texts.clone().map(<[u8]>::len).max();
        longest.map_or_else(Self::default, |len| Self::with_width(texts, 1 + len))
    }

    fn with_width<'a>(texts: impl Iterator<Item = &'a [u8]> + Clone, width: usize) -> Self {
        let mut bytes = BoxedBytes::default();
        let room = bytes.resize_range(0..0, 1 + texts.clone().count() * width);
        room[0] = width as u8;
        for (row, text) in room[1..].chunks_exact_mut(width).zip(texts) {
            write_row(row, text);
        }
        Self { bytes }
    }

    pub(super) fn len(&self) -> usize {
        self.rows().len() / self.width()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.bytes.heap_bytes()
    }

    pub(super) fn relocate(&mut self) {
        self.bytes.relocate();
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.rows().chunks_exact(self.width()).map(text_of)
    }

    pub(super) fn get(&self, index: usize) -> &[u8] {
        text_of(&self.rows()[index * self.width()..])
    }

    /// The index of `text`, or as `Err` the index at which to insert it.
    pub(super) fn search(&self, text: &[u8]) -> Result<usize, usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match compare(self.get(middle), text) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }

    pub(super) fn insert(&mut self, index: usize, text: &[u8]) {
        if text.len() >= self.width() {
            *self = Self::with_width(self.iter(), 1 + text.len());
        }
        let width = self.width();
        let start = 1 + index * width;
        write_row(self.bytes.resize_range(start..start, width), text);
    }

    pub(super) fn remove(&mut self, index: usize) {
        let width = self.width();
        let start = 1 + index * width;
        if self.len() == 1 {
            *self = Self::default();
        } else {
            self.bytes.resize_range(start..start + width, 0);
        }
    }

    fn width(&self) -> usize {
        self.bytes.first().map_or(1, |&width| width.into())
    }

    fn rows(&self) -> &[u8] {
        self.bytes.get(1..).unwrap_or_default()
    }
}

fn text_of(row: &[u8]) -> &[u8] {
    &row[1..][..row[0].into()]
}

fn write_row(row: &mut [u8], text: &[u8]) {
    row.fill(0);
    row[0] = text.len() as u8;
    row[1..][..text.len()].copy_from_slice(text);
}

/// Compares by value. Without leading zeros, more digits mean a greater magnitude.
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    let by_magnitude = a.len().cmp(&b.len()).then_with(|| a.iter().cmp(b));
    match (a.starts_with(b"-"), b.starts_with(b"-")) {
        (false, false) => by_magnitude,
        (true, true) => by_magnitude.reverse(),
        (true, false) => Ordering::Less,
        (false, true) => Ordering::Greater,
    }
}
