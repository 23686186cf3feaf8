//! Operations on strings, counters included.

use super::comparison::Comparison;
use super::expiry::NewDeadline;
use super::number::Number;
use crate::engine::{Bytes, Event, Key, KeyGuard, Millis, Txn, View};
use crate::types::long_double::LongDouble;
use crate::types::span::Span;
use crate::{Error, Result};

pub(super) const SET: Event = Event::string("set");

/// What must be true of a key for a write to happen.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Always,
    Absent,
    Present,
}

impl Condition {
    #[inline]
    fn holds(&self, key: View) -> bool {
        match self {
            Self::Always => true,
            Self::Absent => !key.exists(),
            Self::Present => key.exists(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SetMode {
    pub(crate) condition: Condition,
    pub(crate) comparison: Option<Comparison>,
    pub(crate) deadline: NewDeadline,
    pub(crate) get_old: bool,
}

impl SetMode {
    pub(crate) const PLAIN: Self = Self {
        condition: Condition::Always,
        comparison: None,
        deadline: NewDeadline::Clear,
        get_old: false,
    };

    #[inline]
    fn allows(&self, key: View) -> Result<bool> {
        match &self.comparison {
            _ if !self.condition.holds(key) => Ok(false),
            Some(comparison) => comparison.holds(key),
            None => Ok(true),
        }
    }
}

/// What [`set_with`](crate::data::StringMethods::set_with) did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetOutcome {
    /// Whether the condition held, so that the value was written.
    pub written: bool,
    /// The value that the key had, if it had one and the options asked for it.
    pub old: Option<Bytes>,
}

#[inline(always)]
pub(crate) fn set(txn: &mut Txn, key: &Key, value: &[u8], mode: &SetMode) -> Result<SetOutcome> {
    let deadline = mode.deadline.resolve(txn)?;
    let mut key = txn.open(key)?;
    let old = if mode.get_old {
        key.counted().shared_text()?
    } else {
        None
    };
    let written = mode.allows(key.view())?;
    if written && mode.get_old {
        key.restore_if_not_durable();
    }
    match deadline {
        _ if !written => {}
        NewDeadline::Set(deadline) if deadline < key.now() => _ = key.remove(),
        _ => store(&mut key, value, deadline, [SET, Event::EXPIRE])?,
    }
    Ok(SetOutcome { written, old })
}

/// [`set`] with no option, and so with nothing to report.
#[inline(always)]
pub(crate) fn set_plain(txn: &mut Txn, key: &Key, value: &[u8]) -> Result<()> {
    txn.open(key)?.finish_with_text(value, None, SET)
}

/// Setting a deadline along with the value makes two events, in the order given.
#[inline(always)]
fn store(
    key: &mut KeyGuard,
    value: &[u8],
    deadline: NewDeadline<Millis>,
    [first, second]: [Event; 2],
) -> Result<()> {
    match deadline {
        NewDeadline::Set(deadline) => {
            key.finish_with_text(value, Some(deadline), first)?;
            key.notify(second);
        }
        _ => key.finish_with_text(value, deadline.for_key(key.view()), SET)?,
    }
    Ok(())
}

/// Sets every pair if `mode`'s condition holds for every key, and returns whether it did.
/// Unlike [`set`], it stores keys whose deadline has passed, and leaves them to expire.
pub(crate) fn mset(txn: &mut Txn, keys: &[Key], values: &[&[u8]], mode: &SetMode) -> Result<bool> {
    let deadline = mode.deadline.resolve(txn)?;
    if mode.condition != Condition::Always || mode.comparison.is_some() {
        for key in keys {
            if !mode.allows(txn.open(key)?.view())? {
                return Ok(false);
            }
        }
    }
    txn.store_strings(keys, values, |key, value| {
        store(key, value, deadline, [Event::EXPIRE, SET])
    })?;
    Ok(true)
}

/// What `MGET` makes of one key. Another type reads as missing.
#[inline]
pub(crate) fn mget(key: View) -> Option<Bytes> {
    key.shared_text().unwrap_or(None)
}

pub(crate) fn getdel(txn: &mut Txn, key: &Key) -> Result<Option<Bytes>> {
    let mut key = txn.open(key)?;
    let value = key.counted().shared_text()?;
    key.restore_if_not_durable();
    key.remove();
    Ok(value)
}

/// Deletes the key if `comparison` holds, and returns whether it did.
pub(crate) fn delex(txn: &mut Txn, key: &Key, comparison: &Comparison) -> Result<bool> {
    let mut key = txn.open(key)?;
    Ok(comparison.holds(key.counted())? && key.remove())
}

pub(crate) fn getex(txn: &mut Txn, key: &Key, deadline: NewDeadline) -> Result<Option<Bytes>> {
    let deadline = deadline.resolve(txn)?;
    let mut key = txn.open(key)?;
    let value = key.counted().shared_text()?;
    if deadline != NewDeadline::Keep {
        key.restore_if_not_durable();
        key.set_deadline(deadline.for_key(key.view()));
    }
    Ok(value)
}

pub(crate) fn strlen(key: View) -> Result<usize> {
    Ok(key.text()?.map_or(0, <[u8]>::len))
}

pub(crate) fn getrange(key: View, span: Span) -> Result<Bytes> {
    Ok(span.of(key.text()?.unwrap_or_default()).into())
}

/// Writes `bytes` at `offset` and returns the string's length. Writing nothing creates nothing.
pub(crate) fn setrange(txn: &mut Txn, key: &Key, offset: usize, bytes: &[u8]) -> Result<usize> {
    let mut key = txn.open(key)?;
    let len = strlen(key.view())?;
    if bytes.is_empty() {
        return Ok(len);
    }
    let len = key.write_text(offset, bytes)?;
    key.notify(Event::string("setrange"));
    Ok(len)
}

/// Adds `suffix` to the string and returns its new length.
pub(crate) fn append(txn: &mut Txn, key: &Key, suffix: &[u8]) -> Result<usize> {
    let mut key = txn.open(key)?;
    let end = strlen(key.view())?;
    let len = key.write_text(end, suffix)?;
    key.notify(Event::string("append"));
    Ok(len)
}

#[inline]
pub(crate) fn incrby(txn: &mut Txn, key: &Key, amount: i64) -> Result<i64> {
    let mut key = txn.open(key)?;
    let sum = amount.added_to(key.view().text()?)?;
    key.update_text(itoa::Buffer::new().format(sum).as_bytes())?;
    key.notify(i64::EVENT);
    Ok(sum)
}

/// Adds the number that `amount` spells, and returns the sum as it is stored.
pub(crate) fn incrbyfloat(txn: &mut Txn, key: &Key, amount: &[u8]) -> Result<Bytes> {
    let mut key = txn.open(key)?;
    let old = key.view().text()?;
    let amount = LongDouble::parse(amount).ok_or(Error::NotAFloat)?;
    let sum = amount.added_to(old)?.digits();
    key.update_text(&sum)?;
    key.notify(LongDouble::EVENT);
    Ok(sum[..].into())
}
