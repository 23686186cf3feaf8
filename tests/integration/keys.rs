//! Keys of any type, databases and counters of use.

use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::{MINUTE, fill, with_clock};

#[test]
fn a_repeated_key_exists_twice_and_is_deleted_once() -> Result<()> {
    let db = Keyspace::new();
    db.mset([("a", 1), ("b", 2)])?;
    assert_eq!(db.exists_many(["a", "a", "c"])?, 2);
    assert_eq!(db.del_many(["a", "a", "c"])?, 1);
    assert_eq!((db.kind("a")?, db.kind("b")?), (None, Some(Kind::String)));
    assert!(db.unlink("b")? && !db.del("b")?);
    Ok(())
}

#[test]
fn rename_moves_the_deadline_and_the_pin() -> Result<()> {
    let (db, _) = with_clock()?;
    db.set_ex("from", "moved", MINUTE)?;
    db.pin("from")?;
    db.set_ex("to", "replaced", 2 * MINUTE)?;
    assert!(!db.rename_nx("from", "to")?);
    db.rename("from", "to")?;
    assert_eq!(db.keys("*")?, ["to"]);
    assert_eq!(db.get("to")?.unwrap(), "moved");
    assert_eq!(db.ttl("to")?, Ttl::Expires(MINUTE));
    assert!(db.is_pinned("to")?);
    Ok(())
}

#[test]
fn renaming_a_key_to_itself_only_needs_it_to_exist() -> Result<()> {
    let db = Keyspace::new();
    assert_eq!(db.rename("key", "key"), Err(Error::NoSuchKey));
    db.set("key", 1)?;
    db.rename("key", "key")?;
    assert!(!db.rename_nx("key", "key")? && db.exists("key")?);
    Ok(())
}

#[test]
fn a_copy_has_the_deadline_and_then_changes_alone() -> Result<()> {
    let ((db, _), text) = (with_clock()?, "x".repeat(10_000));
    db.set_ex("original", &text, MINUTE)?;
    assert!(db.copy("original", "copy")?);
    db.append("copy", "!")?;
    assert_eq!(db.get("original")?.unwrap(), text);
    assert_eq!(db.ttl("copy")?, Ttl::Expires(MINUTE));
    assert!(!db.copy("original", "copy")? && !db.copy("absent", "other")?);
    assert!(db.copy_with("original", "copy", CopyOptions::new().replace())?);
    assert_eq!(db.get("copy")?.unwrap(), text);
    Ok(())
}

#[test]
fn a_key_is_copied_to_its_own_name_only_in_another_database() -> Result<()> {
    let db = Keyspace::new();
    let copy_to = |number| db.copy_with("key", "key", CopyOptions::new().to_database(number));
    db.set("key", 1)?;
    assert_eq!(copy_to(0), Err(Error::SameKey));
    assert_eq!(copy_to(16), Err(Error::NoSuchDatabase));
    assert!(copy_to(15)? && db.select(15)?.exists("key")?);
    Ok(())
}

#[test]
fn sixteen_databases_are_written_and_flushed_apart() -> Result<()> {
    let db = Keyspace::new();
    for number in 0..16 {
        db.select(number)?.set("key", number)?;
    }
    db.select(3)?.flushdb()?;
    for number in 0..16 {
        assert_eq!(
            db.select(number)?.get_as("key")?,
            (number != 3).then_some(number)
        );
    }
    for number in [16, 256, usize::MAX] {
        assert_eq!(db.select(number).err(), Some(Error::NoSuchDatabase));
    }
    db.flushall()?;
    assert_eq!((db.stats().keys, db.stats().used_memory), (0, 0));
    Ok(())
}

#[test]
fn large_values_leave_the_count_before_they_are_freed() -> Result<()> {
    let db = Keyspace::new();
    for _ in 0..20 {
        db.set("large", vec![0; 2 << 20])?;
        db.unlink("large")?;
        assert_eq!(db.stats().used_memory, 0);
    }
    fill(&db, 0..40_000)?;
    db.flushdb()?;
    assert_eq!((db.dbsize()?, db.stats().used_memory), (0, 0));
    Ok(())
}

#[test]
fn reads_count_as_hits_and_misses_and_writes_do_not() -> Result<()> {
    let db = Keyspace::new();
    db.set("a", 1)?;
    db.incr("a")?;
    db.del("b")?;
    db.get("a")?;
    db.mget(["a", "b", "a"])?;
    let stats = db.stats();
    assert_eq!((stats.hits, stats.misses, stats.hit_ratio()), (3, 1, 0.75));
    Ok(())
}
