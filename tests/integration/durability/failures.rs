//! Stores that fail, panic or use the keyspace.

use std::panic::resume_unwind;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use larder::persistence::{Durability, Fsync};
use larder::prelude::*;
use larder::replication::{Feed, Replica};
use larder::{Error, Result};

use super::eventually;
use super::rigged::{Call, RiggedStore};
use crate::fixtures::{MINUTE, fill};

fn is_suspended<T>(outcome: Result<T>) -> bool {
    matches!(outcome, Err(Error::WritesSuspended(_)))
}

/// Fails a write to `hit`, and keeps the log from being mended.
fn break_log(db: &Keyspace, store: &RiggedStore, call: Call) {
    store.fail(&[call, Call::Save]);
    let error = db.set("hit", 1).unwrap_err();
    assert!(matches!(error, Error::NotDurable(_)), "{error}");
    assert!(error.to_string().contains("not durable"));
}

#[test]
fn a_failed_write_is_visible_and_writing_resumes_after_a_snapshot() -> Result<()> {
    let cases = [
        (Fsync::Always, Call::Sync),
        (Fsync::Always, Call::Append),
        (Fsync::No, Call::Append),
    ];
    for (fsync, call) in cases {
        let (db, store, clock) = RiggedStore::open(fsync);
        db.set("before", 1)?;
        break_log(&db, &store, call);
        clock.advance(MINUTE);
        assert!(db.exists("hit")? && is_suspended(db.set("refused", 1)) && db.sync().is_err());
        let stats = db.persistence().unwrap();
        assert!(stats.log_error.is_some() && stats.save_error.is_some());

        store.heal();
        clock.advance(MINUTE);
        db.set("after", 1)?;
        let stats = db.persistence().unwrap();
        assert_eq!((stats.log_error, stats.save_error), (None, None));
        assert_eq!(store.survivor().describe()?, db.describe()?);
        assert_eq!(db.dbsize()?, 3);
    }
    Ok(())
}

#[test]
fn a_failed_background_sync_suspends_writes() -> Result<()> {
    let (db, store, _) = RiggedStore::open(Fsync::EverySec);
    store.fail(&[Call::Sync]);
    db.set("key", 1)?;
    eventually(|| db.persistence().unwrap().log_error.is_some());
    assert!(is_suspended(db.set("key", 2)));
    store.heal();
    eventually(|| db.set("key", 3).is_ok());
    Ok(())
}

#[test]
fn a_replica_acknowledges_nothing_until_its_log_is_mended() -> Result<()> {
    let (primary, (copy, store, clock)) = (Keyspace::new(), RiggedStore::open(Fsync::Always));
    let mut replica = Replica::new(&copy)?;
    let mut sync = || {
        let feed = Feed::new(&primary);
        feed.receive(&replica.connect()?)?;
        while let Some(bytes) = feed.try_next()? {
            feed.receive(&replica.receive(&bytes)?)?;
        }
        Ok(primary.replication().replicas[0].lag)
    };
    sync()?;
    store.fail(&[Call::Sync, Call::Save]);
    primary.set("key", 1)?;
    assert!(matches!(sync(), Err(Error::NotDurable(_))));
    assert!(is_suspended(sync()));

    store.heal();
    clock.advance(MINUTE);
    primary.set("later", 1)?;
    assert_eq!((sync()?, primary.replication().full_syncs), (Some(0), 1));
    assert_eq!(store.survivor().describe()?, primary.describe()?);
    Ok(())
}

#[test]
fn snapshots_are_retried_after_ever_longer_pauses() {
    let (db, store, clock) = RiggedStore::open(Fsync::Always);
    break_log(&db, &store, Call::Append);
    let failed_saves = || db.persistence().unwrap().failed_saves;
    (0..10).for_each(|_| clock.advance(MINUTE));
    let before = failed_saves();
    assert!(before >= 10);
    (0..100).for_each(|_| clock.advance(Duration::from_millis(10)));
    // Real time counts too, and this machine may be slow.
    assert!(failed_saves() <= before + 1);
    clock.advance(Duration::from_secs(10));
    assert!(failed_saves() > before);
}

#[test]
fn while_writes_are_suspended_reads_expiry_and_eviction_go_on() -> Result<()> {
    let (db, store, clock) =
        RiggedStore::open_with(Keyspace::builder().eviction(Eviction::AllKeysLru));
    fill(&db, 0..20)?;
    db.set_ex("brief", 1, MINUTE)?;
    break_log(&db, &store, Call::Sync);
    clock.advance(2 * MINUTE);
    assert_eq!(db.dbsize()?, 21);
    db.set_max_keys(Some(5))?;
    assert_eq!(db.keys("*")?.len(), 5);

    store.heal();
    clock.advance(MINUTE);
    assert_eq!(store.survivor().describe()?, db.describe()?);
    Ok(())
}

/// Each operation that a command reaches is tried by the library's `command::replay_test`.
#[test]
fn while_writes_are_suspended_typed_writes_change_nothing_and_typed_reads_succeed() -> Result<()> {
    let (db, store, _) = RiggedStore::open(Fsync::Always);
    db.rpush("list", [2, 1])?;
    db.pfadd("visitors", ["ann"])?;
    db.pin("visitors")?;
    break_log(&db, &store, Call::Sync);
    let before = db.describe()?;
    let writes = [
        db.set("hit", 2),
        db.pin("list").map(drop),
        db.unpin("visitors").map(drop),
        db.atomically(["list"], |tx| tx.lpop("list")).map(drop),
        db.batch(|db| db.del("list")).map(drop),
        db.blpop(["list"], None).wait().map(drop),
        db.blmove("list", "other", End::Front, End::Front, None)
            .wait()
            .map(drop),
        db.sort_store("sorted", "list", SortOptions::default())
            .map(drop),
        db.flushdb(),
        db.flushall(),
        db.swapdb(0, 1),
        #[cfg(feature = "lua")]
        db.function_load("#!lua name=a\nredis.register_function('f', function() end)")
            .map(drop),
    ];
    for (index, outcome) in writes.into_iter().enumerate() {
        assert!(is_suspended(outcome), "write {index}");
    }
    assert_eq!(db.sort("list", SortOptions::default())?, ["1", "2"]);
    assert_eq!(db.atomically(["list"], |tx| tx.llen("list"))?, 2);
    assert_eq!((db.pfcount("visitors")?, db.touch_many(["list"])?), (1, 1));
    assert!(db.is_pinned("visitors")? && !db.is_pinned("list")?);
    assert_eq!((db.scan().count(), db.describe()?), (3, before));
    Ok(())
}

#[test]
fn only_the_replies_of_a_batchs_writes_become_errors() {
    let commands = ["GET a", "SET a 1", "GET a", "INCR a", "PING"];
    let failing = || {
        let (db, store, _) = RiggedStore::open(Fsync::Always);
        store.fail(&[Call::Sync]);
        db.connect()
    };
    let replies = failing().execute_batch(commands.map(str::split_whitespace));
    assert_eq!(
        Vec::from_iter(replies.iter().map(Reply::is_error)),
        [false, true, false, true, false]
    );

    let (input, mut output) = (commands.join("\r\n") + "\r\n", Vec::new());
    failing()
        .serve(input.as_bytes(), &mut output, || ())
        .unwrap();
    let output = String::from_utf8(output).unwrap();
    let first_words = Vec::from_iter(output.lines().flat_map(|line| line.split(' ').next()));
    assert_eq!(
        first_words,
        ["$-1", "-MISCONF", "$1", "1", "-MISCONF", "+PONG"]
    );
}

#[test]
fn a_failed_background_save_shows_and_leaves_the_last_good_one() -> Result<()> {
    for log in [true, false] {
        let builder = Keyspace::builder().durability(Durability::default().log(log));
        let (db, store, _) = RiggedStore::open_with(builder);
        db.set("saved", 1)?;
        db.save()?;
        store.fail(&[Call::Save]);
        db.bgsave()?;
        eventually(|| db.persistence().unwrap().failed_saves == 1);
        assert!(matches!(
            db.persistence().unwrap().save_error,
            Some(Error::Storage { .. })
        ));
        db.set("later", 1)?;
        assert_eq!(store.survivor().dbsize()?, if log { 2 } else { 1 });
        assert!(matches!(db.close(), Err(Error::Storage { .. })));
    }
    Ok(())
}

#[test]
fn a_store_that_panics_has_failed() -> Result<()> {
    for call in [Call::Append, Call::Sync, Call::Save] {
        let (db, store, clock) = RiggedStore::open(Fsync::Always);
        for call in [call, Call::Name] {
            store.before(call, || resume_unwind(Box::new(())));
        }
        let error = db.set("key", 1).and(db.save()).unwrap_err();
        assert!(error.to_string().contains("the store panicked"), "{error}");
        store.heal();
        clock.advance(MINUTE);
        db.set("key", 2)?;
        assert_eq!(store.survivor().get_as("key")?, Some(2));
    }
    Ok(())
}

#[test]
fn a_store_that_uses_the_keyspace_gets_an_error() -> Result<()> {
    for call in [Call::Append, Call::Sync, Call::Save] {
        let (db, store, _) = RiggedStore::open(Fsync::Always);
        let ((sender, outcomes), inner) = (channel(), db.clone());
        store.before(call, move || {
            let (read, close) = (inner.get("key").map(drop), inner.clone().close());
            let _ = sender.send([read, close, inner.set("key", 0), inner.save(), inner.sync()]);
            Ok(())
        });
        db.set("key", 1)?;
        db.save()?;
        store.heal();
        let outcomes = Vec::from_iter(outcomes.try_iter().flatten());
        assert!(!outcomes.is_empty() && outcomes.iter().all(|it| *it == Err(Error::Reentrant)));
    }
    Ok(())
}

#[test]
fn a_write_that_outlasts_a_failure_does_not_bring_back_its_segment() -> Result<()> {
    let (db, store, _) = RiggedStore::open(Fsync::No);
    db.set("first", 1)?;
    thread::scope(|scope| {
        let hold = store.hold(Call::Append);
        // The sync fails once the other thread's write has begun, and is stuck.
        let (store, db) = (&store, &db);
        let ((begin, begun), (end, ended)) = (channel(), channel::<()>());
        let ended = std::sync::Mutex::new(ended);
        store.before(Call::Sync, move || match begin.send(()) {
            Ok(()) => Err(std::io::Error::other(
                ended.lock().unwrap().recv().unwrap_err(),
            )),
            Err(_) => Ok(()),
        });
        let syncing = scope.spawn(|| db.sync());
        begun.recv().unwrap();
        drop(begun);
        scope.spawn(|| db.set("second", "longer than the header of a segment"));
        hold.until_reached();
        drop(end);
        assert!(syncing.join().unwrap().is_err());
        scope.spawn(|| db.save());
        // Ample time for the snapshot to go ahead, if it did not wait.
        thread::sleep(Duration::from_millis(50));
    });
    db.set("third", 1)?;
    eventually(|| !db.persistence().unwrap().saving);
    assert_eq!(store.survivor().dbsize()?, 3);
    Ok(())
}
