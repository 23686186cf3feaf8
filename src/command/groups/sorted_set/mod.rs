//! The sorted-set commands.

mod add;
mod algebra;
mod range;

pub(super) use self::add::AddFlags;

use self::add::zadd;
use self::algebra::{combine, combine_into, zintercard};
use self::range::{By, Form, zcount, zrange, zrangestore, zremrange};
use super::prelude::*;
use super::scan;
use crate::Bytes;
use crate::command::table::counted_keys;
use crate::ops::members;
use crate::ops::sorted_set::algebra::Operator::{Difference, Intersection, Union};
use crate::ops::sorted_set::{self, Extreme};
use crate::types::double;
use crate::types::sorted_set::SortedSet;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("zadd", -4, WRITE | DENYOOM | FAST, Data(|txn, args| zadd(txn, args, false))),
    Command::new("zcard", 2, READONLY | FAST, Read(zcard)),
    Command::new("zcount", 4, READONLY | FAST, Read(|key, args| zcount(key, args, By::Score))),
    combining("zdiff", |txn, args| combine(txn, args, Difference)),
    storing("zdiffstore", |txn, args| combine_into(txn, args, Difference)),
    Command::new("zincrby", 4, WRITE | DENYOOM | FAST, Data(|txn, args| zadd(txn, args, true))),
    combining("zinter", |txn, args| combine(txn, args, Intersection)),
    combining("zintercard", zintercard),
    storing("zinterstore", |txn, args| combine_into(txn, args, Intersection)),
    Command::new("zlexcount", 4, READONLY | FAST, Read(|key, args| zcount(key, args, By::Lex))),
    Command::new("zmpop", -4, WRITE, Data(zmpop)).no_fixed_keys().movable_keys(counted_keys::<1, 1>),
    Command::new("zmscore", -3, READONLY | FAST, Read(zmscore)),
    Command::new("zpopmax", -2, WRITE | FAST, Data(|txn, args| zpop(txn, args, Extreme::Max))),
    Command::new("zpopmin", -2, WRITE | FAST, Data(|txn, args| zpop(txn, args, Extreme::Min))),
    Command::new("zrandmember", -2, READONLY, Read(zrandmember)),
    Command::new("zrange", -4, READONLY, Read(|key, args| zrange(key, args, Form::General))),
    Command::new("zrangebylex", -4, READONLY, Read(|key, args| zrange(key, args, Form::Up(By::Lex)))),
    Command::new("zrangebyscore", -4, READONLY, Read(|key, args| zrange(key, args, Form::Up(By::Score)))),
    Command::new("zrangestore", -5, WRITE | DENYOOM, Data(zrangestore)).keys(1, 2, 1),
    Command::new("zrank", -3, READONLY | FAST, Read(|key, args| zrank(key, args, Extreme::Min))),
    Command::new("zrem", -3, WRITE | FAST, Data(zrem)),
    Command::new("zremrangebylex", 4, WRITE, Data(|txn, args| zremrange(txn, args, By::Lex))),
    Command::new("zremrangebyrank", 4, WRITE, Data(|txn, args| zremrange(txn, args, By::Rank))),
    Command::new("zremrangebyscore", 4, WRITE, Data(|txn, args| zremrange(txn, args, By::Score))),
    Command::new("zrevrange", -4, READONLY, Read(|key, args| zrange(key, args, Form::Down(By::Rank)))),
    Command::new("zrevrangebylex", -4, READONLY, Read(|key, args| zrange(key, args, Form::Down(By::Lex)))),
    Command::new("zrevrangebyscore", -4, READONLY, Read(|key, args| zrange(key, args, Form::Down(By::Score)))),
    Command::new("zrevrank", -3, READONLY | FAST, Read(|key, args| zrank(key, args, Extreme::Max))),
    Command::new("zscan", -3, READONLY, Read(zscan)),
    Command::new("zscore", 3, READONLY | FAST, Read(zscore)),
    combining("zunion", |txn, args| combine(txn, args, Union)),
    storing("zunionstore", |txn, args| combine_into(txn, args, Union)),
];

pub(super) const EXTREMES: &[(&str, Extreme)] = &[("MIN", Extreme::Min), ("MAX", Extreme::Max)];

/// A row for `NAME numkeys key...`.
const fn combining(name: &'static str, run: fn(&mut Txn, Args) -> Outcome) -> Command {
    Command::new(name, -3, READONLY, Data(run))
        .no_fixed_keys()
        .movable_keys(counted_keys::<1, 1>)
}

/// A row for `NAME destination numkeys key...`.
const fn storing(name: &'static str, run: fn(&mut Txn, Args) -> Outcome) -> Command {
    Command::new(name, -4, WRITE | DENYOOM, Data(run)).movable_keys(counted_keys::<2, 1>)
}

fn zcard(key: View, _: Args) -> Outcome {
    Ok(sorted_set::zcard(key)?.into())
}

fn zmpop(txn: &mut Txn, args: Args) -> Outcome {
    let (keys, end, count) = args.multi_pop(EXTREMES)?;
    let popped = sorted_set::zmpop(txn, &keys, end, count)?;
    Ok(popped.map_or(Reply::NullArray, Reply::from))
}

fn zmscore(key: View, args: Args) -> Outcome {
    Ok(sorted_set::zmscore(key, args.rest)?.into())
}

fn zpop(txn: &mut Txn, mut args: Args, end: Extreme) -> Outcome {
    let key = args.key()?;
    if args.len() > 1 {
        return Err(Refusal::SYNTAX);
    }
    Ok(match args.pop_count()? {
        Some(count) => Reply::pairs(sorted_set::zpop(txn, &key, end, count)?),
        None => sorted_set::zpop_one(txn, &key, end)?.map_or(Reply::Array(Vec::new()), Reply::from),
    })
}

fn zrandmember(key: View, args: Args) -> Outcome {
    if args.is_empty() {
        return Ok(members::random::<SortedSet>(key)?
            .map(|(member, _)| member)
            .into());
    }
    let (picks, with_scores) = args.picks_with("WITHSCORES")?;
    Ok(listing(sorted_set::zrandmember(key, picks)?, with_scores))
}

fn zrank(key: View, mut args: Args, from: Extreme) -> Outcome {
    if args.len() > 2 {
        return Err(Refusal::Arity);
    }
    let (member, wants_score) = (args.bytes()?, args.accept("WITHSCORE"));
    args.end()?;
    let found = sorted_set::zrank(key, member, from)?;
    Ok(if wants_score {
        found.map_or(Reply::NullArray, Reply::from)
    } else {
        found.map(|(rank, _)| rank).into()
    })
}

fn zrem(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(sorted_set::zrem(txn, &args.key()?, args.rest)?.into())
}

fn zscan(key: View, args: Args) -> Outcome {
    let step = scan::step::<SortedSet>(key, args, |_| Ok(false))?;
    let is_small = key.get()?.is_some_and(SortedSet::is_packed);
    let printed = |score| match is_small {
        true => Bytes::from(&*double::print(score)),
        false => double::print_17_digits(score).into(),
    };
    let page = members::scan::<SortedSet, _>(key, &step, |(member, score)| {
        [member.into(), printed(score)]
    })?;
    Ok(scan::reply(page))
}

fn zscore(key: View, mut args: Args) -> Outcome {
    Ok(sorted_set::zscore(key, args.bytes()?)?.into())
}

fn listing(members: Vec<(Bytes, f64)>, with_scores: bool) -> Reply {
    if with_scores {
        Reply::pairs(members)
    } else {
        Reply::array(members.into_iter().map(|(member, _)| member))
    }
}
