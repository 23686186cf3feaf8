//! Redis's data types and behaviour inside your process, with no server and no network.
//!
//! A [`Keyspace`] is a concurrent store and a cache. Its methods carry Redis's command names.
//!
//! ```
//! use larder::prelude::*;
//! use std::time::Duration;
//!
//! let db = Keyspace::cache(64 << 20); // at most 64 MiB
//! db.set("greeting", "hello")?;
//! db.set_ex("code", 4711, Duration::from_secs(30))?;
//! assert_eq!(db.get_as("code")?, Some(4711));
//!
//! db.atomically(["from", "to"], |tx| {
//!     tx.decrby("from", 5)?;
//!     tx.incrby("to", 5)
//! })?;
//! # Ok::<(), larder::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | read and write | [`StringMethods`], [`KeyMethods`], [`Keyspace::scan`] |
//! | use collections | [`ListMethods`], [`HashMethods`], [`SetMethods`], [`SortedSetMethods`] |
//! | use streams | [`StreamMethods`], [`StreamGroupMethods`] |
//! | use bits, estimates and places | [`BitmapMethods`], [`HyperLogLogMethods`], [`GeoMethods`] |
//! | store your own types | [`Serde`], [`ToBytes`], [`FromBytes`] |
//! | run commands by name | [`Connection`], [`resp`] |
//! | change several keys at once | [`Keyspace::atomically`], [`Keyspace::watch`] |
//! | wait for an element | [`BlockingMethods`], [`Blocked`] |
//! | publish, subscribe, hear of changes | [`PublishMethods`], [`Subscription`], [`KeyspaceEvents`] |
//! | survive a restart | [`Keyspace::open`], [`Durability`], [`SnapshotStore`], [`LogStore`] |
//! | cache a database | [`Cache`], [`cache`] |
//! | keep copies elsewhere | [`Feed`], [`Replica`], [`Keyspace::promote`] |
//! | limit memory | [`Builder`], [`Eviction`], [`EvictionPolicy`] |
//! | move data from and to Redis | [`Keyspace::import_rdb`], [`Keyspace::export_rdb`], [`KeyMethods::dump`] |
//! | watch it work | [`Keyspace::stats`], [`Builder::on_removal`] |
//! | stand in for Redis under redis-rs | [`Connection`], with the features `redis` and `tokio` |
//! | control time in tests | [`ManualClock`] |
//! | make things go wrong in tests | [`Fault`], [`Builder::cluster_rules`] |
//! | see what a test did | [`Keyspace::record_commands`], [`Keyspace::describe`] |

#![cfg_attr(shuttle, deny(clippy::disallowed_macros, clippy::disallowed_methods))]
#![cfg_attr(shuttle, deny(clippy::disallowed_types))]

#[cfg(feature = "redis")]
mod adapters;
pub mod cache;

mod command;
mod engine;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod keyspace;
mod ops;
mod persist;
mod replication;
mod sync;
mod types;

#[cfg(feature = "redis")]
pub use adapters::*;
pub use cache::Cache;
pub use command::{CommandRecord, Fault, InjectedFault, RecordedCommand};
pub use command::{Connection, Reply, resp};
#[cfg(feature = "lua")]
pub use command::{RestorePolicy, ScriptLimits};
pub use engine::{BufferLimit, KeyspaceEvents, Message};
pub use engine::{
    Bytes, Candidate, Clock, ClockObserver, Evictable, Eviction, EvictionPolicy, ManualClock,
    Removal, RemovalCause, Samples, Stats, Turnover,
};
pub use engine::{Link, ReplicaStats, ReplicationStats, Role};
pub use error::{Damage, Error, RdbError, RdbFault, Result};
pub use keyspace::*;
pub use ops::bitmap::BitFieldOp;
pub use ops::comparison::Comparison;
pub use ops::expiry::{ExpireIf, Ttl};
pub use ops::geo::Place;
pub use ops::hash::ExpireOutcome;
pub use ops::increx::Increment;
pub use ops::list::PositionOptions;
pub use ops::members::Picks;
pub use ops::sort::{Lookups, SortOptions};
pub use ops::sorted_set::{AddIf, AddOutcome, Extreme, algebra::Aggregate};
pub use ops::stream::StreamEntry;
pub use ops::stream::claim::{ClaimOptions, Claimed, Release};
pub use ops::stream::group::GroupPosition;
pub use ops::stream::info::{
    ConsumerInfo, GroupDetails, GroupInfo, IdempotenceInfo, Moment, PendingEntry, PendingQuery,
    PendingSummary, StreamDetails, StreamInfo,
};
pub use ops::stream::read::{Backlog, Delivery, ReadFrom, ReadGroupOptions};
pub use ops::stream::remove::{Deletion, References, Trim};
pub use ops::string::SetOutcome;
pub use persist::rdb::{Exported, ImportOptions, Imported, SkippedKey};
pub use persist::{Durability, Fsync, PersistenceStats, Recovery, SaveRule, TornTail};
pub use persist::{FileStore, LogStore, Loss, MemoryStore, Repair, SnapshotStore};
pub use replication::{Feed, Replica};
pub use types::bitfield::{BitField, Overflow};
pub use types::bitmap::BitOperator;
pub use types::geohash::{Point, Unit};
pub use types::lcs::LcsMatch;
pub use types::list::End;
pub use types::object::Kind;
pub use types::span::Span;
pub use types::stream::StreamId;

/// What most programs need: `use larder::prelude::*`.
pub mod prelude {
    pub use crate::{AddIf, Aggregate, Extreme, ZInputs, ZRange};
    pub use crate::{
        Backlog, ClaimOptions, GroupPosition, PendingQuery, ReadGroupOptions, Release,
    };
    pub use crate::{BitField, BitFieldOp, BitOperator, BitmapMethods, Overflow, Span};
    pub use crate::{Blocked, BlockingMethods};
    pub use crate::{Bytes, Cache, Eviction, Keyspace, Kind, ManualClock, Transaction};
    pub use crate::{Comparison, HyperLogLogMethods, IncrOptions};
    pub use crate::{Connection, Reply};
    pub use crate::{CopyOptions, ExpireIf, Expiry, RestoreOptions, SetOptions, Ttl};
    pub use crate::{End, ListMethods, Picks, PositionOptions, SetMethods};
    pub use crate::{ExpireOutcome, HashExpiryMethods, HashMethods, HsetOptions, Serde};
    pub use crate::{GeoMethods, GeoSearch};
    pub use crate::{KeyMethods, StringMethods};
    pub use crate::{KeyspaceEvents, PublishMethods};
    pub use crate::{Lookups, SortMethods, SortOptions};
    pub use crate::{References, StreamEntry, StreamId, Trim, XaddOptions};
    pub use crate::{SortedSetAlgebraMethods, SortedSetMethods};
    pub use crate::{StreamGroupMethods, StreamMethods};
}

/// The manual's samples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/blocking.md")]
#[doc = include_str!("../docs/caching.md")]
#[doc = include_str!("../docs/eviction.md")]
#[doc = include_str!("../docs/locks.md")]
#[doc = include_str!("../docs/persistence.md")]
#[doc = include_str!("../docs/rdb.md")]
#[doc = include_str!("../docs/streams.md")]
#[doc = include_str!("../docs/pubsub.md")]
#[doc = include_str!("../docs/replication.md")]
#[doc = include_str!("../docs/transactions.md")]
#[cfg_attr(feature = "redis", doc = include_str!("../docs/second-level.md"))]
#[cfg_attr(feature = "lua", doc = include_str!("../docs/scripts.md"))]
#[cfg_attr(feature = "tokio", doc = include_str!("../docs/testing.md"))]
struct Manual;
