//! The typed methods for sorted sets.

mod algebra;
mod range;

use std::ops::RangeBounds;

pub use algebra::{SortedSetAlgebraMethods, ZInputs};
pub use range::ZRange;

use either::Either::{Left, Right};

use super::access::{Access, Few, one_or_list, with_slices};
use super::{ElementScan, ToBytes};
use crate::data::{AddIf, AddOutcome, Extreme, Picks};
use crate::ops::members;
use crate::ops::sorted_set::range::{zcount, zrange, zrangestore, zremrange};
use crate::ops::sorted_set::{self, Members, owned};
use crate::types::sorted_set::SortedSet;
use crate::{Bytes, Result};

/// Sorted sets, on a [`Keyspace`](crate::Keyspace) or a [`Transaction`](crate::Transaction).
///
/// Members are distinct, and ordered by score and then by their bytes. A missing key is an empty
/// set. NaN as a score, a bound or a weight gives [`Error::NotAFloat`](crate::Error::NotAFloat).
/// In the complexities, n is the size of the set and m that of the result.
///
/// [`SortedSetAlgebraMethods`] combines sets.
///
/// The examples start from `db.zadd("board", [(10.0, "ann"), (20.0, "bo")])`.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait SortedSetMethods: Access {
    /// Adds members or changes their scores, and returns how many were new. O(log n) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zadd(
        &self,
        key: impl ToBytes,
        members: impl IntoIterator<Item = (f64, impl ToBytes)>,
    ) -> Result<usize> {
        Ok(self.zadd_if(key, members, AddIf::Always)?.added)
    }

    /// Adds members or changes their scores where `condition` allows. O(log n) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// let best = db.zadd_if("board", [(5.0, "ann"), (25.0, "bo")], AddIf::Greater)?;
    /// assert_eq!((best.added, best.updated), (0, 1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zadd_if(
        &self,
        key: impl ToBytes,
        members: impl IntoIterator<Item = (f64, impl ToBytes)>,
        condition: AddIf,
    ) -> Result<AddOutcome> {
        with_members(members, |members| {
            self.write(key, |txn, key| {
                sorted_set::zadd(txn, key, members, condition)
            })
        })
    }

    /// Adds `amount` to a member's score, which starts at 0, and returns the sum. O(log n).
    ///
    /// Adding opposite infinities gives [`Error::UndefinedScore`](crate::Error::UndefinedScore).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zincrby("board", 2.5, "ann")?, 12.5);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zincrby(&self, key: impl ToBytes, amount: f64, member: impl ToBytes) -> Result<f64> {
        let sum = self.zincrby_if(key, amount, member, AddIf::Always)?;
        Ok(sum.expect("there was no condition"))
    }

    /// Adds `amount` to a member's score and returns the sum, if `condition` allows. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zincrby_if("board", 1.0, "cy", AddIf::Present)?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zincrby_if(
        &self,
        key: impl ToBytes,
        amount: f64,
        member: impl ToBytes,
        condition: AddIf,
    ) -> Result<Option<f64>> {
        let member = member.to_bytes();
        self.write(key, |txn, key| {
            sorted_set::zincrby(txn, key, member.as_ref(), amount, condition)
        })
    }

    /// Removes members and returns how many were there. O(log n) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zrem("board", ["ann", "cy"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zrem(&self, key: impl ToBytes, members: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        with_slices(members, |members| {
            self.write(key, |txn, key| sorted_set::zrem(txn, key, members))
        })
    }

    /// The number of members. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zcard("board")?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zcard(&self, key: impl ToBytes) -> Result<usize> {
        self.read(key, sorted_set::zcard)
    }

    /// A member's score. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zscore("board", "bo")?, Some(20.0));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zscore(&self, key: impl ToBytes, member: impl ToBytes) -> Result<Option<f64>> {
        let member = member.to_bytes();
        self.read(key, |key| sorted_set::zscore(key, member.as_ref()))
    }

    /// The scores of several members. O(1) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zmscore("board", ["bo", "cy"])?, [Some(20.0), None]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zmscore(
        &self,
        key: impl ToBytes,
        members: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<Option<f64>>> {
        with_slices(members, |members| {
            self.read(key, |key| sorted_set::zmscore(key, members))
        })
    }

    /// How many members are below this one. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zrank("board", "bo")?, Some(1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zrank(&self, key: impl ToBytes, member: impl ToBytes) -> Result<Option<usize>> {
        Ok(self
            .zrank_with_score(key, member, Extreme::Min)?
            .map(|(rank, _)| rank))
    }

    /// How many members are above this one. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zrevrank("board", "bo")?, Some(0));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zrevrank(&self, key: impl ToBytes, member: impl ToBytes) -> Result<Option<usize>> {
        Ok(self
            .zrank_with_score(key, member, Extreme::Max)?
            .map(|(rank, _)| rank))
    }

    /// A member's rank, counted from one end, and its score. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zrank_with_score("board", "bo", Extreme::Max)?, Some((0, 20.0)));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("WITHSCORE"))]
    fn zrank_with_score(
        &self,
        key: impl ToBytes,
        member: impl ToBytes,
        from: Extreme,
    ) -> Result<Option<(usize, f64)>> {
        let member = member.to_bytes();
        self.read(key, |key| sorted_set::zrank(key, member.as_ref(), from))
    }

    /// The members in a range of ranks, or in any [`ZRange`]. O(log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zrange("board", ..)?, ["ann", "bo"]);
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

    /// How many members have a score in `scores`. O(log n).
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

    /// Removes a range of ranks, and returns how many members it had. O(log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zremrangebyrank("board", ..-1)?, 1); // all but the highest
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zremrangebyrank(&self, key: impl ToBytes, ranks: impl RangeBounds<i64>) -> Result<usize> {
        remove(self, key, &ZRange::by_rank(ranks))
    }

    /// Removes a range of scores, and returns how many members it had. O(log n + m).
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

    /// Removes and returns the lowest member. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zpopmin("board")?, Some(("ann".into(), 10.0)));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zpopmin(&self, key: impl ToBytes) -> Result<Option<(Bytes, f64)>> {
        self.write(key, |txn, key| sorted_set::zpop_one(txn, key, Extreme::Min))
    }

    /// Removes and returns the highest member. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zpopmax("board")?, Some(("bo".into(), 20.0)));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zpopmax(&self, key: impl ToBytes) -> Result<Option<(Bytes, f64)>> {
        self.write(key, |txn, key| sorted_set::zpop_one(txn, key, Extreme::Max))
    }

    /// Removes and returns up to `count` members, lowest first. O(log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zpopmin_many("board", 5)?.len(), 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("ZPOPMIN"))]
    fn zpopmin_many(&self, key: impl ToBytes, count: usize) -> Result<Vec<(Bytes, f64)>> {
        self.write(key, |txn, key| {
            sorted_set::zpop(txn, key, Extreme::Min, count)
        })
    }

    /// Removes and returns up to `count` members, highest first. O(log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zpopmax_many("board", 5)?.len(), 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("ZPOPMAX"))]
    fn zpopmax_many(&self, key: impl ToBytes, count: usize) -> Result<Vec<(Bytes, f64)>> {
        self.write(key, |txn, key| {
            sorted_set::zpop(txn, key, Extreme::Max, count)
        })
    }

    /// Pops up to `count` members from the first of `keys` that has any, and names that key.
    /// O(keys + log n + m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// let (key, popped) = db.zmpop(["empty", "board"], Extreme::Min, 1)?.unwrap();
    /// assert_eq!((key, popped), ("board".into(), vec![("ann".into(), 10.0)]));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zmpop(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        end: Extreme,
        count: usize,
    ) -> Result<Option<(Bytes, Members)>> {
        self.write_many(keys, |txn, keys| sorted_set::zmpop(txn, keys, end, count))
    }

    /// A random member. O(log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert!(db.zrandmember("board")?.is_some());
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zrandmember(&self, key: impl ToBytes) -> Result<Option<Bytes>> {
        self.read(key, |key| {
            Ok(members::random::<SortedSet>(key)?.map(|(member, _)| member.into()))
        })
    }

    /// Random members. O(log n) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zrandmember_many("board", Picks::Repeating(5))?.len(), 5);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zrandmember_many(&self, key: impl ToBytes, picks: Picks) -> Result<Vec<Bytes>> {
        let picked = self.zrandmember_with_scores(key, picks)?;
        Ok(picked.into_iter().map(|(member, _)| member).collect())
    }

    /// Random members, with their scores. O(log n) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert!(db.zrandmember_with_scores("board", Picks::Distinct(1))?[0].1 >= 10.0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zrandmember_with_scores(
        &self,
        key: impl ToBytes,
        picks: Picks,
    ) -> Result<Vec<(Bytes, f64)>> {
        self.read(key, |key| sorted_set::zrandmember(key, picks))
    }

    /// Iterates over the members and their scores, in no order. O(1) each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zscan("board").matching("a*").count(), 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zscan(&self, key: impl ToBytes) -> ElementScan<'_, Self, (Bytes, f64)> {
        ElementScan::new(self, key, |key, step| {
            members::scan::<SortedSet, _>(key, step, owned)
        })
    }
}

impl SortedSetMethods for super::Keyspace {}
impl SortedSetMethods for super::Transaction<'_> {}

/// Converts the members before any lock is taken, and lends each with its score or position.
#[inline]
pub(super) fn with_members<T: Copy, R>(
    pairs: impl IntoIterator<Item = (T, impl ToBytes)>,
    body: impl FnOnce(&[(&[u8], T)]) -> R,
) -> R {
    let pairs = match one_or_list(pairs) {
        Left((value, member)) => return body(&[(member.to_bytes().as_ref(), value)]),
        Right(pairs) => pairs,
    };
    let converted: Few<_> = pairs
        .iter()
        .map(|(value, member)| (member.to_bytes(), *value))
        .collect();
    body(
        &converted
            .iter()
            .map(|(member, value)| (member.as_ref(), *value))
            .collect::<Few<_>>(),
    )
}

fn count(db: &impl Access, key: impl ToBytes, range: &ZRange) -> Result<usize> {
    db.read(key, |key| zcount(key, range.checked()?.span))
}

fn remove(db: &impl Access, key: impl ToBytes, range: &ZRange) -> Result<usize> {
    db.write(key, |txn, key| zremrange(txn, key, range.checked()?.span))
}
