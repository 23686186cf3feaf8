//! Loading a key that still has a value to serve: in the background, and less often while it fails.
//!
//! A refresh claims its key only once it runs, so no caller waits for one that is still queued.

use std::collections::HashMap;
use std::pin::Pin;

use super::handle::Inner;
use super::load::{Call, Miss, OnFailure, at_once};
use super::store::millis;
use super::values::Found;
use crate::engine::Millis;
use crate::sync::{Arc, Caller, Oneshot};
use crate::{Bytes, Result};

/// With this many refreshes queued or running, the next is left to a later read.
const MAX_REFRESHES: usize = 256;
/// Refreshes of one key that hang must not take all the threads that a keyspace's caches share.
const MAX_REFRESHES_OF_KEY: usize = 2;
const FIRST_BACKOFF: Millis = 1000;
const LONGEST_BACKOFF: Millis = 60_000;

/// A refresh for an [`async_refresher`](super::CacheBuilder::async_refresher) to spawn.
pub type RefreshTask = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Hands a refresh to a thread or a task.
pub(super) type Refresher<T> = Box<dyn Fn(Refresh<T>) + Send + Sync>;

/// Times are the keyspace's uptime.
#[derive(Default)]
pub(super) struct Refreshes {
    /// When each was asked for, and what is set when it ends.
    running: HashMap<Bytes, (Millis, Arc<Oneshot<()>>)>,
    /// How many refreshes of each key have not ended, counting those that were given up for lost.
    unfinished: HashMap<Bytes, usize>,
    /// The pause after each key's last failure, and when that ends.
    backoffs: HashMap<Bytes, (Millis, Millis)>,
}

/// One refresh in the background. Dropping it ends it, whether or not it ran.
pub(super) struct Refresh<T> {
    cache: Arc<Inner<T>>,
    key: Bytes,
    done: Arc<Oneshot<()>>,
}

impl<T: 'static> Inner<T> {
    /// Sees to a key that is due. Returns false if the caller is to load it.
    pub(super) fn refresh_elsewhere(self: &Arc<Self>, key: &[u8]) -> bool {
        // An untracked copy lives so briefly that it would always be due.
        if self.shared.linked().is_some_and(|it| it.is_offline(key)) {
            return true;
        }
        if self.refresher.is_some() && !self.is_refresher_stuck(key) {
            self.start_refresh(key);
            return true;
        }
        let now = self.uptime();
        self.refreshes.lock().is_backing_off(key, now)
    }

    /// Whether the key has all the refreshes that it may, and they hang. Its callers then load it.
    pub(super) fn is_refresher_stuck(&self, key: &[u8]) -> bool {
        let now = self.uptime();
        let refreshes = self.refreshes.lock();
        let last = refreshes.running.get(key);
        refreshes.is_at_limit(key) && last.is_none_or(|it| now - it.0 >= self.wait_timeout)
    }

    /// Has the refresher load `key`, unless it is doing so or has just failed to. Returns when
    /// that refresh was asked for, and what is set when it ends.
    ///
    /// One that has taken longer than `wait_timeout` is given up for lost.
    pub(super) fn start_refresh(
        self: &Arc<Self>,
        key: &[u8],
    ) -> Option<(Millis, Arc<Oneshot<()>>)> {
        let (refresher, now) = (self.refresher.as_ref()?, self.uptime());
        let is_alive = |since: Millis| now - since < self.wait_timeout;
        let mut refreshes = self.refreshes.lock();
        if let Some(running) = refreshes.running.get(key).filter(|it| is_alive(it.0)) {
            return Some(running.clone());
        }
        if refreshes.running.len() >= MAX_REFRESHES {
            refreshes.running.retain(|_, (since, _)| is_alive(*since));
        }
        let is_full = refreshes.running.len() >= MAX_REFRESHES || refreshes.is_at_limit(key);
        if is_full || refreshes.is_backing_off(key, now) {
            return None;
        }
        *refreshes.unfinished.entry(key.into()).or_default() += 1;
        let done = Arc::new(Oneshot::default());
        refreshes.running.insert(key.into(), (now, done.clone()));
        drop(refreshes);
        refresher(Refresh {
            cache: self.clone(),
            key: key.into(),
            done: done.clone(),
        });
        Some((now, done))
    }
}

impl<T> Inner<T> {
    /// Whether the last refresh of each of `keys` failed.
    pub(super) fn have_all_failed(&self, keys: &[&[u8]]) -> bool {
        let refreshes = self.refreshes.lock();
        keys.iter().all(|&key| refreshes.backoffs.contains_key(key))
    }

    /// Each failure doubles a key's pause, which stays short enough for a few tries before the
    /// value has gone.
    pub(super) fn record_refresh(&self, key: &[u8], succeeded: bool) {
        let now = self.uptime();
        let backoffs = &mut self.refreshes.lock().backoffs;
        if succeeded {
            backoffs.remove(key);
            return;
        }
        if backoffs.len() == backoffs.capacity() {
            backoffs.retain(|_, (_, until)| now - *until < LONGEST_BACKOFF);
            backoffs.reserve(backoffs.len());
        }
        let span = match self.refresh_ahead {
            0 => millis(self.settings.serve_stale),
            window => window,
        };
        let (pause, until) = backoffs.entry(key.into()).or_default();
        let first = (span / 8).clamp(1, FIRST_BACKOFF);
        *pause = (2 * *pause).clamp(first, (span / 2).clamp(1, LONGEST_BACKOFF));
        *until = now + *pause;
    }
}

impl Refreshes {
    fn is_at_limit(&self, key: &[u8]) -> bool {
        (self.unfinished.get(key)).is_some_and(|&count| count >= MAX_REFRESHES_OF_KEY)
    }

    fn is_backing_off(&self, key: &[u8], now: Millis) -> bool {
        (self.backoffs.get(key)).is_some_and(|&(_, until)| now < until)
    }
}

impl<T: 'static> Refresh<T> {
    /// Runs it on the keyspace's threads for refreshes.
    pub(super) fn on_thread(
        self,
        loader: impl FnOnce(&[u8]) -> Result<Option<T>, String> + Send + 'static,
    ) {
        let instance = self.cache.shared.db.instance().clone();
        let loader = |key: &[u8]| std::future::ready(loader(key));
        (instance.caches.refreshers).run(move || at_once(self.run(Caller::Thread, loader)));
    }

    pub(super) async fn run<F: Future<Output = Result<Option<T>, String>>>(
        self,
        caller: Caller,
        loader: impl FnOnce(&[u8]) -> F,
    ) {
        let (cache, key) = (&self.cache, &*self.key);
        let Ok(found @ (Found::Due(_) | Found::Stale(_))) = cache.find(key) else {
            return;
        };
        let mut call = Call::new(cache, caller, OnFailure::GiveUp);
        let _counted = call.load(Miss::new(key, found), || loader(key)).await;
    }
}

impl<T> Drop for Refresh<T> {
    fn drop(&mut self) {
        let mut refreshes = self.cache.refreshes.lock();
        let running = &mut refreshes.running;
        if (running.get(&self.key)).is_some_and(|(_, done)| Arc::ptr_eq(done, &self.done)) {
            running.remove(&self.key);
        }
        match refreshes.unfinished.get_mut(&self.key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = refreshes.unfinished.remove(&self.key),
        }
        drop(refreshes);
        self.done.set(());
    }
}
