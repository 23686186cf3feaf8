//! A snapshot is one instant, whatever is written while it is taken.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use larder::Result;
use larder::persistence::{Fsync, SnapshotStore};
use larder::prelude::*;

use super::rigged::{Call, RiggedStore};
use crate::fixtures::{MINUTE, fill};

/// What each writer of the next test keeps true.
fn check_invariants(db: &Keyspace) -> Result<()> {
    let balances = (0..50).map(|account| Ok(db.get_as::<i64>(account)?.unwrap_or(0)));
    assert_eq!(balances.sum::<Result<i64>>()?, 0);
    assert_eq!(db.exists_many(["here", "there"])?, 1);
    assert_eq!(db.llen("left")? + db.llen("right")?, 2000);
    assert_eq!(db.zcard("ranked")? + db.scard("unranked")?, 2000);
    assert_eq!(db.select(1)?.dbsize()? + db.select(2)?.dbsize()?, 40);
    assert!([0, 40].contains(&db.select(1)?.dbsize()?));
    assert!([0, 40].contains(&db.select(3)?.dbsize()?));
    Ok(())
}

#[test]
fn snapshots_under_concurrent_writers_keep_every_invariant() -> Result<()> {
    let (db, store, _) = RiggedStore::open(Fsync::No);
    db.set("here", "token")?;
    db.rpush("left", 0..2000)?;
    db.zadd("ranked", (0..2000).map(|id| (f64::from(id), id)))?;
    fill(&db.select(1)?, 0..40)?;
    let writers: [fn(&Keyspace, u32) -> Result<()>; 3] = [
        |db, turn| {
            let (from, to) = (turn % 50, turn * 7 % 50);
            db.atomically([from, to], |tx| tx.decrby(from, 5).and(tx.incrby(to, 5)))?;
            let (from, to) = [("here", "there"), ("there", "here")][turn as usize % 2];
            db.rename(from, to)
        },
        |db, turn| {
            db.lmove("left", "right", End::Front, End::Back)?;
            db.atomically(["ranked", "unranked"], |tx| {
                let member = turn * 37 % 2000;
                tx.zrem("ranked", [member])
                    .and(tx.sadd("unranked", [member]))
                    .map(drop)
            })
        },
        |db, _| {
            db.swapdb(1, 2)?;
            db.select(3)?.flushdb()?;
            db.select(3)?.mset((0..40).map(|id| (id, id)))
        },
    ];
    let (stop, db) = (&AtomicBool::new(false), &db);
    let snapshots = thread::scope(|scope| {
        for write in writers {
            let turns = (0..100_000).take_while(|_| !stop.load(Relaxed));
            scope.spawn(move || turns.for_each(|turn| write(db, turn).unwrap()));
        }
        let snapshot = |_| db.save().map(|()| store.snapshot());
        let snapshots: Result<Vec<_>> = (0..8).map(snapshot).collect();
        stop.store(true, Relaxed);
        snapshots
    });
    for snapshot in snapshots? {
        check_invariants(&Keyspace::builder().load_from(&snapshot[..])?)?;
    }
    assert_eq!(store.survivor().describe()?, db.describe()?);
    Ok(())
}

#[test]
fn what_is_written_during_a_snapshot_is_in_the_log_and_not_in_the_snapshot() -> Result<()> {
    let (db, store, clock) = RiggedStore::open(Fsync::Always);
    fill(&db, 0..100)?;
    fill(&db.select(1)?, 100..200)?;
    db.hset("hash", (0..2000).map(|id| (id, id)))?;
    db.set("text", vec![b'a'; 300_000])?;
    db.pin("text")?;
    let library = |name| {
        format!("#!lua name={name}\nredis.register_function('{name}', function() return 1 end)")
    };
    db.connect().execute(["FUNCTION", "LOAD", &library("old")]);
    let functions = |db: &Keyspace| db.connect().execute(["FUNCTION", "LIST", "WITHCODE"]);
    let contents = |db: &Keyspace| Ok((db.describe()?, db.is_pinned("text")?, functions(db)));
    let before: Result<_> = contents(&db);

    thread::scope(|scope| {
        let hold = store.hold(Call::Save);
        scope.spawn(|| db.save().unwrap());
        hold.until_reached();
        db.unpin("text")?;
        db.setrange("text", 1000, "changed")?;
        db.hdel("hash", 500..1500)?;
        db.rename("hash", "renamed")?;
        db.expire(7, MINUTE)?;
        db.swapdb(0, 1)?;
        db.flushdb()?;
        db.swapdb(0, 1)?;
        db.connect().execute_batch([
            &["FUNCTION", "FLUSH"][..],
            &["FUNCTION", "LOAD", &library("new")],
        ]);
        db.persist(7)
    })?;
    let builder = Keyspace::builder().clock(clock);
    assert!(contents(&builder.load_from(&store.snapshot()[..])?) == before);
    assert!(contents(&store.survivor()) == contents(&db));
    Ok(())
}

impl RiggedStore {
    fn snapshot(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.load()
            .unwrap()
            .unwrap()
            .read_to_end(&mut bytes)
            .unwrap();
        bytes
    }
}
