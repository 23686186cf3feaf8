//! Channels: who listens to which, and what waits for each of them.
//!
//! A message that a transaction publishes is delivered when that commits, before it
//! unlocks. One lock orders all deliveries, so subscribers agree on the order, a transaction's
//! messages are not interleaved with others, and a key's events come in the order of its changes.
//! That lock is taken after any shard's, and a mailbox's after that. Nobody waits for a subscriber.

mod classes;
mod event;
mod mailbox;
mod message;
mod registry;
mod subscriber;

use crossbeam_utils::CachePadded;

pub use classes::KeyspaceEvents;
pub(crate) use event::Event;
pub(super) use event::Notification;
pub use mailbox::BufferLimit;
pub(super) use mailbox::Mailbox;
pub(crate) use mailbox::WhenFull;
pub use message::Message;
pub(crate) use registry::{SubscriptionCounts, Topic};
pub(crate) use subscriber::Subscriber;

use crate::engine::store::Bytes;
use crate::sync::{Arc, AtomicU32, Mutex, Ordering::Relaxed, PerProcess};
use crate::{Error, Result};
use registry::Registry;

/// What a transaction has to publish if it commits.
pub(super) enum Publication {
    Message(Message),
    Event(Notification),
}

#[derive(Default)]
pub(crate) struct Broker {
    /// The configured events, or none while nobody could receive one. Every write reads this.
    wanted: AtomicU32,
    registry: CachePadded<PerProcess<Mutex<Registry>>>,
}

impl Broker {
    /// The events that are worth recording.
    #[inline(always)]
    pub(super) fn wanted(&self) -> KeyspaceEvents {
        KeyspaceEvents(self.wanted.load(Relaxed))
    }

    pub(crate) fn events(&self) -> KeyspaceEvents {
        self.registry.lock().events
    }

    pub(super) fn set_events(&self, events: KeyspaceEvents) {
        self.edit(|registry| registry.events = events);
    }

    /// The limit of each subscriber that has none of its own.
    pub(crate) fn buffer_limit(&self) -> BufferLimit {
        self.registry.lock().limit
    }

    pub(crate) fn set_buffer_limit(&self, limit: BufferLimit) {
        self.registry.lock().limit = limit;
    }

    /// The names that have a subscriber and match `pattern`, in order.
    pub(crate) fn names(&self, topic: Topic, pattern: Option<&[u8]>) -> Result<Vec<Bytes>> {
        self.registry.lock().names(topic, pattern)
    }

    pub(crate) fn count_subscribers(&self, topic: Topic, name: &[u8]) -> usize {
        self.registry.lock().count_subscribers(topic, name)
    }

    /// How many names of each topic have a subscriber.
    pub(crate) fn counts(&self) -> SubscriptionCounts {
        self.registry.lock().counts()
    }

    /// How many subscriptions `message` would reach now.
    pub(super) fn count_receivers(&self, message: &Message) -> usize {
        self.registry.lock().count_receivers(message)
    }

    /// Delivers a message of no transaction, and returns how many subscriptions it reached. No
    /// lock may be held.
    pub(super) fn publish(&self, message: &Message) -> usize {
        let mut to_wake = Vec::new();
        let reached = self.edit(|registry| registry.deliver(message, &mut to_wake));
        to_wake.iter().for_each(|mailbox| mailbox.wake());
        reached
    }

    /// Returns the mailboxes to [wake](Mailbox::wake) once no lock is held.
    pub(super) fn deliver(&self, publications: &[Publication]) -> Vec<Arc<Mailbox>> {
        let mut to_wake = Vec::new();
        self.edit(|registry| {
            let mut deliver = |message| _ = registry.deliver(&message, &mut to_wake);
            for publication in publications {
                match publication {
                    Publication::Message(message) => deliver(message.clone()),
                    Publication::Event(notification) => notification.for_each_message(&mut deliver),
                }
            }
        });
        to_wake
    }

    /// Ends every subscription. What has been delivered can still be taken.
    pub(super) fn shut_down(&self) {
        for mailbox in self.edit(Registry::shut_down) {
            mailbox.wake();
        }
    }

    /// In a forked child, a receiver would wait for ever.
    #[inline]
    fn check_process(&self) -> Result<()> {
        match self.registry.is_inherited() {
            true => Err(Error::Forked),
            false => Ok(()),
        }
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut Registry) -> R) -> R {
        let mut registry = self.registry.lock();
        let result = edit(&mut registry);
        let wanted = registry.wanted();
        if wanted != self.wanted() {
            self.wanted.store(wanted.0, Relaxed);
        }
        result
    }
}
