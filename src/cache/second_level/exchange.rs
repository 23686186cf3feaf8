//! Reading and writing a second level. Everything here blocks.
//!
//! A local copy is made only of what has been fetched, since only that is tracked. So a write is
//! followed by a fetch, and it does not matter whether the writer hears of its own change.
//!
//! A load is stored only if the key still holds its [lease](super::lease).

use std::collections::BTreeMap;
use std::slice;
use std::time::Duration;

use super::invalidations::Invalidations;
use super::lease::{Fetched, RemoteEntry, new_lease, new_mark, version_key};
use super::link::{AsOf, Linked};
use crate::cache::envelope::{Envelope, Header};
use crate::cache::stats::Event;
use crate::cache::{Change, Record};
use crate::engine::Millis;
use crate::sync::Arc;
use crate::{Bytes, Error, Result};

/// Nothing deletes a version's own key once it is unreachable, so none is fresh for longer.
const VERSION_KEY_TTL: Duration = Duration::from_secs(3600);

/// Reading.
impl Linked<'_> {
    /// Fetches the entries that `keys` have in `format`. Missing ones get the `lease`, if any.
    pub(super) fn fetch(self, keys: &[Bytes], format: u64, lease: Option<&Record>) -> Vec<Fetched> {
        let mut fetched = self.fetch_usual_keys(keys, lease);
        let elsewhere = fetched.iter_mut().filter_map(|it| {
            let name = version_key(&self.shared.prefix, &it.key, format, it.held.as_ref()?)?;
            Some(((it.key.clone(), name), it))
        });
        let (names, usual): (Vec<_>, Vec<_>) = elsewhere.unzip();
        for (usual, mut own) in usual.into_iter().zip(self.fetch_names(names, lease)) {
            if let Some(held) = &mut own.held {
                held.other_version = usual.held.take().map(|it| it.record);
            }
            // It is the usual key whose changes count, and so its part's stamp.
            (usual.held, usual.lease_owner) = (own.held.take(), own.lease_owner.take());
        }
        fetched
    }

    fn fetch_usual_keys(self, keys: &[Bytes], lease: Option<&Record>) -> Vec<Fetched> {
        let names = keys.iter().map(|key| (key.clone(), self.name_of(key)));
        self.fetch_names(names.collect(), lease)
    }

    /// Takes users' keys, each with the name to fetch for it.
    fn fetch_names(self, keys: Vec<(Bytes, Bytes)>, lease: Option<&Record>) -> Vec<Fetched> {
        let mut fetched = Vec::from_iter(keys.iter().map(|_| None));
        for (part, indices) in self.by_part(keys.iter().map(|(_, name)| &name[..])) {
            let (as_of, is_online) = self.status(part);
            let names = Vec::from_iter(indices.iter().map(|&it| &keys[it].1[..]));
            let fetch = || self.call(names.len(), |level| level.fetch(&names, lease));
            let mut records = is_online.then(fetch).into_iter().flatten().flatten();
            let (now, _) = self.status(part);
            for index in indices {
                let ((key, name), record) = (keys[index].clone(), records.next());
                let is_online = record.is_some();
                let held = record.flatten().map(|record| RemoteEntry {
                    name,
                    record,
                    other_version: None,
                });
                held.iter().for_each(|it| self.link.note_ttl(it.record.ttl));
                let is_won = (held.as_ref().zip(lease))
                    .is_some_and(|(it, own)| it.record.bytes == own.bytes);
                let answer = Fetched {
                    key: key.clone(),
                    as_of,
                    is_online,
                    held,
                    lease_owner: is_won.then(|| self.shared.clone()),
                };
                // In another epoch, the answer may be that of a server which has gone back in time.
                fetched[index] = Some(match now.stamp == as_of.stamp {
                    true => answer,
                    false => Fetched {
                        key,
                        as_of: now,
                        is_online: false,
                        held: None,
                        lease_owner: None,
                    },
                });
            }
        }
        fetched.into_iter().flatten().collect()
    }

    /// The local copy of `held`, unless that is a bare lease or not a cache's.
    pub(super) fn copy_of(self, held: &RemoteEntry) -> Option<Envelope> {
        let mut copy = Envelope::of(&held.record)?;
        if held.is_leased_value() {
            // It is being refreshed, and the end of that will be reported.
            copy.header.window = 0;
        }
        // The usual key may expire unreported, and its invalidation would then be no change.
        let usual_ttl = held.other_version.as_ref().and_then(|it| it.ttl);
        let limits = usual_ttl.into_iter().chain(self.link.settings.local_ttl);
        Some(limits.fold(copy, |copy, limit| {
            copy.fresh_for_at_most(limit, self.link.settings.refresh_ahead)
        }))
    }

    /// The local copy of a value of whose changes nobody will tell.
    pub(super) fn untracked(self, key: &[u8], value: Envelope, offline_ttl: Duration) -> Envelope {
        let limit = offline_ttl.max(self.trust_left(self.part_of(key)));
        let limit = limit.min(self.link.settings.local_ttl.unwrap_or(Duration::MAX));
        value.fresh_for_at_most(limit, Duration::ZERO)
    }

    fn fetch_copies(self, keys: &[Bytes], format: u64) {
        let markers = Vec::from_iter(keys.iter().map(|key| self.shared.flights.mark(key)));
        for (marker, fetched) in markers.iter().zip(self.fetch(keys, format, None)) {
            if let Some(copy) = fetched.held.as_ref().and_then(|it| self.copy_of(it)) {
                self.shared.keep(marker, &copy, Some(fetched.as_of));
            }
        }
    }
}

/// Loads.
impl Linked<'_> {
    /// Makes leases of values that are to be loaded again. `None` where another write came first.
    pub(super) fn lease_values(self, values: Vec<Fetched>, ttl: Duration) -> Vec<Option<Fetched>> {
        let time = self.shared.now();
        let lease = |it: &Fetched| it.held.as_ref()?.leased(it.as_of.age_at(time), ttl);
        let leases = Vec::from_iter(values.iter().map(lease));
        let outcomes = self.swap_each(values.iter().zip(leases.iter().cloned()));
        let take = |((mut value, lease), outcome): ((Fetched, Option<Record>), _)| {
            if let (Some(true), Some(held), Some(lease)) = (outcome, &mut value.held, lease) {
                (held.record, value.as_of.time) = (lease, time);
                value.lease_owner = Some(self.shared.clone());
            }
            (outcome != Some(false)).then_some(value)
        };
        values
            .into_iter()
            .zip(leases)
            .zip(outcomes)
            .map(take)
            .collect()
    }

    /// Gives back the lease of a load that stored nothing.
    pub(super) fn release(self, key: &Bytes, lease: &RemoteEntry, as_of: AsOf) {
        let change = Change {
            key: &lease.name,
            expected: Some(&lease.record.bytes),
            record: lease.released(as_of.age_at(self.shared.now())),
        };
        let (restores_value, part) = (change.record.is_some(), self.part_of_name(&lease.name));
        let is_released = self.link.is_online(part) && self.apply(&[change]).is_ok_and(|it| it[0]);
        // The source is failing, so a stale copy may be needed.
        if let Some(header) = lease.header().filter(|_| is_released && restores_value) {
            self.fetch_copies(slice::from_ref(key), header.format);
        }
    }

    /// Stores loaded values, all of one format, under their leases.
    pub(super) fn fill(self, mut loaded: Vec<(Fetched, Arc<Envelope>)>) {
        let record = |lease: &Fetched, value: &Envelope| match lease.held.as_ref()? {
            held if held.other_version.is_some() => {
                let refresh_ahead = self.link.settings.refresh_ahead;
                let value = value
                    .clone()
                    .fresh_for_at_most(VERSION_KEY_TTL, refresh_ahead);
                value.to_record(held.next_mark())
            }
            held => self.record_of(&lease.key, value, held.next_mark()),
        };
        let outcomes = self.swap_each(loaded.iter().map(|(it, value)| (it, record(it, value))));
        let mut filled = Vec::new();
        for ((lease, _), outcome) in loaded.iter_mut().zip(outcomes) {
            lease.lease_owner.take_if(|_| outcome.is_some());
            filled.extend((outcome == Some(true)).then(|| lease.key.clone()));
        }
        (self.shared.counters).add(Event::Discarded, loaded.len() - filled.len());
        if let Some((_, value)) = loaded.first() {
            self.fetch_copies(&filled, value.header.format);
        }
    }

    /// Replaces each string that was fetched, if it is still there. `None` where that is unknown.
    fn swap_each<'f>(
        self,
        swaps: impl Iterator<Item = (&'f Fetched, Option<Record>)>,
    ) -> Vec<Option<bool>> {
        let (mut positions, mut changes, mut outcomes) = (Vec::new(), Vec::new(), Vec::new());
        for (fetched, record) in swaps {
            // After a failover, a lease may be back that an invalidation had deleted.
            let (now, is_online) = self.status(self.part_of(&fetched.key));
            let is_safe = is_online && now.stamp == fetched.as_of.stamp;
            if let Some(held) = fetched.held.as_ref().filter(|_| is_safe) {
                positions.push(outcomes.len());
                changes.push(Change {
                    key: &held.name,
                    expected: Some(&held.record.bytes),
                    record,
                });
            }
            outcomes.push(None);
        }
        for indices in self.by_part(changes.iter().map(|it| it.key)).into_values() {
            let applied = self.apply(&Vec::from_iter(
                indices.iter().map(|&it| changes[it].clone()),
            ));
            for (index, held) in indices.into_iter().zip(applied.unwrap_or_default()) {
                outcomes[positions[index]] = Some(held);
            }
        }
        outcomes
    }
}

/// Users' writes.
impl Linked<'_> {
    /// Writes the second level first. The other way round, a fetch in between would copy the old
    /// value, and the writer could read that.
    pub(crate) fn insert(self, key: &Bytes, value: Envelope, offline_ttl: Duration) -> Result<()> {
        let (local, part) = (self.shared, self.part_of(key));
        self.remember(part, &Invalidations::of(key));
        let applied = self.apply(&[Change {
            key: &self.name_of(key),
            expected: None,
            record: self.record_of(key, &value, new_mark()),
        }]);
        let applied =
            applied.map_err(|cause| self.queue_undelivered(part, Invalidations::of(key), cause));
        let _gone_if_refused = match self.status(part) {
            (as_of, false) => {
                local.insert(key, &self.untracked(key, value, offline_ttl), Some(as_of))
            }
            _ => (local.remove(key))
                .map(|()| self.fetch_copies(slice::from_ref(key), value.header.format)),
        };
        let no_room = || Error::SecondLevel("it is full, so the key was only invalidated".into());
        applied?[0].then_some(()).ok_or_else(no_room)
    }

    /// Stores what `change` makes of the key's entry, if the key still holds that. `None` deletes.
    /// Returns false if another write came first.
    pub(crate) fn replace(
        self,
        key: &Bytes,
        format: u64,
        change: impl FnOnce(Option<(Header, &[u8], Millis)>) -> Result<Option<Envelope>>,
    ) -> Result<bool> {
        let lease = new_lease(format, self.link.settings.lease_ttl, Duration::ZERO);
        let mut fetched = self
            .fetch(slice::from_ref(key), format, Some(&lease))
            .remove(0);
        let Some(held) = &fetched.held else {
            return Err(Error::SecondLevel("it is offline or full".into()));
        };
        let entry = Header::split(&held.record.bytes);
        let value = change(entry.map(|(header, payload)| (header, payload, held.millis_left())))?;
        let part = self.part_of(key);
        self.remember(part, &Invalidations::of(key));
        // Other versions must hear of it, so it goes to the usual key.
        let applied = self.apply(&[Change {
            key: &self.name_of(key),
            expected: Some(&held.other_version.as_ref().unwrap_or(&held.record).bytes),
            record: value.and_then(|it| self.record_of(key, &it, new_mark())),
        }]);
        if held.other_version.is_none() {
            fetched.lease_owner = None;
        }
        let applied =
            applied.map_err(|cause| self.queue_undelivered(part, Invalidations::of(key), cause));
        self.shared.remove(key).and(applied).map(|it| it[0])
    }

    pub(crate) fn invalidate(self, key: &[u8]) -> Result<()> {
        self.invalidate_many(&[key.into()])
    }

    pub(crate) fn invalidate_many(self, keys: &[Bytes]) -> Result<()> {
        let names = Vec::from_iter(keys.iter().map(|key| self.name_of(key)));
        let invalidate = |(part, indices): (_, Vec<usize>)| {
            let keys = indices.into_iter().map(|it| keys[it].clone());
            self.deliver_or_queue(part, Invalidations::Keys(keys.collect()))
        };
        let parts = self.by_part(names.iter().map(|name| &name[..]));
        parts.into_iter().map(invalidate).fold(Ok(()), Result::and)
    }

    pub(crate) fn invalidate_all(self) -> Result<()> {
        let invalidate = |part| {
            let delivered = self.deliver_or_queue(part, Invalidations::Everything);
            self.drop_copies(part);
            delivered
        };
        (0..self.link.parts())
            .map(invalidate)
            .fold(Ok(()), Result::and)
    }

    fn deliver_or_queue(self, part: usize, invalidations: Invalidations) -> Result<()> {
        self.remember(part, &invalidations);
        let delivered = self.deliver(part, &invalidations);
        delivered.map_err(|cause| self.queue_undelivered(part, invalidations, cause))
    }

    /// Takes the time to live from a pinned key's value, if it has a fresh one.
    pub(crate) fn persist(self, key: &Bytes) {
        let fetched = self.fetch_usual_keys(slice::from_ref(key), None).remove(0);
        if let Some(value) = fetched
            .held
            .as_ref()
            .and_then(|it| Envelope::of(&it.record))
            && value.is_value()
            && value.ttl.is_some_and(|ttl| ttl > value.grace())
        {
            self.fill(vec![(fetched, Arc::new(value))]);
        }
    }

    fn record_of(self, key: &[u8], value: &Envelope, mark: u64) -> Option<Record> {
        let mut record = value.to_record(mark)?;
        record
            .ttl
            .take_if(|_| value.is_value() && self.shared.is_pinned(key));
        self.link.note_ttl(record.ttl);
        Some(record)
    }

    /// The positions of each part's names.
    fn by_part<'k>(self, names: impl Iterator<Item = &'k [u8]>) -> BTreeMap<usize, Vec<usize>> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (index, name) in names.enumerate() {
            parts
                .entry(self.part_of_name(name))
                .or_default()
                .push(index);
        }
        parts
    }
}
