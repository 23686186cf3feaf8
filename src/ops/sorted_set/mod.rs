//! Operations on sorted sets. They refuse NaN, so no stored score is one.

pub(crate) mod algebra;
pub(crate) mod range;

use super::members::{self, Picks};
use crate::engine::{Bytes, Change, Event, Key, SortedSetChange, Txn, View, Writer};
use crate::types::Written;
use crate::types::footprint;
use crate::types::sorted_set::{Scored, SortedSet};
use crate::{Error, Result};

pub(super) const ZADD: Event = Event::sorted_set("zadd");

/// Which members of a sorted set a write applies to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum AddIf {
    /// All of them.
    #[default]
    Always,
    /// New members (`NX`).
    Absent,
    /// Members that are there (`XX`).
    Present,
    /// New members, and those whose score would rise (`GT`).
    AbsentOrGreater,
    /// New members, and those whose score would fall (`LT`).
    AbsentOrLess,
    /// Members whose score would rise (`XX GT`).
    Greater,
    /// Members whose score would fall (`XX LT`).
    Less,
}

impl AddIf {
    fn may_add(self) -> bool {
        !matches!(self, Self::Present | Self::Greater | Self::Less)
    }

    fn allows(self, old: Option<f64>, new: f64) -> bool {
        let Some(old) = old else {
            return self.may_add();
        };
        match self {
            Self::Always | Self::Present => true,
            Self::Absent => false,
            Self::AbsentOrGreater | Self::Greater => new > old,
            Self::AbsentOrLess | Self::Less => new < old,
        }
    }
}

/// What a write to a sorted set did. Redis's `CH` is the sum of both counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct AddOutcome {
    /// How many members were new.
    pub added: usize,
    /// How many members got another score.
    pub updated: usize,
}

/// An end of a sorted set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Extreme {
    /// The lowest scores.
    Min,
    /// The highest scores.
    Max,
}

impl Extreme {
    fn pop_event(self) -> Event {
        Event::sorted_set(match self {
            Self::Min => "zpopmin",
            Self::Max => "zpopmax",
        })
    }
}

/// Members with their scores, which outlive the lock.
pub(crate) type Members = Vec<(Bytes, f64)>;

/// Gives `members` their scores where `condition` allows.
#[inline]
pub(crate) fn zadd(
    txn: &mut Txn,
    key: &Key,
    members: &[Scored],
    condition: AddIf,
) -> Result<AddOutcome> {
    for &(_, score) in members {
        number(score)?;
    }
    let mut outcome = AddOutcome::default();
    let Some(mut set) = open(txn, key, members, condition)? else {
        return Ok(outcome);
    };
    set.reserve(members.len());
    for &(member, score) in members {
        // The first test saves a plain write its lookup.
        if condition == AddIf::Always || condition.allows(set.score(member), score) {
            match set.insert(member, score) {
                Written::Added => outcome.added += 1,
                Written::Replaced => outcome.updated += 1,
                Written::Unchanged => {}
            }
        }
    }
    set.notify_if_any(ZADD, outcome.added + outcome.updated);
    Ok(outcome)
}

/// Adds `amount` to a member's score and returns the sum, if `condition` allows.
pub(crate) fn zincrby(
    txn: &mut Txn,
    key: &Key,
    member: &[u8],
    amount: f64,
    condition: AddIf,
) -> Result<Option<f64>> {
    let Some(mut set) = open(txn, key, &[(member, number(amount)?)], condition)? else {
        return Ok(None);
    };
    let old = set.score(member);
    let sum = old.map_or(amount, |old| old + amount);
    if sum.is_nan() && condition != AddIf::Absent {
        return Err(Error::UndefinedScore);
    }
    Ok(condition.allows(old, sum).then(|| {
        if set.insert(member, sum) != Written::Unchanged {
            set.notify(Event::sorted_set("zincr"));
        }
        sum
    }))
}

/// Removes `members` and returns how many were there.
pub(crate) fn zrem(txn: &mut Txn, key: &Key, members: &[&[u8]]) -> Result<usize> {
    let Some(mut set) = txn.write::<SortedSet>(key)? else {
        return Ok(0);
    };
    let removed = members.iter().filter(|member| set.remove(member)).count();
    Ok(set.notify_if_any(Event::sorted_set("zrem"), removed))
}

/// Removes up to `count` members from one end, and returns them outermost first.
pub(crate) fn zpop(txn: &mut Txn, key: &Key, end: Extreme, count: usize) -> Result<Members> {
    let Some(mut set) = txn.write::<SortedSet>(key)? else {
        return Ok(Vec::new());
    };
    let from_top = end == Extreme::Max;
    let ranks = range::window(0..set.len(), from_top, 0, count);
    let popped = range::walk(&set, ranks.clone(), from_top)
        .map(owned)
        .collect();
    hand_out(&mut set, ranks, end);
    Ok(popped)
}

/// Removes members that the caller gets.
#[inline]
fn hand_out(set: &mut Writer<SortedSet>, ranks: std::ops::Range<usize>, end: Extreme) {
    set.undo_if_not_durable(ranks.len() >= set.len(), |set| {
        let members = range::walk(set, ranks.clone(), false).map(owned);
        let put_back = members.map(|(member, score)| SortedSetChange::Insert(member, score));
        put_back.map(Change::SortedSet).collect()
    });
    let removed = set.remove_ranks(ranks);
    set.notify_if_any(end.pop_event(), removed);
}

/// Removes the member at one end, and returns it.
pub(crate) fn zpop_one(txn: &mut Txn, key: &Key, end: Extreme) -> Result<Option<(Bytes, f64)>> {
    let Some(mut set) = txn.write::<SortedSet>(key)? else {
        return Ok(None);
    };
    let rank = if end == Extreme::Max {
        set.len() - 1
    } else {
        0
    };
    let popped = set.get(rank).map(owned);
    hand_out(&mut set, rank..rank + 1, end);
    Ok(popped)
}

/// Pops from the first of `keys` that exists, and returns its name too.
pub(crate) fn zmpop(
    txn: &mut Txn,
    keys: &[Key],
    end: Extreme,
    count: usize,
) -> Result<Option<(Bytes, Members)>> {
    super::at_least_one(count)?;
    for key in keys {
        let popped = zpop(txn, key, end, count)?;
        if !popped.is_empty() {
            return Ok(Some((key.name.into(), popped)));
        }
    }
    Ok(None)
}

pub(crate) fn zcard(key: View) -> Result<usize> {
    Ok(key.get::<SortedSet>()?.map_or(0, SortedSet::len))
}

#[inline]
pub(crate) fn zscore(key: View, member: &[u8]) -> Result<Option<f64>> {
    Ok(key.get::<SortedSet>()?.and_then(|set| set.score(member)))
}

pub(crate) fn zmscore(key: View, members: &[&[u8]]) -> Result<Vec<Option<f64>>> {
    let set = key.get::<SortedSet>()?;
    Ok(members.iter().map(|member| set?.score(member)).collect())
}

/// How many members lie between this one and an end, and its score.
#[inline]
pub(crate) fn zrank(key: View, member: &[u8], from: Extreme) -> Result<Option<(usize, f64)>> {
    Ok(key.get::<SortedSet>()?.and_then(|set| {
        let (rank, score) = set.rank(member)?;
        Some(match from {
            Extreme::Min => (rank, score),
            Extreme::Max => (set.len() - 1 - rank, score),
        })
    }))
}

pub(crate) fn zrandmember(key: View, picks: Picks) -> Result<Members> {
    let picked = members::random_many::<SortedSet>(key, picks, |(member, _)| member.len())?;
    Ok(picked.into_iter().map(owned).collect())
}

pub(crate) fn owned((member, score): Scored) -> (Bytes, f64) {
    (member.into(), score)
}

/// Replaces `destination` with a sorted set of `members`, and returns its size.
pub(super) fn store(
    txn: &mut Txn,
    destination: &Key,
    members: Vec<Scored>,
    event: Event,
) -> Result<usize> {
    let set = SortedSet::from_distinct(members, txn.engine().collection_seed());
    let len = set.len();
    txn.open(destination)?.set_collection(set, event)?;
    Ok(len)
}

/// A write that can add no member needs no room, and creates no key.
#[inline(always)]
fn open<'g, 'e>(
    txn: &'g mut Txn<'_, 'e>,
    key: &Key<'g>,
    members: &[Scored],
    condition: AddIf,
) -> Result<Option<Writer<'g, 'e, SortedSet>>> {
    if condition.may_add() {
        let names = || members.iter().map(|&(member, _)| member);
        txn.grow_indexed(key, names(), footprint::of_order(names()))
            .map(Some)
    } else {
        txn.write(key)
    }
}

#[inline]
fn number(value: f64) -> Result<f64> {
    if value.is_nan() {
        Err(Error::NotAFloat)
    } else {
        Ok(value)
    }
}
