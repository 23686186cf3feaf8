//! Running a loader: getting leave to, watching how it ends, and storing what it returns.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use super::{Call, Claim, Destination, Loader, nesting};
use crate::cache::levels::Levels;
use crate::cache::levels::envelope::Envelope;
use crate::cache::levels::exchange::{Fill, untracked};
use crate::cache::levels::flights::Outcome;
use crate::cache::levels::local::Sighting;
use crate::cache::protection::breaker::Admission;
use crate::cache::protection::limiter::{Limiter, Permit};
use crate::cache::rules::Rules;
use crate::cache::stats::Event;
use crate::cache::{LoadError, Served};
use crate::sync::{Arc, thread};
use crate::{Error, Result};

/// A load that is running. Dropped by a panic it has failed; dropped by a cancellation it has not.
struct Attempt<'c, T> {
    rules: &'c Rules<T>,
    admission: Admission,
    _permit: Option<Permit<'c>>,
}

impl<T> Attempt<'_, T> {
    fn end(&self, failure: Option<&dyn Display>) {
        let levels = &self.rules.levels;
        failure.inspect(|failure| levels.counters.warn(Event::LoadFailure, failure));
        if let Some(breaker) = &self.rules.breaker
            && breaker.record(self.admission, failure.is_none(), levels.local.now())
        {
            levels
                .counters
                .warn(Event::CircuitTrip, &Error::CircuitOpen);
        }
    }
}

impl<T> Drop for Attempt<'_, T> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.end(Some(&"the loader panicked"));
        }
    }
}

impl<'c, T: 'static> Call<'c, T> {
    pub(super) async fn load<E: Display>(
        &mut self,
        claims: Vec<Claim>,
        loader: &mut impl Loader<T, E>,
    ) -> Result<(), LoadError<E>> {
        let (rules, levels) = (self.rules, &self.rules.levels);
        let positions: Vec<_> = claims.iter().map(|claim| claim.position).collect();
        let refreshes = positions.iter().filter(|&&it| self.wants[it].is_refresh());
        let refreshes = refreshes.count();
        let attempt = match self.admit(&claims, refreshes < claims.len()).await {
            Ok(attempt) => attempt,
            // Those who joined later have more time left.
            Err(error @ Error::WaitTimedOut) => {
                return self.fail(claims, Outcome::Abandoned, error.into());
            }
            Err(error) => return self.fail(claims, Outcome::Failed(error.clone()), error.into()),
        };
        // The time that its own load takes is not a call's waiting.
        self.patience = None;
        levels.counters.count(Event::Load);
        levels.counters.add(Event::Refresh, refreshes);

        let load = async { loader.load(positions).await };
        #[cfg(feature = "tracing")]
        let load = tracing::Instrument::instrument(
            load,
            tracing::debug_span!(target: "larder::cache", "load", cache = levels.counters.cache, keys = claims.len()),
        );
        let values = match nesting::as_loader(levels, self.number, load).await {
            Ok(values) => values,
            Err(error) => {
                attempt.end(Some(&error));
                drop(attempt);
                let shared = Error::LoadFailed(error.to_string().into());
                return self.fail(claims, Outcome::Failed(shared), LoadError::Source(error));
            }
        };
        attempt.end(None);
        drop(attempt);

        let mut loaded = Vec::with_capacity(claims.len());
        for (claim, value) in claims.into_iter().zip(values) {
            let envelope = rules.seal(value.as_ref(), rules.times.ttl);
            let envelope =
                envelope.inspect_err(|it| claim.lead.end(Outcome::Failed(it.clone())))?;
            self.wants[claim.position].answer = Some(Served::Fresh(value));
            loaded.push((claim, envelope));
        }
        let offline_ttl = rules.times.offline_ttl;
        let store = move |levels: &Arc<Levels>| store(levels, loaded, offline_ttl);
        match levels.linked() {
            Some(_) => levels.blocking(self.caller, store).await,
            None => store(levels),
        }
        Ok(())
    }

    async fn admit(&mut self, claims: &[Claim], may_wait: bool) -> Result<Attempt<'c, T>> {
        let (rules, levels) = (&**self.rules, &self.rules.levels);
        let is_open = || (rules.breaker.as_ref()).is_some_and(|it| it.is_open(levels.local.now()));
        // A loader that needs another key lends its permit, since it may hold the last.
        let limiter = rules.limiter.as_ref();
        let permit = match limiter.filter(|_| !nesting::is_inside_cache(levels) && !is_open()) {
            None => None,
            Some(limiter) => match limiter.try_acquire() {
                Some(permit) => Some(permit),
                None if !may_wait => return Err(Error::WaitTimedOut),
                None => {
                    let (patience, turn) = (self.patience()?, turn_or_loan(limiter, claims));
                    levels.counters.count(Event::Throttled);
                    let permit = patience.wait(turn).await.ok_or(Error::WaitTimedOut);
                    permit.inspect_err(|error| levels.counters.warn(Event::Timeout, error))?
                }
            },
        };
        let admission = match &rules.breaker {
            Some(breaker) => (breaker.admit(levels.local.now()))
                .inspect_err(|_| levels.counters.count(Event::Rejected))?,
            None => Admission::Ordinary,
        };
        Ok(Attempt {
            rules,
            admission,
            _permit: permit,
        })
    }

    /// Ends the claims' flights with `outcome`. Returns `error` unless each key can do without.
    fn fail<E>(
        &mut self,
        claims: Vec<Claim>,
        outcome: Outcome,
        error: LoadError<E>,
    ) -> Result<(), LoadError<E>> {
        claims.iter().for_each(|it| it.lead.end(outcome.clone()));
        let all_answered = claims.iter().all(|claim| self.make_do(claim.position));
        all_answered.then_some(()).ok_or(error)
    }
}

/// A permit, or `None` once a loader waits for one of the claims: it may never give its own back
/// otherwise.
fn turn_or_loan<'l>(
    limiter: &'l Limiter,
    claims: &[Claim],
) -> impl Future<Output = Option<Permit<'l>>> + Unpin {
    let mut turn = limiter.line_up();
    let mut loans = Vec::from_iter(claims.iter().map(|it| it.lead.flight.loan.kept()));
    poll_fn(move |context| {
        match (loans.iter_mut()).any(|loan| Pin::new(loan).poll(context).is_ready()) {
            true => Poll::Ready(None),
            false => Pin::new(&mut turn).poll(context).map(Some),
        }
    })
}

/// Flights end only once their values are stored, so that nobody in between finds neither.
fn store(levels: &Arc<Levels>, loaded: Vec<(Claim, Envelope)>, offline_ttl: Duration) {
    let (mut fills, time) = (Vec::new(), levels.local.now());
    for (claim, envelope) in &loaded {
        let (marker, seen) = (&claim.lead.marker, Sighting { time, ..claim.seen });
        let is_wanted = match &claim.destination {
            Destination::Local => levels.keep(marker, envelope, seen),
            Destination::Untracked => {
                levels.keep(marker, &untracked(envelope.clone(), offline_ttl), seen)
            }
            Destination::Leased(lease) => {
                let key = marker.key();
                fills.push(Fill {
                    key,
                    lease,
                    envelope,
                    seen,
                });
                true
            }
        };
        if !is_wanted {
            levels.counters.count(Event::Discarded);
        }
    }
    levels.linked().inspect(|linked| linked.fill(&fills));
    for (claim, envelope) in loaded {
        claim.lead.end(Outcome::Loaded(Arc::new(envelope)));
    }
}
