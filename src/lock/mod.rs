//! Named locks with leases, in a keyspace or in real Redis.
//!
//! A lock is a key that holds its owner's random token and expires with the lease. Both stores
//! take it with `SET NX PX`, and renew or delete it only if it still holds that token.

#[cfg(feature = "redis")]
mod clock;
mod guard;
mod holder;
mod local;
#[cfg(feature = "redis")]
mod remote;
mod stats;

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

pub use guard::LockGuard;
pub use stats::LockStats;

use crate::engine::random_id;
use crate::sync::{Arc, Caller, block_on};
use crate::{Error, Keyspace, Result, ToBytes};
use holder::Holder;
use stats::{Counters, Event};

/// A keyspace looks at the system's clock only every 100 ms, and must get to renew in time.
const SHORTEST_RENEWED_LEASE: Duration = Duration::from_millis(300);
const LONGEST_LEASE: Duration = Duration::from_secs(365 * 24 * 3600);

/// Named locks in a [`Keyspace`] or, with the feature `redis`, behind a `RedisLink`.
///
/// Whoever uses the same name in the same store competes for the same lock. A lock is not
/// reentrant. It is held for a lease, which a watchdog renews while the guard lives. A holder that
/// stalls can still lose it, so pass the [fencing token](LockGuard::token) to what it protects.
///
/// ```
/// use larder::Keyspace;
/// use larder::cache::Locks;
/// use std::time::Duration;
///
/// let locks = Locks::new(&Keyspace::new());
/// let guard = locks.lock("report", Duration::from_secs(5))?.expect("it is free");
/// assert!(locks.try_lock("report")?.is_none());
/// drop(guard);
/// assert!(locks.try_lock("report")?.is_some());
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Clone)]
pub struct Locks {
    store: Arc<dyn Store>,
    settings: Settings,
    counters: Arc<Counters>,
}

#[derive(Debug, Clone, Copy)]
struct Settings {
    /// Whole milliseconds.
    lease: Duration,
    has_watchdog: bool,
}

type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// Where locks are kept.
trait Store: Send + Sync {
    /// Waits for the lock. Dropping the future leaves it free.
    fn acquire(
        &self,
        holder: Arc<Holder>,
        timeout: Option<Duration>,
        caller: Caller,
    ) -> Pending<'_, Option<Box<dyn HeldLock>>>;
}

/// A lock that was taken. It tells its [`Holder`] when it is lost, and dropping it releases it.
trait HeldLock: Send + Sync {
    fn token(&self) -> u64;
    fn is_valid(&self) -> bool;
    /// Whether the lock was still this owner's.
    fn renew(&self, caller: Caller) -> Pending<'_, bool>;
    /// Whether the lock was still this owner's.
    fn release(&mut self, caller: Caller) -> Pending<'_, bool>;
}

impl Locks {
    /// Locks in `store`, with a lease of 30 seconds and a watchdog.
    pub fn new(store: impl Into<LockStore>) -> Self {
        Self::builder(store)
            .build()
            .expect("the defaults are valid")
    }

    /// Starts to describe locks with another lease, or without a watchdog.
    pub fn builder(store: impl Into<LockStore>) -> LocksBuilder {
        LocksBuilder {
            store: store.into(),
            label: "default".into(),
            settings: Settings {
                lease: Duration::from_secs(30),
                has_watchdog: true,
            },
        }
    }

    /// Takes the lock if it is free.
    pub fn try_lock(&self, name: impl ToBytes) -> Result<Option<LockGuard>> {
        self.lock(name, Duration::ZERO)
    }

    /// Waits for the lock, and gives `None` once `timeout` has passed. A timeout of `None` never does.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] if a keyspace has no room, and [`Error::Redis`] as soon as Redis
    /// refuses or cannot be reached.
    pub fn lock(
        &self,
        name: impl ToBytes,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<LockGuard>> {
        block_on(self.acquire(self.holder(name), timeout.into(), Caller::Thread))
    }

    /// [`try_lock`](Self::try_lock) for a task, on any runtime.
    pub fn try_lock_async(
        &self,
        name: impl ToBytes,
    ) -> impl Future<Output = Result<Option<LockGuard>>> + Send {
        self.lock_async(name, Duration::ZERO)
    }

    /// [`lock`](Self::lock) for a task, on any runtime. Dropping the future leaves the lock free.
    ///
    /// ```
    /// # use larder::cache::Locks;
    /// async fn rebuild(locks: &Locks) -> larder::Result<()> {
    ///     let _guard = locks.lock_async("index", None).await?;
    ///     Ok(())
    /// }
    /// ```
    pub fn lock_async(
        &self,
        name: impl ToBytes,
        timeout: impl Into<Option<Duration>>,
    ) -> impl Future<Output = Result<Option<LockGuard>>> + Send {
        self.acquire(self.holder(name), timeout.into(), Caller::Task)
    }

    /// The counters of this value and its clones.
    ///
    /// ```
    /// # let locks = larder::cache::Locks::new(&larder::Keyspace::new());
    /// drop(locks.try_lock("report")?);
    /// assert_eq!((locks.stats().acquired, locks.stats().released), (1, 1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn stats(&self) -> LockStats {
        self.counters.read()
    }

    fn holder(&self, name: impl ToBytes) -> Arc<Holder> {
        // The braces keep a lock and its counter in one slot of a cluster, whatever the name is.
        let key = [b"larder:{lock:", name.to_bytes().as_ref(), b"}"].concat();
        let owner = format!("{:032x}", random_id());
        Arc::new(Holder::new(
            key,
            owner,
            self.settings,
            self.counters.clone(),
        ))
    }

    async fn acquire(
        &self,
        holder: Arc<Holder>,
        timeout: Option<Duration>,
        caller: Caller,
    ) -> Result<Option<LockGuard>> {
        let outcome = self.store.acquire(holder.clone(), timeout, caller).await;
        holder.count(match outcome {
            Ok(Some(_)) => Event::Acquired,
            Ok(None) => Event::Busy,
            Err(_) => Event::Failed,
        });
        Ok(outcome?.map(|lock| LockGuard::new(holder, lock)))
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks")
            .field("label", &self.counters.label)
            .field("settings", &self.settings)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}

/// The settings of [`Locks`].
///
/// ```
/// # use larder::{Keyspace, cache::Locks};
/// # use std::time::Duration;
/// let locks = Locks::builder(&Keyspace::new()).lease(Duration::from_secs(5)).build()?;
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct LocksBuilder {
    store: LockStore,
    label: String,
    settings: Settings,
}

impl LocksBuilder {
    /// How long a lock outlives its last renewal, and so a holder that has died. It is rounded
    /// down to milliseconds. The default is 30 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = Duration::new(lease.as_secs(), lease.subsec_millis() * 1_000_000);
        self
    }

    /// Whether a lease is renewed each time that a third of it has passed, as it is by default.
    pub fn watchdog(mut self, is_on: bool) -> Self {
        self.settings.has_watchdog = is_on;
        self
    }

    /// What the `metrics` and `tracing` features call these locks. It is no part of their names.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    /// Makes the locks.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] for a lease over a year, or under 300 ms (1 ms with no watchdog).
    pub fn build(self) -> Result<Locks> {
        let shortest = match self.settings.has_watchdog {
            true => SHORTEST_RENEWED_LEASE,
            false => Duration::from_millis(1),
        };
        if !(shortest..=LONGEST_LEASE).contains(&self.settings.lease) {
            let rule = "a lease must be from 300 ms (1 ms with no watchdog) to a year";
            return Err(Error::InvalidSetting(rule.into()));
        }
        Ok(Locks {
            store: self.store.0,
            settings: self.settings,
            counters: Arc::new(Counters::new(self.label)),
        })
    }
}

/// Where [`Locks`] are kept. A `&Keyspace` converts into this, and with the feature `redis` so does
/// a `&RedisLink`.
#[derive(Clone)]
pub struct LockStore(Arc<dyn Store>);

impl From<&Keyspace> for LockStore {
    fn from(db: &Keyspace) -> Self {
        Self(Arc::new(db.clone()))
    }
}

#[cfg(feature = "redis")]
impl From<&crate::redis_link::RedisLink> for LockStore {
    fn from(link: &crate::redis_link::RedisLink) -> Self {
        Self(Arc::new(remote::Remote::new(link.clone())))
    }
}

impl fmt::Debug for LockStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockStore").finish_non_exhaustive()
    }
}
