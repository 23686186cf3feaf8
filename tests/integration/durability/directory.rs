//! A directory's files as values, to damage and to compare.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tempfile::{TempDir, tempdir, tempdir_in};

pub type Files = BTreeMap<String, Vec<u8>>;

pub const SNAPSHOT: &str = "larder.snapshot";

/// All but the lock and subdirectories.
pub fn read(directory: impl AsRef<Path>) -> Files {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let files = entries.filter(|it| it.path().is_file() && it.file_name() != "larder.lock");
    files
        .map(|it| {
            (
                it.file_name().into_string().unwrap(),
                fs::read(it.path()).unwrap(),
            )
        })
        .collect()
}

pub fn write(files: &Files) -> TempDir {
    // Thousands of these are opened, and a real disk would sync each.
    let directory = tempdir_in("/dev/shm").or_else(|_| tempdir()).unwrap();
    for (name, bytes) in files {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    directory
}

pub fn changed(files: &Files, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Files {
    let mut files = files.clone();
    change(files.get_mut(name).unwrap());
    files
}

/// Where the header and each frame begin, and where the file ends.
pub fn boundaries(file: &[u8]) -> Vec<u64> {
    let next = |&start: &u64| {
        let head = file[start as usize..].first_chunk()?;
        Some(start + 16 + (u64::from_le_bytes(*head) >> 8))
    };
    [0].into_iter()
        .chain(std::iter::successors(Some(32), next))
        .collect()
}

/// Gives a file's header another format version.
pub fn set_version(file: &mut [u8], version: u32) {
    file[8..12].copy_from_slice(&version.to_le_bytes());
    let checksum = crc32c::crc32c(&file[..28]);
    file[28..32].copy_from_slice(&checksum.to_le_bytes());
}
