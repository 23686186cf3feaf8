//! One receiver's end: its subscriptions and its mailbox. It does not keep the keyspace alive.

use std::collections::VecDeque;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::Broker;
use super::mailbox::{BufferLimit, Mailbox, WhenFull};
use super::message::Message;
use super::registry::{Registry, SubscriptionCounts, Topic};
use crate::Result;

use crate::engine::store::Bytes;
use crate::sync::{Arc, Instant};
use crate::types::glob::Glob;

pub(crate) struct Subscriber {
    id: u64,
    mailbox: Arc<Mailbox>,
    broker: Arc<Broker>,
}

impl Subscriber {
    pub(crate) fn new(broker: &Arc<Broker>, when_full: WhenFull) -> Self {
        let mailbox = Arc::new(Mailbox::new(when_full));
        Self {
            id: broker.edit(|it| it.join(mailbox.clone())),
            mailbox,
            broker: broker.clone(),
        }
    }

    /// Subscribes to all of `names` at once, or to none. Returns the subscriptions after each.
    pub(crate) fn subscribe(
        &self,
        topic: Topic,
        names: &[&[u8]],
    ) -> Result<Vec<SubscriptionCounts>> {
        let compile = |name: &&[u8]| (topic == Topic::Pattern).then(|| Glob::new(name));
        let globs = names.iter().map(|name| compile(name).transpose());
        let globs: Vec<_> = globs.collect::<Result<_>>()?;
        Ok(self.edit(|registry| {
            let subscribe = |(name, glob): (&&[u8], _)| {
                registry.subscribe(self.id, topic, name, glob);
                registry.counts_of(self.id)
            };
            names.iter().zip(globs).map(subscribe).collect()
        }))
    }

    /// Returns the subscriptions that are left.
    pub(crate) fn unsubscribe(&self, topic: Topic, name: &[u8]) -> SubscriptionCounts {
        self.edit(|registry| {
            registry.unsubscribe(self.id, topic, name);
            registry.counts_of(self.id)
        })
    }

    pub(crate) fn unsubscribe_from_all(&self) {
        self.edit(|registry| registry.unsubscribe_from_all(self.id));
    }

    pub(crate) fn names(&self, topic: Topic) -> Vec<Bytes> {
        self.edit(|registry| registry.names_of(self.id, topic))
    }

    pub(crate) fn counts(&self) -> SubscriptionCounts {
        self.edit(|registry| registry.counts_of(self.id))
    }

    pub(crate) fn set_limit(&self, limit: BufferLimit) {
        self.edit(|_| self.mailbox.set_limit(limit));
    }

    /// Puts `message` behind those that wait, and returns whether the receiver has to be woken.
    pub(crate) fn send(&self, message: Message) -> bool {
        self.edit(|registry| self.mailbox.push(message, registry.limit))
    }

    /// Ends the subscriptions for good. What has been delivered can still be taken.
    pub(crate) fn close(&self) {
        self.edit(|registry| registry.leave(self.id));
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.mailbox.is_closed()
    }

    /// Makes whoever waits for a message look again. No lock may be held.
    pub(crate) fn wake(&self) {
        self.mailbox.wake();
    }

    #[inline]
    pub(crate) fn take(&self) -> Result<Option<Message>> {
        self.broker.check_process()?;
        self.mailbox.take()
    }

    /// A timeout beyond the reach of the system's clock is none.
    pub(crate) fn take_within(&self, timeout: Duration) -> Result<Option<Message>> {
        self.broker.check_process()?;
        self.mailbox.take_by(Instant::now().checked_add(timeout))
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Result<Message>> {
        self.broker.check_process()?;
        self.mailbox.poll(waker)
    }

    /// Takes every message, and has `waker` told of the next.
    pub(crate) fn take_all(&self, waker: &Waker) -> VecDeque<Message> {
        self.mailbox.take_all(waker)
    }

    fn edit<R: Default>(&self, edit: impl FnOnce(&mut Registry) -> R) -> R {
        match self.broker.check_process() {
            Ok(()) => self.broker.edit(edit),
            Err(_) => R::default(),
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.close();
    }
}
