//! A string that is too long, or grows too often, to live inside its key's allocation.

use std::ops::Deref;

use crate::types::{ARC_HEADER, Arc, unshared};

/// The longest key, string or element, as in Redis.
pub(crate) const MAX_LEN: usize = 512 << 20;

/// Shared bytes with room to grow. A clone copies nothing until one side writes.
#[derive(Debug, Clone)]
pub(crate) struct Text(Arc<Vec<u8>>);

impl Text {
    const OVERHEAD: usize = size_of::<Vec<u8>>() + ARC_HEADER;

    pub(crate) fn with_capacity(bytes: &[u8], capacity: usize) -> Self {
        let mut buffer = Vec::with_capacity(capacity);
        buffer.extend_from_slice(bytes);
        Self(Arc::new(buffer))
    }

    /// A capacity for `len` bytes that makes repeated growth amortised O(1).
    pub(crate) fn roomy(len: usize) -> usize {
        (len + len / 4).min(MAX_LEN)
    }

    pub(crate) fn heap_bytes_for(capacity: usize) -> usize {
        Self::OVERHEAD + capacity
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        Self::heap_bytes_for(self.capacity())
    }

    pub(crate) fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// The bytes, unshared and with room for `capacity` of them.
    pub(crate) fn make_mut(&mut self, capacity: usize) -> &mut Vec<u8> {
        if !self.0.is_unique() {
            *self = Self::with_capacity(self, capacity);
        }
        let buffer = unshared(&mut self.0);
        buffer.reserve_exact(capacity.saturating_sub(buffer.len()));
        buffer
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Writes `bytes` at `offset`, padding with zeros up to there.
pub(crate) fn write_at(buffer: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    if buffer.len() < offset {
        buffer.resize(offset, 0);
    }
    let (inside, beyond) = bytes.split_at(bytes.len().min(buffer.len() - offset));
    buffer[offset..][..inside.len()].copy_from_slice(inside);
    buffer.extend_from_slice(beyond);
}
