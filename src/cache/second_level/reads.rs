//! The second level's two steps in a miss: asking it before the load, and telling it afterwards.

use std::future::pending;
use std::time::Duration;

use twox_hash::XxHash3_128;

use super::AsOf;
use super::lease::{Fetched, RemoteEntry, new_lease};
use crate::Bytes;
use crate::cache::Record;
use crate::cache::envelope::{Envelope, Header};
use crate::cache::flights::{Flight, Marker, Outcome};
use crate::cache::handle::Inner;
use crate::cache::load::{Call, Miss, Next, wait_out};
use crate::cache::stats::Event;
use crate::cache::values::Found;
use crate::sync::{Arc, Caller};

/// The pauses between two looks at a key that another process is loading.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What a key held before its load. The loaded value is stored only if the key still holds it.
pub(in crate::cache) struct Lease(Fetched);

impl<T> Miss<'_, T> {
    fn needs_lease(&self) -> bool {
        self.is_to_load() && self.lease.is_none()
    }

    fn has_lease(&self) -> bool {
        self.is_to_load() && self.lease.is_some()
    }
}

impl<'c, T: 'static> Call<'c, T> {
    /// Answers the claimed keys that the second level has, and takes leases on the others. A key
    /// that another process is loading is asked for again and again, for up to `lease_wait`.
    ///
    /// A batch waits only while it has no lease, or two would wait for each other. Otherwise it
    /// leaves the others' keys for its next round, or loads them too if it `loads_once`.
    pub(in crate::cache) async fn ask_second_level(
        &mut self,
        misses: &mut [Miss<'c, T>],
        loads_once: bool,
    ) {
        let (settings, shared) = (&self.cache.settings, &self.cache.shared);
        let wait = settings.lease_wait.min(settings.wait_timeout);
        self.fetch_under_lease(misses, !wait.is_zero()).await;
        let (mut timeout, mut pause) = (None, FIRST_PAUSE);
        while misses.iter().any(Miss::needs_lease) {
            let has_leases = misses.iter().any(Miss::has_lease);
            let may_wait = match (has_leases, loads_once) {
                (true, false) => {
                    for miss in misses.iter_mut().filter(|miss| miss.needs_lease()) {
                        miss.end(|| Outcome::Abandoned);
                    }
                    return;
                }
                (true, true) => false,
                (false, _) => {
                    let timeout = timeout.get_or_insert_with(|| {
                        let waiting = misses.iter().filter(|miss| miss.needs_lease());
                        shared.counters.add(Event::Joined, waiting.count());
                        shared.engine().timeout(wait)
                    });
                    if let Ok(sleep) = shared.engine().timeout(pause) {
                        wait_out(&sleep, self.caller, pending::<()>()).await;
                    }
                    pause = (pause * 2).min(LONGEST_PAUSE);
                    timeout.as_ref().is_ok_and(|it| !it.has_elapsed())
                }
            };
            self.fetch_under_lease(misses, may_wait).await;
        }
    }

    /// Leaves each claimed key answered, or with a lease, or, if it `may_wait`, with neither.
    async fn fetch_under_lease(&self, misses: &mut [Miss<'c, T>], may_wait: bool) {
        let (cache, settings) = (self.cache, &self.cache.settings);
        let misses = Vec::from_iter(misses.iter_mut().filter(|miss| miss.needs_lease()));
        if misses.is_empty() {
            return;
        }
        // The markers of the claims do not outlast the report that another's load has ended.
        let markers = Vec::from_iter(misses.iter().map(|it| cache.shared.flights.mark(it.key)));
        let keys = misses.iter().map(|miss| miss.key.into()).collect();
        let lease = new_lease(cache.values.format, settings.lease_ttl, settings.lease_wait);
        let fetched = cache.fetch(self.caller, keys, Some(lease)).await;

        let (mut reloads, mut values) = (Vec::new(), Vec::new());
        for ((miss, marker), fetched) in misses.into_iter().zip(markers).zip(fetched) {
            match self.consider(miss, &marker, fetched, may_wait) {
                Some(it)
                    if it.held.as_ref().is_some_and(RemoteEntry::can_be_leased)
                        && !cache.is_circuit_open() =>
                {
                    reloads.push(miss);
                    values.push(it);
                }
                fetched => miss.lease = fetched.map(Lease),
            }
        }
        if values.is_empty() {
            return;
        }
        let lease_ttl = settings.lease_ttl;
        let leases = (cache.shared).blocking(self.caller, move |shared| {
            shared.linked().map(|it| it.lease_values(values, lease_ttl))
        });
        for (miss, lease) in reloads.into_iter().zip(leases.await.unwrap_or_default()) {
            if let Some(held) = lease.as_ref().and_then(|it| it.held.as_ref()) {
                self.rival(miss, held, true);
            }
            miss.lease = lease.map(Lease);
        }
    }

    /// Returns `fetched` if this call is to load the key now.
    fn consider(
        &self,
        miss: &mut Miss<'c, T>,
        marker: &Marker,
        mut fetched: Fetched,
        may_wait: bool,
    ) -> Option<Fetched> {
        let (found, copy) = self.cache.copy(marker, &fetched);
        let Some(held) = &fetched.held else {
            return (!miss.serve_if_fresh()).then_some(fetched);
        };
        let is_answer = miss.is_answered_by(&found);
        let is_others = fetched.lease_owner.is_none() && held.is_being_loaded();
        let replaces_hung_load = miss.marker().is_some_and(|it| it.is_replacement);
        let waits =
            is_others && !replaces_hung_load && (may_wait || matches!(found, Found::Due(_)));
        miss.found = found;
        if let Some(copy) = copy.filter(|_| is_answer) {
            miss.end(|| Outcome::Loaded(Arc::new(copy)));
        } else if let Some(rival) = self.rival(miss, held, !waits) {
            miss.end(|| Outcome::Diverted(rival.clone()));
            (miss.next, fetched.lease_owner) = (Next::Wait(rival), None);
        } else if !waits {
            // The process that leased the value may have ended without giving it back.
            if held.is_leased_value() {
                fetched.lease_owner = Some(self.cache.shared.clone());
            }
            return Some(fetched);
        }
        miss.serve_if_fresh();
        None
    }

    /// Another call of this process that loads under `lease`. If there is none and this one
    /// `will_load`, later calls find this one.
    fn rival(
        &self,
        miss: &Miss<'c, T>,
        lease: &RemoteEntry,
        will_load: bool,
    ) -> Option<Arc<Flight>> {
        let lease = XxHash3_128::oneshot(&lease.record.bytes);
        miss.marker()?.rival_under(lease, !self.is_retry, will_load)
    }

    /// Stores loaded values under their leases, and then ends their loads.
    pub(in crate::cache) async fn store_in_second_level(
        &mut self,
        loaded: Vec<(Marker<'c>, Lease, Arc<Envelope>)>,
    ) {
        let (shared, time) = (&self.cache.shared, self.cache.shared.now());
        let (mut fills, mut outcomes) = (Vec::new(), Vec::new());
        for (marker, Lease(lease), value) in loaded {
            if lease.held.is_some() {
                fills.push((lease, value.clone()));
            } else if let Some(linked) = shared.linked() {
                let offline_ttl = self.cache.settings.offline_ttl;
                let copy = linked.untracked(marker.key, (*value).clone(), offline_ttl);
                if !shared.keep(
                    &marker,
                    &copy,
                    Some(AsOf {
                        time,
                        ..lease.as_of
                    }),
                ) {
                    shared.counters.count(Event::Discarded);
                }
            }
            outcomes.push((marker, value));
        }
        if !fills.is_empty() {
            let fill = shared.blocking(self.caller, |it| it.linked().map(|it| it.fill(fills)));
            fill.await;
        }
        for (marker, value) in outcomes {
            marker.end(|| Outcome::Loaded(value));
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

    async fn fetch(&self, caller: Caller, keys: Vec<Bytes>, lease: Option<Record>) -> Vec<Fetched> {
        // Tasks that give up on a slow second level must not leave it their fetches to make.
        let is_wanted = Arc::new(());
        let (is_still_wanted, format) = (Arc::downgrade(&is_wanted), self.values.format);
        let fetched = (self.shared).blocking(caller, move |shared| {
            is_still_wanted.upgrade()?;
            Some(shared.linked()?.fetch(&keys, format, lease.as_ref()))
        });
        fetched.await.unwrap_or_default()
    }

    /// Decodes and counts what was fetched. If it is of any use, it is also copied and returned.
    fn copy(&self, marker: &Marker, fetched: &Fetched) -> (Found<T>, Option<Envelope>) {
        let decode = |held: &RemoteEntry| match Header::split(&held.record.bytes) {
            Some((header, payload)) => self.decode(&header, payload, held.millis_left()),
            None => Found::Unreadable,
        };
        let found = fetched.held.as_ref().map_or(Found::Nothing, decode);
        let events: &[_] = match found {
            _ if !fetched.is_online => &[],
            Found::Fresh(_) | Found::Due(_) | Found::Absent => &[Event::RemoteHit],
            Found::Stale(_) | Found::Nothing => &[Event::RemoteMiss],
            Found::Unreadable => &[Event::RemoteMiss, Event::Unreadable],
        };
        events.iter().for_each(|&it| self.shared.counters.count(it));
        let held = (fetched.held.as_ref())
            .filter(|_| !matches!(found, Found::Nothing | Found::Unreadable));
        let copy = held.and_then(|held| self.shared.linked()?.copy_of(held));
        (copy.iter()).for_each(|copy| self.keep_copy(marker, copy, &found, fetched.as_of));
        (found, copy)
    }
}
