//! `CONFIG`: reading and changing parameters.

use std::collections::BTreeMap;

use super::slow_log;
use crate::command::groups::prelude::*;
use crate::command::groups::replication;
use crate::command::state::{Parameter, Setting};
use crate::types::glob::Glob;

const FLAGS: Flags = ADMIN | NOSCRIPT | LOADING | STALE;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("config|get", -3, FLAGS, Session(get)),
    Command::new("config|help", 2, LOADING | STALE, Session(|_, _| help("CONFIG", HELP))),
    Command::new("config|resetstat", 2, FLAGS, Session(resetstat)),
    Command::new("config|rewrite", 2, FLAGS, Session(rewrite)),
    Command::new("config|set", -4, FLAGS, Server(set)),
];

#[rustfmt::skip]
const HELP: Help = &[
    ("GET <pattern> ...", "The matching parameters and their values."),
    ("SET <name> <value> ...", "Change all of these, or none."),
    ("RESETSTAT", "Start the counters of INFO from zero."),
    ("REWRITE", "Fail, since there is no configuration file."),
];

fn get(session: &mut Session, args: Args) -> Outcome {
    // A name comes back as it was asked for, and a pattern's matches in their own spelling.
    let mut found = BTreeMap::new();
    for &word in args.rest {
        if let Some((parameter, name)) = Parameter::find(word) {
            found.entry(name).or_insert((word, parameter));
        } else if word.iter().any(|byte| b"*?[".contains(byte)) {
            let pattern = Glob::new(&word.to_ascii_lowercase())?;
            for (parameter, name) in Parameter::spellings() {
                if pattern.matches(name.as_bytes()) {
                    found.entry(name).or_insert((name.as_bytes(), parameter));
                }
            }
        }
    }
    let (server, client) = (&session.server, &session.client);
    let value = |parameter: &Parameter| match (parameter.names[0], client.socket) {
        ("requirepass", _) => Reply::Bulk(server.users.requirepass(client)),
        ("replicaof", _) => replication::primary(args.engine).into(),
        ("port", Some(socket)) => socket.local.port().to_string().into(),
        _ => server.parameters.get(&session.instance, parameter).into(),
    };
    Ok(Reply::map(
        found
            .into_values()
            .map(|(name, parameter)| (name, value(parameter))),
    ))
}

fn set(session: &mut Session, txn: &mut Txn, args: Args) -> Outcome {
    let (pairs, []) = args.rest.as_chunks() else {
        return Err(Refusal::SYNTAX);
    };
    // Redis looks at every name before any value.
    let mut changes = Vec::new();
    for &[word, value] in pairs {
        let unknown = || {
            Refusal::quoting(
                "Unknown option or number of arguments for CONFIG SET -",
                word,
            )
        };
        let (parameter, name) = Parameter::find(word).ok_or_else(unknown)?;
        let repeated = changes.iter().any(|&(_, earlier, _)| earlier == name);
        if let Some(reason) = parameter
            .why_locked()
            .or(repeated.then_some("duplicate parameter"))
        {
            return Err(failure(&String::from_utf8_lossy(word), reason));
        }
        changes.push((parameter, name, value));
    }
    let settings = changes.into_iter().map(|(parameter, name, value)| {
        parameter
            .check(&session.instance, value)
            .map_err(|reason| failure(name, &reason))
    });
    for setting in settings.collect::<Outcome<Vec<_>>>()? {
        match &setting {
            Setting::Password(password) => session.server.users.set_requirepass(password.clone()),
            Setting::Remembered("slowlog-log-slower-than", _) => {
                slow_log::start_timing(session);
            }
            _ => {}
        }
        (session.server.parameters).set(&session.instance, txn, setting)?;
    }
    Ok(Reply::ok())
}

fn failure(name: &str, reason: &str) -> Refusal {
    Refusal::err(format!(
        "CONFIG SET failed (possibly related to argument '{name}') - {reason}"
    ))
}

fn resetstat(session: &mut Session, args: Args) -> Outcome {
    session.server.counters.reset();
    args.engine.reset_stats();
    Ok(Reply::ok())
}

fn rewrite(_: &mut Session, _: Args) -> Outcome {
    Err(Refusal::Err("The server is running without a config file"))
}
