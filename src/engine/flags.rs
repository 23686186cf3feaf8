//! The modes that an engine can be in. Usually no flag is set, which one branch tells.

use std::collections::BTreeMap;

use crate::sync::{AtomicU8, Mutex, Ordering::Relaxed};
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
}

/// A reason to refuse writes. Of several, the first is given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DenyReason {
    Closing,
    Replica,
    Storage,
}

#[derive(Default)]
pub(super) struct Flags {
    bits: AtomicU8,
    denials: Mutex<BTreeMap<DenyReason, Error>>,
}

impl Flags {
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.bits.load(Relaxed) & !(Flag::HasListener as u8) == 0
    }

    #[inline(always)]
    pub(super) fn is(&self, flag: Flag) -> bool {
        self.bits.load(Relaxed) & flag as u8 != 0
    }

    #[inline(always)]
    pub(super) fn wants_effects(&self) -> bool {
        let takers = Flag::HasSink as u8 | Flag::Tracked as u8 | Flag::FeedsReplicas as u8;
        self.bits.load(Relaxed) & takers != 0
    }

    #[inline(always)]
    pub(super) fn is_either(&self, one: Flag, other: Flag) -> bool {
        self.bits.load(Relaxed) & (one as u8 | other as u8) != 0
    }

    pub(super) fn set(&self, flag: Flag, on: bool) {
        match on {
            true => self.bits.fetch_or(flag as u8, Relaxed),
            false => self.bits.fetch_and(!(flag as u8), Relaxed),
        };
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
        let denials = self.denials.lock();
        denials.values().next().cloned().map_or(Ok(()), Err)
    }

    /// The error that a primary's change would get now.
    pub(super) fn check_can_follow(&self) -> Result<()> {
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
        self.set(Flag::WritesDenied, !denials.is_empty());
    }
}
