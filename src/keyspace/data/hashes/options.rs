//! The options for writing the fields of a hash.

use crate::data::Expiry;
use crate::ops::hash::Condition;

/// The options of [`hset_with`](crate::data::HashMethods::hset_with). Of two conditions, the later holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct HsetOptions {
    pub(super) condition: Condition,
    pub(super) expiry: Expiry,
}

impl HsetOptions {
    /// The options of a plain `hset`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes only if none of the fields exists.
    #[doc(alias = "FNX")]
    pub fn if_absent(mut self) -> Self {
        self.condition = Condition::AllAbsent;
        self
    }

    /// Writes only if all of the fields exist.
    #[doc(alias = "FXX")]
    pub fn if_present(mut self) -> Self {
        self.condition = Condition::AllPresent;
        self
    }

    /// Gives the fields a time to live or a deadline, or keeps the ones that they have.
    #[doc(alias("EX", "PX", "EXAT", "PXAT", "KEEPTTL"))]
    pub fn expiry(mut self, expiry: impl Into<Expiry>) -> Self {
        self.expiry = expiry.into();
        self
    }
}
