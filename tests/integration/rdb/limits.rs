//! Imports into a keyspace with a limit.

use std::io::{self, Read};

use larder::prelude::*;
use larder::{Error, Result};

use super::exported;
use crate::fixtures::{MINUTE, fill, seeded};

fn file_of_keys(ids: std::ops::Range<usize>) -> Result<Vec<u8>> {
    let db = Keyspace::new();
    fill(&db, ids).map(|()| exported(&db))
}

#[test]
fn without_eviction_a_file_fits_whole_or_changes_nothing() -> Result<()> {
    let db = seeded(Eviction::NoEviction).max_keys(3000).build()?;
    db.mset((0..1000).map(|id| (id, "old")))?;
    let (before, used) = (exported(&db), db.stats().used_memory);
    for ids in [500..3001, 0..9000] {
        assert_eq!(
            db.import_rdb(&file_of_keys(ids)?[..]),
            Err(Error::OutOfMemory)
        );
        assert_eq!((&exported(&db), db.stats().used_memory), (&before, used));
    }
    assert_eq!(db.import_rdb(&file_of_keys(500..3000)?[..])?.keys, 2500);
    assert_eq!((db.dbsize()?, db.stats().keys), (3000, 3000));
    assert_eq!(db.set("more", 1), Err(Error::OutOfMemory));
    Ok(())
}

#[test]
fn a_file_needs_hardly_more_room_than_its_keys_take() -> Result<()> {
    let file = file_of_keys(0..5000)?;
    let import_under = |limit: usize| {
        let db = seeded(Eviction::NoEviction).max_memory(64 << 20).build()?;
        db.set_max_memory(Some(limit))?;
        db.import_rdb(&file[..]).map(|_| db.stats().used_memory)
    };
    let needed = import_under(64 << 20)?;
    assert_eq!(import_under(needed - 1), Err(Error::OutOfMemory));
    assert_eq!(import_under(needed + needed / 10), Ok(needed));
    Ok(())
}

#[test]
fn a_cache_takes_what_fits_and_keeps_no_stale_value() -> Result<()> {
    let db = seeded(Eviction::AllKeysLru).max_keys(500).build()?;
    db.mset((0..100).map(|id| (id, "old")))?;
    db.pin(7)?;
    let report = db.import_rdb(&file_of_keys(0..5000)?[..])?;
    assert!((500..=600).contains(&report.keys));
    assert_eq!((report.keys + report.left_out, db.dbsize()?), (5000, 500));
    assert!(db.is_pinned(7)?);
    assert!(!db.mget(0..100)?.contains(&Some("old".into())));
    Ok(())
}

#[test]
fn a_value_beyond_the_whole_limit_is_refused_or_left_out() -> Result<()> {
    let source = Keyspace::new();
    source.mset([("small", vec![1; 10]), ("large", vec![1; 200_000])])?;
    let import = |policy| {
        let db = seeded(policy).max_memory(100_000).build()?;
        let outcome = db.import_rdb(&exported(&source)[..]);
        Ok::<_, Error>((outcome.map(|it| it.left_out), db.dbsize()?))
    };
    assert_eq!(import(Eviction::AllKeysLru)?, (Ok(1), 1));
    let refused = import(Eviction::NoEviction)?;
    assert!(matches!(refused, (Err(Error::ExceedsLimit { .. }), 0)));
    Ok(())
}

#[test]
fn a_volatile_policy_evicts_only_keys_with_deadlines_for_a_file() -> Result<()> {
    let db = seeded(Eviction::VolatileLru).max_keys(100).build()?;
    fill(&db, 0..20)?;
    (20..100).try_for_each(|id| db.set_ex(id, "volatile", MINUTE))?;
    assert_eq!(
        db.import_rdb(&file_of_keys(100..181)?[..]),
        Err(Error::OutOfMemory)
    );
    assert_eq!(db.exists_many(0..100)?, 100);
    db.import_rdb(&file_of_keys(100..170)?[..])?;
    assert_eq!(
        (db.exists_many((0..20).chain(100..170))?, db.dbsize()?),
        (90, 100)
    );
    Ok(())
}

#[test]
fn pinned_keys_cannot_grow_past_the_limit() -> Result<()> {
    let (db, source) = (
        seeded(Eviction::AllKeysLru).max_memory(100_000).build()?,
        Keyspace::new(),
    );
    for id in 0..3 {
        db.set(id, "small")?;
        db.pin(id)?;
        source.set(id, vec![1; 40_000])?;
    }
    assert_eq!(
        db.import_rdb(&exported(&source)[..]),
        Err(Error::OutOfMemory)
    );
    assert_eq!(db.strlen(0)? + db.strlen(1)? + db.strlen(2)?, 15);
    Ok(())
}

#[test]
fn a_limit_that_is_lowered_while_the_file_is_read_refuses_all_of_it() -> Result<()> {
    struct LowersLimit(Keyspace);
    impl Read for LowersLimit {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            self.0.set_max_memory(Some(100_000)).unwrap();
            Ok(0)
        }
    }
    let (db, source) = (seeded(Eviction::AllKeysLru).build()?, Keyspace::new());
    fill(&source, 0..100)?;
    source.set("large", vec![1; 200_000])?;
    let file = exported(&source);
    let (keys, checksum) = file.split_at(file.len() - 8);
    let outcome = db.import_rdb(keys.chain(LowersLimit(db.clone())).chain(checksum));
    assert!(matches!(outcome, Err(Error::ExceedsLimit { .. })));
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}
