//! The life of a transaction: lock, run, hand over the effects, unlock, and clean up.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::books::{Books, Intent, Journal};
use super::news::trip_watchers;
use super::serve::{Locks, serve_waiters};
use super::{Locked, Txn};
use crate::Result;
use crate::engine::Engine;
use crate::engine::changes::{Deferral, Ticket};
use crate::engine::history::wake_all;
use crate::engine::local::{Inside, Local};
use crate::engine::standing::Flag;
use crate::engine::store::Key;

/// From this many bytes on, freeing is left to the background thread.
const VERY_LARGE: usize = 1 << 20;

/// What the caller of a transaction has still to do. A plain write leaves nothing.
#[derive(Default)]
pub(in crate::engine) struct Pending {
    ticket: Ticket,
    /// Only a write waits for its ticket.
    wrote: bool,
    /// Held back, since what changed before it has to be committed all the same.
    panic: Option<Box<dyn Any + Send>>,
}

impl Engine {
    /// Runs a transaction, and then evicts whatever it has pushed over a limit.
    #[inline(always)]
    pub(super) fn run<'e, L: Locks<'e>, R>(
        &'e self,
        lock: impl FnOnce() -> L,
        own_keys: &[Key],
        body: impl FnOnce(&mut Txn<'_, 'e>) -> Result<R>,
    ) -> Result<R> {
        let mine = self.ledger.threads.mine();
        let inside = self.enter_as(mine.value().into())?;
        let (local, mut pending) = (inside.local(), Pending::default());
        let (result, charged) = self.run_locked(inside, lock(), own_keys, &mut pending, body);
        if charged && self.ledger.is_limited() {
            self.evict_debt(local, own_keys, &mut pending)?;
        }
        if self.listener.is_some() || pending.wrote || pending.panic.is_some() {
            self.finish(local, pending)?;
        }
        result.expect("a panic has resumed by now")
    }

    /// Runs a transaction over one shard that only frees memory, on behalf of a [`run`](Self::run).
    #[inline(always)]
    pub(in crate::engine) fn run_freeing<R>(
        &self,
        inside: Inside,
        shard: u8,
        pending: &mut Pending,
        body: impl FnOnce(&mut Txn) -> R,
    ) -> Option<R> {
        self.run_locked(inside, [self.lock(shard)], &[], pending, body)
            .0
    }

    /// Returns the result, unless `body` panicked, and whether the thread's account changed.
    #[inline(always)]
    fn run_locked<'e, R>(
        &'e self,
        inside: Inside<'e>,
        mut shards: impl Locks<'e>,
        own_keys: &[Key],
        pending: &mut Pending,
        body: impl FnOnce(&mut Txn<'_, 'e>) -> R,
    ) -> (Option<R>, bool) {
        let mut for_waiters = None;
        if shards.as_mut().iter().any(|(_, it)| !it.links.is_empty()) {
            (shards, for_waiters) = self.lock_for_waiters(shards, own_keys);
        }
        let mut txn = Txn {
            shards: shards.as_mut(),
            books: Books::new(self, inside.local()),
        };
        let result = catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || body(&mut txn),
        ));
        let result = result.map_err(|panic| pending.panic = Some(panic)).ok();
        let books = &mut txn.books;
        match for_waiters {
            None => self.conclude(inside, shards, books, pending),
            Some(others) => self.conclude_with(others, inside, shards, books, pending),
        }
        (result, books.charged && !books.replaying)
    }

    #[cold]
    fn conclude_with<'e>(
        &'e self,
        mut others: Vec<Locked<'e>>,
        inside: Inside<'e>,
        shards: impl Locks<'e>,
        books: &mut Books<'e>,
        pending: &mut Pending,
    ) {
        others.extend(shards);
        others.sort_unstable_by_key(|(number, _)| *number);
        self.conclude(inside, others, books, pending);
    }

    /// Serves waiters, commits, unlocks and cleans up.
    #[inline(always)]
    fn conclude<'e>(
        &'e self,
        inside: Inside<'e>,
        mut shards: impl Locks<'e>,
        books: &mut Books<'e>,
        pending: &mut Pending,
    ) {
        let Some(journal) = &books.journal else {
            books.close();
            return drop((shards, inside));
        };
        if !(journal.news.is_empty() && journal.stirred.is_empty())
            && let Err(panic) = serve_waiters(shards.as_mut(), books)
        {
            pending.panic.get_or_insert(panic);
        }
        books.close();
        let mut journal = books.journal.take().expect("it was there before serving");
        trip_watchers(shards.as_mut(), &journal.news);
        pending.ticket = pending.ticket.max(self.commit(&mut journal));
        pending.wrote |= journal.intent == Intent::Writing && self.has_sink();
        drop((shards, inside));
        self.dispose_of(books.local, journal);
    }

    #[inline(never)]
    fn commit(&self, journal: &mut Journal) -> Ticket {
        if !journal.notices.is_empty() {
            journal.to_wake = self.broker.deliver(&journal.notices);
        }
        let (record, to_wake) = (&journal.record, &mut journal.feeds_to_wake);
        if record.effects > 0 && self.standing.is(Flag::Leading) {
            self.history.append(&record.bytes, to_wake);
        }
        let needs_ticket = journal.intent == Intent::Writing || record.effects > 0;
        let Some(sink) = self.sink.get().filter(|_| needs_ticket) else {
            return Ticket::NONE;
        };
        let ticket = sink.append(record);
        for waiter in &journal.served {
            waiter.ticket.get_or_init(|| ticket);
        }
        ticket
    }

    #[inline(never)]
    fn dispose_of(&self, local: &Local, journal: Box<Journal>) {
        match journal.is_reusable() {
            true => journal.keep_for_reuse(),
            false => self.clean_up(local, journal),
        }
    }

    #[inline(never)]
    fn clean_up(&self, local: &Local, journal: Box<Journal>) {
        journal.served.iter().for_each(|waiter| waiter.wake());
        journal.to_wake.iter().for_each(|mailbox| mailbox.wake());
        wake_all(journal.feeds_to_wake);
        if !journal.record.tracked.is_empty() {
            self.tell_trackers(&journal.record.tracked);
        }
        drop(journal.record);
        if journal.needs_worker {
            self.start_worker();
        }
        let garbage = Some(journal.garbage).filter(|garbage| garbage.bytes >= VERY_LARGE);
        if !journal.removals.is_empty() && !self.standing.is(Flag::Loading) {
            let mut waiting = local.unannounced.lock();
            waiting.removals.extend(journal.removals);
            waiting.garbage.extend(garbage.map(|it| Box::new(it) as _));
        } else if let Some(garbage) = garbage {
            self.free_in_background(garbage);
        }
    }

    #[inline(never)]
    fn finish(&self, local: &Local, pending: Pending) -> Result<()> {
        // Any sooner, and the listener's writes would evict for this one without sparing its keys.
        if let Some(listener) = &self.listener {
            let _waiting_for_itself = Deferral::suspend(local);
            self.announce(local, listener);
        }
        let waited = pending.wrote.then(|| self.wait_for(pending.ticket));
        match pending.panic {
            Some(panic) => resume_unwind(panic),
            None => waited.unwrap_or(Ok(())),
        }
    }
}
