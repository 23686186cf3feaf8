//! The threads of a keyspace: one for timers and for freeing large values, and a pool for jobs that
//! may block. Each starts when it is first needed.

use crate::sync::{Arc, AtomicUsize, OnDrop, Ordering::Relaxed, Pool, Timer};

/// With this much waiting to be freed, writers free their own, so memory cannot pile up.
const MAX_BACKLOG: usize = 8;
const MAX_POOL_THREADS: usize = 16;

pub(super) struct Worker {
    pub(super) timer: Timer,
    pub(super) pool: Pool,
    pub(super) lazy_frees: Arc<LazyFrees>,
}

/// Counts of the values that were left to be freed after their transaction.
#[derive(Default)]
pub(crate) struct LazyFrees {
    pub(crate) pending: AtomicUsize,
    pub(crate) done: AtomicUsize,
}

impl Worker {
    pub(super) fn new() -> Self {
        Self {
            timer: Timer::new("larder"),
            pool: Pool::new("larder-pool", MAX_POOL_THREADS),
            lazy_frees: Arc::default(),
        }
    }

    /// `garbage`, which counts as so many `values` pending until it is dropped.
    pub(super) fn count<T: Send>(&self, values: usize, garbage: T) -> impl Send + use<T> {
        let counts = self.lazy_frees.clone();
        counts.pending.fetch_add(values, Relaxed);
        let freed = OnDrop(move || {
            counts.done.fetch_add(values, Relaxed);
            counts.pending.fetch_sub(values, Relaxed);
        });
        (garbage, freed)
    }

    pub(super) fn free(&self, garbage: impl Send + 'static) {
        if self.timer.start().is_ok() && self.timer.backlog() < MAX_BACKLOG {
            self.timer.run(move || drop(garbage));
        }
    }
}
