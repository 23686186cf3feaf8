//! The sorted set: distinct members, ordered by score and then by their bytes.
//!
//! Every kind of range is first turned into a range of ranks, which is then counted, read or
//! removed. No score is NaN. The two zeros are one score, and as in Redis only a large set
//! remembers which of them it was given.

mod large;
mod load;
mod small;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::{Bound, Range};

use either::Either::{Left, Right};
use rand::{Rng, RngExt};

use super::Written;
use super::equality::are_distinct;
use super::members::Members;
use crate::heap::Arc;
use large::{Large, Ranking};
pub(crate) use load::Loader;
use small::Small;

/// Redis's `zset-max-listpack-entries`.
const MAX_PACKED_LEN: usize = 128;
/// Redis's `zset-max-listpack-value`.
const MAX_PACKED_MEMBER: usize = 64;

/// A member and its score.
pub(crate) type Scored<'a> = (&'a [u8], f64);

/// One end of a range of members. Either end may be either extreme.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LexBound<'a> {
    /// Before every member: Redis's `-`.
    Lowest,
    /// After every member: Redis's `+`.
    Highest,
    Included(&'a [u8]),
    Excluded(&'a [u8]),
}

#[derive(Clone, Default)]
pub(crate) struct SortedSet(Form);

const _: () = assert!(size_of::<SortedSet>() <= 24);

/// As in Redis, a set that has become large stays large.
#[derive(Clone)]
enum Form {
    Small(Small),
    Large(Arc<Large>),
}

impl Default for Form {
    fn default() -> Self {
        Self::Small(Small::default())
    }
}

impl SortedSet {
    /// Builds a set from members in any order. A repeated member keeps its last score.
    pub(crate) fn from_members(members: Vec<Scored<'_>>, seed: u64) -> Self {
        if !can_be_packed(&members) || are_distinct(members.iter().map(|&(member, _)| member)) {
            return Self::from_distinct(members, seed);
        }
        let mut small = Small::default();
        for (member, score) in members {
            small.insert(member, score);
        }
        Self(Form::Small(small))
    }

    /// [`from_members`](Self::from_members), where none is repeated unless the set is large.
    pub(crate) fn from_distinct(mut members: Vec<Scored<'_>>, seed: u64) -> Self {
        if !can_be_packed(&members) {
            return Self(Form::Large(Arc::new(Large::new(members, seed))));
        }
        members.sort_unstable_by(|a, b| match a.1 == b.1 {
            true => a.0.cmp(b.0),
            false => a.1.total_cmp(&b.1),
        });
        Self(Form::Small(Small::from_sorted(members.into_iter())))
    }

    /// Drops the sign of each zero that a set would take while still small, if it were given
    /// `members` one by one. With `is_announced` it knows their number beforehand.
    pub(crate) fn unsign_early_zeros(members: &mut [Scored<'_>], is_announced: bool) {
        if is_announced && members.len() > MAX_PACKED_LEN {
            return;
        }
        let early = members.iter_mut().take(MAX_PACKED_LEN);
        for (_, score) in early.take_while(|(member, _)| member.len() <= MAX_PACKED_MEMBER) {
            *score += 0.0;
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Form::Small(small) => small.len(),
            Form::Large(large) => large.len(),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Small(small) => small.heap_bytes(),
            Form::Large(large) => Arc::<Large>::BLOCK_SIZE + large.heap_bytes(),
        }
    }

    pub(crate) fn relocate(&mut self) {
        match &mut self.0 {
            Form::Small(small) => small.relocate(),
            Form::Large(large) => {
                if let Some(large) = large.relocate_block() {
                    large.relocate();
                }
            }
        }
    }

    /// The half of a large set that is enough to list it, if one half is.
    pub(crate) fn ranking(&self) -> Option<Ranking> {
        match &self.0 {
            Form::Small(_) => None,
            Form::Large(large) => large.ranking(),
        }
    }

    /// Redis's name for the current form.
    pub(crate) fn encoding(&self) -> &'static str {
        match self.0 {
            Form::Small(_) => "listpack",
            Form::Large(_) => "skiplist",
        }
    }

    #[inline]
    pub(crate) fn score(&self, member: &[u8]) -> Option<f64> {
        match &self.0 {
            Form::Small(small) => small.score(member),
            Form::Large(large) => large.score(member),
        }
    }

    /// The member's rank, counted from the lowest, and its score.
    pub(crate) fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match &self.0 {
            Form::Small(small) => small.rank(member),
            Form::Large(large) => large.rank(member),
        }
    }

    /// The member with this rank.
    pub(crate) fn get(&self, rank: usize) -> Option<Scored<'_>> {
        self.range(rank..rank.saturating_add(1)).next()
    }

    /// The members with these ranks, from either end. Ranks past the last are ignored.
    pub(crate) fn range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = Scored<'_>> {
        match &self.0 {
            Form::Small(small) => Left(small.range(ranks)),
            Form::Large(large) => Right(large.range(ranks)),
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Scored<'_>> {
        self.range(0..self.len())
    }

    /// Visits what [`iter`](Self::iter) yields, at less cost.
    #[inline]
    pub(crate) fn for_each<'a>(&'a self, visit: impl FnMut(Scored<'a>)) {
        match &self.0 {
            Form::Small(small) => small.iter().for_each(visit),
            Form::Large(large) => large.range(0..large.len()).for_each(visit),
        }
    }

    /// The ranks of the members with scores between the bounds.
    pub(crate) fn ranks_by_score(&self, min: Bound<f64>, max: Bound<f64>) -> Range<usize> {
        let below = |limit| self.count_scores_below(limit);
        let up_to = |limit: f64| match limit {
            f64::INFINITY => self.len(),
            _ => below(limit.next_up()),
        };
        let start = match min {
            Bound::Unbounded => 0,
            Bound::Included(min) => below(min),
            Bound::Excluded(min) => up_to(min),
        };
        let end = match max {
            Bound::Unbounded => self.len(),
            Bound::Included(max) => up_to(max),
            Bound::Excluded(max) => below(max),
        };
        start..end.max(start)
    }

    /// The ranks of the members between the bounds. As in Redis, which ranks those are is
    /// unspecified unless all scores are equal.
    pub(crate) fn ranks_by_lex(&self, min: LexBound<'_>, max: LexBound<'_>) -> Range<usize> {
        let rank = |bound, is_max: bool| match (bound, is_max) {
            (LexBound::Lowest, _) => 0,
            (LexBound::Highest, _) => self.len(),
            (LexBound::Included(limit), false) | (LexBound::Excluded(limit), true) => {
                self.count_members_while(|member| member < limit)
            }
            (LexBound::Included(limit), true) | (LexBound::Excluded(limit), false) => {
                self.count_members_while(|member| member <= limit)
            }
        };
        let start = rank(min, false);
        start..rank(max, true).max(start)
    }

    /// Whether the set is small, and `count` members would not fit that form.
    pub(crate) fn is_too_small_for(&self, count: usize) -> bool {
        count > MAX_PACKED_LEN && self.is_packed()
    }

    pub(crate) fn is_packed(&self) -> bool {
        matches!(self.0, Form::Small(_))
    }

    /// Takes the large form, whatever the size.
    pub(crate) fn unpack(&mut self, seed: u64) {
        if self.is_packed() {
            self.0 = Form::Large(Arc::new(Large::new(self.iter().collect(), seed)));
        }
    }

    /// Adds a member or changes its score, which must not be NaN.
    pub(crate) fn insert(&mut self, member: &[u8], score: f64, seed: u64) -> Written {
        debug_assert!(!score.is_nan());
        match &mut self.0 {
            Form::Large(large) => large.make_mut().insert(member, score),
            Form::Small(small) => {
                let has_room = small.len() < MAX_PACKED_LEN || small.score(member).is_some();
                if has_room && member.len() <= MAX_PACKED_MEMBER {
                    return small.insert(member, score);
                }
                *self = Self::from_members(small.iter().chain([(member, score)]).collect(), seed);
                Written::Added
            }
        }
    }

    /// Removes a member and returns whether it was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        match &mut self.0 {
            Form::Small(small) => small.remove(member),
            Form::Large(large) => large.make_mut().remove(member),
        }
    }

    /// Removes the members with these ranks and returns how many there were.
    pub(crate) fn remove_range(&mut self, ranks: Range<usize>) -> usize {
        let ranks = ranks.start..ranks.end.min(self.len());
        let count = ranks.len();
        match &mut self.0 {
            _ if count == 0 => {}
            Form::Large(large) if count == large.len() => *self = Self::default(),
            Form::Large(large) => large.make_mut().remove_range(ranks),
            Form::Small(small) => small.remove_range(ranks),
        }
        count
    }

    fn count_scores_below(&self, limit: f64) -> usize {
        match &self.0 {
            Form::Small(small) => small.iter().take_while(|&(_, score)| score < limit).count(),
            Form::Large(large) => large.count_scores_below(limit),
        }
    }

    fn count_members_while(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        match &self.0 {
            Form::Small(small) => small
                .iter()
                .take_while(|(member, _)| is_before(member))
                .count(),
            Form::Large(large) => large.count_members_while(is_before),
        }
    }

    /// Panics unless every invariant holds.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        match &self.0 {
            Form::Small(small) => small.validate(),
            Form::Large(large) => large.validate(),
        }
        assert!(self.iter().is_sorted_by(|a, b| (a.1, a.0) < (b.1, b.0)));
    }
}

fn can_be_packed(members: &[Scored<'_>]) -> bool {
    members.len() <= MAX_PACKED_LEN && members.iter().all(|it| it.0.len() <= MAX_PACKED_MEMBER)
}

impl Members for SortedSet {
    type Element<'a> = Scored<'a>;

    fn name<'a>((member, _): Self::Element<'a>) -> &'a [u8] {
        member
    }

    fn random(&self, rng: &mut impl Rng) -> Option<Scored<'_>> {
        self.get(rng.random_range(0..self.len().max(1)))
    }

    fn sample(&self, count: usize, rng: &mut impl Rng) -> Vec<Scored<'_>> {
        if count >= self.len() {
            // Redis lists a whole set from the top.
            return self.iter().rev().collect();
        }
        let ranks = rand::seq::index::sample(rng, self.len(), count);
        ranks
            .into_iter()
            .filter_map(|rank| self.get(rank))
            .collect()
    }

    fn scan<'a>(&'a self, cursor: u64, count: usize, visit: impl FnMut(Scored<'a>)) -> u64 {
        match &self.0 {
            Form::Small(small) => {
                small.iter().for_each(visit);
                0
            }
            Form::Large(large) => large.scan(cursor, count, visit),
        }
    }
}

impl fmt::Debug for SortedSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = self
            .iter()
            .map(|(member, score)| (String::from_utf8_lossy(member), score));
        f.debug_map().entries(members).finish()
    }
}
