//! The concurrent keyspace: tables, locks, transactions, expiry and eviction.
//!
//! The engine knows nothing of what a command means. An operation gets a [`View`] of one key or
//! a [`Txn`] over several, and each duty that every operation shares has one home:
//!
//! | home | duties |
//! |---|---|
//! | entering ([`Engine::read`], [`Engine::transact`]) | refusing re-entry, locking in ascending order |
//! | looking up a key | lazy expiry, refusing a denied write, the type check, the eviction word, hit and miss counts |
//! | the write guard ([`KeyGuard`]) | admission, accounting, keeping the old value for rollback and captures, recording the effect |
//! | commit | serving waiters, tripping watches, delivering messages, the replication log, the sink; after unlocking: waking, freeing, eviction, the listener, waiting for the sink |
//!
//! The modules are in order: each imports only those above it, and a test checks that.
//! `docs/architecture.md` gives the reasons for the design.

// The parts that an `Engine` is made of. They know nothing of it.
mod flags;
mod time;
mod worker;

mod store;

mod budget;
mod effect;
mod eviction;
mod pubsub;

mod replication_log;
mod shard;
mod thread;

mod compaction;
mod evictor;

// What an `Engine` does with them.
mod observers;
mod view;

mod txn;

mod expiry;
mod libraries;
mod read;
mod settings;
mod stats;
mod wait;
mod watch;

mod background;
mod namespace;
mod replication;
#[cfg(any(test, fuzzing))]
mod validate;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};
use std::time::SystemTime;

use crossbeam_utils::CachePadded;
use rand::prelude::*;

pub(crate) use budget::Resource;
pub(crate) use effect::{Change, Effect, Encoding, Record, Ticket};
pub(crate) use effect::{HashChange, ListChange, SetChange, SortedSetChange};
pub use effect::{Removal, RemovalCause};
pub(crate) use eviction::PastUse;
pub use eviction::{Candidate, Evictable, Eviction, EvictionPolicy, Samples, Turnover};
pub(crate) use evictor::PolicyChoice;
pub(crate) use flags::DenyReason;
pub(crate) use namespace::{Namespace, NamespaceOptions};
pub(crate) use observers::{EffectSink, Listener, Tracker};
pub use pubsub::{BufferLimit, KeyspaceEvents, Message};
pub(crate) use pubsub::{Event, Subscriber, SubscriptionCounts, Topic, WhenFull};
pub(crate) use read::{Capture, Cursor};
pub use replication_log::{Link, ReplicaStats, ReplicationStats, Role};
pub(crate) use replication_log::{Position, random_id};
pub use stats::Stats;
pub use store::Bytes;
pub(crate) use store::{DATABASES, Entry, Key, Name};
pub use time::{Clock, ClockObserver, ManualClock};
pub(crate) use time::{Millis, since_epoch, to_millis, to_time};
pub(crate) use txn::{DynamicTxn, KeyGuard, Run, Scope, Staging, StringPut, Txn, Writer};
pub(crate) use txn::{Request, Taken, Waiter, Wanted};
pub(crate) use view::{Shared, View};
pub(crate) use wait::Wait;
pub(crate) use watch::Watch;

use crate::sync::{Arc, AtomicBool, AtomicU64, AtomicUsize, Mine, Mutex, MutexGuard, OnDrop};
use crate::sync::{Ordering, PerProcess, Weak, entropy, fork::ChildHook, wake_all};
use crate::types::{integer, stream::BlockLimits};
use crate::{Error, Result};
use budget::Budget;
use compaction::Registration;
use evictor::Evictor;
use flags::{Flag, Flags};
use libraries::Libraries;
use observers::Observers;
use pubsub::Broker;
use replication_log::ReplicationLog;
use shard::Shards;
use store::Address;
use thread::{Entered, ThreadState};
use time::TimeSource;
use txn::Waiters;
use worker::Worker;

/// What an engine is made with and keeps for life.
#[derive(Default)]
pub(crate) struct EngineOptions {
    /// About the most keys that it will hold.
    pub(crate) expected_keys: Option<usize>,
    pub(crate) seed: Option<u64>,
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) listener: Option<Listener>,
}

pub(crate) struct Engine {
    shards: Shards,
    /// After `shards`, so that it is the last to let go of them.
    _registration: Registration,
    hasher: ahash::RandomState,
    collection_seed: u64,
    /// Advanced by each command that needs random numbers.
    next_seed: CachePadded<AtomicU64>,
    flags: Flags,
    budget: Budget<ThreadState>,
    evictor: Evictor,
    clock: TimeSource,
    worker: Arc<Worker>,
    has_sweeper: AtomicBool,
    observers: Observers,
    waiters: Arc<Waiters>,
    pub(crate) broker: Arc<Broker>,
    pub(crate) replication_log: Box<ReplicationLog>,
    libraries: Mutex<Libraries>,
    /// The entries and the bytes that fill a block of a stream.
    block_limits: [AtomicUsize; 2],
    /// The numbers of the databases that caches of live values have taken.
    live_databases: Mutex<BTreeSet<u8>>,
    /// The counters when they were last reset.
    stats_at_reset: PerProcess<Mutex<Stats>>,
    /// The handles that users hold, which the worker's and the clock's are not.
    handles: CachePadded<AtomicUsize>,
    me: Weak<Self>,
    _on_fork: ChildHook,
}

impl Engine {
    /// An engine without limits, and with no handle counted yet.
    pub(crate) fn new(options: EngineOptions) -> Arc<Self> {
        Self::create(options, None)
    }

    /// With a `parent`, it is a cache's private engine, which borrows that one's threads.
    fn create(options: EngineOptions, parent: Option<&Self>) -> Arc<Self> {
        let is_seeded = options.seed.is_some();
        let mut rng = SmallRng::seed_from_u64(options.seed.unwrap_or_else(entropy));
        let [k0, k1, k2, k3] = rng.random();
        let evictor = Evictor::new(rng.random(), is_seeded);
        let shards = Shards::new(options.expected_keys, &evictor.policy());
        let engine = Arc::new_cyclic(|me| Self {
            _registration: Registration::new(shards.locks.clone()),
            shards,
            hasher: ahash::RandomState::with_seeds(k0, k1, k2, k3),
            collection_seed: rng.random(),
            next_seed: AtomicU64::new(rng.random()).into(),
            flags: Flags::default(),
            budget: Budget::new(is_seeded, parent.is_none()),
            evictor,
            clock: TimeSource::new(options.clock),
            worker: parent.map_or_else(|| Arc::new(Worker::new()), |it| it.worker.clone()),
            has_sweeper: false.into(),
            observers: Observers {
                listener: options.listener,
                ..Observers::default()
            },
            waiters: Arc::default(),
            broker: Arc::default(),
            replication_log: Box::default(),
            libraries: Mutex::default(),
            block_limits: [BlockLimits::DEFAULT.entries, BlockLimits::DEFAULT.bytes]
                .map(Into::into),
            live_databases: Mutex::default(),
            stats_at_reset: PerProcess::default(),
            handles: CachePadded::default(),
            me: me.clone(),
            _on_fork: Self::close_when_forked(me.clone()),
        });
        (engine.flags).set(Flag::HasListener, engine.observers.listener.is_some());
        engine.clock.register(ClockObserver(engine.me.clone()));
        // A user's clock that has to be polled is not read before something needs the time.
        if !engine.clock.is_polled() || engine.clock.custom.is_none() {
            engine.evictor.use_clock.mark(engine.now());
        }
        engine
    }

    /// Another thread may be halfway through a write at the fork. So the child's copy refuses every
    /// call before it takes a lock, and is never dropped.
    fn close_when_forked(engine: Weak<Self>) -> ChildHook {
        ChildHook::new(move || {
            if let Some(engine) = engine.upgrade() {
                for flag in [Flag::Forked, Flag::Closed, Flag::WritesDenied] {
                    engine.flags.set(flag, true);
                }
                std::mem::forget(engine);
            }
        })
    }

    /// Fails in a forked child of the process that made the engine.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.flags.check_process()
    }

    #[inline(always)]
    pub(crate) fn key<'a>(&self, db: u8, name: &'a [u8]) -> Key<'a> {
        let address = self.address(Name::Bytes(name));
        Key { address, db, name }
    }

    /// The key of a live value, where the text of a number has that number's address.
    #[inline(always)]
    fn live_key<'a>(&self, db: u8, name: &'a [u8]) -> Key<'a> {
        let number = integer::parse_unsigned(name);
        let address = self.address(number.map_or(Name::Bytes(name), Name::Number));
        Key { address, db, name }
    }

    #[inline(always)]
    fn address(&self, name: Name) -> Address {
        let mut hasher = self.hasher.build_hasher();
        match name {
            Name::Bytes(bytes) => hasher.write(bytes),
            Name::Number(number) => hasher.write_u64(number),
        }
        Address::from_hash(hasher.finish(), self.shards.last)
    }

    #[inline]
    fn is_private(&self) -> bool {
        !self.budget.counts_overhead
    }

    /// The seed to build a collection with, for this engine to hold.
    pub(crate) fn collection_seed(&self) -> u64 {
        self.collection_seed
    }

    pub(crate) fn rng(&self) -> SmallRng {
        SmallRng::seed_from_u64(self.next_seed.fetch_add(1, Ordering::Relaxed))
    }

    /// No shard may be locked while the result is held.
    pub(crate) fn libraries(&self) -> MutexGuard<'_, Libraries> {
        self.libraries.lock()
    }

    /// What the clock says, at its own precision. Deadlines go by [`Txn::now`].
    pub(crate) fn time(&self) -> SystemTime {
        self.clock.time()
    }

    #[inline]
    pub(crate) fn now(&self) -> Millis {
        self.clock.now()
    }

    /// Milliseconds from some fixed start. They follow a test's clock forward, and no clock back.
    #[inline]
    pub(crate) fn uptime(&self) -> Millis {
        self.clock.uptime()
    }

    /// Whether `time` is so far off that there is no need to read the clock.
    #[inline]
    pub(crate) fn is_distant(&self, time: Millis) -> bool {
        self.clock.is_distant(time)
    }

    /// False for a clock that moves only in jumps, and reports each.
    pub(crate) fn polls_clock(&self) -> bool {
        self.clock.is_polled()
    }

    #[inline(always)]
    pub(crate) fn is_replica(&self) -> bool {
        self.flags.is(Flag::Replica)
    }

    /// Whether usage is over a limit that eviction could not bring it back under. No limit binds
    /// a replica.
    #[inline]
    pub(crate) fn is_over_limit(&self) -> bool {
        self.budget.is_exceeded() && !self.is_replica()
    }

    /// The error that a write would get now.
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.flags.check_writable()
    }

    /// The error that a primary's change would get now.
    pub(crate) fn check_can_follow(&self) -> Result<()> {
        self.flags.check_can_follow()
    }

    /// See [`Flags::deny_writes`].
    pub(crate) fn deny_writes(&self, reason: DenyReason, error: Option<Error>) {
        self.flags.deny_writes(reason, error);
    }

    /// Fails if the engine is closed, or if this thread may not use it now.
    pub(crate) fn check_usable(&self) -> Result<()> {
        self.enter().map(drop)
    }

    /// Delivers `message` at once, and returns how many subscriptions it reached.
    pub(crate) fn publish(&self, message: &Message) -> Result<usize> {
        self.check_usable()?;
        Ok(self.broker.publish(message))
    }

    /// Runs users' code that would deadlock if it used the keyspace, and now gets an error instead.
    pub(crate) fn forbid_reentry<R>(&self, body: impl FnOnce() -> R) -> R {
        let _entered = self.enter();
        body()
    }

    #[inline(always)]
    fn enter(&self) -> Result<Entered<'_>> {
        self.enter_as(self.budget.threads.mine())
    }

    #[inline(always)]
    fn enter_as<'e>(&self, thread: Mine<'e, ThreadState>) -> Result<Entered<'e>> {
        self.flags.check_open()?;
        Entered::enter(thread)
    }

    /// Until the result is dropped, this thread's reads do not count as uses of their keys.
    pub(crate) fn suspend_touching(&self) -> impl Sized {
        let thread = self.budget.threads.mine();
        thread.no_touch.store(true, Ordering::Relaxed);
        OnDrop(move || thread.no_touch.store(false, Ordering::Relaxed))
    }

    /// Runs `load`, which replays stored data, and then catches up with the present.
    pub(crate) fn load<R>(&self, load: impl FnOnce() -> Result<R>) -> Result<R> {
        self.flags.set(Flag::Loading, true);
        let loaded = load()?;
        self.flags.set(Flag::Loading, false);
        self.reset_stats();
        Ok(loaded)
    }

    /// Ends all writing, lets `finish` see the final state, and then refuses everything.
    pub(crate) fn close(&self, finish: impl FnOnce() -> Result<()>) -> Result<()> {
        self.transact(Scope::Everything, |_| {
            if self.check_writable() == Err(Error::Closed) {
                return Err(Error::Closed);
            }
            self.deny_writes(DenyReason::Closing, Some(Error::Closed));
            Ok(())
        })?;
        self.worker.timer.stop();
        let finished = finish();
        self.flags.set(Flag::Closed, true);
        self.wake_every_waiter();
        let mut readers = Vec::new();
        self.replication_log.state.lock().take_wakers(&mut readers);
        wake_all(readers);
        self.broker.shut_down();
        finished
    }

    pub(crate) fn add_handle(&self) {
        self.handles.fetch_add(1, Ordering::Relaxed);
    }

    /// Drops a handle if there are others, and returns whether there were.
    #[cfg(feature = "tokio")]
    pub(crate) fn drop_spare_handle(&self) -> bool {
        let one_less = |handles| (handles > 1).then(|| handles - 1);
        (self.handles)
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, one_less)
            .is_ok()
    }

    /// Stops the background thread, the sink and the subscriptions if this was the last handle.
    pub(crate) fn drop_handle(&self) {
        if self.handles.fetch_sub(1, Ordering::AcqRel) == 1 && self.check_process().is_ok() {
            self.worker.timer.stop();
            self.observers
                .sink
                .get()
                .inspect(|sink| sink.shut_down(self));
            self.broker.shut_down();
        }
    }
}
