//! Snapshots for a keyspace that has only a log store.
//!
//! Each is a segment with an even number. Appending cannot replace anything at once, so the
//! *oldest* state is the one that counts: the log's first segment, which starts from nothing, or
//! else the lowest even one. A new snapshot takes effect when those before it are removed.

use std::io::{self, Read, Write};

use super::{LogStore, SnapshotStore};
use crate::persist::segments::{FIRST, holds_records};
use crate::sync::Arc;

pub(in crate::persist) struct SnapshotsInLog(pub(in crate::persist) Arc<dyn LogStore>);

impl SnapshotsInLog {
    /// The segments that begin with a whole state, oldest first.
    fn states(&self) -> io::Result<Vec<u64>> {
        let mut states = self.0.segments()?;
        states.retain(|&segment| segment == FIRST || !holds_records(segment));
        states.sort_unstable();
        Ok(states)
    }

    /// The segment with the snapshot that counts.
    pub(in crate::persist) fn current(&self) -> io::Result<Option<u64>> {
        Ok(self.states()?.first().copied().filter(|&it| it != FIRST))
    }
}

impl SnapshotStore for SnapshotsInLog {
    fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
        self.current()?.map(|it| self.0.read(it)).transpose()
    }

    fn save(&self, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let (log, older) = (&*self.0, self.states()?);
        let segment = older
            .last()
            .map_or(0, |last| last / 2 * 2)
            .saturating_add(2);
        write(&mut Appender { log, segment })
            .and_then(|()| log.sync(segment))
            .inspect_err(|_| _ = log.remove(segment))?;
        older.into_iter().rev().try_for_each(|it| log.remove(it))
    }

    fn snapshot_name(&self) -> String {
        match self.current() {
            Ok(Some(segment)) => self.0.segment_name(segment),
            _ => "the log's snapshot".into(),
        }
    }
}

struct Appender<'a> {
    log: &'a dyn LogStore,
    segment: u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.log.append(self.segment, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
