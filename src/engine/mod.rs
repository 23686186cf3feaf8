//! The concurrent keyspace: tables, locks, transactions, expiry and eviction.
//!
//! The engine knows nothing of what a command means. An operation gets a [`View`] of one key or
//! a [`Txn`] over several, and each duty that every operation shares has one home:
//!
//! | home | duties |
//! |---|---|
//! | entering ([`Engine::read`], [`Engine::transact`]) | refusing re-entry, locking in ascending order |
//! | looking up a key | lazy expiry, refusing a barred write, the type check, the eviction word, hit and miss counts |
//! | the write guard ([`KeyGuard`](txn::KeyGuard)) | admission, accounting, keeping the old value for rollback and captures, recording the effect |
//! | commit | serving waiters, the sink, the history, tripping watches, delivering messages; after unlocking: waking subscribers, freeing, eviction, the listener, waiting for the sink |
//!
//! `docs/architecture.md` gives the reasons.

mod budget;
mod changes;
mod eviction;
mod history;
mod libraries;
mod local;
mod pubsub;
mod read;
mod standing;
mod stats;
mod store;
mod time;
mod txn;
#[cfg(any(test, fuzzing))]
mod validate;
mod wait;
mod worker;

use std::hash::{BuildHasher, Hasher};
use std::ops::RangeInclusive;
use std::time::SystemTime;

use crossbeam_utils::CachePadded;
use rand::prelude::*;

pub(crate) use budget::Resource;
pub(crate) use changes::{
    Change, Effect, EffectSink, Encoding, Listener, Record, Ticket, Tracker, Watch,
};
pub use changes::{Removal, RemovalCause};
pub use eviction::{Candidate, Evictable, Eviction, EvictionPolicy, Samples, Turnover};
pub(crate) use eviction::{PastUse, PolicyChoice};
pub use history::{Link, ReplicaStats, ReplicationStats, Role};
pub(crate) use history::{Position, random_id};
pub use pubsub::{BufferLimit, KeyspaceEvents, Message};
pub(crate) use pubsub::{Census, Event, Subscriber, Topic, WhenFull};
pub(crate) use read::{Capture, Cursor, View};
pub(crate) use standing::Bar;
pub use stats::Stats;
pub use store::Bytes;
pub(crate) use store::{DATABASES, Entry, Key};
pub use time::{Clock, ClockObserver, ManualClock};
pub(crate) use time::{Millis, since_epoch, to_millis, to_time};
pub(crate) use txn::{HashChange, ListChange, SetChange, SortedSetChange};
pub(crate) use txn::{KeyGuard, Roaming, Scope, Shared, Staging, Txn, Writer};
pub(crate) use txn::{Run, StringPut};
pub(crate) use wait::{Request, Taken, Wait, Waiter, Wanted};

use crate::sync::{
    Arc, AtomicBool, AtomicU64, AtomicUsize, Mine, Mutex, OnceLock, Ordering, RwLock, Weak, entropy,
};
use crate::{Error, Result};
use budget::Ledger;
use eviction::Evictions;
use history::History;
use local::{Inside, Local};
use pubsub::Broker;
use standing::{Flag, Standing};
use store::{Address, Shard, ShardSet};
use time::SystemClock;
use wait::Roster;
use worker::Worker;

/// Enough that threads rarely meet, and that resizing one table takes well under a millisecond.
const MAX_SHARDS: usize = 1 << u8::BITS;
const MIN_SHARDS: usize = 16;
/// A small cache has fewer shards: with a handful of keys in each, tables would be mostly
/// overhead, and sampling would take a lock for every few keys.
const KEYS_PER_SHARD: usize = 64;

/// What an engine is made with and keeps for life.
#[derive(Default)]
pub(crate) struct Parts {
    /// About the most keys that it will hold.
    pub(crate) expected_keys: Option<usize>,
    pub(crate) seed: Option<u64>,
    pub(crate) clock: Option<Box<dyn Clock>>,
    pub(crate) listener: Option<Listener>,
}

pub(crate) struct Engine {
    /// A power of two of them.
    shards: Box<[CachePadded<RwLock<Shard>>]>,
    last_shard: u8,
    /// Shared by those who wait for shards in ascending order, and held alone by one who [roams](Self::roam).
    gate: CachePadded<RwLock<()>>,
    libraries: Mutex<libraries::Libraries>,
    hasher: ahash::RandomState,
    collection_seed: u64,
    /// Advanced by each command that needs random numbers.
    dice: CachePadded<AtomicU64>,
    ledger: Ledger,
    evictions: Evictions,
    populated_shards: ShardSet,
    timed_shards: ShardSet,
    clock: Box<dyn Clock>,
    clock_reports_moves: AtomicBool,
    clock_knows_soon: bool,
    alarm: time::Alarm,
    /// The user gave a seed, so eviction must not depend on how fast the program runs.
    repeatable: bool,
    listener: Option<Listener>,
    sink: OnceLock<Arc<dyn EffectSink>>,
    pub(crate) history: Box<History>,
    standing: Standing,
    pub(crate) broker: Broker,
    trackers: changes::Trackers,
    worker: Worker,
    roster: Arc<Roster>,
    /// The handles that users hold, which the worker's and the clock's are not.
    handles: CachePadded<AtomicUsize>,
    /// The counters when they were last reset.
    stats_at_reset: Mutex<Stats>,
    me: Weak<Self>,
}

impl Engine {
    /// An engine without limits, and with no handle counted yet.
    pub(crate) fn new(parts: Parts) -> Arc<Self> {
        let seed = parts.seed.unwrap_or_else(entropy);
        let mut rng = SmallRng::seed_from_u64(seed);
        let [k0, k1, k2, k3] = rng.random();
        let evictions = Evictions::new(rng.random());
        let policy = evictions.policy();
        let shard = |_| {
            RwLock::new(Shard {
                policy: policy.clone(),
                databases: <_>::default(),
                interests: <_>::default(),
                links: <_>::default(),
            })
            .into()
        };
        let wanted = parts
            .expected_keys
            .map_or(MAX_SHARDS, |keys| keys / KEYS_PER_SHARD);
        let shards = wanted.clamp(MIN_SHARDS, MAX_SHARDS).next_power_of_two();
        let has_system_clock = parts.clock.is_none();
        let engine = Arc::new_cyclic(|me| Self {
            shards: (0..shards).map(shard).collect(),
            last_shard: (shards - 1) as u8,
            gate: CachePadded::default(),
            libraries: Mutex::default(),
            hasher: ahash::RandomState::with_seeds(k0, k1, k2, k3),
            collection_seed: rng.random(),
            dice: AtomicU64::new(rng.random()).into(),
            ledger: Ledger::new(parts.seed.is_some()),
            evictions,
            populated_shards: ShardSet::default(),
            timed_shards: ShardSet::default(),
            clock: parts.clock.unwrap_or_else(|| Box::new(SystemClock)),
            clock_reports_moves: false.into(),
            clock_knows_soon: has_system_clock && SystemClock::knows_soon(),
            alarm: <_>::default(),
            repeatable: parts.seed.is_some(),
            listener: parts.listener,
            sink: OnceLock::new(),
            history: Box::new(History::new()),
            standing: Standing::default(),
            broker: Broker::default(),
            trackers: <_>::default(),
            worker: Worker::default(),
            roster: Arc::default(),
            handles: CachePadded::default(),
            stats_at_reset: Mutex::default(),
            me: me.clone(),
        });
        let reports_moves = engine.clock.observe(ClockObserver(engine.me.clone()));
        engine
            .clock_reports_moves
            .store(reports_moves, Ordering::Relaxed);
        // A user's clock that has to be polled is not read before something needs the time.
        if reports_moves || has_system_clock {
            engine.evictions.start_at(engine.now());
        }
        engine
    }

    #[inline(always)]
    pub(crate) fn key<'a>(&self, db: u8, name: &'a [u8]) -> Key<'a> {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name);
        Key {
            address: Address::from_hash(hasher.finish(), self.last_shard),
            db,
            name,
        }
    }

    /// The seed to build a collection with, for this engine to hold.
    pub(crate) fn collection_seed(&self) -> u64 {
        self.collection_seed
    }

    /// Whether usage is over a limit that eviction could not bring it back under. No limit binds
    /// a replica.
    #[inline]
    pub(crate) fn is_over_limit(&self) -> bool {
        self.ledger.is_overdrawn() && !self.is_replica()
    }

    /// What the clock says, at its own precision. Deadlines go by [`Txn::now`].
    pub(crate) fn time(&self) -> SystemTime {
        self.clock.now()
    }

    /// Until the result is dropped, this thread's reads do not count as uses of their keys.
    pub(crate) fn suspend_touching(&self) -> impl Sized {
        local::Untouching::begin(self.ledger.threads.mine())
    }

    /// Runs users' code that would deadlock if it used the keyspace, and now gets an error instead.
    pub(crate) fn shut_out<R>(&self, body: impl FnOnce() -> R) -> R {
        let _inside = self.enter();
        body()
    }

    /// Fails if the engine is closed, or if this thread may not use it now.
    pub(crate) fn check_usable(&self) -> Result<()> {
        self.enter().map(drop)
    }

    pub(crate) fn rng(&self) -> SmallRng {
        SmallRng::seed_from_u64(self.dice.fetch_add(1, Ordering::Relaxed))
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
        if self.handles.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.stop_worker();
            self.sink.get().inspect(|sink| sink.shut_down(self));
            self.broker.shut_down();
        }
    }

    #[inline(always)]
    fn enter(&self) -> Result<Inside<'_>> {
        self.enter_as(self.ledger.threads.mine())
    }

    #[inline(always)]
    fn enter_as<'e>(&self, local: Mine<'e, Local>) -> Result<Inside<'e>> {
        if self.standing.is(Flag::Closed) {
            return Err(Error::Closed);
        }
        Inside::enter(local)
    }

    #[inline]
    fn shard(&self, number: u8) -> &RwLock<Shard> {
        &self.shards[usize::from(number)]
    }

    fn shard_numbers(&self) -> RangeInclusive<u8> {
        0..=self.last_shard
    }

    fn now(&self) -> Millis {
        to_millis(self.clock.now())
    }

    /// Whether `time` is so far off that there is no need to read the clock.
    #[inline]
    fn is_distant(&self, time: Millis) -> bool {
        self.clock_knows_soon && SystemClock::soon().is_some_and(|soon| soon < time)
    }

    /// False for a clock that moves only in jumps, and reports each.
    pub(crate) fn polls_clock(&self) -> bool {
        !self.clock_reports_moves.load(Ordering::Relaxed)
    }
}
