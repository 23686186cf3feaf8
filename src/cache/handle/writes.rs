//! Inserting, invalidating and pinning.

use std::future::ready;
use std::mem;
use std::time::Duration;

use super::Cache;
use crate::cache::Updated;
use crate::cache::load::{at_once, poll_once};
use crate::cache::settings::SHORTEST_TTL;
use crate::cache::shared::Shared;
use crate::cache::stats::Event;
use crate::sync::{Arc, Caller, OnDrop};
use crate::{Bytes, Error, Result, ToBytes};

impl<T: 'static> Cache<T> {
    /// Stores `value` at both levels. No load that has begun will overwrite it.
    ///
    /// After a write to the source, prefer [`update`](Self::update): two writers may insert in
    /// another order than they wrote.
    ///
    /// # Errors
    ///
    /// [`Error::Encoding`], which changes nothing. After [`Error::OutOfMemory`] or
    /// [`Error::Undelivered`], the old value is not served any more.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// names.insert(42, &"Ann".into())?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn insert(&self, key: impl ToBytes, value: &T) -> Result<()> {
        self.insert_for(key, value, self.inner.settings.ttl)
    }

    /// [`insert`](Self::insert), for a task.
    pub async fn insert_async(&self, key: impl ToBytes, value: &T) -> Result<()> {
        self.insert_for_async(key, value, self.inner.settings.ttl)
            .await
    }

    /// [`insert`](Self::insert) with a time to live of its own, of at least a millisecond.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let tokens: Cache<String> = Cache::builder(&Keyspace::new(), "token").build()?;
    /// tokens.insert_for("ann", &"4711".into(), Duration::from_secs(30))?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn insert_for(&self, key: impl ToBytes, value: &T, ttl: Duration) -> Result<()> {
        at_once(self.store(Caller::Thread, self.written_key(key), value, ttl))
    }

    /// [`insert_for`](Self::insert_for), for a task.
    pub async fn insert_for_async(
        &self,
        key: impl ToBytes,
        value: &T,
        ttl: Duration,
    ) -> Result<()> {
        self.store(Caller::Task, self.written_key(key), value, ttl)
            .await
    }

    /// Removes the key from both levels. A load that has begun is not stored, and nobody who calls
    /// from now on joins it.
    ///
    /// # Errors
    ///
    /// [`Error::Undelivered`] if the second level could not be told. It will be, and until then
    /// this cache does not read it, but other processes may serve the old value.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// names.insert(42, &"Ann".into())?;
    /// names.invalidate(42)?;
    /// assert_eq!(names.get(42)?, None);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn invalidate(&self, key: impl ToBytes) -> Result<()> {
        self.inner.shared.invalidate(&self.written_key(key))
    }

    /// [`invalidate`](Self::invalidate), for a task.
    pub async fn invalidate_async(&self, key: impl ToBytes) -> Result<()> {
        let key = self.written_key(key);
        (self.inner.shared)
            .write(Caller::Task, move |it| it.invalidate(&key))
            .await
    }

    /// [`invalidate`](Self::invalidate) for every key of this cache. O(keys of the database), at
    /// each level.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// names.insert(42, &"Ann".into())?;
    /// names.invalidate_all()?;
    /// assert!(names.keys()?.is_empty());
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn invalidate_all(&self) -> Result<()> {
        self.inner.shared.invalidate_all()
    }

    /// [`invalidate_all`](Self::invalidate_all), for a task.
    pub async fn invalidate_all_async(&self) -> Result<()> {
        let shared = &self.inner.shared;
        shared.blocking(Caller::Task, Shared::invalidate_all).await
    }

    /// Runs `write`, which changes the key in the source and commits, and then invalidates the key:
    /// at once, and again after the [`second_delete`](crate::cache::CacheBuilder::second_delete).
    ///
    /// It invalidates even if `write` fails or panics, since the change may have been made.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// # fn rename(id: u64, name: &str) -> larder::Result<usize> { Ok(1) }
    /// let updated = names.update(42, || rename(42, "Anna"))?;
    /// assert_eq!((updated.output, updated.invalidation), (1, Ok(())));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn update<R, E>(
        &self,
        key: impl ToBytes,
        write: impl FnOnce() -> Result<R, E>,
    ) -> Result<Updated<R>, E> {
        at_once(self.write_through(Caller::Thread, self.written_key(key), || ready(write())))
    }

    /// [`update`](Self::update), for a task. It also invalidates if it is dropped during the write.
    pub async fn update_async<R, E, F: Future<Output = Result<R, E>>>(
        &self,
        key: impl ToBytes,
        write: impl FnOnce() -> F,
    ) -> Result<Updated<R>, E> {
        (self.write_through(Caller::Task, self.written_key(key), write)).await
    }

    /// Keeps the key's present and future values from expiring or being evicted, until
    /// [`unpin`](Self::unpin). They can still be replaced and invalidated.
    ///
    /// Dropping the cache ends this for future values. The present one stays until it is replaced
    /// or invalidated, in the second level if there is one.
    ///
    /// A copy still ends with its original, if another process gives that a time to live.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let pages: Cache<String> = Cache::builder(&Keyspace::new(), "page").build()?;
    /// pages.pin("/")?;
    /// pages.insert("/", &"<h1>Home</h1>".into())?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn pin(&self, key: impl ToBytes) -> Result<()> {
        pin(&self.inner.shared, &self.written_key(key))
    }

    /// [`pin`](Self::pin), for a task.
    pub async fn pin_async(&self, key: impl ToBytes) -> Result<()> {
        let key = self.written_key(key);
        (self.inner.shared)
            .write(Caller::Task, move |it| pin(it, &key))
            .await
    }

    /// Ends a [`pin`](Self::pin) and invalidates the key, whose value may be of any age.
    pub fn unpin(&self, key: impl ToBytes) -> Result<()> {
        self.inner
            .shared
            .pins
            .write()
            .remove(&self.written_key(&key));
        self.invalidate(key)
    }

    /// [`unpin`](Self::unpin), for a task.
    pub async fn unpin_async(&self, key: impl ToBytes) -> Result<()> {
        self.inner
            .shared
            .pins
            .write()
            .remove(&self.written_key(&key));
        self.invalidate_async(key).await
    }

    /// A key that is written about may exist, so the filter must know it.
    fn written_key(&self, key: impl ToBytes) -> Bytes {
        (self.inner.filter.as_ref()).inspect(|filter| filter.add(&key));
        key.to_bytes().as_ref().into()
    }

    async fn store(&self, caller: Caller, key: Bytes, value: &T, ttl: Duration) -> Result<()> {
        if ttl < SHORTEST_TTL {
            return Err(Error::InvalidExpiry);
        }
        let (shared, offline_ttl) = (&self.inner.shared, self.inner.settings.offline_ttl);
        let envelope = self.inner.encode(&key, Some(value), ttl)?;
        shared.counters.count(Event::Insert);
        let insert = move |shared: &Arc<Shared>| match shared.linked() {
            Some(linked) => linked.insert(&key, envelope, offline_ttl),
            None => shared.insert(&key, &envelope, None),
        };
        shared.write(caller, insert).await
    }

    async fn write_through<R, E, F: Future<Output = Result<R, E>>>(
        &self,
        caller: Caller,
        key: Bytes,
        write: impl FnOnce() -> F,
    ) -> Result<Updated<R>, E> {
        let (shared, second_delete) = (&self.inner.shared, self.inner.settings.second_delete);
        let invalidate = || {
            let key = key.clone();
            shared.write(caller, move |shared| {
                let invalidated = shared.invalidate(&key);
                second_delete.inspect(|&delay| shared.invalidate_later(key, delay));
                invalidated
            })
        };
        // One poll makes the invalidation, or hands it to another thread.
        let if_interrupted = OnDrop(|| _ = poll_once(invalidate()));
        let output = write().await;
        mem::forget(if_interrupted);
        let invalidation = invalidate().await;
        output.map(|output| Updated {
            output,
            invalidation,
        })
    }
}

fn pin(shared: &Arc<Shared>, key: &Bytes) -> Result<()> {
    shared.pin(key)?;
    shared.linked().inspect(|linked| linked.persist(key));
    Ok(())
}
