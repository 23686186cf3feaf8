//! Takes raw replies apart without interpreting them.
//!
//! It shares nothing with larder's parser, so a fault there cannot hide a difference.

use std::io::{self, BufRead};

/// Appends one whole reply from `input` to `frame`.
pub fn read(input: &mut impl BufRead, frame: &mut Vec<u8>) -> io::Result<()> {
    let start = frame.len();
    if input.read_until(b'\n', frame)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let line = header(&frame[start..]);
    let len = line
        .get(1..)
        .and_then(number)
        .and_then(|len| usize::try_from(len).ok());
    match (frame[start], len) {
        (b'$' | b'=', Some(len)) => {
            let payload = frame.len();
            frame.resize(payload + len + 2, 0);
            input.read_exact(&mut frame[payload..])
        }
        (b'*' | b'~' | b'>', Some(len)) => (0..len).try_for_each(|_| read(input, frame)),
        (b'%', Some(len)) => (0..2 * len).try_for_each(|_| read(input, frame)),
        _ => Ok(()),
    }
}

/// The first line: the type, and the length or the value.
pub fn header(frame: &[u8]) -> &[u8] {
    frame
        .split(|&byte| byte == b'\r')
        .next()
        .unwrap_or_default()
}

fn body(frame: &[u8]) -> &[u8] {
    frame.get(header(frame).len() + 2..).unwrap_or_default()
}

pub fn is_error(frame: &[u8]) -> bool {
    frame.starts_with(b"-")
}

pub fn is_aggregate(frame: &[u8]) -> bool {
    matches!(frame, [b'*' | b'~' | b'>' | b'%', ..])
}

/// The content of a bulk string.
pub fn bulk(frame: &[u8]) -> Option<&[u8]> {
    body(frame)
        .strip_suffix(b"\r\n")
        .filter(|_| frame.starts_with(b"$"))
}

/// The value of an integer reply.
pub fn integer(frame: &[u8]) -> Option<i64> {
    number(header(frame).strip_prefix(b":")?)
}

/// Reads decimal text.
pub fn number(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The elements of an aggregate; nothing for any other reply.
pub fn children(frame: &[u8]) -> Vec<&[u8]> {
    let mut rest = if is_aggregate(frame) {
        body(frame)
    } else {
        &[]
    };
    let (mut children, mut child) = (Vec::new(), Vec::new());
    loop {
        let before = rest;
        child.clear();
        if read(&mut rest, &mut child).is_err() {
            return children;
        }
        children.push(&before[..child.len()]);
    }
}

/// Every reply in `frame` that is not an aggregate, in order.
pub fn leaves(frame: &[u8]) -> Vec<&[u8]> {
    if is_aggregate(frame) {
        children(frame).into_iter().flat_map(leaves).collect()
    } else {
        vec![frame]
    }
}

/// Whether two aggregates hold the same runs of `width` elements, in any order.
pub fn same_unordered(left: &[u8], right: &[u8], width: usize) -> bool {
    let sorted = |frame| {
        let mut runs: Vec<Vec<u8>> = children(frame).chunks(width).map(<[_]>::concat).collect();
        runs.sort();
        runs
    };
    left == right
        || is_aggregate(left) && header(left) == header(right) && sorted(left) == sorted(right)
}
