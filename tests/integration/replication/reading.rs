//! What the users of a replica see, and what they cannot do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use larder::eviction::{Candidate, EvictionPolicy};
use larder::prelude::*;
use larder::replication::Replica;
use larder::{Error, Result, Watch};

use super::{Pair, run};
use crate::fixtures::{MINUTE, fill, with_clock};

#[test]
fn expired_keys_and_fields_are_hidden_and_kept_until_the_primary_removes_them() -> Result<()> {
    let ((primary, primary_clock), (copy, clock)) = (with_clock()?, with_clock()?);
    primary.set_ex("key", 1, MINUTE)?;
    primary.hset("hash", [("gone", 1), ("stays", 2)])?;
    primary.hset("all", [("gone", 1)])?;
    run(&primary, "HEXPIRE hash 60 FIELDS 1 gone");
    run(&primary, "HEXPIRE all 60 FIELDS 1 gone");
    let mut pair = Pair::synced(&primary, &copy)?;
    clock.advance(2 * MINUTE);

    assert!(!copy.exists("key")? && !copy.exists("all")?);
    assert_eq!((copy.hlen("hash")?, copy.hget("hash", "gone")?), (1, None));
    assert_eq!(copy.atomically(["hash"], |tx| tx.hlen("hash"))?, 1);
    assert_eq!(copy.atomically(["key"], |tx| tx.get("key"))?, None);
    assert_eq!(copy.keys("*")?, ["hash"]);
    let scanned = run(&copy, "SCAN 0 COUNT 100");
    assert_eq!(scanned.as_array().unwrap()[1], Reply::array(["hash"]));
    #[cfg(feature = "lua")]
    assert_eq!(
        run(&copy, "EVAL return(redis.call('hlen','hash')) 0"),
        1.into()
    );
    assert_eq!((copy.dbsize()?, copy.stats().expired), (3, 0));

    // The primary's clock is the one that counts.
    primary.persist("key")?;
    primary.hset("hash", [("new", 3)])?;
    pair.catch_up()?;
    assert_eq!((copy.get_as("key")?, copy.hlen("hash")?), (Some(1), 2));
    primary_clock.advance(2 * MINUTE);
    pair.catch_up()?;
    assert_eq!(copy.dbsize()?, 2);
    Ok(())
}

#[test]
fn a_replica_neither_evicts_nor_expires_until_it_is_promoted() -> Result<()> {
    let (primary, clock) = (Keyspace::new(), ManualClock::new());
    let limited = Keyspace::builder()
        .max_keys(10)
        .eviction(Eviction::AllKeysLru);
    let copy = limited.clock(clock.clone()).build()?;
    let mut pair = Pair::synced(&primary, &copy)?;
    fill(&primary, 0..100)?;
    pair.catch_up()?;
    assert!(run(&copy, "CONFIG SET maxkeys 20").is_ok());
    assert_eq!(copy.dbsize()?, 100);
    copy.promote()?;
    assert_eq!(copy.dbsize()?, 20);

    copy.flushall()?;
    copy.set_ex("key", 1, MINUTE)?;
    let _replica = Replica::new(&copy)?;
    clock.advance(2 * MINUTE);
    assert_eq!(copy.dbsize()?, 1);
    copy.promote()?;
    assert_eq!(copy.dbsize()?, 0);
    Ok(())
}

#[test]
fn counting_a_hyperloglog_does_not_change_it() -> Result<()> {
    let (primary, copy) = (Keyspace::new(), Keyspace::new());
    primary.pfadd("visitors", ["ann", "bob"])?;
    let mut pair = Pair::synced(&primary, &copy)?;
    assert_eq!(copy.pfcount("visitors")?, 2);
    assert_eq!(copy.get("visitors")?, primary.get("visitors")?);
    primary.pfcount("visitors")?;
    pair.catch_up()?;
    assert_eq!(copy.get("visitors")?, primary.get("visitors")?);
    Ok(())
}

#[test]
fn blocked_readers_watches_and_subscribers_hear_of_applied_changes() -> Result<()> {
    let (primary, copy) = (Keyspace::new(), Keyspace::new());
    primary.set("key", 1)?;
    let mut pair = Pair::synced(&primary, &copy)?;
    let (mut watcher, mut reader) = (copy.connect(), copy.connect());
    watcher.execute(["WATCH", "key"]);
    run(&copy, "CONFIG SET notify-keyspace-events EA");
    let mut events = copy.psubscribe(["__keyevent@0__:*"])?;
    let read = std::thread::spawn(move || reader.execute("XREAD BLOCK 0 STREAMS log $".split(' ')));
    while copy.stats().blocked == 0 && !read.is_finished() {
        std::thread::yield_now();
    }

    run(&primary, "XADD log 1-1 field value");
    run(&primary, "DEL key");
    pair.catch_up()?;
    assert_eq!(read.join().unwrap(), run(&primary, "XREAD STREAMS log 0"));
    assert!(watcher.execute_batch([["MULTI"], ["EXEC"]])[1].is_null());
    assert_eq!(events.try_recv()?.unwrap().channel(), "__keyevent@0__:del");
    Ok(())
}

#[test]
fn a_watch_is_tripped_by_the_expiry_of_its_key_and_not_by_the_later_removal() -> Result<()> {
    let ((primary, primary_clock), (copy, clock)) = (with_clock()?, with_clock()?);
    primary.set_ex("hidden", 1, MINUTE)?;
    primary.set_ex("shown", 1, 3 * MINUTE)?;
    let mut pair = Pair::synced(&primary, &copy)?;
    let is_intact = |watch: Watch| watch.atomically(["key"], |_| Ok(())).unwrap().is_some();

    let before = copy.watch(["hidden"])?;
    clock.advance(2 * MINUTE);
    assert!(!is_intact(before));

    let (hidden, shown) = (copy.watch(["hidden"])?, copy.watch(["shown"])?);
    let revived = copy.watch(["hidden"])?;
    primary_clock.advance(4 * MINUTE);
    pair.catch_up()?;
    assert_eq!(copy.dbsize()?, 0);
    assert!(is_intact(hidden) && !is_intact(shown));
    primary.set("hidden", 2)?;
    pair.catch_up()?;
    assert!(!is_intact(revived));
    Ok(())
}

#[test]
fn a_replica_over_its_limit_does_not_look_for_victims() -> Result<()> {
    struct Counting(Arc<AtomicUsize>);
    impl EvictionPolicy for Counting {
        fn name(&self) -> &str {
            "counting"
        }

        fn rank(&self, _: &Candidate) -> u64 {
            self.0.fetch_add(1, Relaxed) as u64
        }
    }
    let (primary, ranked) = (Keyspace::new(), Arc::default());
    let limited = Keyspace::builder().max_memory(100_000);
    let copy = limited
        .eviction_policy(Counting(Arc::clone(&ranked)))
        .build()?;
    let mut pair = Pair::synced(&primary, &copy)?;
    (0..3000).try_for_each(|id| primary.set(id, [0; 1000]))?;
    pair.catch_up()?;
    assert_eq!((copy.dbsize()?, ranked.load(Relaxed)), (3000, 0));
    Ok(())
}

#[test]
fn becoming_a_replica_ends_blocked_calls_and_every_write() -> Result<()> {
    let db = Keyspace::new();
    let (waiting, served) = (db.blpop(["jobs"], None), db.blpop(["other"], None));
    let copies = db.wait_for_replicas(1, None);
    db.rpush("other", [1])?;
    let _replica = Replica::new(&db)?;
    assert_eq!(waiting.wait(), Err(Error::Demoted));
    assert_eq!(copies.wait(), Err(Error::Demoted));
    drop(served);
    assert_eq!(db.dbsize()?, 0);
    assert_eq!(db.blpop(["jobs"], None).wait(), Err(Error::ReadOnly));
    assert_eq!(db.flushall(), Err(Error::ReadOnly));
    Ok(())
}

#[cfg(feature = "lua")]
#[test]
fn functions_are_replicated_and_replaced_by_a_full_sync() -> Result<()> {
    let load = |db: &Keyspace, name: &str| {
        let source = format!(
            "#!lua name={name}\nredis.register_function{{function_name='{name}', \
             callback=function() return 7 end, flags={{'no-writes'}}}}"
        );
        db.connect().execute(["FUNCTION", "LOAD", &source])
    };
    let (primary, copy) = (Keyspace::new(), Keyspace::new());
    assert!(!load(&copy, "old").is_error() && !load(&primary, "early").is_error());
    let mut pair = Pair::synced(&primary, &copy)?;
    load(&primary, "late");
    pair.catch_up()?;
    let call = |name| run(&copy, &format!("FCALL {name} 0")).as_integer();
    assert_eq!(["old", "early", "late"].map(call), [None, Some(7), Some(7)]);
    Ok(())
}
