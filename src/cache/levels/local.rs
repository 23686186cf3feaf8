//! The first level: a cache's entries, as strings of its keyspace.
//!
//! Every write here voids or checks the key's markers under the key's lock.

use std::collections::HashSet;
use std::mem;
use std::time::Duration;

use smallvec::SmallVec;

use super::envelope::{Content, Envelope, Header};
use super::flights::{Flights, Marker};
use crate::data::KeyMethods;
use crate::engine::{Cursor, Engine, Event, KeyGuard, Millis, random_id, to_millis};
use crate::keyspace::Access;
use crate::sync::{Arc, AtomicU64, Ordering, RwLock};
use crate::{Bytes, Keyspace, Result};

pub(crate) const MAX_PARTS: usize = 1 << 16;

/// A cache's prefix and a user's key.
pub(crate) type FullKey = SmallVec<[u8; 128]>;

/// Copying an entry of this size costs less than two threads pay for sharing its reference count.
type ShortEntry = SmallVec<[u8; 1024]>;

/// A part of the second level in the low bits, and that part's era above. An entry counts only
/// while its stamp is current, so a new era drops all of a part's copies in O(1).
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp(u64);

/// When, and in which era, an envelope was known to be right.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) stamp: Stamp,
    pub(crate) time: Millis,
}

pub(crate) struct Local {
    db: Keyspace,
    pub(crate) prefix: Box<[u8]>,
    pub(crate) flights: Arc<Flights>,
    /// Whether the entries are copies of a second level's, which decides how long they live.
    holds_copies: bool,
    stamps: Box<[AtomicU64]>,
    pins: RwLock<HashSet<Bytes>>,
}

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

impl Local {
    /// Entries without a second level start in a fixed era, so that they outlast a restart. Copies
    /// must not: nobody has been listening for changes to them.
    pub(crate) fn new(
        db: Keyspace,
        name: &str,
        flights: Arc<Flights>,
        parts: Option<usize>,
    ) -> Self {
        Self {
            db,
            prefix: format!("cache:{}:{name}:", name.len()).into_bytes().into(),
            flights,
            holds_copies: parts.is_some(),
            stamps: match parts {
                Some(parts) => (0..parts).map(|part| new_stamp(part).into()).collect(),
                None => [AtomicU64::new(0)].into(),
            },
            pins: RwLock::default(),
        }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        self.db.engine()
    }

    pub(crate) fn now(&self) -> Millis {
        to_millis(self.engine().time())
    }

    #[inline]
    pub(crate) fn write_key(&self, key: &[u8], into: &mut FullKey) {
        into.extend_from_slice(&self.prefix);
        into.extend_from_slice(key);
    }

    pub(crate) fn full_key(&self, key: &[u8]) -> Bytes {
        [&self.prefix, key].concat().into()
    }

    pub(crate) fn user_key<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        &key[self.prefix.len()..]
    }

    pub(crate) fn sighting(&self, part: usize) -> Sighting {
        Sighting {
            stamp: Stamp(self.stamps[part].load(Ordering::Acquire)),
            time: self.now(),
        }
    }

    #[inline]
    pub(crate) fn is_current(&self, Stamp(stamp): Stamp) -> bool {
        let current = self.stamps.get(stamp as usize % MAX_PARTS);
        current.is_some_and(|current| current.load(Ordering::Acquire) == stamp)
    }

    #[inline]
    pub(crate) fn is_in_force(&self, header: &Header) -> bool {
        self.is_current(Stamp(header.mark))
    }

    /// Drops the entries of `part`, and what is being read for it.
    pub(crate) fn begin_era(&self, part: usize) {
        self.stamps[part].store(new_stamp(part), Ordering::Release);
        self.flights.void_part(part);
    }

    /// Calls `open`, with no lock held, on the key's string and the milliseconds that it has left.
    /// Another type reads as an empty string.
    #[inline(always)]
    pub(crate) fn read<R>(
        &self,
        key: &[u8],
        open: impl FnOnce(Option<(&[u8], Millis)>) -> R,
    ) -> Result<R> {
        let (mut short, mut long) = (ShortEntry::new(), None);
        let key = self.engine().key(self.database(), key);
        let left = self.engine().read(
            &key,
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

    /// Stores what was read under `marker`, and returns whether the marker was still valid.
    /// Nobody waits for that to be durable.
    pub(crate) fn fill(
        &self,
        marker: &Marker,
        envelope: &Envelope,
        seen: Sighting,
    ) -> Result<bool> {
        let bytes = envelope.marked(seen.stamp.0);
        let fill = || {
            self.write(marker.key(), |entry| {
                let is_valid = marker.is_valid();
                if is_valid {
                    self.put(entry, marker.key(), &bytes, envelope, seen.time)?;
                }
                Ok(is_valid)
            })
        };
        self.engine().defer(fill).0
    }

    /// Stores `envelope` over whatever is there or being read. If it fails, the old value is gone.
    pub(crate) fn insert(&self, key: &[u8], envelope: &Envelope, seen: Sighting) -> Result<()> {
        let bytes = envelope.marked(seen.stamp.0);
        let inserted = self.write(key, |entry| {
            self.flights.void(key);
            self.put(entry, key, &bytes, envelope, seen.time)
        });
        inserted.inspect_err(|_| _ = self.remove(key))
    }

    /// Removes the entry, and voids what is being read for it.
    pub(crate) fn remove(&self, key: &[u8]) -> Result<()> {
        let removed = self.write(key, |entry| {
            self.flights.void(key);
            entry.remove();
            Ok(())
        });
        // A keyspace that refuses even that must still not serve the value.
        removed.inspect_err(|_| self.disown_all())
    }

    pub(crate) fn clear(&self) -> Result<()> {
        (0..self.stamps.len()).for_each(|part| self.flights.void_part(part));
        if self.holds_copies {
            self.disown_all();
        }
        remove_all(&self.db, &self.prefix).inspect_err(|_| self.disown_all())
    }

    /// The users' keys of the entries that hold a value.
    pub(crate) fn keys(&self) -> Result<Vec<Bytes>> {
        let mut keys = Vec::new();
        let mut cursor = Some(Cursor::start());
        while let Some(from) = cursor {
            cursor = self
                .engine()
                .scan(self.database(), from, SCAN_STEP, |entry| {
                    if let Some(key) = entry.key().strip_prefix(&*self.prefix)
                        && let Some((header, _)) = entry.text().and_then(Header::split)
                        && header.content == Content::Value
                        && self.is_in_force(&header)
                    {
                        keys.push(key.into());
                    }
                })?;
        }
        Ok(keys)
    }

    pub(crate) fn is_pinned(&self, key: &[u8]) -> bool {
        self.pins.read().contains(key)
    }

    /// Pins the key's future values, and its present one if that is fresh.
    pub(crate) fn pin(&self, key: &[u8]) -> Result<()> {
        self.pins.write().insert(key.into());
        self.write(key, |entry| {
            let (now, view) = (entry.now(), entry.view());
            let left = view
                .deadline()
                .map_or(Millis::MAX, |deadline| deadline - now);
            let header = view.entry().and_then(|it| Header::split(it.text()?));
            if header.is_some_and(|(it, _)| it.content == Content::Value && left > it.grace.into())
            {
                entry.set_pinned(true);
                if !self.holds_copies {
                    entry.set_deadline(None);
                }
            }
            Ok(())
        })
    }

    /// Leaves the key's future values unpinned.
    pub(crate) fn unpin(&self, key: &[u8]) {
        self.pins.write().remove(key);
    }

    /// A closed cache's copies are never read again, and nothing else would remove pinned ones.
    pub(crate) fn remove_pinned_copies(&self) {
        let pins = mem::take(&mut *self.pins.write());
        (self.engine()).without_waiting(|| pins.iter().for_each(|key| _ = self.remove(key)));
    }

    fn put(
        &self,
        entry: &mut KeyGuard,
        key: &[u8],
        bytes: &[u8],
        envelope: &Envelope,
        since: Millis,
    ) -> Result<()> {
        let is_pinned = envelope.is_value() && self.is_pinned(key);
        let ttl = envelope.ttl.filter(|_| self.holds_copies || !is_pinned);
        let deadline = ttl.map(|ttl| since.saturating_add(millis(ttl)));
        if deadline.is_some_and(|deadline| deadline <= entry.now()) {
            entry.remove();
            return Ok(());
        }
        let stored = entry.set_text(bytes, deadline, Event::string("set"));
        match stored {
            Ok(()) => entry.set_pinned(is_pinned),
            Err(_) => entry.remove(),
        };
        stored
    }

    fn disown_all(&self) {
        (0..self.stamps.len()).for_each(|part| self.begin_era(part));
    }

    fn write<R>(&self, key: &[u8], body: impl FnOnce(&mut KeyGuard) -> Result<R>) -> Result<R> {
        self.db.write(key, |txn, key| body(&mut txn.open(key)?))
    }

    #[inline]
    fn database(&self) -> u8 {
        self.db.database() as u8
    }
}

fn new_stamp(part: usize) -> u64 {
    (random_id() as u64).wrapping_mul(MAX_PARTS as u64) | part as u64
}

/// Keys looked at under one lock.
const SCAN_STEP: usize = 256;

/// Deletes the keys that start with `prefix`, and waits once for that to be durable.
pub(crate) fn remove_all(db: &Keyspace, prefix: &[u8]) -> Result<()> {
    db.batch(|db| {
        db.scan().try_for_each(|key| match key? {
            key if key.starts_with(prefix) => db.del(key).map(drop),
            _ => Ok(()),
        })
    })
}
