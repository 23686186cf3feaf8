//! The circuit breaker: after too many failures in a row, the source is left alone for a while.
//!
//! Times are the keyspace's uptime, which no step of the wall clock moves.

use std::time::Duration;

use crate::cache::store::millis;
use crate::engine::Millis;
use crate::sync::Mutex;
use crate::{Error, Result};

pub(crate) struct Breaker {
    threshold: u32,
    pause: Millis,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
enum State {
    Closed { failures: u32 },
    Open { until: Millis },
}

/// Why a load may run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Ordinary,
    /// It finds out whether the source is back.
    Trial,
    /// It refreshes keys whose last refresh failed too. Failing again says nothing of the source.
    Repeat,
}

impl Breaker {
    pub(crate) fn new(threshold: u32, pause: Duration) -> Self {
        Self {
            threshold,
            pause: millis(pause),
            state: Mutex::new(State::Closed { failures: 0 }),
        }
    }

    pub(crate) fn is_open(&self, now: Millis) -> bool {
        matches!(*self.state.lock(), State::Open { until } if now < until)
    }

    /// A trial begins the next pause, so one that hangs or is cancelled does not block the next.
    pub(crate) fn admit(&self, now: Millis, is_repeat: bool) -> Result<Admission> {
        let mut state = self.state.lock();
        match *state {
            State::Open { until } if now < until => Err(Error::CircuitOpen),
            _ if is_repeat => Ok(Admission::Repeat),
            State::Closed { .. } => Ok(Admission::Ordinary),
            State::Open { .. } => {
                *state = self.opened(now);
                Ok(Admission::Trial)
            }
        }
    }

    /// Takes note of how a load ended, and returns whether that opened the circuit.
    pub(crate) fn record(&self, admission: Admission, succeeded: bool, now: Millis) -> bool {
        let mut state = self.state.lock();
        let was_closed = matches!(*state, State::Closed { .. });
        *state = match *state {
            State::Open { .. } if admission == Admission::Ordinary => return false,
            _ if succeeded => State::Closed { failures: 0 },
            _ if admission == Admission::Repeat => return false,
            State::Closed { failures } if failures + 1 < self.threshold => State::Closed {
                failures: failures + 1,
            },
            _ => self.opened(now),
        };
        was_closed && matches!(*state, State::Open { .. })
    }

    fn opened(&self, now: Millis) -> State {
        State::Open {
            until: now.saturating_add(self.pause),
        }
    }
}
