//! What is known of how a key was used before it came here.

use super::policy::EvictionPolicy;
use crate::engine::time::{Millis, to_time};

/// Each policy takes the part that it keeps track of. It is packed, since imports hold one a key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(Rust, packed)]
pub(crate) struct PastUse {
    idle_seconds: u32,
    frequency: Option<u8>,
}

impl PastUse {
    pub(crate) fn idle_for(seconds: u64) -> Self {
        Self {
            idle_seconds: seconds.try_into().unwrap_or(u32::MAX),
            frequency: None,
        }
    }

    pub(crate) fn with_frequency(frequency: u8) -> Self {
        Self {
            idle_seconds: 0,
            frequency: Some(frequency),
        }
    }

    /// The word that says as much, if there is anything to say.
    pub(in crate::engine) fn word(
        self,
        policy: &dyn EvictionPolicy,
        now: impl FnOnce() -> Millis,
    ) -> Option<u32> {
        match (self.frequency, Millis::from(self.idle_seconds)) {
            (Some(frequency), _) => policy.word_for_frequency(frequency),
            (None, 0) => None,
            (None, idle) => policy.word_for_last_use(to_time((now() - idle * 1000).max(0))),
        }
    }
}
