//! Strings with a structure, which anybody may have written: HyperLogLogs, and a cache's entries.

#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use larder::cache::{Bincode, CacheBuilder, Json};
use larder::prelude::*;
use larder_fuzz::checks::bytes;
use larder_fuzz::{clock, keyspace, seeds};

const HEADER_LEN: usize = 16;
const REGISTERS: usize = 1 << 14;
const DENSE_LEN: usize = HEADER_LEN + REGISTERS * 6 / 8;

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| match *input {
    [b'C', codec, ref entry @ ..] => check_cache(codec, entry),
    [repair, elements, ref string @ ..] => {
        check_hyperloglog(&DB, &repaired(repair, string), elements);
    }
    _ => {}
});

static DB: LazyLock<Keyspace> = LazyLock::new(|| keyspace(&clock()));

/// Few mutations keep the right number of registers, so this can make up for what is missing.
fn repaired(repair: u8, string: &[u8]) -> Vec<u8> {
    let (mut string, body) = (string.to_vec(), string.get(HEADER_LEN..).unwrap_or(&[]));
    match repair {
        b'D' => string.extend(
            body.iter()
                .cycle()
                .take(DENSE_LEN.saturating_sub(string.len())),
        ),
        b'S' if sparse(body).len() < REGISTERS => {
            let missing = (REGISTERS - sparse(body).len()) as u16;
            string.extend((0x4000 | (missing - 1)).to_be_bytes());
        }
        _ => {}
    }
    string
}

/// The registers, if the string is a whole HyperLogLog.
fn registers(string: &[u8]) -> Option<Vec<u8>> {
    let (header, body) = string.split_at_checked(HEADER_LEN)?;
    let registers = match header.strip_prefix(b"HYLL")?[0] {
        0 if string.len() == DENSE_LEN => dense(body),
        1 => sparse(body),
        _ => return None,
    };
    (registers.len() == REGISTERS).then_some(registers)
}

fn dense(body: &[u8]) -> Vec<u8> {
    let four = |bytes: &[u8]| {
        let bits = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]);
        [0, 6, 12, 18].map(|shift| (bits >> shift) as u8 & 63)
    };
    body.chunks(3).flat_map(four).collect()
}

fn sparse(mut body: &[u8]) -> Vec<u8> {
    let mut registers = Vec::new();
    while let Some(&byte) = body
        .split_off_first()
        .filter(|_| registers.len() <= REGISTERS)
    {
        let (rank, more) = match byte >> 6 {
            0 => (0, byte.into()),
            1 => (
                0,
                u16::from_be_bytes([byte & 63, *body.split_off_first().unwrap_or(&0)]),
            ),
            _ => ((byte >> 2 & 31) + 1, (byte & 3).into()),
        };
        registers.resize(registers.len() + usize::from(more) + 1, rank);
    }
    registers
}

/// Redis reads a zero for the missing half of a last run, and garbles the string on writing there.
fn is_cut_short(string: &[u8]) -> bool {
    registers(&[string, &[0]].concat()).is_some()
}

/// Exactly the whole ones are accepted, and adding and merging take the greater of each register.
fn check_hyperloglog(db: &Keyspace, string: &[u8], elements: u8) {
    let mut connection = db.connect();
    let mut run = |command: &str| connection.execute(command.split(' '));
    run("DEL fresh merged");
    db.set("given", string).unwrap();
    let before = registers(string);
    let words = String::from_iter((0..=elements % 16).map(|it| format!(" {elements}.{it}")));
    run(&format!("PFADD fresh{words}"));

    assert_eq!(run("PFMERGE merged given fresh").is_ok(), before.is_some());
    run("PFDEBUG DECODE given");
    let (counted, added) = (run("PFCOUNT given"), run(&format!("PFADD given{words}")));
    let Some(before) = before.filter(|_| !is_cut_short(string)) else {
        run("PFDEBUG TODENSE given");
        return;
    };
    assert!(!counted.is_error());
    let mut registers_of = |key| registers(&bytes(run(&format!("GET {key}")))).unwrap();
    let fresh = registers_of("fresh");
    let expected = Vec::from_iter(before.iter().zip(fresh).map(|(&a, b)| a.max(b)));
    assert!(registers_of("given") == expected && registers_of("merged") == expected);
    assert_eq!(added, Reply::from(i64::from(expected != before)));
    assert_eq!(run("PFCOUNT merged"), run("PFCOUNT given fresh"));
}

type Value = (String, Option<i64>, BTreeMap<String, Vec<f32>>);

fn cache(db: &Keyspace, codec: u8) -> CacheBuilder<Value> {
    let cache = Cache::builder(db, "c").ttl(Duration::from_secs(60));
    let cache = cache.wait_timeout(Duration::from_millis(1));
    match codec % 3 {
        0 => cache,
        1 => cache.codec(Json),
        _ => cache.codec(Bincode::version(1)),
    }
}

fn value() -> Value {
    (
        "text".into(),
        Some(-7),
        [("a".into(), vec![0.5, 2.0])].into(),
    )
}

/// Whatever a second level holds under its key, a cache gives a value and can replace it.
fn check_cache(codec: u8, entry: &[u8]) {
    let (local, shared) = (keyspace(&clock()), keyspace(&clock()));
    let cache = cache(&local, codec).second_level(shared.clone());
    let cache = cache.build().unwrap();
    shared.set(KEY, entry).unwrap();
    cache.get("k").unwrap();
    cache.get("k").unwrap();
    cache.insert("k", &value()).unwrap();
    assert_eq!(cache.get("k").unwrap(), Some(value()));
}

const KEY: &str = "cache:1:c:k";

fn seeds() -> Vec<Vec<u8>> {
    let (db, mut seeds) = (keyspace(&clock()), Vec::new());
    for count in [0, 3, 40, 400, 1500] {
        db.pfadd("sparse", 0..count).unwrap();
        let string = db.get("sparse").unwrap().unwrap();
        seeds.extend([b"-1", b"S2"].map(|mode| [mode, &string[..]].concat()));
    }
    seeds.push(b"D3HYLL\0\0\0\0\0\0\0\0\0\0\0\x80\x41\x10\x08\xff\0\x01".into());
    for codec in 0..3 {
        let cache = cache(&keyspace(&clock()), codec).second_level(db.clone());
        cache.build().unwrap().insert("k", &value()).unwrap();
        seeds.push([&[b'C', codec], &db.get(KEY).unwrap().unwrap()[..]].concat());
    }
    seeds
}
