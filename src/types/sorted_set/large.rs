//! A large sorted set: a table from member to score, and a tree of the same members in rank order.
//!
//! The tree gives both zeros one key, so only the table knows the sign of a zero.

use std::ops::Range;

use super::Scored;
use crate::types::Written;
use crate::types::dict::Dict;
use crate::types::rank_tree::{Item, RankTree};

const SIGN: u64 = 1 << 63;

#[derive(Clone)]
pub(super) struct Large {
    scores: Dict,
    order: RankTree,
    /// While no score is -0, reading in order needs no look at the table.
    negative_zeros: usize,
}

impl Large {
    pub(super) fn new(mut members: Vec<Scored<'_>>, seed: u64) -> Self {
        let mut scores = Dict::with_capacity(members.len(), seed);
        for (member, score) in &members {
            scores.insert(member, &score.to_ne_bytes());
        }
        if scores.len() < members.len() {
            members.retain(|(member, score)| scores.get(member) == Some(&score.to_ne_bytes()));
        }
        members.sort_unstable_by_key(|&(member, score)| (key_of(score), member));
        members.dedup();
        let items = members
            .iter()
            .map(|&(member, score)| (key_of(score), member));
        Self::from_indexes(scores, RankTree::from_sorted(items))
    }

    /// Both indexes hold the same members.
    pub(super) fn from_indexes(scores: Dict, order: RankTree) -> Self {
        let zeros = order.rank(key_of(0.0), b"")..order.rank(key_of(0.0) + 1, b"");
        let zeros = order
            .range(zeros)
            .filter_map(|(_, member)| scores.get(member));
        let negative_zeros = zeros
            .filter(|score| is_negative_zero(decode(score)))
            .count();
        Self {
            scores,
            order,
            negative_zeros,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        self.scores.heap_bytes() + self.order.heap_bytes()
    }

    pub(super) fn relocate(&mut self) {
        self.scores.relocate();
        self.order.relocate();
    }

    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).map(decode)
    }

    pub(super) fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let score = self.score(member)?;
        Some((self.order.rank_of_present(key_of(score), member), score))
    }

    pub(super) fn count_scores_below(&self, limit: f64) -> usize {
        self.order.rank(key_of(limit), b"")
    }

    pub(super) fn count_members_while(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        self.order.partition_point(|(_, member)| is_before(member))
    }

    pub(super) fn range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = Scored<'_>> {
        self.order.range(ranks).map(|item| self.scored(item))
    }

    pub(super) fn ranking(&self) -> Option<Ranking> {
        (self.negative_zeros == 0).then(|| Ranking(self.order.clone()))
    }

    pub(super) fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Scored<'a>),
    ) -> u64 {
        self.scores.scan(cursor, count, |member, score| {
            visit((member, decode(score)))
        })
    }

    pub(super) fn insert(&mut self, member: &[u8], score: f64) -> Written {
        let mut old = None;
        let written = self
            .scores
            .insert_if(member, &score.to_ne_bytes(), |stored| {
                *old.insert(decode(stored)) != score
            });
        match old {
            _ if written == Written::Unchanged => return written,
            Some(old) => self.order.rekey(key_of(old), key_of(score), member),
            None => _ = self.order.insert(key_of(score), member),
        }
        self.negative_zeros += usize::from(is_negative_zero(score));
        self.negative_zeros -= usize::from(old.is_some_and(is_negative_zero));
        written
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let Some(score) = self.scores.remove_with(member, decode) else {
            return false;
        };
        self.order.remove_present(key_of(score), member);
        self.negative_zeros -= usize::from(is_negative_zero(score));
        true
    }

    pub(super) fn remove_range(&mut self, ranks: Range<usize>) {
        self.order.remove_range(ranks, |(_, member)| {
            let score = self.scores.remove_with(member, decode);
            self.negative_zeros -= usize::from(score.is_some_and(is_negative_zero));
        });
    }

    #[inline]
    fn scored<'a>(&self, (key, member): Item<'a>) -> Scored<'a> {
        let score = score_of(key);
        if self.negative_zeros > 0 && score == 0.0 {
            return (member, self.score(member).unwrap_or(score));
        }
        (member, score)
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        self.scores.validate();
        self.order.validate();
        assert_eq!(self.scores.len(), self.len());
        assert!(
            self.range(0..self.len())
                .all(|(member, score)| self.score(member) == Some(score))
        );
        let zeros = self
            .scores
            .iter()
            .filter(|(_, score)| is_negative_zero(decode(score)));
        assert_eq!(zeros.count(), self.negative_zeros);
    }
}

/// The members in order, without the table. While only this is shared, a write copies half as much.
pub(crate) struct Ranking(RankTree);

impl Ranking {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Scored<'_>> {
        (self.0.range(0..self.len())).map(|(key, member)| (member, score_of(key)))
    }
}

/// An integer that sorts as the score does.
pub(super) fn key_of(score: f64) -> u64 {
    let bits = score.to_bits();
    if score < 0.0 { !bits } else { bits | SIGN }
}

fn score_of(key: u64) -> f64 {
    f64::from_bits(if key < SIGN { !key } else { key ^ SIGN })
}

fn is_negative_zero(score: f64) -> bool {
    score.to_bits() == SIGN
}

fn decode(score: &[u8]) -> f64 {
    f64::from_ne_bytes(score.try_into().expect("the table holds only scores"))
}
