//! Waiting until enough replicas have applied the writes so far, as `WAIT` does.

use std::time::Duration;

use crate::engine::Engine;
use crate::engine::txn::Scope;
use crate::engine::wait::{Request, Taken, Wait, Wanted};
use crate::{Error, Result};

impl Engine {
    /// The length of the history so far.
    pub(crate) fn offset(&self) -> u64 {
        self.history.state.lock().backlog.end()
    }

    /// How many replicas have applied everything before `offset`.
    pub(crate) fn count_acknowledged(&self, offset: u64) -> usize {
        let state = self.history.state.lock();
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
        let request = Request::new(&[], Wanted::AnyChange, move |txn, _| {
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
            let wait = txn.take_or_wait(request, timeout)?;
            self.history.state.lock().waiters.push(wait.waiter());
            Ok(wait)
        })?;
        // An acknowledgement may have come between the attempt and the entry in the list.
        self.serve_acknowledged().map(|()| wait)
    }

    pub(super) fn serve_acknowledged(&self) -> Result<()> {
        let waiters = self.history.state.lock().waiters.clone();
        if waiters.is_empty() {
            return Ok(());
        }
        self.transact(Scope::NOTHING, |txn| {
            waiters.iter().for_each(|waiter| _ = txn.serve_one(waiter));
            Ok(())
        })?;
        let ended = waiters.iter().filter(|waiter| !waiter.is_open());
        let mut ended: Vec<_> = ended.map(|waiter| waiter.number).collect();
        ended.sort_unstable();
        let mut state = self.history.state.lock();
        (state.waiters).retain(|waiter| ended.binary_search(&waiter.number).is_err());
        Ok(())
    }
}
