//! A node's keys in ascending order.
//!
//! The unused places hold the largest key, so a search takes the same steps whatever the number
//! of keys, and has no branch for the processor to mispredict.

use std::ops::{Deref, Range};

use super::node::MAX_WIDTH;

/// The keys in a cache line.
const LINE: usize = 8;

#[derive(Clone)]
#[repr(C)] // Keeps the length beside the fields that the node puts before it.
pub(super) struct Keys {
    len: usize,
    padded: [u64; MAX_WIDTH],
}

impl Keys {
    /// The indices that have `key`, or the empty range where it would go.
    #[inline(always)]
    pub(super) fn equal_range(&self, key: u64) -> Range<usize> {
        // One key of each line first: unlike a binary search's, these loads overlap.
        let mut start = 0;
        for line in 1..MAX_WIDTH / LINE {
            start += LINE * usize::from(self.padded[line * LINE - 1] < key);
        }
        for half in [LINE / 2, LINE / 4, LINE / 8, 1] {
            start += half * usize::from(self.padded[(start + half - 1) % MAX_WIDTH] < key);
        }
        let ties = self[start..].iter().take_while(|&&other| other == key);
        start..start + ties.count()
    }

    #[inline]
    pub(super) fn set(&mut self, index: usize, key: u64) {
        self.padded[index] = key;
    }

    #[inline]
    pub(super) fn insert(&mut self, index: usize, key: u64) {
        self.padded.copy_within(index..self.len, index + 1);
        self.padded[index] = key;
        self.len += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, run: Range<usize>) {
        self.padded.copy_within(run.end..self.len, run.start);
        for _ in run {
            self.len -= 1;
            self.padded[self.len] = u64::MAX;
        }
    }

    pub(super) fn extend(&mut self, keys: &[u64]) {
        self.padded[self.len..][..keys.len()].copy_from_slice(keys);
        self.len += keys.len();
    }
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            len: 0,
            padded: [u64::MAX; MAX_WIDTH],
        }
    }
}

impl Deref for Keys {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        &self.padded[..self.len]
    }
}
