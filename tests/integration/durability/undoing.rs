//! A call that would hand data out leaves it in place when the log fails.

use std::thread;

use larder::persistence::Fsync;
use larder::prelude::*;
use larder::{Error, Result};

use super::rigged::{Call, RiggedStore};
use crate::fixtures::MINUTE;

const CONTENTS: &[&str] = &[
    "SET text old EX 1000",
    "SETRANGE long 9000 old",
    "APPEND long er",
    "RPUSH list a b c",
    "RPUSH short only",
    "EXPIRE short 1000",
    "SADD set 1 2 3",
    "ZADD ranking 1 a 2 b 3 c",
    "HSET hash a 1 b 2 c 3",
    "HEXPIRE hash 1000 FIELDS 1 a",
    "XADD stream 1 f v",
    "XADD stream 2 f v",
    "XGROUP CREATE stream group 0",
    "XGROUP CREATECONSUMER stream group bob",
    "XREADGROUP GROUP group ann COUNT 1 STREAMS stream >",
];

/// Commands that are sent as one pipeline are joined by `; `.
const TAKERS: &[&str] = &[
    "LPOP list",
    "RPOP list 2",
    "LPOP list 9",
    "LPOP short",
    "LMPOP 2 none list RIGHT COUNT 2",
    "LMOVE list short LEFT LEFT",
    "LMOVE short new LEFT RIGHT",
    "RPOPLPUSH list list",
    "BLPOP list 0",
    "BLMOVE short list LEFT RIGHT 0",
    "SPOP set",
    "SPOP set 2",
    "SPOP set 3",
    "ZPOPMIN ranking",
    "ZPOPMAX ranking 2",
    "ZMPOP 1 ranking MIN COUNT 5",
    "BZPOPMAX ranking 0",
    "GETDEL text",
    "GETSET text new",
    "SET text longer GET",
    "GETEX text PXAT 1",
    "SETBIT text 1 0",
    "BITFIELD text SET u8 0 1 SET u8 0 2",
    "HGETDEL hash FIELDS 2 a b",
    "HGETDEL hash FIELDS 3 a b c",
    "HGETEX hash PXAT 1 FIELDS 1 a",
    "XREADGROUP GROUP group bob STREAMS stream >",
    "XREADGROUP GROUP group bob BLOCK 0 NOACK STREAMS stream >",
    "XREADGROUP GROUP group ann STREAMS stream 0",
    "XCLAIM stream group bob 0 1",
    "XAUTOCLAIM stream group bob 0 0",
    "LPOP list; LPOP list; RPOP list",
    "MULTI; LRANGE list 0 1; LTRIM list 2 -1; INCR taken; EXEC",
    "MULTI; LPOP list; RPUSH new a; EXEC",
    "MULTI; LPOP list; SETRANGE long 9003 across; EXPIRE long 9; APPEND long end; EXEC",
    "MULTI; SETRANGE long 5 new; GETDEL long; EXEC",
    #[cfg(feature = "lua")]
    "EVAL return{redis.call('GET','text'),redis.call('DEL','text','set')} 0",
];

/// All that a caller could take, and where the stream's group stands.
fn contents(db: &Keyspace) -> Result<(String, Reply)> {
    let pending = ["XPENDING", "stream", "group", "-", "+", "9"];
    Ok((db.describe()?, db.connect().execute(pending)))
}

/// Makes `take` fail in each way, and checks the keyspace, a restart, and one after the disk works.
fn check(name: &str, take: impl Fn(&Keyspace) -> bool) -> Result<()> {
    for (fsync, call) in [(Fsync::Always, Call::Sync), (Fsync::No, Call::Append)] {
        let (db, store, clock) = RiggedStore::open(fsync);
        let replies = (db.connect()).execute_batch(CONTENTS.iter().map(|it| it.split(' ')));
        assert!(!replies.iter().any(Reply::is_error));
        db.pin("short")?;
        let before = contents(&db)?;
        store.fail(&[call, Call::Save]);
        assert!(take(&db), "{name} did not fail");
        assert_eq!(contents(&db)?, before, "{name}");
        assert_eq!(contents(&store.survivor_at(&clock))?, before, "{name}");

        store.heal();
        db.sync()?;
        assert_eq!(contents(&store.survivor_at(&clock))?, before, "{name}");
        assert!(db.is_pinned("short")?, "{name}");
    }
    Ok(())
}

#[test]
fn each_command_that_hands_data_out_leaves_it_in_place() -> Result<()> {
    TAKERS.iter().try_for_each(|pipeline| {
        check(pipeline, |db| {
            let commands = pipeline.split("; ").map(|it| it.split(' '));
            let last = db.connect().execute_batch(commands).pop().unwrap();
            last.as_error().is_some_and(|it| it.starts_with(b"MISCONF"))
        })
    })
}

#[test]
fn so_do_typed_calls_alone_in_a_transaction_and_in_a_batch() -> Result<()> {
    let calls: [fn(&Keyspace) -> Result<()>; 6] = [
        |db| db.lpop("list").map(drop),
        |db| db.blpop(["short"], None).wait().map(drop),
        |db| db.getdel("text").map(drop),
        |db| {
            db.atomically(["text", "new"], |tx| {
                tx.get("text").and(tx.rename("text", "new"))
            })
        },
        |db| db.batch(|db| db.lpop("list").and(db.spop("set")).map(drop)),
        |db| crate::fixtures::block_on(db.batch_async(|db| db.lpop("short").map(drop))),
    ];
    (calls.iter().enumerate()).try_for_each(|(index, call)| {
        let fails = |db: &Keyspace| matches!(call(db), Err(Error::NotDurable(_)));
        check(&format!("call {index}"), fails)
    })
}

#[test]
fn an_element_that_was_handed_to_a_blocked_call_is_there_once() -> Result<()> {
    let (db, store, _) = RiggedStore::open(Fsync::Always);
    let blocked = db.blpop(["jobs"], None);
    store.fail(&[Call::Sync, Call::Save]);
    assert!(db.rpush("jobs", ["job"]).is_err() && blocked.wait().is_err());
    assert_eq!(db.lrange("jobs", ..)?, ["job"]);
    Ok(())
}

#[test]
fn a_batch_whose_pop_was_undone_fails_even_if_the_log_works_again() -> Result<()> {
    let (db, store, clock) = RiggedStore::open(Fsync::Always);
    db.rpush("jobs", ["job"])?;
    let outcome = db.batch(|db| {
        let job = db.lpop("jobs")?;
        store.fail(&[Call::Sync]);
        // Another caller meets the failure first.
        let _ = thread::scope(|scope| scope.spawn(|| db.set("other", 1)).join());
        store.heal();
        clock.advance(MINUTE);
        db.set("later", 1).map(|()| job)
    });
    assert_eq!(outcome.is_err(), db.exists("jobs")?);
    Ok(())
}

#[test]
fn consumers_get_each_job_once_however_often_the_log_fails() -> Result<()> {
    let (db, store, _) = RiggedStore::open(Fsync::Always);
    db.rpush("jobs", 0..300)?;
    let consume = || {
        let mut taken = Vec::new();
        loop {
            match db.lpop("jobs") {
                Ok(Some(job)) => taken.push(job),
                Ok(None) => return taken,
                Err(_) => {
                    store.heal();
                    let _ = db.sync();
                    continue;
                }
            }
            if taken.len() % 10 == 0 {
                store.fail(&[Call::Sync]);
            }
        }
    };
    let mut taken = thread::scope(|scope| {
        let consumers = [(); 3].map(|()| scope.spawn(consume));
        consumers.map(|it| it.join().unwrap()).concat()
    });
    let count = taken.len();
    taken.sort();
    taken.dedup();
    assert_eq!((count, taken.len()), (300, 300));
    Ok(())
}
