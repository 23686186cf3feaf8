//! The deadlines of a large hash's fields, by field and by time. Both indexes hold the same pairs.

use crate::heap::Arc;
use crate::types::dict::Dict;
use crate::types::rank_tree::RankTree;

#[derive(Clone, Debug)]
pub(super) struct Deadlines {
    by_field: Dict,
    by_time: RankTree,
    /// Kept here because every command on the hash asks for it.
    earliest: Option<i64>,
}

impl Deadlines {
    pub(super) fn new(fields: &Dict) -> Self {
        Self {
            by_field: fields.empty_like(),
            by_time: RankTree::default(),
            earliest: None,
        }
    }

    /// Counts the `Arc` that holds the deadlines too.
    pub(super) fn heap_bytes(&self) -> usize {
        Arc::<Self>::BLOCK_SIZE + self.by_field.heap_bytes() + self.by_time.heap_bytes()
    }

    pub(super) fn relocate(&mut self) {
        self.by_field.relocate();
        self.by_time.relocate();
    }

    pub(super) fn earliest(&self) -> Option<i64> {
        self.earliest
    }

    pub(super) fn earliest_field(&self) -> Option<&[u8]> {
        self.by_time.first().map(|(_, field)| field)
    }

    /// The deadline with `rank` others before it.
    pub(super) fn nth(&self, rank: usize) -> Option<i64> {
        let (key, _) = self.by_time.get(rank)?;
        Some(from_sort_key(key))
    }

    pub(super) fn count_before(&self, time: i64) -> usize {
        self.by_time
            .partition_point(|(key, _)| key < sort_key(time))
    }

    pub(super) fn get(&self, field: &[u8]) -> Option<i64> {
        self.by_field.get(field).and_then(decode)
    }

    pub(super) fn set(&mut self, field: &[u8], deadline: i64) -> bool {
        match self.get(field) {
            Some(old) if old == deadline => return false,
            Some(old) => _ = self.by_time.remove(sort_key(old), field),
            None => {}
        }
        self.by_field.insert(field, &deadline.to_le_bytes());
        self.by_time.insert(sort_key(deadline), field);
        self.earliest = self.nth(0);
        true
    }

    pub(super) fn remove(&mut self, field: &[u8]) -> bool {
        let Some(deadline) = self.by_field.remove_with(field, decode).flatten() else {
            return false;
        };
        self.by_time.remove(sort_key(deadline), field);
        self.earliest = self.nth(0);
        true
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.by_field.shrink_to_fit();
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self, fields: &Dict) {
        self.by_field.validate();
        self.by_time.validate();
        assert_eq!(self.by_field.len(), self.by_time.len());
        assert!(self.earliest.is_some() && self.earliest == self.nth(0));
        for (key, field) in self.by_time.range(0..usize::MAX) {
            assert_eq!(self.get(field).map(sort_key), Some(key));
            assert!(fields.get(field).is_some());
        }
    }
}

pub(super) fn decode(bytes: &[u8]) -> Option<i64> {
    bytes.try_into().ok().map(i64::from_le_bytes)
}

fn sort_key(deadline: i64) -> u64 {
    deadline.abs_diff(i64::MIN)
}

fn from_sort_key(key: u64) -> i64 {
    i64::MIN.wrapping_add_unsigned(key)
}
