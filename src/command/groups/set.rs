//! The set commands.

use super::prelude::*;
use super::scan;
use crate::command::table::counted_keys;
use crate::ops::members;
use crate::ops::set::{self, Combination, Combination::*};
use crate::types::set::Set;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("sadd", -3, WRITE | DENYOOM | FAST, Data(sadd)),
    Command::new("scard", 2, READONLY | FAST, Read(scard)),
    Command::new("sdiff", -2, READONLY, Data(|txn, args| combine(txn, args, Difference))).keys(1, -1, 1),
    Command::new("sdiffstore", -3, WRITE | DENYOOM, Data(|txn, args| store(txn, args, Difference))).keys(1, -1, 1),
    Command::new("sinter", -2, READONLY, Data(|txn, args| combine(txn, args, Intersection))).keys(1, -1, 1),
    Command::new("sintercard", -3, READONLY, Data(sintercard)).no_fixed_keys().movable_keys(counted_keys::<1, 1>),
    Command::new("sinterstore", -3, WRITE | DENYOOM, Data(|txn, args| store(txn, args, Intersection))).keys(1, -1, 1),
    Command::new("sismember", 3, READONLY | FAST, Read(sismember)),
    Command::new("smembers", 2, READONLY, Read(smembers)),
    Command::new("smismember", -3, READONLY | FAST, Read(smismember)),
    Command::new("smove", 4, WRITE | FAST, Data(smove)).keys(1, 2, 1),
    Command::new("spop", -2, WRITE | FAST, Data(spop)),
    Command::new("srandmember", -2, READONLY, Read(srandmember)),
    Command::new("srem", -3, WRITE | FAST, Data(srem)),
    Command::new("sscan", -3, READONLY, Read(sscan)),
    Command::new("sunion", -2, READONLY, Data(|txn, args| combine(txn, args, Union))).keys(1, -1, 1),
    Command::new("sunionstore", -3, WRITE | DENYOOM, Data(|txn, args| store(txn, args, Union))).keys(1, -1, 1),
];

fn sadd(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(set::sadd(txn, &args.key()?, args.rest)?.into())
}

fn srem(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(set::srem(txn, &args.key()?, args.rest)?.into())
}

fn smove(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(set::smove(txn, &args.key()?, &args.key()?, args.bytes()?)?.into())
}

fn spop(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    if args.len() > 1 {
        return Err(Refusal::SYNTAX);
    }
    Ok(match args.pop_count()? {
        None => set::spop(txn, &key)?.into(),
        Some(count) => Reply::set(set::spop_many(txn, &key, count)?),
    })
}

fn scard(key: View, _: Args) -> Outcome {
    Ok(set::scard(key)?.into())
}

fn sismember(key: View, mut args: Args) -> Outcome {
    Ok(set::sismember(key, args.bytes()?)?.into())
}

fn smismember(key: View, args: Args) -> Outcome {
    Ok(set::smismember(key, args.rest)?.into())
}

fn smembers(key: View, _: Args) -> Outcome {
    Ok(Reply::Set(set::smembers(key, Reply::bulk)?))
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
    let page = members::scan::<Set, _>(key, &step, |member| [member])?;
    Ok(scan::reply(page))
}

fn combine(txn: &mut Txn, mut args: Args, how: Combination) -> Outcome {
    let members = set::combine(txn, how, &args.remaining_keys()?, |it| it.into())?;
    Ok(Reply::Set(members))
}

fn store(txn: &mut Txn, mut args: Args, how: Combination) -> Outcome {
    Ok(set::store(txn, &args.key()?, how, &args.remaining_keys()?)?.into())
}

fn sintercard(txn: &mut Txn, mut args: Args) -> Outcome {
    let count = args.count_or(1, "numkeys should be greater than 0")?;
    let too_few = Refusal::Err("Number of keys can't be greater than number of args");
    let keys = args.keys(count).or(Err(too_few))?;
    Ok(set::sintercard(txn, &keys, args.cardinality_limit()?)?.into())
}
