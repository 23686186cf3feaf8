//! The background thread: it runs timers, sweeps, frees large values, and tells the policy the time.
//!
//! It starts when first needed and ends with the last of the user's handles.

use std::time::Duration;

use crate::engine::Engine;
use crate::sync::{Action, AtomicBool, Deadline, Ordering::Relaxed, Timeout, Timer, TimerGuard};
use crate::sync::{Pool, Weak, contain_panic};
use crate::{Error, Result};

const PERIOD: Duration = Duration::from_millis(100);
/// With this much waiting to be freed, writers free their own, so memory cannot pile up.
const MAX_BACKLOG: usize = 8;
const MAX_POOL_THREADS: usize = 16;

pub(super) struct Worker {
    pub(super) timer: Timer,
    pool: Pool,
    /// Whether the periodic work has begun.
    started: AtomicBool,
}

impl Default for Worker {
    fn default() -> Self {
        Self {
            timer: Timer::new("larder"),
            pool: Pool::new("larder-pool", MAX_POOL_THREADS),
            started: false.into(),
        }
    }
}

impl Worker {
    #[inline]
    pub(super) fn is_started(&self) -> bool {
        self.started.load(Relaxed)
    }
}

impl Engine {
    /// Runs `action` after `delay`: on the background thread, or on the one that moves a test's
    /// clock that far. It must not block. This may be called under the keyspace's locks.
    pub(crate) fn after(&self, delay: Duration, action: impl Action) -> TimerGuard {
        self.worker.timer.set(self.deadline_in(delay), action)
    }

    /// A timeout that runs out as [`after`](Self::after) would, or when the engine is closed.
    /// It fails under the keyspace's locks, where waiting could deadlock.
    pub(crate) fn timeout(&self, delay: Duration) -> Result<Timeout> {
        self.check_usable()?;
        Ok(self.worker.timer.timeout(self.deadline_in(delay)))
    }

    /// Runs a job that may block, on threads that all users of the engine share. Nobody waits
    /// for it when the engine is dropped.
    pub(crate) fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.worker.pool.run(job);
    }

    /// Only a clock that reports its moves or sets alarms counts. The system's may be set to any time.
    pub(super) fn deadline_in(&self, delay: Duration) -> Deadline {
        let follows_clock = !self.polls_clock() || self.alarm.is_wanted();
        let now = follows_clock.then(|| self.shut_out(|| self.time()));
        Deadline {
            by_clock: now.and_then(|now| now.checked_add(delay)),
            ..delay.into()
        }
    }

    /// Begins the periodic work. If the system has no thread to give, a later call tries again,
    /// and until then keys expire only when they are looked up.
    pub(super) fn start_worker(&self) {
        if self.worker.timer.start().is_ok()
            && !self.worker.started.swap(true, Relaxed)
            && self.polls_clock()
        {
            self.schedule_round(0);
        }
    }

    fn schedule_round(&self, mut shard: u8) {
        let engine = Weak::clone(&self.me);
        let round = move || {
            let Some(engine) = engine.upgrade() else {
                return;
            };
            // A user's clock or policy that panics once must not end expiry for good.
            contain_panic(|| {
                let _ = engine.serve_reminded();
                shard = engine.sweep(shard).unwrap_or(shard);
                if !engine.repeatable {
                    let _ = engine.tell_policy_the_time();
                }
            });
            engine.schedule_round(shard);
        };
        self.worker.timer.set(PERIOD, round).detach();
    }

    /// Ends the thread, and waits for that unless this is the thread.
    pub(super) fn stop_worker(&self) {
        self.worker.timer.stop();
    }

    pub(super) fn free_in_background(&self, garbage: impl Send + 'static) {
        let timer = &self.worker.timer;
        if timer.start().is_ok() && timer.backlog() < MAX_BACKLOG {
            timer.run(move || drop(garbage));
        }
    }

    /// Does `job` now, or in the background if this thread holds locks of the keyspace.
    pub(super) fn once_outside(&self, job: impl FnOnce(&Self) + Send + 'static) {
        match (self.check_usable(), self.me.upgrade()) {
            (Ok(()), _) => job(self),
            (Err(Error::Reentrant), Some(engine)) => self.worker.timer.run(move || job(&engine)),
            _closed => {}
        }
    }

    /// Does all that a jump of the clock has made due.
    pub(super) fn catch_up(&self) {
        self.once_outside(|engine| {
            engine.catch_up_in_memory();
            engine.sink.get().inspect(|sink| sink.catch_up(engine));
        });
    }

    /// All of that but a snapshot. No lock may be held.
    pub(super) fn catch_up_in_memory(&self) {
        let _ = self.serve_reminded();
        if let Ok(now) = self.enter().map(|_inside| self.time()) {
            self.worker.timer.advance_to(now);
        }
        let _ = self.tell_policy_the_time();
        let _ = self.sweep_everything();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ManualClock;
    use crate::engine::{Parts, Scope};
    use crate::sync::{Arc, Oneshot};

    #[test]
    fn a_closed_engine_keeps_no_jobs() {
        let engine = Engine::new(Parts::default());
        engine.close(|| Ok(())).unwrap();
        engine.catch_up();
        assert_eq!(engine.worker.timer.backlog(), 0);
    }

    #[test]
    fn a_timer_set_under_the_locks_follows_a_manual_clock() -> Result<()> {
        let (clock, hour) = (ManualClock::new(), Duration::from_secs(3600));
        let engine = Engine::new(Parts {
            clock: Some(Box::new(clock.clone())),
            ..Parts::default()
        });
        let fired = Arc::new(Oneshot::default());
        let signal = fired.clone();
        let _guard = engine.transact(Scope::Everything, |_| {
            Ok(engine.after(2 * hour, move || _ = signal.set(())))
        })?;
        clock.advance(hour);
        assert!(!fired.is_set());
        clock.advance(hour);
        assert!(fired.is_set());
        Ok(())
    }

    #[test]
    fn no_timer_goes_by_the_wall_clock() {
        let engine = Engine::new(Parts::default());
        assert_eq!(engine.deadline_in(PERIOD).by_clock, None);
    }
}
