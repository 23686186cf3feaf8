//! `ACL`: making and deleting users.

use super::prelude::*;
use crate::command::state::{DEFAULT_USER, Status};

const FLAGS: Flags = NOSCRIPT | LOADING | STALE;

pub(super) const COMMANDS: &[Command] = &[Command::new("acl", -2, 0, Subcommands(SUBCOMMANDS))];

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    Command::new("acl|deluser", -3, ADMIN | FLAGS, Session(deluser)),
    Command::new("acl|help", 2, LOADING | STALE, Session(|_, _| help("ACL", HELP))),
    Command::new("acl|setuser", -3, ADMIN | FLAGS, Session(setuser)),
    Command::new("acl|users", 2, ADMIN | FLAGS, Session(users)),
    Command::new("acl|whoami", 2, FLAGS, Session(whoami)),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("DELUSER <name> ...", "Delete users, and close their connections."),
    ("SETUSER <name> <rule> ...", "Create or change a user, who has all or none of the commands, keys and channels."),
    ("USERS", "The names of all users."),
    ("WHOAMI", "This connection's user."),
];

fn setuser(session: &mut Session, mut args: Args) -> Outcome {
    let (name, server) = (args.bytes()?, session.server.clone());
    server.users.set(name, args.rest, &server.clients)?;
    let mut barred = server.clients.of_user(name);
    barred.retain(|client| client.is(Status::NoChannels) && client.is_subscribed());
    session.kill(barred);
    Ok(Reply::ok())
}

fn deluser(session: &mut Session, args: Args) -> Outcome {
    if args.rest.contains(&DEFAULT_USER) {
        return Err(Refusal::Err("The 'default' user cannot be removed"));
    }
    let server = session.server.clone();
    let deleted = (args.rest.iter()).filter_map(|name| server.users.delete(name, &server.clients));
    let deleted = Vec::from_iter(deleted);
    session.kill(deleted.concat());
    Ok(deleted.len().into())
}

fn users(session: &mut Session, _: Args) -> Outcome {
    Ok(session.server.users.names().into())
}

fn whoami(session: &mut Session, _: Args) -> Outcome {
    Ok(session.client.info.lock().user().into())
}
