//! Making a damaged directory open again.
//!
//! 1. Salvage what can be trusted into memory.
//! 2. Copy the files, and the report, to a subdirectory.
//! 3. Replace the snapshot with the salvage. It names no segment, so this is what takes effect.
//! 4. Remove the segments.
//!
//! After a crash before step 3 has ended, the directory is as damaged as it was. After one in step
//! 4 it opens, or repairing it again gives the same keys.

mod regions;
mod report;
mod salvage;

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use super::header::Header;
use super::segments::{FIRST, Segments, holds_records};
use super::store::disk::Disk;
use super::store::file::{SNAPSHOT, file_name};
use super::stores::Stores;
use super::{FileStore, recovery, snapshot};
use crate::engine::{Engine, EngineOptions};
use crate::sync::Arc;
use crate::{Error, ManualClock, Result};
pub use report::{Loss, Repair};
use salvage::Salvage;

/// A snapshot in this segment comes before all else in the log, so it counts once it is there.
const SALVAGED: u64 = 0;

pub(crate) fn repair(store: &FileStore) -> Result<Repair> {
    let examined = with_scratch_engine(|engine| {
        recovery::read(engine, &Stores::both(store.clone()))?;
        Ok(engine.stats().keys)
    });
    let damage = match examined {
        Ok(keys) => {
            return Ok(Repair {
                keys,
                ..Repair::default()
            });
        }
        Err(Error::Damaged(damage)) => Some(*damage),
        Err(error) => return Err(error),
    };
    with_scratch_engine(|engine| {
        rebuild(
            engine,
            store,
            Repair {
                damage,
                ..Repair::default()
            },
        )
    })
}

fn rebuild(engine: &Engine, store: &FileStore, report: Repair) -> Result<Repair> {
    let (disk, segments) = (store.disk(), Segments(Arc::new(store.clone())));
    let failed = |doing, error| Error::io(doing, &disk.path("").display().to_string(), error);
    let names = disk.list().map_err(|error| failed("list", error))?;
    let (numbers, has_snapshot) = (segments.list()?, names.iter().any(|it| it == SNAPSHOT));
    let (records, in_log): (Vec<_>, Vec<_>) = numbers.iter().partition(|&&it| holds_records(it));

    let mut salvage = Salvage::new(engine, disk, records, report);
    let store_id = match in_log.first() {
        _ if has_snapshot => salvage.snapshot_and_log(SNAPSHOT)?,
        Some(&oldest) if oldest < FIRST || !numbers.contains(&FIRST) => {
            salvage.snapshot_and_log(&file_name(oldest))?
        }
        _ => salvage.log_alone()?,
    };
    let mut report = salvage.finish();

    let originals = numbers.iter().map(|&it| file_name(it));
    let originals = originals.chain(has_snapshot.then(|| SNAPSHOT.into()));
    let kept = keep(disk, &names, originals, &report.to_string());
    report.originals = Some(kept.map_err(|error| failed("copy the files of", error))?);

    let home = if has_snapshot {
        SNAPSHOT.into()
    } else {
        file_name(SALVAGED)
    };
    let header = Header {
        store_id,
        segment: 0,
    };
    let saved = store.replace(&home, &mut |output| {
        let (capture, ()) = engine.capture(|| ()).map_err(io::Error::other)?;
        snapshot::write(capture, header, output).map(drop)
    });
    saved.map_err(|error| failed("save a snapshot in", error))?;
    segments.retain(|segment| !has_snapshot && segment == SALVAGED)?;
    Ok(report)
}

/// Copies `files` to a subdirectory whose name is not `taken`, and returns its path.
fn keep(
    disk: &dyn Disk,
    taken: &[String],
    files: impl Iterator<Item = String>,
    report: &str,
) -> io::Result<PathBuf> {
    let mut names = (1_usize..).map(|number| format!("damaged-{number}"));
    let name = names.find(|name| !taken.contains(name)).unwrap_or_default();
    let folder = disk.create_subdirectory(&name)?;
    for file in files {
        copy(&mut disk.read(&file)?, &*folder, &file)?;
    }
    copy(&mut report.as_bytes(), &*folder, "report.txt")?;
    folder.sync_directory()?;
    Ok(disk.path(&name))
}

fn copy(input: &mut dyn Read, disk: &dyn Disk, name: &str) -> io::Result<()> {
    let (file, mut chunk) = (disk.open(name)?, Vec::new());
    while input.take(1 << 20).read_to_end(&mut chunk)? > 0 {
        file.append(&chunk)?;
        chunk.clear();
    }
    file.sync()
}

/// Its clock is before every deadline: what has expired is for the opener's clock to say.
fn with_scratch_engine<R>(body: impl FnOnce(&Engine) -> Result<R>) -> Result<R> {
    let clock = ManualClock::new();
    clock.set(UNIX_EPOCH);
    let engine = Engine::new(EngineOptions {
        // Few shards make it cheap to apply effects one by one.
        expected_keys: Some(0),
        clock: Some(crate::sync::Arc::new(clock)),
        ..EngineOptions::default()
    });
    engine.add_handle();
    let outcome = engine.load(|| body(&engine));
    engine.drop_handle();
    outcome
}
