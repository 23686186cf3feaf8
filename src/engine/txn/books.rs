//! What a transaction has done so far, and what that leaves to do after unlocking.

use super::rollback::OldValues;
use crate::engine::Engine;
use crate::engine::clock::Millis;
use crate::engine::effect::Effect;
use crate::engine::entry::Entry;
use crate::engine::local::Local;
use crate::engine::removal::{Removal, RemovalCause};
use crate::engine::shard::Database;
use crate::engine::slot::Class;
use crate::engine::usage::Usage;

/// Values from this size on are freed after unlocking.
const LARGE: usize = 8 << 10;

pub(super) struct Books<'e> {
    pub(super) engine: &'e Engine,
    pub(super) local: &'e Local,
    now: Option<Millis>,
    /// How much the transaction has added to its keys.
    pub(super) growth: Usage,
    /// The thread's account has changed, so it may be in debt or have some to spare.
    pub(super) charged: bool,
    pub(super) replaying: bool,
    /// Allocated on first use, which a plain write never makes.
    pub(super) journal: Option<Box<Journal>>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// Present while the transaction may yet be undone.
    pub(super) old_values: Option<OldValues>,
    pub(super) effects: Vec<Effect>,
    pub(super) removals: Vec<Removal>,
    pub(super) garbage: Garbage,
    pub(super) needs_worker: bool,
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
            charged: false,
            replaying: false,
            journal: None,
        }
    }

    #[inline]
    pub(super) fn now(&mut self) -> Millis {
        *self.now.get_or_insert_with(|| self.engine.now())
    }

    /// The time, if it has been read, as it has for any key with a deadline.
    #[inline]
    pub(super) fn time_read(&self) -> Millis {
        self.now.unwrap_or_default()
    }

    pub(super) fn begin_replay(&mut self) {
        self.now = Some(Millis::MIN);
        self.replaying = true;
    }

    pub(super) fn journal(&mut self) -> &mut Journal {
        self.journal.get_or_insert_default()
    }

    #[inline]
    pub(super) fn old_values(&mut self) -> Option<&mut OldValues> {
        self.journal.as_mut()?.old_values.as_mut()
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, class: Class, amount: Usage) {
        self.engine
            .ledger
            .charge(&self.local.account, class, amount);
        self.growth += amount;
        self.charged = true;
    }

    #[inline]
    pub(super) fn charge_tables(&mut self, before: usize, after: usize) {
        if before != after {
            self.local
                .account
                .spend(Usage::of_bytes(after) - Usage::of_bytes(before));
            self.charged = true;
        }
    }

    /// Records an effect, which is built only if something takes it.
    #[inline(always)]
    pub(super) fn record(&mut self, effect: impl FnOnce() -> Effect) {
        if self.engine.sink.is_some() {
            self.push_effect(effect());
        }
    }

    #[inline(never)]
    fn push_effect(&mut self, effect: Effect) {
        self.journal().effects.push(effect);
    }

    #[inline]
    pub(super) fn has_listener(&self) -> bool {
        self.engine.listener.is_some()
    }

    /// Disposes of a value that has left the keyspace.
    #[inline(always)]
    pub(super) fn dismiss(&mut self, db: u8, entry: Entry, cause: RemovalCause) {
        if self.has_listener() {
            self.journal().removals.push(Removal {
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
        if !self.engine.worker.is_started() && self.engine.polls_clock() {
            self.journal().needs_worker = true;
        }
    }
}
