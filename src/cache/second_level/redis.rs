//! A link as a cache's second level. Each key is one command or script, so a cluster can route it.
//!
//! Redis tracks each key that a read-only command names, even a missing one, in memory that it
//! cannot evict, until the key is written. So no such command here runs on a key that may be missing.

use std::time::Duration;

use redis::Value;

use super::{Change, Observer, Record, SecondLevel};
use crate::redis_link::{LinkResult, RedisLink, Report, Request, Subscriber, error_code, parse};
use crate::sync::Arc;
use crate::{Cause, Error, Result};

/// Arguments: a lease and its milliseconds, or none. `GETEX` counts as a write, so it tracks
/// nothing; `PTTL` does. `GETEX` fails on another type, and on a server that refuses all writes.
const FETCH: &str = "\
local key = KEYS[1]
local leased = ARGV[1] and redis.pcall('SET', key, ARGV[1], 'NX', unpack(ARGV, 2))
local value = redis.pcall('GETEX', key)
if type(value) == 'table' then
  local kind = redis.call('TYPE', key).ok
  value = kind ~= 'none' and (kind == 'string' and redis.call('GET', key) or '')
end
if not value then return leased or false end
return {value, redis.call('PTTL', key)}";

/// Arguments: the expected string, and what follows the key in `SET`, if anything. `SET NX` finds
/// out whether the key exists. After a `GETEX`, a script would be let past `maxmemory`.
const REPLACE: &str = "\
local key = KEYS[1]
if redis.call('SET', key, '', 'NX') then return 1 - redis.call('UNLINK', key) end
local value = redis.call('TYPE', key).ok == 'string' and redis.call('GET', key) or ''
if value ~= ARGV[1] then return 0 end
if ARGV[2] then redis.call('SET', key, unpack(ARGV, 2)) else redis.call('UNLINK', key) end
return 1";

/// How a server that takes no writes for now refuses a lease. It still serves what it has.
const NO_WRITES: [&str; 3] = ["OOM", "MISCONF", "NOREPLICAS"];

impl SecondLevel for RedisLink {
    fn fetch(&self, keys: &[&[u8]], lease: Option<&Record>) -> Result<Vec<Option<Record>>> {
        let request = |key| with_record(self.script(FETCH, &[key]), lease);
        let replies = self.call_each(keys.iter().copied().map(request));
        let records = replies.and_then(|replies| replies.into_iter().map(record).collect());
        records.map_err(Error::SecondLevel)
    }

    fn apply(&self, changes: &[Change<'_>]) -> Result<Vec<bool>> {
        let request = |change: &Change| {
            let request = match (change.expected, &change.record) {
                (Some(expected), _) => self.script(REPLACE, &[change.key]).arg(expected),
                (None, Some(_)) => self.command("SET", change.key),
                (None, None) => self.command("UNLINK", change.key),
            };
            with_record(request, change.record.as_ref()).awaiting_report()
        };
        let held = |(change, reply): (&Change, LinkResult<Value>)| match reply {
            // A full server still deletes.
            Err(refusal) if change.expected.is_none() && error_code(&refusal) == Some("OOM") => {
                let deletion = self.command("UNLINK", change.key).awaiting_report();
                self.call_all([deletion]).map(|_| false)
            }
            reply => reply.map(|it| change.expected.is_none() || it == Value::Int(1)),
        };
        let replies = self.call_each(changes.iter().map(request));
        let replies = changes.iter().zip(replies.map_err(Error::SecondLevel)?);
        let outcomes: LinkResult<Vec<bool>> = replies.map(held).collect();
        outcomes.map_err(Error::SecondLevel)
    }

    fn clear(&self, _: usize, prefix: &[u8]) -> Result<()> {
        self.delete_all(prefix).map_err(Error::SecondLevel)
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
            Report::RolledBack => observer.rolled_back(0),
            Report::Back => observer.link_back(0),
        };
        let subscription = Subscription {
            subscriber: self.subscribers().add(prefix, Box::new(pass_on)),
            link: self.clone(),
        };
        let _may_be_down = self.await_connection();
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

fn record(reply: LinkResult<Value>) -> LinkResult<Option<Record>> {
    let found: Option<(Vec<u8>, i64)> = match reply {
        Err(refusal) if takes_no_writes(&refusal) => None,
        reply => parse(reply?)?,
    };
    Ok(found.map(|(bytes, millis)| Record {
        bytes: bytes[..].into(),
        ttl: millis.try_into().ok().map(Duration::from_millis),
    }))
}

/// From inside a script, Redis 6.2 gives the code only in the middle of the message.
fn takes_no_writes(refusal: &Cause) -> bool {
    let is_code =
        |code| error_code(refusal) == Some(code) || refusal.contains(&format!(": -{code} "));
    NO_WRITES.into_iter().any(is_code)
}

struct Subscription {
    link: RedisLink,
    subscriber: Arc<Subscriber>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.link.subscribers().remove(&self.subscriber);
    }
}
