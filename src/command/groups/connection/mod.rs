//! The commands that concern one connection.

mod client;

use super::vocabulary::*;
use crate::command::args::{self, INT};
use crate::command::resp::Protocol;
use crate::command::state::REDIS_VERSION;

const HANDSHAKE: Flags = NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY;

/// The only user, who has no password.
const USER: &[u8] = b"default";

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

fn auth(_: &mut Session, args: Args) -> Outcome {
    match *args.rest {
        [_password] => Err(Refusal::Err(
            "AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [user, _password] => Ok(authenticate(user)?.into()),
        _ => Err(Refusal::SYNTAX),
    }
}

fn authenticate(user: &[u8]) -> Outcome<()> {
    let unknown = "WRONGPASS invalid username-password pair or user is disabled.";
    (user == USER)
        .then_some(())
        .ok_or_else(|| Refusal::Line(unknown.into()))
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
    let (mut user, mut name) = (USER, None);
    while let Some(option) = args.optional() {
        if is_keyword(option, "auth") && args.len() >= 2 {
            user = args.take(2)?[0];
        } else if is_keyword(option, "setname") && !args.is_empty() {
            name = Some(client::name(args.bytes()?)?);
        } else {
            return Err(Refusal::quoting("Syntax error in HELLO option", option));
        }
    }
    authenticate(user)?;
    if let Some(name) = name {
        session.client.profile.lock().name = name;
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
        ("mode", "standalone".into()),
        ("role", role.into()),
        ("modules", Reply::Array(Vec::new())),
    ]))
}

fn ping(session: &mut Session, args: Args) -> Outcome {
    match *args.rest {
        [] if session.only_listens() => Ok(("pong", "").into()),
        [message] if session.only_listens() => Ok(("pong", message).into()),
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
