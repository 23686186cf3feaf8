//! The ranges that the methods for sorted sets take.

use std::ops::{Bound, RangeBounds};

use crate::ops::index::IndexRange;
use crate::ops::sorted_set::range::{Selection, Span};
use crate::types::sorted_set::LexBound;
use crate::{Bytes, Result, ToBytes};

/// A part of a sorted set, and the direction to list it in. A range of ranks converts to one.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// db.zadd("board", [(10.0, "ann"), (20.0, "bo"), (30.0, "cy")])?;
/// let second_page = ZRange::by_score(10.0..=30.0).rev().limit(2, 2);
/// assert_eq!(db.zrange("board", second_page)?, ["ann"]);
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct ZRange {
    bounds: Bounds,
    from_top: bool,
    skip: usize,
    take: usize,
}

#[derive(Debug, Clone, PartialEq)]
enum Bounds {
    Ranks(IndexRange),
    Scores(Bound<f64>, Bound<f64>),
    Members(Bound<Bytes>, Bound<Bytes>),
}

impl ZRange {
    /// The members with these ranks: `..3` is the first three, and `-3..` the last three.
    pub fn by_rank(ranks: impl RangeBounds<i64>) -> Self {
        Self::new(Bounds::Ranks(IndexRange::new(ranks)))
    }

    /// The members with these scores.
    #[doc(alias = "BYSCORE")]
    pub fn by_score(scores: impl RangeBounds<f64>) -> Self {
        Self::new(Bounds::Scores(
            scores.start_bound().cloned(),
            scores.end_bound().cloned(),
        ))
    }

    /// The members in this range of bytes. The result is unspecified unless all scores are equal.
    #[doc(alias = "BYLEX")]
    pub fn by_lex<T: ToBytes>(members: impl RangeBounds<T>) -> Self {
        let owned = |member: &T| member.to_bytes().as_ref().into();
        Self::new(Bounds::Members(
            members.start_bound().map(owned),
            members.end_bound().map(owned),
        ))
    }

    /// Lists the highest first, and counts ranks from there. Other bounds still go from low to high.
    pub fn rev(self) -> Self {
        Self {
            from_top: true,
            ..self
        }
    }

    /// Skips `offset` members and keeps up to `count`. The skipping is free.
    pub fn limit(self, offset: usize, count: usize) -> Self {
        Self {
            skip: offset,
            take: count,
            ..self
        }
    }

    fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            from_top: false,
            skip: 0,
            take: usize::MAX,
        }
    }

    pub(super) fn checked(&self) -> Result<Selection<'_>> {
        let span = match &self.bounds {
            Bounds::Ranks(ranks) => Span::Ranks(*ranks),
            Bounds::Scores(min, max) => Span::scores(*min, *max)?,
            Bounds::Members(min, max) => Span::Members(
                lex_bound(min, LexBound::Lowest),
                lex_bound(max, LexBound::Highest),
            ),
        };
        Ok(Selection {
            span,
            from_top: self.from_top,
            skip: self.skip,
            take: self.take,
        })
    }
}

impl<R: RangeBounds<i64>> From<R> for ZRange {
    fn from(ranks: R) -> Self {
        Self::by_rank(ranks)
    }
}

fn lex_bound<'a>(bound: &'a Bound<Bytes>, unbounded: LexBound<'a>) -> LexBound<'a> {
    match bound {
        Bound::Included(member) => LexBound::Included(member),
        Bound::Excluded(member) => LexBound::Excluded(member),
        Bound::Unbounded => unbounded,
    }
}
