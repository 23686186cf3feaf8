//! Strings and counters: ranges, comparisons, bounds and subsequences.

use std::time::Duration;

use larder::prelude::*;
use larder::{Clock, Error, Result};

use crate::fixtures::{MINUTE, with_clock};

#[test]
fn keys_and_values_of_any_bytes_and_length_read_back() -> Result<()> {
    let db = Keyspace::new();
    let bytes = |len| (0..=255).cycle().take(len).collect::<Vec<u8>>();
    let lengths = [0, 1, 8, 16, 17, 22, 23, 32, 33, 8191, 8192, 70_000];
    for value in lengths.map(bytes) {
        for key in lengths.map(bytes) {
            db.set(&key, &value)?;
            assert_eq!(db.get(&key)?.as_deref(), Some(&value[..]));
            assert_eq!(db.get_with(&key, <[u8]>::len)?, Some(value.len()));
            assert_eq!(db.strlen(&key)?, value.len());
        }
    }
    assert_eq!(db.dbsize()?, lengths.len());
    Ok(())
}

#[test]
fn a_string_over_512_mib_is_refused() -> Result<()> {
    let (db, huge) = (Keyspace::new(), vec![0; (512 << 20) + 1]);
    db.set("key", "ab")?;
    assert_eq!(db.set("key", &huge), Err(Error::TooLong));
    assert_eq!(db.append("key", &huge[2..]), Err(Error::TooLong));
    assert_eq!(db.get("key")?.unwrap(), "ab");
    Ok(())
}

#[test]
fn numbers_are_stored_in_decimal() -> Result<()> {
    let db = Keyspace::new();
    db.set(-7, 1.5)?;
    assert_eq!(db.get("-7")?.unwrap(), "1.5");
    assert_eq!(db.get_as("-7")?, Some(1.5));
    assert!(matches!(db.get_as::<i64>("-7"), Err(Error::Conversion(_))));
    assert_eq!(db.get_as::<i64>("absent")?, None);
    Ok(())
}

#[test]
fn a_value_that_was_read_is_shared_and_outlives_later_writes() -> Result<()> {
    let db = Keyspace::new();
    for len in [100, 10_000] {
        db.set("key", "a".repeat(len))?;
        let read = db.get("key")?.unwrap();
        assert_eq!(db.get_with("key", <[u8]>::as_ptr)?, Some(read.as_ptr()));
        db.append("key", "more")?;
        db.set("key", "b".repeat(len))?;
        db.flushall()?;
        assert_eq!(read, "a".repeat(len));
    }
    Ok(())
}

#[test]
fn a_conditional_set_returns_the_old_value_even_when_it_does_not_write() -> Result<()> {
    let db = Keyspace::new();
    let set = |value, options: SetOptions| {
        let outcome = db.set_with("key", value, options.get_old()).unwrap();
        (outcome.written, outcome.old)
    };
    assert_eq!(set("a", SetOptions::new().if_present()), (false, None));
    assert_eq!(set("b", SetOptions::new().if_absent()), (true, None));
    assert_eq!(
        set("c", SetOptions::new().if_absent()),
        (false, Some("b".into()))
    );
    assert_eq!(
        set("d", SetOptions::new().if_present()),
        (true, Some("b".into()))
    );
    assert_eq!(db.getset("key", "e")?.unwrap(), "d");
    assert_eq!(db.getdel("key")?.unwrap(), "e");
    assert!(!db.exists("key")?);
    Ok(())
}

#[test]
fn changing_a_value_keeps_the_deadline_and_replacing_it_does_not() -> Result<()> {
    let (db, _) = with_clock()?;
    db.set_ex("key", 1, MINUTE)?;
    db.set_with("key", 2, SetOptions::new().expiry(Expiry::Keep))?;
    db.incr("key")?;
    db.incrbyfloat("key", 0.5)?;
    db.append("key", "0".repeat(1000))?;
    assert_eq!(db.ttl("key")?, Ttl::Expires(MINUTE));
    db.set("key", 3)?;
    assert_eq!(db.ttl("key")?, Ttl::Persistent);
    Ok(())
}

#[test]
fn getex_sets_keeps_and_clears_the_deadline() -> Result<()> {
    let (db, clock) = with_clock()?;
    db.set("key", "value")?;
    for (expiry, ttl) in [
        (Expiry::After(MINUTE), Ttl::Expires(MINUTE)),
        (Expiry::Keep, Ttl::Expires(MINUTE)),
        (Expiry::Never, Ttl::Persistent),
        (Expiry::At(clock.now() - MINUTE), Ttl::Missing),
    ] {
        assert_eq!(db.getex("key", expiry)?.unwrap(), "value");
        assert_eq!(db.ttl("key")?, ttl);
    }
    Ok(())
}

#[test]
fn mset_takes_the_last_of_a_repeated_key_and_mset_nx_writes_all_or_none() -> Result<()> {
    let db = Keyspace::new();
    db.mset([("a", 1), ("a", 2)])?;
    assert!(!db.mset_nx([("b", 3), ("a", 4)])?);
    assert_eq!(
        db.mget(["a", "b", "a"])?,
        [Some("2".into()), None, Some("2".into())]
    );
    assert!(db.mget([""; 0])?.is_empty());
    Ok(())
}

#[test]
fn an_overflowing_sum_is_an_error_and_changes_nothing() -> Result<()> {
    let db = Keyspace::new();
    db.mset([("max", i64::MAX), ("min", i64::MIN)])?;
    assert_eq!(db.incr("max"), Err(Error::Overflow));
    assert_eq!(db.decr("min"), Err(Error::Overflow));
    assert_eq!(db.decrby("new", i64::MIN), Err(Error::Overflow));
    assert_eq!(db.incrbyfloat("new", f64::INFINITY), Err(Error::NotFinite));
    assert_eq!(db.incrbyfloat("new", f64::NAN), Err(Error::NotAFloat));
    assert!(!db.exists("new")?);
    assert_eq!(db.incrby("max", i64::MIN)?, -1);
    assert_eq!(db.decrby("min", -1)?, i64::MIN + 1);
    Ok(())
}

#[test]
fn mset_stores_all_or_none_at_every_size_around_the_limit() -> Result<()> {
    for policy in [Eviction::NoEviction, Eviction::AllKeysLru] {
        let mut outcomes = [false; 2];
        for len in (100..700).step_by(20) {
            let builder = Keyspace::builder().max_memory(64 << 10);
            let (db, value) = (builder.eviction(policy).build()?, vec![0; len]);
            let stored = db.mset((0..150).map(|key| (key, &value))).is_ok();
            assert_eq!(db.exists_many(0..150)?, if stored { 150 } else { 0 });
            outcomes[usize::from(stored)] = true;
        }
        assert_eq!(outcomes, [true; 2]);
    }
    Ok(())
}

#[test]
fn only_plain_decimal_is_a_counter() -> Result<()> {
    let db = Keyspace::new();
    for text in [
        "",
        " 1",
        "1 ",
        "+1",
        "01",
        "-0",
        "1.0",
        "9223372036854775808",
    ] {
        db.set("key", text)?;
        assert_eq!(db.incr("key"), Err(Error::NotAnInteger), "{text:?}");
    }
    Ok(())
}

#[test]
fn append_creates_a_string_and_grows_it_in_few_steps() -> Result<()> {
    let db = Keyspace::new();
    assert_eq!(db.append("log", "")?, 0);
    assert!(db.exists("log")?);
    let (mut expected, mut sizes) = (String::new(), Vec::new());
    for piece in (0..10_000).map(|number| number.to_string()) {
        expected += &piece;
        assert_eq!(db.append("log", piece)?, expected.len());
        sizes.push(db.stats().used_memory);
    }
    assert_eq!(db.get("log")?.unwrap(), expected);
    sizes.dedup();
    assert!(sizes.len() < 100);
    Ok(())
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
