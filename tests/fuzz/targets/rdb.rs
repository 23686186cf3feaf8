//! An RDB file is refused and changes nothing, or imports as sound data, however it is read.

#![no_main]

use std::io::{self, Read};

use larder::rdb::ImportOptions;
use larder_fuzz::{checks, clock, edges, episodes, keyspace, seeds, values};

const CHECKSUM_LEN: usize = 8;

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| {
    // A checksum of zero stands for none.
    check(&[input, b"\xff", &[0; CHECKSUM_LEN]].concat());
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    edges::mutate(edges::rdb_length, data, len, max_len, seed)
});

/// Gives a few bytes at a time.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(self.0.len() % 13 + 1);
        self.0.read(&mut buffer[..len])
    }
}

fn check(file: &[u8]) {
    let (clock, options) = (clock(), ImportOptions::new().skip_unsupported());
    let db = keyspace(&clock);
    let Ok(imported) = db.import_rdb_with(file, options) else {
        return assert!(larder::fuzz::contents(&db).is_empty());
    };
    let twin = keyspace(&clock);
    assert_eq!(twin.import_rdb_with(Trickle(file), options), Ok(imported));
    checks::assert_same(&db, &twin);

    let mut for_valkey = Vec::new();
    twin.export_rdb_for_valkey(&mut for_valkey).unwrap();
    twin.import_rdb(&for_valkey[..]).unwrap();
    twin.connect().execute(["FUNCTION", "LIST"]);
    checks::assert_sound(&db, &clock);
}

fn seeds() -> Vec<Vec<u8>> {
    let mut files = Vec::new();
    for db in episodes::keyspaces() {
        let mut file = Vec::new();
        db.export_rdb(&mut file).unwrap();
        files.push(file[..file.len() - CHECKSUM_LEN - 1].to_vec());
    }
    let starts: [&[u8]; _] = [
        b"REDIS0004\xfe\x01\xfd\0\0\0\x7f",
        b"REDIS0014\xfa\x08aof-base\x011\xfb\x01\x00\xf4\x00\x01\x00\xf8\x05\xf3\x01meta\x00",
        b"VALKEY080\xf3\x01j\x01\x00\x05\xf7\x01\x02\x02\x00\xf9\x09",
    ];
    for (start, value) in starts
        .iter()
        .cycle()
        .zip(values::dumped().iter().step_by(9))
    {
        files.push([start, &value[..1], b"\x01k", &value[1..]].concat());
    }
    for value in values::packed() {
        files.extend(starts.map(|start| [start, &value[..1], b"\x01k", &value[1..]].concat()));
    }
    files
}
