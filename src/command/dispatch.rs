//! From words to a reply: find the command, check it, lock what it needs, and run it.

use super::args::Args;
use super::refusal::{Outcome, Refusal};
use super::reply::Reply;
use super::session::Session;
use super::table::{self, Handler, Row, flag};
use crate::Error;
use crate::engine::{Engine, Scope, Txn};
use crate::keyspace::Few;

/// Redis quotes no more than this of a name, or of the arguments together.
const QUOTED: usize = 128;

pub(super) fn execute(engine: &Engine, session: &mut Session, argv: &[&[u8]]) -> Reply {
    if session.client.is_closed() {
        return Reply::error("ERR the connection is closed");
    }
    let mut reply = match admit(engine, session, argv) {
        Ok(row) => call(engine, session, row, argv),
        Err(refusal) => refusal,
    };
    if let Reply::Error(line) = &reply {
        session.server.counters.count_error(line);
    }
    while let Some(client) = session.to_wake.pop() {
        client.wake();
    }
    session.filter(&mut reply);
    reply
}

/// The command or subcommand that `argv` names.
#[inline(always)]
pub(super) fn resolve(argv: &[&[u8]]) -> Result<&'static Row, Reply> {
    let name = argv.first().copied().unwrap_or_default();
    let row = table::find(name).ok_or_else(|| unknown_command(name, argv))?;
    match argv.get(1) {
        Some(word) if row.has_subcommands() => row
            .subcommand(word)
            .ok_or_else(|| unknown_subcommand(row, word)),
        _ => Ok(row),
    }
}

/// The command that `argv` names, unless it is refused before it runs.
#[inline]
fn admit(engine: &Engine, session: &Session, argv: &[&[u8]]) -> Result<&'static Row, Reply> {
    let row = resolve(argv)?;
    session.client.begin_command(row);
    let refusal = if !row.accepts(argv.len()) {
        Refusal::Arity
    } else if row.has(flag::DENYOOM) && engine.is_over_limit() {
        Error::OutOfMemory.into()
    } else {
        return Ok(row);
    };
    session.server.counters.count_rejection(row);
    Err(refusal.into_reply(row.name))
}

/// Runs an admitted command, and counts it.
#[inline]
fn call(engine: &Engine, session: &mut Session, row: &Row, argv: &[&[u8]]) -> Reply {
    let _untouched = (session.no_touch() && row.name != "touch").then(|| engine.suspend_touching());
    let stopwatch = session.server.counters.begin_call(row);
    let outcome = lock_and_run(engine, session, row, argv);
    session
        .server
        .counters
        .end_call(row, stopwatch, outcome.is_err());
    session.client.end_command();
    outcome.unwrap_or_else(|refusal| refusal.into_reply(row.name))
}

#[inline]
fn lock_and_run(engine: &Engine, session: &mut Session, command: &Row, argv: &[&[u8]]) -> Outcome {
    engine.note_time()?;
    let mut args = arguments(engine, session, command, argv);
    let everything = match command.handler {
        Handler::Read(read) => return engine.read(&args.key()?, |key| Ok(read(key, args)))?,
        Handler::Session(run) => return run(session, args),
        Handler::Data(_) => (command.reaches_any_key)(argv),
        Handler::Server(_) | Handler::Subcommands(_) => true,
    };
    let db = session.db();
    let key_at = |at: usize| engine.key(db, argv[at]);
    let body = |txn: &mut Txn| Ok(run(engine, session, txn, command, argv));
    if everything {
        engine.transact(Scope::Everything, body)?
    } else if let Some(at) = command.only_key(argv.len()) {
        engine.write(&key_at(at), body)?
    } else {
        let keys: Few<_> = command
            .key_positions(argv)
            .into_iter()
            .map(key_at)
            .collect();
        engine.transact(Scope::Keys(&keys), body)?
    }
}

/// Runs a command in a transaction that has locked what it needs.
pub(super) fn run(
    engine: &Engine,
    session: &mut Session,
    txn: &mut Txn,
    command: &Row,
    argv: &[&[u8]],
) -> Outcome {
    let mut args = arguments(engine, session, command, argv);
    match command.handler {
        Handler::Read(read) => read(txn.view(&args.key()?)?, args),
        Handler::Data(run) => run(txn, args),
        Handler::Session(run) => run(session, args),
        Handler::Server(run) => run(session, txn, args),
        Handler::Subcommands(_) => Err(Refusal::Arity),
    }
}

fn arguments<'a>(
    engine: &'a Engine,
    session: &Session,
    command: &Row,
    argv: &'a [&'a [u8]],
) -> Args<'a> {
    Args {
        name: argv[0],
        rest: &argv[command.name_words..],
        engine,
        db: session.db(),
    }
}

#[cold]
fn unknown_command(name: &[u8], argv: &[&[u8]]) -> Reply {
    let mut line = [b"ERR unknown command '", clipped(name, QUOTED), b"'"].concat();
    let mut quoted = Vec::new();
    for argument in argv.iter().skip(1) {
        let Some(room @ 1..) = QUOTED.checked_sub(quoted.len()) else {
            break;
        };
        quoted.extend([b"'", clipped(argument, room), b"' "].concat());
    }
    if !quoted.is_empty() {
        line.extend([b", with args beginning with: ", &quoted[..]].concat());
    }
    Reply::error(line)
}

#[cold]
fn unknown_subcommand(command: &Row, word: &[u8]) -> Reply {
    let advice = format!("'. Try {} HELP.", command.name.to_uppercase());
    Reply::error(
        [
            b"ERR unknown subcommand '",
            clipped(word, QUOTED),
            advice.as_bytes(),
        ]
        .concat(),
    )
}

/// As much of `word` as Redis prints, which stops at a zero byte.
fn clipped(word: &[u8], limit: usize) -> &[u8] {
    &word[..word
        .iter()
        .take(limit)
        .take_while(|&&byte| byte != 0)
        .count()]
}
