//! The typed methods for hashes.

mod expiry;
mod options;

use std::time::Duration;

pub use expiry::HashExpiryMethods;
pub use options::HsetOptions;

use crate::data::{ElementScan, Expiry};
use crate::keyspace::{Access, with_pairs, with_slices};
use crate::ops::hash;
use crate::ops::members::{self, Picks};
use crate::types::hash::Hash;
use crate::types::long_double::LongDouble;
use crate::{Bytes, Error, FromBytes, Keyspace, Result, ToBytes, Transaction};

/// Hashes, on a [`Keyspace`] or a [`Transaction`].
///
/// A hash maps fields to values, and its key exists while it has a field. Each field may have a
/// deadline of its own: see [`HashExpiryMethods`]. Reading or changing a key of another type gives
/// [`Error::WrongType`].
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait HashMethods: Access {
    /// Sets the fields, clearing their deadlines, and returns how many are new. O(pairs).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.hset("user", [("name", "Ann"), ("city", "Oslo")])?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("HMSET"))]
    #[inline]
    fn hset(
        &self,
        key: impl ToBytes,
        pairs: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
    ) -> Result<usize> {
        with_pairs(pairs, |pairs| {
            self.write(key, |txn, key| hash::hset(txn, key, pairs))
        })
    }

    /// Sets a field unless it exists, and returns whether it did. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert!(db.hset_nx("seats", "1A", "Ann")?);
    /// assert!(!db.hset_nx("seats", "1A", "Bo")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("HSETNX"))]
    fn hset_nx(&self, key: impl ToBytes, field: impl ToBytes, value: impl ToBytes) -> Result<bool> {
        self.hset_with(key, [(field, value)], HsetOptions::new().if_absent())
    }

    /// Sets fields that expire after `ttl`, which must not be zero. O(pairs × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.hset_ex("codes", [("ann", 4711)], Duration::from_secs(30))?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("HSETEX"))]
    fn hset_ex(
        &self,
        key: impl ToBytes,
        pairs: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
        ttl: Duration,
    ) -> Result<()> {
        self.hset_with(key, pairs, HsetOptions::new().expiry(ttl))
            .map(drop)
    }

    /// Sets all the fields or none, as `options` say, and returns whether it did. O(pairs × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// let renew = HsetOptions::new().if_present().expiry(Duration::from_secs(10));
    /// assert!(!db.hset_with("leases", [("printer", "Ann")], renew)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("HSETEX"))]
    fn hset_with(
        &self,
        key: impl ToBytes,
        pairs: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
        options: HsetOptions,
    ) -> Result<bool> {
        let deadline = options.expiry.checked()?;
        with_pairs(pairs, |pairs| {
            self.write(key, |txn, key| {
                hash::hsetex(txn, key, pairs, options.condition, deadline)
            })
        })
    }

    /// A copy of the field's value. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hget("user", "name")?.unwrap(), "Ann");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn hget(&self, key: impl ToBytes, field: impl ToBytes) -> Result<Option<Bytes>> {
        self.hget_with(key, field, |value| value.into())
    }

    /// The field's value, read as text, a number or a [`Serde`](crate::Serde) type. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("age", 42)])?;
    /// assert_eq!(db.hget_as("user", "age")?, Some(42));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hget_as<T: FromBytes>(&self, key: impl ToBytes, field: impl ToBytes) -> Result<Option<T>> {
        self.hget(key, field)?
            .map(|value| value.parse())
            .transpose()
    }

    /// Lends the field's value to `read`, which must be quick and not use the keyspace. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hget_with("user", "name", |name| name[0])?, Some(b'A'));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn hget_with<R>(
        &self,
        key: impl ToBytes,
        field: impl ToBytes,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Result<Option<R>> {
        let field = field.to_bytes();
        self.read(key, |key| Ok(hash::hget(key, field.as_ref())?.map(read)))
    }

    /// The values of `fields`. O(fields).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hmget("user", ["name", "age"])?, [Some("Ann".into()), None]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hmget(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<Option<Bytes>>> {
        with_slices(fields, |fields| {
            self.read(key, |key| hash::hmget(key, fields))
        })
    }

    /// Every field with its value. A small hash without deadlines gives them oldest first. O(n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hgetall("user")?, [("name".into(), "Ann".into())]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hgetall(&self, key: impl ToBytes) -> Result<Vec<(Bytes, Bytes)>> {
        self.read(key, |key| hash::hgetall(key, copied))
    }

    /// Every field, in the order of [`hgetall`](Self::hgetall). O(n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hkeys("user")?, ["name"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hkeys(&self, key: impl ToBytes) -> Result<Vec<Bytes>> {
        self.read(key, |key| hash::hgetall(key, |(field, _)| field.into()))
    }

    /// Every value, in the order of [`hgetall`](Self::hgetall). O(n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hvals("user")?, ["Ann"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hvals(&self, key: impl ToBytes) -> Result<Vec<Bytes>> {
        self.read(key, |key| hash::hgetall(key, |(_, value)| value.into()))
    }

    /// The number of fields. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hlen("user")?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hlen(&self, key: impl ToBytes) -> Result<usize> {
        self.read(key, hash::hlen)
    }

    /// Whether the field exists. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert!(db.hexists("user", "name")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hexists(&self, key: impl ToBytes, field: impl ToBytes) -> Result<bool> {
        Ok(self.hget_with(key, field, |_| ())?.is_some())
    }

    /// The length of the field's value in bytes, or 0 if there is none. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hstrlen("user", "name")?, 3);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hstrlen(&self, key: impl ToBytes, field: impl ToBytes) -> Result<usize> {
        let field = field.to_bytes();
        self.read(key, |key| hash::hstrlen(key, field.as_ref()))
    }

    /// A field picked at random. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hrandfield("user")?.unwrap(), "name");
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hrandfield(&self, key: impl ToBytes) -> Result<Option<Bytes>> {
        self.read(key, |key| Ok(hash::hrandfield(key)?.map(Bytes::from)))
    }

    /// Fields picked at random. O(picks).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hrandfield_many("user", Picks::Repeating(2))?, ["name", "name"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hrandfield_many(&self, key: impl ToBytes, picks: Picks) -> Result<Vec<Bytes>> {
        self.read(key, |key| {
            Ok(hash::hrandfields(key, picks)?.map(Bytes::from).collect())
        })
    }

    /// Fields picked at random, with their values. O(picks).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hrandfield_with_values("user", Picks::Distinct(2))?.len(), 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hrandfield_with_values(
        &self,
        key: impl ToBytes,
        picks: Picks,
    ) -> Result<Vec<(Bytes, Bytes)>> {
        self.read(key, |key| {
            Ok(hash::hrandpairs(key, picks)?
                .into_iter()
                .map(copied)
                .collect())
        })
    }

    /// Iterates over the fields and their values, a few under each lock. O(1) for each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// let (_, name) = db.hscan("user").matching("n*").next().unwrap()?;
    /// assert_eq!(name, "Ann");
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hscan(&self, key: impl ToBytes) -> ElementScan<'_, Self, (Bytes, Bytes)> {
        ElementScan::new(self, key, |key, step| {
            members::scan::<Hash, _>(key, step, copied)
        })
    }

    /// [`hscan`](Self::hscan), without copying the values.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hscan_fields("user").next().unwrap()?, "name");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "NOVALUES")]
    fn hscan_fields(&self, key: impl ToBytes) -> ElementScan<'_, Self, Bytes> {
        ElementScan::new(self, key, |key, step| {
            members::scan::<Hash, _>(key, step, |(field, _)| field.into())
        })
    }

    /// Removes `fields` and returns how many were there. O(fields).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hdel("user", ["name", "age"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn hdel(&self, key: impl ToBytes, fields: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        with_slices(fields, |fields| {
            self.write(key, |txn, key| hash::hdel(txn, key, fields))
        })
    }

    /// Removes `fields` and returns their values. O(fields).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hgetdel("user", ["name"])?, [Some("Ann".into())]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hgetdel(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<Option<Bytes>>> {
        with_slices(fields, |fields| {
            self.write(key, |txn, key| hash::hgetdel(txn, key, fields))
        })
    }

    /// Returns the values of `fields` and changes their deadlines. O(fields × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hgetex("user", ["name"], Duration::from_secs(60))?, [Some("Ann".into())]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hgetex(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
        expiry: impl Into<Expiry>,
    ) -> Result<Vec<Option<Bytes>>> {
        let deadline = expiry.into().checked()?;
        with_slices(fields, |fields| {
            self.write(key, |txn, key| hash::hgetex(txn, key, fields, deadline))
        })
    }

    /// Adds `amount` to the field, which starts at 0 and keeps its deadline. Returns the sum. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.hincrby("stock", "pears", 5)?, 5);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn hincrby(&self, key: impl ToBytes, field: impl ToBytes, amount: i64) -> Result<i64> {
        let field = field.to_bytes();
        self.write(key, |txn, key| {
            hash::hincrby(txn, key, field.as_ref(), amount)
        })
    }

    /// [`hincrby`](Self::hincrby) for fractions, in the extended precision that Redis uses. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hincrbyfloat("prices", "pear", 0.1)?;
    /// assert_eq!(db.hincrbyfloat("prices", "pear", 0.2)?, 0.3);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hincrbyfloat(&self, key: impl ToBytes, field: impl ToBytes, amount: f64) -> Result<f64> {
        let field = field.to_bytes();
        let amount = LongDouble::parse(amount.to_bytes().as_ref()).ok_or(Error::NotAFloat)?;
        self.write(key, |txn, key| {
            hash::hincrbyfloat(txn, key, field.as_ref(), amount)
        })?
        .parse()
    }
}

impl HashMethods for Keyspace {}
impl HashMethods for Transaction<'_> {}

fn copied((field, value): (&[u8], &[u8])) -> (Bytes, Bytes) {
    (field.into(), value.into())
}
