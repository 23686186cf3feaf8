//! Redis's set: distinct byte strings, in Redis's three forms and so in Redis's order.
//!
//! A few integers are sorted, a few short strings stay in the order they came, and anything more
//! is a hash table. As in Redis, a set only ever moves down that list.

mod integers;
#[cfg(test)]
mod tests;

use either::Either::{Left, Right};
use rand::seq::IteratorRandom;
use rand::{Rng, RngExt};

use super::dict::Dict;
use super::equality::are_distinct;
use super::members::Members;
use super::packed::Packed;
use super::{Written, integer};
use crate::heap::Arc;
use integers::Integers;

// The defaults of Redis's `set-max-intset-entries` and `set-max-listpack-*`.
const MAX_INTEGERS: usize = 512;
const MAX_PACKED_LEN: usize = 128;
const MAX_PACKED_MEMBER: usize = 64;

#[derive(Clone, Debug)]
pub(crate) enum Set {
    Integers(Integers),
    Packed(Packed),
    Table(Arc<Dict>),
}

const _: () = assert!(size_of::<Set>() <= 24);

impl Default for Set {
    fn default() -> Self {
        Self::Integers(Integers::default())
    }
}

impl Set {
    /// The smallest form that holds `members`, which keeps their order if it is packed.
    pub(crate) fn from_distinct(members: &[&[u8]], seed: u64) -> Self {
        let is_short = |member: &&[u8]| member.len() <= MAX_PACKED_MEMBER;
        if members.len() <= MAX_INTEGERS && members.iter().all(|member| is_integer(member)) {
            let mut sorted = members.to_vec();
            Self::sort_leading_integers(&mut sorted);
            Self::Integers(Integers::from_sorted(sorted.into_iter()))
        } else if members.len() <= MAX_PACKED_LEN && members.iter().all(is_short) {
            Self::Packed(members.iter().copied().collect())
        } else {
            let mut table = Dict::with_capacity(members.len(), seed);
            for member in members {
                table.insert(member, &[]);
            }
            Self::Table(Arc::new(table))
        }
    }

    /// Gives `members` the order of a small set that got them one by one. Such a set is sorted
    /// until its first member that is no integer.
    pub(crate) fn sort_leading_integers(members: &mut [&[u8]]) {
        let integers = members.iter().take_while(|it| is_integer(it));
        if let count @ ..=MAX_INTEGERS = integers.take(MAX_INTEGERS + 1).count() {
            members[..count].sort_by_cached_key(|member| integer::parse(member));
        }
    }

    /// A set of these ascending integers, or what is wrong with them.
    pub(crate) fn of_integers<B: AsRef<[u8]>>(members: &[B]) -> Result<Self, &'static str> {
        let members = members.iter().map(B::as_ref);
        if members.len() > MAX_INTEGERS || !members.clone().all(is_integer) {
            Err("a set of integers is too large, or has another member")
        } else if !members
            .clone()
            .map(integer::parse)
            .is_sorted_by(|a, b| a < b)
        {
            Err("a set's integers are out of order")
        } else {
            Ok(Self::Integers(Integers::from_sorted(members)))
        }
    }

    /// A packed set of these members in this order, or what is wrong with them.
    pub(crate) fn packed<B: AsRef<[u8]>>(members: &[B]) -> Result<Self, &'static str> {
        let members = members.iter().map(B::as_ref);
        if members.len() > MAX_PACKED_LEN || members.clone().any(|it| it.len() > MAX_PACKED_MEMBER)
        {
            Err("a set is too large to be packed")
        } else if !are_distinct(members.clone()) {
            Err("a set has a member twice")
        } else {
            Ok(Self::Packed(members.collect()))
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Integers(integers) => integers.len(),
            Self::Packed(packed) => packed.len(),
            Self::Table(table) => table.len(),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Integers(integers) => integers.heap_bytes(),
            Self::Packed(packed) => packed.heap_bytes(),
            Self::Table(table) => Arc::<Dict>::BLOCK_SIZE + table.heap_bytes(),
        }
    }

    pub(crate) fn relocate(&mut self) {
        match self {
            Self::Integers(integers) => integers.relocate(),
            Self::Packed(packed) => packed.relocate(),
            Self::Table(table) => {
                if let Some(table) = table.relocate_block() {
                    table.relocate();
                }
            }
        }
    }

    pub(crate) fn encoding(&self) -> &'static str {
        match self {
            Self::Integers(_) => "intset",
            Self::Packed(_) => "listpack",
            Self::Table(_) => "hashtable",
        }
    }

    #[inline]
    pub(crate) fn contains(&self, member: &[u8]) -> bool {
        match self {
            Self::Integers(integers) => is_integer(member) && integers.search(member).is_ok(),
            Self::Packed(packed) => packed.find(member, 1).is_some(),
            Self::Table(table) => table.get(member).is_some(),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        match self {
            Self::Integers(integers) => Left(Left(integers.iter())),
            Self::Packed(packed) => Left(Right(packed.iter())),
            Self::Table(table) => Right(table.iter().map(|(member, _)| member)),
        }
    }

    /// Whether Redis would make this a table before adding `members`. It goes by their number,
    /// even if they prove to be repeats, and for a new set by the first of them.
    #[inline]
    pub(crate) fn is_too_small_for(&self, members: &[&[u8]]) -> bool {
        match self {
            _ if members.len() <= MAX_PACKED_LEN => false,
            Self::Integers(_) => {
                members.len() > MAX_INTEGERS || (self.is_empty() && !is_integer(members[0]))
            }
            Self::Packed(_) => true,
            Self::Table(_) => false,
        }
    }

    /// Adds a member and returns whether it is new.
    pub(crate) fn insert(&mut self, member: &[u8], seed: u64) -> bool {
        let packs_with = |len| len < MAX_PACKED_LEN && member.len() <= MAX_PACKED_MEMBER;
        match self {
            Self::Table(table) => {
                return table.make_mut().insert(member, &[]) == Written::Added;
            }
            Self::Integers(integers) if is_integer(member) => {
                let Err(index) = integers.search(member) else {
                    return false;
                };
                integers.insert(index, member);
                if integers.len() > MAX_INTEGERS {
                    self.unpack(seed);
                }
            }
            Self::Integers(integers) if packs_with(integers.len()) => {
                *self = Self::Packed(integers.iter().chain([member]).collect());
            }
            Self::Packed(packed) if packed.find(member, 1).is_some() => return false,
            Self::Packed(packed) if packs_with(packed.len()) => packed.push(&[member]),
            Self::Integers(_) | Self::Packed(_) => {
                self.unpack(seed);
                self.insert(member, seed);
            }
        }
        true
    }

    /// Removes a member and returns whether it was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Integers(_) if !is_integer(member) => return false,
            Self::Integers(integers) => match integers.search(member) {
                Ok(index) => integers.remove(index),
                Err(_) => return false,
            },
            Self::Packed(packed) => match packed.find(member, 1) {
                Some((position, _)) => packed.remove(position, 1),
                None => return false,
            },
            Self::Table(table) => return table.make_mut().remove(member),
        }
        true
    }

    pub(crate) fn unpack(&mut self, seed: u64) {
        if matches!(self, Self::Table(_)) {
            return;
        }
        let mut table = Dict::new(seed);
        for member in self.iter() {
            table.insert(member, &[]);
        }
        *self = Self::Table(Arc::new(table));
    }

    /// Gives up the room that was kept for growth.
    pub(crate) fn shrink_to_fit(&mut self) {
        if let Self::Table(table) = self {
            table.make_mut().shrink_to_fit();
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        assert_eq!(self.iter().count(), self.len());
        match self {
            Self::Integers(integers) => {
                assert!(integers.len() <= MAX_INTEGERS);
                let values = integers.iter().map(|text| integer::parse(text).unwrap());
                assert!(values.is_sorted_by(|a, b| a < b));
            }
            Self::Packed(packed) => {
                packed.validate();
                assert!(packed.len() <= MAX_PACKED_LEN);
            }
            Self::Table(table) => table.validate(),
        }
    }
}

impl Members for Set {
    type Element<'a> = &'a [u8];

    fn name<'a>(member: Self::Element<'a>) -> &'a [u8] {
        member
    }

    fn random(&self, rng: &mut impl Rng) -> Option<&[u8]> {
        match self {
            _ if self.is_empty() => None,
            Self::Integers(integers) => Some(integers.get(rng.random_range(0..integers.len()))),
            Self::Packed(packed) => packed.get(rng.random_range(0..packed.len())),
            Self::Table(table) => table.random(rng).map(|(member, _)| member),
        }
    }

    fn sample(&self, count: usize, rng: &mut impl Rng) -> Vec<&[u8]> {
        let Self::Table(table) = self else {
            return self.iter().sample(rng, count.min(self.len()));
        };
        let entries = table.sample(count, rng);
        entries.into_iter().map(|(member, _)| member).collect()
    }

    fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8])) -> u64 {
        let Self::Table(table) = self else {
            self.iter().for_each(visit);
            return 0;
        };
        table.scan(cursor, count, |member, _| visit(member))
    }
}

fn is_integer(member: &[u8]) -> bool {
    integer::parse(member).is_some()
}
