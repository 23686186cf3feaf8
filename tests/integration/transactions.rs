//! `atomically`: rollback, declared keys and re-entry.

use std::panic::{AssertUnwindSafe, catch_unwind};

use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::{MINUTE, seeded, with_clock, with_removals};

const KEYS: [&str; 4] = ["counter", "log", "timed", "new"];

fn stocked() -> Result<Keyspace> {
    let (db, _) = with_clock()?;
    db.set("counter", 1)?;
    db.set("log", "x".repeat(10_000))?;
    db.set_ex("timed", "value", MINUTE)?;
    db.pin("timed")?;
    Ok(db)
}

fn change_everything(tx: &Transaction) -> Result<()> {
    tx.incr("counter")?;
    tx.expire("counter", MINUTE)?;
    tx.append("log", "more")?;
    tx.rename("timed", "new")?;
    tx.mset([("timed", 1), ("counter", 7)])?;
    tx.select(1)?.set("log", 1)
}

fn contents(db: &Keyspace) -> Result<Vec<(Option<Bytes>, Ttl, bool)>> {
    KEYS.iter()
        .map(|key| Ok((db.get(key)?, db.ttl(key)?, db.is_pinned(key)?)))
        .collect()
}

fn assert_untouched(db: &Keyspace) -> Result<()> {
    assert_eq!(contents(db)?, contents(&stocked()?)?);
    assert_eq!(db.stats().keys, 3);
    db.del_many(KEYS)?;
    assert_eq!(db.stats().used_memory, 0);
    Ok(())
}

#[test]
fn a_transaction_reads_its_own_writes_and_commits_them() -> Result<()> {
    let db = stocked()?;
    let seen = db.atomically(KEYS, |tx| change_everything(tx).and(tx.get_as("counter")))?;
    assert_eq!((seen, db.get_as("counter")?), (Some(7), Some(7)));
    assert_eq!(db.stats().keys, 5);
    Ok(())
}

#[test]
fn an_error_undoes_values_deadlines_and_pins() -> Result<()> {
    let db = stocked()?;
    let result = db.atomically(KEYS, |tx| change_everything(tx).and(tx.incr("log")));
    assert_eq!(result, Err(Error::NotAnInteger));
    assert_untouched(&db)
}

#[test]
fn a_panic_undoes_everything_and_reaches_the_caller() -> Result<()> {
    let db = stocked()?;
    let panic = catch_unwind(AssertUnwindSafe(|| {
        db.atomically::<()>(KEYS, |tx| change_everything(tx).map(|()| panic!("halfway")))
    }));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"halfway"));
    assert_untouched(&db)
}

#[test]
fn an_error_that_the_body_handles_undoes_only_that_call() -> Result<()> {
    let db = seeded(Eviction::NoEviction).max_keys(2).build()?;
    db.atomically(["a", "b", "c"], |tx| {
        tx.set("a", 1)?;
        assert_eq!(
            tx.mset([("a", 2), ("b", 2), ("c", 2)]),
            Err(Error::OutOfMemory)
        );
        tx.set("c", 3)
    })?;
    assert_eq!(
        db.mget(["a", "b", "c"])?,
        [Some("1".into()), None, Some("3".into())]
    );
    Ok(())
}

#[test]
fn the_listener_hears_nothing_of_a_transaction_that_was_undone() -> Result<()> {
    let (db, removals) = with_removals(seeded(Eviction::AllKeysLru).max_keys(2))?;
    db.mset([("a", 1), ("b", 2)])?;
    let result = db.atomically(["a", "c"], |tx| {
        tx.mset([("a", "text"), ("c", "text")])?;
        tx.incr("a")
    });
    assert!(result.is_err() && removals.try_recv().is_err());
    Ok(())
}

#[test]
fn an_undeclared_key_is_an_error_even_in_a_locked_shard() -> Result<()> {
    Keyspace::new().atomically(["declared"], |tx| {
        for id in 0..2000 {
            assert_eq!(
                tx.set(id, 1),
                Err(Error::UndeclaredKey(id.to_string().into()))
            );
        }
        assert!(matches!(
            tx.copy("declared", "other"),
            Err(Error::UndeclaredKey(_))
        ));
        Ok(())
    })
}

fn assert_refuses_entry(db: &Keyspace) {
    let errors = [
        db.get("key").err(),
        db.set("other", 1).err(),
        db.dbsize().err(),
        db.flushall().err(),
        db.set_max_keys(Some(1)).err(),
        db.atomically(["other"], |_| Ok(())).err(),
    ];
    assert_eq!(errors, [const { Some(Error::Reentrant) }; 6]);
}

#[test]
fn using_the_keyspace_under_its_own_locks_is_an_error() -> Result<()> {
    let db = Keyspace::new();
    db.set("key", 1)?;
    assert_eq!(db.get_with("key", |_| db.incr("key"))?, Some(Ok(2)));
    db.atomically(["key"], |tx| {
        assert_refuses_entry(&db.select(1)?);
        assert_eq!(tx.get_with("key", |_| tx.del("key"))?, Some(Ok(true)));
        Keyspace::new().set("another keyspace", "is free")
    })
}

#[test]
fn a_panic_in_a_borrowed_read_leaves_the_key_usable() -> Result<()> {
    let db = Keyspace::new();
    db.set("key", 1)?;
    assert!(catch_unwind(AssertUnwindSafe(|| db.get_with("key", |text| text[9]))).is_err());
    assert_eq!(db.incr("key")?, 2);
    Ok(())
}
