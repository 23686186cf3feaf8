//! The stores that a keyspace has, and what they allow for.

use std::any::Any;
use std::io;
use std::path::PathBuf;

use super::segments::Segments;
use super::settings::Durability;
use super::store::{FileStore, LogStore, ReadOnlyStore, SnapshotStore, SnapshotsInLog};
use crate::sync::Arc;
use crate::{Error, Result};

/// The stores that a user has chosen.
#[derive(Default)]
pub(crate) struct Stores {
    pub(super) snapshots: Option<Arc<dyn SnapshotStore>>,
    pub(super) log: Option<Arc<dyn LogStore>>,
    /// The snapshot store and the log store again, where they are a [`FileStore`].
    files: [Option<FileStore>; 2],
    /// They are one and the same.
    is_one: bool,
    pub(super) is_in_directory: bool,
}

impl Stores {
    pub(crate) fn is_empty(&self) -> bool {
        self.snapshots.is_none() && self.log.is_none()
    }

    pub(crate) fn both(store: impl SnapshotStore + LogStore) -> Self {
        let (mut stores, store) = (Self::default(), Arc::new(store));
        stores.set_snapshots(store.clone());
        stores.set_log(store);
        stores.is_one = true;
        stores
    }

    pub(crate) fn set_snapshots(&mut self, store: Arc<impl SnapshotStore>) {
        self.note_files(0, &*store);
        self.snapshots = Some(store);
    }

    pub(crate) fn set_log(&mut self, store: Arc<impl LogStore>) {
        self.note_files(1, &*store);
        self.log = Some(store);
    }

    fn note_files(&mut self, index: usize, store: &dyn Any) {
        self.files[index] = store.downcast_ref().cloned();
        self.is_one = matches!(&self.files, [Some(one), Some(other)] if one.is(other));
        self.is_in_directory = self.directory().is_some() || store.is::<ReadOnlyStore>();
    }

    pub(super) fn directory(&self) -> Option<PathBuf> {
        self.files.iter().flatten().next().map(FileStore::directory)
    }

    /// The names of the snapshot and the segments, as far as they are files.
    pub(super) fn list_files(&self) -> io::Result<Vec<String>> {
        let stores = self.files.iter().flatten().skip(self.is_one.into());
        let lists: io::Result<Vec<_>> = stores.map(FileStore::data_files).collect();
        Ok(lists?.concat())
    }

    /// Whether snapshots take space from the log.
    pub(super) fn share_space(&self) -> bool {
        self.is_one || self.snapshots.is_none()
    }

    pub(super) fn kinds(&self) -> StoreKinds {
        match (&self.snapshots, &self.log) {
            (_, None) => StoreKinds::Snapshots,
            (None, _) => StoreKinds::Log,
            _ => StoreKinds::Both,
        }
    }

    pub(super) fn segments(&self) -> Option<Segments> {
        self.log.clone().map(Segments)
    }

    /// The places where a snapshot may be. The first is where the next one goes.
    pub(super) fn snapshot_stores(&self) -> impl Iterator<Item = Arc<dyn SnapshotStore>> {
        let in_log = self
            .log
            .clone()
            .map(|log| Arc::new(SnapshotsInLog(log)) as _);
        self.snapshots.clone().into_iter().chain(in_log)
    }
}

/// What there are stores for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoreKinds {
    Snapshots,
    Log,
    Both,
}

impl StoreKinds {
    /// Fails if the log cannot be on, or off.
    pub(crate) fn check_log(self, is_on: bool) -> Result<()> {
        let refusal = match (self, is_on) {
            (Self::Snapshots, true) => "there is no store for a log",
            (Self::Log, false) => {
                "the log cannot be off without a snapshot store: nothing would be kept"
            }
            _ => return Ok(()),
        };
        Err(Error::InvalidSetting(refusal.into()))
    }

    /// The settings as they can be honoured. The log is on by default, but only if it has a store.
    pub(super) fn fit(self, durability: Durability) -> Result<Durability> {
        let is_on = durability.log && self != Self::Snapshots;
        self.check_log(is_on).map(|()| durability.log(is_on))
    }
}
