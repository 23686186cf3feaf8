//! A stream's entries, in blocks that are found by their first ID.

use std::iter;
use std::ops::RangeInclusive;

use super::{Block, BlockLimits, Fields, StreamId};
use crate::heap::Arc;
use crate::types::ordered_map::OrderedMap;

#[derive(Clone, Debug, Default)]
pub(crate) struct Entries {
    blocks: OrderedMap<StreamId, Arc<Block>>,
    len: usize,
}

impl Entries {
    pub(super) const NONE: Self = Self {
        blocks: OrderedMap::EMPTY,
        len: 0,
    };

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn block_count(&self) -> usize {
        self.blocks.len()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.blocks.heap_bytes()
    }

    pub(super) fn relocate(&mut self) {
        self.blocks.relocate();
    }

    pub(crate) fn get(&self, id: StreamId) -> Option<Fields<'_>> {
        let (_, fields) = self.range_rev(id..=id).next()?;
        Some(fields)
    }

    pub(crate) fn contains(&self, id: StreamId) -> bool {
        self.get(id).is_some()
    }

    pub(crate) fn first(&self) -> Option<(StreamId, Fields<'_>)> {
        self.range(StreamId::ALL).next()
    }

    pub(crate) fn last(&self) -> Option<(StreamId, Fields<'_>)> {
        self.range_rev(StreamId::ALL).next()
    }

    pub(crate) fn range(
        &self,
        ids: RangeInclusive<StreamId>,
    ) -> impl Iterator<Item = (StreamId, Fields<'_>)> {
        self.blocks(ids.clone())
            .flat_map(move |block| block.entries(block.find(&ids)))
    }

    /// The entries with these IDs, newest first.
    pub(crate) fn range_rev(
        &self,
        ids: RangeInclusive<StreamId>,
    ) -> impl Iterator<Item = (StreamId, Fields<'_>)> {
        let (start, mut end) = (*ids.start(), Some(*ids.end()));
        let blocks = iter::from_fn(move || {
            let end_now = end.filter(|end| *end >= start)?;
            let (first, block) = self.blocks.last_where(|first| *first <= end_now)?;
            end = first.previous();
            Some(block)
        });
        blocks.flat_map(move |block| block.entries(block.find(&ids)).rev())
    }

    /// The blocks whose spans overlap these IDs.
    pub(crate) fn blocks(&self, ids: RangeInclusive<StreamId>) -> impl Iterator<Item = &Block> {
        let (start, end) = ids.into_inner();
        let from = (self.blocks.last_where(|first| *first <= start))
            .filter(|(_, block)| block.span().contains(&start))
            .map_or(start, |(first, _)| *first);
        (self.blocks.iter_past(move |first| *first < from))
            .take_while(move |(first, _)| **first <= end)
            .map(|(_, block)| &**block)
    }

    /// Adds an entry after all that are left. `fields` alternates names and values.
    #[inline]
    pub(super) fn append(&mut self, id: StreamId, fields: &[&[u8]], limits: BlockLimits) {
        match self.blocks.last() {
            Some((_, last)) if id <= *last.span().end() => {
                return self.append_again(id, fields, limits);
            }
            Some((&first, last)) if last.has_room_for(fields, limits) => {
                self.len += 1;
                return self.edit(first, |last| last.push(id, fields));
            }
            Some((&first, last)) if last.has_spare_room() => self.edit(first, Block::shrink),
            _ => {}
        }
        self.len += 1;
        self.blocks.insert(id, Arc::new(Block::new(id, fields)));
    }

    /// Appends among the IDs of removed entries, as XSETID allows. No two spans may overlap.
    #[cold]
    fn append_again(&mut self, id: StreamId, fields: &[&[u8]], limits: BlockLimits) {
        while let Some((&first, last)) = self.blocks.last()
            && id <= *last.span().end()
        {
            match id.previous().filter(|end| first <= *end) {
                Some(end) => self.edit(first, |last| last.end_at(end)),
                None => _ = self.blocks.remove(&first),
            }
        }
        self.append(id, fields, limits);
    }

    pub(super) fn push_block(&mut self, block: Block) -> Result<(), &'static str> {
        let first = *block.span().start();
        let end = self
            .blocks
            .last()
            .map_or(StreamId::MIN, |(_, last)| *last.span().end());
        if first <= end {
            return Err("a stream's blocks are out of order");
        }
        self.len += block.len();
        self.blocks.insert(first, Arc::new(block));
        Ok(())
    }

    /// Removes the entries with these IDs. A block that they leave empty goes too if `drops` says so.
    pub(super) fn remove(&mut self, ids: RangeInclusive<StreamId>, drops: impl Fn(&Block) -> bool) {
        let mut next = Some(*ids.start());
        while let Some(block) = next.and_then(|start| self.blocks(start..=*ids.end()).next()) {
            let ((first, last), indexes) = (block.span().into_inner(), block.find(&ids));
            let is_dropped = indexes.len() == block.len() && drops(block);
            self.len -= indexes.len();
            if is_dropped {
                self.blocks.remove(&first);
            } else {
                self.edit(first, |block| block.remove(indexes));
            }
            next = last.next().filter(|next| ids.contains(next));
        }
    }

    #[inline]
    fn edit(&mut self, first: StreamId, change: impl FnOnce(&mut Block)) {
        self.blocks.update(&first, |block| change(block.make_mut()));
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        self.blocks.validate();
        assert_eq!(self.range(StreamId::ALL).count(), self.len);
        assert!(self.range(StreamId::ALL).is_sorted_by(|a, b| a.0 < b.0));
        let spans = || self.blocks.iter().map(|(_, block)| block.span());
        assert!(spans().all(|span| !span.is_empty()));
        assert!(spans().is_sorted_by(|a, b| a.end() < b.start()));
    }
}
