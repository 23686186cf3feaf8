//! From words to a reply: find the command, check it, lock what it needs, and run it.

use super::args::{Args, until_nul};
use super::harness;
use super::refusal::{Outcome, Refusal};
use super::reply::Reply;
use super::session::Session;
use super::table::{self, Handler, Row, flag};
use crate::Error;
use crate::engine::{Engine, Key, Scope, Txn};
use crate::keyspace::Few;

/// Redis quotes no more than this of a name, or of the arguments together.
const QUOTED: usize = 128;

pub(super) fn execute(engine: &Engine, session: &mut Session, argv: &[&[u8]]) -> Reply {
    if session.client.is_closed() {
        return closed();
    } else if session.server.harness.is_on() {
        return harness::execute(engine, session, argv);
    }
    let admitted = admit(engine, session, argv);
    perform(engine, session, admitted, argv)
}

/// Runs, queues or rejects a command, after [`admit`] has had its say.
#[inline(always)]
pub(super) fn perform(
    engine: &Engine,
    session: &mut Session,
    admitted: Result<&'static Row, Reply>,
    argv: &[&[u8]],
) -> Reply {
    let mut reply = match admitted {
        Ok(row) if session.defers(row) => session.enqueue(row, argv),
        Ok(row) => call(
            engine,
            session,
            row,
            #[inline(always)]
            |session| lock_and_run(engine, session, row, argv),
        ),
        Err(refusal) => session.reject(argv, refusal),
    };
    if session.parked.is_none() {
        conclude(session, &mut reply);
    }
    reply
}

pub(crate) fn closed() -> Reply {
    Reply::error("ERR the connection is closed")
}

/// What follows every command once it has its reply and holds no lock.
#[inline(always)]
pub(super) fn conclude(session: &mut Session, reply: &mut Reply) {
    session.server.counters.count_if_error(reply);
    while let Some(client) = session.to_wake.pop() {
        client.wake();
    }
    session.filter(reply);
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
#[inline(always)]
pub(super) fn admit(
    engine: &Engine,
    session: &Session,
    argv: &[&[u8]],
) -> Result<&'static Row, Reply> {
    let row = resolve(argv)?;
    session.client.begin_command(row);
    let refusal = if !row.accepts(argv.len()) {
        Refusal::Arity
    } else if session.multi.is_open && row.has(flag::NO_MULTI) {
        Refusal::Err("Command not allowed inside a transaction")
    } else if engine.is_over_limit() && needs_memory(session, row) {
        Error::OutOfMemory.into()
    } else if let Err(barred) = engine.check_writable()
        && (row.has(flag::WRITE) || (row.name == "exec" && session.multi.queue.writes))
    {
        barred.into()
    } else if session.only_listens() && !is_allowed_while_listening(row) {
        Refusal::err(format!(
            "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
             are allowed in this context",
            row.name
        ))
    } else {
        return Ok(row);
    };
    session.server.counters.count_rejection(row);
    Err(refusal.into_reply(row.name))
}

/// Whether a command is refused while the keyspace is over its limit.
#[cold]
fn needs_memory(session: &Session, row: &Row) -> bool {
    row.has(flag::DENYOOM) || (row.name == "exec" && session.multi.queue.needs_memory)
}

/// Runs an admitted command for `EXEC` or a script, whose transaction has locked what it needs.
pub(super) fn call_within(
    engine: &Engine,
    session: &mut Session,
    txn: &mut Txn,
    row: &Row,
    argv: &[&[u8]],
) -> Reply {
    call(engine, session, row, |session| {
        run(engine, session, txn, row, argv)
    })
}

fn is_allowed_while_listening(row: &Row) -> bool {
    row.name.ends_with("subscribe") || matches!(row.name, "ping" | "quit" | "reset")
}

/// Runs an admitted command, and counts it.
#[inline(always)]
fn call(
    engine: &Engine,
    session: &mut Session,
    row: &Row,
    run: impl FnOnce(&mut Session) -> Outcome,
) -> Reply {
    // Commands that run others leave it to those.
    let may_touch = || row.name == "touch" || matches!(row.group, "transactions" | "scripting");
    let _untouched = (session.no_touch() && !may_touch()).then(|| engine.suspend_touching());
    let stopwatch = session.server.counters.begin_call(row);
    let outcome = run(session);
    session
        .server
        .counters
        .end_call(row, stopwatch, outcome.is_err());
    session.client.end_command();
    outcome.unwrap_or_else(|refusal| refusal.into_reply(row.name))
}

/// Runs a command that reads or writes one key by the short way, and any other by the long one.
#[inline(always)]
pub(super) fn lock_and_run(
    engine: &Engine,
    session: &mut Session,
    command: &'static Row,
    argv: &[&[u8]],
) -> Outcome {
    engine.note_time()?;
    let mut args = arguments(engine, session, command, argv);
    // Handed back through the engine, a reply would be copied at every level.
    let mut outcome = None;
    match command.handler {
        Handler::Read(read) => engine.read(&args.key()?, |key| {
            outcome = Some(read(key, args));
            Ok(())
        })?,
        Handler::Data(run)
            if command.only_key(argv.len()) == Some(1) && !(command.reaches_any_key)(argv) =>
        {
            engine.write(&engine.key(args.db, argv[1]), |txn| {
                outcome = Some(run(txn, args));
                Ok(())
            })?;
        }
        _ => return lock_any_and_run(engine, session, command, argv),
    }
    outcome.expect("the engine has run the command")
}

#[inline(never)]
fn lock_any_and_run(
    engine: &Engine,
    session: &mut Session,
    command: &'static Row,
    argv: &[&[u8]],
) -> Outcome {
    let args = arguments(engine, session, command, argv);
    let keys = || keys(engine, args.db, command, argv);
    match command.handler {
        Handler::Session(run) => run(session, args),
        Handler::Blocking(demand) => {
            let mut body = |txn: &mut Txn| demand(txn, args)?.or_park(txn, session, command);
            let outcome = engine.transact(Scope::Keys(&keys()), |txn| Ok(body(txn)));
            outcome.inspect_err(|_| session.parked = None)?
        }
        Handler::Script(run) => engine.transact_dynamic(&keys(), |txn| run(session, txn, args))?,
        _ => {
            let body = |txn: &mut Txn| Ok(run(engine, session, txn, command, argv));
            match command.needs_every_shard(argv) {
                true => engine.transact(Scope::Everything, body)?,
                false => engine.transact(Scope::Keys(&keys()), body)?,
            }
        }
    }
}

fn keys<'a>(engine: &Engine, db: u8, command: &Row, argv: &[&'a [u8]]) -> Few<Key<'a>> {
    let positions = command.key_positions(argv).into_iter();
    positions.map(|at| engine.key(db, argv[at])).collect()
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
        Handler::Blocking(demand) => demand(txn, args)?.at_once(txn),
        Handler::Session(run) => run(session, args),
        Handler::Server(run) => run(session, txn, args),
        Handler::Script(run) => run(session, &mut txn.as_dynamic(), args),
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
        name: argv[command.name_words - 1],
        rest: &argv[command.name_words..],
        engine,
        db: session.db(),
        in_script: session.in_script,
        has_cluster_rules: session.instance.has_cluster_rules,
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

fn clipped(word: &[u8], limit: usize) -> &[u8] {
    until_nul(&word[..word.len().min(limit)])
}
