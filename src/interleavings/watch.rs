//! `WATCH`: a transaction runs only if nothing has come between, and then it does run.

use super::{TICK, any, builder, explore, keyspace, numbers, together, validate};
use crate::engine::Scope;
use crate::prelude::*;
use crate::sync::thread;
use crate::{Error, Result};

/// Adds one to the counter by reading and writing it, and returns how many attempts failed.
fn increment(db: &Keyspace) -> Result<usize> {
    let mut failures = 0;
    loop {
        let watch = db.watch(["counter"])?;
        let [seen] = numbers(db, ["counter"])?;
        match watch.atomically(["counter"], |tx| tx.set("counter", seen + 1))? {
            Some(()) => return Ok(failures),
            None => failures += 1,
        }
    }
}

fn increment_by_commands(db: &Keyspace) -> Result<usize> {
    let (mut connection, mut failures) = (db.connect(), 0);
    loop {
        assert!(connection.execute(["WATCH", "counter"]).is_ok());
        let next = (numbers(db, ["counter"])?[0] + 1).to_string();
        let queue = [&["MULTI"][..], &["SET", "counter", &next], &["EXEC"]];
        match connection.execute_batch(queue)[2].is_null() {
            false => return Ok(failures),
            true => failures += 1,
        }
    }
}

#[test]
fn optimistic_increments_are_never_lost() {
    let had_to_retry = explore(|| {
        let db = keyspace()?;
        let failures = together([&|| increment(&db), &|| increment_by_commands(&db), &|| {
            db.incr("counter").map(|_| 0)
        }]);
        assert_eq!(numbers(&db, ["counter"])?, [3]);
        assert!(failures.iter().all(|&it| it <= 2), "one for each rival");
        validate(db);
        Ok(failures != [0; 3])
    });
    assert_eq!(had_to_retry, [false, true]);
}

#[test]
fn of_two_who_each_watch_the_other_only_one_goes_ahead() {
    explore(|| {
        let db = keyspace()?;
        let enter = |own, other| {
            let watch = db.watch([other])?;
            Ok(!db.exists(other)? && watch.atomically([own], |tx| tx.set(own, 1))?.is_some())
        };
        let [first, second] = together([&|| enter("a", "b"), &|| enter("b", "a")]);
        assert_ne!(first, second);
        validate(db);
        Ok(())
    });
}

#[test]
fn every_kind_of_change_trips_a_watch() {
    const CHANGES: [fn(&Keyspace) -> Result<()>; 7] = [
        |db| db.del("key").map(drop),
        |db| db.rename("key", "elsewhere"),
        |db| db.set("new", 2).and(db.rename("new", "key")),
        |db| db.flushall(),
        |db| db.swapdb(0, 1),
        |db| db.mset([("evicts", 1), ("the key", 1)]),
        |db| db.expire("key", TICK).map(|_| thread::sleep(4 * TICK)),
    ];
    let has_run = explore(|| {
        let db = builder()
            .max_keys(2)
            .eviction(Eviction::AllKeysLru)
            .build()?;
        db.set("key", 1)?;
        let act = || {
            let watch = db.watch(["key"])?;
            let seen = db.get("key")?;
            let found = watch.atomically(["key"], |tx| tx.get("key"))?;
            assert!(found.as_ref().is_none_or(|found| *found == seen));
            Ok(found.is_some())
        };
        let [has_run, _] = together([&act, &|| any(&CHANGES)(&db).map(|()| true)]);
        validate(db);
        Ok(has_run)
    });
    assert_eq!(has_run, [false, true]);
}

#[test]
fn an_undone_write_and_other_watchers_trip_nothing() {
    explore(|| {
        let db = keyspace()?;
        let act = || {
            let outcome = db
                .watch(["key"])?
                .atomically(["own"], |tx| tx.incr("own"))?;
            assert!(outcome.is_some());
            Ok(())
        };
        let fail = || {
            let outcome = db.atomically(["key"], |tx| {
                tx.set("key", 1).and(Err::<(), _>(Error::NoSuchKey))
            });
            assert_eq!(outcome, Err(Error::NoSuchKey));
            Ok(())
        };
        together([&act, &act, &fail]);
        let watched = db
            .engine()
            .transact(Scope::Everything, |txn| Ok(txn.count_watched_keys()));
        assert_eq!(watched, Ok(0));
        validate(db);
        Ok(())
    });
}
