//! Reading many keys with one load.

use std::collections::HashMap;
use std::fmt::Display;
use std::future::ready;

use super::Cache;
use crate::cache::load::{Call, Miss, OnFailure, at_once};
use crate::cache::{LoadError, Served};
use crate::sync::Caller;
use crate::{Bytes, Result, ToBytes};

const WARM_UP_BATCH: usize = 500;

impl<T: 'static> Cache<T> {
    /// [`get_or_load`](Self::get_or_load) for each key, in order.
    ///
    /// `loader` gets the keys that are missing and that nobody else is loading, each once. It
    /// returns those that exist with their values, in any order, as a `Vec` or a map. It is called
    /// a second time only to take over from a loader that panicked or was cancelled.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let names: Cache<String> = Cache::builder(&Keyspace::new(), "name").build()?;
    /// names.insert(1, &"Ann".into())?;
    /// let found = names.get_or_load_many([1, 2, 3], |missing| {
    ///     assert_eq!(missing, [2, 3]);
    ///     Ok::<_, std::io::Error>([(3, "Cy".into())])
    /// })?;
    /// assert_eq!(found, [Some("Ann".into()), None, Some("Cy".into())]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn get_or_load_many<K, R, E>(
        &self,
        keys: impl IntoIterator<Item = K>,
        mut loader: impl FnMut(Vec<K>) -> Result<R, E>,
    ) -> Result<Vec<Option<T>>, LoadError<E>>
    where
        K: ToBytes + Clone,
        R: IntoIterator<Item = (K, T)>,
        E: Display,
    {
        let (keys, loader) = (Vec::from_iter(keys), |keys| ready(loader(keys)));
        at_once(self.serve_many(Caller::Thread, OnFailure::Fail, keys, loader)).map(values)
    }

    /// [`get_or_load_many`](Self::get_or_load_many), for a task.
    pub async fn get_or_load_many_async<K, R, E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<Option<T>>, LoadError<E>>
    where
        K: ToBytes + Clone,
        R: IntoIterator<Item = (K, T)>,
        E: Display,
        F: Future<Output = Result<R, E>>,
    {
        let served = self.serve_many(Caller::Task, OnFailure::Fail, Vec::from_iter(keys), loader);
        served.await.map(values)
    }

    /// [`get_or_stale`](Self::get_or_stale) for each key, with the loader of
    /// [`get_or_load_many`](Self::get_or_load_many). It fails if any key has nothing to serve.
    pub fn get_or_stale_many<K, R, E>(
        &self,
        keys: impl IntoIterator<Item = K>,
        mut loader: impl FnMut(Vec<K>) -> Result<R, E>,
    ) -> Result<Vec<Served<T>>, LoadError<E>>
    where
        K: ToBytes + Clone,
        R: IntoIterator<Item = (K, T)>,
        E: Display,
    {
        let (keys, loader) = (Vec::from_iter(keys), |keys| ready(loader(keys)));
        at_once(self.serve_many(Caller::Thread, OnFailure::Degrade, keys, loader))
    }

    /// [`get_or_stale_many`](Self::get_or_stale_many), for a task.
    pub async fn get_or_stale_many_async<K, R, E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<Served<T>>, LoadError<E>>
    where
        K: ToBytes + Clone,
        R: IntoIterator<Item = (K, T)>,
        E: Display,
        F: Future<Output = Result<R, E>>,
    {
        let keys = Vec::from_iter(keys);
        (self.serve_many(Caller::Task, OnFailure::Degrade, keys, loader)).await
    }

    /// Reads `keys` as [`get_or_load_many`](Self::get_or_load_many) does, 500 at a time, and
    /// returns how many have a value.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let squares = Cache::builder(&Keyspace::new(), "square").build()?;
    /// let square = |ids: Vec<u32>| Ok::<_, String>(ids.into_iter().map(|id| (id, id * id)));
    /// assert_eq!(squares.warm_up(0..2000, square)?, 2000);
    /// assert_eq!(squares.get(12)?, Some(144));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn warm_up<K, R, E>(
        &self,
        keys: impl IntoIterator<Item = K>,
        mut loader: impl FnMut(Vec<K>) -> Result<R, E>,
    ) -> Result<usize, LoadError<E>>
    where
        K: ToBytes + Clone,
        R: IntoIterator<Item = (K, T)>,
        E: Display,
    {
        at_once(self.warm(Caller::Thread, keys.into_iter(), |keys| ready(loader(keys))))
    }

    /// [`warm_up`](Self::warm_up), for a task.
    pub async fn warm_up_async<K, R, E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<usize, LoadError<E>>
    where
        K: ToBytes + Clone,
        R: IntoIterator<Item = (K, T)>,
        E: Display,
        F: Future<Output = Result<R, E>>,
    {
        self.warm(Caller::Task, keys.into_iter(), loader).await
    }

    async fn warm<K, R, E, F>(
        &self,
        caller: Caller,
        mut keys: impl Iterator<Item = K>,
        mut loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<usize, LoadError<E>>
    where
        K: ToBytes + Clone,
        R: IntoIterator<Item = (K, T)>,
        E: Display,
        F: Future<Output = Result<R, E>>,
    {
        let mut present = 0;
        loop {
            let batch = Vec::from_iter(keys.by_ref().take(WARM_UP_BATCH));
            if batch.is_empty() {
                return Ok(present);
            }
            let served = self.serve_many(caller, OnFailure::Fail, batch, &mut loader);
            present += values(served.await?).into_iter().flatten().count();
        }
    }

    async fn serve_many<K, R, E, F>(
        &self,
        caller: Caller,
        on_failure: OnFailure,
        keys: Vec<K>,
        mut loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<Served<T>>, LoadError<E>>
    where
        K: ToBytes + Clone,
        R: IntoIterator<Item = (K, T)>,
        E: Display,
        F: Future<Output = Result<R, E>>,
    {
        let names = &Vec::from_iter(keys.iter().map(bytes_of));
        let look_up = |at: usize| Ok(Miss::new(&names[at], self.inner.look_up(&names[at])?));
        let misses = (0..names.len()).map(look_up).collect::<Result<_>>()?;
        let in_order = move |positions: Vec<usize>| {
            let missing: Vec<K> = positions.iter().map(|&it| keys[it].clone()).collect();
            let load = loader(missing);
            async move {
                let rows = load.await?.into_iter();
                let mut rows =
                    HashMap::<_, _>::from_iter(rows.map(|(key, it)| (bytes_of(&key), it)));
                Ok(Vec::from_iter(
                    positions.iter().map(|&it| rows.remove(&names[it])),
                ))
            }
        };
        let mut call = Call::new(&self.inner, caller, on_failure);
        call.load_many(misses, in_order).await
    }
}

fn bytes_of(key: &impl ToBytes) -> Bytes {
    key.to_bytes().as_ref().into()
}

fn values<T>(served: Vec<Served<T>>) -> Vec<Option<T>> {
    served.into_iter().map(Served::into_value).collect()
}
