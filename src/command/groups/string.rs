//! The string commands.

use super::deadline::{DeadlineOption, KEEPTTL, PERSIST, Unit};
use super::increx::increx;
use super::prelude::*;
use crate::Error;
use crate::command::table::counted_keys;
use crate::keyspace::Few;
use crate::ops::comparison::{self, Compare, Comparison};
use crate::ops::expiry::NewDeadline;
use crate::ops::lcs::Pair;
use crate::ops::string::{self, Condition, SetMode};
use crate::types::lcs::LcsMatch;
use crate::types::span::Span;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("append", 3, WRITE | DENYOOM | FAST, Data(append)),
    Command::new("decr", 2, WRITE | DENYOOM | FAST, Data(decr)),
    Command::new("decrby", 3, WRITE | DENYOOM | FAST, Data(decrby)),
    Command::new("delex", -2, WRITE | FAST, Data(delex)),
    Command::new("digest", 2, READONLY | FAST, Read(digest)),
    Command::new("get", 2, READONLY | FAST, LockFree(get)),
    Command::new("getdel", 2, WRITE | FAST, Data(getdel)),
    Command::new("getex", -2, WRITE | FAST, Data(getex)),
    Command::new("getrange", 4, READONLY, Read(getrange)),
    Command::new("getset", 3, WRITE | DENYOOM | FAST, Data(getset)),
    Command::new("incr", 2, WRITE | DENYOOM | FAST, Data(incr)),
    Command::new("incrby", 3, WRITE | DENYOOM | FAST, Data(incrby)),
    Command::new("incrbyfloat", 3, WRITE | DENYOOM | FAST, Data(incrbyfloat)),
    Command::new("increx", -2, WRITE | DENYOOM | FAST, Data(increx)),
    Command::new("lcs", -3, READONLY, Data(lcs)).keys(1, 2, 1),
    Command::new("mget", -2, READONLY | FAST, ReadEach(mget)),
    Command::new("mset", -3, WRITE | DENYOOM, Data(mset)).keys(1, -1, 2),
    Command::new("msetex", -4, WRITE | DENYOOM, Data(msetex)).no_fixed_keys().movable_keys(counted_keys::<1, 2>),
    Command::new("msetnx", -3, WRITE | DENYOOM, Data(msetnx)).keys(1, -1, 2),
    Command::new("psetex", 4, WRITE | DENYOOM, Data(|txn, args| setex(txn, args, Unit::Millis))),
    Command::new("set", -3, WRITE | DENYOOM, Data(set)),
    Command::new("setex", 4, WRITE | DENYOOM, Data(|txn, args| setex(txn, args, Unit::Seconds))),
    Command::new("setnx", 3, WRITE | DENYOOM | FAST, Data(setnx)),
    Command::new("setrange", 4, WRITE | DENYOOM, Data(setrange)),
    Command::new("strlen", 2, READONLY | FAST, LockFree(strlen)),
    Command::new("substr", 4, READONLY, Read(getrange)),
];

const COMPARISONS: &[(&str, Compare)] = &[
    ("IFEQ", Compare::Equals),
    ("IFNE", Compare::Differs),
    ("IFDEQ", Compare::HasDigest),
    ("IFDNE", Compare::LacksDigest),
];

const IF_ABSENT: SetMode = SetMode {
    condition: Condition::Absent,
    comparison: None,
    deadline: NewDeadline::Clear,
    get_old: false,
};

fn get(key: View, _: Args) -> Outcome {
    Ok(key.shared_text()?.into())
}

fn getdel(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(string::getdel(txn, &args.key()?)?.into())
}

fn getex(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, mut deadline) = (args.key()?, DeadlineOption::default());
    while deadline.accept(&mut args, PERSIST)? {}
    args.end()?;
    let deadline = deadline.or(NewDeadline::Keep);
    match deadline.and_then(|deadline| Ok(string::getex(txn, &key, deadline)?)) {
        // Redis looks at the key before it looks at the time.
        Err(_) if txn.view(&key)?.text()?.is_none() => Ok(Reply::Null),
        value => Ok(value?.into()),
    }
}

fn getrange(key: View, mut args: Args) -> Outcome {
    let span = Span::bytes(args.integer()?..=args.integer()?);
    Ok(string::getrange(key, span)?.into())
}

fn mget(key: View) -> Reply {
    string::mget(key).into()
}

fn strlen(key: View, _: Args) -> Outcome {
    Ok(string::strlen(key)?.into())
}

fn digest(key: View, _: Args) -> Outcome {
    Ok(comparison::digest(key)?.map(comparison::spell).into())
}

fn set(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, value) = (args.key()?, args.bytes()?);
    if args.is_empty() {
        return Ok(string::set_plain(txn, &key, value)?.into());
    }
    let (mut mode, mut deadline) = (SetMode::PLAIN, DeadlineOption::default());
    while !args.is_empty() {
        if let Some(kind) = args.accept_any(COMPARISONS) {
            let operand = args.bytes()?.into();
            let earlier = mode.comparison.replace(Comparison { kind, operand });
            // NX and XX may follow a comparison, but not precede it.
            if mode.condition != Condition::Always || earlier.is_some_and(|it| it.kind != kind) {
                return Err(Refusal::SYNTAX);
            }
        } else if args.accept("GET") {
            mode.get_old = true;
        } else {
            write_option(&mut args, &mut mode.condition, &mut deadline)?;
        }
    }
    mode.deadline = deadline.or(NewDeadline::Clear)?;
    let outcome = string::set(txn, &key, value, &mode).map_err(malformed_digest)?;
    Ok(if mode.get_old {
        outcome.old.into()
    } else {
        outcome.written.then_some(()).into()
    })
}

/// Takes one of the options that SET and MSETEX share.
fn write_option<'a>(
    args: &mut Args<'a>,
    condition: &mut Condition,
    deadline: &mut DeadlineOption<'a>,
) -> Outcome<()> {
    if *condition != Condition::Present && args.accept("NX") {
        *condition = Condition::Absent;
    } else if *condition != Condition::Absent && args.accept("XX") {
        *condition = Condition::Present;
    } else if !deadline.accept(args, KEEPTTL)? {
        return Err(Refusal::SYNTAX);
    }
    Ok(())
}

fn malformed_digest(error: Error) -> Refusal {
    match error {
        Error::InvalidArgument(_) => Refusal::Err("must be exactly 16 hexadecimal characters"),
        other => other.into(),
    }
}

fn setex(txn: &mut Txn, mut args: Args, unit: Unit) -> Outcome {
    let key = args.key()?;
    let deadline = NewDeadline::Set(unit.positive(args.bytes()?)?);
    string::set(
        txn,
        &key,
        args.bytes()?,
        &SetMode {
            deadline,
            ..SetMode::PLAIN
        },
    )?;
    Ok(Reply::ok())
}

fn setnx(txn: &mut Txn, mut args: Args) -> Outcome {
    let outcome = string::set(txn, &args.key()?, args.bytes()?, &IF_ABSENT)?;
    Ok(outcome.written.into())
}

fn getset(txn: &mut Txn, mut args: Args) -> Outcome {
    let mode = SetMode {
        get_old: true,
        ..SetMode::PLAIN
    };
    Ok(string::set(txn, &args.key()?, args.bytes()?, &mode)?
        .old
        .into())
}

fn mset(txn: &mut Txn, args: Args) -> Outcome {
    set_pairs(txn, args, &SetMode::PLAIN)?;
    Ok(Reply::ok())
}

fn msetnx(txn: &mut Txn, args: Args) -> Outcome {
    Ok(set_pairs(txn, args, &IF_ABSENT)?.into())
}

fn msetex(txn: &mut Txn, mut args: Args) -> Outcome {
    let count = args.integer_or(1..=i32::MAX.into(), "invalid numkeys value")?;
    let rest = args
        .take(size(count) * 2)
        .map_err(|_| Refusal::Err("wrong number of key-value pairs"))?;
    let (mut mode, mut deadline) = (SetMode::PLAIN, DeadlineOption::default());
    while !args.is_empty() {
        write_option(&mut args, &mut mode.condition, &mut deadline)?;
    }
    mode.deadline = deadline.or(NewDeadline::Clear)?;
    Ok(set_pairs(txn, Args { rest, ..args }, &mode)?.into())
}

fn set_pairs(txn: &mut Txn, mut args: Args, mode: &SetMode) -> Outcome<bool> {
    let (pairs, []) = args.rest.as_chunks() else {
        return Err(Refusal::Arity);
    };
    let keys = Few::from_iter(pairs.iter().map(|[name, _]| args.key_named(name)));
    let values = Few::from_iter(pairs.iter().map(|&[_, value]| value));
    Ok(string::mset(txn, &keys, &values, mode)?)
}

fn delex(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    match args.len() {
        0 => return Ok(crate::ops::key::del(txn, &[key])?.into()),
        2 => {}
        _ => return Err(Refusal::Arity),
    }
    let refusal = |error| match error {
        Error::WrongType => {
            Refusal::Err("Key should be of string type if conditions are specified")
        }
        other => malformed_digest(other),
    };
    let Some(kind) = args.accept_any(COMPARISONS) else {
        // Redis looks at the key before it looks at the condition.
        return match txn.view(&key)?.text().map_err(refusal)? {
            Some(_) => Err(Refusal::Err(
                "Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE",
            )),
            None => Ok(false.into()),
        };
    };
    let comparison = Comparison {
        kind,
        operand: args.bytes()?.into(),
    };
    Ok(string::delex(txn, &key, &comparison)
        .map_err(refusal)?
        .into())
}

fn append(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(string::append(txn, &args.key()?, args.bytes()?)?.into())
}

fn setrange(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let offset = match args.integer()? {
        ..0 => return Err(Refusal::Err("offset is out of range")),
        offset => size(offset),
    };
    Ok(string::setrange(txn, &key, offset, args.bytes()?)?.into())
}

fn incr(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(string::incrby(txn, &args.key()?, 1)?.into())
}

fn decr(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(string::incrby(txn, &args.key()?, -1)?.into())
}

fn incrby(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(string::incrby(txn, &args.key()?, args.integer()?)?.into())
}

fn decrby(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, amount) = (args.key()?, args.integer()?.checked_neg());
    let amount = amount.ok_or(Refusal::Err("decrement would overflow"))?;
    Ok(string::incrby(txn, &key, amount)?.into())
}

fn incrbyfloat(txn: &mut Txn, mut args: Args) -> Outcome {
    Ok(string::incrbyfloat(txn, &args.key()?, args.bytes()?)?.into())
}

fn lcs(txn: &mut Txn, mut args: Args) -> Outcome {
    let pair = Pair::read(txn, &args.key()?, &args.key()?).map_err(|error| match error {
        Error::WrongType => Refusal::Err("The specified keys must contain string values"),
        other => other.into(),
    })?;
    let (mut len, mut indexes, mut with_lengths, mut min_len) = (false, false, false, 0);
    while !args.is_empty() {
        if args.accept("LEN") {
            len = true;
        } else if args.accept("IDX") {
            indexes = true;
        } else if args.accept("WITHMATCHLEN") {
            with_lengths = true;
        } else if args.accept("MINMATCHLEN") {
            min_len = args.lenient_count()?;
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    let reply = match (len, indexes) {
        (true, true) => {
            return Err(Refusal::Err(
                "If you want both the length and indexes, please just use IDX.",
            ));
        }
        (true, false) => pair.subsequence_len().map(Reply::from),
        (false, false) => pair.subsequence().map(Reply::from),
        (false, true) => pair.matches(min_len).map(|(matches, len)| {
            let matches = matches.iter().map(|found| match_reply(found, with_lengths));
            Reply::map([("matches", Reply::array(matches)), ("len", len.into())])
        }),
    };
    reply.map_err(|_| {
        Refusal::Err("Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len")
    })
}

fn match_reply(LcsMatch { first, second }: &LcsMatch, with_length: bool) -> Reply {
    let ends = [first, second].map(|range| Reply::from((range.start, range.end - 1)));
    ends.into_iter()
        .chain(with_length.then(|| first.len().into()))
        .collect()
}
