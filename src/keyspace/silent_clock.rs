//! A clock for tests of lazy expiry.

use std::time::SystemTime;

use crate::{Clock, ClockObserver, ManualClock};

/// Promises to report its moves and never does, so keys expire only when they are looked up.
pub(crate) struct SilentClock(pub(crate) ManualClock);

impl Clock for SilentClock {
    fn now(&self) -> SystemTime {
        self.0.now()
    }

    fn observe(&self, _: ClockObserver) -> bool {
        true
    }
}
