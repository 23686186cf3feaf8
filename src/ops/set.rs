//! Operations on sets.
//!
//! The order of a small set shows, and depends on how the set was built. So unions, intersections
//! and differences are built in the steps that Redis takes.

use std::collections::BTreeSet;
use std::ptr;

use either::Either::{self, Left, Right};
use hashbrown::HashSet;
use smallvec::SmallVec;

use super::collect_sized;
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

pub(crate) fn smembers<'a, T>(key: View<'a>, convert: impl FnMut(&'a [u8]) -> T) -> Result<Vec<T>> {
    let all = |set: &'a Set| collect_sized(set.len(), set.iter().map(convert));
    Ok(key.get::<Set>()?.map_or_else(Vec::new, all))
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

pub(crate) fn combine<T>(
    txn: &mut Txn,
    how: Combination,
    keys: &[Key],
    convert: impl FnMut(&[u8]) -> T,
) -> Result<Vec<T>> {
    let sets = share_all(txn, keys)?;
    Ok(match evaluate(how, &sets, txn.engine().collection_seed()) {
        Left(members) => members.into_iter().map(convert).collect(),
        Right(set) => collect_sized(set.len(), set.iter().map(convert)),
    })
}

/// Replaces whatever `destination` holds with the combination, and returns its size.
pub(crate) fn store(
    txn: &mut Txn,
    destination: &Key,
    how: Combination,
    keys: &[Key],
) -> Result<usize> {
    let seed = txn.engine().collection_seed();
    let set = evaluate(how, &share_all(txn, keys)?, seed)
        .right_or_else(|members| Set::from_distinct(&members, seed));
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
    let sets = share_all(txn, keys)?;
    Ok(intersection(&sets).take(limit).count())
}

type Operand = Option<Shared<Set>>;

fn share_all(txn: &mut Txn, keys: &[Key]) -> Result<SmallVec<[Operand; 4]>> {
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

/// The members of the result in their order, or the result itself where that had to be built.
fn evaluate(how: Combination, sets: &[Operand], seed: u64) -> Either<Vec<&[u8]>, Set> {
    match how {
        Combination::Union => Left(union(&distinct(sets), seed)),
        Combination::Intersection => {
            let lens = sets.iter().map(|set| set.as_deref().map_or(0, Set::len));
            Left(collect_sized(lens.min().unwrap_or(0), intersection(sets)))
        }
        Combination::Difference => difference(sets, seed),
    }
}

fn union<'a>(sets: &[&'a Set], seed: u64) -> Vec<&'a [u8]> {
    // Room for two, since any number of sets may have the same members.
    let lens = sets.iter().map(|set| set.len());
    let room = usize::min(lens.clone().sum(), 2 * lens.max().unwrap_or(0));
    let hasher = ahash::RandomState::with_seeds(seed, seed, seed, seed);
    let mut seen = HashSet::with_capacity_and_hasher(room, hasher);
    let members = sets.iter().flat_map(|&set| set.iter());
    as_inserted(room, members.filter(|&member| seen.insert(member)))
}

/// Distinct members, in the order of a set that got them one by one.
fn as_inserted<'a>(room: usize, members: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    let mut members = collect_sized(room, members);
    Set::sort_leading_integers(&mut members);
    members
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
fn difference(sets: &[Operand], seed: u64) -> Either<Vec<&[u8]>, Set> {
    let [Some(first), rest @ ..] = sets else {
        return Left(Vec::new());
    };
    let others = distinct(rest);
    // Redis counts repeats, and its choice shows in a small result. They must not hide many lookups.
    let with_repeats: Vec<&Set> = rest.iter().filter_map(Option::as_deref).collect();
    let is_small = first.len() <= MAX_ORDERED_LEN;
    if is_cheaper_by_lookup(first, &with_repeats)
        && (is_small || is_cheaper_by_lookup(first, &others))
    {
        let is_alone = |member: &&[u8]| !others.iter().any(|set| set.contains(member));
        return Left(as_inserted(first.len(), first.iter().filter(is_alone)));
    }
    let mut remainder = Set::from_distinct(&as_inserted(first.len(), first.iter()), seed);
    for member in others.into_iter().flat_map(Set::iter) {
        remainder.remove(member);
    }
    Right(remainder)
}

fn is_cheaper_by_lookup(first: &Set, others: &[&Set]) -> bool {
    let lens = others.iter().map(|set| set.len());
    first.len().saturating_mul(others.len() + 1) / 2
        <= lens.fold(first.len(), usize::saturating_add)
}
