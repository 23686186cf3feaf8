//! What happens as time passes: timers fire, keys expire, and the policy is told the time.
//!
//! For a clock that is polled, the sweeper does this ten times a second on the timer's thread. A
//! test's clock has it done, through its [`ClockObserver`](super::ClockObserver), when it moves.

use std::task::Waker;
use std::time::{Duration, SystemTime};

use super::Engine;
use super::store::free_retired;
use super::time::{Observe, to_time};
use crate::sync::{Action, Ordering::Relaxed, Timeout, TimerGuard, Weak, contain_panic};
use crate::{Error, Result};

const PERIOD: Duration = Duration::from_millis(100);
/// Reading the clock is a quarter of a short command's cost, so after this many commands a thread
/// leaves that to the sweeper.
const BUSY_AFTER: i64 = 10_000;

impl Engine {
    /// Runs `action` after `delay`: on the background thread, or on the one that moves a test's
    /// clock that far. It must not block. This may be called under the keyspace's locks.
    pub(crate) fn after(&self, delay: Duration, action: impl Action) -> TimerGuard {
        let deadline = self.forbid_reentry(|| self.clock.deadline_in(delay));
        self.worker.timer.set(deadline, action)
    }

    /// A timeout that runs out as [`after`](Self::after) would, or when the engine is closed.
    /// It fails under the keyspace's locks, where waiting could deadlock.
    pub(crate) fn timeout(&self, delay: Duration) -> Result<Timeout> {
        let deadline = self.enter().map(|_entered| self.clock.deadline_in(delay))?;
        Ok(self.worker.timer.timeout(deadline))
    }

    /// Runs a job that may block, on threads that all users of the engine share. Nobody waits
    /// for it when the engine is dropped.
    pub(crate) fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.worker.pool.run(job);
    }

    /// Does `job` now, or in the background if this thread holds locks of the keyspace.
    pub(super) fn once_outside(&self, job: impl FnOnce(&Self) + Send + 'static) {
        match (self.check_usable(), self.me.upgrade()) {
            (Ok(()), _) => job(self),
            (Err(Error::Reentrant), Some(engine)) => self.worker.timer.run(move || job(&engine)),
            _closed => {}
        }
    }

    /// Lets the uses that follow be dated. Commands call this; typed methods save the clock read.
    #[inline]
    pub(crate) fn note_time(&self) -> Result<()> {
        let thread = self.enter()?;
        if self.evictor.is_seeded || thread.commands.add(1) < BUSY_AFTER || self.clock.has_alarm() {
            self.evictor.refresh_time(&self.clock);
        } else if self.needs_sweeper() {
            self.evictor.refresh_time(&self.clock);
            self.start_sweeper();
        }
        Ok(())
    }

    /// Whether the clock has to be polled, and nobody does that yet.
    #[inline]
    pub(super) fn needs_sweeper(&self) -> bool {
        !self.has_sweeper.load(Relaxed) && self.clock.is_polled()
    }

    /// If the system has no thread to give, a later call tries again, and until then keys expire
    /// only when they are looked up.
    pub(super) fn start_sweeper(&self) {
        if self.worker.timer.start().is_ok() && !self.has_sweeper.swap(true, Relaxed) {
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
                let _ = engine.retry_due_waiters();
                shard = engine.sweep_for_a_round(shard).unwrap_or(shard);
                if !engine.evictor.is_seeded {
                    engine.report_time();
                }
                free_retired();
            });
            engine.schedule_round(shard);
        };
        self.worker.timer.set(PERIOD, round).detach();
    }

    /// Does all that a jump of the clock has made due, but for a snapshot. No lock may be held.
    fn catch_up(&self) {
        let _ = self.retry_due_waiters();
        if let Ok(now) = self.enter().map(|_entered| self.clock.steady_time())
            && !self.is_private()
        {
            self.worker.timer.advance_to(now);
        }
        self.report_time();
        let _ = self.sweep_everything();
        free_retired();
    }

    fn report_time(&self) {
        if let Ok(_entered) = self.enter() {
            self.evictor.report_time(&self.clock);
        }
    }
}

impl Observe for Engine {
    fn time_moved(&self) {
        self.once_outside(|engine| {
            engine.catch_up();
            (engine.observers.sink.get()).inspect(|sink| sink.catch_up(engine));
        });
    }

    fn request_alarms(&self, waker: Waker) {
        self.worker.timer.observe(waker.clone());
        self.clock.alarm.get_or_init(|| waker);
    }

    /// Such a clock may jump to its alarm whenever its program is idle. So an alarm is set only
    /// for what somebody could be waiting for.
    fn settle(&self) -> Option<SystemTime> {
        let now = self.enter().map(|_entered| self.now()).ok()?;
        self.without_waiting(|| self.catch_up());
        let expiry = self.next_observed_expiry(now).map(to_time);
        let retry = self.waiters.next_retry().map(to_time);
        let timer = self.worker.timer.next_by_clock();
        let timer = timer
            .filter(|_| !self.is_private())
            .map(|it| self.clock.shown_at(it));
        [expiry, retry, timer].into_iter().flatten().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{EngineOptions, Scope};
    use crate::sync::{Arc, Oneshot};
    use crate::{Clock, ManualClock};

    #[test]
    fn a_closed_engine_keeps_no_jobs() {
        let engine = Engine::new(EngineOptions::default());
        engine.close(|| Ok(())).unwrap();
        engine.time_moved();
        assert_eq!(engine.worker.timer.backlog(), 0);
    }

    #[test]
    fn a_timer_set_under_the_locks_follows_a_manual_clock() -> Result<()> {
        let (clock, hour) = (ManualClock::new(), Duration::from_secs(3600));
        let engine = Engine::new(EngineOptions {
            clock: Some(Arc::new(clock.clone())),
            ..EngineOptions::default()
        });
        let fired = Arc::new(Oneshot::default());
        let signal = fired.clone();
        let _guard = engine.transact(Scope::Everything, |_| {
            Ok(engine.after(2 * hour, move || _ = signal.set(())))
        })?;
        clock.advance(hour);
        clock.set(clock.now() - 5 * hour);
        assert!(!fired.is_set());
        clock.advance(hour);
        assert!(fired.is_set());
        Ok(())
    }

    #[test]
    fn only_many_commands_start_the_thread_that_keeps_the_time() -> Result<()> {
        let engine = Engine::new(EngineOptions::default());
        for (commands, is_started) in [(9_000, false), (2_000, true)] {
            (0..commands).try_for_each(|_| engine.note_time())?;
            assert_eq!(!engine.needs_sweeper(), is_started);
        }

        Ok(())
    }
}
