//! `XGROUP`.

use super::{id, require_group_of_stream};
use crate::command::groups::prelude::*;
use crate::engine::Key;
use crate::ops::stream::group::GroupPosition;
use crate::ops::stream::{self, group};
use crate::types::stream::StreamId;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("xgroup|create", -5, WRITE | DENYOOM, Data(create)).keys(2, 2, 1),
    Command::new("xgroup|createconsumer", 5, WRITE | DENYOOM, Data(create_consumer)).keys(2, 2, 1),
    Command::new("xgroup|delconsumer", 5, WRITE, Data(delete_consumer)).keys(2, 2, 1),
    Command::new("xgroup|destroy", 4, WRITE, Data(destroy)).keys(2, 2, 1),
    Command::new("xgroup|help", 2, LOADING | STALE, Session(|_, _| help("XGROUP", HELP))),
    Command::new("xgroup|setid", -5, WRITE, Data(set_id)).keys(2, 2, 1),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("CREATE <key> <group> <id|$> [MKSTREAM] [ENTRIESREAD <count>]", "Add a group that reads on from <id>. MKSTREAM creates a missing stream."),
    ("CREATECONSUMER <key> <group> <consumer>", "Add a consumer to the group."),
    ("DELCONSUMER <key> <group> <consumer>", "Remove the consumer and its pending entries."),
    ("DESTROY <key> <group>", "Remove the group."),
    ("SETID <key> <group> <id|$> [ENTRIESREAD <count>]", "Make the group read on from <id>."),
];

fn create(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, name, id) = (args.key()?, args.bytes()?, args.bytes()?);
    let (creates_stream, entries_read) = options(args, true)?;
    if !stream::exists(txn, &key)? && !creates_stream {
        return Err(NO_KEY);
    }
    if args.len() > 3 {
        return Err(args.misuse_of("XGROUP"));
    }
    let position = position(id, id::exact, entries_read)?;
    if !group::create(txn, &key, name, position, creates_stream)? {
        return Err(Refusal::Line(
            "BUSYGROUP Consumer Group name already exists".into(),
        ));
    }
    Ok(Reply::ok())
}

fn set_id(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, name, id) = (args.key()?, args.bytes()?, args.bytes()?);
    let (_, entries_read) = options(args, false)?;
    require(txn, &key, name)?;
    if args.len() > 2 {
        return Err(args.misuse_of("XGROUP"));
    }
    let position = position(id, |id| id::loose(id, 0), entries_read)?;
    Ok(group::set_position(txn, &key, name, position)?.into())
}

fn destroy(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    if !stream::exists(txn, &key)? {
        return Err(NO_KEY);
    }
    Ok(group::destroy(txn, &key, args.bytes()?)?.into())
}

fn create_consumer(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, name) = (args.key()?, args.bytes()?);
    require(txn, &key, name)?;
    Ok(group::create_consumer(txn, &key, name, args.bytes()?)?.into())
}

fn delete_consumer(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, name) = (args.key()?, args.bytes()?);
    require(txn, &key, name)?;
    Ok(group::delete_consumer(txn, &key, name, args.bytes()?)?.into())
}

const NO_KEY: Refusal = Refusal::Err(
    "The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the \
     MKSTREAM option to create an empty stream automatically.",
);

fn require(txn: &mut Txn, key: &Key, group: &[u8]) -> Outcome<()> {
    if !stream::exists(txn, key)? {
        return Err(NO_KEY);
    }
    require_group_of_stream(txn, key, group)
}

/// Whether `MKSTREAM` is given, and the value of `ENTRIESREAD`.
fn options(mut args: Args, allows_mkstream: bool) -> Outcome<(bool, Option<u64>)> {
    let (mut creates_stream, mut entries_read) = (false, None);
    while !args.is_empty() {
        if allows_mkstream && args.accept("MKSTREAM") {
            creates_stream = true;
        } else if args.accept_with("ENTRIESREAD", 1) {
            entries_read = match args.integer()? {
                ..-1 => return Err(Refusal::Err("value for ENTRIESREAD must be positive or -1")),
                count => count.try_into().ok(),
            };
        } else {
            return Err(args.misuse_of("XGROUP"));
        }
    }
    Ok((creates_stream, entries_read))
}

fn position(
    word: &[u8],
    parse: fn(&[u8]) -> Outcome<StreamId>,
    entries_read: Option<u64>,
) -> Outcome<GroupPosition> {
    let position = match id::symbol(word) {
        Some(b'$') => GroupPosition::END,
        _ => GroupPosition::after(parse(word)?),
    };
    Ok(entries_read.map_or(position, |count| position.entries_read(count)))
}
