//! The thread that waits for the log on behalf of tasks, and syncs it every second.

use std::mem;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::completion::Completion;
use super::persistence::Persistence;
use super::settings::Fsync;
use crate::engine::{EffectSink, Engine, Ticket};
use crate::sync::{AtomicU64, Instant, Ordering, WorkQueue, wake};
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(100);
/// With up to a tick's delay, this makes a second.
const SYNC_AFTER: Duration = Duration::from_millis(900);

#[derive(Default)]
pub(super) struct Syncer {
    requests: WorkQueue<Request>,
    /// It has waited for every ticket up to this, so another wait returns at once.
    waited_for: AtomicU64,
}

enum Request {
    Wait(Waker),
    /// A sync, whatever the mode.
    Sync(Completion),
}

impl Syncer {
    /// Ready once the thread has waited for `ticket`, or has been stopped.
    pub(super) fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<()> {
        let is_over = ticket.0 <= self.waited_for.load(Ordering::Acquire)
            || self.requests.push(Request::Wait(waker.clone())).is_err();
        if is_over {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    pub(super) fn sync_for(&self, completion: Completion) -> Result<()> {
        (self.requests.push(Request::Sync(completion))).map_err(|_| Error::Closed)
    }

    pub(super) fn stop(&self) {
        self.requests.close();
    }

    /// A failure is noted by the log, for those whom it concerns.
    pub(super) fn run(&self, persistence: &Persistence, engine: &Engine) {
        let log = &persistence.log;
        let (mut last_tick, mut last_sync) = (Instant::now(), Instant::now());
        let mut end_at_last_tick = Ticket::NONE;
        while let Some(requests) = self.requests.take(usize::MAX, Some(last_tick + TICK)) {
            let (mut wakers, mut completions) = (Vec::new(), Vec::new());
            for request in requests {
                match request {
                    Request::Wait(waker) => wakers.push(Some(waker)),
                    Request::Sync(completion) => completions.push(completion),
                }
            }
            if !wakers.is_empty() {
                let end = log.end();
                let _ = persistence.wait(engine, end);
                self.waited_for.store(end.0, Ordering::Release);
                wakers.into_iter().for_each(wake);
            }
            if !completions.is_empty() {
                Completion::finish_all(completions, &persistence.sync_log(engine));
            }
            if last_tick.elapsed() < TICK {
                continue;
            }
            last_tick = Instant::now();
            // Nobody waits for the record of an expiry, nor yet for those of a long batch.
            let ticket = mem::replace(&mut end_at_last_tick, log.end());
            let _ = persistence.retry_with_room(engine, || log.wait(ticket));
            if log.fsync() == Fsync::EverySec && last_sync.elapsed() >= SYNC_AFTER {
                last_sync = last_tick;
                let _ = persistence.sync_log(engine);
            }
        }
    }
}
