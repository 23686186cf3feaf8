//! Telling others in this process of every change, after its transaction has unlocked.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::effect::Effect;
use crate::engine::Engine;
use crate::engine::standing::Flag;
use crate::sync::{Arc, Mutex, Weak};

pub(crate) trait Tracker: Send + Sync {
    /// Called with no lock held, before the call that made the change returns.
    fn committed(&self, effect: &Effect);
}

/// Replaced rather than changed, so that they can be told without the lock.
#[derive(Default)]
pub(crate) struct Trackers(Mutex<Arc<[Arc<dyn Tracker>]>>);

/// Dropping it ends the tracking.
pub(crate) struct Tracking {
    engine: Weak<Engine>,
    tracker: Arc<dyn Tracker>,
}

impl Engine {
    pub(crate) fn track(&self, tracker: Arc<dyn Tracker>) -> Tracking {
        self.edit_trackers(|trackers| trackers.push(tracker.clone()));
        Tracking {
            engine: self.me.clone(),
            tracker,
        }
    }

    #[cold]
    pub(in crate::engine) fn tell_trackers(&self, effects: &[Effect]) {
        let trackers = self.trackers.0.lock().clone();
        for tracker in trackers.iter() {
            let tell = || effects.iter().for_each(|it| tracker.committed(it));
            let _left_to_the_panic_hook = catch_unwind(AssertUnwindSafe(tell));
        }
    }

    fn edit_trackers(&self, edit: impl FnOnce(&mut Vec<Arc<dyn Tracker>>)) {
        let mut trackers = self.trackers.0.lock();
        let mut edited = trackers.to_vec();
        edit(&mut edited);
        self.standing.set(Flag::Tracked, !edited.is_empty());
        *trackers = edited.into();
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.edit_trackers(|all| all.retain(|it| !Arc::ptr_eq(it, &self.tracker)));
        }
    }
}
