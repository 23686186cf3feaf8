//! What only redis-rs's sync API has. larder's prelude is in scope, to show that nothing clashes.

use std::collections::BTreeSet;

use anyhow::Result;
use larder::prelude::*;
use larder::resp::Protocol;
use redis::{Commands, ConnectionLike, ErrorKind, RedisResult, Value};
use tokio::task::spawn_blocking;

use super::replies::{command, pipeline};
use super::site::Site;
use crate::fixtures::MILLISECOND;

on_larder_and_redis! {
    typed_commands_need_no_annotations,
    a_transaction_is_retried_until_its_key_is_left_alone,
    scan_iterators_follow_their_cursors,
    #[cfg(feature = "lua")]
    a_script_is_loaded_on_first_use,
}

/// Gives `$test` two connections of the site's own type, on a thread that may block.
macro_rules! with_two {
    ($site:expr, $test:ident) => {{
        let running = match $site.client.clone() {
            Some(it) => spawn_blocking(move || $test(it.get_connection()?, it.get_connection()?)),
            None => {
                let (first, second) = ($site.in_process(), $site.in_process());
                spawn_blocking(|| $test(first, second))
            }
        };
        Ok(running.await??)
    }};
}

async fn typed_commands_need_no_annotations(site: &Site) -> Result<()> {
    use redis::TypedCommands as Typed;
    fn test<C: ConnectionLike>(mut redis: C, mut other: C) -> RedisResult<()> {
        Typed::zadd(&mut redis, "board", "ann", 1.5)?;
        assert_eq!(Typed::zscore(&mut other, "board", "ann")?, Some(1.5));
        assert_eq!(
            Typed::key_type(&mut other, "board")?,
            redis::ValueType::ZSet
        );
        assert_eq!(Typed::get(&mut other, "none")?, None);
        Ok(())
    }
    with_two!(site, test)
}

async fn a_transaction_is_retried_until_its_key_is_left_alone(site: &Site) -> Result<()> {
    fn test<C: ConnectionLike>(mut redis: C, mut rival: C) -> RedisResult<()> {
        let mut attempts = 0;
        let (doubled,): (i64,) = redis::transaction(&mut redis, &["n"], |redis, pipe| {
            let n: Option<i64> = redis.get("n")?;
            attempts += 1;
            if attempts < 3 {
                () = rival.incr("n", 1)?;
            }
            pipe.set("n", 2 * n.unwrap_or(0)).ignore();
            pipe.get("n").query(redis)
        })?;
        assert_eq!((attempts, doubled), (3, 4));
        Ok(())
    }
    with_two!(site, test)
}

async fn scan_iterators_follow_their_cursors(site: &Site) -> Result<()> {
    fn test<C: ConnectionLike>(mut redis: C, mut other: C) -> RedisResult<()> {
        let names: BTreeSet<_> = (0..1000).map(|n| format!("key:{n}")).collect();
        () = redis.mset(&Vec::from_iter(names.iter().map(|name| (name, 1))))?;
        () = redis.sadd("set", &names)?;
        let keys: RedisResult<BTreeSet<String>> = other.scan_match("key:*")?.collect();
        let members: RedisResult<BTreeSet<String>> = other.sscan("set")?.collect();
        assert!(keys? == names && members? == names);
        Ok(())
    }
    with_two!(site, test)
}

#[cfg(feature = "lua")]
async fn a_script_is_loaded_on_first_use(site: &Site) -> Result<()> {
    fn test<C: ConnectionLike>(mut redis: C, mut other: C) -> RedisResult<()> {
        let script = redis::Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
        assert_eq!(script.key("n").arg(2).invoke::<i64>(&mut redis)?, 2);
        assert_eq!(script.key("n").arg(3).invoke::<i64>(&mut other)?, 5);
        Ok(())
    }
    with_two!(site, test)
}

#[test]
fn typed_methods_and_redis_rs_share_a_scope_and_a_database() -> Result<()> {
    let db = Keyspace::new().select(3)?;
    let mut connection = db.connect();
    db.set("key", 1)?;
    assert_eq!(connection.incr::<_, _, i64>("key", 1)?, 2);
    assert_eq!((db.get_as("key")?, connection.get_db()), (Some(2), 3));
    Ok(())
}

#[test]
fn a_pipeline_reads_each_reply_under_the_protocol_of_its_time() -> Result<()> {
    let batch = pipeline("HGETALL none; HELLO 3; HGETALL none");
    let (before, _, after): (Value, Value, Value) = batch.query(&mut Keyspace::new().connect())?;
    assert_eq!((before, after), (Value::Array(vec![]), Value::Map(vec![])));
    Ok(())
}

#[test]
fn an_aborted_transaction_names_its_cause() {
    let aborted = pipeline("SET a 1; NOPE")
        .atomic()
        .exec(&mut Keyspace::new().connect());
    assert!(
        aborted
            .unwrap_err()
            .to_string()
            .contains("unknown command 'NOPE'")
    );
}

#[test]
fn a_reply_that_is_not_coming_is_a_timeout_and_not_a_hang() -> Result<()> {
    let redis = &mut Keyspace::new().connect().with_protocol(Protocol::Resp3);
    assert!(
        command("SUBSCRIBE news")
            .exec(redis)
            .unwrap_err()
            .is_timeout()
    );
    command("CLIENT REPLY SKIP")
        .set_no_response(true)
        .exec(redis)?;
    assert!(command("INCR n").exec(redis).unwrap_err().is_timeout());
    assert_eq!(command("INCR n").query::<i64>(redis)?, 2);
    Ok(())
}

#[test]
fn malformed_bytes_are_refused_and_none_of_them_runs() -> Result<()> {
    let db = Keyspace::new();
    let mut connection = db.connect();
    for packed in [
        "",
        "\r\n",
        "SET a 1\r\n*2\r\n$3\r\nGET",
        "SET a 1\r\n*x\r\n",
    ] {
        let error = connection
            .req_packed_command(packed.as_bytes())
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Client);
    }
    assert!(db.dbsize()? == 0 && connection.check_connection());
    Ok(())
}

#[test]
fn a_reply_too_large_to_copy_is_refused() -> Result<()> {
    let db = Keyspace::new();
    db.set("large", vec![0; 1 << 20])?;
    let error = db
        .connect()
        .mget::<_, Value>(vec!["large"; 2000])
        .unwrap_err();
    assert!(error.to_string().contains("exceeds maximum allowed size"));
    Ok(())
}

#[test]
fn a_pubsub_times_out_and_gives_its_connection_back() -> Result<()> {
    let db = Keyspace::new();
    let mut connection = db.connect();
    let mut pubsub = connection.as_pubsub();
    pubsub.subscribe(&["a", "b"])?;
    pubsub.psubscribe("c*")?;
    pubsub.unsubscribe("a")?;
    assert!(pubsub.subscribe(Vec::<String>::new()).is_err());
    assert_eq!(pubsub.ping_message::<Vec<String>>("hi")?, ["pong", "hi"]);
    pubsub.set_read_timeout(Some(MILLISECOND))?;
    db.publish("a", "unheard")?;
    assert!(pubsub.get_message().unwrap_err().is_timeout());
    assert_eq!(db.publish("b", "unread")?, 1);
    drop(pubsub);

    assert_eq!((db.publish("b", 1)?, db.publish("c", 1)?), (0, 0));
    assert_eq!(connection.try_recv_push()?, None);
    assert!(connection.check_connection());
    Ok(())
}
