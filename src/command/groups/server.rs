//! The commands that concern whole databases and the keyspace itself.

use super::vocabulary::*;
use crate::engine::DATABASES;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("dbsize", 1, READONLY | FAST, Data(dbsize)).whole_keyspace(),
    Command::new("flushall", -1, WRITE, Data(flushall)).whole_keyspace(),
    Command::new("flushdb", -1, WRITE, Data(flushdb)).whole_keyspace(),
];

fn dbsize(txn: &mut Txn, args: Args) -> Outcome {
    Ok(txn.len(args.db).into())
}

fn flushall(txn: &mut Txn, args: Args) -> Outcome {
    flush_mode(args)?;
    (0..DATABASES).for_each(|db| txn.flush(db));
    Ok(Reply::ok())
}

fn flushdb(txn: &mut Txn, args: Args) -> Outcome {
    flush_mode(args)?;
    txn.flush(args.db);
    Ok(Reply::ok())
}

/// The mode changes nothing: the size of a database decides which thread frees it.
fn flush_mode(mut args: Args) -> Outcome<()> {
    args.accept_any(&[("sync", ()), ("async", ())]);
    args.end()
}
