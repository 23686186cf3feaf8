//! The typed methods for strings that hold a number.

use crate::data::{Expiry, Increment};
use crate::keyspace::Access;
use crate::ops::increx::{self, Bounds, IncrMode};
use crate::ops::number::Number;
use crate::ops::string;
use crate::types::long_double::LongDouble;
use crate::{Error, Keyspace, Result, ToBytes, Transaction};

/// Counters, on a [`Keyspace`] or a [`Transaction`].
///
/// A counter is a [string](super::StringMethods) that spells a number. Any other string gives
/// [`Error::NotAnInteger`] or [`Error::NotAFloat`].
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait CounterMethods: Access {
    /// Adds 1 to the counter, like [`incrby`](Self::incrby).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.incr("visits")?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn incr(&self, key: impl ToBytes) -> Result<i64> {
        self.incrby(key, 1)
    }

    /// Takes 1 from the counter, like [`incrby`](Self::incrby).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.decr("seats")?, -1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn decr(&self, key: impl ToBytes) -> Result<i64> {
        self.incrby(key, -1)
    }

    /// Adds `amount` to the counter, which starts at 0 and keeps its deadline. Returns the sum. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("score", 10)?;
    /// assert_eq!(db.incrby("score", 5)?, 15);
    /// assert_eq!(db.incrby("score", i64::MAX), Err(larder::Error::Overflow));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    fn incrby(&self, key: impl ToBytes, amount: i64) -> Result<i64> {
        self.write(key, |txn, key| string::incrby(txn, key, amount))
    }

    /// Takes `amount` from the counter, like [`incrby`](Self::incrby).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.decrby("balance", 5)?, -5);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn decrby(&self, key: impl ToBytes, amount: i64) -> Result<i64> {
        self.incrby(key, amount.checked_neg().ok_or(Error::Overflow)?)
    }

    /// Adds `amount` to the number, in the extended precision that Redis uses. Returns the sum. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.incrbyfloat("price", 0.1)?;
    /// assert_eq!(db.incrbyfloat("price", 0.2)?, 0.3);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn incrbyfloat(&self, key: impl ToBytes, amount: f64) -> Result<f64> {
        let amount = amount.to_bytes();
        self.write(key, |txn, key| {
            string::incrbyfloat(txn, key, amount.as_ref())
        })?
        .parse()
    }

    /// Adds `amount` to the counter within bounds, and changes its deadline in the same step. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let db = Keyspace::new();
    /// let window = Duration::from_secs(60);
    /// let two_a_minute = IncrOptions::new().at_most(2).expiry_if_persistent(window);
    /// assert_eq!(db.increx("calls", 2, two_a_minute)?.applied, 2);
    /// assert_eq!(db.increx("calls", 1, two_a_minute)?.applied, 0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn increx(
        &self,
        key: impl ToBytes,
        amount: i64,
        options: IncrOptions<i64>,
    ) -> Result<Increment<i64>> {
        let mode = options.checked(Ok)?;
        self.write(key, |txn, key| increx::increx(txn, key, amount, mode))
    }

    /// Like [`increx`](Self::increx), in the precision of [`incrbyfloat`](Self::incrbyfloat). O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let done = db.increx_float("volume", 1.5, IncrOptions::new().at_most(1.0).saturate())?;
    /// assert_eq!(done.value, 1.0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "BYFLOAT")]
    fn increx_float(
        &self,
        key: impl ToBytes,
        amount: f64,
        options: IncrOptions<f64>,
    ) -> Result<Increment<f64>> {
        let widen = |number: f64| <LongDouble as Number>::parse(number.to_bytes().as_ref());
        let (amount, mode) = (widen(amount)?, options.checked(widen)?);
        let done = self.write(key, |txn, key| increx::increx(txn, key, amount, mode))?;
        Ok(Increment {
            value: done.value.print().parse()?,
            applied: done.applied.print().parse()?,
        })
    }
}

impl CounterMethods for Keyspace {}
impl CounterMethods for Transaction<'_> {}

/// The options of [`increx`](CounterMethods::increx), for a counter of `i64` or `f64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct IncrOptions<N> {
    min: Option<N>,
    max: Option<N>,
    saturate: bool,
    expiry: Expiry,
    keep_existing_deadline: bool,
}

impl<N> Default for IncrOptions<N> {
    fn default() -> Self {
        Self {
            min: None,
            max: None,
            saturate: false,
            expiry: Expiry::Keep,
            keep_existing_deadline: false,
        }
    }
}

impl<N> IncrOptions<N> {
    /// No bounds but the type's, and no change to the deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// Rejects a sum below `min`.
    #[doc(alias = "LBOUND")]
    pub fn at_least(self, min: N) -> Self {
        Self {
            min: Some(min),
            ..self
        }
    }

    /// Rejects a sum above `max`.
    #[doc(alias = "UBOUND")]
    pub fn at_most(self, max: N) -> Self {
        Self {
            max: Some(max),
            ..self
        }
    }

    /// Stores the bound that a sum passes, instead of rejecting the sum.
    pub fn saturate(self) -> Self {
        Self {
            saturate: true,
            ..self
        }
    }

    /// Changes the key's deadline, unless the sum is rejected.
    #[doc(alias("EX", "PX", "EXAT", "PXAT", "PERSIST"))]
    pub fn expiry(self, expiry: impl Into<Expiry>) -> Self {
        Self {
            expiry: expiry.into(),
            keep_existing_deadline: false,
            ..self
        }
    }

    /// Like [`expiry`](Self::expiry), but a key that has a deadline keeps it.
    #[doc(alias = "ENX")]
    pub fn expiry_if_persistent(self, expiry: impl Into<Expiry>) -> Self {
        Self {
            keep_existing_deadline: true,
            ..self.expiry(expiry)
        }
    }

    fn checked<M: Number>(self, convert: fn(N) -> Result<M>) -> Result<IncrMode<M>> {
        let (min, max) = (self.min.map(convert), self.max.map(convert));
        Ok(IncrMode {
            bounds: Bounds::new(min.transpose()?, max.transpose()?)?,
            saturate: self.saturate,
            deadline: self.expiry.checked()?,
            keep_existing_deadline: self.keep_existing_deadline,
        })
    }
}
