//! A read that the keyspace could not simply answer: of one key or many, by a thread or a task.
//!
//! It goes in rounds. Each claims the keys that nobody is loading, asks the second level for them,
//! loads what is left in one batch, and only then waits for the keys that others had claimed. So
//! two batches never wait for each other. A further round is needed only if a leader gave up.

mod fetch;
mod load;
mod nesting;
mod refresh;

use std::collections::HashMap;
use std::fmt::Display;
use std::mem;

use super::levels::envelope::Envelope;
use super::levels::flights::{Flight, Lead, Outcome};
use super::levels::local::Sighting;
use super::rules::{Found, Rules};
use super::stats::Event;
use super::waiting::{Caller, Patience};
use super::{LoadError, Served};
use crate::engine::Millis;
use crate::sync::{Arc, AtomicU64, Ordering::Relaxed, global};
use crate::{Bytes, Error, Result};

global! {
    static CALLS: AtomicU64 = AtomicU64::new(0);
}

/// What a call does when the source cannot be asked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    Fail,
    /// Serve a stale value or the fallback, if there is one.
    Degrade,
}

/// Loads the keys at these positions of a call, and returns their values in the same order.
pub(super) trait Loader<T, E> {
    type Load: Future<Output = Result<Vec<Option<T>>, E>>;

    fn load(&mut self, positions: Vec<usize>) -> Self::Load;
}

impl<T, E, F, Load> Loader<T, E> for F
where
    F: FnMut(Vec<usize>) -> Load,
    Load: Future<Output = Result<Vec<Option<T>>, E>>,
{
    type Load = Load;

    fn load(&mut self, positions: Vec<usize>) -> Load {
        self(positions)
    }
}

pub(super) struct Call<'c, T> {
    rules: &'c Arc<Rules<T>>,
    caller: Caller,
    on_failure: OnFailure,
    number: u64,
    wants: Vec<Want<T>>,
    is_first_round: bool,
    /// The flights of others that this round waits for, by position.
    joined: Vec<(usize, Arc<Flight>)>,
    /// Begins with the first wait.
    patience: Option<Patience>,
}

struct Want<T> {
    key: Bytes,
    found: Found<T>,
    answer: Option<Served<T>>,
}

/// A key that this call has to load.
struct Claim {
    position: usize,
    lead: Lead,
    seen: Sighting,
    destination: Destination,
}

enum Destination {
    /// There is no second level.
    Local,
    /// The second level is offline.
    Untracked,
    /// The second level, if the key still holds this.
    Leased(Bytes),
}

impl<T> Want<T> {
    fn is_refresh(&self) -> bool {
        matches!(self.found, Found::Due(_))
    }

    /// Answers with what was found, if that is still fresh. Returns whether it did.
    fn settle(&mut self) -> bool {
        match mem::replace(&mut self.found, Found::Nothing) {
            Found::Fresh(value) | Found::Due(value) => {
                self.answer = Some(Served::Fresh(Some(value)))
            }
            Found::Absent => self.answer = Some(Served::Fresh(None)),
            other => self.found = other,
        }
        self.answer.is_some()
    }

    /// Takes note of a newer look at the key, and returns whether that saves loading it.
    fn update(&mut self, found: Found<T>) -> bool {
        // A refresh is left to a caller that others need not wait for.
        let is_still_due = self.is_refresh() && matches!(found, Found::Due(_));
        self.found = found;
        !is_still_due && self.settle()
    }
}

impl<'c, T: 'static> Call<'c, T> {
    pub(super) fn new(
        rules: &'c Arc<Rules<T>>,
        caller: Caller,
        on_failure: OnFailure,
        keys: impl IntoIterator<Item = (Bytes, Found<T>)>,
    ) -> Self {
        let want = |(key, found)| Want {
            key,
            found,
            answer: None,
        };
        Self {
            rules,
            caller,
            on_failure,
            number: CALLS.fetch_add(1, Relaxed),
            wants: keys.into_iter().map(want).collect(),
            is_first_round: true,
            joined: Vec::new(),
            patience: None,
        }
    }

    /// Answers each key, in order.
    pub(super) async fn run<E: Display>(
        mut self,
        mut loader: impl Loader<T, E>,
    ) -> Result<Vec<Served<T>>, LoadError<E>> {
        while self.wants.iter().any(|want| want.answer.is_none()) {
            let leads = self.claim()?;
            self.pursue(leads, &mut loader).await?;
            for (position, flight) in mem::take(&mut self.joined) {
                self.follow(position, flight).await?;
            }
            self.is_first_round = false;
        }
        Ok(self.wants.into_iter().filter_map(|it| it.answer).collect())
    }

    fn claim(&mut self) -> Result<Vec<(usize, Lead)>> {
        let (rules, levels) = (self.rules, &self.rules.levels);
        let (mut leads, mut led) = (Vec::new(), HashMap::<&[u8], Arc<Flight>>::new());
        for (position, want) in self.wants.iter_mut().enumerate() {
            if want.answer.is_some()
                || !self.is_first_round && want.update(rules.look_again(&want.key)?)
            {
                continue;
            }
            let refreshes_here = want.is_refresh() && !rules.refresh_elsewhere(&want.key);
            if !refreshes_here && want.settle() {
                continue;
            }
            if !refreshes_here && rules.turns_away(&want.key) {
                want.answer = Some(Served::Fresh(None));
                continue;
            }
            let lead = match led.get(&*want.key) {
                Some(own) => Err(own.clone()),
                None => {
                    (levels.local.flights).lead(&want.key, levels.part_of(&want.key), self.number)
                }
            };
            match lead {
                Ok(lead) => {
                    led.insert(&want.key, lead.flight.clone());
                    leads.push((position, lead));
                }
                Err(_) if want.settle() => {}
                Err(flight) => self.joined.push((position, flight)),
            }
        }
        Ok(leads)
    }

    /// Ends the flights that this call leads.
    async fn pursue<E: Display>(
        &mut self,
        leads: Vec<(usize, Lead)>,
        loader: &mut impl Loader<T, E>,
    ) -> Result<(), LoadError<E>> {
        let (levels, mut claims) = (&self.rules.levels, Vec::new());
        for (position, lead) in leads {
            // Another flight may have ended between the first look and the claim.
            let want = &mut self.wants[position];
            if !want.update(self.rules.look_again(&want.key)?) {
                claims.push(Claim {
                    position,
                    seen: levels.local.sighting(levels.part_of(&want.key)),
                    lead,
                    destination: Destination::Local,
                });
            }
        }
        if !claims.is_empty() && levels.linked().is_some() {
            claims = self.fetch(claims).await;
        }
        match claims.is_empty() {
            true => Ok(()),
            false => self.load(claims, loader).await,
        }
    }

    /// Waits for another's flight. The key stays unanswered if that has nothing to offer.
    async fn follow(&mut self, position: usize, mut flight: Arc<Flight>) -> Result<()> {
        let counters = &self.rules.levels.counters;
        if flight.leader != self.number {
            self.patience()?;
            counters.count(Event::Joined);
        }
        let failure = loop {
            match flight.outcome.peek() {
                Some(Outcome::Loaded(envelope)) => {
                    self.accept(position, &envelope);
                    return Ok(());
                }
                Some(Outcome::Abandoned) => return Ok(()),
                Some(Outcome::Failed(failure)) => break failure,
                Some(Outcome::Diverted(other)) => flight = other,
                None if nesting::is_inside_call(flight.leader) => return Err(Error::RecursiveLoad),
                None => {
                    if nesting::is_inside_cache(&self.rules.levels) {
                        flight.loan.keep(());
                    }
                    if self.patience()?.wait(flight.outcome.kept()).await.is_none() {
                        counters.warn(Event::Timeout, &Error::WaitTimedOut);
                        break Error::WaitTimedOut;
                    }
                }
            }
        };
        self.make_do(position).then_some(()).ok_or(failure)
    }

    /// It is as good as this call's own load, however briefly it is to be kept.
    fn accept(&mut self, position: usize, envelope: &Envelope) {
        let found = (self.rules).open(&envelope.header, &envelope.payload, Millis::MAX);
        if !matches!(found, Found::Unreadable) {
            self.wants[position].update(found);
        }
    }

    /// Answers without the source, and returns whether that was possible.
    fn make_do(&mut self, position: usize) -> bool {
        let (want, levels) = (&mut self.wants[position], &self.rules.levels);
        if !want.settle() && self.on_failure == OnFailure::Degrade {
            want.answer = match (
                mem::replace(&mut want.found, Found::Nothing),
                &self.rules.fallback,
            ) {
                (Found::Stale(value), _) => {
                    levels.counters.count(Event::StaleServed);
                    Some(Served::Stale(value))
                }
                (_, Some(fallback)) => fallback(&levels.local.user_key(&want.key).into())
                    .inspect(|_| levels.counters.count(Event::FallbackServed))
                    .map(Served::Fallback),
                (_, None) => None,
            };
        }
        want.answer.is_some()
    }

    fn patience(&mut self) -> Result<&Patience> {
        let (engine, timeout) = (
            self.rules.levels.local.engine(),
            self.rules.times.wait_timeout,
        );
        let begin = || Patience::begin(engine, self.caller, timeout);
        let patience = self.patience.take().map_or_else(begin, Ok)?;
        Ok(self.patience.insert(patience))
    }
}

impl<T: 'static> Rules<T> {
    fn turns_away(&self, key: &[u8]) -> bool {
        let key = self.levels.local.user_key(key);
        let is_unknown = self.filter.as_ref().is_some_and(|it| !it.may_contain(key));
        if is_unknown {
            self.levels.counters.count(Event::Filtered);
        }
        is_unknown
    }
}
