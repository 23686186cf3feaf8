//! The policy in force, as the engine calls it.

use std::ops::Deref;

use super::EvictionPolicy;
use super::adaptive::{Adaptive, AdaptiveShard};
use crate::sync::Arc;

/// The default policy has a variant of its own, so that its call on each hit is inlined.
#[derive(Clone)]
pub(in crate::engine) enum Policy {
    Adaptive(Arc<Adaptive>),
    Other(Arc<dyn EvictionPolicy>),
}

impl Policy {
    #[inline(always)]
    pub(in crate::engine) fn on_hit(&self, word: u32, random: impl Fn() -> u32) -> u32 {
        match self {
            Self::Adaptive(policy) => policy.on_hit(word, &|| 0),
            Self::Other(policy) => policy.on_hit(word, &{ random }),
        }
    }

    /// What the policy keeps in each shard, if anything.
    pub(in crate::engine) fn for_shard(&self) -> Option<AdaptiveShard> {
        match self {
            Self::Adaptive(policy) => Some(AdaptiveShard::new(policy.clone())),
            Self::Other(_) => None,
        }
    }
}

impl Deref for Policy {
    type Target = dyn EvictionPolicy;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Adaptive(policy) => &**policy,
            Self::Other(policy) => &**policy,
        }
    }
}
