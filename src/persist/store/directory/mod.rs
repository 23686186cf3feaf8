//! A real directory: finding it, locking it, and its files.
//!
//! It is opened once, and every file is reached through that handle. So whatever happens to the
//! path, a keyspace touches only the directory that it locked.

#[cfg_attr(unix, path = "handle_unix.rs")]
#[cfg_attr(not(unix), path = "handle_by_path.rs")]
mod handle;
mod lock;
mod wrong_path;

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use super::disk::{Disk, DiskFile};
use crate::sync::{Arc, Instant, Mutex};
use crate::{Error, Result};
use handle::{FileId, Handle};
use lock::Lock;

/// An append checks that its file is still there, unless that was done this recently. A check costs
/// half as much as a small write.
const CHECK_INTERVAL: Duration = Duration::from_micros(50);

/// What to do with a path that holds no keyspace.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfMissing {
    Create,
    Fail,
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
    /// This creates the file if need be, for its owner only.
    Append,
}

#[derive(Clone)]
pub(super) struct Directory(Arc<Shared>);

struct Shared {
    /// Where it was when it was opened. This is only for messages.
    path: PathBuf,
    handle: Handle,
    /// Absent if it is only read, or is inside a directory that is locked.
    lock: Option<Lock>,
}

impl Directory {
    pub(super) fn lock(path: &Path, if_missing: IfMissing) -> Result<Self> {
        let mut shared = Shared::open(path, if_missing)?;
        let lock = Lock::acquire(&shared.handle).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::Locked(path.display().to_string().into()),
            _ => Error::io("lock", &path.display().to_string(), error),
        });
        shared.lock = Some(lock?);
        Ok(Self(Arc::new(shared)))
    }

    pub(super) fn without_lock(path: &Path) -> Result<Self> {
        Ok(Self(Arc::new(Shared::open(path, IfMissing::Fail)?)))
    }

    pub(super) fn open_to_read(&self, name: &str) -> io::Result<File> {
        self.handle()?.open_file(name, Access::Read)
    }

    fn handle(&self) -> io::Result<&Handle> {
        match self.0.lock.as_ref().is_some_and(Lock::is_inherited) {
            true => Err(io::Error::other(Error::Forked)),
            false => Ok(&self.0.handle),
        }
    }

    /// Makes a call that needs space, and again with the reserve if the disk is full.
    fn with_reserve<R>(&self, mut call: impl FnMut(&Handle) -> io::Result<R>) -> io::Result<R> {
        let (handle, lock) = (self.handle()?, self.0.lock.as_ref());
        call(handle).or_else(|error| {
            match super::is_out_of_space(error.kind()) && lock.is_some_and(Lock::release_reserve) {
                true => call(handle),
                false => Err(error),
            }
        })
    }
}

impl Shared {
    fn open(path: &Path, if_missing: IfMissing) -> Result<Self> {
        let open = || {
            // The process may change its working directory.
            let path = path::absolute(path)?;
            wrong_path::refuse_file(&path)?;
            if if_missing == IfMissing::Create {
                create_durably(&path)?;
            }
            let (handle, lock) = (Handle::open(&path)?, None);
            wrong_path::check_contents(&handle.list()?, if_missing)?;
            Ok(Self { path, handle, lock })
        };
        open().map_err(|error| Error::io("open", &path.display().to_string(), error))
    }
}

impl Disk for Directory {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.handle()?.list()
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(self.open_to_read(name)?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let file = self.with_reserve(|handle| handle.open_file(name, Access::Append));
        let file = file.map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::new(error.kind(), "its directory has been deleted"),
            _ => error,
        })?;
        Ok(Box::new(NamedFile {
            id: FileId::of(&file)?,
            file,
            name: name.into(),
            directory: self.clone(),
            checked_at: Mutex::new(Instant::now()),
        }))
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.with_reserve(|handle| handle.open_file(name, Access::Write)?.write_all(bytes))
    }

    /// Windows cannot shorten a file through a handle that appends.
    fn truncate(&self, name: &str, len: u64) -> io::Result<()> {
        self.handle()?.open_file(name, Access::Write)?.set_len(len)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.with_reserve(|handle| handle.rename(from, to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.handle()?.remove(name)
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.handle()?.sync()
    }

    fn create_subdirectory(&self, name: &str) -> io::Result<Box<dyn Disk>> {
        let (path, handle) = (self.path(name), self.handle()?.create_subdirectory(name)?);
        self.sync_directory()?;
        let lock = None;
        Ok(Box::new(Self(Arc::new(Shared { path, handle, lock }))))
    }

    fn free_space(&self) -> Option<u64> {
        let free = self.handle().ok()?.free_space()?;
        Some(free + self.0.lock.as_ref().map_or(0, |it| it.top_up_reserve(free)))
    }
}

/// An open file that fails once it is no longer in its directory. The system would go on taking
/// writes that nobody can read again.
struct NamedFile {
    file: File,
    id: FileId,
    name: String,
    directory: Directory,
    checked_at: Mutex<Instant>,
}

impl NamedFile {
    fn check_name(&self) -> io::Result<()> {
        if !self.directory.handle()?.holds(&self.name, self.id)? {
            let problem = "it has been deleted or moved";
            return Err(io::Error::new(ErrorKind::NotFound, problem));
        }
        *self.checked_at.lock() = Instant::now();
        Ok(())
    }
}

impl DiskFile for NamedFile {
    fn append(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.directory.with_reserve(|_| (&self.file).write(bytes)) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        let is_due = self.checked_at.lock().elapsed() >= CHECK_INTERVAL;
        if is_due { self.check_name() } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.handle()?;
        self.file.sync_data()?;
        self.check_name()
    }
}

fn create_durably(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|it| !it.exists()).collect();
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)?;
    let mut parents = missing.into_iter().filter_map(Path::parent);
    parents.try_for_each(|parent| Handle::open(parent)?.sync())
}
