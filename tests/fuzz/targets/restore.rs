//! A payload for `RESTORE` or `FUNCTION RESTORE` changes nothing, or gives what dumps and restores.
//!
//! The first byte is the payload's version.

#![no_main]

use larder::Keyspace;
use larder::fuzz::contents;
use larder::script::RestorePolicy;
use larder_fuzz::{checks, clock, edges, keyspace, seeds, values};

const LIBRARY: u8 = 245;

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| {
    if let [version, body @ ..] = input {
        // A checksum of zero stands for none.
        let payload = [body, &[*version], &[0; values::FOOTER_LEN - 1]].concat();
        match body {
            [LIBRARY, ..] => check_libraries(&payload),
            _ => check_value(&payload),
        }
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    edges::mutate(edges::rdb_length, data, len, max_len, seed)
});

fn restore(db: &Keyspace, payload: &[u8]) -> bool {
    let reply = db.connect().execute([&b"RESTORE"[..], b"k", b"0", payload]);
    reply.is_ok()
}

fn check_value(payload: &[u8]) {
    let clock = clock();
    let db = keyspace(&clock);
    if !restore(&db, payload) {
        return assert!(contents(&db).is_empty());
    }
    // A hash whose fields have all expired is gone.
    let dumped = db.connect().execute(["DUMP", "k"]);
    if !dumped.is_null() {
        let copy = keyspace(&clock);
        assert!(restore(&copy, &checks::bytes(dumped)));
        assert_eq!(checks::describe(&db), checks::describe(&copy));
    }
    checks::assert_sound(&db, &clock);
}

fn check_libraries(payload: &[u8]) {
    let db = keyspace(&clock());
    let before = db.function_dump();
    if db.function_restore(payload, RestorePolicy::Append).is_err() {
        return assert_eq!(db.function_dump(), before);
    }
    let dumped = db.function_dump().unwrap();
    _ = db.fcall("f", ["k"], ["argument"]);
    db.function_restore(&dumped, RestorePolicy::Replace)
        .unwrap();
    assert_eq!(db.function_dump(), Ok(dumped));
}

fn seeds() -> Vec<Vec<u8>> {
    let libraries = [
        "#!lua name=a\nredis.register_function('f', function(k) return k end)",
        "#!lua name=b\nredis.register_function{function_name='g', callback=tostring, flags={}}",
    ];
    let libraries = libraries.map(|it| [&[LIBRARY], &values::string(it.as_bytes())[..]].concat());
    let bodies = [values::dumped(), values::packed(), vec![libraries.concat()]].concat();
    let newest = bodies.iter().map(|body| [&[14], &body[..]].concat());
    let valkey = values::packed()
        .into_iter()
        .map(|body| [vec![80], body].concat());
    newest.chain(valkey).collect()
}
