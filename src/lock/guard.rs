//! The holder's side of a lock.

use std::fmt;
use std::time::Duration;

use super::HeldLock;
use super::holder::Holder;
use super::stats::Event;
use crate::Result;
use crate::sync::{Arc, Caller, Instant, block_on, block_until};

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
    holder: Arc<Holder>,
    lock: Box<dyn HeldLock>,
}

impl LockGuard {
    pub(super) fn new(holder: Arc<Holder>, lock: Box<dyn HeldLock>) -> Self {
        Self { holder, lock }
    }

    /// The fencing token: above that of every earlier holder of this lock. What the lock protects
    /// should refuse a token below the highest that it has seen.
    pub fn token(&self) -> u64 {
        self.lock.token()
    }

    /// Whether the lease still runs, as far as can be known without asking Redis. Once false, it
    /// stays false.
    pub fn is_held(&self) -> bool {
        self.update(self.lock.is_valid())
    }

    /// Completes when the lease is lost, so that a task can `select!` it against its work.
    pub async fn lost(&self) {
        self.holder.ended().await;
    }

    /// Blocks until the lease is lost or `timeout` has passed, and returns whether it is lost.
    pub fn wait_lost(&self, timeout: Duration) -> bool {
        block_until(Instant::now().checked_add(timeout), self.holder.ended());
        !self.is_held()
    }

    /// Starts the lease anew, and returns whether the lock is still held. It never takes it back.
    pub fn renew(&self) -> Result<bool> {
        block_on(self.renew_for(Caller::Thread))
    }

    /// [`renew`](Self::renew) for a task.
    pub async fn renew_async(&self) -> Result<bool> {
        self.renew_for(Caller::Task).await
    }

    async fn renew_for(&self, caller: Caller) -> Result<bool> {
        if !self.is_held() {
            return Ok(false);
        }
        let renewed = self.lock.renew(caller).await;
        Ok(self.update(renewed.inspect_err(|_| self.holder.count(Event::Failed))?))
    }

    /// Releases the lock, and returns whether it was held to the end. Another's is left alone.
    pub fn release(self) -> Result<bool> {
        block_on(self.release_for(Caller::Thread))
    }

    /// [`release`](Self::release) for a task.
    pub async fn release_async(self) -> Result<bool> {
        self.release_for(Caller::Task).await
    }

    async fn release_for(mut self, caller: Caller) -> Result<bool> {
        self.is_held();
        let released = self.lock.release(caller).await;
        let is_ours = released.inspect_err(|_| self.holder.count(Event::Failed))?;
        Ok(self.update(is_ours) && self.holder.end(Event::Released))
    }

    /// Takes in what the store says, and returns whether the lock is held.
    fn update(&self, is_ours: bool) -> bool {
        if !is_ours {
            self.holder.end(Event::Lost);
        }
        !self.holder.has_ended()
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if !self.holder.has_ended() && self.is_held() {
            self.holder.end(Event::Released);
        }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard")
            .field("key", &String::from_utf8_lossy(&self.holder.key))
            .field("token", &self.token())
            .finish_non_exhaustive()
    }
}
