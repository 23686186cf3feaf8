//! The options of typed methods, as types that cannot hold a contradiction.

use std::time::{Duration, SystemTime};

use super::ToBytes;
use crate::Result;
use crate::engine::PastUse;
use crate::ops::comparison::{self, Compare, Comparison};
use crate::ops::expiry::{NewDeadline, When};
use crate::ops::increx::{Bounds, IncrMode, Number};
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

/// The options of [`set_with`](crate::data::StringMethods::set_with). Of two conditions, the later holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct SetOptions {
    condition: Condition,
    comparison: Option<Comparison>,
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
            comparison: None,
            ..self
        }
    }

    /// Writes only if the key exists.
    #[doc(alias = "XX")]
    pub fn if_present(self) -> Self {
        Self {
            condition: Condition::Present,
            comparison: None,
            ..self
        }
    }

    /// Writes only if the key's string passes `comparison`.
    #[doc(alias("IFEQ", "IFNE", "IFDEQ", "IFDNE"))]
    pub fn if_value(self, comparison: Comparison) -> Self {
        Self {
            condition: Condition::Always,
            comparison: Some(comparison),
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
            comparison,
            expiry,
            get_old,
        } = self;
        Ok(SetMode {
            condition,
            comparison,
            deadline: expiry.checked()?,
            get_old,
        })
    }
}

impl Comparison {
    /// The string is `value`.
    #[doc(alias = "IFEQ")]
    pub fn equals(value: impl ToBytes) -> Self {
        Self {
            kind: Compare::Equals,
            operand: value.to_bytes().as_ref().into(),
        }
    }

    /// The string is not `value`.
    #[doc(alias = "IFNE")]
    pub fn differs_from(value: impl ToBytes) -> Self {
        Self {
            kind: Compare::Differs,
            ..Self::equals(value)
        }
    }

    /// The string has this [`digest`](crate::data::StringMethods::digest).
    #[doc(alias = "IFDEQ")]
    pub fn has_digest(digest: u64) -> Self {
        Self {
            kind: Compare::HasDigest,
            operand: comparison::spell(digest),
        }
    }

    /// The string does not have this [`digest`](crate::data::StringMethods::digest).
    #[doc(alias = "IFDNE")]
    pub fn lacks_digest(digest: u64) -> Self {
        Self {
            kind: Compare::LacksDigest,
            ..Self::has_digest(digest)
        }
    }
}

/// The options of [`increx`](crate::data::StringMethods::increx), for a counter of `i64` or `f64`.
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

    pub(super) fn checked<M: Number>(self, convert: fn(N) -> Result<M>) -> Result<IncrMode<M>> {
        let (min, max) = (self.min.map(convert), self.max.map(convert));
        Ok(IncrMode {
            bounds: Bounds::new(min.transpose()?, max.transpose()?)?,
            saturate: self.saturate,
            deadline: self.expiry.checked()?,
            keep_existing_deadline: self.keep_existing_deadline,
        })
    }
}

/// The options of [`copy_with`](crate::data::KeyMethods::copy_with).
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

/// The options of [`restore_with`](crate::data::KeyMethods::restore_with). Of an idle time and a
/// frequency, the later holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct RestoreOptions {
    pub(super) replace: bool,
    pub(super) expiry: Expiry,
    pub(super) past_use: PastUse,
}

impl RestoreOptions {
    /// The options of a plain `restore`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the key if it exists.
    pub fn replace(self) -> Self {
        Self {
            replace: true,
            ..self
        }
    }

    /// Gives the key a time to live or a deadline, or keeps that of the key that it replaces.
    #[doc(alias = "ABSTTL")]
    pub fn expiry(self, expiry: impl Into<Expiry>) -> Self {
        Self {
            expiry: expiry.into(),
            ..self
        }
    }

    /// Says how long ago the key was last used, in whole seconds, to a policy that goes by that.
    #[doc(alias = "IDLETIME")]
    pub fn idle_time(self, idle: Duration) -> Self {
        Self {
            past_use: PastUse::idle_for(idle.as_secs()),
            ..self
        }
    }

    /// Gives the key this [frequency](crate::data::KeyMethods::frequency) under an LFU policy.
    #[doc(alias = "FREQ")]
    pub fn frequency(self, frequency: u8) -> Self {
        Self {
            past_use: PastUse::with_frequency(frequency),
            ..self
        }
    }
}
