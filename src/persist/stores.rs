//! The stores that a keyspace has, and where that leaves its snapshots.

use std::path::PathBuf;

use super::segments::Segments;
use super::store::{LogStore, SnapshotStore, SnapshotsInLog};
use crate::sync::Arc;

/// The stores that a user has chosen.
#[derive(Default)]
pub(crate) struct Stores {
    pub(crate) snapshots: Option<Arc<dyn SnapshotStore>>,
    pub(crate) log: Option<Arc<dyn LogStore>>,
    /// Where they are, if larder was asked to open a directory.
    pub(crate) directory: Option<PathBuf>,
}

impl Stores {
    pub(crate) fn is_empty(&self) -> bool {
        self.snapshots.is_none() && self.log.is_none()
    }

    pub(crate) fn both(store: impl SnapshotStore + LogStore) -> Self {
        let store = Arc::new(store);
        Self {
            snapshots: Some(store.clone()),
            log: Some(store),
            directory: None,
        }
    }

    pub(super) fn segments(&self) -> Option<Segments> {
        self.log.clone().map(Segments)
    }

    /// The places where a snapshot may be. The first is where the next one goes.
    pub(super) fn homes(&self) -> impl Iterator<Item = Arc<dyn SnapshotStore>> {
        let in_log = self
            .log
            .clone()
            .map(|log| Arc::new(SnapshotsInLog(log)) as _);
        self.snapshots.clone().into_iter().chain(in_log)
    }
}
