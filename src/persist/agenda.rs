//! When the next snapshot is due, and what became of the earlier ones.

use std::time::{Duration, SystemTime};

use super::checkpoint::Checkpoint;
use super::errand::Errand;
use super::log::Log;
use super::settings::Durability;
use crate::sync::Instant;
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The state of persistence, from [`Keyspace::persistence`](crate::Keyspace::persistence).
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PersistenceStats {
    /// When the last snapshot was finished, or else when the keyspace was opened.
    #[doc(alias = "LASTSAVE")]
    pub last_save: SystemTime,
    /// The changes that the last snapshot lacks.
    pub changes_since_save: u64,
    /// A snapshot is being taken, or has been asked for.
    pub saving: bool,
    /// The snapshots that have been saved since opening.
    pub saves: u64,
    /// Those that have failed.
    pub failed_saves: u64,
    /// Why the latest snapshot failed, if it did.
    pub save_error: Option<Error>,
    /// The length of the last snapshot.
    pub snapshot_bytes: u64,
    /// Writes are logged.
    pub logging: bool,
    /// The length of the log since the last snapshot.
    pub log_bytes: u64,
    /// The part of the log that a loss of power could take.
    pub unsynced_bytes: u64,
    /// Why the log has failed, for as long as writes are suspended.
    pub log_error: Option<String>,
}

pub(super) struct Agenda {
    pub(super) durability: Durability,
    pub(super) requested: bool,
    /// Those who wait for the snapshot that is requested.
    pub(super) errands: Vec<Errand>,
    pub(super) stop: bool,
    running: bool,
    last: Checkpoint,
    last_time: SystemTime,
    saves: u64,
    failed_saves: u64,
    setback: Option<Setback>,
}

/// The latest snapshot failed.
struct Setback {
    error: Error,
    pause: Duration,
    /// The pause is over when either clock says so.
    since: (Instant, SystemTime),
}

impl Agenda {
    pub(super) fn new(durability: Durability, snapshot_bytes: u64, now: SystemTime) -> Self {
        Self {
            durability,
            requested: false,
            errands: Vec::new(),
            stop: false,
            running: false,
            last: Checkpoint {
                bytes: snapshot_bytes,
                ..Checkpoint::default()
            },
            last_time: now,
            saves: 0,
            failed_saves: 0,
            setback: None,
        }
    }

    /// Whether only a snapshot can make the stores hold what they should.
    pub(super) fn is_owed(&self, log: &Log) -> bool {
        self.requested || log.failure().is_some() || log.is_on() != self.durability.log
    }

    pub(super) fn is_due(&self, log: &Log, now: SystemTime) -> bool {
        let age = |since| now.duration_since(since).unwrap_or_default();
        let is_pausing = |it: &Setback| it.since.0.elapsed().max(age(it.since.1)) < it.pause;
        if self.setback.as_ref().is_some_and(is_pausing) {
            return self.requested;
        }
        let stats = self.stats(log);
        let mut rules = self.durability.save_rules().iter();
        self.is_owed(log)
            || (stats.logging
                && stats.changes_since_save > 0
                && (self.durability).wants_rewrite(stats.snapshot_bytes, stats.log_bytes))
            || rules.any(|rule| {
                stats.changes_since_save >= rule.changes.max(1) && age(self.last_time) >= rule.after
            })
    }

    /// Returns whether the log is to be on after the snapshot that now begins.
    pub(super) fn begin(&mut self) -> bool {
        (self.requested, self.running) = (false, true);
        self.durability.log
    }

    pub(super) fn end(&mut self, outcome: Result<Checkpoint>, now: SystemTime) -> Result<()> {
        self.running = false;
        let earlier = self.setback.take();
        match outcome {
            Ok(checkpoint) => {
                (self.last, self.last_time) = (checkpoint, now);
                self.saves += 1;
                Ok(())
            }
            Err(error) => {
                self.failed_saves += 1;
                self.setback = Some(Setback {
                    error: error.clone(),
                    pause: earlier.map_or(FIRST_PAUSE, |it| LONGEST_PAUSE.min(it.pause * 2)),
                    since: (Instant::now(), now),
                });
                Err(error)
            }
        }
    }

    pub(super) fn stats(&self, log: &Log) -> PersistenceStats {
        let (now, then) = (log.progress(), self.last.progress);
        PersistenceStats {
            last_save: self.last_time,
            changes_since_save: now.changes - then.changes,
            saving: self.running || self.requested,
            saves: self.saves,
            failed_saves: self.failed_saves,
            save_error: self.setback.as_ref().map(|it| it.error.clone()),
            snapshot_bytes: self.last.bytes,
            logging: log.is_on(),
            log_bytes: now.appended - then.appended,
            unsynced_bytes: now.appended - now.synced,
            log_error: log.failure().map(Into::into),
        }
    }
}
