//! How many waiters are open, and when each times out or is to be tried again.

use std::collections::BTreeMap;
use std::mem;
use std::time::SystemTime;

use super::Waiter;
use crate::Result;
use crate::engine::Engine;
use crate::engine::time::{Millis, to_time};
use crate::engine::txn::Scope;
use crate::sync::{
    Arc, AtomicU64, AtomicUsize, Instant, Mutex,
    Ordering::{Acquire, Relaxed, Release},
};

/// A waiter times out at whichever comes first.
#[derive(Clone, Copy, Default)]
pub(super) struct Deadlines {
    pub(super) real: Option<Instant>,
    /// Only for a clock that reports its moves or sets alarms. The system's may be set to any time.
    pub(super) by_clock: Option<SystemTime>,
}

impl Deadlines {
    pub(super) fn have_passed(&self, engine: &Engine) -> bool {
        self.real.is_some_and(|at| at <= Instant::now())
            || self.by_clock.is_some_and(|at| at <= engine.time())
    }
}

#[derive(Default)]
pub(in crate::engine) struct Roster {
    arrivals: AtomicU64,
    open: AtomicUsize,
    real: Timers<Instant>,
    by_clock: Timers<SystemTime>,
    reminders: Timers<Millis>,
}

impl Roster {
    pub(in crate::engine) fn count(&self) -> usize {
        self.open.load(Acquire)
    }

    pub(in crate::engine) fn next_timeout(&self) -> Option<Instant> {
        self.real.first()
    }

    /// The first time by the keyspace's clock at which a waiter times out or is tried again.
    pub(in crate::engine) fn next_by_clock(&self) -> Option<SystemTime> {
        let reminder = self.reminders.first().map(to_time);
        self.by_clock.first().into_iter().chain(reminder).min()
    }

    pub(in crate::engine) fn time_out_overdue(&self) {
        self.real.fire(Instant::now());
    }

    pub(super) fn next_number(&self) -> u64 {
        self.arrivals.fetch_add(1, Relaxed)
    }

    /// Counts it last, so that a test that sees it counted can move the clock past its deadline.
    pub(super) fn enter(&self, waiter: &Arc<Waiter>) {
        let _cannot_end_yet = waiter.state.lock();
        self.real.set(waiter.deadlines.real, waiter);
        self.by_clock.set(waiter.deadlines.by_clock, waiter);
        self.open.fetch_add(waiter.is_counted.into(), Release);
    }

    pub(super) fn leave(&self, waiter: &Waiter) {
        self.open.fetch_sub(waiter.is_counted.into(), Relaxed);
        self.real.clear(waiter.deadlines.real, waiter);
        self.by_clock.clear(waiter.deadlines.by_clock, waiter);
        self.reminders.clear(*waiter.reminder.lock(), waiter);
    }

    /// Replaces the time at which an open waiter is tried again.
    pub(super) fn remind(&self, waiter: &Arc<Waiter>, at: Option<Millis>) {
        let mut reminder = waiter.reminder.lock();
        self.reminders
            .clear(mem::replace(&mut *reminder, at), waiter);
        self.reminders.set(at, waiter);
    }
}

impl Engine {
    /// Times out the waiters that a jump of the clock has overtaken.
    pub(in crate::engine) fn time_out_by_clock(&self) {
        if let Ok(now) = self.enter().map(|_inside| self.time()) {
            self.roster.by_clock.fire(now);
        }
    }

    /// Tries again the waiters whose forecasts have come true.
    pub(in crate::engine) fn serve_reminded(&self) -> Result<()> {
        let now = self.enter().map(|_inside| self.now())?;
        for waiter in self.roster.reminders.due(now) {
            // A clock may jump past both, and the timeout may have come first.
            let reminder = waiter.reminder.lock().map(to_time);
            if (waiter.deadlines.by_clock).is_some_and(|timeout| Some(timeout) < reminder) {
                continue;
            }
            self.transact(Scope::Keys(&waiter.keys()), |txn| {
                txn.serve_one(&waiter);
                Ok(())
            })?;
        }
        Ok(())
    }
}

struct Timers<T>(Mutex<BTreeMap<(T, u64), Arc<Waiter>>>);

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Ord + Copy> Timers<T> {
    fn set(&self, deadline: Option<T>, waiter: &Arc<Waiter>) {
        if let Some(at) = deadline {
            self.0.lock().insert((at, waiter.number), waiter.clone());
        }
    }

    fn clear(&self, deadline: Option<T>, waiter: &Waiter) {
        if let Some(at) = deadline {
            self.0.lock().remove(&(at, waiter.number));
        }
    }

    fn first(&self) -> Option<T> {
        self.0.lock().first_key_value().map(|(&(at, _), _)| at)
    }

    fn due(&self, now: T) -> Vec<Arc<Waiter>> {
        let timers = self.0.lock();
        let due = timers.range(..=(now, u64::MAX));
        due.map(|(_, waiter)| waiter.clone()).collect()
    }

    /// All that are due end before any is woken, so that no waker can serve one of the others.
    fn fire(&self, now: T) {
        let mut due = self.due(now);
        due.retain(|waiter| waiter.end());
        due.iter().for_each(|waiter| waiter.wake());
    }
}
