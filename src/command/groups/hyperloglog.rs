//! The HyperLogLog commands.

use super::prelude::*;
use crate::Error;
use crate::engine::Key;
use crate::ops::hyperloglog;
use crate::types::hyperloglog::{HyperLogLog, self_test};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("pfadd", -2, WRITE | DENYOOM | FAST, Data(pfadd)),
    Command::new("pfcount", -2, READONLY, Data(pfcount)).keys(1, -1, 1),
    Command::new("pfdebug", 3, WRITE | DENYOOM | ADMIN, Data(pfdebug)).keys(2, 2, 1),
    Command::new("pfmerge", -2, WRITE | DENYOOM, Data(pfmerge)).keys(1, -1, 1),
    Command::new("pfselftest", 1, ADMIN, Session(|_, _| pfselftest())),
];

fn pfadd(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(hyperloglog::pfadd(txn, &args.key()?, args.rest)?.into())
}

fn pfcount(txn: &mut Txn, args: Args) -> Outcome {
    Ok(args
        .with_keys(|keys| hyperloglog::pfcount(txn, keys))?
        .into())
}

fn pfmerge(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(hyperloglog::pfmerge(txn, &args.key()?, &args.remaining_keys()?)?.into())
}

fn pfdebug(txn: &mut Txn, mut args: Args) -> Outcome {
    let (subcommand, key) = (args.bytes()?, args.key()?);
    let is = |name| is_keyword(subcommand, name);
    let is_dense = inspect(txn, &key, |sketch| sketch.is_dense())?;
    if is("ENCODING") {
        Ok(Reply::status(if is_dense { "dense" } else { "sparse" }))
    } else if is("DECODE") {
        let runs = inspect(txn, &key, |sketch| sketch.describe_runs())?;
        Ok(runs
            .ok_or(Refusal::Err("HLL encoding is not sparse"))?
            .into())
    } else if is("TODENSE") {
        Ok(hyperloglog::make_dense(txn, &key)?.into())
    } else if is("GETREG") {
        hyperloglog::make_dense(txn, &key)?;
        let registers = inspect(txn, &key, |sketch| sketch.registers())?.map_err(Error::from)?;
        Ok(registers.iter().map(|&rank| i64::from(rank)).collect())
    } else {
        Err(Refusal::err(
            [b"Unknown PFDEBUG subcommand '", until_nul(subcommand), b"'"].concat(),
        ))
    }
}

fn inspect<R>(txn: &mut Txn, key: &Key, read: impl FnOnce(HyperLogLog) -> R) -> Outcome<R> {
    let found = hyperloglog::sketch(txn.peek(key)?)?.map(read);
    found.ok_or(Refusal::Err("The specified key does not exist"))
}

fn pfselftest() -> Outcome {
    self_test()
        .then(Reply::ok)
        .ok_or_else(|| Refusal::Line("TESTFAILED the encodings or the estimate are wrong".into()))
}
