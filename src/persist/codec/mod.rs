//! Effects as bytes, for logs, snapshots and replicas. `docs/format.md` specifies them.
//!
//! The bytes say what a value holds, never how it lies in memory, and a tag keeps its meaning for
//! good. Reading trusts nothing: memory is taken only for input that has arrived, and what comes
//! out keeps the invariants of its type.

mod change;
mod stream;
#[cfg(test)]
mod tests;
mod value;
mod wire;

use std::io::{self, BufRead, Write};

use crate::engine::{Bytes, Change, Effect, Encoding, Entry, Run, StringPut};
use crate::types::object::Collection;
use crate::types::sorted_set::SortedSet;
use wire::{Decode, Encode, Reader, unknown};

const KEY: u8 = 1;
const FLUSH: u8 = 2;
const SWAP: u8 = 3;
const LIBRARY: u8 = 4;

/// Appends effects back to back.
pub(crate) static ENCODING: Encoding = Encoding {
    effect: |effect, out| write_effect(effect, out).expect("a vector takes every write"),
    put: |db, entry, out| write_put(db, entry, out).expect("a vector takes every write"),
    only_removes: |mut bytes| {
        let mut effects = std::iter::from_fn(|| read_effect(&mut bytes, 0).transpose());
        effects.all(|effect| effect.is_ok_and(|it| it.only_removes()))
    },
};

/// Reads all of `bytes`. `seed` is the collection seed of the engine that will hold the values.
pub(crate) fn decode_effects(mut bytes: &[u8], seed: u64) -> io::Result<Vec<Effect>> {
    std::iter::from_fn(|| read_effect(&mut bytes, seed).transpose()).collect()
}

/// As [`decode_effects`], but leaves the strings where they are.
pub(crate) fn decode_runs(mut bytes: &[u8], seed: u64) -> io::Result<Vec<Run<'_>>> {
    let mut runs = Vec::new();
    while !bytes.is_empty() {
        let mut rest = bytes;
        if let Some(put) = borrow_string_put(&mut rest) {
            bytes = rest;
            match runs.last_mut() {
                Some(Run::Strings(puts)) => puts.push(put),
                _ => runs.push(Run::Strings(vec![put])),
            }
        } else {
            let effect = Reader::new(&mut bytes, seed).read()?;
            match runs.last_mut() {
                Some(Run::Effects(effects)) => effects.push(effect),
                _ => runs.push(Run::Effects(vec![effect])),
            }
        }
    }
    Ok(runs)
}

/// Makes many small writes, so `out` should be buffered.
#[inline]
pub(crate) fn write_effect(effect: &Effect, out: &mut impl Write) -> io::Result<()> {
    match effect {
        Effect::Key { db, key, change } => (KEY, db, key, change).encode(out),
        Effect::Flush { db } => (FLUSH, db).encode(out),
        Effect::Swap { first, second } => (SWAP, first, second).encode(out),
        Effect::Library { name, source } => (LIBRARY, name, source).encode(out),
    }
}

/// Writes the effect that puts `entry` into `db`.
#[inline(always)]
pub(crate) fn write_put(db: u8, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    out.write_all(&[KEY, db])?;
    entry.key().encode(out)?;
    change::PUT.encode(out)?;
    Entry::encode(entry, out)
}

/// [`write_put`] for an entry that writers have to copy for as long as it is held.
#[inline]
pub(crate) fn write_and_release(db: u8, entry: Entry, out: &mut impl Write) -> io::Result<()> {
    let set = entry.object().and_then(SortedSet::of);
    let Some(ranking) = set.and_then(SortedSet::ranking) else {
        return write_put(db, &entry, out);
    };
    (KEY, db, entry.key(), change::PUT, entry.deadline()).encode(out)?;
    drop(entry);
    value::LARGE_SORTED_SET.encode(out)?;
    value::write_members(ranking.len(), ranking.iter(), out)
}

/// The next effect, or `None` if the input ends before its first byte.
#[inline]
pub(crate) fn read_effect(input: &mut impl BufRead, seed: u64) -> io::Result<Option<Effect>> {
    let mut input = Reader::new(input, seed);
    let (is_at_end, string) = input.peek(|buffered| {
        let mut rest = buffered;
        match borrow_string_put(&mut rest) {
            Some(put) => ((false, Some(put.into())), buffered.len() - rest.len()),
            None => ((buffered.is_empty(), None), 0),
        }
    })?;
    if is_at_end || string.is_some() {
        return Ok(string);
    }
    input.read().map(Some)
}

/// Most effects put a string that lies whole in the buffer, and cost only the entry's allocation.
#[inline]
fn borrow_string_put<'a>(rest: &mut &'a [u8]) -> Option<StringPut<'a>> {
    wire::skip_tag(rest, KEY)?;
    let db = Reader::new(&mut *rest, 0).database().ok()?;
    let key = wire::borrow_bytes(rest)?;
    wire::skip_tag(rest, change::PUT)?;
    let deadline = Reader::new(&mut *rest, 0).read().ok()?;
    wire::skip_tag(rest, value::STRING)?;
    let text = wire::borrow_bytes(rest)?;
    Some(StringPut {
        db,
        key,
        text,
        deadline,
    })
}

impl From<StringPut<'_>> for Effect {
    #[inline]
    fn from(put: StringPut) -> Self {
        let entry = Entry::with_text(put.key, put.text, put.deadline);
        Self::Key {
            db: put.db,
            key: Bytes::key_of(&entry),
            change: Change::Put(entry),
        }
    }
}

impl Decode for Effect {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        Ok(match input.read()? {
            KEY => {
                let (db, key): (_, Bytes) = (input.database()?, input.read()?);
                let change = change::read(input, &key)?;
                Self::Key { db, key, change }
            }
            FLUSH => Self::Flush {
                db: input.database()?,
            },
            SWAP => Self::Swap {
                first: input.database()?,
                second: input.database()?,
            },
            LIBRARY => Self::Library {
                name: input.read()?,
                source: input.read()?,
            },
            tag => return Err(unknown("effect", tag)),
        })
    }
}
