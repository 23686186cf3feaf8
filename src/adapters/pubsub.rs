//! A stand-in for redis-rs's synchronous `PubSub`, which itself can only be built on a socket.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::time::Duration;

use redis::{FromRedisValue, Msg, RedisResult, ToRedisArgs};

use crate::{Connection, Reply};

/// A connection that listens, with the methods and messages of [`redis::PubSub`].
///
/// Needs the feature `redis`.
///
/// Dropping it ends the subscriptions, and the connection runs commands again.
///
/// ```
/// # use larder::prelude::*;
/// let db = Keyspace::new();
/// let mut connection = db.connect();
/// let mut pubsub = connection.as_pubsub();
/// pubsub.subscribe("news")?;
/// db.publish("news", "hello")?;
/// assert_eq!(pubsub.get_message()?.get_payload::<String>()?, "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct PubSub<'a> {
    connection: &'a mut Connection,
    read_timeout: Cell<Option<Duration>>,
}

impl Connection {
    /// Lends the connection out to listen, as [`redis::Connection::as_pubsub`] does.
    ///
    /// Needs the feature `redis`.
    pub fn as_pubsub(&mut self) -> PubSub<'_> {
        PubSub {
            connection: self,
            read_timeout: Cell::default(),
        }
    }
}

impl PubSub<'_> {
    /// Subscribes to one channel or several.
    pub fn subscribe<T: ToRedisArgs>(&mut self, channels: T) -> RedisResult<()> {
        self.change("SUBSCRIBE", channels)
    }

    /// Subscribes to the channels that match one pattern or several.
    pub fn psubscribe<T: ToRedisArgs>(&mut self, patterns: T) -> RedisResult<()> {
        self.change("PSUBSCRIBE", patterns)
    }

    /// Undoes [`subscribe`](Self::subscribe).
    pub fn unsubscribe<T: ToRedisArgs>(&mut self, channels: T) -> RedisResult<()> {
        self.change("UNSUBSCRIBE", channels)
    }

    /// Undoes [`psubscribe`](Self::psubscribe).
    pub fn punsubscribe<T: ToRedisArgs>(&mut self, patterns: T) -> RedisResult<()> {
        self.change("PUNSUBSCRIBE", patterns)
    }

    /// Sends `PING`.
    pub fn ping<T: FromRedisValue>(&mut self) -> RedisResult<T> {
        redis::cmd("PING").query(self.connection)
    }

    /// Sends `PING` with a message to echo.
    pub fn ping_message<T: FromRedisValue>(&mut self, message: impl ToRedisArgs) -> RedisResult<T> {
        redis::cmd("PING").arg(message).query(self.connection)
    }

    /// Waits for the next message. It fails if the read timeout passes or the connection ends.
    pub fn get_message(&mut self) -> RedisResult<Msg> {
        let timeout = self.read_timeout.get().unwrap_or(Duration::MAX);
        loop {
            let push = (self.connection.recv_push_timeout(timeout))
                .map_err(|cause| io::Error::new(ErrorKind::UnexpectedEof, cause))?
                .ok_or(io::Error::from(ErrorKind::WouldBlock))?;
            if let Some(message) = Msg::from_owned_value(self.connection.read(push)?) {
                return Ok(message);
            }
        }
    }

    /// Limits the real time that [`get_message`](Self::get_message) waits. There is no limit at first.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> RedisResult<()> {
        self.read_timeout.set(timeout);
        Ok(())
    }

    fn change(&mut self, command: &str, names: impl ToRedisArgs) -> RedisResult<()> {
        self.connection.check_open()?;
        let words = (command, names).to_redis_args();
        match self.connection.execute(words) {
            refusal @ Reply::Error(_) => self.connection.read(refusal)?.extract_error().map(drop),
            _ => Ok(()),
        }
    }
}

impl Drop for PubSub<'_> {
    fn drop(&mut self) {
        self.connection
            .execute_batch([["UNSUBSCRIBE"], ["PUNSUBSCRIBE"]]);
        while let Ok(Some(_unread)) = self.connection.try_recv_push() {}
    }
}
