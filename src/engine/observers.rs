//! Who hears of what transactions change: the sink that keeps effects, trackers, and the listener.

use std::mem;
use std::task::{Poll, Waker};

use smallvec::SmallVec;

use super::Engine;
use super::effect::{Effect, Encoding, Record, Removal, Ticket};
use super::flags::Flag;
use super::store::{Bytes, DATABASES};
use super::thread::ThreadState;
use crate::Result;
use crate::sync::{Arc, Mutex, OnceLock, PerProcess, Weak, contain_panic};

#[derive(Default)]
pub(super) struct Observers {
    pub(super) sink: OnceLock<Arc<dyn EffectSink>>,
    /// Replaced rather than changed, so that they can be told without the lock.
    pub(super) trackers: PerProcess<Mutex<Trackers>>,
    pub(super) listener: Option<Listener>,
    pub(super) cache_listeners: PerProcess<Mutex<Vec<CacheListener>>>,
}

type Trackers = Arc<[Arc<dyn Tracker>]>;
/// A cache's database, prefix and listener.
type CacheListener = (u8, Bytes, Arc<Listener>);

/// Takes the effects of each transaction that changed something.
pub(crate) trait EffectSink: Send + Sync {
    /// How it wants them written, or `None` if it only counts them. This changes only while no
    /// transaction is running.
    fn encoding(&self) -> Option<&'static Encoding>;

    /// Called before the transaction unlocks, so each key's changes arrive in their order.
    ///
    /// A write that changed nothing passes no effects, and still needs a ticket: it may have found
    /// its work done by a transaction that is not safe yet.
    fn append(&self, record: &mut Record) -> Ticket;

    /// Called with no lock held. Returns once everything up to `ticket` is safe.
    ///
    /// Before it fails, it [undoes](Engine::undo) the records that were to hand data out.
    fn wait(&self, engine: &Engine, ticket: Ticket) -> Result<()>;

    /// Whether it has given up the record of `ticket`, and undone it if that can be undone.
    fn is_abandoned(&self, _ticket: Ticket) -> bool {
        false
    }

    /// Ready once [`wait`](Self::wait) would return at once.
    fn poll(&self, _ticket: Ticket, _waker: &Waker) -> Poll<()> {
        Poll::Ready(())
    }

    /// Does what a jump of the clock has made due.
    fn catch_up(&self, _engine: &Engine) {}

    /// The last handle is being dropped.
    fn shut_down(&self, _engine: &Engine) {}
}

/// Hears of every change in this process, after its transaction has unlocked.
pub(crate) trait Tracker: Send + Sync {
    /// Called with no lock held, before the call that made the change returns.
    fn committed(&self, effects: &[Effect]);
}

/// Dropping it ends the tracking.
pub(crate) struct Tracking {
    engine: Weak<Engine>,
    tracker: Arc<dyn Tracker>,
}

impl Drop for Tracking {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.edit_trackers(|all| all.retain(|it| !Arc::ptr_eq(it, &self.tracker)));
        }
    }
}

pub(crate) type Listener = Box<dyn Fn(&Removal) + Send + Sync>;

impl Engine {
    /// Gives the engine its one sink, before it is shared.
    pub(crate) fn set_sink(&self, sink: Arc<dyn EffectSink>) {
        self.observers.sink.get_or_init(|| sink);
        self.flags.set(Flag::HasSink, true);
    }

    #[inline]
    pub(crate) fn has_sink(&self) -> bool {
        self.flags.is(Flag::HasSink)
    }

    /// The encoding, if anybody keeps the bytes.
    #[inline]
    pub(super) fn encoding(&self) -> Option<&'static Encoding> {
        match self.flags.is(Flag::FeedsReplicas) {
            true => self.replication_log.encoding.get().copied(),
            false => self.observers.sink.get()?.encoding(),
        }
    }

    /// Runs `body`, whose writes on this thread return before they are safe. Nobody may be told
    /// that they succeeded until the ticket has been [waited for](Self::wait_for).
    #[inline(always)]
    pub(crate) fn defer<R>(&self, body: impl FnOnce() -> R) -> (R, Ticket) {
        let thread = self
            .observers
            .sink
            .get()
            .map(|_| self.budget.threads.mine());
        let _outer = (thread.as_ref()).map(|it| it.replace_deferred(Some(Ticket::NONE)));
        let result = body();
        let ticket = thread.as_ref().and_then(|it| it.deferred());
        (result, ticket.unwrap_or_default())
    }

    /// Runs `body`, whose writes nobody is told of, and has them made safe in the background.
    pub(crate) fn without_waiting(&self, body: impl FnOnce()) {
        let ((), ticket) = self.defer(body);
        let _ = self.poll_for(ticket, Waker::noop());
    }

    /// Returns once `ticket` is safe, or leaves that to an enclosing [`defer`](Self::defer).
    pub(crate) fn wait_for(&self, ticket: Ticket) -> Result<()> {
        let Some(sink) = self.observers.sink.get().filter(|_| ticket != Ticket::NONE) else {
            return Ok(());
        };
        self.check_process()?;
        let thread = &*self.budget.threads.mine();
        match thread.deferred() {
            // No later success makes up for it.
            Some(earlier) if sink.is_abandoned(earlier) => {}
            Some(earlier) => thread.set_deferred(Some(earlier.max(ticket))),
            None => sink.wait(self, ticket)?,
        }
        Ok(())
    }

    /// Ready once [`wait_for`](Self::wait_for) would not block.
    pub(crate) fn poll_for(&self, ticket: Ticket, waker: &Waker) -> Poll<()> {
        match self.observers.sink.get() {
            Some(sink) if ticket != Ticket::NONE && self.check_process().is_ok() => {
                sink.poll(ticket, waker)
            }
            _ => Poll::Ready(()),
        }
    }

    pub(crate) fn track(&self, tracker: Arc<dyn Tracker>) -> Tracking {
        self.edit_trackers(|trackers| trackers.push(tracker.clone()));
        Tracking {
            engine: self.me.clone(),
            tracker,
        }
    }

    #[cold]
    pub(super) fn tell_trackers(&self, effects: &[Effect]) {
        let trackers = self.observers.trackers.lock().clone();
        for tracker in trackers.iter() {
            contain_panic(|| tracker.committed(effects));
        }
    }

    fn edit_trackers(&self, edit: impl FnOnce(&mut Vec<Arc<dyn Tracker>>)) {
        let mut trackers = self.observers.trackers.lock();
        let mut edited = trackers.to_vec();
        edit(&mut edited);
        self.flags.set(Flag::Tracked, !edited.is_empty());
        *trackers = edited.into();
    }

    /// Has `listener` hear of the keys of `db` that begin with `prefix`.
    pub(super) fn add_listener(&self, db: u8, prefix: &[u8], listener: Arc<Listener>) {
        let mut listeners = self.observers.cache_listeners.lock();
        listeners.push((db, prefix.into(), listener));
        self.flags.set(Flag::HasListener, true);
    }

    pub(super) fn remove_listener(&self, listener: &Arc<Listener>) {
        let mut listeners = self.observers.cache_listeners.lock();
        listeners.retain(|(_, _, it)| !Arc::ptr_eq(it, listener));
        let has_any = self.observers.listener.is_some() || !listeners.is_empty();
        self.flags.set(Flag::HasListener, has_any);
    }

    /// Calls the listeners for each of the thread's removals, with no lock held and no overshoot left.
    ///
    /// Removals that a listener itself causes wait their turn, so none is ever nested.
    #[inline(never)]
    pub(super) fn call_listeners(&self, thread: &ThreadState) {
        let mut pending = thread.removals.lock();
        if pending.is_in_listener || pending.queue.is_empty() {
            return;
        }
        pending.is_in_listener = true;
        let _its_writes_wait_for_themselves = thread.replace_deferred(None);
        while let Some(removal) = pending.queue.pop_front() {
            drop(pending);
            self.tell_listeners(removal);
            pending = thread.removals.lock();
        }
        for garbage in mem::take(&mut *pending).garbage {
            self.worker.free(garbage);
        }
    }

    fn tell_listeners(&self, removal: Removal) {
        let of_caches: SmallVec<[_; 1]> = (self.observers.cache_listeners.lock().iter())
            .filter(|(db, prefix, _)| *db == removal.db && removal.key().starts_with(prefix))
            .map(|(_, _, listener)| listener.clone())
            .collect();
        let own = (self.observers.listener.iter()).filter(|_| removal.db < DATABASES);
        for listener in own.chain(of_caches.iter().map(Arc::as_ref)) {
            // The write that led here has succeeded, whatever a listener does.
            contain_panic(|| listener(&removal));
        }
    }
}
