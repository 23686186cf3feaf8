//! The first level: a cache's entries in its keyspace. Keys here are users' keys, without the prefix.
//!
//! An encoded entry is an ordinary string under the cache's prefix. A live one is in a table that
//! only the cache sees. Every write voids or checks the key's markers under the key's lock.

use std::any::Any;
use std::mem;
use std::time::Duration;

use smallvec::SmallVec;

use super::envelope::{ANY_WINDOW, Content, Envelope, Header};
use super::flights::Marker;
use super::second_level::{AsOf, Trust};
use super::shared::Shared;
use super::stats::Event;
use super::tags::TagVersions;
use crate::data::KeyMethods;
use crate::engine::{self, Entry, Key, Millis, Namespace};
use crate::keyspace::Access;
use crate::sync::AtomicI64;
use crate::sync::Ordering::{Acquire, Release};
use crate::{Bytes, Error, Keyspace, Result};

/// When a value is to be stored.
#[derive(Clone, Copy)]
pub(super) enum Condition<'a> {
    /// Whatever is there or being read.
    Always,
    /// If the key has not changed since the marker was taken.
    Unchanged(&'a Marker<'a>),
    /// If it has not changed, nor been evicted or cleared away.
    UnchangedAndPresent(&'a Marker<'a>),
}

/// What a live entry has in place of an encoded one's [`Header`]. Most values need none: they are
/// fresh until their entry's deadline.
pub(super) struct LiveHeader {
    /// When it ends, however much it is used. The entry's deadline is earlier while it is idle.
    pub(super) expiry: AtomicI64,
    pub(super) stamp: u64,
    pub(super) grace: u32,
    pub(super) window: u32,
    /// Its [`TagVersions`].
    pub(super) tags: Box<[u8]>,
}

/// Makes the entry of a live value, with this deadline.
pub(super) type MakeEntry<'a> = &'a dyn Fn(&Key, Option<LiveHeader>, Option<Millis>) -> Entry;

/// The type of a live cache's values, for code that does not know it.
pub(super) trait LiveType: Any + Send + Sync {
    fn decode_entry(
        &self,
        entries: &Namespace,
        key: &Key,
        envelope: &Envelope,
        header: Option<LiveHeader>,
        deadline: Option<Millis>,
    ) -> Result<Entry>;
}

#[inline]
pub(super) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

impl Shared {
    #[inline]
    pub(super) fn full_key(&self, key: &[u8]) -> SmallVec<[u8; 128]> {
        let mut full_key = SmallVec::from_slice(&self.prefix);
        full_key.extend_from_slice(key);
        full_key
    }

    /// Whether an entry with this stamp counts. One that is no copy has 0, and outlasts a restart.
    #[inline]
    pub(super) fn trust(&self, stamp: u64) -> Trust {
        match &self.link {
            Some(link) => link.trust(stamp, self.engine()),
            None if stamp == 0 => Trust::Full,
            None => Trust::None,
        }
    }

    /// An encoded entry's string and deadline. Another type reads as an empty string.
    #[inline(always)]
    pub(super) fn read_text(&self, key: &[u8]) -> Result<Option<(Bytes, Option<Millis>)>> {
        self.db.read_lock_free(
            &self.full_key(key)[..],
            #[inline(always)]
            |view| {
                let text = view
                    .shared_text()
                    .unwrap_or_else(|_| Some(Bytes::default()));
                Ok(text.map(|text| (text, view.deadline())))
            },
        )
    }

    /// Stores what was read under `marker`, if the keyspace will have it. Returns false if the
    /// marker is void.
    pub(super) fn keep(&self, marker: &Marker, envelope: &Envelope, as_of: Option<AsOf>) -> bool {
        self.keep_with(|| {
            self.put(
                marker.key,
                envelope,
                None,
                as_of,
                Condition::Unchanged(marker),
            )
        })
    }

    /// Runs the `put` of a read. Nobody waits for it to be durable, and a refusal is only counted.
    #[inline(always)]
    pub(super) fn keep_with(&self, put: impl FnOnce() -> Result<bool>) -> bool {
        let keep = || {
            put().unwrap_or_else(|refusal| {
                self.counters.warn(Event::Refused, &refusal);
                true
            })
        };
        self.engine().defer(keep).0
    }

    /// Stores `envelope` over whatever is there or being read.
    pub(super) fn insert(
        &self,
        key: &[u8],
        envelope: &Envelope,
        as_of: Option<AsOf>,
    ) -> Result<()> {
        (self.or_remove(key, self.put(key, envelope, None, as_of, Condition::Always))).map(drop)
    }

    /// After a write that was refused, the old value must not be served.
    pub(super) fn or_remove(&self, key: &[u8], written: Result<bool>) -> Result<bool> {
        written.inspect_err(|refusal| {
            self.counters.warn(Event::Refused, refusal);
            let _ = self.remove(key);
        })
    }

    /// Stores a value or an absence if `condition` holds, and returns whether it did. One that has
    /// no time to live only removes what was there.
    ///
    /// A live cache's value comes from `make`, or else is decoded. A copy of a second level's entry
    /// comes with `as_of`, from when its time to live counts.
    #[inline(always)]
    pub(super) fn put(
        &self,
        key: &[u8],
        envelope: &Envelope,
        make: Option<MakeEntry>,
        as_of: Option<AsOf>,
        condition: Condition,
    ) -> Result<bool> {
        let has_pin = self.is_pinned(key);
        let is_pinned = has_pin && envelope.is_value();
        let ttl = envelope.ttl.filter(|_| as_of.is_some() || !is_pinned);
        let idle = self.time_to_idle.filter(|_| !is_pinned);
        let now = match ttl.is_some() || idle.is_some() {
            true => self.engine().check_usable().map(|()| self.now())?,
            false => 0,
        };
        let since = as_of.map_or(now, |it| it.time);
        let expiry = ttl.map(|ttl| since.saturating_add(millis(ttl)));
        let is_over = expiry.is_some_and(|expiry| expiry <= now);
        let stamp = as_of.map_or(0, |it| it.stamp);
        // A copy says nothing new about its key, so it leaves others' reads of it valid.
        let holds = |exists: bool| match condition {
            Condition::Always => {
                self.flights.void(key);
                true
            }
            Condition::Unchanged(marker) if as_of.is_some() => marker.is_valid(),
            Condition::Unchanged(marker) => marker.void_others(),
            Condition::UnchangedAndPresent(marker) => exists && marker.void_others(),
        };

        let Some(live) = &self.live else {
            let text = (!is_over).then(|| envelope.marked(stamp));
            return self.put_text(key, text.as_deref(), expiry, is_pinned, holds);
        };
        let (entries, key) = (&self.entries, &self.entries.key(key));
        if is_over {
            return entries.remove_if(key, holds);
        }
        let Header { grace, window, .. } = envelope.header;
        let is_bare = self.has_bare_values() && envelope.is_value();
        let header = (!is_bare || grace > 0 || window != ANY_WINDOW).then(|| LiveHeader {
            expiry: expiry.unwrap_or(Millis::MAX).into(),
            stamp,
            grace,
            window,
            tags: TagVersions::of_payload(&envelope.payload, self.is_tagged),
        });
        let deadline = match idle {
            Some(idle) => Some(now.saturating_add(idle).min(expiry.unwrap_or(Millis::MAX))),
            None => expiry,
        };
        let stored = Namespace::check_live_key(key).and_then(|()| {
            let entry = match make {
                Some(make) => make(key, header, deadline),
                None => live.decode_entry(entries, key, envelope, header, deadline)?,
            };
            entries.put_if(key, entry, holds)
        });
        match stored {
            Ok(true) if has_pin => _ = entries.set_pinned(key, is_pinned)?,
            Ok(_) => {}
            Err(_) => _ = entries.remove_if(key, holds),
        }
        stored
    }

    #[inline]
    fn has_bare_values(&self) -> bool {
        self.link.is_none() && self.time_to_idle.is_none() && !self.is_tagged
    }

    #[inline(never)]
    fn put_text(
        &self,
        key: &[u8],
        text: Option<&[u8]>,
        deadline: Option<Millis>,
        is_pinned: bool,
        holds: impl Fn(bool) -> bool,
    ) -> Result<bool> {
        let name = self.full_key(key);
        let key = self.entries.key(&name);
        let write = |text: Option<&[u8]>| {
            self.db.write_key(&key, |txn| {
                let mut entry = txn.open(&key)?;
                if !holds(entry.exists()) {
                    return Ok(false);
                }
                match text {
                    Some(text) => entry.set_text(text, deadline, engine::Event::string("set"))?,
                    None => _ = entry.remove(),
                }
                entry.set_pinned(is_pinned);
                Ok(true)
            })
        };
        let size = text.map_or(0, |it| Entry::size_with_text(name.len(), it.len(), true));
        let stored = self.entries.with_room(&key, size, || write(text));
        stored.inspect_err(|_| _ = write(None))
    }

    /// Removes the entry, and voids what is being read for it.
    pub(super) fn remove(&self, key: &[u8]) -> Result<()> {
        let removed = match self.live {
            Some(_) => self.remove_live(key),
            None => self.remove_text(key),
        };
        if removed == Err(Error::Reentrant) {
            self.postpone(Some(key.into()));
        }
        removed
    }

    fn remove_live(&self, key: &[u8]) -> Result<()> {
        let void = |_| {
            self.flights.void(key);
            true
        };
        (self.entries.remove_if(&self.entries.key(key), void)).map(drop)
    }

    /// A failed log does not keep it from going: the snapshot that mends the log then lacks it too.
    fn remove_text(&self, key: &[u8]) -> Result<()> {
        self.db.write(&self.full_key(key)[..], |txn, full_key| {
            self.flights.void(key);
            let writable = txn.begin_write();
            if !matches!(writable, Err(Error::ReadOnly | Error::Closed)) {
                txn.open_for_upkeep(full_key)?.remove();
            }
            writable
        })
    }

    pub(super) fn clear(&self) -> Result<()> {
        self.flights.void_where(|_| true);
        self.entries.clear().inspect_err(|error| match error {
            Error::Reentrant => self.postpone(None),
            Error::ReadOnly | Error::Closed => {}
            _failed_log => {
                let remove = |entry: &Entry| _ = self.remove(&entry.key()[self.prefix.len()..]);
                let _ = self.entries.for_each(remove);
            }
        })
    }

    /// Leaves a removal to the next read, since this thread holds the keyspace's locks.
    fn postpone(&self, key: Option<Bytes>) {
        let mut postponed = self.postponed.lock();
        postponed.push(key);
        self.has_postponed.store(true, Release);
    }

    #[inline(always)]
    pub(super) fn remove_postponed(&self) -> Result<()> {
        match self.has_postponed.load(Acquire) {
            true => self.catch_up(),
            false => Ok(()),
        }
    }

    /// A removal stays listed until it is done, so that no other reader gets past it.
    #[cold]
    fn catch_up(&self) -> Result<()> {
        self.engine().check_usable()?;
        let keys = self.postponed.lock().clone();
        self.engine().without_waiting(|| {
            for key in &keys {
                let _ = (key.as_ref()).map_or_else(|| self.clear(), |key| self.remove(key));
            }
        });
        let mut postponed = self.postponed.lock();
        if *postponed == keys {
            postponed.clear();
            self.has_postponed.store(false, Release);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_pinned(&self, key: &[u8]) -> bool {
        self.has_had_pins.load(Acquire) && self.pins.read().contains(key)
    }

    pub(super) fn add_pin(&self, key: &[u8]) {
        self.has_had_pins.store(true, Release);
        self.pins.write().insert(key.into());
    }

    /// Pins an encoded value if it is fresh. A copy keeps its deadline, since it ends with its original.
    pub(super) fn pin_text(&self, key: &[u8]) -> Result<()> {
        self.db.write(&self.full_key(key)[..], |txn, key| {
            let mut entry = txn.open(key)?;
            let (now, view) = (entry.now(), entry.view());
            let left = view.deadline().map_or(Millis::MAX, |it| it - now);
            let is_fresh = |it: Header| it.content == Content::Value && left > it.grace.into();
            let header = view.entry().and_then(|it| Header::split(it.text()?));
            if header.is_some_and(|(header, _)| is_fresh(header)) {
                entry.set_pinned(true);
                if self.link.is_none() {
                    entry.set_deadline(None);
                }
            }
            Ok(())
        })
    }

    /// A closed cache's copies are never read again, and nothing else would remove pinned ones.
    pub(super) fn remove_pinned_copies(&self) {
        let pins = mem::take(&mut *self.pins.write());
        (self.engine()).without_waiting(|| pins.iter().for_each(|key| _ = self.remove(key)));
    }
}

/// Deletes the keys that start with `prefix`, and waits once for that to be durable.
pub(super) fn remove_all(db: &Keyspace, prefix: &[u8]) -> Result<()> {
    db.batch(|db| {
        db.scan().try_for_each(|key| match key? {
            key if key.starts_with(prefix) => db.del(key).map(drop),
            _ => Ok(()),
        })
    })
}
