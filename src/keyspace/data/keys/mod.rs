//! The typed methods for keys of any type.

mod expiry;
mod options;

use std::time::Duration;

pub use expiry::{Expiry, KeyExpiryMethods};
pub use options::{CopyOptions, RestoreOptions};

use crate::data::Kind;
use crate::keyspace::{Access, database_number};
use crate::ops::key::{self, IfTaken};
use crate::ops::object;
#[cfg(feature = "persistence")]
use crate::persist::rdb::payload;
use crate::{Keyspace, Result, ToBytes, Transaction};

/// Deleting, renaming, copying and pinning keys of any type, on a [`Keyspace`] or a
/// [`Transaction`].
///
/// [`KeyExpiryMethods`] has their deadlines.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait KeyMethods: Access {
    /// Deletes `key`, and returns whether it existed. O(1): a large value is freed in the background.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// assert!(db.del("key")?);
    /// assert!(!db.del("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn del(&self, key: impl ToBytes) -> Result<bool> {
        self.write(key, |txn, key| Ok(key::del(txn, &[*key])? == 1))
    }

    /// Deletes `keys` at one instant, and returns how many existed. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("a", 1), ("b", 2)])?;
    /// assert_eq!(db.del_many(["a", "b", "c"])?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("DEL", "UNLINK"))]
    fn del_many(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        self.write_many(keys, key::del)
    }

    /// The same as [`del`](Self::del), which never makes others wait while it frees.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// assert!(db.unlink("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn unlink(&self, key: impl ToBytes) -> Result<bool> {
        self.del(key)
    }

    /// Whether `key` exists. This does not count as a use of it. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// assert!(db.exists("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn exists(&self, key: impl ToBytes) -> Result<bool> {
        self.read_lock_free(key, |key| Ok(key.exists()))
    }

    /// How many of `keys` exist; one that is named twice counts twice. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("a", 1)?;
    /// assert_eq!(db.exists_many(["a", "b"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("EXISTS"))]
    fn exists_many(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        let found = self.with_keys(keys, |keys| self.read_keys(keys, |key| key.exists()))?;
        Ok(found.into_iter().filter(|&exists| exists).count())
    }

    /// The type of the value under `key`. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", 1)?;
    /// assert_eq!(db.kind("key")?, Some(Kind::String));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("TYPE"))]
    fn kind(&self, key: impl ToBytes) -> Result<Option<Kind>> {
        self.read_lock_free(key, |key| Ok(key.kind()))
    }

    /// Moves the value, deadline and pin of `from` to `to`, replacing what is there. O(1).
    ///
    /// Gives [`Error::NoSuchKey`](crate::Error::NoSuchKey) if `from` does not exist.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("draft", "text")?;
    /// db.rename("draft", "post")?;
    /// assert_eq!(db.keys("*")?, ["post"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn rename(&self, from: impl ToBytes, to: impl ToBytes) -> Result<()> {
        self.write_two(from, to, |txn, from, to| {
            key::rename(txn, from, to, IfTaken::Replace)
        })
        .map(drop)
    }

    /// [`rename`](Self::rename), unless `to` exists. Returns whether it did.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("a", 1), ("b", 2)])?;
    /// assert!(!db.rename_nx("a", "b")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("RENAMENX"))]
    fn rename_nx(&self, from: impl ToBytes, to: impl ToBytes) -> Result<bool> {
        self.write_two(from, to, |txn, from, to| {
            key::rename(txn, from, to, IfTaken::Skip)
        })
    }

    /// Copies the value and deadline of `from` to `to`, unless that exists. Returns whether it did.
    ///
    /// A large value is shared until one of the two changes.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("template", "text")?;
    /// assert!(db.copy("template", "letter")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn copy(&self, from: impl ToBytes, to: impl ToBytes) -> Result<bool> {
        self.copy_with(from, to, CopyOptions::new())
    }

    /// [`copy`](Self::copy), into another database or over a key that exists.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// assert!(db.copy_with("key", "key", CopyOptions::new().to_database(1).replace())?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn copy_with(
        &self,
        from: impl ToBytes,
        to: impl ToBytes,
        options: CopyOptions,
    ) -> Result<bool> {
        let db = options.db.map(database_number).transpose()?;
        let if_taken = if options.replace {
            IfTaken::Replace
        } else {
            IfTaken::Skip
        };
        self.write_two(from, to, |txn, from, to| {
            key::copy(txn, from, &to.in_database(db.unwrap_or(to.db)), if_taken)
        })
    }

    /// Moves `key` to another database, unless it exists there. Returns whether it did. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// assert!(db.move_to("key", 1)?);
    /// assert!(db.select(1)?.exists("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "MOVE")]
    fn move_to(&self, key: impl ToBytes, database: usize) -> Result<bool> {
        let db = database_number(database)?;
        self.write(key, |txn, key| key::move_to(txn, key, db))
    }

    /// Counts as a use of `key`, for eviction, and returns whether it exists. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("a", 1)?;
    /// assert!(db.touch("a")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn touch(&self, key: impl ToBytes) -> Result<bool> {
        Ok(self.touch_many([key])? == 1)
    }

    /// Counts as a use of each of `keys`, for eviction, and returns how many exist. O(keys).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("a", 1)?;
    /// assert_eq!(db.touch_many(["a", "b"])?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "TOUCH")]
    fn touch_many(&self, keys: impl IntoIterator<Item: ToBytes>) -> Result<usize> {
        self.write_many(keys, key::touch)
    }

    /// How long ago `key` was last read or written. Asking is not a use. O(1).
    ///
    /// The answer may be too long by a fraction of a second, or by 2% once it is over a minute.
    /// Typed methods do not read the clock, so a use counts from when the keyspace last saw it: at
    /// a command, a move of a [`ManualClock`](crate::ManualClock), a call of this method or, unless
    /// it has a seed, a round of its background thread, which this method starts.
    ///
    /// Gives [`Error::NotTracked`](crate::Error::NotTracked) under an LFU policy.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// let clock = ManualClock::new();
    /// let db = Keyspace::builder().clock(clock.clone()).build()?;
    /// db.set("key", "value")?;
    /// clock.advance(Duration::from_secs(90));
    /// assert_eq!(db.idle_time("key")?, Some(Duration::from_secs(90)));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("OBJECT", "IDLETIME"))]
    fn idle_time(&self, key: impl ToBytes) -> Result<Option<Duration>> {
        self.read(key, |key| {
            key.watch_clock();
            object::idle_time(key)
        })
    }

    /// The logarithmic count of recent uses of `key`, which starts at 5. Asking is not a use. O(1).
    ///
    /// Gives [`Error::NotTracked`](crate::Error::NotTracked) unless the policy is LFU.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let db = Keyspace::builder().eviction(Eviction::AllKeysLfu).build()?;
    /// db.set("key", "value")?;
    /// db.get("key")?;
    /// assert_eq!(db.frequency("key")?, Some(6));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("OBJECT", "FREQ"))]
    fn frequency(&self, key: impl ToBytes) -> Result<Option<u8>> {
        self.read(key, object::frequency)
    }

    /// The value of `key`, without its deadline, as bytes that [`restore`](Self::restore) and
    /// Redis's `RESTORE` take. O(value).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.rpush("jobs", ["first", "second"])?;
    /// assert!(db.dump("jobs")?.is_some());
    /// assert_eq!(db.dump("absent")?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[cfg(feature = "persistence")]
    fn dump(&self, key: impl ToBytes) -> Result<Option<Vec<u8>>> {
        self.read(key, |key| Ok(payload::dump(key)))
    }

    /// Creates `key` from what [`dump`](Self::dump), Redis or Valkey gave. O(value).
    ///
    /// Gives [`Error::KeyExists`](crate::Error::KeyExists) if it exists, and
    /// [`Error::Rdb`](crate::Error::Rdb) if the payload is damaged.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let (db, other) = (Keyspace::new(), Keyspace::new());
    /// db.rpush("jobs", ["first", "second"])?;
    /// other.restore("jobs", db.dump("jobs")?.unwrap())?;
    /// assert_eq!(other.llen("jobs")?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[cfg(feature = "persistence")]
    fn restore(&self, key: impl ToBytes, payload: impl AsRef<[u8]>) -> Result<()> {
        self.restore_with(key, payload, RestoreOptions::new())
    }

    /// [`restore`](Self::restore) with options.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.set("key", "old")?;
    /// let payload = db.dump("key")?.unwrap();
    /// db.set("key", "new")?;
    /// let options = RestoreOptions::new().replace().expiry(Duration::from_secs(60));
    /// db.restore_with("key", payload, options)?;
    /// assert_eq!(db.get("key")?.unwrap(), "old");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[cfg(feature = "persistence")]
    fn restore_with(
        &self,
        key: impl ToBytes,
        payload: impl AsRef<[u8]>,
        options: RestoreOptions,
    ) -> Result<()> {
        let (payload, deadline) = (payload.as_ref(), options.expiry.checked()?);
        self.write(key, |txn, key| {
            if !options.replace {
                payload::ensure_absent(txn, key)?;
            }
            payload::restore(txn, key, payload, deadline, options.past_use)
        })
    }

    /// Keeps `key` from being evicted, and returns whether it exists. O(1).
    ///
    /// The pin stays when the value changes, and goes when the key is deleted or expires. To write
    /// and pin with no eviction in between, do both [`atomically`](crate::Keyspace::atomically).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let db = Keyspace::builder().max_keys(2).eviction(Eviction::AllKeysLru).build()?;
    /// db.set("settings", "keep")?;
    /// db.pin("settings")?;
    /// db.set("a", 1)?;
    /// db.set("b", 2)?;
    /// assert!(db.exists("settings")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn pin(&self, key: impl ToBytes) -> Result<bool> {
        self.write(key, |txn, key| key::pin(txn, key, true))
    }

    /// Lets `key` be evicted again, and returns whether it exists. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// db.pin("key")?;
    /// db.unpin("key")?;
    /// assert!(!db.is_pinned("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn unpin(&self, key: impl ToBytes) -> Result<bool> {
        self.write(key, |txn, key| key::pin(txn, key, false))
    }

    /// Whether `key` exists and is pinned. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// db.pin("key")?;
    /// assert!(db.is_pinned("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn is_pinned(&self, key: impl ToBytes) -> Result<bool> {
        self.read(key, |key| Ok(key.is_pinned()))
    }
}

impl KeyMethods for Keyspace {}
impl KeyMethods for Transaction<'_> {}
