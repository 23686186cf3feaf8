//! The typed methods for sorted sets.

mod algebra;
mod range;

pub use algebra::{SortedSetAlgebraMethods, ZInputs};
pub use range::{SortedSetRangeMethods, ZRange};

use crate::data::ElementScan;
use crate::data::{AddIf, AddOutcome, Extreme, Picks};
use crate::keyspace::{Access, with_members, with_slices};
use crate::ops::members;
use crate::ops::sorted_set::{self, Members, owned};
use crate::types::sorted_set::SortedSet;
use crate::{Bytes, Keyspace, Result, ToBytes, Transaction};

/// Sorted sets, on a [`Keyspace`] or a [`Transaction`].
///
/// Members are distinct, and ordered by score and then by their bytes. A missing key is an empty
/// set. NaN as a score, a bound or a weight gives [`Error::NotAFloat`](crate::Error::NotAFloat).
/// In the complexities, n is the size of the set and m that of the result.
///
/// [`SortedSetRangeMethods`] works on ranges of a set, and [`SortedSetAlgebraMethods`] combines sets.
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

impl SortedSetMethods for Keyspace {}
impl SortedSetMethods for Transaction<'_> {}
