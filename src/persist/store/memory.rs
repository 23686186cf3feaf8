//! A store in memory.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Cursor, ErrorKind, Read, Write};

use super::{LogStore, SnapshotStore};
use crate::sync::{Arc, Mutex};

/// Keeps a snapshot, a log or both in memory, to test a restart without files.
///
/// Clones share the contents. Give them to one keyspace at a time.
///
/// ```
/// use larder::persistence::MemoryStore;
/// use larder::prelude::*;
///
/// let store = MemoryStore::new();
/// Keyspace::builder().store(store.clone()).build()?.set("key", "value")?;
/// let restarted = Keyspace::builder().store(store).build()?;
/// assert!(restarted.exists("key")?);
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    snapshot: Option<Arc<[u8]>>,
    segments: BTreeMap<u64, Vec<u8>>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn with_segment<R>(&self, number: u64, with: impl FnOnce(&mut Vec<u8>) -> R) -> io::Result<R> {
        let found = self.0.lock().segments.get_mut(&number).map(with);
        found.ok_or(ErrorKind::NotFound.into())
    }
}

impl SnapshotStore for MemoryStore {
    fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
        let snapshot = self.0.lock().snapshot.clone();
        Ok(snapshot.map(|bytes| Box::new(Cursor::new(bytes)) as _))
    }

    fn save(&self, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut bytes = Vec::new();
        write(&mut bytes)?;
        let snapshot = Some(bytes.into());
        self.0.lock().snapshot = snapshot;
        Ok(())
    }
}

impl LogStore for MemoryStore {
    fn segments(&self) -> io::Result<Vec<u64>> {
        Ok(self.0.lock().segments.keys().copied().collect())
    }

    fn read(&self, segment: u64) -> io::Result<Box<dyn Read + '_>> {
        self.with_segment(segment, |bytes| Box::new(Cursor::new(bytes.clone())) as _)
    }

    fn append(&self, segment: u64, bytes: &[u8]) -> io::Result<()> {
        let mut contents = self.0.lock();
        contents.segments.entry(segment).or_default().extend(bytes);
        Ok(())
    }

    fn sync(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn truncate(&self, segment: u64, len: u64) -> io::Result<()> {
        let len = len.try_into().unwrap_or(usize::MAX);
        self.with_segment(segment, |bytes| bytes.truncate(len))
    }

    fn remove(&self, segment: u64) -> io::Result<()> {
        self.0.lock().segments.remove(&segment);
        Ok(())
    }

    fn replace_header(&self, segment: u64, header: &[u8]) -> io::Result<()> {
        self.with_segment(segment, |bytes| (&mut bytes[..]).write_all(header))?
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}
