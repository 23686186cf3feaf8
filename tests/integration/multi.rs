//! `MULTI`, `EXEC` and `WATCH`, and the typed watch.

use std::thread;
use std::time::Instant;

use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::{MILLISECOND, MINUTE, PATIENCE, SilentClock, fill, seeded, with_clock};

fn run(connection: &mut Connection, line: &str) -> Reply {
    connection.execute(line.split(' '))
}

fn exec(connection: &mut Connection, lines: &[&str]) -> Reply {
    assert!(run(connection, "MULTI").is_ok());
    lines.iter().for_each(|line| _ = run(connection, line));
    run(connection, "EXEC")
}

/// Whether `change` trips a watch of `key`, on which both front ends must agree.
fn trips(db: &Keyspace, key: &str, change: impl FnOnce() -> Result<()>) -> Result<bool> {
    let (mut connection, watch) = (db.connect(), db.watch([key])?);
    assert!(connection.execute(["WATCH", key]).is_ok());
    change()?;
    let tripped = exec(&mut connection, &[]) == Reply::NullArray;
    assert_eq!(watch.atomically([key], |_| Ok(()))?.is_none(), tripped);
    Ok(tripped)
}

fn without_sweeping() -> Result<(Keyspace, ManualClock)> {
    let clock = ManualClock::new();
    let builder = Keyspace::builder().clock(SilentClock(clock.clone()));
    Ok((builder.build()?, clock))
}

#[test]
fn a_write_from_either_front_end_trips_a_watch() -> Result<()> {
    let db = Keyspace::new();
    assert!(trips(&db, "key", || db.set("key", 1))?);
    assert!(trips(&db, "key", || Ok(
        _ = run(&mut db.connect(), "INCR key")
    ))?);
    assert!(trips(&db, "key", || db.rename("key", "other"))?);
    assert!(trips(&db, "key", || db
        .set("key", 1)
        .and(db.del("key").map(drop)))?);
    assert!(!trips(&db, "key", || db.select(1)?.set("key", 1))?);
    assert!(!trips(&db, "key", || fill(&db, 0..1000))?);
    Ok(())
}

#[test]
fn a_write_that_is_undone_trips_nothing() -> Result<()> {
    let db = Keyspace::new();
    assert!(!trips(&db, "key", || {
        let failed = db.atomically(["key"], |tx| tx.set("key", "text").and(tx.incr("key")));
        assert_eq!(failed, Err(Error::NotAnInteger));
        Ok(())
    })?);
    Ok(())
}

#[test]
fn expiry_trips_a_watch_whether_or_not_it_was_noticed() -> Result<()> {
    for (db, clock) in [with_clock()?, without_sweeping()?] {
        db.set_ex("key", 1, MINUTE)?;
        let advance = |by| {
            clock.advance(by);
            Ok(())
        };
        assert!(!trips(&db, "key", || advance(MINUTE))?);
        assert!(trips(&db, "key", || advance(MILLISECOND))?);
    }
    Ok(())
}

#[test]
fn a_key_that_had_expired_trips_only_earlier_watches() -> Result<()> {
    let (db, clock) = without_sweeping()?;
    db.set_ex("key", 1, MILLISECOND)?;
    assert!(trips(&db, "key", || {
        clock.advance(MINUTE);
        assert!(!trips(&db, "key", || Ok(()))?);
        Ok(())
    })?);
    Ok(())
}

#[test]
fn eviction_trips_a_watch() -> Result<()> {
    let db = seeded(Eviction::AllKeysLru).max_keys(1).build()?;
    db.set("key", 1)?;
    assert!(trips(&db, "key", || db.set("other", 1))?);
    Ok(())
}

#[test]
fn a_flush_or_a_swap_trips_the_watch_of_a_key_that_it_touches() -> Result<()> {
    let (db, clock) = without_sweeping()?;
    db.mset([("key", 1), ("other", 1)])?;
    assert!(!trips(&db, "absent", || db.swapdb(0, 1))?);
    assert!(trips(&db, "key", || db.swapdb(0, 1))?);
    assert!(trips(&db, "key", || db.flushdb())?);
    db.set("other", 1)?;
    assert!(!trips(&db, "key", || db.flushall())?);
    db.select(1)?.set_ex("key", 1, MILLISECOND)?;
    clock.advance(MINUTE);
    assert!(!trips(&db, "key", || db.swapdb(0, 1))?);
    Ok(())
}

#[test]
fn a_watch_ends_with_its_owner() -> Result<()> {
    let db = Keyspace::new();
    let shows = |figures: &str| {
        let info = run(&mut db.connect(), "INFO clients");
        info.as_str().unwrap().contains(figures)
    };
    let (mut reset, mut dropped, typed) = (db.connect(), db.connect(), db.watch(["c"])?);
    run(&mut reset, "WATCH a b a");
    run(&mut dropped, "WATCH b");
    run(&mut reset, "MULTI");
    run(&mut reset, "PING");
    assert!(shows("watching_clients:2\r\ntotal_watched_keys:3\r\n"));
    let list = run(&mut dropped, "CLIENT LIST");
    assert!(list.as_str().unwrap().contains("multi=1 watch=2 qbuf=0"));
    run(&mut reset, "RESET");
    drop((dropped, typed));
    assert!(shows("watching_clients:0\r\ntotal_watched_keys:0\r\n"));
    Ok(())
}

#[test]
fn a_watch_that_is_dropped_under_the_locks_ends_afterwards() -> Result<()> {
    let db = Keyspace::new();
    let watch = db.watch(["key"])?;
    db.atomically(["key"], |tx| {
        drop(watch);
        tx.set("key", 1)
    })?;
    let (mut connection, start) = (db.connect(), Instant::now());
    while (run(&mut connection, "INFO clients").to_string()).contains("total_watched_keys:1") {
        assert!(start.elapsed() < PATIENCE);
        thread::yield_now();
    }
    Ok(())
}

#[test]
fn a_move_trips_the_watches_of_both_databases() -> Result<()> {
    let db = Keyspace::new();
    let other = db.select(1)?;
    db.set("key", 1)?;
    let moves = |from: &Keyspace, command| {
        assert_eq!(run(&mut from.connect(), command), Reply::Integer(1));
        Ok(())
    };
    assert!(trips(&db, "key", || moves(&db, "MOVE key 1"))?);
    assert!(trips(&db, "key", || moves(&other, "MOVE key 0"))?);
    Ok(())
}

#[test]
fn exec_is_admitted_once() -> Result<()> {
    let db = seeded(Eviction::NoEviction).max_keys(1).build()?;
    let (mut connection, mut late) = (db.connect(), db.connect());
    late.execute_batch([&["MULTI"][..], &["SET", "d", "1"]]);
    let replies = exec(&mut connection, &["SET a 1", "SET b 1", "SET c 1"]);
    assert_eq!(replies, Reply::array([(); 3]));

    let refused = "EXECABORT Transaction discarded because of: \
        OOM command not allowed when used memory > 'maxmemory'.";
    assert_eq!(run(&mut late, "EXEC"), Reply::error(refused));
    assert!(exec(&mut connection, &["DEL a", "SET d 1"]).is_error());
    assert_eq!(exec(&mut connection, &["DEL a b c"]), Reply::array([3]));
    assert!(run(&mut connection, "SET d 1").is_ok());
    Ok(())
}

#[test]
fn exec_evicts_other_keys_than_its_own() -> Result<()> {
    let db = seeded(Eviction::AllKeysRandom).max_keys(2).build()?;
    let mut connection = db.connect();
    for _ in 0..20 {
        db.flushall()?;
        fill(&db, 0..2)?;
        exec(
            &mut connection,
            &["SET a 1", "SELECT 1", "SET b 1", "SELECT 0"],
        );
        assert!(db.exists("a")? && db.select(1)?.exists("b")?);
    }
    Ok(())
}

#[test]
fn exec_leaves_other_shards_unlocked() -> Result<()> {
    let db = seeded(Eviction::NoEviction).build()?;
    let replies = db.atomically(["held"], |_| {
        let other = || exec(&mut db.connect(), &["INCR a", "SELECT 1", "INCR b"]);
        Ok(thread::scope(|scope| scope.spawn(other).join().unwrap()))
    })?;
    assert_eq!(replies.as_array().unwrap().len(), 3);
    Ok(())
}

#[test]
fn time_stands_still_in_exec() {
    let mut connection = Keyspace::new().connect();
    let lines = [
        "TIME",
        "SET key 1 PX 1",
        "SETRANGE other 9000000 x",
        "PTTL key",
        "TIME",
    ];
    let replies = exec(&mut connection, &lines);
    let replies = replies.as_array().unwrap();
    assert_eq!(
        (&replies[0], &replies[3]),
        (&replies[4], &Reply::Integer(1))
    );
}

#[test]
fn queued_commands_are_counted_when_they_run() {
    let mut connection = Keyspace::new().connect();
    exec(&mut connection, &["SET a text", "INCR a", "INCR b"]);
    let info = run(&mut connection, "INFO commandstats errorstats");
    for figure in [
        "cmdstat_incr:calls=2,",
        "cmdstat_exec:calls=1,",
        "errorstat_ERR:count=1\r",
    ] {
        assert!(
            info.as_str().unwrap().contains(figure),
            "{figure} in {info}"
        );
    }
}

#[test]
fn a_queue_past_its_limit_is_aborted() {
    let mut connection = Keyspace::new().connect();
    let (value, mut command) = (vec![0; 1 << 20], vec![&b"RPUSH"[..], b"list"]);
    command.extend([&value[..]; 1024]);
    run(&mut connection, "MULTI");
    assert!(connection.execute(command).is_error());
    assert!(
        run(&mut connection, "EXEC")
            .as_error()
            .unwrap()
            .starts_with(b"EXECABORT")
    );
}

#[test]
fn optimistic_increments_from_both_front_ends_all_count() -> Result<()> {
    let db = Keyspace::new();
    let next = || db.get_as::<i64>("n").unwrap().unwrap_or(0) + 1;
    let typed = || {
        let (watch, next) = (db.watch(["n"]).unwrap(), next());
        watch
            .atomically(["n"], |tx| tx.set("n", next))
            .unwrap()
            .is_some()
    };
    let by_command = || {
        let mut connection = db.connect();
        run(&mut connection, "WATCH n");
        exec(&mut connection, &[&format!("SET n {}", next())]) != Reply::NullArray
    };
    thread::scope(|scope| {
        for attempt in [&typed as &(dyn Fn() -> bool + Sync), &by_command].repeat(2) {
            scope.spawn(move || (0..1000).for_each(|_| while !attempt() {}));
        }
    });
    assert_eq!(db.get_as("n")?, Some(4000));
    Ok(())
}
