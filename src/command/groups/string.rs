//! The string commands.

use super::deadline::{DeadlineOption, KEEPTTL};
use super::vocabulary::*;
use crate::ops::expiry::NewDeadline;
use crate::ops::string::{self, Condition, SetMode};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("get", 2, READONLY | FAST, Read(get)),
    Command::new("set", -3, WRITE | DENYOOM, Data(set)),
];

fn get(key: View, _: Args) -> Outcome {
    Ok(key.shared_text()?.into())
}

fn set(txn: &mut Txn, mut args: Args) -> Outcome {
    let (key, value) = (args.key()?, args.bytes()?);
    let (mut mode, mut deadline) = (SetMode::PLAIN, DeadlineOption::default());
    while !args.is_empty() {
        if args.accept("GET") {
            mode.get_old = true;
        } else if mode.condition != Condition::Present && args.accept("NX") {
            mode.condition = Condition::Absent;
        } else if mode.condition != Condition::Absent && args.accept("XX") {
            mode.condition = Condition::Present;
        } else if !deadline.accept(&mut args, KEEPTTL)? {
            return Err(Refusal::SYNTAX);
        }
    }
    mode.deadline = deadline.or(NewDeadline::Clear)?;
    let outcome = string::set(txn, &key, value, &mode)?;
    Ok(if mode.get_old {
        outcome.old.into()
    } else {
        outcome.written.then_some(()).into()
    })
}
