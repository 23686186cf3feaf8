//! Scanning, picking, moving and sorting keys, and what `OBJECT` tells of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use larder::prelude::*;
use larder::{Clock, ClockObserver, Error, Result};

use crate::fixtures::MINUTE;

/// Moves without telling the keyspace, as the system's clock does. With `claims_to_tell`, nothing
/// looks at it in the background either.
#[derive(Clone, Default)]
struct SilentClock {
    millis: Arc<AtomicU64>,
    claims_to_tell: bool,
}

impl SilentClock {
    fn advance(&self, millis: u64) {
        self.millis.fetch_add(millis, Relaxed);
    }
}

impl Clock for SilentClock {
    fn now(&self) -> SystemTime {
        UNIX_EPOCH + MINUTE + Duration::from_millis(self.millis.load(Relaxed))
    }

    fn observe(&self, _: ClockObserver) -> bool {
        self.claims_to_tell
    }
}

fn run(db: &Keyspace, command: &str) -> Reply {
    db.connect().execute(command.split(' '))
}

fn scan(db: &Keyspace, cursor: u64) -> (u64, Vec<String>) {
    let reply = run(db, &format!("SCAN {cursor}"));
    let page = reply.as_array().unwrap();
    let text = |reply: &Reply| reply.as_str().unwrap().to_owned();
    let keys = page[1].as_array().unwrap().iter().map(text).collect();
    (text(&page[0]).parse().unwrap(), keys)
}

fn with_keys(count: i64) -> Result<Keyspace> {
    let db = Keyspace::builder().seed(1).build()?;
    db.mset((0..count).map(|key| (key, key)))?;
    Ok(db)
}

#[test]
fn as_many_keys_as_count_come_in_one_step() -> Result<()> {
    let (cursor, keys) = scan(&with_keys(10)?, 0);
    assert_eq!((cursor, keys.len()), (0, 10));
    Ok(())
}

#[test]
fn scan_gives_each_lasting_key_once_while_others_come() -> Result<()> {
    let db = with_keys(1000)?;
    let (mut cursor, mut seen) = (0, BTreeSet::new());
    for step in 0.. {
        let keys;
        (cursor, keys) = scan(&db, cursor);
        assert!(cursor < 1 << 53 && keys.len() <= 20);
        assert!(keys.into_iter().all(|key| seen.insert(key)));
        if cursor == 0 {
            break;
        }
        db.set_ex(format!("new{step}"), 1, MINUTE)?;
    }
    assert!((0..1000).all(|key| seen.contains(&key.to_string())));
    Ok(())
}

#[test]
fn a_cursor_past_the_end_ends_the_scan() -> Result<()> {
    let small = Keyspace::builder().max_keys(5).build()?;
    for db in [with_keys(5)?, small] {
        for cursor in [(1 << 40) - 1, 1 << 40, u64::MAX] {
            assert_eq!(scan(&db, cursor), (0, vec![]));
        }
    }
    Ok(())
}

#[test]
fn random_key_favours_no_key() -> Result<()> {
    let db = with_keys(100)?;
    let mut picks = BTreeMap::<_, u32>::new();
    for _ in 0..4000 {
        *picks.entry(db.random_key()?.unwrap().to_vec()).or_default() += 1;
    }
    let chi_squared: u32 = picks
        .values()
        .map(|count| count.abs_diff(40).pow(2))
        .sum::<u32>()
        / 40;
    assert!(picks.len() == 100 && chi_squared < 150, "{chi_squared}");
    Ok(())
}

#[test]
fn random_key_passes_over_expired_keys() -> Result<()> {
    let clock = SilentClock {
        claims_to_tell: true,
        ..SilentClock::default()
    };
    let db = Keyspace::builder().clock(clock.clone()).build()?;
    (0..1000).try_for_each(|key| db.set_ex(key, 1, MINUTE))?;
    clock.advance(61_000);
    assert_eq!((db.dbsize()?, db.random_key()?), (1000, None));
    db.set("live", 1)?;
    assert_eq!(db.random_key()?, Some("live".into()));
    Ok(())
}

#[test]
fn move_keeps_the_deadline_and_replaces_nothing() -> Result<()> {
    let db = Keyspace::builder().clock(ManualClock::new()).build()?;
    db.set_ex("key", "first", MINUTE)?;
    assert!(db.move_to("key", 1)?);
    assert_eq!(db.select(1)?.ttl("key")?, Ttl::Expires(MINUTE));
    db.set("key", "second")?;
    assert!(!db.move_to("key", 1)?);
    assert_eq!(db.move_to("key", 0), Err(Error::SameKey));
    assert_eq!(db.move_to("key", 16), Err(Error::NoSuchDatabase));
    Ok(())
}

#[test]
fn a_failed_transaction_undoes_a_move_and_a_stored_sort() -> Result<()> {
    let db = Keyspace::new();
    db.rpush("list", [2, 1])?;
    let outcome = db.atomically(["list"], |tx| {
        tx.sort_store("list", "list", SortOptions::new())?;
        assert!(tx.move_to("list", 1)?);
        tx.rename("list", "list")
    });
    assert_eq!(outcome, Err(Error::NoSuchKey));
    assert_eq!(db.lrange("list", ..)?, ["2", "1"]);
    assert_eq!(db.select(1)?.dbsize()?, 0);
    Ok(())
}

#[test]
fn sort_reads_weights_and_results_from_hashes() -> Result<()> {
    let db = Keyspace::new();
    db.sadd("ids", ["a", "b", "c"])?;
    db.hset("item:a", [("price", "3"), ("name", "tea")])?;
    db.hset("item:b", [("price", "1"), ("name", "water")])?;
    let lookups = Lookups::new().by("item:*->price").get("item:*->name");
    let names = db.sort_with("ids", SortOptions::new().descending().limit(1, 5), &lookups)?;
    assert_eq!(names, [Some("water".into()), None]);
    assert_eq!(db.sort("ids", SortOptions::new()), Err(Error::NotAFloat));
    Ok(())
}

#[test]
fn sort_tells_a_destination_from_an_option_of_the_same_spelling() -> Result<()> {
    let db = Keyspace::new();
    db.rpush("list", [2, 1])?;
    assert_eq!(
        run(&db, "SORT list BY store STORE get ALPHA").as_integer(),
        Some(2)
    );
    assert_eq!(db.lrange("get", ..)?, ["2", "1"]);
    Ok(())
}

#[test]
fn idle_time_runs_from_the_last_use() -> Result<()> {
    let clock = ManualClock::new();
    let db = Keyspace::builder().clock(clock.clone()).build()?;
    db.mset([("idle", 1), ("touched", 2)])?;
    clock.advance(MINUTE);
    assert_eq!(db.touch_many(["touched", "missing"])?, 1);
    assert!(db.exists("idle")?);
    clock.advance(MINUTE);
    assert_eq!(db.idle_time("idle")?, Some(2 * MINUTE));
    assert_eq!(db.idle_time("touched")?, Some(MINUTE));
    assert_eq!(db.idle_time("missing")?, None);
    assert_eq!(db.frequency("idle"), Err(Error::NotTracked));
    Ok(())
}

#[test]
fn commands_alone_keep_idle_time_with_or_without_a_seed() -> Result<()> {
    for builder in [Keyspace::builder(), Keyspace::builder().seed(1)] {
        let clock = SilentClock::default();
        let db = builder.clock(clock.clone()).build()?;
        let idle = || run(&db, "OBJECT IDLETIME key").as_integer();
        clock.advance(10_000);
        run(&db, "SET key value");
        clock.advance(3000);
        assert_eq!(idle(), Some(3));
        clock.advance(5000);
        run(&db, "GET key");
        assert_eq!(idle(), Some(0));
    }
    Ok(())
}

#[test]
fn a_seed_evicts_the_same_keys_however_fast_commands_come() -> Result<()> {
    let survivors = |millis_per_command| {
        let clock = SilentClock::default();
        let builder = Keyspace::builder().seed(1).clock(clock.clone());
        let db = builder
            .max_keys(50)
            .eviction(Eviction::AllKeysLru)
            .build()?;
        for step in 0..2000 {
            let key = step * step % 199;
            run(
                &db,
                &if step % 9 == 0 {
                    format!("SET {key} 1")
                } else {
                    format!("GET {key}")
                },
            );
            clock.advance(millis_per_command);
        }
        assert!(db.stats().evicted > 0);
        db.keys("*")
    };
    assert_eq!(survivors(0)?, survivors(300)?);
    Ok(())
}

#[test]
fn frequency_rises_with_use_and_falls_by_the_minute() -> Result<()> {
    let clock = ManualClock::new();
    let builder = Keyspace::builder().clock(clock.clone());
    let db = builder.eviction(Eviction::AllKeysLfu).build()?;
    db.set("key", 1)?;
    db.get("key")?;
    assert_eq!(run(&db, "OBJECT FREQ key").as_integer(), Some(6));
    clock.advance(2 * MINUTE);
    assert_eq!(db.frequency("key")?, Some(4));
    assert_eq!(db.idle_time("key"), Err(Error::NotTracked));
    Ok(())
}

#[test]
fn a_string_has_the_encoding_that_set_gives_it_in_redis() -> Result<()> {
    let db = Keyspace::new();
    let (short, long) = ("x".repeat(38), "x".repeat(39));
    for (value, encoding) in [
        ("-12", "int"),
        ("012", "embstr"),
        (&short, "embstr"),
        (&long, "raw"),
    ] {
        db.set("key", value)?;
        assert_eq!(run(&db, "OBJECT ENCODING key").as_str(), Some(encoding));
    }
    Ok(())
}
