//! Reading one key. A hit is answered here, and allocates nothing but its value.

use std::convert::Infallible;

use super::{Cache, Inner};
use crate::cache::load::{Call, Miss, OnFailure, at_once};
use crate::cache::values::Found;
use crate::cache::{KeyType, LoadError, LoaderError, Served, ToKey};
use crate::engine::Name;
use crate::sync::{Arc, Caller};
use crate::{Bytes, Result};

impl<T: 'static, K: KeyType> Cache<T, K> {
    /// The key's fresh value, from the keyspace or else the second level.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// assert_eq!(names.get(42)?, None);
    /// names.insert(42, &"Ann".into())?;
    /// assert_eq!(names.get(42)?.unwrap(), "Ann");
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    pub fn get(&self, key: impl ToKey<K>) -> Result<Option<T>> {
        match self.look_up(&key)? {
            Found::Fresh(value) => Ok(Some(value)),
            found => self.inner.get_further_now(key.to_key()?.as_ref(), found),
        }
    }

    /// [`get`](Self::get), for a task.
    pub async fn get_async(&self, key: impl ToKey<K>) -> Result<Option<T>> {
        match self.hit(key)? {
            Ok(value) => Ok(Some(value)),
            Err((key, found)) => Box::pin(self.inner.get_further(Caller::Task, &key, found)).await,
        }
    }

    /// Whether the key has a fresh value in this process. Asking is no use of the key.
    ///
    /// ```
    /// # let names: larder::Cache<String> = larder::Cache::new(100);
    /// names.insert(42, &"Ann".into())?;
    /// assert!(names.contains_key(42)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn contains_key(&self, key: impl ToKey<K>) -> Result<bool> {
        self.inner.contains(key.to_key()?.as_ref())
    }

    /// The key's fresh value. If no level has one, `loader` is asked, and its answer is stored:
    /// `None` says that the source has no such key.
    ///
    /// Callers that come meanwhile wait, and share that answer or error. If the loader panics, one
    /// of them takes over. A loader may read other keys of the cache. The value is returned even if
    /// there is no room to store it.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// # fn select_name(id: u64) -> std::io::Result<Option<String>> { Ok(Some("Ann".into())) }
    /// assert_eq!(names.get_or_load(42, || select_name(42))?.unwrap(), "Ann");
    /// assert_eq!(names.get_or_load(42, || select_name(42))?.unwrap(), "Ann");
    /// assert_eq!(names.stats().loads, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[inline]
    pub fn get_or_load<E: LoaderError<M>, M>(
        &self,
        key: impl ToKey<K>,
        loader: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Option<T>, LoadError<E>> {
        self.serve(OnFailure::Fail, key, loader)
            .map(Served::into_value)
    }

    /// [`get_or_load`](Self::get_or_load), for a task. If it is dropped while it loads, a waiter
    /// takes over.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # async fn select_name(id: u64) -> std::io::Result<Option<String>> { Ok(None) }
    /// async fn name_of(names: &Cache<String>, id: u64) -> larder::Result<Option<String>> {
    ///     Ok(names.get_or_load_async(id, || select_name(id)).await?)
    /// }
    /// ```
    pub async fn get_or_load_async<
        E: LoaderError<M>,
        M,
        F: Future<Output = Result<Option<T>, E>>,
    >(
        &self,
        key: impl ToKey<K>,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<T>, LoadError<E>> {
        let served = self.serve_async(OnFailure::Fail, key, loader).await;
        served.map(Served::into_value)
    }

    /// [`get_or_load`](Self::get_or_load) for a value that always exists and cannot fail to load.
    ///
    /// Where that would give an error or `None`, as when a wait times out, this returns what `init`
    /// gives and does not store it.
    ///
    /// ```
    /// let lengths = larder::Cache::new(100);
    /// assert_eq!(lengths.get_or_insert_with("tea", || 3), 3);
    /// assert_eq!(lengths.get_or_insert_with("tea", || unreachable!()), 3);
    /// ```
    #[doc(alias = "get_with")]
    #[inline]
    pub fn get_or_insert_with(&self, key: impl ToKey<K>, init: impl FnOnce() -> T) -> T {
        let mut init = Some(init);
        let mut init = || init.take().expect("a value that was made is served")();
        let served = self.serve(OnFailure::Ignore, key, || Ok::<_, Infallible>(Some(init())));
        served
            .ok()
            .and_then(Served::into_value)
            .unwrap_or_else(init)
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with), for a task.
    pub async fn get_or_insert_with_async<F: Future<Output = T>>(
        &self,
        key: impl ToKey<K>,
        init: impl FnOnce() -> F,
    ) -> T {
        let mut init = Some(init);
        let mut init = move || init.take().expect("a value that was made is served")();
        let loader = || {
            let value = init();
            async { Ok::<_, Infallible>(Some(value.await)) }
        };
        let served = self.serve_async(OnFailure::Ignore, key, loader).await;
        match served.ok().and_then(Served::into_value) {
            Some(value) => value,
            None => Box::pin(init()).await,
        }
    }

    /// Like [`get_or_load`](Self::get_or_load), but if the load fails, the wait times out or the
    /// circuit is open, it serves a [stale value](crate::cache::CacheBuilder::serve_stale), or else
    /// the [fallback](crate::cache::CacheBuilder::fallback), and says so. With a
    /// [`soft_timeout`](crate::cache::CacheBuilder::soft_timeout), a slow source counts too.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// use larder::cache::Served;
    ///
    /// # let clock = ManualClock::new();
    /// # let db = Keyspace::builder().clock(clock.clone()).build()?;
    /// let minute = Duration::from_secs(60);
    /// let prices = Cache::builder(&db, "price").ttl(minute).serve_stale(60 * minute).build()?;
    /// prices.insert("tea", &3)?;
    /// clock.advance(2 * minute);
    /// assert_eq!(prices.get_or_stale("tea", || Err("down"))?, Served::Stale(3));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn get_or_stale<E: LoaderError<M>, M>(
        &self,
        key: impl ToKey<K>,
        loader: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Served<T>, LoadError<E>> {
        self.serve(OnFailure::Degrade, key, loader)
    }

    /// [`get_or_stale`](Self::get_or_stale), for a task.
    pub async fn get_or_stale_async<
        E: LoaderError<M>,
        M,
        F: Future<Output = Result<Option<T>, E>>,
    >(
        &self,
        key: impl ToKey<K>,
        loader: impl FnOnce() -> F,
    ) -> Result<Served<T>, LoadError<E>> {
        self.serve_async(OnFailure::Degrade, key, loader).await
    }

    #[inline(always)]
    fn serve<E: LoaderError<M>, M>(
        &self,
        on_failure: OnFailure,
        key: impl ToKey<K>,
        loader: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Served<T>, LoadError<E>> {
        match self.look_up(&key)? {
            Found::Fresh(value) => Ok(Served::Fresh(Some(value))),
            found => (self.inner).load_now(on_failure, key.to_key()?.as_ref(), found, loader),
        }
    }

    /// A miss is boxed, so that a hit's future stays small.
    async fn serve_async<E: LoaderError<M>, M, F: Future<Output = Result<Option<T>, E>>>(
        &self,
        on_failure: OnFailure,
        key: impl ToKey<K>,
        loader: impl FnOnce() -> F,
    ) -> Result<Served<T>, LoadError<E>> {
        let (key, found) = match self.hit(key)? {
            Ok(value) => return Ok(Served::Fresh(Some(value))),
            Err((_, Found::Absent)) => return Ok(Served::Fresh(None)),
            Err(miss) => miss,
        };
        let load = async move {
            let mut call = Call::new(&self.inner, Caller::Task, on_failure);
            call.load(Miss::new(&key, found), loader).await
        };
        Box::pin(load).await
    }

    /// The fresh value, or else what a task needs in order to go on.
    #[inline(always)]
    fn hit(&self, key: impl ToKey<K>) -> Result<Result<T, (Bytes, Found<T>)>> {
        Ok(match self.look_up(&key)? {
            Found::Fresh(value) => Ok(value),
            Found::Absent => Err((Bytes::default(), Found::Absent)),
            found => Err((key.to_key()?.as_ref().into(), found)),
        })
    }

    #[inline(always)]
    pub(super) fn look_up(&self, key: &impl ToKey<K>) -> Result<Found<T>> {
        match key.key_number() {
            Some(number) => self.inner.look_up(Name::Number(number)),
            None => self.inner.look_up(Name::Bytes(key.to_key()?.as_ref())),
        }
    }
}

impl<T: 'static> Inner<T> {
    #[inline(never)]
    fn load_now<E: LoaderError<M>, M>(
        self: &Arc<Self>,
        on_failure: OnFailure,
        key: &[u8],
        found: Found<T>,
        loader: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Served<T>, LoadError<E>> {
        if let Found::Absent = found {
            return Ok(Served::Fresh(None));
        }
        Call::new(self, Caller::Thread, on_failure).load_now(key, found, loader)
    }

    #[inline(never)]
    fn get_further_now(self: &Arc<Self>, key: &[u8], found: Found<T>) -> Result<Option<T>> {
        at_once(self.get_further(Caller::Thread, key, found))
    }

    async fn get_further(
        self: &Arc<Self>,
        caller: Caller,
        key: &[u8],
        mut found: Found<T>,
    ) -> Result<Option<T>> {
        if !matches!(found, Found::Due(_) | Found::Absent) && self.shared.link.is_some() {
            // What is fetched is checked against the copies of its tags' versions.
            self.tag_versions(caller, key).await?;
            found = self.find_in_second_level(caller, key).await;
        }
        if matches!(found, Found::Due(_)) && self.refresher.is_some() {
            self.refresh_elsewhere(key);
        }
        Ok(found.into_fresh())
    }
}
