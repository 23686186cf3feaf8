//! The thread that waits for the log on behalf of tasks, and syncs it every second.

use std::mem;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::errand::Errand;
use super::log::Log;
use super::settings::Fsync;
use crate::engine::{Engine, Ticket};
use crate::sync::{Condvar, Instant, Mutex, wake};
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(100);
/// With up to a tick's delay, this makes a second.
const SYNC_AFTER: Duration = Duration::from_millis(900);

#[derive(Default)]
pub(super) struct Syncer {
    orders: Mutex<Orders>,
    new_orders: Condvar,
}

#[derive(Default)]
struct Orders {
    wakers: Vec<Waker>,
    /// These want a sync, whatever the mode.
    errands: Vec<Errand>,
    stop: bool,
}

impl Syncer {
    pub(super) fn poll(&self, log: &Log, ticket: Ticket, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        let mut orders = self.orders.lock();
        if log.is_decided(ticket) {
            return Poll::Ready(());
        }
        orders.wakers.push(waker);
        self.new_orders.notify_one();
        Poll::Pending
    }

    pub(super) fn sync_for(&self, errand: Errand) -> Result<()> {
        let mut orders = self.orders.lock();
        if orders.stop {
            return Err(Error::Closed);
        }
        orders.errands.push(errand);
        self.new_orders.notify_one();
        Ok(())
    }

    /// The log has been released, so no task starts to wait from now on.
    pub(super) fn stop(&self) {
        self.orders.lock().stop = true;
        self.new_orders.notify_one();
    }

    /// A failure is noted by the log, for those whom it concerns.
    pub(super) fn run(&self, engine: &Engine, log: &Log) {
        let (mut last_tick, mut last_sync) = (Instant::now(), Instant::now());
        let mut end_at_last_tick = Ticket::NONE;
        loop {
            let mut orders = self.orders.lock();
            let idle = |it: &mut Orders| it.wakers.is_empty() && it.errands.is_empty() && !it.stop;
            (self.new_orders).wait_while_until(&mut orders, idle, last_tick + TICK);
            let (wakers, stop) = (mem::take(&mut orders.wakers), orders.stop);
            let errands = mem::take(&mut orders.errands);
            drop(orders);
            if !wakers.is_empty() {
                let _ = engine.forbid_reentry(|| log.wait(log.end()));
                wakers.into_iter().map(Some).for_each(wake);
            }
            if !errands.is_empty() {
                Errand::finish_all(errands, &engine.forbid_reentry(|| log.sync(log.end())));
            }
            if stop {
                return;
            } else if last_tick.elapsed() < TICK {
                continue;
            }
            last_tick = Instant::now();
            let _ = engine.forbid_reentry(|| {
                // Nobody waits for the record of an expiry.
                log.wait(mem::replace(&mut end_at_last_tick, log.end()))?;
                if log.fsync() != Fsync::EverySec || last_sync.elapsed() < SYNC_AFTER {
                    return Ok(());
                }
                last_sync = last_tick;
                log.sync(log.end())
            });
        }
    }
}
