//! The options of `set_with`, as types that cannot hold a contradiction.

use crate::data::Expiry;
use crate::ops::comparison::{self, Compare, Comparison};
use crate::ops::string::{Condition, SetMode};
use crate::{Result, ToBytes};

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
