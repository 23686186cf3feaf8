//! Splits a line, such as a request typed at a terminal, by Redis's quoting rules.

use std::ops::Range;

/// Appends the unquoted words of `line` to `text`, and where each lies to `words`. Returns `None`
/// if its quotes are unbalanced.
pub(crate) fn split(
    mut line: &[u8],
    text: &mut Vec<u8>,
    words: &mut Vec<Range<usize>>,
) -> Option<()> {
    while let Some(blanks) = line.iter().position(|&byte| !is_blank(byte)) {
        let start = text.len();
        line = word(&line[blanks..], text)?;
        words.push(start..text.len());
    }
    Some(())
}

/// Copies one word to `text` and returns what follows it. A quote may open in mid-word.
fn word<'a>(mut line: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        match line {
            [] | [b' ' | b'\t' | b'\r', ..] => return Some(line),
            [quote @ (b'"' | b'\''), rest @ ..] => return quoted(*quote, rest, text),
            [byte, rest @ ..] => {
                text.push(*byte);
                line = rest;
            }
        }
    }
}

fn quoted<'a>(quote: u8, mut line: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, rest) = match (quote, line) {
            (_, []) => return None,
            (b'"', [b'\\', letter, rest @ ..]) => unescape(*letter, rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte != quote => (*byte, rest),
            (_, [_, next, ..]) if !is_blank(*next) => return None,
            (_, [_, rest @ ..]) => return Some(rest),
        };
        text.push(byte);
        line = rest;
    }
}

/// The byte that a backslash and `letter` stand for, and what is left of `rest`.
fn unescape(letter: u8, rest: &[u8]) -> (u8, &[u8]) {
    let hex = |index: usize| Some(char::from(*rest.get(index)?).to_digit(16)? as u8);
    match (letter, hex(0), hex(1)) {
        (b'x', Some(high), Some(low)) => (high << 4 | low, &rest[2..]),
        (b'n', ..) => (b'\n', rest),
        (b'r', ..) => (b'\r', rest),
        (b't', ..) => (b'\t', rest),
        (b'b', ..) => (0x08, rest),
        (b'a', ..) => (0x07, rest),
        _ => (letter, rest),
    }
}

/// C's `isspace`, which unlike Rust's includes the vertical tab.
pub(crate) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}
