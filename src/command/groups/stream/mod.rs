//! The stream commands: their rows, and what their handlers share.

mod claim;
mod group;
mod id;
mod info;
mod read;
mod write;

use std::time::Duration;

use super::prelude::*;
use crate::Error;
use crate::engine::Key;
use crate::ops::stream;
use crate::ops::stream::StreamEntry;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("xack", -4, WRITE | FAST, Data(claim::xack)),
    Command::new("xackdel", -6, WRITE | FAST, Data(write::xackdel)),
    Command::new("xadd", -5, WRITE | DENYOOM | FAST, Data(write::xadd)),
    Command::new("xautoclaim", -6, WRITE | FAST, Data(claim::xautoclaim)),
    Command::new("xcfgset", -2, WRITE | FAST, Data(write::xcfgset)),
    Command::new("xclaim", -6, WRITE | FAST, Data(claim::xclaim)),
    Command::new("xdel", -3, WRITE | FAST, Data(write::xdel)),
    Command::new("xdelex", -5, WRITE | FAST, Data(write::xdelex)),
    Command::new("xgroup", -2, 0, Subcommands(group::SUBCOMMANDS)),
    Command::new("xidmprecord", 5, WRITE | DENYOOM | FAST, Data(write::xidmprecord)),
    Command::new("xinfo", -2, 0, Subcommands(info::SUBCOMMANDS)),
    Command::new("xlen", 2, READONLY | FAST, Read(read::xlen)),
    Command::new("xnack", -7, WRITE | FAST, Data(claim::xnack)),
    Command::new("xpending", -3, READONLY, Data(info::xpending)),
    Command::new("xrange", -4, READONLY, Read(read::xrange::<false>)),
    Command::new("xread", -4, READONLY | BLOCKING, Blocking(read::xread)).movable_keys(read::find_keys),
    Command::new("xreadgroup", -7, WRITE | BLOCKING, Blocking(read::xreadgroup)).movable_keys(read::find_keys),
    Command::new("xrevrange", -4, READONLY, Read(read::xrange::<true>)),
    Command::new("xsetid", -3, WRITE | DENYOOM | FAST, Data(write::xsetid)),
    Command::new("xtrim", -4, WRITE, Data(write::xtrim)),
];

/// The ID and the fields, which are null for an entry that was deleted.
impl From<StreamEntry> for Reply {
    fn from(entry: StreamEntry) -> Self {
        (entry.id, fields_reply(entry.fields.into_iter())).into()
    }
}

#[inline]
fn fields_reply<T: Into<Reply>>(fields: impl ExactSizeIterator<Item = (T, T)>) -> Reply {
    if fields.len() == 0 {
        return Reply::NullArray;
    }
    let mut flat = Vec::with_capacity(2 * fields.len());
    for (name, value) in fields {
        flat.push(name.into());
        flat.push(value.into());
    }
    Reply::Array(flat)
}

/// So many milliseconds, where a negative number means none.
fn lenient_millis(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

fn require_stream(txn: &mut Txn, key: &Key) -> Outcome<()> {
    stream::exists(txn, key)?
        .then_some(())
        .ok_or(Error::NoSuchKey.into())
}

/// Refuses a missing key or group. `context` ends the message.
fn require_group(txn: &mut Txn, key: &Key, group: &[u8], context: &str) -> Outcome<()> {
    if stream::has_group(txn, key, group)? {
        return Ok(());
    }
    let (key, group) = (until_nul(key.name), until_nul(group));
    let line = [
        b"NOGROUP No such key '",
        key,
        b"' or consumer group '",
        group,
        b"'",
        context.as_bytes(),
    ];
    Err(Refusal::Line(line.concat().into()))
}

/// Refuses a missing group, in the words for a key that is known to exist.
fn require_group_of_stream(txn: &mut Txn, key: &Key, group: &[u8]) -> Outcome<()> {
    if stream::has_group(txn, key, group)? {
        return Ok(());
    }
    let (key, group) = (until_nul(key.name), until_nul(group));
    let line = [
        b"NOGROUP No such consumer group '",
        group,
        b"' for key name '",
        key,
        b"'",
    ];
    Err(Refusal::Line(line.concat().into()))
}
