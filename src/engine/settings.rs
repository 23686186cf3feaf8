//! The limits, the policy and the other settings of a running engine.

use std::mem;

use super::Engine;
use super::budget::Resource;
use super::eviction::{Candidate, Eviction, Policy};
use super::evictor::PolicyChoice;
use super::flags::Flag;
use super::pubsub::KeyspaceEvents;
use super::store::{DATABASES, Entry};
use super::txn::{LONE_KEY_TABLE, Scope, Txn};
use crate::sync::Ordering::Relaxed;
use crate::types::stream::BlockLimits;
use crate::{Error, Result};

/// As in Redis.
const MAX_SAMPLES: usize = 64;
/// A limit of up to this many bytes may well have been meant as MiB.
const TINY_LIMIT: usize = 16 << 10;
/// What a policy may still remember of evicted keys when only a few keys are left.
const POLICY_BYTES: usize = 1 << 10;

impl Engine {
    pub(crate) fn limit(&self, resource: Resource) -> Option<usize> {
        self.budget.limit(resource)
    }

    /// The policy in force, unless it is the user's own.
    pub(crate) fn eviction(&self) -> Option<Eviction> {
        self.check_process().ok()?;
        self.evictor.named()
    }

    pub(crate) fn policy_name(&self) -> String {
        let policy = self.check_process().map(|()| self.evictor.policy());
        policy.map(|it| it.name().to_owned()).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn eviction_samples(&self) -> usize {
        self.evictor.samples.load(Relaxed)
    }

    pub(crate) fn set_eviction_samples(&self, samples: usize) -> Result<()> {
        if !(1..=MAX_SAMPLES).contains(&samples) {
            let message = format!("the sample size must be from 1 to {MAX_SAMPLES}, not {samples}");
            return Err(Error::InvalidSetting(message.into()));
        }
        self.evictor.samples.store(samples, Relaxed);
        Ok(())
    }

    #[inline]
    pub(crate) fn block_limits(&self) -> BlockLimits {
        let [entries, bytes] = self.block_limits.each_ref().map(|it| it.load(Relaxed));
        BlockLimits { entries, bytes }
    }

    pub(crate) fn set_block_limits(&self, limits: BlockLimits) {
        self.block_limits[0].store(limits.entries, Relaxed);
        self.block_limits[1].store(limits.bytes, Relaxed);
    }

    pub(crate) fn set_events(&self, events: KeyspaceEvents) {
        self.broker.set_events(events);
        self.clock.reschedule_alarm();
    }

    /// Changes settings with every shard locked, and then evicts whatever no longer fits.
    pub(crate) fn reconfigure(&self, change: impl FnOnce(&mut Txn)) -> Result<()> {
        self.transact(Scope::Everything, |txn| {
            change(txn);
            Ok(())
        })
    }
}

impl Resource {
    /// Refuses a `limit` that cannot hold one key with an entry of `size` bytes.
    pub(crate) fn check_fits(self, size: usize, limit: Option<usize>) -> Result<()> {
        let entry = size.max(Entry::size_with_text(1, 1, false));
        let needed = entry + LONE_KEY_TABLE as usize + POLICY_BYTES;
        let problem = match (self, limit) {
            (Self::Keys, Some(0)) => "a limit of 0 keys would delete all that is stored".into(),
            (Self::Bytes, Some(limit)) if limit < needed => format!(
                "a memory limit of {limit} may hold no key, since one can need {needed}: the \
                 limit is in bytes, and {limit} MiB is `{limit} << 20`"
            ),
            _ => return Ok(()),
        };
        Err(Error::InvalidSetting(problem.into()))
    }
}

/// These need a transaction over every shard.
impl Txn<'_, '_> {
    pub(crate) fn set_limit(&mut self, resource: Resource, limit: Option<usize>) {
        let (engine, thread) = (self.engine(), self.thread());
        engine.budget.set_limit(&thread.quota, resource, limit);
        self.enforce_limits_afterwards();
    }

    /// [`set_limit`](Self::set_limit) for a user. Evictions are logged, so with a sink a mistaken
    /// limit would delete all that is stored.
    pub(crate) fn change_limit(&mut self, resource: Resource, limit: Option<usize>) -> Result<()> {
        if self.engine().has_sink() {
            self.check_limit(resource, limit)?;
        }
        self.set_limit(resource, limit);
        Ok(())
    }

    /// Refuses a limit that would evict every key that there is or could be, or a tiny one that
    /// would evict over 99% of the data.
    pub(crate) fn check_limit(&mut self, resource: Resource, limit: Option<usize>) -> Result<()> {
        let used = self.engine().used_memory();
        if let (Resource::Bytes, Some(limit @ ..=TINY_LIMIT)) = (resource, limit)
            && limit < used / 100
        {
            let problem = format!(
                "a memory limit of {limit} holds under 1% of the {used} bytes that are stored: \
                 the limit is in bytes, and {limit} MiB is `{limit} << 20`"
            );
            return Err(Error::InvalidSetting(problem.into()));
        }
        let mut smallest = None;
        for db in 0..DATABASES {
            for size in self.entries(db).map(Entry::size) {
                if resource.check_fits(size, limit).is_ok() {
                    return Ok(());
                }
                smallest = Some(smallest.unwrap_or(size).min(size));
            }
        }
        resource.check_fits(smallest.unwrap_or(0), limit)
    }

    pub(crate) fn set_policy(&mut self, choice: PolicyChoice) {
        let (engine, thread) = (self.engine(), self.thread());
        let evictor = &engine.evictor;
        let old = engine.eviction();
        let (policy, named) = match choice {
            PolicyChoice::Named(named) if old == Some(named) => return,
            PolicyChoice::Named(named) => {
                (evictor.built_in(named, engine.shards.len()), Some(named))
            }
            PolicyChoice::Custom(policy) => (Policy::Other(policy), None),
        };
        let keeps_words = [old, named]
            .iter()
            .all(|it| it.is_some_and(Eviction::tracks_recency));

        // After this tick, one that depends on the time cannot change the order of keys.
        evictor.use_clock.tick();
        policy.on_time(engine.time());
        let evictable = policy.evictable();
        for (_, shard) in self.shards_mut() {
            shard.policy = policy.clone();
            if let Some(mut old) = mem::replace(&mut shard.adaptive, policy.for_shard()) {
                old.free_ghosts();
            }
        }
        engine.flags.set(Flag::CustomPolicy, named.is_none());
        let _replaced = evictor.replace(policy.clone(), named, evictable);

        self.enforce_limits_afterwards();

        // The policy is in force everywhere by now, in case it panics.
        evictor.charge_new_policy(&engine.budget, thread, &*policy);

        if !keeps_words {
            for (number, shard) in self.shards_mut() {
                let slots = shard.databases.iter().flat_map(|database| database.slots());
                slots.for_each(|slot| Candidate::new(number, slot).introduce_to(&*policy));
            }
        }
    }
}
