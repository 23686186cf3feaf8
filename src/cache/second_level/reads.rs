//! The second level's two steps in a miss: asking it before the load, and telling it afterwards.

use std::time::Duration;

use twox_hash::XxHash3_128;

use super::AsOf;
use super::exchange::{Fetched, Fill, Reply, untracked};
use crate::Bytes;
use crate::cache::envelope::{Envelope, Header};
use crate::cache::flights::{Marker, Outcome};
use crate::cache::handle::Inner;
use crate::cache::load::{Call, Miss, Next};
use crate::cache::stats::Event;
use crate::cache::store::millis;
use crate::cache::values::Found;
use crate::engine::Millis;
use crate::sync::{Arc, Caller};

/// What a key held before its load. The loaded value is stored only if the key still holds it.
pub(in crate::cache) struct Lease {
    as_of: AsOf,
    /// `None` if the second level was offline.
    held: Option<Bytes>,
}

impl<'c, T: 'static> Call<'c, T> {
    /// Answers the claimed keys that the second level has, and takes leases on the others.
    pub(in crate::cache) async fn ask_second_level(&mut self, misses: &mut [Miss<'c, T>]) {
        let claimed = misses.iter().filter(|miss| miss.is_to_load());
        let keys = Vec::from_iter(claimed.map(|miss| miss.key.into()));
        if keys.is_empty() {
            return;
        }
        let lease_ttl = Some(self.cache.settings.lease_ttl);
        let fetched = self.cache.fetch(self.caller, keys, lease_ttl).await;
        for (miss, fetched) in misses.iter_mut().filter(|it| it.is_to_load()).zip(fetched) {
            self.consider(miss, fetched);
        }
    }

    fn consider(&self, miss: &mut Miss<'c, T>, fetched: Fetched) {
        let marker = miss.marker().expect("the key was claimed");
        let ((found, envelope), as_of) = (self.cache.copy(marker, &fetched), fetched.as_of);
        let Reply::Holds(record) = fetched.reply else {
            miss.lease = Some(Lease { as_of, held: None });
            miss.serve_if_fresh();
            return;
        };
        if let Some(envelope) = envelope.filter(|_| miss.is_answered_by(&found)) {
            miss.end(|| Outcome::Loaded(Arc::new(envelope)));
        } else if let Some(rival) =
            marker.rival_under(XxHash3_128::oneshot(&record.bytes), !self.is_retry)
        {
            miss.end(|| Outcome::Diverted(rival.clone()));
            miss.next = Next::Wait(rival);
        } else {
            let held = Some(record.bytes);
            (miss.found, miss.lease) = (found, Some(Lease { as_of, held }));
            return;
        }
        miss.found = found;
        miss.serve_if_fresh();
    }

    /// Stores loaded values under their leases, and then ends their loads.
    pub(in crate::cache) async fn store_in_second_level(
        &mut self,
        loaded: Vec<(Marker<'c>, Lease, Arc<Envelope>)>,
    ) {
        let (shared, mut fills) = (&self.cache.shared, Vec::new());
        let time = shared.now();
        for (marker, Lease { as_of, held }, envelope) in &loaded {
            let (as_of, envelope) = (AsOf { time, ..*as_of }, envelope.clone());
            if let Some(lease) = held.clone() {
                let key = marker.key.into();
                fills.push(Fill {
                    key,
                    lease,
                    envelope,
                    as_of,
                });
            } else {
                let envelope = untracked((*envelope).clone(), self.cache.settings.offline_ttl);
                if !shared.keep(marker, &envelope, Some(as_of)) {
                    shared.counters.count(Event::Discarded);
                }
            }
        }
        if !fills.is_empty() {
            let fill =
                shared.blocking(self.caller, move |it| it.linked().map(|it| it.fill(&fills)));
            fill.await;
        }
        for (marker, _, envelope) in loaded {
            marker.end(|| Outcome::Loaded(envelope));
        }
    }
}

impl<T: 'static> Inner<T> {
    /// What the second level has for `key`, if there is one. Takes no lease.
    pub(in crate::cache) async fn find_in_second_level(
        &self,
        caller: Caller,
        key: &[u8],
    ) -> Found<T> {
        let marker = self.shared.flights.mark(key);
        let fetched = self.fetch(caller, vec![key.into()], None).await;
        (fetched.first()).map_or(Found::Nothing, |fetched| self.copy(&marker, fetched).0)
    }

    async fn fetch(
        &self,
        caller: Caller,
        keys: Vec<Bytes>,
        lease: Option<Duration>,
    ) -> Vec<Fetched> {
        // Tasks that give up on a slow second level must not leave it their fetches to make.
        let is_wanted = Arc::new(());
        let is_still_wanted = Arc::downgrade(&is_wanted);
        let fetched = (self.shared).blocking(caller, move |shared| {
            is_still_wanted.upgrade()?;
            shared.linked().map(|linked| linked.fetch(&keys, lease))
        });
        fetched.await.unwrap_or_default()
    }

    /// Decodes and counts what was fetched. If it is fresh, it is also copied and returned.
    fn copy(&self, marker: &Marker, fetched: &Fetched) -> (Found<T>, Option<Envelope>) {
        let counters = &self.shared.counters;
        let record = match &fetched.reply {
            Reply::Holds(record) => record,
            Reply::Missing => {
                counters.count(Event::RemoteMiss);
                return (Found::Nothing, None);
            }
            Reply::Offline => return (Found::Nothing, None),
        };
        let left = record.ttl.map_or(Millis::MAX, millis);
        let found = Header::split(&record.bytes).map_or(Found::Unreadable, |(header, payload)| {
            self.decode(&header, payload, left)
        });
        if let Found::Fresh(_) | Found::Due(_) | Found::Absent = found
            && let Some(envelope) = Envelope::of(record)
        {
            counters.count(Event::RemoteHit);
            self.keep_copy(marker, &envelope, &found, fetched.as_of);
            return (found, Some(envelope));
        }
        counters.count(Event::RemoteMiss);
        if let Found::Unreadable = found {
            counters.count(Event::Unreadable);
        }
        (found, None)
    }
}
