//! Several writes that wait for the log once. Without a log they just run.

use std::future::poll_fn;

use super::Keyspace;
use crate::{Error, Result};

impl Keyspace {
    /// Runs `writes`, whose calls on this thread do not wait for the log, and then waits once.
    ///
    /// So they share one write and one sync, and are durable only when this returns. It is no
    /// transaction: others may act in between, and an error undoes nothing.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let directory = tempfile::tempdir().unwrap();
    /// let db = Keyspace::open(&directory)?;
    /// db.batch(|db| (0..1000).try_for_each(|id| db.set(id, "value")))?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "pipeline")]
    pub fn batch<R, E: From<Error>>(
        &self,
        writes: impl FnOnce(&Self) -> Result<R, E>,
    ) -> Result<R, E> {
        let (outcome, ticket) = self.engine.defer(|| writes(self));
        self.engine.wait_for(ticket)?;
        outcome
    }

    /// [`batch`](Self::batch) for a task, on any runtime: the wait for the log suspends the task
    /// and not the thread.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// async fn count_visit(db: &Keyspace) -> larder::Result<i64> {
    ///     db.batch_async(|db| db.incr("visits")).await
    /// }
    /// ```
    pub async fn batch_async<R, E: From<Error>>(
        &self,
        writes: impl FnOnce(&Self) -> Result<R, E>,
    ) -> Result<R, E> {
        let (outcome, ticket) = self.engine.defer(|| writes(self));
        poll_fn(|context| self.engine.poll_for(ticket, context.waker())).await;
        self.engine.wait_for(ticket)?;
        outcome
    }
}
