//! The hash table behind large hashes, sets and sorted sets: byte keys to byte values.
//!
//! This is extendible hashing. The leading bits of a key's hash index a directory that names the
//! key's chunk, so each chunk owns one aligned range of hashes. A full chunk splits in two and two
//! sparse siblings merge; no write rehashes more than that. Clones share a chunk's contents until
//! they write to it.

mod chunk;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::{fmt, iter, slice};

use rand::seq::IteratorRandom;
use rand::{Rng, RngExt};

use crate::heap::HeapVec;
use crate::types::Written;
use crate::types::equality::same_bytes;
use chunk::{Chunk, MAX_ENTRIES, MAX_SLOTS};

/// Siblings merge once neither has more entries than this.
const SPARSE: usize = MAX_ENTRIES / 4;
/// The leading bits of a hash that give a key its position, which is also what a cursor stands for.
const POSITION_BITS: u32 = 32;
const POSITIONS: u64 = 1 << POSITION_BITS;

/// A clone copies the list of chunks, so owners keep the table in an `Arc`.
#[derive(Clone)]
pub(crate) struct Dict {
    hasher: ahash::RandomState,
    /// An index into `buckets` for each of a power of two of equal ranges of positions.
    directory: HeapVec<u32>,
    buckets: HeapVec<Bucket>,
    len: usize,
    chunk_bytes: usize,
}

/// A chunk and the positions that it owns: those whose first `depth` bits are those of `start`.
#[derive(Clone)]
struct Bucket {
    chunk: Chunk,
    start: u32,
    depth: u32,
}

impl Bucket {
    fn new(chunk: Chunk, start: u64, depth: u32) -> Self {
        Self {
            chunk,
            start: start as u32,
            depth,
        }
    }

    fn width(&self) -> u64 {
        POSITIONS >> self.depth
    }

    fn positions(&self) -> Range<u64> {
        self.start.into()..u64::from(self.start) + self.width()
    }
}

impl Dict {
    pub(crate) fn new(seed: u64) -> Self {
        Self::with_hasher(ahash::RandomState::with_seeds(seed, seed, seed, seed))
    }

    /// An empty table with the same seed.
    pub(crate) fn empty_like(&self) -> Self {
        Self::with_hasher(self.hasher.clone())
    }

    /// A table whose chunks are already split for `len` entries.
    pub(crate) fn with_capacity(len: usize, seed: u64) -> Self {
        let mut table = Self::new(seed);
        // The skew gives the densest chunk half as many again as the average.
        let count = len.div_ceil(MAX_ENTRIES * 2 / 3).next_power_of_two();
        table.take_bucket(0);
        table.directory = (0..count).map(|_| 0).collect();
        table.buckets.reserve_exact(count);
        for start in (0..count as u64).map(|index| index * (POSITIONS / count as u64)) {
            let chunk = Chunk::with_capacity(len / count);
            table.add_bucket(Bucket::new(chunk, start, count.ilog2()));
        }
        table
    }

    fn with_hasher(hasher: ahash::RandomState) -> Self {
        let chunk = Chunk::with_capacity(0);
        Self {
            hasher,
            directory: HeapVec::from_iter([0]),
            len: 0,
            chunk_bytes: chunk.heap_bytes(),
            buckets: HeapVec::from_iter([Bucket::new(chunk, 0, 0)]),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What the table points to; its owner adds the `Dict` itself.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.directory.heap_bytes() + self.buckets.heap_bytes() + self.chunk_bytes
    }

    pub(crate) fn relocate(&mut self) {
        self.directory.relocate();
        self.buckets.relocate();
        self.buckets
            .iter_mut()
            .for_each(|bucket| bucket.chunk.relocate());
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let (position, tag) = self.hash(key);
        let (_, value) = self.buckets[self.owner(position)].chunk.find(tag, key)?;
        Some(value)
    }

    pub(crate) fn insert(&mut self, key: &[u8], value: &[u8]) -> Written {
        self.insert_if(key, value, |old| !same_bytes(old, value))
    }

    /// Adds `key`, or gives it `value` if `replaces` says so of the one that it has.
    #[inline]
    pub(crate) fn insert_if(
        &mut self,
        key: &[u8],
        value: &[u8],
        replaces: impl FnOnce(&[u8]) -> bool,
    ) -> Written {
        let (position, tag) = self.hash(key);
        let mut bucket = self.owner(position);
        match self.buckets[bucket].chunk.find(tag, key) {
            Some((slot, old)) => {
                if !replaces(old) {
                    return Written::Unchanged;
                }
                self.edit(bucket, |chunk| chunk.replace(slot, key, value));
                Written::Replaced
            }
            None => {
                while self.buckets[bucket].chunk.len() == MAX_ENTRIES {
                    self.split(bucket);
                    bucket = self.owner(position);
                }
                self.edit(bucket, |chunk| chunk.add(tag, key, value));
                self.len += 1;
                Written::Added
            }
        }
    }

    pub(crate) fn remove(&mut self, key: &[u8]) -> bool {
        self.remove_with(key, |_| ()).is_some()
    }

    /// Removes `key` and returns what `read` makes of its value.
    pub(crate) fn remove_with<T>(
        &mut self,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let (position, tag) = self.hash(key);
        let bucket = self.owner(position);
        let (slot, value) = self.buckets[bucket].chunk.find(tag, key)?;
        let result = read(value);
        self.edit(bucket, |chunk| chunk.remove(slot));
        self.len -= 1;
        while let Some((bucket, sibling)) = self.sparse_siblings(position) {
            self.merge(bucket, sibling);
        }
        Some(result)
    }

    /// Gives up the room that was kept for growth.
    pub(crate) fn shrink_to_fit(&mut self) {
        for bucket in 0..self.buckets.len() {
            self.edit(bucket, Chunk::shrink_to_fit);
        }
        self.buckets.shrink_to_fit();
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.buckets.iter().flat_map(|bucket| bucket.chunk.iter())
    }

    /// A uniformly chosen entry.
    pub(crate) fn random(&self, rng: &mut impl Rng) -> Option<(&[u8], &[u8])> {
        // Every chunk is drawn from as if it had the same number of slots, or small ones would win.
        let slots = match &self.buckets[..] {
            [only] => only.chunk.slot_count(),
            _ => MAX_SLOTS,
        };
        while !self.is_empty() {
            let draw = rng.random_range(0..self.buckets.len() * MAX_SLOTS);
            let chunk = &self.buckets[draw / MAX_SLOTS].chunk;
            if let Some(entry) = chunk.entry_at(draw & (slots - 1)) {
                return Some(entry);
            }
        }
        None
    }

    /// `count` distinct entries chosen uniformly, or all of them if there are no more.
    pub(crate) fn sample(&self, count: usize, rng: &mut impl Rng) -> Vec<(&[u8], &[u8])> {
        if count > self.len / 8 {
            return self.iter().sample(rng, count.min(self.len));
        }
        let mut seen = BTreeSet::new();
        let picks = iter::from_fn(|| self.random(rng));
        picks
            .filter(|(key, _)| seen.insert(*key))
            .take(count)
            .collect()
    }

    /// Visits about `count` entries from `cursor` on and returns the next cursor, or 0 at the end.
    ///
    /// An entry that is there throughout a scan comes exactly once, however the table changes.
    pub(crate) fn scan<'a>(
        &'a self,
        mut cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a [u8], &'a [u8]),
    ) -> u64 {
        let mut visited = 0;
        while cursor < POSITIONS {
            let bucket = &self.buckets[self.owner(cursor)];
            // A pass over part of a chunk hashes all of it, so it takes at least a sixteenth. A large
            // count is rounded up to whole chunks, which need no hashing.
            let wanted = match count {
                ..MAX_ENTRIES => count - visited,
                _ => MAX_ENTRIES,
            } as u64;
            let sixteenths = (wanted * 16).div_ceil(bucket.chunk.len().max(1) as u64);
            let width = (bucket.width() * sixteenths / 16).max(bucket.width().div_ceil(16));
            let step = cursor..bucket.positions().end.min(cursor + width);
            let is_whole = step == bucket.positions();
            for (key, value) in bucket.chunk.iter() {
                if is_whole || step.contains(&self.hash(key).0) {
                    visit(key, value);
                    visited += 1;
                }
            }
            cursor = step.end;
            if visited >= count {
                return cursor % POSITIONS;
            }
        }
        0
    }

    /// The key's position, which picks its chunk, and its tag, which picks its slot there.
    #[inline(always)]
    fn hash(&self, key: &[u8]) -> (u64, u16) {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        let hash = hasher.finish();
        (skew(hash >> (u64::BITS - POSITION_BITS)), hash as u16)
    }

    #[inline]
    fn directory_index(&self, position: u64) -> usize {
        ((position * self.directory.len() as u64) >> POSITION_BITS) as usize
    }

    #[inline]
    fn owner(&self, position: u64) -> usize {
        self.directory[self.directory_index(position)] as usize
    }

    #[inline(always)]
    fn edit(&mut self, bucket: usize, change: impl FnOnce(&mut Chunk)) {
        let chunk = &mut self.buckets[bucket].chunk;
        self.chunk_bytes -= chunk.heap_bytes();
        change(chunk);
        self.chunk_bytes += chunk.heap_bytes();
    }

    #[cold]
    fn split(&mut self, index: usize) {
        let whole = self.take_bucket(index);
        if self.directory.len() == 1 << whole.depth {
            self.directory = self
                .directory
                .iter()
                .flat_map(|&bucket| [bucket; 2])
                .collect();
        }
        let start = u64::from(whole.start);
        let middle = start + whole.width() / 2;
        let mut halves = [MAX_ENTRIES; 2].map(Chunk::with_capacity);
        let half_of = |key: &[u8]| usize::from(self.hash(key).0 >= middle);
        whole.chunk.distribute(&mut halves, half_of);
        for (half, start) in halves.into_iter().zip([start, middle]) {
            self.add_bucket(Bucket::new(half, start, whole.depth + 1));
        }
    }

    /// The bucket that owns `position` and the other half of its range, if they should merge.
    #[inline]
    fn sparse_siblings(&self, position: u64) -> Option<(usize, usize)> {
        let index = self.owner(position);
        let bucket = &self.buckets[index];
        if bucket.depth == 0 || bucket.chunk.len() > SPARSE {
            return None;
        }
        let other = self.owner(position ^ bucket.width());
        let sibling = &self.buckets[other];
        (sibling.depth == bucket.depth && sibling.chunk.len() <= SPARSE).then_some((index, other))
    }

    #[cold]
    fn merge(&mut self, one: usize, other: usize) {
        // The later one goes first, because taking a bucket moves the last into its place.
        let [one, other] = [one.max(other), one.min(other)].map(|index| self.take_bucket(index));
        let mut whole = Chunk::with_capacity(one.chunk.len() + other.chunk.len());
        for half in [&one, &other] {
            half.chunk.distribute(slice::from_mut(&mut whole), |_| 0);
        }
        let start = one.start.min(other.start);
        self.add_bucket(Bucket::new(whole, start.into(), one.depth - 1));

        let mut pairs = self.directory.chunks_exact(2);
        if pairs.all(|pair| pair[0] == pair[1]) {
            self.directory = self.directory.iter().copied().step_by(2).collect();
            self.buckets.shrink_to_fit();
        }
    }

    fn add_bucket(&mut self, bucket: Bucket) {
        self.chunk_bytes += bucket.chunk.heap_bytes();
        self.buckets.push(bucket);
        self.register(self.buckets.len() - 1);
    }

    /// Takes a bucket out. Its positions have no owner until `add_bucket` gives them one.
    fn take_bucket(&mut self, index: usize) -> Bucket {
        let bucket = self.buckets.swap_remove(index);
        self.chunk_bytes -= bucket.chunk.heap_bytes();
        if index < self.buckets.len() {
            self.register(index);
        }
        bucket
    }

    /// Points the directory at a bucket for all the positions that it owns.
    fn register(&mut self, index: usize) {
        let Range { start, end } = self.buckets[index].positions();
        let owned = self.directory_index(start)..self.directory_index(end);
        self.directory[owned].fill(index as u32);
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        for bucket in self.buckets.iter() {
            bucket.chunk.validate();
            for (key, value) in bucket.chunk.iter() {
                assert!(bucket.positions().contains(&self.hash(key).0));
                assert_eq!(self.get(key), Some(value));
            }
        }
        assert_eq!(
            self.buckets.iter().map(Bucket::width).sum::<u64>(),
            POSITIONS
        );
        assert_eq!(self.iter().count(), self.len);
        let chunk_bytes = self.buckets.iter().map(|bucket| bucket.chunk.heap_bytes());
        assert_eq!(chunk_bytes.sum::<usize>(), self.chunk_bytes);
    }
}

/// Makes the first positions twice as crowded as the last: x becomes (2x + x²) / 3 on the unit range.
///
/// Evenly filled chunks would all grow and split together. Memory would then come in waves, and no
/// chunk could use the blocks that the others had outgrown.
#[inline]
fn skew(position: u64) -> u64 {
    (2 * position + ((position * position) >> POSITION_BITS)) / 3
}

impl fmt::Debug for Dict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        let entries = self.iter().map(|(key, value)| (text(key), text(value)));
        f.debug_map().entries(entries).finish()
    }
}
