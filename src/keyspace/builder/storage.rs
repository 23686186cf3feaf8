//! The builder's settings for persistence, and loading a new keyspace from its stores.

use std::io::Read;
use std::mem;
use std::path::Path;

use super::Builder;
use crate::engine::{DenyReason, Resource, Scope};
use crate::persist::{Durability, FileStore, LogStore, Persistence, SnapshotStore, Stores};
use crate::persist::{Recovery, load_read_only};
use crate::sync::Arc;
use crate::{Error, Keyspace, Result};

type Limits = [(Resource, Option<usize>); 2];

#[derive(Default)]
pub(super) struct Storage {
    durability: Option<Durability>,
    stores: Stores,
}

impl Builder {
    /// Chooses when the log is synced and snapshots are taken. This needs a store.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.storage.durability = Some(durability);
        self
    }

    /// Keeps snapshots in `store`. Without a log, a crash loses all since the last.
    pub fn snapshot_store(mut self, store: impl SnapshotStore) -> Self {
        self.storage.stores.set_snapshots(Arc::new(store));
        self
    }

    /// Logs each write to `store`. Without a snapshot store, a rewrite puts the full state there too.
    pub fn log_store(mut self, store: impl LogStore) -> Self {
        self.storage.stores.set_log(Arc::new(store));
        self
    }

    /// Keeps both snapshots and the log in `store`.
    pub fn store(mut self, store: impl SnapshotStore + LogStore) -> Self {
        self.storage.stores = Stores::both(store);
        self
    }

    /// [`build`](Self::build) with a [`FileStore`] in `directory`, as in [`Keyspace::open`].
    pub fn open(self, directory: impl AsRef<Path>) -> Result<Keyspace> {
        self.check_limits_hold_a_key()?;
        self.store(FileStore::open(directory)?).build()
    }

    /// [`open`](Self::open) as in [`Keyspace::open_existing`].
    pub fn open_existing(self, directory: impl AsRef<Path>) -> Result<Keyspace> {
        self.store(FileStore::open_existing(directory)?).build()
    }

    /// [`build`](Self::build) as in [`Keyspace::open_read_only`]. It takes no stores.
    pub fn open_read_only(self, directory: impl AsRef<Path>) -> Result<Keyspace> {
        if !self.storage.stores.is_empty() || self.storage.durability.is_some() {
            let problem = "a read-only keyspace takes neither stores nor a durability";
            return Err(Error::InvalidSetting(problem.into()));
        }
        self.assemble_from_storage(|db| {
            let recovery = load_read_only(&db.engine, directory.as_ref())?;
            (db.engine).deny_writes(DenyReason::ReadOnly, Some(Error::OpenedReadOnly));
            Ok(Some(recovery))
        })
    }

    /// [`build`](Self::build), starting from a snapshot that [`Keyspace::save_to`] wrote. Any
    /// stores must be empty, and hold it afterwards.
    ///
    /// ```
    /// use larder::Keyspace;
    /// use larder::persistence::FileStore;
    ///
    /// # let (directory, mut backup) = (tempfile::tempdir().unwrap(), Vec::new());
    /// # Keyspace::new().save_to(&mut backup)?;
    /// let store = FileStore::open(&directory)?;
    /// let restored = Keyspace::builder().store(store).load_from(&backup[..])?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "restore")]
    pub fn load_from(self, mut snapshot: impl Read) -> Result<Keyspace> {
        self.build_from(Some(&mut snapshot))
    }

    pub(super) fn build_from(mut self, snapshot: Option<&mut dyn Read>) -> Result<Keyspace> {
        if !self.storage.stores.is_empty() {
            self.check_limits_hold_a_key()?;
        }
        let (storage, limits) = (mem::take(&mut self.storage), self.limits());
        self.assemble_from_storage(|db| storage.load(db, snapshot, limits))
    }

    fn assemble_from_storage(
        self,
        load: impl FnOnce(&Keyspace) -> Result<Option<Recovery>>,
    ) -> Result<Keyspace> {
        let mut found = None;
        let db = self.assemble(|db| load(db).map(|recovery| found = recovery))?;
        if let Some(mut recovery) = found {
            let stats = db.engine.stats();
            (recovery.expired, recovery.evicted) = (stats.expired, stats.evicted);
            db.instance.recovery.get_or_init(|| recovery);
        }
        if let Some(persistence) = db.instance.persistence.get() {
            persistence.start(&db.engine)?;
        }
        Ok(db)
    }

    fn limits(&self) -> Limits {
        [
            (Resource::Bytes, self.max_memory),
            (Resource::Keys, self.max_keys),
        ]
    }

    /// Evictions are logged, so such a limit would delete all that is stored.
    fn check_limits_hold_a_key(&self) -> Result<()> {
        (self.limits().into_iter()).try_for_each(|(resource, limit)| resource.check_fits(0, limit))
    }
}

impl Storage {
    fn load(
        self,
        db: &Keyspace,
        snapshot: Option<&mut dyn Read>,
        limits: Limits,
    ) -> Result<Option<Recovery>> {
        let engine = &db.engine;
        if !self.stores.is_empty() {
            let check_limits = || {
                engine.transact(Scope::Everything, |txn| {
                    let mut limits = limits.into_iter();
                    limits.try_for_each(|(resource, limit)| txn.check_limit(resource, limit))
                })
            };
            let durability = self.durability.unwrap_or_default();
            let (persistence, recovery) =
                Persistence::attach(engine, self.stores, durability, snapshot, check_limits)?;
            db.instance.persistence.get_or_init(|| persistence);
            return Ok(Some(recovery));
        } else if self.durability.is_some() {
            return Err(Error::NotPersistent);
        } else if let Some(snapshot) = snapshot {
            engine.load(|| engine.load_from(snapshot))?;
        }
        Ok(None)
    }
}
