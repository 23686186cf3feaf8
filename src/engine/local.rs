//! What the engine keeps for each thread that uses it, so that threads share no counter.

use std::ops::Deref;

use crate::engine::budget::Account;
use crate::engine::changes::Unannounced;
use crate::engine::store::GOLDEN;
use crate::sync::{
    AtomicBool, AtomicU64, AtomicUsize, Merge, Mine, Mutex, Ordering::Relaxed, Tally,
};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Local {
    /// The thread holds locks of this engine, or runs a policy or a clock for it.
    inside: AtomicBool,
    untouching: AtomicBool,
    pub(super) pace: Pace,
    pub(super) hits: Tally,
    pub(super) misses: Tally,
    pub(super) expired: Tally,
    pub(super) evicted: Tally,
    pub(super) account: Account,
    /// How many commands the thread has run.
    pub(super) commands: Tally,
    /// The evictor that this thread used last.
    pub(super) evictor: AtomicUsize,
    /// While the thread defers its waits for the sink, one more than the ticket that it owes.
    pub(super) deferred: AtomicU64,
    pub(super) unannounced: Mutex<Unannounced>,
}

impl Local {
    /// For a thread that has [entered](Inside::enter) before, and has kept its guard.
    #[inline(always)]
    pub(super) fn enter(&self) -> Result<Inside<'_>> {
        Inside::enter(self.into())
    }

    /// Whether the policy hears of this thread's reads.
    #[inline]
    pub(super) fn touches(&self) -> bool {
        !self.untouching.load(Relaxed)
    }
}

impl Merge for Local {
    fn merge_into(&self, total: &Self) -> bool {
        self.hits.merge_into(&total.hits)
            && self.misses.merge_into(&total.misses)
            && self.expired.merge_into(&total.expired)
            && self.evicted.merge_into(&total.evicted)
            && self.account.merge_into(&total.account)
    }
}

/// The sequences that feed the eviction policy. A race loses a step, and does no other harm.
#[derive(Default)]
pub(super) struct Pace {
    dice: Tally,
    /// Inserts that the policy has not been told of, and how many make it worth telling.
    pub(super) untold_inserts: Tally,
    pub(super) inserts_per_telling: Tally,
}

impl Pace {
    /// The next of a cheap sequence that spreads evenly over `u32`.
    #[inline]
    pub(super) fn roll(&self) -> u32 {
        (self.dice.add(GOLDEN as i64) >> 32) as u32
    }
}

/// Until this is dropped, the thread's reads do not count as uses.
pub(super) struct Untouching<'e>(Mine<'e, Local>);

impl<'e> Untouching<'e> {
    pub(super) fn begin(local: Mine<'e, Local>) -> Self {
        local.untouching.store(true, Relaxed);
        Self(local)
    }
}

impl Drop for Untouching<'_> {
    fn drop(&mut self) {
        self.0.untouching.store(false, Relaxed);
    }
}

/// Proof that the thread may take locks: until this is dropped, it cannot enter again.
pub(super) struct Inside<'e>(Mine<'e, Local>);

impl<'e> Inside<'e> {
    #[inline(always)]
    pub(super) fn enter(local: Mine<'e, Local>) -> Result<Self> {
        if local.inside.load(Relaxed) {
            return Err(Error::Reentrant);
        }
        local.inside.store(true, Relaxed);
        Ok(Self(local))
    }

    #[inline]
    pub(super) fn local(&self) -> &'e Local {
        self.0.value()
    }
}

impl Deref for Inside<'_> {
    type Target = Local;

    #[inline]
    fn deref(&self) -> &Local {
        &self.0
    }
}

impl Drop for Inside<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inside.store(false, Relaxed);
    }
}
