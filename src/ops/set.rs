//! Operations on sets.
//!
//! The order of a small set shows, and depends on how the set was built. So unions, intersections
//! and differences are built in the steps that Redis takes.

use std::collections::BTreeSet;
use std::ptr;

use crate::Result;
use crate::engine::{Bytes, Change, Event, Key, SetChange, Shared, Txn, View, Writer};
use crate::types::footprint;
use crate::types::members::Members;
use crate::types::set::Set;

const SPOP: Event = Event::set("spop");

/// A larger set has no order.
const MAX_ORDERED_LEN: usize = 512;

/// Adds `members` and returns how many were new.
#[inline]
pub(crate) fn sadd(txn: &mut Txn, key: &Key, members: &[&[u8]]) -> Result<usize> {
    let index_bytes = footprint::of_table(members.len());
    let mut set = txn.grow_indexed::<Set>(key, members.iter().copied(), index_bytes)?;
    set.reserve(members);
    let added = members.iter().filter(|member| set.insert(member)).count();
    Ok(set.notify_if_any(Event::set("sadd"), added))
}

/// Removes `members` and returns how many were there.
#[inline]
pub(crate) fn srem(txn: &mut Txn, key: &Key, members: &[&[u8]]) -> Result<usize> {
    let Some(mut set) = txn.write::<Set>(key)? else {
        return Ok(0);
    };
    let removed = members.iter().filter(|member| set.remove(member)).count();
    Ok(set.notify_if_any(Event::set("srem"), removed))
}

pub(crate) fn scard(key: View) -> Result<usize> {
    Ok(key.get::<Set>()?.map_or(0, Set::len))
}

#[inline]
pub(crate) fn sismember(key: View, member: &[u8]) -> Result<bool> {
    Ok(key.get::<Set>()?.is_some_and(|set| set.contains(member)))
}

pub(crate) fn smismember(key: View, members: &[&[u8]]) -> Result<Vec<bool>> {
    let set = key.get::<Set>()?;
    let has = |member: &&[u8]| set.is_some_and(|set| set.contains(member));
    Ok(members.iter().map(has).collect())
}

pub(crate) fn smembers(key: View<'_>) -> Result<impl Iterator<Item = &[u8]>> {
    Ok(key.get::<Set>()?.into_iter().flat_map(Set::iter))
}

/// Removes a random member and returns it.
pub(crate) fn spop(txn: &mut Txn, key: &Key) -> Result<Option<Bytes>> {
    let mut rng = txn.rng();
    let Some(mut set) = txn.write::<Set>(key)? else {
        return Ok(None);
    };
    let member = set.random(&mut rng).map(Bytes::from);
    Ok(member.inspect(|member| {
        hand_out(&mut set, std::slice::from_ref(member));
    }))
}

/// Removes up to `count` random members and returns them.
pub(crate) fn spop_many(txn: &mut Txn, key: &Key, count: usize) -> Result<Vec<Bytes>> {
    let mut rng = txn.rng();
    let Some(mut set) = txn.write::<Set>(key)? else {
        return Ok(Vec::new());
    };
    let members: Vec<_> = set
        .sample(count, &mut rng)
        .into_iter()
        .map(Bytes::from)
        .collect();
    hand_out(&mut set, &members);
    Ok(members)
}

/// Removes members that the caller gets.
#[inline]
fn hand_out(set: &mut Writer<Set>, members: &[Bytes]) {
    set.undo_if_not_durable(members.len() >= set.len(), |_| {
        let put_back = members.iter().cloned().map(SetChange::Insert);
        put_back.map(Change::Set).collect()
    });
    for member in members {
        set.remove(member);
    }
    set.notify_if_any(SPOP, members.len());
}

/// Moves `member` from one set to another, and returns whether the first had it.
pub(crate) fn smove(txn: &mut Txn, source: &Key, destination: &Key, member: &[u8]) -> Result<bool> {
    let Some(found) = txn.write::<Set>(source)?.map(|set| set.contains(member)) else {
        return Ok(false);
    };
    let arrived = sismember(txn.open(destination)?.view(), member)?;
    if found && source != destination {
        let remove = |txn: &mut Txn| srem(txn, source, &[member]).map(drop);
        if arrived {
            remove(txn)?;
        } else {
            // Only the addition can be refused, so it goes first. Redis tells of it last.
            txn.with_events_swapped(|txn| sadd(txn, destination, &[member]).map(drop), remove)?;
        }
    }
    Ok(found)
}

/// A way to make one set of several. A missing key stands for an empty set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Combination {
    Union,
    Intersection,
    /// The members of the first that none of the others has.
    Difference,
}

pub(crate) fn combine(txn: &mut Txn, how: Combination, keys: &[Key]) -> Result<Vec<Bytes>> {
    let sets = share_all(txn, keys)?;
    Ok(match how {
        Combination::Intersection => intersection(&sets).map(Bytes::from).collect(),
        _ => build(how, &sets, txn.engine().collection_seed())
            .iter()
            .map(Bytes::from)
            .collect(),
    })
}

/// Replaces whatever `destination` holds with the combination, and returns its size.
pub(crate) fn store(
    txn: &mut Txn,
    destination: &Key,
    how: Combination,
    keys: &[Key],
) -> Result<usize> {
    let set = build(how, &share_all(txn, keys)?, txn.engine().collection_seed());
    let len = set.len();
    let event = Event::set(match how {
        Combination::Union => "sunionstore",
        Combination::Intersection => "sinterstore",
        Combination::Difference => "sdiffstore",
    });
    txn.open(destination)?.set_collection(set, event)?;
    Ok(len)
}

/// The size of the intersection, counted no further than `limit`.
pub(crate) fn sintercard(txn: &mut Txn, keys: &[Key], limit: usize) -> Result<usize> {
    Ok(intersection(&share_all(txn, keys)?).take(limit).count())
}

type Operand = Option<Shared<Set>>;

fn share_all(txn: &mut Txn, keys: &[Key]) -> Result<Vec<Operand>> {
    keys.iter().map(|key| txn.share(key)).collect()
}

/// The sets that exist, each once, so that naming one again costs nothing.
fn distinct(sets: &[Operand]) -> Vec<&Set> {
    let mut seen = BTreeSet::new();
    let present = sets.iter().filter_map(Option::as_deref);
    present
        .filter(|&set| seen.insert(ptr::from_ref(set)))
        .collect()
}

fn build(how: Combination, sets: &[Operand], seed: u64) -> Set {
    match how {
        Combination::Union => {
            Set::from_members(distinct(sets).into_iter().flat_map(Set::iter), seed)
        }
        Combination::Intersection => Set::in_order(&intersection(sets).collect::<Vec<_>>(), seed),
        Combination::Difference => difference(sets, seed),
    }
}

/// In the order of the smallest set.
fn intersection(sets: &[Operand]) -> impl Iterator<Item = &[u8]> {
    let mut others = distinct(sets);
    others.sort_by_key(|set| set.len());
    let all_exist = !sets.is_empty() && sets.iter().all(Option::is_some);
    let smallest = all_exist.then(|| others.remove(0));
    let candidates = smallest.into_iter().flat_map(Set::iter);
    candidates.filter(move |member| others.iter().all(|set| set.contains(member)))
}

/// Looks up each member of the first in the others, or removes theirs from a copy if that is less work.
fn difference(sets: &[Operand], seed: u64) -> Set {
    let [Some(first), rest @ ..] = sets else {
        return Set::default();
    };
    let others = distinct(rest);
    // Redis counts repeats, and its choice shows in a small result. They must not hide many lookups.
    let with_repeats: Vec<&Set> = rest.iter().filter_map(Option::as_deref).collect();
    let is_small = first.len() <= MAX_ORDERED_LEN;
    if is_cheaper_by_lookup(first, &with_repeats)
        && (is_small || is_cheaper_by_lookup(first, &others))
    {
        let is_alone = |member: &&[u8]| !others.iter().any(|set| set.contains(member));
        return Set::from_members(first.iter().filter(is_alone), seed);
    }
    let mut remainder = Set::from_members(first.iter(), seed);
    for member in others.into_iter().flat_map(Set::iter) {
        remainder.remove(member);
    }
    remainder
}

fn is_cheaper_by_lookup(first: &Set, others: &[&Set]) -> bool {
    let lens = others.iter().map(|set| set.len());
    first.len().saturating_mul(others.len() + 1) / 2
        <= lens.fold(first.len(), usize::saturating_add)
}
