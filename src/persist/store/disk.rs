//! The calls that [`FileStore`](super::FileStore) makes of one directory, so that tests can put a
//! simulated disk beneath it.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::path::{self, Path, PathBuf};

use crate::{Error, Result};

const LOCK: &str = "larder.lock";

pub(in crate::persist) trait Disk: Send + Sync {
    fn path(&self, name: &str) -> PathBuf;
    fn list(&self) -> io::Result<Vec<String>>;
    fn read(&self, name: &str) -> io::Result<Box<dyn Read>>;
    /// Opens a file to append to, creating it if need be.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn truncate(&self, name: &str, len: u64) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renamings and removals durable.
    fn sync_directory(&self) -> io::Result<()>;
    /// Creates a directory inside this one, durably.
    fn create_subdirectory(&self, name: &str) -> io::Result<Box<dyn Disk>>;
}

pub(in crate::persist) trait DiskFile: Send + Sync {
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A real directory, locked unless it is inside one that is.
pub(super) struct Directory {
    path: PathBuf,
    lock: Option<File>,
}

impl Directory {
    pub(super) fn lock(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let failed = |error| Error::storage("open", &name, &error);
        // The process may change its working directory.
        let path = path::absolute(path).map_err(failed)?;
        create_durably(&path).map_err(failed)?;
        let lock = private().write(true).open(path.join(LOCK));
        let lock = lock.map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path,
                lock: Some(lock),
            }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(name.into())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is starting has a copy of the file.
        let _ = self.lock.as_ref().map(File::unlock);
    }
}

impl Disk for Directory {
    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::open(self.path(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(private().append(true).open(self.path(name))?))
    }

    /// Windows cannot shorten a file through a handle that appends.
    fn truncate(&self, name: &str, len: u64) -> io::Result<()> {
        private().write(true).open(self.path(name))?.set_len(len)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync_directory(&self) -> io::Result<()> {
        sync_directory(&self.path)
    }

    fn create_subdirectory(&self, name: &str) -> io::Result<Box<dyn Disk>> {
        let path = self.path(name);
        create_durably(&path)?;
        Ok(Box::new(Self { path, lock: None }))
    }
}

impl DiskFile for File {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        { self }.write_all(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Creates files that only their owner can read.
fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true);
    options
}

fn create_durably(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|it| !it.exists()).collect();
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)?;
    let mut parents = missing.into_iter().filter_map(Path::parent);
    parents.try_for_each(sync_directory)
}

#[cfg(not(windows))]
fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Windows opens a directory only with this flag, and flushes only what is open for writing. It
/// promises nothing of that for a directory, so a refusal is no error.
#[cfg(windows)]
fn sync_directory(path: &Path) -> io::Result<()> {
    use std::os::windows::fs::OpenOptionsExt;

    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    let mut options = OpenOptions::new();
    options.write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    let _ = options.open(path).and_then(|it| it.sync_all());
    Ok(())
}
