//! The set commands.

use super::scan;
use super::vocabulary::*;
use crate::ops::{members, set};
use crate::types::set::Set;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("sadd", -3, WRITE | DENYOOM | FAST, Data(sadd)),
    Command::new("scard", 2, READONLY | FAST, Read(scard)),
    Command::new("srem", -3, WRITE | FAST, Data(srem)),
    Command::new("smembers", 2, READONLY, Read(smembers)),
    Command::new("srandmember", -2, READONLY, Read(srandmember)),
    Command::new("sscan", -3, READONLY, Read(sscan)),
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

fn smembers(key: View, _: Args) -> Outcome {
    Ok(Reply::set(set::smembers(key)?))
}

fn srandmember(key: View, mut args: Args) -> Outcome {
    match args.len() {
        0 => Ok(members::random::<Set>(key)?.into()),
        1 => Ok(members::random_many::<Set>(key, args.picks()?, <[u8]>::len)?.into()),
        _ => Err(Refusal::SYNTAX),
    }
}

fn sscan(key: View, args: Args) -> Outcome {
    let step = scan::step::<Set>(key, args, |_| Ok(false))?;
    Ok(scan::reply(members::scan::<Set, _>(
        key,
        &step,
        |member| [member],
    )?))
}
