//! parking_lot's condition variable, with timeouts that fire.

use std::collections::VecDeque;
use std::sync::{self, Arc};
use std::task::Wake;
use std::time::Duration;

use shuttle::future::batch_semaphore::{BatchSemaphore, Fairness};

use super::{Instant, MutexGuard, switch, time};

#[derive(Default)]
pub(crate) struct Condvar(sync::Mutex<VecDeque<Arc<Sleeper>>>);

struct Sleeper(BatchSemaphore);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.release(1);
    }
}

impl Condvar {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn notify_one(&self) {
        switch();
        let first = self.sleepers().pop_front();
        first.into_iter().for_each(Wake::wake);
    }

    pub(crate) fn notify_all(&self) {
        switch();
        let all = self.sleepers().split_off(0);
        all.into_iter().for_each(Wake::wake);
    }

    pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<T>) {
        self.sleep(guard, None);
    }

    pub(crate) fn wait_until<T>(&self, guard: &mut MutexGuard<T>, deadline: Instant) {
        self.sleep(guard, Some(deadline));
    }

    pub(crate) fn wait_for<T>(&self, guard: &mut MutexGuard<T>, timeout: Duration) {
        self.sleep(guard, Instant::now().checked_add(timeout));
    }

    pub(crate) fn wait_while<T>(
        &self,
        guard: &mut MutexGuard<T>,
        condition: impl FnMut(&mut T) -> bool,
    ) {
        self.sleep_while(guard, condition, None);
    }

    /// Returns whether it timed out.
    pub(crate) fn wait_while_until<T>(
        &self,
        guard: &mut MutexGuard<T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Instant,
    ) -> bool {
        self.sleep_while(guard, &mut condition, Some(deadline));
        condition(guard)
    }

    pub(crate) fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<T>,
        condition: impl FnMut(&mut T) -> bool,
        timeout: Duration,
    ) {
        self.sleep_while(guard, condition, Instant::now().checked_add(timeout));
    }

    fn sleep_while<T>(
        &self,
        guard: &mut MutexGuard<T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Option<Instant>,
    ) {
        while condition(guard) && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            self.sleep(guard, deadline);
        }
    }

    fn sleep<T>(&self, guard: &mut MutexGuard<T>, deadline: Option<Instant>) {
        // One who notifies without the lock may come between the condition and the wait.
        switch();
        let me = Arc::new(Sleeper(BatchSemaphore::new(0, Fairness::StrictlyFair)));
        self.sleepers().push_back(me.clone());
        MutexGuard::unlocked(guard, || {
            time::wait_until(deadline, me.clone().into(), || _ = me.0.acquire_blocking(1));
            self.sleepers().retain(|other| !Arc::ptr_eq(other, &me));
        });
    }

    /// The scheduler does not see this lock, so nothing may switch threads under it.
    fn sleepers(&self) -> sync::MutexGuard<'_, VecDeque<Arc<Sleeper>>> {
        self.0.lock().expect("nothing panics under it")
    }
}
