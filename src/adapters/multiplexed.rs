//! redis-rs's own async connections, on one end of a stream in memory with larder on the other.

use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, ErrorKind, ProtocolVersion, RedisConnectionInfo, RedisResult};
use tokio::io::{DuplexStream, duplex};
use tokio::runtime::Handle;

use crate::resp::Protocol;
use crate::{Connection, Keyspace};

/// The most that waits in each direction. It is not allocated until it is used.
const STREAM_CAPACITY: usize = 256 << 10;

impl Keyspace {
    /// Opens an async redis-rs connection, with this handle's database selected.
    ///
    /// Needs the feature `tokio`.
    ///
    /// It has no response timeout, so a blocking command lasts as long as it asks to. For RESP3
    /// or other settings, see [`Connection::into_multiplexed`].
    ///
    /// A task of the current runtime serves the connection. It keeps the keyspace open until it
    /// finds that the last clone of the connection has been dropped. To open a durable
    /// keyspace's directory again without waiting for that, [`close`](Self::close) it.
    ///
    /// # Errors
    ///
    /// Outside a tokio runtime.
    ///
    /// # Examples
    ///
    /// ```
    /// use larder::prelude::*;
    /// use redis::AsyncTypedCommands;
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> redis::RedisResult<()> {
    /// let mut connection = Keyspace::new().connect_multiplexed().await?;
    /// assert_eq!(connection.incr("visits", 1).await?, 1);
    /// # Ok(()) }
    /// ```
    #[doc(alias = "get_multiplexed_async_connection")]
    pub async fn connect_multiplexed(&self) -> RedisResult<MultiplexedConnection> {
        self.connect().into_multiplexed(|config| config).await
    }

    /// Opens an async redis-rs connection for subscriptions. It is served like that of
    /// [`connect_multiplexed`](Self::connect_multiplexed).
    ///
    /// Needs the feature `tokio`.
    ///
    /// ```
    /// use futures_util::StreamExt;
    /// # use larder::prelude::*;
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let db = Keyspace::new();
    /// let mut pubsub = db.connect_pubsub().await?;
    /// pubsub.subscribe("news").await?;
    /// db.publish("news", "hello")?;
    /// let message = pubsub.on_message().next().await.unwrap();
    /// assert_eq!(message.get_payload::<String>()?, "hello");
    /// # Ok(()) }
    /// ```
    #[doc(alias = "get_async_pubsub")]
    pub async fn connect_pubsub(&self) -> RedisResult<PubSub> {
        self.connect().into_pubsub().await
    }
}

impl Connection {
    /// [`Keyspace::connect_multiplexed`], with this connection's protocol and database.
    ///
    /// Needs the feature `tokio`.
    ///
    /// `configure` is given redis-rs's default settings, less the response timeout.
    ///
    /// ```
    /// use larder::{prelude::*, resp::Protocol};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> redis::RedisResult<()> {
    /// let (sender, mut pushes) = tokio::sync::mpsc::unbounded_channel();
    /// let resp3 = Keyspace::new().connect().with_protocol(Protocol::Resp3);
    /// let mut connection = resp3.into_multiplexed(|it| it.set_push_sender(sender)).await?;
    /// connection.subscribe("news").await?;
    /// assert_eq!(pushes.recv().await.unwrap().kind, redis::PushKind::Subscribe);
    /// # Ok(()) }
    /// ```
    pub async fn into_multiplexed(
        self,
        configure: impl FnOnce(AsyncConnectionConfig) -> AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        let config = configure(AsyncConnectionConfig::new().set_response_timeout(None));
        let (handshake, stream) = (self.handshake(), self.spawn_server()?);
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&handshake, stream, config).await?;
        tokio::spawn(driver);
        Ok(connection)
    }

    /// [`Keyspace::connect_pubsub`], with this connection's protocol.
    ///
    /// Needs the feature `tokio`.
    pub async fn into_pubsub(self) -> RedisResult<PubSub> {
        PubSub::new(&self.handshake(), self.spawn_server()?).await
    }

    /// It leaves out `CLIENT SETINFO`, which would use up faults and clutter a record of commands.
    fn handshake(&self) -> RedisConnectionInfo {
        RedisConnectionInfo::default()
            .set_skip_set_lib_name()
            .set_db(self.database() as i64)
            .set_protocol(match self.protocol() {
                Protocol::Resp2 => ProtocolVersion::RESP2,
                Protocol::Resp3 => ProtocolVersion::RESP3,
            })
    }

    /// Returns the client's end. An error in serving reaches the client as the end of the stream.
    fn spawn_server(self) -> RedisResult<DuplexStream> {
        let no_runtime = (
            ErrorKind::Client,
            "an async connection needs a tokio runtime",
        );
        let (client, server) = duplex(STREAM_CAPACITY);
        let runtime = Handle::try_current().or(Err(no_runtime))?;
        runtime.spawn(self.serve_async(server));
        Ok(client)
    }
}
