//! The list commands.

use super::prelude::*;
use crate::Error;
use crate::command::table::counted_keys;
use crate::engine::Key;
use crate::ops::list::{self, PositionOptions};
use crate::types::list::End::{self, Back, Front};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("lindex", 3, READONLY, Read(lindex)),
    Command::new("linsert", 5, WRITE | DENYOOM, Data(linsert)),
    Command::new("llen", 2, READONLY | FAST, Read(llen)),
    Command::new("lmove", 5, WRITE | DENYOOM, Data(lmove)).keys(1, 2, 1),
    Command::new("lmpop", -4, WRITE, Data(lmpop)).no_fixed_keys().movable_keys(counted_keys::<1, 1>),
    Command::new("lpop", -2, WRITE | FAST, Data(|txn, args| pop(txn, args, Front))),
    Command::new("lpos", -3, READONLY, Read(lpos)),
    Command::new("lpush", -3, WRITE | DENYOOM | FAST, Data(|txn, args| push(txn, args, Front))),
    Command::new("lpushx", -3, WRITE | DENYOOM | FAST, Data(|txn, args| pushx(txn, args, Front))),
    Command::new("lrange", 4, READONLY, Read(lrange)),
    Command::new("lrem", 4, WRITE, Data(lrem)),
    Command::new("lset", 4, WRITE | DENYOOM, Data(lset)),
    Command::new("ltrim", 4, WRITE, Data(ltrim)),
    Command::new("rpop", -2, WRITE | FAST, Data(|txn, args| pop(txn, args, Back))),
    Command::new("rpoplpush", 3, WRITE | DENYOOM, Data(rpoplpush)).keys(1, 2, 1),
    Command::new("rpush", -3, WRITE | DENYOOM | FAST, Data(|txn, args| push(txn, args, Back))),
    Command::new("rpushx", -3, WRITE | DENYOOM | FAST, Data(|txn, args| pushx(txn, args, Back))),
];

pub(super) const ENDS: &[(&str, End)] = &[("LEFT", Front), ("RIGHT", Back)];

fn push(txn: &mut Txn, mut args: Args, end: End) -> Outcome {
    Ok(list::push(txn, &args.key()?, end, args.rest)?.into())
}

fn pushx(txn: &mut Txn, mut args: Args, end: End) -> Outcome {
    Ok(list::pushx(txn, &args.key()?, end, args.rest)?.into())
}

fn pop(txn: &mut Txn, mut args: Args, end: End) -> Outcome {
    let key = args.key()?;
    if args.len() > 1 {
        return Err(Refusal::Arity);
    }
    Ok(match args.pop_count()? {
        None => list::pop(txn, &key, end)?.into(),
        Some(count) => list::pop_many(txn, &key, end, count)?.map_or(Reply::NullArray, Reply::from),
    })
}

fn lmpop(txn: &mut Txn, args: Args) -> Outcome {
    let (keys, end, count) = args.multi_pop(ENDS)?;
    Ok(list::lmpop(txn, &keys, end, count)?.map_or(Reply::NullArray, Reply::from))
}

fn lmove(txn: &mut Txn, mut args: Args) -> Outcome {
    let (source, destination) = (args.key()?, args.key()?);
    let (from, to) = (args.one_of(ENDS)?, args.one_of(ENDS)?);
    Ok(list::lmove(txn, &source, &destination, from, to)?.into())
}

fn rpoplpush(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(list::lmove(txn, &args.key()?, &args.key()?, Back, Front)?.into())
}

fn llen(key: View, _: Args) -> Outcome {
    Ok(list::llen(key)?.into())
}

fn lindex(key: View, mut args: Args) -> Outcome {
    match args.integer() {
        Ok(index) => Ok(list::lindex(key, index)?.into()),
        // Redis looks at the key before it reads the index.
        Err(_) if list::llen(key)? == 0 => Ok(Reply::Null),
        Err(refusal) => Err(refusal),
    }
}

fn lrange(key: View, mut args: Args) -> Outcome {
    let elements = list::lrange(key, args.index_range()?, Reply::bulk)?;
    Ok(Reply::Array(elements))
}

fn lset(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    match args.integer() {
        Ok(index) => Ok(list::lset(txn, &key, index, args.bytes()?)?.into()),
        // Redis looks at the key before it reads the index.
        Err(_) if is_missing(txn, &key)? => Err(Error::NoSuchKey.into()),
        Err(refusal) => Err(refusal),
    }
}

fn linsert(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let side = args.one_of(&[("BEFORE", Front), ("AFTER", Back)])?;
    Ok(
        match list::linsert(txn, &key, side, args.bytes()?, args.bytes()?)? {
            Some(len) => len.into(),
            None if is_missing(txn, &key)? => Reply::Integer(0),
            None => Reply::Integer(-1),
        },
    )
}

fn lrem(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let (from, count) = directed_count(&mut args)?;
    Ok(list::lrem(txn, &key, args.bytes()?, from, zero_is_all(count))?.into())
}

fn ltrim(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(list::ltrim(txn, &args.key()?, args.index_range()?)?.into())
}

fn lpos(key: View, mut args: Args) -> Outcome {
    const ZERO_RANK: Refusal = Refusal::Err(
        "RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
         or use negative to start from the end of the list",
    );
    let element = args.bytes()?;
    let (mut options, mut count) = (PositionOptions::new(), None);
    while !args.is_empty() {
        if args.accept("RANK") {
            let (from, rank) = directed_count(&mut args)?;
            options = options
                .starting_at(from)
                .skip(rank.checked_sub(1).ok_or(ZERO_RANK)?);
        } else if args.accept("COUNT") {
            count = Some(zero_is_all(args.count_or(0, "COUNT can't be negative")?));
        } else if args.accept("MAXLEN") {
            options = options.max_len(zero_is_all(args.count_or(0, "MAXLEN can't be negative")?));
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    let mut positions = list::lpos(key, element, options.count(count.unwrap_or(1)))?;
    Ok(match count {
        Some(_) => positions.into(),
        None => positions.pop().into(),
    })
}

/// A count from the front or, if negative, from the back.
fn directed_count(args: &mut Args) -> Outcome<(End, usize)> {
    let (negative, count) = args.signed_count()?;
    Ok((if negative { Back } else { Front }, count))
}

fn is_missing(txn: &mut Txn, key: &Key) -> Outcome<bool> {
    Ok(list::llen(txn.open(key)?.view())? == 0)
}
