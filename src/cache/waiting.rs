//! Waiting, for threads and tasks alike.
//!
//! The cache's logic is written once, as `async` functions. For a thread, each wait inside them
//! blocks instead of yielding, so [`at_once`] finishes them with one poll and no executor.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::Result;
use crate::engine::{Engine, Wait};
pub(super) use crate::sync::Caller;
use crate::sync::{Mutex, wake};

/// The result of a future that was made for a [`Caller::Thread`].
pub(super) fn at_once<F: Future>(future: F) -> F::Output {
    match poll_once(future) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a thread blocks instead of yielding"),
    }
}

pub(super) fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Those who wait for something, in order of arrival. Wakers are handed back rather than woken or
/// dropped, since that must not happen under a lock.
#[derive(Default)]
pub(super) struct Line {
    places: BTreeMap<u64, Option<Waker>>,
    arrivals: u64,
}

impl Line {
    pub(super) fn enter(&mut self) -> u64 {
        self.arrivals += 1;
        self.places.insert(self.arrivals, None);
        self.arrivals
    }

    pub(super) fn leave(&mut self, place: u64) -> Option<Waker> {
        self.places.remove(&place).flatten()
    }

    pub(super) fn set_waker(&mut self, place: u64, waker: Waker) -> Option<Waker> {
        self.places.insert(place, Some(waker)).flatten()
    }

    pub(super) fn first(&self) -> Option<u64> {
        self.places.keys().next().copied()
    }

    pub(super) fn take_first_waker(&mut self) -> Option<Waker> {
        self.places.values_mut().next()?.take()
    }
}

/// A value that comes once, and that any number of callers wait for.
pub(super) struct Promise<T>(Mutex<(Option<T>, Line)>);

impl<T> Promise<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new((None, Line::default())))
    }

    /// The first value stays.
    pub(super) fn keep(&self, value: T) {
        let mut state = self.0.lock();
        state.0.get_or_insert(value);
        let waiting = mem::take(&mut state.1.places);
        drop(state);
        waiting.into_values().for_each(wake);
    }

    pub(super) fn peek(&self) -> Option<T>
    where
        T: Clone,
    {
        self.0.lock().0.clone()
    }

    pub(super) fn take(&self) -> Option<T> {
        self.0.lock().0.take()
    }

    pub(super) fn kept(&self) -> Kept<'_, T> {
        Kept {
            promise: self,
            place: self.0.lock().1.enter(),
        }
    }
}

/// Ready once a [`Promise`] has its value.
pub(super) struct Kept<'a, T> {
    promise: &'a Promise<T>,
    place: u64,
}

impl<T> Future for Kept<'_, T> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let waker = context.waker().clone();
        let mut state = self.promise.0.lock();
        if state.0.is_some() {
            return Poll::Ready(());
        }
        let replaced = state.1.set_waker(self.place, waker);
        drop((state, replaced));
        Poll::Pending
    }
}

impl<T> Drop for Kept<'_, T> {
    fn drop(&mut self) {
        let _dropped_after_unlocking = self.promise.0.lock().1.leave(self.place);
    }
}

/// How long one call may wait. It runs out as the timeout of a blocking command does.
pub(super) struct Patience {
    caller: Caller,
    timer: Wait<()>,
}

impl Patience {
    pub(super) fn begin(engine: &Engine, caller: Caller, timeout: Duration) -> Result<Self> {
        let timer = engine.timer(timeout)?;
        Ok(Self { caller, timer })
    }

    /// The output of `future`, or `None` if the time is up first.
    pub(super) async fn wait<F: Future + Unpin>(&self, mut future: F) -> Option<F::Output> {
        let poll = |context: &mut Context| match Pin::new(&mut future).poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => self.timer.poll(context).map(|()| None),
        };
        match self.caller {
            Caller::Task => poll_fn(poll).await,
            Caller::Thread => self.timer.block_on(poll),
        }
    }
}
