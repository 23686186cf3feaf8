//! Freeing expired keys that nobody reads.
//!
//! Lookups never serve a key past its deadline, so the sweeper only gives memory back. It walks
//! the timed keys of each shard a sample at a time, and stays while the samples are worth it.

use std::time::Duration;

use super::Engine;
use super::flags::Flag;
use super::pubsub::KeyspaceEvents;
use super::store::{Address, Key, Lane, SAMPLE};
use super::time::Millis;
use super::txn::{Scope, Txn};
use crate::Result;
use crate::sync::{Instant, thread};

/// The sweeper takes another sample of a shard if more than this many of the last were due.
const TOLERATED: usize = SAMPLE / 10;

/// The longest that one round of sweeping lasts.
const ROUND: Duration = Duration::from_millis(25);

/// What one visit to a shard found.
#[derive(Default)]
struct Visit {
    /// The most keys that were due in one database's sample.
    due: usize,
    /// Keys beyond the samples may be due.
    unfinished: bool,
}

impl Engine {
    /// Sweeps for one round, starting at `shard`, and returns the shard to start the next at.
    pub(super) fn sweep(&self, mut shard: u8) -> Result<u8> {
        let started = Instant::now();
        for _ in self.shards.numbers() {
            while self.visit(shard)?.due > TOLERATED {
                if started.elapsed() > ROUND {
                    return Ok(shard);
                }
                // Locking again at once would keep this shard's readers waiting.
                thread::yield_now();
            }
            shard = shard.wrapping_add(1) & self.shards.last;
        }
        Ok(shard)
    }

    /// Removes every key that is due.
    pub(crate) fn sweep_everything(&self) -> Result<()> {
        for shard in self.shards.numbers() {
            while self.visit(shard)?.unfinished {}
        }
        Ok(())
    }

    fn visit(&self, shard: u8) -> Result<Visit> {
        let is_paused = || self.flags.is_either(Flag::Loading, Flag::Replica);
        if !self.shards.timed.contains(shard) || is_paused() {
            return Ok(Visit::default());
        }
        self.transact(Scope::Shard(shard), |txn| match is_paused() {
            true => Ok(Visit::default()),
            false => self.expire_samples(txn, shard),
        })
    }

    fn expire_samples(&self, txn: &mut Txn, shard: u8) -> Result<Visit> {
        let now = txn.now();
        let mut visit = Visit::default();
        for db in txn.shard(shard).databases.numbers() {
            let databases = &mut txn.shard(shard).databases;
            if databases
                .get(db)
                .is_none_or(|database| now <= database.schedule.earliest())
            {
                continue;
            }
            let database = databases.get_or_create(db);
            let due = database.sample_due(now);
            visit.unfinished |= now > database.schedule.earliest();
            visit.due = visit.due.max(due.len());
            for (tag, name) in due {
                // Looking a key up expires it.
                txn.peek(&Key {
                    address: Address { shard, tag },
                    db,
                    name: &name,
                })?;
            }
        }
        let databases = &txn.shard(shard).databases;
        if databases
            .iter()
            .all(|database| database.table(Lane::Timed).is_empty())
        {
            self.shards.timed.remove(shard);
        }
        Ok(visit)
    }

    /// A clock that sets alarms gets none for an expiry that nobody observes, so those keys go
    /// here, before they are counted. Under a lock it does nothing.
    #[inline]
    pub(super) fn sweep_before_counting(&self) {
        if self.clock.has_alarm() {
            let _ = self.sweep_everything();
        }
    }

    pub(super) fn is_expiry_observed(&self) -> bool {
        self.observers.listener.is_some() || self.broker.events() != KeyspaceEvents::NONE
    }

    pub(super) fn next_observed_expiry(&self, now: Millis) -> Option<Millis> {
        if !self.is_expiry_observed() {
            return None;
        }
        let earliest_of = |shard| {
            let shard = self.shards.get(shard).read();
            let deadlines = shard.databases.iter().map(|it| it.schedule.earliest());
            deadlines.filter(|&deadline| deadline >= now).min()
        };
        let timed = |&shard: &u8| self.shards.timed.contains(shard);
        let earliest = self.shards.numbers().filter(timed).filter_map(earliest_of);
        earliest.min()?.checked_add(1)
    }
}
