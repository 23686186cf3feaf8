//! How many waiters are open, and when each is to be tried again.

use std::collections::BTreeMap;
use std::mem;

use super::Waiter;
use crate::Result;
use crate::engine::Engine;
use crate::engine::time::{Millis, to_time};
use crate::engine::txn::Scope;
use crate::sync::{
    Action, Arc, AtomicU64, AtomicUsize, Mutex,
    Ordering::{Acquire, Relaxed, Release},
    Timer,
};

#[derive(Default)]
pub(in crate::engine) struct Roster {
    arrivals: AtomicU64,
    open: AtomicUsize,
    reminders: Mutex<BTreeMap<(Millis, u64), Arc<Waiter>>>,
}

impl Roster {
    pub(in crate::engine) fn count(&self) -> usize {
        self.open.load(Acquire)
    }

    pub(in crate::engine) fn next_reminder(&self) -> Option<Millis> {
        self.reminders.lock().keys().next().map(|&(at, _)| at)
    }

    pub(super) fn next_number(&self) -> u64 {
        self.arrivals.fetch_add(1, Relaxed)
    }

    /// Counts it last, so that a test that sees it counted can move the clock past its deadline.
    pub(super) fn enter(&self, waiter: &Arc<Waiter>, timer: &Timer) {
        let _cannot_end_yet = waiter.state.lock();
        if waiter.deadline.real.is_some() || waiter.deadline.by_clock.is_some() {
            *waiter.timeout.lock() = Some(timer.set(waiter.deadline, waiter.clone()));
        }
        self.open.fetch_add(waiter.is_counted.into(), Release);
    }

    pub(super) fn leave(&self, waiter: &Waiter) {
        self.open.fetch_sub(waiter.is_counted.into(), Relaxed);
        *waiter.timeout.lock() = None;
        if let Some(at) = *waiter.reminder.lock() {
            self.reminders.lock().remove(&(at, waiter.number));
        }
    }

    /// Replaces the time at which an open waiter is tried again.
    pub(super) fn remind(&self, waiter: &Arc<Waiter>, at: Option<Millis>) {
        let (mut reminder, mut reminders) = (waiter.reminder.lock(), self.reminders.lock());
        if let Some(old) = mem::replace(&mut *reminder, at) {
            reminders.remove(&(old, waiter.number));
        }
        reminders.extend(at.map(|at| ((at, waiter.number), waiter.clone())));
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

impl Engine {
    /// Tries again the waiters whose forecasts have come true.
    pub(in crate::engine) fn serve_reminded(&self) -> Result<()> {
        let now = self.enter().map(|_inside| self.now())?;
        let due: Vec<_> = (self.roster.reminders.lock().range(..=(now, u64::MAX)))
            .map(|(&(at, _), waiter)| (to_time(at), waiter.clone()))
            .collect();
        for (at, waiter) in due {
            // A clock may jump past both, and the timeout may have come first.
            if (waiter.deadline.by_clock).is_some_and(|timeout| timeout < at) {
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
