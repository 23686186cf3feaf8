//! Opening, saving and closing, on real files.

use std::time::Duration;

use larder::persistence::{Durability, FileStore};
use larder::prelude::*;
use larder::{Error, Result};
use tempfile::tempdir;

#[test]
fn writes_survive_in_every_arrangement_of_stores() -> Result<()> {
    let arrangements: [fn(FileStore) -> larder::Builder; 4] = [
        |store| Keyspace::builder().store(store),
        |store| Keyspace::builder().log_store(store),
        |store| Keyspace::builder().snapshot_store(store),
        |store| (Keyspace::builder().store(store)).durability(Durability::default().log(false)),
    ];
    for arrange in arrangements {
        let directory = tempdir().unwrap();
        for round in 1..=6 {
            let db = arrange(FileStore::open(&directory)?).build()?;
            assert_eq!(db.rpush("rounds", [round])?, round);
            if round % 2 == 0 {
                db.save()?;
            }
            assert_eq!(db.select(3)?.incr("count")?, round as i64);
            if round % 3 == 0 {
                db.close()?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_directory_is_locked_until_it_is_closed_and_other_handles_then_fail() -> Result<()> {
    let directory = tempdir().unwrap();
    let db = Keyspace::open(&directory)?;
    let (other, blocked) = (db.clone(), db.blpop(["jobs"], None));
    assert!(matches!(Keyspace::open(&directory), Err(Error::Locked(_))));
    db.close()?;
    assert_eq!(other.get("key"), Err(Error::Closed));
    assert_eq!(other.set("key", 1), Err(Error::Closed));
    assert_eq!(blocked.wait(), Err(Error::Closed));
    assert_eq!(other.close(), Err(Error::Closed));
    Keyspace::open(&directory)?.close()
}

#[test]
fn downtime_counts_and_a_deadline_that_was_lifted_does_not() -> Result<()> {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
    let open = || Keyspace::builder().clock(clock.clone()).open(&directory);
    let db = open()?;
    for key in ["brief", "kept"] {
        db.set_ex(key, 1, Duration::from_secs(10))?;
    }
    db.persist("kept")?;
    drop(db);
    clock.advance(Duration::from_secs(11));
    let db = open()?;
    assert_eq!(db.keys("*")?, ["kept"]);
    let recovery = db.recovery().unwrap();
    assert_eq!((recovery.keys, recovery.expired), (2, 1));
    Ok(())
}

#[test]
fn a_smaller_limit_evicts_for_good_or_refuses_writes() -> Result<()> {
    let directory = tempdir().unwrap();
    Keyspace::open(&directory)?.batch(|db| (0..100).try_for_each(|id| db.set(id, id)))?;
    let small = || Keyspace::builder().max_keys(30);

    let db = small().open(&directory)?;
    assert_eq!(
        (db.dbsize()?, db.set("more", 1)),
        (100, Err(Error::OutOfMemory))
    );
    drop(db);
    let db = small().eviction(Eviction::AllKeysLru).open(&directory)?;
    assert_eq!(db.recovery().unwrap().evicted, 70);
    drop(db);
    assert_eq!(Keyspace::open(&directory)?.dbsize()?, 30);
    Ok(())
}
