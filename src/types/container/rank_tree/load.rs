//! Building a tree in linear time from items that arrive one by one.

use std::mem;

use super::RankTree;
use super::leaf::Leaf;
use super::node::{self, INITIAL_WIDTH, Node};

#[derive(Default)]
pub(crate) struct Loader {
    full: Vec<Node>,
    /// Empty only before the first item.
    last: Leaf,
    len: usize,
}

impl Loader {
    /// Adds an item if it is above all others, and returns whether it is.
    pub(crate) fn push(&mut self, key: u64, bytes: &[u8]) -> bool {
        if self.len > 0 && self.last.get(self.last.len() - 1) >= (key, bytes) {
            return false;
        }
        if self.last.len() == INITIAL_WIDTH {
            self.seal();
        }
        self.last.insert(self.last.len(), key, bytes);
        self.len += 1;
        true
    }

    pub(crate) fn finish(mut self) -> RankTree {
        if self.len > 0 {
            self.seal();
        }
        // The last leaf may be too narrow to stand alone.
        if let Some(start) = self.full.len().checked_sub(2) {
            let pair = self.full.split_off(start);
            self.full
                .extend(node::redistribute(&pair, &mut node::own_bytes(&pair)));
        }
        RankTree::from_leaves(self.full, self.len)
    }

    fn seal(&mut self) {
        self.last.shrink_to_fit();
        self.full.push(mem::take(&mut self.last).into());
    }
}
