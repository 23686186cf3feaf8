//! The ranges and the inputs that the methods for sorted sets take.

use std::ops::{Bound, RangeBounds};

use super::ToBytes;
use crate::engine::Key;
use crate::ops::index::IndexRange;
use crate::ops::sorted_set::algebra::{Combination, Operator};
use crate::ops::sorted_set::range::{Selection, Span};
use crate::types::sorted_set::LexBound;
use crate::{Aggregate, Bytes, Result};

/// A part of a sorted set, and the direction to list it in. A range of ranks converts to one.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// db.zadd("board", [(10.0, "ann"), (20.0, "bo"), (30.0, "cy")])?;
/// let second_page = ZRange::by_score(10.0..=30.0).rev().limit(2, 2);
/// assert_eq!(db.zrange("board", second_page)?, ["ann"]);
/// # larder::Result::Ok(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ZRange {
    bounds: Bounds,
    from_top: bool,
    skip: usize,
    take: usize,
}

#[derive(Debug, Clone)]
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

/// The keys of a union or an intersection, and how their scores merge. A list of keys converts to
/// one. A key may also hold a plain set, whose members score 1.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// db.zadd("old", [(10.0, "ann")])?;
/// db.zadd("new", [(7.0, "ann")])?;
/// let inputs = ZInputs::weighted([("old", 0.5), ("new", 1.0)]).aggregate(Aggregate::Max);
/// assert_eq!(db.zunion(inputs)?, [("ann".into(), 7.0)]);
/// # larder::Result::Ok(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct ZInputs {
    pub(super) keys: Vec<Bytes>,
    weights: Vec<f64>,
    aggregate: Aggregate,
}

impl ZInputs {
    /// Keys whose scores count as they are.
    pub fn new(keys: impl IntoIterator<Item: ToBytes>) -> Self {
        Self::weighted(keys.into_iter().map(|key| (key, 1.0)))
    }

    /// Keys, each with a factor for its scores.
    #[doc(alias = "WEIGHTS")]
    pub fn weighted(keys: impl IntoIterator<Item = (impl ToBytes, f64)>) -> Self {
        let (keys, weights) = keys
            .into_iter()
            .map(|(key, weight)| (Bytes::from(key.to_bytes().as_ref()), weight))
            .unzip();
        Self {
            keys,
            weights,
            aggregate: Aggregate::Sum,
        }
    }

    /// Merges scores in another way than by summing them.
    pub fn aggregate(self, aggregate: Aggregate) -> Self {
        Self { aggregate, ..self }
    }

    pub(super) fn combination<'a>(
        &'a self,
        operator: Operator,
        keys: &'a [Key],
    ) -> Combination<'a> {
        Combination {
            operator,
            keys,
            weights: &self.weights,
            aggregate: self.aggregate,
        }
    }
}

impl<I: IntoIterator<Item: ToBytes>> From<I> for ZInputs {
    fn from(keys: I) -> Self {
        Self::new(keys)
    }
}
