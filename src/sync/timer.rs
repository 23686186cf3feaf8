//! A thread that runs short actions at their deadlines, so that tasks need no runtime's timers.
//!
//! Deadlines are in monotonic time, so a step of the wall clock moves none. One may also name a
//! time on a test's clock, whose owner calls [`Timer::advance_to`]; the earlier of the two counts.
//!
//! The timer runs and drops no action under its own lock, so it can be used under any other.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, Waker};
use std::time::{Duration, SystemTime};
use std::{io, iter, mem};

use super::queue::Job;
use super::{Arc, Background, Instant, Mutex, OnDrop, OnceLock, Oneshot, WorkQueue};
use super::{PerProcess, block_until, contain_panic};

/// The default never comes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Deadline {
    pub(crate) real: Option<Instant>,
    pub(crate) by_clock: Option<SystemTime>,
}

impl From<Instant> for Deadline {
    fn from(time: Instant) -> Self {
        let (real, by_clock) = (Some(time), None);
        Self { real, by_clock }
    }
}

impl From<Duration> for Deadline {
    fn from(delay: Duration) -> Self {
        let (real, by_clock) = (Instant::now().checked_add(delay), None);
        Self { real, by_clock }
    }
}

/// What a timer runs. Any closure is one.
pub(crate) trait Action: Send + 'static {
    /// Called on all actions that are due together, before any of them runs.
    fn prepare(&self) {}

    fn run(self: Box<Self>);
}

impl<F: FnOnce() + Send + 'static> Action for F {
    fn run(self: Box<Self>) {
        self();
    }
}

/// Its thread starts on first use, and ends when it is stopped or dropped.
pub(crate) struct Timer {
    name: &'static str,
    thread: Background,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    schedule: PerProcess<Mutex<Schedule>>,
    jobs: WorkQueue<Job>,
    observer: OnceLock<Waker>,
}

#[derive(Default)]
struct Schedule {
    actions: BTreeMap<u64, (Deadline, Box<dyn Action>)>,
    real: BTreeSet<(Instant, u64)>,
    by_clock: BTreeSet<(SystemTime, u64)>,
    last_id: u64,
    /// When the thread will wake by itself, if ever.
    wakes_at: Option<Instant>,
}

impl Timer {
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name,
            thread: Background::default(),
            shared: Arc::default(),
        }
    }

    /// Starts the thread now, for a caller who wants to know if the system has none to give.
    /// Otherwise each use tries again.
    pub(crate) fn start(&self) -> io::Result<()> {
        let shared = self.shared.clone();
        self.thread.start(self.name, move || shared.work())
    }

    /// Runs `job` on the thread as soon as it can, even if the timer is stopped meanwhile.
    /// A timer that is stopped already drops it.
    pub(crate) fn run(&self, job: impl FnOnce() + Send + 'static) {
        let _ = self.start();
        let _ = self.shared.jobs.push(Box::new(job));
    }

    /// How many jobs wait for the thread.
    pub(crate) fn backlog(&self) -> usize {
        self.shared.jobs.backlog()
    }

    /// Runs `action` at `deadline`. If the timer is stopped first, it drops the action.
    pub(crate) fn set(&self, deadline: impl Into<Deadline>, action: impl Action) -> TimerGuard {
        let (deadline, shared) = (deadline.into(), &self.shared);
        let mut schedule = shared.schedule.lock();
        if shared.jobs.is_closed() {
            return TimerGuard(None);
        }
        let id = schedule.insert(deadline, Box::new(action));
        if let Some(time) = deadline.real
            && schedule.wakes_at.is_none_or(|planned| time < planned)
        {
            schedule.wakes_at = Some(time);
            shared.jobs.interrupt();
        }
        drop(schedule);
        if deadline.real.is_some() {
            let _ = self.start();
        }
        shared.tell_observer(deadline);
        TimerGuard(Some((shared.clone(), id)))
    }

    /// A timeout that runs out at `deadline`, or when the timer is stopped.
    pub(crate) fn timeout(&self, deadline: impl Into<Deadline>) -> Timeout {
        let (deadline, elapsed) = (deadline.into(), Arc::new(Oneshot::default()));
        let signal = elapsed.clone();
        let signal = OnDrop(move || _ = signal.set(()));
        Timeout {
            real: deadline.real,
            elapsed,
            _guard: self.set(deadline, move || drop(signal)),
        }
    }

    /// Runs, on this thread, the actions that are due now that the test's clock says `now`.
    pub(crate) fn advance_to(&self, now: SystemTime) {
        self.shared.fire(|it| first_due(&it.by_clock, now));
    }

    /// The first deadline on the test's clock.
    pub(crate) fn next_by_clock(&self) -> Option<SystemTime> {
        let schedule = self.shared.schedule.lock();
        schedule.by_clock.first().map(|&(time, _)| time)
    }

    /// Has `waker` woken whenever a deadline on the test's clock is set or cancelled.
    pub(crate) fn observe(&self, waker: Waker) {
        self.shared.observer.get_or_init(|| waker);
    }

    /// Drops the actions, and waits for the jobs unless this is the timer's own thread.
    pub(crate) fn stop(&self) {
        self.shared.jobs.close();
        self.thread.join();
        let _dropped_after_unlocking = mem::take(&mut *self.shared.schedule.lock());
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn work(&self) {
        while let Some(jobs) = self.jobs.take(usize::MAX, self.plan_wake_up()) {
            jobs.into_iter().for_each(contain_panic);
            let now = Instant::now();
            self.fire(|it| first_due(&it.real, now));
        }
    }

    fn plan_wake_up(&self) -> Option<Instant> {
        let mut schedule = self.schedule.lock();
        schedule.wakes_at = schedule.real.first().map(|&(time, _)| time);
        schedule.wakes_at
    }

    fn fire(&self, next_due: impl Fn(&Schedule) -> Option<u64>) {
        let mut schedule = self.schedule.lock();
        let take_next = || next_due(&schedule).and_then(|id| schedule.remove(id));
        let due: Vec<_> = iter::from_fn(take_next).collect();
        drop(schedule);
        due.iter().for_each(|(_, action)| action.prepare());
        for (deadline, action) in due {
            contain_panic(|| action.run());
            self.tell_observer(deadline);
        }
    }

    fn tell_observer(&self, changed: Deadline) {
        if let (Some(waker), Some(_)) = (self.observer.get(), changed.by_clock) {
            waker.wake_by_ref();
        }
    }
}

fn first_due<T: Ord>(deadlines: &BTreeSet<(T, u64)>, now: T) -> Option<u64> {
    let (time, id) = deadlines.first()?;
    (*time <= now).then_some(*id)
}

impl Schedule {
    fn insert(&mut self, deadline: Deadline, action: Box<dyn Action>) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        self.actions.insert(id, (deadline, action));
        self.real.extend(deadline.real.map(|time| (time, id)));
        (self.by_clock).extend(deadline.by_clock.map(|time| (time, id)));
        id
    }

    fn remove(&mut self, id: u64) -> Option<(Deadline, Box<dyn Action>)> {
        let (deadline, action) = self.actions.remove(&id)?;
        (deadline.real).inspect(|&time| _ = self.real.remove(&(time, id)));
        (deadline.by_clock).inspect(|&time| _ = self.by_clock.remove(&(time, id)));
        Some((deadline, action))
    }
}

/// Dropping it cancels its action, unless that is due already.
#[must_use = "dropping it cancels the action"]
pub(crate) struct TimerGuard(Option<(Arc<Shared>, u64)>);

impl TimerGuard {
    /// Leaves the action to run.
    pub(crate) fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for TimerGuard {
    fn drop(&mut self) {
        if let Some((shared, id)) = &self.0 {
            let removed = shared.schedule.lock().remove(*id);
            removed.inspect(|&(deadline, _)| shared.tell_observer(deadline));
        }
    }
}

/// One deadline for any number of waits, by a task or a thread. To sleep, wait for `pending()`.
pub(crate) struct Timeout {
    real: Option<Instant>,
    elapsed: Arc<Oneshot<()>>,
    _guard: TimerGuard,
}

impl Timeout {
    /// It reads the time itself, since the timer's thread may be busy, or be the caller.
    pub(crate) fn has_elapsed(&self) -> bool {
        self.elapsed.is_set() || self.real.is_some_and(|time| time <= Instant::now())
    }

    /// The output of `future`, or `None` if the time is up first.
    pub(crate) async fn wait<F: Future>(&self, future: F) -> Option<F::Output> {
        let (mut future, mut elapsed) = (pin!(future), self.elapsed.wait());
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending if self.has_elapsed() => Poll::Ready(None),
            Poll::Pending => Pin::new(&mut elapsed).poll(context).map(|()| None),
        })
        .await
    }

    /// Like [`wait`](Self::wait), but it blocks the thread.
    pub(crate) fn block_on<F: Future>(&self, future: F) -> Option<F::Output> {
        block_until(self.real, self.wait(future)).flatten()
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::future::{pending, ready};
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::sync::{block_on, mpsc};

    #[test]
    fn actions_run_in_order_as_the_clock_reaches_them_unless_cancelled() {
        let (timer, (sender, ran)) = (Timer::new("test"), mpsc::channel());
        let at = |second| UNIX_EPOCH + Duration::from_secs(second);
        let [_third, _first, cancelled, _late] = [3, 1, 2, 4].map(|second| {
            let (sender, real, by_clock) = (sender.clone(), None, Some(at(second)));
            let report = move || sender.send(second).unwrap();
            timer.set(Deadline { real, by_clock }, report)
        });
        drop(cancelled);
        timer.advance_to(at(3));
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), [1, 3]);
        assert_eq!(timer.next_by_clock(), Some(at(4)));
    }

    #[test]
    fn an_earlier_deadline_wakes_the_thread_and_stopping_ends_the_rest() {
        let timer = Timer::new("test");
        let long = timer.timeout(Duration::from_secs(3600));
        let short = timer.timeout(Duration::from_millis(1));
        assert_eq!(block_on(short.wait(pending::<()>())), None);
        assert_eq!(
            (short.block_on(ready(1)), long.has_elapsed()),
            (Some(1), false)
        );
        timer.stop();
        assert_eq!(long.block_on(pending::<()>()), None);
    }
}
