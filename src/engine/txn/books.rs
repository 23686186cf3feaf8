//! What a transaction has done so far, and what that leaves to do after unlocking.
//!
//! Other threads see its use of memory as what it has reserved, and then as its net result. Room
//! that it frees and takes again, by replacing a value or rolling back, is never theirs to take.

use std::cell::Cell;
use std::task::Waker;

use super::rollback::OldValues;
use crate::engine::Engine;
use crate::engine::budget::Usage;
use crate::engine::changes::{Bookmark, Change, Effect, Encoding, Record, Removal, RemovalCause};
use crate::engine::eviction::EvictionPolicy;
use crate::engine::local::Local;
use crate::engine::pubsub::{Mailbox, Notice};
use crate::engine::standing::Flag;
use crate::engine::store::{Class, Database, Entry, OwnedKey};
use crate::engine::time::Millis;
use crate::engine::wait::Waiter;
use crate::sync::{Arc, thread_local};
use crate::{Error, Result};

/// Values from this size on are freed after unlocking.
const LARGE: usize = 8 << 10;

/// A record's buffer is reused up to this size.
const SPARE_RECORD: usize = 16 << 10;

thread_local! {
    /// So that a write that only has to be recorded allocates nothing for that.
    static SPARE: Cell<Option<Box<Journal>>> = const { Cell::new(None) };
}

pub(super) struct Books<'e> {
    pub(super) engine: &'e Engine,
    pub(super) local: &'e Local,
    now: Option<Millis>,
    /// How much the transaction has added to its keys.
    pub(super) growth: Usage,
    /// The part of `growth` that the volatile policies may evict.
    pub(super) volatile_growth: Usage,
    pub(super) table_growth: i64,
    /// What the thread's account holds for the transaction so far.
    pub(super) reserved: Usage,
    /// The thread's account has changed, so it may be in debt or have some to spare.
    pub(super) charged: bool,
    pub(super) replaying: bool,
    /// No further write is refused for lack of room.
    pub(super) admitted: bool,
    /// Allocated on first use, which a plain write never makes.
    pub(super) journal: Option<Box<Journal>>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// Present while the transaction may yet be undone.
    pub(super) old_values: Option<OldValues>,
    pub(super) intent: Intent,
    pub(super) record: Record,
    pub(super) removals: Vec<Removal>,
    /// The changed keys that somebody is interested in. A key may come more than once.
    pub(super) news: Vec<OwnedKey>,
    /// The awaited keys that changed and then existed, in order. One that was undone serves nobody.
    pub(super) stirred: Vec<OwnedKey>,
    /// The waiters to wake after unlocking.
    pub(super) served: Vec<Arc<Waiter>>,
    pub(super) notices: Vec<Notice>,
    /// About the bytes that `notices` and `removals` keep alive, beyond those of `garbage`.
    pub(super) held_bytes: usize,
    /// The mailboxes that commit has delivered to.
    pub(super) to_wake: Vec<Arc<Mailbox>>,
    /// Those who wait for the history to grow.
    pub(super) feeds_to_wake: Vec<Waker>,
    pub(super) garbage: Garbage,
    pub(super) needs_worker: bool,
}

impl Journal {
    #[inline]
    fn obtain() -> Box<Self> {
        let spare = SPARE.try_with(Cell::take).ok().flatten();
        spare.unwrap_or_default()
    }

    /// Whether it has held a small record, and nothing else.
    #[inline]
    pub(super) fn is_reusable(&self) -> bool {
        let others = self.removals.capacity()
            | self.record.tracked.capacity()
            | self.news.capacity()
            | self.stirred.capacity()
            | self.served.capacity()
            | self.notices.capacity()
            | self.feeds_to_wake.capacity()
            | self.garbage.bytes
            | usize::from(self.needs_worker | self.old_values.is_some());
        others == 0 && (1..=SPARE_RECORD).contains(&self.record.bytes.capacity())
    }

    #[inline]
    pub(super) fn keep_for_reuse(mut self: Box<Self>) {
        self.intent = Intent::default();
        self.record.rewind(Bookmark::default());
        let _ = SPARE.try_with(|spare| spare.set(Some(self)));
    }
}

/// What a transaction is for. This is noted only if the engine records or bars writes.
#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Intent {
    /// It may still expire or evict keys, and does not wait for the record of that.
    #[default]
    Reading,
    /// It changes keys on nobody's behalf, so it is neither refused nor waited for.
    Upkeep,
    Writing,
}

/// What is left to free.
#[derive(Default)]
pub(super) struct Garbage {
    pub(super) entries: Vec<Entry>,
    pub(super) databases: Vec<Database>,
    pub(super) bytes: usize,
}

impl<'e> Books<'e> {
    #[inline]
    pub(super) fn new(engine: &'e Engine, local: &'e Local) -> Self {
        let growth = Usage::default();
        Self {
            engine,
            local,
            now: None,
            growth,
            volatile_growth: growth,
            table_growth: 0,
            reserved: growth,
            charged: false,
            replaying: false,
            admitted: false,
            journal: None,
        }
    }

    #[inline]
    pub(super) fn now(&mut self) -> Millis {
        *self.now.get_or_insert_with(|| self.engine.now())
    }

    /// The time, if it has been read, as it has for any key with a deadline.
    #[inline]
    pub(super) fn time_read(&self) -> Option<Millis> {
        self.now
    }

    pub(super) fn begin_replay(&mut self) {
        self.now = Some(Millis::MIN);
        self.replaying = true;
        self.journal().intent = Intent::Writing;
    }

    pub(super) fn end_replay(&mut self) {
        (self.now, self.replaying) = (None, false);
    }

    /// Whether this is a replica's own transaction, which may change nothing at all.
    #[inline(always)]
    pub(super) fn only_reads(&self) -> bool {
        self.engine.is_replica() && !self.replaying
    }

    #[inline(always)]
    pub(super) fn begin_write(&mut self) -> Result<()> {
        match self.engine.standing.is_plain() {
            true => Ok(()),
            false => self.note_write(),
        }
    }

    #[inline(never)]
    fn note_write(&mut self) -> Result<()> {
        if self.journal().intent == Intent::Reading {
            self.engine.check_writable()?;
            self.journal().intent = Intent::Writing;
        } else if self.only_reads() {
            return Err(Error::ReadOnly);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn records(&self) -> bool {
        self.engine.standing.wants_effects()
    }

    #[inline]
    pub(super) fn journal(&mut self) -> &mut Journal {
        self.journal.get_or_insert_with(Journal::obtain)
    }

    #[inline]
    pub(super) fn old_values(&mut self) -> Option<&mut OldValues> {
        self.journal.as_mut()?.old_values.as_mut()
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, class: Class, amount: Usage) {
        if class.is_pinned() {
            self.engine.ledger.note_fixed(amount);
        } else if class.has_deadline() {
            self.volatile_growth += amount;
        }
        self.growth += amount;
        self.charged = true;
    }

    #[inline]
    pub(super) fn charge_tables(&mut self, before: usize, after: usize) {
        self.table_growth += after as i64 - before as i64;
    }

    /// Lets the policy shrink along with the tables.
    #[inline]
    pub(super) fn shrink_policy(&self, policy: &dyn EvictionPolicy) {
        if self.table_growth < 0 {
            self.engine
                .shrink_policy(self.local, policy, self.unbooked().keys);
        }
    }

    /// What the transaction has added and the account does not hold yet.
    #[inline]
    pub(super) fn unbooked(&self) -> Usage {
        let tables = Usage {
            bytes: self.table_growth,
            keys: 0,
        };
        self.growth + tables - self.reserved
    }

    /// Books the net result. The transaction has ended, and still holds its locks.
    #[inline(always)]
    pub(super) fn close(&self) {
        if self.charged {
            self.local
                .account
                .book(self.unbooked(), self.volatile_growth, self.table_growth);
        }
    }

    /// Records an effect, which is built only if something takes it.
    #[inline(always)]
    pub(super) fn record(&mut self, effect: impl FnOnce() -> Effect) {
        if self.records() {
            self.push_effect(effect());
        }
    }

    #[inline(never)]
    fn push_effect(&mut self, effect: Effect) {
        if let Some((encoding, bytes)) = self.count_effect() {
            (encoding.effect)(&effect, bytes);
        }
        if self.engine.standing.is(Flag::Tracked) {
            self.journal().record.tracked.push(effect);
        }
    }

    #[inline(never)]
    pub(super) fn push_put(&mut self, db: u8, entry: &Entry) {
        if self.engine.standing.is(Flag::Tracked) {
            let (key, change) = (entry.key().into(), Change::Put(entry.clone()));
            self.push_effect(Effect::Key { db, key, change });
        } else if let Some((encoding, bytes)) = self.count_effect() {
            (encoding.put)(db, entry, bytes);
        }
    }

    /// Returns how and where to write the effect, if it is to be written.
    #[inline(always)]
    fn count_effect(&mut self) -> Option<(&'static Encoding, &mut Vec<u8>)> {
        let (encoding, record) = (self.engine.encoding(), &mut self.journal().record);
        record.effects += 1;
        Some((encoding?, &mut record.bytes))
    }

    #[inline]
    pub(super) fn has_listener(&self) -> bool {
        self.engine.listener.is_some()
    }

    /// Disposes of a value that has left the keyspace.
    #[inline(always)]
    pub(super) fn dismiss(&mut self, db: u8, entry: Entry, cause: RemovalCause) {
        if self.has_listener() {
            let journal = self.journal();
            journal.held_bytes += Some(entry.size()).filter(|&size| size < LARGE).unwrap_or(0);
            journal.removals.push(Removal {
                db,
                entry: entry.clone(),
                cause,
            });
        }
        self.free(entry);
    }

    #[inline(always)]
    pub(super) fn free(&mut self, entry: Entry) {
        let size = entry.size();
        if size >= LARGE {
            let garbage = &mut self.journal().garbage;
            garbage.entries.push(entry);
            garbage.bytes += size;
        }
    }

    /// Starts the background thread after unlocking, if the clock has to be watched.
    #[inline]
    pub(super) fn watch_clock(&mut self) {
        self.engine.review_expiry_alarm();
        if !self.engine.worker.is_started() && self.engine.polls_clock() {
            self.journal().needs_worker = true;
        }
    }
}
