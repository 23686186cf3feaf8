//! The typed methods for sets.

use std::collections::BTreeSet;
use std::time::Duration;

use larder::prelude::*;
use larder::{Error, Result};

fn with_set(members: impl IntoIterator<Item: larder::ToBytes>) -> Keyspace {
    let db = Keyspace::builder().seed(1).build().unwrap();
    db.sadd("set", members).unwrap();
    db
}

fn sorted(members: Vec<Bytes>) -> Vec<i32> {
    let mut numbers: Vec<_> = members.iter().map(|it| it.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
fn combinations_agree_with_the_standard_library() -> Result<()> {
    for (left, right) in [(9, 9), (2000, 30), (30, 2000), (2000, 2000)] {
        let a: BTreeSet<i32> = (0..left).step_by(2).collect();
        let b: BTreeSet<i32> = (0..right).step_by(3).collect();
        let db = with_set(&a);
        db.sadd("b", &b)?;
        let keys = ["set", "b", "b", "b"];
        assert!(sorted(db.sunion(keys)?).into_iter().eq(&a | &b));
        assert!(sorted(db.sinter(keys)?).into_iter().eq(&a & &b));
        assert!(sorted(db.sdiff(keys)?).into_iter().eq(&a - &b));
        assert!(db.sdiff(["set", "b", "set"])?.is_empty());
        assert_eq!(db.sintercard(keys)?, (&a & &b).len());
    }
    Ok(())
}

#[test]
fn combining_no_sets_gives_nothing() -> Result<()> {
    let (db, none) = (with_set([1]), [""; 0]);
    assert!(
        db.sunion(none)?.is_empty() && db.sinter(none)?.is_empty() && db.sdiff(none)?.is_empty()
    );
    assert_eq!(db.sinterstore("set", none)?, 0);
    assert!(!db.exists("set")?);
    Ok(())
}

#[test]
fn a_store_replaces_any_value_and_its_deadline() -> Result<()> {
    let db = with_set([1, 2]);
    db.set_ex("text", "x", Duration::from_secs(3600))?;
    assert_eq!(
        db.sinterstore("set", ["missing", "text"]),
        Err(Error::WrongType)
    );
    assert_eq!(db.sunionstore("text", ["set"])?, 2);
    assert_eq!(db.ttl("text")?, Ttl::Persistent);
    Ok(())
}

#[test]
fn a_stored_set_has_the_order_that_redis_gives_it() -> Result<()> {
    let db = with_set(["x", "3", "1", "y", "2"]);
    db.sadd("x", ["x"])?;
    db.sdiffstore("rest", ["set", "x"])?;
    assert_eq!(db.smembers("rest")?, ["1", "3", "y", "2"]);
    db.srem("set", ["x"])?;
    db.sinterstore("same", ["set"])?;
    assert_eq!(db.smembers("same")?, ["3", "1", "y", "2"]);
    db.srem("set", ["y"])?;
    db.sinterstore("integers", ["set"])?;
    assert_eq!(db.smembers("integers")?, ["1", "2", "3"]);
    Ok(())
}

#[test]
fn popping_gives_each_member_once() -> Result<()> {
    let db = with_set(0..1000);
    let mut popped = db.spop_many("set", 10)?;
    popped.extend(db.spop("set")?);
    popped.extend(db.spop_many("set", usize::MAX)?);
    assert!(sorted(popped).into_iter().eq(0..1000));
    assert!(!db.exists("set")?);
    Ok(())
}

#[test]
fn repeating_picks_are_limited_in_number_and_size() -> Result<()> {
    let db = with_set([vec![0; 1 << 20]]);
    for count in [513, usize::MAX] {
        let picks = Picks::Repeating(count);
        assert_eq!(
            db.srandmember_many("set", picks),
            Err(Error::TooManyRepeats)
        );
        assert!(db.srandmember_many("missing", picks)?.is_empty());
    }
    assert_eq!(
        db.srandmember_many("set", Picks::Distinct(usize::MAX))?
            .len(),
        1
    );
    let reply = db
        .connect()
        .execute(["SRANDMEMBER", "set", "-9223372036854775807"]);
    assert!(
        reply
            .as_error()
            .is_some_and(|line| line.starts_with(b"ERR repeats"))
    );
    Ok(())
}

#[test]
fn a_scan_gives_each_lasting_member_once_while_the_set_grows() -> Result<()> {
    let db = with_set(0..2000);
    let mut seen = Vec::new();
    for member in db.sscan("set").matching("[0-9]*") {
        seen.push(member?);
        db.sadd(
            "set",
            (0..3).map(|copy| format!("new {} {copy}", seen.len())),
        )?;
    }
    assert!(sorted(seen).into_iter().eq(0..2000));
    Ok(())
}

#[test]
fn a_scan_ends_after_an_error() -> Result<()> {
    let db = Keyspace::new();
    db.set("text", "x")?;
    assert!(db.sscan("text").eq([Err(Error::WrongType)]));
    assert_eq!(db.sscan("missing").count(), 0);
    Ok(())
}

#[test]
fn a_refused_move_or_store_loses_nothing() -> Result<()> {
    let db = with_set(["a", "b"]);
    db.set("text", "x")?;
    db.set_eviction(Eviction::NoEviction)?;
    db.set_max_keys(Some(2))?;
    assert_eq!(db.smove("set", "text", "a"), Err(Error::WrongType));
    assert_eq!(db.smove("set", "third", "a"), Err(Error::OutOfMemory));
    assert_eq!(db.sunionstore("third", ["set"]), Err(Error::OutOfMemory));
    assert_eq!(db.smembers("set")?, ["a", "b"]);
    Ok(())
}

#[test]
fn a_failed_transaction_restores_members_and_their_order() -> Result<()> {
    for len in [5, 2000] {
        let db = with_set(0..len);
        let before = db.smembers("set")?;
        let outcome = db.atomically(["set", "other"], |tx| {
            tx.sadd("set", [1_i64; 600])?;
            tx.smove("set", "other", 2)?;
            tx.spop_many("set", 2)?;
            assert_eq!(tx.sscan("set").count(), len - 3);
            tx.sinterstore("set", ["set", "other"])?;
            tx.incr("other")
        });
        assert_eq!(outcome, Err(Error::WrongType));
        assert_eq!(db.smembers("set")?, before);
        assert!(!db.exists("other")?);
    }
    Ok(())
}

#[test]
fn a_growing_set_evicts_other_keys() -> Result<()> {
    let db = Keyspace::cache(1 << 20);
    for key in 0..800 {
        db.set(key, [0; 1000])?;
    }
    for member in 0..4000 {
        db.sadd("set", [format!("{member:100}")])?;
    }
    assert_eq!(db.scard("set")?, 4000);
    assert!(db.dbsize()? < 700 && db.stats().used_memory <= 1 << 20);
    Ok(())
}

#[test]
fn a_full_keyspace_refuses_a_whole_addition() -> Result<()> {
    let db = Keyspace::builder()
        .max_memory(256 << 10)
        .eviction(Eviction::NoEviction)
        .build()?;
    db.set("ballast", [0; 50_000])?;
    let add_pair = |n| db.sadd("set", [format!("a{n:100}"), format!("b{n:100}")]);
    let pairs = (0..5000).take_while(|&n| add_pair(n).is_ok()).count();
    assert_eq!(add_pair(pairs), Err(Error::OutOfMemory));
    assert_eq!(db.spop_many("set", usize::MAX)?.len(), 2 * pairs);
    Ok(())
}
