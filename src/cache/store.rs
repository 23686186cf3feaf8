//! The first level: a cache's entries in its keyspace. Keys here are users' keys, without the prefix.
//!
//! Every write voids or checks the key's markers under the key's lock.

use std::mem;
use std::time::Duration;

use smallvec::SmallVec;

use super::envelope::{Content, Envelope, Header};
use super::flights::Marker;
use super::second_level::{AsOf, Trust};
use super::shared::Shared;
use super::stats::Event;
use crate::data::KeyMethods;
use crate::engine::{self, Cursor, Entry, KeyGuard, Millis};
use crate::keyspace::Access;
use crate::sync::Ordering::{Acquire, Release};
use crate::{Bytes, Error, Keyspace, Result};

/// Keys looked at under one lock.
const SCAN_STEP: usize = 256;

/// Copying an entry of this size costs less than two threads pay for sharing its reference count.
type ShortEntry = SmallVec<[u8; 1024]>;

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
            Some(link) => link.trust(stamp),
            None if stamp == 0 => Trust::Full,
            None => Trust::None,
        }
    }

    /// Calls `open`, with no lock held, on the key's string and the milliseconds that it has left.
    /// Another type reads as an empty string.
    #[inline(always)]
    pub(super) fn read<R>(
        &self,
        key: &[u8],
        open: impl FnOnce(Option<(&[u8], Millis)>) -> R,
    ) -> Result<R> {
        self.remove_postponed()?;
        let (mut short, mut long) = (ShortEntry::new(), None);
        let left = self.db.read(
            &self.full_key(key)[..],
            #[inline(always)]
            |view| {
                match view.text().unwrap_or(Some(&[])) {
                    None => return Ok(None),
                    Some(text) if text.len() <= short.inline_size() => {
                        short.extend_from_slice(text)
                    }
                    Some(_) => long = view.entry().and_then(Bytes::text_of),
                }
                let left = view.deadline().map(view.time_until());
                Ok(Some(left.unwrap_or(Millis::MAX)))
            },
        )?;
        Ok(open(
            left.map(|left| (long.as_deref().unwrap_or(&short), left)),
        ))
    }

    /// Stores what was read under `marker`, if the keyspace will have it. Returns false if the
    /// marker is void. Nobody waits for this to be durable.
    pub(super) fn keep(&self, marker: &Marker, envelope: &Envelope, as_of: Option<AsOf>) -> bool {
        let fill = |entry: &mut KeyGuard| match marker.is_valid() {
            true => self.put(entry, marker.key, envelope, as_of).map(|()| true),
            false => Ok(false),
        };
        let (kept, _) = self.engine().defer(|| self.change(marker.key, fill));
        kept.inspect_err(|refusal| self.counters.warn(Event::Refused, refusal))
            .unwrap_or(true)
    }

    /// Stores `envelope` over whatever is there or being read. If it fails, the old value is gone.
    pub(super) fn insert(
        &self,
        key: &[u8],
        envelope: &Envelope,
        as_of: Option<AsOf>,
    ) -> Result<()> {
        let inserted = self.change(key, |entry| {
            self.flights.void(key);
            self.put(entry, key, envelope, as_of)
        });
        inserted.inspect_err(|refusal| {
            self.counters.warn(Event::Refused, refusal);
            let _ = self.remove(key);
        })
    }

    /// Removes the entry, and voids what is being read for it.
    ///
    /// A failed log does not keep it from going: the snapshot that mends the log then lacks it too.
    pub(super) fn remove(&self, key: &[u8]) -> Result<()> {
        let removed = self.db.write(&self.full_key(key)[..], |txn, full_key| {
            self.flights.void(key);
            let writable = txn.begin_write();
            if !matches!(writable, Err(Error::ReadOnly | Error::Closed)) {
                txn.open_for_upkeep(full_key)?.remove();
            }
            Ok(writable)
        });
        if removed == Err(Error::Reentrant) {
            self.postpone(Some(key.into()));
        }
        removed?
    }

    pub(super) fn clear(&self) -> Result<()> {
        self.flights.void_where(|_| true);
        let mut result = Ok(());
        let remove = |key: &[u8]| result = mem::replace(&mut result, Ok(())).and(self.remove(key));
        let scanned = (self.db).batch(|db| for_each_key(db, &self.prefix, |_| true, remove));
        if scanned == Err(Error::Reentrant) {
            self.postpone(None);
        }
        scanned.and(result)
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

    /// The keys of the entries that hold a value.
    pub(super) fn keys(&self) -> Result<Vec<Bytes>> {
        self.remove_postponed()?;
        let has_value = |entry: &Entry| {
            let header = entry.text().and_then(Header::split);
            header.is_some_and(|(it, _)| {
                it.content == Content::Value && self.trust(it.mark) == Trust::Full
            })
        };
        let mut keys = Vec::new();
        for_each_key(&self.db, &self.prefix, has_value, |it| keys.push(it.into()))?;
        Ok(keys)
    }

    pub(super) fn is_pinned(&self, key: &[u8]) -> bool {
        self.pins.read().contains(key)
    }

    /// Pins the key's future values, and its present one if that is fresh.
    pub(super) fn pin(&self, key: &[u8]) -> Result<()> {
        self.pins.write().insert(key.into());
        self.change(key, |entry| {
            let (now, view) = (entry.now(), entry.view());
            let left = view.deadline().map_or(Millis::MAX, |it| it - now);
            let header = view.entry().and_then(|it| Header::split(it.text()?));
            if header.is_some_and(|(it, _)| it.content == Content::Value && left > it.grace.into())
            {
                entry.set_pinned(true);
                // A copy ends with its original.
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

    /// A copy of a second level's entry comes with `as_of`, from when its time to live counts.
    fn put(
        &self,
        entry: &mut KeyGuard,
        key: &[u8],
        envelope: &Envelope,
        as_of: Option<AsOf>,
    ) -> Result<()> {
        let is_pinned = envelope.is_value() && self.is_pinned(key);
        let ttl = envelope.ttl.filter(|_| as_of.is_some() || !is_pinned);
        let mut since = || as_of.map_or_else(|| entry.now(), |it| it.time);
        let deadline = ttl.map(|ttl| since().saturating_add(millis(ttl)));
        if deadline.is_some_and(|deadline| deadline <= entry.now()) {
            entry.remove();
            return Ok(());
        }
        let bytes = envelope.marked(as_of.map_or(0, |it| it.stamp));
        let stored = entry.set_text(&bytes, deadline, engine::Event::string("set"));
        match stored {
            Ok(()) => entry.set_pinned(is_pinned),
            Err(_) => entry.remove(),
        };
        stored
    }

    fn change<R>(&self, key: &[u8], body: impl FnOnce(&mut KeyGuard) -> Result<R>) -> Result<R> {
        (self.db).write(&self.full_key(key)[..], |txn, key| {
            body(&mut txn.open(key)?)
        })
    }
}

/// Calls `visit`, with no lock held, on what follows `prefix` in each key that `is_wanted`.
fn for_each_key(
    db: &Keyspace,
    prefix: &[u8],
    is_wanted: impl Fn(&Entry) -> bool,
    mut visit: impl FnMut(&[u8]),
) -> Result<()> {
    let (mut cursor, mut keys) = (Some(Cursor::start()), Vec::new());
    while let Some(from) = cursor {
        cursor = (db.engine()).scan(db.database() as u8, from, SCAN_STEP, |entry| {
            if entry.key().starts_with(prefix) && is_wanted(entry) {
                keys.push(Bytes::key_of(entry));
            }
        })?;
        keys.drain(..).for_each(|key| visit(&key[prefix.len()..]));
    }
    Ok(())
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
