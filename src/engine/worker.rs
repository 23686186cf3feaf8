//! The background thread: it sweeps, frees large values, and tells the policy the time.
//!
//! It starts when first needed and ends with the last of the user's handles.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::Engine;
use crate::sync::{AtomicBool, Condvar, Mutex, Ordering::Relaxed, thread};

const PERIOD: Duration = Duration::from_millis(100);
/// With this much waiting to be freed, writers free their own, so memory cannot pile up.
const MAX_BACKLOG: usize = 8;

#[derive(Default)]
pub(super) struct Worker {
    started: AtomicBool,
    orders: Mutex<Orders>,
    new_orders: Condvar,
}

#[derive(Default)]
struct Orders {
    thread: Option<thread::JoinHandle<()>>,
    garbage: Vec<Box<dyn Send>>,
    catch_up: bool,
    stop: bool,
}

impl Worker {
    #[inline]
    pub(super) fn is_started(&self) -> bool {
        self.started.load(Relaxed)
    }
}

impl Engine {
    /// Starts the thread if it is not running. If the system has none to give, a later call tries
    /// again, and until then keys expire only when they are looked up.
    pub(super) fn start_worker(&self) {
        let mut orders = self.worker.orders.lock();
        if orders.thread.is_some() || orders.stop {
            return;
        }
        let Some(engine) = self.me.upgrade() else {
            return;
        };
        orders.thread = thread::Builder::new()
            .name("larder".into())
            .spawn(move || engine.work())
            .ok();
        self.worker.started.store(orders.thread.is_some(), Relaxed);
    }

    /// Ends the thread, and waits for that unless this is the thread.
    pub(super) fn stop_worker(&self) {
        let mut orders = self.worker.orders.lock();
        orders.stop = true;
        let running = orders.thread.take();
        drop(orders);
        self.worker.new_orders.notify_one();
        if let Some(running) = running.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = running.join();
        }
    }

    pub(super) fn free_in_background(&self, garbage: impl Send + 'static) {
        self.start_worker();
        let mut orders = self.worker.orders.lock();
        if orders.thread.is_some() && orders.garbage.len() < MAX_BACKLOG {
            orders.garbage.push(Box::new(garbage));
            self.worker.new_orders.notify_one();
        }
    }

    /// Does all that a jump of the clock has made due.
    pub(super) fn catch_up(&self) {
        if self
            .tell_policy_the_time()
            .and_then(|()| self.sweep_everything())
            .is_err()
        {
            // The clock was moved under a lock of this keyspace.
            self.start_worker();
            self.worker.orders.lock().catch_up = true;
            self.worker.new_orders.notify_one();
        }
    }

    fn work(&self) {
        let mut next_round = Instant::now() + PERIOD;
        let mut shard = 0;
        loop {
            let mut orders = self.worker.orders.lock();
            let idle = |it: &mut Orders| it.garbage.is_empty() && !it.catch_up && !it.stop;
            self.worker
                .new_orders
                .wait_while_until(&mut orders, idle, next_round);
            if orders.stop {
                return;
            }
            let (garbage, catch_up) = (
                mem::take(&mut orders.garbage),
                mem::take(&mut orders.catch_up),
            );
            drop(orders);
            drop(garbage);

            let round_is_due = Instant::now() >= next_round;
            if round_is_due {
                next_round = Instant::now() + PERIOD;
            }
            // A user's clock or policy that panics once must not end expiry for good.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                if catch_up {
                    self.catch_up();
                }
                if round_is_due && self.polls_clock() {
                    shard = self.sweep(shard).unwrap_or(shard);
                    if !self.repeatable {
                        let _ = self.tell_policy_the_time();
                    }
                }
            }));
        }
    }
}
