//! Taking a snapshot and starting the log anew, which is what saving and rewriting both are.
//!
//! 1. Create the next segment durably.
//! 2. At one instant, capture the keys and send further records to that segment.
//! 3. Save the snapshot, which names the segment.
//! 4. Remove the segments before it.
//!
//! A crash before step 3 has ended finds the old snapshot, and a log that leads through both
//! segments.

use super::header::Header;
use super::log::{Log, Progress};
use super::segments::holds_records;
use super::snapshot;
use super::store::contain_panic;
use super::stores::Stores;
use crate::engine::{Capture, Engine};
use crate::{Error, Result};

pub(super) struct Checkpointer {
    stores: Stores,
    lineage: u64,
    /// A segment that is still empty, since the attempt to mend the log with it failed.
    spare: Option<u64>,
}

/// What a snapshot holds.
#[derive(Default, Clone, Copy)]
pub(super) struct Checkpoint {
    pub(super) progress: Progress,
    pub(super) bytes: u64,
}

impl Checkpointer {
    pub(super) fn new(stores: Stores, lineage: u64) -> Self {
        Self {
            stores,
            lineage,
            spare: None,
        }
    }

    /// Takes a snapshot, after which the log is on if `with_log`.
    pub(super) fn run(&mut self, engine: &Engine, log: &Log, with_log: bool) -> Result<Checkpoint> {
        let next = match (
            self.stores.segments().filter(|_| with_log),
            self.spare.take(),
        ) {
            (None, _) => None,
            (Some(_), Some(spare)) => Some(spare),
            (Some(segments), None) => {
                Some(engine.forbid_reentry(|| segments.create_next(self.lineage))?)
            }
        };
        let (capture, switch) = engine.capture(|| log.switch_to(next))?;
        let saved = engine.forbid_reentry(|| {
            // If this fails, the log knows, and the snapshot is no less worth having.
            if log.sync(log.end()).is_err() {
                // A write that is still under way would bring back a segment that is to go.
                log.await_idle();
            }
            self.save(capture, next.unwrap_or(0))
        });
        let bytes = saved.inspect_err(|error| {
            if next.is_some() && !switch.is_linked {
                log.fail(error);
                self.spare = next.filter(|_| switch.had_failed);
            }
        })?;
        log.mend(switch);
        // What cannot be removed now does no harm, and is tried again next time.
        let _ = engine.forbid_reentry(|| self.remove_all_but(next));
        let progress = switch.progress;
        Ok(Checkpoint { progress, bytes })
    }

    fn save(&self, capture: Capture, segment: u64) -> Result<u64> {
        let store = self.stores.homes().next().ok_or(Error::NotPersistent)?;
        let (lineage, mut capture, mut bytes) = (self.lineage, Some(capture), None);
        let misuse = || std::io::Error::other("the store must have it written exactly once");
        let saved = contain_panic(|| {
            store.save(&mut |output| {
                bytes = None;
                let capture = capture.take().ok_or_else(misuse)?;
                bytes = Some(snapshot::write(
                    capture,
                    Header { lineage, segment },
                    output,
                )?);
                Ok(())
            })
        });
        let name = || contain_panic(|| Ok(store.snapshot_name())).unwrap_or_default();
        (saved.and_then(|()| bytes.ok_or_else(misuse)))
            .map_err(|error| Error::storage("save", &name(), &error))
    }

    fn remove_all_but(&self, current: Option<u64>) -> Result<()> {
        let is_snapshot = |segment| self.stores.snapshots.is_none() && !holds_records(segment);
        let segments = self.stores.segments();
        segments.map_or(Ok(()), |all| {
            all.retain(|it| Some(it) == current || is_snapshot(it))
        })
    }
}
