//! The typed methods for sets.

use crate::data::ElementScan;
use crate::data::Picks;
use crate::keyspace::{Access, with_slices};
use crate::ops::members;
use crate::ops::set::{self, Combination};
use crate::types::set::Set;
use crate::{Bytes, Keyspace, Result, ToBytes, Transaction};

/// Sets, on a [`Keyspace`] or a [`Transaction`].
///
/// A missing key reads as an empty set, and a set that loses its last member is deleted. A key of
/// another type gives [`WrongType`](crate::Error::WrongType).
///
/// As in Redis, a set of up to 512 integers lists them in ascending order, and one of up to 128
/// short members in the order of insertion. Any other has no order.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait SetMethods: Access {
    /// Adds `members` and returns how many were new. O(members).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.sadd("tags", ["red", "green", "red"])?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn sadd(&self, key: impl ToBytes, members: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        with_slices(members, |members| {
            self.write(key, |txn, key| set::sadd(txn, key, members))
        })
    }

    /// Removes `members` and returns how many were there. O(members).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// assert_eq!(db.srem("tags", ["red", "blue"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn srem(&self, key: impl ToBytes, members: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        with_slices(members, |members| {
            self.write(key, |txn, key| set::srem(txn, key, members))
        })
    }

    /// The number of members. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// assert_eq!(db.scard("tags")?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn scard(&self, key: impl ToBytes) -> Result<usize> {
        self.read(key, set::scard)
    }

    /// Whether the set has `member`. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// assert!(db.sismember("tags", "red")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn sismember(&self, key: impl ToBytes, member: impl ToBytes) -> Result<bool> {
        let member = member.to_bytes();
        self.read(key, |key| set::sismember(key, member.as_ref()))
    }

    /// Whether the set has each of `members`. O(members).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// assert_eq!(db.smismember("tags", ["red", "blue"])?, [true, false]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn smismember(
        &self,
        key: impl ToBytes,
        members: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<bool>> {
        with_slices(members, |members| {
            self.read(key, |key| set::smismember(key, members))
        })
    }

    /// All the members. O(size).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// assert_eq!(db.smembers("tags")?, ["red", "green"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn smembers(&self, key: impl ToBytes) -> Result<Vec<Bytes>> {
        self.read(key, |key| set::smembers(key, Bytes::from))
    }

    /// Iterates over the members, and lets the loop write meanwhile. O(1) for each member.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// for tag in db.sscan("tags").matching("r*") {
    ///     db.srem("tags", [tag?])?;
    /// }
    /// assert_eq!(db.smembers("tags")?, ["green"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sscan(&self, key: impl ToBytes) -> ElementScan<'_, Self, Bytes> {
        ElementScan::new(self, key, |key, step| {
            members::scan::<Set, _>(key, step, Bytes::from)
        })
    }

    /// A random member. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// let tag = db.srandmember("tags")?.unwrap();
    /// assert!(tag == "red" || tag == "green");
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn srandmember(&self, key: impl ToBytes) -> Result<Option<Bytes>> {
        self.read(key, |key| Ok(members::random::<Set>(key)?.map(Bytes::from)))
    }

    /// Several random members, or none of a missing set. O(picks).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// assert_eq!(db.srandmember_many("tags", Picks::Distinct(5))?.len(), 2);
    /// assert_eq!(db.srandmember_many("tags", Picks::Repeating(5))?.len(), 5);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("SRANDMEMBER"))]
    fn srandmember_many(&self, key: impl ToBytes, picks: Picks) -> Result<Vec<Bytes>> {
        self.read(key, |key| {
            let picked = members::random_many::<Set>(key, picks, <[u8]>::len)?;
            Ok(picked.into_iter().map(Bytes::from).collect())
        })
    }

    /// Removes a random member and returns it. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// let tag = db.spop("tags")?.unwrap();
    /// assert!(!db.sismember("tags", tag)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn spop(&self, key: impl ToBytes) -> Result<Option<Bytes>> {
        self.write(key, set::spop)
    }

    /// Removes up to `count` random members and returns them. O(count).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// assert_eq!(db.spop_many("tags", 5)?.len(), 2);
    /// assert!(!db.exists("tags")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("SPOP"))]
    fn spop_many(&self, key: impl ToBytes, count: usize) -> Result<Vec<Bytes>> {
        self.write(key, |txn, key| set::spop_many(txn, key, count))
    }

    /// Moves `member` from `source` to `destination`, and returns whether `source` had it. O(1).
    ///
    /// On an error the member stays where it was.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("tags", ["red", "green"])?;
    /// assert!(db.smove("tags", "retired", "red")?);
    /// assert_eq!(db.smembers("retired")?, ["red"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn smove(
        &self,
        source: impl ToBytes,
        destination: impl ToBytes,
        member: impl ToBytes,
    ) -> Result<bool> {
        let member = member.to_bytes();
        self.write_two(source, destination, |txn, source, destination| {
            set::smove(txn, source, destination, member.as_ref())
        })
    }

    /// The members that any of the sets has. O(total size).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("a", [1, 2, 3])?;
    /// db.sadd("b", [2, 3, 4])?;
    /// assert_eq!(db.sunion(["a", "b"])?, ["1", "2", "3", "4"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sunion(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<Vec<Bytes>> {
        self.write_many(keys, |txn, keys| {
            set::combine(txn, Combination::Union, keys, |it| it.into())
        })
    }

    /// The members that all of the sets have. O(smallest size × sets).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("a", [1, 2, 3])?;
    /// db.sadd("b", [2, 3, 4])?;
    /// assert_eq!(db.sinter(["a", "b"])?, ["2", "3"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sinter(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<Vec<Bytes>> {
        self.write_many(keys, |txn, keys| {
            set::combine(txn, Combination::Intersection, keys, |it| it.into())
        })
    }

    /// The members of the first set that none of the others has. O(total size).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("a", [1, 2, 3])?;
    /// db.sadd("b", [2, 3, 4])?;
    /// assert_eq!(db.sdiff(["a", "b"])?, ["1"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sdiff(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<Vec<Bytes>> {
        self.write_many(keys, |txn, keys| {
            set::combine(txn, Combination::Difference, keys, |it| it.into())
        })
    }

    /// Stores what [`sunion`](Self::sunion) gives and returns its size. O(total size).
    ///
    /// It replaces a value of any type, and its deadline.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("a", [1, 2, 3])?;
    /// db.sadd("b", [2, 3, 4])?;
    /// assert_eq!(db.sunionstore("c", ["a", "b"])?, 4);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sunionstore(
        &self,
        destination: impl ToBytes,
        keys: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        store(self, destination, Combination::Union, keys)
    }

    /// Stores what [`sinter`](Self::sinter) gives and returns its size. O(smallest size × sets).
    ///
    /// It replaces a value of any type, and its deadline.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("a", [1, 2, 3])?;
    /// db.sadd("b", [2, 3, 4])?;
    /// assert_eq!(db.sinterstore("c", ["a", "b"])?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sinterstore(
        &self,
        destination: impl ToBytes,
        keys: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        store(self, destination, Combination::Intersection, keys)
    }

    /// Stores what [`sdiff`](Self::sdiff) gives and returns its size. O(total size).
    ///
    /// It replaces a value of any type, and its deadline.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("a", [1, 2, 3])?;
    /// db.sadd("b", [2, 3, 4])?;
    /// assert_eq!(db.sdiffstore("c", ["a", "b"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sdiffstore(
        &self,
        destination: impl ToBytes,
        keys: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        store(self, destination, Combination::Difference, keys)
    }

    /// The number of members that all of the sets have. O(smallest size × sets).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("a", [1, 2, 3])?;
    /// db.sadd("b", [2, 3, 4])?;
    /// assert_eq!(db.sintercard(["a", "b"])?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sintercard(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        self.sintercard_up_to(keys, usize::MAX)
    }

    /// Like [`sintercard`](Self::sintercard), but stops counting at `limit`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("a", [1, 2, 3])?;
    /// db.sadd("b", [2, 3, 4])?;
    /// assert_eq!(db.sintercard_up_to(["a", "b"], 1)?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("SINTERCARD"))]
    fn sintercard_up_to(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        limit: usize,
    ) -> Result<usize> {
        self.write_many(keys, |txn, keys| set::sintercard(txn, keys, limit))
    }
}

impl SetMethods for Keyspace {}
impl SetMethods for Transaction<'_> {}

fn store(
    db: &impl Access,
    destination: impl ToBytes,
    how: Combination,
    sources: impl IntoIterator<Item: ToBytes>,
) -> Result<usize> {
    db.write_into(destination, sources, |txn, destination, sources| {
        set::store(txn, destination, how, sources)
    })
}
