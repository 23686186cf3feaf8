//! The hash commands that name their fields directly. Those with a `FIELDS` clause are in
//! [`super::hash_fields`].

use super::deadline::Unit;
use super::hash_fields::{hexpire, hexpiretime, hgetdel, hgetex, hpersist, hsetex, httl};
use super::prelude::*;
use super::scan;
use crate::Error;
use crate::ops::expiry::NewDeadline;
use crate::ops::hash::{self, Condition};
use crate::ops::members;
use crate::types::hash::Hash;
use crate::types::long_double::LongDouble;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("hdel", -3, WRITE | FAST, Data(hdel)),
    Command::new("hexists", 3, READONLY | FAST, Read(hexists)),
    Command::new("hexpire", -6, WRITE | FAST, Data(|txn, args| hexpire(txn, args, Unit::Seconds))),
    Command::new("hexpireat", -6, WRITE | FAST, Data(|txn, args| hexpire(txn, args, Unit::UnixSeconds))),
    Command::new("hexpiretime", -5, READONLY | FAST, Read(hexpiretime::<1000>)),
    Command::new("hget", 3, READONLY | FAST, Read(hget)),
    Command::new("hgetall", 2, READONLY, Read(hgetall)),
    Command::new("hgetdel", -5, WRITE | FAST, Data(hgetdel)),
    Command::new("hgetex", -5, WRITE | FAST, Data(hgetex)),
    Command::new("hincrby", 4, WRITE | DENYOOM | FAST, Data(hincrby)),
    Command::new("hincrbyfloat", 4, WRITE | DENYOOM | FAST, Data(hincrbyfloat)),
    Command::new("hkeys", 2, READONLY, Read(hkeys)),
    Command::new("hlen", 2, READONLY | FAST, Read(hlen)),
    Command::new("hmget", -3, READONLY | FAST, Read(hmget)),
    Command::new("hmset", -4, WRITE | DENYOOM | FAST, Data(hmset)),
    Command::new("hpersist", -5, WRITE | FAST, Data(hpersist)),
    Command::new("hpexpire", -6, WRITE | FAST, Data(|txn, args| hexpire(txn, args, Unit::Millis))),
    Command::new("hpexpireat", -6, WRITE | FAST, Data(|txn, args| hexpire(txn, args, Unit::UnixMillis))),
    Command::new("hpexpiretime", -5, READONLY | FAST, Read(hexpiretime::<1>)),
    Command::new("hpttl", -5, READONLY | FAST, Read(httl::<1>)),
    Command::new("hrandfield", -2, READONLY, Read(hrandfield)),
    Command::new("hscan", -3, READONLY, Read(hscan)),
    Command::new("hset", -4, WRITE | DENYOOM | FAST, Data(hset)),
    Command::new("hsetex", -6, WRITE | DENYOOM | FAST, Data(hsetex)),
    Command::new("hsetnx", 4, WRITE | DENYOOM | FAST, Data(hsetnx)),
    Command::new("hstrlen", 3, READONLY | FAST, Read(hstrlen)),
    Command::new("httl", -5, READONLY | FAST, Read(httl::<1000>)),
    Command::new("hvals", 2, READONLY, Read(hvals)),
];

fn hdel(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(hash::hdel(txn, &args.key()?, args.rest)?.into())
}

fn hexists(key: View, mut args: Args) -> Outcome {
    Ok(hash::hget(key, args.bytes()?)?.is_some().into())
}

fn hget(key: View, mut args: Args) -> Outcome {
    Ok(hash::hget(key, args.bytes()?)?.into())
}

fn hgetall(key: View, _: Args) -> Outcome {
    let pairs = hash::hgetall(key, |(field, value)| (field.into(), value.into()))?;
    Ok(Reply::Map(pairs))
}

fn hincrby(txn: &mut Txn, mut args: Args) -> Outcome {
    match hash::hincrby(txn, &args.key()?, args.bytes()?, args.integer()?) {
        Err(Error::NotAnInteger) => Err(Refusal::Err("hash value is not an integer")),
        sum => Ok(sum?.into()),
    }
}

fn hincrbyfloat(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, field) = (args.key()?, args.bytes()?);
    let amount = LongDouble::parse(args.bytes()?).ok_or(Error::NotAFloat)?;
    if !amount.is_finite() {
        return Err(Refusal::Err("value is NaN or Infinity"));
    }
    match hash::hincrbyfloat(txn, &key, field, amount) {
        Err(Error::NotAFloat) => Err(Refusal::Err("hash value is not a float")),
        sum => Ok(sum?.into()),
    }
}

fn hkeys(key: View, _: Args) -> Outcome {
    Ok(Reply::Array(hash::hgetall(key, |(field, _)| field.into())?))
}

fn hlen(key: View, _: Args) -> Outcome {
    Ok(hash::hlen(key)?.into())
}

fn hmget(key: View, args: Args) -> Outcome {
    Ok(hash::hmget(key, args.rest)?.into())
}

fn hmset(txn: &mut Txn, args: Args) -> Outcome {
    hset(txn, args).map(|_| Reply::ok())
}

fn hrandfield(key: View, args: Args) -> Outcome {
    if args.is_empty() {
        return Ok(hash::hrandfield(key)?.into());
    }
    Ok(match args.picks_with("WITHVALUES")? {
        (picks, false) => hash::hrandfields(key, picks)?.collect(),
        (picks, true) => Reply::pairs(hash::hrandpairs(key, picks)?),
    })
}

fn hscan(key: View, args: Args) -> Outcome {
    let mut parts = 2;
    let step = scan::step::<Hash>(key, args, |args| {
        let accepted = args.accept("NOVALUES");
        if accepted {
            parts = 1;
        }
        Ok(accepted)
    })?;
    let read = |(field, value)| [field, value].into_iter().take(parts);
    Ok(scan::reply(members::scan::<Hash, _>(key, &step, read)?))
}

fn hset(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let (pairs, []) = args.rest.as_chunks() else {
        return Err(Refusal::Arity);
    };
    Ok(hash::hset(txn, &key, pairs)?.into())
}

fn hsetnx(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, pair) = (args.key()?, [args.bytes()?, args.bytes()?]);
    Ok(hash::hsetex(txn, &key, &[pair], Condition::AllAbsent, NewDeadline::Clear)?.into())
}

fn hstrlen(key: View, mut args: Args) -> Outcome {
    Ok(hash::hstrlen(key, args.bytes()?)?.into())
}

fn hvals(key: View, _: Args) -> Outcome {
    Ok(Reply::Array(hash::hgetall(key, |(_, value)| value.into())?))
}
