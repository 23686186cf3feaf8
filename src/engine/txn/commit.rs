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
        let mut ticket = self.clean_up(aftermath);
        if must_settle {
            ticket = ticket.max(self.evict_debt(local, own_keys)?);
        }
        if let (Some(ticket), Some(sink)) = (ticket, &self.sink) {
            sink.wait(ticket)?;
        }
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Runs a transaction over one shard that only frees memory, and so has no debt to settle.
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
        if !journal.removals.is_empty() {
            self.announce(local, journal.removals);
        }
        if journal.garbage.bytes >= VERY_LARGE {
            self.free_in_background(journal.garbage);
        }
    }
}
