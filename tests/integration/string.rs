//! Strings: ranges, comparisons, bounded counters and subsequences.

use std::time::Duration;

use larder::prelude::*;
use larder::{Error, Result};

const MINUTE: Duration = Duration::from_secs(60);

fn with_clock() -> Result<(Keyspace, ManualClock)> {
    let clock = ManualClock::new();
    Ok((Keyspace::builder().clock(clock.clone()).build()?, clock))
}

#[test]
fn ranges_count_from_either_end() -> Result<()> {
    let db = Keyspace::new();
    db.set("k", "abcde")?;
    assert_eq!(db.getrange("k", ..)?, "abcde");
    assert_eq!(db.getrange("k", 1..3)?, "bc");
    assert_eq!(db.getrange("k", -3..=-2)?, "cd");
    assert_eq!(db.getrange("k", ..-1)?, "abcd");
    assert_eq!(db.getrange("k", ..0)?, "");
    assert_eq!(db.getrange("k", ..-5)?, "");
    assert_eq!(db.getrange("k", i64::MIN..=i64::MAX)?, "abcde");
    assert_eq!(db.getrange("missing", ..)?, "");
    Ok(())
}

#[test]
fn setrange_pads_and_keeps_the_deadline() -> Result<()> {
    let (db, _) = with_clock()?;
    db.set_ex("k", "a", MINUTE)?;
    let before = db.get("k")?.unwrap();
    assert_eq!(db.setrange("k", 1000, "z")?, 1001);
    assert_eq!(db.getrange("k", -2..)?, "\0z");
    assert_eq!(db.ttl("k")?, Ttl::Expires(MINUTE));
    assert_eq!(before, "a");
    Ok(())
}

#[test]
fn writing_nothing_creates_nothing() -> Result<()> {
    let db = Keyspace::new();
    assert_eq!(db.setrange("k", usize::MAX, "")?, 0);
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}

#[test]
fn a_far_offset_is_refused() -> Result<()> {
    let db = Keyspace::cache(1 << 20);
    db.set("other", 1)?;
    assert_eq!(db.setrange("k", usize::MAX, "x"), Err(Error::TooLong));
    assert_eq!(db.setrange("k", 512 << 20, "x"), Err(Error::TooLong));
    let refused = db.setrange("k", 500 << 20, "x");
    assert!(matches!(refused, Err(Error::ExceedsLimit { .. })));
    assert_eq!(db.keys("*")?, ["other"]);
    Ok(())
}

#[test]
fn a_missing_key_differs_from_everything() -> Result<()> {
    let db = Keyspace::new();
    let set_if = |key, comparison| db.set_with(key, "v", SetOptions::new().if_value(comparison));
    assert!(!set_if("a", Comparison::equals(""))?.written);
    assert!(!set_if("a", Comparison::has_digest(0))?.written);
    assert!(!db.delex("a", Comparison::differs_from(""))?);
    assert!(set_if("a", Comparison::differs_from(""))?.written);
    assert!(set_if("b", Comparison::lacks_digest(0))?.written);
    Ok(())
}

#[test]
fn a_digest_is_the_one_that_redis_gives() -> Result<()> {
    let db = Keyspace::new();
    db.set("k", "a")?;
    assert_eq!(db.digest("k")?, Some(0xe6c6_32b6_1e96_4e1f));
    assert!(!db.delex("k", Comparison::lacks_digest(0xe6c6_32b6_1e96_4e1f))?);
    assert!(db.delex("k", Comparison::has_digest(0xe6c6_32b6_1e96_4e1f))?);
    assert_eq!(db.digest("k")?, None);
    Ok(())
}

#[test]
fn comparing_another_type_changes_nothing() -> Result<()> {
    let db = Keyspace::new();
    db.sadd("k", ["a"])?;
    let differs = Comparison::differs_from("x");
    assert_eq!(db.delex("k", differs.clone()), Err(Error::WrongType));
    let options = SetOptions::new().if_value(differs);
    assert_eq!(db.set_with("k", "v", options), Err(Error::WrongType));
    assert_eq!(db.scard("k")?, 1);
    Ok(())
}

#[test]
fn mset_with_needs_its_condition_of_every_key() -> Result<()> {
    let (db, clock) = with_clock()?;
    let options = SetOptions::new().if_present().expiry(MINUTE);
    db.set("a", 0)?;
    assert!(!db.mset_with([("a", 1), ("b", 2)], options.clone())?);
    assert_eq!(db.get_as("a")?, Some(0));
    db.set("b", 0)?;
    assert!(db.mset_with([("a", 1), ("b", 2)], options)?);
    clock.advance(2 * MINUTE);
    assert_eq!(db.mget(["a", "b"])?, [None, None]);
    Ok(())
}

#[test]
fn a_bounded_counter_limits_a_rate() -> Result<()> {
    let (db, clock) = with_clock()?;
    let limit = IncrOptions::new().at_most(2).expiry_if_persistent(MINUTE);
    let mut allowed = Vec::new();
    for _ in 0..4 {
        allowed.push(db.increx("calls", 1, limit)?.applied);
        clock.advance(Duration::from_secs(25));
    }
    assert_eq!(allowed, [1, 1, 0, 1]);
    Ok(())
}

#[test]
fn a_rejected_sum_leaves_the_deadline_and_a_saturated_one_sets_it() -> Result<()> {
    let (db, _) = with_clock()?;
    db.set("n", i64::MAX - 1)?;
    let options = IncrOptions::new().expiry(MINUTE);
    assert_eq!(db.increx("n", 5, options)?.applied, 0);
    assert_eq!(db.ttl("n")?, Ttl::Persistent);
    let done = db.increx("n", 5, options.saturate())?;
    assert_eq!((done.value, done.applied), (i64::MAX, 1));
    assert_eq!(db.ttl("n")?, Ttl::Expires(MINUTE));
    Ok(())
}

#[test]
fn senseless_bounds_are_refused() -> Result<()> {
    let db = Keyspace::new();
    let crossed = db.increx("n", 1, IncrOptions::new().at_least(2).at_most(1));
    assert!(matches!(crossed, Err(Error::InvalidArgument(_))));
    let not_a_number = IncrOptions::new().at_most(f64::NAN);
    assert_eq!(
        db.increx_float("n", 1.0, not_a_number),
        Err(Error::NotAFloat)
    );
    let infinite = IncrOptions::new().at_most(f64::INFINITY).saturate();
    assert_eq!(
        db.increx_float("n", f64::INFINITY, infinite),
        Err(Error::NotFinite)
    );
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}

#[test]
fn a_subsequence_of_long_strings_is_refused() -> Result<()> {
    let db = Keyspace::new();
    db.set("long", vec![0; 1 << 20])?;
    assert!(matches!(
        db.lcs("long", "long"),
        Err(Error::InvalidArgument(_))
    ));
    assert_eq!(db.lcs_len("long", "missing")?, 0);
    Ok(())
}

#[test]
fn a_failed_transaction_restores_strings() -> Result<()> {
    let db = Keyspace::new();
    let long = "x".repeat(1000);
    db.append("long", &long)?;
    db.mset([("n", "1"), ("lock", "mine")])?;
    let failed = db.atomically(["long", "n", "lock"], |tx| {
        tx.setrange("long", 999, "yz")?;
        tx.increx("n", 1, IncrOptions::new().expiry(MINUTE))?;
        tx.delex("lock", Comparison::equals("mine"))?;
        tx.incr("long")
    });
    assert_eq!(failed, Err(Error::NotAnInteger));
    let old = [&long, "1", "mine"].map(|text| Some(text.into()));
    assert_eq!(db.mget(["long", "n", "lock"])?, old);
    assert_eq!(db.ttl("n")?, Ttl::Persistent);
    Ok(())
}
