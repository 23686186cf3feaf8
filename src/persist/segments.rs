//! The log's segments as files: their numbers, their creation and their removal.
//!
//! Records go into segments with odd numbers. Even ones are for
//! [snapshots that have no other home](super::store::SnapshotsInLog).

use std::io;

use super::header::{Content, Header};
use super::store::{LogStore, contain_panic};
use crate::sync::Arc;
use crate::{Error, Result};

/// The one segment that starts from an empty keyspace, and so needs no snapshot before it.
pub(super) const FIRST: u64 = 1;

pub(super) fn holds_records(segment: u64) -> bool {
    segment % 2 == 1
}

/// A log store whose errors name their segment.
#[derive(Clone)]
pub(super) struct Segments(pub(super) Arc<dyn LogStore>);

impl Segments {
    /// In ascending order.
    pub(super) fn list(&self) -> Result<Vec<u64>> {
        let listed = contain_panic(|| self.0.segments());
        let mut segments = listed.map_err(|error| Error::io("list", "the log", error))?;
        segments.sort_unstable();
        Ok(segments)
    }

    /// Makes `call` of the store, for the purpose of `doing` something to `segment`.
    pub(super) fn attempt<'s, R>(
        &'s self,
        doing: &str,
        segment: u64,
        call: impl FnOnce(&'s dyn LogStore) -> io::Result<R>,
    ) -> Result<R> {
        let name = || contain_panic(|| Ok(self.0.segment_name(segment))).unwrap_or_default();
        contain_panic(|| call(&*self.0)).map_err(|error| Error::io(doing, &name(), error))
    }

    pub(super) fn append(&self, segment: u64, bytes: &[u8]) -> Result<()> {
        self.attempt("write", segment, |store| store.append(segment, bytes))
    }

    pub(super) fn sync(&self, segment: u64) -> Result<()> {
        self.attempt("sync", segment, |store| store.sync(segment))
    }

    pub(super) fn truncate(&self, segment: u64, len: u64) -> Result<()> {
        self.attempt("truncate", segment, |store| store.truncate(segment, len))
    }

    pub(super) fn free_space(&self) -> Option<u64> {
        contain_panic(|| Ok(self.0.free_space())).ok()?
    }

    /// Notes in a segment's header that the log ends there, after `len` bytes that are all synced.
    /// Returns false if the store cannot do that.
    pub(super) fn mark_end(&self, header: Header, len: u64) -> Result<bool> {
        match self.replace_header(header.segment, &header.to_closed_bytes(len)) {
            Err(Error::Storage {
                kind: io::ErrorKind::Unsupported,
                ..
            }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Takes back [`mark_end`](Self::mark_end), so that the segment may grow.
    pub(super) fn reopen(&self, header: Header) -> Result<()> {
        self.replace_header(header.segment, &header.to_bytes(Content::Log))
    }

    fn replace_header(&self, segment: u64, header: &[u8]) -> Result<()> {
        self.attempt("write", segment, |it| it.replace_header(segment, header))
    }

    /// Creates a segment durably, so that other files may name it.
    pub(super) fn create(&self, header: Header) -> Result<()> {
        let segment = header.segment;
        (self.append(segment, &header.to_bytes(Content::Log)))
            .and_then(|()| self.sync(segment))
            .inspect_err(|_| _ = self.remove(segment))
    }

    /// Creates a segment after all others, and returns its number. The `current` one may have been
    /// deleted.
    pub(super) fn create_next(&self, store_id: u64, current: u64) -> Result<u64> {
        let last = self.list()?.pop().unwrap_or(FIRST).max(current);
        let segment = last.saturating_add(1) | 1;
        self.create(Header { store_id, segment }).map(|()| segment)
    }

    pub(super) fn remove(&self, segment: u64) -> Result<()> {
        self.attempt("remove", segment, |store| store.remove(segment))
    }

    /// Removes the segments that are not `needed`, newest first.
    pub(super) fn retain(&self, needed: impl Fn(u64) -> bool) -> Result<()> {
        let mut spent = self.list()?.into_iter().rev().filter(|&it| !needed(it));
        spent.try_for_each(|segment| self.remove(segment))
    }
}
