//! Read-through caching of serde types, with an optional second level that processes share.

mod lock;
#[cfg(feature = "redis")]
mod redis;
mod ring;
mod second_level;

#[cfg(feature = "redis")]
pub use self::redis::{RedisClient, RedisLink, RedisLinkBuilder};
pub use lock::{LockGuard, LockStats, LockStore, Locks, LocksBuilder};
pub use ring::Ring;
pub use second_level::{Change, Observer, Record, SecondLevel};
