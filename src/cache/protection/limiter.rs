//! The bound on concurrent loads: a semaphore for threads and tasks, first come first served.

use std::collections::BTreeMap;

use crate::sync::{Arc, Mutex, Oneshot};

pub(crate) struct Limiter(Mutex<State>);

#[derive(Default)]
struct State {
    free: usize,
    waiting: BTreeMap<u64, Arc<Oneshot<()>>>,
    arrivals: u64,
}

/// The right to load, or a place in the queue for it. Dropping it gives up either.
pub(crate) struct Permit<'a> {
    limiter: &'a Limiter,
    place: Option<(u64, Arc<Oneshot<()>>)>,
}

impl Limiter {
    pub(crate) fn new(free: usize) -> Self {
        let state = State::default();
        Self(Mutex::new(State { free, ..state }))
    }

    pub(crate) fn request(&self) -> Permit<'_> {
        let state = &mut *self.0.lock();
        let place = (state.free == 0).then(|| {
            state.arrivals += 1;
            let grant = state.waiting.entry(state.arrivals).or_default();
            (state.arrivals, grant.clone())
        });
        state.free = state.free.saturating_sub(1);
        Permit {
            limiter: self,
            place,
        }
    }
}

impl Permit<'_> {
    /// What is set once its turn has come, if it had to queue.
    pub(crate) fn grant(&self) -> Option<&Oneshot<()>> {
        self.place.as_ref().map(|(_, grant)| &**grant)
    }

    pub(crate) fn is_granted(&self) -> bool {
        self.grant().is_none_or(Oneshot::is_set)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.0.lock();
        if (self.place.as_ref()).is_some_and(|(place, _)| state.waiting.remove(place).is_some()) {
            return;
        }
        match state.waiting.pop_first() {
            Some((_, next)) => {
                drop(state);
                next.set(());
            }
            None => state.free += 1,
        }
    }
}
