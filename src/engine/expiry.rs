//! Freeing expired keys that nobody reads.
//!
//! Lookups never serve a key past its deadline, so this only gives memory back: in the background,
//! and at once when a write needs the room.

use std::time::Duration;

use super::eviction::Evictable;
use super::flags::Flag;
use super::pubsub::KeyspaceEvents;
use super::store::{Address, DATABASES, Key, Lane};
use super::time::Millis;
use super::txn::{Scope, Txn};
use super::{Engine, compaction};
use crate::Result;
use crate::heap::Compaction;
use crate::sync::{Instant, thread};

/// The ranges of a database that are swept under one lock, each with a few dozen keys.
const RANGES_PER_STEP: usize = 4;
/// The longest that one round of sweeping lasts.
const ROUND: Duration = Duration::from_millis(25);
/// After this many steps, a write leaves the rest to the sweeper if half of the limit is free.
const STEPS_BEFORE_A_WRITE: usize = 64;

impl Engine {
    /// Sweeps for one round, starting at `shard`, and returns the shard to start the next at.
    pub(super) fn sweep_for_a_round(&self, shard: u8) -> Result<u8> {
        let started = Instant::now();
        self.sweep_and_compact(shard, || {
            // Locking again at once would keep a shard's readers waiting.
            thread::yield_now();
            started.elapsed() < ROUND
        })
    }

    /// Removes every key that is due.
    pub(crate) fn sweep_everything(&self) -> Result<()> {
        self.sweep_and_compact(0, || true).map(drop)
    }

    /// A clock that sets alarms gets none for an expiry that nobody observes, so those keys go
    /// here, before they are counted. Under a lock it does nothing.
    #[inline]
    pub(super) fn sweep_before_counting(&self) {
        if self.clock.has_alarm() {
            let _ = self.sweep_everything();
        }
    }

    /// A write that is refused under its locks cannot be tried again, so where that can happen,
    /// what has expired goes beforehand. Under a lock it does nothing.
    #[inline(always)]
    pub(super) fn expire_before_refusing(&self) {
        if self.shards.due.earliest().is_some() && self.budget.is_limited() {
            self.expire_if_refusable();
        }
    }

    #[inline(never)]
    fn expire_if_refusable(&self) {
        if self.evictor.evictable() != Evictable::AllKeys || self.budget.unevictable().keys > 0 {
            let mut steps = 0;
            let _ = self.sweep(0, || {
                steps += 1;
                steps < STEPS_BEFORE_A_WRITE || {
                    let used = self.budget.estimate();
                    !(used + used).fits_in(self.budget.limits())
                }
            });
        }
    }

    /// Compacts seldom while keys are due, and catches up afterwards.
    fn sweep_and_compact(&self, first: u8, goes_on: impl Fn() -> bool) -> Result<u8> {
        let postponed = compaction::postpone();
        let next = self.sweep(first, &goes_on)?;
        drop(postponed);
        while Compaction::is_due() && goes_on() && compaction::step() {}
        Ok(next)
    }

    /// Takes steps from the shard `first` on, while `goes_on` after each. Returns where it stopped.
    fn sweep(&self, first: u8, mut goes_on: impl FnMut() -> bool) -> Result<u8> {
        let Some(now) = self.enter().map(|_entered| self.now_if_any_is_due())? else {
            return Ok(first);
        };
        for shard in self.shards.numbers_from(first) {
            let mut has_more = self.shards.due.has_due(shard, now);
            while has_more {
                has_more =
                    self.transact_unswept(Scope::Shard(shard), |txn| Ok(txn.expire_some(shard)))?;
                if !goes_on() {
                    return Ok(shard);
                }
            }
        }
        self.shards.due.refresh();
        Ok(first)
    }

    /// The next shard from `first` on that may have any. The thread has entered.
    #[inline]
    pub(super) fn shard_with_expired_keys(&self, first: u8) -> Option<u8> {
        let now = self.now_if_any_is_due()?;
        let found = (self.shards.numbers_from(first)).find(|&it| self.shards.due.has_due(it, now));
        if found.is_none() {
            self.shards.due.refresh();
        }
        found
    }

    #[inline]
    pub(super) fn now_if_any_is_due(&self) -> Option<Millis> {
        let earliest = self.shards.due.earliest()?;
        let may_be_due = !self.flags.is(Flag::Loading) && !self.is_distant(earliest);
        may_be_due.then(|| self.now()).filter(|&now| now > earliest)
    }

    pub(super) fn is_expiry_observed(&self) -> bool {
        self.flags.is(Flag::HasListener) || self.broker.events() != KeyspaceEvents::NONE
    }

    pub(super) fn next_observed_expiry(&self, now: Millis) -> Option<Millis> {
        if !self.is_expiry_observed() {
            return None;
        }
        let earliest_of = |shard| {
            let shard = self.shards.get(shard).read();
            let deadlines = shard.databases.iter().map(|it| it.earliest_due());
            deadlines.filter(|&deadline| deadline >= now).min()
        };
        let timed = |&shard: &u8| self.shards.timed.contains(shard);
        let earliest = self.shards.numbers().filter(timed).filter_map(earliest_of);
        earliest.min()?.checked_add(1)
    }
}

impl Txn<'_, '_> {
    /// Removes some of the keys of `shard` that are due, and returns whether there may be more.
    pub(super) fn expire_some(&mut self, shard: u8) -> bool {
        let (engine, now, mut has_more) = (self.engine(), self.now(), false);
        // A replica leaves its primary's keys to the primary.
        let first = if engine.is_replica() { DATABASES } else { 0 };
        for db in self.shard(shard).databases.numbers().skip(first.into()) {
            let database = self.shard(shard).databases.get(db);
            let Some(database) = database.filter(|it| now > it.earliest_due()) else {
                continue;
            };
            let (due, ranges) = database.due_keys(now, RANGES_PER_STEP);
            for (tag, name) in due {
                let (address, name) = (Address { shard, tag }, &name);
                // Looking a key up expires it.
                let _ = self.peek(&Key { address, db, name });
            }
            let database = self.shard(shard).databases.get_or_create(db);
            database.raise_bounds(&ranges);
            has_more |= now > database.earliest_due();
        }
        let databases = &self.shard(shard).databases;
        let times = databases.iter().map(|it| it.earliest_due());
        (engine.shards.due).raise(shard, times.fold(Millis::MAX, Millis::min));
        if databases.iter().all(|it| it.table(Lane::Timed).is_empty()) {
            engine.shards.timed.remove(shard);
        }
        has_more
    }
}
