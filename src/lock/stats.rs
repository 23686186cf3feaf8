//! Counting what happens to locks, also for the `metrics` and `tracing` features.

use crate::sync::{AtomicU64, Ordering::Relaxed};

/// What has happened to some [`Locks`](super::Locks) since they were built.
///
/// With the feature `metrics`, each is also the counter `larder_lock_NAME_total`, with the label `locks`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LockStats {
    /// Calls that got their lock.
    pub acquired: u64,
    /// Calls that gave up because the lock was taken.
    pub busy: u64,
    /// Locks that were let go while their lease ran.
    pub released: u64,
    /// Leases that were started anew, by the watchdog or by the holder.
    pub renewed: u64,
    /// Locks that expired or were taken away while their guard lived.
    pub lost: u64,
    /// Attempts to take, renew or release a lock that ended in an error.
    pub failed: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    Acquired,
    Busy,
    Released,
    Renewed,
    Lost,
    Failed,
}

const NAMES: [&str; 6] = ["acquired", "busy", "released", "renewed", "lost", "failed"];

pub(super) struct Counters {
    pub(super) label: String,
    counts: [AtomicU64; NAMES.len()],
    #[cfg(feature = "metrics")]
    metrics: [metrics::Counter; NAMES.len()],
}

impl Counters {
    pub(super) fn new(label: String) -> Self {
        Self {
            counts: <_>::default(),
            #[cfg(feature = "metrics")]
            metrics: NAMES.map(|name| {
                metrics::counter!(format!("larder_lock_{name}_total"), "locks" => label.clone())
            }),
            label,
        }
    }

    pub(super) fn add(&self, event: Event) {
        self.counts[event as usize].fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.metrics[event as usize].increment(1);
    }

    #[cfg(feature = "tracing")]
    pub(super) fn trace(&self, event: Event, key: &[u8]) {
        let (locks, key, counter) = (&self.label, key.escape_ascii(), NAMES[event as usize]);
        match event {
            Event::Lost | Event::Failed => {
                tracing::warn!(target: "larder::lock", locks, counter, %key);
            }
            _ => tracing::trace!(target: "larder::lock", locks, counter, %key),
        }
    }

    pub(super) fn read(&self) -> LockStats {
        let count = |event| self.counts[event as usize].load(Relaxed);
        LockStats {
            acquired: count(Event::Acquired),
            busy: count(Event::Busy),
            released: count(Event::Released),
            renewed: count(Event::Renewed),
            lost: count(Event::Lost),
            failed: count(Event::Failed),
        }
    }
}
