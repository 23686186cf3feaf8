//! A store that knows what a loss of power would leave of it.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use super::builder;
use crate::persistence::{LogStore, MemoryStore, SnapshotStore};
use crate::sync::{Arc, Mutex, entropy};
use crate::{Keyspace, Result};

/// It starts empty, and is never read: [`after_power_loss`](Self::after_power_loss) is.
#[derive(Clone, Default)]
pub(super) struct Disk(Arc<Mutex<Contents>>);

#[derive(Clone, Default)]
pub(super) struct Contents {
    snapshot: Option<Vec<u8>>,
    segments: BTreeMap<u64, Segment>,
    syncs: usize,
    failing_sync: Option<usize>,
}

#[derive(Clone, Default)]
struct Segment {
    bytes: Vec<u8>,
    synced: usize,
}

impl Disk {
    pub(super) fn open(&self) -> Result<Keyspace> {
        builder().store(self.clone()).build()
    }

    /// Whether `text` is in a synced part of the log.
    pub(super) fn has_synced(&self, text: &str) -> bool {
        let holds = |it: &Segment| memchr::memmem::find(&it.bytes[..it.synced], text.as_bytes());
        self.0.lock().segments.values().find_map(holds).is_some()
    }

    pub(super) fn syncs(&self) -> usize {
        self.0.lock().syncs
    }

    /// Makes one sync fail, after `successes` more.
    pub(super) fn fail_after(&self, successes: usize) {
        let mut contents = self.0.lock();
        contents.failing_sync = Some(contents.syncs + successes + 1);
    }

    /// What is synced, and in half the cases some of the rest.
    pub(super) fn after_power_loss(&self) -> Contents {
        let mut contents = self.0.lock().clone();
        for Segment { bytes, synced } in contents.segments.values_mut() {
            let lucky = entropy() % 2 * (entropy() % (bytes.len() - *synced + 1) as u64);
            bytes.truncate(*synced + lucky as usize);
        }
        contents
    }
}

impl Contents {
    pub(super) fn recover(&self) -> Result<Keyspace> {
        let store = MemoryStore::new();
        let snapshot = self.snapshot.iter();
        let saved = snapshot.map(|bytes| store.save(&mut |output| output.write_all(bytes)));
        let segments = self.segments.iter();
        let appended = segments.map(|(&number, segment)| store.append(number, &segment.bytes));
        (saved.chain(appended).collect::<io::Result<()>>()).expect("memory does not fail");
        builder().store(store).build()
    }
}

impl SnapshotStore for Disk {
    fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
        Ok(None)
    }

    fn save(&self, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut bytes = Vec::new();
        write(&mut bytes)?;
        self.0.lock().snapshot = Some(bytes);
        Ok(())
    }
}

impl LogStore for Disk {
    fn segments(&self) -> io::Result<Vec<u64>> {
        Ok(self.0.lock().segments.keys().copied().collect())
    }

    fn read(&self, _: u64) -> io::Result<Box<dyn Read + '_>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn append(&self, segment: u64, bytes: &[u8]) -> io::Result<()> {
        let mut contents = self.0.lock();
        contents
            .segments
            .entry(segment)
            .or_default()
            .bytes
            .extend(bytes);
        Ok(())
    }

    /// It takes two steps, and what is appended between them is not synced.
    fn sync(&self, segment: u64) -> io::Result<()> {
        let len = self
            .0
            .lock()
            .segments
            .get(&segment)
            .map(|it| it.bytes.len());
        let mut contents = self.0.lock();
        contents.syncs += 1;
        if contents.failing_sync == Some(contents.syncs) {
            return Err(io::Error::other("the disk has failed"));
        }
        let found = contents.segments.get_mut(&segment).zip(len);
        let (segment, len) = found.ok_or(io::ErrorKind::NotFound)?;
        segment.synced = segment.synced.max(len);
        Ok(())
    }

    fn truncate(&self, _: u64, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn remove(&self, segment: u64) -> io::Result<()> {
        self.0.lock().segments.remove(&segment);
        Ok(())
    }
}
