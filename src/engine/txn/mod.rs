//! Transactions: every write, and every read of more than one key.
//!
//! A transaction holds the exclusive locks of its shards, taken in ascending order. It reads the
//! clock at most once, after locking, so time stands still inside it.

mod admission;
mod books;
mod collection;
mod commit;
mod evict;
mod guard;
mod mutators;
mod news;
mod notify;
mod placement;
mod replay;
mod roaming;
mod rollback;
mod serve;
mod staging;
mod whole;

use std::task::Waker;

use rand::rngs::SmallRng;
use smallvec::SmallVec;

pub(crate) use collection::{Shared, Writer};
pub(super) use commit::Pending;
pub(crate) use guard::KeyGuard;
pub(crate) use mutators::{HashChange, ListChange, SetChange, SortedSetChange};
use notify::Overwrite;
pub(super) use replay::apply_all;
pub(crate) use replay::{Run, StringPut};
pub(crate) use roaming::Roaming;
pub(crate) use staging::Staging;

use crate::engine::Engine;
use crate::engine::changes::{Change, Effect};
use crate::engine::local::Local;
use crate::engine::read::View;
use crate::engine::store::{Key, Shard, prefetch, shards_of};
use crate::engine::time::Millis;
use crate::engine::wait::Waiter;
use crate::sync::{Arc, RwLockWriteGuard};
use crate::{Error, Result};
use books::{Books, Intent};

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

type Locked<'e> = (u8, RwLockWriteGuard<'e, Shard>);
type LockList<'e> = SmallVec<[Locked<'e>; 4]>;

pub(crate) struct Txn<'t, 'e> {
    /// In ascending order.
    shards: &'t mut [Locked<'e>],
    books: Books<'e>,
}

impl Engine {
    /// Runs `body` in a transaction over one key.
    #[inline(always)]
    pub(crate) fn write<R>(
        &self,
        key: &Key,
        body: impl FnOnce(&mut Txn) -> Result<R>,
    ) -> Result<R> {
        self.run(
            #[inline(always)]
            || [self.lock(key.address.shard)],
            std::slice::from_ref(key),
            body,
        )
    }

    /// Runs `body` in a transaction. An error undoes nothing; see [`Txn::all_or_nothing`].
    pub(crate) fn transact<R>(
        &self,
        scope: Scope,
        body: impl FnOnce(&mut Txn) -> Result<R>,
    ) -> Result<R> {
        if let Scope::Everything = scope {
            self.sweep_unheard();
        }
        self.transact_unswept(scope, body)
    }

    /// [`transact`](Self::transact) for a caller under whose lock the listener must not run.
    #[inline]
    pub(super) fn transact_unswept<R>(
        &self,
        scope: Scope,
        body: impl FnOnce(&mut Txn) -> Result<R>,
    ) -> Result<R> {
        let own_keys = if let Scope::Keys(keys) = scope {
            keys
        } else {
            &[]
        };
        self.run(
            || self.lock_all(scope),
            own_keys,
            |txn| {
                txn.prefetch(own_keys);
                body(txn)
            },
        )
    }

    #[inline(always)]
    fn lock(&self, shard: u8) -> Locked<'_> {
        (shard, self.shard(shard).write())
    }

    fn lock_all(&self, scope: Scope) -> LockList<'_> {
        let shards = match scope {
            Scope::Keys(keys) => shards_of(keys.iter().copied()),
            Scope::Shard(shard) => [shard][..].into(),
            Scope::Everything => return self.lock_each(self.shard_numbers()),
        };

        let mut held = LockList::with_capacity(shards.len());
        for &shard in &shards {
            let lock = self.shard(shard);
            let guard = if held.is_empty() {
                Some(lock.write())
            } else {
                lock.try_write()
            };
            let Some(guard) = guard else {
                drop(held);
                return self.lock_each(shards);
            };
            held.push((shard, guard));
        }
        held
    }

    /// Waits for each of `shards`, which ascend, from a start with no lock. This is the only way to
    /// wait for one shard while holding another, but for [roaming](Self::roam).
    fn lock_each<'e, C: FromIterator<Locked<'e>>>(
        &'e self,
        shards: impl IntoIterator<Item = u8>,
    ) -> C {
        let _gate = self.gate.read();
        shards.into_iter().map(|shard| self.lock(shard)).collect()
    }
}

impl<'e> Txn<'_, 'e> {
    pub(crate) fn key<'a>(&self, db: u8, name: &'a [u8]) -> Key<'a> {
        self.books.engine.key(db, name)
    }

    #[inline]
    pub(crate) fn now(&mut self) -> Millis {
        self.books.now()
    }

    pub(crate) fn rng(&self) -> SmallRng {
        self.books.engine.rng()
    }

    /// Starts to load `keys`, whose shards are locked.
    pub(super) fn prefetch(&self, keys: &[Key]) {
        if keys.len() > 1 {
            let shard = |key: &Key| locked(self.shards, key.address.shard);
            prefetch(keys.iter().filter_map(|key| Some((shard(key)?, key))));
        }
    }

    /// Makes this a write, unless writes are barred. Even if it then changes nothing, its caller
    /// waits until all that it may have seen is safe.
    #[inline(always)]
    pub(crate) fn begin_write(&mut self) -> Result<()> {
        self.books.begin_write()
    }

    /// From here on, changes are neither refused nor waited for.
    pub(super) fn begin_upkeep(&mut self) {
        if !self.books.engine.standing.is_plain() {
            self.books.journal().intent = Intent::Upkeep;
        }
    }

    /// Has commit give `waiter` its ticket.
    pub(super) fn note_served(&mut self, waiter: Arc<Waiter>) {
        if self.books.engine.has_sink() {
            self.wake_afterwards(waiter);
        }
    }

    pub(super) fn wake_afterwards(&mut self, waiter: Arc<Waiter>) {
        self.books.journal().served.push(waiter);
    }

    /// The readers of the history to wake after unlocking.
    pub(super) fn feeds_to_wake(&mut self) -> &mut Vec<Waker> {
        &mut self.books.journal().feeds_to_wake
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
        Ok(KeyGuard::open(shard, &mut self.books, *key))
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

    pub(super) fn record(&mut self, effect: impl FnOnce() -> Effect) {
        self.books.record(effect);
    }

    pub(crate) fn engine(&self) -> &'e Engine {
        self.books.engine
    }

    pub(super) fn local(&self) -> &'e Local {
        self.books.local
    }

    /// Makes the caller check the limits after unlocking, even if no key changed.
    pub(super) fn settle_afterwards(&mut self) {
        self.books.charged = true;
        // What it evicts must not come back, but it goes ahead when writes are barred.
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
