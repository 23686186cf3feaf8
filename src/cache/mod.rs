//! Read-through caching of serde types, with an optional second level that processes share.
//!
//! | to | see |
//! |---|---|
//! | read, load and invalidate | [`Cache`] |
//! | set lifetimes, and guard the source | [`CacheBuilder`], [`KeyFilter`] |
//! | choose an encoding | [`Codec`], [`MessagePack`], [`Bincode`] |
//! | share a cache between processes | [`CacheBuilder::second_level`], [`SecondLevel`] |
//! | take turns | [`Locks`] |
//! | watch it work | [`CacheStats`] |

// A read goes from `handle` to `rules`, which decode a hit. Anything else becomes a `call`.
// Below that all is bytes: `levels` joins `local` to the second level's `link` and `exchange`.

mod agenda;
mod backlog;
mod bincode_format;
mod breaker;
mod builder;
mod call;
mod codec;
mod envelope;
mod exchange;
mod filter;
mod flights;
mod handle;
mod levels;
mod limiter;
mod link;
mod local;
mod lock;
mod nesting;
mod outcome;
mod pool;
#[cfg(feature = "redis")]
mod redis;
mod registry;
mod ring;
mod rules;
mod second_level;
mod shared_keyspace;
mod stats;
mod waiting;

#[cfg(feature = "redis")]
pub use self::redis::{RedisClient, RedisLink, RedisLinkBuilder};
pub use builder::CacheBuilder;
#[cfg(feature = "json")]
pub use codec::Json;
pub use codec::{Bincode, Codec, MessagePack};
pub use filter::KeyFilter;
pub use handle::Cache;
pub use lock::{LockGuard, LockStats, LockStore, Locks, LocksBuilder};
pub use outcome::{LoadError, Served, Updated};
pub use ring::Ring;
pub use second_level::{Change, Observer, Record, SecondLevel};
pub use stats::CacheStats;
