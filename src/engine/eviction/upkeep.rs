//! Keeping the policy informed of inserts, shrinking and time, and its memory on the books.

use super::{Evictable, EvictionPolicy, Turnover};
use crate::Result;
use crate::engine::Engine;
use crate::engine::budget::Usage;
use crate::engine::local::{Inside, Local, Pace};
use crate::engine::time::to_time;
use crate::sync::Ordering::Relaxed;

const TELLINGS_PER_TURNOVER: i64 = 128;
/// So that a thread soon notices when a large keyspace has become a small one.
const MAX_INSERTS_PER_TELLING: i64 = 1024;
/// A keyspace that is far from its limit may never get there, and its clock still has to move.
const MAX_CAPACITY_PER_KEY: i64 = 16;

impl Engine {
    /// With a seed all threads have one, so that it does not matter which of them makes a call.
    #[inline(always)]
    pub(in crate::engine) fn pace<'a>(&'a self, local: &'a Local) -> &'a Pace {
        if self.repeatable {
            &self.evictions.shared_pace
        } else {
            &local.pace
        }
    }

    /// Counts a new key toward the policy's clock. Returns whether the policy needs real time too.
    #[inline]
    pub(in crate::engine) fn count_insert(
        &self,
        local: &Local,
        policy: &dyn EvictionPolicy,
    ) -> bool {
        let pace = self.pace(local);
        let inserts = pace.untold_inserts.add(1);
        inserts >= pace.inserts_per_telling.get() && self.tell_policy_of_inserts(local, policy)
    }

    #[inline(never)]
    fn tell_policy_of_inserts(&self, local: &Local, policy: &dyn EvictionPolicy) -> bool {
        let pace = self.pace(local);
        let (inserts, used) = (pace.untold_inserts.get(), self.ledger.estimate());
        let keys = used.keys + 1;
        pace.untold_inserts.set(0);
        let interval = (keys / TELLINGS_PER_TURNOVER).min(MAX_INSERTS_PER_TELLING);
        pace.inserts_per_telling.set(interval);
        policy.on_turnover(Turnover {
            inserts: inserts as usize,
            keys: keys as usize,
            capacity: self.capacity(used).clamp(keys, keys * MAX_CAPACITY_PER_KEY) as usize,
        });
        self.charge_policy(local, policy);
        self.ledger.is_limited()
            && self.evictions.evictable() != Evictable::None
            && !self.repeatable
    }

    /// How many keys like those in `used` the limits have room for. Without a limit, just those.
    fn capacity(&self, used: Usage) -> i64 {
        if !self.ledger.is_limited() {
            return used.keys;
        }
        let limits = self.ledger.limits();
        let share = limits.bytes as f64 / used.bytes.max(1) as f64;
        limits.keys.min((share * used.keys as f64) as i64)
    }

    /// Lets the policy give up the memory that it no longer needs. The caller's transaction has
    /// changed the number of keys by `unbooked`.
    #[inline(never)]
    pub(in crate::engine) fn shrink_policy(
        &self,
        local: &Local,
        policy: &dyn EvictionPolicy,
        unbooked: i64,
    ) {
        if self.evictions.policy_has_grown() {
            policy.on_shrink((self.ledger.estimate().keys + unbooked).max(0) as usize);
            self.charge_policy(local, policy);
        }
    }

    /// Has the policy give up all the memory that it can, and returns whether there was any.
    #[cold]
    pub(super) fn empty_policy(&self, inside: &Inside) -> bool {
        self.evictions.policy_has_grown() && {
            let policy = &self.shard(0).read().policy;
            let before = policy.memory();
            policy.on_shrink(0);
            self.charge_policy(inside, &**policy);
            policy.memory() < before
        }
    }

    /// The caller holds a shard's lock, so `policy` is the one in force.
    #[inline]
    pub(super) fn charge_policy(&self, local: &Local, policy: &dyn EvictionPolicy) {
        let charged = &self.evictions.policy_bytes;
        if policy.memory() != charged.load(Relaxed) {
            // In turn, so that an older figure never replaces a newer.
            let _turn = self.evictions.charging.lock();
            let bytes = policy.memory();
            let before = charged.swap(bytes, Relaxed);
            local
                .account
                .spend(Usage::of_bytes(bytes) - Usage::of_bytes(before));
        }
    }

    pub(in crate::engine) fn tell_policy_the_time(&self) -> Result<()> {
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
    pub(in crate::engine) fn glance_at_clock(&self) {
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Parts;

    #[test]
    fn only_many_commands_start_the_thread_that_keeps_the_time() -> Result<()> {
        let engine = Engine::new(Parts::default());
        for (commands, is_started) in [(9_000, false), (2_000, true)] {
            (0..commands).try_for_each(|_| engine.note_time())?;
            assert_eq!(engine.worker.is_started(), is_started);
        }
        engine.stop_worker();
        Ok(())
    }
}
