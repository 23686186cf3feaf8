//! Reading and changing the limits and the eviction policy of a running keyspace.

use super::Keyspace;
use crate::engine::{EvictionPolicy, PolicyChoice, Resource, Scope};
use crate::sync::Arc;
use crate::{Eviction, Result};

/// Limits and eviction. A change evicts whatever no longer fits before it returns. If the policy
/// may not evict enough, every key stays and writes that add more are refused. A keyspace with
/// stores refuses a limit that would hold none of its keys.
///
/// ```
/// # use larder::prelude::*;
/// let db = Keyspace::new();
/// db.mset([("a", 1), ("b", 2), ("c", 3)])?;
/// db.set_eviction(Eviction::AllKeysRandom)?;
/// db.set_max_keys(Some(2))?;
/// assert_eq!(db.dbsize()?, 2);
/// # Ok::<(), larder::Error>(())
/// ```
impl Keyspace {
    /// The limit in bytes.
    pub fn max_memory(&self) -> Option<usize> {
        self.engine.limit(Resource::Bytes)
    }

    /// Sets or lifts the limit in bytes.
    pub fn set_max_memory(&self, bytes: Option<usize>) -> Result<()> {
        self.set_limit(Resource::Bytes, bytes)
    }

    /// The limit in keys.
    pub fn max_keys(&self) -> Option<usize> {
        self.engine.limit(Resource::Keys)
    }

    /// Sets or lifts the limit in keys.
    pub fn set_max_keys(&self, keys: Option<usize>) -> Result<()> {
        self.set_limit(Resource::Keys, keys)
    }

    fn set_limit(&self, resource: Resource, limit: Option<usize>) -> Result<()> {
        (self.engine).transact(Scope::Everything, |txn| txn.change_limit(resource, limit))
    }

    /// The built-in policy in force, or `None` for one of your own.
    pub fn eviction(&self) -> Option<Eviction> {
        self.engine.eviction()
    }

    /// The name of the policy in force.
    pub fn eviction_name(&self) -> String {
        self.engine.policy_name()
    }

    /// Changes the policy. To or from LFU, this takes O(keys) and forgets how keys were used.
    pub fn set_eviction(&self, policy: Eviction) -> Result<()> {
        self.engine
            .reconfigure(|txn| txn.set_policy(PolicyChoice::Named(policy)))
    }

    /// Changes to a policy of your own, to which every key is new. O(keys).
    pub fn set_eviction_policy(&self, policy: impl EvictionPolicy) -> Result<()> {
        self.engine
            .reconfigure(|txn| txn.set_policy(PolicyChoice::Custom(Arc::new(policy))))
    }

    /// How many keys are ranked for each one that is evicted.
    pub fn eviction_samples(&self) -> usize {
        self.engine.eviction_samples()
    }

    /// Changes the sample size, from 1 to 64. More is more exact, and slower.
    pub fn set_eviction_samples(&self, samples: usize) -> Result<()> {
        self.engine.set_eviction_samples(samples)
    }
}
