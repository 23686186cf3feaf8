//! A part of a string, given by ends that may count backwards and may lie outside it.

use std::ops::{Bound, Range, RangeBounds};

/// A part of a string, in bytes or in bits.
///
/// `..` is the whole string, which is Redis's `0 -1`. Negative positions count from the end: `-2..` is
/// the last two, and `0..-1` all but the last. A position outside the string
/// moves to its nearest end, so that `..=-99` of a short string is its first byte, as in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    start: i64,
    end: Bound<i64>,
    unit_bits: u64,
}

impl Span {
    /// These bytes of the string.
    #[doc(alias = "BYTE")]
    pub fn bytes(range: impl RangeBounds<i64>) -> Self {
        Self::new(range, 8)
    }

    /// These bits of the string.
    #[doc(alias = "BIT")]
    pub fn bits(range: impl RangeBounds<i64>) -> Self {
        Self::new(range, 1)
    }

    fn new(range: impl RangeBounds<i64>, unit_bits: u64) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(-1) => i64::MAX,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        Self {
            start,
            end: range.end_bound().cloned(),
            unit_bits,
        }
    }

    /// Whether it runs on into the zeros after the string.
    pub(super) fn is_open(self) -> bool {
        self.end == Bound::Unbounded
    }

    /// The bits of `text` between the ends, once those have moved inside it.
    pub(super) fn clamped(self, text: &[u8]) -> Option<Range<u64>> {
        let len = text.len() as u64 * 8 / self.unit_bits;
        let resolve = |index: i64| match index {
            0.. => index.unsigned_abs(),
            _ => len.saturating_add_signed(index),
        };
        let start = resolve(self.start);
        let end = len.min(match self.end {
            Bound::Included(last) => resolve(last) + 1,
            Bound::Excluded(end) => resolve(end),
            Bound::Unbounded => len,
        });
        (start < end).then(|| start * self.unit_bits..end * self.unit_bits)
    }

    /// Like [`clamped`](Self::clamped), but reversed ends that both move to the start cover
    /// nothing. GETRANGE and BITCOUNT make this distinction, and BITPOS does not.
    pub(super) fn covered(self, text: &[u8]) -> Option<Range<u64>> {
        let reversed = matches!(self.end, Bound::Included(last) if last < self.start);
        self.clamped(text).filter(|_| !(reversed && self.start < 0))
    }

    /// The whole bytes of `text` that a span of bytes covers.
    pub(crate) fn of(self, text: &[u8]) -> &[u8] {
        let bits = self.covered(text).unwrap_or_default();
        &text[(bits.start / 8) as usize..(bits.end / 8) as usize]
    }
}
