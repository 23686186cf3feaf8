//! Changing the limits, the policy and the sample size of a running engine.

use super::{Candidate, Eviction, EvictionPolicy};
use crate::engine::Engine;
use crate::engine::budget::{Resource, Usage};
use crate::engine::txn::{Scope, Txn};
use crate::sync::{Arc, Ordering::Relaxed};
use crate::{Error, Result};

/// As in Redis.
const MAX_SAMPLES: usize = 64;

pub(crate) enum PolicyChoice {
    Named(Eviction),
    Custom(Arc<dyn EvictionPolicy>),
}

impl Engine {
    pub(crate) fn limit(&self, resource: Resource) -> Option<usize> {
        self.ledger.limit(resource)
    }

    /// The policy in force, unless it is the user's own.
    pub(crate) fn eviction(&self) -> Option<Eviction> {
        self.evictions.current.lock().1
    }

    pub(crate) fn policy_name(&self) -> String {
        self.evictions.policy().name().to_owned()
    }

    #[inline]
    pub(crate) fn eviction_samples(&self) -> usize {
        self.evictions.samples.load(Relaxed)
    }

    pub(crate) fn set_eviction_samples(&self, samples: usize) -> Result<()> {
        if !(1..=MAX_SAMPLES).contains(&samples) {
            let message = format!("the sample size must be from 1 to {MAX_SAMPLES}, not {samples}");
            return Err(Error::InvalidSetting(message.into()));
        }
        self.evictions.samples.store(samples, Relaxed);
        Ok(())
    }

    /// Changes settings with every shard locked, and then evicts whatever no longer fits.
    pub(crate) fn reconfigure(&self, change: impl FnOnce(&mut Txn)) -> Result<()> {
        self.transact(Scope::Everything, |txn| {
            change(txn);
            Ok(())
        })
    }
}

/// These need a transaction over every shard.
impl Txn<'_, '_> {
    pub(crate) fn set_limit(&mut self, resource: Resource, limit: Option<usize>) {
        let (engine, local) = (self.engine(), self.local());
        engine.ledger.set_limit(&local.account, resource, limit);
        self.settle_afterwards();
    }

    pub(crate) fn set_policy(&mut self, choice: PolicyChoice) {
        let (engine, local) = (self.engine(), self.local());
        let evictions = &engine.evictions;
        let old = engine.eviction();
        let (policy, named) = match choice {
            PolicyChoice::Named(named) if old == Some(named) => return,
            PolicyChoice::Named(named) => (named.policy(&evictions.use_clock), Some(named)),
            PolicyChoice::Custom(policy) => (policy, None),
        };
        let keeps_words = [old, named]
            .iter()
            .all(|it| it.is_some_and(Eviction::tracks_recency));

        // After this tick, one that depends on the time cannot change the order of keys.
        evictions.use_clock.tick();
        policy.on_time(engine.clock.now());
        evictions.evictable.store(policy.evictable() as u8, Relaxed);
        self.shards_mut()
            .for_each(|(_, shard)| shard.policy = policy.clone());
        // A pool that is in use keeps a few stale ranks, which are checked before they count.
        for mut evictor in evictions
            .evictors
            .iter()
            .filter_map(|evictor| evictor.try_lock())
        {
            evictor.forget();
        }
        let _replaced = std::mem::replace(&mut *evictions.current.lock(), (policy.clone(), named));
        self.settle_afterwards();

        // The policy is in force everywhere by now, in case it panics.
        engine.charge_policy(local, &*policy);
        let fixed = evictions.policy_bytes.load(Relaxed);
        let before = evictions.fixed_bytes.swap(fixed, Relaxed);
        engine
            .ledger
            .note_fixed(Usage::of_bytes(fixed) - Usage::of_bytes(before));
        if !keeps_words {
            for (number, shard) in self.shards_mut() {
                let slots = shard.databases.iter().flat_map(|database| database.slots());
                slots.for_each(|slot| Candidate::new(number, slot).introduce_to(&*policy));
            }
        }
    }
}
