//! The first nine bytes of a file, and what to tell a user whose file has others.

use super::format::{Dialect, version};
use super::input::Input;
use crate::Result;
use crate::error::RdbFault;
use crate::types::integer;

const SIZE: usize = 9;

#[rustfmt::skip]
const OTHER_FILES: &[(&[u8], &str)] = &[
    (b"\x1f\x8b", "it is compressed with gzip, so decompress it first"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd, so decompress it first"),
    (b"\xfd7zXZ", "it is compressed with xz, so decompress it first"),
    (b"BZh", "it is compressed with bzip2, so decompress it first"),
    (b"\x04\x22\x4d\x18", "it is compressed with LZ4, so decompress it first"),
    (b"PK\x03\x04", "it is a zip archive, so extract the file first"),
    (b"LARDER", "it is larder's own snapshot or log, whose directory `Keyspace::open` reads"),
    (b"file appe", "it is the manifest of an append-only file (AOF), so have Redis load that and SAVE"),
    (b"#TS:", APPEND_ONLY_FILE),
];

pub(super) const APPEND_ONLY_FILE: &str =
    "it is an append-only file (AOF) of commands, so have Redis load it and SAVE";

pub(super) fn write(version: u16) -> String {
    match version {
        version::VALKEY_9 => format!("VALKEY{version:03}"),
        _ => format!("REDIS{version:04}"),
    }
}

pub(super) fn read(input: &mut Input) -> Result<(Dialect, u16)> {
    let mut start = Vec::new();
    while start.len() < SIZE
        && let Some(byte) = input.optional_byte()?
    {
        start.push(byte);
    }
    let signatures = [
        (&b"REDIS"[..], Dialect::Redis, 1..=version::NEWEST),
        (b"VALKEY", Dialect::Valkey, 1..=version::VALKEY_9),
    ];
    for (signature, dialect, known) in signatures {
        let (name, digits) = start.split_at(signature.len().min(start.len()));
        if name.is_empty() || !signature.starts_with(name) || !digits.iter().all(u8::is_ascii_digit)
        {
            continue;
        } else if start.len() < SIZE {
            return Err(RdbFault::Truncated.at(start.len() as u64));
        }
        let digit_values = digits.iter().map(|digit| u16::from(digit - b'0'));
        let fault = match digit_values.fold(0, |version, digit| version * 10 + digit) {
            0 => RdbFault::Malformed("there is no version 0"),
            version if known.contains(&version) => return Ok((dialect, version)),
            version => RdbFault::NewerVersion(version),
        };
        return Err(fault.at(signature.len() as u64));
    }
    Err(RdbFault::NotRdb(identify(&start)).at(0))
}

fn identify(start: &[u8]) -> &'static str {
    let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    let first_line = start.split(|&byte| byte == b'\r').next();
    let command_len = first_line.and_then(|line| integer::parse(line.strip_prefix(b"*")?));
    match OTHER_FILES.iter().find(|it| start.starts_with(it.0)) {
        Some((_, description)) => description,
        None if start.is_empty() => "it is empty",
        None if command_len.is_some() => APPEND_ONLY_FILE,
        None if start.iter().all(is_text) => "it is text that does not begin with REDIS or VALKEY",
        None => "it does not begin with REDIS or VALKEY",
    }
}
