//! Redis's data types and behaviour inside your process, with no server and no network: an embedded
//! store, a cache with a memory limit that holds, and a stand-in for Redis 8.8 in tests.
//!
//! # The store
//!
//! A [`Keyspace`] is a cheap handle that any number of threads may share. Its methods carry Redis's
//! command names, and the [prelude] brings them in. [`Keyspace::new`] makes one with no limit, and
//! [`Keyspace::open`] one that survives a restart.
//!
//! ```
//! use larder::prelude::*;
//! use std::time::Duration;
//!
//! let db = Keyspace::cache(64 << 20); // at most 64 MiB
//! db.set_ex("code", 4711, Duration::from_secs(30))?;
//! assert_eq!(db.get_as("code")?, Some(4711));
//!
//! db.zadd("board", [(10.0, "ann"), (12.5, "bo")])?;
//! assert_eq!(db.zrange("board", ZRange::by_rank(..1).rev())?, ["bo"]);
//!
//! // Several keys at once. An error or a panic undoes all of it.
//! db.atomically(["from", "to"], |tx| {
//!     tx.decrby("from", 5)?;
//!     tx.incrby("to", 5)
//! })?;
//! # Ok::<(), larder::Error>(())
//! ```
//!
//! # Commands
//!
//! A [`Connection`] runs any command by name, on the same keys, and gives Redis's [`Reply`].
//!
//! ```
//! # use larder::prelude::*;
//! # let db = Keyspace::new();
//! let mut connection = db.connect();
//! assert!(connection.execute(["SET", "lock", "mine", "NX", "PX", "10000"]).is_ok());
//! assert_eq!(connection.execute(["STRLEN", "lock"]), Reply::Integer(4));
//! ```
//!
//! # The cache
//!
//! A [`Cache`] holds values of any type, live or encoded, and loads a missing one once however many ask.
//!
//! ```
//! # use larder::prelude::*;
//! # fn select_name(id: u64) -> std::io::Result<Option<String>> { Ok(Some("Ann".into())) }
//! let names: Cache<String> = Cache::new(10_000);
//! assert_eq!(names.get_or_load(42, || select_name(42))?.unwrap(), "Ann");
//! names.invalidate(42)?;
//! # Ok::<(), larder::Error>(())
//! ```
//!
//! # Tests
//!
//! With the feature `redis`, a [`Connection`] is a redis-rs connection, so code that expects Redis
//! runs on it unchanged. A test moves a [`ManualClock`] instead of sleeping.
//!
//! ```
//! # #[cfg(feature = "redis")] {
//! # use larder::prelude::*;
//! # use std::time::Duration;
//! use redis::TypedCommands;
//!
//! let clock = ManualClock::new();
//! let mut redis = Keyspace::builder().clock(clock.clone()).build()?.connect();
//! redis.set_ex("code", 4711, 60)?;
//! clock.advance(Duration::from_secs(61));
//! assert_eq!(redis.get("code")?, None);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Features
//!
//! The first four are on by default. With `default-features = false` there remain the typed
//! [`Keyspace`] and [`Cache`].
//!
//! | feature | adds |
//! |---|---|
//! | `commands` | `persistence`, and [`Connection`], which runs commands by name, with [`resp`] and [`testing`] |
//! | `config` | [Settings](config) from a configuration file, and statistics that serialize |
//! | `persistence` | [`Keyspace::open`], snapshots, RDB files, `DUMP` and `RESTORE` |
//! | `replication` | `persistence`, and [replicas](replication) |
//! | `redis` | [`Connection`] as a redis-rs connection, and real Redis as a cache's second level and for locks |
//! | `cluster`, `sentinel` | `redis`, and a second level and locks on Redis Cluster or behind Sentinels |
//! | `tokio` | `redis`, redis-rs's async connections, serving an async stream, and a clock that follows tokio's paused time |
//! | `lua` | `EVAL` and functions. It needs a C compiler |
//! | `json`, `bincode` | Two more codecs for the cache |
//! | `uuid`, `bytes` | `Uuid` and `bytes::Bytes` as keys and values of a keyspace, and as keys of a cache without a key type |
//! | `metrics` | The counters of caches and locks, through the `metrics` crate |
//! | `tracing` | Their spans and events, through the `tracing` crate |
//!
//! # The manual
//!
//! The [`manual`] has a page for each topic. Start with [caching](manual::caching),
//! [persistence](manual::persistence) or [testing](manual::testing). Every guarantee and limit is in
//! [limits](manual::limits), and each difference from Redis in [commands](manual::commands).

#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_debug_implementations, unnameable_types)]
// The unit tests borrow modules of the integration tests.
#![cfg_attr(not(test), warn(unreachable_pub))]
// A feature leaves out whole modules. What only those use in the lower layers stays, unused.
#![cfg_attr(
    not(all(feature = "lua", feature = "replication")),
    allow(dead_code, unused_imports, unreachable_pub, unnameable_types)
)]
#![cfg_attr(shuttle, deny(clippy::disallowed_methods))]
#![cfg_attr(shuttle, deny(clippy::disallowed_types))]

#[cfg(feature = "redis")]
mod adapters;
pub mod cache;
#[cfg(feature = "commands")]
mod command;
#[cfg(feature = "config")]
pub mod config;
mod engine;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod heap;
#[cfg(all(test, shuttle))]
mod interleavings;
mod keyspace;
mod lock;
#[cfg(any(doc, doctest))]
pub mod manual;
mod ops;
#[cfg(feature = "persistence")]
mod persist;
#[cfg(feature = "redis")]
mod redis_link;
#[cfg(feature = "replication")]
pub mod replication;
mod sync;
#[cfg(feature = "test-server")]
mod test_server;
mod types;

#[doc(no_inline)]
pub use cache::Cache;
#[cfg(feature = "commands")]
pub use command::{Connection, Reply, resp};
pub use engine::{Bytes, Clock, ClockObserver, Eviction, ManualClock, Stats};
pub use error::{Cause, Error, Result};
pub use heap::{HeapUsage, heap_usage};
pub use keyspace::{Builder, FromBytes, Keyspace, Serde, ToBytes, Transaction, Watch};

/// The methods for each type of value, with their options and results.
///
/// They are in traits, which only [`Keyspace`] and [`Transaction`] implement. The [prelude] has
/// them all, and [`AllMethods`](data::AllMethods) stands for them all in generic code.
///
/// | for | see |
/// |---|---|
/// | a key of any type | [`KeyMethods`](data::KeyMethods), [`KeyExpiryMethods`](data::KeyExpiryMethods), [`Keyspace::scan`] |
/// | strings and counters | [`StringMethods`](data::StringMethods), [`CounterMethods`](data::CounterMethods), and [`Serde`] for your own types |
/// | lists and sets | [`ListMethods`](data::ListMethods), [`SetMethods`](data::SetMethods), [`SortMethods`](data::SortMethods) |
/// | hashes | [`HashMethods`](data::HashMethods), [`HashExpiryMethods`](data::HashExpiryMethods) |
/// | sorted sets | [`SortedSetMethods`](data::SortedSetMethods), [`SortedSetRangeMethods`](data::SortedSetRangeMethods), [`SortedSetAlgebraMethods`](data::SortedSetAlgebraMethods) |
/// | bits, estimates and places | [`BitmapMethods`](data::BitmapMethods), [`HyperLogLogMethods`](data::HyperLogLogMethods), [`GeoMethods`](data::GeoMethods) |
/// | waiting for an element | [`BlockingMethods`](data::BlockingMethods) |
/// | streams | [`stream`] |
///
/// A method has its command's name. Where one command has several forms, a suffix tells them apart:
///
/// | suffix | the method |
/// |---|---|
/// | `_as` | reads the value as text, a number or a [`Serde`] |
/// | `_if` | takes a condition |
/// | `_many` | takes several keys, or gives several elements |
/// | `_with` | takes options, or a closure that borrows the value |
///
/// # Errors
///
/// A method names the errors that are its own. These are common to all:
///
/// | error | when |
/// |---|---|
/// | [`WrongType`](Error::WrongType) | the key holds another type of value |
/// | [`TooLong`](Error::TooLong) | a key, a string or an element would pass 512 MiB |
/// | [`OutOfMemory`](Error::OutOfMemory), [`ExceedsLimit`](Error::ExceedsLimit) | a write does not fit the limits |
/// | [`NotDurable`](Error::NotDurable), [`WritesSuspended`](Error::WritesSuspended) | a write cannot be logged |
/// | [`ReadOnly`](Error::ReadOnly) | a replica is written to |
/// | [`Closed`](Error::Closed) | the keyspace has been closed |
/// | [`Forked`](Error::Forked) | the keyspace was made before this process was forked |
/// | [`Reentrant`](Error::Reentrant) | the caller runs under the keyspace's locks |
/// | [`UndeclaredKey`](Error::UndeclaredKey) | a transaction has not declared the key |
pub mod data {
    pub use crate::keyspace::data::{
        AllMethods, BitmapMethods, Blocked, BlockingMethods, CopyOptions, CounterMethods,
        ElementScan, Expiry, GeoMethods, GeoSearch, HashExpiryMethods, HashMethods, HsetOptions,
        HyperLogLogMethods, IncrOptions, KeyExpiryMethods, KeyMethods, ListMethods, RestoreOptions,
        Scan, SetMethods, SetOptions, SortMethods, SortedSetAlgebraMethods, SortedSetMethods,
        SortedSetRangeMethods, StringMethods, ZInputs, ZRange,
    };
    pub use crate::ops::bitmap::BitFieldOp;
    pub use crate::ops::comparison::Comparison;
    pub use crate::ops::expiry::{ExpireIf, Ttl};
    pub use crate::ops::geo::Place;
    pub use crate::ops::hash::ExpireOutcome;
    pub use crate::ops::increx::Increment;
    pub use crate::ops::list::PositionOptions;
    pub use crate::ops::members::Picks;
    pub use crate::ops::sort::{Lookups, SortOptions};
    pub use crate::ops::sorted_set::{AddIf, AddOutcome, Extreme, algebra::Aggregate};
    pub use crate::ops::string::SetOutcome;
    pub use crate::types::bitfield::{BitField, Overflow};
    pub use crate::types::bitmap::BitOperator;
    pub use crate::types::geohash::{Point, Unit};
    pub use crate::types::lcs::LcsMatch;
    pub use crate::types::list::End;
    pub use crate::types::object::Kind;
    pub use crate::types::span::Span;
}

/// Streams and their consumer groups: [`StreamMethods`](stream::StreamMethods) and
/// [`StreamGroupMethods`](stream::StreamGroupMethods).
pub mod stream {
    pub use crate::keyspace::data::{StreamGroupMethods, StreamMethods, XaddOptions};
    pub use crate::ops::stream::StreamEntry;
    pub use crate::ops::stream::claim::{ClaimOptions, Claimed, Release};
    pub use crate::ops::stream::group::GroupPosition;
    pub use crate::ops::stream::info::{
        ConsumerInfo, GroupDetails, GroupInfo, IdempotenceInfo, Moment, PendingEntry, PendingQuery,
        PendingSummary, StreamDetails, StreamInfo,
    };
    pub use crate::ops::stream::read::{Backlog, Delivery, ReadFrom, ReadGroupOptions};
    pub use crate::ops::stream::remove::{Deletion, References, Trim};
    pub use crate::types::stream::StreamId;
}

/// An [`EvictionPolicy`](eviction::EvictionPolicy) of your own, and hearing of each
/// [`Removal`](eviction::Removal).
///
/// The [`Builder`] sets the limits, and [`Eviction`] lists the built-in policies.
pub mod eviction {
    pub use crate::engine::{Candidate, Evictable, EvictionPolicy, Samples, Turnover};
    pub use crate::engine::{Removal, RemovalCause};
}

/// Messages and keyspace notifications, from [`Keyspace::subscribe`].
pub mod pubsub {
    pub use crate::engine::{BufferLimit, KeyspaceEvents, Message};
    pub use crate::keyspace::{PublishMethods, Subscription};
}

/// Surviving a restart: the settings, stores and reports behind [`Keyspace::open`].
#[cfg(feature = "persistence")]
pub mod persistence {
    pub use crate::error::Damage;
    pub use crate::persist::{Durability, Fsync, PersistenceStats, Recovery, SaveRule, TornTail};
    pub use crate::persist::{FileStore, LogStore, Loss, MemoryStore, Repair, SnapshotStore};
}

/// Moving data from and to Redis, with [`Keyspace::import_rdb`] and [`Keyspace::export_rdb`].
#[cfg(feature = "persistence")]
pub mod rdb {
    pub use crate::error::{RdbError, RdbFault};
    pub use crate::persist::rdb::{Exported, ImportOptions, Imported, SkippedKey};
}

/// The settings of Lua scripts and functions, which [`Keyspace::eval`] and [`Keyspace::fcall`] run.
///
/// Needs the feature `lua`.
#[cfg(feature = "lua")]
pub mod script {
    pub use crate::command::{RestorePolicy, ScriptLimits};
}

/// Testing code that expects Redis: making things go wrong, and seeing what it did.
///
/// With the feature `test-server`, `Server` gives any client a URL. For the rest, start from
/// [`Keyspace::inject`], [`Keyspace::record_commands`] and [`Keyspace::describe`].
/// [`ManualClock`], [`Builder::seed`] and [`Builder::cluster_rules`] control the rest.
#[cfg(feature = "commands")]
pub mod testing {
    #[cfg(feature = "redis")]
    pub use crate::adapters::PubSub;
    #[cfg(feature = "tokio")]
    pub use crate::adapters::TokioClock;
    pub use crate::command::{CommandRecord, Fault, InjectedFault, RecordedCommand};
    #[doc(no_inline)]
    pub use crate::engine::ManualClock;
    #[cfg(feature = "test-server")]
    pub use crate::test_server::{Server, ServerBuilder};
}

/// What most programs need: `use larder::prelude::*`.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::data::{
        AddIf, Aggregate, AllMethods, BitField, BitFieldOp, BitOperator, BitmapMethods, Blocked,
        BlockingMethods, Comparison, CopyOptions, CounterMethods, End, ExpireIf, ExpireOutcome,
        Expiry, Extreme, GeoMethods, GeoSearch, HashExpiryMethods, HashMethods, HsetOptions,
        HyperLogLogMethods, IncrOptions, KeyExpiryMethods, KeyMethods, Kind, ListMethods, Lookups,
        Overflow, Picks, PositionOptions, RestoreOptions, SetMethods, SetOptions, SortMethods,
        SortOptions, SortedSetAlgebraMethods, SortedSetMethods, SortedSetRangeMethods, Span,
        StringMethods, Ttl, ZInputs, ZRange,
    };
    #[doc(no_inline)]
    pub use crate::pubsub::{KeyspaceEvents, PublishMethods};
    #[doc(no_inline)]
    pub use crate::stream::{
        Backlog, ClaimOptions, GroupPosition, PendingQuery, ReadGroupOptions, References, Release,
        StreamEntry, StreamGroupMethods, StreamId, StreamMethods, Trim, XaddOptions,
    };
    #[doc(no_inline)]
    pub use crate::{Bytes, Cache, Eviction, Keyspace, ManualClock, Serde, Transaction};
    #[cfg(feature = "commands")]
    #[doc(no_inline)]
    pub use crate::{Connection, Reply};
}

/// The README's samples run as tests.
#[cfg(all(doctest, feature = "redis", feature = "test-server"))]
#[doc = include_str!("../README.md")]
struct Readme;
