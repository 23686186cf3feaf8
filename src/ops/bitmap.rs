//! Operations on strings as arrays of bits, and of integers of any width.

use std::collections::BTreeMap;

use crate::engine::{Bytes, Event, Key, KeyGuard, Txn, View};
use crate::types::bitfield::{BitField, Overflow};
use crate::types::bitmap::{self, BitOperator};
use crate::types::patch::Patch;
use crate::types::span::Span;
use crate::{Error, Result};

const SETBIT: Event = Event::string("setbit");

/// One step of [`bitfield`](crate::data::BitmapMethods::bitfield).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum BitFieldOp {
    /// Gives the field's value.
    Get(BitField),
    /// Stores a value, and gives the old one.
    Set(BitField, i64, Overflow),
    /// Adds to the value, and gives the sum.
    #[doc(alias = "INCRBY")]
    Add(BitField, i64, Overflow),
}

impl BitFieldOp {
    /// The field, if this writes to it.
    pub(crate) fn written(self) -> Option<BitField> {
        match self {
            Self::Get(_) => None,
            Self::Set(field, ..) | Self::Add(field, ..) => Some(field),
        }
    }
}

/// The string, which is empty for a missing key.
fn bits(key: View<'_>) -> Result<&[u8]> {
    Ok(key.text()?.unwrap_or_default())
}

pub(crate) fn getbit(key: View, offset: u32) -> Result<bool> {
    Ok(bitmap::get(bits(key)?, offset.into()))
}

/// Sets or clears a bit, growing the string to hold it, and returns what it was.
pub(crate) fn setbit(txn: &mut Txn, key: &Key, offset: u32, bit: bool) -> Result<bool> {
    let mut key = txn.open(key)?;
    let (text, len) = (bits(key.view())?, bitmap::len_to_hold(offset));
    let old = match bitmap::set(text, offset, bit) {
        Some(patch) => exchange(&mut key, &patch).map(|()| !bit)?,
        None if text.len() < len => key.pad_text(len).map(|()| bit)?,
        None => return Ok(bit),
    };
    key.notify(SETBIT);
    Ok(old)
}

/// Writes over bits whose old values the caller gets.
#[inline]
fn exchange(key: &mut KeyGuard, patch: &Patch) -> Result<()> {
    key.restore_bytes_if_not_durable(patch.range.start, patch.bytes.len());
    key.write_text(patch.range.start, &patch.bytes).map(drop)
}

pub(crate) fn bitcount(key: View, span: Span) -> Result<u64> {
    Ok(bitmap::count(bits(key)?, span))
}

/// The offset of the first `bit` in `span`. A missing key has a clear bit at 0, whatever the span.
pub(crate) fn bitpos(key: View, bit: bool, span: Span) -> Result<Option<u64>> {
    Ok(match key.text()? {
        Some(text) => bitmap::position(text, bit, span),
        None => (!bit).then_some(0),
    })
}

/// Replaces `destination` with the combined `sources` and returns its length. Empty deletes it.
pub(crate) fn bitop(
    txn: &mut Txn,
    operator: BitOperator,
    destination: &Key,
    sources: &[Key],
) -> Result<usize> {
    if !operator.source_counts().contains(&sources.len()) {
        return Err(Error::InvalidArgument(
            "`Not` takes one source; `Diff`, `Diff1` and `AndOr` two or more; the others one or more",
        ));
    }
    let texts: Vec<Bytes> = sources
        .iter()
        .map(|key| Ok(txn.view(key)?.shared_text()?.unwrap_or_default()))
        .collect::<Result<_>>()?;
    let sources = without_redundant_sources(sources, &texts);
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut destination = txn.open(destination)?;
    if len == 0 {
        destination.remove();
    } else {
        destination.set_text_with(len, || bitmap::combine(operator, &sources))?;
        destination.notify(super::string::SET);
    }
    Ok(len)
}

/// The first text, and each other at most three times. No operator tells more of a source than
/// whether it comes once, an even number of times or an odd one.
fn without_redundant_sources<'a>(keys: &[Key], texts: &'a [Bytes]) -> Vec<&'a [u8]> {
    let mut others = BTreeMap::<_, (_, usize)>::new();
    for (key, text) in keys.iter().zip(texts).skip(1) {
        others.entry(key).or_insert((text, 0)).1 += 1;
    }
    let others = others
        .into_values()
        .flat_map(|(text, times)| std::iter::repeat_n(text, times.min(2 + times % 2)));
    let kept = texts.first().into_iter().chain(others);
    kept.map(AsRef::as_ref).collect()
}

/// Runs the steps in order. One that fails on overflow gives `None`, but still grows the string.
pub(crate) fn bitfield(txn: &mut Txn, key: &Key, steps: &[BitFieldOp]) -> Result<Vec<Option<i64>>> {
    let written = steps.iter().filter_map(|step| step.written());
    let mut key = match written.clone().next() {
        Some(_) => txn.open(key)?,
        None => txn.open_for_upkeep(key)?,
    };
    let old_len = key.stored_text().map(<[u8]>::len);
    // Growing is the only part that can be refused, so it comes first.
    match written.map(BitField::len_to_hold).max() {
        Some(len) => key.pad_text(len)?,
        None => _ = key.counted(),
    }
    let grew = bits(key.view())?.len() > old_len?;

    let mut changed = false;
    let mut run = |step: BitFieldOp| {
        let text = key.stored_text()?;
        let outcome = match step {
            BitFieldOp::Get(field) => Some((field.get(text), None)),
            BitFieldOp::Set(field, value, overflow) => field
                .set(text, value, overflow)
                .map(|write| (write.old, write.patch)),
            BitFieldOp::Add(field, amount, overflow) => field
                .increment(text, amount, overflow)
                .map(|write| (write.new, write.patch)),
        };
        if let Some((_, Some(patch))) = &outcome {
            exchange(&mut key, patch)?;
        }
        let wrote =
            |(_, patch): &(_, Option<_>)| patch.is_some() || (grew && step.written().is_some());
        changed |= outcome.as_ref().is_some_and(wrote);
        Ok(outcome.map(|(value, _)| value))
    };
    let values = steps.iter().map(|&step| run(step)).collect();
    if changed {
        key.notify(SETBIT);
    }
    values
}

pub(crate) fn bitfield_ro(key: View, fields: &[BitField]) -> Result<Vec<i64>> {
    let text = bits(key)?;
    Ok(fields.iter().map(|field| field.get(text)).collect())
}
