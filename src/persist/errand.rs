//! A snapshot or a sync that a background thread does while a command waits for it.

use crate::Result;
use crate::engine::Waiter;
use crate::sync::{Arc, OnceLock};

/// Ends the wait when it is dropped, so that neither closing nor a panic leaves anybody waiting.
pub(crate) struct Errand {
    pub(crate) waiter: Arc<Waiter>,
    pub(crate) outcome: Arc<OnceLock<Result<()>>>,
}

impl Errand {
    /// No lock may be held.
    pub(super) fn finish_all(errands: Vec<Self>, outcome: &Result<()>) {
        for errand in errands {
            errand.outcome.get_or_init(|| outcome.clone());
        }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        self.waiter.end();
        self.waiter.wake();
    }
}
