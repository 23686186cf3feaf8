//! How many waiters are open, and when each times out.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use super::Waiter;
use crate::engine::Engine;
use crate::sync::{Arc, AtomicU64, AtomicUsize, Mutex, Ordering::Relaxed};

/// A waiter times out at whichever comes first.
#[derive(Clone, Copy, Default)]
pub(super) struct Deadlines {
    pub(super) real: Option<Instant>,
    /// Only for a clock that reports its moves. The system's may be set to any time.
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
}

impl Roster {
    pub(in crate::engine) fn count(&self) -> usize {
        self.open.load(Relaxed)
    }

    pub(in crate::engine) fn next_timeout(&self) -> Option<Instant> {
        let timers = self.real.0.lock();
        timers.first_key_value().map(|(&(at, _), _)| at)
    }

    pub(in crate::engine) fn time_out_overdue(&self) {
        self.real.fire(Instant::now());
    }

    pub(super) fn next_number(&self) -> u64 {
        self.arrivals.fetch_add(1, Relaxed)
    }

    pub(super) fn enter(&self, waiter: &Arc<Waiter>) {
        self.open.fetch_add(1, Relaxed);
        self.real.set(waiter.deadlines.real, waiter);
        self.by_clock.set(waiter.deadlines.by_clock, waiter);
    }

    pub(super) fn leave(&self, waiter: &Waiter) {
        self.open.fetch_sub(1, Relaxed);
        self.real.clear(waiter.deadlines.real, waiter);
        self.by_clock.clear(waiter.deadlines.by_clock, waiter);
    }
}

impl Engine {
    /// Times out the waiters that a jump of the clock has overtaken.
    pub(in crate::engine) fn time_out_by_clock(&self) {
        if let Ok(now) = self.enter().map(|_inside| self.time()) {
            self.roster.by_clock.fire(now);
        }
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

    /// All that are due end before any is woken, so that no waker can serve one of the others.
    fn fire(&self, now: T) {
        let mut due: Vec<_> = (self.0.lock().range(..=(now, u64::MAX)))
            .map(|(_, waiter)| waiter.clone())
            .collect();
        due.retain(|waiter| waiter.end());
        due.iter().for_each(|waiter| waiter.wake());
    }
}
