//! An empty server, and one way for redis-rs to reach it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use larder::prelude::*;
use larder::resp::Protocol;
use larder::testing::Server;
use redis::{AsyncConnectionConfig, Client, InfoDict, Msg, RedisResult};
use tokio::sync::{mpsc, oneshot};

use super::link::{Link, SyncConnection};
use super::listeners::{listen, listen_async};
use crate::fixtures::{MILLISECOND, PATIENCE, with_clock};
use crate::redis_server::RedisServer;

#[derive(Clone, Copy, Debug)]
pub enum Route {
    InProcess,
    SyncListener,
    AsyncListener,
    TestServer,
    Redis,
}

pub const LARDER: [Route; 4] = [
    Route::InProcess,
    Route::SyncListener,
    Route::AsyncListener,
    Route::TestServer,
];
pub const REDIS: [Route; 1] = [Route::Redis];

pub enum Backend {
    Larder(Keyspace, ManualClock),
    Redis(#[expect(dead_code, reason = "it runs until dropped")] RedisServer),
}

pub struct Site {
    pub backend: Backend,
    pub is_async: bool,
    pub protocol: Protocol,
    /// `None` in process.
    pub client: Option<Client>,
    _test_server: Option<Server>,
}

/// Runs `test` by each route, sync and async, under RESP2 and RESP3.
pub async fn visit(routes: &[Route], test: impl AsyncFn(&Site) -> Result<()>) {
    for &route in routes {
        for is_async in [false, true] {
            for protocol in [Protocol::Resp2, Protocol::Resp3] {
                println!("{route:?}, async: {is_async}, {protocol:?}");
                let site = Site::new(route, is_async, protocol).await.unwrap();
                let outcome = tokio::time::timeout(PATIENCE, test(&site)).await;
                outcome.expect("the test hangs").unwrap();
            }
        }
    }
}

/// Subscribes, says so, and passes on messages. The two sync types share no trait.
macro_rules! relay {
    ($connection:expr, $channel:expr, $pattern:expr, $ready:expr, $sender:expr) => {{
        let mut connection = $connection;
        std::thread::spawn(move || {
            let mut pubsub = connection.as_pubsub();
            pubsub.subscribe($channel).unwrap();
            pubsub.psubscribe($pattern).unwrap();
            $ready.send(()).unwrap();
            while pubsub
                .get_message()
                .is_ok_and(|it| $sender.send(it).is_ok())
            {}
        });
    }};
}

impl Site {
    pub async fn new(route: Route, is_async: bool, protocol: Protocol) -> Result<Self> {
        let (db, clock) = with_clock()?;
        let test_server = matches!(route, Route::TestServer).then(|| Server::start(&db));
        let test_server = test_server.transpose()?;
        let (url, server) = match route {
            Route::TestServer => (test_server.as_ref().map(Server::url), None),
            Route::InProcess => (None, None),
            Route::SyncListener => (Some(listen(db.clone())?), None),
            Route::AsyncListener => (Some(listen_async(db.clone()).await?), None),
            Route::Redis => {
                let server = RedisServer::start();
                let url = format!("redis+unix://{}", server.socket().display());
                (Some(url), Some(server))
            }
        };
        let open = |url| Client::open(format!("{url}?protocol=resp{}", protocol.version()));
        Ok(Self {
            backend: server.map_or(Backend::Larder(db, clock), Backend::Redis),
            is_async,
            protocol,
            client: url.map(open).transpose()?,
            _test_server: test_server,
        })
    }

    pub fn db(&self) -> &Keyspace {
        match &self.backend {
            Backend::Larder(db, _) => db,
            Backend::Redis(_) => panic!("this site is a real Redis"),
        }
    }

    pub fn in_process(&self) -> Connection {
        self.db().connect().with_protocol(self.protocol)
    }

    /// Connects on another thread, since this one may have to run the listener.
    async fn over_a_socket(client: &Client) -> RedisResult<redis::Connection> {
        let client = client.clone();
        let connecting = tokio::task::spawn_blocking(move || client.get_connection());
        connecting.await.unwrap()
    }

    async fn connect_sync(&self) -> RedisResult<SyncConnection> {
        Ok(match &self.client {
            None => Box::new(self.in_process()),
            Some(client) => Box::new(Self::over_a_socket(client).await?),
        })
    }

    pub async fn connect(&self) -> RedisResult<Link> {
        if !self.is_async {
            return Ok(Link::Sync(Arc::new(Mutex::new(self.connect_sync().await?))));
        }
        let Some(client) = &self.client else {
            let connection = self.in_process().into_multiplexed(|config| config);
            return connection.await.map(Link::Async);
        };
        let patient = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let connection = client.get_multiplexed_async_connection_with_config(&patient);
        connection.await.map(Link::Async)
    }

    /// The messages for a channel and a pattern. They end when the connection does.
    pub async fn subscribe(
        &self,
        channel: &'static str,
        pattern: &'static str,
    ) -> Result<mpsc::UnboundedReceiver<Msg>> {
        let (sender, messages) = mpsc::unbounded_channel();
        if self.is_async {
            let mut pubsub = match &self.client {
                None => self.in_process().into_pubsub().await?,
                Some(client) => client.get_async_pubsub().await?,
            };
            pubsub.subscribe(channel).await?;
            pubsub.psubscribe(pattern).await?;
            let stream = pubsub.into_on_message();
            tokio::spawn(stream.for_each(move |it| std::future::ready(_ = sender.send(it))));
        } else {
            let (ready, subscribed) = oneshot::channel();
            match &self.client {
                None => relay!(self.in_process(), channel, pattern, ready, sender),
                Some(client) => {
                    let connection = Self::over_a_socket(client).await?;
                    relay!(connection, channel, pattern, ready, sender);
                }
            }
            subscribed.await?;
        }
        Ok(messages)
    }

    /// Lets at least `time` pass for the server.
    pub async fn pass(&self, time: Duration) {
        match &self.backend {
            Backend::Larder(_, clock) => clock.advance(time),
            Backend::Redis(_) => tokio::time::sleep(time).await,
        }
    }

    pub async fn until_blocked(&self, clients: usize) -> RedisResult<()> {
        let mut observer = self.connect().await?;
        loop {
            let info: InfoDict = redis::cmd("INFO").query_async(&mut observer).await?;
            if info.get("blocked_clients") == Some(clients) {
                return Ok(());
            }
            tokio::time::sleep(MILLISECOND).await;
        }
    }
}
