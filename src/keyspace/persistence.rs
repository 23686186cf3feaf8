//! The methods that open, save and close a keyspace.

use std::io::Write;
use std::path::Path;

use super::Keyspace;
use crate::Result;
use crate::persist::{
    self, Durability, FileStore, Persistence, PersistenceStats, Recovery, Repair,
};

/// Persistence. [The manual](crate::manual::persistence) has the guarantees.
///
/// Only [`save_to`](Self::save_to) and [`close`](Self::close) need no store. The
/// others fail with [`NotPersistent`](crate::Error::NotPersistent) or return `None`.
impl Keyspace {
    /// Opens the keyspace in `directory`, or creates it. No write that returns is ever lost.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let directory = tempfile::tempdir().unwrap();
    /// let db = Keyspace::open(&directory)?;
    /// db.incr("starts")?;
    /// db.close()?;
    /// assert_eq!(Keyspace::open(&directory)?.incr("starts")?, 2);
    /// # Ok::<(), larder::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Locked`](crate::Error::Locked) if it is open elsewhere. [`Damaged`](crate::Error::Damaged)
    /// or [`NewerFormat`](crate::Error::NewerFormat) if it cannot be read whole, and then the
    /// files are left as they are. See [`repair`](Self::repair). [`Storage`](crate::Error::Storage) if it
    /// holds only Redis's files, which [`import_rdb`](Self::import_rdb) is for.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(directory)
    }

    /// [`open`](Self::open), but only a directory that holds a keyspace already. So a mistyped
    /// path is a [`Storage`](crate::Error::Storage) error of the kind `NotFound`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let directory = tempfile::tempdir().unwrap();
    /// assert!(Keyspace::open_existing(&directory).is_err());
    /// Keyspace::open(&directory)?.close()?;
    /// let db = Keyspace::open_existing(&directory)?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn open_existing(directory: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open_existing(directory)
    }

    /// Loads one instant of the keyspace in `directory`, which its owner may be writing to.
    ///
    /// It locks and changes nothing there, and sees no later writes. Its own writes fail with
    /// [`OpenedReadOnly`](crate::Error::OpenedReadOnly). Like a read of the owner's, it can see a write
    /// whose call has not returned yet.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let directory = tempfile::tempdir().unwrap();
    /// let owner = Keyspace::open(&directory)?;
    /// owner.set("key", "value")?;
    /// let mut backup = Vec::new();
    /// Keyspace::open_read_only(&directory)?.save_to(&mut backup)?;
    /// # assert!(Keyspace::builder().load_from(&backup[..])?.exists("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`open_existing`](Self::open_existing), but for `Locked`.
    pub fn open_read_only(directory: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open_read_only(directory)
    }

    /// Makes a [damaged](crate::Error::Damaged) directory open again, and says what is lost.
    ///
    /// It keeps the snapshot's undamaged blocks, and the log up to its first damage. Each key that
    /// is left has the value that it had after one and the same transaction. The original files
    /// and the report are first copied to a subdirectory, `damaged-1` or the next free number.
    /// If this is interrupted, call it again. A directory that opens is left as it is.
    ///
    /// ```
    /// # use larder::{Error, prelude::*};
    /// # let directory = tempfile::tempdir().unwrap();
    /// # drop(Keyspace::open(&directory)?);
    /// # std::fs::write(directory.path().join("larder.snapshot"), "scribble").unwrap();
    /// if let Err(Error::Damaged(_)) = Keyspace::open(&directory) {
    ///     eprintln!("{}", Keyspace::repair(&directory)?);
    /// }
    /// let db = Keyspace::open(&directory)?;
    /// # Ok::<(), larder::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the directory holds no keyspace, is [`Locked`](crate::Error::Locked), has a file of a
    /// [`NewerFormat`](crate::Error::NewerFormat), or has no room for the copies.
    pub fn repair(directory: impl AsRef<Path>) -> Result<Repair> {
        persist::repair(&FileStore::open_existing(directory)?)
    }

    /// Takes a snapshot if anything has changed, ends the threads and unlocks the directory.
    ///
    /// Every other handle then fails with [`Closed`](crate::Error::Closed), as do calls that are
    /// blocked. Dropping the last handle loses nothing either, but cannot report an error.
    pub fn close(self) -> Result<()> {
        let persistence = self.instance.persistence().ok();
        (self.engine).close(|| persistence.map_or(Ok(()), |it| it.close(&self.engine, true)))
    }

    /// Takes a snapshot and starts the log anew. O(keys), while reads and writes go on.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let directory = tempfile::tempdir().unwrap();
    /// let db = Keyspace::open(&directory)?;
    /// db.set("key", "value")?;
    /// db.save()?;
    /// assert_eq!(db.persistence().unwrap().changes_since_save, 0);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn save(&self) -> Result<()> {
        self.instance.persistence()?.save(&self.engine)
    }

    /// Has a background thread [`save`](Self::save). [`persistence`](Self::persistence) tells how
    /// that went.
    #[doc(alias = "BGREWRITEAOF")]
    pub fn bgsave(&self) -> Result<()> {
        self.instance.persistence()?.request_save()
    }

    /// Writes a snapshot of one instant to `output`, while reads and writes go on, and returns its
    /// length. [`Builder::load_from`](crate::Builder::load_from) reads it.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("key", "value")?;
    /// let mut backup = Vec::new();
    /// db.save_to(&mut backup)?;
    /// let warm = Keyspace::builder().load_from(&backup[..])?;
    /// assert!(warm.exists("key")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "backup")]
    pub fn save_to(&self, output: impl Write) -> Result<u64> {
        self.engine.save_to(output)
    }

    /// Returns once every write so far would survive a loss of power, whatever the settings.
    /// Without a log, that takes a snapshot.
    #[doc(alias = "flush", alias = "fsync")]
    pub fn sync(&self) -> Result<()> {
        self.instance.persistence()?.sync(&self.engine)
    }

    /// What opening found.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let directory = tempfile::tempdir().unwrap();
    /// let db = Keyspace::open(&directory)?;
    /// if let Some(torn) = db.recovery().and_then(|recovery| recovery.torn) {
    ///     eprintln!("dropped {} unfinished bytes of {}", torn.bytes, torn.file);
    /// }
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn recovery(&self) -> Option<Recovery> {
        self.instance.recovery.get().cloned()
    }

    /// The state of the snapshot and the log.
    pub fn persistence(&self) -> Option<PersistenceStats> {
        self.instance.persistence().ok().map(Persistence::stats)
    }

    /// The settings of persistence that are in force.
    pub fn durability(&self) -> Option<Durability> {
        let persistence = self.instance.persistence().ok();
        persistence.map(Persistence::durability)
    }

    /// Changes the settings of persistence. Turning the log on or off takes a snapshot.
    pub fn set_durability(&self, durability: Durability) -> Result<()> {
        let persistence = self.instance.persistence()?;
        persistence.set_durability(durability)?;
        persistence.save_if_needed(&self.engine)
    }
}
