//! An inner node: its children, each with its smallest key and its number of items.
//!
//! A branch stores no bytes. When keys tie, it asks the children for their first items, so a huge
//! item is never copied into a separator.

use std::ops::Range;

use smallvec::SmallVec;

use super::keys::Keys;
use super::node::{MAX_WIDTH, Node, Target, partition_point, redistribute};
use super::{Item, Leaf};

/// Three columns with a row per child. None outgrows its inline room.
#[derive(Clone, Default)]
pub(super) struct Branch {
    first_keys: Keys,
    counts: SmallVec<[usize; MAX_WIDTH]>,
    children: SmallVec<[Node; MAX_WIDTH]>,
}

impl Branch {
    pub(super) fn children(&self) -> &[Node] {
        &self.children
    }

    #[inline]
    pub(super) fn first_key(&self) -> u64 {
        self.first_keys[0]
    }

    pub(super) fn relocate(&mut self) {
        self.children.iter_mut().for_each(Node::relocate);
    }

    /// The number of items below the children before `index`.
    pub(super) fn items_before(&self, index: usize) -> usize {
        self.counts[..index].iter().sum()
    }

    /// The index of the child in which this item is or belongs.
    #[inline(always)]
    pub(super) fn child_holding(&self, key: u64, bytes: &[u8]) -> usize {
        let ties = self.first_keys.equal_range(key);
        partition_point(ties, |index| self.children[index].first().1 <= bytes).saturating_sub(1)
    }

    /// The index of the last child whose first item satisfies `is_before`, or else 0.
    pub(super) fn last_child_starting(&self, is_before: impl Fn(Item<'_>) -> bool) -> usize {
        self.children[1..].partition_point(|child| is_before(child.first()))
    }

    /// The index of the child that holds `rank`, and the rank within that child.
    pub(super) fn child_at_rank(&self, mut rank: usize) -> (usize, usize) {
        let (counts, mut index) = (&self.counts[..], 0);
        while rank >= counts[index] {
            rank -= counts[index];
            index += 1;
        }
        (index, rank)
    }

    /// Passes [`Node::edit`] on to the right child, and rebalances that child.
    pub(super) fn edit(
        &mut self,
        target: Target<'_>,
        change: impl FnOnce(&mut Leaf, Result<usize, usize>),
        heap_bytes: &mut usize,
    ) -> isize {
        let (index, target) = match target {
            Target::Item(key, bytes) | Target::Present(key, bytes) => {
                (self.child_holding(key, bytes), target)
            }
            Target::Rank(rank) => {
                let (index, rank_within) = self.child_at_rank(rank);
                (index, Target::Rank(rank_within))
            }
        };
        let child = &mut self.children[index];
        let gained = child.edit(target, change, heap_bytes);
        if child.is_balanced() {
            self.first_keys.set(index, child.first_key());
            self.counts[index] = self.counts[index].wrapping_add_signed(gained);
        } else {
            self.rebalance_pair(index.saturating_sub(1), heap_bytes);
        }
        gained
    }

    /// Copies a run of `other`'s children to the end.
    pub(super) fn append(&mut self, other: &Self, run: Range<usize>) {
        self.first_keys.extend(&other.first_keys[run.clone()]);
        self.counts.extend_from_slice(&other.counts[run.clone()]);
        self.children.extend(other.children[run].iter().cloned());
    }

    /// Replaces the child at `left` and the next one by balanced nodes.
    #[cold]
    fn rebalance_pair(&mut self, left: usize, heap_bytes: &mut usize) {
        let pair = left..left + 2;
        let nodes = redistribute(&self.children[pair.clone()], heap_bytes);
        self.first_keys.remove(pair.clone());
        self.counts.drain(pair.clone());
        self.children.drain(pair);
        for (index, node) in (left..).zip(nodes) {
            self.insert(index, node);
        }
    }

    fn insert(&mut self, index: usize, child: Node) {
        self.first_keys.insert(index, child.first_key());
        self.counts.insert(index, child.count());
        self.children.insert(index, child);
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        assert!(self.children.len() >= 2 && !self.children.spilled());
        assert!(self.children.iter().all(Node::is_balanced));
        assert!(
            self.children
                .iter()
                .map(Node::count)
                .eq(self.counts.iter().copied())
        );
        assert!(
            self.children
                .iter()
                .map(Node::first_key)
                .eq(self.first_keys.iter().copied())
        );
    }
}

impl FromIterator<Node> for Branch {
    fn from_iter<I: IntoIterator<Item = Node>>(children: I) -> Self {
        let mut branch = Self::default();
        for (index, child) in children.into_iter().enumerate() {
            branch.insert(index, child);
        }
        branch
    }
}
