//! Requests that wait for a key to have something to take, as `BLPOP` does.
//!
//! A [`Request`] that finds nothing becomes a [`Waiter`] in the [`WaitQueue`] of each key that it
//! waits for. Whoever commits a change to such a key attempts the request again on the waiter's
//! behalf, so while anybody waits, nobody else can see what they wait for.
//!
//! A waiter ends once, under its own lock: served, timed out or given up. That lock is taken after
//! any shard's, and before those of [`Waiters`].

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;

use smallvec::SmallVec;

use super::Txn;
use crate::engine::effect::Ticket;
use crate::engine::store::{Key, OwnedKey};
use crate::engine::time::Millis;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Action, Arc, AtomicBool, AtomicU64, AtomicUsize, Deadline, Mutex, OnceLock};
use crate::sync::{Timer, TimerGuard, wake};
use crate::types::object::Kind;
use crate::{Error, Result};

type Attempt<T> = Box<dyn FnMut(&mut Txn, &[Key]) -> Result<Option<Taken<T>>> + Send>;
type ReadyAt = Box<dyn Fn(&mut Txn, &[Key]) -> Option<Millis> + Send + Sync>;
type GiveBack = Box<dyn FnOnce(&mut Txn, &[Key]) -> Result<()> + Send>;

/// Which changes to a key are worth another attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wanted {
    /// Those that leave it with a value of this kind.
    Value(Kind),
    /// All, its removal too.
    AnyChange,
    /// None: it waits for replicas to acknowledge.
    Acknowledgement,
}

pub(crate) struct Request<T> {
    /// Every key that an attempt may open.
    keys: Box<[OwnedKey]>,
    /// How many of the keys, from the first, are waited for.
    awaited: usize,
    wanted: Wanted,
    attempt: Attempt<T>,
    pub(in crate::engine) ready_at: Option<ReadyAt>,
    is_counted: bool,
}

impl<T: 'static> Request<T> {
    /// Waits for any of `keys`. Each `attempt` gets them all, locked, and gives `None` to wait on.
    pub(crate) fn new(
        keys: &[Key],
        wanted: Wanted,
        attempt: impl FnMut(&mut Txn, &[Key]) -> Result<Option<Taken<T>>> + Send + 'static,
    ) -> Self {
        Self {
            keys: keys.iter().map(OwnedKey::from).collect(),
            awaited: keys.len(),
            wanted,
            attempt: Box::new(attempt),
            ready_at: None,
            is_counted: true,
        }
    }

    pub(in crate::engine) fn nothing() -> Self {
        Self::new(&[], Wanted::AnyChange, |_, _| Ok(None))
    }

    /// Waits for the first key alone, and only uses the others.
    pub(crate) fn awaiting_first(self) -> Self {
        Self { awaited: 1, ..self }
    }

    /// For a request that blocks nobody, and so is not counted among the blocked calls.
    pub(crate) fn in_background(self) -> Self {
        let is_counted = false;
        Self { is_counted, ..self }
    }

    /// For a request that time alone may satisfy, or whose attempts leave a trace. While it waits,
    /// `ready_at` says from when an attempt would end the wait, if no key changes before that.
    pub(crate) fn with_ready_at(
        self,
        ready_at: impl Fn(&mut Txn, &[Key]) -> Option<Millis> + Send + Sync + 'static,
    ) -> Self {
        let ready_at = Some(Box::new(ready_at) as _);
        Self { ready_at, ..self }
    }

    /// Lets `explain` find a value that stands for an error, while the keys are still locked.
    pub(crate) fn or_else(
        self,
        explain: impl Fn(&mut Txn, &[Key], Error) -> Result<T> + Send + 'static,
    ) -> Self {
        let mut attempt = self.attempt;
        let attempt = Box::new(move |txn: &mut Txn, keys: &[Key]| {
            attempt(txn, keys).or_else(|error| Ok(Some(Taken::seen(explain(txn, keys, error)?))))
        });
        Self { attempt, ..self }
    }

    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U + Send + 'static) -> Request<U> {
        let mut attempt = self.attempt;
        Request {
            keys: self.keys,
            awaited: self.awaited,
            wanted: self.wanted,
            ready_at: self.ready_at,
            is_counted: self.is_counted,
            attempt: Box::new(move |txn, keys| {
                Ok(attempt(txn, keys)?.map(|taken| Taken {
                    value: convert(taken.value),
                    give_back: taken.give_back,
                }))
            }),
        }
    }

    pub(crate) fn attempt(&mut self, txn: &mut Txn) -> Result<Option<Taken<T>>> {
        (self.attempt)(txn, &borrowed(&self.keys))
    }
}

/// What an attempt has found.
pub(crate) struct Taken<T> {
    pub(crate) value: T,
    give_back: Option<GiveBack>,
}

impl<T> Taken<T> {
    /// A value that is still in its key, so that nothing is lost if nobody collects it.
    pub(crate) fn seen(value: T) -> Self {
        Self {
            value,
            give_back: None,
        }
    }

    /// A value that has left its key, and how to return it if nobody collects it.
    pub(crate) fn removed(
        value: T,
        give_back: impl FnOnce(&mut Txn, &[Key]) -> Result<()> + Send + 'static,
    ) -> Self {
        Self {
            value,
            give_back: Some(Box::new(give_back)),
        }
    }
}

#[inline]
fn borrowed(keys: &[OwnedKey]) -> SmallVec<[Key<'_>; 4]> {
    let mut borrowed = SmallVec::new();
    keys.iter().for_each(|key| borrowed.push(key.as_key()));
    borrowed
}

/// The waiters of one key, by what they want and then by arrival.
pub(in crate::engine) type WaitQueue = BTreeMap<(Wanted, u64), Arc<Waiter>>;

pub(crate) struct Waiter<S: ?Sized = dyn AnyState> {
    /// Rises in the order of arrival.
    pub(in crate::engine) number: u64,
    pub(in crate::engine) wanted: Wanted,
    pub(in crate::engine) deadline: Deadline,
    pub(in crate::engine) timeout: Mutex<Option<TimerGuard>>,
    pub(in crate::engine) is_counted: bool,
    keys: Box<[OwnedKey]>,
    awaited: usize,
    ready_at: Option<ReadyAt>,
    /// When time alone makes an attempt worth it.
    pub(in crate::engine) retry_at: Mutex<Option<Millis>>,
    /// Changes only under the locks of all its keys. A waiter that has ended may still be queued.
    pub(in crate::engine) is_queued: AtomicBool,
    /// That of the record in which it was served.
    pub(in crate::engine) ticket: OnceLock<Ticket>,
    /// What the state says, for those who need no more than that.
    is_open: AtomicBool,
    waiters: Arc<Waiters>,
    waker: Mutex<Option<Waker>>,
    pub(in crate::engine) state: Mutex<S>,
}

pub(in crate::engine) struct State<T> {
    /// Present until the waiter ends.
    attempt: Option<Attempt<T>>,
    pub(in crate::engine) outcome: Option<Result<T>>,
    pub(in crate::engine) give_back: Option<GiveBack>,
}

/// A [`State`], whatever it is to receive.
pub(crate) trait AnyState: Send {
    fn is_open(&self) -> bool;
    fn attempt(&mut self, txn: &mut Txn, keys: &[Key]);
    fn end(&mut self, error: Option<Error>);
}

impl<T> State<T> {
    fn receive(&mut self, taken: Option<Taken<T>>) {
        self.attempt = None;
        if let Some(Taken { value, give_back }) = taken {
            (self.outcome, self.give_back) = (Some(Ok(value)), give_back);
        }
    }
}

impl<T: Send> AnyState for State<T> {
    fn is_open(&self) -> bool {
        self.attempt.is_some()
    }

    fn attempt(&mut self, txn: &mut Txn, keys: &[Key]) {
        match self.attempt.as_mut().map(|attempt| attempt(txn, keys)) {
            None | Some(Ok(None)) => {}
            Some(Ok(taken)) => self.receive(taken),
            Some(Err(error)) => self.end(Some(error)),
        }
    }

    fn end(&mut self, error: Option<Error>) {
        (self.attempt, self.outcome) = (None, error.map(Err));
    }
}

impl<T> Waiter<State<T>> {
    pub(in crate::engine) fn open(
        waiters: &Arc<Waiters>,
        request: Request<T>,
        deadline: Deadline,
    ) -> Self {
        Self {
            number: waiters.arrivals.fetch_add(1, Relaxed),
            wanted: request.wanted,
            deadline,
            timeout: Mutex::default(),
            is_counted: request.is_counted,
            keys: request.keys,
            awaited: request.awaited,
            ready_at: request.ready_at,
            retry_at: Mutex::default(),
            is_queued: false.into(),
            ticket: OnceLock::new(),
            is_open: true.into(),
            waiters: waiters.clone(),
            waker: Mutex::default(),
            state: Mutex::new(State {
                attempt: Some(request.attempt),
                outcome: None,
                give_back: None,
            }),
        }
    }

    /// A waiter that did not have to wait.
    pub(in crate::engine) fn ended(
        waiters: &Arc<Waiters>,
        request: Request<T>,
        taken: Option<Taken<T>>,
    ) -> Self {
        let mut waiter = Self::open(waiters, request, Deadline::default());
        waiter.state.get_mut().receive(taken);
        waiter.is_open = false.into();
        waiter
    }
}

impl Waiter {
    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(Acquire)
    }

    /// Ends the wait with nothing, and returns whether it was open. Wakes nobody.
    pub(crate) fn end(&self) -> bool {
        self.advance(|state| state.end(None))
    }

    pub(in crate::engine) fn fail(&self, error: Error) -> bool {
        self.advance(|state| state.end(Some(error)))
    }

    /// Attempts the request, whose keys are locked, and returns whether that ended the wait.
    pub(in crate::engine) fn serve(self: &Arc<Self>, txn: &mut Txn) -> bool {
        self.advance(|state| {
            if self.is_worth_trying(txn) {
                state.attempt(txn, &self.keys());
                // An attempt that waits on may have put off its own next try.
                if state.is_open() {
                    self.is_worth_trying(txn);
                }
            }
        })
    }

    /// Whether an attempt is worth making now. If one will be later, this sets a retry.
    pub(in crate::engine) fn is_worth_trying(self: &Arc<Self>, txn: &mut Txn) -> bool {
        let Some(ready_at) = &self.ready_at else {
            return true;
        };
        let (from, now) = (ready_at(txn, &self.keys()), txn.now());
        self.waiters
            .set_retry(self, from.filter(|&from| from > now));
        txn.engine().clock.reschedule_alarm();
        from.is_some_and(|from| from <= now)
    }

    /// Tells the owner to look again. No lock may be held.
    pub(crate) fn wake(&self) {
        let waker = self.waker.lock().take();
        wake(waker);
    }

    pub(in crate::engine) fn set_waker(&self, waker: &Waker) {
        let waker = waker.clone();
        let _dropped_after_unlocking = self.waker.lock().replace(waker);
    }

    #[inline]
    pub(in crate::engine) fn keys(&self) -> SmallVec<[Key<'_>; 4]> {
        borrowed(&self.keys)
    }

    pub(in crate::engine) fn has_several_keys(&self) -> bool {
        self.keys.len() > 1
    }

    fn has_timeout(&self) -> bool {
        self.deadline.real.is_some() || self.deadline.by_clock.is_some()
    }

    pub(in crate::engine) fn awaited_keys(&self) -> impl Iterator<Item = Key<'_>> {
        self.keys[..self.awaited].iter().map(OwnedKey::as_key)
    }

    /// Takes a step if the waiter is open, and returns whether that step ended it.
    fn advance(&self, step: impl FnOnce(&mut dyn AnyState)) -> bool {
        let mut state = self.state.lock();
        if !state.is_open() {
            return false;
        }
        step(&mut *state);
        if !state.is_open() {
            // First, so that whoever sees the count fall finds the waiter ended.
            self.is_open.store(false, Release);
            self.waiters.leave(self);
        }
        !state.is_open()
    }
}
/// Timing out. All that are due end before any is woken, so that no waker can serve one of them.
impl Action for Arc<Waiter> {
    fn prepare(&self) {
        self.end();
    }

    fn run(self: Box<Self>) {
        Waiter::wake(&self);
    }
}

/// How many waiters are open, and those that no change to a key will serve.
#[derive(Default)]
pub(in crate::engine) struct Waiters {
    arrivals: AtomicU64,
    open: AtomicUsize,
    retries: Mutex<BTreeMap<(Millis, u64), Arc<Waiter>>>,
    awaiting_replicas: Mutex<BTreeMap<u64, Arc<Waiter>>>,
}

impl Waiters {
    pub(in crate::engine) fn count(&self) -> usize {
        self.open.load(Acquire)
    }

    pub(in crate::engine) fn next_retry(&self) -> Option<Millis> {
        self.retries.lock().keys().next().map(|&(at, _)| at)
    }

    /// Those that are to be tried again by `now`, each with its time.
    pub(in crate::engine) fn due_retries(&self, now: Millis) -> Vec<(Millis, Arc<Waiter>)> {
        let retries = self.retries.lock();
        let due = retries.range(..=(now, u64::MAX));
        due.map(|(&(at, _), waiter)| (at, waiter.clone())).collect()
    }

    pub(in crate::engine) fn awaiting_replicas(&self) -> Vec<Arc<Waiter>> {
        self.awaiting_replicas.lock().values().cloned().collect()
    }

    /// Counts it last, so that a test that sees it counted can move the clock past its deadline.
    pub(in crate::engine) fn enter(&self, waiter: &Arc<Waiter>, timer: &Timer) {
        let _cannot_end_yet = waiter.state.lock();
        if waiter.has_timeout() {
            *waiter.timeout.lock() = Some(timer.set(waiter.deadline, waiter.clone()));
        }
        if waiter.wanted == Wanted::Acknowledgement {
            (self.awaiting_replicas.lock()).insert(waiter.number, waiter.clone());
        }
        self.open.fetch_add(waiter.is_counted.into(), Release);
    }

    fn leave(&self, waiter: &Waiter) {
        self.open.fetch_sub(waiter.is_counted.into(), Release);
        if waiter.has_timeout() {
            *waiter.timeout.lock() = None;
        }
        if waiter.wanted == Wanted::Acknowledgement {
            self.awaiting_replicas.lock().remove(&waiter.number);
        }
        if waiter.ready_at.is_some()
            && let Some(at) = *waiter.retry_at.lock()
        {
            self.retries.lock().remove(&(at, waiter.number));
        }
    }

    /// Replaces the time at which an open waiter is tried again.
    fn set_retry(&self, waiter: &Arc<Waiter>, at: Option<Millis>) {
        let (mut retry_at, mut retries) = (waiter.retry_at.lock(), self.retries.lock());
        if let Some(old) = mem::replace(&mut *retry_at, at) {
            retries.remove(&(old, waiter.number));
        }
        retries.extend(at.map(|at| ((at, waiter.number), waiter.clone())));
    }
}
