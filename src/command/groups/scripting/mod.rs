//! Scripts and functions. The rows are the same with and without the feature `lua`.

#[cfg(not(feature = "lua"))]
mod absent;
#[cfg(feature = "lua")]
mod host;
#[cfg(feature = "lua")]
mod lua;

#[cfg(not(feature = "lua"))]
use absent as lua;

use super::prelude::*;
use crate::command::handler::Handler;
use crate::command::table::counted_keys;
use crate::persist::rdb::payload;

const RUNS: Flags = NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS;

pub(super) const COMMANDS: &[Command] = &[
    runner("eval", RUNS, Script(lua::eval::<true>)),
    runner("eval_ro", READONLY | RUNS, Script(lua::eval::<false>)),
    runner("evalsha", RUNS, Script(lua::evalsha::<true>)),
    runner("evalsha_ro", READONLY | RUNS, Script(lua::evalsha::<false>)),
    runner("fcall", RUNS, Script(lua::fcall::<true>)),
    runner("fcall_ro", READONLY | RUNS, Script(lua::fcall::<false>)),
    Command::new("function", -2, 0, Subcommands(FUNCTION)),
    Command::new("script", -2, 0, Subcommands(SCRIPT)),
];

#[rustfmt::skip]
const FUNCTION: &[Command] = &[
    Command::new("function|delete", 3, WRITE | NOSCRIPT, Server(lua::function_delete)),
    Command::new("function|dump", 2, NOSCRIPT, Server(function_dump)),
    Command::new("function|flush", -2, WRITE | NOSCRIPT, Server(function_flush)),
    Command::new("function|help", 2, LOADING | STALE, Session(|_, _| help("FUNCTION", FUNCTION_HELP))),
    Command::new("function|kill", 2, NOSCRIPT | ALLOW_BUSY, Session(kill::<true>)).whole_keyspace(),
    Command::new("function|list", -2, NOSCRIPT, Server(lua::function_list)),
    Command::new("function|load", -3, WRITE | DENYOOM | NOSCRIPT, Server(lua::function_load)),
    Command::new("function|restore", -3, WRITE | DENYOOM | NOSCRIPT, Server(lua::function_restore)),
    Command::new("function|stats", 2, NOSCRIPT | ALLOW_BUSY, Session(lua::function_stats)).whole_keyspace(),
];

#[rustfmt::skip]
const FUNCTION_HELP: Help = &[
    ("DELETE <library>", "Delete a library and its functions."),
    ("DUMP", "Every library, as a payload for RESTORE."),
    ("FLUSH [ASYNC|SYNC]", "Delete every library."),
    ("KILL", "Stop a busy function that has not written."),
    ("LIST [LIBRARYNAME <pattern>] [WITHCODE]", "The libraries and their functions."),
    ("LOAD [REPLACE] <code>", "Add a library."),
    ("RESTORE <payload> [FLUSH|APPEND|REPLACE]", "Add the libraries of a DUMP."),
    ("STATS", "The busy function, and how many libraries and functions there are."),
];

#[rustfmt::skip]
const SCRIPT: &[Command] = &[
    Command::new("script|exists", -3, NOSCRIPT, Server(lua::script_exists)),
    Command::new("script|flush", -2, NOSCRIPT, Server(script_flush)),
    Command::new("script|help", 2, LOADING | STALE, Session(|_, _| help("SCRIPT", SCRIPT_HELP))),
    Command::new("script|kill", 2, NOSCRIPT | ALLOW_BUSY, Session(kill::<false>)).whole_keyspace(),
    Command::new("script|load", 3, NOSCRIPT | STALE, Server(lua::script_load)),
];

#[rustfmt::skip]
const SCRIPT_HELP: Help = &[
    ("EXISTS <sha1> ...", "Whether each of these scripts is cached."),
    ("FLUSH [ASYNC|SYNC]", "Forget every script."),
    ("KILL", "Stop a busy script that has not written."),
    ("LOAD <script>", "Cache a script without running it."),
];

const fn runner(name: &'static str, flags: Flags, handler: Handler) -> Command {
    Command::new(name, -3, flags, handler).movable_keys(counted_keys::<2, 1>)
}

fn kill<const IS_FOR_FUNCTION: bool>(session: &mut Session, _: Args) -> Outcome {
    let not_busy = "NOTBUSY No scripts in execution right now.";
    lua::kill(session, IS_FOR_FUNCTION).unwrap_or_else(|| Err(Refusal::Line(not_busy.into())))
}

fn script_flush(session: &mut Session, _: &mut Txn, args: Args) -> Outcome {
    let complaint = Refusal::Err("SCRIPT FLUSH only support SYNC|ASYNC option");
    args.flush_mode().or(Err(complaint))?;
    lua::forget_scripts(session);
    Ok(Reply::ok())
}

fn function_dump(_: &mut Session, _: &mut Txn, args: Args) -> Outcome {
    Ok(Reply::Bulk(payload::dump_libraries(args.engine).into()))
}

fn function_flush(_: &mut Session, txn: &mut Txn, args: Args) -> Outcome {
    if args.len() > 1 {
        return Err(args.misuse_of("FUNCTION"));
    }
    let complaint = Refusal::Err("FUNCTION FLUSH only supports SYNC|ASYNC option");
    args.flush_mode().or(Err(complaint))?;
    txn.flush_libraries()?;
    Ok(Reply::ok())
}
