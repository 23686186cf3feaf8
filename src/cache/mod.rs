//! Read-through caching of live or encoded values, with an optional second level that processes share.
//!
//! | to | see |
//! |---|---|
//! | read, load and invalidate | [`Cache`] |
//! | set lifetimes, and guard the source | [`CacheBuilder`], [`KeyFilter`] |
//! | use any type as a key | [`ToKey`], [`KeyType`] |
//! | choose an encoding | [`Codec`], [`MessagePack`] |
//! | share a cache between processes | [`CacheBuilder::second_level`], [`SecondLevel`] |
//! | take turns | [`Locks`] |
//! | watch it work | [`CacheStats`] |

// A read begins in `handle`. `values` says what the entry in `store` is worth, and a hit ends there.
// A miss is in `load`: it claims its key in `flights`, asks the `second_level`, gets past
// `protection`, runs the loader, and puts the value in `store`.

mod builder;
mod codec;
mod envelope;
mod flights;
mod handle;
mod key;
mod load;
mod nesting;
mod outcome;
mod protection;
mod refresh;
mod second_level;
mod settings;
mod shared;
mod stats;
mod store;
mod tags;
mod values;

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
pub use outcome::{LoadError, LoaderError, Served, SharedError, Updated};
pub use protection::filter::KeyFilter;
pub use refresh::RefreshTask;
pub use second_level::{Change, Observer, Record, Ring, SecondLevel};
pub(crate) use shared::Registry;
pub use stats::CacheStats;
