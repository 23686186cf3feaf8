//! What each command does with its keys, in the words of Redis's key specifications.
//!
//! `RO` reads a key, `RW` changes it, `OW` overwrites it and `RM` removes it. The other words say
//! what happens to the user's data.

use crate::command::groups::prelude::*;
use crate::command::table::Row;

const READS: &str = "RO access";
const OVERWRITES: &str = "OW update";
const UPDATES: &str = "RW update";
const POPS: &str = "RW access delete";
const READS_AND_UPDATES: &str = "RW access update";

/// The flags of the first key, those of the others if they differ, and the commands. A command that
/// is not listed [`READS`] if it is read-only, and otherwise [`UPDATES`].
#[rustfmt::skip]
const EXCEPTIONS: &[(&str, Option<&str>, &str)] = &[
    ("OW insert", None, "msetnx setnx"),
    (OVERWRITES, None, "mset msetex psetex restore set setex"),
    (OVERWRITES, Some(READS), "bitop geosearchstore sdiffstore sinterstore sunionstore zdiffstore \
        zinterstore zrangestore zunionstore"),
    ("RM delete", None, "del delex unlink"),
    ("RO", None, "exists hexists hlen hstrlen llen memory|usage object|encoding object|freq \
        object|idletime object|refcount scard sismember strlen touch type watch xlen zcard"),
    (READS, None, "bitfield xreadgroup"),
    (READS, Some(OVERWRITES), "copy georadius georadiusbymember sort"),
    ("RW access", None, "pfcount pfdebug"),
    (POPS, None, "blmpop blpop brpop bzmpop bzpopmax bzpopmin getdel hgetdel lmpop lpop rpop spop \
        zmpop zpopmax zpopmin"),
    (POPS, Some("OW insert"), "renamenx"),
    (POPS, Some(OVERWRITES), "rename"),
    (POPS, Some("RW insert"), "blmove brpoplpush lmove rpoplpush smove"),
    ("RW access insert", Some(READS), "pfmerge"),
    (READS_AND_UPDATES, None, "decr decrby eval evalsha fcall getex getset hgetex hincrby hincrbyfloat incr \
        incrby incrbyfloat increx move setbit zincrby"),
    ("RW delete", None, "hdel lrem ltrim srem xautoclaim xdel xdelex xgroup|delconsumer \
        xgroup|destroy xtrim zrem zremrangebylex zremrangebyrank zremrangebyscore"),
    ("RW insert", None, "append hsetnx linsert lpush lpushx pfadd rpush rpushx sadd xgroup|create \
        xgroup|createconsumer"),
    ("RW update delete", None, "xackdel"),
];

/// The flags of the command's key number `index`, separated by spaces.
pub(super) fn of(row: &Row, argv: Words, index: usize) -> &'static str {
    let has =
        |from: usize, keyword: &str| argv[from..].iter().any(|word| is_keyword(word, keyword));
    let has_condition = |from| {
        ["ifeq", "ifne", "ifdeq", "ifdne"]
            .iter()
            .any(|it| has(from, it))
    };
    let is_listed = |names: &str| names.split(' ').any(|name| name == row.name);
    match row.name {
        "set" if has(3, "get") => READS_AND_UPDATES,
        "set" if has_condition(3) => UPDATES,
        "bitfield" if has(2, "set") || has(2, "incrby") => READS_AND_UPDATES,
        "delex" if has_condition(2) => "RW delete",
        _ => match EXCEPTIONS.iter().find(|(.., names)| is_listed(names)) {
            Some(&(first, others, _)) => others.filter(|_| index > 0).unwrap_or(first),
            None if row.has(READONLY) => READS,
            None => UPDATES,
        },
    }
}
