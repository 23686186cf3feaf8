//! The calls that [`FileStore`](super::FileStore) makes of one directory, so that tests can put a
//! simulated disk beneath it.

use std::io::{self, Read};
use std::path::PathBuf;

pub(in crate::persist) trait Disk: Send + Sync {
    /// What messages call the file `name`.
    fn path(&self, name: &str) -> PathBuf;
    fn list(&self) -> io::Result<Vec<String>>;
    fn read(&self, name: &str) -> io::Result<Box<dyn Read>>;
    /// Opens a file to append to, creating it if need be.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Writes over the first bytes of a file that exists.
    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, name: &str, len: u64) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renamings and removals durable.
    fn sync_directory(&self) -> io::Result<()>;
    /// Creates a directory inside this one, durably.
    fn create_subdirectory(&self, name: &str) -> io::Result<Box<dyn Disk>>;
    /// How many more bytes can be written, if that is known.
    fn free_space(&self) -> Option<u64>;
}

pub(in crate::persist) trait DiskFile: Send + Sync {
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}
