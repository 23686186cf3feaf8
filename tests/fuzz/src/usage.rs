//! Runs the ordinary commands of `usage.txt` on keys that came from untrusted bytes.

use std::time::Duration;

use larder::fuzz::{contents, validate};
use larder::{Connection, Keyspace, ManualClock, Reply};

use crate::checks::bytes;

const COMMANDS: &str = include_str!("usage.txt");
const MOST_KEYS: usize = 2;

/// Uses the first few keys, and lets time pass.
pub fn use_keys(db: &Keyspace, clock: &ManualClock) {
    let (mut connection, keys) = (db.connect(), contents(db));
    for (number, key) in keys.keys().take(MOST_KEYS) {
        assert!(connection.execute(["SELECT", &number.to_string()]).is_ok());
        let kind = bytes(connection.execute([&b"TYPE"[..], key]));
        let kind = str::from_utf8(&kind).unwrap();
        if kind != "none" {
            run_section(&mut connection, "any", key);
            run_section(&mut connection, kind, key);
        }
    }
    validate(db);
    clock.advance(Duration::from_secs(100_000));
}

fn run_section(connection: &mut Connection, section: &str, key: &[u8]) {
    let heading = format!("[{section}]\n");
    let (_, lines) = COMMANDS.split_once(&heading).unwrap();
    let (mut noted, mut earlier) = (Vec::new(), Vec::new());
    for line in lines.lines().take_while(|line| !line.is_empty()) {
        let command = line.trim_start_matches(['?', '=']);
        let argv = command.split(' ').map(|word| match word {
            "$key" => key.to_vec(),
            "$other" => [key, b" too"].concat(),
            "$it" => noted.clone(),
            "$earlier" => earlier.clone(),
            "$wide" => vec![b'w'; 70],
            word => word.into(),
        });
        let reply = connection.execute(Vec::from_iter(argv));
        assert!(
            line.starts_with('?') || !reply.is_error(),
            "{line}: {reply}"
        );
        if line.trim_start_matches('?').starts_with('=') {
            earlier = noted;
            noted = first_string(&reply).unwrap_or(b"1-1").into();
        }
    }
}

/// Skips the names in a map.
fn first_string(reply: &Reply) -> Option<&[u8]> {
    match reply {
        Reply::Bulk(bytes) => Some(bytes),
        Reply::Array(items) | Reply::Set(items) => items.iter().find_map(first_string),
        Reply::Map(pairs) => pairs.iter().find_map(|(_, value)| first_string(value)),
        _ => None,
    }
}
