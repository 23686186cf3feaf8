//! What the engine allows at present. In the usual case no flag is set, which one branch tells.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::engine::txn::Scope;
use crate::sync::{AtomicU8, Mutex, Ordering::Relaxed};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Flag {
    HasSink = 1,
    /// Writes are refused.
    Barred = 2,
    /// Everything is refused.
    Closed = 4,
    /// History is being replayed, so nothing expires and the listener hears nothing.
    Loading = 8,
    /// There is a tracker.
    Tracked = 16,
    /// This is a primary that keeps its history for replicas.
    Leading = 32,
    /// This is a replica, so nothing expires or is evicted.
    Following = 64,
}

/// A reason to refuse writes. Of several, the first is given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bar {
    Closing,
    Replica,
    Storage,
}

#[derive(Default)]
pub(super) struct Standing {
    flags: AtomicU8,
    bars: Mutex<BTreeMap<Bar, Error>>,
}

impl Standing {
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.flags.load(Relaxed) == 0
    }

    #[inline(always)]
    pub(super) fn is(&self, flag: Flag) -> bool {
        self.flags.load(Relaxed) & flag as u8 != 0
    }

    #[inline(always)]
    pub(super) fn wants_effects(&self) -> bool {
        let takers = Flag::HasSink as u8 | Flag::Tracked as u8 | Flag::Leading as u8;
        self.flags.load(Relaxed) & takers != 0
    }

    #[inline(always)]
    pub(super) fn is_either(&self, one: Flag, other: Flag) -> bool {
        self.flags.load(Relaxed) & (one as u8 | other as u8) != 0
    }

    pub(super) fn set(&self, flag: Flag, on: bool) {
        match on {
            true => self.flags.fetch_or(flag as u8, Relaxed),
            false => self.flags.fetch_and(!(flag as u8), Relaxed),
        };
    }
}

impl Engine {
    /// The error that a write would get now.
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.standing.is(Flag::Barred) {
            true => self.first_bar(),
            false => Ok(()),
        }
    }

    #[cold]
    fn first_bar(&self) -> Result<()> {
        let bars = self.standing.bars.lock();
        bars.values().next().cloned().map_or(Ok(()), Err)
    }

    /// The error that a primary's change would get now.
    pub(crate) fn check_can_follow(&self) -> Result<()> {
        let bars = self.standing.bars.lock();
        let bar = bars.iter().find(|(bar, _)| **bar != Bar::Replica);
        bar.map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// Refuses further writes with `error`, or with `None` lifts that bar.
    ///
    /// With a sink, a transaction that has begun to write goes on to its end. Without one it would
    /// stop midway, so then the caller holds every shard.
    pub(crate) fn bar_writes(&self, bar: Bar, error: Option<Error>) {
        let mut bars = self.standing.bars.lock();
        match error {
            Some(error) => bars.insert(bar, error),
            None => bars.remove(&bar),
        };
        self.standing.set(Flag::Barred, !bars.is_empty());
    }

    /// Runs `load`, which replays history, and then catches up with the present.
    pub(crate) fn load<R>(&self, load: impl FnOnce() -> Result<R>) -> Result<R> {
        self.standing.set(Flag::Loading, true);
        let loaded = load()?;
        self.standing.set(Flag::Loading, false);
        self.reset_stats();
        Ok(loaded)
    }

    /// Ends all writing, lets `finish` see the final state, and then refuses everything.
    pub(crate) fn close(&self, finish: impl FnOnce() -> Result<()>) -> Result<()> {
        self.transact(Scope::Everything, |_| {
            if self.check_writable() == Err(Error::Closed) {
                return Err(Error::Closed);
            }
            self.bar_writes(Bar::Closing, Some(Error::Closed));
            Ok(())
        })?;
        self.stop_worker();
        let finished = finish();
        self.standing.set(Flag::Closed, true);
        self.wake_every_waiter();
        self.wake_history();
        self.broker.shut_down();
        finished
    }

    /// Each then finds for itself that the engine is closed.
    fn wake_every_waiter(&self) {
        for shard in &self.shards {
            let waiters: Vec<_> = (shard.read().interests.iter())
                .flat_map(|interest| interest.waiters.iter().cloned())
                .collect();
            waiters.iter().for_each(|waiter| waiter.wake());
        }
    }
}
