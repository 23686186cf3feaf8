//! A keyspace on tokio's paused time.

use std::time::Duration;

use anyhow::Result;
use larder::Clock;
use larder::prelude::*;
use larder::testing::TokioClock;
use redis::{AsyncConnectionConfig, AsyncTypedCommands};
use tokio::time::{Instant, advance, sleep};

use super::listeners::listen_async;
use super::replies::command;
use crate::fixtures::{MILLISECOND, MINUTE, with_removals};

const DAY: Duration = Duration::from_secs(86_400);

fn keyspace() -> larder::Result<Keyspace> {
    Keyspace::builder().clock(TokioClock::new()).build()
}

#[tokio::test(start_paused = true)]
async fn keys_and_fields_are_gone_once_their_time_has_passed() -> Result<()> {
    let db = keyspace()?;
    let redis = &mut db.connect_multiplexed().await?;
    redis.set_ex("code", 1, 60).await?;
    redis.hset("user", "token", 1).await?;
    command("HEXPIRE user 120 FIELDS 1 token")
        .exec_async(redis)
        .await?;
    advance(MINUTE).await;
    assert_eq!(db.dbsize()?, 2);
    advance(MILLISECOND).await;
    assert_eq!(db.stats().keys, 1);
    sleep(MINUTE).await;
    assert_eq!(command("DBSIZE").query_async::<u32>(redis).await?, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_listener_has_heard_by_the_time_that_advance_returns() -> Result<()> {
    let (db, removals) = with_removals(Keyspace::builder().clock(TokioClock::new()))?;
    for (key, minutes) in [("late", 3), ("early", 1), ("middle", 2)] {
        db.set_ex(key, 1, minutes * MINUTE)?;
    }
    sleep(MILLISECOND).await;
    for key in ["early", "middle", "late"] {
        assert!(removals.try_recv().is_err());
        advance(MINUTE).await;
        assert_eq!(removals.try_recv()?.key(), key.as_bytes());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_idle_runtime_skips_to_an_expiry_that_is_awaited() -> Result<()> {
    let (db, start) = (keyspace()?, Instant::now());
    db.set_ex("session", 1, DAY)?;
    let mut pubsub = db.connect_pubsub().await?;
    pubsub.subscribe("__keyevent@0__:expired").await?;
    db.set_keyspace_events("Ex".parse()?);
    let event = futures_util::StreamExt::next(&mut pubsub.on_message()).await;
    assert_eq!(event.unwrap().get_payload_bytes(), b"session");
    assert_eq!(start.elapsed(), DAY + MILLISECOND);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_idle_runtime_skips_to_the_timeout_of_a_blocked_command() -> Result<()> {
    let (mut redis, start) = (keyspace()?.connect_multiplexed().await?, Instant::now());
    assert_eq!(redis.blpop("jobs", DAY.as_secs_f64()).await?, None);
    assert_eq!(start.elapsed(), DAY);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_idle_runtime_skips_to_when_an_entry_can_be_claimed() -> Result<()> {
    let (redis, start) = (
        &mut keyspace()?.connect_multiplexed().await?,
        Instant::now(),
    );
    for line in [
        "XADD s 1-1 a b",
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g ann STREAMS s >",
        "XREADGROUP GROUP g bo BLOCK 0 CLAIM 86400000 STREAMS s >",
    ] {
        command(line).exec_async(redis).await?;
    }
    assert_eq!(start.elapsed(), DAY);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn time_stream_ids_and_idle_times_follow() -> Result<()> {
    let redis = &mut keyspace()?.connect_multiplexed().await?;
    let (before, _): (u64, u64) = command("TIME").query_async(redis).await?;
    redis.set("key", 1).await?;
    advance(DAY).await;
    let id = redis.xadd("stream", "*", &[("a", 1)]).await?.unwrap();
    assert!(id.starts_with(&(before + DAY.as_secs()).to_string()));
    assert_eq!(redis.object_idletime("key").await?, Some(86_400));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn other_threads_read_the_paused_time() {
    let clock = TokioClock::new();
    let start = clock.now();
    advance(DAY).await;
    assert_eq!(
        std::thread::spawn(move || clock.now()).join().unwrap(),
        start + DAY
    );
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_socket_skips_to_no_deadline() -> Result<()> {
    let client = redis::Client::open(listen_async(keyspace()?).await?)?;
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let mut redis = client
        .get_multiplexed_async_connection_with_config(&config)
        .await?;
    redis.set_ex("code", 1, 60).await?;
    assert_eq!(redis.pttl("code").await?.raw(), 60_000);
    assert_eq!(redis.blpop("jobs", 3600.0).await?, None);
    assert!(!redis.exists("code").await?);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_task_ends_with_its_keyspace() -> Result<()> {
    let (db, runtime) = (keyspace()?, tokio::runtime::Handle::current());
    sleep(MINUTE).await;
    assert_eq!(runtime.metrics().num_alive_tasks(), 1);
    drop(db);
    sleep(MINUTE).await;
    assert_eq!(runtime.metrics().num_alive_tasks(), 0);
    Ok(())
}
