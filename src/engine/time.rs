//! Where the time comes from.
//!
//! The system's clock is polled. A test's clock either reports each of its jumps, or asks to be
//! told when the next thing is due, so that it can jump there.

use std::task::Waker;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::sync::{Arc, AtomicBool, Deadline, Mutex, OnceLock, Ordering::Relaxed, Weak};

/// Milliseconds since 1970, the unit of every deadline.
pub(crate) type Millis = i64;

/// The time from 1970 to `time`; none for earlier times.
#[inline]
pub(crate) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// The whole milliseconds from 1970 to `time`, or as near as [`Millis`] goes.
#[inline]
pub(crate) fn to_millis(time: SystemTime) -> Millis {
    since_epoch(time)
        .as_millis()
        .try_into()
        .unwrap_or(Millis::MAX)
}

/// The time `millis` after 1970, or as near as the platform's `SystemTime` goes.
pub(crate) fn to_time(millis: Millis) -> SystemTime {
    saturating_add(UNIX_EPOCH, Duration::from_millis(millis.max(0) as u64))
}

fn saturating_add(mut time: SystemTime, mut duration: Duration) -> SystemTime {
    time.checked_add(duration).unwrap_or_else(|| {
        while !duration.is_zero() {
            match time.checked_add(duration) {
                Some(later) => time = later,
                None => duration /= 2,
            }
        }
        time
    })
}

/// A source of time for deadlines. The default is the system's; tests use a [`ManualClock`].
///
/// A clock is read under the keyspace's locks, so it must be quick and cannot use the keyspace.
pub trait Clock: Send + Sync + 'static {
    /// The current time.
    fn now(&self) -> SystemTime;

    /// Offers a way to tell a keyspace that the time has moved.
    ///
    /// A clock that moves only in jumps keeps `observer`, calls it after each one, and returns
    /// true. Otherwise the keyspace looks at the clock ten times a second.
    fn observe(&self, observer: ClockObserver) -> bool {
        let _ = observer;
        false
    }
}

/// A keyspace's interest in a [`Clock`]. It does not keep the keyspace alive.
#[derive(Debug, Clone)]
pub struct ClockObserver(pub(super) Weak<dyn Observe>);

/// The engine's side of a [`ClockObserver`].
pub(super) trait Observe: Send + Sync {
    fn time_moved(&self);
    fn request_alarms(&self, waker: Waker);
    fn settle(&self) -> Option<SystemTime>;
}

impl ClockObserver {
    /// Removes every key that is now past its deadline, before returning.
    pub fn time_moved(&self) {
        if let Some(engine) = self.0.upgrade() {
            engine.time_moved();
        }
    }

    /// Whether the keyspace has been dropped, so that this observer can be too.
    pub fn is_closed(&self) -> bool {
        self.0.strong_count() == 0
    }

    /// For a clock that cannot report its jumps but has timers, as an async runtime's does.
    ///
    /// Blocked calls then time out by the clock too. `waker` is woken whenever the answer of
    /// [`settle`](Self::settle) may have changed, and when the keyspace is dropped. That can be
    /// under the keyspace's locks, so it must not use the keyspace. Only the first call counts.
    pub fn request_alarms(&self, waker: Waker) {
        if let Some(engine) = self.0.upgrade() {
            engine.request_alarms(waker);
        }
    }

    /// Does what [`time_moved`](Self::time_moved) does, and returns when to call again: the next
    /// timeout of a blocked call, or the next expiry that a subscriber or listener could hear of.
    /// Syncing the log and any snapshot that is due are left to the background.
    pub fn settle(&self) -> Option<SystemTime> {
        self.0.upgrade()?.settle()
    }
}

/// A clock that starts at the real time and moves only when told to. Clones share their time.
///
/// ```
/// # use larder::prelude::*;
/// # use std::time::Duration;
/// let clock = ManualClock::new();
/// let db = Keyspace::builder().clock(clock.clone()).build()?;
/// db.set_ex("code", 4711, Duration::from_secs(60))?;
///
/// clock.advance(Duration::from_secs(61));
/// assert_eq!(db.dbsize()?, 0);
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct ManualClock(Arc<Mutex<ManualState>>);

#[derive(Debug)]
struct ManualState {
    now: SystemTime,
    observers: Vec<ClockObserver>,
}

impl ManualClock {
    /// A clock stopped at the current millisecond.
    pub fn new() -> Self {
        let now = to_time(to_millis(SystemTime::now()));
        Self(Arc::new(Mutex::new(ManualState {
            now,
            observers: Vec::new(),
        })))
    }

    /// Moves the time forward, and settles all that is then due before it returns.
    ///
    /// Keys and hash fields past their deadline are gone, in no particular order, and subscribers
    /// and the listener have been told. Blocked calls whose timeout has passed have ended and been
    /// woken, and so have [delays](crate::testing::Fault::delay). `TIME`, stream IDs and idle times follow.
    ///
    /// As in Redis, a key still lives in the millisecond of its deadline.
    pub fn advance(&self, duration: Duration) {
        self.move_to(|now| saturating_add(now, duration));
    }

    /// Moves the time to `time`, forward or back.
    pub fn set(&self, time: SystemTime) {
        self.move_to(|_| time);
    }

    fn move_to(&self, to: impl FnOnce(SystemTime) -> SystemTime) {
        let observers = {
            let mut state = self.0.lock();
            state.now = to(state.now);
            state.observers.clone()
        };
        observers.iter().for_each(ClockObserver::time_moved);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn now(&self) -> SystemTime {
        self.0.lock().now
    }

    fn observe(&self, observer: ClockObserver) -> bool {
        let observers = &mut self.0.lock().observers;
        observers.retain(|observer| !observer.is_closed());
        observers.push(observer);
        true
    }
}

/// An engine's clock, and what it knows about it.
pub(super) struct TimeSource {
    /// `None` for the system's.
    pub(super) custom: Option<Arc<dyn Clock>>,
    reports_moves: AtomicBool,
    /// The kernel's coarse clock can be used. It bypasses the C library, and any time faked there.
    has_coarse_clock: bool,
    /// Woken when the next thing due may have changed, if the clock has asked for that.
    pub(super) alarm: OnceLock<Waker>,
    /// The last reading of a custom clock, and the sum of its steps back.
    steps_back: Mutex<(SystemTime, Duration)>,
}

impl TimeSource {
    pub(super) fn new(custom: Option<Arc<dyn Clock>>) -> Self {
        Self {
            has_coarse_clock: custom.is_none()
                && coarse_upper_bound() > Some(to_millis(SystemTime::now())),
            custom,
            reports_moves: false.into(),
            alarm: OnceLock::new(),
            steps_back: Mutex::new((UNIX_EPOCH, Duration::ZERO)),
        }
    }

    pub(super) fn register(&self, observer: ClockObserver) {
        let reports_moves = (self.custom.as_ref()).is_some_and(|clock| clock.observe(observer));
        self.reports_moves.store(reports_moves, Relaxed);
    }

    #[inline]
    pub(super) fn time(&self) -> SystemTime {
        (self.custom.as_ref()).map_or_else(SystemTime::now, |clock| clock.now())
    }

    #[inline]
    pub(super) fn now(&self) -> Millis {
        to_millis(self.time())
    }

    /// Whether `time` is so far off that there is no need to read the clock.
    #[inline]
    pub(super) fn is_distant(&self, time: Millis) -> bool {
        self.has_coarse_clock && coarse_upper_bound().is_some_and(|bound| bound < time)
    }

    /// False for a clock that moves only in jumps, and reports each.
    #[inline]
    pub(super) fn is_polled(&self) -> bool {
        !self.reports_moves.load(Relaxed)
    }

    #[inline]
    pub(super) fn has_alarm(&self) -> bool {
        self.alarm.get().is_some()
    }

    #[inline]
    pub(super) fn reschedule_alarm(&self) {
        self.alarm.get().into_iter().for_each(Waker::wake_by_ref);
    }

    /// Milliseconds from some fixed start, which never go back.
    #[inline]
    pub(super) fn uptime(&self) -> Millis {
        match self.custom {
            None => coarse_monotonic(),
            Some(_) => to_millis(self.steady_time()),
        }
    }

    /// A custom clock's time without its steps back. Timers go by this.
    pub(super) fn steady_time(&self) -> SystemTime {
        let (last, total) = &mut *self.steps_back.lock();
        let now = self.time();
        *total = total.saturating_add(last.duration_since(now).unwrap_or_default());
        *last = now;
        saturating_add(now, *total)
    }

    /// What the clock will show when the [steady time](Self::steady_time) is `steady`.
    pub(super) fn shown_at(&self, steady: SystemTime) -> SystemTime {
        (steady.checked_sub(self.steps_back.lock().1)).unwrap_or(UNIX_EPOCH)
    }

    /// The end of `delay` in real time, and by the clock if that reports its moves or sets alarms.
    pub(super) fn deadline_in(&self, delay: Duration) -> Deadline {
        let now = (!self.is_polled() || self.has_alarm()).then(|| self.steady_time());
        Deadline {
            by_clock: now.and_then(|now| now.checked_add(delay)),
            ..delay.into()
        }
    }
}

/// The clock's task then finds that the keyspace is gone.
impl Drop for TimeSource {
    fn drop(&mut self) {
        self.reschedule_alarm();
    }
}

/// A time that has not come yet, for a fraction of the cost of the exact one: a second or two
/// after the kernel's last tick, which is a few milliseconds old.
#[inline]
fn coarse_upper_bound() -> Option<Millis> {
    #[cfg(target_os = "linux")]
    {
        use rustix::time::{ClockId, clock_gettime};
        Some((clock_gettime(ClockId::RealtimeCoarse).tv_sec + 2) * 1000)
    }
    #[cfg(not(target_os = "linux"))]
    None
}

#[inline]
fn coarse_monotonic() -> Millis {
    #[cfg(all(target_os = "linux", not(shuttle)))]
    {
        use rustix::time::{ClockId, clock_gettime};
        let time = clock_gettime(ClockId::MonotonicCoarse);
        time.tv_sec * 1000 + Millis::from(time.tv_nsec as i32) / 1_000_000
    }
    #[cfg(not(all(target_os = "linux", not(shuttle))))]
    {
        use crate::sync::{Instant, global};
        global! { static START: OnceLock<Instant> = OnceLock::new(); }
        START.get_or_init(Instant::now).elapsed().as_millis() as Millis
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn only_a_time_well_ahead_on_the_system_clock_is_distant() {
        let system = TimeSource::new(None);
        assert!(system.is_distant(system.now() + 3_600_000));
        assert!(!system.is_distant(system.now() + 500));
        assert!(!TimeSource::new(Some(Arc::new(ManualClock::new()))).is_distant(Millis::MAX));
    }

    #[test]
    fn uptime_counts_only_moves_forward() {
        let clock = ManualClock::new();
        let source = TimeSource::new(Some(Arc::new(clock.clone())));
        let start = source.uptime();
        clock.set(clock.now() - Duration::from_secs(3600));
        assert_eq!(source.uptime(), start);
        clock.advance(Duration::from_secs(600));
        assert_eq!(source.uptime(), start + 600_000);
        assert_eq!(source.shown_at(source.steady_time()), clock.now());
    }

    #[test]
    fn no_timer_goes_by_the_wall_clock() {
        let deadline = TimeSource::new(None).deadline_in(Duration::from_secs(1));
        assert_eq!(deadline.by_clock, None);
    }
}
