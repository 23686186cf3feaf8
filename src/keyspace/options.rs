//! The options of typed methods, as types that cannot hold a contradiction.

use std::time::{Duration, SystemTime};

use crate::Result;
use crate::ops::expiry::{NewDeadline, When};
use crate::ops::string::{Condition, SetMode};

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
    pub(super) fn checked(self) -> Result<NewDeadline> {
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

/// The options of [`set_with`](crate::StringMethods::set_with). Of two conditions, the later holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct SetOptions {
    condition: Condition,
    expiry: Expiry,
    get_old: bool,
}

impl SetOptions {
    /// The options of a plain `set`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes only if the key does not exist.
    #[doc(alias = "NX")]
    pub fn if_absent(self) -> Self {
        Self {
            condition: Condition::Absent,
            ..self
        }
    }

    /// Writes only if the key exists.
    #[doc(alias = "XX")]
    pub fn if_present(self) -> Self {
        Self {
            condition: Condition::Present,
            ..self
        }
    }

    /// Gives the key a time to live or a deadline, or keeps the one that it has.
    #[doc(alias("EX", "PX", "EXAT", "PXAT", "KEEPTTL"))]
    pub fn expiry(self, expiry: impl Into<Expiry>) -> Self {
        Self {
            expiry: expiry.into(),
            ..self
        }
    }

    /// Returns the old value, which must then be a string.
    #[doc(alias = "GET")]
    pub fn get_old(self) -> Self {
        Self {
            get_old: true,
            ..self
        }
    }

    #[inline]
    pub(super) fn checked(self) -> Result<SetMode> {
        let Self {
            condition,
            expiry,
            get_old,
        } = self;
        Ok(SetMode {
            condition,
            deadline: expiry.checked()?,
            get_old,
        })
    }
}

/// The options of [`copy_with`](crate::KeyMethods::copy_with).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct CopyOptions {
    pub(super) db: Option<usize>,
    pub(super) replace: bool,
}

impl CopyOptions {
    /// The options of a plain `copy`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts the copy in another database.
    #[doc(alias = "DB")]
    pub fn to_database(self, db: usize) -> Self {
        Self {
            db: Some(db),
            ..self
        }
    }

    /// Replaces the destination if it exists.
    pub fn replace(self) -> Self {
        Self {
            replace: true,
            ..self
        }
    }
}
