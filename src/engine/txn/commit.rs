//! The life of a transaction, from top to bottom: lock, run, evict nearby, commit, unlock, clean up,
//! evict elsewhere, and call the listener.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{mem, slice};

use super::guard::{KeyGuard, SMALLEST_TABLE};
use super::journal::{Intent, Journal, TxnState};
use super::serve::{Locks, lock_for_waiters, serve_waiters};
use super::undo::keep_if_only_removals;
use super::{Scope, Txn, locked_mut};
use crate::engine::effect::{RemovalCause, Ticket};
use crate::engine::eviction::{Candidate, Evictable, Victim};
use crate::engine::flags::Flag;
use crate::engine::shard::Locked;
use crate::engine::store::{Address, Key, Lane, OwnedKey, Slot, SlotIndex, Usage, shards_of};
use crate::engine::store::{drop_live_values, has_values_to_drop};
use crate::engine::thread::{Entered, ThreadState};
use crate::engine::{Engine, compaction};
use crate::heap::Compaction;
use crate::sync::{Ordering::Relaxed, Ordering::SeqCst, fence, fence_after_unlock, wake_all};
use crate::{Error, Result};

/// From this many bytes on, freeing is left to the background thread.
const VERY_LARGE: usize = 1 << 20;
/// An overshoot of this many bytes may be worth many keys.
const LARGE_OVERSHOOT: i64 = 1 << 10;
/// After this many victims in a row have risen in rank, the next goes regardless.
const MAX_SPARED: usize = 64;

/// What the caller of a transaction has still to do. A plain write leaves nothing.
#[derive(Default)]
struct Pending {
    ticket: Ticket,
    /// Only a write waits for its ticket.
    wrote: bool,
    /// Held back, since what changed before it has to be committed all the same.
    panic: Option<Box<dyn Any + Send>>,
    /// Why the transaction was rolled back at its commit.
    refusal: Option<Box<Error>>,
}

impl Engine {
    /// Runs `body`, which is one operation, in a transaction over one key.
    #[inline(always)]
    pub(crate) fn write<R>(
        &self,
        key: &Key,
        body: impl FnOnce(&mut Txn) -> Result<R>,
    ) -> Result<R> {
        self.shards.lock_free(key.address.shard).prefetch_home(key);
        self.expire_before_refusing();
        self.run(
            #[inline(always)]
            || [self.shards.lock(key.address.shard)],
            &[*key],
            #[inline(always)]
            |txn| {
                txn.state.is_single = true;
                body(txn)
            },
        )
    }

    /// Runs `body` in a transaction. An error undoes nothing; see [`Txn::all_or_nothing`].
    pub(crate) fn transact<R>(
        &self,
        scope: Scope,
        body: impl FnOnce(&mut Txn) -> Result<R>,
    ) -> Result<R> {
        if let Scope::Everything = scope {
            self.sweep_before_counting();
        }
        self.expire_before_refusing();
        self.transact_unswept(scope, body)
    }

    /// [`transact`](Self::transact) for a caller under whose lock the listener must not run.
    #[inline]
    pub(in crate::engine) fn transact_unswept<R>(
        &self,
        scope: Scope,
        body: impl FnOnce(&mut Txn) -> Result<R>,
    ) -> Result<R> {
        let lock = || match scope {
            Scope::Keys(keys) => self.shards.lock_all(&shards_of(keys.iter().copied())),
            Scope::Shard(shard) => self.shards.lock_all(&[shard]),
            Scope::Everything => self.shards.lock_each(self.shards.numbers()),
        };
        let own_keys = match scope {
            Scope::Keys(keys) => keys,
            _ => &[],
        };
        self.run(lock, own_keys, |txn| {
            txn.prefetch(own_keys);
            body(txn)
        })
    }

    /// Runs a transaction, and then evicts whatever it has pushed over a limit.
    #[inline(always)]
    pub(super) fn run<'e, L: Locks<'e>, R>(
        &'e self,
        lock: impl FnOnce() -> L,
        own_keys: &[Key],
        body: impl FnOnce(&mut Txn<'_, 'e>) -> Result<R>,
    ) -> Result<R> {
        let mine = self.budget.threads.mine();
        let entered = self.enter_as(mine.value().into())?;
        let (mut shards, mut linked) = (lock(), None);
        if shards.has_links() {
            (shards, linked) = lock_for_waiters(&self.shards, shards, own_keys);
        }
        let mut txn = Txn {
            shards: shards.as_mut(),
            state: TxnState::new(self, entered.thread()),
        };
        // An error is put aside, so that the usual result is never copied through memory with one.
        let mut error = None;
        let outcome = catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || {
                let value = body(&mut txn).map_err(|it| error = Some(it)).ok();
                if txn.state.charged && txn.state.may_overshoot() && self.evictor.evicts_nearby() {
                    txn.evict_nearby(own_keys);
                }
                value
            },
        ));
        let (value, panic) = match outcome {
            // What nobody observes only has to be charged.
            Ok(Some(value)) if txn.state.journal.is_none() && linked.is_none() => {
                let (thread, is_charged) = (txn.state.thread, txn.state.charged);
                txn.state.charge_quota();
                // They own nothing now.
                mem::forget(txn);
                mem::forget(error);
                shards.unlock();
                drop(entered);
                if is_charged && self.has_work_after_charging(thread, own_keys) {
                    self.evict_and_finish(thread, own_keys, Pending::default())?;
                }
                return Ok(value);
            }
            Ok(value) => (value, None),
            Err(panic) => (None, Some(panic)),
        };
        let (state, mut pending) = (
            &mut txn.state,
            Pending {
                panic,
                ..Pending::default()
            },
        );
        self.commit_and_unlock(entered, shards, linked, state, &mut pending);
        match state.charged && !state.replaying {
            true => self.evict_and_finish(state.thread, own_keys, pending)?,
            false => self.finish(state.thread, pending)?,
        }
        value.ok_or_else(|| error.expect("a panic has resumed by now"))
    }

    /// Whether a thread that has just unlocked is over its quota, has values to drop, or should compact.
    #[inline(never)]
    fn has_work_after_charging(&self, thread: &ThreadState, own_keys: &[Key]) -> bool {
        match own_keys.is_empty() {
            true => fence(SeqCst),
            false => fence_after_unlock(),
        }
        let overshoot = self.budget.overshoot_with(&thread.quota, Usage::default());
        overshoot != Usage::default() || has_values_to_drop() || Compaction::is_due()
    }

    #[inline(never)]
    fn evict_and_finish(
        &self,
        thread: &ThreadState,
        own_keys: &[Key],
        mut pending: Pending,
    ) -> Result<()> {
        if self.budget.is_limited() {
            self.evict_overshoot(thread, own_keys, &mut pending)?;
        }
        compaction::step();
        self.finish(thread, pending)
    }

    /// `linked` are the other shards that serving the transaction's waiters may take.
    #[inline(never)]
    fn commit_and_unlock<'e>(
        &'e self,
        entered: Entered<'e>,
        shards: impl Locks<'e>,
        linked: Option<Vec<Locked<'e>>>,
        state: &mut TxnState<'e>,
        pending: &mut Pending,
    ) {
        let Some(mut all) = linked else {
            return self.commit_journal(entered, shards, state, pending);
        };
        all.extend(shards);
        all.sort_unstable_by_key(|(number, _)| *number);
        self.commit_journal(entered, all, state, pending);
    }

    /// Serves waiters, commits, unlocks and cleans up.
    #[inline(always)]
    fn commit_journal<'e>(
        &'e self,
        entered: Entered<'e>,
        mut shards: impl Locks<'e>,
        state: &mut TxnState<'e>,
        pending: &mut Pending,
    ) {
        let Some(journal) = &state.journal else {
            state.charge_quota();
            return drop((shards, entered));
        };
        let has_news = !(journal.changed_keys.is_empty() && journal.ready_keys.is_empty());
        if journal.only_removals.is_some()
            && let Err(refusal) = keep_if_only_removals(shards.as_mut(), state)
        {
            (pending.wrote, pending.refusal) = (true, Some(Box::new(refusal)));
        }
        if has_news && let Err(panic) = serve_waiters(shards.as_mut(), state) {
            pending.panic.get_or_insert(panic);
        }
        state.charge_quota();
        let mut journal = state.journal.take().expect("it was there before serving");
        trip_watchers(shards.as_mut(), &journal.changed_keys);
        pending.ticket = pending.ticket.max(self.commit(&mut journal));
        pending.wrote |= journal.intent == Intent::Writing && self.has_sink();
        drop((shards, entered));
        self.dispose_of(state.thread, journal);
    }

    /// Delivers the messages, and hands the record to the replication log and the sink.
    #[inline(never)]
    fn commit(&self, journal: &mut Journal) -> Ticket {
        if !journal.publications.is_empty() {
            journal.to_wake = self.broker.deliver(&journal.publications);
        }
        let (record, to_wake) = (&journal.record, &mut journal.feeds_to_wake);
        if record.effects > 0 && self.flags.is(Flag::FeedsReplicas) {
            self.replication_log.append(&record.bytes, to_wake);
        }
        let needs_ticket = journal.intent == Intent::Writing || record.effects > 0;
        let Some(sink) = self.observers.sink.get().filter(|_| needs_ticket) else {
            return Ticket::NONE;
        };
        let ticket = sink.append(&mut journal.record);
        for waiter in &journal.served {
            waiter.ticket.get_or_init(|| ticket);
        }
        ticket
    }

    #[inline(never)]
    fn dispose_of(&self, thread: &ThreadState, journal: Box<Journal>) {
        match journal.is_reusable() {
            true => journal.keep_for_reuse(),
            false => self.clean_up(thread, journal),
        }
    }

    #[inline(never)]
    fn clean_up(&self, thread: &ThreadState, journal: Box<Journal>) {
        journal.served.iter().for_each(|waiter| waiter.wake());
        journal.to_wake.iter().for_each(|mailbox| mailbox.wake());
        wake_all(journal.feeds_to_wake);
        if !journal.record.tracked.is_empty() {
            self.tell_trackers(&journal.record.tracked);
        }
        drop(journal.record);
        if journal.starts_sweeper {
            self.start_sweeper();
        }
        let garbage = Some(journal.garbage).filter(|garbage| garbage.bytes >= VERY_LARGE);
        let garbage = garbage.map(|it| {
            let flushed: usize = it.databases.iter().map(|database| database.len()).sum();
            self.worker.count(it.entries.len() + flushed, it)
        });
        if !journal.removals.is_empty() && !self.flags.is(Flag::Loading) {
            let mut waiting = thread.removals.lock();
            waiting.queue.extend(journal.removals);
            waiting.garbage.extend(garbage.map(|it| Box::new(it) as _));
        } else if let Some(garbage) = garbage {
            self.worker.free(garbage);
        }
    }

    /// Evicts until the thread is within its quota, sparing `own_keys` while any other key can go.
    /// What has expired goes first.
    #[inline(always)]
    fn evict_overshoot(
        &self,
        thread: &ThreadState,
        own_keys: &[Key],
        pending: &mut Pending,
    ) -> Result<()> {
        let (budget, quota) = (&self.budget, &thread.quota);
        let mut overshoot = budget.overshoot(quota);
        if overshoot == Usage::default() {
            return Ok(());
        }
        let mut several: Vec<_>;
        let mut spared = if let [key] = own_keys {
            slice::from_ref(&key.address)
        } else {
            several = own_keys.iter().map(|key| key.address).collect();
            several.sort_unstable();
            &several
        };
        // Its own shard has been searched already, if that was worth it.
        let mut written =
            (own_keys.first()).filter(|_| own_keys.len() == 1 && !self.evictor.evicts_nearby());
        let mut is_large = overshoot.bytes >= LARGE_OVERSHOOT;
        let mut risen = 0;
        while overshoot != Usage::default() && !self.is_replica() {
            let entered = thread.enter()?;
            if let Some(shard) =
                self.shard_with_expired_keys(spared.first().map_or(0, |it| it.shard))
            {
                if self
                    .run_freeing(entered, shard, pending, |txn| txn.expire_some(shard))
                    .is_none()
                {
                    break;
                }
                overshoot = budget.overshoot(quota);
                continue;
            }
            if mem::take(&mut is_large) {
                (self.evictor).presample(
                    &self.shards,
                    thread,
                    budget.estimate(),
                    overshoot,
                    spared,
                );
            }
            let victim =
                (self.evictor).next_victim(&self.shards, thread, overshoot, spared, written);
            overshoot = if let Some(victim) = victim {
                let evict = |txn: &mut Txn| {
                    quota.is_still_over(overshoot) && txn.evict(victim, risen >= MAX_SPARED)
                };
                match self.run_freeing(entered, victim.address().shard, pending, evict) {
                    Some(true) => risen = 0,
                    Some(false) => risen += 1,
                    None => break,
                }
                budget.overshoot(quota)
            } else if self.evictor.empty_policy(budget, &self.shards, thread) {
                budget.exact_overshoot(quota)
            } else if spared.is_empty() {
                budget.mark_exceeded(budget.exact_overshoot(quota));
                break;
            } else {
                drop(entered);
                written = None;
                self.tighten_tables(thread, mem::take(&mut spared), pending)?;
                budget.exact_overshoot(quota)
            };
        }
        Ok(())
    }

    /// The last room to be had before a write's own keys go is in the tables that hold them.
    #[cold]
    fn tighten_tables(
        &self,
        thread: &ThreadState,
        own: &[Address],
        pending: &mut Pending,
    ) -> Result<()> {
        if self.evictor.evictable() == Evictable::AllKeys {
            for neighbours in own.chunk_by(|a, b| a.shard == b.shard) {
                let shard = neighbours[0].shard;
                self.run_freeing(thread.enter()?, shard, pending, |txn| {
                    txn.tighten_tables(shard)
                });
            }
        }
        Ok(())
    }

    /// Runs a transaction over one shard that only frees memory, on behalf of a [`run`](Self::run).
    #[inline(always)]
    fn run_freeing<R>(
        &self,
        entered: Entered,
        shard: u8,
        pending: &mut Pending,
        body: impl FnOnce(&mut Txn) -> R,
    ) -> Option<R> {
        let (mut shards, mut linked) = ([self.shards.lock(shard)], None);
        if shards.has_links() {
            (shards, linked) = lock_for_waiters(&self.shards, shards, &[]);
        }
        let mut txn = Txn {
            shards: &mut shards,
            state: TxnState::new(self, entered.thread()),
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut txn)));
        let result = outcome.map_err(|panic| pending.panic = Some(panic)).ok();
        let state = &mut txn.state;
        self.commit_and_unlock(entered, shards, linked, state, pending);
        result
    }

    /// Calls the listener, drops live values, waits for the sink, and lets a panic go on.
    #[inline(never)]
    fn finish(&self, thread: &ThreadState, pending: Pending) -> Result<()> {
        // Any sooner, and the listener's writes would evict for this one without sparing its keys.
        if self.flags.is(Flag::HasListener) {
            self.call_listeners(thread);
        }
        drop_live_values();
        let waited = match pending.refusal {
            Some(refusal) => Some(Err(*refusal)),
            None => pending.wrote.then(|| self.wait_for(pending.ticket)),
        };
        match pending.panic {
            Some(panic) => resume_unwind(panic),
            None => waited.unwrap_or(Ok(())),
        }
    }
}

impl Txn<'_, '_> {
    /// Evicts `victim` if it is still there and, unless told to `insist`, still ranks as low.
    /// Returns whether it went.
    #[inline(always)]
    fn evict(&mut self, victim: Victim, insist: bool) -> bool {
        let (address, db) = (victim.address(), victim.db());
        let evictable = self.state.engine.evictor.evictable();
        let shard = locked_mut(self.shards, address.shard).expect("the caller chose the scope");
        let database = shard.databases.get_or_create(db);
        let find_in = |lane| {
            let table = database.table(lane);
            let (index, slot) = table.find(address.tag, |slot| evictable.includes(slot.class()))?;
            Some((SlotIndex { lane, index }, slot))
        };
        let other_lane = Lane::BOTH[usize::from(victim.lane() == Lane::BOTH[0])];
        let Some((at, slot)) = find_in(victim.lane()).or_else(|| find_in(other_lane)) else {
            return false;
        };
        (insist || shard.policy.rank(&victim.candidate(slot)) <= victim.rank())
            && self.evict_at(address.shard, db, at, |slot| victim.candidate(slot))
    }

    /// Makes room for a write of one key in its own shard, as long as the policy finds good victims.
    #[inline(never)]
    fn evict_nearby(&mut self, own_keys: &[Key]) {
        let TxnState { engine, thread, .. } = self.state;
        let [written] = own_keys else { return };
        let pending = self.state.uncommitted();
        if pending.fits_in(Usage::default()) || self.state.replaying {
            return;
        }
        let (number, first) = (
            written.address.shard,
            engine.budget.overshoot_with(&thread.quota, pending),
        );
        let mut overshoot = first;
        // What has expired goes first, and a victim's waiters would need other locks.
        while overshoot != Usage::default()
            && engine.now_if_any_is_due().is_none()
            && let Some(shard) = locked_mut(self.shards, number).filter(|it| it.links.is_empty())
            && let Some((db, at)) =
                (engine.evictor).nearby_victim(shard, thread, written, overshoot)
            && self.evict_at(number, db, at, |slot| Candidate::new(number, slot))
        {
            overshoot = (first + self.state.uncommitted() - pending).max(Usage::default());
        }
    }

    #[inline(always)]
    fn evict_at(
        &mut self,
        number: u8,
        db: u8,
        at: SlotIndex,
        candidate: impl FnOnce(&Slot) -> Candidate,
    ) -> bool {
        let Self { shards, state } = self;
        if state.engine.is_replica() {
            return false;
        }
        let shard = locked_mut(shards, number).expect("the caller chose the scope");
        let (database, policy) = (shard.databases.get_or_create(db), &shard.policy);
        let slot = database.slot(at);
        let address = Address {
            shard: number,
            tag: slot.tag(),
        };
        match &mut shard.adaptive {
            Some(adaptive) => {
                if adaptive.on_evict(slot) {
                    state.engine.evictor.charge_policy(
                        &state.engine.budget,
                        state.thread,
                        &**policy,
                    );
                }
            }
            None => policy.on_evict(&candidate(slot)),
        }

        // Only a sink, a watch, a waiter or a subscriber wants the name, which has to outlive the slot.
        let interests = &shard.interests;
        let wants_events = state.wants_events();
        let wants_name = state.records() || !interests.is_empty() || wants_events;
        let named = wants_name.then(|| slot.entry().clone());
        let key = Key {
            address,
            db,
            name: named.as_ref().map_or(&[], |entry| entry.key()),
        };
        let expired = slot.class().has_deadline() && slot.entry().is_expired(state.now());
        let cause = if expired {
            RemovalCause::Expired
        } else {
            RemovalCause::Evicted
        };
        let mut victim = KeyGuard {
            key,
            position: Some(at),
            database,
            policy,
            adaptive: &mut shard.adaptive,
            interests,
            state,
        };
        if wants_events {
            victim.remove_because(cause)
        } else {
            victim.remove_silently(cause)
        }
    }

    /// Leaves no table of `shard` more than [`SMALLEST_TABLE`] for each of its keys. Admission counts
    /// on this for a write's own keys.
    pub(super) fn tighten_tables(&mut self, shard: u8) {
        let shard = locked_mut(self.shards, shard).expect("the caller chose the scope");
        for database in shard.databases.iter_mut() {
            let before = database.table_bytes();
            for lane in Lane::BOTH {
                let table = database.table_mut(lane);
                if table.heap_bytes() as i64 > table.len() as i64 * SMALLEST_TABLE {
                    table.shrink();
                }
            }
            self.state.charge_tables(before, database.table_bytes());
        }
        self.state.charged = true;
    }
}

/// Tells the watches of these keys that they have changed.
fn trip_watchers(shards: &mut [Locked], changed_keys: &[OwnedKey]) {
    for key in changed_keys.iter().map(OwnedKey::as_key) {
        let shard = locked_mut(shards, key.address.shard).expect("the key was written under it");
        let interest = shard.interests.get(&key).into_iter();
        (interest.flat_map(|it| it.watchers.values())).for_each(|it| it.store(true, Relaxed));
    }
}
