//! A link to real Redis through redis-rs, for second levels and locks.
//!
//! | thread | job |
//! |---|---|
//! | [`dispatcher`] | owns one connection to each primary, pipelines everybody's calls, pings, reconnects |
//! | a reader for each [`socket`] | hands replies to the dispatcher, and pushes to the [`subscribers`] |
//! | `discovery`, except for a lone server | asks the Sentinels or the cluster where the primaries are |
//!
//! Any failure ends all the connections at once, so the link as a whole is up or lost. Callers
//! keep their own time: whatever these threads are waiting for, a call ends with its timeout.

#[cfg(feature = "cluster")]
mod cluster;
mod connection;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod discovery;
mod dispatcher;
mod request;
mod scan;
#[cfg(feature = "sentinel")]
mod sentinel;
mod session;
mod shared;
mod socket;
mod subscribers;
mod tls;
mod topology;

use std::fmt;
use std::time::Duration;

use redis::{Client, Value};

use crate::sync::{Arc, Background, Caller, Oneshot, Timer, block_on, block_until};
use crate::{Cause, Error, Result};
pub(crate) use dispatcher::jittered;
pub(crate) use request::{Request, error_code, parse};
pub(crate) use shared::check_may_wait;
use shared::{Job, Replies, Settings, Shared};
pub(crate) use subscribers::{Report, Subscriber, Subscribers};
use topology::Topology;

/// A longer batch is sent in parts, which lets other calls in between.
const REQUESTS_PER_JOB: usize = 256;

/// Follows a cache's prefix in the key on which [`RedisLink::ping`] tries the cache's commands.
const PROBE: &[u8] = b":\0larder-probe";

pub(crate) type LinkResult<T> = Result<T, Cause>;

/// Connections to real Redis that look after themselves: a [`SecondLevel`](crate::cache::SecondLevel)
/// for caches, and a store for [`Locks`](crate::cache::Locks).
///
/// Needs the feature `redis`.
///
/// It takes the addresses, credentials and TLS settings of a [redis-rs client](RedisClient). Clones
/// share the connections. Dropping the last clone, and all that uses it, ends its threads.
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

/// What the clones of a link share. The threads hold only `shared`.
struct Running {
    shared: Arc<Shared>,
    threads: Vec<Background>,
    timer: Timer,
}

impl RedisLink {
    /// Starts to connect in the background, with the default settings. That Redis cannot be
    /// reached is no error.
    pub fn new(client: impl Into<RedisClient>) -> Result<Self> {
        Self::builder(client).build()
    }

    /// Starts to describe a link with a prefix or other timeouts.
    pub fn builder(client: impl Into<RedisClient>) -> RedisLinkBuilder {
        RedisLinkBuilder {
            client: client.into(),
            settings: Settings {
                timeout: Duration::from_secs(1),
                ping_interval: Duration::from_millis(100),
                prefix: String::new(),
            },
        }
    }

    /// Checks that a primary answers, and that it allows what the link's caches need.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`], which says why the link is down, or which command or key is refused.
    pub fn ping(&self) -> Result<()> {
        let subscribers = self.subscribers().all();
        let probes = subscribers.iter().flat_map(|it| self.probes(&it.prefix));
        let requests = [Request::for_any_primary("PING")].into_iter().chain(probes);
        for reply in self.call_each(requests).map_err(Error::Redis)? {
            // A full server still serves what it has.
            if let Some(refusal) = reply.err().filter(|it| error_code(it) != Some("OOM")) {
                return Err(Error::Redis(refusal));
            }
        }
        let refusal = self.shared().tracking_refusal.lock().clone();
        (refusal.filter(|_| !subscribers.is_empty())).map_or(Ok(()), |it| Err(Error::Redis(it)))
    }

    /// Each command of a cache, on a key of its own that does not exist.
    fn probes(&self, prefix: &[u8]) -> [Request; 7] {
        let key = [prefix, PROBE].concat();
        let on_key = |name| self.command(name, &key);
        [
            on_key("GET"),
            on_key("TYPE"),
            on_key("PTTL"),
            on_key("UNLINK"),
            on_key("SET").arg(("", "XX")),
            self.script("return 0", &[&key]),
            Request::for_any_primary("SCAN").arg((0, "COUNT", 1)),
        ]
    }

    /// Waits until the link has connected or failed to, and subscribers have been told.
    pub(crate) fn await_connection(&self) -> LinkResult<()> {
        self.call(Request::for_any_primary("PING")).map(drop)
    }

    pub(crate) fn subscribers(&self) -> &Subscribers {
        &self.shared().subscribers
    }

    pub(crate) fn timer(&self) -> &Timer {
        &self.0.timer
    }

    /// Queues a request behind all earlier ones. `done` gets the reply, and must not block.
    pub(crate) fn send(
        &self,
        request: Request,
        done: impl FnOnce(LinkResult<Value>) + Send + 'static,
    ) {
        self.shared().submit(Job {
            requests: vec![request],
            done: Box::new(|replies| done(replies.and_then(|mut it| it.remove(0)))),
        });
    }

    /// Waits, no longer than the timeout, for what a callback of [`send`](Self::send) provides.
    pub(crate) async fn await_reply<T>(
        &self,
        reply: &Oneshot<LinkResult<T>>,
        caller: Caller,
    ) -> LinkResult<T> {
        let deadline = self.shared().deadline();
        match caller {
            Caller::Task => self.timer().timeout(deadline).wait(reply.wait()).await,
            Caller::Thread => {
                check_may_wait().map(|()| block_until(Some(deadline), reply.wait()))?
            }
        };
        reply
            .take()
            .unwrap_or_else(|| Err(self.shared().timed_out()))
    }

    fn call(&self, request: Request) -> LinkResult<Value> {
        Ok(self.call_all([request])?.remove(0))
    }

    /// The replies in order, or the first error.
    pub(crate) fn call_all(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> LinkResult<Vec<Value>> {
        self.call_each(requests)?.into_iter().collect()
    }

    /// The replies and refusals in order. A request that has timed out may still run, but before
    /// any later one of this link.
    pub(crate) fn call_each(&self, requests: impl IntoIterator<Item = Request>) -> Replies {
        check_may_wait()?;
        let (mut requests, mut all) = (requests.into_iter().peekable(), Vec::new());
        while requests.peek().is_some() {
            let replies = Arc::new(Oneshot::default());
            let sender = replies.clone();
            self.shared().submit(Job {
                requests: requests.by_ref().take(REQUESTS_PER_JOB).collect(),
                done: Box::new(move |replies| _ = sender.set(replies)),
            });
            all.extend(block_on(self.await_reply(&replies, Caller::Thread))?);
        }
        Ok(all)
    }

    fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.stop();
        if check_may_wait().is_ok() {
            self.threads.iter().for_each(Background::join);
        }
    }
}

impl fmt::Debug for RedisLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLink")
            .field("settings", &self.shared().settings)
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
/// # let url = format!("redis://{}", server.local_addr()?);
/// # std::thread::spawn(move || server.incoming().for_each(drop));
/// let link = RedisLink::builder(redis::Client::open(url)?)
///     .prefix("shop:")
///     .timeout(Duration::from_millis(250))
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct RedisLinkBuilder {
    client: RedisClient,
    settings: Settings,
}

impl RedisLinkBuilder {
    /// Puts `prefix` before every key, of caches and of locks, as an ACL such as `~shop:*` demands.
    /// Only processes with the same prefix share anything. By default there is none.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// How long a call waits for Redis, and how long a server may take to accept a connection or
    /// to answer before the link counts as lost. The default is one second.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How often each connection is tested and the Sentinels are asked for the primary. A cluster
    /// is asked for its slots a fifth as often. The default is 100 ms.
    pub fn ping_interval(mut self, interval: Duration) -> Self {
        self.settings.ping_interval = interval;
        self
    }

    /// Starts to connect in the background.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] unless both times are from a millisecond to an hour, or if the
    /// prefix holds `{}`. [`Error::Redis`] if the system has no thread to give.
    pub fn build(self) -> Result<RedisLink> {
        let (settings, allowed) = (
            &self.settings,
            Duration::from_millis(1)..=Duration::from_secs(3600),
        );
        if !allowed.contains(&settings.timeout) || !allowed.contains(&settings.ping_interval) {
            let rule = "a link's timeout and ping interval must be from 1 ms to 1 hour";
            return Err(Error::InvalidSetting(rule.into()));
        }
        if settings.prefix.contains("{}") {
            let rule = "a link's prefix cannot hold `{}`, which would part a lock from its counter";
            return Err(Error::InvalidSetting(rule.into()));
        }
        Ok(RedisLink(Arc::new(self.start().map_err(Error::Redis)?)))
    }

    fn start(self) -> LinkResult<Running> {
        let shared = Arc::new(Shared::new(self.settings));
        let mut running = Running {
            shared: shared.clone(),
            threads: Vec::new(),
            timer: Timer::new("larder-locks"),
        };
        running
            .threads
            .extend((self.client.find_primaries)(&shared)?);
        running.threads.push(shared.spawn(dispatcher::run)?);
        Ok(running)
    }
}

/// A client of redis-rs. Each of these converts into it:
///
/// | client | feature |
/// |---|---|
/// | [`Client`] | `redis` |
/// | `SentinelClient`, for the primary | `sentinel` |
/// | `ClusterClient` | `cluster` |
pub struct RedisClient {
    kind: &'static str,
    find_primaries: Box<FindPrimaries>,
}

/// Sets the topology, or starts the thread that will.
type FindPrimaries = dyn FnOnce(&Arc<Shared>) -> LinkResult<Option<Background>> + Send + Sync;

impl From<Client> for RedisClient {
    fn from(client: Client) -> Self {
        let topology = Topology::single(client.get_connection_info().clone());
        Self {
            kind: "Client",
            find_primaries: Box::new(|shared| {
                shared.set_topology(Ok(Arc::new(topology)));
                Ok(None)
            }),
        }
    }
}

impl fmt::Debug for RedisClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind)
    }
}
