//! A position in input that is still arriving. No byte is searched twice.

use std::ops::Range;

use super::{MAX_BULK_LEN, ProtocolError};
use crate::types::integer;

#[derive(Debug, Default)]
pub(super) struct Cursor {
    /// Where the next line or payload starts.
    position: usize,
    /// How many bytes from there are known not to end the line.
    searched: usize,
}

impl Cursor {
    pub(super) fn position(&self) -> usize {
        self.position
    }

    /// Whether more than `limit` bytes have come without the end of the line.
    pub(super) fn line_exceeds(&self, limit: usize) -> bool {
        self.searched > limit
    }

    /// Takes a line that ends in CR LF. Like Redis, it trusts that the byte after CR is LF.
    pub(super) fn line<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let len = self.distance_to(b'\r', input)?;
        Some(&input[self.take(len, 2, input)?])
    }

    /// Takes a line that ends in LF.
    pub(super) fn inline<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let len = self.distance_to(b'\n', input)?;
        Some(&input[self.take(len, 1, input)?])
    }

    /// Takes `len` bytes and the CR LF after them.
    pub(super) fn payload(&mut self, len: usize, input: &[u8]) -> Option<Range<usize>> {
        self.take(len, 2, input)
    }

    fn distance_to(&mut self, end: u8, input: &[u8]) -> Option<usize> {
        let unseen = input.get(self.position + self.searched..)?;
        let found = unseen.iter().position(|&byte| byte == end);
        self.searched += found.unwrap_or(unseen.len());
        found.map(|_| self.searched)
    }

    fn take(&mut self, len: usize, ending: usize, input: &[u8]) -> Option<Range<usize>> {
        let taken = self.position..self.position + len;
        (taken.end + ending <= input.len()).then(|| {
            *self = Self {
                position: taken.end + ending,
                searched: 0,
            };
            taken
        })
    }
}

/// Reads the length of a bulk string.
pub(super) fn bulk_len(text: &[u8]) -> Result<usize, ProtocolError> {
    integer::parse(text)
        .and_then(|len| usize::try_from(len).ok())
        .filter(|&len| len <= MAX_BULK_LEN)
        .ok_or(ProtocolError::InvalidLength)
}
