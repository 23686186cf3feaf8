//! When the next snapshot is due, and what became of the earlier ones.

use std::time::{Duration, SystemTime};

use super::log::Log;
use super::settings::Durability;
use super::space::Occupancy;
use super::store::is_out_of_space;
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
    /// Why writes are suspended, while they are: the log has failed, or its disk is full.
    pub log_error: Option<String>,
}

pub(super) struct Schedule {
    pub(super) durability: Durability,
    pub(super) is_requested: bool,
    /// A stored file has been deleted, and only a snapshot replaces it.
    pub(super) has_lost_files: bool,
    is_running: bool,
    last_save: SystemTime,
    saves: u64,
    failed_saves: u64,
    backoff: Option<Backoff>,
    /// That of the latest attempt, if it left the disk full.
    occupancy: Option<Occupancy>,
}

/// The latest snapshot failed.
struct Backoff {
    error: Error,
    pause: Duration,
    /// The pause is over when either clock says so.
    since: (Instant, SystemTime),
}

impl Schedule {
    pub(super) fn new(durability: Durability, now: SystemTime) -> Self {
        Self {
            durability,
            is_requested: false,
            has_lost_files: false,
            is_running: false,
            last_save: now,
            saves: 0,
            failed_saves: 0,
            backoff: None,
            occupancy: None,
        }
    }

    /// Whether only a snapshot can make the stores hold what they should.
    pub(super) fn is_needed(&self, log: &Log) -> bool {
        self.is_requested
            || self.has_lost_files
            || log.has_failed()
            || log.is_on() != self.durability.log
    }

    /// Whether a snapshot would hold anything that the last one lacks.
    pub(super) fn is_behind(&self, log: &Log) -> bool {
        self.is_needed(log) || self.stats(log).changes_since_save > 0
    }

    /// Whether a snapshot might end a full disk, where the last attempt did not.
    pub(super) fn might_make_room(&self, now: Occupancy) -> bool {
        !self.is_running
            && self
                .occupancy
                .is_none_or(|then| now.has_improved_since(then))
    }

    pub(super) fn is_due(&self, log: &Log, now: SystemTime) -> bool {
        let age = |since| now.duration_since(since).unwrap_or_default();
        let is_pausing = |it: &Backoff| it.since.0.elapsed().max(age(it.since.1)) < it.pause;
        if self.backoff.as_ref().is_some_and(is_pausing) {
            return self.is_requested;
        } else if self.is_needed(log) {
            return true;
        } else if log.is_full() {
            // Time alone makes no room, and each attempt takes some.
            let lacked_space =
                |error: &_| matches!(error, &Error::Storage { kind, .. } if is_out_of_space(kind));
            return (self.backoff.as_ref()).is_some_and(|it| !lacked_space(&it.error));
        }
        let stats = self.stats(log);
        let is_long = (self.durability).wants_rewrite(stats.snapshot_bytes, stats.log_bytes);
        let mut rules = self.durability.save_rules().iter();
        (stats.logging && stats.changes_since_save > 0 && (is_long || log.is_running_out()))
            || rules.any(|rule| {
                stats.changes_since_save >= rule.changes.max(1) && age(self.last_save) >= rule.after
            })
    }

    /// Returns whether the log is to be on after the snapshot that now begins.
    pub(super) fn begin(&mut self) -> bool {
        (self.is_requested, self.is_running) = (false, true);
        self.durability.log
    }

    pub(super) fn end(
        &mut self,
        outcome: &Result<()>,
        if_full: Option<Occupancy>,
        now: SystemTime,
    ) {
        (self.is_running, self.occupancy) = (false, if_full);
        let earlier = self.backoff.take();
        let Err(error) = outcome else {
            (self.last_save, self.has_lost_files) = (now, false);
            self.saves += 1;
            return;
        };
        self.failed_saves += 1;
        self.backoff = Some(Backoff {
            error: error.clone(),
            pause: earlier.map_or(FIRST_PAUSE, |it| LONGEST_PAUSE.min(it.pause * 2)),
            since: (Instant::now(), now),
        });
    }

    pub(super) fn stats(&self, log: &Log) -> PersistenceStats {
        let (now, saved) = log.progress();
        PersistenceStats {
            last_save: self.last_save,
            changes_since_save: now.changes - saved.progress.changes,
            saving: self.is_running || self.is_requested,
            saves: self.saves,
            failed_saves: self.failed_saves,
            save_error: self.backoff.as_ref().map(|it| it.error.clone()),
            snapshot_bytes: saved.bytes,
            logging: log.is_on(),
            log_bytes: now.appended - saved.progress.appended,
            unsynced_bytes: now.appended - now.synced,
            log_error: log.suspension().map(Into::into),
        }
    }
}
