//! The builder's settings for persistence, and loading a new keyspace from its stores.

use std::io::Read;
use std::mem;
use std::path::Path;

use super::Builder;
use crate::persist::{Durability, FileStore, LogStore, Persistence, SnapshotStore, Stores};
use crate::sync::Arc;
use crate::{Error, Keyspace, Result};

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
        self.store(FileStore::open(directory)?).build()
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
        let storage = mem::take(&mut self.storage);
        let db = self.assemble(|db| storage.load(db, snapshot))?;
        if let Some(persistence) = db.instance.persistence.get() {
            persistence.start(&db.engine)?;
        }
        Ok(db)
    }
}

impl Storage {
    fn load(self, db: &Keyspace, snapshot: Option<&mut dyn Read>) -> Result<()> {
        let engine = &db.engine;
        if !self.stores.is_empty() {
            let durability = self.durability.unwrap_or_default();
            let persistence = Persistence::attach(engine, self.stores, durability, snapshot)?;
            db.instance.persistence.get_or_init(|| persistence);
        } else if self.durability.is_some() {
            return Err(Error::NotPersistent);
        } else if let Some(snapshot) = snapshot {
            engine.load(|| engine.load_from(snapshot))?;
        }
        Ok(())
    }
}
