//! RDB files, `DUMP` and `RESTORE`.
//!
//! The files in `fixtures/` were saved by real servers. Redis 8.8.0 ran `redis.txt` and loaded one
//! library for `redis.rdb`, and made an array and a vector set for `foreign.rdb`. Valkey 9.1.0 made
//! the hash of `valkey.rdb`.

mod bad_files;
mod contents;
mod export;
mod import;
mod interchange;
mod limits;
mod restore;

use larder::prelude::*;

const REDIS_FILE: &[u8] = include_bytes!("fixtures/redis.rdb");

/// A file without a checksum.
fn file_of(records: &[&[u8]]) -> Vec<u8> {
    [b"REDIS0014", &records.concat()[..], b"\xff", &[0; 8]].concat()
}

fn exported(db: &Keyspace) -> Vec<u8> {
    let mut file = Vec::new();
    db.export_rdb(&mut file).unwrap();
    file
}

fn imported(file: &[u8]) -> Keyspace {
    let db = Keyspace::new();
    db.import_rdb(file).unwrap();
    db
}

/// Runs lines of commands that must succeed.
fn run(db: &Keyspace, commands: &str) {
    let mut connection = db.connect();
    for command in commands.lines() {
        let reply = connection.execute(command.split_whitespace());
        assert!(!reply.is_error(), "{command}: {reply}");
    }
}
