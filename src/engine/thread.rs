//! What the engine keeps for each thread that uses it, so that threads share no counter.

use std::collections::VecDeque;
use std::ops::Deref;

use super::budget::Quota;
use super::effect::{Removal, Ticket};
use super::eviction::Thresholds;
use super::store::{GOLDEN, Hazards};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Merge, Mine, Mutex, OnDrop, Tally};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct ThreadState {
    /// The thread holds locks of this engine, or runs a policy or a clock for it.
    has_entered: AtomicBool,
    /// Its reads do not count as uses, as under `CLIENT NO-TOUCH`.
    pub(super) no_touch: AtomicBool,
    pub(super) hazards: Hazards,
    pub(super) policy_counters: PolicyCounters,
    pub(super) hits: Tally,
    pub(super) misses: Tally,
    /// Misses of live values, which count for the policy but not in the statistics.
    pub(super) live_misses: Tally,
    pub(super) expired: Tally,
    pub(super) evicted: Tally,
    pub(super) quota: Quota,
    /// How many commands the thread has run.
    pub(super) commands: Tally,
    /// The sampler that this thread used last.
    pub(super) sampler: AtomicUsize,
    /// While the thread defers its waits for the sink, one more than the ticket to wait for.
    deferred: AtomicU64,
    pub(super) removals: Mutex<PendingRemovals>,
}

impl ThreadState {
    /// For a thread that has [entered](Entered::enter) before, and has kept its guard.
    #[inline(always)]
    pub(super) fn enter(&self) -> Result<Entered<'_>> {
        Entered::enter(self.into())
    }

    #[inline(always)]
    pub(super) fn has_entered(&self) -> bool {
        self.has_entered.load(Relaxed)
    }

    pub(super) fn deferred(&self) -> Option<Ticket> {
        self.deferred.load(Relaxed).checked_sub(1).map(Ticket)
    }

    pub(super) fn set_deferred(&self, ticket: Option<Ticket>) {
        let encoded = ticket.map_or(0, |Ticket(position)| position + 1);
        self.deferred.store(encoded, Relaxed);
    }

    /// Sets the deferred ticket until the result is dropped, even by a panic.
    pub(super) fn replace_deferred(&self, ticket: Option<Ticket>) -> impl Sized {
        let outer = self.deferred();
        self.set_deferred(ticket);
        OnDrop(move || self.set_deferred(outer))
    }
}

impl AsRef<Quota> for ThreadState {
    #[inline(always)]
    fn as_ref(&self) -> &Quota {
        &self.quota
    }
}

impl Merge for ThreadState {
    fn merge_into(&self, total: &Self) -> bool {
        self.hits.merge_into(&total.hits)
            && self.misses.merge_into(&total.misses)
            && self.live_misses.merge_into(&total.live_misses)
            && self.expired.merge_into(&total.expired)
            && self.evicted.merge_into(&total.evicted)
            && self.quota.merge_into(&total.quota)
    }
}

/// The sequences that feed the eviction policy. A race loses a step, and does no other harm.
#[derive(Default)]
pub(super) struct PolicyCounters {
    random: Tally,
    pub(super) unreported_inserts: Tally,
    pub(super) unreported_bytes: Tally,
    pub(super) inserts_per_report: Tally,
    pub(super) bytes_per_report: Tally,
    /// The tag of the last key that a read did not find.
    pub(super) last_miss: Tally,
    /// The ranks at which the adaptive policy takes a victim from the writer's own shard.
    pub(super) thresholds: Thresholds,
}

impl PolicyCounters {
    /// The next of a cheap sequence that spreads evenly over `u32`.
    #[inline]
    pub(super) fn random(&self) -> u32 {
        (self.random.add(GOLDEN as i64) >> 32) as u32
    }
}

/// The removals that a thread has still to call the listener for.
#[derive(Default)]
pub(super) struct PendingRemovals {
    pub(super) queue: VecDeque<Removal>,
    /// Large values among them, for the background thread to free afterwards.
    pub(super) garbage: Vec<Box<dyn Send>>,
    pub(super) is_in_listener: bool,
}

/// Proof that the thread may take locks: until this is dropped, it cannot enter again.
pub(super) struct Entered<'e>(Mine<'e, ThreadState>);

impl<'e> Entered<'e> {
    #[inline(always)]
    pub(super) fn enter(thread: Mine<'e, ThreadState>) -> Result<Self> {
        if thread.has_entered.load(Relaxed) {
            return Err(Error::Reentrant);
        }
        thread.has_entered.store(true, Relaxed);
        Ok(Self(thread))
    }

    #[inline]
    pub(super) fn thread(&self) -> &'e ThreadState {
        self.0.value()
    }
}

impl Deref for Entered<'_> {
    type Target = ThreadState;

    #[inline]
    fn deref(&self) -> &ThreadState {
        &self.0
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.has_entered.store(false, Relaxed);
    }
}
