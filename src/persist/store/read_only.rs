//! A directory's files as they were at one instant, while its owner goes on.
//!
//! An open file stays readable when it is replaced or removed, and a segment only grows. So it is
//! enough to open them all, and to read no further than the lengths that they had then.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::directory::Directory;
use super::disk::Disk;
use super::file::{SNAPSHOT, file_name, is_data_file, present, segment_number};
use super::{LogStore, SnapshotStore};
use crate::persist::header::Header;
use crate::{Error, Result};

/// An attempt takes microseconds, and fails only if the owner adds or removes a file meanwhile.
const ATTEMPTS: usize = 1000;

pub(in crate::persist) struct ReadOnlyStore {
    directory: Directory,
    files: BTreeMap<String, HeldFile>,
}

struct HeldFile {
    file: File,
    /// The one part that the owner may write over.
    header: Vec<u8>,
    len: u64,
}

impl ReadOnlyStore {
    pub(in crate::persist) fn open(path: &Path) -> Result<Self> {
        let directory = Directory::without_lock(path)?;
        let mut attempts = (0..ATTEMPTS).map(|_| present(hold_files(&directory)));
        let held = attempts.find_map(|it| it.map(Option::flatten).transpose());
        let held = held.unwrap_or_else(|| Err(io::Error::other("its files keep changing")));
        let files = held.map_err(|error| Error::io("open", &path.display().to_string(), error))?;
        Ok(Self { directory, files })
    }

    /// Only the latest reader of a file is of any use.
    fn reader(&self, name: &str) -> io::Result<Box<dyn Read + '_>> {
        let HeldFile { file, header, len } = self.files.get(name).ok_or(ErrorKind::NotFound)?;
        let start = { file }.seek(SeekFrom::Start(header.len() as u64))?;
        let rest = file.take(len.saturating_sub(start));
        Ok(Box::new(Cursor::new(header).chain(rest)))
    }
}

/// `None` if the files changed meanwhile in any other way than by growing.
fn hold_files(directory: &Directory) -> io::Result<Option<BTreeMap<String, HeldFile>>> {
    let list = || {
        let mut names = directory.list()?;
        names.retain(|name| is_data_file(name));
        names.sort_by_key(|name| segment_number(name));
        io::Result::Ok(names)
    };
    let (names, mut files) = (list()?, BTreeMap::new());
    // Newest first, so that no segment is seen at an earlier time than the one that follows it.
    for name in names.iter().rev() {
        let file = directory.open_to_read(name)?;
        let (header, len) = (read_header(&file)?, file.metadata()?.len());
        if read_header(&file)? != header {
            return Ok(None);
        }
        files.insert(name.clone(), HeldFile { file, header, len });
    }
    Ok((list()? == names).then_some(files))
}

fn read_header(mut file: &File) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    file.rewind()?;
    file.take(Header::LEN).read_to_end(&mut header)?;
    Ok(header)
}

fn refuse() -> io::Result<()> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl SnapshotStore for ReadOnlyStore {
    fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
        present(self.reader(SNAPSHOT))
    }

    fn save(&self, _: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        refuse()
    }

    fn snapshot_name(&self) -> String {
        self.directory.path(SNAPSHOT).display().to_string()
    }
}

impl LogStore for ReadOnlyStore {
    fn segments(&self) -> io::Result<Vec<u64>> {
        Ok((self.files.keys().filter_map(|name| segment_number(name))).collect())
    }

    fn read(&self, segment: u64) -> io::Result<Box<dyn Read + '_>> {
        self.reader(&file_name(segment))
    }

    fn append(&self, _: u64, _: &[u8]) -> io::Result<()> {
        refuse()
    }

    fn sync(&self, _: u64) -> io::Result<()> {
        refuse()
    }

    fn truncate(&self, _: u64, _: u64) -> io::Result<()> {
        refuse()
    }

    fn remove(&self, _: u64) -> io::Result<()> {
        refuse()
    }

    fn segment_name(&self, segment: u64) -> String {
        let path = self.directory.path(&file_name(segment));
        path.display().to_string()
    }
}
