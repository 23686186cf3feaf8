//! The commands that move a key's value in and out as bytes.

use super::prelude::*;
use crate::engine::PastUse;
use crate::error::RdbFault;
use crate::ops::expiry::{NewDeadline, When};
use crate::persist::rdb::payload;
use crate::{Bytes, Error};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("dump", 2, READONLY, Read(dump)),
    Command::new("restore", -4, WRITE | DENYOOM, Data(restore)),
];

fn dump(key: View, _: Args) -> Outcome {
    Ok(payload::dump(key).map(Bytes::from).into())
}

fn restore(txn: &mut Txn, mut args: Args) -> Outcome {
    let key = args.key()?;
    let (mut time, payload) = (args, args.take(2)?[1]);
    let (mut replaces, mut is_absolute) = (false, false);
    let (mut idle, mut frequency) = (None, None);
    while !args.is_empty() {
        if args.accept("REPLACE") {
            replaces = true;
        } else if args.accept("ABSTTL") {
            is_absolute = true;
        } else if frequency.is_none() && args.accept("IDLETIME") {
            let negative = Refusal::Err("Invalid IDLETIME value, must be >= 0");
            idle = Some(PastUse::idle_for(
                args.integer()?.try_into().or(Err(negative))?,
            ));
        } else if idle.is_none() && args.accept("FREQ") {
            let outside = Refusal::Err("Invalid FREQ value, must be >= 0 and <= 255");
            frequency = Some(PastUse::with_frequency(
                args.integer()?.try_into().or(Err(outside))?,
            ));
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    if !replaces {
        payload::ensure_absent(txn, &key)?;
    }
    let deadline = match time.integer()? {
        ..0 => return Err(Refusal::Err("Invalid TTL value, must be >= 0")),
        0 => NewDeadline::Clear,
        time if is_absolute => NewDeadline::Set(When::At(time)),
        time => NewDeadline::Set(When::In(time)),
    };
    let past_use = idle.or(frequency).unwrap_or_default();
    payload::restore(txn, &key, payload, deadline, past_use).map_err(refusal)?;
    Ok(Reply::ok())
}

fn refusal(error: Error) -> Refusal {
    let Error::Rdb(error) = error else {
        return error.into();
    };
    Refusal::Err(match error.fault {
        RdbFault::WrongChecksum | RdbFault::NewerVersion(_) => payload::BAD_FOOTER,
        _ => "Bad data format",
    })
}
