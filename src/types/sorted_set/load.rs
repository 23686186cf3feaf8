//! Building a sorted set from members that claim to be distinct and in order. No score is NaN.

use super::large::{Large, key_of};
use super::small::Small;
use super::{Form, MAX_PACKED_LEN, MAX_PACKED_MEMBER, SortedSet};
use crate::heap::Arc;
use crate::types::dict::Dict;
use crate::types::equality::are_distinct;
use crate::types::{Written, rank_tree};

const REPEATED: &str = "a sorted set has a member twice";
const UNORDERED: &str = "a sorted set's members are out of order";

impl SortedSet {
    /// A small set of these scores and members, or what is wrong with them.
    pub(crate) fn packed<B: AsRef<[u8]>>(rows: &[(f64, B)]) -> Result<Self, &'static str> {
        let rows = rows.iter().map(|(score, member)| (member.as_ref(), *score));
        let members = rows.clone().map(|(member, _)| member);
        if rows.len() > MAX_PACKED_LEN || members.clone().any(|it| it.len() > MAX_PACKED_MEMBER) {
            Err("a sorted set is too large to be packed")
        } else if !are_distinct(members) {
            Err(REPEATED)
        } else if !rows
            .clone()
            .is_sorted_by_key(|(member, score)| (score, member))
        {
            Err(UNORDERED)
        } else {
            Ok(Self(Form::Small(Small::from_sorted(rows))))
        }
    }
}

/// Takes the members of a large set one by one, in linear time.
pub(crate) struct Loader {
    scores: Dict,
    order: rank_tree::Loader,
}

impl Loader {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            scores: Dict::new(seed),
            order: rank_tree::Loader::default(),
        }
    }

    /// After an error the loader is of no further use.
    pub(crate) fn push(&mut self, member: &[u8], score: f64) -> Result<(), &'static str> {
        if self.scores.insert(member, &score.to_ne_bytes()) != Written::Added {
            return Err(REPEATED);
        }
        self.order
            .push(key_of(score), member)
            .then_some(())
            .ok_or(UNORDERED)
    }

    pub(crate) fn finish(mut self) -> SortedSet {
        self.scores.shrink_to_fit();
        let large = Large::from_indexes(self.scores, self.order.finish());
        SortedSet(Form::Large(Arc::new(large)))
    }
}
