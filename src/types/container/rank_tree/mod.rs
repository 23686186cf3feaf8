//! An ordered set of `(u64, bytes)` items that finds an item by value or by rank.
//!
//! It is a B-tree whose branches count the items below each child. Nodes are shared between
//! clones, and a write copies only its own path. All leaves are equally deep, and every node but
//! the root is at least a quarter full.

mod branch;
mod keys;
mod leaf;
mod load;
mod node;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;

use branch::Branch;
use leaf::Leaf;
pub(crate) use load::Loader;
use node::{Node, Target, even_widths};

/// A key and the bytes that order items with equal keys.
pub(crate) type Item<'a> = (u64, &'a [u8]);

/// Distinct items in ascending order. The first has rank 0.
#[derive(Clone, Default)]
pub(crate) struct RankTree {
    root: Option<Node>,
    len: usize,
    heap_bytes: usize,
}

impl RankTree {
    /// Builds a tree in linear time from strictly ascending items.
    pub(crate) fn from_sorted<'a>(mut items: impl ExactSizeIterator<Item = Item<'a>>) -> Self {
        let len = items.len();
        let leaves = even_widths(len)
            .map(|width| Leaf::from_iter(items.by_ref().take(width)).into())
            .collect();
        Self::from_leaves(leaves, len)
    }

    fn from_leaves(mut level: Vec<Node>, len: usize) -> Self {
        let mut heap_bytes = node::own_bytes(&level);
        while level.len() > 1 {
            let mut children = level.into_iter();
            level = even_widths(children.len())
                .map(|width| Branch::from_iter(children.by_ref().take(width)).into())
                .collect();
            heap_bytes += node::own_bytes(&level);
        }
        Self {
            root: level.pop(),
            len,
            heap_bytes,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    pub(crate) fn relocate(&mut self) {
        self.root.iter_mut().for_each(Node::relocate);
    }

    /// The smallest item.
    pub(crate) fn first(&self) -> Option<Item<'_>> {
        self.root.as_ref().map(Node::first)
    }

    /// The item with this rank.
    pub(crate) fn get(&self, rank: usize) -> Option<Item<'_>> {
        let (leaf, index) = self.seek(rank)?;
        Some(leaf.get(index))
    }

    /// How many items are smaller than this one, which need not be present.
    pub(crate) fn rank(&self, key: u64, bytes: &[u8]) -> usize {
        self.count_before(
            |branch| branch.child_holding(key, bytes),
            |leaf| leaf.search(key, bytes).unwrap_or_else(|gap| gap),
        )
    }

    /// The rank of an item known to be present, which spares the cache misses of confirming it.
    pub(crate) fn rank_of_present(&self, key: u64, bytes: &[u8]) -> usize {
        self.count_before(
            |branch| branch.child_holding(key, bytes),
            |leaf| leaf.candidate(key, bytes).unwrap_or_else(|gap| gap),
        )
    }

    /// How many items satisfy `is_before`, which must hold for a prefix of them.
    pub(crate) fn partition_point(&self, is_before: impl Fn(Item<'_>) -> bool) -> usize {
        self.count_before(
            |branch| branch.last_child_starting(&is_before),
            |leaf| node::partition_point(0..leaf.len(), |index| is_before(leaf.get(index))),
        )
    }

    /// The items with these ranks, from either end. Ranks past the last are ignored.
    pub(crate) fn range(&self, ranks: Range<usize>) -> Iter<'_> {
        Iter {
            tree: self,
            ranks: ranks.start..ranks.end.min(self.len),
            front: None,
            back: None,
        }
    }

    /// Adds an item and returns whether it is new.
    pub(crate) fn insert(&mut self, key: u64, bytes: &[u8]) -> bool {
        if self.is_empty() {
            *self = Self::from_sorted([(key, bytes)].into_iter());
            return true;
        }
        self.edit(Target::Item(key, bytes), |leaf, place| {
            if let Err(gap) = place {
                leaf.insert(gap, key, bytes);
            }
        }) > 0
    }

    /// Removes an item and returns whether it was there.
    pub(crate) fn remove(&mut self, key: u64, bytes: &[u8]) -> bool {
        self.edit(Target::Item(key, bytes), |leaf, place| {
            if let Ok(index) = place {
                leaf.remove(index..index + 1);
            }
        }) < 0
    }

    /// Removes an item known to be present.
    pub(crate) fn remove_present(&mut self, key: u64, bytes: &[u8]) {
        self.edit(Target::Present(key, bytes), |leaf, (Ok(at) | Err(at))| {
            leaf.remove(at..at + 1);
        });
    }

    /// Gives another key to an item known to be present.
    pub(crate) fn rekey(&mut self, old: u64, new: u64, bytes: &[u8]) {
        let gained = self.edit(Target::Present(old, bytes), |leaf, (Ok(at) | Err(at))| {
            if !leaf.rekey_in_place(at, new) {
                leaf.remove(at..at + 1);
            }
        });
        if gained < 0 {
            self.insert(new, bytes);
        }
    }

    /// Removes the items with these ranks, a leaf at a time, showing each to `removed` in
    /// ascending order. Ranks past the last are ignored.
    pub(crate) fn remove_range(&mut self, ranks: Range<usize>, mut removed: impl FnMut(Item<'_>)) {
        let mut remaining = ranks.end.min(self.len).saturating_sub(ranks.start);
        while remaining > 0 {
            self.edit(
                Target::Rank(ranks.start),
                |leaf, (Ok(start) | Err(start))| {
                    let run = start..leaf.len().min(start + remaining);
                    remaining -= run.len();
                    run.clone().for_each(|index| removed(leaf.get(index)));
                    leaf.remove(run);
                },
            );
        }
    }

    /// The leaf that holds this rank, and the index there.
    fn seek(&self, mut rank: usize) -> Option<(&Leaf, usize)> {
        let mut node = self.root.as_ref().filter(|_| rank < self.len)?;
        loop {
            match node {
                Node::Leaf(leaf) => return Some((leaf, rank)),
                Node::Branch(branch) => {
                    let (index, rank_within) = branch.child_at_rank(rank);
                    (node, rank) = (&branch.children()[index], rank_within);
                }
            }
        }
    }

    /// Counts the items to the left of the path that the two functions choose.
    fn count_before(
        &self,
        in_branch: impl Fn(&Branch) -> usize,
        in_leaf: impl Fn(&Leaf) -> usize,
    ) -> usize {
        let Some(mut node) = self.root.as_ref() else {
            return 0;
        };
        let mut count = 0;
        loop {
            match node {
                Node::Leaf(leaf) => return count + in_leaf(leaf),
                Node::Branch(branch) => {
                    let index = in_branch(branch);
                    count += branch.items_before(index);
                    node = &branch.children()[index];
                }
            }
        }
    }

    /// Applies `change` to the leaf that `target` leads to, and returns how many items it gained.
    fn edit(
        &mut self,
        target: Target<'_>,
        change: impl FnOnce(&mut Leaf, Result<usize, usize>),
    ) -> isize {
        let Some(root) = &mut self.root else { return 0 };
        let gained = root.edit(target, change, &mut self.heap_bytes);
        self.len = self.len.wrapping_add_signed(gained);
        if self.len == 0 {
            *self = Self::default();
        } else if root.needs_other_height() {
            root.adjust_height(&mut self.heap_bytes);
        }
        gained
    }

    /// Panics unless every invariant holds.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        let (len, heap_bytes) = self
            .root
            .as_ref()
            .map_or((0, 0), |root| (root.count(), root.validate().1));
        assert_eq!((self.len, self.heap_bytes), (len, heap_bytes));
        assert!(self.range(0..len).is_sorted_by(|a, b| a < b));
    }
}

impl fmt::Debug for RankTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.range(0..self.len)).finish()
    }
}

/// Walks a range of ranks, descending from the root once per leaf.
#[derive(Clone)]
pub(crate) struct Iter<'a> {
    tree: &'a RankTree,
    ranks: Range<usize>,
    /// Where each end's next item is, unless that end has run off its leaf.
    front: Option<(&'a Leaf, usize)>,
    back: Option<(&'a Leaf, usize)>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        let rank = self.ranks.next()?;
        let (leaf, index) = self.front.or_else(|| self.tree.seek(rank))?;
        self.front = (index + 1 < leaf.len()).then_some((leaf, index + 1));
        Some(leaf.get(index))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl DoubleEndedIterator for Iter<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        let (leaf, index) = self.back.or_else(|| self.tree.seek(rank))?;
        self.back = index.checked_sub(1).map(|previous| (leaf, previous));
        Some(leaf.get(index))
    }
}

impl ExactSizeIterator for Iter<'_> {}
