//! The mirror takes every write of the model and replay tests through the codec. These tests add
//! the exact bytes, forged ones, and large values.

mod forged;
mod golden;
mod whole;

use std::time::{Duration, UNIX_EPOCH};

use super::{decode_effects, write_put};
use crate::{Builder, Keyspace, ManualClock, Reply};

/// Few shards, one seed, and a clock that stands at 50 ms.
fn builder() -> Builder {
    let clock = ManualClock::new();
    clock.set(UNIX_EPOCH + Duration::from_millis(50));
    Keyspace::builder().seed(1).max_keys(1000).clock(clock)
}

/// Runs commands that are separated by semicolons and must not fail.
fn run(db: &Keyspace, commands: &str) -> Vec<Reply> {
    let mut connection = db.connect();
    let run = |command: &str| match connection.execute(command.split_whitespace()) {
        Reply::Error(error) => panic!("{command}: {error:?}"),
        reply => reply,
    };
    commands.split(';').map(run).collect()
}

fn keyspace_after(commands: &str) -> Keyspace {
    let db = builder().build().unwrap();
    run(&db, commands);
    db
}

fn save(db: &Keyspace) -> Vec<u8> {
    let mut bytes = Vec::new();
    for ((number, _), (entry, _)) in db.engine().contents() {
        write_put(number, &entry, &mut bytes).unwrap();
    }
    bytes
}

fn load(bytes: &[u8]) -> Keyspace {
    let db = builder().build().unwrap();
    let effects = decode_effects(bytes, db.engine().collection_seed()).unwrap();
    db.engine().apply(&effects).unwrap();
    db.engine().validate();
    db
}

/// Reads bytes in hexadecimal. A word after an apostrophe stands for its length and its letters.
fn spell(notation: &str) -> Vec<u8> {
    let bytes = |word: &str| match word.strip_prefix('\'') {
        Some(text) => [&[text.len() as u8], text.as_bytes()].concat(),
        None => vec![u8::from_str_radix(word, 16).unwrap()],
    };
    notation.split_whitespace().flat_map(bytes).collect()
}
