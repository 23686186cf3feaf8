//! A directory that is renamed or deleted under its owner, or that was never a keyspace.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use larder::persistence::{Durability, Fsync, MemoryStore};
use larder::prelude::*;
use larder::{Error, Result};
use tempfile::tempdir;

use super::directory::{self, SNAPSHOT};
use crate::fixtures::fill;

fn open(path: &Path, durability: Durability) -> Result<Keyspace> {
    let builder = Keyspace::builder().clock(ManualClock::new());
    builder.durability(durability).open(path)
}

#[cfg(unix)]
#[test]
fn a_directory_stays_locked_without_its_lock_file() -> Result<()> {
    let directory = tempdir().unwrap();
    let db = Keyspace::open(&directory)?;
    fs::remove_file(directory.path().join("larder.lock")).unwrap();
    assert!(matches!(Keyspace::open(&directory), Err(Error::Locked(_))));
    db.set("key", 1)?;
    db.close()?;
    assert!(Keyspace::open(&directory)?.exists("key")?);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_keyspace_follows_its_directory_and_leaves_a_new_one_at_that_path_alone() -> Result<()> {
    let parent = tempdir().unwrap();
    let (path, moved) = (parent.path().join("data"), parent.path().join("moved"));
    let first = Keyspace::open(&path)?;
    fs::rename(&path, &moved).unwrap();
    let second = Keyspace::open(&path)?;
    fill(&second, 0..20)?;
    first.set("first", 1)?;
    first.close()?;
    drop(second);
    assert_eq!(Keyspace::open(&path)?.dbsize()?, 20);
    assert_eq!(Keyspace::open(&moved)?.keys("*")?, ["first"]);
    Ok(())
}

#[cfg(unix)]
#[test]
fn nothing_is_called_durable_once_the_directory_is_deleted() -> Result<()> {
    let modes = [Fsync::Always, Fsync::EverySec, Fsync::No];
    let logged = modes.map(|fsync| Durability::default().fsync(fsync));
    for durability in logged.into_iter().chain([Durability::default().log(false)]) {
        for writes_afterwards in [true, false] {
            let parent = tempdir().unwrap();
            let path = parent.path().join("data");
            let db = open(&path, durability.clone())?;
            db.set("before", 1)?;
            db.save()?;
            fs::remove_dir_all(&path).unwrap();
            let successor = Keyspace::open(&path)?;
            if writes_afterwards && durability.log {
                let error = db.set("after", 1).unwrap_err();
                assert!(matches!(error, Error::NotDurable(_)), "{error}");
                assert!(error.to_string().contains("deleted"), "{error}");
            }
            for error in [db.sync().unwrap_err(), db.close().unwrap_err()] {
                assert!(error.to_string().contains("deleted"), "{error}");
            }
            drop(successor);
            assert_eq!(Keyspace::open(&path)?.dbsize()?, 0);
        }
    }
    Ok(())
}

#[test]
fn a_file_that_is_deleted_is_replaced_before_a_sync_returns() -> Result<()> {
    for is_snapshot in [true, false] {
        let directory = tempdir().unwrap();
        let db = open(directory.path(), Durability::default())?;
        db.set("saved", 1)?;
        db.save()?;
        db.set("logged", 1)?;
        let mut names = directory::read(&directory).into_keys();
        let name = names.find(|it| (it == SNAPSHOT) == is_snapshot).unwrap();
        fs::remove_file(directory.path().join(name)).unwrap();
        db.sync()?;
        db.set("later", 1)?;
        assert_eq!(Keyspace::open_read_only(&directory)?.dbsize()?, 3);
    }
    Ok(())
}

#[test]
fn files_of_redis_are_named_and_left_alone() -> Result<()> {
    let mut rdb = Vec::new();
    Keyspace::new().export_rdb(&mut rdb)?;
    for name in [
        "dump.rdb",
        "Dump-6380.RDB",
        "appendonly.aof",
        "appendonlydir",
    ] {
        let directory = tempdir().unwrap();
        let path = directory.path().join(name);
        if name == "appendonlydir" {
            fs::create_dir(&path).unwrap();
            fs::write(path.join("appendonly.aof.manifest"), "").unwrap();
        } else {
            fs::write(&path, &rdb).unwrap();
        }
        for path in [directory.path(), &path] {
            for opened in [Keyspace::open(path), Keyspace::open_read_only(path)] {
                let message = opened.unwrap_err().to_string();
                assert!(
                    message.contains(name) && message.contains("import_rdb"),
                    "{message}"
                );
            }
        }
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }

    // An export may lie beside a keyspace.
    let directory = tempdir().unwrap();
    drop(Keyspace::open(&directory)?);
    fs::write(directory.path().join("dump.rdb"), rdb).unwrap();
    drop(Keyspace::open(&directory)?);
    let error = Keyspace::open(directory.path().join(SNAPSHOT)).unwrap_err();
    assert!(error.to_string().contains("open its directory"), "{error}");
    Ok(())
}

#[test]
fn opening_only_what_exists_creates_nothing() -> Result<()> {
    let parent = tempdir().unwrap();
    for path in [parent.path(), &parent.path().join("mistyped")] {
        for opened in [
            Keyspace::open_existing(path),
            Keyspace::open_read_only(path),
        ] {
            let error = opened.unwrap_err();
            assert!(matches!(
                error,
                Error::Storage {
                    kind: ErrorKind::NotFound,
                    ..
                }
            ));
        }
    }
    assert_eq!(parent.path().read_dir().unwrap().count(), 0);
    drop(Keyspace::open(&parent)?);
    Keyspace::open_existing(&parent)?.set("key", 1)
}

#[test]
fn a_limit_that_holds_no_key_is_refused_and_deletes_nothing() -> Result<()> {
    let directory = tempdir().unwrap();
    Keyspace::open(&directory)?.mset((0..10).map(|id| (id, [0; 1000])))?;
    let files = directory::read(&directory);
    let evicting = || Keyspace::builder().eviction(Eviction::AllKeysLru);
    for builder in [0, 16, 512].map(|bytes| evicting().max_memory(bytes)) {
        let error = builder.open(&directory).unwrap_err();
        assert!(matches!(error, Error::InvalidSetting(_)));
        assert!(error.to_string().contains("in bytes"), "{error}");
    }
    assert!(evicting().max_keys(0).open(&directory).is_err());
    assert!(directory::read(&directory) == files);

    let db = evicting().open(&directory)?;
    assert!(db.set_max_memory(Some(16)).is_err() && db.set_max_keys(Some(0)).is_err());
    assert!(
        db.connect()
            .execute(["CONFIG", "SET", "maxmemory", "512"])
            .is_error()
    );
    assert_eq!((db.dbsize()?, db.max_memory()), (10, None));

    let new = directory.path().join("new");
    assert!(evicting().max_memory(16).open(&new).is_err() && !new.exists());
    Ok(())
}

#[test]
fn every_limit_that_is_accepted_keeps_a_key() -> Result<()> {
    for policy in [Eviction::AllKeysLru, Eviction::Adaptive] {
        let mut accepted = 0;
        for limit in (0..3000).step_by(40) {
            let builder = Keyspace::builder().clock(ManualClock::new());
            let store = MemoryStore::new();
            let stored = Keyspace::builder().store(store.clone()).build()?;
            stored.mset((0..20).map(|id| (id, id)))?;
            drop(stored);
            if let Ok(db) = builder
                .max_memory(limit)
                .eviction(policy)
                .store(store)
                .build()
            {
                assert!(db.dbsize()? > 0, "{policy:?} at {limit}");
                accepted += 1;
            }
        }
        assert!(accepted > 0);
    }
    Ok(())
}

#[test]
fn a_limit_that_was_meant_as_mib_is_refused_even_if_it_holds_a_key() -> Result<()> {
    let store = MemoryStore::new();
    let builder = || Keyspace::builder().store(store.clone());
    builder()
        .build()?
        .mset((0..4000).map(|id| (id, [0; 100])))?;
    let mistaken = builder().max_memory(2048).eviction(Eviction::AllKeysLru);
    let error = mistaken.build().unwrap_err();
    assert!(error.to_string().contains("`2048 << 20`"), "{error}");
    assert_eq!(builder().build()?.dbsize()?, 4000);
    Ok(())
}
