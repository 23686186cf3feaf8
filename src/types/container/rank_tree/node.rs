//! What leaves and branches share: the descent of a write, and the rule that keeps them balanced.
//!
//! A node's width is its number of items or children. A node that becomes full or sparse is
//! joined with a neighbour, and their contents are spread evenly over one, two or three new nodes.

use std::ops::Range;

use super::{Branch, Item, Leaf};
use crate::heap::Arc;

/// A node this wide is full, and is split before the write returns.
pub(super) const MAX_WIDTH: usize = 64;
const MIN_WIDTH: usize = MAX_WIDTH / 4;
/// New nodes are no wider than this, so that they take several inserts before they are full.
pub(super) const INITIAL_WIDTH: usize = MAX_WIDTH - MAX_WIDTH / 8;

#[derive(Clone)]
pub(super) enum Node {
    Leaf(Arc<Leaf>),
    Branch(Arc<Branch>),
}

/// The place in the tree that a write is for.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Item(u64, &'a [u8]),
    /// An item known to be there, which spares the cache misses of confirming it.
    Present(u64, &'a [u8]),
    Rank(usize),
}

impl Node {
    #[inline]
    fn width(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.len(),
            Self::Branch(branch) => branch.children().len(),
        }
    }

    /// The number of items in this subtree.
    pub(super) fn count(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.len(),
            Self::Branch(branch) => branch.items_before(branch.children().len()),
        }
    }

    pub(super) fn first(&self) -> Item<'_> {
        match self {
            Self::Leaf(leaf) => leaf.get(0),
            Self::Branch(branch) => branch.children()[0].first(),
        }
    }

    #[inline]
    pub(super) fn first_key(&self) -> u64 {
        match self {
            Self::Leaf(leaf) => leaf.first_key(),
            Self::Branch(branch) => branch.first_key(),
        }
    }

    #[inline]
    pub(super) fn is_balanced(&self) -> bool {
        (MIN_WIDTH..MAX_WIDTH).contains(&self.width())
    }

    /// Heap bytes, not counting children.
    fn own_bytes(&self) -> usize {
        match self {
            Self::Leaf(leaf) => Arc::<Leaf>::BLOCK_SIZE + leaf.heap_bytes(),
            Self::Branch(_) => Arc::<Branch>::BLOCK_SIZE,
        }
    }

    pub(super) fn relocate(&mut self) {
        match self {
            Self::Leaf(leaf) => {
                if let Some(leaf) = leaf.relocate_block() {
                    leaf.relocate();
                }
            }
            Self::Branch(branch) => {
                if let Some(branch) = branch.relocate_block() {
                    branch.relocate();
                }
            }
        }
    }

    /// Calls `change` with the target's leaf and its index there (`Err` for the gap where it
    /// would go), and returns how many items the leaf gained. The caller rebalances this node.
    #[inline(always)]
    pub(super) fn edit(
        &mut self,
        target: Target<'_>,
        change: impl FnOnce(&mut Leaf, Result<usize, usize>),
        heap_bytes: &mut usize,
    ) -> isize {
        match self {
            Self::Branch(branch) => branch.make_mut().edit(target, change, heap_bytes),
            Self::Leaf(leaf) => {
                let place = match target {
                    Target::Item(key, bytes) => leaf.search(key, bytes),
                    Target::Present(key, bytes) => leaf.candidate(key, bytes),
                    Target::Rank(rank) => Ok(rank),
                };
                // Measured before unsharing, since a copy has no spare capacity.
                *heap_bytes -= leaf.heap_bytes();
                let leaf = leaf.make_mut();
                let old_len = leaf.len();
                change(leaf, place);
                *heap_bytes += leaf.heap_bytes();
                leaf.len() as isize - old_len as isize
            }
        }
    }

    /// Whether this node is too wide or too narrow to be the root.
    #[inline]
    pub(super) fn needs_other_height(&self) -> bool {
        matches!(self.width(), 1 | MAX_WIDTH)
    }

    /// Splits a full root under a new one, or replaces a root by its only child.
    #[cold]
    pub(super) fn adjust_height(&mut self, heap_bytes: &mut usize) {
        if self.width() == MAX_WIDTH {
            *self = Branch::from_iter(redistribute(std::slice::from_ref(self), heap_bytes)).into();
            *heap_bytes += self.own_bytes();
        } else if let Self::Branch(branch) = &*self
            && let [only] = branch.children()
        {
            *heap_bytes -= self.own_bytes();
            *self = only.clone();
        }
    }

    /// Checks this subtree, and returns its height and heap bytes.
    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) -> (usize, usize) {
        assert!((1..MAX_WIDTH).contains(&self.width()));
        let branch = match self {
            Self::Branch(branch) => branch,
            Self::Leaf(leaf) => {
                leaf.validate();
                return (0, self.own_bytes());
            }
        };
        branch.validate();
        let (heights, bytes): (Vec<_>, Vec<_>) =
            branch.children().iter().map(Self::validate).unzip();
        assert!(heights.iter().all(|&height| height == heights[0]));
        (
            heights[0] + 1,
            self.own_bytes() + bytes.iter().sum::<usize>(),
        )
    }
}

impl From<Leaf> for Node {
    fn from(leaf: Leaf) -> Self {
        Self::Leaf(Arc::new(leaf))
    }
}

impl From<Branch> for Node {
    fn from(branch: Branch) -> Self {
        Self::Branch(Arc::new(branch))
    }
}

pub(super) fn own_bytes(nodes: &[Node]) -> usize {
    nodes.iter().map(Node::own_bytes).sum()
}

/// The widths of the fewest new nodes that share `total` evenly.
pub(super) fn even_widths(total: usize) -> impl Iterator<Item = usize> {
    let nodes = total.div_ceil(INITIAL_WIDTH);
    (0..nodes).map(move |index| (total + index) / nodes)
}

/// Spreads the contents of adjacent siblings over the balanced nodes that replace them.
pub(super) fn redistribute(siblings: &[Node], heap_bytes: &mut usize) -> Vec<Node> {
    let mut start = 0;
    let nodes: Vec<Node> = even_widths(siblings.iter().map(Node::width).sum())
        .map(|width| {
            start += width;
            gather(siblings, start - width..start)
        })
        .collect();
    *heap_bytes = *heap_bytes - own_bytes(siblings) + own_bytes(&nodes);
    nodes
}

/// A node with the `wanted` part of the siblings' joined contents.
fn gather(siblings: &[Node], mut wanted: Range<usize>) -> Node {
    let (mut new_leaf, mut new_branch) = (None, None);
    for sibling in siblings {
        let width = sibling.width();
        let part = wanted.start.min(width)..wanted.end.min(width);
        wanted = wanted.start - part.start..wanted.end - part.end;
        match sibling {
            Node::Leaf(leaf) => new_leaf
                .get_or_insert_with(Leaf::default)
                .append(leaf, part),
            Node::Branch(branch) => {
                new_branch
                    .get_or_insert_with(Branch::default)
                    .append(branch, part);
            }
        }
    }
    new_leaf.map_or_else(|| new_branch.unwrap_or_default().into(), Node::from)
}

/// The first of `indices` for which `is_before` is false, or their end.
#[inline]
pub(super) fn partition_point(
    mut indices: Range<usize>,
    is_before: impl Fn(usize) -> bool,
) -> usize {
    while !indices.is_empty() {
        let middle = indices.start.midpoint(indices.end);
        if is_before(middle) {
            indices.start = middle + 1;
        } else {
            indices.end = middle;
        }
    }
    indices.start
}
