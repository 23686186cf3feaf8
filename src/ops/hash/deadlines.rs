//! Operations that set, clear or report the deadlines of a hash's fields.

use super::{HDEL, HSET, Pair, change_each, check_repeats, fields_of, open};
use crate::engine::{Bytes, Event, Key, Millis, Txn, View, Writer};
use crate::ops::expiry::{ExpireIf, NewDeadline, Ttl, When};
use crate::types::footprint;
use crate::types::hash::Hash;
use crate::{Error, Result};

/// Redis keeps a field's deadline in 46 bits, which last until the year 4199.
pub(crate) const LATEST_DEADLINE: Millis = (1 << 46) - 1;

const HPERSIST: Event = Event::hash("hpersist");

/// What must be true of the fields for any of them to be written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Always,
    AllAbsent,
    AllPresent,
}

impl Condition {
    fn holds(self, hash: &Hash, pairs: &[Pair]) -> bool {
        let exists = |[field, _]: &Pair| hash.get(field).is_some();
        match self {
            Self::Always => true,
            Self::AllAbsent => !pairs.iter().any(exists),
            Self::AllPresent => pairs.iter().all(exists),
        }
    }
}

/// What [`hexpire`](crate::data::HashExpiryMethods::hexpire) did to one field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ExpireOutcome {
    /// The field does not exist.
    Missing,
    /// The condition did not hold, so the field is as it was.
    Skipped,
    /// The field has the new deadline.
    Set,
    /// The deadline was not in the future, so the field is gone.
    Deleted,
}

/// Sets all the fields if `condition` holds, and returns whether it did.
pub(crate) fn hsetex(
    txn: &mut Txn,
    key: &Key,
    pairs: &[Pair],
    condition: Condition,
    deadline: NewDeadline,
) -> Result<bool> {
    let deadline = resolve(txn, deadline)?;
    let timing = timing_event(txn, deadline);
    let index_bytes = match deadline {
        NewDeadline::Set(_) => footprint::of_deadlines(pairs.iter().map(|&[field, _]| field)),
        _ => 0,
    };
    let incoming = pairs.as_flattened().iter().copied();
    let mut hash = txn.grow_indexed::<Hash>(key, incoming, index_bytes)?;
    hash.expire_if_due(fields_of(pairs));
    if !condition.holds(&hash, pairs) {
        return Ok(false);
    }
    hash.reserve(pairs.len());
    for [field, value] in pairs {
        match deadline {
            NewDeadline::Clear => _ = hash.insert(field, value),
            NewDeadline::Keep => hash.update(field, value),
            NewDeadline::Set(deadline) => {
                hash.update(field, value);
                hash.set_deadline(field, Some(deadline));
            }
        }
    }
    hash.notify_of(HSET, fields_of(pairs));
    if let NewDeadline::Set(_) = deadline {
        hash.notify_of(timing, fields_of(pairs));
    }
    Ok(true)
}

/// Returns the values of `fields`, and changes their deadlines.
pub(crate) fn hgetex(
    txn: &mut Txn,
    key: &Key,
    fields: &[&[u8]],
    deadline: NewDeadline,
) -> Result<Vec<Option<Bytes>>> {
    let deadline = resolve(txn, deadline)?;
    let event = timing_event(txn, deadline);
    let is_ahead = matches!(deadline, NewDeadline::Set(deadline) if deadline > txn.now());
    let mut hash = open(txn, key, fields)?;
    check_repeats(hash.as_deref(), fields)?;
    if is_ahead {
        admit_deadlines(&mut hash, fields)?;
    }
    if deadline != NewDeadline::Keep {
        super::restore_if_not_durable(&mut hash, fields);
    }
    Ok(change_each(hash, fields, event, None, |hash, field| {
        let value = hash.get(field).map(Bytes::from);
        let changed = match deadline {
            NewDeadline::Clear => hash.set_deadline(field, None),
            NewDeadline::Keep => false,
            NewDeadline::Set(deadline) => {
                hash.set_deadline(field, Some(deadline));
                true
            }
        };
        (value, changed)
    }))
}

/// Gives a deadline to each of `fields` for which `condition` holds.
pub(crate) fn hexpire(
    txn: &mut Txn,
    key: &Key,
    fields: &[&[u8]],
    when: When,
    condition: ExpireIf,
) -> Result<Vec<ExpireOutcome>> {
    let now = txn.now();
    let deadline = field_deadline(when, now)?;
    let event = timing_event(txn, NewDeadline::Set(deadline));
    let mut hash = open(txn, key, fields)?;
    if deadline > now && condition.holds(None, deadline) {
        admit_deadlines(&mut hash, fields)?;
    }
    Ok(change_each(
        hash,
        fields,
        event,
        ExpireOutcome::Missing,
        |hash, field| {
            if !condition.holds(hash.deadline(field), deadline) {
                return (ExpireOutcome::Skipped, false);
            }
            hash.set_deadline(field, Some(deadline));
            if deadline > now {
                (ExpireOutcome::Set, true)
            } else {
                (ExpireOutcome::Deleted, true)
            }
        },
    ))
}

/// Removes the deadlines of `fields`, and returns the milliseconds that each had left.
pub(crate) fn hpersist(txn: &mut Txn, key: &Key, fields: &[&[u8]]) -> Result<Vec<Ttl<Millis>>> {
    let now = txn.now();
    let hash = open(txn, key, fields)?;
    Ok(change_each(
        hash,
        fields,
        HPERSIST,
        Ttl::Missing,
        |hash, field| {
            let old = lifetime(hash, field);
            let left = old.map(|deadline| deadline.saturating_sub(now));
            (left, hash.set_deadline(field, None))
        },
    ))
}

pub(crate) fn hexpire_time(key: View, fields: &[&[u8]]) -> Result<Vec<Ttl<Millis>>> {
    let hash = key.get::<Hash>()?;
    let of = |field: &&[u8]| match hash {
        Some(hash) if !hash.is_due(field, key.found_at()) => lifetime(hash, field),
        _ => Ttl::Missing,
    };
    Ok(fields.iter().map(of).collect())
}

pub(crate) fn httl(key: View, fields: &[&[u8]]) -> Result<Vec<Ttl<Millis>>> {
    let mut time_until = key.time_until();
    let left = |time: Ttl<Millis>| time.map(&mut time_until);
    Ok(hexpire_time(key, fields)?.into_iter().map(left).collect())
}

/// The deadline that `when` means, if a field can have it.
pub(crate) fn field_deadline(when: When, now: Millis) -> Result<Millis> {
    within_limit(when.deadline(now)?)
}

fn resolve(txn: &mut Txn, deadline: NewDeadline) -> Result<NewDeadline<Millis>> {
    match deadline.resolve(txn)? {
        NewDeadline::Set(deadline) => within_limit(deadline).map(NewDeadline::Set),
        other => Ok(other),
    }
}

fn within_limit(deadline: Millis) -> Result<Millis> {
    (deadline <= LATEST_DEADLINE)
        .then_some(deadline)
        .ok_or(Error::InvalidExpiry)
}

/// A first deadline can cost a large hash more than its field does. A packed one pays a few bytes,
/// which go unadmitted like those of a key's deadline.
fn admit_deadlines(hash: &mut Option<Writer<Hash>>, fields: &[&[u8]]) -> Result<()> {
    let Some(hash) = hash
        .as_mut()
        .filter(|hash| matches!(***hash, Hash::Table(_)))
    else {
        return Ok(());
    };
    let is_persistent = |field: &&[u8]| lifetime(hash, field) == Ttl::Persistent;
    let bytes = footprint::of_deadlines(fields.iter().copied().filter(is_persistent));
    hash.admit_index(bytes)
}

fn lifetime(hash: &Hash, field: &[u8]) -> Ttl<Millis> {
    match hash.deadline(field) {
        Some(deadline) => Ttl::Expires(deadline),
        None if hash.get(field).is_some() => Ttl::Persistent,
        None => Ttl::Missing,
    }
}

/// What giving a field this deadline is called.
fn timing_event(txn: &mut Txn, deadline: NewDeadline<Millis>) -> Event {
    match deadline {
        NewDeadline::Set(deadline) if deadline > txn.now() => Event::hash("hexpire"),
        NewDeadline::Set(_) => HDEL,
        NewDeadline::Clear | NewDeadline::Keep => HPERSIST,
    }
}
