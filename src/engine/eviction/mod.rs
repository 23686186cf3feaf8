//! Keeping within the limits: choosing a policy, and evicting until a thread's debt is paid.

mod adaptive;
mod evictor;
mod frequency;
mod named;
mod past_use;
mod policy;
mod pool;
mod recency;
mod settings;
mod timeline;
mod upkeep;

use std::{mem, slice};

use crossbeam_utils::CachePadded;

pub use named::Eviction;
pub(crate) use past_use::PastUse;
pub use policy::{Candidate, Evictable, EvictionPolicy, Turnover};
pub use pool::Samples;
pub(crate) use settings::PolicyChoice;

use crate::Result;
use crate::engine::Engine;
use crate::engine::budget::Usage;
use crate::engine::local::{Local, Pace};
use crate::engine::store::{Address, Key, scramble};
use crate::engine::time::Millis;
use crate::engine::txn::Pending;
use crate::sync::{Arc, AtomicU8, AtomicUsize, Mutex, MutexGuard, Ordering::Relaxed};
use evictor::{Evictor, Sampling};
pub(super) use pool::Victim;
use recency::UseClock;

/// Threads that can look for victims at the same moment.
const EVICTORS: usize = 16;
/// After this many victims in a row have risen in rank, the next goes regardless.
const PATIENCE: usize = 64;
/// A debt of this many bytes may be worth many keys.
const LARGE_DEBT: i64 = 1 << 10;

pub(super) struct Evictions {
    /// The policy in force, and its name if it is built in. Each shard points to it too.
    current: Mutex<(Arc<dyn EvictionPolicy>, Option<Eviction>)>,
    evictable: AtomicU8,
    samples: AtomicUsize,
    /// The policy's memory as it is on the books.
    policy_bytes: AtomicUsize,
    /// The part of it that the policy came with, and that no write can count on.
    fixed_bytes: AtomicUsize,
    charging: Mutex<()>,
    use_clock: Arc<UseClock>,
    shared_pace: CachePadded<Pace>,
    evictors: Box<[CachePadded<Mutex<Evictor>>]>,
}

impl Evictions {
    pub(super) fn new(seed: u64) -> Self {
        let use_clock = Arc::default();
        let named = Eviction::default();
        let evictor =
            |number| Mutex::new(Evictor::new(number, scramble(seed ^ number as u64))).into();
        Self {
            current: Mutex::new((named.policy(&use_clock), Some(named))),
            evictable: (named.evictable() as u8).into(),
            samples: 5.into(),
            policy_bytes: 0.into(),
            fixed_bytes: 0.into(),
            charging: Mutex::new(()),
            use_clock,
            shared_pace: CachePadded::default(),
            evictors: (0..EVICTORS).map(evictor).collect(),
        }
    }

    pub(super) fn start_at(&self, now: Millis) {
        self.use_clock.mark(now);
    }

    pub(super) fn policy(&self) -> Arc<dyn EvictionPolicy> {
        self.current.lock().0.clone()
    }

    fn policy_has_grown(&self) -> bool {
        self.policy_bytes.load(Relaxed) > self.fixed_bytes.load(Relaxed)
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn fixed_bytes(&self) -> usize {
        self.fixed_bytes.load(Relaxed)
    }

    #[inline]
    pub(super) fn evictable(&self) -> Evictable {
        Evictable::ALL[usize::from(self.evictable.load(Relaxed))]
    }

    /// Threads all start on the first evictor, so that calls made one after another are
    /// repeatable, and move on when they meet.
    #[inline(always)]
    fn evictor(&self, local: &Local) -> MutexGuard<'_, Evictor> {
        let last = local.evictor.load(Relaxed);
        self.evictors[last].try_lock().unwrap_or_else(|| {
            let next = (last + 1) % EVICTORS;
            local.evictor.store(next, Relaxed);
            self.evictors[next].lock()
        })
    }
}

impl Engine {
    /// Evicts until the thread owes nothing, sparing `own_keys` while any other key can go.
    #[inline(never)]
    pub(super) fn evict_debt(
        &self,
        local: &Local,
        own_keys: &[Key],
        pending: &mut Pending,
    ) -> Result<()> {
        let is_paid = |debt| debt == Usage::default();
        let mut debt = self.ledger.debt(&local.account);
        if is_paid(debt) || self.is_replica() {
            return Ok(());
        }
        let mut several: Vec<_>;
        let mut spared = if let [key] = own_keys {
            slice::from_ref(&key.address)
        } else {
            several = own_keys.iter().map(|key| key.address).collect();
            several.sort_unstable();
            &several
        };
        if debt.bytes >= LARGE_DEBT {
            self.survey(local, debt, spared)?;
        }
        let mut passed_over = 0;
        while !self.is_replica() {
            let inside = local.enter()?;
            let sampling = self.sampling(debt, spared);
            let victim = self.evictions.evictor(local).next(self, &sampling);
            debt = if let Some(victim) = victim {
                let insist = passed_over >= PATIENCE;
                match self.run_freeing(
                    inside,
                    victim.address().shard,
                    pending,
                    #[inline(always)]
                    |txn| local.account.still_owes(debt) && txn.evict(victim, insist),
                ) {
                    Some(true) => passed_over = 0,
                    Some(false) => passed_over += 1,
                    None => return Ok(()),
                }

                self.ledger.debt(&local.account)
            } else if self.empty_policy(&inside) {
                self.ledger.exact_debt(&local.account)
            } else if spared.is_empty() {
                self.ledger
                    .declare_overdrawn(self.ledger.exact_debt(&local.account));
                return Ok(());
            } else {
                drop(inside);
                self.tighten_tables(local, mem::take(&mut spared), pending)?;
                self.ledger.exact_debt(&local.account)
            };
            if is_paid(debt) {
                break;
            }
        }
        Ok(())
    }

    /// The last room to be had before a write's own keys go is in the tables that hold them.
    #[cold]
    fn tighten_tables(&self, local: &Local, own: &[Address], pending: &mut Pending) -> Result<()> {
        if self.evictions.evictable() == Evictable::AllKeys {
            for neighbours in own.chunk_by(|a, b| a.shard == b.shard) {
                let shard = neighbours[0].shard;
                self.run_freeing(local.enter()?, shard, pending, |txn| {
                    txn.tighten_tables(shard)
                });
            }
        }
        Ok(())
    }

    #[inline]
    fn sampling<'a>(&self, debt: Usage, spared: &'a [Address]) -> Sampling<'a> {
        Sampling {
            evictable: self.evictions.evictable(),
            samples: self.eviction_samples(),
            size_matters: debt.bytes > 0,
            spared,
        }
    }

    /// Samples for all the keys that `debt` is worth before any goes. One large victim may pay it.
    #[cold]
    fn survey(&self, local: &Local, debt: Usage, spared: &[Address]) -> Result<()> {
        let _inside = local.enter()?;
        let (used, sampling) = (self.ledger.estimate(), self.sampling(debt, spared));
        let victims = debt.bytes / (used.bytes / used.keys.max(1)).max(1);
        let samples = (victims * sampling.samples as i64).min(used.keys) as usize;
        self.evictions
            .evictor(local)
            .survey(self, &sampling, samples);
        Ok(())
    }
}
