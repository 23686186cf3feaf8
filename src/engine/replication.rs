//! Feeding replicas, following a primary, and changing from one role to the other.
//!
//! The role changes only while every shard is locked. Each time as a replica is a numbered term,
//! so whoever followed in an earlier one can change nothing.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::Engine;
use super::budget::Resource;
use super::effect::{Effect, Encoding};
use super::flags::{DenyReason, Flag};
use super::read::Capture;
use super::replication_log::{BacklogSlice, Link, Position, ReplicationStats, Upstream, random_id};
use super::store::DATABASES;
use super::txn::{Request, Run, Scope, Taken, Txn, Wanted, apply_all};
use super::wait::Wait;
use crate::sync::wake_all;
use crate::{Error, Result};

/// Where a new reader begins.
pub(crate) struct ReaderStart {
    pub(crate) reader: u64,
    pub(crate) position: Position,
    /// The data at that position, unless the replica has it.
    pub(crate) capture: Option<Capture>,
}

impl Engine {
    pub(crate) fn replication(&self) -> ReplicationStats {
        self.replication_log
            .stats(self.forbid_reentry(|| self.time()))
    }

    // A primary.

    /// Adds a reader for a replica that is at `known`.
    pub(crate) fn add_reader(
        &self,
        known: Option<Position>,
        address: Option<SocketAddr>,
        encoding: &'static Encoding,
    ) -> Result<ReaderStart> {
        let now = self.enter().map(|_entered| self.time())?;
        let mut state = self.replication_log.state.lock();
        if let Some(known) = known.filter(|&known| state.reaches_back_to(known)) {
            state.syncs.partial += 1;
            let (reader, position) = state.add_reader(Some(known.offset), address, now);
            return Ok(ReaderStart {
                reader,
                position,
                capture: None,
            });
        }
        drop(state);

        self.replication_log.encoding.get_or_init(|| encoding);
        let (capture, start) = self.capture(|| {
            let mut state = self.replication_log.state.lock();
            if state.upstream.is_none() {
                state.has_position = true;
                self.flags.set(Flag::FeedsReplicas, true);
            } else if !state.has_position {
                return Err(Error::link(
                    "the primary is itself a replica, and has not synced",
                ));
            }
            state.syncs.full += 1;
            state.syncs.partial_refused += u64::from(known.is_some());
            Ok(state.add_reader(None, address, now))
        })?;
        let capture = Some(capture);
        start.map(|(reader, position)| ReaderStart {
            reader,
            position,
            capture,
        })
    }

    pub(crate) fn remove_reader(&self, reader: u64) {
        let mut state = self.replication_log.state.lock();
        state.readers.retain(|it| it.number != reader);
        state.trim();
    }

    /// Fails if the reader has been dropped.
    pub(crate) fn check_reader(&self, reader: u64) -> Result<()> {
        self.replication_log.state.lock().reader(reader).map(drop)
    }

    /// The next transactions for a reader. If there are none, `waker` will hear of the first.
    pub(crate) fn read_log(
        &self,
        reader: u64,
        waker: Option<&Waker>,
    ) -> Result<Poll<BacklogSlice>> {
        let waker = waker.cloned();
        let mut state = self.replication_log.state.lock();
        let next = state.reader(reader)?.next;
        if next < state.backlog.end() {
            let slice = state.backlog.read(next);
            state.reader(reader)?.next += slice.len() as u64;
            state.trim();
            return Ok(Poll::Ready(slice));
        }
        self.check_usable()?;
        if waker.is_some() {
            (state.reader(reader)?.waker, state.is_awaited) = (waker, true);
        }
        Ok(Poll::Pending)
    }

    /// Notes that a replica has applied everything before `offset`.
    pub(crate) fn acknowledge(&self, reader: u64, offset: u64) -> Result<()> {
        let now = self.enter().map(|_entered| self.time())?;
        let mut state = self.replication_log.state.lock();
        let reader = state.reader(reader)?;
        if offset > reader.next {
            return Err(Error::link(
                "the replica acknowledged more than it was sent",
            ));
        }
        (reader.acknowledged, reader.heard_at) = (Some(offset), now);
        drop(state);
        self.serve_acknowledged()
    }

    /// The length of the history so far.
    pub(crate) fn offset(&self) -> u64 {
        self.replication_log.state.lock().backlog.end()
    }

    /// How many replicas have applied everything before `offset`.
    pub(crate) fn count_acknowledged(&self, offset: u64) -> usize {
        let state = self.replication_log.state.lock();
        let has_it = |acknowledged: &Option<u64>| *acknowledged >= Some(offset);
        let offsets = state.readers.iter().map(|it| it.acknowledged);
        offsets.filter(has_it).count()
    }

    /// Waits until that count is at least `wanted`, and ends with what `outcome` makes of it.
    pub(crate) fn wait_for_replicas<T: Send>(
        &self,
        offset: u64,
        wanted: usize,
        timeout: Option<Duration>,
        outcome: fn(usize) -> T,
    ) -> Result<Wait<T>> {
        let request = Request::new(&[], Wanted::Acknowledgement, move |txn, _| {
            let count = txn.engine().count_acknowledged(offset);
            Ok((count >= wanted).then(|| Taken::seen(outcome(count))))
        });
        // Any shard keeps the role from changing.
        let wait = self.transact(Scope::Shard(0), |txn| {
            if self.is_replica() {
                return Err(Error::InvalidArgument(
                    "only a primary can wait for replicas",
                ));
            }
            txn.take_or_wait(request, timeout)
        })?;
        // An acknowledgement may have come between the attempt and the entry in the list.
        self.serve_acknowledged().map(|()| wait)
    }

    fn serve_acknowledged(&self) -> Result<()> {
        let waiters = self.waiters.awaiting_replicas();
        if waiters.is_empty() {
            return Ok(());
        }
        self.transact(Scope::NOTHING, |txn| {
            waiters.iter().for_each(|waiter| _ = txn.serve_one(waiter));
            Ok(())
        })
    }

    // A replica.

    /// Begins a term as a replica, and returns its number.
    pub(crate) fn become_replica(&self, encoding: &'static Encoding) -> Result<u64> {
        self.replication_log.encoding.get_or_init(|| encoding);
        self.transact(Scope::Everything, |txn| {
            let mut state = self.replication_log.state.lock();
            state.serial += 1;
            let term = state.serial;
            state.upstream = Some(Upstream {
                term,
                address: None,
                link: Link::Down,
            });
            drop(state);
            if !self.is_replica() {
                txn.fail_every_waiter(&Error::Demoted);
            }
            self.set_replica(true);
            Ok(term)
        })
    }

    pub(crate) fn is_in_term(&self, term: u64) -> bool {
        !self.flags.is(Flag::Closed) && self.replication_log.state.lock().upstream(term).is_ok()
    }

    pub(crate) fn set_primary_address(&self, term: u64, address: SocketAddr) {
        if let Ok(upstream) = self.replication_log.state.lock().upstream(term) {
            upstream.address = Some(address);
        }
    }

    /// Returns the replica's position, if it has one.
    pub(crate) fn set_link(&self, term: u64, link: Link) -> Result<Option<Position>> {
        let mut state = self.replication_log.state.lock();
        state.upstream(term)?.link = link;
        Ok(state.has_position.then(|| state.position()))
    }

    /// Goes on from where the replica is, in a history that may have branched since.
    pub(crate) fn resume_at(&self, term: u64, position: Position) -> Result<()> {
        let (mut state, mut to_wake) = (self.replication_log.state.lock(), Vec::new());
        state.upstream(term)?;
        if !state.has_position || state.backlog.end() != position.offset {
            return Err(Error::link("the primary continues from another offset"));
        } else if state.id != position.history {
            state.branch(position.history, &mut to_wake);
        }
        state.upstream(term)?.link = Link::Up;
        drop(state);
        wake_all(to_wake);
        Ok(())
    }

    /// Applies the next `bytes` of the history, which say `runs`, as one transaction. If they say
    /// nothing readable, asking for them again would not help, so that too loses the position.
    pub(crate) fn follow(&self, term: u64, runs: &Result<Vec<Run>>, bytes: &[u8]) -> Result<()> {
        self.apply_from_primary(term, |txn| {
            txn.apply_runs(runs.as_ref().map_err(Error::clone)?)?;
            self.replication_log.append(bytes, txn.feeds_to_wake());
            Ok(())
        })
    }

    /// Replaces all the data by that of `position`, in one transaction.
    pub(crate) fn replace_all(&self, term: u64, data: &[Effect], position: Position) -> Result<()> {
        self.apply_from_primary(term, |txn| {
            (0..DATABASES).try_for_each(|db| txn.flush(db))?;
            txn.flush_libraries()?;
            apply_all(txn, data)?;
            let mut state = self.replication_log.state.lock();
            state.has_position = false;
            state.branch(position.history, txn.feeds_to_wake());
            state.backlog.restart_at(position.offset);
            state.upstream(term)?.link = Link::Up;
            Ok(())
        })
    }

    /// Replays `changes`. If they stop midway, the data is at no position any more.
    fn apply_from_primary(
        &self,
        term: u64,
        changes: impl FnOnce(&mut Txn) -> Result<()>,
    ) -> Result<()> {
        self.transact(Scope::Everything, |txn| {
            self.replication_log.state.lock().upstream(term)?;
            self.check_can_follow()?;
            let outcome = txn.replay(|txn| catch_unwind(AssertUnwindSafe(|| changes(txn))));
            if !matches!(outcome, Ok(Ok(()))) {
                let mut state = self.replication_log.state.lock();
                state.has_position = false;
                state.outdate_readers(txn.feeds_to_wake());
            }
            let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
            outcome.map_err(|error| match error {
                Error::LinkBroken(_) => error,
                _ => Error::link(format!("a change does not fit the data: {error}")),
            })
        })
    }

    /// Makes a replica a primary, and removes the keys that it has been hiding.
    pub(crate) fn promote(&self) -> Result<()> {
        self.reconfigure(|txn| txn.promote())?;
        self.sweep_everything()
    }

    fn set_replica(&self, is_replica: bool) {
        self.flags.set(Flag::Replica, is_replica);
        self.flags.set(Flag::FeedsReplicas, !is_replica);
        self.deny_writes(DenyReason::Replica, is_replica.then_some(Error::ReadOnly));
    }
}

impl Txn<'_, '_> {
    fn promote(&mut self) {
        let engine = self.engine();
        let mut state = engine.replication_log.state.lock();
        if state.upstream.take().is_none() {
            return;
        }
        state.branch(random_id(), self.feeds_to_wake());
        drop(state);
        engine.set_replica(false);

        // The limits bind again.
        for resource in [Resource::Bytes, Resource::Keys] {
            self.set_limit(resource, engine.limit(resource));
        }
    }
}
