//! A waker that a task can wait for.

use std::task::Wake;

use tokio::sync::Notify;

use crate::sync::Arc;

/// Remembers a ring that nobody was waiting for.
#[derive(Default)]
pub(super) struct Bell(Notify);

impl Bell {
    pub(super) async fn rung(&self) {
        self.0.notified().await;
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
