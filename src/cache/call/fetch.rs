//! Asking the second level for what the keyspace does not have.

use std::time::Duration;

use super::{Call, Claim, Destination};
use crate::Bytes;
use crate::cache::levels::envelope::{Envelope, Header};
use crate::cache::levels::exchange::{Fetched, Reply};
use crate::cache::levels::flights::{Marker, Outcome};
use crate::cache::levels::local::millis;
use crate::cache::rules::{Found, Rules};
use crate::cache::stats::Event;
use crate::cache::waiting::Caller;
use crate::engine::Millis;
use crate::sync::Arc;

impl<T: 'static> Call<'_, T> {
    /// Answers what the second level has, and returns the claims that are still to be loaded.
    pub(super) async fn fetch(&mut self, claims: Vec<Claim>) -> Vec<Claim> {
        let keys = claims.iter().map(|it| it.lead.marker.key().clone());
        let lease_ttl = Some(self.rules.times.lease_ttl);
        let fetched = self
            .rules
            .fetch(self.caller, keys.collect(), lease_ttl)
            .await;
        let claims = claims.into_iter().zip(fetched);
        claims
            .filter_map(|(claim, fetched)| self.consider(claim, fetched))
            .collect()
    }

    fn consider(&mut self, mut claim: Claim, fetched: Fetched) -> Option<Claim> {
        let (want, lead) = (&mut self.wants[claim.position], &claim.lead);
        let (found, envelope) = self.rules.copy(&lead.marker, &fetched);
        claim.seen = fetched.seen;
        let Reply::Holds(record) = fetched.reply else {
            claim.destination = Destination::Untracked;
            return (!want.settle()).then_some(claim);
        };
        if want.update(found) {
            envelope.inspect(|envelope| lead.end(Outcome::Loaded(envelope.clone())));
            return None;
        }
        let Some(rival) = lead.rival_under(&record.bytes, self.is_first_round) else {
            claim.destination = Destination::Leased(record.bytes);
            return Some(claim);
        };
        lead.end(Outcome::Diverted(rival.clone()));
        if !want.settle() {
            self.joined.push((claim.position, rival));
        }
        None
    }
}

impl<T: 'static> Rules<T> {
    /// What the second level has for `key`, if there is one. Takes no lease.
    pub(in crate::cache) async fn look_further(&self, caller: Caller, key: Bytes) -> Found<T> {
        let marker = self.levels.mark(&key);
        let fetched = self.fetch(caller, vec![key], None).await;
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
        let fetched = (self.levels).blocking(caller, move |levels| {
            is_still_wanted.upgrade()?;
            levels.linked().map(|linked| linked.fetch(&keys, lease))
        });
        fetched.await.unwrap_or_default()
    }

    /// Decodes and counts what was fetched. If it is fresh, it is also copied and returned.
    fn copy(&self, marker: &Marker, fetched: &Fetched) -> (Found<T>, Option<Arc<Envelope>>) {
        let counters = &self.levels.counters;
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
            self.open(&header, payload, left)
        });
        if let Found::Fresh(_) | Found::Due(_) | Found::Absent = found
            && let Some(envelope) = Envelope::of(record)
        {
            counters.count(Event::RemoteHit);
            self.levels.keep(marker, &envelope, fetched.seen);
            return (found, Some(Arc::new(envelope)));
        }
        counters.count(Event::RemoteMiss);
        if let Found::Unreadable = found {
            counters.count(Event::Unreadable);
        }
        (found, None)
    }
}
