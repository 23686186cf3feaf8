//! A string that is too long, or grows too often, to live inside its key's allocation.

use std::ops::Deref;

use crate::heap::{Arc, HeapVec};

/// The longest key, string or element, as in Redis.
pub(crate) const MAX_LEN: usize = 512 << 20;

/// Shared bytes with room to grow. A clone copies nothing until one side writes.
#[derive(Debug, Clone)]
pub(crate) struct Text(Arc<HeapVec<u8>>);

impl Text {
    pub(crate) fn with_capacity(bytes: &[u8], capacity: usize) -> Self {
        let mut buffer = HeapVec::with_capacity(capacity);
        buffer.extend_from_slice(bytes);
        Self(Arc::new(buffer))
    }

    /// A capacity for `len` bytes that makes repeated growth amortised O(1).
    pub(crate) fn roomy(len: usize) -> usize {
        (len + len / 4).min(MAX_LEN)
    }

    pub(crate) fn heap_bytes_for(capacity: usize) -> usize {
        Arc::<HeapVec<u8>>::BLOCK_SIZE + HeapVec::<u8>::heap_bytes_for(capacity)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        Self::heap_bytes_for(self.capacity())
    }

    pub(crate) fn relocate(&mut self) {
        if let Some(buffer) = self.0.relocate_block() {
            buffer.relocate();
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Writes `bytes` at `offset`, padding with zeros up to there, in a buffer of `capacity` bytes.
    pub(crate) fn write_at(&mut self, offset: usize, bytes: &[u8], capacity: usize) {
        let buffer = self.make_mut(capacity);
        if buffer.len() < offset {
            buffer.resize(offset, 0);
        }
        let (inside, beyond) = bytes.split_at(bytes.len().min(buffer.len() - offset));
        buffer[offset..][..inside.len()].copy_from_slice(inside);
        buffer.extend_from_slice(beyond);
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.make_mut(self.capacity()).truncate(len);
    }

    /// The bytes, unshared and with room for `capacity` of them.
    fn make_mut(&mut self, capacity: usize) -> &mut HeapVec<u8> {
        if !self.0.is_unique() {
            *self = Self::with_capacity(self, capacity);
        }
        let buffer = self.0.make_mut();
        let room = capacity.saturating_sub(buffer.len());
        buffer.reserve_exact(room);
        buffer
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
