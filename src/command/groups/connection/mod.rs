//! The commands that concern one connection.

mod client;
mod tracking;

use super::prelude::*;
use crate::command::args::{self, INT};
use crate::command::resp::{Protocol, REDIS_VERSION};
use crate::command::state::DEFAULT_USER;

const HANDSHAKE: Flags = NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("auth", -2, HANDSHAKE, Session(auth)),
    Command::new("client", -2, 0, Subcommands(client::SUBCOMMANDS)),
    Command::new("echo", 2, LOADING | STALE | FAST, Session(echo)),
    Command::new("hello", -1, HANDSHAKE, Session(hello)),
    Command::new("ping", -1, FAST, Session(ping)),
    Command::new("quit", -1, HANDSHAKE, Session(quit)),
    Command::new("reset", 1, HANDSHAKE, Session(reset)),
    Command::new("select", 2, LOADING | STALE | FAST, Session(select)),
];

fn auth(session: &mut Session, args: Args) -> Outcome {
    let needs_password = || (session.server.users).default_needs_password_from(&session.client);
    match *args.rest {
        [password] if needs_password() => Ok(log_in(session, DEFAULT_USER, password)?.into()),
        [_] => Err(Refusal::Err(
            "AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [user, password] => Ok(log_in(session, user, password)?.into()),
        _ => Err(Refusal::SYNTAX),
    }
}

fn log_in(session: &Session, user: &[u8], password: &[u8]) -> Outcome<()> {
    let wrong = "WRONGPASS invalid username-password pair or user is disabled.";
    let is_right = session.server.users.log_in(&session.client, user, password);
    (is_right.then_some(())).ok_or_else(|| Refusal::Line(wrong.into()))
}

fn echo(_: &mut Session, mut args: Args) -> Outcome {
    Ok(args.bytes()?.into())
}

fn hello(session: &mut Session, mut args: Args) -> Outcome {
    let mut protocol = session.protocol();
    if !args.is_empty() {
        let malformed = "Protocol version is not an integer or out of range";
        protocol = match args.any_integer_or(malformed)? {
            2 => Protocol::Resp2,
            3 => Protocol::Resp3,
            _ => return Err(Refusal::Line("NOPROTO unsupported protocol version".into())),
        };
    }
    let (mut credentials, mut name) = (None, None);
    while let Some(option) = args.optional() {
        if is_keyword(option, "auth") && args.len() >= 2 {
            credentials = Some((args.bytes()?, args.bytes()?));
        } else if is_keyword(option, "setname") && !args.is_empty() {
            name = Some(client::name(args.bytes()?)?);
        } else {
            return Err(Refusal::quoting("Syntax error in HELLO option", option));
        }
    }
    if let Some((user, password)) = credentials {
        log_in(session, user, password)?;
    } else if session.server.users.must_log_in(&session.client) {
        let line = "NOAUTH HELLO must be called with the client already authenticated, otherwise \
            the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
            select the RESP protocol version at the same time";
        return Err(Refusal::Line(line.into()));
    }
    if let Some(name) = name {
        session.client.info.lock().name = name;
    }
    session.set_protocol(protocol);
    let role = if args.engine.is_replica() {
        "replica"
    } else {
        "master"
    };
    Ok(Reply::map([
        ("server", Reply::from("redis")),
        ("version", REDIS_VERSION.into()),
        ("proto", protocol.version().into()),
        ("id", session.client.id.into()),
        ("mode", super::cluster::mode(&session.instance).into()),
        ("role", role.into()),
        ("modules", Reply::Array(Vec::new())),
    ]))
}

fn ping(session: &mut Session, args: Args) -> Outcome {
    match *args.rest {
        [] if session.is_in_subscriber_mode() => Ok(("pong", "").into()),
        [message] if session.is_in_subscriber_mode() => Ok(("pong", message).into()),
        [] => Ok(Reply::status("PONG")),
        [message] => Ok(message.into()),
        _ => Err(Refusal::Arity),
    }
}

fn quit(session: &mut Session, _: Args) -> Outcome {
    session.close();
    Ok(Reply::ok())
}

fn reset(session: &mut Session, _: Args) -> Outcome {
    session.reset();
    Ok(Reply::status("RESET"))
}

fn select(session: &mut Session, args: Args) -> Outcome {
    session.select(database(args)?);
    Ok(Reply::ok())
}

/// The database that the argument of `SELECT` names.
pub(super) fn database(mut args: Args) -> Outcome<u8> {
    let db = args.integer_in(INT)?;
    if db != 0 {
        super::cluster::forbid(args, "SELECT")?;
    }
    args::database(db)
}
