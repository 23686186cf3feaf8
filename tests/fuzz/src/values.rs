//! Values in Redis's RDB format: those that `DUMP` gives, and the packings that are only read.

use larder::fuzz::contents;

use crate::checks::bytes;
use crate::episodes;

pub const FOOTER_LEN: usize = 10;

const END: u8 = 0xff;
const DEADLINE: i64 = 4_000_000_000_000;

/// Each is a tag and what follows the key.
pub fn dumped() -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    for db in episodes::keyspaces() {
        for (_, key) in contents(&db).keys().filter(|(db, _)| *db == 0) {
            let payload = bytes(db.connect().execute([&b"DUMP"[..], key]));
            values.push(payload[..payload.len() - FOOTER_LEN].to_vec());
        }
    }
    values.sort();
    values.dedup();
    values
}

/// As [`dumped`], for every other tag.
pub fn packed() -> Vec<Vec<u8>> {
    let words = ["a", "1", "b", "-70000"];
    let (ziplist, listpack) = (&ziplist(&words), &listpack(&words));
    let timed = &self::listpack(&["a", "1", &DEADLINE.to_string(), "b", "2", "0"]);
    let earliest = &DEADLINE.to_le_bytes();
    let module_data = b"\x01\x07\x03abcd\x05\x01x\x00";
    let values: [&[&[u8]]; _] = [
        &[b"\x00\xc3\x06\x14\x01ab\xe0\x09\x01"],
        &[b"\x03\x02\x01a\x031.5\x01b\xfe"],
        &[b"\x07\x81module00", module_data],
        &[b"\x09", &string(b"\x02\x01a\x01\x00b\x01c\x01\x01d \xff")],
        &[b"\x0a", ziplist],
        &[b"\x0b", &string(b"\x02\0\0\0\x02\0\0\0\x01\0\x07\0")],
        &[b"\x0c", ziplist],
        &[b"\x0d", ziplist],
        &[b"\x0e\x02", ziplist, ziplist],
        &[b"\x10", listpack],
        &[b"\x11", listpack],
        &[b"\x12\x02\x02", listpack, b"\x01\x04lone"],
        &[b"\x14", listpack],
        &[b"\x16\x01\x01a\x01b", earliest],
        &[b"\x16\x01\x00\x01a\x01b"],
        &[b"\x17", timed],
        &[b"\x19", earliest, timed],
        &[b"\x1c\x02\x00\x00\x00\x01a\x01\x0112345678"],
    ];
    values.iter().map(|parts| parts.concat()).collect()
}

/// A string of less than 16 KiB, after its length.
pub fn string(text: &[u8]) -> Vec<u8> {
    [&(0x4000 | text.len() as u16).to_be_bytes(), text].concat()
}

fn sized(rest: &[u8]) -> Vec<u8> {
    string(&[&(rest.len() as u32 + 5).to_le_bytes(), rest, &[END]].concat())
}

fn ziplist(words: &[&str]) -> Vec<u8> {
    let mut bytes = vec![0, 0, 0, 0, words.len() as u8, 0];
    for word in words {
        bytes.extend(match word.parse::<i32>() {
            Ok(number) => [&[0, 0xd0], &number.to_le_bytes()[..]].concat(),
            Err(_) => [&[0, word.len() as u8], word.as_bytes()].concat(),
        });
    }
    sized(&bytes)
}

fn listpack(words: &[&str]) -> Vec<u8> {
    let mut bytes = vec![words.len() as u8, 0];
    for word in words {
        let element = match word.parse::<i64>() {
            Ok(number) => [&[0xf4], &number.to_le_bytes()[..]].concat(),
            Err(_) => [&[0x80 | word.len() as u8], word.as_bytes()].concat(),
        };
        bytes.extend(&element);
        bytes.push(element.len() as u8);
    }
    sized(&bytes)
}
