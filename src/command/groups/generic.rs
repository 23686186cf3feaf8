//! The generic commands, which work on keys of any type.

use super::deadline::{CONDITIONS, Unit, ttl_reply};
use super::prelude::*;
use super::{object, scan, sort};
use crate::Error;
use crate::command::args::{self, INT};
use crate::engine::Millis;
use crate::ops::expiry;
use crate::ops::expiry::ExpireIf;
use crate::ops::key::{self, Filter, IfTaken};
use crate::ops::members::Page;
use crate::types::object::Kind;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("copy", -3, WRITE | DENYOOM, Data(copy)).keys(1, 2, 1),
    Command::new("del", -2, WRITE, Data(del)).keys(1, -1, 1),
    Command::new("exists", -2, READONLY | FAST, CountKeys(|key| key.exists())),
    Command::new("expire", -3, WRITE | FAST, Data(|txn, args| expire(txn, args, Unit::Seconds))),
    Command::new("expireat", -3, WRITE | FAST, Data(|txn, args| expire(txn, args, Unit::UnixSeconds))),
    Command::new("expiretime", 2, READONLY | FAST, LockFree(expiretime)),
    Command::new("keys", 2, READONLY, Data(keys)).whole_keyspace(),
    Command::new("move", 3, WRITE | FAST, Data(move_to)),
    Command::new("object", -2, 0, Subcommands(object::SUBCOMMANDS)),
    Command::new("persist", 2, WRITE | FAST, Data(persist)),
    Command::new("pexpire", -3, WRITE | FAST, Data(|txn, args| expire(txn, args, Unit::Millis))),
    Command::new("pexpireat", -3, WRITE | FAST, Data(|txn, args| expire(txn, args, Unit::UnixMillis))),
    Command::new("pexpiretime", 2, READONLY | FAST, LockFree(pexpiretime)),
    Command::new("pttl", 2, READONLY | FAST, LockFree(pttl)),
    Command::new("randomkey", 1, READONLY, Data(randomkey)).whole_keyspace(),
    Command::new("rename", 3, WRITE, Data(rename)).keys(1, 2, 1),
    Command::new("renamenx", 3, WRITE | FAST, Data(renamenx)).keys(1, 2, 1),
    Command::new("scan", -2, READONLY, Data(scan)).whole_keyspace(),
    Command::new("sort", -2, WRITE | DENYOOM, Data(sort::sort)).movable_keys(sort::find_destination).reaches_any_key(sort::looks_up_keys),
    Command::new("sort_ro", -2, READONLY, Data(sort::sort_ro)).movable_keys(|_, _| {}).reaches_any_key(sort::looks_up_keys),
    Command::new("touch", -2, READONLY | FAST, Data(touch)).keys(1, -1, 1),
    Command::new("ttl", 2, READONLY | FAST, LockFree(ttl)),
    Command::new("type", 2, READONLY | FAST, LockFree(kind)),
    Command::new("unlink", -2, WRITE | FAST, Data(del)).keys(1, -1, 1),
];

fn copy(txn: &mut Txn, mut args: Args) -> Outcome {
    let (from, mut to) = (args.key()?, args.key()?);
    let mut if_taken = IfTaken::Skip;
    while !args.is_empty() {
        if args.accept("REPLACE") {
            if_taken = IfTaken::Replace;
        } else if args.accept("DB") {
            to = to.in_database(database(&mut args)?);
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    Ok(key::copy(txn, &from, &to, if_taken)?.into())
}

/// Under cluster rules there is only database 0.
fn database(args: &mut Args) -> Outcome<u8> {
    match args.integer_in(INT)? {
        1.. if args.has_cluster_rules => Err(Error::NoSuchDatabase.into()),
        number => args::database(number),
    }
}

fn del(txn: &mut Txn, args: Args) -> Outcome {
    Ok(args.with_keys(|keys| key::del(txn, keys))?.into())
}

fn keys(txn: &mut Txn, mut args: Args) -> Outcome {
    let filter = Filter::matching(args.bytes()?)?;
    Ok(key::keys(txn, args.db, &filter).into())
}

fn scan(txn: &mut Txn, mut args: Args) -> Outcome {
    let mut type_name = None;
    let step = scan::options(scan::cursor(&mut args)?, args, |args| {
        let is_type = args.accept("TYPE");
        if is_type {
            type_name = Some(args.bytes()?);
        }
        Ok(is_type)
    })?;
    let named = |name| {
        Kind::ALL
            .iter()
            .copied()
            .find(|kind| is_keyword(until_nul(name), kind.name()))
    };
    let page = match type_name.map(named) {
        // No key has an unknown type.
        Some(None) => Page {
            cursor: 0,
            items: Vec::new(),
        },
        kind => {
            let filter = Filter {
                pattern: step.pattern,
                kind: kind.flatten(),
            };
            key::scan(txn, args.db, step.cursor, step.count, &filter)
        }
    };
    Ok(scan::page(page.cursor, page.items.into()))
}

fn randomkey(txn: &mut Txn, args: Args) -> Outcome {
    Ok(key::random(txn, args.db).into())
}

fn touch(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(key::touch(txn, &args.remaining_keys()?)?.into())
}

fn move_to(txn: &mut Txn, mut args: Args) -> Outcome {
    super::cluster::forbid(args, "MOVE")?;
    Ok(key::move_to(txn, &args.key()?, database(&mut args)?)?.into())
}

fn rename(txn: &mut Txn, mut args: Args) -> Outcome {
    key::rename(txn, &args.key()?, &args.key()?, IfTaken::Replace)?;
    Ok(Reply::ok())
}

fn renamenx(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(key::rename(txn, &args.key()?, &args.key()?, IfTaken::Skip)?.into())
}

fn kind(key: View, _: Args) -> Outcome {
    Ok(Reply::status(key.kind().map_or("none", Kind::name)))
}

fn expire(txn: &mut Txn, mut args: Args, unit: Unit) -> Outcome {
    let key = args.key()?;
    let mut time = args;
    args.bytes()?;
    let condition = expire_condition(args)?;
    Ok(expiry::expire(txn, &key, unit.when(time.integer()?)?, condition)?.into())
}

fn expire_condition(mut args: Args) -> Outcome<ExpireIf> {
    let mut given = [false; 4];
    while let Some(word) = args.optional() {
        let known = CONDITIONS
            .iter()
            .position(|(name, _)| is_keyword(word, name));
        given[known
            .ok_or_else(|| Refusal::err([b"Unsupported option ", until_nul(word)].concat()))?] =
            true;
    }
    match given {
        [false, false, false, false] => Ok(ExpireIf::Always),
        [true, false, false, false] => Ok(ExpireIf::Persistent),
        [true, ..] => Err(Refusal::Err(
            "NX and XX, GT or LT options at the same time are not compatible",
        )),
        [_, _, true, true] => Err(Refusal::Err(
            "GT and LT options at the same time are not compatible",
        )),
        [_, _, true, false] => Ok(ExpireIf::Later),
        [_, true, _, true] => Ok(ExpireIf::ExpiringAndSooner),
        [_, false, _, true] => Ok(ExpireIf::Sooner),
        [_, true, _, false] => Ok(ExpireIf::Expiring),
    }
}

fn persist(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(expiry::persist(txn, &args.key()?)?.into())
}

fn ttl(key: View, _: Args) -> Outcome {
    Ok(ttl_reply(expiry::ttl(key).map(nearest_second)))
}

fn pttl(key: View, _: Args) -> Outcome {
    Ok(ttl_reply(expiry::ttl(key)))
}

fn expiretime(key: View, _: Args) -> Outcome {
    Ok(ttl_reply(expiry::expire_time(key).map(nearest_second)))
}

fn pexpiretime(key: View, _: Args) -> Outcome {
    Ok(ttl_reply(expiry::expire_time(key)))
}

fn nearest_second(time: Millis) -> i64 {
    time / 1000 + i64::from(time % 1000 >= 500)
}
