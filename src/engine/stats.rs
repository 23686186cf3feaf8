//! The keyspace's counters.

use super::Engine;
use super::thread::ThreadState;
use crate::sync::{Ordering::Relaxed, Tally};

/// Counters for the whole keyspace, from [`Keyspace::stats`](crate::Keyspace::stats).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Reads that found their key.
    pub hits: u64,
    /// Reads that did not.
    pub misses: u64,
    /// Keys removed because their deadline passed.
    pub expired: u64,
    /// Keys removed to keep within a limit.
    pub evicted: u64,
    /// Keys in all databases, including expired ones that are not freed yet.
    pub keys: usize,
    /// The bytes that keys, values, tables and the eviction policy take. The memory limit applies
    /// to this figure.
    pub used_memory: usize,
    /// Blocking calls and commands that are waiting.
    #[doc(alias = "blocked_clients")]
    pub blocked: usize,
    /// Snapshots that could not be saved. [`Keyspace::persistence`](crate::Keyspace::persistence)
    /// tells why.
    pub failed_saves: u64,
}

impl Stats {
    /// The share of reads that found their key, from 0 to 1; 0 before the first read.
    pub fn hit_ratio(&self) -> f64 {
        self.hits as f64 / (self.hits + self.misses).max(1) as f64
    }
}

impl Engine {
    pub(crate) fn stats(&self) -> Stats {
        self.sweep_before_counting();
        let start = *self.stats_at_reset.lock();
        let now = self.lifetime_stats();
        Stats {
            hits: now.hits.saturating_sub(start.hits),
            misses: now.misses.saturating_sub(start.misses),
            expired: now.expired.saturating_sub(start.expired),
            evicted: now.evicted.saturating_sub(start.evicted),
            ..now
        }
    }

    /// How many values wait to be freed in the background, and how many have been.
    pub(crate) fn lazy_frees(&self) -> (usize, usize) {
        let counts = &self.worker.lazy_frees;
        (counts.pending.load(Relaxed), counts.done.load(Relaxed))
    }

    /// [`Stats::used_memory`], for a caller under whose lock the listener must not run.
    pub(crate) fn used_memory(&self) -> usize {
        self.budget.used().bytes as usize
    }

    /// Counts from zero again. Only its own thread may write a tally, so none is cleared.
    pub(crate) fn reset_stats(&self) {
        *self.stats_at_reset.lock() = self.lifetime_stats();
        self.worker.lazy_frees.done.store(0, Relaxed);
        self.replication_log.reset_stats();
    }

    fn lifetime_stats(&self) -> Stats {
        let total = |counter: fn(&ThreadState) -> &Tally| {
            self.budget
                .threads
                .iter()
                .map(|thread| counter(thread).get() as u64)
                .sum()
        };
        let used = self.budget.used();
        Stats {
            hits: total(|thread| &thread.hits),
            misses: total(|thread| &thread.misses),
            expired: total(|thread| &thread.expired),
            evicted: total(|thread| &thread.evicted),
            keys: used.keys as usize,
            used_memory: used.bytes as usize,
            blocked: self.waiters.count(),
            failed_saves: 0,
        }
    }
}
