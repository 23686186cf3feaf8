//! What all the handles of one name share, how a new handle finds it, and closing it with the last.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::future::poll_fn;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use rand::RngExt;

use super::flights::Flights;
use super::second_level::{InvalidationListener, Invalidations, Link};
use super::stats::{Counters, Event};
use super::store::LiveType;
use crate::engine::{Engine, Millis, Namespace, NamespaceOptions, Ticket};
use crate::sync::{Arc, AtomicBool, Caller, Instant, Mutex, Oneshot, Pool, RwLock};
use crate::sync::{Weak, block_until};
use crate::{Bytes, Error, Keyspace, Result};

const REFRESH_THREADS: usize = 16;
/// How long dropping a cache waits for the second level to take the invalidations that it is owed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One cache, whatever type its handles read it as. [`store`](super::store) has its entries.
pub(crate) struct Shared {
    /// It comes before the keyspace, so that it is dropped while that is still open.
    pub(super) entries: Namespace,
    pub(super) db: Keyspace,
    /// `None` if the entries are encoded.
    pub(super) live: Option<Arc<dyn LiveType>>,
    pub(super) time_to_idle: Option<Millis>,
    pub(super) is_tagged: bool,
    /// What comes before a user's key in the keyspace and in the second level.
    pub(super) prefix: Box<[u8]>,
    pub(super) flights: Arc<Flights>,
    pub(super) link: Option<Link>,
    pub(super) counters: Counters,
    pub(super) pins: RwLock<HashSet<Bytes>>,
    /// Saves each store a lock in a cache that pins nothing.
    pub(super) has_had_pins: AtomicBool,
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
        self.engine().now()
    }

    /// Removes `key` from both levels.
    pub(super) fn invalidate(self: &Arc<Self>, key: &[u8]) -> Result<()> {
        self.counters.count(Event::Invalidation);
        let remote = self.linked().map_or(Ok(()), |it| it.invalidate(key));
        remote.and(self.remove(key))
    }

    pub(super) fn invalidate_many(self: &Arc<Self>, keys: &[Bytes]) -> Result<()> {
        self.counters.add(Event::Invalidation, keys.len());
        let remote = self.linked().map_or(Ok(()), |it| it.invalidate_many(keys));
        (keys.iter().map(|key| self.remove(key))).fold(remote, Result::and)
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
    pub(super) async fn write<R: Send + 'static>(
        self: &Arc<Self>,
        caller: Caller,
        write: impl FnOnce(&Arc<Self>) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let deferred = |shared: &Arc<Self>| shared.engine().defer(|| write(shared));
        let (written, ticket) = match self.link {
            Some(_) => self.blocking(caller, deferred).await,
            None => deferred(self),
        };
        self.when_durable(caller, written, ticket).await
    }

    pub(super) async fn when_durable<R>(
        &self,
        caller: Caller,
        written: Result<R>,
        ticket: Ticket,
    ) -> Result<R> {
        if caller == Caller::Task {
            poll_fn(|context| self.engine().poll_for(ticket, context.waker())).await;
        }
        let durable = self.engine().wait_for(ticket);
        written.and_then(|output| durable.map(|()| output))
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
            (self.linked())
                .inspect(|it| it.link.enqueue(it.part_of(&key), Invalidations::of(&key)));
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

/// How a cache's entries are kept. The first handle of a name decides it for all.
pub(super) struct Layout {
    pub(super) live: Option<Arc<dyn LiveType>>,
    pub(super) options: NamespaceOptions,
    pub(super) time_to_idle: Option<Millis>,
    pub(super) is_tagged: bool,
    pub(super) link: Option<Link>,
}

/// What users' handles hold, and background work does not. Dropping it closes the cache.
pub(super) struct OpenCache {
    pub(super) shared: Arc<Shared>,
    subscription: Option<Box<dyn Send + Sync>>,
}

impl OpenCache {
    /// The cache that is open under `name`, or else a new one.
    pub(super) fn named(db: Keyspace, name: &str, layout: Layout) -> Result<Arc<Self>> {
        db.engine().check_process()?;
        let (instance, identity) = (db.instance().clone(), (db.database(), name.into()));
        let type_of =
            |live: &Option<Arc<dyn LiveType>>| live.as_deref().map(|it| <dyn Any>::type_id(it));
        let (live, is_tagged, needs_link) = (
            type_of(&layout.live),
            layout.is_tagged,
            layout.link.is_some(),
        );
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
                let new = Arc::new(Self::new(db, name, flights, layout)?);
                instance.caches.look_up(&identity, |(open, _)| {
                    let first = open.upgrade().unwrap_or_else(|| new.clone());
                    *open = Arc::downgrade(&first);
                    first
                })
            }
        };
        let difference = match &*open.shared {
            it if type_of(&it.live) != live => "with values of another kind",
            it if it.is_tagged && !is_tagged => "with tags",
            it if !it.is_tagged && is_tagged => "without tags",
            it if it.link.is_none() && needs_link => "without a second level",
            _ => return Ok(open),
        };
        let reason = format!("the cache {name:?} is already open {difference}");
        Err(Error::InvalidSetting(reason.into()))
    }

    fn new(db: Keyspace, name: &str, flights: Arc<Flights>, layout: Layout) -> Result<Self> {
        let (engine, prefix) = (db.engine(), prefix_of(name));
        let entries = match layout.live {
            Some(_) => Namespace::live(engine, layout.options),
            None => Namespace::prefixed(engine, db.database() as u8, &prefix, layout.options),
        };
        let shared = Arc::new(Shared {
            entries: entries?,
            db,
            live: layout.live,
            time_to_idle: layout.time_to_idle,
            is_tagged: layout.is_tagged,
            prefix,
            flights,
            link: layout.link,
            counters: Counters::new(name),
            pins: RwLock::default(),
            has_had_pins: false.into(),
            postponed: Mutex::default(),
            has_postponed: false.into(),
            second_deletes: Mutex::default(),
        });
        let subscribe = |link: &Link| {
            let listener = Arc::new(InvalidationListener(Arc::downgrade(&shared)));
            link.level.subscribe(&shared.prefix, listener)
        };
        Ok(Self {
            subscription: shared.link.as_ref().map(subscribe).transpose()?,
            shared,
        })
    }
}

impl Drop for OpenCache {
    fn drop(&mut self) {
        match self.shared.engine().check_process() {
            Ok(()) => self.shared.close(),
            // The second level's connection, and what that is owed, are the parent's.
            Err(_) => mem::forget(self.subscription.take()),
        }
    }
}

/// No cache's prefix is the start of another's.
pub(super) fn prefix_of(name: &str) -> Box<[u8]> {
    format!("cache:{}:{name}:", name.len()).into_bytes().into()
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
