//! What all the handles of one name share, how a new handle finds it, and closing it with the last.

use std::collections::{HashMap, HashSet};
use std::future::poll_fn;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use rand::RngExt;

use super::flights::Flights;
use super::second_level::{Backlog, InvalidationListener, Link};
use super::stats::{Counters, Event};
use crate::engine::{Engine, Millis, to_millis};
use crate::sync::{Arc, AtomicBool, Caller, Instant, Mutex, Oneshot, Pool, RwLock};
use crate::sync::{Weak, block_until};
use crate::{Bytes, Error, Keyspace, Result};

const REFRESH_THREADS: usize = 16;
/// How long dropping a cache waits for the second level to take the invalidations that it is owed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One cache, whatever type its handles read it as. [`store`](super::store) has its entries.
pub(crate) struct Shared {
    pub(super) db: Keyspace,
    /// What comes before a user's key in the keyspace and in the second level.
    pub(super) prefix: Box<[u8]>,
    pub(super) flights: Arc<Flights>,
    pub(super) link: Option<Link>,
    pub(super) counters: Counters,
    pub(super) pins: RwLock<HashSet<Bytes>>,
    /// Removals that were asked for under the keyspace's locks. `None` stands for every key.
    pub(super) postponed: Mutex<Vec<Option<Bytes>>>,
    pub(super) has_postponed: AtomicBool,
    /// How many second deletes each key is still owed.
    second_deletes: Mutex<HashMap<Bytes, usize>>,
}

impl Shared {
    #[inline]
    pub(super) fn engine(&self) -> &Engine {
        self.db.engine()
    }

    pub(super) fn now(&self) -> Millis {
        to_millis(self.engine().time())
    }

    /// Removes `key` from both levels.
    pub(super) fn invalidate(self: &Arc<Self>, key: &[u8]) -> Result<()> {
        self.counters.count(Event::Invalidation);
        let remote = self.linked().map_or(Ok(()), |it| it.invalidate(key));
        remote.and(self.remove(key))
    }

    pub(super) fn invalidate_all(self: &Arc<Self>) -> Result<()> {
        self.counters.count(Event::Invalidation);
        let remote = self.linked().map_or(Ok(()), |it| it.invalidate_all());
        remote.and(self.clear())
    }

    /// Invalidates `key` after `delay`, or when the cache is closed.
    pub(super) fn invalidate_later(self: &Arc<Self>, key: Bytes, delay: Duration) {
        *self.second_deletes.lock().entry(key.clone()).or_default() += 1;
        self.after(delay, move |shared| {
            let mut owed = shared.second_deletes.lock();
            match owed.get_mut(&key) {
                None => return,
                Some(1) => _ = owed.remove(&key),
                Some(count) => *count -= 1,
            }
            drop(owed);
            let _counted_and_queued = shared.engine().defer(|| shared.invalidate(&key));
        });
    }

    /// Runs a write that is durable when this returns, without blocking a task.
    pub(super) async fn write(
        self: &Arc<Self>,
        caller: Caller,
        write: impl FnOnce(&Arc<Self>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let deferred = |shared: &Arc<Self>| shared.engine().defer(|| write(shared));
        let (written, ticket) = match self.link {
            Some(_) => self.blocking(caller, deferred).await,
            None => deferred(self),
        };
        if caller == Caller::Task {
            poll_fn(|context| self.engine().poll_for(ticket, context.waker())).await;
        }
        written.and(self.engine().wait_for(ticket))
    }

    /// Runs a job that may block. Once begun it is finished, even if a task is dropped.
    pub(super) async fn blocking<R: Send + 'static>(
        self: &Arc<Self>,
        caller: Caller,
        job: impl FnOnce(&Arc<Self>) -> R + Send + 'static,
    ) -> R {
        if caller == Caller::Thread {
            return job(self);
        }
        let result = Arc::new(Oneshot::default());
        let sender = result.clone();
        self.in_background(move |it| _ = sender.set(catch_unwind(AssertUnwindSafe(|| job(it)))));
        result.wait().await;
        let result = result.take().expect("it has been set");
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub(super) fn in_background(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let shared = self.clone();
        self.engine().spawn(move || job(&shared));
    }

    /// Runs `job` after `delay`, unless the cache is gone by then.
    pub(super) fn after(
        self: &Arc<Self>,
        delay: Duration,
        job: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) {
        let shared = Arc::downgrade(self);
        // The timer's thread must not wait for a network. But whoever moves a manual clock expects
        // what that makes due to be done.
        let due = move || match shared.upgrade() {
            Some(it) if it.link.is_some() && it.engine().polls_clock() => it.in_background(job),
            Some(it) => job(&it),
            None => {}
        };
        self.engine().after(delay, due).detach();
    }

    /// Makes a last attempt at the invalidations that are owed.
    fn close(self: &Arc<Self>) {
        for key in mem::take(&mut *self.second_deletes.lock()).into_keys() {
            let _ = self.remove(&key);
            (self.linked()).inspect(|it| it.link.owe(it.part_of(&key), Backlog::of(&key)));
        }
        if self.remove_postponed().is_err() {
            self.in_background(|shared| _ = shared.remove_postponed());
        }
        let Some(link) = &self.link else { return };
        self.remove_pinned_copies();
        if link.queued() > 0 {
            let done = Arc::new(Oneshot::default());
            let sender = done.clone();
            self.in_background(move |shared| {
                shared.linked().inspect(|linked| linked.replay_all());
                sender.set(());
            });
            block_until(Some(Instant::now() + CLOSE_TIMEOUT), done.wait());
        }
    }
}

/// What users' handles hold, and background work does not. Dropping it closes the cache.
pub(super) struct OpenCache {
    pub(super) shared: Arc<Shared>,
    _subscription: Option<Box<dyn Send + Sync>>,
}

impl OpenCache {
    /// The cache that is open under `name`, or else a new one.
    pub(super) fn named(db: Keyspace, name: &str, link: Option<Link>) -> Result<Arc<Self>> {
        let (instance, identity) = (db.instance().clone(), (db.database(), name.into()));
        let needs_link = link.is_some();
        let (open, flights) = instance.caches.look_up(&identity, |(open, known)| {
            let new = || Arc::new(Flights::new(db.engine().rng().random()));
            let flights = known.upgrade().unwrap_or_else(new);
            *known = Arc::downgrade(&flights);
            (open.upgrade(), flights)
        });
        let open = match open {
            Some(open) => open,
            None => {
                // Subscribing may take long, so it holds no lock, and a rival may finish first.
                let new = Arc::new(Self::new(db, name, flights, link)?);
                instance.caches.look_up(&identity, |(open, _)| {
                    let first = open.upgrade().unwrap_or_else(|| new.clone());
                    *open = Arc::downgrade(&first);
                    first
                })
            }
        };
        if needs_link && open.shared.link.is_none() {
            let reason = format!("the cache {name:?} is already open without a second level");
            return Err(Error::InvalidSetting(reason.into()));
        }
        Ok(open)
    }

    fn new(db: Keyspace, name: &str, flights: Arc<Flights>, link: Option<Link>) -> Result<Self> {
        let shared = Arc::new(Shared {
            db,
            prefix: format!("cache:{}:{name}:", name.len()).into_bytes().into(),
            flights,
            link,
            counters: Counters::new(name),
            pins: RwLock::default(),
            postponed: Mutex::default(),
            has_postponed: false.into(),
            second_deletes: Mutex::default(),
        });
        let subscribe = |link: &Link| {
            let listener = Arc::new(InvalidationListener(Arc::downgrade(&shared)));
            link.level.subscribe(&shared.prefix, listener)
        };
        Ok(Self {
            _subscription: shared.link.as_ref().map(subscribe).transpose()?,
            shared,
        })
    }
}

impl Drop for OpenCache {
    fn drop(&mut self) {
        self.shared.close();
    }
}

/// The database and the name.
type Identity = (usize, Box<str>);

/// A cache's flights outlive it while a refresh is ending, and a successor must be able to void that.
type Registration = (Weak<OpenCache>, Weak<Flights>);

/// The caches of one keyspace.
pub(crate) struct Registry {
    caches: Mutex<HashMap<Identity, Registration>>,
    /// Apart from the keyspace's other threads, so that a slow source does not hold up a second level.
    pub(super) refreshers: Pool,
}

impl Default for Registry {
    fn default() -> Self {
        Self {
            caches: Mutex::default(),
            refreshers: Pool::new("larder-refresh", REFRESH_THREADS),
        }
    }
}

impl Registry {
    fn look_up<R>(&self, identity: &Identity, body: impl FnOnce(&mut Registration) -> R) -> R {
        let mut caches = self.caches.lock();
        if caches.len() == caches.capacity() {
            caches.retain(|_, (_, flights)| flights.strong_count() > 0);
            let open = caches.len();
            caches.reserve(open);
        }
        body(caches.entry(identity.clone()).or_default())
    }
}
