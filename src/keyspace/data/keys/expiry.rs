//! The typed methods for the deadlines of keys.

use std::time::{Duration, SystemTime};

use crate::data::{ExpireIf, Ttl};
use crate::engine::to_time;
use crate::keyspace::Access;
use crate::ops::expiry::{self, NewDeadline, When};
use crate::{Keyspace, Result, ToBytes, Transaction};

/// The deadlines of keys of any type, on a [`Keyspace`] or a [`Transaction`].
///
/// Deadlines are whole milliseconds, and a key is gone once the clock is past its deadline.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait KeyExpiryMethods: Access {
    /// Makes `key` expire after `ttl`, and returns whether it exists. Zero deletes it. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.set("code", 4711)?;
    /// assert!(db.expire("code", Duration::from_secs(60))?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("PEXPIRE"))]
    fn expire(&self, key: impl ToBytes, ttl: Duration) -> Result<bool> {
        self.expire_if(key, ttl, ExpireIf::Always)
    }

    /// Makes `key` expire at `time`, and returns whether it exists. A past time deletes it. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::UNIX_EPOCH;
    /// # let db = Keyspace::new();
    /// db.set("offer", "tea")?;
    /// assert!(db.expire_at("offer", UNIX_EPOCH)?);
    /// assert!(!db.exists("offer")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("EXPIREAT", "PEXPIREAT"))]
    fn expire_at(&self, key: impl ToBytes, time: SystemTime) -> Result<bool> {
        self.expire_at_if(key, time, ExpireIf::Always)
    }

    /// [`expire`](Self::expire), if `condition` holds. Returns whether it did.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.set_ex("code", 4711, Duration::from_secs(60))?;
    /// assert!(!db.expire_if("code", Duration::from_secs(5), ExpireIf::Later)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn expire_if(&self, key: impl ToBytes, ttl: Duration, condition: ExpireIf) -> Result<bool> {
        let when = When::after(ttl)?;
        self.write(key, |txn, key| expiry::expire(txn, key, when, condition))
    }

    /// [`expire_at`](Self::expire_at), if `condition` holds. Returns whether it did.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::SystemTime;
    /// # let db = Keyspace::new();
    /// db.set("offer", "tea")?;
    /// assert!(!db.expire_at_if("offer", SystemTime::now(), ExpireIf::Expiring)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn expire_at_if(
        &self,
        key: impl ToBytes,
        time: SystemTime,
        condition: ExpireIf,
    ) -> Result<bool> {
        let when = When::at(time)?;
        self.write(key, |txn, key| expiry::expire(txn, key, when, condition))
    }

    /// Removes the deadline of `key`, and returns whether it had one. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.set_ex("code", 4711, Duration::from_secs(60))?;
    /// assert!(db.persist("code")?);
    /// assert_eq!(db.ttl("code")?, Ttl::Persistent);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn persist(&self, key: impl ToBytes) -> Result<bool> {
        self.write(key, expiry::persist)
    }

    /// How long `key` has left, in whole milliseconds. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// let db = Keyspace::builder().clock(ManualClock::new()).build()?;
    /// db.set_ex("code", 4711, Duration::from_secs(60))?;
    /// assert_eq!(db.ttl("code")?, Ttl::Expires(Duration::from_secs(60)));
    /// assert_eq!(db.ttl("other")?, Ttl::Missing);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("PTTL"))]
    fn ttl(&self, key: impl ToBytes) -> Result<Ttl> {
        self.read_lock_free(key, |key| {
            Ok(expiry::ttl(key).map(|left| Duration::from_millis(left as u64)))
        })
    }

    /// When `key` expires. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::{Duration, UNIX_EPOCH};
    /// # let db = Keyspace::new();
    /// let deadline = UNIX_EPOCH + Duration::from_secs(5_000_000_000);
    /// db.set_with("offer", "tea", SetOptions::new().expiry(deadline))?;
    /// assert_eq!(db.expire_time("offer")?, Ttl::Expires(deadline));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("EXPIRETIME", "PEXPIRETIME"))]
    fn expire_time(&self, key: impl ToBytes) -> Result<Ttl<SystemTime>> {
        self.read_lock_free(key, |key| Ok(expiry::expire_time(key).map(to_time)))
    }
}

impl KeyExpiryMethods for Keyspace {}
impl KeyExpiryMethods for Transaction<'_> {}

/// What a write does to the deadline. A [`Duration`] or a [`SystemTime`] converts to one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Expiry {
    /// There is no deadline afterwards (`PERSIST`).
    #[default]
    Never,
    /// The deadline stays as it is (`KEEPTTL`).
    Keep,
    /// Expires this long from now (`PX`), rounded up to a millisecond. Zero is an error.
    After(Duration),
    /// Expires at this time (`PXAT`). A time in the past deletes.
    At(SystemTime),
}

impl Expiry {
    #[inline]
    pub(crate) fn checked(self) -> Result<NewDeadline> {
        Ok(match self {
            Self::Never => NewDeadline::Clear,
            Self::Keep => NewDeadline::Keep,
            Self::After(ttl) => NewDeadline::Set(When::after(ttl)?),
            Self::At(time) => NewDeadline::Set(When::at(time)?),
        })
    }
}

impl From<Duration> for Expiry {
    fn from(ttl: Duration) -> Self {
        Self::After(ttl)
    }
}

impl From<SystemTime> for Expiry {
    fn from(time: SystemTime) -> Self {
        Self::At(time)
    }
}
