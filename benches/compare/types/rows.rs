//! The data and the operations that are measured. A new operation is one entry of [`ROWS`], or of
//! [`OTHER_ROWS`].

use std::hint::black_box;
use std::time::Duration;

use larder::Result;
use larder::data::{End, GeoSearch, Lookups, SortOptions, Unit, ZRange};
use larder::prelude::*;
use larder::stream::{ClaimOptions, PendingQuery, StreamId};

use super::script::{Input, Template};

/// The most operations between two readings of the clock, and between two undoings.
pub const BATCH: usize = 5_000;

/// The least that any operation beyond those of [`ROWS`] is to reach.
pub const OTHER_TARGETS: [f64; 2] = [2.0, 1.5];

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
const LARGE_HASHES: Template = &["HSET $large $member $value"];
const LARGE_SETS: Template = &["SADD $large $member"];
const LARGE_SORTED_SETS: Template = &["ZADD $large $score $member"];
const NUMBERED_STREAM: Template = &["XADD key $index+1 $field $value"];
// Each of these collections shares half of its members with the next.
const SMALL_OVERLAPS: Template = &["SADD $small $member", "SADD $next_small $member"];
const LARGE_OVERLAPS: Template = &["SADD $large $member", "SADD $next_large $member"];
const SMALL_SORTED_OVERLAPS: Template = &[
    "ZADD $small $score $member",
    "ZADD $next_small $score $member",
];
const LARGE_SORTED_OVERLAPS: Template = &[
    "ZADD $large $score $member",
    "ZADD $next_large $score $member",
];

const NEW_GROUP: Template = &["XGROUP DESTROY key group", "XGROUP CREATE key group 0"];
const ALL_DELIVERED: Template = &[
    "XGROUP CREATE key group 0",
    "XREADGROUP GROUP group ann STREAMS key >",
];

const HOUR: Duration = Duration::from_secs(3600);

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
    /// Runs once, after the data has been added.
    pub setup: Template,
    /// Runs once before each batch, off the clock.
    pub before_batch: Template,
    /// How many operations make a batch.
    pub batch: usize,
    /// How many [`Input::others`] an operation takes.
    pub others: usize,
    /// The ratios to Redis that the typed form and `execute` are to reach.
    pub targets: [f64; 2],
}

pub const fn row(label: &'static str, data: Template, commands: Template, typed: Typed) -> Row {
    Row {
        label,
        data,
        commands,
        typed,
        undo: &[],
        setup: &[],
        before_batch: &[],
        batch: BATCH,
        others: 0,
        targets: [5.0, 3.0],
    }
}

/// A row of [`OTHER_ROWS`].
const fn other(label: &'static str, data: Template, commands: Template, typed: Typed) -> Row {
    Row {
        targets: OTHER_TARGETS,
        ..row(label, data, commands, typed)
    }
}

impl Row {
    const fn undone_by(self, undo: Template) -> Self {
        Self { undo, ..self }
    }

    const fn set_up_by(self, setup: Template) -> Self {
        Self { setup, ..self }
    }

    const fn each_batch_after(self, before_batch: Template) -> Self {
        Self {
            before_batch,
            ..self
        }
    }

    pub const fn in_batches_of(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    const fn with_others(self, others: usize) -> Self {
        Self { others, ..self }
    }

    pub const fn reaching(self, ratio: f64) -> Self {
        Self {
            targets: [ratio; 2],
            ..self
        }
    }
}

/// Makes the compiler produce a result that nobody reads.
pub fn used<T>(result: Result<T>) -> Result<()> {
    black_box(&result?);
    Ok(())
}

fn drained<T>(mut scan: impl Iterator<Item = Result<T>>) -> Result<()> {
    scan.try_for_each(used)
}

/// The positions of `count` elements from the input's on.
fn positions(input: &Input, count: i64) -> std::ops::Range<i64> {
    input.index as i64..input.index as i64 + count
}

/// The input's entry in a [`NUMBERED_STREAM`].
fn id(input: &Input) -> StreamId {
    StreamId::new(input.index as u64 + 1, 0)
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

/// The usual operations on one element of each type.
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
        .undone_by(unlock::LOCKS).reaching(1.2),

    row("small HGET", SMALL_HASHES, &["HGET $small $field"], |db, _, i| used(db.hget(i.small, i.field))),
    row("small HSET", SMALL_HASHES, SMALL_HASHES, |db, _, i| used(db.hset(i.small, [(&i.field, &i.value)]))),
    row("small SISMEMBER", SMALL_SETS, &["SISMEMBER $small $field"], |db, _, i| used(db.sismember(i.small, i.field))),
    row("small ZADD", SMALL_SORTED_SETS, SMALL_SORTED_SETS, |db, _, i| used(db.zadd(i.small, [(i.score, &i.field)]))),
];

/// Operations on keys, on groups, and on many elements.
#[rustfmt::skip]
pub const OTHER_ROWS: &[Row] = &[
    other("string SET EX", STRINGS, &["SET $member $value EX 3600"], |db, _, i| used(db.set_ex(i.member, i.value, HOUR))),
    other("key EXISTS", STRINGS, &["EXISTS $member"], |db, _, i| used(db.exists(i.member))),
    other("key EXPIRE", STRINGS, &["EXPIRE $member 3600"], |db, _, i| used(db.expire(i.member, HOUR))),
    other("key TTL", &["SET $member $value EX 3600"], &["TTL $member"], |db, _, i| used(db.ttl(i.member))),
    other("key DEL", STRINGS, &["DEL $member"], |db, _, i| used(db.del(i.member))).undone_by(STRINGS),
    other("key RENAME", STRINGS, &["RENAME $member $fresh"], |db, _, i| used(db.rename(i.member, i.fresh)))
        .undone_by(&["RENAME $fresh $member"]),
    other("list LMOVE", LIST, &["LMOVE key key LEFT RIGHT"], |db, key, _| used(db.lmove(key, key, End::Front, End::Back))),
    other("list BLPOP, not waiting", LIST, &["BLPOP key 0"], |db, key, _| used(db.blpop([key], None).wait()))
        .undone_by(LIST),
    other("stream XREADGROUP", NUMBERED_STREAM, &["XREADGROUP GROUP group ann COUNT 1 STREAMS key >"], |db, key, _| used(db.xreadgroup(key, "group", "ann", 1)))
        .each_batch_after(NEW_GROUP),
    other("stream XACK", NUMBERED_STREAM, &["XACK key group $index+1"], |db, key, i| used(db.xack(key, "group", [id(i)])))
        .set_up_by(ALL_DELIVERED).undone_by(&["XCLAIM key group ann 0 $index+1 FORCE JUSTID"]),
    other("stream XCLAIM", NUMBERED_STREAM, &["XCLAIM key group bob 0 $index+1"], |db, key, i| used(db.xclaim(key, "group", "bob", [id(i)], ClaimOptions::min_idle(Duration::ZERO))))
        .set_up_by(ALL_DELIVERED),

    other("MGET of 10", STRINGS, &["MGET $others"], |db, _, i| used(db.mget(&i.others))).with_others(10).in_batches_of(1000),
    other("MGET of 1,000", STRINGS, &["MGET $others"], |db, _, i| used(db.mget(&i.others))).with_others(1000).in_batches_of(10),
    other("MSET of 10", STRINGS, &["MSET $pairs"], |db, _, i| used(db.mset(i.others.iter().map(|key| (key, &i.value)))))
        .with_others(10).in_batches_of(1000),
    other("MSET of 1,000", STRINGS, &["MSET $pairs"], |db, _, i| used(db.mset(i.others.iter().map(|key| (key, &i.value)))))
        .with_others(1000).in_batches_of(10),
    other("HMGET of 10", HASH, &["HMGET key $others"], |db, key, i| used(db.hmget(key, &i.others))).with_others(10).in_batches_of(1000),

    other("LRANGE of 10", LIST, &["LRANGE key $index $index+9"], |db, key, i| used(db.lrange(key, positions(i, 10)))),
    other("LRANGE of 1,000", LIST, &["LRANGE key $index $index+999"], |db, key, i| used(db.lrange(key, positions(i, 1000)))).in_batches_of(50),
    other("ZRANGE of 10", SORTED_SET, &["ZRANGE key $index $index+9"], |db, key, i| used(db.zrange(key, positions(i, 10)))).in_batches_of(1000),
    other("ZRANGE of 1,000", SORTED_SET, &["ZRANGE key $index $index+999"], |db, key, i| used(db.zrange(key, positions(i, 1000)))).in_batches_of(50),
    other("ZRANGE of 10 by score", SORTED_SET, &["ZRANGE key $score +inf BYSCORE LIMIT 0 10 WITHSCORES"], |db, key, i| used(db.zrange_with_scores(key, ZRange::by_score(i.score..).limit(0, 10))))
        .in_batches_of(1000),
    other("XRANGE of 10", NUMBERED_STREAM, &["XRANGE key $index+1 + COUNT 10"], |db, key, i| used(db.xrange(key, id(i).., 10))).in_batches_of(1000),
    other("XRANGE of 1,000", NUMBERED_STREAM, &["XRANGE key $index+1 + COUNT 1000"], |db, key, i| used(db.xrange(key, id(i).., 1000))).in_batches_of(20),
    other("HGETALL of 10", SMALL_HASHES, &["HGETALL $small"], |db, _, i| used(db.hgetall(i.small))),
    other("HGETALL of 1,000", LARGE_HASHES, &["HGETALL $large"], |db, _, i| used(db.hgetall(i.large))).in_batches_of(50),
    other("SMEMBERS of 10", SMALL_SETS, &["SMEMBERS $small"], |db, _, i| used(db.smembers(i.small))),
    other("SMEMBERS of 1,000", LARGE_SETS, &["SMEMBERS $large"], |db, _, i| used(db.smembers(i.large))).in_batches_of(50),
    other("GEOSEARCH, nearest 10 within 20 km", PLACES, &["GEOSEARCH key FROMLONLAT $longitude $latitude BYRADIUS 20 km ASC COUNT 10"], |db, key, i| used(db.geosearch(key, GeoSearch::around(i.point).radius(20.0, Unit::Kilometers).nearest_first().limit(10))))
        .in_batches_of(200),
    other("BITCOUNT of 100,000", BITMAP, &["BITCOUNT key"], |db, key, _| used(db.bitcount(key))).in_batches_of(1000),
    other("SORT of 1,000", LARGE_SETS, &["SORT $large ALPHA"], |db, _, i| used(db.sort(i.large, SortOptions::new().alphabetic()))).in_batches_of(20),
    other("SORT BY nosort, 5", SORTED_SET, &["SORT key BY nosort LIMIT 0 5"], |db, key, _| used(db.sort_with(key, SortOptions::new().limit(0, 5), &Lookups::new().by("nosort"))))
        .in_batches_of(200),

    other("SINTER of 2 × 20", SMALL_OVERLAPS, &["SINTER $small $next_small"], |db, _, i| used(db.sinter([&i.small, &i.next_small]))).in_batches_of(1000),
    other("SINTER of 2 × 2,000", LARGE_OVERLAPS, &["SINTER $large $next_large"], |db, _, i| used(db.sinter([&i.large, &i.next_large]))).in_batches_of(20),
    other("SUNION of 2 × 20", SMALL_OVERLAPS, &["SUNION $small $next_small"], |db, _, i| used(db.sunion([&i.small, &i.next_small]))).in_batches_of(500),
    other("SUNION of 2 × 2,000", LARGE_OVERLAPS, &["SUNION $large $next_large"], |db, _, i| used(db.sunion([&i.large, &i.next_large]))).in_batches_of(10),
    other("SDIFF of 2 × 20", SMALL_OVERLAPS, &["SDIFF $small $next_small"], |db, _, i| used(db.sdiff([&i.small, &i.next_small]))).in_batches_of(1000),
    other("SDIFF of 2 × 2,000", LARGE_OVERLAPS, &["SDIFF $large $next_large"], |db, _, i| used(db.sdiff([&i.large, &i.next_large]))).in_batches_of(20),
    other("SUNIONSTORE of 2 × 2,000", LARGE_OVERLAPS, &["SUNIONSTORE key $large $next_large"], |db, key, i| used(db.sunionstore(key, [&i.large, &i.next_large]))).in_batches_of(10),
    other("ZUNIONSTORE of 2 × 20", SMALL_SORTED_OVERLAPS, &["ZUNIONSTORE key 2 $small $next_small"], |db, key, i| used(db.zunionstore(key, [&i.small, &i.next_small]))).in_batches_of(200),
    other("ZUNIONSTORE of 2 × 2,000", LARGE_SORTED_OVERLAPS, &["ZUNIONSTORE key 2 $large $next_large"], |db, key, i| used(db.zunionstore(key, [&i.large, &i.next_large]))).in_batches_of(5),
    other("ZINTER of 2 × 20", SMALL_SORTED_OVERLAPS, &["ZINTER 2 $small $next_small WITHSCORES"], |db, _, i| used(db.zinter([&i.small, &i.next_small]))).in_batches_of(500),
    other("ZINTER of 2 × 2,000", LARGE_SORTED_OVERLAPS, &["ZINTER 2 $large $next_large WITHSCORES"], |db, _, i| used(db.zinter([&i.large, &i.next_large]))).in_batches_of(10),

    other("SCAN of every key", STRINGS, &["SCAN 0 COUNT 10000000"], |db, _, _| drained(db.scan())).in_batches_of(1),
    other("SCAN for 100 keys", STRINGS, &["SCAN 0 COUNT 10000000 MATCH key:0000000001??"], |db, _, _| drained(db.scan().matching("key:0000000001??"))).in_batches_of(1),
    other("HSCAN of 10", SMALL_HASHES, &["HSCAN $small 0"], |db, _, i| drained(db.hscan(i.small))),
    other("HSCAN of 1,000", LARGE_HASHES, &["HSCAN $large 0 COUNT 2000"], |db, _, i| drained(db.hscan(i.large))).in_batches_of(50),
    other("SSCAN of 1,000", LARGE_SETS, &["SSCAN $large 0 COUNT 2000"], |db, _, i| drained(db.sscan(i.large))).in_batches_of(50),
    other("ZSCAN of 1,000", LARGE_SORTED_SETS, &["ZSCAN $large 0 COUNT 2000"], |db, _, i| drained(db.zscan(i.large))).in_batches_of(20),

    other("XREADGROUP of 100", NUMBERED_STREAM, &["XREADGROUP GROUP group ann COUNT 100 STREAMS key >"], |db, key, _| used(db.xreadgroup(key, "group", "ann", 100)))
        .each_batch_after(NEW_GROUP).in_batches_of(50),
    other("XPENDING of 10", NUMBERED_STREAM, &["XPENDING key group $index+1 + 10"], |db, key, i| used(db.xpending_with(key, "group", PendingQuery::new(id(i).., 10))))
        .set_up_by(ALL_DELIVERED).in_batches_of(1000),
];
