//! The background thread: it sweeps, frees large values, times out waiters, and tells the policy
//! the time.
//!
//! It starts when first needed and ends with the last of the user's handles.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::Error;
use crate::engine::Engine;
use crate::sync::{AtomicBool, Background, Condvar, Instant, Mutex, Ordering::Relaxed};

const PERIOD: Duration = Duration::from_millis(100);
/// With this much waiting to be freed, writers free their own, so memory cannot pile up.
const MAX_BACKLOG: usize = 8;

type Chore = Box<dyn FnOnce(&Engine) + Send>;

#[derive(Default)]
pub(super) struct Worker {
    thread: Background,
    /// Spares writers the lock of `thread`.
    started: AtomicBool,
    orders: Mutex<Orders>,
    new_orders: Condvar,
}

#[derive(Default)]
struct Orders {
    garbage: Vec<Box<dyn Send>>,
    chores: Vec<Chore>,
    /// When the thread will wake up by itself.
    alarm: Option<Instant>,
    stop: bool,
}

impl Worker {
    #[inline]
    pub(super) fn is_started(&self) -> bool {
        self.started.load(Relaxed)
    }

    /// Tells the thread of a new timeout, if it would sleep past it.
    pub(super) fn set_alarm(&self, deadline: Instant) {
        let mut orders = self.orders.lock();
        if orders.alarm.take_if(|alarm| deadline < *alarm).is_some() {
            self.new_orders.notify_one();
        }
    }
}

impl Engine {
    /// Starts the thread if it is not running. If the system has none to give, a later call tries
    /// again, and until then keys expire only when they are looked up.
    pub(super) fn start_worker(&self) {
        if let Some(engine) = self.me.upgrade()
            && self
                .worker
                .thread
                .start("larder", move || engine.work())
                .is_ok()
        {
            self.worker.started.store(true, Relaxed);
        }
    }

    /// Ends the thread, and waits for that unless this is the thread.
    pub(super) fn stop_worker(&self) {
        self.worker.orders.lock().stop = true;
        self.worker.new_orders.notify_one();
        self.worker.thread.join();
    }

    pub(super) fn free_in_background(&self, garbage: impl Send + 'static) {
        self.start_worker();
        let mut orders = self.worker.orders.lock();
        if self.worker.is_started() && !orders.stop && orders.garbage.len() < MAX_BACKLOG {
            orders.garbage.push(Box::new(garbage));
            self.worker.new_orders.notify_one();
        }
    }

    /// Does `chore` now, or in the background if this thread holds locks of the keyspace.
    pub(super) fn once_outside(&self, chore: impl FnOnce(&Self) + Send + 'static) {
        match self.check_usable() {
            Ok(()) => return chore(self),
            // The thread has ended, so the chore would only be kept.
            Err(Error::Closed) => return,
            Err(_) => {}
        }
        self.start_worker();
        self.worker.orders.lock().chores.push(Box::new(chore));
        self.worker.new_orders.notify_one();
    }

    /// Does all that a jump of the clock has made due.
    pub(super) fn catch_up(&self) {
        self.once_outside(|engine| {
            engine.catch_up_in_memory();
            engine.sink.get().inspect(|sink| sink.catch_up(engine));
        });
    }

    /// All of that but a snapshot. No lock may be held.
    pub(super) fn catch_up_in_memory(&self) {
        let _ = self.serve_reminded();
        self.time_out_by_clock();
        let _ = self.tell_policy_the_time();
        let _ = self.sweep_everything();
    }

    fn work(&self) {
        let mut next_round = Instant::now() + PERIOD;
        let mut shard = 0;
        loop {
            let mut orders = self.worker.orders.lock();
            let alarm = next_round.min(self.roster.next_timeout().unwrap_or(next_round));
            orders.alarm = Some(alarm);
            let idle = |it: &mut Orders| {
                it.garbage.is_empty() && it.chores.is_empty() && it.alarm.is_some() && !it.stop
            };
            self.worker
                .new_orders
                .wait_while_until(&mut orders, idle, alarm);
            let (garbage, chores) = (
                mem::take(&mut orders.garbage),
                mem::take(&mut orders.chores),
            );
            let stop = orders.stop;
            drop(orders);
            // A user's clock or policy that panics once must not end expiry for good.
            for chore in chores {
                let _ = catch_unwind(AssertUnwindSafe(|| chore(self)));
            }
            if stop {
                return;
            }
            self.roster.time_out_overdue();
            drop(garbage);

            if Instant::now() < next_round {
                continue;
            }
            next_round = Instant::now() + PERIOD;
            let _ = catch_unwind(AssertUnwindSafe(|| {
                if self.polls_clock() {
                    let _ = self.serve_reminded();
                    shard = self.sweep(shard).unwrap_or(shard);
                    if !self.repeatable {
                        let _ = self.tell_policy_the_time();
                    }
                }
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Parts;

    #[test]
    fn a_closed_engine_keeps_no_chores() {
        let engine = Engine::new(Parts::default());
        engine.close(|| Ok(())).unwrap();
        engine.catch_up();
        assert!(engine.worker.orders.lock().chores.is_empty());
    }
}
