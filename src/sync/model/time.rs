//! Monotonic time that moves only when told to. Shuttle has none, and its waits never time out.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Add;
use std::sync::{Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use super::{global, switch};

/// The time since the schedule began.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(Duration);

impl Instant {
    pub(crate) fn now() -> Self {
        switch();
        timeline().now
    }

    pub(crate) fn elapsed(&self) -> Duration {
        Self::now().saturating_duration_since(*self)
    }

    pub(crate) fn saturating_duration_since(&self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    pub(crate) fn checked_add(&self, duration: Duration) -> Option<Self> {
        self.0.checked_add(duration).map(Self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

#[derive(Default)]
struct Timeline {
    now: Instant,
    alarms: BTreeMap<(Instant, u64), Waker>,
    alarms_set: u64,
}

/// The scheduler does not see this lock, so nothing may switch threads under it.
fn timeline() -> MutexGuard<'static, Timeline> {
    global! {
        static TIMELINE: Mutex<Timeline> = Mutex::default();
    }
    TIMELINE.lock().expect("nothing panics under it")
}

/// Moves time on, and ends the waits that this overtakes.
pub(crate) fn advance_time(step: Duration) {
    let mut timeline = timeline();
    let now = timeline.now + step;
    timeline.now = now;
    let later = timeline.alarms.split_off(&(now, u64::MAX));
    let due = mem::replace(&mut timeline.alarms, later);
    drop(timeline);
    due.into_values().for_each(Waker::wake);
}

/// Runs `wait`, which `waker` ends, unless `deadline` has passed.
pub(super) fn wait_until(deadline: Option<Instant>, waker: Waker, wait: impl FnOnce()) {
    let Some(deadline) = deadline else {
        return wait();
    };
    let mut before = timeline();
    if deadline <= before.now {
        return;
    }
    before.alarms_set += 1;
    let place = (deadline, before.alarms_set);
    before.alarms.insert(place, waker);
    drop(before);
    wait();
    timeline().alarms.remove(&place);
}
