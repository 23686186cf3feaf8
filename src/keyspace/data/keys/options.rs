//! The options of `copy_with` and `restore_with`.

use std::time::Duration;

use super::Expiry;
use crate::engine::PastUse;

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
