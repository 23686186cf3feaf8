//! Read-through caching of serde types, with an optional second level that processes share.
//!
//! | to | see |
//! |---|---|
//! | read, load and invalidate | [`Cache`] |
//! | set lifetimes, and guard the source | [`CacheBuilder`], [`KeyFilter`] |
//! | choose an encoding | [`Codec`], [`MessagePack`] |
//! | share a cache between processes | [`CacheBuilder::second_level`], [`SecondLevel`] |
//! | take turns | [`Locks`] |
//! | watch it work | [`CacheStats`] |

// A read goes from `handle` to `rules`, which decode a hit. Anything else becomes a `call`.
// Below that all is bytes: `levels` joins the keyspace to the `second_level`.

mod builder;
mod call;
mod codec;
mod handle;
mod key;
mod levels;
mod outcome;
mod protection;
mod registry;
mod rules;
mod second_level;
mod stats;
mod waiting;

pub use crate::lock::{LockGuard, LockStats, LockStore, Locks, LocksBuilder};
#[cfg(feature = "redis")]
pub use crate::redis_link::{RedisClient, RedisLink, RedisLinkBuilder};
pub use builder::CacheBuilder;
#[cfg(feature = "bincode")]
pub use codec::Bincode;
#[cfg(feature = "json")]
pub use codec::Json;
pub use codec::{Codec, MessagePack};
pub use handle::Cache;
pub use key::{AnyKey, KeyType, ToKey};
pub use outcome::{LoadError, Served, Updated};
pub use protection::filter::KeyFilter;
pub(crate) use registry::Registry;
pub use second_level::{Change, Observer, Record, Ring, SecondLevel};
pub use stats::CacheStats;
