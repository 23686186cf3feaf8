//! The typed methods for strings.

mod counters;
mod options;

use std::ops::RangeBounds;
use std::time::Duration;

pub use counters::{CounterMethods, IncrOptions};
pub use options::SetOptions;

use crate::data::{Comparison, Expiry, LcsMatch, SetOutcome, Span};
use crate::keyspace::{Access, Few, with_slices};
use crate::ops::comparison;
use crate::ops::lcs::Pair;
use crate::ops::string::{self, SetMode};
use crate::{Bytes, FromBytes, Keyspace, Result, ToBytes, Transaction};

/// Strings, on a [`Keyspace`] or a [`Transaction`].
///
/// A string is up to 512 MiB of any bytes. Reading or changing a key of another type gives
/// [`Error::WrongType`](crate::Error::WrongType). [`CounterMethods`] adds to one that is a number.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait StringMethods: Access {
    /// The string under `key`, shared rather than copied. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("greeting", "hello")?;
    /// assert_eq!(db.get("greeting")?.unwrap(), "hello");
    /// assert_eq!(db.get("other")?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn get(&self, key: impl ToBytes) -> Result<Option<Bytes>> {
        // A closure, since a function given by name would not be inlined.
        self.read_lock_free(
            key,
            #[inline(always)]
            |key| key.shared_text(),
        )
    }

    /// The string under `key`, read as text or a number. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("code", 4711)?;
    /// let code: Option<u32> = db.get_as("code")?;
    /// assert_eq!(code, Some(4711));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn get_as<T: FromBytes>(&self, key: impl ToBytes) -> Result<Option<T>> {
        self.get(key)?.map(|value| value.parse()).transpose()
    }

    /// Lends the string under `key` to `read`, which runs under no lock. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("greeting", "hello")?;
    /// assert_eq!(db.get_with("greeting", |text| text[0])?, Some(b'h'));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn get_with<R>(&self, key: impl ToBytes, read: impl FnOnce(&[u8]) -> R) -> Result<Option<R>> {
        Ok(self.get(key)?.map(|value| read(&value)))
    }

    /// Stores a string under `key`, replacing a value of any type and its deadline. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("name", "Ann")?;
    /// db.set(b"bytes", [0, 255])?;
    /// db.set(7, 1.5)?;
    /// assert_eq!(db.dbsize()?, 3);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn set(&self, key: impl ToBytes, value: impl ToBytes) -> Result<()> {
        // Compiled once, since it is large. With one caller, the transaction's body is inlined.
        #[inline(never)]
        fn set(db: &impl Access, key: &[u8], value: &[u8]) -> Result<()> {
            db.write(
                key,
                #[inline(always)]
                |txn, key| string::set_plain(txn, key, value),
            )
        }
        set(self, key.to_bytes().as_ref(), value.to_bytes().as_ref())
    }

    /// Stores a string that expires after `ttl`, which must not be zero. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.set_ex("code", 4711, Duration::from_secs(30))?;
    /// assert!(db.ttl("code")?.expires().is_some());
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("SETEX", "PSETEX"))]
    #[inline]
    fn set_ex(&self, key: impl ToBytes, value: impl ToBytes, ttl: Duration) -> Result<()> {
        self.set_with(key, value, SetOptions::new().expiry(ttl))
            .map(drop)
    }

    /// Stores a string unless `key` exists, and returns whether it did. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert!(db.set_nx("owner", "Ann")?);
    /// assert!(!db.set_nx("owner", "Bo")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("SETNX"))]
    fn set_nx(&self, key: impl ToBytes, value: impl ToBytes) -> Result<bool> {
        Ok(self
            .set_with(key, value, SetOptions::new().if_absent())?
            .written)
    }

    /// Stores a string, with any of the options of `SET`. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// let lease = SetOptions::new().if_absent().expiry(Duration::from_secs(10)).get_old();
    /// assert!(db.set_with("lock", "mine", lease.clone())?.written);
    /// assert_eq!(db.set_with("lock", "yours", lease)?.old.unwrap(), "mine");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn set_with(
        &self,
        key: impl ToBytes,
        value: impl ToBytes,
        options: SetOptions,
    ) -> Result<SetOutcome> {
        #[inline(never)]
        fn set(
            db: &impl Access,
            key: &[u8],
            value: &[u8],
            options: SetOptions,
        ) -> Result<SetOutcome> {
            let mode = options.checked()?;
            db.write(key, |txn, key| string::set(txn, key, value, &mode))
        }
        set(
            self,
            key.to_bytes().as_ref(),
            value.to_bytes().as_ref(),
            options,
        )
    }

    /// Stores a string and returns the one that it replaces. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("state", "old")?;
    /// assert_eq!(db.getset("state", "new")?.unwrap(), "old");
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn getset(&self, key: impl ToBytes, value: impl ToBytes) -> Result<Option<Bytes>> {
        Ok(self.set_with(key, value, SetOptions::new().get_old())?.old)
    }

    /// Deletes the string under `key` and returns it. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("token", "once")?;
    /// assert_eq!(db.getdel("token")?.unwrap(), "once");
    /// assert_eq!(db.getdel("token")?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn getdel(&self, key: impl ToBytes) -> Result<Option<Bytes>> {
        self.write(key, string::getdel)
    }

    /// Deletes the string if it passes `comparison`, and returns whether it did. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("lock", "mine")?;
    /// assert!(!db.delex("lock", Comparison::equals("yours"))?);
    /// assert!(db.delex("lock", Comparison::equals("mine"))?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn delex(&self, key: impl ToBytes, comparison: Comparison) -> Result<bool> {
        self.write(key, |txn, key| string::delex(txn, key, &comparison))
    }

    /// The string's XXH3 hash, to compare with later in place of a long value. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("page", "first draft")?;
    /// let unchanged = Comparison::has_digest(db.digest("page")?.unwrap());
    /// assert!(db.set_with("page", "final", SetOptions::new().if_value(unchanged))?.written);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn digest(&self, key: impl ToBytes) -> Result<Option<u64>> {
        self.read(key, comparison::digest)
    }

    /// Returns the string under `key` and changes its deadline. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.set("visit", "Ann")?;
    /// assert_eq!(db.getex("visit", Duration::from_secs(60))?.unwrap(), "Ann");
    /// assert!(db.ttl("visit")?.expires().is_some());
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn getex(&self, key: impl ToBytes, expiry: impl Into<Expiry>) -> Result<Option<Bytes>> {
        let deadline = expiry.into().checked()?;
        self.write(key, |txn, key| string::getex(txn, key, deadline))
    }

    /// The strings under `keys` at one instant. A key of another type reads as `None`. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("a", 1)?;
    /// assert_eq!(db.mget(["a", "b"])?, [Some("1".into()), None]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn mget(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<Vec<Option<Bytes>>> {
        self.with_keys(keys, |keys| self.read_keys(keys, string::mget))
    }

    /// Stores all the pairs at one instant, or on an error none. O(pairs).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("a", 1), ("b", 2)])?;
    /// assert_eq!(db.get_as("b")?, Some(2));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn mset(&self, pairs: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>) -> Result<()> {
        mset(self, pairs, &SetMode::PLAIN).map(drop)
    }

    /// Stores all the pairs if none of the keys exists, and returns whether it did. O(pairs).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert!(db.mset_nx([("a", 1), ("b", 2)])?);
    /// assert!(!db.mset_nx([("b", 3), ("c", 4)])?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("MSETNX"))]
    fn mset_nx(
        &self,
        pairs: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
    ) -> Result<bool> {
        mset(self, pairs, &SetOptions::new().if_absent().checked()?)
    }

    /// Stores all the pairs if the condition of `options` holds for every key, and returns whether
    /// it did. No old values are returned. O(pairs).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// let options = SetOptions::new().if_absent().expiry(Duration::from_secs(60));
    /// assert!(db.mset_with([("a", 1), ("b", 2)], options)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "MSETEX")]
    fn mset_with(
        &self,
        pairs: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
        options: SetOptions,
    ) -> Result<bool> {
        mset(self, pairs, &options.checked()?)
    }

    /// A copy of the string's bytes in `range`, where `..` is all of them. O(range).
    ///
    /// The ends are read as in a [`Span`]. Redis's `0 -1` is `..` or `0..=-1`. As in any Rust range,
    /// `0..-1` leaves out its end.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("greeting", "hello world")?;
    /// assert_eq!(db.getrange("greeting", ..)?, "hello world");
    /// assert_eq!(db.getrange("greeting", 0..-1)?, "hello worl"); // without the last
    /// assert_eq!(db.getrange("greeting", ..5)?, "hello");
    /// assert_eq!(db.getrange("greeting", -5..)?, "world");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "SUBSTR")]
    fn getrange(&self, key: impl ToBytes, range: impl RangeBounds<i64>) -> Result<Bytes> {
        let span = Span::bytes(range);
        self.read(key, |key| string::getrange(key, span))
    }

    /// Writes `bytes` at `offset`, padding with zeros up to there, and returns the string's length.
    /// O(bytes), plus any growth.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("greeting", "hello world")?;
    /// db.setrange("greeting", 6, "there")?;
    /// assert_eq!(db.get("greeting")?.unwrap(), "hello there");
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn setrange(&self, key: impl ToBytes, offset: usize, bytes: impl ToBytes) -> Result<usize> {
        let bytes = bytes.to_bytes();
        self.write(key, |txn, key| {
            string::setrange(txn, key, offset, bytes.as_ref())
        })
    }

    /// Adds `suffix` to the string, which starts empty, and returns its length. Amortised O(suffix).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.append("log", "one ")?;
    /// assert_eq!(db.append("log", "two")?, 7);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn append(&self, key: impl ToBytes, suffix: impl ToBytes) -> Result<usize> {
        let suffix = suffix.to_bytes();
        self.write(key, |txn, key| string::append(txn, key, suffix.as_ref()))
    }

    /// The length of the string in bytes, or 0 if there is none. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("greeting", "hello")?;
    /// assert_eq!(db.strlen("greeting")?, 5);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn strlen(&self, key: impl ToBytes) -> Result<usize> {
        self.read_lock_free(key, string::strlen)
    }

    /// The longest common subsequence of two keys' strings. O(product of the lengths), which must
    /// be under 2^27.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("a", "ohmytext"), ("b", "mynewtext")])?;
    /// assert_eq!(db.lcs("a", "b")?, "mytext");
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lcs(&self, first: impl ToBytes, second: impl ToBytes) -> Result<Bytes> {
        self.write_two(first, second, Pair::read)?.subsequence()
    }

    /// The length of [`lcs`](Self::lcs), in the same time and less memory.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("a", "ohmytext"), ("b", "mynewtext")])?;
    /// assert_eq!(db.lcs_len("a", "b")?, 6);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn lcs_len(&self, first: impl ToBytes, second: impl ToBytes) -> Result<usize> {
        self.write_two(first, second, Pair::read)?.subsequence_len()
    }

    /// Where [`lcs`](Self::lcs) lies, in the same time: its unbroken stretches of at least `min_len`
    /// bytes, last first.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("a", "ohmytext"), ("b", "mynewtext")])?;
    /// assert_eq!(db.lcs_matches("a", "b", 3)?, [larder::data::LcsMatch { first: 4..8, second: 5..9 }]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("IDX", "MINMATCHLEN"))]
    fn lcs_matches(
        &self,
        first: impl ToBytes,
        second: impl ToBytes,
        min_len: usize,
    ) -> Result<Vec<LcsMatch>> {
        Ok(self
            .write_two(first, second, Pair::read)?
            .matches(min_len)?
            .0)
    }
}

impl StringMethods for Keyspace {}
impl StringMethods for Transaction<'_> {}

fn mset(
    db: &impl Access,
    pairs: impl IntoIterator<Item = (impl ToBytes, impl ToBytes)>,
    mode: &SetMode,
) -> Result<bool> {
    let (keys, values): (Few<_>, Few<_>) = pairs.into_iter().unzip();
    with_slices(values, |values| {
        db.write_many(keys, |txn, keys| string::mset(txn, keys, values, mode))
    })
}
