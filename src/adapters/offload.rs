//! Keeping waits for the disk off a runtime's threads.

use std::io;

use tokio::runtime::Handle;

use crate::Keyspace;

/// Does `work` on a thread that may block. Outside a tokio runtime, that is this one.
async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    match Handle::try_current() {
        Ok(runtime) => Ok(runtime.spawn_blocking(work).await?),
        Err(_) => Ok(work()),
    }
}

/// A handle that outlives a task's others, since dropping the last one flushes a durable keyspace.
pub(super) struct CloseGuard(Option<Keyspace>);

impl CloseGuard {
    pub(super) fn of(db: &Keyspace) -> Self {
        Self(db.engine().has_sink().then(|| db.clone()))
    }

    /// Like dropping this, but waits for the flush.
    pub(super) async fn finish(mut self) -> io::Result<()> {
        match self.take_if_last() {
            Some(last) => offload(|| drop(last)).await,
            None => Ok(()),
        }
    }

    fn take_if_last(&mut self) -> Option<Keyspace> {
        self.0.take()?.into_last()
    }
}

impl Drop for CloseGuard {
    fn drop(&mut self) {
        if let (Some(last), Ok(runtime)) = (self.take_if_last(), Handle::try_current()) {
            runtime.spawn_blocking(|| drop(last));
        }
    }
}
