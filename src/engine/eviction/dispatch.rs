//! The policy in force, as the engine calls it.

use std::ops::Deref;

use super::adaptive::{self, Adaptive, AdaptiveShard};
use super::{Candidate, EvictionPolicy};
use crate::sync::Arc;

/// The default policy has a variant of its own, so that its calls on hits and writes are inlined.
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
            Self::Other(policy) => policy.on_hit(word, &random),
        }
    }

    /// Tells the policy if the leading bits of the key's size are no longer those of `before`.
    #[inline(always)]
    pub(in crate::engine) fn on_resize(&self, key: &Candidate, before: usize, after: usize) {
        if before ^ after > before / 8 {
            key.set_word(match self {
                Self::Adaptive(_) => adaptive::resized(key.word(), after),
                Self::Other(policy) => policy.on_resize(key),
            });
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
