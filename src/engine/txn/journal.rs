//! What a transaction has done so far, and what that leaves to do at its commit.
//!
//! Other threads see its use of memory as what it has reserved, and then as its net result. Room
//! that it frees and takes again, by replacing a value or rolling back, is never theirs to take.

use std::cell::Cell;
use std::iter;
use std::task::Waker;

use super::guard::Overwrite;
use super::rollback::{OldValues, Savepoint};
use super::waiter::Waiter;
use crate::engine::effect::{Bookmark, Change, Effect, Encoding, Record, Removal, RemovalCause};
use crate::engine::eviction::{AdaptiveShard, EvictionPolicy};
use crate::engine::flags::Flag;
use crate::engine::pubsub::{Event, KeyspaceEvents, Mailbox, Notification, Publication};
use crate::engine::store::{Class, DATABASES, Database, Entry, Key, OwnedKey, Usage};
use crate::engine::thread::ThreadState;
use crate::engine::time::Millis;
use crate::engine::{Engine, compaction};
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

pub(super) struct TxnState<'e> {
    pub(super) engine: &'e Engine,
    pub(super) thread: &'e ThreadState,
    now: Option<Millis>,
    /// How much the transaction has added to its keys.
    pub(super) growth: Usage,
    /// The part of `growth` that the volatile policies may evict.
    pub(super) volatile_growth: Usage,
    pub(super) table_growth: i64,
    /// What the thread's quota holds for the transaction so far.
    pub(super) reserved: Usage,
    /// The thread has been charged or credited, so it may overshoot or have room to spare.
    pub(super) charged: bool,
    pub(super) replaying: bool,
    /// No further write is refused for lack of room.
    pub(super) admitted: bool,
    /// It is one operation on one key.
    pub(super) is_single: bool,
    /// Allocated on first use, which a plain write never makes.
    pub(super) journal: Option<Box<Journal>>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// Present while the transaction may yet be undone.
    pub(super) old_values: Option<OldValues>,
    /// On a full disk: where to roll back to if it does more than remove, and the error for that.
    pub(super) only_removals: Option<Box<(Savepoint, Error)>>,
    pub(super) intent: Intent,
    pub(super) record: Record,
    pub(super) removals: Vec<Removal>,
    /// The changed keys that somebody is interested in. A key may come more than once.
    pub(super) changed_keys: Vec<OwnedKey>,
    /// The awaited keys that changed and then existed, in order. One that was undone serves nobody.
    pub(super) ready_keys: Vec<OwnedKey>,
    /// The waiters to wake after unlocking.
    pub(super) served: Vec<Arc<Waiter>>,
    pub(super) publications: Vec<Publication>,
    /// About the bytes that `publications` and `removals` keep alive, beyond those of `garbage`.
    pub(super) held_bytes: usize,
    /// The mailboxes that commit has delivered to.
    pub(super) to_wake: Vec<Arc<Mailbox>>,
    /// Those who wait for the replication log to grow.
    pub(super) feeds_to_wake: Vec<Waker>,
    pub(super) garbage: Garbage,
    pub(super) starts_sweeper: bool,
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
            | self.changed_keys.capacity()
            | self.ready_keys.capacity()
            | self.served.capacity()
            | self.publications.capacity()
            | self.feeds_to_wake.capacity()
            | self.garbage.bytes
            | usize::from(self.starts_sweeper | self.old_values.is_some());
        others == 0 && (1..=SPARE_RECORD).contains(&self.record.bytes.capacity())
    }

    #[inline]
    pub(super) fn keep_for_reuse(mut self: Box<Self>) {
        self.intent = Intent::default();
        self.record.rewind(Bookmark::default());
        let _ = SPARE.try_with(|spare| spare.set(Some(self)));
    }
}

/// What a transaction is for. This is noted only if the engine records or denies writes.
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

impl Drop for Garbage {
    fn drop(&mut self) {
        if !self.databases.is_empty() {
            self.databases.clear();
            compaction::return_memory(self.bytes);
        }
    }
}

impl<'e> TxnState<'e> {
    #[inline]
    pub(super) fn new(engine: &'e Engine, thread: &'e ThreadState) -> Self {
        let growth = Usage::default();
        Self {
            engine,
            thread,
            now: None,
            growth,
            volatile_growth: growth,
            table_growth: 0,
            reserved: growth,
            charged: false,
            replaying: false,
            admitted: false,
            is_single: false,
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
        match self.engine.flags.is_plain() {
            true => Ok(()),
            false => self.note_write(),
        }
    }

    #[inline(never)]
    fn note_write(&mut self) -> Result<()> {
        if self.journal().intent == Intent::Reading {
            self.engine.check_writable()?;
            self.prepare_for_full_disk();
            self.journal().intent = Intent::Writing;
        } else if self.only_reads() {
            return Err(Error::ReadOnly);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn records(&self) -> bool {
        self.engine.flags.wants_effects()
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
            self.engine.budget.add_unevictable(amount);
        } else if class.has_deadline() {
            self.volatile_growth += amount;
        }
        self.growth += amount;
        self.charged = true;
    }

    #[inline]
    pub(super) fn charge_tables(&mut self, before: usize, after: usize) {
        if after != before && self.engine.budget.counts_overhead {
            self.table_growth += after as i64 - before as i64;
        }
    }

    /// Lets the policy shrink along with a shard's tables, which may be cleared of their keys.
    #[inline(never)]
    pub(super) fn shrink_policy(
        &self,
        policy: &dyn EvictionPolicy,
        adaptive: &mut Option<AdaptiveShard>,
        is_cleared: bool,
    ) {
        let keys = || self.engine.budget.estimate().keys + self.uncommitted().keys;
        (self.engine.evictor).shrink_policy(
            &self.engine.budget,
            self.thread,
            policy,
            adaptive,
            is_cleared,
            keys,
        );
    }

    /// What the transaction has added and the quota does not hold yet.
    #[inline]
    pub(super) fn uncommitted(&self) -> Usage {
        let tables = Usage {
            bytes: self.table_growth,
            keys: 0,
        };
        self.growth + tables - self.reserved
    }

    #[inline(always)]
    pub(super) fn may_overshoot(&self) -> bool {
        !self
            .engine
            .budget
            .covers(&self.thread.quota, self.uncommitted())
    }

    /// Charges the net result. The transaction has ended, and still holds its locks.
    #[inline(always)]
    pub(super) fn charge_quota(&self) {
        if self.charged {
            self.thread.quota.charge_in_parts(
                self.uncommitted(),
                self.volatile_growth,
                self.table_growth,
            );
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
        if let Effect::Key {
            db: DATABASES.., ..
        } = effect
        {
            return;
        }
        if let Some((encoding, bytes)) = self.count_effect() {
            (encoding.effect)(&effect, bytes);
        }
        if self.engine.flags.is(Flag::Tracked) {
            self.journal().record.tracked.push(effect);
        }
    }

    #[inline(never)]
    pub(super) fn push_put(&mut self, db: u8, entry: &Entry) {
        if self.engine.flags.is(Flag::Tracked) {
            let (key, change) = (entry.key().into(), Change::Put(entry.clone()));
            self.push_effect(Effect::Key { db, key, change });
        } else if let Some((encoding, bytes)) = self.count_effect() {
            (encoding.put)(db, entry, bytes);
        }
    }

    /// [`push_put`](Self::push_put) for an operation's last effect. If that is all of the
    /// transaction, it goes straight to the replication log, and no journal is needed.
    #[inline(never)]
    pub(super) fn push_last_put(&mut self, db: u8, entry: &Entry) {
        let is_all = self.is_single && self.journal.is_none();
        let is_direct = is_all && self.engine.flags.only_feeds_replicas();
        if !(is_direct && self.engine.replication_log.try_append_put(db, entry)) {
            self.push_put(db, entry);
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
        self.engine.flags.is(Flag::HasListener)
    }

    /// Disposes of a value that has left the keyspace.
    #[inline(always)]
    pub(super) fn report_removal(&mut self, db: u8, entry: Entry, cause: RemovalCause) {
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
        if size >= LARGE && !entry.is_live() {
            let garbage = &mut self.journal().garbage;
            garbage.entries.push(entry);
            garbage.bytes += size;
        }
    }

    /// Has somebody watch the clock: the sweeper, which commit starts, or the clock's own alarm.
    #[inline]
    pub(super) fn need_time(&mut self) {
        let engine = self.engine;
        if engine.clock.has_alarm() && engine.is_expiry_observed() {
            engine.clock.reschedule_alarm();
        }
        if engine.needs_sweeper() {
            self.journal().starts_sweeper = true;
        }
    }

    #[inline(always)]
    pub(super) fn wants_events(&self) -> bool {
        self.engine.broker.wanted() != KeyspaceEvents::NONE
    }

    #[inline(always)]
    pub(super) fn emit<'f>(
        &mut self,
        key: Key,
        event: Event,
        fields: impl Iterator<Item = &'f [u8]>,
    ) {
        if self.wants_events() {
            self.push_event(key, event, fields);
        }
    }

    /// Tells of a value that has given way to another, if there was one.
    #[inline(always)]
    pub(super) fn emit_overwrite(&mut self, key: Key, Overwrite { old, new }: Overwrite) {
        if let Some(old) = old {
            self.emit(key, Event::OVERWRITTEN, iter::empty());
            if old != new {
                self.emit(key, Event::TYPE_CHANGED, iter::empty());
            }
        }
    }

    /// Keeps a publication, with `bytes` of its own, until commit.
    pub(super) fn hold(&mut self, publication: Publication, bytes: usize) {
        let journal = self.journal();
        journal.held_bytes = journal
            .held_bytes
            .saturating_add(size_of::<Publication>() + bytes);
        journal.publications.push(publication);
    }

    #[cold]
    fn push_event<'f>(&mut self, key: Key, event: Event, fields: impl Iterator<Item = &'f [u8]>) {
        let wanted = self.engine.broker.wanted();
        // Effects do not say which operation made them, but they do say why a key went.
        let is_known = !self.replaying || (event.is_removal() && self.engine.is_replica());
        if event.is_among(wanted) && is_known && key.is_public() {
            let notification = Notification::new(wanted, event, &key, fields);
            self.hold(Publication::Event(notification), key.name.len());
        }
    }
}
