//! The hash commands with a `FIELDS` clause, most of which deal in the deadlines of fields.
//!
//! Where a command has options, they may come before or after the clause. All but `HSETEX` report
//! a key of the wrong type before anything that is wrong with their arguments.

use super::deadline::{CONDITIONS, UNITS, Unit, ttl_reply};
use super::prelude::*;
use crate::engine::{Key, Millis};
use crate::ops::expiry::{ExpireIf, NewDeadline, Ttl, When};
use crate::ops::hash::{self, Condition, ExpireOutcome};

const BAD_COUNT: &str = "invalid number of fields";

pub(super) fn hexpire(txn: &mut Txn, mut args: Args, unit: Unit) -> Outcome {
    let key = args.key()?;
    let parsed = expire_arguments(args, unit, txn.now());
    let (fields, when, condition) = wrong_type_first(txn, &key, parsed)?;
    let outcomes = hash::hexpire(txn, &key, fields, when, condition)?;
    Ok(Reply::array(outcomes.iter().map(|outcome| match outcome {
        ExpireOutcome::Missing => -2,
        ExpireOutcome::Skipped => 0,
        ExpireOutcome::Set => 1,
        ExpireOutcome::Deleted => 2,
    })))
}

pub(super) fn hexpiretime<const UNIT: Millis>(key: View, args: Args) -> Outcome {
    report(key, args, UNIT, hash::hexpire_time)
}

pub(super) fn httl<const UNIT: Millis>(key: View, args: Args) -> Outcome {
    report(key, args, UNIT, hash::httl)
}

pub(super) fn hpersist(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let fields = wrong_type_first(txn, &key, only_fields(args))?;
    let old = hash::hpersist(txn, &key, fields)?.into_iter();
    Ok(old.map(|ttl| ttl_reply(ttl.map(|_| 1))).collect())
}

pub(super) fn hgetdel(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let fields = wrong_type_first(txn, &key, only_fields(args))?;
    Ok(hash::hgetdel(txn, &key, fields)?.into())
}

pub(super) fn hgetex(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, now) = (args.key()?, txn.now());
    let mut deadline = None;
    let parsed = fields_among_options(
        args,
        |args| fields(args, 1, BAD_COUNT),
        |args| accept_deadline(args, &mut deadline, ("PERSIST", NewDeadline::Clear), now),
    );
    let fields = wrong_type_first(txn, &key, parsed)?;
    Ok(hash::hgetex(txn, &key, fields, deadline.unwrap_or(NewDeadline::Keep))?.into())
}

pub(super) fn hsetex(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, now) = (args.key()?, txn.now());
    let (mut condition, mut deadline) = (None, None);
    let words = fields_among_options(
        args,
        |args| fields(args, 2, BAD_COUNT),
        |args| match args.accept_any(&[
            ("FNX", Condition::AllAbsent),
            ("FXX", Condition::AllPresent),
        ]) {
            Some(new) if condition.replace(new).is_none() => Ok(true),
            Some(_) => Err(Refusal::Err(
                "Only one of FXX or FNX arguments can be specified",
            )),
            None => accept_deadline(args, &mut deadline, ("KEEPTTL", NewDeadline::Keep), now),
        },
    )?;
    let (condition, deadline) = (
        condition.unwrap_or_default(),
        deadline.unwrap_or(NewDeadline::Clear),
    );
    Ok(hash::hsetex(txn, &key, words.as_chunks().0, condition, deadline)?.into())
}

/// Replies with a time for each field, rounded up to `unit` milliseconds.
fn report(
    key: View,
    args: Args,
    unit: Millis,
    times: fn(View, Words) -> crate::Result<Vec<Ttl<Millis>>>,
) -> Outcome {
    let fields = only_fields(args)
        .map_err(|refusal| hash::hlen(key).map_or_else(Refusal::from, |_| refusal))?;
    let times = times(key, fields)?;
    let round_up = |time: Millis| time.saturating_add(unit - 1) / unit;
    Ok(times
        .into_iter()
        .map(|time| ttl_reply(time.map(round_up)))
        .collect())
}

fn wrong_type_first<T>(txn: &mut Txn, key: &Key, parsed: Outcome<T>) -> Outcome<T> {
    if parsed.is_err() {
        hash::hlen(txn.peek(key)?)?;
    }
    parsed
}

fn expire_arguments(
    mut args: Args<'_>,
    unit: Unit,
    now: Millis,
) -> Outcome<(Words<'_>, When, ExpireIf)> {
    let when = deadline(&mut args, unit, now)?;
    let (mut condition, mut conflict) = (None, false);
    let clause = |args: &mut _| {
        if Args::len(args) < 2 {
            return Err(Refusal::Err(
                "FIELDS requires at least numfields and one field argument",
            ));
        }
        fields(args, 1, "Parameter `numFields` should be greater than 0")
    };
    let fields = fields_among_options(args, clause, |args| {
        let Some(new) = args.accept_any(CONDITIONS) else {
            return Ok(false);
        };
        conflict |= condition.replace(new).is_some_and(|old| old != new);
        Ok(true)
    })?;
    if conflict {
        return Err(Refusal::Err("Multiple condition flags specified"));
    }
    Ok((fields, when, condition.unwrap_or_default()))
}

/// Reads a `FIELDS` clause that is all of the arguments.
fn only_fields(mut args: Args<'_>) -> Outcome<Words<'_>> {
    if !args.accept("FIELDS") {
        return Err(Refusal::Err(
            "Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    let count = args.integer_or(1..=i64::MAX, "Number of fields must be a positive integer")?;
    if usize::try_from(count) != Ok(args.len()) {
        return Err(Refusal::Err(
            "The `numfields` parameter must match the number of arguments",
        ));
    }
    Ok(args.rest)
}

/// Reads all of the arguments: one `clause` after `FIELDS`, and whatever `option` takes.
fn fields_among_options<'a>(
    mut args: Args<'a>,
    clause: impl Fn(&mut Args<'a>) -> Outcome<Words<'a>>,
    mut option: impl FnMut(&mut Args<'a>) -> Outcome<bool>,
) -> Outcome<Words<'a>> {
    let mut fields = None;
    while let Some(word) = args.rest.first() {
        if args.accept("FIELDS") {
            if fields.is_some() {
                return Err(Refusal::Err("FIELDS keyword specified multiple times"));
            }
            fields = Some(clause(&mut args)?);
        } else if !option(&mut args)? {
            return Err(Refusal::err(
                [b"unknown argument: ", until_nul(word)].concat(),
            ));
        }
    }
    fields.ok_or(Refusal::Err("missing FIELDS argument"))
}

/// Reads a count, and then that many fields of `width` words each.
fn fields<'a>(args: &mut Args<'a>, width: usize, bad_count: &'static str) -> Outcome<Words<'a>> {
    const TOO_FEW: Refusal = Refusal::Err("wrong number of arguments");
    if args.is_empty() {
        return Err(Refusal::Arity);
    }
    let count = args.integer_or(1..=i32::MAX.into(), bad_count)?;
    args.take(size(count) * width).map_err(|_| TOO_FEW)
}

/// Takes the next option if it is `keyword` or a unit with its number. Only one may be given.
fn accept_deadline(
    args: &mut Args,
    chosen: &mut Option<NewDeadline>,
    (keyword, meaning): (&str, NewDeadline),
    now: Millis,
) -> Outcome<bool> {
    let unit = args.accept_any(UNITS);
    if unit.is_none() && !args.accept(keyword) {
        return Ok(false);
    }
    if chosen.is_some() {
        return Err(Refusal::err(format!(
            "Only one of EX, PX, EXAT, PXAT or {keyword} arguments can be specified"
        )));
    }
    *chosen = Some(match unit {
        Some(_) if args.is_empty() => return Err(Refusal::Err("missing expire time")),
        Some(unit) => NewDeadline::Set(deadline(args, unit, now)?),
        None => meaning,
    });
    Ok(true)
}

fn deadline(args: &mut Args, unit: Unit, now: Millis) -> Outcome<When> {
    match args.integer()? {
        ..0 => Err(Refusal::Err("invalid expire time, must be >= 0")),
        number => Ok(When::At(hash::field_deadline(unit.when(number)?, now)?)),
    }
}
