//! The ways in which commands spell a stream ID.

use std::ops::RangeInclusive;

use crate::command::args::parse_unsigned;
use crate::command::groups::prelude::*;
use crate::keyspace::Few;
use crate::ops::stream::add::NewId;
use crate::types::stream::StreamId;

const MAX_LEN: usize = 127;
const INVALID: Refusal = Refusal::Err("Invalid stream ID specified as stream command argument");

/// The only byte of `word`, to a reader that stops at a zero byte as Redis's does.
#[inline]
pub(super) fn symbol(word: &[u8]) -> Option<u8> {
    match until_nul(word) {
        &[symbol] => Some(symbol),
        _ => None,
    }
}

/// `millis-sequence`, or `millis` for a sequence of 0.
pub(super) fn exact(word: &[u8]) -> Outcome<StreamId> {
    numbered(word, 0)
}

pub(super) fn all_exact(words: &[&[u8]]) -> Outcome<Few<StreamId>> {
    words.iter().map(|word| exact(word)).collect()
}

/// The ID of a new entry, where a `*` may stand for the whole or for the sequence.
#[inline]
pub(super) fn new<'a>(word: &[u8]) -> Outcome<NewId<'a>> {
    if symbol(word) == Some(b'*') {
        return Ok(NewId::Generated);
    }
    match split(word)? {
        (millis, Some(b"*")) => Ok(NewId::At(millis)),
        _ => exact(word).map(NewId::Exactly),
    }
}

/// An ID, or `-` or `+` for the least or the greatest.
pub(super) fn loose(word: &[u8], default_sequence: u64) -> Outcome<StreamId> {
    match until_nul(word) {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => numbered(word, default_sequence),
    }
}

/// The first ID of a range. A `(` leaves out the one that is named.
pub(super) fn start(word: &[u8]) -> Outcome<StreamId> {
    match word {
        [b'(', id @ ..] => {
            (exact(id)?.next()).ok_or(Refusal::Err("invalid start ID for the interval"))
        }
        _ => loose(word, 0),
    }
}

pub(super) fn range(first: &[u8], last: &[u8]) -> Outcome<RangeInclusive<StreamId>> {
    let start = start(first)?;
    let end = match last {
        [b'(', id @ ..] => (numbered(id, u64::MAX)?.previous())
            .ok_or(Refusal::Err("invalid end ID for the interval")),
        _ => loose(last, u64::MAX),
    };
    Ok(start..=end?)
}

fn numbered(word: &[u8], default_sequence: u64) -> Outcome<StreamId> {
    let (millis, sequence) = split(word)?;
    let sequence = sequence.map_or(Some(default_sequence), parse_unsigned);
    Ok(StreamId::new(millis, sequence.ok_or(INVALID)?))
}

/// The milliseconds, and what follows the dash if there is one.
fn split(word: &[u8]) -> Outcome<(u64, Option<&[u8]>)> {
    let mut parts = until_nul(word).splitn(2, |&byte| byte == b'-');
    let millis = parts.next().filter(|_| word.len() <= MAX_LEN);
    Ok((
        millis.and_then(parse_unsigned).ok_or(INVALID)?,
        parts.next(),
    ))
}

impl From<StreamId> for Reply {
    #[inline]
    fn from(id: StreamId) -> Self {
        id.with_text(|text| Self::bulk(text))
    }
}
