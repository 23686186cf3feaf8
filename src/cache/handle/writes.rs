//! Inserting, invalidating, computing and pinning.

use std::future::ready;
use std::mem;
use std::time::Duration;

use super::batches::bytes_of;
use super::{Cache, Inner};
use crate::cache::load::{at_once, poll_once};
use crate::cache::settings::SHORTEST_TTL;
use crate::cache::shared::Shared;
use crate::cache::stats::Event;
use crate::cache::store::Condition;
use crate::cache::tags::tag_id;
use crate::cache::values::Found;
use crate::cache::{AnyKey, KeyType, ToKey, Updated};
use crate::sync::{Arc, Caller, OnDrop};
use crate::{Bytes, Error, Result};

impl<T: 'static, K: KeyType> Cache<T, K> {
    /// Stores a clone of `value`, or its encoding, at both levels. No load that has begun will overwrite it.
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
    pub fn insert(&self, key: impl ToKey<K>, value: &T) -> Result<()> {
        at_once(self.store(Caller::Thread, self.written_key(key)?, value, None))
    }

    /// [`insert`](Self::insert), for a task.
    pub async fn insert_async(&self, key: impl ToKey<K>, value: &T) -> Result<()> {
        self.store(Caller::Task, self.written_key(key)?, value, None)
            .await
    }

    /// [`insert`](Self::insert) with a time to live of its own: at least a millisecond, and
    /// without jitter.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// # let tokens: Cache<String> = Cache::builder(&Keyspace::new(), "token").build()?;
    /// tokens.insert_for("ann", &"4711".into(), Duration::from_secs(30))?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn insert_for(&self, key: impl ToKey<K>, value: &T, ttl: Duration) -> Result<()> {
        at_once(self.store(Caller::Thread, self.written_key(key)?, value, Some(ttl)))
    }

    /// [`insert_for`](Self::insert_for), for a task.
    pub async fn insert_for_async(
        &self,
        key: impl ToKey<K>,
        value: &T,
        ttl: Duration,
    ) -> Result<()> {
        self.store(Caller::Task, self.written_key(key)?, value, Some(ttl))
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
    pub fn invalidate(&self, key: impl ToKey<K>) -> Result<()> {
        self.inner.shared.invalidate(&self.written_key(key)?)
    }

    /// [`invalidate`](Self::invalidate), for a task.
    pub async fn invalidate_async(&self, key: impl ToKey<K>) -> Result<()> {
        let key = self.written_key(key)?;
        (self.inner.shared)
            .write(Caller::Task, move |it| it.invalidate(&key))
            .await
    }

    /// [`invalidate`](Self::invalidate) for each key, with one wait for the disk or the second level.
    ///
    /// ```
    /// # let names: larder::Cache<String> = larder::Cache::new(100);
    /// names.invalidate_many([1, 2, 3])?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn invalidate_many(&self, keys: impl IntoIterator<Item: ToKey<K>>) -> Result<()> {
        let keys = keys.into_iter().map(|key| self.written_key(key));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        at_once((self.inner.shared).write(Caller::Thread, move |it| it.invalidate_many(&keys)))
    }

    /// [`invalidate`](Self::invalidate) for every key that has this
    /// [tag](crate::cache::CacheBuilder::tags). O(1): the entries are no longer served, and go when
    /// they are loaded again, expire or are evicted.
    ///
    /// # Errors
    ///
    /// Those of `invalidate`, and [`Error::InvalidSetting`] if the cache has no tags.
    pub fn invalidate_tag(&self, tag: impl ToKey<AnyKey>) -> Result<()> {
        let untagged = || Error::InvalidSetting("`invalidate_tag` needs `tags`".into());
        let tags = self.inner.tags.as_ref().ok_or_else(untagged)?;
        self.inner.shared.counters.count(Event::Invalidation);
        tags.versions.invalidate(tag_id(tag.to_key()?.as_ref()))
    }

    /// [`invalidate`](Self::invalidate) for every key of this cache. O(entries), and in a second
    /// level O(its keys).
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

    /// [`invalidate`](Self::invalidate), which also returns the key's fresh value. Of callers that
    /// race, in any process, only one gets it.
    ///
    /// ```
    /// # let codes: larder::Cache<u32> = larder::Cache::new(100);
    /// codes.insert("ann", &4711)?;
    /// assert_eq!([codes.remove("ann")?, codes.remove("ann")?], [Some(4711), None]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn remove(&self, key: impl ToKey<K>) -> Result<Option<T>> {
        let (key, shared, mut removed) = (self.written_key(key)?, &self.inner.shared, None);
        let take = |value| {
            removed = value;
            None
        };
        match self.inner.compute(&key, take) {
            Ok(_) => shared.counters.count(Event::Invalidation),
            Err(error) => return shared.invalidate(&key).and(Err(error)),
        }
        Ok(removed)
    }

    /// Replaces the key's fresh value, or the lack of one, with what `change` makes of it, and
    /// returns that. `None` removes the key. As for an insert, its time to live begins again.
    ///
    /// It is atomic, also across processes. `change` runs under no lock, and is called again if
    /// another write of the key comes first, so it must not write that key itself.
    ///
    /// # Errors
    ///
    /// Those of [`insert`](Self::insert), and [`Error::SecondLevel`] while that is offline.
    ///
    /// ```
    /// let visits = larder::Cache::new(100);
    /// let visit = || visits.compute("/", |count| Some(count.unwrap_or(0) + 1));
    /// assert_eq!([visit()?, visit()?], [Some(1), Some(2)]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "upsert")]
    pub fn compute(
        &self,
        key: impl ToKey<K>,
        change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.inner.compute(&self.written_key(key)?, change)?;
        let event = value
            .as_ref()
            .map_or(Event::Invalidation, |_| Event::Insert);
        self.inner.shared.counters.count(event);
        Ok(value)
    }

    /// Makes any of the writes for a task, which then waits for the second level or the disk without
    /// blocking. A cache that has neither has no need of this: its writes never wait.
    ///
    /// ```
    /// # async fn f(prices: larder::Cache<u32>) -> larder::Result<()> {
    /// prices.write_async(|prices| prices.invalidate_tag("acme")).await?;
    /// let price = prices.write_async(|prices| prices.remove("tea")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn write_async<R: Send + 'static>(
        &self,
        write: impl FnOnce(&Self) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (cache, shared) = (self.clone(), &self.inner.shared);
        shared.write(Caller::Task, move |_| write(&cache)).await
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
        key: impl ToKey<K>,
        write: impl FnOnce() -> Result<R, E>,
    ) -> Result<Updated<R>, E> {
        at_once(self.write_through(Caller::Thread, self.written_key(key), || ready(write())))
    }

    /// [`update`](Self::update), for a task. It also invalidates if it is dropped during the write.
    pub async fn update_async<R, E, F: Future<Output = Result<R, E>>>(
        &self,
        key: impl ToKey<K>,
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
    pub fn pin(&self, key: impl ToKey<K>) -> Result<()> {
        let key = self.written_key(key)?;
        pin(&self.inner, &key)
    }

    /// [`pin`](Self::pin), for a task.
    pub async fn pin_async(&self, key: impl ToKey<K>) -> Result<()> {
        let key = self.written_key(key)?;
        self.write_async(move |it| pin(&it.inner, &key)).await
    }

    /// Ends a [`pin`](Self::pin) and invalidates the key, whose value may be of any age.
    pub fn unpin(&self, key: impl ToKey<K>) -> Result<()> {
        unpin(&self.inner.shared, &self.written_key(key)?)
    }

    /// [`unpin`](Self::unpin), for a task.
    pub async fn unpin_async(&self, key: impl ToKey<K>) -> Result<()> {
        let key = self.written_key(key)?;
        (self.write_async(move |it| unpin(&it.inner.shared, &key))).await
    }

    /// A key that is written about may exist, so the filter must know it.
    fn written_key(&self, key: impl ToKey<K>) -> Result<Bytes> {
        let key = bytes_of(&key)?;
        (self.inner.filter.as_ref()).inspect(|filter| filter.add(&key));
        Ok(key)
    }

    async fn store(
        &self,
        caller: Caller,
        key: Bytes,
        value: &T,
        ttl: Option<Duration>,
    ) -> Result<()> {
        if ttl.is_some_and(|ttl| ttl < SHORTEST_TTL) {
            return Err(Error::InvalidExpiry);
        }
        let (cache, shared) = (&self.inner, &self.inner.shared);
        let tags = cache.tag_versions(caller, &key).await?;
        let envelope = cache.envelope(&key, Some(value), tags, ttl)?;
        shared.counters.count(Event::Insert);
        if shared.link.is_some() {
            let offline_ttl = cache.settings.offline_ttl;
            return (shared.write(caller, move |it| {
                (it.linked()).map_or(Ok(()), |it| it.insert(&key, envelope, offline_ttl))
            }))
            .await;
        }
        let put = || cache.put(&key, Some(value), &envelope, None, Condition::Always);
        let (written, ticket) = shared.engine().defer(|| shared.or_remove(&key, put()));
        shared.when_durable(caller, written.map(drop), ticket).await
    }

    async fn write_through<R, E, F: Future<Output = Result<R, E>>>(
        &self,
        caller: Caller,
        key: Result<Bytes>,
        write: impl FnOnce() -> F,
    ) -> Result<Updated<R>, E> {
        let (shared, second_delete) = (&self.inner.shared, self.inner.settings.second_delete);
        let invalidate = || {
            let key = key.clone();
            shared.write(caller, move |shared| {
                let key = key?;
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

impl<T: 'static> Inner<T> {
    /// Reads, changes, and stores by compare-and-set, until no other write has come between.
    fn compute(
        &self,
        key: &Bytes,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<Option<T>> {
        let shared = &self.shared;
        loop {
            let (tags, mut new) = (at_once(self.tag_versions(Caller::Thread, key))?, None);
            let is_stored = if let Some(linked) = shared.linked() {
                linked.replace(key, self.values.format, |held| {
                    let old = held.map(|(header, bytes, left)| self.decode(&header, bytes, left));
                    new = change(old.and_then(Found::into_fresh));
                    let envelope = |new| self.envelope(key, Some(new), tags, None);
                    new.as_ref().map(envelope).transpose()
                })?
            } else {
                let marker = shared.flights.mark(key);
                let old = self.find(key)?.into_fresh();
                let condition = match old {
                    Some(_) => Condition::UnchangedAndPresent(&marker),
                    None => Condition::Unchanged(&marker),
                };
                new = change(old);
                let ttl = new.is_none().then_some(Duration::ZERO);
                let envelope = self.envelope(key, new.as_ref(), tags, ttl)?;
                shared.or_remove(key, self.put(key, new.as_ref(), &envelope, None, condition))?
            };
            if is_stored {
                return Ok(new);
            }
        }
    }
}

fn unpin(shared: &Arc<Shared>, key: &Bytes) -> Result<()> {
    shared.pins.write().remove(key);
    shared.invalidate(key)
}

fn pin<T: 'static>(cache: &Inner<T>, key: &Bytes) -> Result<()> {
    cache.pin(key)?;
    cache.shared.linked().inspect(|linked| linked.persist(key));
    Ok(())
}
