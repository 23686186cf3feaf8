//! The handle that users hold. A method and its async form call the same function.

mod batches;
mod reads;
mod writes;

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protection::{breaker::Breaker, limiter::Limiter};
use super::second_level::Link;
use super::settings::Settings;
use super::shared::{OpenCache, Shared};
use super::{CacheBuilder, CacheStats, Codec, KeyFilter, MessagePack};
use crate::engine::Millis;
use crate::sync::{Arc, Mutex};
use crate::{Bytes, Keyspace, Result};

/// A read-through cache of `T`, kept in a [`Keyspace`] and under that keyspace's memory limit.
///
/// A key is loaded once however many threads and tasks ask for it, and a load never overwrites an
/// invalidation or an insert that came after it began. Clones are cheap and are the same cache.
///
/// ```
/// use larder::prelude::*;
/// use std::time::Duration;
///
/// let db = Keyspace::cache(64 << 20);
/// let names: Cache<String> = Cache::builder(&db, "name").ttl(Duration::from_secs(300)).build()?;
/// let name = names.get_or_load(42, || Ok::<_, std::io::Error>(Some("Ann".into())))?;
/// assert_eq!(name, names.get(42)?);
/// names.invalidate(42)?;
/// # Ok::<(), larder::Error>(())
/// ```
///
/// Caches that are built with the same name on one database share their entries, loads,
/// invalidations, pins and counters, and the second level of the first. Their other settings are
/// their own.
///
/// The `_async` methods run on any runtime and never block it. Dropping one of their futures
/// strands nobody, and a write that has been polled is finished.
pub struct Cache<T> {
    pub(super) inner: Arc<Inner<T>>,
    pub(super) open: Arc<OpenCache>,
}

pub(super) type Refresher<T> = Box<dyn Fn(&Bytes) -> Result<Option<T>, String> + Send + Sync>;
pub(super) type Fallback<T> = Box<dyn Fn(&Bytes) -> Option<T> + Send + Sync>;

/// What one builder made, and the clones of its cache share.
pub(super) struct Inner<T> {
    pub(super) shared: Arc<Shared>,
    pub(super) settings: Settings,
    /// `settings.refresh_ahead`, ready for the hit path.
    pub(super) refresh_ahead: Millis,
    pub(super) codec: Box<dyn Codec<T>>,
    /// A hash of the codec's format and the cache's version.
    pub(super) format: u64,
    pub(super) filter: Option<KeyFilter>,
    pub(super) limiter: Option<Limiter>,
    pub(super) breaker: Option<Breaker>,
    pub(super) refresher: Option<Refresher<T>>,
    /// The keys that are waiting for the refresher, or that it is loading.
    pub(super) refreshing: Mutex<HashSet<Bytes>>,
    pub(super) fallback: Option<Fallback<T>>,
}

impl<T: 'static> Cache<T> {
    /// Starts to describe the cache of this name, which may be any text, in `db`.
    pub fn builder(db: &Keyspace, name: &str) -> CacheBuilder<T>
    where
        T: Serialize + DeserializeOwned,
    {
        Self::builder_with(db, name, MessagePack)
    }

    /// Like [`builder`](Self::builder), for a type that needs a [`Codec`] of its own.
    pub fn builder_with(db: &Keyspace, name: &str, codec: impl Codec<T>) -> CacheBuilder<T> {
        CacheBuilder::new(db, name, codec)
    }

    /// The name that it was built with.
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

    /// The keys whose values the keyspace holds, in no order: a list to [`warm_up`](Self::warm_up)
    /// the next process with. O(keys of the database).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// names.insert(42, &"Ann".into())?;
    /// assert_eq!(names.keys()?, ["42"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn keys(&self) -> Result<Vec<Bytes>> {
        self.inner.shared.keys()
    }
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            open: self.open.clone(),
        }
    }
}

impl<T: 'static> fmt::Debug for Cache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("name", &self.name())
            .field("stats", &self.stats())
            .finish()
    }
}
