//! A value that is set once, and that any number of threads and tasks wait for.
//!
//! Wakers are users' code, so none is cloned, woken or dropped under the lock.

use std::collections::BTreeMap;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};

use super::{Arc, Mutex, wake};

pub(crate) struct Oneshot<T>(Mutex<State<T>>);

struct State<T> {
    value: Option<T>,
    /// In order of arrival.
    wakers: BTreeMap<u64, Waker>,
    arrivals: u64,
}

impl<T> Default for Oneshot<T> {
    fn default() -> Self {
        Self(Mutex::new(State {
            value: None,
            wakers: BTreeMap::new(),
            arrivals: 0,
        }))
    }
}

impl<T> Oneshot<T> {
    /// Wakes all who wait, and returns true. If it has a value already, that one stays.
    pub(crate) fn set(&self, value: T) -> bool {
        let mut state = self.0.lock();
        if state.value.is_some() {
            return false;
        }
        state.value = Some(value);
        let wakers = mem::take(&mut state.wakers);
        drop(state);
        wakers.into_values().map(Some).for_each(wake);
        true
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.lock().value.is_some()
    }

    /// Clones the value under the lock, so a user's type belongs in an `Arc`.
    pub(crate) fn get(&self) -> Option<T>
    where
        T: Clone,
    {
        self.0.lock().value.clone()
    }

    /// Takes the value, for the only receiver. It can then be set again.
    pub(crate) fn take(&self) -> Option<T> {
        self.0.lock().value.take()
    }

    /// Ready once there is a value. Dropping the future leaves nothing behind.
    pub(crate) fn wait(&self) -> impl Future<Output = ()> + Unpin {
        Waiting {
            oneshot: self,
            place: None,
        }
    }
}

impl Wake for Oneshot<()> {
    fn wake(self: Arc<Self>) {
        self.set(());
    }
}

struct Waiting<'a, T> {
    oneshot: &'a Oneshot<T>,
    place: Option<u64>,
}

impl<T> Future for Waiting<'_, T> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let waker = context.waker().clone();
        let mut state = self.oneshot.0.lock();
        if state.value.is_some() {
            return Poll::Ready(());
        }
        state.arrivals += 1;
        let place = *self.place.get_or_insert(state.arrivals);
        let replaced = state.wakers.insert(place, waker);
        drop((state, replaced));
        Poll::Pending
    }
}

impl<T> Drop for Waiting<'_, T> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            let _dropped_after_unlocking = self.oneshot.0.lock().wakers.remove(&place);
        }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::sync::{Instant, block_on, block_until, thread};

    #[test]
    fn all_who_wait_get_the_first_value() {
        let oneshot = Oneshot::default();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    block_on(oneshot.wait());
                    assert_eq!(oneshot.get(), Some(1));
                });
            }
            assert!(oneshot.set(1) && !oneshot.set(2));
        });
    }

    #[test]
    fn a_wait_that_is_given_up_leaves_no_waker() {
        let oneshot = Oneshot::<()>::default();
        assert_eq!(block_until(Some(Instant::now()), oneshot.wait()), None);
        assert!(oneshot.0.lock().wakers.is_empty());
    }
}
