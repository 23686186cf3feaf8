//! Damaged files: a torn end is reported, and all else is refused with the directory unchanged.

use std::path::Path;

use larder::persistence::{FileStore, Fsync};
use larder::prelude::*;
use larder::{Builder, Error, Result};
use tempfile::tempdir;

use super::directory::{self, Files, SNAPSHOT, boundaries, changed, set_version};
use super::rigged::RiggedStore;

/// A directory after four transactions, each of which pushes its number.
pub struct Sample {
    pub files: Files,
    has_snapshot_store: bool,
}

impl Sample {
    /// A snapshot and a log, the same in a log store alone, and a rewrite that did not finish.
    pub fn all() -> Result<[Self; 3]> {
        Self::each(true)
    }

    /// The same, as killing the process leaves them.
    pub fn killed() -> Result<[Self; 3]> {
        Self::each(false)
    }

    fn each(ends_cleanly: bool) -> Result<[Self; 3]> {
        Ok([
            Self::new(true, false, ends_cleanly)?,
            Self::new(false, false, ends_cleanly)?,
            Self::new(true, true, ends_cleanly)?,
        ])
    }

    fn new(has_snapshot_store: bool, is_rewriting: bool, ends_cleanly: bool) -> Result<Self> {
        let (directory, files) = (tempdir().unwrap(), Files::new());
        let sample = Self {
            files,
            has_snapshot_store,
        };
        let db = sample.open(directory.path())?;
        db.rpush("journal", [1])?;
        db.save()?;
        db.rpush("journal", [2])?;
        if is_rewriting {
            std::fs::create_dir(directory.path().join("larder.snapshot.tmp")).unwrap();
            assert!(db.save().is_err());
        }
        db.rpush("journal", [3])?;
        db.rpush("journal", [4])?;
        let _still_open = (!ends_cleanly).then_some(db);
        let files = directory::read(&directory);
        assert_eq!(files.len(), 2 + usize::from(is_rewriting));
        Ok(Self { files, ..sample })
    }

    pub fn open(&self, directory: &Path) -> Result<Keyspace> {
        let arrange = if self.has_snapshot_store {
            Builder::store
        } else {
            Builder::log_store
        };
        arrange(
            Keyspace::builder().max_keys(100),
            FileStore::open(directory)?,
        )
        .build()
    }

    /// Opens `files`, in which `name` is damaged at `at`. Returns whether nothing was reported.
    fn goes_unnoticed(&self, files: &Files, name: &str, at: usize) -> bool {
        let (directory, context) = (directory::write(files), format!("{name} at {at}"));
        let frames = boundaries(&self.files[name]);
        let frame = *frames.iter().rfind(|&&start| start <= at as u64).unwrap();
        let place = (directory.path().join(name).display().to_string(), frame);
        match self.open(directory.path()) {
            Ok(db) => {
                let torn = db.recovery().unwrap().torn;
                // Only the last segment can be torn, and only the records from there on are lost.
                assert_eq!(Some(name), self.last_segment(), "{context}");
                let lost = frames
                    .iter()
                    .filter(|&&it| it >= frame && self.files[name].get(it as usize) == Some(&1));
                assert_eq!(journal_len(&db), 4 - lost.count(), "{context}");
                torn.inspect(|it| assert_eq!((it.file.clone(), it.offset), place, "{context}"))
                    .is_none()
            }
            Err(Error::Damaged(damage)) => {
                assert_eq!((damage.file, damage.offset), place, "{context}");
                assert!(directory::read(&directory) == *files, "{context}");
                false
            }
            Err(error) => panic!("{context}: {error}"),
        }
    }

    pub fn last_segment(&self) -> Option<&str> {
        let last = self
            .files
            .iter()
            .rfind(|(_, bytes)| bytes.starts_with(b"LARDERlg"));
        last.map(|(name, _)| &name[..])
    }
}

/// Checks that the journal counts from 1.
pub fn journal_len(db: &Keyspace) -> usize {
    let journal = db.lrange("journal", ..).unwrap();
    assert_eq!(journal, ["1", "2", "3", "4"][..journal.len()]);
    journal.len()
}

#[test]
fn after_a_crash_each_flipped_byte_is_reported() -> Result<()> {
    for sample in Sample::killed()? {
        for (name, bytes) in &sample.files {
            for at in 0..bytes.len() {
                let files = changed(&sample.files, name, |bytes| bytes[at] ^= 1 << (at % 8));
                assert!(!sample.goes_unnoticed(&files, name, at), "{name} at {at}");
            }
        }
    }
    Ok(())
}

#[test]
fn after_a_clean_end_each_cut_and_each_flipped_byte_is_refused() -> Result<()> {
    for sample in Sample::all()? {
        let name = sample.last_segment().unwrap();
        for at in 0..sample.files[name].len() {
            let cut = changed(&sample.files, name, |bytes| bytes.truncate(at));
            let flipped = changed(&sample.files, name, |bytes| bytes[at] ^= 1 << (at % 8));
            for files in [cut, flipped] {
                let directory = directory::write(&files);
                let opened = sample.open(directory.path());
                assert!(matches!(opened, Err(Error::Damaged(_))), "{name} at {at}");
                assert!(directory::read(&directory) == files);
            }
        }
    }
    Ok(())
}

#[test]
fn a_store_that_cannot_mark_the_end_is_left_no_log_to_lose() -> Result<()> {
    let (db, store, _) = RiggedStore::open(Fsync::Always);
    db.set("key", 1)?;
    drop(db);
    let survivor = store.survivor();
    assert!(survivor.exists("key")? && survivor.recovery().unwrap().transactions == 0);
    Ok(())
}

#[test]
fn after_a_crash_each_cut_is_reported_unless_it_leaves_the_last_segment_with_whole_frames()
-> Result<()> {
    for sample in Sample::killed()? {
        for (name, bytes) in &sample.files {
            for at in 0..bytes.len() {
                let files = changed(&sample.files, name, |bytes| bytes.truncate(at));
                let is_like_a_crash = boundaries(bytes)[1..].contains(&(at as u64));
                assert!(
                    !sample.goes_unnoticed(&files, name, at) || is_like_a_crash,
                    "{name} at {at}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn a_torn_record_is_dropped_for_good_and_the_log_goes_on() -> Result<()> {
    let [sample, ..] = Sample::killed()?;
    let name = sample.last_segment().unwrap();
    let directory = directory::write(&changed(&sample.files, name, |it| {
        it.truncate(it.len() - 1)
    }));
    let db = Keyspace::open(&directory)?;
    let torn = db.recovery().unwrap().torn.unwrap();
    assert_eq!(
        torn.offset + torn.bytes + 1,
        sample.files[name].len() as u64
    );
    assert_eq!(db.rpush("journal", [4])?, 4);
    drop(db);
    let db = Keyspace::open(&directory)?;
    assert_eq!((db.recovery().unwrap().torn, journal_len(&db)), (None, 4));
    Ok(())
}

#[test]
fn a_missing_file_is_refused() -> Result<()> {
    for sample in Sample::all()? {
        for name in sample.files.keys() {
            let mut files = sample.files.clone();
            let is_snapshot_in_log =
                files.remove(name).unwrap().starts_with(b"LARDERsn") && name != SNAPSHOT;
            let directory = directory::write(&files);
            let message = sample.open(directory.path()).unwrap_err().to_string();
            // Nothing tells the number of a snapshot that is kept in the log.
            let name = if is_snapshot_in_log {
                "the log's snapshot"
            } else {
                name
            };
            assert!(
                message.contains(&format!("{name} is damaged at byte 0: it is missing")),
                "{message}"
            );
            assert!(message.contains("Keyspace::repair") && directory::read(&directory) == files);
        }
    }
    Ok(())
}

#[test]
fn a_file_of_another_keyspace_is_refused() -> Result<()> {
    let (ours, theirs) = (
        Sample::new(true, false, true)?,
        Sample::new(true, false, true)?,
    );
    for (name, bytes) in theirs.files {
        let files = changed(&ours.files, &name, |it| *it = bytes);
        let directory = directory::write(&files);
        let message = Keyspace::open(&directory).unwrap_err().to_string();
        assert!(message.contains("another keyspace") && directory::read(&directory) == files);
    }
    Ok(())
}

#[test]
fn a_file_of_a_newer_version_is_refused_by_name_and_not_repaired() -> Result<()> {
    for sample in Sample::all()? {
        for name in sample.files.keys() {
            let files = changed(&sample.files, name, |bytes| set_version(bytes, 3));
            let directory = directory::write(&files);
            let file = directory.path().join(name).display().to_string().into();
            let refusal = Some(Error::NewerFormat { file, version: 3 });
            assert_eq!(sample.open(directory.path()).err(), refusal);
            assert_eq!(Keyspace::repair(&directory).err(), refusal);
            assert!(directory::read(&directory) == files);
        }
    }
    Ok(())
}

#[test]
fn a_length_with_a_right_checksum_is_not_trusted_either() -> Result<()> {
    let [sample, ..] = Sample::all()?;
    let files = changed(&sample.files, SNAPSHOT, |bytes| {
        bytes[33..40].fill(0xff);
        let checksum = crc32c::crc32c(&[&bytes[32..44], &32_u64.to_le_bytes()].concat());
        bytes[44..48].copy_from_slice(&checksum.to_le_bytes());
    });
    let directory = directory::write(&files);
    let message = Keyspace::open(&directory).unwrap_err().to_string();
    assert!(
        message.contains("at byte 32: it ends in the middle of a frame"),
        "{message}"
    );
    assert_eq!(Keyspace::repair(&directory)?.keys, 0);
    Ok(())
}

#[cfg(unix)]
#[test]
fn only_their_owner_can_read_the_files() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    fn modes(path: &Path) -> Vec<u32> {
        let entries = path.read_dir().into_iter().flatten();
        let inside = entries.flat_map(|entry| modes(&entry.unwrap().path()));
        inside
            .chain([path.metadata().unwrap().permissions().mode() & 0o077])
            .collect()
    }
    let parent = tempdir().unwrap();
    let path = parent.path().join("new/data");
    Keyspace::open(&path)?.set("key", "value")?;
    assert_eq!(modes(&path), [0; 4]);
    std::fs::write(path.join(SNAPSHOT), "scribble").unwrap();
    Keyspace::repair(&path)?;
    assert_eq!(modes(&path), [0; 7]);
    Ok(())
}

#[test]
fn only_a_directory_is_told_to_be_repaired() -> Result<()> {
    let advises = |opened: Result<Keyspace>| opened.unwrap_err().to_string().contains("repair");
    let directory = tempdir().unwrap();
    std::fs::write(directory.path().join(SNAPSHOT), "scribble").unwrap();
    assert!(advises(Keyspace::open(&directory)));
    assert!(!advises(Keyspace::builder().load_from(&b"scribble"[..])));
    let sound = tempdir().unwrap();
    let builder = Keyspace::builder().store(FileStore::open(&sound)?);
    assert!(!advises(builder.load_from(&b"scribble"[..])));
    Ok(())
}
