//! Handing effects to whatever keeps them, and waiting until they are safe.

use std::task::{Poll, Waker};

use super::record::{Encoding, Record};
use crate::Result;
use crate::engine::Engine;
use crate::engine::local::Local;
use crate::engine::standing::Flag;
use crate::sync::{Arc, Ordering::Relaxed};

/// A position in a sink, to wait on. The default is before everything, and needs no waiting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    pub(crate) const NONE: Self = Self(0);
}

/// Takes the effects of each transaction that changed something.
pub(crate) trait EffectSink: Send + Sync {
    /// How it wants them written, or `None` if it only counts them. This changes only while no
    /// transaction is running.
    fn encoding(&self) -> Option<&'static Encoding>;

    /// Called before the transaction unlocks, so each key's changes arrive in their order.
    ///
    /// A write that changed nothing passes no effects, and still needs a ticket: it may have found
    /// its work done by a transaction that is not safe yet.
    fn append(&self, record: &Record) -> Ticket;

    /// Called with no lock held. Returns once everything up to `ticket` is safe.
    fn wait(&self, ticket: Ticket) -> Result<()>;

    /// Ready once [`wait`](Self::wait) would return at once.
    fn poll(&self, _ticket: Ticket, _waker: &Waker) -> Poll<()> {
        Poll::Ready(())
    }

    /// Does what a jump of the clock has made due.
    fn catch_up(&self, _engine: &Engine) {}

    /// The last handle is being dropped.
    fn shut_down(&self, _engine: &Engine) {}
}

impl Engine {
    /// Gives the engine its one sink, before it is shared.
    pub(crate) fn set_sink(&self, sink: Arc<dyn EffectSink>) {
        self.sink.get_or_init(|| sink);
        self.standing.set(Flag::HasSink, true);
    }

    #[inline]
    pub(crate) fn has_sink(&self) -> bool {
        self.standing.is(Flag::HasSink)
    }

    /// Runs `body`, whose writes on this thread return before they are safe. Nobody may be told
    /// that they succeeded until the ticket has been [waited for](Self::wait_for).
    #[inline(always)]
    pub(crate) fn defer<R>(&self, body: impl FnOnce() -> R) -> (R, Ticket) {
        let local = self.sink.get().map(|_| self.ledger.threads.mine());
        let deferral = (local.as_ref()).map(|local| Deferral::begin(local, Some(Ticket::NONE)));
        let result = body();
        let ticket = deferral.and_then(|it| deferred(it.local));
        (result, ticket.unwrap_or_default())
    }

    /// Runs `body`, whose writes nobody is told of, and has them made safe in the background.
    pub(crate) fn without_waiting(&self, body: impl FnOnce()) {
        let ((), ticket) = self.defer(body);
        let _ = self.poll_for(ticket, Waker::noop());
    }

    /// Returns once `ticket` is safe, or leaves that to an enclosing [`defer`](Self::defer).
    pub(crate) fn wait_for(&self, ticket: Ticket) -> Result<()> {
        let Some(sink) = self.sink.get().filter(|_| ticket != Ticket::NONE) else {
            return Ok(());
        };
        let local = &*self.ledger.threads.mine();
        match deferred(local) {
            Some(earlier) => set_deferred(local, Some(earlier.max(ticket))),
            None => self.shut_out(|| sink.wait(ticket))?,
        }
        Ok(())
    }

    /// Ready once [`wait_for`](Self::wait_for) would not block.
    pub(crate) fn poll_for(&self, ticket: Ticket, waker: &Waker) -> Poll<()> {
        match self.sink.get() {
            Some(sink) if ticket != Ticket::NONE => sink.poll(ticket, waker),
            _ => Poll::Ready(()),
        }
    }
}

/// Puts back what the thread had deferred before, even after a panic.
pub(crate) struct Deferral<'e> {
    local: &'e Local,
    outer: Option<Ticket>,
}

impl<'e> Deferral<'e> {
    /// Until the result is dropped, the thread's writes wait for themselves again.
    pub(crate) fn suspend(local: &'e Local) -> Self {
        Self::begin(local, None)
    }

    fn begin(local: &'e Local, inner: Option<Ticket>) -> Self {
        let outer = deferred(local);
        set_deferred(local, inner);
        Self { local, outer }
    }
}

impl Drop for Deferral<'_> {
    fn drop(&mut self) {
        set_deferred(self.local, self.outer);
    }
}

fn deferred(local: &Local) -> Option<Ticket> {
    local.deferred.load(Relaxed).checked_sub(1).map(Ticket)
}

fn set_deferred(local: &Local, ticket: Option<Ticket>) {
    let encoded = ticket.map_or(0, |Ticket(position)| position + 1);
    local.deferred.store(encoded, Relaxed);
}
