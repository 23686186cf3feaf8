//! Each fault reaches redis-rs as the real thing does: in process and over sockets.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use larder::prelude::*;
use larder::resp::Protocol;
use larder::testing::{Fault, TokioClock};
use redis::{AsyncTypedCommands, ErrorKind, RedisError, RetryMethod, ServerErrorKind, Value};
use tokio::time::Instant;

use super::link::Link;
use super::replies::{command, describe, pipeline};
use super::site::{Backend, LARDER, Route, Site, visit};
use crate::fixtures::{MILLISECOND, MINUTE};

type Transcript = Vec<Result<Value, String>>;

/// Reads, writes that add, and writes that remove, in each way that redis-rs can send them.
async fn go_on_working(redis: &mut Link) -> Transcript {
    let mut outcomes = Vec::new();
    let lines = "GET key; SET key 2; HSET hash a 1; BLPOP jobs 1; PUBLISH news hi; DEL old; PING";
    for command in pipeline(lines).cmd_iter() {
        outcomes.push(command.query_async(redis).await);
    }
    for batch in [
        &mut pipeline("GET key; INCR key; EXPIRE none 1"),
        pipeline("GET key; INCR key; EXPIRE none 1").ignore_errors(),
        pipeline("GET key; INCR key").atomic(),
        pipeline("GET key; LLEN jobs").atomic(),
    ] {
        outcomes.push(batch.query_async(redis).await);
    }
    #[cfg(feature = "lua")]
    for name in ["GET", "INCR"] {
        let script = redis::Script::new("return redis.call(ARGV[1], KEYS[1])");
        outcomes.push(script.key("key").arg(name).invoke_async(redis).await);
    }
    Vec::from_iter(outcomes.into_iter().map(|it| it.map_err(describe)))
}

/// What a client sees once larder has `fault`, or Redis has been sent `cause`.
async fn refusals(site: Site, fault: &Fault, cause: &str) -> Result<Transcript> {
    let redis = &mut site.connect().await?;
    let setup = pipeline("MSET key 1 old 1; RPUSH jobs a b");
    setup.exec_async(redis).await?;
    match &site.backend {
        Backend::Larder(db, _) => drop(db.inject(fault.clone())?),
        Backend::Redis(_) => command(cause).exec_async(redis).await?,
    }
    Ok(go_on_working(redis).await)
}

/// What a client sees as its server dies under a command, and from then on.
async fn loss(site: Site, fault: &Fault) -> Result<Vec<String>> {
    let (mut busy, mut idle) = (site.connect().await?, site.connect().await?);
    let mut messages = site.subscribe("news", "none").await?;
    let mut errors = Vec::new();
    if let Backend::Larder(db, _) = &site.backend {
        db.inject(fault.clone().times(1))?;
        errors.push(busy.incr("key", 1).await.unwrap_err());
        db.connect().execute(["CLIENT", "KILL", "SKIPME", "no"]);
    } else {
        let mut busy = busy.clone();
        let call = tokio::spawn(async move { busy.blpop("jobs", 0.0).await });
        site.until_blocked(1).await?;
        drop(site);
        errors.push(call.await?.unwrap_err());
    }
    assert!(messages.recv().await.is_none());
    errors.push(busy.get("key").await.unwrap_err());
    errors.push(
        pipeline("GET a")
            .atomic()
            .exec_async(&mut idle)
            .await
            .unwrap_err(),
    );
    assert!(errors.iter().all(RedisError::is_connection_dropped));
    let traits = |it: RedisError| (it.kind(), it.is_unrecoverable_error(), it.retry_method());
    Ok(errors
        .into_iter()
        .map(|it| format!("{:?}", traits(it)))
        .collect())
}

/// Holds each route to larder against `reference`, and returns what that gave.
async fn compare<T: PartialEq + std::fmt::Debug>(
    reference: Route,
    observe: impl AsyncFn(Site) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let mut expected = Vec::new();
    for is_async in [false, true] {
        for protocol in [Protocol::Resp2, Protocol::Resp3] {
            expected = observe(Site::new(reference, is_async, protocol).await?).await?;
            for route in LARDER {
                let seen = observe(Site::new(route, is_async, protocol).await?).await?;
                assert_eq!(seen, expected, "{route:?}, async: {is_async}, {protocol:?}");
            }
        }
    }
    Ok(expected)
}

async fn compare_refusals(reference: Route, fault: Fault, cause: &str, code: &str) -> Result<()> {
    let seen = compare(reference, async |site| refusals(site, &fault, cause).await).await?;
    assert!(
        seen[1].as_ref().is_err_and(|it| it.contains(code)),
        "{seen:?}"
    );
    Ok(())
}

async fn compare_losses(reference: Route) -> Result<()> {
    for fault in [Fault::drop_before(), Fault::drop_after()] {
        compare(reference, async |site| loss(site, &fault).await).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn out_of_memory_is_a_redis_at_its_limit() -> Result<()> {
    let cause = "CONFIG SET maxmemory 1";
    compare_refusals(Route::Redis, Fault::out_of_memory(), cause, "OOM").await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn read_only_is_a_redis_that_has_become_a_replica() -> Result<()> {
    let silent_primary = TcpListener::bind("127.0.0.1:0")?;
    let cause = format!(
        "REPLICAOF 127.0.0.1 {}",
        silent_primary.local_addr()?.port()
    );
    compare_refusals(Route::Redis, Fault::read_only(), &cause, "READONLY").await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_dropped_connection_is_a_redis_that_was_killed() -> Result<()> {
    compare_losses(Route::Redis).await
}

#[tokio::test]
async fn faults_are_the_same_in_process_as_over_a_socket() -> Result<()> {
    for (fault, code) in [
        (Fault::out_of_memory(), "OOM"),
        (Fault::read_only(), "READONLY"),
        (Fault::loading(), "LOADING"),
        (Fault::moved("127.0.0.1:7001"), "MOVED"),
    ] {
        compare_refusals(Route::SyncListener, fault, "", code).await?;
    }
    compare_losses(Route::SyncListener).await
}

#[tokio::test]
async fn a_client_can_act_on_loading_and_moved() {
    visit(&LARDER, async |site| {
        let redis = &mut site.connect().await?;
        site.db().inject(Fault::loading().times(1))?;
        site.db().inject(Fault::moved("127.0.0.1:7001").key("a"))?;
        let loading = redis.get("a").await.unwrap_err();
        assert_eq!(
            loading.kind(),
            ErrorKind::Server(ServerErrorKind::BusyLoading)
        );
        assert!(matches!(loading.retry_method(), RetryMethod::WaitAndRetry));
        let moved = redis.get("a").await.unwrap_err();
        assert_eq!(moved.redirect_node(), Some(("127.0.0.1:7001", 15495)));
        assert_eq!(redis.get("b").await?, None);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_pipeline_stops_where_its_connection_is_dropped() {
    visit(&LARDER, async |site| {
        for (fault, expected) in [(Fault::drop_before(), 1), (Fault::drop_after(), 2)] {
            let (db, redis) = (site.db(), &mut site.connect().await?);
            db.set("n", 0)?;
            db.inject(fault.command("INCR").skip(1).times(1))?;
            let sent = pipeline("INCR n; INCR n; INCR n").exec_async(redis).await;
            assert!(sent.unwrap_err().is_connection_dropped());
            assert_eq!(db.get_as("n")?, Some(expected));
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_delay_holds_one_connection_until_the_clock_moves() {
    visit(&LARDER, async |site| {
        let (mut slow, mut other) = (site.connect().await?, site.connect().await?);
        let fault = site
            .db()
            .inject(Fault::delay(60 * MINUTE).command("INCRBY"))?;
        let call = tokio::spawn(async move { slow.incr("n", 1).await });
        while fault.fired() == 0 {
            tokio::time::sleep(MILLISECOND).await;
        }
        assert_eq!(other.get("n").await?, None);
        site.pass(60 * MINUTE).await;
        assert_eq!(call.await??, 1);
        Ok(())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_delay_trips_a_response_timeout_and_the_command_still_runs() -> Result<()> {
    let db = Keyspace::builder().clock(TokioClock::new()).build()?;
    let mut redis = db.connect_multiplexed().await?;
    redis.set_response_timeout(Duration::from_secs(45));
    db.inject(Fault::delay(MINUTE).times(1))?;
    let start = Instant::now();
    assert!(redis.incr("n", 1).await.unwrap_err().is_timeout());
    assert_eq!(redis.incr("n", 1).await?, 2);
    assert_eq!(start.elapsed(), MINUTE);
    Ok(())
}

#[tokio::test]
async fn cluster_rules_give_redis_rs_its_cross_slot_error() -> Result<()> {
    let db = Keyspace::builder().cluster_rules().build()?;
    let across = command("MGET a b");
    let from_async = across
        .exec_async(&mut db.connect_multiplexed().await?)
        .await;
    for refused in [across.exec(&mut db.connect()), from_async] {
        assert_eq!(
            refused.unwrap_err().kind(),
            ServerErrorKind::CrossSlot.into()
        );
    }
    Ok(())
}
