//! Files of each format version, which every later release has to open.
//!
//! They are never regenerated: if a test here fails, users' files no longer open. A new format
//! version gets a folder of its own. `commands.txt` made those of version 1, with the clock at
//! [`WRITTEN`]. The directory's snapshot is from its `SAVE`, and `backup.snapshot` from after its
//! last line.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use larder::prelude::*;
use larder::{Builder, Result};

use super::directory;

const WRITTEN: Duration = Duration::from_secs(1_700_000_000);

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/golden/format-1")
        .join(name)
}

fn builder() -> Builder {
    let clock = ManualClock::new();
    clock.set(UNIX_EPOCH + WRITTEN);
    Keyspace::builder().clock(clock)
}

fn check(db: &Keyspace) -> Result<()> {
    // It spans several blocks, and would drown the rest of the text.
    let large = db.getdel("large")?.unwrap();
    assert!(large.len() == 300_003 && large.ends_with(b"\0end"));
    let contents = fs::read_to_string(path("contents.txt")).unwrap();
    assert_eq!(db.describe()?, contents);
    let mut pinned = db.keys("*")?;
    pinned.retain(|key| db.is_pinned(key).unwrap());
    pinned.sort();
    assert_eq!(pinned, ["hash", "text"]);
    assert_eq!(db.pfcount("visitors")?, 3);
    #[cfg(feature = "lua")]
    for (function, answer) in [("saved", Some(1)), ("logged", Some(2)), ("deleted", None)] {
        assert_eq!(
            db.connect().execute(["FCALL", function, "0"]).as_integer(),
            answer
        );
    }
    Ok(())
}

#[test]
fn a_directory_of_version_1_opens() -> Result<()> {
    let copy = directory::write(&directory::read(path("directory")));
    let db = builder().open(&copy)?;
    let recovery = db.recovery().unwrap();
    assert!(recovery.transactions > 30 && recovery.torn.is_none());
    check(&db)
}

#[test]
fn a_snapshot_of_version_1_loads() -> Result<()> {
    check(&builder().load_from(fs::File::open(path("backup.snapshot")).unwrap())?)
}

/// Its one key was set five times, and then the keyspace was dropped.
#[test]
fn a_closed_segment_of_version_2_opens_only_whole() -> Result<()> {
    let files = directory::read(path("../format-2/directory"));
    let copy = directory::write(&files);
    let db = builder().open(&copy)?;
    assert_eq!(db.recovery().unwrap().transactions, 5);
    let keys = db.keys("*")?;
    assert_eq!(keys.len(), 1);
    assert_eq!(db.get(&keys[0])?.as_deref(), Some(&[4; 64][..]));

    let cut = directory::changed(&files, "larder-00000003.log", |it| it.truncate(32));
    let copy = directory::write(&cut);
    let opened = builder().open(&copy);
    assert!(matches!(opened, Err(larder::Error::Damaged(_))));
    Ok(())
}
