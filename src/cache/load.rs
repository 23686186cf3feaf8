//! A miss, from top to bottom. [`Call::load`] has its steps, and they follow in that order.
//!
//! It is written once, as `async` functions. For a thread, each wait inside them blocks instead of
//! yielding, so [`at_once`] finishes them with one poll and no executor.

use std::collections::HashMap;
use std::fmt::Display;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::{mem, ptr, slice};

use super::flights::{CallId, Flight, Marker, Outcome};
use super::handle::Inner;
use super::protection::breaker::Admission;
use super::protection::limiter::Permit;
use super::second_level::Lease;
use super::stats::Event;
use super::values::Found;
use super::{LoadError, Served, nesting};
use crate::engine::Millis;
use crate::sync::{Arc, Caller, OnDrop, Timeout, thread};
use crate::{Error, Result};

/// One read that the keyspace could not simply answer.
pub(super) struct Call<'c, T> {
    pub(super) cache: &'c Arc<Inner<T>>,
    pub(super) caller: Caller,
    on_failure: OnFailure,
    /// Whether it has waited for a load that came to nothing.
    pub(super) is_retry: bool,
    /// Begins with the first wait.
    timeout: Option<Timeout>,
}

/// What a call does when the source cannot be asked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    Fail,
    /// Serve a stale value or the fallback, if there is one.
    Degrade,
}

/// One key of a call.
pub(super) struct Miss<'c, T> {
    pub(super) key: &'c [u8],
    pub(super) found: Found<T>,
    pub(super) next: Next<'c, T>,
    /// What the second level held before the load.
    pub(super) lease: Option<Lease>,
}

/// What is to be done next about a [`Miss`].
pub(super) enum Next<'c, T> {
    Claim,
    Load(Marker<'c>),
    Wait(Arc<Flight>),
    Serve(Served<T>),
}

impl<'c, T: 'static> Call<'c, T> {
    pub(super) fn new(cache: &'c Arc<Inner<T>>, caller: Caller, on_failure: OnFailure) -> Self {
        Self {
            cache,
            caller,
            on_failure,
            is_retry: false,
            timeout: None,
        }
    }

    /// Answers one key. It goes round again only if the load that it waited for was given up.
    pub(super) async fn load<E: Display, F: Future<Output = Result<Option<T>, E>>>(
        &mut self,
        mut miss: Miss<'c, T>,
        loader: impl FnOnce() -> F,
    ) -> Result<Served<T>, LoadError<E>> {
        loop {
            self.claim(&mut miss)?;
            if self.cache.shared.link.is_some() {
                Box::pin(self.ask_second_level(slice::from_mut(&mut miss))).await;
            }
            match miss.next {
                Next::Wait(_) => Box::pin(self.wait(&mut miss)).await?,
                _ => break,
            }
        }
        if miss.is_to_load() {
            self.load_claimed(&mut miss, loader).await?;
        }
        Ok(miss.into_served())
    }

    pub(super) async fn load_claimed<E: Display, F: Future<Output = Result<Option<T>, E>>>(
        &mut self,
        miss: &mut Miss<'c, T>,
        loader: impl FnOnce() -> F,
    ) -> Result<(), LoadError<E>> {
        let misses = slice::from_mut(miss);
        if let Some(value) = self.run_loader(misses, loader).await? {
            self.store(misses, [value]).await?;
        }
        Ok(())
    }

    /// Answers many keys by the same steps. `loader` gets the positions of those to load, and
    /// returns their values in that order.
    ///
    /// It loads its own keys before it waits for others, so two batches never wait for each other.
    pub(super) async fn load_many<E: Display, F: Future<Output = Result<Vec<Option<T>>, E>>>(
        &mut self,
        mut misses: Vec<Miss<'c, T>>,
        mut loader: impl FnMut(Vec<usize>) -> F,
    ) -> Result<Vec<Served<T>>, LoadError<E>> {
        while misses.iter().any(|miss| !miss.is_answered()) {
            self.claim_each(&mut misses)?;
            if self.cache.shared.link.is_some() {
                self.ask_second_level(&mut misses).await;
            }
            let own = Vec::from_iter((0..misses.len()).filter(|&at| misses[at].is_to_load()));
            if !own.is_empty()
                && let Some(values) = self.run_loader(&mut misses, || loader(own)).await?
            {
                self.store(&mut misses, values).await?;
            }
            for miss in &mut misses {
                self.wait(miss).await?;
            }
        }
        Ok(misses.into_iter().map(Miss::into_served).collect())
    }

    /// Decides whether this call loads the key, waits for another's load, or has no need to.
    fn claim(&self, miss: &mut Miss<'c, T>) -> Result<()> {
        let (cache, key) = (self.cache, miss.key);
        if miss.is_answered() || self.is_retry && miss.update(cache.find(key)?) {
            return Ok(());
        }
        if !miss.is_refresh() || cache.refresh_elsewhere(key) {
            if miss.serve_if_fresh() {
                return Ok(());
            }
            if cache.filter.as_ref().is_some_and(|it| !it.may_contain(key)) {
                cache.shared.counters.count(Event::Filtered);
                miss.next = Next::Serve(Served::Fresh(None));
                return Ok(());
            }
        }
        self.lead_or_join(miss)
    }

    pub(super) fn lead_or_join(&self, miss: &mut Miss<'c, T>) -> Result<()> {
        match self.cache.shared.flights.lead(miss.key, self.id()) {
            Ok(marker) => {
                miss.next = Next::Load(marker);
                // Another load may have ended between the first look and the claim.
                miss.update(self.cache.find(miss.key)?);
            }
            Err(_) if miss.serve_if_fresh() => {}
            Err(flight) => miss.next = Next::Wait(flight),
        }
        Ok(())
    }

    /// A key that a batch names again waits for the load of its first mention.
    fn claim_each(&self, misses: &mut [Miss<'c, T>]) -> Result<()> {
        let mut claimed = HashMap::<_, usize>::new();
        for at in 0..misses.len() {
            match claimed.get(misses[at].key).map(|&it| &misses[it].next) {
                Some(Next::Load(marker)) if !misses[at].is_answered() => {
                    misses[at].next = Next::Wait(marker.flight());
                }
                _ => self.claim(&mut misses[at])?,
            }
            if misses[at].is_to_load() {
                claimed.insert(misses[at].key, at);
            }
        }
        Ok(())
    }

    /// Waits for another's load, if the key has one. If that has nothing to offer, the key is to
    /// be claimed again.
    async fn wait(&mut self, miss: &mut Miss<'c, T>) -> Result<()> {
        let Next::Wait(flight) = &miss.next else {
            return Ok(());
        };
        let (mut flight, shared) = (flight.clone(), &self.cache.shared);
        (miss.next, self.is_retry) = (Next::Claim, true);
        if flight.leader != self.id() {
            self.begin_timeout()?;
            shared.counters.count(Event::Joined);
        }
        let failure = loop {
            match flight.outcome.get() {
                // It is as good as this call's own load, however briefly it is to be kept.
                Some(Outcome::Loaded(it)) => {
                    miss.update(self.cache.decode(&it.header, &it.payload, Millis::MAX));
                    return Ok(());
                }
                Some(Outcome::Abandoned) => return Ok(()),
                Some(Outcome::Failed(failure)) => break failure,
                Some(Outcome::Diverted(other)) => flight = other,
                None if nesting::is_inside_call(flight.leader) => return Err(Error::RecursiveLoad),
                None => {
                    if nesting::is_inside_cache(shared) {
                        flight.needed_by_loader.set(());
                    }
                    if let Err(error) = self.in_time(flight.outcome.wait()).await {
                        break error;
                    }
                }
            }
        };
        self.degrade(miss).then_some(()).ok_or(failure)
    }

    /// Runs the loader of the keys that this call has claimed. Returns `None` if the source could
    /// not be asked and each of them was answered without it.
    async fn run_loader<V, E: Display, F: Future<Output = Result<V, E>>>(
        &mut self,
        misses: &mut [Miss<'c, T>],
        loader: impl FnOnce() -> F,
    ) -> Result<Option<V>, LoadError<E>> {
        let (cache, counters) = (&**self.cache, &self.cache.shared.counters);
        let claimed = || misses.iter().filter(|miss| miss.is_to_load());
        let (keys, refreshes) = (
            claimed().count(),
            claimed().filter(|it| it.is_refresh()).count(),
        );
        let (permit, admission) = match self.admit(misses, refreshes < keys).await {
            Ok(admitted) => admitted,
            // Those who joined later have more time left.
            Err(error @ Error::WaitTimedOut) => {
                return self.fail(misses, Outcome::Abandoned, error.into());
            }
            Err(error) => return self.fail(misses, Outcome::Failed(error.clone()), error.into()),
        };
        // The time that its own load takes is not a call's waiting.
        self.timeout = None;
        counters.count(Event::Load);
        counters.add(Event::Refresh, refreshes);

        // A load that is dropped by a panic has failed, and one that is cancelled has not.
        let on_panic = OnDrop(|| {
            if thread::panicking() {
                cache.record_load(admission, Some(&"the loader panicked"));
            }
        });
        let load = async { loader().await };
        #[cfg(feature = "tracing")]
        let load = tracing::Instrument::instrument(
            load,
            tracing::debug_span!(target: "larder::cache", "load", cache = counters.cache, keys),
        );
        let loaded = nesting::as_loader(&cache.shared, self.id(), load).await;
        mem::forget(on_panic);
        cache.record_load(admission, loaded.as_ref().err().map(|it| it as _));
        drop(permit);

        loaded.map(Some).or_else(|error| {
            let shared = Error::LoadFailed(error.to_string().into());
            self.fail(misses, Outcome::Failed(shared), LoadError::Source(error))
        })
    }

    /// Gets past the bound on concurrent loads and the circuit breaker.
    async fn admit(
        &mut self,
        misses: &mut [Miss<'c, T>],
        may_wait: bool,
    ) -> Result<(Option<Permit<'c>>, Admission)> {
        let (cache, shared) = (&**self.cache, &self.cache.shared);
        // A loader that needs another key lends its permit, since it may hold the last.
        let needs_permit = |_: &_| !nesting::is_inside_cache(shared) && !cache.is_circuit_open();
        let mut permit = (cache.limiter.as_ref().filter(needs_permit)).map(|it| it.request());
        if let Some(requested) = permit.as_ref().filter(|it| !it.is_granted()) {
            if !may_wait {
                return Err(Error::WaitTimedOut);
            }
            let flights = misses.iter().filter_map(Miss::marker).map(Marker::flight);
            let turn = turn_or_loan(requested, flights.collect());
            self.begin_timeout()?;
            shared.counters.count(Event::Throttled);
            Box::pin(self.in_time(turn)).await?;
            permit = permit.filter(Permit::is_granted);
        }
        let admission = match &cache.breaker {
            Some(breaker) => (breaker.admit(shared.now()))
                .inspect_err(|_| shared.counters.count(Event::Rejected))?,
            None => Admission::Ordinary,
        };
        Ok((permit, admission))
    }

    /// Stores the values of the claimed keys. Their loads end only then, so that nobody in between
    /// finds neither a value nor a load.
    async fn store(
        &mut self,
        misses: &mut [Miss<'c, T>],
        values: impl IntoIterator<Item = Option<T>>,
    ) -> Result<()> {
        let (cache, shared) = (self.cache, &self.cache.shared);
        let mut to_share = Vec::new();
        for (miss, value) in misses.iter_mut().filter(|it| it.is_to_load()).zip(values) {
            let envelope = cache.encode(miss.key, value.as_ref(), cache.settings.ttl);
            let envelope = envelope.inspect_err(|it| miss.end(|| Outcome::Failed(it.clone())))?;
            let marker = miss.proceed(Next::Serve(Served::Fresh(value)));
            let marker = marker.expect("the key was claimed");
            match miss.lease.take() {
                Some(lease) => to_share.push((marker, lease, Arc::new(envelope))),
                None => {
                    if !shared.keep(&marker, &envelope, None) {
                        shared.counters.count(Event::Discarded);
                    }
                    marker.end(|| Outcome::Loaded(Arc::new(envelope)));
                }
            }
        }
        if !to_share.is_empty() {
            Box::pin(self.store_in_second_level(to_share)).await;
        }
        Ok(())
    }

    /// Ends this call's loads with `outcome`. Returns `error` unless each key can do without.
    fn fail<V, E>(
        &self,
        misses: &mut [Miss<'c, T>],
        outcome: Outcome,
        error: LoadError<E>,
    ) -> Result<Option<V>, LoadError<E>> {
        let mut failed = Vec::from_iter(misses.iter_mut().filter(|miss| miss.is_to_load()));
        failed.iter_mut().for_each(|it| it.end(|| outcome.clone()));
        let all_answered = failed.into_iter().all(|miss| self.degrade(miss));
        all_answered.then_some(None).ok_or(error)
    }

    /// Answers without the source, and returns whether that was possible.
    fn degrade(&self, miss: &mut Miss<'c, T>) -> bool {
        if miss.serve_if_fresh() || self.on_failure == OnFailure::Fail {
            return miss.is_answered();
        }
        let fallback = || self.cache.fallback.as_ref()?(&miss.key.into());
        let (served, event) = match mem::replace(&mut miss.found, Found::Nothing) {
            Found::Stale(value) => (Served::Stale(value), Event::StaleServed),
            _ => match fallback() {
                Some(value) => (Served::Fallback(value), Event::FallbackServed),
                None => return false,
            },
        };
        self.cache.shared.counters.count(event);
        miss.next = Next::Serve(served);
        true
    }

    /// The output of `future`, unless the call has waited for `wait_timeout` in all.
    pub(super) async fn in_time<F: Future>(&mut self, future: F) -> Result<F::Output> {
        let (caller, counters) = (self.caller, &self.cache.shared.counters);
        let output = match (self.begin_timeout()?, caller) {
            (timeout, Caller::Task) => timeout.wait(future).await,
            (timeout, Caller::Thread) => timeout.block_on(future),
        };
        (output.ok_or(Error::WaitTimedOut)).inspect_err(|it| counters.warn(Event::Timeout, it))
    }

    fn begin_timeout(&mut self) -> Result<&Timeout> {
        let begin = || (self.cache.shared.engine()).timeout(self.cache.settings.wait_timeout);
        let timeout = self.timeout.take().map_or_else(begin, Ok)?;
        Ok(self.timeout.insert(timeout))
    }

    /// A call is borrowed, and so stays in its place, for as long as it leads a load.
    fn id(&self) -> CallId {
        ptr::from_ref(self).addr()
    }
}

impl<'c, T> Miss<'c, T> {
    pub(super) fn new(key: &'c [u8], found: Found<T>) -> Self {
        Self {
            key,
            found,
            next: Next::Claim,
            lease: None,
        }
    }

    pub(super) fn marker(&self) -> Option<&Marker<'c>> {
        match &self.next {
            Next::Load(marker) => Some(marker),
            _ => None,
        }
    }

    pub(super) fn is_to_load(&self) -> bool {
        self.marker().is_some()
    }

    fn is_answered(&self) -> bool {
        matches!(self.next, Next::Serve(_))
    }

    fn is_refresh(&self) -> bool {
        matches!(self.found, Found::Due(_))
    }

    /// Goes on to `next`, and returns the marker if the key was claimed.
    pub(super) fn proceed(&mut self, next: Next<'c, T>) -> Option<Marker<'c>> {
        match mem::replace(&mut self.next, next) {
            Next::Load(marker) => Some(marker),
            _ => None,
        }
    }

    /// Ends the key's load, which leaves the key unanswered.
    pub(super) fn end(&mut self, outcome: impl FnOnce() -> Outcome) {
        if let Some(marker) = self.proceed(Next::Claim) {
            marker.end(outcome);
        }
    }

    /// Answers with what was found, if that is still fresh. Returns whether it did.
    pub(super) fn serve_if_fresh(&mut self) -> bool {
        match mem::replace(&mut self.found, Found::Nothing) {
            Found::Fresh(it) | Found::Due(it) => self.next = Next::Serve(Served::Fresh(Some(it))),
            Found::Absent => self.next = Next::Serve(Served::Fresh(None)),
            other => self.found = other,
        }
        self.is_answered()
    }

    /// Whether a newer look at the key saves loading it. A value that was due and still is does not.
    pub(super) fn is_answered_by(&self, found: &Found<T>) -> bool {
        match found {
            Found::Fresh(_) | Found::Absent => true,
            Found::Due(_) => !self.is_refresh(),
            _ => false,
        }
    }

    /// Takes note of a newer look at the key, and returns whether that answered it.
    pub(super) fn update(&mut self, found: Found<T>) -> bool {
        let is_answer = self.is_answered_by(&found);
        self.found = found;
        is_answer && self.serve_if_fresh()
    }

    fn into_served(self) -> Served<T> {
        match self.next {
            Next::Serve(served) => served,
            _ => unreachable!("a call ends only once each key is answered"),
        }
    }
}

impl<T> Inner<T> {
    pub(super) fn is_circuit_open(&self) -> bool {
        (self.breaker.as_ref()).is_some_and(|it| it.is_open(self.shared.now()))
    }

    fn record_load(&self, admission: Admission, failure: Option<&dyn Display>) {
        let counters = &self.shared.counters;
        failure.inspect(|failure| counters.warn(Event::LoadFailure, failure));
        if let Some(breaker) = &self.breaker
            && breaker.record(admission, failure.is_none(), self.shared.now())
        {
            counters.warn(Event::CircuitTrip, &Error::CircuitOpen);
        }
    }
}

/// Waits for the permit, or until a loader waits for one of `flights`: that loader may never give
/// its own permit back otherwise.
async fn turn_or_loan(permit: &Permit<'_>, flights: Vec<Arc<Flight>>) {
    let loans = flights.iter().map(|flight| &flight.needed_by_loader);
    let mut waits = Vec::from_iter(loans.chain(permit.grant()).map(|it| it.wait()));
    poll_fn(|context| {
        let is_ready = (waits.iter_mut()).any(|it| Pin::new(it).poll(context).is_ready());
        if is_ready {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
}

/// The result of a future that was made for a [`Caller::Thread`].
#[inline]
pub(super) fn at_once<F: Future>(future: F) -> F::Output {
    match poll_once(future) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a thread blocks instead of yielding"),
    }
}

#[inline]
pub(super) fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}
