//! Where snapshots and the log are kept. A store sees only bytes.

mod directory;
pub(super) mod disk;
pub(super) mod file;
mod in_log;
mod memory;
mod read_only;

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use file::FileStore;
pub(crate) use file::SNAPSHOT as SNAPSHOT_FILE;
pub(super) use in_log::SnapshotsInLog;
pub use memory::MemoryStore;
pub(super) use read_only::ReadOnlyStore;

/// Keeps the latest snapshot of one keyspace.
///
/// Its methods are called by one thread at a time, and cannot use the keyspace.
///
/// ```
/// use std::io::{self, Cursor, Read, Write};
/// use std::sync::Mutex;
///
/// #[derive(Default)]
/// struct Bucket(Mutex<Option<Vec<u8>>>);
///
/// impl larder::persistence::SnapshotStore for Bucket {
///     fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
///         let object = self.0.lock().unwrap().clone();
///         Ok(object.map(|bytes| Box::new(Cursor::new(bytes)) as _))
///     }
///
///     fn save(&self, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
///         let mut upload = Vec::new();
///         write(&mut upload)?;
///         *self.0.lock().unwrap() = Some(upload);
///         Ok(())
///     }
/// }
///
/// let db = larder::Keyspace::builder().snapshot_store(Bucket::default()).build()?;
/// db.save()?;
/// # Ok::<(), larder::Error>(())
/// ```
pub trait SnapshotStore: Send + Sync + 'static {
    /// The snapshot that was saved last, if there is one. It must be durable, since the log before
    /// it is then removed.
    fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>>;

    /// Calls `write` once, and replaces the snapshot with what that wrote.
    ///
    /// `Ok` says that the new one is durable. If `write` fails, the old one stays. After any other
    /// failure or a crash either may be there, but whole.
    fn save(&self, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()>;

    /// What errors call the snapshot.
    fn snapshot_name(&self) -> String {
        "the snapshot".into()
    }
}

/// Keeps the log of one keyspace: a few numbered segments, each a sequence of bytes.
///
/// One thread at a time appends to a segment, while another may sync it, or work on a different
/// one. The methods cannot use the keyspace. `examples/sqlite_store.rs` implements them.
pub trait LogStore: Send + Sync + 'static {
    /// The numbers of the segments, in any order.
    fn segments(&self) -> io::Result<Vec<u64>>;

    /// A segment's bytes.
    fn read(&self, segment: u64) -> io::Result<Box<dyn Read + '_>>;

    /// Adds bytes to a segment, creating it if need be. They must now survive the death of the
    /// process. A failure, or a loss of power before the next sync, may keep any prefix of them.
    fn append(&self, segment: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes the segment, and all that had been appended to it, survive a loss of power.
    fn sync(&self, segment: u64) -> io::Result<()>;

    /// Durably cuts a segment to `len` bytes. This drops a torn record on opening, and after a
    /// failure the records that are being undone.
    fn truncate(&self, segment: u64, len: u64) -> io::Result<()>;

    /// Durably removes a segment.
    fn remove(&self, segment: u64) -> io::Result<()>;

    /// What errors call a segment.
    fn segment_name(&self, segment: u64) -> String {
        format!("log segment {segment}")
    }

    /// Durably writes over the first 32 bytes of a segment. A crash leaves the old ones or the new.
    ///
    /// This marks a clean end of the log. A store without it gets a snapshot instead, when the
    /// keyspace is dropped.
    fn replace_header(&self, _segment: u64, _header: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// How many more bytes the store can take, if it knows. The log is then rewritten while there
    /// is still room for that.
    fn free_space(&self) -> Option<u64> {
        None
    }
}

/// A store that panics has failed, and must not leave those who wait for it waiting.
pub(super) fn contain_panic<R>(call: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
    let outcome = catch_unwind(AssertUnwindSafe(call));
    outcome.unwrap_or_else(|_| Err(io::Error::other("the store panicked")))
}

pub(super) fn is_out_of_space(kind: io::ErrorKind) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(kind, StorageFull | QuotaExceeded | FileTooLarge)
}
