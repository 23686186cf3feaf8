//! Where the time comes from.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::engine::Engine;
use crate::sync::{Arc, Mutex, Weak};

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

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }
}

impl SystemClock {
    /// A time that has not come yet, for a fraction of the cost of the exact one: a second or two
    /// after the kernel's last tick, which is a few milliseconds old.
    #[inline]
    pub(crate) fn soon() -> Option<Millis> {
        #[cfg(target_os = "linux")]
        {
            use rustix::time::{ClockId, clock_gettime};
            let second = clock_gettime(ClockId::RealtimeCoarse).tv_sec;
            Some((second + 2) * 1000)
        }
        #[cfg(not(target_os = "linux"))]
        None
    }

    /// Whether [`soon`](Self::soon) is right. It bypasses the C library, and any time faked there.
    pub(crate) fn knows_soon() -> bool {
        Self::soon() > Some(to_millis(SystemTime::now()))
    }
}

/// A keyspace's interest in a [`Clock`]. It does not keep the keyspace alive.
#[derive(Debug, Clone)]
pub struct ClockObserver(pub(in crate::engine) Weak<Engine>);

impl ClockObserver {
    /// Removes every key that is now past its deadline, before returning.
    pub fn time_moved(&self) {
        if let Some(engine) = self.0.upgrade() {
            engine.catch_up();
        }
    }

    /// Whether the keyspace has been dropped, so that this observer can be too.
    pub fn is_closed(&self) -> bool {
        self.0.strong_count() == 0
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
pub struct ManualClock(Arc<Mutex<Dial>>);

#[derive(Debug)]
struct Dial {
    now: SystemTime,
    observers: Vec<ClockObserver>,
}

impl ManualClock {
    /// A clock stopped at the current millisecond.
    pub fn new() -> Self {
        let now = to_time(to_millis(SystemTime::now()));
        Self(Arc::new(Mutex::new(Dial {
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
        self.turn(|now| saturating_add(now, duration));
    }

    /// Moves the time to `time`, forward or back.
    pub fn set(&self, time: SystemTime) {
        self.turn(|_| time);
    }

    fn turn(&self, to: impl FnOnce(SystemTime) -> SystemTime) {
        let observers = {
            let mut dial = self.0.lock();
            dial.now = to(dial.now);
            dial.observers.clone()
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::engine::Parts;

    #[test]
    fn only_a_time_well_ahead_on_the_system_clock_is_distant() {
        let engine = Engine::new(Parts::default());
        assert!(engine.is_distant(engine.now() + 3_600_000));
        assert!(!engine.is_distant(engine.now() + 500));

        let engine = Engine::new(Parts {
            clock: Some(Box::new(ManualClock::new())),
            ..Parts::default()
        });
        assert!(!engine.is_distant(Millis::MAX));
    }
}
