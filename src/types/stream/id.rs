//! The ID of a stream's entry.

use std::cmp::Ordering;
use std::fmt;
use std::num::ParseIntError;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::types::ordered_map::HeapBytes;

/// The ID of a stream's entry: a time, and a number that orders the entries of that millisecond.
///
/// ```
/// use larder::stream::StreamId;
///
/// assert_eq!("1700-2".parse(), Ok(StreamId::new(1700, 2)));
/// assert_eq!(StreamId::new(1700, 0).to_string(), "1700-0");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct StreamId {
    /// Unix milliseconds, if the ID was generated.
    pub millis: u64,
    /// The place within the millisecond.
    pub sequence: u64,
}

impl StreamId {
    /// `0-0`, which comes before every entry.
    pub const MIN: Self = Self::new(0, 0);
    /// The last ID that an entry can have.
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);
    pub(crate) const ALL: RangeInclusive<Self> = Self::MIN..=Self::MAX;
    pub(crate) const NONE: RangeInclusive<Self> = Self::MAX..=Self::MIN;

    /// The ID `millis-sequence`.
    pub const fn new(millis: u64, sequence: u64) -> Self {
        Self { millis, sequence }
    }

    /// The time above the sequence, in one number.
    #[inline]
    pub(crate) fn to_bits(self) -> u128 {
        u128::from(self.millis) << 64 | u128::from(self.sequence)
    }

    pub(crate) fn next(self) -> Option<Self> {
        match self.sequence.checked_add(1) {
            Some(sequence) => Some(Self::new(self.millis, sequence)),
            None => Some(Self::new(self.millis.checked_add(1)?, 0)),
        }
    }

    pub(crate) fn previous(self) -> Option<Self> {
        match self.sequence.checked_sub(1) {
            Some(sequence) => Some(Self::new(self.millis, sequence)),
            None => Some(Self::new(self.millis.checked_sub(1)?, u64::MAX)),
        }
    }

    /// Lends the ID's text, without the cost of a formatter.
    #[inline]
    pub(crate) fn with_text<R>(self, read: impl FnOnce(&[u8]) -> R) -> R {
        let (mut text, mut len) = ([b'-'; 41], 0);
        for number in [self.millis, self.sequence] {
            let mut buffer = itoa::Buffer::new();
            let digits = buffer.format(number).as_bytes();
            text[len..][..digits.len()].copy_from_slice(digits);
            len += digits.len() + 1;
        }
        read(&text[..len - 1])
    }
}

impl HeapBytes for StreamId {}

/// By time and then by sequence. As one number that takes no branch, which speeds up searches.
impl Ord for StreamId {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.to_bits().cmp(&other.to_bits())
    }
}

impl PartialOrd for StreamId {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.pad(&String::from_utf8_lossy(text)))
    }
}

impl fmt::Debug for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads `millis-sequence`, or `millis` alone for a sequence of 0.
impl FromStr for StreamId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (millis, sequence) = text.split_once('-').unwrap_or((text, "0"));
        Ok(Self::new(millis.parse()?, sequence.parse()?))
    }
}
