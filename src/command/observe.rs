//! What watches a command as it runs: client-side caching, `MONITOR` and the slow log.

use std::time::Duration;

use super::args::is_keyword;
use super::reply::Reply;
use super::session::Session;
use super::state::{Hook, SlowCommand, Status, Tunable};
use super::table::{Row, flag};
use crate::engine::{Engine, since_epoch};
use crate::keyspace::Few;

const REDACTED: &[u8] = b"(redacted)";

#[cold]
pub(super) fn before(engine: &Engine, session: &mut Session, row: &Row, argv: &[&[u8]]) {
    track_reads(session, row, argv);
    // A script is shown before the commands that it calls.
    if row.has(flag::SKIP_MONITOR) {
        feed_monitors(engine, session, row, argv);
    }
}

#[cold]
pub(super) fn after(engine: &Engine, session: &mut Session, row: &Row, argv: &[&[u8]]) {
    if !row.has(flag::SKIP_MONITOR) {
        feed_monitors(engine, session, row, argv);
    }
}

/// Keys are tracked before they are read, so that no change can slip in between.
fn track_reads(session: &mut Session, row: &Row, argv: &[&[u8]]) {
    // A script's own commands say what it reads.
    if session.client.is(Status::Tracking) && row.has(flag::READONLY) && row.group != "scripting" {
        let (server, mut keys) = (&session.server, Few::new());
        row.for_each_key(argv, |key| keys.push(key));
        let max_keys = server.parameters.size(Tunable::TrackedKeys);
        let told = server.tracking.remember(&session.client, &keys, max_keys);
        session.to_wake.extend(told);
    }
}

fn feed_monitors(engine: &Engine, session: &mut Session, row: &Row, argv: &[&[u8]]) {
    if !session.server.hooks.has(Hook::Monitors) || row.has(flag::ADMIN) {
        return;
    }
    let (time, db) = (since_epoch(engine.time()), session.db());
    let source = match session.in_script {
        true => "lua".into(),
        false => session.client.address(),
    };
    let (seconds, micros) = (time.as_secs(), time.subsec_micros());
    let mut line = format!("{seconds}.{micros:06} [{db} {source}]").into_bytes();
    for word in without_secrets(row, argv) {
        line.extend(b" \"");
        for &byte in word {
            match byte {
                0x07 => line.extend(b"\\a"),
                0x08 => line.extend(b"\\b"),
                b'\'' => line.push(byte),
                _ => line.extend(byte.escape_ascii()),
            }
        }
        line.push(b'"');
    }
    let told = session.server.monitors.send(&Reply::status(line));
    session.to_wake.extend(told);
}

#[inline(never)]
pub(super) fn log_if_slow(
    engine: &Engine,
    session: &Session,
    row: &Row,
    argv: &[&[u8]],
    elapsed: Duration,
) {
    let (server, client) = (&session.server, &session.client);
    let threshold = u64::try_from(server.parameters.number(Tunable::SlowMicros));
    let is_slow = threshold.is_ok_and(|micros| elapsed >= Duration::from_micros(micros));
    if !is_slow || row.has(flag::SKIP_SLOWLOG) {
        return;
    }
    let (address, name) = match session.in_script {
        true => Default::default(),
        false => (client.address(), client.info.lock().name.clone()),
    };
    let command = SlowCommand {
        words: &without_secrets(row, argv),
        time: engine.time(),
        elapsed,
        address,
        name,
    };
    server.slow_log.add(command, &server.parameters);
}

/// `argv`, with a placeholder for each user's name and password.
fn without_secrets<'a>(row: &Row, argv: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut words = argv.to_vec();
    let rest = &mut words[row.name_words..];
    match row.name {
        "auth" | "acl|setuser" | "acl|deluser" => rest.fill(REDACTED),
        "hello" => {
            for at in (1..argv.len()).filter(|&at| is_keyword(argv[at], "auth")) {
                rest[at..].iter_mut().take(2).for_each(|it| *it = REDACTED);
            }
        }
        "config|set" => {
            let secrets = ["requirepass", "masterauth", "masteruser"];
            for [name, value] in rest.as_chunks_mut().0 {
                if secrets.iter().any(|secret| is_keyword(name, secret)) {
                    *value = REDACTED;
                }
            }
        }
        _ => {}
    }
    words
}
