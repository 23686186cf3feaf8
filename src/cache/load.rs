//! A miss, from top to bottom. [`Call::load`] has its steps, and they follow in that order.
//!
//! It is written once, as `async` functions. For a thread, each wait inside them blocks instead of
//! yielding, so [`at_once`] finishes them with one poll and no executor. A thread's miss that has
//! nothing to wait for takes the same steps in [`Call::load_now`], without a future.

use std::collections::HashMap;
use std::fmt::Display;
use std::future::{poll_fn, ready};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{mem, ptr, slice};

use super::flights::{CallId, Flight, Leader, Marker, Outcome};
use super::handle::Inner;
use super::protection::breaker::{Admission, Breaker};
use super::protection::limiter::{Limiter, Permit};
use super::second_level::Lease;
use super::stats::Event;
use super::store::{Condition, millis};
use super::tags::TagVersions;
use super::values::Found;
use super::{LoadError, LoaderError, Served, SharedError, nesting};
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
    /// The loader cannot fail, and its value is served even if it does not encode.
    Ignore,
    /// It is a refresh in the background. Those who wait for it go on to their own loaders.
    GiveUp,
}

/// One key of a call.
pub(super) struct Miss<'c, T> {
    pub(super) key: &'c [u8],
    pub(super) found: Found<T>,
    pub(super) next: Next<'c, T>,
    /// From before the claim.
    tags: TagVersions,
    /// What the second level held before the load.
    pub(super) lease: Option<Lease>,
}

/// What is to be done next about a [`Miss`].
#[cfg_attr(shuttle, allow(clippy::large_enum_variant))]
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

    /// [`load`](Self::load), for a thread. Most misses only claim their key, load it and store it.
    #[inline(always)]
    pub(super) fn load_now<E: LoaderError<M>, M>(
        &mut self,
        key: &'c [u8],
        mut found: Found<T>,
        loader: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Served<T>, LoadError<E>> {
        let cache = &**self.cache;
        if matches!(found, Found::Nothing)
            && cache.loads_directly()
            && let Ok(marker) = &cache.shared.flights.lead(key, self.as_leader(0))
        {
            // Another load may have ended between the first look and the claim.
            found = cache.find(key)?;
            if let Found::Nothing = found {
                let _inside = nesting::enter(&cache.shared, self.id());
                let end_load = cache.begin_load(Admission::Ordinary, &[]);
                #[cfg(feature = "tracing")]
                let loader = || cache.load_span(1).in_scope(loader);
                let loaded = loader();
                end_load(loaded.as_ref().err().map(|it| it as _));
                return match loaded {
                    Ok(value) => {
                        self.store_locally(marker, value.as_ref(), TagVersions::default())?;
                        Ok(Served::Fresh(value))
                    }
                    Err(error) => self.fail_now(marker, error),
                };
            }
        }
        self.load_in_steps(key, found, loader)
    }

    #[inline(never)]
    fn load_in_steps<E: LoaderError<M>, M>(
        &mut self,
        key: &'c [u8],
        found: Found<T>,
        loader: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Served<T>, LoadError<E>> {
        at_once(self.load(Miss::new(key, found), || ready(loader())))
    }

    /// Answers one key. It goes round again only if the load that it waited for was given up.
    pub(super) async fn load<E: LoaderError<M>, M, F: Future<Output = Result<Option<T>, E>>>(
        &mut self,
        mut miss: Miss<'c, T>,
        loader: impl FnOnce() -> F,
    ) -> Result<Served<T>, LoadError<E>> {
        let misses = slice::from_mut(&mut miss);
        if self.has_soft_timeout() {
            Box::pin(self.revalidate(misses)).await?;
        }
        loop {
            if self.cache.tags.is_some() {
                Box::pin(self.note_tags(misses)).await?;
            }
            self.claim(&mut misses[0])?;
            if self.cache.shared.link.is_some() {
                Box::pin(self.ask_second_level(misses, true)).await;
            }
            match misses[0].next {
                Next::Wait(_) => Box::pin(self.wait(&mut misses[0]))
                    .await
                    .map_err(LoadError::of_leader)?,
                _ => break,
            }
        }
        if misses[0].is_to_load()
            && let Some(value) = self.run_loader(misses, loader).await?
        {
            self.store(misses, [value]).await?;
        }
        Ok(miss.into_served())
    }

    /// Answers many keys by the same steps. `loader` gets the positions of those to load, and
    /// returns their values in that order.
    ///
    /// It holds no claim while it waits, so two batches never wait for each other. It loads its own
    /// keys first, unless `loads_once`: then it could not take over a load that is given up.
    pub(super) async fn load_many<
        E: LoaderError<M>,
        M,
        F: Future<Output = Result<Vec<Option<T>>, E>>,
    >(
        &mut self,
        mut misses: Vec<Miss<'c, T>>,
        mut loader: impl FnMut(Vec<usize>) -> F,
        loads_once: bool,
    ) -> Result<Vec<Served<T>>, LoadError<E>> {
        if self.has_soft_timeout() {
            self.revalidate(&mut misses).await?;
        }
        let mut has_loaded = false;
        while misses.iter().any(|miss| !miss.is_answered()) {
            if has_loaded && loads_once {
                let reason = "the codec cannot read what it wrote for a key that the batch repeats";
                return Err(Error::Encoding(reason.into()).into());
            }
            self.note_tags(&mut misses).await?;
            self.claim_each(&mut misses)?;
            self.release_claims_if(loads_once, &mut misses);
            if self.cache.shared.link.is_some() {
                self.ask_second_level(&mut misses, loads_once).await;
                self.release_claims_if(loads_once, &mut misses);
            }
            let own = Vec::from_iter((0..misses.len()).filter(|&at| misses[at].is_to_load()));
            has_loaded |= !own.is_empty();
            if !own.is_empty()
                && let Some(values) = self.run_loader(&mut misses, || loader(own)).await?
            {
                self.store(&mut misses, values).await?;
            }
            for miss in &mut misses {
                self.wait(miss).await.map_err(LoadError::of_leader)?;
            }
        }
        Ok(misses.into_iter().map(Miss::into_served).collect())
    }

    fn has_soft_timeout(&self) -> bool {
        self.on_failure == OnFailure::Degrade && self.cache.settings.soft_timeout.is_some()
    }

    /// Leaves the keys that have stale values to the refresher, which outlives this call. Serves
    /// those values unless fresh ones come within the soft timeout.
    async fn revalidate(&mut self, misses: &mut [Miss<'c, T>]) -> Result<()> {
        let cache = self.cache;
        let stale = misses
            .iter_mut()
            .filter(|it| matches!(it.found, Found::Stale(_)) && !cache.is_refresher_stuck(it.key));
        let refreshes = Vec::from_iter(stale.map(|miss| (cache.start_refresh(miss.key), miss)));
        for (refresh, miss) in refreshes {
            if let Some((since, done)) = refresh {
                let soft_timeout = cache.settings.soft_timeout.map_or(0, millis);
                let left = soft_timeout.saturating_sub(cache.uptime() - since).max(0);
                let timeout =
                    (cache.shared.engine()).timeout(Duration::from_millis(left as u64))?;
                wait_out(&timeout, self.caller, done.wait()).await;
            }
            if !miss.update(cache.find(miss.key)?) && matches!(miss.found, Found::Stale(_)) {
                self.degrade(miss);
            }
        }
        Ok(())
    }

    async fn note_tags(&mut self, misses: &mut [Miss<'c, T>]) -> Result<()> {
        for miss in misses.iter_mut().filter(|miss| !miss.is_answered()) {
            miss.tags = self.cache.tag_versions(self.caller, miss.key).await?;
        }
        Ok(())
    }

    /// Decides whether this call loads the key, waits for another's load, or has no need to.
    fn claim(&self, miss: &mut Miss<'c, T>) -> Result<()> {
        let (cache, key) = (self.cache, miss.key);
        if miss.is_answered() || self.is_retry && miss.update(cache.find(key)?) {
            return Ok(());
        }
        let refreshes_here = self.on_failure == OnFailure::GiveUp
            || miss.is_refresh() && !cache.refresh_elsewhere(key);
        if !refreshes_here {
            if miss.serve_if_fresh() {
                return Ok(());
            }
            if cache.filter.as_ref().is_some_and(|it| !it.may_contain(key)) {
                cache.shared.counters.count(Event::Filtered);
                miss.next = Next::Serve(Served::Fresh(None));
                return Ok(());
            }
        }
        match (cache.shared.flights).lead(key, self.as_leader(miss.tags.digest())) {
            Ok(marker) => {
                miss.next = Next::Load(marker);
                // Another load may have ended between the first look and the claim.
                miss.update(cache.find(key)?);
            }
            Err(_) if miss.serve_if_fresh() => {}
            Err(flight) => miss.next = Next::Wait(flight),
        }
        Ok(())
    }

    #[inline(always)]
    fn as_leader(&self, tags: u64) -> Leader {
        let began = self.cache.uptime();
        Leader {
            call: self.id(),
            began,
            overdue: began.saturating_add(self.cache.wait_timeout),
            tags,
        }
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

    /// Gives up this call's claims if it has others' loads to wait for first.
    fn release_claims_if(&self, loads_once: bool, misses: &mut [Miss<'c, T>]) {
        let waits = |it: &Miss<T>| matches!(&it.next, Next::Wait(it) if it.leader != self.id());
        if loads_once && misses.iter().any(waits) {
            for miss in misses.iter_mut().filter(|miss| miss.is_to_load()) {
                miss.end(|| Outcome::Abandoned);
                miss.lease = None;
            }
        }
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
                Some(loaded @ (Outcome::Loaded(_) | Outcome::Live(_))) => {
                    miss.found = self.cache.receive(miss.key, &loaded);
                    miss.serve_if_fresh();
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
    async fn run_loader<V, E: LoaderError<M>, M, F: Future<Output = Result<V, E>>>(
        &mut self,
        misses: &mut [Miss<'c, T>],
        loader: impl FnOnce() -> F,
    ) -> Result<Option<V>, LoadError<E>> {
        let cache = &**self.cache;
        let (mut keys, mut refreshes) = (0, Vec::new());
        for miss in misses.iter().filter(|miss| miss.is_to_load()) {
            keys += 1;
            if miss.is_refresh() || self.on_failure == OnFailure::GiveUp {
                refreshes.push(miss.key);
            }
        }
        let only_refreshes = refreshes.len() == keys;
        let permit = match &cache.limiter {
            Some(limiter) => Box::pin(self.acquire_permit(limiter, misses, !only_refreshes)).await,
            None => Ok(None),
        };
        let is_repeat = only_refreshes && cache.have_all_failed(&refreshes);
        let (permit, admission) = match permit.and_then(|it| Ok((it, cache.admit(is_repeat)?))) {
            Ok(admitted) => admitted,
            Err(error) => return self.fail(misses, error.into()),
        };
        // The time that its own load takes is not a call's waiting.
        self.timeout = None;
        let end_load = cache.begin_load(admission, &refreshes);
        let load = async { loader().await };
        #[cfg(feature = "tracing")]
        let load = tracing::Instrument::instrument(load, cache.load_span(keys));
        let loaded = nesting::as_loader(&cache.shared, self.id(), load).await;
        end_load(loaded.as_ref().err().map(|it| it as _));
        drop(permit);
        (loaded.map(Some)).or_else(|it| self.fail(misses, LoadError::Source(SharedError::new(it))))
    }

    /// Gets past the bound on concurrent loads.
    async fn acquire_permit(
        &mut self,
        limiter: &'c Limiter,
        misses: &mut [Miss<'c, T>],
        may_wait: bool,
    ) -> Result<Option<Permit<'c>>> {
        // A loader that needs another key lends its permit, since it may hold the last. So does a
        // load that hangs, to the one that replaces it.
        if nesting::is_inside_cache(&self.cache.shared)
            || misses
                .iter()
                .filter_map(Miss::marker)
                .any(|it| it.is_replacement)
            || self.cache.is_circuit_open()
        {
            return Ok(None);
        }
        let permit = limiter.request();
        if !permit.is_granted() {
            if !may_wait {
                return Err(Error::WaitTimedOut);
            }
            let flights = misses.iter().filter_map(Miss::marker).map(Marker::flight);
            let turn = wait_for_permit(&permit, flights.collect());
            self.begin_timeout()?;
            self.cache.shared.counters.count(Event::Throttled);
            self.in_time(turn).await?;
        }
        Ok(Some(permit).filter(Permit::is_granted))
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
            // Storing runs users' code too: `Clone`, `Drop`, the weigher and the listener.
            let _inside = nesting::enter(shared, self.id());
            let tags = mem::take(&mut miss.tags);
            let marker = miss.proceed(Next::Claim).expect("the key was claimed");
            match miss.lease.take() {
                None => self.store_locally(&marker, value.as_ref(), tags)?,
                Some(lease) => match cache.envelope(miss.key, value.as_ref(), tags, None) {
                    Ok(envelope) => to_share.push((marker, lease, Arc::new(envelope))),
                    Err(error) => self.fail_to_encode(&marker, error)?,
                },
            }
            miss.next = Next::Serve(Served::Fresh(value));
        }
        if !to_share.is_empty() {
            Box::pin(self.store_in_second_level(to_share)).await;
        }
        Ok(())
    }

    #[inline(always)]
    fn store_locally(&self, marker: &Marker, value: Option<&T>, tags: TagVersions) -> Result<()> {
        let (cache, key) = (&**self.cache, marker.key);
        let envelope = cache.envelope(key, value, tags, None);
        let envelope = match &envelope {
            Ok(envelope) => envelope,
            Err(error) => return self.fail_to_encode(marker, error.clone()),
        };
        let put = || cache.put(key, value, envelope, None, Condition::Unchanged(marker));
        if !cache.shared.keep_with(put) {
            cache.shared.counters.count(Event::Discarded);
        }
        marker.end(|| cache.outcome(value, envelope));
        Ok(())
    }

    #[cold]
    fn fail_to_encode(&self, marker: &Marker, error: Error) -> Result<()> {
        marker.end(|| Outcome::Failed(error.clone()));
        (self.on_failure == OnFailure::Ignore)
            .then_some(())
            .ok_or(error)
    }

    /// Ends this call's loads. Returns `error` unless each key can do without.
    #[cold]
    fn fail<V, E: LoaderError<M>, M>(
        &self,
        misses: &mut [Miss<'c, T>],
        error: LoadError<E>,
    ) -> Result<Option<V>, LoadError<E>> {
        let outcome = || match &error {
            // Those who joined later have more time left.
            LoadError::Cache(Error::WaitTimedOut) => Outcome::Abandoned,
            _ if self.on_failure == OnFailure::GiveUp => Outcome::Abandoned,
            error => Outcome::Failed(error.clone().into()),
        };
        let mut failed = Vec::from_iter(misses.iter_mut().filter(|miss| miss.is_to_load()));
        failed.iter_mut().for_each(|it| it.end(outcome));
        let all_answered = failed.into_iter().all(|miss| self.degrade(miss));
        all_answered.then_some(None).ok_or(error)
    }

    #[cold]
    fn fail_now<E: LoaderError<M>, M>(
        &self,
        marker: &Marker<'c>,
        error: E,
    ) -> Result<Served<T>, LoadError<E>> {
        let error = LoadError::Source(SharedError::new(error));
        marker.end(|| Outcome::Failed(error.clone().into()));
        let mut miss = Miss::new(marker.key, Found::Nothing);
        if !self.degrade(&mut miss) {
            return Err(error);
        }
        Ok(miss.into_served())
    }

    /// Answers without the source, and returns whether that was possible.
    fn degrade(&self, miss: &mut Miss<'c, T>) -> bool {
        if miss.serve_if_fresh() || self.on_failure != OnFailure::Degrade {
            return miss.is_answered();
        }
        let fallback = || self.cache.fallback.as_ref()?(miss.key);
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
        let output = wait_out(self.begin_timeout()?, caller, future).await;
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
            tags: TagVersions::default(),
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
    #[inline(always)]
    pub(super) fn uptime(&self) -> Millis {
        self.shared.engine().uptime()
    }

    pub(super) fn is_circuit_open(&self) -> bool {
        (self.breaker.as_ref()).is_some_and(|it| it.is_open(self.uptime()))
    }

    #[inline]
    fn admit(&self, is_repeat: bool) -> Result<Admission> {
        let admit = |breaker: &Breaker| breaker.admit(self.uptime(), is_repeat);
        (self.breaker.as_ref().map_or(Ok(Admission::Ordinary), admit))
            .inspect_err(|_| self.shared.counters.count(Event::Rejected))
    }

    /// Whether nothing stands between a miss and its loader, but another load of the key.
    #[inline(always)]
    fn loads_directly(&self) -> bool {
        self.tags.is_none()
            && self.filter.is_none()
            && self.shared.link.is_none()
            && self.limiter.is_none()
            && self.breaker.is_none()
    }

    /// Counts a load, and returns what to call with its failure, if any, when it ends. A load that is
    /// dropped by a panic has failed, and one that is cancelled has not.
    #[inline(always)]
    fn begin_load(
        &self,
        admission: Admission,
        refreshes: &[&[u8]],
    ) -> impl FnOnce(Option<&dyn Display>) {
        self.shared.counters.count(Event::Load);
        if !refreshes.is_empty() {
            self.shared.counters.add(Event::Refresh, refreshes.len());
        }
        let on_panic = OnDrop(move || {
            if thread::panicking() {
                self.record_load(admission, refreshes, Some(&"the loader panicked"));
            }
        });
        move |failure: Option<&dyn Display>| {
            mem::forget(on_panic);
            self.record_load(admission, refreshes, failure);
        }
    }

    #[cfg(feature = "tracing")]
    fn load_span(&self, keys: usize) -> tracing::Span {
        let cache = &self.shared.counters.cache;
        tracing::debug_span!(target: "larder::cache", "load", cache, keys)
    }

    #[inline(always)]
    fn record_load(
        &self,
        admission: Admission,
        refreshes: &[&[u8]],
        failure: Option<&dyn Display>,
    ) {
        (refreshes.iter()).for_each(|key| self.record_refresh(key, failure.is_none()));
        let counters = &self.shared.counters;
        failure.inspect(|failure| counters.warn(Event::LoadFailure, failure));
        if let Some(breaker) = &self.breaker
            && breaker.record(admission, failure.is_none(), self.uptime())
        {
            counters.warn(Event::CircuitTrip, &Error::CircuitOpen);
        }
    }
}

pub(super) async fn wait_out<F: Future>(
    timeout: &Timeout,
    caller: Caller,
    future: F,
) -> Option<F::Output> {
    match caller {
        Caller::Task => timeout.wait(future).await,
        Caller::Thread => timeout.block_on(future),
    }
}

/// Waits for the permit, or until a loader waits for one of `flights`: that loader may never give
/// its own permit back otherwise.
async fn wait_for_permit(permit: &Permit<'_>, flights: Vec<Arc<Flight>>) {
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
