//! What a cache counts. Each event goes to [`CacheStats`], and to `metrics` and `tracing`.

use std::fmt::Display;

use crate::sync::{PerThread, Tally};

/// Declares each counter once: as an event, a field, and the name of a metric.
macro_rules! counters {
    ($($(#[$doc:meta])* $event:ident => $field:ident,)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Event {
            $($event,)*
        }

        const NAMES: &[&str] = &[$(stringify!($field),)*];

        /// The counters of a cache, from [`Cache::stats`](super::Cache::stats).
        ///
        /// With the feature `metrics`, each `u64` is also the counter `larder_cache_NAME_total`,
        /// with the label `cache`.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "config", derive(serde::Serialize))]
        #[non_exhaustive]
        pub struct CacheStats {
            $($(#[$doc])* pub $field: u64,)*
            /// Invalidations that wait to be delivered now. That of a whole part counts as one.
            pub queued: usize,
            /// Parts of the second level that are not being read now.
            pub parts_offline: usize,
            /// Whether the circuit breaker is open now.
            pub circuit_open: bool,
        }

        impl Counters {
            pub(super) fn totals(&self) -> CacheStats {
                CacheStats {
                    $($field: self.total(Event::$event),)*
                    ..CacheStats::default()
                }
            }
        }
    };
}

counters! {
    /// Reads that the keyspace answered, with a value or a known absence.
    Hit => hits,
    /// Reads that it did not answer.
    Miss => misses,
    /// Hits on a known absence.
    AbsentHit => absent_hits,
    /// Entries of either level that had another version or format, or did not decode.
    Unreadable => unreadable,
    /// Misses that the key filter turned away.
    Filtered => filtered,
    /// Calls of a loader. A batch is one.
    Load => loads,
    /// Loads that returned an error or panicked.
    LoadFailure => load_failures,
    /// Keys that were loaded ahead of their expiry.
    Refresh => refreshes,
    /// Times that a caller waited for another's load of a key.
    Joined => joined,
    /// Loads that waited for others to end, because too many were running.
    Throttled => throttled,
    /// Waits that timed out.
    Timeout => timeouts,
    /// Times that the circuit breaker opened.
    CircuitTrip => circuit_trips,
    /// Loads that the open circuit breaker refused.
    Rejected => rejected,
    /// Stale values that were served.
    StaleServed => stale_served,
    /// Fallbacks that were served.
    FallbackServed => fallbacks_served,
    /// Loaded values that were not stored, because the key may have changed meanwhile.
    Discarded => discarded,
    /// Values that the keyspace refused, being full or not writable.
    Refused => refused,
    /// Calls of `insert`.
    Insert => inserts,
    /// Invalidations of a key or of everything, with the delayed ones.
    Invalidation => invalidations,
    /// Reads that the second level answered.
    RemoteHit => remote_hits,
    /// Reads that it was asked for and did not answer.
    RemoteMiss => remote_misses,
    /// Calls of the second level that failed.
    RemoteError => remote_errors,
    /// Changes that the second level reported.
    RemoteChange => remote_changes,
    /// Times that the link to a part of the second level was lost.
    LinkLoss => link_losses,
    /// Invalidations that could not be delivered, and were queued.
    Undelivered => undelivered,
    /// Queued invalidations that were delivered later.
    Replayed => replayed,
}

impl CacheStats {
    /// The share of reads that the keyspace answered, from 0 to 1; 0 before the first read.
    pub fn hit_ratio(&self) -> f64 {
        self.hits as f64 / (self.hits + self.misses).max(1) as f64
    }
}

pub(super) struct Counters {
    pub(super) cache: Box<str>,
    threads: PerThread<[Tally; NAMES.len()]>,
    #[cfg(feature = "metrics")]
    metrics: [metrics::Counter; NAMES.len()],
}

impl Counters {
    pub(super) fn new(cache: &str) -> Self {
        Self {
            cache: cache.into(),
            threads: PerThread::new(),
            #[cfg(feature = "metrics")]
            metrics: std::array::from_fn(|event| {
                let name = format!("larder_cache_{}_total", NAMES[event]);
                metrics::counter!(name, "cache" => cache.to_owned())
            }),
        }
    }

    #[inline(always)]
    pub(super) fn count(&self, event: Event) {
        self.add(event, 1);
    }

    #[inline(always)]
    pub(super) fn add(&self, event: Event, times: usize) {
        match self.threads.mine_unless_ending() {
            Some(tallies) => _ = tallies[event as usize].add(times as i64),
            None => self.add_while_ending(event, times),
        }
        #[cfg(feature = "metrics")]
        self.metrics[event as usize].increment(times as u64);
        #[cfg(feature = "tracing")]
        if times > 0 && tracing::level_filters::LevelFilter::current() >= tracing::Level::TRACE {
            self.trace(event, times);
        }
    }

    #[cold]
    fn add_while_ending(&self, event: Event, times: usize) {
        self.threads.mine()[event as usize].add(times as i64);
    }

    /// Counts something that went wrong, perhaps with no caller to tell.
    #[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
    pub(super) fn warn(&self, event: Event, cause: &dyn Display) {
        self.count(event);
        #[cfg(feature = "tracing")]
        tracing::warn!(target: "larder::cache", cache = self.cache, counter = NAMES[event as usize], %cause);
    }

    #[cfg(feature = "tracing")]
    #[cold]
    fn trace(&self, event: Event, times: usize) {
        tracing::trace!(target: "larder::cache", cache = self.cache, counter = NAMES[event as usize], times);
    }

    fn total(&self, event: Event) -> u64 {
        let tallies = self.threads.iter().map(|it| it[event as usize].get());
        tallies.sum::<i64>() as u64
    }
}
