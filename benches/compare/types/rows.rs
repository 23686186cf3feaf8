//! The data and the operations that are measured. A new operation is one entry of [`ROWS`].

use std::hint::black_box;

use larder::Result;
use larder::data::Unit;
use larder::prelude::*;

use super::script::{Input, Template};

pub const STRINGS: Template = &["SET $member $value"];
pub const COUNTERS: Template = &["SET $member $index"];
pub const LIST: Template = &["RPUSH key $member"];
pub const HASH: Template = &["HSET key $member $value"];
pub const SET: Template = &["SADD key $member"];
pub const SORTED_SET: Template = &["ZADD key $score $member"];
pub const STREAM: Template = &["XADD key * $field $value"];
pub const BITMAP: Template = &["SETBIT key $index $bit"];
pub const HYPERLOGLOG: Template = &["PFADD key $member"];
pub const PLACES: Template = &["GEOADD key $longitude $latitude $member"];
pub const SMALL_HASHES: Template = &["HSET $small $field $value"];
pub const SMALL_SETS: Template = &["SADD $small $field"];
pub const SMALL_SORTED_SETS: Template = &["ZADD $small $score $field"];

/// The operation as typed methods, given the key `key`.
type Typed = fn(&Keyspace, &[u8], &Input) -> Result<()>;

pub struct Row {
    pub label: &'static str,
    /// Adds one element of the data.
    pub data: Template,
    /// One operation, which may take several commands.
    pub commands: Template,
    pub typed: Typed,
    /// Gives the data its size back, off the clock.
    pub undo: Template,
    /// The ratios to Redis that the typed form and `execute` are to reach.
    pub targets: [f64; 2],
}

const fn row(label: &'static str, data: Template, commands: Template, typed: Typed) -> Row {
    Row {
        label,
        data,
        commands,
        typed,
        undo: &[],
        targets: [5.0, 3.0],
    }
}

impl Row {
    const fn undone_by(self, undo: Template) -> Self {
        Self { undo, ..self }
    }

    const fn reaching(self, ratio: f64) -> Self {
        Self {
            targets: [ratio; 2],
            ..self
        }
    }
}

/// Makes the compiler produce a result that nobody reads.
fn used<T>(result: Result<T>) -> Result<()> {
    black_box(&result?);
    Ok(())
}

fn set_two(db: &Keyspace, _: &[u8], input: &Input) -> Result<()> {
    db.atomically([&input.member, &input.other], |tx| {
        tx.set(input.member, input.value)?;
        tx.set(input.other, input.value)
    })
}

/// The script that releases a lock. It has tabs because a template splits at spaces.
#[cfg(feature = "lua")]
mod unlock {
    use super::Template;

    macro_rules! source {
        () => {
            "if\tredis.call('GET',KEYS[1])==ARGV[1]\tthen\treturn\tredis.call('DEL',KEYS[1])\tend\treturn\t0"
        };
    }

    pub const SOURCE: &str = source!();
    pub const LOCKS: Template = &["SET $member $member", concat!("SCRIPT LOAD ", source!())];
    pub const COMMAND: Template =
        &["EVALSHA 5a8debba171864e27818d9a66120782574ba787b 1 $member $member"];
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("string GET", STRINGS, &["GET $member"], |db, _, i| used(db.get(i.member))),
    row("string SET", STRINGS, STRINGS, |db, _, i| used(db.set(i.member, i.value))),
    row("string INCR", COUNTERS, &["INCR $member"], |db, _, i| used(db.incr(i.member))),

    row("list LPUSH", LIST, &["LPUSH key $fresh"], |db, key, i| used(db.lpush(key, [&i.fresh])))
        .undone_by(&["RPOP key"]),
    row("list RPUSH", LIST, &["RPUSH key $fresh"], |db, key, i| used(db.rpush(key, [&i.fresh])))
        .undone_by(&["LPOP key"]),
    row("list LPOP", LIST, &["LPOP key"], |db, key, _| used(db.lpop(key))).undone_by(LIST),
    row("list LINDEX", LIST, &["LINDEX key $index"], |db, key, i| used(db.lindex(key, i.index as i64))),
    row("list LSET", LIST, &["LSET key $index $value"], |db, key, i| used(db.lset(key, i.index as i64, i.value))),

    row("hash HGET", HASH, &["HGET key $member"], |db, key, i| used(db.hget(key, i.member))),
    row("hash HSET, new value", HASH, HASH, |db, key, i| used(db.hset(key, [(&i.member, &i.value)]))),
    row("hash HSET, new field", HASH, &["HSET key $fresh $value"], |db, key, i| used(db.hset(key, [(&i.fresh, &i.value)])))
        .undone_by(&["HDEL key $fresh"]),
    row("hash HINCRBY", &["HSET key $member $index"], &["HINCRBY key $member 1"], |db, key, i| used(db.hincrby(key, i.member, 1))),
    row("hash HDEL", HASH, &["HDEL key $member"], |db, key, i| used(db.hdel(key, [&i.member]))).undone_by(HASH),

    row("set SISMEMBER", SET, &["SISMEMBER key $member"], |db, key, i| used(db.sismember(key, i.member))),
    row("set SADD", SET, &["SADD key $fresh"], |db, key, i| used(db.sadd(key, [&i.fresh])))
        .undone_by(&["SREM key $fresh"]),
    row("set SREM", SET, &["SREM key $member"], |db, key, i| used(db.srem(key, [&i.member]))).undone_by(SET),
    row("set SPOP", SET, &["SPOP key"], |db, key, _| used(db.spop(key))).undone_by(&["SADD key $fresh"]),

    row("sorted set ZSCORE", SORTED_SET, &["ZSCORE key $member"], |db, key, i| used(db.zscore(key, i.member))),
    row("sorted set ZRANK", SORTED_SET, &["ZRANK key $member"], |db, key, i| used(db.zrank(key, i.member))),
    row("sorted set ZADD, new score", SORTED_SET, SORTED_SET, |db, key, i| used(db.zadd(key, [(i.score, &i.member)]))),
    row("sorted set ZADD, new member", SORTED_SET, &["ZADD key $score $fresh"], |db, key, i| used(db.zadd(key, [(i.score, &i.fresh)])))
        .undone_by(&["ZREM key $fresh"]),
    row("sorted set ZINCRBY", SORTED_SET, &["ZINCRBY key 1 $member"], |db, key, i| used(db.zincrby(key, 1.0, i.member))),
    row("sorted set ZREM", SORTED_SET, &["ZREM key $member"], |db, key, i| used(db.zrem(key, [&i.member])))
        .undone_by(SORTED_SET),
    row("sorted set ZPOPMIN", SORTED_SET, &["ZPOPMIN key"], |db, key, _| used(db.zpopmin(key)))
        .undone_by(&["ZADD key $score $fresh"]),

    row("bitmap GETBIT", BITMAP, &["GETBIT key $index"], |db, key, i| used(db.getbit(key, i.index as u32))),
    row("bitmap SETBIT", BITMAP, BITMAP, |db, key, i| used(db.setbit(key, i.index as u32, i.bit))),

    row("HyperLogLog PFADD", HYPERLOGLOG, &["PFADD key $fresh"], |db, key, i| used(db.pfadd(key, [&i.fresh]))),
    row("HyperLogLog PFCOUNT", HYPERLOGLOG, &["PFCOUNT key"], |db, key, _| used(db.pfcount(key))),

    row("geo GEOADD", PLACES, PLACES, |db, key, i| used(db.geoadd(key, [(i.point, &i.member)]))),
    row("geo GEOPOS", PLACES, &["GEOPOS key $member"], |db, key, i| used(db.geopos(key, [&i.member]))),
    row("geo GEODIST", PLACES, &["GEODIST key $member $other"], |db, key, i| used(db.geodist(key, i.member, i.other, Unit::Meters))),

    row("stream XADD", STREAM, STREAM, |db, key, i| used(db.xadd(key, [(&i.field, &i.value)])))
        .undone_by(&["XTRIM key MAXLEN ~ 100000"]).reaching(2.0),

    row("MULTI/EXEC of two keys", STRINGS, &["MULTI", "SET $member $value", "SET $other $value", "EXEC"], set_two)
        .reaching(2.0),
    #[cfg(feature = "lua")]
    row("EVALSHA compare-and-delete", unlock::LOCKS, unlock::COMMAND, |db, _, i| used(db.eval(unlock::SOURCE, [&i.member], [&i.member])))
        .undone_by(unlock::LOCKS).reaching(0.5),

    row("small HGET", SMALL_HASHES, &["HGET $small $field"], |db, _, i| used(db.hget(i.small, i.field))),
    row("small HSET", SMALL_HASHES, SMALL_HASHES, |db, _, i| used(db.hset(i.small, [(&i.field, &i.value)]))),
    row("small SISMEMBER", SMALL_SETS, &["SISMEMBER $small $field"], |db, _, i| used(db.sismember(i.small, i.field))),
    row("small ZADD", SMALL_SORTED_SETS, SMALL_SORTED_SETS, |db, _, i| used(db.zadd(i.small, [(i.score, &i.field)]))),
];
