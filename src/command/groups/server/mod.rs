//! The commands that concern whole databases and the keyspace itself.

mod command;
mod config;
mod info;
mod key_flags;
mod slow_log;

use std::ops::Range;

use super::prelude::*;
use crate::command::args::{INT, database};
use crate::command::state::Status;
use crate::engine::{DATABASES, since_epoch};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("command", -1, LOADING | STALE, Subcommands(command::SUBCOMMANDS)),
    Command::new("config", -2, 0, Subcommands(config::SUBCOMMANDS)),
    Command::new("dbsize", 1, READONLY | FAST, Data(dbsize)).whole_keyspace(),
    Command::new("flushall", -1, WRITE, Server(flushall)),
    Command::new("flushdb", -1, WRITE, Server(flushdb)),
    Command::new("info", -1, LOADING | STALE, Server(info::info)),
    Command::new("memory", -2, 0, Subcommands(MEMORY)),
    Command::new("monitor", 1, ADMIN | NOSCRIPT | LOADING | STALE, Session(monitor)),
    Command::new("slowlog", -2, 0, Subcommands(slow_log::SUBCOMMANDS)),
    Command::new("swapdb", 3, WRITE | FAST, Data(swapdb)).whole_keyspace(),
    Command::new("time", 1, LOADING | STALE | FAST, Session(time)),
];

#[rustfmt::skip]
const MEMORY: &[Command] = &[
    Command::new("memory|help", 2, LOADING | STALE, Session(|_, _| help("MEMORY", MEMORY_HELP))),
    Command::new("memory|usage", -3, READONLY, Data(memory_usage)).keys(2, 2, 1),
];

#[rustfmt::skip]
const MEMORY_HELP: Help = &[
    ("USAGE <key> [SAMPLES <count>]", "The bytes that a key and its value take. The figure is never sampled."),
];

fn dbsize(txn: &mut Txn, args: Args) -> Outcome {
    Ok(txn.len(args.db).into())
}

fn flushall(session: &mut Session, txn: &mut Txn, args: Args) -> Outcome {
    flush(session, txn, args, 0..DATABASES)
}

fn flushdb(session: &mut Session, txn: &mut Txn, args: Args) -> Outcome {
    flush(session, txn, args, args.db..args.db + 1)
}

fn flush(session: &mut Session, txn: &mut Txn, args: Args, mut databases: Range<u8>) -> Outcome {
    args.flush_mode()?;
    let is_empty = databases.clone().all(|db| txn.len(db) == 0);
    databases.try_for_each(|db| txn.flush(db))?;
    if is_empty {
        (session.server.tracking).note_empty_flush(&mut session.to_wake);
    }
    Ok(Reply::ok())
}

fn swapdb(txn: &mut Txn, mut args: Args) -> Outcome {
    super::cluster::forbid(args, "SWAPDB")?;
    let first = args.integer_or(INT, "invalid first DB index")?;
    let second = args.integer_or(INT, "invalid second DB index")?;
    txn.swap(database(first)?, database(second)?)?;
    Ok(Reply::ok())
}

fn memory_usage(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    while args.accept("samples") {
        if args.integer()? < 0 {
            return Err(Refusal::SYNTAX);
        }
    }
    args.end()?;
    Ok(txn.peek(&key)?.memory_usage().into())
}

fn monitor(session: &mut Session, args: Args) -> Outcome {
    if session.is_nested() {
        return Err(Refusal::Err(
            "MONITOR isn't allowed for DENY BLOCKING client",
        ));
    } else if session.client.is(Status::Monitor) {
        return Ok(Reply::SILENCE);
    }
    session.client.subscriber(args.engine);
    (session.server.monitors).add(&session.client, &session.server.hooks);
    Ok(Reply::ok())
}

fn time(session: &mut Session, args: Args) -> Outcome {
    let time = since_epoch(session.time(args.engine));
    Ok((time.as_secs().to_string(), time.subsec_micros().to_string()).into())
}
