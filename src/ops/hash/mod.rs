//! Operations on hashes.
//!
//! A lookup removes only so many of the fields that are due. Reads pass over the rest, and writes
//! first expire the fields that they name.

mod deadlines;

use smallvec::SmallVec;

pub use deadlines::ExpireOutcome;
pub(crate) use deadlines::{
    Condition, LATEST_DEADLINE, field_deadline, hexpire, hexpire_time, hgetex, hpersist, hsetex,
    httl,
};

use std::collections::BTreeSet;

use super::members::{self, Picks};
use super::number::Number;
use super::repeats::ReadBudget;
use crate::Result;
use crate::engine::{Bytes, Change, Event, HashChange, Key, Txn, View, Writer};
use crate::types::hash::Hash;
use crate::types::long_double::LongDouble;
use crate::types::members::Members;

const HSET: Event = Event::hash("hset");
const HDEL: Event = Event::hash("hdel");

/// A field and its value.
pub(crate) type Pair<'a> = [&'a [u8]; 2];

type Fields<'a> = SmallVec<[&'a [u8]; 8]>;

/// Sets the fields, clearing their deadlines, and returns how many were new.
#[inline]
pub(crate) fn hset(txn: &mut Txn, key: &Key, pairs: &[Pair]) -> Result<usize> {
    let mut hash = txn.grow::<Hash>(key, pairs.as_flattened().iter().copied())?;
    hash.expire_if_due(fields_of(pairs));
    hash.reserve(pairs.len());
    let added = pairs
        .iter()
        .filter(|[field, value]| hash.insert(field, value));
    let added = added.count();
    hash.notify_of(HSET, fields_of(pairs));
    Ok(added)
}

#[inline]
pub(crate) fn hincrby(txn: &mut Txn, key: &Key, field: &[u8], amount: i64) -> Result<i64> {
    const LONGEST_SUM: &[u8] = b"-9223372036854775808";
    let mut hash = txn.grow::<Hash>(key, [field, LONGEST_SUM])?;
    hash.expire_if_due([field]);
    let sum = amount.added_to(hash.get(field))?;
    hash.update(field, itoa::Buffer::new().format(sum).as_bytes());
    hash.notify_of(Event::hash("hincrby"), [field]);
    Ok(sum)
}

/// Adds `amount`, and returns the sum as it is stored.
pub(crate) fn hincrbyfloat(
    txn: &mut Txn,
    key: &Key,
    field: &[u8],
    amount: LongDouble,
) -> Result<Bytes> {
    let sum = amount
        .added_to(hget(txn.open(key)?.view(), field)?)?
        .print();
    let mut hash = txn.grow::<Hash>(key, [field, &sum])?;
    hash.expire_if_due([field]);
    hash.update(field, &sum);
    hash.notify_of(Event::hash("hincrbyfloat"), [field]);
    Ok(sum)
}

/// Removes `fields` and returns how many were there.
#[inline]
pub(crate) fn hdel(txn: &mut Txn, key: &Key, fields: &[&[u8]]) -> Result<usize> {
    let Some(mut hash) = open(txn, key, fields)? else {
        return Ok(0);
    };
    let removed: Fields = fields
        .iter()
        .copied()
        .filter(|field| hash.remove(field))
        .collect();
    hash.notify_of(HDEL, removed.iter().copied());
    Ok(removed.len())
}

pub(crate) fn hgetdel(txn: &mut Txn, key: &Key, fields: &[&[u8]]) -> Result<Vec<Option<Bytes>>> {
    let mut hash = open(txn, key, fields)?;
    restore_if_not_durable(&mut hash, fields);
    Ok(change_each(hash, fields, HDEL, None, |hash, field| {
        let value = hash.get(field).map(Bytes::from);
        (value, hash.remove(field))
    }))
}

/// Comes before a change to `fields` whose values the caller gets.
fn restore_if_not_durable(hash: &mut Option<Writer<Hash>>, fields: &[&[u8]]) {
    let Some(hash) = hash else { return };
    hash.undo_if_not_durable(fields.len() >= hash.len(), |hash| {
        let put_back = |field: &[u8]| {
            let value = HashChange::Insert(field.into(), hash.get(field)?.into());
            Some([
                HashChange::Deadline(field.into(), hash.deadline(field)),
                value,
            ])
        };
        let changes = BTreeSet::from_iter(fields)
            .into_iter()
            .filter_map(|it| put_back(it));
        changes.flatten().map(Change::Hash).collect()
    });
}

#[inline]
pub(crate) fn hget<'a>(key: View<'a>, field: &[u8]) -> Result<Option<&'a [u8]>> {
    let hash = key.get::<Hash>()?;
    Ok(hash.and_then(|hash| hash.get_at(field, key.found_at())))
}

pub(crate) fn hmget(key: View, fields: &[&[u8]]) -> Result<Vec<Option<Bytes>>> {
    let hash = key.get::<Hash>()?;
    check_repeats(hash, fields)?;
    let value = |field: &&[u8]| hash?.get_at(field, key.found_at()).map(Bytes::from);
    Ok(fields.iter().map(value).collect())
}

pub(crate) fn hgetall<'a, T>(
    key: View<'a>,
    convert: impl FnMut((&'a [u8], &'a [u8])) -> T,
) -> Result<Vec<T>> {
    let Some(hash) = key.get::<Hash>()? else {
        return Ok(Vec::new());
    };
    let (now, due) = (key.found_at(), hash.count_due(key.found_at()));
    let alive = (hash.iter()).filter(|(field, _)| due == 0 || !hash.is_due(field, now));
    Ok(super::collect_sized(hash.len() - due, alive.map(convert)))
}

pub(crate) fn hlen(key: View) -> Result<usize> {
    let alive = |hash: &Hash| hash.len() - hash.count_due(key.found_at());
    Ok(key.get::<Hash>()?.map_or(0, alive))
}

pub(crate) fn hstrlen(key: View, field: &[u8]) -> Result<usize> {
    Ok(hget(key, field)?.map_or(0, <[u8]>::len))
}

pub(crate) fn hrandfield<'a>(key: View<'a>) -> Result<Option<&'a [u8]>> {
    Ok(members::random::<Hash>(key)?.map(|(field, _)| field))
}

pub(crate) fn hrandfields<'a>(
    key: View<'a>,
    picks: Picks,
) -> Result<impl Iterator<Item = &'a [u8]>> {
    let picked = members::random_many::<Hash>(key, picks, |(field, _)| field.len())?;
    Ok(picked.into_iter().map(|(field, _)| field))
}

pub(crate) fn hrandpairs<'a>(key: View<'a>, picks: Picks) -> Result<Vec<(&'a [u8], &'a [u8])>> {
    members::random_many::<Hash>(key, picks, |(field, value)| field.len() + value.len())
}

/// The hash, for changes to `fields` that need no admission.
#[inline(always)]
fn open<'g, 'e>(
    txn: &'g mut Txn<'_, 'e>,
    key: &Key<'g>,
    fields: &[&[u8]],
) -> Result<Option<Writer<'g, 'e, Hash>>> {
    let mut hash = txn.write::<Hash>(key)?;
    (hash.iter_mut()).for_each(|it| it.expire_if_due(fields.iter().copied()));
    Ok(hash)
}

fn check_repeats(hash: Option<&Hash>, fields: &[&[u8]]) -> Result<()> {
    let Some(hash) = hash else { return Ok(()) };
    let mut budget = ReadBudget::beyond(hash.heap_bytes());
    if budget.covers(hash.heap_bytes().saturating_mul(fields.len())) {
        return Ok(());
    }
    let mut values = fields.iter().filter_map(|field| hash.get(field));
    values.try_for_each(|value| budget.spend(value.len()))
}

fn fields_of<'a>(pairs: &[Pair<'a>]) -> impl ExactSizeIterator<Item = &'a [u8]> {
    pairs.iter().map(|[field, _]| *field)
}

/// Runs `change` on each of `fields` in turn. One that does not exist by then gives `missing`.
/// With its outcome, `change` says whether `event` happened to the field.
fn change_each<T: Clone>(
    hash: Option<Writer<Hash>>,
    fields: &[&[u8]],
    event: Event,
    missing: T,
    mut change: impl FnMut(&mut Writer<Hash>, &[u8]) -> (T, bool),
) -> Vec<T> {
    let Some(mut hash) = hash else {
        return vec![missing; fields.len()];
    };
    let mut changed = Fields::new();
    let outcomes = fields.iter().map(|&field| {
        let (outcome, happened) = match hash.get(field) {
            Some(_) => change(&mut hash, field),
            None => (missing.clone(), false),
        };
        changed.extend(happened.then_some(field));
        outcome
    });
    let outcomes = outcomes.collect();
    hash.notify_of(event, changed.iter().copied());
    outcomes
}
