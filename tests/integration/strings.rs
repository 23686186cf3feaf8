//! Strings and counters.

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
