//! One owner's claim to one lock, and the news that it has ended.

use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::Terms;
use super::stats::{Counters, Event};
use crate::sync::{Arc, Condvar, Mutex, wake};

pub(super) struct Tenure {
    pub(super) key: Vec<u8>,
    pub(super) owner: String,
    pub(super) terms: Terms,
    counters: Arc<Counters>,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    has_ended: bool,
    wakers: Vec<Waker>,
}

impl Tenure {
    pub(super) fn new(key: Vec<u8>, owner: String, terms: Terms, counters: Arc<Counters>) -> Self {
        Self {
            key,
            owner,
            terms,
            counters,
            state: Mutex::default(),
            ended: Condvar::new(),
        }
    }

    pub(super) fn count(&self, event: Event) {
        self.counters.add(event);
        #[cfg(feature = "tracing")]
        self.counters.trace(event, &self.key);
    }

    /// Counts how it ends, unless it has ended before. Returns whether this ended it.
    pub(super) fn end(&self, how: Event) -> bool {
        let mut state = self.state.lock();
        if mem::replace(&mut state.has_ended, true) {
            return false;
        }
        self.counters.add(how);
        let wakers = mem::take(&mut state.wakers);
        drop(state);
        #[cfg(feature = "tracing")]
        self.counters.trace(how, &self.key);
        self.ended.notify_all();
        wakers.into_iter().map(Some).for_each(wake);
        true
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.lock().has_ended
    }

    pub(super) fn wait_for_end(&self, timeout: Duration) {
        (self.ended).wait_while_for(&mut self.state.lock(), |it| !it.has_ended, timeout);
    }

    pub(super) fn ended(&self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            let mut state = self.state.lock();
            if state.has_ended {
                return Poll::Ready(());
            }
            if !state.wakers.iter().any(|it| it.will_wake(context.waker())) {
                state.wakers.push(context.waker().clone());
            }
            Poll::Pending
        })
    }
}

/// A tenure is woken when its lease is lost.
impl Wake for Tenure {
    fn wake(self: Arc<Self>) {
        self.end(Event::Lost);
    }
}
