//! Describing a cache before it exists.

use std::any::Any;
use std::fmt::{self, Display};
use std::time::Duration;

use twox_hash::XxHash3_64;

use super::levels::link::Link;
use super::levels::local::{MAX_PARTS, millis};
use super::protection::breaker::Breaker;
use super::protection::limiter::Limiter;
use super::registry::Open;
use super::rules::{Fallback, LONGEST_TTL, Refresher, Rules, Times};
use super::{Cache, Codec, KeyFilter, SecondLevel};
use crate::sync::{Arc, Mutex};
use crate::{Bytes, Error, Keyspace, Result};

pub(super) const SHORTEST_TTL: Duration = Duration::from_millis(1);
const LONGEST_GRACE: Duration = Duration::from_secs(49 * 24 * 60 * 60);

/// The settings of a new [`Cache`].
///
/// ```
/// use larder::prelude::*;
/// use std::time::Duration;
///
/// let prices: Cache<u32> = Cache::builder(&Keyspace::cache(64 << 20), "price")
///     .ttl(Duration::from_secs(60))
///     .refresh_ahead(Duration::from_secs(10))
///     .max_concurrent_loads(32)
///     .circuit_breaker(5, Duration::from_secs(2))
///     .serve_stale(Duration::from_secs(3600))
///     .build()?;
/// # Ok::<(), larder::Error>(())
/// ```
#[must_use]
pub struct CacheBuilder<T> {
    db: Keyspace,
    name: Box<str>,
    codec: Box<dyn Codec<T>>,
    version: u32,
    times: Times,
    filter: Option<KeyFilter>,
    max_loads: Option<usize>,
    breaker: Option<(u32, Duration)>,
    refresher: Option<Refresher<T>>,
    fallback: Option<Fallback<T>>,
    second_level: Option<Box<dyn SecondLevel>>,
    is_own_second_level: bool,
    max_queued: usize,
}

impl<T: 'static> CacheBuilder<T> {
    pub(super) fn new(db: &Keyspace, name: &str, codec: impl Codec<T>) -> Self {
        Self {
            db: db.clone(),
            name: name.into(),
            codec: Box::new(codec),
            version: 0,
            times: Times {
                ttl: Duration::from_secs(300),
                jitter: 0.1,
                absent_ttl: Duration::from_secs(10),
                refresh_ahead: Duration::ZERO,
                stale_for: Duration::ZERO,
                wait_timeout: Duration::from_secs(30),
                second_delete: None,
                lease_ttl: Duration::from_secs(60),
                offline_ttl: Duration::from_secs(1),
            },
            filter: None,
            max_loads: None,
            breaker: None,
            refresher: None,
            fallback: None,
            second_level: None,
            is_own_second_level: false,
            max_queued: 10_000,
        }
    }

    /// Encodes values with `codec` instead of [`MessagePack`](super::MessagePack).
    pub fn codec(mut self, codec: impl Codec<T>) -> Self {
        self.codec = Box::new(codec);
        self
    }

    /// Makes values of any other version misses. Change it when values come to mean something else.
    pub fn version(mut self, version: u32) -> Self {
        self.version = version;
        self
    }

    /// The longest that a value is fresh: 5 minutes by default, and for ever with `Duration::MAX`.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.times.ttl = ttl;
        self
    }

    /// Shortens each time to live by a random share of it, up to this: from 0 to 1, 0.1 by default.
    pub fn jitter(mut self, share: f64) -> Self {
        self.times.jitter = share;
        self
    }

    /// How long it is remembered that the source has no such key: 10 seconds by default, and never
    /// longer than [`ttl`](Self::ttl). Zero remembers nothing.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.times.absent_ttl = ttl;
        self
    }

    /// Answers `None`, without a load, for a missing key that is not in `filter`.
    ///
    /// This cache adds each key that it inserts, invalidates or updates. Keys that others create
    /// in the source are yours to add.
    pub fn key_filter(mut self, filter: KeyFilter) -> Self {
        self.filter = Some(filter);
        self
    }

    /// Loads a value again if it is read this close to its expiry.
    ///
    /// The first such caller runs its loader, unless there is a [`refresher`](Self::refresher).
    /// All others get the old value at once, and so does the first if its load fails.
    pub fn refresh_ahead(mut self, window: Duration) -> Self {
        self.times.refresh_ahead = window;
        self
    }

    /// Refreshes with this loader, on up to four threads of the cache, so that no caller waits.
    ///
    /// It needs [`refresh_ahead`](Self::refresh_ahead). Dropping the cache waits for a refresh that
    /// is running.
    pub fn refresher<E: Display>(
        mut self,
        loader: impl Fn(&Bytes) -> Result<Option<T>, E> + Send + Sync + 'static,
    ) -> Self {
        self.refresher = Some(Box::new(move |key| {
            loader(key).map_err(|it| it.to_string())
        }));
        self
    }

    /// How long a call may wait for the loads of others: 30 seconds by default. It does not limit
    /// the call's own loader, which should have a timeout of its own.
    pub fn wait_timeout(mut self, timeout: Duration) -> Self {
        self.times.wait_timeout = timeout;
        self
    }

    /// Makes further loads wait their turn while this many run. By default there is no bound.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.max_loads = Some(loads);
        self
    }

    /// After `failures` failed loads in a row, refuses loads with [`Error::CircuitOpen`], but for
    /// one after each `pause`. The first of those to succeed closes the circuit.
    pub fn circuit_breaker(mut self, failures: u32, pause: Duration) -> Self {
        self.breaker = Some((failures, pause));
        self
    }

    /// Keeps values this long past their expiry, up to 49 days, for [`Cache::get_or_stale`] to
    /// serve while the source is down. No other method serves them.
    pub fn serve_stale(mut self, grace: Duration) -> Self {
        self.times.stale_for = grace;
        self
    }

    /// What [`Cache::get_or_stale`] serves for a key while the source is down and there is no stale
    /// value. It is never stored. With `None`, the call fails.
    pub fn fallback(
        mut self,
        fallback: impl Fn(&Bytes) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.fallback = Some(Box::new(fallback));
        self
    }

    /// Makes [`Cache::update`] invalidate again after `delay`, which should exceed the lag of the
    /// replicas that loaders read. If the cache is dropped first, that happens at once.
    pub fn second_delete(mut self, delay: Duration) -> Self {
        self.times.second_delete = Some(delay);
        self
    }

    /// Shares values and invalidations through `level`. The keyspace then holds only copies.
    pub fn second_level(mut self, level: impl SecondLevel) -> Self {
        let is_own = |other: &Keyspace| {
            Arc::ptr_eq(other.engine(), self.db.engine()) && other.database() == self.db.database()
        };
        self.is_own_second_level = (&level as &dyn Any).downcast_ref().is_some_and(is_own);
        self.second_level = Some(Box::new(level));
        self
    }

    /// How long a load may take and still be stored in the second level: a minute by default.
    pub fn lease_ttl(mut self, ttl: Duration) -> Self {
        self.times.lease_ttl = ttl;
        self
    }

    /// How long a value is fresh if the second level is offline, so that others' writes go
    /// unnoticed: a second by default. With zero, every such read loads.
    pub fn offline_ttl(mut self, ttl: Duration) -> Self {
        self.times.offline_ttl = ttl;
        self
    }

    /// How many undelivered invalidations are queued for each part of the second level: 10,000 by
    /// default. Beyond that, all the cache's keys in the part are invalidated when it is back.
    pub fn max_queued_invalidations(mut self, keys: usize) -> Self {
        self.max_queued = keys;
        self
    }

    /// Creates the cache, or another handle to the one that the keyspace has open under this name.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`], which names the setting.
    pub fn build(self) -> Result<Cache<T>> {
        if let Some(flaw) = self.flaw() {
            return Err(Error::InvalidSetting(flaw.into()));
        }
        let link = (self.second_level).map(|level| Link::new(level, self.max_queued));
        let open = Open::named(self.db, &self.name, link)?;
        let format = format!("{} {}", self.version, self.codec.format());
        let rules = Rules {
            levels: open.levels.clone(),
            codec: self.codec,
            format: XxHash3_64::oneshot(format.as_bytes()),
            times: self.times,
            refresh_ahead: millis(self.times.refresh_ahead),
            filter: self.filter,
            limiter: self.max_loads.map(Limiter::new),
            breaker: (self.breaker).map(|(failures, pause)| Breaker::new(failures, pause)),
            refresher: self.refresher,
            refreshing: Mutex::default(),
            fallback: self.fallback,
        };
        Ok(Cache {
            rules: Arc::new(rules),
            open,
        })
    }

    fn flaw(&self) -> Option<&'static str> {
        let times = &self.times;
        let refreshes = !times.refresh_ahead.is_zero();
        let shortest = times.ttl.as_secs_f64() * (1.0 - times.jitter);
        let parts = self.second_level.as_ref().map_or(1, |level| level.parts());
        #[rustfmt::skip]
        let rules = [
            (times.ttl >= SHORTEST_TTL, "`ttl` must be at least a millisecond"),
            ((0.0..=1.0).contains(&times.jitter), "`jitter` must be from 0 to 1"),
            (!refreshes || times.refresh_ahead.as_secs_f64() < shortest, "`refresh_ahead` must be less than `ttl` minus its jitter"),
            (refreshes || self.refresher.is_none(), "a `refresher` needs `refresh_ahead`"),
            (times.stale_for <= LONGEST_GRACE, "`serve_stale` is limited to 49 days"),
            (self.max_loads != Some(0), "`max_concurrent_loads` must be at least 1"),
            (!matches!(self.breaker, Some((0, _))), "`circuit_breaker` needs at least 1 failure"),
            ((SHORTEST_TTL..=LONGEST_TTL).contains(&times.lease_ttl), "`lease_ttl` must be from 1 to 2^46 milliseconds"),
            ((1..=MAX_PARTS).contains(&parts), "a second level must have from 1 to 65,536 parts"),
            (!self.is_own_second_level, "the second level must be another keyspace or database"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|it| it.1)
    }
}

impl<T> fmt::Debug for CacheBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("name", &self.name)
            .field("times", &self.times)
            .finish_non_exhaustive()
    }
}
