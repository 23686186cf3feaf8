//! Serving waiters as the last part of a transaction.
//!
//! A waiter may have keys in shards that the writer did not ask for, such as the destination of a
//! move. So before its first change, a writer that may have to serve one takes those locks too.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::books::Books;
use super::{Locked, Txn, locked};
use crate::engine::Engine;
use crate::engine::store::{DATABASES, Key, OwnedKey};
use crate::engine::wait::{Queue, Waiter, Wanted};
use crate::sync::{Arc, thread};

/// The locks of a transaction, in ascending order.
pub(in crate::engine) trait Locks<'e>:
    AsMut<[Locked<'e>]> + IntoIterator<Item = Locked<'e>> + TryFrom<Vec<Locked<'e>>>
{
}

impl<'e, L> Locks<'e> for L where
    L: AsMut<[Locked<'e>]> + IntoIterator<Item = Locked<'e>> + TryFrom<Vec<Locked<'e>>>
{
}

impl Engine {
    /// Returns the same locks as `held`, and any others that serving the waiters of `keys` may
    /// take. No `keys` stands for all in those shards.
    #[cold]
    pub(super) fn lock_for_waiters<'e, L: Locks<'e>>(
        &'e self,
        mut held: L,
        keys: &[Key],
    ) -> (L, Option<Vec<Locked<'e>>>) {
        let shards = held.as_mut();
        if is_closed_under_links(shards) || !(keys.is_empty() || any_is_awaited(shards, keys)) {
            return (held, None);
        }
        let own: BTreeSet<u8> = shards.iter().map(|(number, _)| *number).collect();
        let mut wanted = own.clone();
        wanted.extend(shards.iter().flat_map(|(_, shard)| shard.links.shards()));
        drop(held);

        let mut all: Vec<_> = self.lock_each(wanted);
        // Following a chain link by link would relock once for each.
        if !is_closed_under_links(&all) {
            all.clear();
            all = self.lock_each(self.shard_numbers());
        }
        let (held, others): (Vec<_>, _) = all.into_iter().partition(|it| own.contains(&it.0));
        let held = held.try_into().ok().expect("as many as before");
        (held, Some(others))
    }
}

pub(super) fn is_closed_under_links(shards: &[Locked]) -> bool {
    let mut linked = shards.iter().flat_map(|(_, shard)| shard.links.shards());
    linked.all(|number| locked(shards, number).is_some())
}

/// A transaction may use its keys in any database.
fn any_is_awaited(shards: &[Locked], keys: &[Key]) -> bool {
    let is_awaited = |key: &Key, db| queue(shards, &key.in_database(db)).is_some();
    keys.iter()
        .any(|key| (0..DATABASES).any(|db| is_awaited(key, db)))
}

fn queue<'s>(shards: &'s [Locked], key: &Key) -> Option<&'s Queue> {
    let interest = locked(shards, key.address.shard)?.interests.get(key)?;
    Some(&interest.waiters).filter(|waiters| !waiters.is_empty())
}

/// The changed keys whose waiters have still to be tried, each once, in the order of change.
#[derive(Default)]
struct Ready {
    order: VecDeque<OwnedKey>,
    members: HashSet<OwnedKey>,
    /// The journal's news so far, set aside so that each attempt's can be told from the rest.
    news: Vec<OwnedKey>,
}

/// Serves the waiters of the keys that have changed, and of those that serving them changes.
/// Returns the panic, if the user's clock or policy cut that short.
#[cold]
pub(super) fn serve_waiters<'e>(
    shards: &mut [Locked<'e>],
    lent: &mut Books<'e>,
) -> thread::Result<()> {
    let books = mem::replace(lent, Books::new(lent.engine, lent.local));
    let mut txn = Txn { shards, books };
    let outcome = txn.serve_all();
    *lent = txn.books;
    outcome
}

impl Txn<'_, '_> {
    fn serve_all(&mut self) -> thread::Result<()> {
        let mut ready = Ready::default();
        self.collect_news(&mut ready, true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while let Some(key) = ready.order.pop_front() {
                self.serve_key(&key.as_key(), &mut ready);
                ready.members.remove(&key);
            }
        }));
        self.books.journal().news.append(&mut ready.news);
        outcome
    }

    fn serve_key(&mut self, key: &Key, ready: &mut Ready) {
        if let Some(wanted) = self.on_offer(key) {
            let mut previous = None;
            while self.on_offer(key) == Some(wanted)
                && self.serve_next(key, wanted, &mut previous, ready)
            {}
        }
        let mut previous = None;
        while self.serve_next(key, Wanted::AnyChange, &mut previous, ready) {}
    }

    fn on_offer(&mut self, key: &Key) -> Option<Wanted> {
        self.peek(key).ok()?.kind().map(Wanted::Value)
    }

    /// Tries the waiter after `previous`, and returns whether there was one.
    fn serve_next(
        &mut self,
        key: &Key,
        wanted: Wanted,
        previous: &mut Option<Arc<Waiter>>,
        ready: &mut Ready,
    ) -> bool {
        let next = queue(self.shards, key).and_then(|it| it.next(wanted, previous.as_deref()));
        let Some(waiter) = next else {
            return false;
        };
        let is_served = self.serve_one(&waiter);
        // An attempt that fails leaves nothing for others, so serving comes to an end.
        self.collect_news(ready, is_served);
        *previous = Some(waiter);
        true
    }

    /// Tries a waiter whose keys are locked, and returns whether that ended its wait.
    pub(in crate::engine) fn serve_one(&mut self, waiter: &Arc<Waiter>) -> bool {
        let is_served = waiter.serve(self);
        if is_served {
            self.books.journal().served.push(waiter.clone());
        }
        if !waiter.is_open() {
            self.dequeue(waiter);
        }
        is_served
    }

    fn collect_news(&mut self, ready: &mut Ready, may_serve: bool) {
        let journal = self.books.journal();
        // As in Redis, keys are served in the order in which they got a value, not lost one.
        for key in journal.stirred.iter().chain(&journal.news) {
            let is_awaited = may_serve && queue(self.shards, &key.as_key()).is_some();
            if is_awaited && ready.members.insert(key.clone()) {
                ready.order.push_back(key.clone());
            }
        }
        ready.news.append(&mut journal.news);
        journal.stirred.clear();
    }

    /// Starts the background thread after unlocking.
    pub(in crate::engine) fn need_worker(&mut self) {
        if !self.books.engine.worker.is_started() {
            self.books.journal().needs_worker = true;
        }
    }
}
