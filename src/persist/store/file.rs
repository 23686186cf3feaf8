//! The snapshot and the log as files in a directory.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::directory::{Directory, IfMissing};
use super::disk::{Disk, DiskFile};
use super::{LogStore, SnapshotStore};
use crate::sync::{Arc, AtomicBool, Mutex, Ordering::Relaxed};
use crate::{Error, Result};

pub(crate) const SNAPSHOT: &str = "larder.snapshot";
const UNFINISHED: &str = "larder.snapshot.tmp";

/// A snapshot is synced in steps of this size. One large sync would hold up the log's.
const SYNC_STEP: usize = 4 << 20;

/// Keeps a snapshot, a log or both in a directory. [`Keyspace::open`](crate::Keyspace::open) uses
/// it for both.
///
/// The directory is locked until the last clone is dropped. The store keeps to it even if it is
/// renamed, and fails in a forked child. On Unix, only its owner can read the files.
///
/// ```
/// use larder::persistence::FileStore;
/// use larder::Keyspace;
///
/// # let directory = tempfile::tempdir().unwrap();
/// let db = Keyspace::builder().log_store(FileStore::open(&directory)?).build()?;
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Clone)]
pub struct FileStore(Arc<Files>);

struct Files {
    segments: Mutex<BTreeMap<u64, Arc<Segment>>>,
    disk: Box<dyn Disk>,
}

struct Segment {
    file: Box<dyn DiskFile>,
    name_is_durable: AtomicBool,
}

impl FileStore {
    /// Locks `directory`, creating it if need be.
    ///
    /// # Errors
    ///
    /// [`Locked`](crate::Error::Locked) if it is open elsewhere.
    /// [`Storage`](crate::Error::Storage) if it holds Redis's files and none of larder's.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::on(Directory::lock(
            directory.as_ref(),
            IfMissing::Create,
        )?))
    }

    /// [`open`](Self::open), but only a directory that holds a keyspace already.
    ///
    /// # Errors
    ///
    /// Also [`Storage`](crate::Error::Storage) of the kind `NotFound`, and then nothing is created.
    pub fn open_existing(directory: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::on(Directory::lock(
            directory.as_ref(),
            IfMissing::Fail,
        )?))
    }

    pub(in crate::persist) fn on(disk: impl Disk + 'static) -> Self {
        Self(Arc::new(Files {
            segments: Mutex::default(),
            disk: Box::new(disk),
        }))
    }

    pub(in crate::persist) fn directory(&self) -> PathBuf {
        self.0.disk.path("").components().collect()
    }

    /// Whether `other` is a clone of this.
    pub(in crate::persist) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The names of the snapshot and the segments.
    pub(in crate::persist) fn data_files(&self) -> io::Result<Vec<String>> {
        let mut names = present(self.0.disk.list())?.unwrap_or_default();
        names.retain(|name| is_data_file(name));
        Ok(names)
    }

    pub(in crate::persist) fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    /// Gives the file `name` what `write` writes, all at once and durably.
    pub(in crate::persist) fn replace(
        &self,
        name: &str,
        write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let disk = &self.0.disk;
        (self.write_unfinished(write))
            .and_then(|()| disk.rename(UNFINISHED, name))
            .inspect_err(|_| _ = disk.remove(UNFINISHED))?;
        self.sync_directory()
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.0.disk.sync_directory().map_err(|error| {
            let kind = error.kind();
            io::Error::new(kind, Error::io("sync", "its directory", error))
        })
    }

    fn segment(&self, number: u64) -> io::Result<Arc<Segment>> {
        if let Some(segment) = self.0.segments.lock().get(&number) {
            return Ok(segment.clone());
        }
        let segment = Arc::new(Segment {
            file: self.0.disk.open(&file_name(number))?,
            name_is_durable: false.into(),
        });
        let mut segments = self.0.segments.lock();
        segments.insert(number, segment.clone());
        // While snapshots fail, segments pile up, and open files must not.
        let _closed_after_unlocking = (segments.len() > 4).then(|| segments.pop_first());
        drop(segments);
        Ok(segment)
    }

    fn write_unfinished(
        &self,
        write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let disk = &self.0.disk;
        present(disk.remove(UNFINISHED))?;
        let mut output = SyncingWriter {
            file: disk.open(UNFINISHED)?,
            unsynced: 0,
        };
        write(&mut output)?;
        output.file.sync()
    }
}

impl SnapshotStore for FileStore {
    fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
        // A process may have been killed between renaming it and syncing that.
        self.sync_directory()?;
        Ok(present(self.0.disk.read(SNAPSHOT))?.map(|file| file as _))
    }

    fn save(&self, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        self.replace(SNAPSHOT, write)
    }

    fn snapshot_name(&self) -> String {
        self.0.disk.path(SNAPSHOT).display().to_string()
    }
}

impl LogStore for FileStore {
    fn segments(&self) -> io::Result<Vec<u64>> {
        let names = self.data_files()?;
        Ok(names.iter().filter_map(|it| segment_number(it)).collect())
    }

    fn read(&self, segment: u64) -> io::Result<Box<dyn Read + '_>> {
        self.0.disk.read(&file_name(segment))
    }

    fn append(&self, segment: u64, bytes: &[u8]) -> io::Result<()> {
        self.segment(segment)?.file.append(bytes)
    }

    fn sync(&self, segment: u64) -> io::Result<()> {
        let segment = self.segment(segment)?;
        segment.file.sync()?;
        if !segment.name_is_durable.load(Relaxed) {
            self.sync_directory()?;
            segment.name_is_durable.store(true, Relaxed);
        }
        Ok(())
    }

    fn truncate(&self, segment: u64, len: u64) -> io::Result<()> {
        self.0.disk.truncate(&file_name(segment), len)?;
        self.sync(segment)
    }

    fn remove(&self, segment: u64) -> io::Result<()> {
        let open = self.0.segments.lock().remove(&segment);
        drop(open);
        self.0.disk.remove(&file_name(segment))?;
        self.sync_directory()
    }

    fn segment_name(&self, segment: u64) -> String {
        self.0.disk.path(&file_name(segment)).display().to_string()
    }

    fn replace_header(&self, segment: u64, header: &[u8]) -> io::Result<()> {
        self.0.disk.overwrite(&file_name(segment), header)?;
        self.sync(segment)
    }

    fn free_space(&self) -> Option<u64> {
        self.0.disk.free_space()
    }
}

impl fmt::Debug for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileStore").field(&self.directory()).finish()
    }
}

pub(in crate::persist) fn file_name(segment: u64) -> String {
    format!("larder-{segment:08}.log")
}

pub(super) fn segment_number(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("larder-")?.strip_suffix(".log")?;
    digits.parse().ok().filter(|&it| file_name(it) == name)
}

pub(super) fn is_data_file(name: &str) -> bool {
    name == SNAPSHOT || segment_number(name).is_some()
}

pub(super) fn present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

struct SyncingWriter {
    file: Box<dyn DiskFile>,
    unsynced: usize,
}

impl Write for SyncingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_STEP {
            self.file.sync()?;
            self.unsynced = 0;
        }
        self.file.append(bytes)?;
        self.unsynced += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
