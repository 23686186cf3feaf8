//! The latest bytes of a history, in chunks that begin and end between transactions.
//!
//! Full chunks are shared with readers, so a writer never waits for more than one chunk's copy.

use std::collections::VecDeque;
use std::mem;
use std::ops::Deref;

use crate::sync::Arc;

/// As Redis's `repl-backlog-size`.
const DEFAULT_SIZE: usize = 1 << 20;
const MAX_CHUNK: usize = 64 << 10;

pub(in crate::engine) struct Backlog {
    /// How much is kept when no reader needs more.
    pub(in crate::engine) size: usize,
    /// Each with its offset.
    full: VecDeque<(u64, Arc<Vec<u8>>)>,
    tail: Vec<u8>,
    tail_start: u64,
    spare: Option<Vec<u8>>,
}

/// Whole transactions.
pub(crate) struct BacklogSlice {
    chunk: Arc<Vec<u8>>,
    from: usize,
    /// Nothing came after them when they were read.
    pub(crate) is_latest: bool,
}

impl Deref for BacklogSlice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.chunk[self.from..]
    }
}

impl Backlog {
    pub(in crate::engine) fn new() -> Self {
        Self {
            size: DEFAULT_SIZE,
            full: VecDeque::new(),
            tail: Vec::new(),
            tail_start: 0,
            spare: None,
        }
    }

    pub(in crate::engine) fn restart_at(&mut self, offset: u64) {
        self.full.clear();
        self.tail.clear();
        self.tail_start = offset;
    }

    pub(in crate::engine) fn start(&self) -> u64 {
        self.full.front().map_or(self.tail_start, |it| it.0)
    }

    pub(in crate::engine) fn end(&self) -> u64 {
        self.tail_start + self.tail.len() as u64
    }

    /// Returns whether that took a new chunk.
    #[inline]
    pub(in crate::engine) fn push(&mut self, bytes: &[u8]) -> bool {
        let fits = bytes.len() <= self.tail.capacity() - self.tail.len();
        match fits {
            true => self.tail.extend_from_slice(bytes),
            false => self.push_to_new_chunk(bytes),
        }
        !fits
    }

    /// The chunk to add to, if it has room for `len` more bytes.
    #[inline]
    pub(in crate::engine) fn tail_with_room(&mut self, len: usize) -> Option<&mut Vec<u8>> {
        (len <= self.tail.capacity() - self.tail.len()).then_some(&mut self.tail)
    }

    /// The bytes from `offset`, which is kept, to the end of their chunk.
    pub(in crate::engine) fn read(&self, offset: u64) -> BacklogSlice {
        if let Some(from) = offset.checked_sub(self.tail_start) {
            let chunk = Arc::new(self.tail[from as usize..].to_vec());
            return BacklogSlice {
                chunk,
                from: 0,
                is_latest: true,
            };
        }
        let (start, chunk) = &self.full[self.full.partition_point(|it| it.0 <= offset) - 1];
        BacklogSlice {
            chunk: chunk.clone(),
            from: (offset - start) as usize,
            is_latest: start + chunk.len() as u64 == self.end(),
        }
    }

    /// Drops what exceeds the size, but nothing from `needed` on.
    pub(in crate::engine) fn trim(&mut self, needed: u64) {
        while let Some((start, chunk)) = self.full.front()
            && self.end() - start > self.size as u64
            && start + chunk.len() as u64 <= needed
        {
            let freed = (self.full.pop_front()).and_then(|(_, chunk)| Arc::into_inner(chunk));
            if let Some(mut chunk) = freed.filter(|it| it.capacity() == self.chunk_size()) {
                chunk.clear();
                self.spare = Some(chunk);
            }
        }
    }

    fn chunk_size(&self) -> usize {
        (self.size / 16).clamp(256, MAX_CHUNK)
    }

    #[cold]
    fn push_to_new_chunk(&mut self, bytes: &[u8]) {
        let mut tail = mem::take(&mut self.tail);
        // The bounds on memory count bytes, so no chunk may be mostly room.
        if tail.len() < tail.capacity() - tail.capacity() / 8 {
            tail.shrink_to_fit();
        }
        self.add_full(tail);
        let size = self.chunk_size();
        if bytes.len() > size {
            return self.add_full(bytes.to_vec());
        }
        self.tail = (self.spare.take()).unwrap_or_else(|| Vec::with_capacity(size));
        self.tail.extend_from_slice(bytes);
    }

    fn add_full(&mut self, chunk: Vec<u8>) {
        let start = self.tail_start;
        self.tail_start += chunk.len() as u64;
        if !chunk.is_empty() {
            self.full.push_back((start, Arc::new(chunk)));
        }
    }
}
