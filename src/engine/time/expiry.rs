//! Freeing expired keys that nobody reads.
//!
//! Lookups never serve a key past its deadline, so the sweeper only gives memory back. It walks
//! the timed keys of each shard a sample at a time, and stays while the samples are worth it.

use std::time::Duration;

use super::clock::Millis;
use crate::Result;
use crate::engine::Engine;
use crate::engine::standing::Flag;
use crate::engine::store::{Address, Bytes, Database, Entry, Key, Lane, Tag};
use crate::engine::txn::{Scope, Txn};
use crate::sync::{Instant, thread};
use crate::types::hash::Hash;
use crate::types::object::{Collection, Object};

/// Keys looked at under one lock.
const SAMPLE: usize = 32;
/// The sweeper takes another sample of a shard if more than this many of the last were due.
const TOLERATED: usize = SAMPLE / 10;
/// The longest that one round of sweeping lasts.
const ROUND: Duration = Duration::from_millis(25);

impl Entry {
    /// The earliest time after which the entry has to change.
    #[inline(always)]
    pub(in crate::engine) fn next_due(&self) -> Option<Millis> {
        match (
            self.deadline(),
            self.object().and_then(Object::next_deadline),
        ) {
            (Some(whole), Some(part)) => Some(whole.min(part)),
            (whole, part) => whole.or(part),
        }
    }

    #[inline]
    pub(in crate::engine) fn is_due(&self, now: Millis) -> bool {
        self.next_due().is_some_and(|due| now > due)
    }

    #[inline]
    pub(in crate::engine) fn is_expired(&self, now: Millis) -> bool {
        self.deadline().is_some_and(|deadline| now > deadline)
    }

    /// Whether a lookup would find nothing: the key has expired, or each of its fields has.
    #[inline]
    pub(in crate::engine) fn is_gone(&self, now: Millis) -> bool {
        let all_due = |hash: &Hash| hash.is_all_due(now);
        self.is_due(now)
            && (self.is_expired(now) || self.object().and_then(Hash::of).is_some_and(all_due))
    }

    /// What a lookup at `now` would find of an entry that is in no table.
    #[inline]
    pub(crate) fn left_at(mut self, now: Millis) -> Option<Self> {
        if self.is_gone(now) {
            return None;
        }
        while self.pop_due_field(now).is_some() {}
        Some(self)
    }

    /// Removes one field that is due, if this is a hash that has any, and returns its name.
    pub(in crate::engine) fn pop_due_field(&mut self, now: Millis) -> Option<Vec<u8>> {
        // Asked first, since an entry that is shared is copied to be changed.
        self.object()?.next_deadline().filter(|&due| now > due)?;
        Hash::of_mut(self.object_mut()?)?.pop_due(now)
    }
}

/// The sweeper's place among one shard's timed keys, and when it next has work there.
pub(crate) struct Schedule {
    /// No key is due until after this.
    earliest: Millis,
    /// The same for the keys seen or written since the walk last began at the first tag.
    earliest_this_lap: Millis,
    cursor: Tag,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            earliest: Millis::MAX,
            earliest_this_lap: Millis::MAX,
            cursor: Tag::default(),
        }
    }
}

impl Schedule {
    #[inline]
    pub(crate) fn note(&mut self, due: Millis) {
        self.earliest = self.earliest.min(due);
        self.earliest_this_lap = self.earliest_this_lap.min(due);
    }

    pub(crate) fn earliest(&self) -> Millis {
        self.earliest
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn covers(&self, due: Millis) -> bool {
        self.earliest <= due
    }
}

impl Database {
    /// The keys of the next sample that are due.
    fn sample_due(&mut self, now: Millis) -> Vec<(Tag, Bytes)> {
        let (mut due, mut earliest, mut next) = (Vec::new(), Millis::MAX, None);
        let mut previous = self.schedule.cursor;
        for (seen, slot) in self.table(Lane::Timed).iter_from(previous).enumerate() {
            if seen >= SAMPLE && slot.tag() != previous {
                next = Some(slot.tag());
                break;
            }
            previous = slot.tag();
            match slot.entry().next_due() {
                Some(time) if now <= time => earliest = earliest.min(time),
                _ => due.push((slot.tag(), slot.entry().key().into())),
            }
        }
        self.schedule.note(earliest);
        self.schedule = match next {
            Some(cursor) => Schedule {
                cursor,
                ..self.schedule
            },
            None => Schedule {
                earliest: self.schedule.earliest_this_lap,
                ..Schedule::default()
            },
        };
        due
    }
}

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
    pub(in crate::engine) fn sweep(&self, mut shard: u8) -> Result<u8> {
        let started = Instant::now();
        for _ in self.shard_numbers() {
            while self.visit(shard)?.due > TOLERATED {
                if started.elapsed() > ROUND {
                    return Ok(shard);
                }
                // Locking again at once would keep this shard's readers waiting.
                thread::yield_now();
            }
            shard = shard.wrapping_add(1) & self.last_shard;
        }
        Ok(shard)
    }

    /// Removes every key that is due.
    pub(crate) fn sweep_everything(&self) -> Result<()> {
        for shard in self.shard_numbers() {
            while self.visit(shard)?.unfinished {}
        }
        Ok(())
    }

    fn visit(&self, shard: u8) -> Result<Visit> {
        let is_paused = || self.standing.is_either(Flag::Loading, Flag::Following);
        if !self.timed_shards.contains(shard) || is_paused() {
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
                .is_none_or(|database| now <= database.schedule.earliest)
            {
                continue;
            }
            let database = databases.get_or_create(db);
            let due = database.sample_due(now);
            visit.unfinished |= now > database.schedule.earliest;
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
            self.timed_shards.remove(shard);
        }
        Ok(visit)
    }
}
