//! One caller's hold on one lock, and the news that it has ended.

use std::mem;
use std::task::Wake;

use super::Settings;
use super::stats::{Counters, Event};
use crate::sync::{Arc, Mutex, Oneshot};

pub(super) struct Holder {
    pub(super) key: Vec<u8>,
    pub(super) owner: String,
    pub(super) settings: Settings,
    counters: Arc<Counters>,
    /// Set together with the counter, so whoever sees the end also finds it counted.
    has_ended: Mutex<bool>,
    ended: Oneshot<()>,
}

impl Holder {
    pub(super) fn new(
        key: Vec<u8>,
        owner: String,
        settings: Settings,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            key,
            owner,
            settings,
            counters,
            has_ended: Mutex::default(),
            ended: Oneshot::default(),
        }
    }

    pub(super) fn count(&self, event: Event) {
        self.counters.add(event);
        #[cfg(feature = "tracing")]
        self.counters.trace(event, &self.key);
    }

    /// Counts how it ends, unless it has ended before. Returns whether this ended it.
    pub(super) fn end(&self, how: Event) -> bool {
        let mut has_ended = self.has_ended.lock();
        if mem::replace(&mut *has_ended, true) {
            return false;
        }
        self.counters.add(how);
        drop(has_ended);
        #[cfg(feature = "tracing")]
        self.counters.trace(how, &self.key);
        self.ended.set(())
    }

    pub(super) fn has_ended(&self) -> bool {
        *self.has_ended.lock()
    }

    pub(super) fn ended(&self) -> impl Future<Output = ()> {
        self.ended.wait()
    }
}

/// A holder is woken when its lease is lost.
impl Wake for Holder {
    fn wake(self: Arc<Self>) {
        self.end(Event::Lost);
    }
}
