//! Settings from a configuration file, in any format that serde reads.
//!
//! ```
//! use larder::config::{CacheConfig, KeyspaceConfig};
//! use larder::prelude::*;
//!
//! #[derive(serde::Deserialize)]
//! struct Config {
//!     store: KeyspaceConfig,
//!     names: CacheConfig,
//! }
//!
//! let config: Config = serde_json::from_str(r#"{
//!     "store": { "max_memory": "64 MiB", "eviction": "allkeys-lru" },
//!     "names": { "ttl": "1h 30m", "circuit_breaker": { "failures": 5, "pause": "10s" } }
//! }"#)?;
//! let db = Keyspace::builder().config(&config.store).build()?;
//! let names: Cache<String> = Cache::builder(&db, "name").config(&config.names).build()?;
//! println!("{}", serde_json::to_string(&names.stats())?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A setting has the name of the builder's method. One that is left out stays as it was, and an
//! unknown one is an error.
//!
//! | a value that is | is written as |
//! |---|---|
//! | a duration | `250ms`, `30s`, `5m`, `1h 30m`, `7d` or `never`. Only 0 needs no unit |
//! | a size | a number of bytes, `512 KiB`, `64 MiB` or `1.5 GB`. A `MiB` is 2²⁰ bytes, and an `MB` 10⁶ |
//! | a policy, an fsync mode or a set of events | in Redis: `allkeys-lru`, `everysec`, `KEA` |
//!
//! [`Eviction`] and the settings of persistence also deserialize by themselves. The statistics of
//! keyspaces, caches, locks, persistence and replication serialize.
//!
//! Needs the feature `config`, which is on by default.

#[cfg(feature = "persistence")]
mod durability;
mod units;

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cache::{CacheBuilder, KeyType};
use crate::pubsub::KeyspaceEvents;
use crate::{Builder, Error, Eviction};

/// The settings of a keyspace, for [`Builder::config`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct KeyspaceConfig {
    /// [`Builder::max_memory`], as a size.
    #[serde(deserialize_with = "units::optional_size")]
    pub max_memory: Option<usize>,
    /// [`Builder::max_keys`].
    pub max_keys: Option<usize>,
    /// [`Builder::eviction`].
    pub eviction: Option<Eviction>,
    /// [`Builder::eviction_samples`].
    pub eviction_samples: Option<usize>,
    /// [`Builder::keyspace_events`].
    pub keyspace_events: Option<KeyspaceEvents>,
    /// [`Builder::durability`].
    #[cfg(feature = "persistence")]
    pub durability: Option<crate::persistence::Durability>,
}

/// Calls the builder's method of each name for which the configuration has a value.
macro_rules! apply {
    ($config:ident to $builder:ident: $($setting:ident),*) => {$(
        if let Some(value) = $config.$setting {
            $builder = $builder.$setting(value);
        }
    )*};
}

impl Builder {
    /// Takes the settings that a [configuration file](crate::config) has given.
    pub fn config(mut self, config: &KeyspaceConfig) -> Self {
        apply!(config to self: max_memory, max_keys, eviction, eviction_samples, keyspace_events);
        #[cfg(feature = "persistence")]
        if let Some(durability) = &config.durability {
            self = self.durability(durability.clone());
        }
        self
    }
}

/// Declares the settings that a method of [`CacheBuilder`] takes as they are.
macro_rules! cache_config {
    ($($setting:ident: $type:ty $(= $reader:literal)?,)*) => {
        /// The settings of a cache, for [`CacheBuilder::config`].
        #[derive(Debug, Clone, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct CacheConfig {
            $(
                #[doc = concat!("[`CacheBuilder::", stringify!($setting), "`].")]
                $(#[serde(deserialize_with = $reader)])?
                pub $setting: Option<$type>,
            )*
            /// [`CacheBuilder::circuit_breaker`].
            pub circuit_breaker: Option<CircuitBreakerConfig>,
        }

        impl<T: 'static, K: KeyType> CacheBuilder<T, K> {
            /// Takes the settings that a [configuration file](crate::config) has given.
            pub fn config(mut self, config: &CacheConfig) -> Self {
                apply!(config to self: $($setting),*);
                match config.circuit_breaker {
                    Some(breaker) => self.circuit_breaker(breaker.failures, breaker.pause),
                    None => self,
                }
            }
        }
    };
}

cache_config! {
    version: u32,
    max_entries: usize,
    max_weight: usize = "units::optional_size",
    ttl: Duration = "units::optional_duration",
    time_to_idle: Duration = "units::optional_duration",
    jitter: f64,
    absent_ttl: Duration = "units::optional_duration",
    refresh_ahead: Duration = "units::optional_duration",
    serve_stale: Duration = "units::optional_duration",
    soft_timeout: Duration = "units::optional_duration",
    wait_timeout: Duration = "units::optional_duration",
    max_concurrent_loads: usize,
    second_delete: Duration = "units::optional_duration",
    lease_ttl: Duration = "units::optional_duration",
    lease_wait: Duration = "units::optional_duration",
    local_ttl: Duration = "units::optional_duration",
    offline_ttl: Duration = "units::optional_duration",
    offline_trust: Duration = "units::optional_duration",
    max_queued_invalidations: usize,
}

/// The arguments of [`CacheBuilder::circuit_breaker`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CircuitBreakerConfig {
    /// How many failed loads in a row open the circuit.
    pub failures: u32,
    /// How long it is before a load is tried again.
    #[serde(deserialize_with = "units::duration")]
    pub pause: Duration,
}

/// These are written as they print, and read as they parse.
macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

as_text!(Eviction, KeyspaceEvents);
#[cfg(feature = "persistence")]
as_text!(crate::persistence::Fsync);

/// An error is written as its message.
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
