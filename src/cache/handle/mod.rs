//! The handle that users hold. A method and its async form call the same function.

mod batches;
mod reads;
mod writes;

use std::marker::PhantomData;
use std::time::Duration;
use std::{fmt, vec};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protection::{breaker::Breaker, limiter::Limiter};
use super::refresh::{Refresher, Refreshes};
use super::second_level::Link;
use super::settings::Settings;
use super::shared::{OpenCache, Shared};
use super::tags::Tags;
use super::values::{Found, LiveFunctions, Values};
use super::{AnyKey, CacheBuilder, CacheStats, Codec, KeyFilter, KeyType, MessagePack};
use crate::engine::Millis;
use crate::sync::{Arc, Mutex};
use crate::{Keyspace, Result};

/// A read-through cache of `T`, with keys of the type `K` or of [any ordinary type](super::ToKey).
///
/// A key is loaded once however many threads and tasks ask for it, and a load never overwrites an
/// invalidation or an insert that came after it began. Clones are cheap and are the same cache.
///
/// ```
/// use larder::Cache;
///
/// let names: Cache<String> = Cache::new(10_000);
/// let name = names.get_or_load(42, || Ok::<_, std::io::Error>(Some("Ann".into())))?;
/// assert_eq!(name, names.get(42)?);
/// names.invalidate(42)?;
/// # Ok::<(), larder::Error>(())
/// ```
///
/// | made by | holds | for |
/// |---|---|---|
/// | [`new`](Self::new), [`keyed`](Self::keyed) | live values, which a hit clones | a whole cache in one line |
/// | [`live`](Self::live) | the same | settings, or a share of a [`Keyspace`]'s limit |
/// | [`builder`](Self::builder) | encoded values, which a hit decodes | compact entries that are saved and replicated with their keyspace |
///
/// The `_async` methods run on any runtime and never block it. Dropping one of their futures
/// strands nobody, and a write that has been polled is finished.
///
/// The [manual](crate::manual::caching) has the rest, and a table from moka's methods to these.
pub struct Cache<T, K = AnyKey> {
    pub(super) inner: Arc<Inner<T>>,
    pub(super) open: Arc<OpenCache>,
    pub(super) key_type: PhantomData<fn(K) -> K>,
}

pub(super) type TtlFrom<T> = Box<dyn Fn(&T) -> Duration + Send + Sync>;
pub(super) type Fallback<T> = Box<dyn Fn(&[u8]) -> Option<T> + Send + Sync>;

/// What one builder made, and the clones of its cache share.
pub(super) struct Inner<T> {
    pub(super) shared: Arc<Shared>,
    pub(super) values: Arc<Values<T>>,
    pub(super) settings: Settings,
    /// These two settings are kept ready for each hit and each miss.
    pub(super) refresh_ahead: Millis,
    pub(super) wait_timeout: Millis,
    pub(super) ttl_from: Option<TtlFrom<T>>,
    pub(super) tags: Option<Tags>,
    pub(super) filter: Option<KeyFilter>,
    pub(super) limiter: Option<Limiter>,
    pub(super) breaker: Option<Breaker>,
    pub(super) refresher: Option<Refresher<T>>,
    pub(super) refreshes: Mutex<Refreshes>,
    pub(super) fallback: Option<Fallback<T>>,
}

impl<T: 'static> Cache<T> {
    /// A cache of at most `max_entries` live values, which never expire. A hit clones its value, so
    /// put a large one in an `Arc`.
    ///
    /// ```
    /// let squares = larder::Cache::new(100);
    /// for number in 0..1000_u64 {
    ///     assert_eq!(squares.get_or_insert_with(number, || number * number), number * number);
    /// }
    /// assert_eq!(squares.len()?, 100);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn new(max_entries: usize) -> Self
    where
        T: Clone + Send + Sync,
    {
        Self::keyed(max_entries)
    }

    /// Starts to describe a cache of live values in `db`. It is under the keyspace's limit and
    /// policy, unless it is given a limit of its own. Commands, snapshots and replicas never see it.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::sync::Arc;
    /// let db = Keyspace::cache(64 << 20);
    /// let pages = Cache::live(&db, "page").weigher(|page: &Arc<str>| page.len()).build()?;
    /// pages.insert("/", &"<h1>Home</h1>".into())?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn live(db: &Keyspace, name: &str) -> CacheBuilder<T>
    where
        T: Clone + Send + Sync,
    {
        CacheBuilder::new(db, name, Some(LiveFunctions::new()))
    }

    /// Starts to describe a cache of encoded values, which are ordinary keys of `db`. Its name may
    /// be any text.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// let db = Keyspace::cache(64 << 20);
    /// let names: Cache<String> = Cache::builder(&db, "name").ttl(Duration::from_secs(60)).build()?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn builder(db: &Keyspace, name: &str) -> CacheBuilder<T>
    where
        T: Serialize + DeserializeOwned,
    {
        Self::builder_with(db, name, MessagePack)
    }

    /// Like [`builder`](Self::builder), for a type that needs a [`Codec`] of its own.
    pub fn builder_with(db: &Keyspace, name: &str, codec: impl Codec<T>) -> CacheBuilder<T> {
        CacheBuilder::new(db, name, None).codec(codec)
    }
}

impl<T: 'static, K: KeyType> Cache<T, K> {
    /// [`new`](Cache::new), for a cache that takes only keys of the type `K`.
    ///
    /// ```
    /// # use larder::Cache;
    /// #[derive(Hash, serde::Serialize, serde::Deserialize)]
    /// struct UserId(u64);
    ///
    /// let names: Cache<String, UserId> = Cache::keyed(10_000);
    /// names.insert(UserId(42), &"Ann".into())?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    ///
    /// Another kind of ID does not compile:
    ///
    /// ```compile_fail,E0277
    /// # #[derive(Hash, serde::Serialize, serde::Deserialize)]
    /// # struct UserId(u64);
    /// # let names: larder::Cache<String, UserId> = larder::Cache::keyed(10_000);
    /// names.get(42_u64);
    /// ```
    pub fn keyed(max_entries: usize) -> Self
    where
        T: Clone + Send + Sync,
    {
        // The keyspace lends the cache its clock and threads. It holds no keys, so it is kept small.
        let cache = Keyspace::builder().max_keys(1).build().and_then(|db| {
            let builder = Cache::live(&db, "").max_entries(max_entries);
            builder.ttl(Duration::MAX).key_type().build()
        });
        cache.expect("these settings are valid")
    }

    /// The name that it was built with, which is empty for one from [`new`](Cache::new).
    pub fn name(&self) -> &str {
        &self.inner.shared.counters.cache
    }

    /// The counters. O(threads that have used it).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// names.get(42)?;
    /// assert_eq!(names.stats().misses, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn stats(&self) -> CacheStats {
        let Shared { link, counters, .. } = &*self.inner.shared;
        CacheStats {
            queued: link.as_ref().map_or(0, Link::queued),
            parts_offline: link.as_ref().map_or(0, Link::parts_offline),
            circuit_open: self.inner.is_circuit_open(),
            ..counters.totals()
        }
    }

    /// The number of entries. It includes known absences and stale values, and those that have
    /// expired or lost a tag and are not freed yet.
    #[doc(alias = "entry_count")]
    pub fn len(&self) -> Result<usize> {
        self.inner.shared.remove_postponed()?;
        self.inner.shared.entries.len()
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> Result<bool> {
        self.len().map(|len| len == 0)
    }

    /// What those entries [weigh](CacheBuilder::max_weight) together.
    #[doc(alias = "weighted_size")]
    pub fn weight(&self) -> Result<usize> {
        self.inner.shared.remove_postponed()?;
        self.inner.shared.entries.weight()
    }

    /// The keys that have a value, fresh or stale, in no order: a list to
    /// [`warm_up`](Self::warm_up) the next process with. O(entries).
    ///
    /// ```
    /// # let names: larder::Cache<String> = larder::Cache::new(100);
    /// names.insert(42, &"Ann".into())?;
    /// assert_eq!(names.keys()?, ["42"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn keys(&self) -> Result<Vec<K::Owned>> {
        let mut keys = Vec::new();
        self.inner.for_each(|key, found| {
            if let Found::Fresh(_) | Found::Due(_) | Found::Stale(_) = found {
                keys.extend(K::decode(key));
            }
        })?;
        Ok(keys)
    }

    /// The fresh values with their keys, in no order. They are gathered before this returns, and
    /// that is no use of them. O(entries).
    ///
    /// ```
    /// let names: larder::Cache<String, u64> = larder::Cache::keyed(100);
    /// names.insert(42, &"Ann".into())?;
    /// assert_eq!(names.iter()?.next(), Some((42, "Ann".into())));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn iter(&self) -> Result<vec::IntoIter<(K::Owned, T)>> {
        let mut entries = Vec::new();
        let gather =
            |key: &[u8], it: Found<T>| entries.extend(K::decode(key).ok().zip(it.into_fresh()));
        self.inner.for_each(gather)?;
        Ok(entries.into_iter())
    }
}

impl<T, K> Clone for Cache<T, K> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            open: self.open.clone(),
            key_type: PhantomData,
        }
    }
}

impl<T: 'static, K: KeyType> fmt::Debug for Cache<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("name", &self.name())
            .field("stats", &self.stats())
            .finish()
    }
}
