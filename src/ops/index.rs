//! Indexes into a list or a sorted set: 0 is the first element and -1 the last.

use std::ops::{Bound, Range, RangeBounds};

/// The position that `index` stands for among `len` elements, if there is one.
#[inline]
pub(crate) fn position(index: i64, len: usize) -> Option<usize> {
    usize::try_from(from_start(index, len))
        .ok()
        .filter(|&position| position < len)
}

/// A range of indexes, either of which may count from the end.
///
/// A typed method takes one as `impl RangeBounds<i64>`: `..` is everything, `..3` the first three,
/// `-3..` the last three and `..-1` all but the last. A command's pair is `start..=stop`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct IndexRange(Bound<i64>, Bound<i64>);

impl IndexRange {
    pub(crate) fn new(range: impl RangeBounds<i64>) -> Self {
        Self(range.start_bound().cloned(), range.end_bound().cloned())
    }

    /// The positions that it covers among `len` elements. The end is never before the start.
    pub(crate) fn within(self, len: usize) -> Range<usize> {
        let clamp = |position: i128| position.clamp(0, len as i128) as usize;
        let before = |index| clamp(from_start(index, len));
        let after = |index| clamp(from_start(index, len) + 1);
        let start = match self.0 {
            Bound::Included(index) => before(index),
            Bound::Excluded(index) => after(index),
            Bound::Unbounded => 0,
        };
        let end = match self.1 {
            Bound::Included(index) => after(index),
            Bound::Excluded(index) => before(index),
            Bound::Unbounded => len,
        };
        start..end.max(start)
    }
}

#[inline]
fn from_start(index: i64, len: usize) -> i128 {
    i128::from(index) + if index < 0 { len as i128 } else { 0 }
}
