//! An open directory where files can only be reached by path.
//!
//! On Windows, a file that is open without `FILE_SHARE_DELETE` cannot be deleted or renamed, and
//! nor can a directory above it. So the open lock file keeps the path's meaning.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use super::Access;

pub(super) struct Handle(PathBuf);

/// Files are told apart by their names alone.
#[derive(Clone, Copy)]
pub(super) struct FileId;

impl FileId {
    pub(super) fn of(_: &File) -> io::Result<Self> {
        Ok(Self)
    }
}

impl Handle {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        path.metadata().map(|_| Self(path.into()))
    }

    pub(super) fn open_file(&self, name: &str, access: Access) -> io::Result<File> {
        let mut options = OpenOptions::new();
        match access {
            Access::Read => options.read(true),
            Access::Write => options.write(true),
            Access::Append => options.append(true).create(true),
        };
        options.open(self.0.join(name))
    }

    /// What is locked to own the directory.
    pub(super) fn open_to_lock(&self, name: &str) -> io::Result<(File, Option<File>)> {
        let mut options = OpenOptions::new();
        #[cfg(windows)]
        {
            const FILE_SHARE_READ_AND_WRITE: u32 = 1 | 2;
            std::os::windows::fs::OpenOptionsExt::share_mode(
                &mut options,
                FILE_SHARE_READ_AND_WRITE,
            );
        }
        options.write(true).create(true);
        Ok((options.open(self.0.join(name))?, None))
    }

    pub(super) fn holds(&self, name: &str, _: FileId) -> io::Result<bool> {
        self.0.join(name).try_exists()
    }

    pub(super) fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    pub(super) fn create_subdirectory(&self, name: &str) -> io::Result<Self> {
        let path = self.0.join(name);
        fs::create_dir(&path).map(|()| Self(path))
    }

    /// Windows opens a directory only with this flag, and flushes only what is open for writing. It
    /// promises nothing of that for a directory, so a refusal is no error.
    pub(super) fn sync(&self) -> io::Result<()> {
        let mut options = OpenOptions::new();
        #[cfg(windows)]
        {
            const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
            std::os::windows::fs::OpenOptionsExt::custom_flags(
                &mut options,
                FILE_FLAG_BACKUP_SEMANTICS,
            );
        }
        let _ = options
            .write(true)
            .open(&self.0)
            .and_then(|it| it.sync_all());
        Ok(())
    }

    pub(super) fn free_space(&self) -> Option<u64> {
        None
    }
}
