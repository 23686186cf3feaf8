//! Reading without a transaction: some keys, a step of a scan, or every key as of one instant.
//!
//! A read of a short string or a live value takes [no lock](lock_free). Others take shared locks,
//! so readers never wait for each other. One that has to change something, because a key is due or
//! a miss has to be published, is left to a transaction.

mod capture;
mod lock_free;
mod scan;

use smallvec::SmallVec;

pub(crate) use capture::Capture;
pub(crate) use scan::Cursor;

use super::Engine;
use super::pubsub::Event;
use super::shard::{MAX_SHARDS, Shard};
use super::store::{Entry, Key, Lane, PREFETCHED_KEYS, Slot, prefetch};
use super::thread::ThreadState;
use super::txn::Scope;
use super::view::View;
use crate::Result;

/// Keys that a read holds without allocating.
const USUAL_KEYS: usize = 16;

impl Engine {
    /// Runs `read` on one key.
    #[inline(always)]
    pub(crate) fn read<R>(&self, key: &Key, read: impl FnOnce(View) -> Result<R>) -> Result<R> {
        let mut is_prepared = false;
        loop {
            let thread = self.enter()?;
            let shard = self.shards.get(key.address.shard).read();
            if let Some(view) = self.look(&shard, key, &thread, is_prepared)
                && (view.exists() || is_prepared || !self.publishes_misses())
            {
                if !view.exists() {
                    self.evictor.note_miss(&thread, key.address.tag);
                }
                return read(view.counted());
            }
            drop((shard, thread));
            self.prepare_read(*key)?;
            is_prepared = true;
        }
    }

    /// Runs `read` on each key, all at one instant.
    pub(crate) fn read_each<R>(&self, keys: &[Key], read: impl Fn(View) -> R) -> Result<Vec<R>> {
        match self.try_read_each(keys, &read)? {
            Some(results) => Ok(results),
            None => self.transact(Scope::Keys(keys), |txn| txn.view_each(keys, read)),
        }
    }

    /// Gives up rather than wait for a writer, so it can lock in any order.
    fn try_read_each<R>(&self, keys: &[Key], read: impl Fn(View) -> R) -> Result<Option<Vec<R>>> {
        let thread = self.enter()?;
        if self.publishes_misses() {
            return Ok(None);
        }
        let mut locks = SmallVec::<[_; USUAL_KEYS]>::with_capacity(keys.len().min(MAX_SHARDS));
        // Where each shard is among the locks, if it is there at all.
        let mut places = [0_u8; MAX_SHARDS];
        for number in keys.iter().map(|key| key.address.shard) {
            let place = &mut places[usize::from(number)];
            if (locks.get(usize::from(*place))).is_none_or(|&(held, _)| held != number) {
                let Some(lock) = self.shards.get(number).try_read() else {
                    return Ok(None);
                };
                *place = locks.len() as u8;
                locks.push((number, lock));
            }
        }
        let locks = &locks[..];
        let shard_of =
            |key: &Key| -> &Shard { &locks[usize::from(places[usize::from(key.address.shard)])].1 };

        // No key changes from here on, so one that is alive later was alive now.
        let mut views = SmallVec::<[_; USUAL_KEYS]>::with_capacity(keys.len());
        for (index, key) in keys.iter().enumerate() {
            if index % PREFETCHED_KEYS == 0 {
                prefetch(
                    keys[index..]
                        .iter()
                        .map(|key| (&shard_of(key).databases, key)),
                );
            }
            let Some(view) = self.look(shard_of(key), key, &thread, false) else {
                return Ok(None);
            };
            views.push(view);
        }
        Ok(Some(views.iter().map(|it| read(it.counted())).collect()))
    }

    /// Visits up to about `count` live keys under one shared lock, and returns where to go on.
    pub(crate) fn scan(
        &self,
        db: u8,
        cursor: Cursor,
        mut count: usize,
        visit: impl FnMut(&Entry),
    ) -> Result<Option<Cursor>> {
        let _entered = self.enter()?;
        let shard = self.shards.get(cursor.shard()).read();
        Ok(cursor.step(self, &shard, db, &mut count, self.now(), visit))
    }

    /// The key, unless a transaction has to come first.
    #[inline(always)]
    fn look<'a>(
        &'a self,
        shard: &'a Shard,
        key: &Key,
        thread: &'a ThreadState,
        is_prepared: bool,
    ) -> Option<View<'a>> {
        let found = shard.databases.get(key.db).and_then(
            #[inline(always)]
            |database| database.find(key),
        );
        let (mut slot, mut now) = (found.map(|(_, slot)| slot), None);
        if let Some((at, stored)) = found
            && at.lane == Lane::Timed
            && let Some(due) = stored.entry().next_due()
            && !self.is_distant(due)
        {
            let now = *now.insert(self.now());
            if now > due {
                // A replica may remove nothing, and a transaction may leave some of a hash's fields.
                let is_gone = stored.entry().is_gone(now);
                if !self.is_replica() && (is_gone || !is_prepared) {
                    return None;
                }
                slot = slot.filter(|_| !is_gone);
            }
        }
        Some(View {
            engine: self,
            slot: slot.map(Slot::as_ref),
            policy: Some(&shard.policy),
            found: None,
            thread,
            now,
        })
    }

    #[inline]
    fn publishes_misses(&self) -> bool {
        Event::MISS.is_among(self.broker.wanted())
    }

    #[cold]
    fn prepare_read(&self, key: Key) -> Result<()> {
        self.write(&key, |txn| {
            txn.open_for_upkeep(&key)
                .map(|mut key| key.emit_if_missing())
        })
    }
}
