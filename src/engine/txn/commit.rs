//! The life of a transaction: lock, run, hand over the effects, unlock, and clean up.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::books::{Books, Journal};
use super::{Locked, Txn};
use crate::Result;
use crate::engine::Engine;
use crate::engine::effect::Ticket;
use crate::engine::key::Key;
use crate::engine::local::Local;
use crate::sync::thread;

/// From this many bytes on, freeing is left to the background thread.
const VERY_LARGE: usize = 1 << 20;

/// What a transaction leaves to do once its locks are released.
pub(in crate::engine) struct Aftermath<'e> {
    local: &'e Local,
    charged: bool,
    journal: Option<(Box<Journal>, Option<Ticket>)>,
}

impl Engine {
    /// Runs a transaction, and then evicts whatever it has pushed over a limit.
    #[inline(always)]
    pub(super) fn run<'e, L: AsMut<[Locked<'e>]>, R>(
        &'e self,
        lock: impl FnOnce() -> L,
        own_keys: &[Key],
        body: impl FnOnce(&mut Txn) -> Result<R>,
    ) -> Result<R> {
        let (result, aftermath) = self.run_locked(lock, body)?;
        let must_settle = aftermath.charged && self.ledger.is_limited();
        let local = aftermath.local;
        let ticket = self.clean_up(aftermath);
        let evicted = if must_settle {
            self.evict_debt(local, own_keys)
        } else {
            Ok(None)
        };
        // Any sooner, and the listener's writes would evict for this one without sparing its keys.
        if let Some(listener) = &self.listener {
            self.announce(local, listener);
        }
        let ticket = ticket.max(evicted?);
        if let (Some(ticket), Some(sink)) = (ticket, &self.sink) {
            sink.wait(ticket)?;
        }
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Runs a transaction over one shard that only frees memory, and so has no debt to settle.
    /// The [`run`](Self::run) that it evicts for calls the listener.
    #[inline]
    pub(in crate::engine) fn run_freeing<R>(
        &self,
        shard: u8,
        body: impl FnOnce(&mut Txn) -> R,
    ) -> Result<(R, Option<Ticket>)> {
        let (result, aftermath) = self.run_locked(|| [self.lock(shard)], body)?;
        let ticket = self.clean_up(aftermath);
        Ok((result.unwrap_or_else(|panic| resume_unwind(panic)), ticket))
    }

    /// A panic is held back, since what changed before it has to be committed all the same.
    #[inline(always)]
    fn run_locked<'e, L: AsMut<[Locked<'e>]>, R>(
        &'e self,
        lock: impl FnOnce() -> L,
        body: impl FnOnce(&mut Txn) -> R,
    ) -> Result<(thread::Result<R>, Aftermath<'e>)> {
        let inside = self.enter()?;
        let mut shards = lock();
        let mut txn = Txn {
            shards: shards.as_mut(),
            books: Books::new(self, inside.local()),
        };
        let result = catch_unwind(AssertUnwindSafe(|| body(&mut txn)));
        txn.books.close();
        let Books {
            local,
            charged,
            replaying,
            journal,
            ..
        } = txn.books;
        let journal = journal.map(|journal| {
            let ticket = self.commit(&journal);
            (journal, ticket)
        });
        Ok((
            result,
            Aftermath {
                local,
                charged: charged && !replaying,
                journal,
            },
        ))
    }

    fn commit(&self, journal: &Journal) -> Option<Ticket> {
        let sink = self.sink.as_ref().filter(|_| !journal.effects.is_empty())?;
        Some(sink.append(&journal.effects))
    }

    #[inline]
    fn clean_up(&self, aftermath: Aftermath) -> Option<Ticket> {
        let (journal, ticket) = aftermath.journal?;
        self.close_journal(aftermath.local, *journal);
        ticket
    }

    #[inline(never)]
    fn close_journal(&self, local: &Local, journal: Journal) {
        drop(journal.effects);
        if journal.needs_worker {
            self.start_worker();
        }
        let garbage = Some(journal.garbage).filter(|garbage| garbage.bytes >= VERY_LARGE);
        if !journal.removals.is_empty() {
            let mut waiting = local.unannounced.lock();
            waiting.removals.extend(journal.removals);
            waiting.garbage.extend(garbage.map(|it| Box::new(it) as _));
        } else if let Some(garbage) = garbage {
            self.free_in_background(garbage);
        }
    }
}
