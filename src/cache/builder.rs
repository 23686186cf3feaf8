//! Describing a cache before it exists.

use std::any::Any;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::time::Duration;

use twox_hash::XxHash3_64;

use super::handle::{Fallback, Inner, TtlFrom};
use super::protection::breaker::Breaker;
use super::protection::limiter::Limiter;
use super::refresh::{RefreshTask, Refresher};
use super::second_level::{Link, MAX_PARTS};
use super::settings::{LONGEST_GRACE, Settings};
use super::shared::{Layout, OpenCache, prefix_of};
use super::store::millis;
use super::tags::{Tags, TagsOf, tag_id};
use super::values::{LiveFunctions, Values, Weigher};
use super::{AnyKey, Cache, Codec, KeyFilter, KeyType, MessagePack, SecondLevel, ToKey};
use crate::engine::{NamespaceOptions, Removal, RemovalCause, Resource};
use crate::sync::{Arc, Caller, Mutex};
use crate::{Error, Keyspace, Result};

/// A tag's version outlasts the entries that have it by far, since they all end with it.
const TAG_TTL_FACTOR: u32 = 100;
const SHORTEST_TAG_TTL: Duration = Duration::from_secs(24 * 60 * 60);
/// A cache with a limit of its own keeps the versions of this many tags, or of four for each entry.
const FEWEST_TAGS: usize = 1 << 16;

type Listener<T> = Box<dyn Fn(&[u8], T, RemovalCause) + Send + Sync>;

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
pub struct CacheBuilder<T, K = AnyKey> {
    plan: Plan<T>,
    key_type: PhantomData<fn(K) -> K>,
}

/// A builder without its key type. Each callback here takes a key's bytes.
struct Plan<T> {
    db: Keyspace,
    name: Box<str>,
    settings: Settings,
    codec: Option<Box<dyn Codec<T>>>,
    live: Option<LiveFunctions<T>>,
    weigher: Option<Weigher<T>>,
    ttl_from: Option<TtlFrom<T>>,
    tags: Option<TagsOf>,
    listener: Option<Listener<T>>,
    filter: Option<KeyFilter>,
    refresher: Option<Refresher<T>>,
    fallback: Option<Fallback<T>>,
    second_level: Option<Arc<dyn SecondLevel>>,
    is_own_second_level: bool,
}

impl<T: 'static> CacheBuilder<T> {
    pub(super) fn new(db: &Keyspace, name: &str, live: Option<LiveFunctions<T>>) -> Self {
        let plan = Plan {
            db: db.clone(),
            name: name.into(),
            settings: Settings::default(),
            codec: None,
            live,
            weigher: None,
            ttl_from: None,
            tags: None,
            listener: None,
            filter: None,
            refresher: None,
            fallback: None,
            second_level: None,
            is_own_second_level: false,
        };
        let key_type = PhantomData;
        Self { plan, key_type }
    }

    /// Makes the cache take only keys of the type `K`. The callbacks that are set after this are
    /// given a `K`, and not [`Bytes`](crate::Bytes).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// #[derive(Hash, serde::Serialize, serde::Deserialize)]
    /// struct UserId(u64);
    ///
    /// let names = Cache::builder(&Keyspace::new(), "name").key_type::<UserId>().build()?;
    /// names.insert(UserId(42), &"Ann".to_owned())?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn key_type<K: KeyType>(self) -> CacheBuilder<T, K> {
        let (plan, key_type) = (self.plan, PhantomData);
        CacheBuilder { plan, key_type }
    }
}

impl<T: 'static, K: KeyType> CacheBuilder<T, K> {
    /// Encodes values with `codec` instead of [`MessagePack`]. A [live](Cache::live) cache uses it
    /// only for its second level.
    pub fn codec(mut self, codec: impl Codec<T>) -> Self {
        self.plan.codec = Some(Box::new(codec));
        self
    }

    /// Holds at most this many entries, and evicts only its own to make room.
    pub fn max_entries(mut self, entries: usize) -> Self {
        self.plan.settings.max_entries = Some(entries);
        self
    }

    /// Holds at most this weight, and evicts only its own entries to make room. An encoded entry
    /// weighs its bytes, and a live one what the [`weigher`](Self::weigher) says.
    pub fn max_weight(mut self, weight: usize) -> Self {
        self.plan.settings.max_weight = Some(weight);
        self
    }

    /// Weighs each live value as it is stored: in bytes, unless the cache has a limit of its own.
    /// Without this, and for an absence, the weight is 1.
    pub fn weigher(mut self, weigher: impl Fn(&T) -> usize + Send + Sync + 'static) -> Self {
        self.plan.weigher = Some(Box::new(weigher));
        self
    }

    /// Calls `listener` with each value that leaves the keyspace, and why.
    ///
    /// It runs under no lock, on the thread that caused the removal or on the keyspace's own, so it
    /// may use the cache and should be quick. A panic in it is left to the panic hook.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let sessions = Cache::live(&Keyspace::new(), "session")
    ///     .key_type::<u64>()
    ///     .on_removal(|id, user: String, cause| println!("session {id} of {user}: {cause:?}"))
    ///     .build()?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "eviction_listener")]
    pub fn on_removal(
        mut self,
        listener: impl Fn(K::Owned, T, RemovalCause) + Send + Sync + 'static,
    ) -> Self {
        self.plan.listener = Some(Box::new(move |key, value, cause| {
            if let Ok(key) = K::decode(key) {
                listener(key, value, cause);
            }
        }));
        self
    }

    /// Gives each key the tags by which [`Cache::invalidate_tag`] reaches it. A tag is anything
    /// that can be a key.
    ///
    /// They come from the key alone, so that they are known before its load, and for an absence.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let prices = Cache::live(&Keyspace::new(), "price")
    ///     .key_type::<(String, u64)>()
    ///     .tags(|(tenant, _product)| [tenant])
    ///     .build()?;
    /// prices.insert(("acme".to_owned(), 7), &350)?;
    /// prices.invalidate_tag("acme")?;
    /// assert_eq!(prices.get(("acme".to_owned(), 7))?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn tags<I>(mut self, tags: impl Fn(K::Owned) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item: ToKey<AnyKey>>,
    {
        self.plan.tags = Some(Box::new(move |key| {
            let tags = tags(K::decode(key)?).into_iter();
            tags.map(|tag| Ok(tag_id(tag.to_key()?.as_ref()))).collect()
        }));
        self
    }

    /// Makes values of any other version misses. Change it when values come to mean something else.
    pub fn version(mut self, version: u32) -> Self {
        self.plan.settings.version = version;
        self
    }

    /// The longest that a value is fresh: 5 minutes by default, and for ever with `Duration::MAX`.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.plan.settings.ttl = ttl;
        self
    }

    /// Takes each value's time to live from the value, in place of [`ttl`](Self::ttl) and without
    /// jitter. A value with less than a millisecond is served to its callers and not stored.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # #[derive(Clone)]
    /// # struct Token { expires_in: u64 }
    /// let tokens = Cache::live(&Keyspace::new(), "token")
    ///     .ttl_from(|token: &Token| Duration::from_secs(token.expires_in))
    ///     .build()?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "expire_after")]
    pub fn ttl_from(mut self, ttl: impl Fn(&T) -> Duration + Send + Sync + 'static) -> Self {
        self.plan.ttl_from = Some(Box::new(ttl));
        self
    }

    /// Removes a live value that has not been read or written for this long. Its time to live
    /// still applies.
    pub fn time_to_idle(mut self, idle: Duration) -> Self {
        self.plan.settings.time_to_idle = Some(idle);
        self
    }

    /// Shortens the cache's time to live for each key by a random share of it, up to this: from 0 to 1, 0.1 by default.
    pub fn jitter(mut self, share: f64) -> Self {
        self.plan.settings.jitter = share;
        self
    }

    /// How long it is remembered that the source has no such key: 10 seconds by default, and never
    /// longer than [`ttl`](Self::ttl). Zero remembers nothing.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.plan.settings.absent_ttl = ttl;
        self
    }

    /// Answers `None`, without a load, for a missing key that is not in `filter`.
    ///
    /// This cache adds each key that it inserts, invalidates or updates. Keys that others create
    /// in the source are yours to add.
    pub fn key_filter(mut self, filter: KeyFilter) -> Self {
        self.plan.filter = Some(filter);
        self
    }

    /// Loads a value again if it is read this close to its expiry.
    ///
    /// The first such caller runs its loader, unless there is a [`refresher`](Self::refresher).
    /// All others get the old value at once, and so does the first if its load fails. A key whose
    /// refresh has failed is left alone for a time, which doubles with each failure.
    pub fn refresh_ahead(mut self, window: Duration) -> Self {
        self.plan.settings.refresh_ahead = window;
        self
    }

    /// Refreshes with this loader, on threads of the keyspace, so that no caller waits.
    ///
    /// It needs [`refresh_ahead`](Self::refresh_ahead) or a [`soft_timeout`](Self::soft_timeout).
    pub fn refresher<E: Display>(
        mut self,
        loader: impl Fn(&K::Owned) -> Result<Option<T>, E> + Send + Sync + 'static,
    ) -> Self {
        let load = Arc::new(move |key: &[u8]| {
            let key = K::decode(key).map_err(|it| it.to_string())?;
            loader(&key).map_err(|it| it.to_string())
        });
        self.plan.refresher = Some(Box::new(move |refresh| {
            let load = load.clone();
            refresh.on_thread(move |key| load(key));
        }));
        self
    }

    /// Like [`refresher`](Self::refresher), for an async loader. `spawn` runs each refresh on your
    /// runtime, and is called by whichever thread or task finds that one is needed.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # async fn select_name(id: u64) -> std::io::Result<Option<String>> { Ok(None) }
    /// let names = Cache::live(&Keyspace::new(), "name")
    ///     .key_type::<u64>()
    ///     .refresh_ahead(Duration::from_secs(60))
    ///     .async_refresher(tokio::spawn, select_name)
    ///     .build()?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn async_refresher<E: Display, F, R>(
        mut self,
        spawn: impl Fn(RefreshTask) -> R + Send + Sync + 'static,
        loader: impl Fn(K::Owned) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: Send,
        F: Future<Output = Result<Option<T>, E>> + Send + 'static,
    {
        let loader = Arc::new(loader);
        self.plan.refresher = Some(Box::new(move |refresh| {
            let loader = loader.clone();
            let load = move |key: &[u8]| {
                let load = K::decode(key).map(&*loader).map_err(|it| it.to_string());
                async { load?.await.map_err(|it| it.to_string()) }
            };
            spawn(Box::pin(refresh.run(Caller::Task, load)));
        }));
        self
    }

    /// How long [`Cache::get_or_stale`] waits for the source when it has a stale value to serve
    /// instead. With zero it serves that at once.
    ///
    /// The load is left to the [`refresher`](Self::refresher) or the
    /// [`async_refresher`](Self::async_refresher), so it goes on when its caller has gone. This
    /// needs one of them, and [`serve_stale`](Self::serve_stale).
    #[doc(alias = "stale_while_revalidate")]
    pub fn soft_timeout(mut self, timeout: Duration) -> Self {
        self.plan.settings.soft_timeout = Some(timeout);
        self
    }

    /// How long a call may wait for the loads of others: 30 seconds by default. A load that has
    /// taken longer is replaced by the next caller's.
    ///
    /// It does not limit the call's own loader, which should have a timeout of its own.
    pub fn wait_timeout(mut self, timeout: Duration) -> Self {
        self.plan.settings.wait_timeout = timeout;
        self
    }

    /// Makes further loads wait their turn while this many run. By default there is no bound.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.plan.settings.max_concurrent_loads = Some(loads);
        self
    }

    /// After `failures` failed loads in a row, refuses loads with [`Error::CircuitOpen`], but for
    /// one after each `pause`. The first of those to succeed closes the circuit.
    pub fn circuit_breaker(mut self, failures: u32, pause: Duration) -> Self {
        self.plan.settings.circuit_breaker = Some((failures, pause));
        self
    }

    /// Keeps values this long past their expiry, up to 49 days, for [`Cache::get_or_stale`] to
    /// serve while the source is down. No other method serves them.
    pub fn serve_stale(mut self, grace: Duration) -> Self {
        self.plan.settings.serve_stale = grace;
        self
    }

    /// What [`Cache::get_or_stale`] serves for a key while the source is down and there is no stale
    /// value. It is never stored. With `None`, the call fails.
    pub fn fallback(
        mut self,
        fallback: impl Fn(&K::Owned) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.plan.fallback = Some(Box::new(move |key| fallback(&K::decode(key).ok()?)));
        self
    }

    /// Makes [`Cache::update`] invalidate again after `delay`, which should exceed the lag of the
    /// replicas that loaders read. If the cache is dropped first, that happens at once.
    pub fn second_delete(mut self, delay: Duration) -> Self {
        self.plan.settings.second_delete = Some(delay);
        self
    }

    /// Shares values and invalidations through `level`. The keyspace then holds only copies.
    pub fn second_level(mut self, level: impl SecondLevel) -> Self {
        let is_own = |other: &Keyspace| {
            Arc::ptr_eq(other.engine(), self.plan.db.engine())
                && other.database() == self.plan.db.database()
        };
        self.plan.is_own_second_level = (&level as &dyn Any).downcast_ref().is_some_and(is_own);
        self.plan.second_level = Some(Arc::new(level));
        self
    }

    /// How long a load may take and still be stored in the second level: a minute by default.
    pub fn lease_ttl(mut self, ttl: Duration) -> Self {
        self.plan.settings.lease_ttl = ttl;
        self
    }

    /// How long a read waits for another process's load of its key before it loads too: 3 seconds
    /// by default, and no longer than [`wait_timeout`](Self::wait_timeout). With zero, it never waits.
    pub fn lease_wait(mut self, wait: Duration) -> Self {
        self.plan.settings.lease_wait = wait;
        self
    }

    /// How long a local copy is fresh before the second level is read again. By default it lasts
    /// as long as the shared value.
    pub fn local_ttl(mut self, ttl: Duration) -> Self {
        self.plan.settings.local_ttl = Some(ttl);
        self
    }

    /// How long all reads go on serving local copies after the link to the second level is lost,
    /// although others' writes go unnoticed. It keeps an outage of that length from reaching the
    /// source. By default it is zero, and only [`Cache::get_or_stale`] serves those copies.
    pub fn offline_trust(mut self, time: Duration) -> Self {
        self.plan.settings.offline_trust = time;
        self
    }

    /// How long a value is fresh if it is loaded while the second level is offline, so that others'
    /// writes go unnoticed: a second by default, or what is left of
    /// [`offline_trust`](Self::offline_trust) if that is more.
    pub fn offline_ttl(mut self, ttl: Duration) -> Self {
        self.plan.settings.offline_ttl = ttl;
        self
    }

    /// How many undelivered invalidations are queued for each part of the second level: 10,000 by
    /// default. Beyond that, all the cache's keys in the part are invalidated when it is back.
    ///
    /// As many recent ones are remembered, to be repeated if the part restarts or fails over.
    pub fn max_queued_invalidations(mut self, keys: usize) -> Self {
        self.plan.settings.max_queued_invalidations = keys;
        self
    }

    /// Creates the cache, or another handle to the one that the keyspace has open under this name.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`], which names the setting.
    pub fn build(self) -> Result<Cache<T, K>> {
        let (inner, open) = self.plan.build()?;
        Ok(Cache {
            inner: Arc::new(inner),
            open,
            key_type: PhantomData,
        })
    }
}

impl<T: 'static> Plan<T> {
    fn build(mut self) -> Result<(Inner<T>, Arc<OpenCache>)> {
        if let Some(flaw) = self.flaw() {
            return Err(Error::InvalidSetting(flaw.into()));
        }
        let (settings, is_tagged) = (self.settings.clone(), self.tags.is_some());
        let tag_versions = is_tagged.then(|| self.tag_versions());
        let codec = self
            .codec
            .as_ref()
            .map(|it| it.format())
            .unwrap_or_default();
        let tagged = if is_tagged { "tagged " } else { "" };
        let format = format!("{tagged}{} {codec}", settings.version);
        let values = Arc::new(Values {
            codec: self.codec,
            format: XxHash3_64::oneshot(format.as_bytes()),
            live: self.live,
            weigher: self.weigher,
            is_tagged,
        });
        let listener = self.listener.take().map(|listener| {
            let values = values.clone();
            let prefix = (values.live.as_ref()).map_or(prefix_of(&self.name).len(), |_| 0);
            Box::new(move |removal: &Removal| {
                if let Some(value) = values.of_entry(removal.entry()) {
                    listener(&removal.key()[prefix..], value, removal.cause());
                }
            }) as _
        });
        let link = |level| Link::new(Box::new(level), settings.clone());
        let layout = Layout {
            live: values.live.is_some().then(|| values.clone() as _),
            options: NamespaceOptions {
                max_entries: settings.max_entries,
                max_weight: settings.max_weight,
                listener,
            },
            time_to_idle: settings.time_to_idle.map(millis),
            is_tagged,
            link: self.second_level.map(link),
        };
        let open = OpenCache::named(self.db, &self.name, layout)?;
        let versions = tag_versions.map(CacheBuilder::build).transpose()?;
        let inner = Inner {
            shared: open.shared.clone(),
            values,
            refresh_ahead: millis(settings.refresh_ahead),
            wait_timeout: millis(settings.wait_timeout).max(1),
            ttl_from: self.ttl_from,
            tags: (self.tags.zip(versions)).map(|(of_key, versions)| Tags { of_key, versions }),
            filter: self.filter,
            limiter: settings.max_concurrent_loads.map(Limiter::new),
            breaker: (settings.circuit_breaker).map(|(count, pause)| Breaker::new(count, pause)),
            refresher: self.refresher,
            refreshes: Mutex::default(),
            fallback: self.fallback,
            settings,
        };
        Ok((inner, open))
    }

    /// The cache of this one's tags' versions. It is as live, as durable and as shared as this one.
    fn tag_versions(&self) -> CacheBuilder<u64> {
        let (own, name) = (&self.settings, format!("{}#tag-versions", self.name));
        let live = self.live.as_ref().map(|_| LiveFunctions::new());
        let mut versions = CacheBuilder::new(&self.db, &name, live).codec(MessagePack);
        if self.live.is_some() {
            versions = versions.weigher(|_| size_of::<[u64; 5]>());
        }
        let lifetime = own.ttl.saturating_add(own.serve_stale);
        let most = own.max_entries.unwrap_or(0).saturating_mul(4);
        versions.plan.second_level = self.second_level.clone();
        versions.plan.settings = Settings {
            version: 0,
            max_entries: (own.max_entries.or(own.max_weight)).map(|_| most.max(FEWEST_TAGS)),
            max_weight: None,
            ttl: lifetime
                .saturating_mul(TAG_TTL_FACTOR)
                .max(SHORTEST_TAG_TTL),
            time_to_idle: None,
            refresh_ahead: Duration::ZERO,
            // A stale copy is of use only while the versions of its tags are known.
            serve_stale: (self.second_level.as_ref())
                .map_or(Duration::ZERO, |_| lifetime.min(LONGEST_GRACE)),
            soft_timeout: None,
            max_concurrent_loads: None,
            circuit_breaker: None,
            ..own.clone()
        };
        versions
    }

    fn flaw(&self) -> Option<&'static str> {
        let settings = &self.settings;
        let (is_live, is_weighed) = (self.live.is_some(), self.weigher.is_some());
        let has_own_limit = settings.max_entries.or(settings.max_weight).is_some();
        let has_byte_limit = self.db.engine().limit(Resource::Bytes).is_some();
        let refreshes = !settings.refresh_ahead.is_zero() || settings.soft_timeout.is_some();
        let parts = self.second_level.as_ref().map_or(1, |level| level.parts());
        #[rustfmt::skip]
        let rules = [
            (!is_live || is_weighed || has_own_limit || !has_byte_limit, "under a keyspace's limit in bytes, live values need a `weigher` or `max_entries`"),
            (!is_live || is_weighed || settings.max_weight.is_none(), "`max_weight` needs a `weigher`"),
            (is_live || !is_weighed, "a `weigher` is for `Cache::live`: an encoded entry weighs its bytes"),
            (is_live || settings.time_to_idle.is_none(), "`time_to_idle` is for `Cache::live`"),
            (refreshes || self.refresher.is_none(), "a `refresher` needs `refresh_ahead` or `soft_timeout`"),
            (settings.soft_timeout.is_none() || self.refresher.is_some(), "`soft_timeout` needs a `refresher` or an `async_refresher`"),
            (self.second_level.is_none() || self.codec.is_some(), "a second level needs a `codec`"),
            ((1..=MAX_PARTS).contains(&parts), "a second level must have from 1 to 65,536 parts"),
            (!self.is_own_second_level, "the second level must be another keyspace or database"),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds).map(|it| it.1);
        settings.flaw().or(broken)
    }
}

impl<T, K> fmt::Debug for CacheBuilder<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("name", &self.plan.name)
            .field("settings", &self.plan.settings)
            .finish_non_exhaustive()
    }
}
