//! A thread that runs short actions at given times, so that tasks need no runtime's timers.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sync::{Arc, Background, Condvar, Instant, Mutex, MutexGuard};

type Action = Box<dyn FnOnce() + Send>;

/// Its thread ends when it is dropped.
#[derive(Default)]
pub(super) struct Timer {
    shared: Arc<Shared>,
    thread: Background,
}

#[derive(Default)]
struct Shared {
    agenda: Mutex<Agenda>,
    changed: Condvar,
}

#[derive(Default)]
struct Agenda {
    actions: BTreeMap<(Instant, u64), Action>,
    count: u64,
    is_closed: bool,
}

/// Dropping it cancels its action, unless that has begun.
pub(super) struct Alarm {
    shared: Arc<Shared>,
    place: (Instant, u64),
}

impl Timer {
    /// Starts the thread, if it is not running.
    pub(super) fn start(&self) -> io::Result<()> {
        let shared = self.shared.clone();
        self.thread.start("larder-locks", move || shared.run())
    }

    pub(super) fn set(&self, time: Instant, action: impl FnOnce() + Send + 'static) -> Alarm {
        let mut agenda = self.shared.agenda.lock();
        agenda.count += 1;
        let place = (time, agenda.count);
        agenda.actions.insert(place, Box::new(action));
        if agenda.actions.keys().next() == Some(&place) {
            self.shared.changed.notify_one();
        }
        let shared = self.shared.clone();
        Alarm { shared, place }
    }

    pub(super) async fn sleep_until(&self, time: Instant) {
        let (sender, rung) = futures_channel::oneshot::channel();
        let _alarm = self.set(time, move || _ = sender.send(()));
        let _ = rung.await;
    }
}

impl Shared {
    fn run(&self) {
        let mut agenda = self.agenda.lock();
        while !agenda.is_closed {
            let Some(next) = agenda.actions.first_entry() else {
                self.changed.wait(&mut agenda);
                continue;
            };
            let (time, _) = *next.key();
            if Instant::now() < time {
                self.changed.wait_until(&mut agenda, time);
            } else {
                let action = AssertUnwindSafe(next.remove());
                MutexGuard::unlocked(&mut agenda, || _ = catch_unwind(action));
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.shared.agenda.lock().is_closed = true;
        self.shared.changed.notify_one();
        self.thread.join();
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let _dropped_after_unlocking = self.shared.agenda.lock().actions.remove(&self.place);
    }
}
