//! Becoming a replica, following a primary, and being promoted.
//!
//! The role changes only while every shard is locked. Each time as a replica is a numbered term,
//! so whoever followed in an earlier one can change nothing.

use std::mem;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{Link, Position, State, Upstream, random_id, wake_all};
use crate::engine::Engine;
use crate::engine::budget::Resource;
use crate::engine::changes::{Effect, Encoding};
use crate::engine::standing::{Bar, Flag};
use crate::engine::store::DATABASES;
use crate::engine::txn::{Run, Scope, Txn, apply_all};
use crate::{Error, Result};

impl Engine {
    #[inline(always)]
    pub(crate) fn is_replica(&self) -> bool {
        self.standing.is(Flag::Following)
    }

    /// Begins a term as a replica, and returns its number.
    pub(crate) fn become_replica(&self, encoding: &'static Encoding) -> Result<u64> {
        self.history.encoding.get_or_init(|| encoding);
        self.transact(Scope::Everything, |txn| {
            let mut state = self.history.state.lock();
            state.serial += 1;
            let (term, waiters) = (state.serial, mem::take(&mut state.waiters));
            state.upstream = Some(Upstream {
                term,
                address: None,
                link: Link::Down,
            });
            drop(state);
            if !self.is_replica() {
                txn.fail_every_waiter(waiters, &Error::Demoted);
            }
            self.set_following(true);
            Ok(term)
        })
    }

    pub(crate) fn is_in_term(&self, term: u64) -> bool {
        !self.standing.is(Flag::Closed) && self.history.state.lock().upstream(term).is_ok()
    }

    pub(crate) fn set_primary_address(&self, term: u64, address: SocketAddr) {
        if let Ok(upstream) = self.history.state.lock().upstream(term) {
            upstream.address = Some(address);
        }
    }

    /// Returns the replica's position, if it has one.
    pub(crate) fn set_link(&self, term: u64, link: Link) -> Result<Option<Position>> {
        let mut state = self.history.state.lock();
        state.upstream(term)?.link = link;
        Ok(state.is_kept.then(|| state.position()))
    }

    /// Goes on from where the replica is, in a history that may have branched since.
    pub(crate) fn resume_at(&self, term: u64, position: Position) -> Result<()> {
        let (mut state, mut to_wake) = (self.history.state.lock(), Vec::new());
        state.upstream(term)?;
        if !state.is_kept || state.backlog.end() != position.offset {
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
        self.obey(term, |txn| {
            txn.apply_runs(runs.as_ref().map_err(Error::clone)?)?;
            self.history.append(bytes, txn.feeds_to_wake());
            Ok(())
        })
    }

    /// Replaces all the data by that of `position`, in one transaction.
    pub(crate) fn start_over(&self, term: u64, data: &[Effect], position: Position) -> Result<()> {
        self.obey(term, |txn| {
            (0..DATABASES).try_for_each(|db| txn.flush(db))?;
            txn.flush_libraries()?;
            apply_all(txn, data)?;
            let mut state = self.history.state.lock();
            state.is_kept = false;
            state.branch(position.history, txn.feeds_to_wake());
            state.backlog.restart_at(position.offset);
            state.upstream(term)?.link = Link::Up;
            Ok(())
        })
    }

    /// Replays `changes`. If they stop midway, the data is at no position any more.
    fn obey(&self, term: u64, changes: impl FnOnce(&mut Txn) -> Result<()>) -> Result<()> {
        self.transact(Scope::Everything, |txn| {
            self.history.state.lock().upstream(term)?;
            self.check_can_follow()?;
            let outcome = txn.replay(|txn| catch_unwind(AssertUnwindSafe(|| changes(txn))));
            if !matches!(outcome, Ok(Ok(()))) {
                let mut state = self.history.state.lock();
                state.is_kept = false;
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

    fn set_following(&self, is_following: bool) {
        self.standing.set(Flag::Following, is_following);
        self.standing.set(Flag::Leading, !is_following);
        self.bar_writes(Bar::Replica, is_following.then_some(Error::ReadOnly));
    }
}

impl Txn<'_, '_> {
    fn promote(&mut self) {
        let engine = self.engine();
        let mut state = engine.history.state.lock();
        if state.upstream.take().is_none() {
            return;
        }
        state.branch(random_id(), self.feeds_to_wake());
        drop(state);
        engine.set_following(false);
        for (_, shard) in self.shards_mut() {
            shard.databases.iter_mut().for_each(|it| it.shadows = None);
        }
        // The limits bind again.
        for resource in [Resource::Bytes, Resource::Keys] {
            self.set_limit(resource, engine.limit(resource));
        }
    }
}

impl State {
    fn upstream(&mut self, term: u64) -> Result<&mut Upstream> {
        let current = self.upstream.as_mut().filter(|it| it.term == term);
        current.ok_or(Error::NotFollowing)
    }
}
