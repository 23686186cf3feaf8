//! The typed methods for the deadlines of a hash's fields.

use std::time::{Duration, SystemTime};

use crate::data::{ExpireIf, ExpireOutcome, Ttl};
use crate::engine::{Millis, to_time};
use crate::keyspace::{Access, with_slices};
use crate::ops::expiry::When;
use crate::ops::hash;
use crate::{Keyspace, Result, ToBytes, Transaction};

/// The deadlines of the fields of [hashes](crate::data::HashMethods), on a [`Keyspace`] or a
/// [`Transaction`].
///
/// A deadline may be as late as the year 4199. In a large hash a field's first one takes memory,
/// which a full keyspace refuses.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait HashExpiryMethods: Access {
    /// Makes `fields` expire after `ttl`. Zero deletes them. O(fields × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// let outcomes = db.hexpire("user", ["name", "age"], Duration::from_secs(60))?;
    /// assert_eq!(outcomes, [ExpireOutcome::Set, ExpireOutcome::Missing]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("HPEXPIRE"))]
    fn hexpire(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
        ttl: Duration,
    ) -> Result<Vec<ExpireOutcome>> {
        self.hexpire_if(key, fields, ttl, ExpireIf::Always)
    }

    /// Makes `fields` expire at `time`. A past time deletes them. O(fields × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::UNIX_EPOCH;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.hexpire_at("user", ["name"], UNIX_EPOCH)?, [ExpireOutcome::Deleted]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("HEXPIREAT", "HPEXPIREAT"))]
    fn hexpire_at(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
        time: SystemTime,
    ) -> Result<Vec<ExpireOutcome>> {
        self.hexpire_at_if(key, fields, time, ExpireIf::Always)
    }

    /// [`hexpire`](Self::hexpire), for the fields of which `condition` holds.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.hset_ex("codes", [("ann", 4711)], Duration::from_secs(30))?;
    /// let outcomes = db.hexpire_if("codes", ["ann"], Duration::from_secs(5), ExpireIf::Later)?;
    /// assert_eq!(outcomes, [ExpireOutcome::Skipped]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hexpire_if(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
        ttl: Duration,
        condition: ExpireIf,
    ) -> Result<Vec<ExpireOutcome>> {
        expire(self, key, fields, When::after(ttl)?, condition)
    }

    /// [`hexpire_at`](Self::hexpire_at), for the fields of which `condition` holds.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::UNIX_EPOCH;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// let outcomes = db.hexpire_at_if("user", ["name"], UNIX_EPOCH, ExpireIf::Expiring)?;
    /// assert_eq!(outcomes, [ExpireOutcome::Skipped]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hexpire_at_if(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
        time: SystemTime,
        condition: ExpireIf,
    ) -> Result<Vec<ExpireOutcome>> {
        expire(self, key, fields, When::at(time)?, condition)
    }

    /// Removes the deadlines of `fields`, and returns how long each had left. O(fields × log n).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.hset_ex("codes", [("ann", 4711)], Duration::from_secs(30))?;
    /// assert!(db.hpersist("codes", ["ann"])?[0].expires().is_some());
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn hpersist(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<Ttl>> {
        with_slices(fields, |fields| {
            self.write(key, |txn, key| hash::hpersist(txn, key, fields))
        })
        .map(durations)
    }

    /// How long each of `fields` has left. O(fields).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.hset("user", [("name", "Ann")])?;
    /// assert_eq!(db.httl("user", ["name", "age"])?, [Ttl::Persistent, Ttl::Missing]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("HPTTL"))]
    fn httl(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<Ttl>> {
        with_slices(fields, |fields| {
            self.read(key, |key| hash::httl(key, fields))
        })
        .map(durations)
    }

    /// When each of `fields` expires. O(fields).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// db.hset_ex("codes", [("ann", 4711)], Duration::from_secs(30))?;
    /// assert!(db.hexpire_time("codes", ["ann"])?[0].expires().is_some());
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias("HEXPIRETIME", "HPEXPIRETIME"))]
    fn hexpire_time(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Vec<Ttl<SystemTime>>> {
        let times = with_slices(fields, |fields| {
            self.read(key, |key| hash::hexpire_time(key, fields))
        })?;
        Ok(times.into_iter().map(|time| time.map(to_time)).collect())
    }
}

impl HashExpiryMethods for Keyspace {}
impl HashExpiryMethods for Transaction<'_> {}

fn expire(
    db: &impl Access,
    key: impl ToBytes,
    fields: impl IntoIterator<Item: ToBytes>,
    when: When,
    condition: ExpireIf,
) -> Result<Vec<ExpireOutcome>> {
    with_slices(fields, |fields| {
        db.write(key, |txn, key| {
            hash::hexpire(txn, key, fields, when, condition)
        })
    })
}

fn durations(times: Vec<Ttl<Millis>>) -> Vec<Ttl> {
    let duration = |left: Millis| Duration::from_millis(left as u64);
    times.into_iter().map(|time| time.map(duration)).collect()
}
