//! What only the async side has: streams, tasks, and a runtime that must not be blocked.

use anyhow::Result;
use larder::prelude::*;
use redis::AsyncTypedCommands;
use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::task::yield_now;

use super::listeners::listen_async;
use crate::fixtures::{MINUTE, with_clock};

pub async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        yield_now().await;
    }
}

#[tokio::test]
async fn a_connection_starts_in_the_database_of_its_handle() -> Result<()> {
    let db = Keyspace::new().select(5)?;
    let mut redis = db.connect_multiplexed().await?;
    redis.set("key", "value").await?;
    assert_eq!((db.exists("key")?, redis.get_db()), (true, 5));
    Ok(())
}

#[test]
fn connecting_outside_a_runtime_is_an_error() {
    let connected = futures_util::FutureExt::now_or_never(Keyspace::new().connect_multiplexed());
    let error = connected.unwrap().unwrap_err();
    assert!(error.to_string().contains("needs a tokio runtime"));
}

#[tokio::test(start_paused = true)]
async fn a_blocked_command_outlasts_the_default_response_timeout() -> Result<()> {
    let db = Keyspace::new();
    let mut redis = db.connect_multiplexed().await?;
    let job = tokio::spawn(async move { redis.blpop("jobs", 0.0).await });
    tokio::time::sleep(MINUTE).await;
    db.rpush("jobs", ["late"])?;
    assert_eq!(job.await??, Some(["jobs".into(), "late".into()]));
    Ok(())
}

#[tokio::test]
async fn a_manual_clock_times_out_a_blocked_command() -> Result<()> {
    let (db, clock) = with_clock()?;
    let mut redis = db.connect_multiplexed().await?;
    let job = tokio::spawn(async move { redis.blpop("jobs", 3600.0).await });
    until(|| db.stats().blocked == 1).await;
    clock.advance(60 * MINUTE);
    assert_eq!(job.await??, None);
    Ok(())
}

#[tokio::test]
async fn dropping_a_blocked_connection_loses_no_element() -> Result<()> {
    let db = Keyspace::new();
    let (mut client, server) = duplex(64);
    let serving = tokio::spawn(db.connect().serve_async(server));
    client.write_all(b"BLPOP jobs 0\r\n").await?;
    until(|| db.stats().blocked == 1).await;
    db.rpush("jobs", ["kept"])?;
    drop(client);
    serving.await??;
    assert_eq!(db.llen("jobs")?, 1);
    Ok(())
}

#[tokio::test]
async fn dropping_the_last_clone_ends_the_tasks() -> Result<()> {
    let db = Keyspace::new();
    let (mut redis, pubsub) = (db.connect_multiplexed().await?, db.connect_pubsub().await?);
    let job = tokio::spawn(async move { redis.blpop("jobs", 0.0).await });
    until(|| db.stats().blocked == 1).await;
    job.abort();
    drop(pubsub);
    let runtime = tokio::runtime::Handle::current();
    until(|| runtime.metrics().num_alive_tasks() == 0).await;
    assert_eq!(db.stats().blocked, 0);
    Ok(())
}

#[tokio::test]
async fn a_client_may_send_everything_before_it_reads() -> Result<()> {
    let (mut client, server) = duplex(64);
    tokio::spawn(Keyspace::new().connect().serve_async(server));
    client
        .write_all("PING\r\n".repeat(10_000).as_bytes())
        .await?;
    client.shutdown().await?;
    let mut replies = String::new();
    client.read_to_string(&mut replies).await?;
    assert!(replies == "+PONG\r\n".repeat(10_000));
    Ok(())
}

#[tokio::test]
async fn a_protocol_error_is_answered_and_ends_the_stream() -> Result<()> {
    let (mut client, server) = duplex(64);
    tokio::spawn(Keyspace::new().connect().serve_async(server));
    client.write_all(b"*x\r\n").await?;
    let mut replies = String::new();
    client.read_to_string(&mut replies).await?;
    assert_eq!(replies, "-ERR Protocol error: invalid multibulk length\r\n");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clones_share_a_connection_with_values_larger_than_its_stream() -> Result<()> {
    let redis = Keyspace::new().connect_multiplexed().await?;
    let tasks = ["a", "b", "c", "d"].map(|key| {
        let (mut redis, value) = (redis.clone(), key.repeat(1 << 20));
        tokio::spawn(async move {
            redis.set(key, &value).await?;
            redis.get(key).await.map(|read| read == Some(value))
        })
    });
    for task in tasks {
        assert!(task.await??);
    }
    Ok(())
}

#[tokio::test]
async fn a_connection_manager_reconnects_through_a_listener() -> Result<()> {
    let db = Keyspace::new();
    let client = redis::Client::open(listen_async(db.clone()).await?)?;
    let patient = ConnectionManagerConfig::new().set_response_timeout(None);
    let mut redis = ConnectionManager::new_with_config(client, patient).await?;
    redis.set("key", "value").await?;
    let killed = db.connect().execute(["CLIENT", "KILL", "TYPE", "normal"]);
    assert_eq!(killed.as_integer(), Some(1));
    let value = match redis.get("key").await {
        Err(error) if error.is_connection_dropped() => redis.get("key").await?,
        first_try => first_try?,
    };
    assert_eq!(value.as_deref(), Some("value"));
    Ok(())
}
