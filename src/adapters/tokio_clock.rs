//! A clock that follows tokio's, paused or not.
//!
//! tokio does not say when its time moves, and paused time skips ahead only to a timer. So a task
//! keeps one timer set for whatever the keyspace has due next.

use std::task::{Context, Wake, Waker};
use std::time::SystemTime;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};

use crate::sync::{Arc, Oneshot};
use crate::{Clock, ClockObserver, ManualClock};

/// A clock that starts at the real time and moves with a tokio runtime's.
///
/// Needs the feature `tokio`.
///
/// Under paused time, `advance` and `sleep` settle what they make due before they return. The
/// timeout of a blocked call is a timer like any other, so an idle runtime skips ahead to it. It
/// skips to a key's deadline only if keyspace events are on, or there is a removal listener.
///
/// ```
/// use larder::prelude::*;
/// use larder::testing::TokioClock;
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> larder::Result<()> {
/// let db = Keyspace::builder().clock(TokioClock::new()).build()?;
/// db.set_ex("code", 4711, Duration::from_secs(60))?;
/// assert_eq!(db.blpop(["jobs"], Duration::from_secs(3600)).await?, None); // at once
/// assert_eq!(db.dbsize()?, 0);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct TokioClock {
    runtime: Handle,
    /// One moment, by both clocks.
    start: (SystemTime, Instant),
}

impl TokioClock {
    /// The clock of the current runtime, which needs its timers enabled. Any thread may read it.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[expect(clippy::new_without_default, reason = "it needs a runtime")]
    pub fn new() -> Self {
        Self {
            runtime: Handle::current(),
            start: (ManualClock::new().now(), Instant::now()),
        }
    }

    fn instant_of(&self, time: SystemTime) -> Option<Instant> {
        let (start_time, start_instant) = self.start;
        start_instant.checked_add(time.duration_since(start_time).unwrap_or_default())
    }

    async fn keep_timer(self, observer: ClockObserver, woken: Arc<Oneshot<()>>) {
        let alarm = Waker::from(Arc::new(Alarm {
            observer: observer.clone(),
            woken: woken.clone(),
        }));
        while !observer.is_closed() {
            let due = observer.settle().and_then(|time| self.instant_of(time));
            let mut timer = due.map(|due| Box::pin(sleep_until(due)));
            let has_fired = timer.as_mut().is_some_and(|timer| {
                let polled = timer.as_mut().poll(&mut Context::from_waker(&alarm));
                polled.is_ready()
            });
            if !has_fired {
                woken.wait().await;
                woken.take();
            }
        }
    }
}

impl Clock for TokioClock {
    fn now(&self) -> SystemTime {
        let _runtime = self.runtime.enter();
        let (start_time, start_instant) = self.start;
        start_time + start_instant.elapsed()
    }

    fn observe(&self, observer: ClockObserver) -> bool {
        let woken = Arc::new(Oneshot::default());
        observer.request_alarms(woken.clone().into());
        self.runtime.spawn(self.clone().keep_timer(observer, woken));
        false
    }
}

/// Settles as the timer fires. The task would get its turn only after the test had gone on.
struct Alarm {
    observer: ClockObserver,
    woken: Arc<Oneshot<()>>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.observer.settle();
        self.woken.set(());
    }
}
