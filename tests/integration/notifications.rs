//! Keyspace notifications. The differential test compares those of each command with Redis's.

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use larder::prelude::*;
use larder::pubsub::Subscription;
use larder::{Error, Result};

use crate::blocking::run;
use crate::fixtures::{MINUTE, with_clock};

fn listen(db: &Keyspace, classes: &str) -> Result<Subscription> {
    db.set_keyspace_events(classes.parse()?);
    db.psubscribe(["*"])
}

/// What has arrived, as `key event` for a keyspace channel.
fn heard(subscription: &mut Subscription) -> Vec<String> {
    let line = |message: larder::pubsub::Message| {
        let (channel, payload) = (
            message.channel().escape_ascii(),
            message.payload().escape_ascii(),
        );
        format!("{channel} {payload}").replace("__keyspace@0__:", "")
    };
    std::iter::from_fn(|| subscription.try_recv().unwrap())
        .map(line)
        .collect()
}

#[test]
fn only_the_chosen_classes_and_channels_are_published() -> Result<()> {
    let db = Keyspace::new();
    for (classes, expected) in [
        ("A", &[][..]),
        ("KE", &[]),
        ("Kl", &[]),
        ("K$", &["k set"]),
        ("Eg", &["__keyevent@0__:expire k", "__keyevent@0__:del k"]),
        ("Knm", &["k new", "k keymiss"]),
    ] {
        let mut events = listen(&db, classes)?;
        db.set_ex("k", 1, MINUTE)?;
        db.del("k")?;
        db.get("k")?;
        assert_eq!(heard(&mut events), expected, "{classes}");
    }
    Ok(())
}

#[test]
fn moves_tell_of_their_two_keys_in_redis_order() -> Result<()> {
    let db = Keyspace::new();
    db.sadd("s", ["x"])?;
    db.rpush("l", ["x"])?;
    let mut events = listen(&db, "KAnoc")?;
    db.smove("s", "t", "x")?;
    assert_eq!(heard(&mut events), ["s srem", "s del", "t new", "t sadd"]);
    db.lmove("l", "m", End::Front, End::Back)?;
    assert_eq!(heard(&mut events), ["m new", "m rpush", "l lpop", "l del"]);
    db.rename("m", "t")?;
    let renamed = [
        "t new",
        "m rename_from",
        "t rename_to",
        "t overwritten",
        "t type_changed",
    ];
    assert_eq!(heard(&mut events), renamed);
    Ok(())
}

#[test]
fn moving_the_clock_has_delivered_the_expiries_when_it_returns() -> Result<()> {
    let clock = ManualClock::new();
    let db = Keyspace::builder().clock(clock.clone()).build()?;
    db.set_ex("code", 1, MINUTE)?;
    db.hset("user", [("token", 1)])?;
    db.connect()
        .execute(["HEXPIRE", "user", "90", "FIELDS", "1", "token"]);
    let mut events = listen(&db, "KAS")?;

    clock.advance(MINUTE + Duration::from_millis(1));
    assert_eq!(heard(&mut events), ["code expired"]);
    clock.advance(MINUTE);
    let field = "__subkeyspace@0__:user hexpired|5:token";
    assert_eq!(heard(&mut events), ["user hexpired", field, "user del"]);
    Ok(())
}

#[test]
fn a_change_to_a_group_has_its_event_and_trips_no_watch() -> Result<()> {
    let db = Keyspace::new();
    let mut events = listen(&db, "Ktn")?;
    let commands = [
        "XGROUP CREATE s g $ MKSTREAM",
        "WATCH s",
        "XGROUP CREATECONSUMER s g ann",
        "MULTI",
        "EXEC",
    ];
    let replies = db
        .connect()
        .execute_batch(commands.map(|line| line.split(' ')));
    assert_eq!(replies[4], Reply::Array(Vec::new()));
    assert_eq!(
        heard(&mut events),
        ["s new", "s xgroup-create", "s xgroup-createconsumer"]
    );
    Ok(())
}

#[test]
fn an_evicted_key_is_named() -> Result<()> {
    let db = Keyspace::builder()
        .max_keys(1)
        .eviction(Eviction::AllKeysLru)
        .build()?;
    let mut events = listen(&db, "Ke")?;
    db.set("old", 1)?;
    db.set("new", 2)?;
    assert_eq!(heard(&mut events), ["old evicted"]);
    Ok(())
}

#[test]
fn a_write_that_is_undone_or_refused_has_no_event() -> Result<()> {
    let db = Keyspace::builder().max_keys(1).build()?;
    db.sadd("set", ["x", "y"])?;
    let mut events = listen(&db, "KAn")?;
    let undone = db.atomically(["set"], |tx| {
        tx.del("set")?;
        Err::<(), _>(Error::NoSuchKey)
    });
    assert_eq!(undone, Err(Error::NoSuchKey));
    assert_eq!(db.smove("set", "other", "x"), Err(Error::OutOfMemory));
    assert_eq!(db.set("other", 1), Err(Error::OutOfMemory));
    assert_eq!(heard(&mut events), [""; 0]);
    Ok(())
}

#[test]
fn a_message_keeps_its_place_among_the_events_of_a_transaction() -> Result<()> {
    let db = Keyspace::new();
    let mut events = listen(&db, "KA")?;
    let commands = ["MULTI", "SET k 1", "PUBLISH c between", "DEL k", "EXEC"];
    db.connect()
        .execute_batch(commands.map(|line| line.split(' ')));
    assert_eq!(heard(&mut events), ["k set", "c between", "k del"]);
    Ok(())
}

#[test]
fn a_served_waiter_pops_after_the_push() -> Result<()> {
    let db = Keyspace::new();
    let mut events = listen(&db, "KA")?;
    let mut waiter = db.connect();
    let waiter = thread::spawn(move || waiter.execute(["BLPOP", "jobs", "0"]));
    while db.stats().blocked == 0 {
        thread::yield_now();
    }
    db.rpush("jobs", ["x"])?;
    assert_eq!(heard(&mut events), ["jobs rpush", "jobs lpop", "jobs del"]);
    assert_eq!(waiter.join().unwrap(), Reply::array(["jobs", "x"]));
    Ok(())
}

#[test]
fn the_events_of_a_key_come_in_the_order_of_its_changes_across_threads() -> Result<()> {
    let db = Keyspace::new();
    let mut events = listen(&db, "Kg$")?;
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..5000).for_each(|_| _ = db.set_nx("k", 1).unwrap()));
            scope.spawn(|| (0..5000).for_each(|_| _ = db.del("k").unwrap()));
        }
    });
    let events = heard(&mut events);
    assert!(!events.is_empty());
    let mut pairs = events.iter().zip(["k set", "k del"].iter().cycle());
    assert!(pairs.all(|(event, expected)| event == expected));
    Ok(())
}

#[test]
fn a_write_of_the_same_value_trips_a_watch_as_it_has_an_event() {
    let mut connection = Keyspace::new().connect();
    let commands = ["HSET h f 1", "WATCH h", "HSET h f 1", "MULTI", "EXEC"];
    let replies = connection.execute_batch(commands.map(|line| line.split(' ')));
    assert_eq!(replies[4], Reply::NullArray);
}

#[test]
fn msetex_with_a_past_deadline_stores_a_key_that_then_expires() -> Result<()> {
    let (db, clock) = with_clock()?;
    let (mut events, watch) = (listen(&db, "KA")?, db.watch(["key"])?);
    run(&db, "MSETEX 1 key value PXAT 1");
    assert_eq!(watch.atomically(["other"], |_| Ok(()))?, None);
    assert_eq!(heard(&mut events), ["key expire", "key set", "key expired"]);

    db.mset_with([("key", 1)], SetOptions::new().expiry(UNIX_EPOCH))?;
    clock.advance(MINUTE);
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}

#[test]
fn a_waiting_move_has_its_events_after_those_of_the_transaction() -> Result<()> {
    let db = Keyspace::new();
    let mut events = listen(&db, "KA")?;
    let _mover = db.blmove("jobs", "taken", End::Front, End::Back, None);
    run(&db, "MULTI; RPUSH jobs x; SET last 1; EXEC");
    let expected = [
        "jobs rpush",
        "last set",
        "taken rpush",
        "jobs lpop",
        "jobs del",
    ];
    assert_eq!(heard(&mut events), expected);
    Ok(())
}
