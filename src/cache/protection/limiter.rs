//! The bound on concurrent loads: a semaphore for threads and tasks, first come first served.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::cache::waiting::Line;
use crate::sync::{Mutex, MutexGuard, wake};

pub(crate) struct Limiter(Mutex<State>);

struct State {
    free: usize,
    line: Line,
}

/// The right to load, until it is dropped.
pub(crate) struct Permit<'a>(&'a Limiter);

/// A place in the line for a [`Permit`]. Dropping it gives the place up.
pub(crate) struct Turn<'a> {
    limiter: &'a Limiter,
    place: u64,
}

impl Limiter {
    pub(crate) fn new(permits: usize) -> Self {
        Self(Mutex::new(State {
            free: permits,
            line: Line::default(),
        }))
    }

    pub(crate) fn try_acquire(&self) -> Option<Permit<'_>> {
        let mut state = self.0.lock();
        (state.free > 0 && state.line.first().is_none()).then(|| {
            state.free -= 1;
            Permit(self)
        })
    }

    pub(crate) fn line_up(&self) -> Turn<'_> {
        Turn {
            limiter: self,
            place: self.0.lock().line.enter(),
        }
    }
}

fn call_next(mut state: MutexGuard<State>) {
    if state.free > 0 {
        let next = state.line.take_first_waker();
        drop(state);
        wake(next);
    }
}

impl<'a> Future for Turn<'a> {
    type Output = Permit<'a>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Permit<'a>> {
        let waker = context.waker().clone();
        let mut state = self.limiter.0.lock();
        if state.free > 0 && state.line.first() == Some(self.place) {
            state.free -= 1;
            return Poll::Ready(Permit(self.limiter));
        }
        let replaced = state.line.set_waker(self.place, waker);
        drop((state, replaced));
        Poll::Pending
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.0.lock();
        let _dropped_after_unlocking = state.line.leave(self.place);
        call_next(state);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.free += 1;
        call_next(state);
    }
}
