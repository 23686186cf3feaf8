//! Reading one key. A hit is answered here, and allocates nothing but its value.

use std::fmt::Display;
use std::future::ready;

use super::Cache;
use crate::cache::load::{Call, Miss, OnFailure, at_once};
use crate::cache::values::Found;
use crate::cache::{LoadError, Served};
use crate::sync::Caller;
use crate::{Bytes, Result, ToBytes};

impl<T: 'static> Cache<T> {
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
    pub fn get(&self, key: impl ToBytes) -> Result<Option<T>> {
        Ok(match self.hit(key)? {
            Ok(value) => value,
            Err(miss) => at_once(self.get_further(Caller::Thread, miss)),
        })
    }

    /// [`get`](Self::get), for a task.
    pub async fn get_async(&self, key: impl ToBytes) -> Result<Option<T>> {
        Ok(match self.hit(key)? {
            Ok(value) => value,
            Err(miss) => Box::pin(self.get_further(Caller::Task, miss)).await,
        })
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
    pub fn get_or_load<E: Display>(
        &self,
        key: impl ToBytes,
        loader: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Option<T>, LoadError<E>> {
        self.hit(key)?.or_else(|miss| {
            let load = self.load(Caller::Thread, OnFailure::Fail, miss, || ready(loader()));
            at_once(load).map(Served::into_value)
        })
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
    pub async fn get_or_load_async<E: Display, F: Future<Output = Result<Option<T>, E>>>(
        &self,
        key: impl ToBytes,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<T>, LoadError<E>> {
        let served = self.serve_async(OnFailure::Fail, key, loader).await;
        served.map(Served::into_value)
    }

    /// Like [`get_or_load`](Self::get_or_load), but if the load fails, the wait times out or the
    /// circuit is open, it serves a [stale value](crate::cache::CacheBuilder::serve_stale), or else
    /// the [fallback](crate::cache::CacheBuilder::fallback), and says so.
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
    pub fn get_or_stale<E: Display>(
        &self,
        key: impl ToBytes,
        loader: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Served<T>, LoadError<E>> {
        self.hit(key)?.map(Served::Fresh).or_else(|miss| {
            at_once(self.load(Caller::Thread, OnFailure::Degrade, miss, || ready(loader())))
        })
    }

    /// [`get_or_stale`](Self::get_or_stale), for a task.
    pub async fn get_or_stale_async<E: Display, F: Future<Output = Result<Option<T>, E>>>(
        &self,
        key: impl ToBytes,
        loader: impl FnOnce() -> F,
    ) -> Result<Served<T>, LoadError<E>> {
        self.serve_async(OnFailure::Degrade, key, loader).await
    }

    #[inline(always)]
    fn hit(&self, key: impl ToBytes) -> Result<Result<Option<T>, (Bytes, Found<T>)>> {
        let key = key.to_bytes();
        Ok(match self.inner.look_up(key.as_ref())? {
            Found::Fresh(value) => Ok(Some(value)),
            Found::Absent => Ok(None),
            found => Err((key.as_ref().into(), found)),
        })
    }

    async fn get_further(&self, caller: Caller, (key, mut found): (Bytes, Found<T>)) -> Option<T> {
        if !matches!(found, Found::Due(_)) && self.inner.shared.link.is_some() {
            found = self.inner.find_in_second_level(caller, &key).await;
        }
        match found {
            Found::Fresh(value) => Some(value),
            Found::Due(value) => {
                self.inner.refresh_elsewhere(&key);
                Some(value)
            }
            _ => None,
        }
    }

    async fn serve_async<E: Display, F: Future<Output = Result<Option<T>, E>>>(
        &self,
        on_failure: OnFailure,
        key: impl ToBytes,
        loader: impl FnOnce() -> F,
    ) -> Result<Served<T>, LoadError<E>> {
        match self.hit(key)? {
            Ok(value) => Ok(Served::Fresh(value)),
            Err(miss) => Box::pin(self.load(Caller::Task, on_failure, miss, loader)).await,
        }
    }

    async fn load<E: Display, F: Future<Output = Result<Option<T>, E>>>(
        &self,
        caller: Caller,
        on_failure: OnFailure,
        (key, found): (Bytes, Found<T>),
        loader: impl FnOnce() -> F,
    ) -> Result<Served<T>, LoadError<E>> {
        let mut call = Call::new(&self.inner, caller, on_failure);
        call.load(Miss::new(&key, found), loader).await
    }
}
