//! A large list: a deque of shared chunks, none of them empty.
//!
//! Each chunk knows the number of its first element, so an index is found by bisection. Numbers
//! wrap and only their differences count, so a change renumbers nothing but the chunks between it
//! and one end. Those are detached and attached again, which is also when sparse neighbours merge.

use std::ops::Range;

use super::chunk::Chunk;
use super::{End, matching_indexes};
use crate::heap::Arc;
use crate::types::deque::Deque;

const CHUNK_LEN: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct Chain {
    links: Deque<Link>,
    totals: Totals,
}

#[derive(Clone, Debug)]
struct Link {
    first_number: usize,
    chunk: Arc<Chunk>,
}

/// Sums over the attached chunks.
#[derive(Clone, Debug, Default, PartialEq)]
struct Totals {
    len: usize,
    content_bytes: usize,
    heap_bytes: usize,
}

impl Totals {
    fn add(&mut self, chunk: &Chunk) {
        self.len += chunk.len();
        self.content_bytes += chunk.content_bytes();
        self.heap_bytes += chunk.heap_bytes();
    }

    fn subtract(&mut self, chunk: &Chunk) {
        self.len -= chunk.len();
        self.content_bytes -= chunk.content_bytes();
        self.heap_bytes -= chunk.heap_bytes();
    }
}

impl Chain {
    pub(super) fn len(&self) -> usize {
        self.totals.len
    }

    pub(super) fn content_bytes(&self) -> usize {
        self.totals.content_bytes
    }

    /// Counts the `Arc` that holds the chain too.
    pub(super) fn heap_bytes(&self) -> usize {
        Arc::<Self>::BLOCK_SIZE + self.links.heap_bytes() + self.totals.heap_bytes
    }

    pub(super) fn relocate(&mut self) {
        let chunks = self
            .links
            .relocate()
            .filter_map(|link| link.chunk.relocate_block());
        chunks.for_each(Chunk::relocate);
    }

    pub(super) fn get(&self, index: usize) -> Option<&[u8]> {
        let (link, offset) = self.locate(index)?;
        Some(self.links[link].chunk.get(offset))
    }

    #[inline]
    pub(super) fn peek(&self, end: End) -> Option<&[u8]> {
        let chunk = self.outermost(end)?;
        Some(chunk.get(end.edge(chunk.len() - 1)))
    }

    pub(super) fn range(
        &self,
        indexes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        let Range { start, end } = indexes;
        let first = self.locate(start).filter(|_| start < end);
        let links = first.map_or(0..0, |(first, _)| first..self.links_starting_before(end));
        self.links.range(links).flat_map(move |link| {
            let base = self.first_index(link);
            let within = start.saturating_sub(base)..link.chunk.len().min(end - base);
            link.chunk.range(within)
        })
    }

    pub(super) fn push(&mut self, end: End, element: &[u8]) {
        match self.outermost(end) {
            Some(chunk) if chunk.len() < CHUNK_LEN => {}
            Some(_) => {
                self.edit_outermost(end, Chunk::shrink_to_fit);
                self.link(end, Arc::default());
            }
            None => self.link(end, Arc::default()),
        }
        self.edit_outermost(end, |chunk| chunk.insert(end.edge(chunk.len()), element));
    }

    /// Removes `count` elements at one end, or all if there are no more.
    pub(super) fn discard(&mut self, end: End, mut count: usize) {
        while count > 0
            && let Some(len) = self.outermost(end).map(Chunk::len)
        {
            if count < len {
                return self.edit_outermost(end, |chunk| chunk.remove(end.run(count, len)));
            }
            self.detach(end);
            count -= len;
        }
    }

    pub(super) fn replace(&mut self, index: usize, element: &[u8]) {
        if let Some((link, offset)) = self.locate(index) {
            self.edit(link, |chunk| chunk.replace(offset, element));
        }
    }

    pub(super) fn insert(&mut self, index: usize, element: &[u8]) {
        let Some((link, offset)) = self.locate(index) else {
            return self.push(End::Back, element);
        };
        let (end, passed) = match self.links.len() - 1 - link {
            after if after < link => (End::Back, after),
            _ => (End::Front, link),
        };
        let passed: Vec<_> = (0..passed).filter_map(|_| self.detach(end)).collect();
        self.edit_outermost(end, |chunk| chunk.insert(offset, element));
        self.split_if_overfull(end);
        self.reattach(end, passed);
    }

    pub(super) fn remove_matching(&mut self, element: &[u8], from: End, limit: usize) -> usize {
        let (mut removed, mut passed) = (0, Vec::new());
        while removed < limit
            && let Some(mut chunk) = self.detach(from)
        {
            let elements = chunk.range(0..chunk.len());
            for index in matching_indexes(elements, element, from, limit - removed) {
                chunk.make_mut().remove(index..index + 1);
                removed += 1;
            }
            passed.push(chunk);
        }
        self.reattach(from, passed);
        removed
    }

    pub(super) fn shrink_to_fit(&mut self) {
        if self.links.len() > 0 {
            self.edit_outermost(End::Back, Chunk::shrink_to_fit);
        }
        self.links.shrink_to_fit();
    }

    fn first_index(&self, link: &Link) -> usize {
        link.first_number.wrapping_sub(self.links[0].first_number)
    }

    fn links_starting_before(&self, index: usize) -> usize {
        self.links
            .partition_point(|link| self.first_index(link) < index)
    }

    /// The link that holds `index`, and the index within its chunk.
    #[inline]
    fn locate(&self, index: usize) -> Option<(usize, usize)> {
        if index >= self.len() {
            return None;
        }
        // Pushes leave the inner chunks full, and then there is nothing to search for.
        let guess = (index + CHUNK_LEN - self.links[0].chunk.len()) / CHUNK_LEN;
        let offset = index - self.first_index(&self.links[guess]);
        if offset < self.links[guess].chunk.len() {
            return Some((guess, offset));
        }
        let link = self.links_starting_before(index + 1) - 1;
        Some((link, index - self.first_index(&self.links[link])))
    }

    #[inline]
    fn outermost(&self, end: End) -> Option<&Chunk> {
        let link = match end {
            End::Front => self.links.front(),
            End::Back => self.links.back(),
        };
        link.map(|link| &*link.chunk)
    }

    #[inline(always)]
    fn edit(&mut self, link: usize, change: impl FnOnce(&mut Chunk)) {
        let chunk = &mut self.links[link].chunk;
        self.totals.subtract(chunk);
        change(chunk.make_mut());
        self.totals.add(chunk);
    }

    /// Changes the chunk at one end, which is the only place where its length may change.
    #[inline]
    fn edit_outermost(&mut self, end: End, change: impl FnOnce(&mut Chunk)) {
        let old_len = self.len();
        self.edit(end.run(1, self.links.len()).start, change);
        if end == End::Front {
            let gained = self.len().wrapping_sub(old_len);
            self.links[0].first_number = self.links[0].first_number.wrapping_sub(gained);
        }
    }

    fn link(&mut self, end: End, chunk: Arc<Chunk>) {
        let base = self.links.front().map_or(0, |link| link.first_number);
        let first_number = match end {
            End::Front => base.wrapping_sub(chunk.len()),
            End::Back => base.wrapping_add(self.len()),
        };
        self.totals.add(&chunk);
        let link = Link {
            first_number,
            chunk,
        };
        self.links.insert(end.edge(self.links.len()), link);
    }

    fn detach(&mut self, end: End) -> Option<Arc<Chunk>> {
        let link = self
            .links
            .remove(end.edge(self.links.len().checked_sub(1)?));
        self.totals.subtract(&link.chunk);
        Some(link.chunk)
    }

    /// Puts back chunks that were detached in this order, less the empty ones.
    fn reattach(&mut self, end: End, chunks: Vec<Arc<Chunk>>) {
        for mut chunk in chunks.into_iter().rev().filter(|chunk| chunk.len() > 0) {
            let fits = |inner: &Chunk| inner.len() + chunk.len() <= CHUNK_LEN / 2;
            if self.outermost(end).is_some_and(fits)
                && let Some(inner) = self.detach(end)
            {
                let [front, back] = end.in_list_order([inner, chunk]);
                chunk = front;
                chunk.make_mut().append(&back);
            }
            self.link(end, chunk);
        }
    }

    fn split_if_overfull(&mut self, end: End) {
        let Some(whole) = self.outermost(end).filter(|chunk| chunk.len() > CHUNK_LEN) else {
            return;
        };
        let (len, mut outer) = (whole.len(), whole.clone());
        outer.remove(end.opposite().run(len / 2, len));
        outer.shrink_to_fit();
        self.discard(end, outer.len());
        self.edit_outermost(end, Chunk::shrink_to_fit);
        self.link(end, Arc::new(outer));
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        let mut totals = Totals::default();
        for link @ Link { chunk, .. } in self.links.iter() {
            assert!((1..=CHUNK_LEN).contains(&chunk.len()));
            assert_eq!(self.first_index(link), totals.len);
            let lengths = chunk.range(0..chunk.len()).map(<[u8]>::len);
            assert_eq!(lengths.sum::<usize>(), chunk.content_bytes());
            totals.add(chunk);
        }
        assert_eq!(totals, self.totals);
    }
}
