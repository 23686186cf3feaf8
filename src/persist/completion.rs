//! Telling a blocked command that a background thread has done its snapshot or its sync.

use crate::Result;
use crate::engine::Waiter;
use crate::sync::{Arc, OnceLock};

/// Ends the wait when it is dropped, so that neither closing nor a panic leaves anybody waiting.
pub(crate) struct Completion {
    pub(crate) waiter: Arc<Waiter>,
    pub(crate) outcome: Arc<OnceLock<Result<()>>>,
}

impl Completion {
    /// No lock may be held.
    pub(super) fn finish_all(completions: impl IntoIterator<Item = Self>, outcome: &Result<()>) {
        for completion in completions {
            completion.outcome.get_or_init(|| outcome.clone());
        }
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        self.waiter.end();
        self.waiter.wake();
    }
}
