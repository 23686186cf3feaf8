//! Moving a whole keyspace in and out as one of Redis's RDB files.

use std::io::{Read, Write};

use super::Keyspace;
use crate::Result;
use crate::persist::rdb::{self, Dialect, Exported, ImportOptions, Imported};

impl Keyspace {
    /// Adds the keys of all databases, and the function libraries, from an RDB file of Redis (up to
    /// version 14) or Valkey 9. They replace those of the same names. O(file).
    ///
    /// The whole file is read and checked first, so an [`Error::Rdb`](crate::Error::Rdb) changes
    /// nothing, and nor does [`Error::OutOfMemory`](crate::Error::OutOfMemory). Other calls go on
    /// meanwhile, and then wait while one transaction stores it all. `file` needs no buffer.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let file = b"REDIS0003\xfe\x00\x00\x08greeting\x05hello\xff"; // or `File::open(path)?`
    /// assert_eq!(db.import_rdb(&file[..])?.keys, 1);
    /// assert_eq!(db.get("greeting")?.unwrap(), "hello");
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn import_rdb(&self, file: impl Read) -> Result<Imported> {
        self.import_rdb_with(file, ImportOptions::new())
    }

    /// [`import_rdb`](Self::import_rdb) with options.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// use larder::rdb::ImportOptions;
    ///
    /// let file = b"REDIS0003\xfe\x20\x00\x03far\x04away\xff";
    /// let imported = db.import_rdb_with(&file[..], ImportOptions::new().skip_unsupported())?;
    /// assert_eq!(imported.skipped[0].key, "far");
    /// assert_eq!(imported.skipped[0].reason, "in database 32");
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn import_rdb_with(&self, mut file: impl Read, options: ImportOptions) -> Result<Imported> {
        rdb::import(&self.engine, &mut file, options)
    }

    /// Writes all databases and function libraries, as they are at one instant, as an RDB file of
    /// the oldest version that holds them. O(data), while other calls go on.
    ///
    /// `file` needs no buffer. It is flushed, but not synced.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("greeting", "hello")?;
    /// let mut file = Vec::new(); // or `File::create("dump.rdb")?`
    /// assert_eq!(db.export_rdb(&mut file)?.keys, 1);
    /// assert!(file.starts_with(b"REDIS"));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn export_rdb(&self, mut file: impl Write) -> Result<Exported> {
        rdb::export(&self.engine, &mut file, Dialect::Redis)
    }

    /// [`export_rdb`](Self::export_rdb) for Valkey 9, which loads this whatever the data.
    ///
    /// The deadlines of hash fields are in Valkey's format, which Redis does not load. Streams lose
    /// what they remember for `IDMP`, and entries released by `XNACK` go to a consumer with an
    /// empty name. [`Exported::altered_streams`] counts those streams.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.connect().execute(["HSETEX", "session", "EX", "60", "FIELDS", "1", "token", "x"]);
    /// let mut file = Vec::new();
    /// db.export_rdb_for_valkey(&mut file)?;
    /// assert!(file.starts_with(b"VALKEY080"));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn export_rdb_for_valkey(&self, mut file: impl Write) -> Result<Exported> {
        rdb::export(&self.engine, &mut file, Dialect::Valkey)
    }
}
