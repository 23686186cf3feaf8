//! The handle that users hold, and its typed methods.
//!
//! | module | job |
//! |---|---|
//! | `builder` | making a keyspace |
//! | `instance` | what its handles share |
//! | `data`, `pubsub` | the typed methods, which reach the engine through `access` |
//! | `convert` | Rust values as bytes |
//! | `transaction`, `watch`, `batch` | several calls as one |
//! | `limits`, `persistence`, `rdb`, `replication`, `describe` | the methods of the whole keyspace |

mod access;
mod batch;
mod builder;
mod convert;
pub(crate) mod data;
mod describe;
mod instance;
mod limits;
#[cfg(test)]
pub(crate) mod mirror;
#[cfg(test)]
mod model_test;
#[cfg(feature = "persistence")]
mod persistence;
mod pubsub;
#[cfg(feature = "persistence")]
mod rdb;
#[cfg(feature = "replication")]
mod replication;
#[cfg(test)]
pub(crate) mod silent_clock;
mod transaction;
mod watch;

use std::fmt;

pub(crate) use access::Access;
pub use builder::Builder;
pub(crate) use convert::{Depth, Few, message_pack, with_slices};
pub use convert::{FromBytes, Serde, ToBytes};
pub(crate) use instance::Instance;
pub use pubsub::{PublishMethods, Subscription};
pub use transaction::Transaction;
pub use watch::Watch;

use crate::engine::{DATABASES, Engine, EngineOptions, Key, Message, Scope, Txn, View};
use crate::ops::{self, key::Filter};
use crate::sync::Arc;
use crate::{Bytes, Error, Eviction, Result, Stats};
use convert::{with_members, with_pairs};
use data::Blocked;

/// A handle to 16 databases of keys under one memory limit, with one of them selected.
///
/// Its methods carry Redis's command names. They are in traits, which `use larder::prelude::*`
/// brings in:
///
/// | for | start with |
/// |---|---|
/// | strings and counters | [`get`](data::StringMethods::get), [`get_as`](data::StringMethods::get_as), [`set`](data::StringMethods::set), [`set_ex`](data::StringMethods::set_ex), [`incr`](data::CounterMethods::incr) |
/// | any key | [`del`](data::KeyMethods::del), [`exists`](data::KeyMethods::exists), [`expire`](data::KeyExpiryMethods::expire), [`ttl`](data::KeyExpiryMethods::ttl), [`scan`](Self::scan) |
/// | hashes | [`hset`](data::HashMethods::hset), [`hget`](data::HashMethods::hget), [`hgetall`](data::HashMethods::hgetall) |
/// | lists | [`rpush`](data::ListMethods::rpush), [`lpop`](data::ListMethods::lpop), [`lrange`](data::ListMethods::lrange), [`blpop`](data::BlockingMethods::blpop) |
/// | sets | [`sadd`](data::SetMethods::sadd), [`sismember`](data::SetMethods::sismember), [`smembers`](data::SetMethods::smembers) |
/// | sorted sets | [`zadd`](data::SortedSetMethods::zadd), [`zscore`](data::SortedSetMethods::zscore), [`zrange`](data::SortedSetRangeMethods::zrange) |
/// | streams and messages | [`xadd`](data::StreamMethods::xadd), [`xreadgroup`](data::StreamGroupMethods::xreadgroup), [`publish`](PublishMethods::publish), [`subscribe`](Self::subscribe) |
/// | several calls as one | [`atomically`](Self::atomically) |
/// | all the rest | [`data`](crate::data), and the [manual](crate::manual) |
///
/// Clones are cheap and share the data, and any number of threads may use one at once. Dropping
/// the last clone frees the data and ends the background thread.
///
/// ```
/// use larder::prelude::*;
///
/// let db = Keyspace::new();
/// let shared = db.clone();
/// std::thread::spawn(move || shared.incr("visits")).join().unwrap()?;
/// assert_eq!(db.get_as("visits")?, Some(1));
/// # Ok::<(), larder::Error>(())
/// ```
pub struct Keyspace {
    instance: Arc<Instance>,
    /// The instance's, kept here too so that a read follows one pointer.
    engine: Arc<Engine>,
    db: u8,
    /// False for the handle that a listener borrows, which must not keep the keyspace open.
    counted: bool,
}

impl Keyspace {
    /// An empty keyspace with no limit.
    pub fn new() -> Self {
        let engine = Engine::new(EngineOptions::default());
        Self::counted(Arc::new(Instance::new(engine, false)), 0)
    }

    /// An empty keyspace that holds at most `max_memory` bytes, and evicts by the policy with the
    /// best hit ratio.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let db = Keyspace::cache(1 << 20);
    /// for id in 0..10_000 {
    ///     db.set(id, [0; 500])?;
    /// }
    /// assert!(db.stats().used_memory <= 1 << 20);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn cache(max_memory: usize) -> Self {
        let builder = Self::builder()
            .max_memory(max_memory)
            .eviction(Eviction::Adaptive);
        builder.build().expect("these settings are valid")
    }

    /// Starts to describe a keyspace with limits, a clock or a listener.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle to database `db` of the same keyspace, or [`Error::NoSuchDatabase`] above 15.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let db = Keyspace::new();
    /// db.select(1)?.set("key", "value")?;
    /// assert!(!db.exists("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn select(&self, db: usize) -> Result<Self> {
        Ok(Self::counted(self.instance.clone(), database_number(db)?))
    }

    /// The number of the selected database.
    pub fn database(&self) -> usize {
        self.db.into()
    }

    /// The counters of the whole keyspace. O(threads that have used it).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let db = Keyspace::new();
    /// db.get("absent")?;
    /// assert_eq!(db.stats().misses, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        Stats {
            #[cfg(feature = "persistence")]
            failed_saves: self.persistence().map_or(0, |it| it.failed_saves),
            ..self.engine.stats()
        }
    }

    /// The number of keys in the selected database. O(1).
    ///
    /// As in Redis, it includes keys that have expired but are not freed yet.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("a", 1), ("b", 2)])?;
    /// assert_eq!(db.dbsize()?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn dbsize(&self) -> Result<usize> {
        self.engine
            .transact(Scope::Everything, |txn| Ok(txn.len(self.db)))
    }

    /// The keys that match a glob pattern at one instant, in no order. O(keys), during which every
    /// other call waits; [`scan`](Self::scan) makes nobody wait.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("user:1", "Ann"), ("order:1", "tea")])?;
    /// assert_eq!(db.keys("user:*")?, ["user:1"]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn keys(&self, pattern: impl ToBytes) -> Result<Vec<Bytes>> {
        let filter = Filter::matching(pattern.to_bytes().as_ref())?;
        self.engine.transact(Scope::Everything, |txn| {
            Ok(ops::key::keys(txn, self.db, &filter))
        })
    }

    /// One of the selected database's keys, each as likely as any other. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("only", 1)?;
    /// assert_eq!(db.random_key()?, Some("only".into()));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "RANDOMKEY")]
    pub fn random_key(&self) -> Result<Option<Bytes>> {
        self.engine
            .transact(Scope::Everything, |txn| Ok(ops::key::random(txn, self.db)))
    }

    /// Deletes every key of the selected database. O(1); a large one is freed in the background.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// db.flushdb()?;
    /// assert_eq!(db.dbsize()?, 0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn flushdb(&self) -> Result<()> {
        self.flush(self.db..self.db + 1)
    }

    /// Deletes every key of every database, like [`flushdb`](Self::flushdb).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.select(3)?.set("key", "value")?;
    /// db.flushall()?;
    /// assert_eq!(db.stats().keys, 0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn flushall(&self) -> Result<()> {
        self.flush(0..DATABASES)
    }

    /// Gives two databases each other's keys, for every handle and connection at once. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.select(1)?.set("prices", "new")?;
    /// db.swapdb(0, 1)?;
    /// assert_eq!(db.get("prices")?.unwrap(), "new");
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn swapdb(&self, first: usize, second: usize) -> Result<()> {
        let (first, second) = (database_number(first)?, database_number(second)?);
        self.engine
            .transact(Scope::Everything, |txn| txn.swap(first, second))
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub(crate) fn instance(&self) -> &Arc<Instance> {
        &self.instance
    }

    /// Drops this counted handle, unless it is the last.
    #[cfg(feature = "tokio")]
    pub(crate) fn into_last(mut self) -> Option<Self> {
        self.counted = !self.engine.drop_spare_handle();
        self.counted.then_some(self)
    }

    fn flush(&self, mut databases: std::ops::Range<u8>) -> Result<()> {
        self.engine.transact(Scope::Everything, |txn| {
            databases.try_for_each(|db| txn.flush(db))
        })
    }

    fn counted(instance: Arc<Instance>, db: u8) -> Self {
        let mut handle = Self::uncounted(instance, db);
        handle.engine.add_handle();
        handle.counted = true;
        handle
    }

    fn uncounted(instance: Arc<Instance>, db: u8) -> Self {
        Self {
            engine: instance.engine.clone(),
            instance,
            db,
            counted: false,
        }
    }
}

fn database_number(db: usize) -> Result<u8> {
    u8::try_from(db)
        .ok()
        .filter(|&db| db < DATABASES)
        .ok_or(Error::NoSuchDatabase)
}

impl Access for Keyspace {
    fn waits_in(&self) -> Option<&Arc<Instance>> {
        Some(&self.instance)
    }

    #[inline(always)]
    fn key<'a>(&self, name: &'a [u8]) -> Key<'a> {
        self.engine.key(self.db, name)
    }

    #[inline(always)]
    fn read_key<R>(&self, key: &Key, read: impl FnOnce(View) -> Result<R>) -> Result<R> {
        self.engine.read(key, read)
    }

    #[inline(always)]
    fn read_lock_free<R>(
        &self,
        key: impl ToBytes,
        read: impl FnOnce(View) -> Result<R>,
    ) -> Result<R> {
        (self.engine).read_lock_free(&self.key(key.to_bytes().as_ref()), read)
    }

    fn publish_message(&self, message: Message) -> Result<usize> {
        self.engine.publish(&message)
    }

    fn read_keys<R>(&self, keys: &[Key], read: impl Fn(View) -> R) -> Result<Vec<R>> {
        self.engine.read_each(keys, read)
    }

    #[inline(always)]
    fn write_key<R>(&self, key: &Key, write: impl FnOnce(&mut Txn) -> Result<R>) -> Result<R> {
        self.engine.write(key, write)
    }

    fn write_keys<R>(&self, keys: &[Key], write: impl FnOnce(&mut Txn) -> Result<R>) -> Result<R> {
        self.engine.transact(Scope::Keys(keys), write)
    }
}

impl Default for Keyspace {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Keyspace {
    fn clone(&self) -> Self {
        Self::counted(self.instance.clone(), self.db)
    }
}

impl Drop for Keyspace {
    fn drop(&mut self) {
        if self.counted {
            self.engine.drop_handle();
        }
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace")
            .field("database", &self.db)
            .field("stats", &self.stats())
            .finish()
    }
}
