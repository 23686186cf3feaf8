//! A hash table whose slots are sorted by hash.
//!
//! Each tag has a home, in proportion to its value, and lives there or as little further right
//! as the order allows (ordered linear probing). So there are no tombstones, a table can have any
//! size and stay dense, resizing is one sequential pass that reads no key, and a tag is a cursor
//! that no resize disturbs. Probes never wrap around: the last slot is always empty.

use std::{hint, iter};

use rand::Rng;
use rand::seq::IndexedRandom;

use super::Millis;
use super::lock_free::Slots;
use super::slot::{Slot, Tag};
use crate::heap;
use crate::types::object::Object;

/// Slots that a probe compares at once, without a branch.
const WINDOW: usize = 4;
/// Slots added when a run reaches the end of the table.
const TAIL_STEP: usize = 2;
/// A table does not shrink if that would leave a key further than this from its home.
const MAX_DISTANCE_AFTER_SHRINKING: usize = 128;
/// A larger value's parts are not moved, since a visit to each would hold the lock for too long.
const MAX_RELOCATED: usize = 8 << 20;

/// Once a reader has met a private slot, this many overwrites of the table make no other. So keys
/// that are only written soon go in place, and readers seldom need the lock.
const PUBLIC_WRITES: u8 = 63;

/// The size of a table, to go back to.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    homes: u32,
    slots: usize,
}

#[derive(Default)]
pub(crate) struct Table {
    slots: Slots,
    len: u32,
    shrink_at: u32,
    /// How many more overwrites leave their slot public.
    public_writes: u8,
}

impl Table {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        Self::heap_bytes_for(self.slots.len())
    }

    #[inline]
    fn heap_bytes_for(slots: usize) -> usize {
        match slots {
            0 => 0,
            _ => heap::block_size(slots * size_of::<Slot>()),
        }
    }

    #[inline]
    pub(crate) fn slot(&self, index: usize) -> &Slot {
        &self.slots[index]
    }

    #[inline(always)]
    pub(super) fn slots(&self) -> &Slots {
        &self.slots
    }

    /// Puts a slot with the same tag in the place of the one at `index`.
    #[inline(always)]
    pub(crate) fn replace(&mut self, index: usize, slot: Slot) -> Slot {
        self.slots.replace(index, slot)
    }

    /// The object at `index`, after copying its entry if that is shared.
    #[inline]
    pub(crate) fn object_mut(&mut self, index: usize) -> Option<&mut Object> {
        self.slots.object_mut(index)
    }

    /// The inline string at `index`, after copying its entry if anybody else may have it.
    pub(crate) fn inline_text_mut(&mut self, index: usize) -> Option<&mut [u8]> {
        self.slots.text_mut(index)
    }

    /// See [`Slots::overwrite`].
    #[inline(always)]
    pub(crate) fn overwrite(
        &mut self,
        index: usize,
        text: &[u8],
        deadline: Option<Millis>,
    ) -> bool {
        (self.slots).overwrite(index, text, deadline, || hides(&mut self.public_writes))
    }

    /// See [`Slots::replace_text`].
    #[inline(always)]
    pub(crate) fn replace_text(&mut self, index: usize, text: &[u8], deadline: Option<Millis>) {
        (self.slots).replace_text(index, text, deadline, || hides(&mut self.public_writes));
    }

    /// Lets lock-free readers follow the slot at `index`.
    pub(crate) fn make_public(&mut self, index: usize) {
        self.slots.make_public(index);
        self.public_writes = PUBLIC_WRITES;
    }

    /// The first slot with this tag that `wanted` accepts.
    #[inline(always)]
    pub(crate) fn find(&self, tag: Tag, wanted: impl Fn(&Slot) -> bool) -> Option<(usize, &Slot)> {
        if self.is_empty() {
            return None;
        }
        let mut index = self.seek(tag);
        loop {
            let slot = &self.slots[index];
            if slot.tag() != tag || slot.is_empty() {
                return None;
            }
            if wanted(slot) {
                return Some((index, slot));
            }
            index += 1;
        }
    }

    /// Starts to load the slots where a search for `tag` begins.
    #[inline]
    pub(crate) fn prefetch_home(&self, tag: Tag) {
        if let Some([first, .., last]) =
            self.slots[home(tag, self.homes())..].first_chunk::<WINDOW>()
        {
            hint::black_box(first.word() ^ last.word());
        }
    }

    /// Starts to load the entry that `tag` most likely belongs to.
    #[inline]
    pub(crate) fn prefetch_entry(&self, tag: Tag) {
        let slot = self.slots.get(self.seek(tag));
        if let Some(slot) = slot.filter(|slot| !slot.is_empty() && slot.tag() == tag) {
            hint::black_box(slot.entry().key().last().copied());
        }
    }

    /// Every slot, empty ones included.
    #[inline]
    pub(crate) fn all_slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The slots from `tag` on, empty ones included.
    #[inline]
    pub(crate) fn slots_from(&self, tag: Tag) -> &[Slot] {
        &self.slots[self.seek(tag)..]
    }

    /// The occupied slots from `tag` on, in order.
    pub(crate) fn iter_from(&self, tag: Tag) -> impl Iterator<Item = &Slot> {
        self.slots_from(tag).iter().filter(|slot| !slot.is_empty())
    }

    /// Any occupied slot, each as likely as another.
    pub(crate) fn pick(&self, rng: &mut impl Rng) -> Option<&Slot> {
        iter::from_fn(|| self.slots.choose(rng)).find(|slot| !slot.is_empty())
    }

    /// Adds a slot whose key is absent, and returns its index.
    #[inline(always)]
    pub(crate) fn insert(&mut self, slot: Slot, shard: u8) -> usize {
        if let Some(homes) = self.grown_homes(shard) {
            self.rebuild(homes);
        }
        let index = self.seek(slot.tag());
        self.slots.shift_in(index, slot);
        self.len += 1;
        if self.slots.last().is_some_and(|last| !last.is_empty()) {
            self.resize(self.homes(), self.slots.len() + TAIL_STEP);
        }
        index
    }

    /// The most bytes that the next insert can add.
    pub(crate) fn growth_bound(&self, shard: u8) -> usize {
        let slots = self
            .grown_homes(shard)
            .map_or(0, |homes| slots_for(homes) - self.homes() as usize);
        self.growth_by(slots + TAIL_STEP)
    }

    /// The bytes that `count` inserts add, with a longer tail than tables have on average.
    pub(crate) fn growth_for(&self, count: u32, shard: u8) -> usize {
        let mut homes = self.homes();
        while self.len + count > capacity(homes) {
            homes = grown(homes, shard);
        }
        let rebuilt = (homes > self.homes()).then(|| slots_for(homes));
        let added = rebuilt.unwrap_or(0).saturating_sub(self.slots.len());
        self.growth_by(added + (count as usize / 4).min(4 * TAIL_STEP))
    }

    fn growth_by(&self, slots: usize) -> usize {
        Self::heap_bytes_for(self.slots.len() + slots) - self.heap_bytes()
    }

    /// Moves the blocks that a compaction wants and nobody shares. Returns the bytes looked at.
    pub(crate) fn relocate(&mut self) -> usize {
        if self.slots.should_move() {
            self.resize(self.homes(), self.slots.len());
        }
        let mut bytes = self.heap_bytes();
        for index in 0..self.slots.len() {
            if !self.slots[index].is_empty() {
                bytes += self.relocate_entry(index);
            }
        }
        bytes
    }

    fn relocate_entry(&mut self, index: usize) -> usize {
        let entry = self.slots[index].entry();
        let size = entry.size();
        let visits_parts = size <= MAX_RELOCATED && entry.is_unique();
        if entry.should_move() {
            self.slots.move_entry(index);
        }
        if visits_parts && let Some(object) = self.object_mut(index) {
            object.relocate();
        }
        size
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, index: usize) -> Slot {
        let homes = self.homes();
        let removed = self.slots.shift_out(index, |tag| home(tag, homes));
        self.len -= 1;
        if self.len <= self.shrink_at {
            self.shrink();
        }
        removed
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent {
            homes: self.homes(),
            slots: self.slots.len(),
        }
    }

    /// Undoes growth, if the keys fit in the earlier size.
    pub(crate) fn shrink_back(&mut self, to: Extent) {
        if self.slots.len() > to.slots && self.len <= capacity(to.homes) {
            self.rebuild(to.homes);
        }
    }

    #[inline(always)]
    fn homes(&self) -> u32 {
        self.slots.homes()
    }

    #[inline(always)]
    fn seek(&self, tag: Tag) -> usize {
        seek(&self.slots, self.homes(), tag, |slot| slot.bits)
    }

    /// The size to grow to, if there is no room for one more key.
    #[inline]
    fn grown_homes(&self, shard: u8) -> Option<u32> {
        (self.len >= capacity(self.homes())).then(|| grown(self.homes(), shard))
    }

    #[cold]
    pub(crate) fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self::default();
            return;
        }
        // Deleting in scan order leaves the rest bunched, and a smaller table would be one run.
        let homes = self.len + self.len / 2 + 1;
        let bunched = self
            .placements(homes)
            .any(|(home, index)| index - home > MAX_DISTANCE_AFTER_SHRINKING);
        if bunched {
            self.shrink_at = self.len / 2;
        } else {
            self.rebuild(homes);
        }
    }

    /// The home and the index that each key would have among this many homes.
    fn placements(&self, homes: u32) -> impl Iterator<Item = (usize, usize)> {
        self.iter_from(Tag::default()).scan(0, move |free, slot| {
            let home = home(slot.tag(), homes);
            let index = home.max(*free);
            *free = index + 1;
            Some((home, index))
        })
    }

    #[cold]
    fn rebuild(&mut self, homes: u32) {
        let end = self
            .placements(homes)
            .last()
            .map_or(0, |(_, index)| index + 1);
        self.resize(homes, (end + 1).max(slots_for(homes)));
        self.shrink_at = if homes > 8 { homes / 3 } else { 0 };
    }

    #[cold]
    fn resize(&mut self, homes: u32, size: usize) {
        let (mut slots, mut free) = (Slots::new(size, homes), 0);
        for old in 0..self.slots.len() {
            if !self.slots[old].is_empty() {
                let index = home(self.slots[old].tag(), homes).max(free);
                slots.replace(index, self.slots.replace(old, Slot::empty()));
                free = index + 1;
            }
        }
        self.slots = slots;
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn validate(&self) {
        let occupied = self
            .slots
            .iter()
            .enumerate()
            .filter(|(_, slot)| !slot.is_empty());
        let indices: Vec<_> = occupied.map(|(index, _)| index).collect();
        assert_eq!(indices.len(), self.len());
        assert!(
            self.placements(self.homes())
                .map(|(_, index)| index)
                .eq(indices)
        );
        assert!(self.iter_from(Tag::default()).map(Slot::tag).is_sorted());
        assert!(self.slots.last().is_none_or(Slot::is_empty));
        assert_eq!(self.is_empty(), self.slots.is_empty());
    }
}

/// Whether the next overwrite makes its slot private.
#[inline(always)]
fn hides(public_writes: &mut u8) -> bool {
    let before = *public_writes;
    *public_writes = before.saturating_sub(1);
    before == 0
}

/// Where `tag` is or would go. From its home on, all the slots that sort before it come first.
#[inline(always)]
pub(super) fn seek<S>(slots: &[S], homes: u32, tag: Tag, bits: impl Fn(&S) -> u32) -> usize {
    let sorts_before = move |slot: &S| bits(slot) < tag.bits();
    let mut index = home(tag, homes);
    if let Some(window) = slots.get(index..index + WINDOW) {
        let before = window.iter().filter(|slot| sorts_before(slot)).count();
        index += before;
        if before < WINDOW {
            return index;
        }
    }
    seek_on(slots, index, sorts_before)
}

#[inline(never)]
fn seek_on<S>(slots: &[S], mut index: usize, sorts_before: impl Fn(&S) -> bool) -> usize {
    for _ in 0..3 {
        let Some(window) = slots.get(index..index + 2 * WINDOW) else {
            break;
        };
        let before = window.iter().filter(|slot| sorts_before(slot)).count();
        index += before;
        if before < window.len() {
            return index;
        }
    }
    // Keys inserted in scan order form one long run, which bisection keeps cheap.
    index + slots[index..].partition_point(sorts_before)
}

/// One step differs by shard. Otherwise all would grow together, and the blocks that they leave
/// would come faster than new entries can fill them.
#[inline]
fn grown(homes: u32, shard: u8) -> u32 {
    match homes {
        ..128 => homes + homes.max(2),
        128..160 => homes + homes / 4 + u32::from(shard) * 40 / 256,
        _ => homes + homes / 4,
    }
}

/// The homes, and a tail that the last run seldom outgrows: moving a large table leaves a hole.
#[inline]
fn slots_for(homes: u32) -> usize {
    homes as usize + WINDOW - 1 + (homes as usize / 64).min(24)
}

/// At most seven homes in eight are filled.
#[inline]
fn capacity(homes: u32) -> u32 {
    homes - homes.div_ceil(8)
}

#[inline]
pub(super) fn home(tag: Tag, homes: u32) -> usize {
    ((u64::from(tag.bits()) * u64::from(homes)) >> 32) as usize
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::engine::store::Entry;

    fn insert(table: &mut Table, hash: u32, id: usize) {
        let entry = Entry::with_text(&id.to_le_bytes(), b"", None);
        let bound = table.heap_bytes() + table.growth_bound(77);
        table.insert(Slot::new(Tag::from_hash(hash), entry, false, 0), 77);
        assert!(table.heap_bytes() <= bound);
    }

    fn remove(table: &mut Table, hash: u32, id: usize) {
        let is_it = |slot: &Slot| slot.entry().key() == id.to_le_bytes();
        let (index, _) = table.find(Tag::from_hash(hash), is_it).unwrap();
        table.remove(index);
        assert!(table.find(Tag::from_hash(hash), is_it).is_none());
    }

    #[test]
    fn keys_are_found_through_growth_collisions_and_shrinking() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut hash = || [0, u32::MAX, rng.random(), rng.random()][rng.random_range(0..4)];
        let mut keys: Vec<_> = (0..600).map(|id| (hash(), id)).collect();
        let mut table = Table::default();
        for &(hash, id) in &keys {
            insert(&mut table, hash, id);
            table.validate();
        }
        keys.shuffle(&mut rng);
        for &(hash, id) in &keys {
            remove(&mut table, hash, id);
            table.validate();
        }
        assert_eq!(table.heap_bytes(), 0);
    }

    #[test]
    fn deleting_in_hash_order_never_bunches_the_rest() {
        let hash = |id: usize| (id as u32) << 20;
        let mut table = Table::default();
        (0..4096).for_each(|id| insert(&mut table, hash(id), id));
        for id in 0..4096 {
            remove(&mut table, hash(id), id);
            if id % 64 == 0 {
                let mut placements = table.placements(table.homes());
                assert!(placements.all(|(home, at)| at - home <= MAX_DISTANCE_AFTER_SHRINKING));
            }
        }
    }
}
