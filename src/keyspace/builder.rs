//! The builder of a keyspace.

#[cfg(feature = "persistence")]
mod storage;

use std::fmt;

use super::{Instance, Keyspace};
use crate::engine::{BufferLimit, EvictionPolicy, KeyspaceEvents, Removal};
use crate::engine::{Engine, EngineOptions, Listener, PolicyChoice, Resource};
use crate::sync::{Arc, Weak};
use crate::{Clock, Eviction, Result};

const TYPICAL_KEY_BYTES: usize = 128;

type OnRemoval = dyn Fn(&Keyspace, &Removal) + Send + Sync;

/// The settings of a new [`Keyspace`]. The defaults are Redis's: no limit, and `noeviction`.
///
/// ```
/// use larder::prelude::*;
///
/// let db = Keyspace::builder().max_keys(100).eviction(Eviction::AllKeysLru).build()?;
/// for id in 0..1000 {
///     db.set(id, "value")?;
/// }
/// assert_eq!(db.dbsize()?, 100);
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Builder {
    max_memory: Option<usize>,
    max_keys: Option<usize>,
    policy: Option<PolicyChoice>,
    samples: Option<usize>,
    events: KeyspaceEvents,
    subscriber_buffer: BufferLimit,
    #[cfg(feature = "persistence")]
    storage: storage::Storage,
    has_cluster_rules: bool,
    listener: Option<Box<OnRemoval>>,
    parts: EngineOptions,
}

impl Builder {
    /// Limits [`Stats::used_memory`](crate::Stats::used_memory), over all databases.
    #[doc(alias = "maxmemory")]
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.max_memory = Some(bytes);
        self
    }

    /// Limits the number of keys, over all databases.
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.max_keys = Some(keys);
        self
    }

    /// Chooses what happens at a limit. By default, writes that do not fit are refused.
    #[doc(alias = "maxmemory-policy")]
    pub fn eviction(mut self, policy: Eviction) -> Self {
        self.policy = Some(PolicyChoice::Named(policy));
        self
    }

    /// Evicts by a policy of your own.
    pub fn eviction_policy(mut self, policy: impl EvictionPolicy) -> Self {
        self.policy = Some(PolicyChoice::Custom(Arc::new(policy)));
        self
    }

    /// How many keys are ranked for each one that is evicted: from 1 to 64, and 5 by default.
    #[doc(alias = "maxmemory-samples")]
    pub fn eviction_samples(mut self, samples: usize) -> Self {
        self.samples = Some(samples);
        self
    }

    /// Chooses which changes are published to subscribers. By default, none are.
    #[doc(alias = "notify-keyspace-events")]
    pub fn keyspace_events(mut self, events: KeyspaceEvents) -> Self {
        self.events = events;
        self
    }

    /// Limits what may wait for each subscriber.
    #[doc(alias = "client-output-buffer-limit")]
    pub fn subscriber_buffer(mut self, limit: BufferLimit) -> Self {
        self.subscriber_buffer = limit;
        self
    }

    /// Takes the time from `clock` instead of the system.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.parts.clock = Some(Arc::new(clock));
        self
    }

    /// Fixes hashing and randomness, so that the same calls give the same order and evictions.
    ///
    /// `SPOP`, `RANDOMKEY` and the other random picks, the order of keys, members and scans, and
    /// each eviction policy repeat from run to run of one build. Calls may come from any threads,
    /// as long as they come one after another. Deadlines need a [`ManualClock`](crate::ManualClock)
    /// to repeat. A script's `math.random` needs no seed: it starts alike in every keyspace.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let draw = || {
    ///     let db = Keyspace::builder().seed(7).build()?;
    ///     db.mset((0..1000).map(|ticket| (ticket, "sold")))?;
    ///     db.random_key()
    /// };
    /// assert_eq!(draw()?, draw()?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    ///
    /// This is for tests. The default seed is secret, which is what keeps others from choosing
    /// keys that collide.
    pub fn seed(mut self, seed: u64) -> Self {
        self.parts.seed = Some(seed);
        self
    }

    /// Makes connections keep the rules of Redis Cluster, as one node that has all 16,384 slots.
    ///
    /// A command, a transaction or a script's declared keys that span slots fail with `CROSSSLOT`.
    /// A script with a `#!lua` line must keep to one slot, unless it has the flag
    /// `allow-cross-slot-keys`. `SELECT` of another database than 0, `MOVE`, `SWAPDB` and `SORT`
    /// with a pattern that may leave the slot are refused. `CLUSTER SLOTS` and its kin describe the
    /// one node, so cluster clients can connect through `testing::Server`.
    ///
    /// The typed methods may still mix slots, so that a test can set up and check any keys.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let db = Keyspace::builder().cluster_rules().build()?;
    /// let mut connection = db.connect();
    /// assert!(connection.execute(["MSET", "{ann}:cart", "tea", "{ann}:total", "3"]).is_ok());
    /// assert_eq!(
    ///     connection.execute(["MGET", "{ann}:cart", "{bob}:cart"]),
    ///     Reply::error("CROSSSLOT Keys in request don't hash to the same slot"),
    /// );
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "CROSSSLOT")]
    #[cfg(feature = "commands")]
    pub fn cluster_rules(mut self) -> Self {
        self.has_cluster_rules = true;
        self
    }

    /// Calls `listener` for each value that leaves the keyspace.
    ///
    /// It runs with no lock held, on the thread that removed the value, before that thread's call
    /// returns. It may use the keyspace that it is passed, which has the key's database selected;
    /// removals that this causes are reported after it returns. If it panics, the keyspace and
    /// the call carry on. Do not give it a clone of the keyspace: that would keep both alive.
    ///
    /// ```
    /// use larder::eviction::RemovalCause;
    /// use larder::prelude::*;
    ///
    /// let (sender, evicted) = std::sync::mpsc::channel();
    /// let db = Keyspace::builder()
    ///     .max_keys(1)
    ///     .eviction(Eviction::AllKeysLru)
    ///     .on_removal(move |_db, removal| {
    ///         if removal.cause() == RemovalCause::Evicted {
    ///             let _ = sender.send(removal.key().to_vec());
    ///         }
    ///     })
    ///     .build()?;
    /// db.set("old", 1)?;
    /// db.set("new", 2)?;
    /// assert_eq!(evicted.try_recv().unwrap(), b"old");
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn on_removal(
        mut self,
        listener: impl Fn(&Keyspace, &Removal) + Send + Sync + 'static,
    ) -> Self {
        self.listener = Some(Box::new(listener));
        self
    }

    /// Creates the keyspace, with whatever its stores hold.
    ///
    /// If that is more than the limits allow, keys are evicted by the policy, and
    /// [`Keyspace::recovery`] says how many. Under `noeviction` all are kept, and writes that add
    /// more are refused.
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](crate::Error::InvalidSetting) for a setting out of range, or a limit that
    /// would hold none of the stored keys.
    /// [`NotPersistent`](crate::Error::NotPersistent) for a
    /// [`durability`](Self::durability) without a store. Those of [`Keyspace::open`] if a store
    /// cannot be read.
    pub fn build(self) -> Result<Keyspace> {
        #[cfg(feature = "persistence")]
        return self.build_from(None);
        #[cfg(not(feature = "persistence"))]
        self.assemble(|_| Ok(()))
    }

    /// `load` fills the keyspace before its limits and notifications apply.
    fn assemble(mut self, load: impl FnOnce(&Keyspace) -> Result<()>) -> Result<Keyspace> {
        let keys_in_memory = self.max_memory.map(|bytes| bytes / TYPICAL_KEY_BYTES);
        self.parts.expected_keys = self.max_keys.into_iter().chain(keys_in_memory).min();
        let instance = Arc::new_cyclic(|instance| {
            self.parts.listener = self.listener.map(|it| with_handle(it, instance.clone()));
            Instance::new(Engine::new(self.parts), self.has_cluster_rules)
        });
        let db = Keyspace::counted(instance, 0);
        let engine = &db.engine;
        db.set_subscriber_buffer(self.subscriber_buffer);
        if let Some(samples) = self.samples {
            db.set_eviction_samples(samples)?;
        }
        if let Some(policy) = self.policy {
            engine.reconfigure(|txn| txn.set_policy(policy))?;
        }

        load(&db)?;
        engine.sweep_everything()?;
        if self.max_memory.is_some() || self.max_keys.is_some() {
            engine.reconfigure(|txn| {
                txn.set_limit(Resource::Bytes, self.max_memory);
                txn.set_limit(Resource::Keys, self.max_keys);
            })?;
        }
        db.set_keyspace_events(self.events);
        Ok(db)
    }
}

/// The engine's listener, which lends the user's a handle to the key's database.
fn with_handle(listener: Box<OnRemoval>, instance: Weak<Instance>) -> Listener {
    Box::new(move |removal| {
        if let Some(instance) = instance.upgrade() {
            listener(
                &Keyspace::uncounted(instance, removal.database() as u8),
                removal,
            );
        }
    })
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("max_memory", &self.max_memory)
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}
