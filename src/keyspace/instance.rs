//! What all the handles of one keyspace share: the engine, and what each layer above it keeps.
//!
//! This is the one file that names types of later layers. It only holds them.

use crate::cache::Registry;
#[cfg(feature = "commands")]
use crate::command::ServerState;
use crate::engine::Engine;
#[cfg(feature = "persistence")]
use crate::persist::{Persistence, Recovery};
use crate::sync::{Arc, AtomicI64, OnceLock, PerProcess};
use crate::{Error, Result};

/// Nothing that the engine or a field keeps may hold this strongly, or it is never freed.
pub(crate) struct Instance {
    pub(crate) engine: Arc<Engine>,
    /// Set while the keyspace is built, if it has stores.
    #[cfg(feature = "persistence")]
    pub(crate) persistence: OnceLock<Arc<Persistence>>,
    /// What opening found, also if it was only to read.
    #[cfg(feature = "persistence")]
    pub(crate) recovery: OnceLock<Recovery>,
    /// Created by the first connection.
    #[cfg(feature = "commands")]
    pub(crate) server: PerProcess<OnceLock<Arc<ServerState>>>,
    pub(crate) has_cluster_rules: bool,
    pub(crate) caches: Registry,
    /// The highest that a lock has had. It outlasts the locks' counter, which a flush deletes.
    pub(crate) last_fencing_token: Arc<AtomicI64>,
}

impl Instance {
    pub(super) fn new(engine: Arc<Engine>, has_cluster_rules: bool) -> Self {
        Self {
            engine,
            #[cfg(feature = "persistence")]
            persistence: OnceLock::new(),
            #[cfg(feature = "persistence")]
            recovery: OnceLock::new(),
            #[cfg(feature = "commands")]
            server: PerProcess::default(),
            has_cluster_rules,
            caches: Registry::default(),
            last_fencing_token: Arc::default(),
        }
    }

    #[cfg(feature = "persistence")]
    pub(crate) fn persistence(&self) -> Result<&Persistence> {
        self.engine.check_process()?;
        Ok(self.persistence.get().ok_or(Error::NotPersistent)?)
    }
}
