//! Reading many keys with one load.
//!
//! The async methods gather their keys before they make a future. One that held the caller's
//! iterator could not be proved `Send` if that has a closure which takes a reference.

use std::collections::HashMap;
use std::future::ready;

use super::Cache;
use crate::cache::load::{Call, Miss, OnFailure, at_once};
use crate::cache::{KeyType, LoadError, LoaderError, Served, ToKey};
use crate::sync::Caller;
use crate::{Bytes, Result};

const WARM_UP_BATCH: usize = 500;

impl<T: 'static, K: KeyType> Cache<T, K> {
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
    pub fn get_or_load_many<Q, R, E, M>(
        &self,
        keys: impl IntoIterator<Item = Q>,
        mut loader: impl FnMut(Vec<Q>) -> Result<R, E>,
    ) -> Result<Vec<Option<T>>, LoadError<E>>
    where
        Q: ToKey<K> + Clone,
        R: IntoIterator<Item = (Q, T)>,
        E: LoaderError<M>,
    {
        let (keys, loader) = (Vec::from_iter(keys), |keys| ready(loader(keys)));
        at_once(self.serve_many(Caller::Thread, OnFailure::Fail, keys, loader, false)).map(values)
    }

    /// [`get_or_load_many`](Self::get_or_load_many), for a task. `loader` is called at most once,
    /// so it may borrow a connection. To that end, the loads of others are waited for first.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # struct Connection;
    /// # impl Connection {
    /// #     async fn names(&mut self, ids: Vec<u64>) -> std::io::Result<Vec<(u64, String)>> { Ok(vec![]) }
    /// # }
    /// # async fn f(names: Cache<String>, connection: &mut Connection) -> larder::Result<()> {
    /// let found = names.get_or_load_many_async([1, 2, 3], |ids| connection.names(ids)).await?;
    /// # Ok(()) }
    /// ```
    pub fn get_or_load_many_async<Q, R, E, M, F>(
        &self,
        keys: impl IntoIterator<Item = Q>,
        loader: impl FnOnce(Vec<Q>) -> F,
    ) -> impl Future<Output = Result<Vec<Option<T>>, LoadError<E>>>
    where
        Q: ToKey<K> + Clone,
        R: IntoIterator<Item = (Q, T)>,
        E: LoaderError<M>,
        F: Future<Output = Result<R, E>>,
    {
        let served = self.serve_many(
            Caller::Task,
            OnFailure::Fail,
            Vec::from_iter(keys),
            once(loader),
            true,
        );
        async { served.await.map(values) }
    }

    /// [`get_or_stale`](Self::get_or_stale) for each key, with the loader of
    /// [`get_or_load_many`](Self::get_or_load_many). It fails if any key has nothing to serve.
    pub fn get_or_stale_many<Q, R, E, M>(
        &self,
        keys: impl IntoIterator<Item = Q>,
        mut loader: impl FnMut(Vec<Q>) -> Result<R, E>,
    ) -> Result<Vec<Served<T>>, LoadError<E>>
    where
        Q: ToKey<K> + Clone,
        R: IntoIterator<Item = (Q, T)>,
        E: LoaderError<M>,
    {
        let (keys, loader) = (Vec::from_iter(keys), |keys| ready(loader(keys)));
        at_once(self.serve_many(Caller::Thread, OnFailure::Degrade, keys, loader, false))
    }

    /// [`get_or_stale_many`](Self::get_or_stale_many), with the loader of
    /// [`get_or_load_many_async`](Self::get_or_load_many_async).
    pub fn get_or_stale_many_async<Q, R, E, M, F>(
        &self,
        keys: impl IntoIterator<Item = Q>,
        loader: impl FnOnce(Vec<Q>) -> F,
    ) -> impl Future<Output = Result<Vec<Served<T>>, LoadError<E>>>
    where
        Q: ToKey<K> + Clone,
        R: IntoIterator<Item = (Q, T)>,
        E: LoaderError<M>,
        F: Future<Output = Result<R, E>>,
    {
        let keys = Vec::from_iter(keys);
        self.serve_many(Caller::Task, OnFailure::Degrade, keys, once(loader), true)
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
    pub fn warm_up<Q, R, E, M>(
        &self,
        keys: impl IntoIterator<Item = Q>,
        mut loader: impl FnMut(Vec<Q>) -> Result<R, E>,
    ) -> Result<usize, LoadError<E>>
    where
        Q: ToKey<K> + Clone,
        R: IntoIterator<Item = (Q, T)>,
        E: LoaderError<M>,
    {
        at_once(self.warm(Caller::Thread, keys.into_iter(), |keys| ready(loader(keys))))
    }

    /// [`warm_up`](Self::warm_up), for a task.
    pub fn warm_up_async<Q, R, E, M, F>(
        &self,
        keys: impl IntoIterator<Item = Q>,
        loader: impl FnMut(Vec<Q>) -> F,
    ) -> impl Future<Output = Result<usize, LoadError<E>>>
    where
        Q: ToKey<K> + Clone,
        R: IntoIterator<Item = (Q, T)>,
        E: LoaderError<M>,
        F: Future<Output = Result<R, E>>,
    {
        self.warm(Caller::Task, Vec::from_iter(keys).into_iter(), loader)
    }

    async fn warm<Q, R, E, M, F>(
        &self,
        caller: Caller,
        mut keys: impl Iterator<Item = Q>,
        mut loader: impl FnMut(Vec<Q>) -> F,
    ) -> Result<usize, LoadError<E>>
    where
        Q: ToKey<K> + Clone,
        R: IntoIterator<Item = (Q, T)>,
        E: LoaderError<M>,
        F: Future<Output = Result<R, E>>,
    {
        let mut present = 0;
        loop {
            let batch = Vec::from_iter(keys.by_ref().take(WARM_UP_BATCH));
            if batch.is_empty() {
                return Ok(present);
            }
            let served = self.serve_many(caller, OnFailure::Fail, batch, &mut loader, false);
            present += values(served.await?).into_iter().flatten().count();
        }
    }

    pub(in crate::cache) async fn serve_many<Q, R, E, M, F>(
        &self,
        caller: Caller,
        on_failure: OnFailure,
        keys: Vec<Q>,
        mut loader: impl FnMut(Vec<Q>) -> F,
        loads_once: bool,
    ) -> Result<Vec<Served<T>>, LoadError<E>>
    where
        Q: ToKey<K> + Clone,
        R: IntoIterator<Item = (Q, T)>,
        E: LoaderError<M>,
        F: Future<Output = Result<R, E>>,
    {
        let names = &keys.iter().map(bytes_of).collect::<Result<Vec<_>>>()?;
        let look_up = |at: usize| Ok(Miss::new(&names[at], self.look_up(&keys[at])?));
        let misses = (0..names.len()).map(look_up).collect::<Result<_>>()?;
        let in_order = move |positions: Vec<usize>| {
            let missing: Vec<Q> = positions.iter().map(|&it| keys[it].clone()).collect();
            let load = loader(missing);
            async move {
                let rows = load.await?.into_iter();
                let rows = rows.filter_map(|(key, value)| Some((bytes_of(&key).ok()?, value)));
                let mut rows = HashMap::<_, _>::from_iter(rows);
                Ok(Vec::from_iter(
                    positions.iter().map(|&it| rows.remove(&names[it])),
                ))
            }
        };
        let mut call = Call::new(&self.inner, caller, on_failure);
        call.load_many(misses, in_order, loads_once).await
    }
}

pub(super) fn bytes_of<K>(key: &impl ToKey<K>) -> Result<Bytes> {
    Ok(key.to_key()?.as_ref().into())
}

fn once<A, R>(loader: impl FnOnce(A) -> R) -> impl FnMut(A) -> R {
    let mut loader = Some(loader);
    move |keys| loader.take().expect("the batch loads once")(keys)
}

fn values<T>(served: Vec<Served<T>>) -> Vec<Option<T>> {
    served.into_iter().map(Served::into_value).collect()
}
