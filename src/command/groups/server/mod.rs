//! The commands that concern whole databases and the keyspace itself.

mod command;
mod config;
mod info;
mod replication;
mod save;

use super::vocabulary::*;
use crate::command::args::{INT, database};
use crate::engine::{DATABASES, since_epoch};
use replication::{replicaof, role};

const CHANGES_ROLE: Flags = ADMIN | NOSCRIPT | STALE | NO_ASYNC_LOADING;

const SAVES: Flags = ADMIN | NOSCRIPT | NO_ASYNC_LOADING;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("bgrewriteaof", 1, SAVES, Session(save::bgrewriteaof)),
    Command::new("bgsave", -1, SAVES, Session(save::bgsave)),
    Command::new("command", -1, LOADING | STALE, Subcommands(command::SUBCOMMANDS)),
    Command::new("config", -2, 0, Subcommands(config::SUBCOMMANDS)),
    Command::new("dbsize", 1, READONLY | FAST, Data(dbsize)).whole_keyspace(),
    Command::new("flushall", -1, WRITE, Data(flushall)).whole_keyspace(),
    Command::new("flushdb", -1, WRITE, Data(flushdb)).whole_keyspace(),
    Command::new("info", -1, LOADING | STALE, Server(info::info)),
    Command::new("lastsave", 1, LOADING | STALE | FAST, Session(save::lastsave)),
    Command::new("memory", -2, 0, Subcommands(MEMORY)),
    Command::new("replicaof", 3, CHANGES_ROLE, Session(replicaof)),
    Command::new("role", 1, NOSCRIPT | LOADING | STALE | FAST, Session(role)),
    Command::new("slaveof", 3, CHANGES_ROLE, Session(replicaof)),
    Command::new("save", 1, SAVES | NO_MULTI, Session(save::save)),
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

fn flushall(txn: &mut Txn, args: Args) -> Outcome {
    args.flush_mode()?;
    (0..DATABASES).try_for_each(|db| txn.flush(db))?;
    Ok(Reply::ok())
}

fn flushdb(txn: &mut Txn, args: Args) -> Outcome {
    args.flush_mode()?;
    txn.flush(args.db)?;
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

fn time(session: &mut Session, args: Args) -> Outcome {
    let time = since_epoch(session.time(args.engine));
    Ok((time.as_secs().to_string(), time.subsec_micros().to_string()).into())
}
