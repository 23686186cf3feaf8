//! A link as a cache's second level. Each key is one script call, so a cluster can route it.

use std::time::Duration;

use redis::{ConnectionInfo, RedisError, RedisResult, Value, from_redis_value};

use super::audience::Member;
use super::cluster_settings::settings_for;
use super::layout::endpoint;
use super::{RedisLink, Request, cluster};
use crate::cache::{Change, Observer, Record, SecondLevel};
use crate::sync::Arc;
use crate::{Error, Result};

/// Arguments: a lease and its milliseconds, or none. A full server still serves what it has.
const FETCH: &str = "\
local key = KEYS[1]
local leased = ARGV[1] and redis.pcall('SET', key, ARGV[1], 'NX', unpack(ARGV, 2))
local kind = redis.call('TYPE', key).ok
if kind == 'none' then return leased or false end
return {kind == 'string' and redis.call('GET', key) or '', redis.call('PTTL', key)}";

/// Arguments: whether a value is expected, that value, and what follows the key in `SET`, if
/// anything. The key is read first so that it is tracked, and the write is reported.
const APPLY: &str = "\
local key = KEYS[1]
local kind = redis.call('TYPE', key).ok
if ARGV[1] == '1' and (kind ~= 'string' or redis.call('GET', key) ~= ARGV[2]) then return -1 end
if not ARGV[3] then return redis.call('UNLINK', key) end
redis.call('SET', key, unpack(ARGV, 3))
return 1";
const NOT_AS_EXPECTED: i64 = -1;
const WRITTEN: i64 = 1;

impl SecondLevel for RedisLink {
    fn fetch(&self, keys: &[&[u8]], lease: Option<&Record>) -> Result<Vec<Option<Record>>> {
        let request = |key| with_record(Request::script(FETCH, &[key]), lease);
        let replies = self.call_all(keys.iter().copied().map(request));
        let record = |reply| {
            let found: Option<(Vec<u8>, i64)> = from_redis_value(reply).map_err(failure)?;
            Ok(found.map(|(bytes, millis)| Record {
                bytes: bytes[..].into(),
                ttl: millis.try_into().ok().map(Duration::from_millis),
            }))
        };
        replies.map_err(failure)?.into_iter().map(record).collect()
    }

    fn apply(&self, changes: &[Change<'_>]) -> Result<Vec<bool>> {
        let request = |change: &Change| {
            let request = Request::script(APPLY, &[change.key])
                .arg(change.expected.is_some())
                .arg(change.expected.unwrap_or_default());
            with_record(request, change.record.as_ref())
        };
        let (audience, keys) = (&self.0.hub.audience, changes.iter().map(|it| it.key));
        audience.expect_echoes(keys.clone());
        let outcomes = self.call_all(changes.iter().map(request)).and_then(|it| {
            let outcome = |reply| Ok(from_redis_value(reply)?);
            it.into_iter()
                .map(outcome)
                .collect::<RedisResult<Vec<i64>>>()
        });
        if let Ok(outcomes) = &outcomes
            && !audience.is_empty()
        {
            let written = keys.clone().zip(outcomes).filter(|it| *it.1 == WRITTEN);
            audience.await_echoes(written.map(|(key, _)| key).collect());
        }
        audience.forget_echoes(keys);
        let held = |outcome| outcome != NOT_AS_EXPECTED;
        Ok(outcomes.map_err(failure)?.into_iter().map(held).collect())
    }

    fn clear(&self, _: usize, prefix: &[u8]) -> Result<()> {
        let escaped = prefix.iter().flat_map(|&byte| [b'\\', byte]);
        let pattern: Vec<_> = escaped.chain(*b"*").collect();
        self.clear_matching(&pattern).map_err(failure)
    }

    fn subscribe(
        &self,
        prefix: &[u8],
        observer: Arc<dyn Observer>,
    ) -> Result<Box<dyn Send + Sync>> {
        let subscription = Subscription {
            member: self.0.hub.audience.add(prefix, observer),
            link: self.clone(),
        };
        // New observers are told of a working link before the next job is done.
        let _ = self.ping();
        Ok(Box::new(subscription))
    }
}

impl RedisLink {
    fn clear_matching(&self, pattern: &[u8]) -> RedisResult<()> {
        // In a cluster, a key may move from a node that is still to be scanned to one that has been.
        self.call(Request::for_key(b"", redis::cmd("PING")))?;
        let passes = 1 + usize::from(self.0.hub.layout()?.sharding.is_some());
        for _ in 0..passes {
            let primaries = &self.0.hub.layout()?.primaries;
            (primaries.iter()).try_for_each(|primary| self.clear_server(primary, pattern))?;
        }
        (self.newcomers()?.iter()).try_for_each(|node| self.clear_server(node, pattern))
    }

    /// The nodes of a cluster that hold keys, and that the layout does not list yet.
    fn newcomers(&self) -> RedisResult<Vec<ConnectionInfo>> {
        let layout = self.0.hub.layout()?;
        let Some(sharding) = &layout.sharding else {
            return Ok(Vec::new());
        };
        let question = |primary| Request::for_server(primary, redis::cmd("CLUSTER")).arg("NODES");
        let answers = self.call_all(layout.primaries.iter().map(question))?;
        let tables: Vec<String> = from_redis_value(Value::Array(answers))?;
        let (origin, _) = endpoint(&layout.primaries[0])?;
        let settings = |(host, port)| settings_for(&sharding.client, host, port, origin);
        let tables = tables.concat();
        let newcomers = cluster::newcomers(&tables, origin);
        newcomers.into_iter().map(settings).collect()
    }

    fn clear_server(&self, server: &ConnectionInfo, pattern: &[u8]) -> RedisResult<()> {
        let mut cursor = 0_u64;
        loop {
            let scan = Request::for_server(server, redis::cmd("SCAN")).arg(cursor);
            let page = self.call(scan.arg(("MATCH", pattern, "COUNT", 1000)))?;
            let (next, keys): (u64, Vec<Vec<u8>>) = from_redis_value(page)?;
            let unlink = |key: &Vec<u8>| Request::for_key(key, redis::cmd("UNLINK")).arg(key);
            self.call_all(keys.iter().map(unlink))?;
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }
}

/// Adds what follows the key in `SET`.
fn with_record(request: Request, record: Option<&Record>) -> Request {
    let Some(Record { bytes, ttl }) = record else {
        return request;
    };
    let expiry = ttl.map(|ttl| ("PX", ttl.as_millis()));
    request.arg(&bytes[..]).arg(expiry)
}

fn failure(error: impl Into<RedisError>) -> Error {
    Error::SecondLevel(error.into().to_string().into())
}

struct Subscription {
    link: RedisLink,
    member: Arc<Member>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.link.0.hub.audience.remove(&self.member);
    }
}
