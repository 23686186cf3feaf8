//! The typed methods for lists.

use std::ops::RangeBounds;

use crate::data::{End, PositionOptions};
use crate::keyspace::{Access, with_slices};
use crate::ops::index::IndexRange;
use crate::ops::list;
use crate::{Bytes, FromBytes, Keyspace, Result, ToBytes, Transaction};

/// Lists, on a [`Keyspace`] or a [`Transaction`].
///
/// A missing key reads as an empty list, and a list that loses its last element is deleted. A key
/// of another type gives [`WrongType`](crate::Error::WrongType).
///
/// Index 0 is the first element and -1 the last. So `..` is the whole list, `..3` the first three,
/// `-3..` the last three and `..-1` all but the last. What a range has outside the list is ignored.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait ListMethods: Access {
    /// Adds `elements` at the front, one after another, and returns the length. O(elements).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.lpush("jobs", ["a", "b"])?, 2);
    /// assert_eq!(db.lrange("jobs", ..)?, ["b", "a"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn lpush(
        &self,
        key: impl ToBytes,
        elements: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        with_slices(elements, |elements| {
            self.write(key, |txn, key| list::push(txn, key, End::Front, elements))
        })
    }

    /// Adds `elements` at the back and returns the length. O(elements).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.rpush("jobs", ["a", "b"])?, 2);
    /// assert_eq!(db.lrange("jobs", ..)?, ["a", "b"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn rpush(
        &self,
        key: impl ToBytes,
        elements: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        with_slices(elements, |elements| {
            self.write(key, |txn, key| list::push(txn, key, End::Back, elements))
        })
    }

    /// Like [`lpush`](Self::lpush), but a missing list stays missing, with length 0. O(elements).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.lpushx("jobs", ["a"])?, 0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lpushx(
        &self,
        key: impl ToBytes,
        elements: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        with_slices(elements, |elements| {
            self.write(key, |txn, key| list::pushx(txn, key, End::Front, elements))
        })
    }

    /// Like [`rpush`](Self::rpush), but a missing list stays missing, with length 0. O(elements).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.rpushx("jobs", ["a"])?, 0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn rpushx(
        &self,
        key: impl ToBytes,
        elements: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        with_slices(elements, |elements| {
            self.write(key, |txn, key| list::pushx(txn, key, End::Back, elements))
        })
    }

    /// Removes the first element and returns it. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.lpop("jobs")?.unwrap(), "a");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn lpop(&self, key: impl ToBytes) -> Result<Option<Bytes>> {
        self.write(key, |txn, key| list::pop(txn, key, End::Front))
    }

    /// Removes the last element and returns it. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.rpop("jobs")?.unwrap(), "c");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn rpop(&self, key: impl ToBytes) -> Result<Option<Bytes>> {
        self.write(key, |txn, key| list::pop(txn, key, End::Back))
    }

    /// Pops up to `count` elements from the front, and returns them in that order. O(count).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.lpop_many("jobs", 2)?, ["a", "b"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("LPOP"))]
    fn lpop_many(&self, key: impl ToBytes, count: usize) -> Result<Vec<Bytes>> {
        self.write(key, |txn, key| list::pop_many(txn, key, End::Front, count))
            .map(Option::unwrap_or_default)
    }

    /// Pops up to `count` elements from the back, and returns them in that order. O(count).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.rpop_many("jobs", 2)?, ["c", "b"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("RPOP"))]
    fn rpop_many(&self, key: impl ToBytes, count: usize) -> Result<Vec<Bytes>> {
        self.write(key, |txn, key| list::pop_many(txn, key, End::Back, count))
            .map(Option::unwrap_or_default)
    }

    /// Pops up to `count` elements from the first of `keys` that exists, and returns that key with
    /// them. O(keys + count).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// let (key, jobs) = db.lmpop(["urgent", "jobs"], End::Front, 2)?.unwrap();
    /// assert_eq!(key, "jobs");
    /// assert_eq!(jobs, ["a", "b"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lmpop(
        &self,
        keys: impl IntoIterator<Item: ToBytes>,
        end: End,
        count: usize,
    ) -> Result<Option<(Bytes, Vec<Bytes>)>> {
        self.write_many(keys, |txn, keys| list::lmpop(txn, keys, end, count))
    }

    /// Moves an element from an end of `source` to an end of `destination`, and returns it. O(1).
    ///
    /// The two may be the same list. On an error the element stays where it was.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.lmove("jobs", "running", End::Front, End::Back)?.unwrap(), "a");
    /// assert_eq!(db.lrange("running", ..)?, ["a"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("RPOPLPUSH"))]
    fn lmove(
        &self,
        source: impl ToBytes,
        destination: impl ToBytes,
        from: End,
        to: End,
    ) -> Result<Option<Bytes>> {
        self.write_two(source, destination, |txn, source, destination| {
            list::lmove(txn, source, destination, from, to)
        })
    }

    /// The number of elements. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.llen("jobs")?, 3);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn llen(&self, key: impl ToBytes) -> Result<usize> {
        self.read(key, list::llen)
    }

    /// The element at `index`. O(1) near an end, and at worst O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.lindex("jobs", -1)?.unwrap(), "c");
    /// assert_eq!(db.lindex("jobs", 3)?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn lindex(&self, key: impl ToBytes, index: i64) -> Result<Option<Bytes>> {
        self.read(key, |key| Ok(list::lindex(key, index)?.map(Bytes::from)))
    }

    /// The element at `index`, read as text or a number. It costs what [`lindex`](Self::lindex) does.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("readings", [18.5, 19.0])?;
    /// assert_eq!(db.lindex_as("readings", 0)?, Some(18.5));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lindex_as<T: FromBytes>(&self, key: impl ToBytes, index: i64) -> Result<Option<T>> {
        self.lindex(key, index)?
            .map(|element| element.parse())
            .transpose()
    }

    /// The elements at the indexes in `range`, where `..` is all of them. O(distance from an end +
    /// elements returned).
    ///
    /// Redis's `0 -1` is `..` or `0..=-1`. As in any Rust range, `0..-1` leaves out its end.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.lrange("jobs", ..)?, ["a", "b", "c"]);
    /// assert_eq!(db.lrange("jobs", 0..-1)?, ["a", "b"]); // without the last
    /// assert_eq!(db.lrange("jobs", 0..2)?, ["a", "b"]);
    /// assert_eq!(db.lrange("jobs", -2..)?, ["b", "c"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lrange(&self, key: impl ToBytes, range: impl RangeBounds<i64>) -> Result<Vec<Bytes>> {
        let range = IndexRange::new(range);
        self.read(key, |key| list::lrange(key, range, Bytes::from))
    }

    /// The position of the first `element`. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.lpos("jobs", "b")?, Some(1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lpos(&self, key: impl ToBytes, element: impl ToBytes) -> Result<Option<usize>> {
        Ok(self
            .lpos_with(key, element, PositionOptions::new().count(1))?
            .pop())
    }

    /// The positions of `element`, in the order in which the search meets them. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("rolls", [6, 1, 6, 6])?;
    /// let last_two = PositionOptions::new().starting_at(End::Back).count(2);
    /// assert_eq!(db.lpos_with("rolls", 6, last_two)?, [3, 2]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lpos_with(
        &self,
        key: impl ToBytes,
        element: impl ToBytes,
        options: PositionOptions,
    ) -> Result<Vec<usize>> {
        let element = element.to_bytes();
        self.read(key, |key| list::lpos(key, element.as_ref(), options))
    }

    /// Replaces the element at `index`. O(1) near an end, and at worst O(length).
    ///
    /// Without such an element it gives [`NoSuchKey`](crate::Error::NoSuchKey) or
    /// [`IndexOutOfRange`](crate::Error::IndexOutOfRange).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// db.lset("jobs", -1, "z")?;
    /// assert_eq!(db.lrange("jobs", ..)?, ["a", "b", "z"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lset(&self, key: impl ToBytes, index: i64, element: impl ToBytes) -> Result<()> {
        let element = element.to_bytes();
        self.write(key, |txn, key| {
            list::lset(txn, key, index, element.as_ref())
        })
    }

    /// Inserts `element` before the first `pivot`. Returns the length, if there is a pivot. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.linsert_before("jobs", "b", "x")?, Some(4));
    /// assert_eq!(db.lrange("jobs", ..)?, ["a", "x", "b", "c"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("LINSERT"))]
    fn linsert_before(
        &self,
        key: impl ToBytes,
        pivot: impl ToBytes,
        element: impl ToBytes,
    ) -> Result<Option<usize>> {
        linsert(self, key, End::Front, pivot, element)
    }

    /// Inserts `element` after the first `pivot`. Returns the length, if there is a pivot. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// assert_eq!(db.linsert_after("jobs", "b", "x")?, Some(4));
    /// assert_eq!(db.lrange("jobs", ..)?, ["a", "b", "x", "c"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("LINSERT"))]
    fn linsert_after(
        &self,
        key: impl ToBytes,
        pivot: impl ToBytes,
        element: impl ToBytes,
    ) -> Result<Option<usize>> {
        linsert(self, key, End::Back, pivot, element)
    }

    /// Removes every copy of `element` and returns how many there were. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("rolls", [6, 1, 6])?;
    /// assert_eq!(db.lrem("rolls", 6)?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lrem(&self, key: impl ToBytes, element: impl ToBytes) -> Result<usize> {
        self.lrem_from(key, element, End::Front, usize::MAX)
    }

    /// Removes up to `count` copies of `element`, those nearest to `end`. Returns how many. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("rolls", [6, 1, 6])?;
    /// assert_eq!(db.lrem_from("rolls", 6, End::Back, 1)?, 1);
    /// assert_eq!(db.lrange("rolls", ..)?, ["6", "1"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("LREM"))]
    fn lrem_from(
        &self,
        key: impl ToBytes,
        element: impl ToBytes,
        end: End,
        count: usize,
    ) -> Result<usize> {
        let element = element.to_bytes();
        self.write(key, |txn, key| {
            list::lrem(txn, key, element.as_ref(), end, count)
        })
    }

    /// Keeps only the elements at the indexes in `range`, where `..` is all of them. O(elements removed).
    ///
    /// Redis's `0 99` is `..100` or `0..=99`, and its `1 -1` is `1..`. As in any Rust range, `1..-1`
    /// leaves out its end.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["a", "b", "c"])?;
    /// db.ltrim("jobs", ..)?; // keeps all
    /// db.ltrim("jobs", -2..)?;
    /// assert_eq!(db.lrange("jobs", ..)?, ["b", "c"]);
    /// db.ltrim("jobs", 0..-1)?; // removes the last
    /// assert_eq!(db.lrange("jobs", ..)?, ["b"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn ltrim(&self, key: impl ToBytes, range: impl RangeBounds<i64>) -> Result<()> {
        let range = IndexRange::new(range);
        self.write(key, |txn, key| list::ltrim(txn, key, range))
    }
}

impl ListMethods for Keyspace {}
impl ListMethods for Transaction<'_> {}

fn linsert(
    db: &impl Access,
    key: impl ToBytes,
    side: End,
    pivot: impl ToBytes,
    element: impl ToBytes,
) -> Result<Option<usize>> {
    let (pivot, element) = (pivot.to_bytes(), element.to_bytes());
    db.write(key, |txn, key| {
        list::linsert(txn, key, side, pivot.as_ref(), element.as_ref())
    })
}
