//! Deadlines, clocks and the sweeper.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use larder::eviction::{Removal, RemovalCause};
use larder::prelude::*;
use larder::{Clock, Error, Result};

use crate::fixtures::{MILLISECOND, MINUTE, PATIENCE, SilentClock, with_clock, with_removals};

/// A clock that does not report its moves, so the sweeper has to look.
struct PolledClock<F>(F);

impl<F: Fn() -> SystemTime + Send + Sync + 'static> Clock for PolledClock<F> {
    fn now(&self) -> SystemTime {
        self.0()
    }
}

#[test]
fn a_key_lives_through_its_deadline_and_no_longer() -> Result<()> {
    let (db, clock) = with_clock()?;
    db.set_ex("key", 1, MINUTE)?;
    assert_eq!(db.expire_time("key")?, Ttl::Expires(clock.now() + MINUTE));
    clock.advance(MINUTE);
    assert_eq!(db.ttl("key")?, Ttl::Expires(Duration::ZERO));
    clock.advance(MILLISECOND);
    assert_eq!(db.ttl("key")?, Ttl::Missing);
    Ok(())
}

#[test]
fn no_call_sees_an_expired_key_that_is_not_freed_yet() -> Result<()> {
    let finds_nothing: [fn(&Keyspace) -> Result<bool>; 12] = [
        |db| Ok(db.get("key")?.is_none()),
        |db| Ok(db.mget(["key"])? == [None]),
        |db| Ok(!db.exists("key")?),
        |db| Ok(!db.del("key")?),
        |db| Ok(!db.persist("key")?),
        |db| Ok(!db.pin("key")?),
        |db| Ok(!db.copy("key", "other")?),
        |db| Ok(db.rename("key", "other") == Err(Error::NoSuchKey)),
        |db| Ok(db.incr("key")? == 1 && db.ttl("key")? == Ttl::Persistent),
        |db| db.set_nx("key", 1),
        |db| Ok(db.keys("*")?.is_empty()),
        |db| Ok(db.scan().next().is_none()),
    ];
    for (number, call) in finds_nothing.iter().enumerate() {
        let clock = ManualClock::new();
        let db = Keyspace::builder()
            .clock(SilentClock(clock.clone()))
            .build()?;
        db.set_ex("key", 41, MINUTE)?;
        clock.advance(2 * MINUTE);
        assert_eq!(db.dbsize()?, 1);
        assert!(call(&db)?, "call {number}");
    }
    Ok(())
}

#[test]
fn each_condition_compares_with_the_old_deadline() -> Result<()> {
    let (db, _) = with_clock()?;
    // Whether it holds for a key with no deadline, a sooner one, the same one and a later one.
    for (condition, expected) in [
        (ExpireIf::Always, [true, true, true, true]),
        (ExpireIf::Persistent, [true, false, false, false]),
        (ExpireIf::Expiring, [false, true, true, true]),
        (ExpireIf::Later, [false, true, false, false]),
        (ExpireIf::Sooner, [true, false, false, true]),
        (ExpireIf::ExpiringAndSooner, [false, false, false, true]),
    ] {
        let holds = [
            Expiry::Never,
            MINUTE.into(),
            (2 * MINUTE).into(),
            (3 * MINUTE).into(),
        ]
        .map(|old| {
            db.set_with("key", 1, SetOptions::new().expiry(old))
                .unwrap();
            db.expire_if("key", 2 * MINUTE, condition).unwrap()
        });
        assert_eq!(holds, expected, "{condition:?}");
    }
    Ok(())
}

#[test]
fn a_deadline_that_has_passed_deletes() -> Result<()> {
    let (db, _) = with_clock()?;
    db.mset([("a", 1), ("b", 2), ("c", 3)])?;
    assert!(db.expire("a", Duration::ZERO)?);
    assert!(db.expire_at("b", UNIX_EPOCH - MINUTE)?);
    db.set_with("c", 4, SetOptions::new().expiry(UNIX_EPOCH))?;
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}

#[test]
fn a_time_to_live_is_rounded_up_and_cannot_be_zero() -> Result<()> {
    let (db, _) = with_clock()?;
    db.set_ex("key", 1, Duration::from_nanos(1))?;
    assert_eq!(
        db.set_ex("key", 2, Duration::ZERO),
        Err(Error::InvalidExpiry)
    );
    assert_eq!(db.ttl("key")?, Ttl::Expires(MILLISECOND));
    Ok(())
}

#[test]
fn an_overflowing_duration_is_an_error_and_changes_nothing() -> Result<()> {
    let (db, _) = with_clock()?;
    db.set("key", 1)?;
    for ttl in [Duration::MAX, Duration::from_millis(i64::MAX as u64)] {
        assert_eq!(db.set_ex("key", 2, ttl), Err(Error::InvalidExpiry));
        assert_eq!(db.expire("key", ttl), Err(Error::InvalidExpiry));
        assert_eq!(db.getex("key", ttl), Err(Error::InvalidExpiry));
    }
    assert_eq!(
        (db.get_as("key")?, db.ttl("key")?),
        (Some(1), Ttl::Persistent)
    );
    Ok(())
}

#[test]
fn a_manual_clock_starts_at_the_real_time() {
    let before = SystemTime::now() - MILLISECOND;
    assert!((before..=SystemTime::now() + MINUTE).contains(&ManualClock::new().now()));
}

#[test]
fn a_manual_clock_stops_at_the_end_of_time() -> Result<()> {
    let (db, clock) = with_clock()?;
    db.set_ex("key", 1, MINUTE)?;
    clock.advance(Duration::MAX);
    let end = clock.now();
    clock.advance(Duration::MAX);
    assert_eq!((clock.now(), db.dbsize()?), (end, 0));
    Ok(())
}

#[test]
fn moving_a_manual_clock_frees_due_keys_in_every_keyspace_and_database() -> Result<()> {
    let (first, clock) = with_clock()?;
    let second = Keyspace::builder()
        .clock(clock.clone())
        .build()?
        .select(9)?;
    for db in [&first, &second] {
        (0..10_000).try_for_each(|id| db.set_ex(id, "value", (1 + id % 2) * MINUTE))?;
    }
    for left in [5000, 0] {
        clock.advance(MINUTE + MILLISECOND);
        assert_eq!([first.dbsize()?, second.dbsize()?], [left; 2]);
    }
    assert_eq!(
        (first.stats().expired, first.stats().used_memory),
        (10_000, 0)
    );
    Ok(())
}

#[test]
fn the_sweeper_frees_keys_that_nobody_reads() -> Result<()> {
    let (db, removals) = with_removals(Keyspace::builder())?;
    db.set_ex("later", "value", 60 * MINUTE)?;
    (0..2000).try_for_each(|id| db.set_ex(id, "value", MILLISECOND))?;
    for _ in 0..2000 {
        assert_eq!(
            removals.recv_timeout(PATIENCE).unwrap().cause(),
            RemovalCause::Expired
        );
    }
    assert_eq!((db.dbsize()?, db.stats().expired), (1, 2000));
    Ok(())
}

#[test]
fn time_stands_still_in_a_transaction_and_catches_up_afterwards() -> Result<()> {
    let clock = ManualClock::new();
    let (db, removals) = with_removals(Keyspace::builder().clock(clock.clone()))?;
    db.set_ex("key", 1, MINUTE)?;
    db.atomically(["key"], |tx| {
        let before = tx.ttl("key")?;
        clock.advance(2 * MINUTE);
        assert_eq!(tx.ttl("key")?, before);
        Ok(())
    })?;
    assert_eq!(removals.recv_timeout(PATIENCE).unwrap().key(), b"key");
    Ok(())
}

#[test]
fn keys_without_a_deadline_never_read_the_clock() -> Result<()> {
    let db = Keyspace::builder()
        .clock(PolledClock(|| panic!("the clock was read")))
        .build()?;
    db.set("key", 1)?;
    db.incr("key")?;
    db.rename("key", "other")?;
    assert_eq!(db.get_as("other")?, Some(2));
    Ok(())
}

#[test]
fn a_clock_that_uses_the_keyspace_gets_an_error() -> Result<()> {
    static DB: OnceLock<Keyspace> = OnceLock::new();
    static SEEN: OnceLock<Result<bool>> = OnceLock::new();
    let clock = PolledClock(|| {
        SEEN.get_or_init(|| DB.wait().exists("key"));
        UNIX_EPOCH
    });
    DB.get_or_init(|| Keyspace::builder().clock(clock).build().unwrap())
        .set_ex("key", 1, MINUTE)?;
    assert_eq!(SEEN.get(), Some(&Err(Error::Reentrant)));
    Ok(())
}

#[test]
fn the_listener_hears_of_what_was_deleted_before_the_clock_panicked() -> Result<()> {
    let broken = Arc::new(AtomicBool::new(false));
    let is_broken = broken.clone();
    let clock = PolledClock(move || {
        assert!(!is_broken.load(Relaxed), "the clock is broken");
        UNIX_EPOCH
    });
    let (db, removals) = with_removals(Keyspace::builder().clock(clock))?;
    db.set("lasting", 1)?;
    db.set_ex("timed", 2, MINUTE)?;
    broken.store(true, Relaxed);
    assert!(catch_unwind(AssertUnwindSafe(|| db.del_many(["lasting", "timed"]))).is_err());
    broken.store(false, Relaxed);
    assert_eq!(removals.try_recv().unwrap().key(), b"lasting");
    assert!(db.del("timed")?);
    assert_eq!((db.stats().keys, db.stats().used_memory), (0, 0));
    Ok(())
}

/// Many keys that last an hour, and a clock that no sweeper follows.
fn crowded(policy: Eviction) -> Result<(Keyspace, ManualClock)> {
    let clock = ManualClock::new();
    let builder = Keyspace::builder().clock(SilentClock(clock.clone()));
    let db = builder.max_memory(2 << 20).eviction(policy).build()?;
    (0..10_000).try_for_each(|id| db.set_ex(id, "value", 60 * MINUTE))?;
    Ok((db, clock))
}

#[test]
fn what_has_expired_goes_before_any_key_is_evicted_or_refused() -> Result<()> {
    for &policy in Eviction::ALL {
        let (db, clock) = crowded(policy)?;
        for id in 0..200 {
            db.set_ex(format!("brief:{id}"), vec![0; 50_000], 10 * MILLISECOND)?;
            clock.advance(MILLISECOND);
        }
        let stats = db.stats();
        assert_eq!((stats.evicted, stats.expired > 100), (0, true), "{policy}");
    }
    Ok(())
}

#[test]
fn one_expired_key_makes_room_for_a_write_of_any_kind() -> Result<()> {
    let writes: [fn(&Keyspace, &[u8]) -> _; 3] = [
        |db, value| db.rpush("new", [value]).map(drop),
        |db, value| db.mset([("new", value), ("other", b"")]),
        |db, value| db.atomically(["new"], |tx| tx.set("new", value)),
    ];
    let value = vec![0; 1 << 20];
    for write in writes {
        let (db, clock) = crowded(Eviction::NoEviction)?;
        db.set_ex("old", &value, MINUTE)?;
        assert_eq!(write(&db, &value), Err(Error::OutOfMemory));
        clock.advance(2 * MINUTE);
        write(&db, &value)?;
    }
    Ok(())
}

#[test]
fn a_flush_reports_keys_past_their_deadline_as_expired() -> Result<()> {
    let clock = ManualClock::new();
    let (db, removals) = with_removals(Keyspace::builder().clock(SilentClock(clock.clone())))?;
    db.set_ex("past", 1, MINUTE)?;
    db.set_ex("present", 1, 3 * MINUTE)?;
    clock.advance(2 * MINUTE);
    db.flushall()?;
    let mut heard = Vec::from_iter(removals.try_iter().map(|it| (it.key().len(), it.cause())));
    heard.sort_by_key(|&(len, _)| len);
    assert_eq!(
        heard,
        [(4, RemovalCause::Expired), (7, RemovalCause::Flushed)]
    );
    Ok(())
}

/// A hash of 5,000 fields that are due and not freed yet, and these others.
fn overdue_hash(lasting: &[&str]) -> Result<(Keyspace, Receiver<Removal>)> {
    let clock = ManualClock::new();
    let (db, removals) = with_removals(Keyspace::builder().clock(SilentClock(clock.clone())))?;
    db.hset("hash", (0..5000).map(|field| (field, 1)))?;
    (lasting.iter()).try_for_each(|field| db.hset("hash", [(field, 2)]).map(drop))?;
    db.hexpire("hash", 0..5000, MINUTE)?;
    clock.advance(2 * MINUTE);
    Ok((db, removals))
}

#[test]
fn one_call_frees_few_of_many_due_fields_and_sees_none() -> Result<()> {
    // Fields with one deadline go in the order of their names, so 999 is among the last.
    let sees_none: [fn(&Keyspace) -> Result<bool>; 11] = [
        |db| Ok(db.hget("hash", 999)?.is_none()),
        |db| Ok(db.hmget("hash", [999])? == [None]),
        |db| Ok(db.hlen("hash")? == 2),
        |db| Ok(db.hgetall("hash")?.len() == 2),
        |db| Ok(db.httl("hash", [999])? == [Ttl::Missing]),
        |db| {
            Ok(db
                .hrandfield("hash")?
                .is_some_and(|it| it == "a" || it == "b"))
        },
        |db| Ok(db.hset("hash", [(999, 3)])? == 1),
        |db| Ok(db.hincrby("hash", 999, 5)? == 5),
        |db| Ok(db.hpersist("hash", [999])? == [Ttl::Missing]),
        |db| Ok(db.hdel("hash", [999])? == 0),
        |db| db.exists("hash"),
    ];
    for (case, sees_none) in sees_none.into_iter().enumerate() {
        let (db, _) = overdue_hash(&["a", "b"])?;
        let before = db.stats().used_memory;
        assert!(sees_none(&db)?, "{case}");
        assert!(db.stats().used_memory > before / 2, "{case}");
    }
    Ok(())
}

#[test]
fn a_hash_goes_with_its_last_field_however_many_are_due() -> Result<()> {
    for lasting in [&[][..], &["last"]] {
        let (db, removals) = overdue_hash(lasting)?;
        assert_eq!(db.hdel("hash", ["last"])?, lasting.len());
        assert!(!db.exists("hash")?);
        assert_eq!((db.dbsize()?, removals.try_iter().count()), (0, 1));
    }
    Ok(())
}
