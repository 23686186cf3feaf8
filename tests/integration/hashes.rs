//! The typed methods for hashes, and the expiry of fields.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::{Duration, UNIX_EPOCH};

use larder::eviction::RemovalCause;
use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::{SilentClock, with_clock};

const SECOND: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(1);
/// A packed hash and a table.
const SIZES: [usize; 2] = [4, 700];

fn without_sweeping() -> Result<(Keyspace, ManualClock)> {
    let clock = ManualClock::new();
    Ok((
        Keyspace::builder()
            .clock(SilentClock(clock.clone()))
            .build()?,
        clock,
    ))
}

fn numbered(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).map(|number| (number, number))
}

#[test]
fn the_key_lasts_from_the_first_field_to_the_last() -> Result<()> {
    let db = Keyspace::new();
    assert_eq!(db.hset("h", numbered(0))?, 0);
    assert!(!db.hset_with("h", [("a", 1)], HsetOptions::new().if_present())?);
    assert!(!db.exists("h")?);
    assert_eq!(db.hset("h", [("b", 1), ("a", 2), ("b", 3)])?, 2);
    assert_eq!(db.hkeys("h")?, ["b", "a"]);
    assert_eq!(db.hvals("h")?, ["3", "2"]);
    assert_eq!(db.hgetdel("h", ["a", "a"])?, [Some("2".into()), None]);
    assert_eq!(db.hdel("h", ["b", "c"])?, 1);
    assert!(!db.exists("h")?);
    Ok(())
}

#[test]
fn a_condition_is_about_all_of_the_fields() -> Result<()> {
    let db = Keyspace::new();
    db.hset("h", [("a", 1)])?;
    for options in [
        HsetOptions::new().if_absent(),
        HsetOptions::new().if_present(),
    ] {
        assert!(!db.hset_with("h", [("a", 2), ("b", 2)], options)?);
    }
    assert_eq!(db.hgetall("h")?, [("a".into(), "1".into())]);
    Ok(())
}

#[test]
fn a_lookup_serves_a_field_up_to_its_deadline_and_no_longer() -> Result<()> {
    for size in SIZES {
        let (db, clock) = without_sweeping()?;
        db.hset("h", numbered(size))?;
        db.hexpire("h", [0], SECOND)?;
        db.hexpire("h", [1], 2 * SECOND)?;
        clock.advance(SECOND);
        assert_eq!(db.httl("h", [0])?, [Ttl::Expires(Duration::ZERO)]);
        clock.advance(TICK);
        assert_eq!((db.hget("h", 0)?, db.hlen("h")?), (None, size - 1));
        clock.advance(SECOND);
        assert_eq!(db.hincrby("h", 1, 5)?, 5);
        assert_eq!(db.httl("h", [0, 1])?, [Ttl::Missing, Ttl::Persistent]);
    }
    Ok(())
}

#[test]
fn a_hash_whose_fields_are_all_due_is_not_listed() -> Result<()> {
    for size in SIZES {
        let (db, clock) = without_sweeping()?;
        for key in ["all", "most"] {
            db.hset_ex(key, numbered(size), SECOND)?;
        }
        db.hpersist("most", [1])?;
        clock.advance(2 * SECOND);
        assert_eq!(db.dbsize()?, 2);
        assert_eq!(db.keys("*")?, ["most"]);
        assert_eq!(db.scan().collect::<Result<Vec<_>>>()?, ["most"]);
        assert_eq!(db.get("all"), Ok(None));
    }
    Ok(())
}

#[test]
fn moving_a_manual_clock_frees_fields_and_then_the_key() -> Result<()> {
    for size in SIZES {
        let (db, clock) = with_clock()?;
        db.hset_ex("h", numbered(size), SECOND)?;
        db.hexpire("h", [0], 3 * SECOND)?;
        let full = db.stats().used_memory;
        clock.advance(2 * SECOND);
        assert!(db.stats().used_memory < full);
        assert_eq!(db.stats().keys, 1);
        clock.advance(2 * SECOND);
        assert_eq!(db.stats().keys, 0);
    }
    Ok(())
}

#[test]
fn the_sweeper_removes_a_hash_that_nobody_reads() -> Result<()> {
    let (sender, removals) = mpsc::channel();
    let db = Keyspace::builder()
        .on_removal(move |_, removal| _ = sender.send(removal.cause()))
        .build()?;
    db.hset_ex("h", numbered(3), TICK)?;
    assert_eq!(
        removals.recv_timeout(60 * SECOND),
        Ok(RemovalCause::Expired)
    );
    Ok(())
}

#[test]
fn only_a_plain_write_clears_a_deadline() -> Result<()> {
    let (db, _clock) = with_clock()?;
    db.hset_ex("h", numbered(5), SECOND)?;
    db.hincrby("h", 0, 1)?;
    db.hincrbyfloat("h", 1, 0.5)?;
    db.hset_with("h", [(2, "new")], HsetOptions::new().expiry(Expiry::Keep))?;
    db.hgetex("h", [3], Expiry::Keep)?;
    db.hset("h", [(4, 4)])?;
    assert_eq!(db.httl("h", 0..4)?, [Ttl::Expires(SECOND); 4]);
    assert_eq!(db.httl("h", [4])?, [Ttl::Persistent]);
    Ok(())
}

#[test]
fn deadlines_follow_a_hash_that_is_copied_or_renamed() -> Result<()> {
    let (db, clock) = with_clock()?;
    db.hset_ex("h", numbered(2), SECOND)?;
    db.copy("h", "copy")?;
    db.rename("h", "renamed")?;
    db.hpersist("copy", [1])?;
    clock.advance(2 * SECOND);
    assert_eq!(db.dbsize()?, 1);
    assert_eq!(db.hkeys("copy")?, ["1"]);
    Ok(())
}

#[test]
fn a_failed_transaction_restores_fields_and_deadlines() -> Result<()> {
    for size in SIZES {
        let (db, clock) = without_sweeping()?;
        db.hset("h", numbered(size))?;
        db.hexpire("h", [0], SECOND)?;
        db.hexpire("h", [1], 3 * SECOND)?;
        clock.advance(2 * SECOND);
        let outcome = db.atomically(["h"], |tx| {
            tx.hpersist("h", [1])?;
            tx.hdel("h", [2])?;
            tx.hset_ex("h", [(3, "word")], SECOND)?;
            tx.hincrby("h", 3, 1)
        });
        assert_eq!(outcome, Err(Error::NotAnInteger));
        let expected = [
            Ttl::Missing,
            Ttl::Expires(SECOND),
            Ttl::Persistent,
            Ttl::Persistent,
        ];
        assert_eq!(db.httl("h", 0..4)?, expected);
        assert_eq!(db.hget_as("h", 3)?, Some(3));
    }
    Ok(())
}

#[test]
fn a_scan_gives_each_field_once_while_the_hash_grows() -> Result<()> {
    let db = Keyspace::new();
    db.hset("h", numbered(1000))?;
    let mut seen = BTreeSet::new();
    for pair in db.hscan("h").matching("[0-9]*") {
        let (field, value) = pair?;
        assert_eq!(field, value);
        db.hset("h", [(format!("new{}", seen.len()), 0)])?;
        assert!(seen.insert(field));
    }
    assert_eq!((seen.len(), db.hscan_fields("h").count()), (1000, 2000));
    Ok(())
}

#[test]
fn a_growing_hash_evicts_other_keys() -> Result<()> {
    let limit = 256 << 10;
    let db = Keyspace::builder()
        .max_memory(limit)
        .eviction(Eviction::AllKeysLru)
        .build()?;
    (0..100).try_for_each(|key| db.set(key, [0; 1000]))?;
    assert_eq!(db.stats().evicted, 0);
    (0..150).try_for_each(|field| db.hset("h", [(field, [0; 1000])]).map(drop))?;
    assert!(db.stats().evicted > 0 && db.stats().used_memory <= limit);
    assert_eq!(db.hlen("h")?, 150);
    Ok(())
}

#[test]
fn a_full_keyspace_refuses_growth_and_loses_nothing() -> Result<()> {
    let db = Keyspace::builder()
        .max_memory(128 << 10)
        .eviction(Eviction::NoEviction)
        .build()?;
    let write = |field| db.hset("h", [(field, [0; 1000])]);
    let written = (0..1000).take_while(|&field| write(field).is_ok()).count();
    let refusal = db.hset("h", [(0, [1; 2000]), (-1, [1; 2000])]);
    assert!(matches!(
        refusal,
        Err(Error::OutOfMemory | Error::ExceedsLimit { .. })
    ));
    assert_eq!((db.hlen("h")?, db.hstrlen("h", 0)?), (written, 1000));
    assert_eq!(db.hdel("h", 0..20)?, 20);
    assert_eq!(write(0), Ok(1));
    Ok(())
}

#[test]
fn bad_input_is_an_error_and_changes_nothing() -> Result<()> {
    let db = Keyspace::new();
    db.set("string", 1)?;
    db.hset("h", [("word", "x"), ("max", "9223372036854775807")])?;
    let before = db.hgetall("h")?;
    let too_late = UNIX_EPOCH + Duration::from_millis(1 << 46);
    let errors = [
        (db.hset("string", [(1, 1)]).err(), Error::WrongType),
        (db.httl("string", [1]).err(), Error::WrongType),
        (db.hincrby("h", "word", 1).err(), Error::NotAnInteger),
        (db.hincrby("h", "max", 1).err(), Error::Overflow),
        (db.hincrbyfloat("h", "word", 1.0).err(), Error::NotAFloat),
        (db.hincrbyfloat("new", 1, f64::NAN).err(), Error::NotAFloat),
        (
            db.hincrbyfloat("new", 1, f64::INFINITY).err(),
            Error::NotFinite,
        ),
        (
            db.hset_ex("new", [(1, 1)], Duration::ZERO).err(),
            Error::InvalidExpiry,
        ),
        (
            db.hexpire("h", ["max"], Duration::MAX).err(),
            Error::InvalidExpiry,
        ),
        (
            db.hgetex("h", ["max"], too_late).err(),
            Error::InvalidExpiry,
        ),
        (
            db.hrandfield_many("h", Picks::Repeating(usize::MAX)).err(),
            Error::TooManyRepeats,
        ),
    ];
    for (error, expected) in errors {
        assert_eq!(error, Some(expected));
    }
    assert_eq!((db.hgetall("h")?, db.dbsize()?), (before, 2));
    Ok(())
}

#[test]
fn repeating_a_large_field_cannot_exhaust_memory() -> Result<()> {
    let db = Keyspace::new();
    db.hset("h", [("large", vec![0; 1 << 20])])?;
    assert_eq!(db.hmget("h", ["large"; 1000]), Err(Error::TooManyRepeats));
    assert_eq!(
        db.hgetex("h", ["large"; 1000], SECOND),
        Err(Error::TooManyRepeats)
    );
    assert_eq!(db.hmget("h", ["other"; 1000])?.len(), 1000);
    assert_eq!(db.httl("h", ["large"])?, [Ttl::Persistent]);
    Ok(())
}
