//! From words to a reply: find the command, check it, lock what it needs, and run it.

use super::args::{Args, is_keyword};
use super::refusal::{Outcome, Refusal};
use super::reply::Reply;
use super::session::Session;
use super::table::{self, Command, Handler, flag};
use crate::Error;
use crate::engine::{Engine, Scope, Txn};
use crate::keyspace::Few;

/// Redis quotes no more than this of a name, or of the arguments together.
const QUOTED: usize = 128;

pub(super) fn execute(engine: &Engine, session: &mut Session, argv: &[&[u8]]) -> Reply {
    match resolve(argv) {
        Ok(command) => {
            let outcome = lock_and_run(engine, session, command, argv);
            outcome.unwrap_or_else(|refusal| refusal.into_reply(command.name))
        }
        Err(refusal) => refusal,
    }
}

/// The command that `argv` names, if it has a fitting number of arguments.
pub(super) fn resolve(argv: &[&[u8]]) -> Result<&'static Command, Reply> {
    let name = argv.first().copied().unwrap_or_default();
    let mut command = table::find(name).ok_or_else(|| unknown_command(name, argv))?;
    if let (Handler::Subcommands(rows), Some(word)) = (command.handler, argv.get(1)) {
        let is_named = |row: &&Command| is_keyword(word, &row.name[command.name.len() + 1..]);
        command = rows
            .iter()
            .find(is_named)
            .ok_or_else(|| unknown_subcommand(command, word))?;
    }
    if command.accepts(argv.len()) {
        Ok(command)
    } else {
        Err(Refusal::Arity.into_reply(command.name))
    }
}

fn lock_and_run(
    engine: &Engine,
    session: &mut Session,
    command: &Command,
    argv: &[&[u8]],
) -> Outcome {
    if command.has(flag::DENYOOM) && engine.is_over_limit() {
        return Err(Error::OutOfMemory.into());
    }
    let mut args = arguments(engine, session, command, argv);
    let everything = match command.handler {
        Handler::Read(read) => return engine.read(&args.key()?, |key| Ok(read(key, args)))?,
        Handler::Session(run) => return run(session, args),
        Handler::Data(_) => (command.reaches_any_key)(argv),
        Handler::Server(_) | Handler::Subcommands(_) => true,
    };
    let positions = command.key_positions(argv);
    let keys: Few<_> = positions
        .iter()
        .map(|&at| engine.key(session.db, argv[at]))
        .collect();
    let body = |txn: &mut Txn| Ok(run(engine, session, txn, command, argv));
    match &keys[..] {
        _ if everything => engine.transact(Scope::Everything, body)?,
        [key] => engine.write(key, body)?,
        keys => engine.transact(Scope::Keys(keys), body)?,
    }
}

/// Runs a command in a transaction that has locked what it needs.
pub(super) fn run(
    engine: &Engine,
    session: &mut Session,
    txn: &mut Txn,
    command: &Command,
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
    command: &Command,
    argv: &'a [&'a [u8]],
) -> Args<'a> {
    let name_words = 1 + usize::from(command.name.contains('|'));
    Args {
        name: argv[0],
        rest: &argv[name_words..],
        engine,
        db: session.db,
        protocol: session.protocol,
    }
}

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

fn unknown_subcommand(command: &Command, word: &[u8]) -> Reply {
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
