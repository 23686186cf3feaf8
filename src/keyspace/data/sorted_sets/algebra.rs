//! The typed methods that combine sorted sets.

use crate::data::Aggregate;
use crate::engine::Key;
use crate::keyspace::Access;
use crate::ops::sorted_set::Members;
use crate::ops::sorted_set::algebra::{self, Combination, Operator};
use crate::{Bytes, Keyspace, Result, ToBytes, Transaction};

/// Unions, intersections and differences of [sorted sets](crate::data::SortedSetMethods), on a
/// [`Keyspace`] or a [`Transaction`].
///
/// An input may also be a plain set, whose members score 1. A result has m members, lowest first.
/// Summing a key again reads it again; past 512 MiB of that, the call gives
/// [`TooManyRepeats`](crate::Error::TooManyRepeats).
///
/// The examples start from `db.zadd("board", [(10.0, "ann"), (20.0, "bo")])`.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait SortedSetAlgebraMethods: Access {
    /// The members of any of `inputs`, which are keys or [`ZInputs`]. O(inputs + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// db.zadd("bonus", [(1.0, "bo")])?;
    /// assert_eq!(db.zunion(["board", "bonus"])?[1], ("bo".into(), 21.0));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zunion(&self, inputs: impl Into<ZInputs>) -> Result<Vec<(Bytes, f64)>> {
        combine(self, Operator::Union, &inputs.into())
    }

    /// Replaces `destination` with a [union](Self::zunion), and returns its size.
    /// O(inputs + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// db.zadd("bonus", [(1.0, "bo")])?;
    /// assert_eq!(db.zunionstore("total", ["board", "bonus"])?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zunionstore(&self, destination: impl ToBytes, inputs: impl Into<ZInputs>) -> Result<usize> {
        combine_into(self, destination, Operator::Union, &inputs.into())
    }

    /// The members of all of `inputs`, which are keys or [`ZInputs`]. O(smallest × keys + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// db.zadd("bonus", [(1.0, "bo")])?;
    /// assert_eq!(db.zinter(["board", "bonus"])?, [("bo".into(), 21.0)]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zinter(&self, inputs: impl Into<ZInputs>) -> Result<Vec<(Bytes, f64)>> {
        combine(self, Operator::Intersection, &inputs.into())
    }

    /// Replaces `destination` with an [intersection](Self::zinter), and returns its size.
    /// O(smallest × keys + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// db.zadd("bonus", [(1.0, "bo")])?;
    /// assert_eq!(db.zinterstore("both", ["board", "bonus"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zinterstore(&self, destination: impl ToBytes, inputs: impl Into<ZInputs>) -> Result<usize> {
        combine_into(self, destination, Operator::Intersection, &inputs.into())
    }

    /// The size of an intersection. O(smallest × keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// db.zadd("bonus", [(1.0, "bo")])?;
    /// assert_eq!(db.zintercard(["board", "bonus"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zintercard(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        self.zintercard_up_to(keys, usize::MAX)
    }

    /// Like [`zintercard`](Self::zintercard), but stops counting at `limit`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// assert_eq!(db.zintercard_up_to(["board"], 1)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("ZINTERCARD"))]
    fn zintercard_up_to(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        limit: usize,
    ) -> Result<usize> {
        self.write_many(keys, |txn, keys| algebra::zintercard(txn, keys, limit))
    }

    /// The members of the first of `keys` that no other has. O(inputs + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// db.zadd("bonus", [(1.0, "bo")])?;
    /// assert_eq!(db.zdiff(["board", "bonus"])?, [("ann".into(), 10.0)]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zdiff(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<Vec<(Bytes, f64)>> {
        combine(self, Operator::Difference, &ZInputs::new(keys))
    }

    /// Replaces `destination` with a [difference](Self::zdiff), and returns its size.
    /// O(inputs + m log m).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// # db.zadd("board", [(10.0, "ann"), (20.0, "bo")])?;
    /// db.zadd("bonus", [(1.0, "bo")])?;
    /// assert_eq!(db.zdiffstore("rest", ["board", "bonus"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn zdiffstore(
        &self,
        destination: impl ToBytes,
        keys: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        combine_into(self, destination, Operator::Difference, &ZInputs::new(keys))
    }
}

impl SortedSetAlgebraMethods for Keyspace {}
impl SortedSetAlgebraMethods for Transaction<'_> {}

fn combine(db: &impl Access, operator: Operator, inputs: &ZInputs) -> Result<Members> {
    db.write_many(&inputs.keys, |txn, keys| {
        algebra::combine(txn, inputs.combination(operator, keys))
    })
}

fn combine_into(
    db: &impl Access,
    destination: impl ToBytes,
    operator: Operator,
    inputs: &ZInputs,
) -> Result<usize> {
    db.write_into(destination, &inputs.keys, |txn, destination, keys| {
        algebra::combine_into(txn, destination, inputs.combination(operator, keys))
    })
}

/// The keys of a union or an intersection, and how their scores merge. A list of keys converts to
/// one.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// db.zadd("old", [(10.0, "ann")])?;
/// db.zadd("new", [(7.0, "ann")])?;
/// let inputs = ZInputs::weighted([("old", 0.5), ("new", 1.0)]).aggregate(Aggregate::Max);
/// assert_eq!(db.zunion(inputs)?, [("ann".into(), 7.0)]);
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct ZInputs {
    keys: Vec<Bytes>,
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

    fn combination<'a>(&'a self, operator: Operator, keys: &'a [Key]) -> Combination<'a> {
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
