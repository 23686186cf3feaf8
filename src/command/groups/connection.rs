//! The commands that concern one connection.

use super::vocabulary::*;
use crate::Error;
use crate::command::resp::Protocol;
use crate::command::session;
use crate::engine::DATABASES;

const HANDSHAKE: Flags = NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("echo", 2, LOADING | STALE | FAST, Session(echo)),
    Command::new("hello", -1, HANDSHAKE, Session(hello)),
    Command::new("ping", -1, FAST, Session(ping)),
    Command::new("select", 2, LOADING | STALE | FAST, Session(select)),
];

fn echo(_: &mut session::Session, mut args: Args) -> Outcome {
    Ok(args.bytes()?.into())
}

fn ping(_: &mut session::Session, args: Args) -> Outcome {
    match *args.rest {
        [] => Ok(Reply::status("PONG")),
        [message] => Ok(message.into()),
        _ => Err(Refusal::Arity),
    }
}

fn select(session: &mut session::Session, mut args: Args) -> Outcome {
    let db = args.integer_in(i32::MIN.into()..=i32::MAX.into())?;
    let db = u8::try_from(db).ok().filter(|&db| db < DATABASES);
    session.db = db.ok_or(Error::NoSuchDatabase)?;
    Ok(Reply::ok())
}

fn hello(session: &mut session::Session, mut args: Args) -> Outcome {
    if !args.is_empty() {
        let malformed = "Protocol version is not an integer or out of range";
        let protocol = match args.integer_or(i64::MIN..=i64::MAX, malformed)? {
            2 => Protocol::Resp2,
            3 => Protocol::Resp3,
            _ => return Err(Refusal::Line("NOPROTO unsupported protocol version".into())),
        };
        args.end()?;
        session.protocol = protocol;
    }
    let version = if session.protocol == Protocol::Resp2 {
        2
    } else {
        3
    };
    Ok(Reply::map([
        ("server", Reply::from("redis")),
        ("version", "8.8.0".into()),
        ("proto", version.into()),
        ("mode", "standalone".into()),
        ("role", "master".into()),
        ("modules", Reply::Array(Vec::new())),
    ]))
}
