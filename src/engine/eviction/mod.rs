//! Keeping within the limits: choosing a policy, and evicting until a thread's debt is paid.

mod evictor;
mod frequency;
mod named;
mod policy;
mod recency;
mod settings;
mod timeline;

use std::slice;

use crossbeam_utils::CachePadded;

pub use named::Eviction;
pub use policy::{Candidate, Evictable, EvictionPolicy};
pub(crate) use settings::PolicyChoice;

use super::Engine;
use super::clock::{Millis, to_time};
use super::key::{Key, scramble};
use super::local::{Local, Pace};
use super::txn::Pending;
use super::usage::Usage;
use crate::Result;
use crate::sync::{Arc, AtomicU8, AtomicUsize, Mutex, MutexGuard, Ordering::Relaxed};
pub(super) use evictor::Victim;
use evictor::{Evictor, Request};
use recency::UseClock;

/// Threads that can look for victims at the same moment.
const EVICTORS: usize = 16;
/// After this many victims in a row have risen in rank, the next goes regardless.
const PATIENCE: usize = 64;

pub(super) struct Evictions {
    /// The policy in force, and its name if it is built in. Each shard points to it too.
    current: Mutex<(Arc<dyn EvictionPolicy>, Option<Eviction>)>,
    evictable: AtomicU8,
    samples: AtomicUsize,
    policy_bytes: AtomicUsize,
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
    /// With a seed all threads have one, so that it does not matter which of them makes a call.
    #[inline(always)]
    pub(super) fn pace<'a>(&'a self, local: &'a Local) -> &'a Pace {
        if self.repeatable {
            &self.evictions.shared_pace
        } else {
            &local.pace
        }
    }

    /// Counts a new key toward the policy's clock. Returns whether the policy needs real time too.
    #[inline]
    pub(super) fn count_insert(&self, local: &Local, policy: &dyn EvictionPolicy) -> bool {
        let pace = self.pace(local);
        let inserts = pace.untold_inserts.add(1);
        inserts >= pace.inserts_per_telling.get() && self.tell_policy_of_inserts(local, policy)
    }

    #[inline(never)]
    fn tell_policy_of_inserts(&self, local: &Local, policy: &dyn EvictionPolicy) -> bool {
        let pace = self.pace(local);
        let (inserts, keys) = (pace.untold_inserts.get(), self.ledger.keys_estimate() + 1);
        pace.untold_inserts.set(0);
        pace.inserts_per_telling.set(keys / 256);
        policy.on_turnover(inserts as usize, keys as usize);
        self.charge_policy(local, policy);
        self.ledger.is_limited()
            && self.evictions.evictable() != Evictable::None
            && !self.repeatable
    }

    fn charge_policy(&self, local: &Local, policy: &dyn EvictionPolicy) {
        let (bytes, charged) = (policy.memory(), &self.evictions.policy_bytes);
        if bytes != charged.load(Relaxed) {
            let change = Usage::of_bytes(bytes) - Usage::of_bytes(charged.swap(bytes, Relaxed));
            local.account.spend(change);
            self.ledger.note_fixed(change);
        }
    }

    pub(super) fn tell_policy_the_time(&self) -> Result<()> {
        let _inside = self.enter()?;
        let now = self.clock.now();
        if !self.polls_clock() {
            // Each jump is a tick, however short: where periods begin must not decide a test.
            self.evictions.use_clock.tick();
            self.evictions.use_clock.mark(self.now());
        }
        self.evictions.policy().on_time(now);
        Ok(())
    }

    /// Lets the uses that follow be dated, with no thread to watch the clock. Commands call this;
    /// typed methods save the clock read.
    ///
    /// The read is a quarter of a short command's cost, so a busy caller leaves it to the thread.
    #[inline]
    pub(crate) fn note_time(&self) -> Result<()> {
        const BUSY_AFTER: i64 = 10_000;
        let inside = self.enter()?;
        if self.repeatable || inside.local().commands.add(1) < BUSY_AFTER || self.alarm.is_wanted()
        {
            self.glance_at_clock();
        } else if !self.worker.is_started() && self.polls_clock() {
            self.glance_at_clock();
            self.start_worker();
        }
        Ok(())
    }

    #[inline]
    pub(super) fn glance_at_clock(&self) {
        if !self.polls_clock() {
            return;
        }
        let (now, use_clock) = (self.now(), &self.evictions.use_clock);
        if self.repeatable {
            // Calls alone decide the ticks, and so the order of eviction. Time only labels them.
            use_clock.tick();
            if use_clock.is_behind(now) {
                use_clock.mark(now);
            }
        } else if use_clock.is_behind(now) {
            use_clock.note_time(now);
            self.evictions.policy().on_time(to_time(now));
        }
    }

    /// Evicts until the thread owes nothing, sparing `own_keys` while any other key can go.
    #[inline(never)]
    pub(super) fn evict_debt(
        &self,
        local: &Local,
        own_keys: &[Key],
        pending: &mut Pending,
    ) -> Result<()> {
        let is_paid = |debt| debt == Usage::default();
        if is_paid(self.ledger.debt(&local.account)) {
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
        let mut passed_over = 0;
        loop {
            let inside = local.enter()?;
            let (evictable, samples) = (self.evictions.evictable(), self.eviction_samples());
            let victim = self.evictions.evictor(local).next(
                self,
                &Request {
                    evictable,
                    samples,
                    spared,
                },
            );
            let debt = if let Some(victim) = victim {
                let insist = passed_over >= PATIENCE;
                match self.run_freeing(
                    inside,
                    victim.address().shard,
                    pending,
                    #[inline(always)]
                    |txn| txn.evict(victim, insist),
                ) {
                    Some(true) => passed_over = 0,
                    Some(false) => passed_over += 1,
                    None => return Ok(()),
                }
                self.ledger.debt(&local.account)
            } else if spared.is_empty() {
                self.ledger
                    .declare_overdrawn(self.ledger.exact_debt(&local.account));
                return Ok(());
            } else {
                spared = &[];
                self.ledger.exact_debt(&local.account)
            };
            if is_paid(debt) {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Keyspace;

    #[test]
    fn only_many_commands_start_the_thread_that_keeps_the_time() {
        let db = Keyspace::new();
        let mut connection = db.connect();
        for (commands, is_started) in [(9_000, false), (2_000, true)] {
            (0..commands).for_each(|_| drop(connection.execute(["PING"])));
            assert_eq!(db.engine().worker.is_started(), is_started);
        }
    }
}
