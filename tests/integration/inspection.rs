//! Seeing what happened: the record of commands, and the keyspace as text.

use larder::Result;
use larder::prelude::*;
use larder::testing::Fault;

use crate::blocking::run;
use crate::fixtures::{MILLISECOND, SilentClock};

#[test]
fn a_record_has_the_commands_of_every_connection_from_its_start() -> Result<()> {
    let db = Keyspace::new();
    let (mut first, mut second) = (db.connect(), db.select(3)?.connect());
    first.execute(["PING"]);
    let record = db.record_commands();
    db.inject(Fault::read_only().times(1))?;
    db.set("typed", 1)?;
    first.execute_batch([
        &["set", "a", ""][..],
        &["NOPE"],
        &["MULTI"],
        &["INCR", "a"],
        &["EXEC"],
    ]);
    second.execute([&b"GET"[..], b"\xff"]);

    let commands = record.take();
    assert_eq!(
        commands,
        [
            r#"set a """#,
            "NOPE",
            "MULTI",
            "INCR a",
            "EXEC",
            r#"GET "\xff""#
        ]
    );
    let refused = Vec::from_iter(commands.iter().map(|command| command.is_refused()));
    assert_eq!(refused, [true, true, false, false, false, false]);
    assert_eq!(
        (commands[5].connection(), commands[5].database()),
        (second.id(), 3)
    );
    assert_eq!(commands[5].words()[1], b"\xff");

    let later = db.record_commands();
    assert!(record.take().is_empty());
    drop(record);
    first.execute(["PING"]);
    assert_eq!(later.take(), ["PING"]);
    Ok(())
}

#[test]
#[cfg(feature = "lua")]
fn a_script_is_followed_by_the_commands_that_it_calls() {
    let db = Keyspace::new();
    let record = db.record_commands();
    db.connect()
        .execute(["EVAL", "redis.call('incr', KEYS[1])", "1", "a"]);
    let commands = record.take();
    assert_eq!(
        commands,
        [r#"EVAL "redis.call('incr', KEYS[1])" 1 a"#, "incr a"]
    );
    assert!(!commands[0].is_from_script() && commands[1].is_from_script());

    db.connect().execute(["EVAL", "redis.call('nope')", "0"]);
    assert!(record.take()[1].is_refused());
}

#[test]
fn a_full_record_forgets_its_oldest_commands() {
    let db = Keyspace::new();
    let (record, mut connection) = (db.record_commands(), db.connect());
    for (key, mebibytes) in [(b"a", 30), (b"b", 30), (b"c", 30), (b"d", 64)] {
        connection.execute([&b"GET"[..], key, &vec![0; mebibytes << 20]]);
    }
    let keys = Vec::from_iter(record.take().iter().map(|it| it.words()[1].clone()));
    assert_eq!((keys, record.missed()), (vec!["b".into(), "c".into()], 2));
}

#[test]
fn a_description_shows_every_type_and_deadline_and_nothing_that_has_expired() -> Result<()> {
    let clock = ManualClock::new();
    let db = Keyspace::builder()
        .clock(SilentClock(clock.clone()))
        .build()?;
    assert_eq!(db.describe()?, "");
    run(
        &db,
        "SET gone 1 PX 1; RPUSH list b a; PEXPIRE list 1502; SADD set b 10 a 9",
    );
    run(&db, "ZADD zset 1.5 b -inf c 1.5 a; HSET hash z 1 y 2 x 3");
    run(
        &db,
        "HPEXPIRE hash 1 FIELDS 1 x; HPEXPIRE hash 2 FIELDS 1 y",
    );
    run(
        &db,
        "XADD stream 1-1 k v k w; XADD stream 2-0 a b; XDEL stream 2-0",
    );
    run(
        &db,
        "XGROUP CREATE stream g 0; XREADGROUP GROUP g ann STREAMS stream >",
    );
    db.select(15)?.set("a = b\n", b"\0\"")?;
    clock.advance(2 * MILLISECOND);
    let expected = r#"[db 0]
hash (hash)
  y = 2 (ttl 0s)
  z = 1
list (list) (ttl 1.5s)
  b
  a
set (set)
  10
  9
  a
  b
stream (stream)
  1-1
    k = v
    k = w
  last ID 2-0
  group g (last delivered 1-1)
    consumer ann
    pending 1-1 for ann (deliveries 1)
zset (zset)
  c = -inf
  a = 1.5
  b = 1.5
[db 15]
"a = b\n" (string) = "\x00\""
"#;
    assert_eq!(db.describe()?, expected);
    assert_eq!(db.select(15)?.describe()?, expected);
    Ok(())
}

#[test]
fn a_description_depends_on_neither_the_seed_nor_the_order_of_writes() -> Result<()> {
    let describe = |seed, ids: Vec<i32>| {
        let db = Keyspace::builder().seed(seed).build()?;
        for id in ids {
            run(
                &db,
                &format!("SET {id} v; SADD s m{id}; HSET h {id} v; ZADD z 1 {id}"),
            );
        }
        db.describe()
    };
    let text = describe(1, (0..600).collect())?;
    assert_eq!(text.lines().count(), 4 * 600 + 4);
    assert_eq!(text, describe(2, (0..600).rev().collect())?);
    Ok(())
}
