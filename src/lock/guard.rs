//! The holder's side of a lock.

use std::fmt;
use std::time::Duration;

use super::Lease;
use super::stats::Event;
use super::tenure::Tenure;
use crate::Result;
use crate::sync::{Arc, block_on};

/// A lock that was taken from [`Locks`](super::Locks). Dropping it releases the lock.
///
/// With Redis, dropping a guard that a thread took waits for the release. One that a task took
/// only sends it, so that it never blocks.
///
/// ```
/// # use larder::{Keyspace, ManualClock, cache::Locks};
/// # use std::time::Duration;
/// let clock = ManualClock::new();
/// let locks = Locks::new(&Keyspace::builder().clock(clock.clone()).build()?);
/// let stalled = locks.try_lock("report")?.unwrap();
///
/// clock.advance(Duration::from_secs(60)); // in one jump, so the watchdog gets no turn
/// let next = locks.try_lock("report")?.unwrap();
/// assert!(!stalled.is_held() && next.token() > stalled.token());
/// assert!(!stalled.release()? && next.is_held());
/// # Ok::<(), larder::Error>(())
/// ```
#[must_use = "dropping it releases the lock"]
pub struct LockGuard {
    tenure: Arc<Tenure>,
    lease: Box<dyn Lease>,
}

impl LockGuard {
    pub(super) fn new(tenure: Arc<Tenure>, lease: Box<dyn Lease>) -> Self {
        Self { tenure, lease }
    }

    /// The fencing token: above that of every earlier holder of this lock. What the lock protects
    /// should refuse a token below the highest that it has seen.
    pub fn token(&self) -> u64 {
        self.lease.token()
    }

    /// Whether the lease still runs, as far as can be known without asking Redis. Once false, it
    /// stays false.
    pub fn is_held(&self) -> bool {
        self.settle(self.lease.is_valid())
    }

    /// Completes when the lease is lost, so that a task can `select!` it against its work.
    pub async fn lost(&self) {
        self.tenure.ended().await;
    }

    /// Blocks until the lease is lost or `timeout` has passed, and returns whether it is lost.
    pub fn wait_lost(&self, timeout: Duration) -> bool {
        self.tenure.wait_for_end(timeout);
        !self.is_held()
    }

    /// Starts the lease anew, and returns whether the lock is still held. It never takes it back.
    pub fn renew(&self) -> Result<bool> {
        block_on(self.renew_async())
    }

    /// [`renew`](Self::renew) for a task.
    pub async fn renew_async(&self) -> Result<bool> {
        if !self.is_held() {
            return Ok(false);
        }
        let renewed = self.lease.renew().await;
        Ok(self.settle(renewed.inspect_err(|_| self.tenure.count(Event::Failed))?))
    }

    /// Releases the lock, and returns whether it was held to the end. Another's is left alone.
    pub fn release(self) -> Result<bool> {
        block_on(self.release_async())
    }

    /// [`release`](Self::release) for a task.
    pub async fn release_async(mut self) -> Result<bool> {
        self.is_held();
        let released = self.lease.release().await;
        let is_ours = released.inspect_err(|_| self.tenure.count(Event::Failed))?;
        Ok(self.settle(is_ours) && self.tenure.end(Event::Released))
    }

    /// Takes in what the store says, and returns whether the lock is held.
    fn settle(&self, is_ours: bool) -> bool {
        if !is_ours {
            self.tenure.end(Event::Lost);
        }
        !self.tenure.has_ended()
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if !self.tenure.has_ended() && self.is_held() {
            self.tenure.end(Event::Released);
        }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard")
            .field("key", &String::from_utf8_lossy(&self.tenure.key))
            .field("token", &self.token())
            .finish_non_exhaustive()
    }
}
