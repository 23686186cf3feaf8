//! The methods that open, save and close a keyspace.

use std::io::Write;
use std::path::Path;

use super::Keyspace;
use crate::persist::{
    self, Durability, FileStore, Persistence, PersistenceStats, Recovery, Repair,
};
use crate::{Error, Result};

/// Persistence. [The manual](crate::manual::persistence) has the guarantees.
///
/// Only [`save_to`](Self::save_to) and [`close`](Self::close) need no store. The
/// others fail with [`NotPersistent`](Error::NotPersistent) or return `None`.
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
    /// [`Locked`](Error::Locked) if it is open elsewhere. [`Damaged`](Error::Damaged)
    /// or [`NewerFormat`](Error::NewerFormat) if it cannot be read whole, and then the
    /// files are left as they are. See [`repair`](Self::repair).
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(directory)
    }

    /// Makes a [damaged](Error::Damaged) directory open again, and says what is lost.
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
    /// If the directory is missing or [`Locked`](Error::Locked), has a file of a
    /// [`NewerFormat`](Error::NewerFormat), or has no room for the copies.
    pub fn repair(directory: impl AsRef<Path>) -> Result<Repair> {
        let directory = directory.as_ref();
        (directory.metadata())
            .map_err(|error| Error::io("open", &directory.display().to_string(), error))?;
        persist::repair(&FileStore::open(directory)?)
    }

    /// Takes a snapshot if anything has changed, ends the threads and unlocks the directory.
    ///
    /// Every other handle then fails with [`Closed`](Error::Closed), as do calls that are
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
        Some(self.instance.persistence().ok()?.recovery.lock().clone())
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
        persistence.settle(&self.engine)
    }
}
