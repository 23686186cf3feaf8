//! Inserting, invalidating and pinning.

use std::future::ready;
use std::time::Duration;

use super::Cache;
use crate::cache::Updated;
use crate::cache::builder::SHORTEST_TTL;
use crate::cache::levels::agenda::Chore;
use crate::cache::levels::{Levels, Write};
use crate::cache::waiting::{Caller, at_once, poll_once};
use crate::sync::Arc;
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
        self.insert_for(key, value, self.rules.times.ttl)
    }

    /// [`insert`](Self::insert), for a task.
    pub async fn insert_async(&self, key: impl ToBytes, value: &T) -> Result<()> {
        self.insert_for_async(key, value, self.rules.times.ttl)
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
        let insert = self.insertion(self.written_key(key), value, ttl)?;
        at_once(self.rules.levels.write(Caller::Thread, insert))
    }

    /// [`insert_for`](Self::insert_for), for a task.
    pub async fn insert_for_async(
        &self,
        key: impl ToBytes,
        value: &T,
        ttl: Duration,
    ) -> Result<()> {
        let insert = self.insertion(self.written_key(key), value, ttl)?;
        self.rules.levels.write(Caller::Task, insert).await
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
        let invalidate = invalidation(self.written_key(key), None);
        at_once(self.rules.levels.write(Caller::Thread, invalidate))
    }

    /// [`invalidate`](Self::invalidate), for a task.
    pub async fn invalidate_async(&self, key: impl ToBytes) -> Result<()> {
        let invalidate = invalidation(self.written_key(key), None);
        self.rules.levels.write(Caller::Task, invalidate).await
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
        self.rules.levels.invalidate_all()
    }

    /// [`invalidate_all`](Self::invalidate_all), for a task.
    pub async fn invalidate_all_async(&self) -> Result<()> {
        let levels = &self.rules.levels;
        levels.blocking(Caller::Task, Levels::invalidate_all).await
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
        let key = self.written_key(key);
        self.rules.levels.pin(&key)
    }

    /// [`pin`](Self::pin), for a task.
    pub async fn pin_async(&self, key: impl ToBytes) -> Result<()> {
        let key = self.written_key(key);
        (self
            .rules
            .levels
            .write(Caller::Task, move |it: &Arc<Levels>| it.pin(&key)))
        .await
    }

    /// Ends a [`pin`](Self::pin) and invalidates the key, whose value may be of any age.
    pub fn unpin(&self, key: impl ToBytes) -> Result<()> {
        self.rules.levels.local.unpin(&self.written_key(&key));
        self.invalidate(key)
    }

    /// [`unpin`](Self::unpin), for a task.
    pub async fn unpin_async(&self, key: impl ToBytes) -> Result<()> {
        self.rules.levels.local.unpin(&self.written_key(&key));
        self.invalidate_async(key).await
    }

    /// The full key. A key that is written about may exist, so the filter must know it.
    fn written_key(&self, key: impl ToBytes) -> Bytes {
        (self.rules.filter.as_ref()).inspect(|filter| filter.add(&key));
        self.rules.levels.local.full_key(key.to_bytes().as_ref())
    }

    fn insertion(&self, key: Bytes, value: &T, ttl: Duration) -> Result<impl Write + use<T>> {
        if ttl < SHORTEST_TTL {
            return Err(Error::InvalidExpiry);
        }
        let envelope = self.rules.seal(Some(value), ttl)?;
        let offline_ttl = self.rules.times.offline_ttl;
        Ok(move |levels: &Arc<Levels>| levels.insert(&key, envelope, offline_ttl))
    }

    async fn write_through<R, E, F: Future<Output = Result<R, E>>>(
        &self,
        caller: Caller,
        key: Bytes,
        write: impl FnOnce() -> F,
    ) -> Result<Updated<R>, E> {
        let levels = &self.rules.levels;
        let second_delete = self.rules.times.second_delete;
        let mut owed = Owed {
            levels,
            caller,
            key: Some(key.clone()),
            second_delete,
        };
        let output = write().await;
        owed.key = None;
        let invalidation = levels.write(caller, invalidation(key, second_delete)).await;
        output.map(|output| Updated {
            output,
            invalidation,
        })
    }
}

fn invalidation(key: Bytes, again_after: Option<Duration>) -> impl Write {
    move |levels: &Arc<Levels>| {
        let invalidated = levels.invalidate(&key);
        if let Some(delay) = again_after {
            levels.schedule(delay, Chore::SecondDelete(key));
        }
        invalidated
    }
}

/// Invalidates the key if its write panics or is cancelled.
struct Owed<'c> {
    levels: &'c Arc<Levels>,
    caller: Caller,
    key: Option<Bytes>,
    second_delete: Option<Duration>,
}

impl Drop for Owed<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key.take() {
            // One poll makes the write, or hands it to a courier. Nobody is left to wait for it.
            let write = invalidation(key, self.second_delete);
            let _ = poll_once(self.levels.write(self.caller, write));
        }
    }
}
