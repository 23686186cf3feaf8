//! An open directory on Unix, whose files are reached by the `*at` calls.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::Access;

pub(super) struct Handle(File);

/// The device and the inode.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileId(i128, i128);

impl FileId {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        Ok(Self::from(fs::fstat(file)?))
    }
}

impl From<Stat> for FileId {
    fn from(stat: Stat) -> Self {
        Self(stat.st_dev.into(), stat.st_ino.into())
    }
}

impl Handle {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(fs::open(path, flags, Mode::empty())?.into()))
    }

    pub(super) fn open_file(&self, name: &str, access: Access) -> io::Result<File> {
        let flags = match access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::WRONLY,
            Access::Append => OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE,
        };
        let for_owner = Mode::RUSR | Mode::WUSR;
        Ok(fs::openat(&self.0, name, flags | OFlags::CLOEXEC, for_owner)?.into())
    }

    /// What is locked to own the directory. A lock on the directory itself outlasts the deleting
    /// of the file `name`, but some network file systems can lock only files.
    pub(super) fn open_to_lock(&self, name: &str) -> io::Result<(File, Option<File>)> {
        let itself = self.open_file(".", Access::Read)?;
        Ok((self.open_file(name, Access::Append)?, Some(itself)))
    }

    /// Whether `name` is still that of the file `id`.
    pub(super) fn holds(&self, name: &str, id: FileId) -> io::Result<bool> {
        match fs::statat(&self.0, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(false),
            found => Ok(FileId::from(found?) == id),
        }
    }

    pub(super) fn list(&self) -> io::Result<Vec<String>> {
        Dir::read_from(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    pub(super) fn create_subdirectory(&self, name: &str) -> io::Result<Self> {
        fs::mkdirat(&self.0, name, Mode::RWXU)?;
        self.open_file(name, Access::Read).map(Self)
    }

    /// Some file systems cannot sync a directory. There is then nothing more to ask of them.
    pub(super) fn sync(&self) -> io::Result<()> {
        const UNSUPPORTED: [Errno; 4] = [Errno::INVAL, Errno::BADF, Errno::NOTSUP, Errno::NOSYS];
        self.0.sync_all().or_else(|error| {
            let errno = Errno::from_io_error(&error);
            match errno.is_some_and(|it| UNSUPPORTED.contains(&it)) {
                true => Ok(()),
                false => Err(error),
            }
        })
    }

    /// A file system that does not count its space reports a size of 0.
    pub(super) fn free_space(&self) -> Option<u64> {
        let volume = fs::fstatvfs(&self.0).ok().filter(|it| it.f_blocks > 0)?;
        Some(volume.f_bavail.saturating_mul(volume.f_frsize).min(1 << 60))
    }
}

#[cfg(all(test, target_os = "linux", not(miri)))]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_sync_that_the_file_system_does_not_support_is_no_error() -> io::Result<()> {
        let pipe = File::from(OwnedFd::from(io::pipe()?.1));
        assert_eq!(fs::fsync(&pipe), Err(Errno::INVAL));
        Handle(pipe).sync()
    }
}
