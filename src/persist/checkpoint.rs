//! Taking a snapshot and starting the log anew, which is what saving and rewriting both are.
//!
//! 1. Create the next segment durably.
//! 2. At one instant, capture the keys and send further records to that segment.
//! 3. Save the snapshot, which names the segment.
//! 4. Remove the segments before it.
//!
//! A crash before step 3 has ended finds the old snapshot, and a log that leads through both
//! segments.

use std::io;

use super::header::Header;
use super::log::Log;
use super::segments::holds_records;
use super::snapshot;
use super::space::LimitedWriter;
use super::store::contain_panic;
use super::stores::Stores;
use crate::engine::{Capture, Engine};
use crate::{Error, Result};

pub(super) struct Checkpointer {
    stores: Stores,
    store_id: u64,
    /// A segment that is still empty, since the snapshot that was to name it failed.
    spare: Option<u64>,
    /// The files that there were after opening, or after the last snapshot.
    files: Vec<String>,
}

impl Checkpointer {
    pub(super) fn new(stores: Stores, store_id: u64) -> Self {
        Self {
            files: stores.list_files().unwrap_or_default(),
            stores,
            store_id,
            spare: None,
        }
    }

    /// Whether something else has deleted a file that the next opening would need.
    pub(super) fn has_lost_files(&self) -> bool {
        let lacks_one = |present: Vec<String>| self.files.iter().any(|it| !present.contains(it));
        self.stores.list_files().is_ok_and(lacks_one)
    }

    /// Takes a snapshot, after which the log is on if `with_log`.
    pub(super) fn run(&mut self, engine: &Engine, log: &Log, with_log: bool) -> Result<()> {
        let next = match (
            self.stores.segments().filter(|_| with_log),
            self.spare.take(),
        ) {
            (None, _) => None,
            (Some(_), Some(spare)) => Some(spare),
            (Some(segments), None) => {
                Some(engine.forbid_reentry(|| segments.create_next(self.store_id, log.segment()))?)
            }
        };
        let (capture, switch) = engine.capture(|| log.switch_to(next))?;
        engine.forbid_reentry(|| {
            // If this fails or finds no room, the snapshot is all the more worth having.
            let is_synced = log.sync(log.end()).is_ok();
            let replaces_log = !is_synced || switch.had_failed;
            let limit = replaces_log.then(|| log.snapshot_limit()).flatten();
            let bytes = self
                .save(capture, next.unwrap_or(0), limit)
                .inspect_err(|error| {
                    if next.is_some() && !switch.is_linked {
                        log.fail(error.clone());
                        self.spare = next.filter(|_| switch.had_failed);
                    }
                })?;
            log.note_saved(switch, bytes);
            if !is_synced {
                // A write that is still under way would bring back a segment that is to go.
                log.await_idle();
            }
            // What cannot be removed now does no harm, and is tried again next time.
            let _ = self.remove_all_but(next);
            self.files = self.stores.list_files().unwrap_or_default();
            Ok(())
        })
    }

    /// Marks the log as ending after `len` bytes of `segment`. Returns false if its store cannot.
    pub(super) fn mark_end(&self, segment: u64, len: u64) -> Result<bool> {
        let header = Header {
            store_id: self.store_id,
            segment,
        };
        let segments = self.stores.segments();
        segments.map_or(Ok(false), |it| it.mark_end(header, len))
    }

    fn save(&self, capture: Capture, segment: u64, limit: Option<u64>) -> Result<u64> {
        let store = (self.stores.snapshot_stores().next()).ok_or(Error::NotPersistent)?;
        let (store_id, mut capture, mut bytes) = (self.store_id, Some(capture), None);
        let misuse = || io::Error::other("the store must have it written exactly once");
        let saved = contain_panic(|| {
            store.save(&mut |output| {
                bytes = None;
                let capture = capture.take().ok_or_else(misuse)?;
                let header = Header { store_id, segment };
                let left = limit.unwrap_or(u64::MAX);
                let output = LimitedWriter { output, left };
                bytes = Some(snapshot::write(capture, header, output)?);
                Ok(())
            })
        });
        let name = || contain_panic(|| Ok(store.snapshot_name())).unwrap_or_default();
        (saved.and_then(|()| bytes.ok_or_else(misuse)))
            .map_err(|error| Error::io("save", &name(), error))
    }

    fn remove_all_but(&self, current: Option<u64>) -> Result<()> {
        let is_snapshot = |segment| self.stores.snapshots.is_none() && !holds_records(segment);
        let segments = self.stores.segments();
        segments.map_or(Ok(()), |all| {
            all.retain(|it| Some(it) == current || is_snapshot(it))
        })
    }
}
