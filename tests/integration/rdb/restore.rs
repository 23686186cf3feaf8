//! `DUMP` and `RESTORE`, of keys and of libraries.

use std::time::{Duration, UNIX_EPOCH};

use larder::prelude::*;
use larder::rdb::RdbFault;
use larder::{Error, Result};

use super::contents::{Contents, Detail};
use super::{REDIS_FILE, imported};
use crate::fixtures::{MINUTE, seeded};

/// What Redis 8.8.0 gives for the string `v`.
const V: &[u8] = b"\0\x01v\x0e\0\xe3S\x16\xcdJ\x0b\x9e\xbf";

#[test]
fn every_type_restores_from_its_dump() -> Result<()> {
    let (source, target) = (imported(REDIS_FILE), imported(REDIS_FILE));
    target.flushdb()?;
    source.persist("timed")?;
    for key in source.keys("*")? {
        target.restore(&key, source.dump(&key)?.unwrap())?;
    }
    let [actual, expected] = [target, source].map(|db| Contents::of_keyspace(&db, Detail::Forms));
    actual.assert_is(&expected, "restored");
    Ok(())
}

#[test]
fn a_key_that_exists_is_replaced_only_on_request() -> Result<()> {
    let (db, replace) = (
        seeded(Eviction::NoEviction).build()?,
        RestoreOptions::new().replace(),
    );
    db.set_ex("key", "old", MINUTE)?;
    assert_eq!(db.restore("key", V), Err(Error::KeyExists));
    let deadline = db.ttl("key")?;
    db.restore_with("key", V, replace.expiry(Expiry::Keep))?;
    assert_eq!(
        (db.get("key")?, db.ttl("key")?),
        (Some("v".into()), deadline)
    );
    db.restore_with("key", V, replace.expiry(UNIX_EPOCH))?;
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}

#[test]
fn a_damaged_payload_leaves_the_old_value() -> Result<()> {
    let db = Keyspace::new();
    db.set("key", "old")?;
    let cases: [(&[u8], RdbFault); 4] = [
        (b"", RdbFault::WrongChecksum),
        (&[b"\0\x01w", &V[3..]].concat(), RdbFault::WrongChecksum),
        (b"\0\x01v\x0f\0\0\0\0\0\0\0\0\0", RdbFault::NewerVersion(15)),
        (b"\0\x02v\x0e\0\0\0\0\0\0\0\0\0", RdbFault::Truncated),
    ];
    for (payload, fault) in cases {
        let outcome = db.restore_with("key", payload, RestoreOptions::new().replace());
        assert!(matches!(outcome, Err(Error::Rdb(error)) if error.fault == fault));
    }
    assert_eq!(db.get("key")?.unwrap(), "old");
    Ok(())
}

#[test]
fn an_idle_time_is_told_back_and_orders_eviction() -> Result<()> {
    let clock = ManualClock::new();
    let db = seeded(Eviction::AllKeysLru).clock(clock.clone()).build()?;
    db.set("3600", "v")?;
    clock.advance(60 * MINUTE);
    for seconds in [10, 1_000_000, 0, 3599] {
        let idle = Duration::from_secs(seconds);
        db.restore_with(seconds, V, RestoreOptions::new().idle_time(idle))?;
        assert_eq!(db.idle_time(seconds)?, Some(idle));
    }
    for (left, victim) in [(4, 1_000_000), (3, 3600), (2, 3599), (1, 10)] {
        db.set_max_keys(Some(left))?;
        assert!(!db.exists(victim)?, "{victim}");
    }
    Ok(())
}

#[test]
fn a_restored_key_has_the_frequency_given_or_that_of_a_new_one() -> Result<()> {
    let db = seeded(Eviction::AllKeysLfu).build()?;
    db.connect()
        .execute([b"RESTORE", &b"key"[..], b"0", V, b"FREQ", b"100"]);
    assert_eq!(db.frequency("key")?, Some(100));
    db.restore_with("key", V, RestoreOptions::new().replace())?;
    assert_eq!(db.frequency("key")?, Some(5));
    Ok(())
}

#[test]
fn every_policy_keeps_its_limit_whatever_past_a_key_is_given() -> Result<()> {
    let pasts = ["IDLETIME 0", "IDLETIME 99999999999", "FREQ 0", "FREQ 255"];
    for &policy in &Eviction::ALL[1..] {
        let db = seeded(policy).max_keys(50).build()?;
        let mut connection = db.connect();
        for (id, past) in (0..400).zip(pasts.iter().cycle()) {
            let key = (id % 90).to_string();
            let start = [b"RESTORE", key.as_bytes(), b"60000", V, b"REPLACE"];
            let words = start.into_iter().chain(past.split(' ').map(str::as_bytes));
            assert!(!connection.execute(words).is_error(), "{policy:?}");
        }
        assert_eq!(db.dbsize()?, 50, "{policy:?}");
    }
    Ok(())
}

#[cfg(feature = "lua")]
#[test]
fn libraries_are_restored_all_or_none_and_others_keep_their_state() -> Result<()> {
    use larder::script::RestorePolicy::{Append, Flush, Replace};

    let counter = |library: &str, function: &str| {
        let body = "function() n = n + 1 return n end";
        format!("#!lua name={library}\nlocal n = 0 redis.register_function('{function}', {body})")
    };
    let dump_of = |libraries: &[(&str, &str)]| {
        let db = Keyspace::new();
        for (library, function) in libraries {
            db.function_load(counter(library, function))?;
        }
        db.function_dump()
    };
    let db = Keyspace::new();
    let count = |function| db.fcall(function, [""; 0], [""; 0]).ok()?.as_integer();
    db.function_restore(dump_of(&[("a", "f"), ("b", "g")])?, Append)?;
    assert_eq!([count("f"), count("g")], [Some(1); 2]);

    assert!(
        db.function_restore(dump_of(&[("b", "x"), ("c", "h")])?, Append)
            .is_err()
    );
    assert!(
        db.function_restore(dump_of(&[("c", "h"), ("d", "g")])?, Replace)
            .is_err()
    );
    assert_eq!([count("f"), count("h")], [Some(2), None]);

    db.function_restore(dump_of(&[("b", "h"), ("c", "g")])?, Replace)?;
    assert_eq!([count("f"), count("g"), count("h")], [3, 1, 1].map(Some));
    db.function_restore(dump_of(&[("z", "f")])?, Flush)?;
    assert_eq!([count("f"), count("g")], [Some(1), None]);
    Ok(())
}
