//! The set commands.

use super::vocabulary::*;
use crate::ops::set;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("sadd", -3, WRITE | DENYOOM | FAST, Data(sadd)),
    Command::new("scard", 2, READONLY | FAST, Read(scard)),
    Command::new("srem", -3, WRITE | FAST, Data(srem)),
];

fn sadd(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(set::sadd(txn, &args.key()?, args.rest)?.into())
}

fn scard(key: View, _: Args) -> Outcome {
    Ok(set::scard(key)?.into())
}

fn srem(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(set::srem(txn, &args.key()?, args.rest)?.into())
}
