//! What a subscriber receives.

use std::fmt;

use super::registry::Topic;
use crate::engine::store::Bytes;
use crate::sync::Arc;

/// A published message or a keyspace notification. Its receivers share one copy.
///
/// ```
/// # use larder::prelude::*;
/// # let db = Keyspace::new();
/// let mut rooms = db.psubscribe(["room:*"])?;
/// db.publish("room:7", "hello")?;
/// let message = rooms.recv()?;
/// assert_eq!(*message.channel(), "room:7");
/// assert_eq!(*message.payload(), "hello");
/// assert_eq!(*message.pattern().unwrap(), "room:*");
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    content: Arc<Content>,
    pattern: Option<Arc<Bytes>>,
}

#[derive(PartialEq, Eq)]
struct Content {
    /// `None` for a [direct](Message::direct) message.
    topic: Option<Topic>,
    channel: Bytes,
    payload: Bytes,
    /// The bytes in those two.
    size: u64,
}

impl Message {
    pub(crate) fn new(topic: Topic, channel: impl Into<Bytes>, payload: impl Into<Bytes>) -> Self {
        Self::with(Some(topic), channel.into(), payload.into())
    }

    /// A message that is not published, but [sent](super::Subscriber::send) to one subscriber.
    pub(crate) fn direct(payload: impl Into<Bytes>) -> Self {
        Self::with(None, "".into(), payload.into())
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.content.topic.is_none()
    }

    fn with(topic: Option<Topic>, channel: Bytes, payload: Bytes) -> Self {
        let content = Content {
            size: channel.len() as u64 + payload.len() as u64,
            topic,
            channel,
            payload,
        };
        Self {
            content: Arc::new(content),
            pattern: None,
        }
    }

    /// The channel that it was published to.
    pub fn channel(&self) -> &Bytes {
        &self.content.channel
    }

    /// What was published.
    pub fn payload(&self) -> &Bytes {
        &self.content.payload
    }

    /// The pattern that the channel matched, if the subscription was to one.
    pub fn pattern(&self) -> Option<&Bytes> {
        self.pattern.as_deref()
    }

    /// Whether it was published to a shard channel.
    pub fn is_sharded(&self) -> bool {
        self.topic() == Topic::ShardChannel
    }

    pub(super) fn topic(&self) -> Topic {
        self.content.topic.unwrap_or(Topic::Channel)
    }

    pub(super) fn matched_by(&self, pattern: Option<&Arc<Bytes>>) -> Self {
        Self {
            content: self.content.clone(),
            pattern: pattern.cloned(),
        }
    }

    /// What it counts for against a buffer's limit.
    #[inline]
    pub(in crate::engine) fn size(&self) -> u64 {
        self.content.size + self.pattern().map_or(0, |it| it.len() as u64)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("channel", self.channel())
            .field("payload", self.payload())
            .field("pattern", &self.pattern())
            .field("sharded", &self.is_sharded())
            .finish()
    }
}
