//! One key, as a read sees it.

use std::time::Duration;

use rand::rngs::SmallRng;

use crate::engine::Engine;
use crate::engine::eviction::EvictionPolicy;
use crate::engine::local::Local;
use crate::engine::store::{Bytes, Entry, Slot};
use crate::engine::time::{Millis, to_time};
use crate::engine::txn::Shared;
use crate::types::object::{Collection, Kind};
use crate::{Error, Result};

/// A key as a read finds it: locked, and absent if it has expired.
///
/// Asking for the value checks its type and counts as a use of the key. Asking about the key, as
/// `EXISTS` and `TTL` do, does not.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(in crate::engine) engine: &'a Engine,
    pub(in crate::engine) slot: Option<&'a Slot>,
    pub(in crate::engine) policy: &'a dyn EvictionPolicy,
    pub(in crate::engine) local: &'a Local,
    /// The time at which the key was found alive, if that took a look at the clock.
    pub(in crate::engine) now: Option<Millis>,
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

    /// Gives the milliseconds left until deadlines of this key, all at one time.
    #[inline]
    pub(crate) fn time_until(mut self) -> impl FnMut(Millis) -> Millis {
        move |deadline| (deadline - *self.now.get_or_insert_with(|| self.engine.now())).max(0)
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
            let Self { engine, local, .. } = self;
            let random = move || engine.pace(local).roll();
            slot.update_word(|word| self.policy.on_hit(word, &random));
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
