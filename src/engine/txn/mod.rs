//! Transactions: every write, and every read that has to change something or wait for a writer.
//!
//! A transaction holds the exclusive locks of its shards, taken in ascending order. It reads the
//! clock at most once, after locking, so time stands still inside it.
//!
//! [`commit`] has its life from locking to eviction, and [`guard`] each change to a key.

mod bulk;
mod collection;
mod commit;
mod databases;
mod dynamic;
mod guard;
mod journal;
mod mutators;
mod replay;
mod rollback;
mod serve;
mod staging;
mod text;
mod undo;
mod waiter;

use std::iter;
use std::task::Waker;

use rand::rngs::SmallRng;

pub(crate) use collection::Writer;
pub(crate) use dynamic::DynamicTxn;
pub(crate) use guard::KeyGuard;
pub(super) use guard::LONE_KEY_TABLE;
pub(super) use replay::apply_all;
pub(crate) use replay::{Run, StringPut};
pub(crate) use staging::Staging;
pub(crate) use waiter::{Request, Taken, Waiter, Wanted};
pub(super) use waiter::{State, WaitQueue, Waiters};

use super::Engine;
use super::effect::{Change, Effect};
use super::pubsub::{Event, Message, Publication};
use super::shard::{Locked, Shard};
use super::store::{Key, prefetch};
use super::thread::ThreadState;
use super::time::Millis;
use super::view::View;
use crate::sync::Arc;
use crate::{Error, Result};
use guard::Overwrite;
use journal::{Intent, TxnState};

/// What a transaction locks.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    /// The shards of these keys. The keys themselves are the last to be evicted for it.
    Keys(&'a [Key<'a>]),
    Shard(u8),
    Everything,
}

impl Scope<'_> {
    pub(crate) const NOTHING: Self = Self::Keys(&[]);
}

pub(crate) struct Txn<'t, 'e> {
    /// In ascending order.
    shards: &'t mut [Locked<'e>],
    state: TxnState<'e>,
}

impl<'e> Txn<'_, 'e> {
    pub(crate) fn key<'a>(&self, db: u8, name: &'a [u8]) -> Key<'a> {
        self.state.engine.key(db, name)
    }

    #[inline]
    pub(crate) fn now(&mut self) -> Millis {
        self.state.now()
    }

    pub(crate) fn rng(&self) -> SmallRng {
        self.state.engine.rng()
    }

    /// Starts to load `keys`, whose shards are locked.
    pub(super) fn prefetch(&self, keys: &[Key]) {
        if keys.len() > 1 {
            let shard = |key: &Key| locked(self.shards, key.address.shard);
            prefetch(
                keys.iter()
                    .filter_map(|key| Some((&shard(key)?.databases, key))),
            );
        }
    }

    /// Makes this a write, unless writes are denied. Even if it then changes nothing, its caller
    /// waits until all that it may have seen is safe.
    #[inline(always)]
    pub(crate) fn begin_write(&mut self) -> Result<()> {
        self.state.begin_write()
    }

    /// From here on, changes are neither refused nor waited for.
    pub(super) fn begin_upkeep(&mut self) {
        if !self.state.engine.flags.is_plain() {
            self.state.journal().intent = Intent::Upkeep;
        }
    }

    /// Has commit give `waiter` its ticket.
    pub(super) fn note_served(&mut self, waiter: Arc<Waiter>) {
        if self.state.engine.has_sink() {
            self.wake_afterwards(waiter);
        }
    }

    pub(super) fn wake_afterwards(&mut self, waiter: Arc<Waiter>) {
        self.state.journal().served.push(waiter);
    }

    /// The readers of the replication log to wake after unlocking.
    pub(super) fn feeds_to_wake(&mut self) -> &mut Vec<Waker> {
        &mut self.state.journal().feeds_to_wake
    }

    /// Looks up a key to change it, and expires it if it is due.
    #[inline(always)]
    pub(crate) fn open<'g>(&'g mut self, key: &Key<'g>) -> Result<KeyGuard<'g, 'e>> {
        self.begin_write()?;
        self.open_for_upkeep(key)
    }

    /// [`open`](Self::open), for a read that at most changes what no reply depends on.
    #[inline(always)]
    pub(crate) fn open_for_upkeep<'g>(&'g mut self, key: &Key<'g>) -> Result<KeyGuard<'g, 'e>> {
        let shard = locked_mut(self.shards, key.address.shard).ok_or_else(|| key.undeclared())?;
        Ok(KeyGuard::open(shard, &mut self.state, *key))
    }

    /// Looks up a key to read it, which counts as a hit or a miss.
    #[inline]
    pub(crate) fn view<'g>(&'g mut self, key: &Key<'g>) -> Result<View<'g>> {
        let mut key = self.open_for_upkeep(key)?;
        key.emit_if_missing();
        Ok(key.into_view().counted())
    }

    /// Runs `read` on the [`view`](Self::view) of each key.
    pub(crate) fn view_each<R>(
        &mut self,
        keys: &[Key],
        read: impl Fn(View) -> R,
    ) -> Result<Vec<R>> {
        let mut results = Vec::with_capacity(keys.len());
        for key in keys {
            results.push(read(self.view(key)?));
        }
        Ok(results)
    }

    /// Looks up a key to read it, which does not count.
    pub(crate) fn peek<'g>(&'g mut self, key: &Key<'g>) -> Result<View<'g>> {
        Ok(self.open_for_upkeep(key)?.into_view())
    }

    /// Gives `to` the value and deadline of `from`, which must exist.
    pub(crate) fn copy(&mut self, from: &Key, to: &Key) -> Result<Overwrite> {
        let source = self
            .open(from)?
            .view()
            .entry()
            .cloned()
            .ok_or(Error::NoSuchKey)?;
        let change = || Change::CopiedFrom {
            db: from.db,
            key: from.name.into(),
        };
        self.open(to)?.put_copy(&source, change)
    }

    /// Moves the value, deadline and pin of `from`, which must exist, to another key.
    pub(crate) fn rename(&mut self, from: &Key, to: &Key) -> Result<Overwrite> {
        let source = self.open(from)?.slot().map(|slot| slot.entry().size());
        let value_size = source.ok_or(Error::NoSuchKey)? - from.name.len();
        let target = self.open(to)?;
        target.check_name()?;
        if to.name.len() > from.name.len() {
            target.check_size(value_size + to.name.len())?;
        }
        let mut source = self.open(from)?;
        let slot = source.take().ok_or(Error::NoSuchKey)?;
        source.note_change();
        let change = || Change::MovedFrom {
            db: from.db,
            key: from.name.into(),
        };
        Ok(self.open(to)?.put_moved(slot, change))
    }

    /// Publishes `message` on commit, and returns how many subscriptions it would reach now.
    pub(crate) fn publish(&mut self, message: Message) -> usize {
        let receivers = self.state.engine.broker.count_receivers(&message);
        if receivers > 0 {
            let size = message.size() as usize;
            self.state.hold(Publication::Message(message), size);
        }
        receivers
    }

    /// Names an event of a key that the transaction has changed.
    #[inline]
    pub(crate) fn notify(&mut self, key: &Key, event: Event) {
        self.state.emit(*key, event, iter::empty());
    }

    /// Tells of the value that a copy or a rename has replaced, if there was one.
    pub(crate) fn notify_overwrite(&mut self, key: &Key, overwrite: Overwrite) {
        self.state.emit_overwrite(*key, overwrite);
    }

    /// Runs `first` and then `second`, and tells of their events in the opposite order.
    pub(crate) fn with_events_swapped(
        &mut self,
        first: impl FnOnce(&mut Self) -> Result<()>,
        second: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let count = |txn: &Self| {
            txn.state
                .journal
                .as_ref()
                .map_or(0, |it| it.publications.len())
        };
        let start = count(self);
        first(self)?;
        let middle = count(self);
        second(self)?;
        if let Some(journal) = &mut self.state.journal {
            journal.publications[start..].rotate_left(middle - start);
        }
        Ok(())
    }

    /// Admits every further write in advance, however far they overshoot together. Only one that
    /// would take a single key past the whole limit still fails.
    pub(crate) fn admit_the_rest(&mut self) {
        self.state.admitted = true;
    }

    /// Whether the transaction has changed a key that is watched or waited for.
    pub(super) fn has_changed_watched_key(&self) -> bool {
        (self.state.journal.as_ref()).is_some_and(|journal| !journal.changed_keys.is_empty())
    }

    /// Has somebody watch the clock from the commit on.
    pub(super) fn need_time(&mut self) {
        self.state.need_time();
    }

    pub(super) fn record(&mut self, effect: impl FnOnce() -> Effect) {
        self.state.record(effect);
    }

    pub(crate) fn engine(&self) -> &'e Engine {
        self.state.engine
    }

    pub(super) fn thread(&self) -> &'e ThreadState {
        self.state.thread
    }

    /// Accounts for memory that belongs to no key.
    pub(super) fn charge_unevictable(&mut self, amount: super::store::Usage) {
        let pinned = super::store::Class::new(false, true);
        self.state.charge(pinned, amount);
    }

    /// Makes the caller check the limits after unlocking, even if no key changed.
    pub(super) fn enforce_limits_afterwards(&mut self) {
        self.state.charged = true;
        // What it evicts must not come back, but it goes ahead when writes are denied.
        let _ = self.begin_write();
    }

    pub(super) fn shards_mut(&mut self) -> impl Iterator<Item = (u8, &mut Shard)> {
        self.shards
            .iter_mut()
            .map(|(number, shard)| (*number, &mut **shard))
    }

    #[inline]
    pub(super) fn shard(&mut self, number: u8) -> &mut Shard {
        locked_mut(self.shards, number).expect("the caller chose the scope")
    }
}

#[inline]
fn locked_mut<'s>(shards: &'s mut [Locked], number: u8) -> Option<&'s mut Shard> {
    Some(&mut shards[place(shards, number)?].1)
}

#[inline]
fn place(shards: &[Locked], number: u8) -> Option<usize> {
    let is_at = |index: usize| shards.get(index).is_some_and(|(it, _)| *it == number);
    match shards {
        [_] => is_at(0).then_some(0),
        // With every shard, each is in the place of its number.
        _ if is_at(number.into()) => Some(number.into()),
        _ => shards.binary_search_by_key(&number, |(it, _)| *it).ok(),
    }
}

#[inline]
fn locked<'s>(shards: &'s [Locked], number: u8) -> Option<&'s Shard> {
    Some(&shards[place(shards, number)?].1)
}
