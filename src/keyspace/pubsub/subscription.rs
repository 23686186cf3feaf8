//! Receiving messages, on a thread or in a task.

use std::fmt;
use std::future::poll_fn;
use std::iter::FusedIterator;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::engine::{BufferLimit, Message, Subscriber, Topic, WhenFull};
use crate::keyspace::with_slices;
use crate::{Error, Keyspace, Result, ToBytes};

/// The messages of some channels and patterns, in the order in which they were published.
///
/// It comes from [`Keyspace::subscribe`] and its siblings, and dropping it unsubscribes. It does
/// not keep the keyspace alive. As an iterator it waits for each message, and ends once the last
/// handle and connection are gone.
///
/// ```
/// # use larder::prelude::*;
/// let db = Keyspace::new();
/// let news = db.subscribe(["news"]);
/// std::thread::spawn(move || db.publish("news", "the only handle ends with this thread"));
/// for message in news {
///     println!("{:?}", message?.payload());
/// }
/// # Ok::<(), larder::Error>(())
/// ```
///
/// # Errors
///
/// Every way to receive can give these:
///
/// - [`Error::Lagged`]: the [buffer](BufferLimit) was full, so the oldest messages were dropped.
///   The error stands in their place, and receiving goes on after it.
/// - [`Error::Closed`]: the keyspace is gone, and all its messages have been received.
#[must_use = "dropping a subscription ends it"]
pub struct Subscription(Subscriber);

impl Subscription {
    pub(super) fn new(db: &Keyspace) -> Self {
        Self(Subscriber::new(&db.engine().broker, WhenFull::DropOldest))
    }

    /// Waits for the next message. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let mut scores = db.subscribe(["scores"]);
    /// db.publish("scores", 42)?;
    /// assert_eq!(scores.recv()?.payload().parse::<u32>()?, 42);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn recv(&mut self) -> Result<Message> {
        self.recv_timeout(Duration::MAX)?.ok_or(Error::Closed)
    }

    /// The next message, if one has arrived. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert_eq!(db.subscribe(["news"]).try_recv()?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn try_recv(&mut self) -> Result<Option<Message>> {
        self.0.take()
    }

    /// Waits for the next message for at most `timeout` of real time. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let timeout = std::time::Duration::from_millis(1);
    /// assert_eq!(db.subscribe(["news"]).recv_timeout(timeout)?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message>> {
        self.0.take_within(timeout)
    }

    /// Waits for the next message on any async runtime. Dropping the future loses nothing. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// async fn print_news(mut news: larder::pubsub::Subscription) -> larder::Result<()> {
    ///     loop {
    ///         println!("{:?}", news.recv_async().await?.payload());
    ///     }
    /// }
    /// ```
    pub async fn recv_async(&mut self) -> Result<Message> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    /// The next message, or else has the task woken when one arrives. A `Stream` is built on this. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::task::{Context, Waker};
    /// # let db = Keyspace::new();
    /// let mut context = Context::from_waker(Waker::noop());
    /// assert!(db.subscribe(["news"]).poll_recv(&mut context).is_pending());
    /// ```
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Message>> {
        self.0.poll(context.waker())
    }

    /// Gives this subscription a limit of its own, from its next message on. O(1).
    ///
    /// ```
    /// # use larder::pubsub::BufferLimit;
    /// # use larder::{Error, prelude::*};
    /// # let db = Keyspace::new();
    /// let mut prices = db.subscribe(["price"]);
    /// prices.set_buffer(BufferLimit { messages: 1, ..BufferLimit::default() });
    /// for price in [10, 11, 12] {
    ///     db.publish("price", price)?;
    /// }
    /// assert_eq!(prices.recv(), Err(Error::Lagged(2)));
    /// assert_eq!(*prices.recv()?.payload(), "12");
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn set_buffer(&mut self, limit: BufferLimit) {
        self.0.set_limit(limit);
    }

    fn add(&self, topic: Topic, names: impl IntoIterator<Item: ToBytes>) -> Result<()> {
        with_slices(names, |names| self.0.subscribe(topic, names)).map(drop)
    }

    fn remove(&self, topic: Topic, names: impl IntoIterator<Item: ToBytes>) {
        for name in names {
            self.0.unsubscribe(topic, name.to_bytes().as_ref());
        }
    }
}

/// Changing what is received, in O(log subscriptions) for each name. Messages that have arrived stay.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// let mut feed = db.subscribe(["news"]);
/// feed.psubscribe(["room:*"])?;
/// feed.unsubscribe(["news"]);
/// assert_eq!((db.publish("news", 1)?, db.publish("room:7", 1)?), (0, 1));
/// # Ok::<(), larder::Error>(())
/// ```
impl Subscription {
    /// Adds channels.
    pub fn subscribe(&mut self, channels: impl IntoIterator<Item: ToBytes>) {
        (self.add(Topic::Channel, channels)).expect("only a pattern can be refused");
    }

    /// Adds patterns, or none if one is [too complex](Error::PatternTooComplex).
    pub fn psubscribe(&mut self, patterns: impl IntoIterator<Item: ToBytes>) -> Result<()> {
        self.add(Topic::Pattern, patterns)
    }

    /// Adds shard channels.
    pub fn ssubscribe(&mut self, channels: impl IntoIterator<Item: ToBytes>) {
        (self.add(Topic::ShardChannel, channels)).expect("only a pattern can be refused");
    }

    /// Removes channels.
    pub fn unsubscribe(&mut self, channels: impl IntoIterator<Item: ToBytes>) {
        self.remove(Topic::Channel, channels);
    }

    /// Removes patterns.
    pub fn punsubscribe(&mut self, patterns: impl IntoIterator<Item: ToBytes>) {
        self.remove(Topic::Pattern, patterns);
    }

    /// Removes shard channels.
    pub fn sunsubscribe(&mut self, channels: impl IntoIterator<Item: ToBytes>) {
        self.remove(Topic::ShardChannel, channels);
    }
}

impl Iterator for Subscription {
    type Item = Result<Message>;

    fn next(&mut self) -> Option<Result<Message>> {
        Some(self.recv()).filter(|next| !matches!(next, Err(Error::Closed)))
    }
}

impl FusedIterator for Subscription {}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription")
            .field("channels", &self.0.names(Topic::Channel))
            .field("patterns", &self.0.names(Topic::Pattern))
            .field("shard_channels", &self.0.names(Topic::ShardChannel))
            .finish()
    }
}
