//! The typed methods for HyperLogLogs.

use crate::Result;
use crate::keyspace::{Access, with_slices};
use crate::ops::hyperloglog;
use crate::{Keyspace, ToBytes, Transaction};

/// Counting distinct elements in at most 12 KiB, with a standard error of 0.81%, on a [`Keyspace`]
/// or a [`Transaction`].
///
/// A HyperLogLog is a string with the same bytes as in Redis, so `get` and `set` carry one between
/// the two. Any other string gives [`Error::NotAHyperLogLog`](crate::Error::NotAHyperLogLog).
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait HyperLogLogMethods: Access {
    /// Adds `elements`, and returns whether the key changed, so that its count may have. O(elements).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert!(db.pfadd("visitors", ["ann", "bo"])?);
    /// assert!(!db.pfadd("visitors", ["ann"])?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn pfadd(&self, key: impl ToBytes, elements: impl IntoIterator<Item: ToBytes>) -> Result<bool> {
        with_slices(elements, |elements| {
            self.write(key, |txn, key| hyperloglog::pfadd(txn, key, elements))
        })
    }

    /// Estimates how many distinct elements were added. O(1), and cached until the next change.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.pfadd("visitors", ["ann", "bo", "ann"])?;
    /// assert_eq!(db.pfcount("visitors")?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn pfcount(&self, key: impl ToBytes) -> Result<u64> {
        self.write(key, |txn, key| hyperloglog::pfcount(txn, &[*key]))
    }

    /// Estimates how many distinct elements were added to any of `keys`. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.pfadd("monday", ["ann", "bo"])?;
    /// db.pfadd("tuesday", ["bo", "cy"])?;
    /// assert_eq!(db.pfcount_many(["monday", "tuesday"])?, 3);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "PFCOUNT")]
    fn pfcount_many(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<u64> {
        self.write_many(keys, hyperloglog::pfcount)
    }

    /// Adds the elements of `sources` to `destination`, which starts empty. O(sources).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.pfadd("week", ["ann", "bo"])?;
    /// db.pfadd("today", ["bo", "cy"])?;
    /// db.pfmerge("week", ["today"])?;
    /// assert_eq!(db.pfcount("week")?, 3);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn pfmerge(
        &self,
        destination: impl ToBytes,
        sources: impl IntoIterator<Item: ToBytes>,
    ) -> Result<()> {
        self.write_into(destination, sources, hyperloglog::pfmerge)
    }
}

impl HyperLogLogMethods for Keyspace {}
impl HyperLogLogMethods for Transaction<'_> {}
