//! The built-in policies, by their names, which are Redis's but for `adaptive`.

use std::fmt;
use std::str::FromStr;

use super::adaptive::Adaptive;
use super::dispatch::Policy;
use super::frequency::Frequency;
use super::policy::Evictable;
use super::recency::{self, UseClock};
use crate::sync::Arc;
use crate::{Error, Result};

/// A built-in eviction policy. It parses from and prints as its name in `CONFIG`.
///
/// ```
/// # use larder::Eviction;
/// assert_eq!("allkeys-lru".parse(), Ok(Eviction::AllKeysLru));
/// assert_eq!(Eviction::VolatileTtl.to_string(), "volatile-ttl");
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Eviction {
    /// `noeviction`: a write that does not fit is refused.
    #[default]
    NoEviction,
    /// `adaptive`: the key goes that promises the fewest hits for its size, as learned from the
    /// workload. It has the best hit ratio of these, and Redis has nothing like it.
    Adaptive,
    /// `allkeys-lru`: the least recently used key goes.
    AllKeysLru,
    /// `allkeys-lfu`: the least frequently used key goes.
    AllKeysLfu,
    /// `allkeys-random`: any key goes.
    AllKeysRandom,
    /// `volatile-lru`: the least recently used key that has a deadline goes.
    VolatileLru,
    /// `volatile-lfu`: the least frequently used key that has a deadline goes.
    VolatileLfu,
    /// `volatile-random`: any key that has a deadline goes.
    VolatileRandom,
    /// `volatile-ttl`: the key with the nearest deadline goes.
    VolatileTtl,
}

impl Eviction {
    /// Every built-in policy.
    pub const ALL: &[Self] = &[
        Self::NoEviction,
        Self::Adaptive,
        Self::AllKeysLru,
        Self::AllKeysLfu,
        Self::AllKeysRandom,
        Self::VolatileLru,
        Self::VolatileLfu,
        Self::VolatileRandom,
        Self::VolatileTtl,
    ];

    /// The policy's name in `CONFIG`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoEviction => "noeviction",
            Self::Adaptive => "adaptive",
            Self::AllKeysLru => "allkeys-lru",
            Self::AllKeysLfu => "allkeys-lfu",
            Self::AllKeysRandom => "allkeys-random",
            Self::VolatileLru => "volatile-lru",
            Self::VolatileLfu => "volatile-lfu",
            Self::VolatileRandom => "volatile-random",
            Self::VolatileTtl => "volatile-ttl",
        }
    }

    pub(in crate::engine) fn evictable(self) -> Evictable {
        match self {
            Self::NoEviction => Evictable::None,
            Self::Adaptive | Self::AllKeysLru | Self::AllKeysLfu | Self::AllKeysRandom => {
                Evictable::AllKeys
            }
            Self::VolatileLru | Self::VolatileLfu | Self::VolatileRandom | Self::VolatileTtl => {
                Evictable::Volatile
            }
        }
    }

    /// Whether words hold the time of last use, so that such policies can take over each other's.
    pub(crate) fn tracks_recency(self) -> bool {
        !matches!(self, Self::Adaptive | Self::AllKeysLfu | Self::VolatileLfu)
    }

    /// The policy for this many shards.
    pub(in crate::engine) fn policy(self, clock: &Arc<UseClock>, shards: usize) -> Policy {
        Policy::Other(match self {
            Self::Adaptive => return Policy::Adaptive(Arc::new(Adaptive::new(shards))),
            Self::AllKeysLfu | Self::VolatileLfu => Arc::new(Frequency::new(self)),
            Self::NoEviction | Self::AllKeysLru | Self::VolatileLru => {
                recency::policy(self, clock, recency::by_last_use)
            }
            Self::AllKeysRandom | Self::VolatileRandom => {
                recency::policy(self, clock, recency::by_chance)
            }
            Self::VolatileTtl => recency::policy(self, clock, recency::by_deadline),
        })
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Eviction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL
            .iter()
            .find(|policy| policy.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|policy| policy.name()).collect();
            let message = format!(
                "no eviction policy is named {name:?}: choose from {}",
                names.join(", ")
            );
            Error::InvalidSetting(message.into())
        })
    }
}
