//! The reasons to intercept every request to a keyspace. While there is none, one branch says so.

use crate::sync::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub(in crate::command) enum Hook {
    Faults = 1,
    Recordings = 2,
    ClusterRules = 4,
    /// Reading it is cheap, and makes each connection's idle time exact.
    ManualClock = 8,
    Monitors = 16,
    /// The slow log has been read or configured, so every command is timed.
    SlowLog = 32,
    Pause = 64,
    BusyScript = 128,
}

#[derive(Default)]
pub(in crate::command) struct Hooks(AtomicU8);

impl Hooks {
    #[inline(always)]
    pub(in crate::command) fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    #[inline]
    pub(in crate::command) fn has(&self, hook: Hook) -> bool {
        self.0.load(Relaxed) & hook as u8 != 0
    }

    pub(in crate::command) fn set(&self, hook: Hook, on: bool) {
        match on {
            true => self.0.fetch_or(hook as u8, Relaxed),
            false => self.0.fetch_and(!(hook as u8), Relaxed),
        };
    }
}
