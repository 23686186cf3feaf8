//! A link as a cache's second level. Each key is one script call, so a cluster can route it.

use std::time::Duration;

use redis::{RedisError, RedisResult, from_redis_value};

use super::{Change, Observer, Record, SecondLevel};
use crate::redis_link::{Member, RedisLink, Report, Request};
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
        let (audience, keys) = (self.audience(), changes.iter().map(|it| it.key));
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
        let pass_on = move |report: Report| match report {
            Report::Changed(key) => observer.changed(key),
            Report::Flushed => observer.all_changed(0),
            Report::Lost => observer.link_lost(0),
            Report::Back => observer.link_back(0),
        };
        let subscription = Subscription {
            member: self.audience().add(prefix, Box::new(pass_on)),
            link: self.clone(),
        };
        // New observers are told of a working link before the next job is done.
        let _ = self.ping();
        Ok(Box::new(subscription))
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
        self.link.audience().remove(&self.member);
    }
}
