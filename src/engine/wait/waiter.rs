//! One request that waits, as its owner, its keys and the timers share it.
//!
//! Its lock is taken after any shard's, and before the roster's.

use std::task::Waker;

use smallvec::SmallVec;

use super::request::{Attempt, Forecast, GiveBack, Request, Taken, Wanted, borrowed};
use super::roster::Roster;
use crate::engine::changes::Ticket;
use crate::engine::store::{Key, OwnedKey};
use crate::engine::time::Millis;
use crate::engine::txn::Txn;
use crate::sync::{
    Arc, AtomicBool, Deadline, Mutex, OnceLock, Ordering::Relaxed, TimerGuard, wake,
};
use crate::{Error, Result};

pub(crate) struct Waiter<S: ?Sized = dyn Claim> {
    /// Rises in the order of arrival.
    pub(in crate::engine) number: u64,
    pub(super) wanted: Wanted,
    pub(super) deadline: Deadline,
    pub(super) timeout: Mutex<Option<TimerGuard>>,
    pub(super) is_counted: bool,
    keys: Box<[OwnedKey]>,
    awaited: usize,
    forecast: Option<Forecast>,
    /// When its forecast comes true.
    pub(super) reminder: Mutex<Option<Millis>>,
    /// Changes only under the locks of all its keys. A waiter that has ended may still be queued.
    queued: AtomicBool,
    /// That of the record in which it was served.
    pub(in crate::engine) ticket: OnceLock<Ticket>,
    roster: Arc<Roster>,
    waker: Mutex<Option<Waker>>,
    pub(super) state: Mutex<S>,
}

pub(super) struct State<T> {
    /// Present until the waiter ends.
    attempt: Option<Attempt<T>>,
    pub(super) outcome: Option<Result<T>>,
    pub(super) give_back: Option<GiveBack>,
}

/// A [`State`], whatever it is to receive.
pub(crate) trait Claim: Send {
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

impl<T: Send> Claim for State<T> {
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
    pub(super) fn open(roster: &Arc<Roster>, request: Request<T>, deadline: Deadline) -> Self {
        Self {
            number: roster.next_number(),
            wanted: request.wanted,
            deadline,
            timeout: Mutex::default(),
            is_counted: request.is_counted,
            keys: request.keys,
            awaited: request.awaited,
            forecast: request.forecast,
            reminder: Mutex::default(),
            queued: false.into(),
            ticket: OnceLock::new(),
            roster: roster.clone(),
            waker: Mutex::default(),
            state: Mutex::new(State {
                attempt: Some(request.attempt),
                outcome: None,
                give_back: None,
            }),
        }
    }

    /// A waiter that did not have to wait.
    pub(super) fn ended(
        roster: &Arc<Roster>,
        request: Request<T>,
        taken: Option<Taken<T>>,
    ) -> Self {
        let mut waiter = Self::open(roster, request, Deadline::default());
        waiter.state.get_mut().receive(taken);
        waiter
    }
}

impl Waiter {
    pub(crate) fn is_open(&self) -> bool {
        self.state.lock().is_open()
    }

    /// Ends the wait with nothing, and returns whether it was open. Wakes nobody.
    pub(crate) fn end(&self) -> bool {
        self.advance(|state| state.end(None))
    }

    pub(super) fn fail(&self, error: Error) -> bool {
        self.advance(|state| state.end(Some(error)))
    }

    /// Attempts the request, whose keys are locked, and returns whether that ended the wait.
    pub(in crate::engine) fn serve(self: &Arc<Self>, txn: &mut Txn) -> bool {
        self.advance(|state| {
            if self.is_promising(txn) {
                state.attempt(txn, &self.keys());
                // An attempt that waits on may have put off its own forecast.
                if state.is_open() {
                    self.is_promising(txn);
                }
            }
        })
    }

    /// Whether an attempt is worth making now. If one will be later, this sets a reminder.
    pub(super) fn is_promising(self: &Arc<Self>, txn: &mut Txn) -> bool {
        let Some(forecast) = &self.forecast else {
            return true;
        };
        let (from, now) = (forecast(txn, &self.keys()), txn.now());
        self.roster.remind(self, from.filter(|&from| from > now));
        txn.engine().alarm.review();
        from.is_some_and(|from| from <= now)
    }

    /// Tells the owner to look again. No lock may be held.
    pub(crate) fn wake(&self) {
        let waker = self.waker.lock().take();
        wake(waker);
    }

    pub(super) fn set_waker(&self, waker: &Waker) {
        let waker = waker.clone();
        let _dropped_after_unlocking = self.waker.lock().replace(waker);
    }

    pub(in crate::engine) fn keys(&self) -> SmallVec<[Key<'_>; 4]> {
        borrowed(&self.keys)
    }

    pub(super) fn awaited_keys(&self) -> impl Iterator<Item = Key<'_>> {
        self.keys[..self.awaited].iter().map(OwnedKey::as_key)
    }

    pub(super) fn is_queued(&self) -> bool {
        self.queued.load(Relaxed)
    }

    /// Returns whether it was queued before.
    pub(super) fn set_queued(&self, queued: bool) -> bool {
        self.queued.swap(queued, Relaxed)
    }

    /// Takes a step if the waiter is open, and returns whether that step ended it.
    fn advance(&self, step: impl FnOnce(&mut dyn Claim)) -> bool {
        let mut state = self.state.lock();
        if !state.is_open() {
            return false;
        }
        step(&mut *state);
        if !state.is_open() {
            self.roster.leave(self);
        }
        !state.is_open()
    }
}
