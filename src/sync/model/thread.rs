//! shuttle's threads, with sleeps and timeouts that go by the model's time.

use std::io;
use std::time::Duration;

pub(crate) use shuttle::thread::*;

use super::{Condvar, Instant, Mutex, time};
use crate::sync::block::unparker;

pub(crate) fn sleep(duration: Duration) {
    Condvar::new().wait_for(&mut Mutex::new(()).lock(), duration);
}

pub(crate) fn park_timeout(timeout: Duration) {
    time::wait_until(Instant::now().checked_add(timeout), unparker(), park);
}

/// shuttle's cannot start a scoped thread.
pub(crate) struct Builder(shuttle::thread::Builder);

impl Builder {
    pub(crate) fn new() -> Self {
        Self(shuttle::thread::Builder::new())
    }

    pub(crate) fn name(self, name: String) -> Self {
        Self(self.0.name(name))
    }

    pub(crate) fn stack_size(self, bytes: usize) -> Self {
        Self(self.0.stack_size(bytes))
    }

    pub(crate) fn spawn<T: Send + 'static>(
        self,
        run: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        self.0.spawn(run)
    }

    pub(crate) fn spawn_scoped<'scope, T: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        run: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        Ok(scope.spawn(run))
    }
}
