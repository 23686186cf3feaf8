//! A link to real Redis through redis-rs, for second levels and locks.
//!
//! | thread | job |
//! |---|---|
//! | [`dispatcher`] | owns one connection to each primary, pipelines everybody's calls, pings, reconnects |
//! | [`listener`], one for each primary | reads the invalidations that tracking redirects to it |
//! | [`scout`], except for a lone server | asks the Sentinels or the cluster where the primaries are |
//!
//! Any failure ends all the connections at once, so the link as a whole is up or lost.

mod audience;
mod cluster;
mod cluster_settings;
mod dispatcher;
mod hub;
mod layout;
mod listener;
mod node;
mod scan;
mod scout;
mod sentinel;
mod session;

use std::fmt;
use std::time::Duration;

use redis::cluster::ClusterClient;
use redis::sentinel::SentinelClient;
use redis::{Client, RedisResult, Value};

use crate::sync::{Arc, Background, mpsc};
use crate::{Error, Result};
pub(crate) use audience::{Audience, Member, Report};
pub(crate) use dispatcher::jittered;
use hub::{Hub, Job, Timing};
pub(crate) use hub::{check_may_wait, closed};
use layout::Layout;
pub(crate) use layout::Request;

/// Connections to real Redis that look after themselves: a [`SecondLevel`](crate::cache::SecondLevel)
/// for caches, and a store for [`Locks`](crate::cache::Locks).
///
/// Needs the feature `redis`.
///
/// It takes the addresses, credentials and TLS settings of a redis-rs [`Client`],
/// [`SentinelClient`] or [`ClusterClient`]. Clones share the connections. Dropping the last clone,
/// and all that uses it, ends its threads.
///
/// ```
/// use larder::cache::RedisLink;
///
/// # let server = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let url = format!("redis://{}", server.local_addr()?);
/// # std::thread::spawn(move || server.incoming().for_each(drop));
/// let link = RedisLink::new(redis::Client::open(url)?)?;
/// if let Err(why) = link.ping() {
///     eprintln!("starting without Redis: {why}");
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct RedisLink(Arc<Running>);

/// What the clones of a link share. The threads hold only the hub.
struct Running {
    hub: Arc<Hub>,
    threads: Vec<Background>,
}

impl RedisLink {
    /// Starts to connect in the background, with the default settings. That Redis cannot be
    /// reached is no error.
    pub fn new(client: impl Into<RedisClient>) -> Result<Self> {
        Self::builder(client).build()
    }

    /// Starts to describe a link with other timeouts.
    pub fn builder(client: impl Into<RedisClient>) -> RedisLinkBuilder {
        RedisLinkBuilder {
            client: client.into(),
            timing: Timing {
                timeout: Duration::from_secs(1),
                ping_interval: Duration::from_millis(100),
            },
        }
    }

    /// Asks a primary for a sign of life. The error says why the link is down.
    pub fn ping(&self) -> Result<()> {
        let ping = Request::for_key(b"", redis::cmd("PING"));
        self.call(ping).map(drop).map_err(Error::redis)
    }

    /// Queues a request behind all earlier ones. `done` gets the reply, and must not block.
    pub(crate) fn send(
        &self,
        request: Request,
        done: impl FnOnce(RedisResult<Value>) + Send + 'static,
    ) {
        let done = |replies: RedisResult<Vec<Value>>| {
            done(replies.and_then(|mut replies| replies.remove(0).extract_error()));
        };
        self.0.hub.submit(Job::new(vec![request], done));
    }

    pub(crate) fn audience(&self) -> &Audience {
        &self.0.hub.audience
    }

    fn call(&self, request: Request) -> RedisResult<Value> {
        Ok(self.call_all([request])?.remove(0))
    }

    /// The replies in order, or the first error. A long batch lets other calls in between.
    pub(crate) fn call_all(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> RedisResult<Vec<Value>> {
        check_may_wait()?;
        let (mut requests, mut replies) = (requests.into_iter().peekable(), Vec::new());
        while requests.peek().is_some() {
            let (sender, receiver) = mpsc::sync_channel(1);
            let some = requests.by_ref().take(hub::PIPELINE_LENGTH).collect();
            let job = Job::new(some, move |replies| _ = sender.send(replies));
            self.0.hub.submit(job);
            for reply in receiver.recv().map_err(|_| closed())?? {
                replies.push(reply.extract_error()?);
            }
        }
        Ok(replies)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.hub.stop();
        if check_may_wait().is_ok() {
            self.threads.iter().for_each(Background::join);
        }
    }
}

impl fmt::Debug for RedisLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLink")
            .field("timing", &self.0.hub.timing)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`RedisLink`].
///
/// Needs the feature `redis`.
///
/// ```
/// # use larder::cache::RedisLink;
/// # use std::time::Duration;
/// # let server = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let urls = [format!("redis://{}", server.local_addr()?)];
/// # std::thread::spawn(move || server.incoming().for_each(drop));
/// let cluster = redis::cluster::ClusterClient::new(urls)?;
/// let link = RedisLink::builder(cluster).timeout(Duration::from_millis(250)).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct RedisLinkBuilder {
    client: RedisClient,
    timing: Timing,
}

impl RedisLinkBuilder {
    /// How long a server may take to accept a connection or to answer, before the link counts as
    /// lost. The default is one second.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timing.timeout = timeout;
        self
    }

    /// How often each connection is tested and the Sentinels are asked for the primary. A cluster
    /// is asked for its slots a fifth as often. The default is 100 ms.
    pub fn ping_interval(mut self, interval: Duration) -> Self {
        self.timing.ping_interval = interval;
        self
    }

    /// Starts to connect in the background.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] unless both times are from a millisecond to an hour, and
    /// [`Error::Redis`] if the system has no thread to give.
    pub fn build(self) -> Result<RedisLink> {
        let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
        if !allowed.contains(&self.timing.timeout) || !allowed.contains(&self.timing.ping_interval)
        {
            let rule = "a link's timeout and ping interval must be from 1 ms to 1 hour";
            return Err(Error::InvalidSetting(rule.into()));
        }
        Ok(RedisLink(Arc::new(self.start().map_err(Error::redis)?)))
    }

    fn start(self) -> RedisResult<Running> {
        let hub = Arc::new(Hub::new(self.timing));
        let mut running = Running {
            hub: hub.clone(),
            threads: Vec::new(),
        };
        match self.client.0 {
            Deployment::Alone(client) => {
                let layout = Layout::single(client.get_connection_info().clone());
                hub.publish(Ok(Arc::new(layout)));
            }
            Deployment::Sentinel(client) => {
                let sentinels = sentinel::Sentinels::new(*client);
                running.threads.push(scout::start(&hub, sentinels)?);
            }
            Deployment::Cluster(client) => {
                let cluster = cluster::Cluster::new(*client);
                running.threads.push(scout::start(&hub, cluster)?);
            }
        }
        running.threads.push(hub.spawn(dispatcher::run)?);
        Ok(running)
    }
}

/// A redis-rs [`Client`], [`SentinelClient`] or [`ClusterClient`], each of which converts into this.
///
/// Needs the feature `redis`.
pub struct RedisClient(Deployment);

enum Deployment {
    Alone(Box<Client>),
    Sentinel(Box<SentinelClient>),
    Cluster(Box<ClusterClient>),
}

impl From<Client> for RedisClient {
    fn from(client: Client) -> Self {
        Self(Deployment::Alone(client.into()))
    }
}

impl From<SentinelClient> for RedisClient {
    fn from(client: SentinelClient) -> Self {
        Self(Deployment::Sentinel(client.into()))
    }
}

impl From<ClusterClient> for RedisClient {
    fn from(client: ClusterClient) -> Self {
        Self(Deployment::Cluster(client.into()))
    }
}

impl fmt::Debug for RedisClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Deployment::Alone(_) => "Client",
            Deployment::Sentinel(_) => "SentinelClient",
            Deployment::Cluster(_) => "ClusterClient",
        })
    }
}
