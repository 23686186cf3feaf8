//! The threads of a keyspace: one for timers and for freeing large values, and a pool for jobs that
//! may block. Each starts when it is first needed.

use crate::sync::{Pool, Timer};

/// With this much waiting to be freed, writers free their own, so memory cannot pile up.
const MAX_BACKLOG: usize = 8;
const MAX_POOL_THREADS: usize = 16;

pub(super) struct Worker {
    pub(super) timer: Timer,
    pub(super) pool: Pool,
}

impl Worker {
    pub(super) fn new() -> Self {
        Self {
            timer: Timer::new("larder"),
            pool: Pool::new("larder-pool", MAX_POOL_THREADS),
        }
    }

    pub(super) fn free(&self, garbage: impl Send + 'static) {
        if self.timer.start().is_ok() && self.timer.backlog() < MAX_BACKLOG {
            self.timer.run(move || drop(garbage));
        }
    }
}
