//! In process, redis-rs gets the values and errors that it would have read from a socket.

use anyhow::Result;
use larder::resp::Protocol;
use redis::{Cmd, Pipeline, RedisError, RedisResult, Value, pipe};

use super::site::{Route, Site};

/// One of each shape of reply, and of each kind of error.
const COMMANDS: &str = "PING; ECHO hi; SET text 1; GET text; GET none; INCR text; TYPE text
    MGET text none; INCRBYFLOAT text 0.1; HSET hash a 1 b 2; HGETALL hash; HGETALL none
    SADD set 1 2; SMEMBERS set; ZADD board 1.5 a inf b; ZSCORE board a; ZMSCORE board b c
    ZRANGE board 0 -1 WITHSCORES; ZPOPMIN board; LPOP none 2; XADD stream 1-1 a b
    XREAD STREAMS stream 0; HSCAN hash 0; CONFIG GET maxmemory; GEOADD map 10 50 a; GEOPOS map a
    NOPE; GET; LPUSH text a; INCR hash; EXEC; SELECT 99; HELLO 4; XGROUP CREATE stream g 0
    XGROUP CREATE stream g 0; XREADGROUP GROUP h c STREAMS stream >";

#[cfg(feature = "lua")]
const SCRIPTS: &[&str] = &[
    "return {1, 'a', {err='BUSY nested'}, {ok='so so'}, false}",
    "redis.setresp(3) return {true, {double=0.5}, {big_number='123'}, {map={a=1}}, {set={a=1}}}",
    "return {verbatim_string={format='txt', string='hi'}}",
    "return redis.error_reply('MOVED 1 127.0.0.1:1')",
];

pub fn command(line: &str) -> Cmd {
    let mut command = Cmd::new();
    command.arg(Vec::from_iter(line.split_whitespace()));
    command
}

pub fn pipeline(lines: &str) -> Pipeline {
    let mut pipeline = pipe();
    for line in lines.split([';', '\n']) {
        pipeline.add_command(command(line));
    }
    pipeline
}

/// All that a program can act on, and the text too where redis-rs lets others build it.
pub fn describe(error: RedisError) -> String {
    let kind = (error.kind(), error.code(), error.retry_method());
    let is_aborted = error.code() == Some("EXECABORT");
    format!("{kind:?} {:?}", (!is_aborted).then_some(&error))
}

async fn transcript(site: Site) -> Result<Vec<Result<Value, String>>> {
    let redis = &mut site.connect().await?;
    let mut outcomes: Vec<RedisResult<Value>> = Vec::new();
    for command in pipeline(COMMANDS).cmd_iter().chain([&Cmd::new()]) {
        outcomes.push(command.query_async(redis).await);
    }
    #[cfg(feature = "lua")]
    for script in SCRIPTS {
        let mut run = pipe();
        run.ignore_errors().cmd("EVAL").arg((script, 0));
        outcomes.push(run.query_async(redis).await);
    }
    for batch in [
        pipeline(COMMANDS).ignore_errors(),
        &mut pipeline("SET a 1; LPOP a; NOPE; INCR a"),
        pipeline("INCR a; HGETALL hash; BLPOP none 0").atomic(),
        pipeline("INCR a; LPOP a; INCR a").atomic(),
        pipeline("INCR a; NOPE; GET").atomic(),
        &mut pipeline("GET a; HGETALL hash; RESET; HGETALL hash"),
        &mut pipeline("CLIENT REPLY ON; SELECT 1; GET a"),
        &mut pipe(),
    ] {
        outcomes.push(batch.query_async(redis).await);
    }
    Ok(outcomes
        .into_iter()
        .map(|it| it.map_err(describe))
        .collect())
}

async fn compare_with(route: Route) -> Result<()> {
    for is_async in [false, true] {
        for protocol in [Protocol::Resp2, Protocol::Resp3] {
            let ours = transcript(Site::new(Route::InProcess, is_async, protocol).await?).await?;
            let theirs = transcript(Site::new(route, is_async, protocol).await?).await?;
            for (step, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
                assert_eq!(ours, theirs, "step {step}, async: {is_async}, {protocol:?}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn values_and_errors_are_those_of_a_socket() -> Result<()> {
    compare_with(Route::SyncListener).await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn values_and_errors_are_those_of_redis() -> Result<()> {
    compare_with(Route::Redis).await
}
