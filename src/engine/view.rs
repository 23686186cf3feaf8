//! One key, as a read sees it.

use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use rand::rngs::SmallRng;

use super::Engine;
use super::eviction::Policy;
use super::store::{Bytes, Entry, Found, Slot, SlotRef};
use super::thread::ThreadState;
use super::time::{Millis, to_time};
use crate::types::object::{Collection, Kind};
use crate::{Error, Result};

/// A key as a read finds it: at one instant, and absent if it has expired.
///
/// Asking for the value checks its type and counts as a use of the key. Asking about the key, as
/// `EXISTS` and `TTL` do, does not.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(super) engine: &'a Engine,
    pub(super) slot: Option<SlotRef<'a>>,
    /// The shard's, if its lock is held.
    pub(super) policy: Option<&'a Policy>,
    pub(super) thread: &'a ThreadState,
    /// The time at which the key was found alive, if that took a look at the clock.
    pub(super) now: Option<Millis>,
    /// What protects `slot`, if no lock is held.
    pub(super) found: Option<&'a Found<'a>>,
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

    /// The time by which to tell which fields are due. It is long past if none can be.
    #[inline]
    pub(crate) fn found_at(self) -> Millis {
        self.now.unwrap_or(Millis::MIN)
    }

    /// Gives the milliseconds left until deadlines of this key, all at one time.
    #[inline]
    pub(crate) fn time_until(mut self) -> impl FnMut(Millis) -> Millis {
        move |deadline| (deadline - *self.now.get_or_insert_with(|| self.engine.now())).max(0)
    }

    pub(crate) fn is_pinned(self) -> bool {
        self.slot.is_some_and(|slot| slot.class.is_pinned())
    }

    /// The bytes of the key, its value and its slot.
    pub(crate) fn memory_usage(self) -> Option<usize> {
        Some(self.entry()?.size() + size_of::<Slot>())
    }

    /// The time since the last use, if the key exists and the policy knows.
    pub(crate) fn idle_time(self) -> Option<Duration> {
        let last_use = self.policy?.last_use(self.slot?.word())?;
        let now = to_time(self.engine.now());
        Some(now.duration_since(last_use).unwrap_or_default())
    }

    /// How often the key is used, if it exists and the policy knows.
    pub(crate) fn frequency(self) -> Option<u8> {
        self.policy?.frequency(self.slot?.word())
    }

    /// Keeps the policy's time current from here on, without the help of commands.
    pub(crate) fn watch_clock(self) {
        let engine = self.engine;
        engine.evictor.refresh_time(&engine.clock);
        if engine.needs_sweeper() && !engine.evictor.is_seeded {
            engine.start_sweeper();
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
        self.value(
            #[inline(always)]
            |entry| Bytes::text_of(entry, self.found),
        )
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
            && !self.engine.evictor.is_fresh(slot.word())
        {
            (self.engine.evictor).on_hit(slot.word, self.policy, self.thread);
        }
    }

    #[inline]
    pub(crate) fn entry(self) -> Option<&'a Entry> {
        self.slot.map(|slot| slot.entry)
    }

    /// Counts the lookup as a hit or a miss.
    #[inline(always)]
    pub(crate) fn counted(self) -> Self {
        let tally = if self.exists() {
            &self.thread.hits
        } else {
            &self.thread.misses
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

/// A collection as it was when it was looked up.
pub(crate) struct Shared<T>(Entry, PhantomData<T>);

impl<T: Collection> Shared<T> {
    fn new(entry: &Entry) -> Result<Self> {
        entry.object().and_then(T::of).ok_or(Error::WrongType)?;
        Ok(Self(entry.clone(), PhantomData))
    }
}

impl<T: Collection> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
            .object()
            .and_then(T::of)
            .expect("the type was checked on opening")
    }
}
