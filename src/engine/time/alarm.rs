//! Keeping up with a clock that jumps without a word, but can be set to go off.
//!
//! Such a clock may jump to its alarm whenever its program is idle. So an alarm is set only for
//! what somebody could be waiting for. Keys that expire unheard are swept before they are counted.

use std::task::Waker;
use std::time::SystemTime;

use super::clock::{ClockObserver, Millis, to_time};
use crate::engine::Engine;
use crate::engine::pubsub::KeyspaceEvents;
use crate::sync::OnceLock;

/// Whom to tell that the next thing due may have changed.
#[derive(Default)]
pub(crate) struct Alarm(OnceLock<Waker>);

impl Alarm {
    #[inline]
    pub(crate) fn is_wanted(&self) -> bool {
        self.0.get().is_some()
    }

    #[inline]
    pub(crate) fn review(&self) {
        if let Some(waker) = self.0.get() {
            waker.wake_by_ref();
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.review();
    }
}

impl ClockObserver {
    /// For a clock that cannot report its jumps but has timers, as an async runtime's does.
    ///
    /// Blocked calls then time out by the clock too. `waker` is woken whenever the answer of
    /// [`settle`](Self::settle) may have changed, and when the keyspace is dropped. That can be
    /// under the keyspace's locks, so it must not use the keyspace. Only the first call counts.
    pub fn request_alarms(&self, waker: Waker) {
        if let Some(engine) = self.0.upgrade() {
            engine.worker.timer.observe(waker.clone());
            engine.alarm.0.get_or_init(|| waker);
        }
    }

    /// Does what [`time_moved`](Self::time_moved) does, and returns when to call again: the next
    /// timeout of a blocked call, or the next expiry that a subscriber or listener could hear of.
    /// Syncing the log and any snapshot that is due are left to the background.
    pub fn settle(&self) -> Option<SystemTime> {
        let engine = self.0.upgrade()?;
        let now = engine.enter().map(|_inside| engine.now()).ok()?;
        engine.without_waiting(|| engine.catch_up_in_memory());
        let expiry = engine.next_heard_expiry(now).map(to_time);
        let reminder = engine.roster.next_reminder().map(to_time);
        let timer = engine.worker.timer.next_by_clock();
        [expiry, reminder, timer].into_iter().flatten().min()
    }
}

impl Engine {
    pub(crate) fn set_events(&self, events: KeyspaceEvents) {
        self.broker.set_events(events);
        self.alarm.review();
    }

    /// To be called when a key is given a deadline.
    #[inline]
    pub(in crate::engine) fn review_expiry_alarm(&self) {
        if self.alarm.is_wanted() && self.is_expiry_heard() {
            self.alarm.review();
        }
    }

    /// To be called before the keys are counted. Under a lock it does nothing.
    #[inline]
    pub(in crate::engine) fn sweep_unheard(&self) {
        if self.alarm.is_wanted() {
            let _ = self.sweep_everything();
        }
    }

    fn is_expiry_heard(&self) -> bool {
        self.listener.is_some() || self.broker.events() != KeyspaceEvents::NONE
    }

    fn next_heard_expiry(&self, now: Millis) -> Option<Millis> {
        if !self.is_expiry_heard() {
            return None;
        }
        let earliest_of = |shard| {
            let shard = self.shard(shard).read();
            let deadlines = shard.databases.iter().map(|it| it.schedule.earliest());
            deadlines.filter(|&deadline| deadline >= now).min()
        };
        let timed = |&shard: &u8| self.timed_shards.contains(shard);
        let earliest = self.shard_numbers().filter(timed).filter_map(earliest_of);
        earliest.min()?.checked_add(1)
    }
}
