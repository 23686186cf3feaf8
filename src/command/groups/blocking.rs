//! The blocking pops of lists and sorted sets.

use std::time::Duration;

use super::list::ENDS;
use super::prelude::*;
use super::sorted_set::EXTREMES;
use crate::command::session::BlockingCall;
use crate::command::table::counted_keys;
use crate::engine::{Key, to_millis};
use crate::keyspace::Few;
use crate::ops::blocking;
use crate::ops::sorted_set::Extreme::{self, Max, Min};
use crate::types::list::End::{self, Back, Front};
use crate::types::long_double::LongDouble;

const POP: Flags = WRITE | BLOCKING;

#[rustfmt::skip]
pub(super) const LIST_COMMANDS: &[Command] = &[
    Command::new("blmove", 6, POP | DENYOOM, Blocking(blmove)).keys(1, 2, 1),
    Command::new("blmpop", -5, POP, Blocking(blmpop)).movable_keys(counted_keys::<2, 1>),
    Command::new("blpop", -3, POP, Blocking(|_, args| bpop(args, Front))).keys(1, -2, 1),
    Command::new("brpop", -3, POP, Blocking(|_, args| bpop(args, Back))).keys(1, -2, 1),
    Command::new("brpoplpush", 4, POP | DENYOOM, Blocking(brpoplpush)).keys(1, 2, 1),
];

#[rustfmt::skip]
pub(super) const SORTED_SET_COMMANDS: &[Command] = &[
    Command::new("bzmpop", -5, POP, Blocking(bzmpop)).movable_keys(counted_keys::<2, 1>),
    Command::new("bzpopmax", -3, POP | FAST, Blocking(|_, args| bzpop(args, Max))).keys(1, -2, 1),
    Command::new("bzpopmin", -3, POP | FAST, Blocking(|_, args| bzpop(args, Min))).keys(1, -2, 1),
];

fn bpop(args: Args, end: End) -> Outcome<BlockingCall> {
    let (keys, timeout) = keys_and_timeout(args)?;
    Ok(BlockingCall::new(blocking::bpop(&keys, end), timeout))
}

fn blmpop(_: &mut Txn, mut args: Args) -> Outcome<BlockingCall> {
    let mut timeout = args;
    args.bytes()?;
    let (keys, end, count) = args.multi_pop(ENDS)?;
    let request = blocking::blmpop(&keys, end, count);
    Ok(BlockingCall::new(request, seconds(&mut timeout)?))
}

fn blmove(_: &mut Txn, mut args: Args) -> Outcome<BlockingCall> {
    let (source, destination) = (args.key()?, args.key()?);
    let ends = (args.one_of(ENDS)?, args.one_of(ENDS)?);
    moving(source, destination, ends, args)
}

fn brpoplpush(_: &mut Txn, mut args: Args) -> Outcome<BlockingCall> {
    moving(args.key()?, args.key()?, (Back, Front), args)
}

fn moving(
    source: Key,
    destination: Key,
    ends: (End, End),
    mut args: Args,
) -> Outcome<BlockingCall> {
    let request = blocking::blmove(source, destination, ends.0, ends.1);
    Ok(BlockingCall {
        otherwise: Reply::Null,
        ..BlockingCall::new(request, seconds(&mut args)?)
    })
}

fn bzpop(args: Args, end: Extreme) -> Outcome<BlockingCall> {
    let (keys, timeout) = keys_and_timeout(args)?;
    let flat = |(key, member, score)| {
        Reply::array([Reply::Bulk(key), Reply::Bulk(member), Reply::from(score)])
    };
    Ok(BlockingCall::new(
        blocking::bzpop(&keys, end).map(flat),
        timeout,
    ))
}

fn bzmpop(_: &mut Txn, mut args: Args) -> Outcome<BlockingCall> {
    let mut timeout = args;
    args.bytes()?;
    let (keys, end, count) = args.multi_pop(EXTREMES)?;
    let request = blocking::bzmpop(&keys, end, count);
    Ok(BlockingCall::new(request, seconds(&mut timeout)?))
}

fn keys_and_timeout(mut args: Args<'_>) -> Outcome<(Few<Key<'_>>, Option<Duration>)> {
    Ok((args.keys(args.len() - 1)?, seconds(&mut args)?))
}

/// A timeout in seconds, which is rounded up to a millisecond.
fn seconds(args: &mut Args) -> Outcome<Option<Duration>> {
    let seconds = LongDouble::parse(args.bytes()?)
        .ok_or(Refusal::Err("timeout is not a float or out of range"))?;
    timeout(seconds.thousandths_rounded_up(), args)
}

/// A timeout in milliseconds.
pub(super) fn milliseconds(args: &mut Args) -> Outcome<Option<Duration>> {
    let malformed = "timeout is not an integer or out of range";
    timeout(args.any_integer_or(malformed)?, args)
}

/// 0 means that there is none.
fn timeout(millis: i64, args: &Args) -> Outcome<Option<Duration>> {
    let deadline = || to_millis(args.engine.time()).checked_add(millis);
    match millis {
        ..0 => Err(Refusal::Err("timeout is negative")),
        0 => Ok(None),
        _ if deadline().is_none() => Err(Refusal::Err("timeout is out of range")),
        _ => Ok(Some(Duration::from_millis(millis.unsigned_abs()))),
    }
}
