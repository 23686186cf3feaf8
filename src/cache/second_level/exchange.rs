//! Reading and writing a second level. Everything here blocks.
//!
//! A local copy is made only of what has been fetched, since only that is tracked. So a write is
//! followed by a fetch, and it does not matter whether the writer hears of its own change.
//!
//! A load is stored only if the key still holds what it held before the load: a lease if it was
//! missing, and otherwise the old string, which is just as unique.

use std::collections::BTreeMap;
use std::slice;
use std::time::Duration;

use super::backlog::Backlog;
use super::link::{AsOf, Linked};
use crate::cache::envelope::{Content, Envelope, Header};
use crate::cache::stats::Event;
use crate::cache::{Change, Record};
use crate::engine::random_id;
use crate::sync::Arc;
use crate::{Bytes, Result};

/// What a fetch found out about one key.
#[derive(Clone)]
pub(crate) struct Fetched {
    /// From before the fetch, so that a copy ends no later than the original.
    pub(crate) as_of: AsOf,
    pub(crate) reply: Reply,
}

#[derive(Clone)]
pub(crate) enum Reply {
    Offline,
    Missing,
    Holds(Record),
}

/// A loaded value on its way to the second level.
pub(crate) struct Fill {
    pub(crate) key: Bytes,
    pub(crate) lease: Bytes,
    pub(crate) envelope: Arc<Envelope>,
    pub(crate) as_of: AsOf,
}

impl Linked<'_> {
    /// Fetches keys that have markers. Missing ones get a lease if that has a time to live.
    pub(crate) fn fetch(self, keys: &[Bytes], lease_ttl: Option<Duration>) -> Vec<Fetched> {
        let lease = lease_ttl.map(new_lease);
        let mut fetched = vec![None; keys.len()];
        for (part, indices) in self.by_part(keys.iter()) {
            let (as_of, is_online) = self.status(part);
            let names = Vec::from_iter(indices.iter().map(|&it| self.shared.full_key(&keys[it])));
            let names = Vec::from_iter(names.iter().map(|name| &name[..]));
            let fetch = || self.call(names.len(), |level| level.fetch(&names, lease.as_ref()));
            let mut records = is_online.then(fetch).into_iter().flatten().flatten();
            for index in indices {
                let reply = match records.next() {
                    Some(record) => record.map_or(Reply::Missing, Reply::Holds),
                    None => Reply::Offline,
                };
                fetched[index] = Some(Fetched { as_of, reply });
            }
        }
        fetched.into_iter().flatten().collect()
    }

    pub(crate) fn fill(self, fills: &[Fill]) {
        for (part, indices) in self.by_part(fills.iter().map(|fill| &fill.key)) {
            // After a failover, a lease may be back that an invalidation had deleted.
            let (now, is_online) = self.status(part);
            let fills = indices.iter().map(|&index| &fills[index]);
            let fills = fills.filter(|fill| is_online && fill.as_of.stamp == now.stamp);
            let fills = Vec::from_iter(fills.map(|fill| (fill, self.shared.full_key(&fill.key))));
            let changes: Vec<_> = (fills.iter())
                .map(|(fill, key)| self.change(key, Some(&fill.lease), &fill.envelope))
                .collect();
            let applied = match changes.is_empty() {
                true => Vec::new(),
                false => self.apply(&changes).unwrap_or_default(),
            };
            let filled = fills.iter().zip(applied).filter(|(_, applied)| *applied);
            let filled: Vec<Bytes> = filled.map(|((fill, _), _)| fill.key.clone()).collect();
            let discarded = indices.len() - filled.len();
            self.shared.counters.add(Event::Discarded, discarded);
            self.copy_down(&filled);
        }
    }

    /// Writes the second level first. The other way round, a fetch in between would copy the old
    /// value, and the writer could read that.
    pub(crate) fn insert(
        self,
        key: &Bytes,
        envelope: Envelope,
        offline_ttl: Duration,
    ) -> Result<()> {
        let (local, part) = (self.shared, self.part_of(key));
        let applied = self.apply(&[self.change(&local.full_key(key), None, &envelope)]);
        let applied = applied.map_err(|cause| self.queue(part, Backlog::of(key), &cause));
        let _gone_if_refused = match self.status(part) {
            (as_of, false) => local.insert(key, &untracked(envelope, offline_ttl), Some(as_of)),
            (_, true) => (local.remove(key)).map(|()| self.copy_down(slice::from_ref(key))),
        };
        applied.map(drop)
    }

    pub(crate) fn invalidate(self, key: &[u8]) -> Result<()> {
        self.deliver_or_queue(self.part_of(key), Backlog::of(key))
    }

    pub(crate) fn invalidate_all(self) -> Result<()> {
        let invalidate = |part| {
            let delivered = self.deliver_or_queue(part, Backlog::Everything);
            self.begin_era(part);
            delivered
        };
        (0..self.link.parts())
            .map(invalidate)
            .fold(Ok(()), Result::and)
    }

    fn deliver_or_queue(self, part: usize, invalidations: Backlog) -> Result<()> {
        let delivered = self.deliver(part, &invalidations);
        delivered.map_err(|cause| self.queue(part, invalidations, &cause))
    }

    /// Takes the time to live from a pinned key's value, if it has a fresh one.
    pub(crate) fn persist(self, key: &Bytes) {
        for Fetched { as_of, reply } in self.fetch(slice::from_ref(key), None) {
            if let Reply::Holds(record) = reply
                && let Some(envelope) = Envelope::of(&record)
                && envelope.is_value()
                && envelope.ttl.is_some_and(|ttl| ttl > envelope.grace())
            {
                let (key, lease, envelope) = (key.clone(), record.bytes, Arc::new(envelope));
                self.fill(&[Fill {
                    key,
                    lease,
                    envelope,
                    as_of,
                }]);
            }
        }
    }

    fn copy_down(self, keys: &[Bytes]) {
        let markers: Vec<_> = keys
            .iter()
            .map(|key| self.shared.flights.mark(key))
            .collect();
        for (marker, Fetched { as_of, reply }) in markers.iter().zip(self.fetch(keys, None)) {
            if let Reply::Holds(record) = reply
                && let Some(envelope) = Envelope::of(&record)
            {
                self.shared.keep(marker, &envelope, Some(as_of));
            }
        }
    }

    fn change<'a>(
        self,
        key: &'a [u8],
        expected: Option<&'a [u8]>,
        envelope: &Envelope,
    ) -> Change<'a> {
        let is_pinned =
            envelope.is_value() && self.shared.is_pinned(&key[self.shared.prefix.len()..]);
        let record = envelope.is_to_be_stored().then(|| Record {
            bytes: envelope.marked(random_id() as u64).into(),
            ttl: envelope.ttl.filter(|_| !is_pinned),
        });
        Change {
            key,
            expected,
            record,
        }
    }

    /// The positions of each part's keys.
    fn by_part<'k>(self, keys: impl Iterator<Item = &'k Bytes>) -> BTreeMap<usize, Vec<usize>> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (index, key) in keys.enumerate() {
            parts.entry(self.part_of(key)).or_default().push(index);
        }
        parts
    }
}

/// Shortens the life of a value of whose changes nobody will tell.
pub(crate) fn untracked(envelope: Envelope, offline_ttl: Duration) -> Envelope {
    let longest = offline_ttl.saturating_add(envelope.grace());
    Envelope {
        ttl: Some(envelope.ttl.map_or(longest, |ttl| ttl.min(longest))),
        ..envelope
    }
}

fn new_lease(ttl: Duration) -> Record {
    let header = Header {
        content: Content::Lease,
        format: 0,
        grace: 0,
        window: 0,
        mark: random_id() as u64,
    };
    Record {
        bytes: header.before(&[]).into(),
        ttl: Some(Duration::from_millis(ttl.as_millis() as u64)),
    }
}
