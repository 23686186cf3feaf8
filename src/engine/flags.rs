//! The modes that an engine can be in. Usually no flag is set, which one branch tells.

use std::collections::BTreeMap;

use crate::sync::{AtomicU32, Mutex, Ordering::Relaxed, PerProcess};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Flag {
    HasSink = 1,
    /// Writes are refused.
    WritesDenied = 2,
    /// Everything is refused.
    Closed = 4,
    /// Stored data is being loaded, so nothing expires and the listener hears nothing.
    Loading = 8,
    /// There is a tracker.
    Tracked = 16,
    /// This is a primary that keeps a replication log.
    FeedsReplicas = 32,
    /// This is a replica, so nothing expires or is evicted.
    Replica = 64,
    /// The keyspace or one of its caches has a listener.
    HasListener = 128,
    /// Only writes that remove are accepted.
    DiskFull = 256,
    /// The policy is a user's own, which is promised the keyspace's locks.
    CustomPolicy = 1 << 16,
    /// This is a forked child's copy. It is closed as well, so no other path tests this.
    Forked = 1 << 15,
}

/// A reason to refuse writes. Of several, the first is given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DenyReason {
    Closing,
    ReadOnly,
    Replica,
    Storage,
    /// This one lets removals through.
    DiskFull,
}

#[derive(Default)]
pub(super) struct Flags {
    bits: AtomicU32,
    denials: PerProcess<Mutex<BTreeMap<DenyReason, Error>>>,
}

impl Flags {
    /// Whether a write can begin without a journal.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.affecting_writes() & !(Flag::FeedsReplicas as u32) == 0
    }

    /// Whether nothing but the replication log takes effects.
    #[inline(always)]
    pub(super) fn only_feeds_replicas(&self) -> bool {
        self.affecting_writes() == Flag::FeedsReplicas as u32
    }

    #[inline(always)]
    fn affecting_writes(&self) -> u32 {
        self.bits.load(Relaxed) & !(Flag::HasListener as u32 | Flag::CustomPolicy as u32)
    }

    #[inline(always)]
    pub(super) fn is(&self, flag: Flag) -> bool {
        self.bits.load(Relaxed) & flag as u32 != 0
    }

    #[inline(always)]
    pub(super) fn wants_effects(&self) -> bool {
        let takers = Flag::HasSink as u32 | Flag::Tracked as u32 | Flag::FeedsReplicas as u32;
        self.bits.load(Relaxed) & takers != 0
    }

    #[inline(always)]
    pub(super) fn is_either(&self, one: Flag, other: Flag) -> bool {
        self.bits.load(Relaxed) & (one as u32 | other as u32) != 0
    }

    pub(super) fn set(&self, flag: Flag, on: bool) {
        match on {
            true => self.bits.fetch_or(flag as u32, Relaxed),
            false => self.bits.fetch_and(!(flag as u32), Relaxed),
        };
    }

    #[inline(always)]
    pub(super) fn check_open(&self) -> Result<()> {
        match self.is(Flag::Closed) {
            true => Err(self.why_closed()),
            false => Ok(()),
        }
    }

    #[cold]
    fn why_closed(&self) -> Error {
        self.check_process().err().unwrap_or(Error::Closed)
    }

    /// Fails in a forked child of the process that made the engine.
    #[inline]
    pub(super) fn check_process(&self) -> Result<()> {
        match self.is(Flag::Forked) {
            true => Err(Error::Forked),
            false => Ok(()),
        }
    }

    /// The error that a write would get now.
    #[inline]
    pub(super) fn check_writable(&self) -> Result<()> {
        match self.is(Flag::WritesDenied) {
            true => self.first_denial(),
            false => Ok(()),
        }
    }

    #[cold]
    fn first_denial(&self) -> Result<()> {
        self.check_process()?;
        let denials = self.denials.lock();
        let first = denials.range(..DenyReason::DiskFull).next();
        first.map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// The error that a write would get now for doing more than remove.
    pub(super) fn check_has_room(&self) -> Result<()> {
        let denial = self.denials.lock().get(&DenyReason::DiskFull).cloned();
        denial.map_or(Ok(()), Err)
    }

    /// The error that a primary's change would get now.
    pub(super) fn check_can_follow(&self) -> Result<()> {
        self.check_process()?;
        let denials = self.denials.lock();
        let other = denials
            .iter()
            .find(|(reason, _)| **reason != DenyReason::Replica);
        other.map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// Refuses further writes with `error`, or with `None` withdraws that reason.
    ///
    /// With a sink, a transaction that has begun to write goes on to its end. Without one it would
    /// stop midway, so then the caller holds every shard.
    pub(super) fn deny_writes(&self, reason: DenyReason, error: Option<Error>) {
        let mut denials = self.denials.lock();
        match error {
            Some(error) => denials.insert(reason, error),
            None => denials.remove(&reason),
        };
        let is_full = denials.contains_key(&DenyReason::DiskFull);
        self.set(Flag::DiskFull, is_full);
        self.set(Flag::WritesDenied, denials.len() > usize::from(is_full));
    }
}
