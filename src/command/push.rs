//! What is pushed to a connection, apart from its replies.

use std::future::poll_fn;
use std::time::Duration;

use super::connection::Connection;
use super::reply::Reply;
use super::resp::ReplyParser;
use crate::Result;
use crate::engine::{Message, Subscriber};

/// Receiving what `SUBSCRIBE`, `PSUBSCRIBE`, `SSUBSCRIBE`, `CLIENT TRACKING` and `MONITOR` asked
/// for. Each message is the [`Reply::Push`] that Redis would send, or for `MONITOR` the
/// [`Reply::Status`], and waits here rather than among the replies.
///
/// ```
/// # use larder::prelude::*;
/// let db = Keyspace::new();
/// let mut connection = db.connect();
/// connection.execute(["SUBSCRIBE", "news"]);
/// db.publish("news", "hello")?;
/// let expected = Reply::Push(vec!["message".into(), "news".into(), "hello".into()]);
/// assert_eq!(connection.try_recv_push()?, Some(expected));
/// # Ok::<(), larder::Error>(())
/// ```
///
/// # Errors
///
/// As in Redis, a connection that lets its [buffer](crate::pubsub::BufferLimit) overflow is closed, and
/// loses what was in it. It gives [`Lagged`](crate::Error::Lagged) once. From then on it gives
/// [`Closed`](crate::Error::Closed), as does any closed connection without a message left.
impl Connection {
    /// The next message, if one has arrived. O(1).
    pub fn try_recv_push(&mut self) -> Result<Option<Reply>> {
        Ok(self.subscriber().take()?.map(Reply::from))
    }

    /// Waits for the next message for at most `timeout` of real time. O(1).
    pub fn recv_push_timeout(&mut self, timeout: Duration) -> Result<Option<Reply>> {
        Ok(self.subscriber().take_within(timeout)?.map(Reply::from))
    }

    /// Waits for the next message on any async runtime. Dropping the future loses nothing. O(1).
    pub async fn recv_push_async(&mut self) -> Result<Reply> {
        let subscriber = self.subscriber();
        let message = poll_fn(|context| subscriber.poll(context.waker())).await?;
        Ok(message.into())
    }

    fn subscriber(&self) -> &Subscriber {
        self.session.client.subscriber(self.db.engine())
    }
}

/// The push that carries the message to a Redis client.
impl From<Message> for Reply {
    fn from(message: Message) -> Self {
        if message.is_direct() {
            let parsed = ReplyParser::new().parse(message.payload());
            return parsed.ok().flatten().expect("it is an encoded reply").0;
        }
        let channel = || Self::Bulk(message.channel().clone());
        let payload = || Self::Bulk(message.payload().clone());
        Self::Push(match message.pattern() {
            Some(pattern) => vec![
                "pmessage".into(),
                pattern.clone().into(),
                channel(),
                payload(),
            ],
            None if message.is_sharded() => vec!["smessage".into(), channel(), payload()],
            None => vec!["message".into(), channel(), payload()],
        })
    }
}
