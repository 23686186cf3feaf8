//! A shop's checkout on each client: it counts an order, stores it, and queues it for a worker.

#![cfg(test)]

use std::time::Duration;

use anyhow::Result;
use larder::prelude::*;
use larder::testing::{Fault, Server};
use redis::aio::ConnectionLike;
use redis::caching::CacheConfig;
use redis::cluster::ClusterClient;
use redis::{AsyncConnectionConfig, AsyncTypedCommands, Client};

const TIMEOUT: Duration = Duration::from_secs(60);

fn shop(has_cluster_rules: bool) -> Result<(Keyspace, Server)> {
    let db = match has_cluster_rules {
        true => Keyspace::builder().cluster_rules().build()?,
        false => Keyspace::new(),
    };
    let server = Server::start(&db)?;
    Ok((db, server))
}

/// Checks what the checkout of the order with this number has left.
fn check(db: &Keyspace, number: i64) -> Result<()> {
    assert_eq!(db.get_as("{shop}:orders")?, Some(number));
    assert_eq!(
        db.hget(format!("{{shop}}:order:{number}"), "item")?
            .unwrap(),
        "tea"
    );
    assert_eq!(db.llen("{shop}:queue")?, 0);
    Ok(())
}

async fn checkout(redis: &mut (impl ConnectionLike + Send + Sync)) -> Result<()> {
    let order = format!("{{shop}}:order:{}", redis.incr("{shop}:orders", 1).await?);
    let mut placing = redis::pipe();
    placing
        .atomic()
        .hset(&order, "item", "tea")
        .rpush("{shop}:queue", &order);
    placing.exec_async(redis).await?;
    assert_eq!(redis.blpop("{shop}:queue", 1.0).await?.unwrap()[1], order);
    Ok(())
}

/// The same, for the sync API of any version of redis-rs. Its cluster connection has no pipelines.
macro_rules! checkout_sync {
    ($redis:ident, $connection:expr) => {{
        let number: i64 = $redis::cmd("INCR")
            .arg("{shop}:orders")
            .query($connection)?;
        let order = format!("{{shop}}:order:{number}");
        $redis::Cmd::hset(&order, "item", "tea").exec($connection)?;
        $redis::Cmd::rpush("{shop}:queue", &order).exec($connection)?;
        let next: String = $redis::cmd("LPOP").arg("{shop}:queue").query($connection)?;
        assert_eq!(next, order);
    }};
}

/// Repeats `attempt` until it succeeds.
async fn eventually(mut attempt: impl AsyncFnMut() -> bool) -> Result<()> {
    let attempts = async {
        while !attempt().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    Ok(tokio::time::timeout(TIMEOUT, attempts).await?)
}

#[tokio::test]
async fn a_connection_manager_outlasts_a_restart() -> Result<()> {
    let (db, mut server) = shop(false)?;
    let config = redis::aio::ConnectionManagerConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let client = Client::open(server.url())?;
    let mut redis = client.get_connection_manager_with_config(config).await?;
    checkout(&mut redis).await?;
    server.restart()?;
    eventually(async || redis.ping().await.is_ok()).await?;
    checkout(&mut redis).await?;
    check(&db, 2)
}

#[tokio::test]
async fn deadpool_replaces_a_dropped_connection() -> Result<()> {
    let (db, server) = shop(false)?;
    let config = deadpool_redis::Config::from_url(server.url());
    let pool = config.create_pool(Some(deadpool_redis::Runtime::Tokio1))?;
    db.inject(Fault::drop_before().command("INCRBY").times(1))?;
    assert!(checkout(&mut pool.get().await?).await.is_err());
    checkout(&mut pool.get().await?).await?;
    check(&db, 1)
}

#[tokio::test]
async fn bb8_lends_two_connections() -> Result<()> {
    let (db, server) = shop(false)?;
    let manager = bb8_redis::RedisConnectionManager::new(server.url())?;
    let pool = bb8_redis::bb8::Pool::builder().build(manager).await?;
    let (mut first, mut second) = (pool.get().await?, pool.get().await?);
    checkout(&mut *first).await?;
    checkout(&mut *second).await?;
    check(&db, 2)
}

#[tokio::test]
async fn fred_connects_to_a_server_and_to_a_cluster() -> Result<()> {
    use fred::prelude::{
        Builder, ClientLike, Config, HashesInterface, KeysInterface, ListInterface,
    };
    use fred::types::RespVersion::{RESP2, RESP3};

    for (scheme, version) in [
        ("redis", RESP2),
        ("redis", RESP3),
        ("redis-cluster", RESP2),
        ("redis-cluster", RESP3),
    ] {
        let (db, server) = shop(scheme != "redis")?;
        let mut config = Config::from_url(&server.url().replacen("redis", scheme, 1))?;
        config.version = version;
        let fred = Builder::from_config(config).build()?;
        fred.init().await?;
        assert_eq!(fred.is_clustered(), scheme != "redis");
        let order = format!(
            "{{shop}}:order:{}",
            fred.incr::<i64, _>("{shop}:orders").await?
        );
        fred.hset::<(), _, _>(&order, ("item", "tea")).await?;
        fred.rpush::<(), _, _>("{shop}:queue", &order).await?;
        let (_, next): (String, String) = fred.blpop("{shop}:queue", 1.0).await?;
        assert_eq!(next, order);
        fred.quit().await?;
        check(&db, 1)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_client_finds_the_one_node() -> Result<()> {
    let (db, server) = shop(true)?;
    let client = ClusterClient::new([server.url()])?;
    checkout(&mut client.get_async_connection().await?).await?;
    let mut connection = client.get_connection()?;
    checkout_sync!(redis, &mut connection);
    let across_slots = redis::cmd("RENAME").arg(&["a", "b"]).exec(&mut connection);
    assert_eq!(across_slots.unwrap_err().code(), Some("CROSSSLOT"));
    check(&db, 2)
}

#[test]
fn an_old_redis_rs_works_too() -> Result<()> {
    let (db, server) = shop(false)?;
    let mut connection = redis_0_27::Client::open(server.url())?.get_connection()?;
    checkout_sync!(redis_0_27, &mut connection);
    check(&db, 1)
}

#[tokio::test]
async fn a_client_side_cache_hits_until_it_is_invalidated() -> Result<()> {
    let (db, server) = shop(false)?;
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_cache_config(CacheConfig::new());
    let client = Client::open(server.url() + "?protocol=resp3")?;
    let mut redis = client
        .get_multiplexed_async_connection_with_config(&config)
        .await?;
    checkout(&mut redis).await?;
    check(&db, 1)?;

    let record = db.record_commands();
    for _ in 0..3 {
        assert_eq!(redis.get_int("{shop}:orders").await?, Some(1));
    }
    let reads = record
        .take()
        .into_iter()
        .filter(|it| *it == "GET {shop}:orders");
    assert_eq!(reads.count(), 1);
    db.set("{shop}:orders", 7)?;
    eventually(async || redis.get_int("{shop}:orders").await == Ok(Some(7))).await
}
