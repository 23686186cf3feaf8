//! `ROLE`, `INFO`, `WAIT`, `REPLICAOF` and `READONLY`, in the words of Redis 8.8.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use larder::Result;
use larder::persistence::MemoryStore;
use larder::prelude::*;
use larder::replication::{Feed, Replica};

use super::{Pair, run};
use crate::fixtures::MINUTE;

fn assert_info(db: &Keyspace, expected: &[&str]) {
    let info = run(db, "INFO replication stats");
    let lines: Vec<_> = info.as_str().unwrap().lines().collect();
    for line in expected {
        assert!(lines.contains(line), "no {line} in {lines:#?}");
    }
}

#[test]
fn role_and_info_follow_the_link() -> Result<()> {
    let (primary, copy) = (Keyspace::new(), Keyspace::new());
    let addresses = ["127.0.0.1:1", "127.0.0.1:2"].map(|it| it.parse().unwrap());
    let mut replica = Replica::new(&copy)?.with_addresses(addresses[0], addresses[1]);
    let role = |state: &str, offset: i64| {
        Reply::array([
            Reply::from("slave"),
            "127.0.0.1".into(),
            1.into(),
            state.into(),
            offset.into(),
        ])
    };
    assert_eq!(run(&copy, "ROLE"), role("connect", -1));
    assert_info(&copy, &["role:slave", "master_link_status:down"]);
    let replicaof = || run(&copy, "CONFIG GET replicaof");
    assert_eq!(replicaof(), Reply::map([("replicaof", "127.0.0.1 1")]));

    let feed = Feed::new(&primary);
    feed.receive(&replica.connect()?)?;
    let mut pair = Pair { feed, replica };
    primary.set("k", "v")?;
    pair.step()?;
    assert_eq!(run(&copy, "ROLE"), role("sync", -1));
    pair.catch_up()?;
    assert_eq!(run(&copy, "ROLE"), role("connected", 9));
    assert_info(&copy, &["master_link_status:up", "slave_repl_offset:9"]);
    assert_eq!(run(&copy, "HELLO").get("role"), Some(&"replica".into()));

    primary.set("k", "w")?;
    let replicas = Reply::array([Reply::array(["127.0.0.1", "2", "9"])]);
    assert_eq!(
        run(&primary, "ROLE"),
        Reply::array(["master".into(), 18.into(), replicas])
    );
    assert_eq!(primary.replication().replicas[0].lag, Some(9));
    assert_info(
        &primary,
        &["connected_slaves:1", "sync_full:1", "sync_partial_ok:0"],
    );
    run(&primary, "CONFIG RESETSTAT");
    assert_info(&primary, &["sync_full:0", "master_repl_offset:18"]);

    assert!(run(&copy, "REPLICAOF no one").is_ok());
    assert_eq!(replicaof(), Reply::map([("replicaof", "")]));
    let previous = format!("master_replid2:{:040x}", primary.replication().history);
    assert_info(&copy, &["role:master", &previous, "second_repl_offset:10"]);
    assert!(run(&copy, "REPLICAOF 127.0.0.1 1").is_error());
    Ok(())
}

#[test]
fn a_replica_refuses_writes_with_readonly() -> Result<()> {
    let db = Keyspace::new();
    db.mset([("over", 1), ("the limit", 2)])?;
    db.set_max_keys(Some(1))?;
    let _replica = Replica::new(&db)?;
    let read_only = Reply::error("READONLY You can't write against a read only replica.");
    for command in ["SET a 1", "BLPOP a 1", "FLUSHALL", "SORT a"] {
        assert_eq!(run(&db, command), read_only);
    }
    #[cfg(feature = "lua")]
    assert_eq!(run(&db, "EVAL #!lua\nreturn(1) 0"), read_only);
    assert!(run(&db, "WAIT 0 0").is_error());
    Ok(())
}

#[test]
fn wait_blocks_until_replicas_acknowledge_or_the_clock_times_it_out() -> Result<()> {
    let (clock, context) = (ManualClock::new(), &mut Context::from_waker(Waker::noop()));
    let primary = Keyspace::builder()
        .clock(clock.clone())
        .store(MemoryStore::new())
        .build()?;
    let mut pairs = [(); 2].map(|()| Pair::synced(&primary, &Keyspace::new()).unwrap());
    assert_eq!(run(&primary, "WAIT 2 0"), 2.into());
    primary.set("key", 1)?;

    let [mut first, mut second] = [(); 2].map(|()| primary.connect());
    let mut for_one = pin!(first.execute_async(["WAIT", "1", "0"]));
    let mut for_two = pin!(second.execute_async(["WAIT", "2", "100000"]));
    assert!(for_one.as_mut().poll(context).is_pending());
    assert!(for_two.as_mut().poll(context).is_pending());
    assert_eq!(primary.stats().blocked, 2);
    pairs[0].catch_up()?;
    assert_eq!(for_one.poll(context), Poll::Ready(1.into()));
    assert!(for_two.as_mut().poll(context).is_pending());
    clock.advance(2 * MINUTE);
    assert_eq!(for_two.poll(context), Poll::Ready(1.into()));

    let nested = primary
        .connect()
        .execute_batch([&["MULTI"][..], &["WAIT", "2", "0"], &["EXEC"]]);
    assert_eq!(nested[2], Reply::array([1]));
    Ok(())
}

#[test]
fn config_sets_the_backlog() -> Result<()> {
    let db = Keyspace::new();
    assert!(run(&db, "CONFIG SET repl-backlog-size 16kb").is_ok());
    Pair::synced(&db, &Keyspace::new())?;
    (0..100).try_for_each(|id| db.set(id, [0; 500]))?;
    assert!((14 << 10..18 << 10).contains(&db.replication().backlog.unwrap().count()));
    assert_info(&db, &["repl_backlog_size:16384"]);
    Ok(())
}
