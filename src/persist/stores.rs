//! The stores that a keyspace has, and what they allow for.

use std::any::Any;
use std::path::PathBuf;

use super::segments::Segments;
use super::settings::Durability;
use super::store::{FileStore, LogStore, SnapshotStore, SnapshotsInLog};
use crate::sync::Arc;
use crate::{Error, Result};

/// The stores that a user has chosen.
#[derive(Default)]
pub(crate) struct Stores {
    pub(super) snapshots: Option<Arc<dyn SnapshotStore>>,
    pub(super) log: Option<Arc<dyn LogStore>>,
    /// That of a store that is a [`FileStore`].
    pub(super) directory: Option<PathBuf>,
}

impl Stores {
    pub(crate) fn is_empty(&self) -> bool {
        self.snapshots.is_none() && self.log.is_none()
    }

    pub(crate) fn both(store: impl SnapshotStore + LogStore) -> Self {
        let (mut stores, store) = (Self::default(), Arc::new(store));
        stores.set_snapshots(store.clone());
        stores.set_log(store);
        stores
    }

    pub(crate) fn set_snapshots(&mut self, store: Arc<impl SnapshotStore>) {
        self.note_directory(&*store);
        self.snapshots = Some(store);
    }

    pub(crate) fn set_log(&mut self, store: Arc<impl LogStore>) {
        self.note_directory(&*store);
        self.log = Some(store);
    }

    fn note_directory(&mut self, store: &dyn Any) {
        if let Some(files) = store.downcast_ref::<FileStore>() {
            self.directory = Some(files.directory());
        }
    }

    pub(super) fn keeps(&self) -> Keeps {
        match (&self.snapshots, &self.log) {
            (_, None) => Keeps::Snapshots,
            (None, _) => Keeps::Log,
            _ => Keeps::Both,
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

/// What there are stores for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keeps {
    Snapshots,
    Log,
    Both,
}

impl Keeps {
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
