//! `ZADD`, and the options that `GEOADD` shares with it.

use crate::command::groups::prelude::*;
use crate::keyspace::Few;
use crate::ops::sorted_set::{self, AddIf, AddOutcome};

/// The options that `ZADD` and `GEOADD` start with.
#[derive(Default)]
pub(in crate::command::groups) struct AddFlags {
    nx: bool,
    xx: bool,
    gt: bool,
    lt: bool,
    ch: bool,
    incr: bool,
}

impl AddFlags {
    /// Takes the next argument if it is an option that both commands have.
    pub(in crate::command::groups) fn accept(&mut self, args: &mut Args) -> bool {
        args.accept_flag([
            ("NX", &mut self.nx),
            ("XX", &mut self.xx),
            ("CH", &mut self.ch),
        ])
    }

    fn accept_for_scores(&mut self, args: &mut Args) -> bool {
        args.accept_flag([
            ("GT", &mut self.gt),
            ("LT", &mut self.lt),
            ("INCR", &mut self.incr),
        ])
    }

    pub(in crate::command::groups) fn condition(&self) -> Outcome<AddIf> {
        match (self.nx, self.xx, self.gt, self.lt) {
            (false, false, false, false) => Ok(AddIf::Always),
            (true, false, false, false) => Ok(AddIf::Absent),
            (false, true, false, false) => Ok(AddIf::Present),
            (false, false, true, false) => Ok(AddIf::AbsentOrGreater),
            (false, false, false, true) => Ok(AddIf::AbsentOrLess),
            (false, true, true, false) => Ok(AddIf::Greater),
            (false, true, false, true) => Ok(AddIf::Less),
            (true, true, ..) => Err(Refusal::Err(
                "XX and NX options at the same time are not compatible",
            )),
            _ => Err(Refusal::Err(
                "GT, LT, and/or NX options at the same time are not compatible",
            )),
        }
    }

    pub(in crate::command::groups) fn reply(&self, outcome: AddOutcome) -> Reply {
        (outcome.added + if self.ch { outcome.updated } else { 0 }).into()
    }
}

/// `ZINCRBY` is `ZADD` with `INCR` given, so it too takes a word such as `NX` for an option.
pub(super) fn zadd(txn: &mut Txn, mut args: Args, incr: bool) -> Outcome {
    let key = args.key()?;
    let mut flags = AddFlags {
        incr,
        ..AddFlags::default()
    };
    while flags.accept(&mut args) || flags.accept_for_scores(&mut args) {}
    if args.is_empty() || !args.len().is_multiple_of(2) {
        return Err(Refusal::SYNTAX);
    }
    let condition = flags.condition()?;
    if flags.incr && args.len() > 2 {
        return Err(Refusal::Err(
            "INCR option supports a single increment-element pair",
        ));
    }
    let mut members = Few::new();
    while !args.is_empty() {
        let score = args.double()?;
        members.push((args.bytes()?, score));
    }
    if flags.incr {
        let (member, amount) = members[0];
        return Ok(sorted_set::zincrby(txn, &key, member, amount, condition)?.into());
    }
    Ok(flags.reply(sorted_set::zadd(txn, &key, &members, condition)?))
}
