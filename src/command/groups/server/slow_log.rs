//! `SLOWLOG`.

use crate::command::groups::prelude::*;
use crate::command::state::{Hook, SlowLog};

const FLAGS: Flags = ADMIN | LOADING | STALE;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("slowlog|get", -2, FLAGS, Session(get)),
    Command::new("slowlog|help", 2, LOADING | STALE, Session(|_, _| help("SLOWLOG", HELP))),
    Command::new("slowlog|len", 2, FLAGS, Session(|session, _| Ok(start_timing(session).len().into()))),
    Command::new("slowlog|reset", 2, FLAGS, Session(reset)),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("GET [<count>]", "The newest slow commands: 10 by default, or with -1 all."),
    ("LEN", "How many are kept."),
    ("RESET", "Forget them."),
];

/// From the first use of the slow log on, every command is timed, and not only a sample.
pub(super) fn start_timing(session: &Session) -> &SlowLog {
    session.server.hooks.set(Hook::SlowLog, true);
    &session.server.slow_log
}

fn get(session: &mut Session, mut args: Args) -> Outcome {
    let count = match args.len() {
        0 => 10,
        1 => args.count_or(-1, "count should be greater than or equal to -1")?,
        _ => return Err(args.misuse_of("SLOWLOG")),
    };
    Ok(start_timing(session).newest(count))
}

fn reset(session: &mut Session, _: Args) -> Outcome {
    start_timing(session).clear();
    Ok(Reply::ok())
}
