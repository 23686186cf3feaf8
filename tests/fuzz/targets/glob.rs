//! A pattern, a line break and a text: `KEYS` and `PSUBSCRIBE` agree with a plain matcher.

#![no_main]

use std::sync::LazyLock;

use larder::prelude::*;
use larder_fuzz::{clock, keyspace, seeds};

/// No shorter pattern is refused as too complex.
const ALWAYS_ACCEPTED: usize = 256;
/// Redis gives up on a pattern with more.
const MOST_STARS: usize = 1000;

static DB: LazyLock<Keyspace> = LazyLock::new(|| keyspace(&clock()));

libfuzzer_sys::fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| {
    if let Some(end) = input.iter().position(|&byte| byte == b'\n') {
        check(&DB, &input[..end], &input[end + 1..]);
    }
});

fn check(db: &Keyspace, pattern: &[u8], text: &[u8]) {
    let mut connection = db.connect();
    db.set(text, "").unwrap();
    let keys = connection.execute([b"KEYS", pattern]);
    db.del(text).unwrap();
    let Reply::Array(keys) = keys else {
        return assert!(pattern.len() > ALWAYS_ACCEPTED);
    };
    if pattern.iter().filter(|&&byte| byte == b'*').count() > MOST_STARS {
        return;
    }
    // In Redis, no run of stars matches the empty key, but a lone one stands for all keys.
    let expected = match text {
        b"" => matches!(pattern, b"" | b"*"),
        _ => matches(pattern, text),
    };
    assert_eq!(keys.len(), usize::from(expected));

    connection.execute([b"PSUBSCRIBE", pattern]);
    if !text.is_empty() {
        assert_eq!(db.publish(text, "").unwrap(), usize::from(expected));
    }
}

/// Keeps, for each prefix of the text, whether the pattern so far matches it.
fn matches(mut pattern: &[u8], text: &[u8]) -> bool {
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    while let Some(&first) = pattern.split_off_first() {
        if first == b'*' {
            (1..reached.len()).for_each(|end| reached[end] |= reached[end - 1]);
            continue;
        }
        let (ranges, is_negated) = match first {
            b'?' => (Vec::new(), true),
            b'[' => class(&mut pattern),
            b'\\' => {
                let escaped = *pattern.split_off_first().unwrap_or(&first);
                (vec![[escaped; 2]], false)
            }
            literal => (vec![[literal; 2]], false),
        };
        for (index, &byte) in text.iter().enumerate().rev() {
            let is_listed = || ranges.iter().any(|&range| is_between(byte, range));
            reached[index + 1] = reached[index] && is_listed() != is_negated;
        }
        reached[0] = false;
    }
    reached[text.len()]
}

/// Takes what follows a `[`. Returns its ranges, and whether it is negated.
fn class(pattern: &mut &[u8]) -> (Vec<[u8; 2]>, bool) {
    let is_negated = pattern.starts_with(b"^");
    *pattern = &pattern[usize::from(is_negated)..];
    let mut ranges = Vec::new();
    while let Some(&first) = pattern.split_off_first().filter(|&&it| it != b']') {
        if first == b'\\' && !pattern.is_empty() {
            ranges.push([pattern[0]; 2]);
            *pattern = &pattern[1..];
        } else if pattern.len() >= 2 && pattern[0] == b'-' {
            ranges.push([first, pattern[1]]);
            *pattern = &pattern[2..];
        } else {
            ranges.push([first; 2]);
        }
    }
    (ranges, is_negated)
}

/// Redis compares signed bytes, and takes the ends in either order.
fn is_between(byte: u8, ends: [u8; 2]) -> bool {
    let (byte, [a, b]) = (byte.cast_signed(), ends.map(u8::cast_signed));
    (a <= byte && byte <= b) || (b <= byte && byte <= a)
}

fn seeds() -> Vec<Vec<u8>> {
    let long = format!("*{}*\n{}", "?".repeat(ALWAYS_ACCEPTED), "a".repeat(260));
    let seeds = [
        "h?llo\nhello",
        "*a*b?*c\nxaxbxxc",
        "user:[0-9a-f]*:[^xy]\nuser:4711:z",
        "\\*[\\]]*ab*ab\n*]ababab",
        "*[z-a\nm",
        &long,
    ];
    seeds.map(Vec::from).into()
}
