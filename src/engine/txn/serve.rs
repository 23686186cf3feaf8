//! Serving waiters as the last part of a transaction.
//!
//! A waiter may have keys in shards that the writer did not ask for, such as the destination of a
//! move. So before its first change, a writer that may have to serve one takes those locks too.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::journal::TxnState;
use super::waiter::{WaitQueue, Waiter, Wanted};
use super::{Txn, locked, locked_mut};
use crate::engine::shard::{LockList, Locked, Shards};
use crate::engine::store::{DATABASES, Key, OwnedKey, shards_of};
use crate::sync::{Arc, Ordering::Relaxed, thread};

/// The locks of a transaction, in ascending order.
pub(in crate::engine) trait Locks<'e>:
    AsMut<[Locked<'e>]> + IntoIterator<Item = Locked<'e>> + TryFrom<Vec<Locked<'e>>>
{
    /// Whether any waiter in these shards also waits in another.
    #[inline(always)]
    fn has_links(&mut self) -> bool {
        self.as_mut().iter().any(|(_, it)| !it.links.is_empty())
    }

    fn unlock(self) {}
}

impl<'e> Locks<'e> for [Locked<'e>; 1] {
    #[inline(always)]
    fn unlock(self) {
        let [(_, guard)] = self;
        guard.unlock();
    }
}

impl<'e> Locks<'e> for LockList<'e> {}
impl<'e> Locks<'e> for Vec<Locked<'e>> {}

/// Returns the same locks as `held`, and any others that serving the waiters of `keys` may
/// take. No `keys` stands for all in those shards.
#[cold]
pub(super) fn lock_for_waiters<'e, L: Locks<'e>>(
    all_shards: &'e Shards,
    mut held: L,
    keys: &[Key],
) -> (L, Option<Vec<Locked<'e>>>) {
    let shards = held.as_mut();
    if is_closed_under_links(shards) || !(keys.is_empty() || any_is_awaited(shards, keys)) {
        return (held, None);
    }
    let own: BTreeSet<u8> = shards.iter().map(|(number, _)| *number).collect();
    let mut wanted = own.clone();
    wanted.extend(
        shards
            .iter()
            .flat_map(|(_, shard)| shard.links.keys().copied()),
    );
    drop(held);

    let mut all: Vec<_> = all_shards.lock_each(wanted);
    // Replica a chain link by link would relock once for each.
    if !is_closed_under_links(&all) {
        all.clear();
        all = all_shards.lock_each(all_shards.numbers());
    }
    let (held, others): (Vec<_>, _) = all.into_iter().partition(|it| own.contains(&it.0));
    let held = held.try_into().ok().expect("as many as before");
    (held, Some(others))
}

pub(super) fn is_closed_under_links(shards: &[Locked]) -> bool {
    let mut linked = shards
        .iter()
        .flat_map(|(_, shard)| shard.links.keys().copied());
    linked.all(|number| locked(shards, number).is_some())
}

/// A transaction may use its keys in any database.
fn any_is_awaited(shards: &[Locked], keys: &[Key]) -> bool {
    let is_awaited = |key: &Key, db| queue(shards, &key.in_database(db)).is_some();
    keys.iter()
        .any(|key| (0..DATABASES).any(|db| is_awaited(key, db)))
}

fn queue<'s>(shards: &'s [Locked], key: &Key) -> Option<&'s WaitQueue> {
    let interest = locked(shards, key.address.shard)?.interests.get(key)?;
    Some(&interest.waiters).filter(|waiters| !waiters.is_empty())
}

/// The changed keys whose waiters have still to be tried, each once, in the order of change.
#[derive(Default)]
struct ReadyKeys {
    /// Each is marked as ready in its shard, until it has been served.
    order: VecDeque<OwnedKey>,
    /// The journal's changed keys so far, set aside so that each attempt's can be told from the rest.
    changed_keys: Vec<OwnedKey>,
}

/// Serves the waiters of the keys that have changed, and of those that serving them changes.
/// Returns the panic, if the user's clock or policy cut that short.
#[cold]
pub(super) fn serve_waiters<'e>(
    shards: &mut [Locked<'e>],
    lent: &mut TxnState<'e>,
) -> thread::Result<()> {
    let state = mem::replace(lent, TxnState::new(lent.engine, lent.thread));
    let mut txn = Txn { shards, state };
    let outcome = txn.serve_all();
    *lent = txn.state;
    outcome
}

impl Txn<'_, '_> {
    /// A waiter joins and leaves all its queues at once, under the locks of all its keys.
    pub(in crate::engine) fn enqueue(&mut self, waiter: &Arc<Waiter>) {
        self.set_queued(waiter, true);
    }

    pub(in crate::engine) fn dequeue(&mut self, waiter: &Arc<Waiter>) {
        self.set_queued(waiter, false);
    }

    fn set_queued(&mut self, waiter: &Arc<Waiter>, is_queued: bool) {
        if waiter.is_queued.swap(is_queued, Relaxed) == is_queued {
            return;
        }
        let place = (waiter.wanted, waiter.number);
        for key in waiter.awaited_keys() {
            let interests = &mut self.shard(key.address.shard).interests;
            interests.edit(&key, |interest| match is_queued {
                true => interest.waiters.insert(place, waiter.clone()),
                false => interest.waiters.remove(&place),
            });
        }
        if waiter.has_several_keys() {
            self.set_linked(waiter, is_queued);
        }
    }

    fn set_linked(&mut self, waiter: &Waiter, is_linked: bool) {
        let reached = shards_of(waiter.keys().into_iter());
        for from in shards_of(waiter.awaited_keys()) {
            let links = &mut self.shard(from).links;
            for &to in reached.iter().filter(|&&to| to != from) {
                let count = links.remove(&to).unwrap_or(0);
                let count = if is_linked { count + 1 } else { count - 1 };
                links.extend((count > 0).then_some((to, count)));
            }
        }
    }

    fn serve_all(&mut self) -> thread::Result<()> {
        let mut ready = ReadyKeys::default();
        self.collect_changes(&mut ready, true);
        let mut outcome = Ok(());
        while let Some(key) = ready.order.pop_front() {
            let key = key.as_key();
            if outcome.is_ok() {
                outcome = catch_unwind(AssertUnwindSafe(|| self.serve_key(&key, &mut ready)));
            }
            if let Some(interest) = self.shard(key.address.shard).interests.get_mut(&key) {
                interest.is_ready = false;
            }
        }
        (self.state.journal().changed_keys).append(&mut ready.changed_keys);
        outcome
    }

    fn serve_key(&mut self, key: &Key, ready: &mut ReadyKeys) {
        if let Some(wanted) = self.wanted_now(key) {
            let mut first = 0;
            while let Some(waiter) = self.next_waiter(key, wanted, first)
                && (first == 0 || self.wanted_now(key) == Some(wanted))
            {
                first = waiter.number + 1;
                self.serve_in_turn(&waiter, ready);
            }
        }
        let mut first = 0;
        while let Some(waiter) = self.next_waiter(key, Wanted::AnyChange, first) {
            first = waiter.number + 1;
            self.serve_in_turn(&waiter, ready);
        }
    }

    fn wanted_now(&mut self, key: &Key) -> Option<Wanted> {
        self.peek(key).ok()?.kind().map(Wanted::Value)
    }

    /// The earliest waiter for `wanted` whose number is at least `first`.
    fn next_waiter(&self, key: &Key, wanted: Wanted, first: u64) -> Option<Arc<Waiter>> {
        let (&(its_wish, _), waiter) = queue(self.shards, key)?.range((wanted, first)..).next()?;
        (its_wish == wanted).then(|| waiter.clone())
    }

    fn serve_in_turn(&mut self, waiter: &Arc<Waiter>, ready: &mut ReadyKeys) {
        let is_served = self.serve_one(waiter);
        // An attempt that fails leaves nothing for others, so serving comes to an end.
        self.collect_changes(ready, is_served);
    }

    /// Tries a waiter whose keys are locked, and returns whether that ended its wait.
    pub(in crate::engine) fn serve_one(&mut self, waiter: &Arc<Waiter>) -> bool {
        let is_served = waiter.serve(self);
        if is_served {
            self.state.journal().served.push(waiter.clone());
        }
        if !waiter.is_open() {
            self.dequeue(waiter);
        }
        is_served
    }

    fn collect_changes(&mut self, ready: &mut ReadyKeys, may_serve: bool) {
        let journal = self.state.journal();
        // As in Redis, keys are served in the order in which they got a value, not lost one.
        let changed = journal.ready_keys.iter().chain(&journal.changed_keys);
        for owned in changed.filter(|_| may_serve) {
            let key = owned.as_key();
            if let Some(shard) = locked_mut(self.shards, key.address.shard)
                && let Some(interest) = shard.interests.get_mut(&key)
                && !interest.waiters.is_empty()
                && !mem::replace(&mut interest.is_ready, true)
            {
                ready.order.push_back(owned.clone());
            }
        }
        ready.changed_keys.append(&mut journal.changed_keys);
        journal.ready_keys.clear();
    }
}
