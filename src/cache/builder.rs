//! Describing a cache before it exists.

use std::any::Any;
use std::fmt::{self, Display};
use std::time::Duration;

use twox_hash::XxHash3_64;

use super::handle::{Fallback, Inner, Refresher};
use super::protection::breaker::Breaker;
use super::protection::limiter::Limiter;
use super::second_level::{Link, MAX_PARTS};
use super::settings::Settings;
use super::shared::OpenCache;
use super::store::millis;
use super::{Cache, Codec, KeyFilter, SecondLevel};
use crate::sync::{Arc, Mutex};
use crate::{Bytes, Error, Keyspace, Result};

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
    settings: Settings,
    filter: Option<KeyFilter>,
    refresher: Option<Refresher<T>>,
    fallback: Option<Fallback<T>>,
    second_level: Option<Box<dyn SecondLevel>>,
    is_own_second_level: bool,
}

impl<T: 'static> CacheBuilder<T> {
    pub(super) fn new(db: &Keyspace, name: &str, codec: impl Codec<T>) -> Self {
        Self {
            db: db.clone(),
            name: name.into(),
            codec: Box::new(codec),
            settings: Settings::default(),
            filter: None,
            refresher: None,
            fallback: None,
            second_level: None,
            is_own_second_level: false,
        }
    }

    /// Encodes values with `codec` instead of [`MessagePack`](super::MessagePack).
    pub fn codec(mut self, codec: impl Codec<T>) -> Self {
        self.codec = Box::new(codec);
        self
    }

    /// Makes values of any other version misses. Change it when values come to mean something else.
    pub fn version(mut self, version: u32) -> Self {
        self.settings.version = version;
        self
    }

    /// The longest that a value is fresh: 5 minutes by default, and for ever with `Duration::MAX`.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.ttl = ttl;
        self
    }

    /// Shortens each time to live by a random share of it, up to this: from 0 to 1, 0.1 by default.
    pub fn jitter(mut self, share: f64) -> Self {
        self.settings.jitter = share;
        self
    }

    /// How long it is remembered that the source has no such key: 10 seconds by default, and never
    /// longer than [`ttl`](Self::ttl). Zero remembers nothing.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.settings.absent_ttl = ttl;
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
        self.settings.refresh_ahead = window;
        self
    }

    /// Refreshes with this loader, on threads of the keyspace, so that no caller waits.
    ///
    /// It needs [`refresh_ahead`](Self::refresh_ahead).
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
        self.settings.wait_timeout = timeout;
        self
    }

    /// Makes further loads wait their turn while this many run. By default there is no bound.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.settings.max_concurrent_loads = Some(loads);
        self
    }

    /// After `failures` failed loads in a row, refuses loads with [`Error::CircuitOpen`], but for
    /// one after each `pause`. The first of those to succeed closes the circuit.
    pub fn circuit_breaker(mut self, failures: u32, pause: Duration) -> Self {
        self.settings.circuit_breaker = Some((failures, pause));
        self
    }

    /// Keeps values this long past their expiry, up to 49 days, for [`Cache::get_or_stale`] to
    /// serve while the source is down. No other method serves them.
    pub fn serve_stale(mut self, grace: Duration) -> Self {
        self.settings.serve_stale = grace;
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
        self.settings.second_delete = Some(delay);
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
        self.settings.lease_ttl = ttl;
        self
    }

    /// How long a value is fresh if the second level is offline, so that others' writes go
    /// unnoticed: a second by default. With zero, every such read loads.
    pub fn offline_ttl(mut self, ttl: Duration) -> Self {
        self.settings.offline_ttl = ttl;
        self
    }

    /// How many undelivered invalidations are queued for each part of the second level: 10,000 by
    /// default. Beyond that, all the cache's keys in the part are invalidated when it is back.
    pub fn max_queued_invalidations(mut self, keys: usize) -> Self {
        self.settings.max_queued_invalidations = keys;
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
        let settings = self.settings;
        let link = (self.second_level).map(|it| Link::new(it, settings.max_queued_invalidations));
        let open = OpenCache::named(self.db, &self.name, link)?;
        let format = format!("{} {}", settings.version, self.codec.format());
        let inner = Arc::new(Inner {
            shared: open.shared.clone(),
            codec: self.codec,
            format: XxHash3_64::oneshot(format.as_bytes()),
            refresh_ahead: millis(settings.refresh_ahead),
            filter: self.filter,
            limiter: settings.max_concurrent_loads.map(Limiter::new),
            breaker: (settings.circuit_breaker).map(|(count, pause)| Breaker::new(count, pause)),
            refresher: self.refresher,
            refreshing: Mutex::default(),
            fallback: self.fallback,
            settings,
        });
        Ok(Cache { inner, open })
    }

    fn flaw(&self) -> Option<&'static str> {
        let refreshes = !self.settings.refresh_ahead.is_zero();
        let parts = self.second_level.as_ref().map_or(1, |level| level.parts());
        #[rustfmt::skip]
        let rules = [
            (refreshes || self.refresher.is_none(), "a `refresher` needs `refresh_ahead`"),
            ((1..=MAX_PARTS).contains(&parts), "a second level must have from 1 to 65,536 parts"),
            (!self.is_own_second_level, "the second level must be another keyspace or database"),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds).map(|it| it.1);
        self.settings.flaw().or(broken)
    }
}

impl<T> fmt::Debug for CacheBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("name", &self.name)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
