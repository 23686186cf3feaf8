//! The typed methods for publishing, subscribing and keyspace notifications.

mod subscription;

pub use subscription::Subscription;

use super::{Access, Keyspace, ToBytes};
use crate::engine::{BufferLimit, KeyspaceEvents, Message, Topic};
use crate::{Bytes, Result};

/// Publishing, on a [`Keyspace`] or a [`Transaction`](crate::Transaction).
///
/// Channels belong to the whole keyspace, not to a database. A publisher never waits for a
/// subscriber. A transaction's messages are delivered when it commits, and never if it is undone.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait PublishMethods: Access {
    /// Sends `message` to the subscribers of `channel` and of each pattern that matches it, and
    /// returns how many they are. O(receivers + patterns).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let _news = db.subscribe(["news"]);
    /// assert_eq!(db.publish("news", "hello")?, 1);
    /// assert_eq!(db.publish("weather", "rain")?, 0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn publish(&self, channel: impl ToBytes, message: impl ToBytes) -> Result<usize> {
        publish(self, Topic::Channel, channel, message)
    }

    /// Publishes to a shard channel. Those have their own names, and match no pattern. O(receivers).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let _orders = db.ssubscribe(["orders"]);
    /// assert_eq!((db.spublish("orders", 7)?, db.publish("orders", 7)?), (1, 0));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn spublish(&self, channel: impl ToBytes, message: impl ToBytes) -> Result<usize> {
        publish(self, Topic::ShardChannel, channel, message)
    }
}

impl PublishMethods for Keyspace {}
impl PublishMethods for super::Transaction<'_> {}

fn publish(
    db: &impl Access,
    topic: Topic,
    channel: impl ToBytes,
    payload: impl ToBytes,
) -> Result<usize> {
    let (channel, payload) = (channel.to_bytes(), payload.to_bytes());
    let message = Message::new(topic, channel.as_ref(), payload.as_ref());
    db.publish_message(message)
}

/// Subscribing, and looking at who has.
impl Keyspace {
    /// Starts to receive what is published to `channels`. O(log channels) for each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let mut news = db.subscribe(["news"]);
    /// db.publish("news", "hello")?;
    /// assert_eq!(*news.recv()?.payload(), "hello");
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn subscribe(&self, channels: impl IntoIterator<Item: ToBytes>) -> Subscription {
        let mut subscription = Subscription::new(self);
        subscription.subscribe(channels);
        subscription
    }

    /// Starts to receive what is published to any channel that matches one of the glob
    /// `patterns`. O(log patterns) for each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let mut rooms = db.psubscribe(["room:*"])?;
    /// db.publish("room:7", "hello")?;
    /// assert_eq!(*rooms.recv()?.channel(), "room:7");
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn psubscribe(&self, patterns: impl IntoIterator<Item: ToBytes>) -> Result<Subscription> {
        let mut subscription = Subscription::new(self);
        subscription.psubscribe(patterns)?;
        Ok(subscription)
    }

    /// Starts to receive what is published to these shard channels. O(log channels) for each.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let mut orders = db.ssubscribe(["orders"]);
    /// db.spublish("orders", 7)?;
    /// assert!(orders.recv()?.is_sharded());
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn ssubscribe(&self, channels: impl IntoIterator<Item: ToBytes>) -> Subscription {
        let mut subscription = Subscription::new(self);
        subscription.ssubscribe(channels);
        subscription
    }

    /// The channels that have a subscriber and match a glob pattern, in order. O(channels).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let _subscription = db.subscribe(["room:1", "news"]);
    /// assert_eq!(db.pubsub_channels("room:*")?, ["room:1"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn pubsub_channels(&self, pattern: impl ToBytes) -> Result<Vec<Bytes>> {
        let (broker, pattern) = (&self.engine.broker, pattern.to_bytes());
        broker.names(Topic::Channel, Some(pattern.as_ref()))
    }

    /// The same for shard channels. O(shard channels).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let _subscription = db.ssubscribe(["orders"]);
    /// assert_eq!(db.pubsub_shardchannels("*")?, ["orders"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn pubsub_shardchannels(&self, pattern: impl ToBytes) -> Result<Vec<Bytes>> {
        let (broker, pattern) = (&self.engine.broker, pattern.to_bytes());
        broker.names(Topic::ShardChannel, Some(pattern.as_ref()))
    }

    /// How many subscribe to `channel` itself, rather than to a pattern. O(log channels).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let _both = (db.subscribe(["news"]), db.subscribe(["news"]));
    /// assert_eq!(db.pubsub_numsub("news"), 2);
    /// ```
    pub fn pubsub_numsub(&self, channel: impl ToBytes) -> usize {
        let (broker, channel) = (&self.engine.broker, channel.to_bytes());
        broker.count_subscribers(Topic::Channel, channel.as_ref())
    }

    /// How many subscribe to a shard channel. O(log shard channels).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let _orders = db.ssubscribe(["orders"]);
    /// assert_eq!(db.pubsub_shardnumsub("orders"), 1);
    /// ```
    pub fn pubsub_shardnumsub(&self, channel: impl ToBytes) -> usize {
        let (broker, channel) = (&self.engine.broker, channel.to_bytes());
        broker.count_subscribers(Topic::ShardChannel, channel.as_ref())
    }

    /// How many distinct patterns have a subscriber. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let _both = (db.psubscribe(["room:*"])?, db.psubscribe(["room:*"])?);
    /// assert_eq!(db.pubsub_numpat(), 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn pubsub_numpat(&self) -> usize {
        self.engine.broker.counts().patterns
    }

    /// Which changes are published. O(1).
    pub fn keyspace_events(&self) -> KeyspaceEvents {
        self.engine.broker.events()
    }

    /// Chooses which changes are published, whether a typed method or a command makes them. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set_keyspace_events("KA".parse()?);
    /// let mut changes = db.subscribe(["__keyspace@0__:jobs"]);
    /// db.rpush("jobs", ["first"])?;
    /// assert_eq!(*changes.recv()?.payload(), "rpush");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "notify-keyspace-events")]
    pub fn set_keyspace_events(&self, events: KeyspaceEvents) {
        self.engine.set_events(events);
    }

    /// How much may wait for a connection, or a subscription without a limit of its own. O(1).
    pub fn subscriber_buffer(&self) -> BufferLimit {
        self.engine.broker.buffer_limit()
    }

    /// Changes that limit. It applies to each subscriber from its next message on. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use larder::pubsub::BufferLimit;
    /// # let db = Keyspace::new();
    /// db.set_subscriber_buffer(BufferLimit { messages: 1000, bytes: 1 << 20 });
    /// assert_eq!(db.subscriber_buffer().messages, 1000);
    /// ```
    #[doc(alias = "client-output-buffer-limit")]
    pub fn set_subscriber_buffer(&self, limit: BufferLimit) {
        self.engine.broker.set_buffer_limit(limit);
    }
}
