//! Reading one key.

use std::time::Duration;

use rand::rngs::SmallRng;

use super::Engine;
use super::bytes::Bytes;
use super::clock::{Millis, to_time};
use super::entry::Entry;
use super::eviction::EvictionPolicy;
use super::key::Key;
use super::local::Local;
use super::pubsub::Event;
use super::shard::{Lane, Shard};
use super::slot::Slot;
use super::txn::Shared;
use crate::types::object::{Collection, Kind};
use crate::{Error, Result};

/// A key as a read finds it: locked, and absent if it has expired.
///
/// Asking for the value checks its type and counts as a use of the key. Asking about the key, as
/// `EXISTS` and `TTL` do, does not.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(super) engine: &'a Engine,
    pub(super) slot: Option<&'a Slot>,
    pub(super) policy: &'a dyn EvictionPolicy,
    pub(super) local: &'a Local,
    /// The time at which the key was found alive. Meaningless for a key without any deadline.
    pub(super) now: Millis,
}

impl<'a> View<'a> {
    #[inline]
    pub(crate) fn exists(self) -> bool {
        self.slot.is_some()
    }

    pub(crate) fn kind(self) -> Option<Kind> {
        self.entry().map(Entry::kind)
    }

    #[inline]
    pub(crate) fn deadline(self) -> Option<Millis> {
        self.entry()?.deadline()
    }

    /// The milliseconds left until a deadline of this key.
    pub(crate) fn time_until(self, deadline: Millis) -> Millis {
        deadline - self.now
    }

    pub(crate) fn is_pinned(self) -> bool {
        self.slot.is_some_and(|slot| slot.class().is_pinned())
    }

    /// The bytes of the key, its value and its slot.
    pub(crate) fn memory_usage(self) -> Option<usize> {
        Some(self.entry()?.size() + size_of::<Slot>())
    }

    /// The time since the last use, if the key exists and the policy knows.
    pub(crate) fn idle_time(self) -> Option<Duration> {
        let last_use = self.policy.last_use(self.slot?.word())?;
        let now = to_time(self.engine.now());
        Some(now.duration_since(last_use).unwrap_or_default())
    }

    /// How often the key is used, if it exists and the policy knows.
    pub(crate) fn frequency(self) -> Option<u8> {
        self.policy.frequency(self.slot?.word())
    }

    /// Keeps the policy's time current from here on, without the help of commands.
    pub(crate) fn watch_clock(self) {
        let engine = self.engine;
        engine.glance_at_clock();
        if engine.polls_clock() && !engine.repeatable && !engine.worker.is_started() {
            engine.start_worker();
        }
    }

    /// The string, borrowed.
    #[inline(always)]
    pub(crate) fn text(self) -> Result<Option<&'a [u8]>> {
        self.value(Entry::text)
    }

    /// The string, in a form that outlives the lock.
    #[inline(always)]
    pub(crate) fn shared_text(self) -> Result<Option<Bytes>> {
        self.value(Bytes::text_of)
    }

    /// The collection, borrowed.
    #[inline]
    pub(crate) fn get<T: Collection>(self) -> Result<Option<&'a T>> {
        self.value(|entry| T::of(entry.object()?))
    }

    /// The collection, in a form that outlives this view.
    pub(crate) fn share<T: Collection>(self) -> Result<Option<Shared<T>>> {
        self.touch();
        self.entry().map(Shared::new).transpose()
    }

    pub(crate) fn rng(self) -> SmallRng {
        self.engine.rng()
    }

    /// Counts as a use of the key.
    #[inline(always)]
    pub(crate) fn touch(self) {
        if let Some(slot) = self.slot
            && self.local.touches()
        {
            let pace = self.engine.pace(self.local);
            slot.update_word(|word| self.policy.on_hit(word, pace.roll()));
        }
    }

    #[inline]
    pub(crate) fn entry(self) -> Option<&'a Entry> {
        self.slot.map(Slot::entry)
    }

    /// Counts the lookup as a hit or a miss.
    #[inline(always)]
    pub(crate) fn counted(self) -> Self {
        let tally = if self.exists() {
            &self.local.hits
        } else {
            &self.local.misses
        };
        tally.add(1);
        self
    }

    #[inline(always)]
    fn value<T>(self, of_type: impl FnOnce(&'a Entry) -> Option<T>) -> Result<Option<T>> {
        let Some(entry) = self.entry() else {
            return Ok(None);
        };
        self.touch();
        match of_type(entry) {
            None => Err(Error::WrongType),
            value => Ok(value),
        }
    }
}

impl Engine {
    /// Runs `read` on one key under the shared lock. If something in the key is due, or a miss has
    /// to be published, a transaction does that first.
    #[inline(always)]
    pub(crate) fn read<R>(&self, key: &Key, read: impl FnOnce(View) -> Result<R>) -> Result<R> {
        let mut retrying = false;
        loop {
            let local = self.enter()?;
            let shard = self.shard(key.address.shard).read();
            let found = shard.databases.get(key.db).and_then(
                #[inline(always)]
                |database| database.find(key),
            );
            let is_silent = || retrying || !Event::MISS.is_among(self.broker.wanted());
            let (now, ready) = match found {
                Some((at, slot)) if at.lane == Lane::Timed => match self.now() {
                    now if !slot.entry().is_due(now) => (now, Some(Some(slot))),
                    now => (now, self.shown(&shard, *key, slot, now, is_silent())),
                },
                Some((_, slot)) => (0, Some(Some(slot))),
                None => (0, is_silent().then_some(None)),
            };
            if let Some(slot) = ready {
                let policy = &*shard.policy;
                return read(
                    View {
                        engine: self,
                        slot,
                        policy,
                        local: &local,
                        now,
                    }
                    .counted(),
                );
            }
            drop((shard, local));
            self.prepare_read(*key)?;
            retrying = true;
        }
    }

    /// What a replica shows of a key in which something is due, unless a transaction has to come
    /// first.
    #[cold]
    fn shown<'s>(
        &self,
        shard: &'s Shard,
        key: Key,
        stored: &Slot,
        now: Millis,
        is_silent: bool,
    ) -> Option<Option<&'s Slot>> {
        let database = shard.databases.get(key.db).filter(|_| self.is_replica())?;
        match stored.entry().is_gone(now) {
            true => is_silent.then_some(None),
            false => database.shadow(&key, now).map(Some),
        }
    }

    #[cold]
    fn prepare_read(&self, key: Key) -> Result<()> {
        self.write(&key, |txn| {
            txn.open_for_upkeep(&key)
                .map(|mut key| key.emit_if_missing())
        })
    }
}
