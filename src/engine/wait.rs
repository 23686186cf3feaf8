//! The owner's side of a [`Waiter`], which a thread blocks on and a task polls.
//!
//! What a waiter was served belongs to the keyspace until the owner [keeps](Wait::keep) it.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Engine;
use super::effect::Ticket;
use super::time::to_time;
use super::txn::{Request, Scope, State, Txn, Waiter};
use crate::sync::{Arc, Deadline, Instant, Ordering::Relaxed, block_on, block_until};
use crate::{Error, Result};

/// It counts as a handle, so that the timeout has a thread to fire
/// on, and what was served has a keyspace to go back to.
pub(crate) struct Wait<T: Send + 'static> {
    engine: Arc<Engine>,
    waiter: Arc<Waiter<State<T>>>,
}

impl Txn<'_, '_> {
    /// Attempts `request`, whose keys are locked, and waits if that finds nothing.
    pub(crate) fn take_or_wait<T: Send>(
        &mut self,
        mut request: Request<T>,
        timeout: Option<Duration>,
    ) -> Result<Wait<T>> {
        let taken = request.attempt(self)?;
        self.check_only_removes()?;
        let wait = if taken.is_some() || timeout == Some(Duration::ZERO) {
            let engine = self.engine();
            let wait = Wait::new(engine, Waiter::ended(&engine.waiters, request, taken));
            self.note_served(wait.waiter());
            wait
        } else {
            self.wait(request, timeout)
        };
        // Waiting for the sink is left to the outcome, for which a task need not block.
        self.begin_upkeep();
        Ok(wait)
    }

    /// Waits with a request that has just found nothing.
    pub(crate) fn wait<T: Send>(
        &mut self,
        request: Request<T>,
        timeout: Option<Duration>,
    ) -> Wait<T> {
        let engine = self.engine();
        let deadline = timeout.map_or_else(Deadline::default, |it| engine.clock.deadline_in(it));
        let is_timed = request.ready_at.is_some();
        let wait = Wait::new(engine, Waiter::open(&engine.waiters, request, deadline));
        let waiter = wait.waiter();
        self.enqueue(&waiter);
        if is_timed {
            waiter.is_worth_trying(self);
            self.need_time();
        }
        engine.waiters.enter(&waiter, &engine.worker.timer);
        wait
    }

    /// Ends with `error` all who wait for keys of the locked shards, or for replicas.
    pub(super) fn fail_every_waiter(&mut self, error: &Error) {
        let mut waiters = self.engine().waiters.awaiting_replicas();
        let interests = self.shards_mut().flat_map(|(_, it)| it.interests.iter());
        waiters.extend(interests.flat_map(|it| it.waiters.values().cloned()));
        waiters.retain(|waiter| waiter.fail(error.clone()));
        waiters.into_iter().for_each(|it| self.wake_afterwards(it));
    }
}

impl Engine {
    /// A wait for no key, which only its timeout ends. It has no [outcome](Wait::outcome) to take.
    pub(crate) fn sleep<T: Send>(&self, duration: Duration) -> Result<Wait<T>> {
        self.transact(Scope::NOTHING, |txn| {
            txn.take_or_wait(Request::nothing(), Some(duration))
        })
    }

    /// Tries again the waiters that time alone may have made ready.
    pub(super) fn retry_due_waiters(&self) -> Result<()> {
        let now = self.enter().map(|_entered| self.now())?;
        for (at, waiter) in self.waiters.due_retries(now) {
            // A clock may jump past both, and the timeout may have come first.
            let timeout = waiter.deadline.by_clock.map(|it| self.clock.shown_at(it));
            if timeout.is_none_or(|timeout| to_time(at) <= timeout) {
                self.transact(
                    Scope::Keys(&waiter.keys()),
                    |txn| Ok(txn.serve_one(&waiter)),
                )?;
            }
        }
        Ok(())
    }

    /// Each then finds for itself that the engine is closed.
    pub(super) fn wake_every_waiter(&self) {
        let mut waiters = self.waiters.awaiting_replicas();
        for shard in self.shards.numbers().map(|it| self.shards.get(it).read()) {
            waiters.extend(
                shard
                    .interests
                    .iter()
                    .flat_map(|it| it.waiters.values().cloned()),
            );
        }
        waiters.iter().for_each(|waiter| waiter.wake());
    }
}

impl<T: Send> Wait<T> {
    fn new(engine: &Engine, waiter: Waiter<State<T>>) -> Self {
        engine.add_handle();
        Self {
            engine: engine.me.upgrade().expect("it is in use"),
            waiter: Arc::new(waiter),
        }
    }

    /// The side that waiters may end.
    pub(crate) fn waiter(&self) -> Arc<Waiter> {
        self.waiter.clone()
    }

    pub(crate) fn is_open(&self) -> bool {
        <Waiter>::is_open(&*self.waiter)
    }

    /// Ready once [`outcome`](Self::outcome) can be taken without blocking.
    pub(crate) fn poll(&self, context: &mut Context) -> Poll<()> {
        ready!(self.poll_ended(context));
        self.engine.poll_for(self.ticket(), context.waker())
    }

    /// Ready once the wait has ended. Waiting under the keyspace's locks ends it with an error.
    fn poll_ended(&self, context: &mut Context) -> Poll<()> {
        // In a forked child, the waiter's locks may be held by a thread that is not there.
        if self.engine.check_process().is_err() || !self.is_open() {
            return Poll::Ready(());
        }
        let waiter: &Waiter = &*self.waiter;
        waiter.set_waker(context.waker());
        if !waiter.is_open() {
            return Poll::Ready(());
        }
        // The background thread may be busy with a listener, which may even be the caller.
        let is_overdue = |_entered| {
            let Deadline { real, by_clock } = waiter.deadline;
            real.is_some_and(|at| at <= Instant::now())
                || by_clock.is_some_and(|at| at <= self.engine.clock.steady_time())
        };
        match self.engine.enter().map(is_overdue) {
            Ok(false) => return Poll::Pending,
            Ok(true) => waiter.end(),
            Err(error) => waiter.fail(error),
        };
        Poll::Ready(())
    }

    /// Blocks the thread until the wait has ended.
    pub(crate) fn block(&self) {
        if self.engine.check_process().is_ok() && self.is_open() {
            self.block_on(|context| self.poll_ended(context));
        }
    }

    /// Blocks the thread until `poll` is ready, which it has to be once the wait has ended.
    pub(crate) fn block_on<R>(&self, mut poll: impl FnMut(&mut Context) -> Poll<R>) -> R {
        let mut future = poll_fn(&mut poll);
        block_until(self.waiter.deadline.real, &mut future).unwrap_or_else(|| block_on(future))
    }

    /// Takes the outcome of a wait that has ended: `None` if nothing came.
    pub(crate) fn outcome(&self) -> Result<Option<T>> {
        self.engine.check_process()?;
        // Like any other result, what was handed over is not shown before its record is safe.
        self.engine.wait_for(self.ticket())?;
        self.waiter.state.lock().outcome.take().transpose()
    }

    /// Whether the log has failed, and has itself put back what was handed over.
    fn is_undone(&self) -> bool {
        let sink = self.engine.observers.sink.get();
        sink.is_some_and(|it| it.is_abandoned(self.ticket()))
    }

    fn ticket(&self) -> Ticket {
        let (Some(_), Ok(entered)) = (self.engine.observers.sink.get(), self.engine.enter()) else {
            return Ticket::NONE;
        };
        // Whoever served the waiter leaves the ticket before unlocking.
        let shard = (self.waiter().keys().first()).map_or(0, |key| key.address.shard);
        drop((self.engine.shards.get(shard).read(), entered));
        self.waiter.ticket.get().copied().unwrap_or_default()
    }

    /// Confirms that the outcome, if it was taken, has reached its user and is not to be given back.
    pub(crate) fn keep(&self) {
        let mut state = self.waiter.state.lock();
        if state.outcome.is_none() {
            state.give_back = None;
        }
    }
}

impl<T: Send> Drop for Wait<T> {
    fn drop(&mut self) {
        if self.engine.check_process().is_err() {
            return;
        }
        if self.is_open() {
            <Waiter>::end(&*self.waiter);
        }
        self.engine.clock.reschedule_alarm();
        let give_back = self.waiter.state.lock().give_back.take();
        let give_back = give_back.filter(|_| !self.is_undone());
        if give_back.is_some() || self.waiter.is_queued.load(Relaxed) {
            let waiter = self.waiter();
            self.engine.once_outside(move |engine| {
                let keys = waiter.keys();
                // It fails if a key has been given another type, which discards a value anyway.
                let _ = engine.transact(Scope::Keys(&keys), |txn| {
                    txn.begin_upkeep();
                    txn.dequeue(&waiter);
                    give_back.map_or(Ok(()), |give_back| give_back(txn, &keys))
                });
            });
        }
        self.engine.drop_handle();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{EngineOptions, Event, Taken, Wanted};

    #[test]
    fn waiters_leave_nothing_behind_however_they_end() -> Result<()> {
        let engine = Engine::new(EngineOptions::default());
        let waits = [b"a", b"a", b"a", b"b"].map(|name| {
            let keys = [engine.key(0, name), engine.key(0, b"c")];
            let request = Request::new(&keys, Wanted::AnyChange, |txn, keys| {
                Ok(txn.open(&keys[0])?.remove().then(|| Taken::seen(())))
            });
            let hour = Some(Duration::from_secs(3600));
            engine
                .transact(Scope::Keys(&keys), |txn| txn.take_or_wait(request, hour))
                .unwrap()
        });
        waits[0].waiter().end();
        let key = engine.key(0, b"a");
        engine.write(&key, |txn| {
            txn.open(&key)?.set_text(b"job", None, Event::string("set"))
        })?;
        assert_eq!((waits[1].outcome()?, engine.waiters.count()), (Some(()), 2));
        let waiters = waits.each_ref().map(Wait::waiter);
        drop(waits);

        engine.validate();
        assert_eq!(engine.waiters.count(), 0);
        assert!(waiters.iter().all(|it| Arc::strong_count(it) == 1));
        for shard in engine
            .shards
            .numbers()
            .map(|it| engine.shards.get(it).read())
        {
            assert!(shard.interests.is_empty() && shard.links.is_empty());
        }
        Ok(())
    }
}
