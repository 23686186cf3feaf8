//! The lock that gives a directory one owner, and the disk space that its file keeps in reserve.
//!
//! A forked child shares its parent's locks. It closes its copies at once and never unlocks them,
//! so the parent stays the owner, and is not outlived by its lock.

use std::fs::{File, TryLockError};
use std::io;

use super::Handle;
use crate::sync::fork::ChildHook;
use crate::sync::{Arc, AtomicBool, Mutex, Ordering::Relaxed};

const LOCK_FILE: &str = "larder.lock";

/// Room for deletions and a small snapshot, after something else has filled the disk.
const MAX_RESERVE: u64 = 1 << 20;

pub(super) struct Lock {
    state: Arc<State>,
    _on_fork: ChildHook,
}

struct State {
    is_inherited: AtomicBool,
    files: Mutex<Option<Files>>,
}

struct Files {
    file: File,
    directory: Option<File>,
    /// The space that is allocated to `file`, whose length stays 0.
    reserve: u64,
}

impl Lock {
    /// Fails with `WouldBlock` if the directory has an owner.
    pub(super) fn acquire(handle: &Handle) -> io::Result<Self> {
        let (file, directory) = handle.open_to_lock(LOCK_FILE)?;
        let files = Files {
            reserve: reserve::size(&file),
            file,
            directory,
        };
        let state = Arc::new(State {
            is_inherited: false.into(),
            files: Mutex::new(Some(files)),
        });
        let in_child = state.clone();
        let _on_fork = ChildHook::new(move || {
            in_child.is_inherited.store(true, Relaxed);
            drop(in_child.files.try_lock().map(|mut files| files.take()));
        });
        let lock = Self { state, _on_fork };
        lock.with_files(Files::lock).transpose()?;
        Ok(lock)
    }

    /// Whether this process is a forked child of the owner.
    pub(super) fn is_inherited(&self) -> bool {
        self.state.is_inherited.load(Relaxed)
    }

    /// Returns the reserve as it was. It is renewed if `free` bytes leave room for that.
    pub(super) fn top_up_reserve(&self, free: u64) -> u64 {
        let top_up = |files: &mut Files| {
            let (before, wanted) = (files.reserve, MAX_RESERVE.min(free / 8));
            if before < wanted / 2 && reserve::allocate(&files.file, wanted) {
                files.reserve = wanted;
            }
            before
        };
        self.with_files(top_up).unwrap_or(0)
    }

    /// Returns whether that has freed anything.
    pub(super) fn release_reserve(&self) -> bool {
        // Not every file system frees anything unless the length shrinks.
        let release = |Files { file, reserve, .. }: &mut Files| {
            std::mem::take(reserve) > 0 && file.set_len(1).and(file.set_len(0)).is_ok()
        };
        self.with_files(release) == Some(true)
    }

    fn with_files<R>(&self, body: impl FnOnce(&mut Files) -> R) -> Option<R> {
        if self.is_inherited() {
            return None;
        }
        self.state.files.lock().as_mut().map(body)
    }
}

impl Files {
    fn lock(&mut self) -> io::Result<()> {
        if let Some(Err(TryLockError::WouldBlock)) = self.directory.as_ref().map(File::try_lock) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(self.file.try_lock()?)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a program that is being spawned has copies of the files.
        self.with_files(|files| {
            let _ = files.file.unlock();
            let _ = files.directory.as_ref().map(File::unlock);
        });
    }
}

#[cfg(target_os = "linux")]
mod reserve {
    use std::fs::File;
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::{FallocateFlags, fallocate};

    pub(super) fn size(file: &File) -> u64 {
        file.metadata().map_or(0, |it| it.blocks() * 512)
    }

    pub(super) fn allocate(file: &File, bytes: u64) -> bool {
        fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes).is_ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod reserve {
    use std::fs::File;

    pub(super) fn size(_: &File) -> u64 {
        0
    }

    pub(super) fn allocate(_: &File, _: u64) -> bool {
        false
    }
}
