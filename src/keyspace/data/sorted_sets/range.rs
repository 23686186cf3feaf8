//! The typed methods for ranges of a sorted set.

use std::ops::{Bound, RangeBounds};

use crate::keyspace::Access;
use crate::ops::index::IndexRange;
use crate::ops::sorted_set::owned;
use crate::ops::sorted_set::range::{Selection, Span, zcount, zrange, zrangestore, zremrange};
use crate::types::sorted_set::LexBound;
use crate::{Bytes, Keyspace, Result, ToBytes, Transaction};

/// Reading, counting and removing ranges of a [sorted set](super::SortedSetMethods), on a
/// [`Keyspace`] or a [`Transaction`]. n is the size of the set, and m that of the range.
///
/// Ranges are Rust's: `..` is everything, `a..b` leaves out `b`, and Redis's pair `a b` is `a..=b`.
///
/// The examples start from `db.zadd("board", [(10.0, "ann"), (20.0, "bo")])`.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait SortedSetRangeMethods: Access {
    /// The members in a range of ranks, where `..` is all of them, or in any [`ZRange`]. O(log n + m).
    ///
    /// Redis's `0 -1` is `..` or `0..=-1`. As in any Rust range, `0..-1` leaves out its end.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zrange("board", ..)?, ["ann", "bo"]);
    /// assert_eq!(db.zrange("board", 0..-1)?, ["ann"]); // without the last
    /// assert_eq!(db.zrange("board", ZRange::by_score(15.0..))?, ["bo"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias(
        "ZRANGEBYSCORE",
        "ZRANGEBYLEX",
        "ZREVRANGE",
        "ZREVRANGEBYSCORE",
        "ZREVRANGEBYLEX"
    ))]
    fn zrange(&self, key: impl ToBytes, range: impl Into<ZRange>) -> Result<Vec<Bytes>> {
        let range = range.into();
        self.read(key, |key| {
            zrange(key, range.checked()?, |(member, _)| member.into())
        })
    }

    /// The members in a range, with their scores. O(log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// let top = db.zrange_with_scores("board", ZRange::by_rank(..1).rev())?;
    /// assert_eq!(top, [("bo".into(), 20.0)]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("WITHSCORES"))]
    fn zrange_with_scores(
        &self,
        key: impl ToBytes,
        range: impl Into<ZRange>,
    ) -> Result<Vec<(Bytes, f64)>> {
        let range = range.into();
        self.read(key, |key| zrange(key, range.checked()?, owned))
    }

    /// Replaces `destination` with a range of `source`, and returns its size. O(log n + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zrangestore("podium", "board", -3..)?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zrangestore(
        &self,
        destination: impl ToBytes,
        source: impl ToBytes,
        range: impl Into<ZRange>,
    ) -> Result<usize> {
        let range = range.into();
        self.write_two(destination, source, |txn, destination, source| {
            zrangestore(txn, destination, source, range.checked()?)
        })
    }

    /// How many members have a score in `scores`, where `..` is any score. O(log n).
    ///
    /// Redis's `10 20` is `10.0..=20.0`. As in any Rust range, `10.0..20.0` leaves out its end.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zcount("board", 10.0..20.0)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zcount(&self, key: impl ToBytes, scores: impl RangeBounds<f64>) -> Result<usize> {
        count(self, key, &ZRange::by_score(scores))
    }

    /// How many members lie in `members`, where all have the same score. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.zadd("names", [(0.0, "ann"), (0.0, "bo")])?;
    /// assert_eq!(db.zlexcount("names", "a".."b")?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zlexcount<T: ToBytes>(
        &self,
        key: impl ToBytes,
        members: impl RangeBounds<T>,
    ) -> Result<usize> {
        count(self, key, &ZRange::by_lex(members))
    }

    /// Removes a range of ranks, where `..` is all of them, and returns how many members it had.
    /// O(log n + m).
    ///
    /// Redis's `0 -1` is `..` or `0..=-1`. As in any Rust range, `0..-1` leaves out its end.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zremrangebyrank("board", 0..-1)?, 1); // all but the highest
    /// assert_eq!(db.zremrangebyrank("board", ..)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zremrangebyrank(&self, key: impl ToBytes, ranks: impl RangeBounds<i64>) -> Result<usize> {
        remove(self, key, &ZRange::by_rank(ranks))
    }

    /// Removes a range of scores, where `..` is any score, and returns how many members it had.
    /// O(log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zremrangebyscore("board", ..=10.0)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zremrangebyscore(&self, key: impl ToBytes, scores: impl RangeBounds<f64>) -> Result<usize> {
        remove(self, key, &ZRange::by_score(scores))
    }

    /// Removes a range of members, where all have the same score, and counts them. O(log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.zadd("names", [(0.0, "ann"), (0.0, "bo")])?;
    /// assert_eq!(db.zremrangebylex("names", "b"..)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zremrangebylex<T: ToBytes>(
        &self,
        key: impl ToBytes,
        members: impl RangeBounds<T>,
    ) -> Result<usize> {
        remove(self, key, &ZRange::by_lex(members))
    }
}

impl SortedSetRangeMethods for Keyspace {}
impl SortedSetRangeMethods for Transaction<'_> {}

fn count(db: &impl Access, key: impl ToBytes, range: &ZRange) -> Result<usize> {
    db.read(key, |key| zcount(key, range.checked()?.span))
}

fn remove(db: &impl Access, key: impl ToBytes, range: &ZRange) -> Result<usize> {
    db.write(key, |txn, key| zremrange(txn, key, range.checked()?.span))
}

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
    /// The members with these ranks: `..` is all of them, `..3` the first three and `-3..` the last
    /// three. `0..-1` leaves out the last.
    pub fn by_rank(ranks: impl RangeBounds<i64>) -> Self {
        Self::new(Bounds::Ranks(IndexRange::new(ranks)))
    }

    /// The members with these scores: `..` is any, and Redis's `10 20` is `10.0..=20.0`.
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

    fn checked(&self) -> Result<Selection<'_>> {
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
