//! The typed methods that sort a list, a set or a sorted set.

use crate::data::{Lookups, SortOptions};
use crate::engine::{Key, Scope};
use crate::keyspace::Access;
use crate::ops::sort::{self, Weight};
use crate::{Bytes, Keyspace, Result, ToBytes, Transaction};

/// Sorting the elements of a list, a set or a sorted set, on a [`Keyspace`] or a [`Transaction`].
/// [`Keyspace::sort_with`] sorts by other keys.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait SortMethods: Access {
    /// The elements of `key`, in order. O(n log n).
    ///
    /// Unless the sort is alphabetic, an element that is not a number gives
    /// [`Error::NotAFloat`](crate::Error::NotAFloat).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("sizes", [10, 9, 42])?;
    /// assert_eq!(db.sort("sizes", SortOptions::new())?, ["9", "10", "42"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "SORT_RO")]
    fn sort(&self, key: impl ToBytes, options: SortOptions) -> Result<Vec<Bytes>> {
        let sorted = self.write(key, |txn, key| {
            sort::sort(txn, key, options, &Lookups::new())
        })?;
        Ok(sorted.into_iter().flatten().collect())
    }

    /// Replaces `destination` with a list of what [`sort`](Self::sort) gives, and returns its
    /// length. O(n log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.sadd("names", ["Bo", "Ann"])?;
    /// assert_eq!(db.sort_store("index", "names", SortOptions::new().alphabetic())?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn sort_store(
        &self,
        destination: impl ToBytes,
        key: impl ToBytes,
        options: SortOptions,
    ) -> Result<usize> {
        self.write_two(destination, key, |txn, destination, key| {
            sort::store(txn, destination, key, options, &Lookups::new())
        })
    }
}

impl SortMethods for Keyspace {}
impl SortMethods for Transaction<'_> {}

impl Keyspace {
    /// [`sort`](SortMethods::sort), with other keys for weights or for results. O(n log n). If a
    /// pattern has a `*`, every other call waits meanwhile.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("drinks", ["tea", "water"])?;
    /// db.mset([("price:tea", 3), ("price:water", 1)])?;
    /// let lookups = Lookups::new().by("price:*").get("#").get("stock:*");
    /// let menu = db.sort_with("drinks", SortOptions::new(), &lookups)?;
    /// assert_eq!(menu, [Some("water".into()), None, Some("tea".into()), None]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn sort_with(
        &self,
        key: impl ToBytes,
        options: SortOptions,
        lookups: &Lookups,
    ) -> Result<Vec<Option<Bytes>>> {
        let name = key.to_bytes();
        let keys = [self.key(name.as_ref())];
        self.engine.transact(scope(&keys, lookups), |txn| {
            sort::sort(txn, &keys[0], options, lookups)
        })
    }

    /// Replaces `destination` with a list of what [`sort_with`](Self::sort_with) gives, and
    /// returns its length. Missing values are stored empty.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("ids", [2, 1])?;
    /// db.mset([("name:1", "Ann"), ("name:2", "Bo")])?;
    /// db.sort_store_with("names", "ids", SortOptions::new(), &Lookups::new().get("name:*"))?;
    /// assert_eq!(db.lrange("names", ..)?, ["Ann", "Bo"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn sort_store_with(
        &self,
        destination: impl ToBytes,
        key: impl ToBytes,
        options: SortOptions,
        lookups: &Lookups,
    ) -> Result<usize> {
        let names = (destination.to_bytes(), key.to_bytes());
        let keys = [self.key(names.0.as_ref()), self.key(names.1.as_ref())];
        self.engine.transact(scope(&keys, lookups), |txn| {
            sort::store(txn, &keys[0], &keys[1], options, lookups)
        })
    }
}

fn scope<'a>(keys: &'a [Key], lookups: &Lookups) -> Scope<'a> {
    match lookups.reach_other_keys() {
        true => Scope::Everything,
        false => Scope::Keys(keys),
    }
}

impl Lookups {
    /// No lookups.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares what `pattern` names instead of the elements. A missing weight is 0, or the least
    /// text. A pattern without `*` leaves the elements unsorted.
    pub fn by(mut self, pattern: impl ToBytes) -> Self {
        self.by = Weight::of(pattern.to_bytes().as_ref());
        self
    }

    /// Gives what `pattern` names instead of the element, or the element itself for `#`. Each
    /// call adds one value for each element.
    pub fn get(mut self, pattern: impl ToBytes) -> Self {
        self.get.push(pattern.to_bytes().as_ref().into());
        self
    }
}
