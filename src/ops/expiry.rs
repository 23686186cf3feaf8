//! Deadlines: how they are asked for, set and reported.

use std::time::{Duration, SystemTime};

use crate::engine::{Key, Millis, Txn, View, since_epoch};
use crate::{Error, Result};

/// A deadline as a caller gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    In(Millis),
    At(Millis),
}

impl When {
    /// Rounds up to a millisecond, so that a short life is not taken for none.
    #[inline]
    pub(crate) fn after(ttl: Duration) -> Result<Self> {
        let rounded_up = ttl
            .saturating_add(Duration::from_nanos(999_999))
            .as_millis();
        rounded_up
            .try_into()
            .map(Self::In)
            .map_err(|_| Error::InvalidExpiry)
    }

    pub(crate) fn at(time: SystemTime) -> Result<Self> {
        let millis = since_epoch(time).as_millis().try_into();
        millis.map(Self::At).map_err(|_| Error::InvalidExpiry)
    }

    #[inline]
    pub(crate) fn deadline(self, now: Millis) -> Result<Millis> {
        match self {
            Self::In(millis) => now.checked_add(millis).ok_or(Error::InvalidExpiry),
            Self::At(deadline) => Ok(deadline),
        }
    }
}

/// What a write does to the deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NewDeadline<T = When> {
    Clear,
    Keep,
    Set(T),
}

impl NewDeadline {
    /// Makes the deadline absolute. A time to live must be positive here.
    #[inline]
    pub(crate) fn resolve(self, txn: &mut Txn) -> Result<NewDeadline<Millis>> {
        Ok(match self {
            Self::Clear => NewDeadline::Clear,
            Self::Keep => NewDeadline::Keep,
            Self::Set(When::In(..=0)) => return Err(Error::InvalidExpiry),
            Self::Set(when) => NewDeadline::Set(when.deadline(txn.now())?),
        })
    }
}

impl NewDeadline<Millis> {
    /// The deadline that `key` is to have.
    #[inline]
    pub(crate) fn for_key(self, key: View) -> Option<Millis> {
        match self {
            Self::Clear => None,
            Self::Keep => key.deadline(),
            Self::Set(deadline) => Some(deadline),
        }
    }
}

/// When a new deadline takes the place of the old.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum ExpireIf {
    /// In any case.
    #[default]
    Always,
    /// Only if there is no deadline (`NX`).
    Persistent,
    /// Only if there is one (`XX`).
    Expiring,
    /// Only if the new one is later (`GT`). Having none counts as the latest.
    Later,
    /// Only if the new one is sooner (`LT`). Having none counts as the latest.
    Sooner,
    /// Only if there is one, and the new one is sooner (`XX LT`).
    ExpiringAndSooner,
}

impl ExpireIf {
    pub(crate) fn holds(self, old: Option<Millis>, new: Millis) -> bool {
        match self {
            Self::Always => true,
            Self::Persistent => old.is_none(),
            Self::Expiring => old.is_some(),
            Self::Later => old.is_some_and(|old| new > old),
            Self::Sooner => old.is_none_or(|old| new < old),
            Self::ExpiringAndSooner => old.is_some_and(|old| new < old),
        }
    }
}

/// How long something lives: as a [`Duration`] from `ttl`, or a [`SystemTime`] from `expire_time`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ttl<T = Duration> {
    /// It does not exist.
    Missing,
    /// It exists and has no deadline.
    Persistent,
    /// It exists and expires.
    Expires(T),
}

impl<T> Ttl<T> {
    /// The time, if there is a deadline.
    pub fn expires(self) -> Option<T> {
        match self {
            Self::Expires(time) => Some(time),
            Self::Missing | Self::Persistent => None,
        }
    }

    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Ttl<U> {
        match self {
            Self::Missing => Ttl::Missing,
            Self::Persistent => Ttl::Persistent,
            Self::Expires(time) => Ttl::Expires(convert(time)),
        }
    }
}

/// Gives the key a deadline, and returns whether it exists and `condition` holds.
pub(crate) fn expire(txn: &mut Txn, key: &Key, when: When, condition: ExpireIf) -> Result<bool> {
    let deadline = when.deadline(txn.now())?;
    let mut key = txn.open(key)?;
    let applies = key.exists() && condition.holds(key.view().deadline(), deadline);
    if applies {
        key.set_deadline(Some(deadline));
    }
    Ok(applies)
}

/// Removes the key's deadline, and returns whether it had one.
pub(crate) fn persist(txn: &mut Txn, key: &Key) -> Result<bool> {
    Ok(txn.open(key)?.set_deadline(None))
}

pub(crate) fn expire_time(key: View) -> Ttl<Millis> {
    match key.deadline() {
        Some(deadline) => Ttl::Expires(deadline),
        None if key.exists() => Ttl::Persistent,
        None => Ttl::Missing,
    }
}

pub(crate) fn ttl(key: View) -> Ttl<Millis> {
    expire_time(key).map(key.time_until())
}
