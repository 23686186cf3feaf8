//! One chunk of a [`Dict`](super::Dict): a small linear-probing table over an arena of entries.
//!
//! A slot holds 16 bits of its key's hash, so probing and resizing hash nothing, and the place of
//! its entry. A short entry lies in the arena as two length bytes, the key and the value. A long
//! one has a shared allocation of its own, so copying a chunk never copies it.
//!
//! Clones share the slots and the arena, not the chunk around them. So chunks lie side by side in
//! their table, where they stay cached, and a lookup waits for memory twice: a slot, then its entry.

use std::{hint, mem};

use crate::heap::{Arc, HeapVec, block_size};
use crate::types::equality::same_bytes;

pub(super) const MAX_SLOTS: usize = 512;
pub(super) const MAX_ENTRIES: usize = capacity(MAX_SLOTS);
const MIN_SLOTS: usize = 8;
/// The most that a key and its value may measure together and still lie in the arena.
const MAX_SHORT: usize = 128;
const LENGTH_BYTES: usize = 2;
/// Places below this are offsets into the arena; the others count the long entries.
const FIRST_LONG: usize = u16::MAX as usize - MAX_ENTRIES;

// A full arena, with the quarter of garbage and room that `make_room` leaves, can be addressed.
const _: () = assert!(block_size(MAX_ENTRIES * (LENGTH_BYTES + MAX_SHORT) * 5 / 4) < FIRST_LONG);

const fn capacity(slots: usize) -> usize {
    slots / 4 * 3
}

#[derive(Clone, Copy, PartialEq)]
struct Slot {
    tag: u16,
    place: u16,
}

impl Slot {
    const VACANT: Self = Self::new(0, u16::MAX as usize);

    const fn new(tag: u16, place: usize) -> Self {
        let place = place as u16;
        Self { tag, place }
    }

    fn is_vacant(self) -> bool {
        self.place == Self::VACANT.place
    }

    fn long_index(self) -> Option<usize> {
        usize::from(self.place).checked_sub(FIRST_LONG)
    }
}

#[derive(Clone)]
struct LongEntry {
    key_and_value: Arc<[u8]>,
    key_len: u32,
    tag: u16,
}

impl LongEntry {
    fn heap_bytes(&self) -> usize {
        self.key_and_value.block_size()
    }
}

#[derive(Clone, Default)]
struct LongEntries {
    entries: HeapVec<LongEntry>,
    /// The sum of what the entries point to.
    bytes: usize,
}

#[derive(Clone)]
pub(super) struct Chunk {
    slots: Arc<[Slot]>,
    arena: Arc<[u8]>,
    long: Option<Arc<LongEntries>>,
    /// How far the arena is filled.
    used: u16,
    /// Bytes of the arena that belong to removed entries.
    garbage: u16,
    len: u16,
}

impl Chunk {
    pub(super) fn with_capacity(entries: usize) -> Self {
        let slots = (entries * 4).div_ceil(3).next_power_of_two();
        Self {
            slots: Arc::filled(Slot::VACANT, slots.max(MIN_SLOTS)),
            arena: new_arena(0),
            long: None,
            used: 0,
            garbage: 0,
            len: 0,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    pub(super) fn slot_count(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        let long = self.long.as_ref().map_or(0, |long| {
            Arc::<LongEntries>::BLOCK_SIZE + long.entries.heap_bytes() + long.bytes
        });
        self.slots.block_size() + self.arena.block_size() + long
    }

    pub(super) fn relocate(&mut self) {
        self.slots.relocate();
        self.arena.relocate();
        if let Some(long) = self.long.as_mut().and_then(|it| it.relocate_block()) {
            long.entries.relocate();
            long.entries
                .iter_mut()
                .for_each(|it| it.key_and_value.relocate());
        }
    }

    /// The slot that holds `key`, and its value.
    #[inline(always)]
    pub(super) fn find(&self, tag: u16, key: &[u8]) -> Option<(usize, &[u8])> {
        let mut index = self.wrap(tag.into());
        loop {
            let slot = self.slots[index];
            if slot.is_vacant() {
                return None;
            }
            if slot.tag == tag {
                let (candidate, value) = self.entry(slot);
                if same_bytes(candidate, key) {
                    return Some((index, value));
                }
            }
            index = self.wrap(index + 1);
        }
    }

    #[inline]
    pub(super) fn entry_at(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let slot = self.slots.get(index).filter(|slot| !slot.is_vacant())?;
        Some(self.entry(*slot))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.occupied().map(|slot| self.entry(slot))
    }

    /// Adds a key that is absent to a chunk that has fewer than `MAX_ENTRIES`.
    pub(super) fn add(&mut self, tag: u16, key: &[u8], value: &[u8]) {
        if self.len() == capacity(self.slots.len()) {
            self.resize(self.slots.len() * 2);
        }
        let slot = if key.len() + value.len() <= MAX_SHORT {
            let (slot, entry) = self.reserve(tag, LENGTH_BYTES + key.len() + value.len());
            entry[..LENGTH_BYTES].copy_from_slice(&[key.len() as u8, value.len() as u8]);
            let (for_key, for_value) = entry[LENGTH_BYTES..].split_at_mut(key.len());
            for_key.copy_from_slice(key);
            for_value.copy_from_slice(value);
            slot
        } else {
            self.store_long(LongEntry {
                key_and_value: Arc::concat(key, value),
                key_len: key.len() as u32,
                tag,
            })
        };
        occupy(self.slots.make_mut(), slot);
        self.len += 1;
    }

    /// Gives a new value to `key`, which is in slot `index`.
    #[inline]
    pub(super) fn replace(&mut self, index: usize, key: &[u8], value: &[u8]) {
        let slot = self.slots[index];
        if slot.long_index().is_none() && self.entry(slot).1.len() == value.len() {
            let start = usize::from(slot.place) + LENGTH_BYTES + key.len();
            self.arena.make_mut()[start..][..value.len()].copy_from_slice(value);
        } else {
            self.remove(index);
            self.add(slot.tag, key, value);
        }
    }

    pub(super) fn remove(&mut self, index: usize) {
        let slot = self.slots[index];
        vacate(self.slots.make_mut(), index);
        self.len -= 1;
        if let Some(index) = slot.long_index() {
            self.release_long(index);
        } else {
            self.garbage += short_entry(&self.arena, slot).len() as u16;
            if self.live_bytes() < self.arena.len() / 2 {
                self.compact(self.live_bytes() + self.live_bytes() / 8);
            }
        }
        if self.slots.len() > MIN_SLOTS && self.len() < self.slots.len() / 8 {
            self.resize(self.slots.len() / 2);
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.compact(self.live_bytes());
        if let Some(long) = &mut self.long {
            long.make_mut().entries.shrink_to_fit();
        }
    }

    /// Copies each entry into the one of `targets` that `choose` picks for its key. They have room.
    pub(super) fn distribute(&self, targets: &mut [Self], choose: impl Fn(&[u8]) -> usize) {
        let share = self.live_bytes() / targets.len();
        for target in &mut *targets {
            target.make_room(share);
        }
        for slot in self.occupied() {
            let target = &mut targets[choose(self.entry(slot).0)];
            let copy = match slot.long_index() {
                Some(index) => target.store_long(self.long_entries()[index].clone()),
                None => {
                    let entry = short_entry(&self.arena, slot);
                    let (copy, room) = target.reserve(slot.tag, entry.len());
                    room.copy_from_slice(entry);
                    copy
                }
            };
            occupy(target.slots.make_mut(), copy);
            target.len += 1;
        }
    }

    #[inline]
    fn wrap(&self, index: usize) -> usize {
        index & (self.slots.len() - 1)
    }

    fn occupied(&self) -> impl Iterator<Item = Slot> + Clone {
        self.slots.iter().copied().filter(|slot| !slot.is_vacant())
    }

    #[inline]
    fn live_bytes(&self) -> usize {
        (self.used - self.garbage).into()
    }

    fn long_entries(&self) -> &[LongEntry] {
        self.long.as_ref().map_or(&[], |long| &long.entries)
    }

    #[inline(always)]
    fn entry(&self, slot: Slot) -> (&[u8], &[u8]) {
        if let Some(index) = slot.long_index() {
            let long = &self.long_entries()[index];
            return long.key_and_value.split_at(long.key_len as usize);
        }
        let entry = short_entry(&self.arena, slot);
        entry[LENGTH_BYTES..].split_at(entry[0].into())
    }

    #[cold]
    fn resize(&mut self, slots: usize) {
        let mut new = Arc::filled(Slot::VACANT, slots);
        let slots = new.make_mut();
        self.occupied().for_each(|slot| occupy(slots, slot));
        self.slots = new;
    }

    /// The next `size` bytes of the arena, and a slot that points to them.
    #[inline(always)]
    fn reserve(&mut self, tag: u16, size: usize) -> (Slot, &mut [u8]) {
        if usize::from(self.used) + size > self.arena.len() {
            self.make_room(size);
        }
        let place = usize::from(self.used);
        self.used += size as u16;
        let room = &mut self.arena.make_mut()[place..][..size];
        (Slot::new(tag, place), room)
    }

    /// Moves to an arena with room for `size` more bytes, and a few after those.
    ///
    /// Doubling would leave a quarter of a large table's memory unused.
    #[cold]
    fn make_room(&mut self, size: usize) {
        let (used, live) = (usize::from(self.used), self.live_bytes());
        if usize::from(self.garbage) > live / 8 {
            return self.compact(live + size + live / 4);
        }
        let old = mem::replace(&mut self.arena, new_arena(used + size + live / 8));
        self.arena.make_mut()[..used].copy_from_slice(&old[..used]);
    }

    /// Moves the entries that are left to an arena of `size` bytes.
    #[cold]
    fn compact(&mut self, size: usize) {
        let old = mem::replace(&mut self.arena, new_arena(size));
        let (slots, arena) = (self.slots.make_mut(), self.arena.make_mut());
        // Which slots are in use is unpredictable, so they are listed first, without a branch.
        let (mut short, mut count) = ([0; MAX_SLOTS], 0);
        for (index, slot) in slots.iter().enumerate() {
            short[count % MAX_SLOTS] = index as u16;
            count += usize::from(usize::from(slot.place) < FIRST_LONG);
        }
        let mut used = 0;
        for &index in &short[..count] {
            let slot = &mut slots[usize::from(index)];
            let entry = short_entry(&old, *slot);
            arena[used..][..entry.len()].copy_from_slice(entry);
            slot.place = used as u16;
            used += entry.len();
        }
        (self.used, self.garbage) = (used as u16, 0);
    }

    fn store_long(&mut self, entry: LongEntry) -> Slot {
        let long = self.long.get_or_insert_default().make_mut();
        let slot = Slot::new(entry.tag, FIRST_LONG + long.entries.len());
        long.bytes += entry.heap_bytes();
        long.entries.push(entry);
        slot
    }

    /// Frees a long entry whose slot has left the table.
    #[inline(never)]
    fn release_long(&mut self, index: usize) {
        let LongEntries { entries, bytes } = self.long.get_or_insert_default().make_mut();
        *bytes -= entries.swap_remove(index).heap_bytes();
        if let Some(&LongEntry { tag, .. }) = entries.get(index) {
            let slots = self.slots.make_mut();
            let moved = probe(slots, tag, Slot::new(tag, FIRST_LONG + entries.len()));
            slots[moved] = Slot::new(tag, FIRST_LONG + index);
        }
        if entries.is_empty() {
            self.long = None;
        } else if entries.len() <= entries.capacity() / 4 {
            entries.shrink_to_fit();
        }
    }

    #[cfg(test)]
    pub(super) fn is_shared(&self) -> bool {
        !self.slots.is_unique() && !self.arena.is_unique()
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn validate(&self) {
        assert_eq!(self.occupied().count(), self.len());
        assert!(self.len() <= capacity(self.slots.len()) && self.slots.len() <= MAX_SLOTS);
        assert!(self.arena.len() < FIRST_LONG);
        let short = self.occupied().filter(|slot| slot.long_index().is_none());
        assert_eq!(
            short.clone().count() + self.long_entries().len(),
            self.len()
        );
        let live: usize = short.map(|slot| short_entry(&self.arena, slot).len()).sum();
        assert_eq!(live, self.live_bytes());
        let long_bytes: usize = self.long_entries().iter().map(LongEntry::heap_bytes).sum();
        assert_eq!(long_bytes, self.long.as_ref().map_or(0, |long| long.bytes));
    }
}

/// The first index on the probe path of `tag` whose slot is `wanted`.
#[inline]
fn probe(slots: &[Slot], tag: u16, wanted: Slot) -> usize {
    let mask = slots.len() - 1;
    let mut index = usize::from(tag) & mask;
    while slots[index] != wanted {
        index = (index + 1) & mask;
    }
    index
}

#[inline]
fn occupy(slots: &mut [Slot], slot: Slot) {
    slots[probe(slots, slot.tag, Slot::VACANT)] = slot;
}

/// Empties a slot and moves back those that had probed past it, so no tombstone is needed.
#[inline]
fn vacate(slots: &mut [Slot], mut hole: usize) {
    let mask = slots.len() - 1;
    let mut index = (hole + 1) & mask;
    while !slots[index].is_vacant() {
        let slot = slots[index];
        let from_home = index.wrapping_sub(slot.tag.into()) & mask;
        // The hole may hold anything until the end, which spares an unpredictable branch.
        slots[hole] = slot;
        let moves = from_home >= index.wrapping_sub(hole) & mask;
        hole = hint::select_unpredictable(moves, index, hole);
        index = (index + 1) & mask;
    }
    slots[hole] = Slot::VACANT;
}

/// An arena of at least `size` bytes, which uses the whole of its block.
fn new_arena(size: usize) -> Arc<[u8]> {
    Arc::filled(0, Arc::<[u8]>::rounded_len(size))
}

/// An entry in the arena, length bytes included.
#[inline]
fn short_entry(arena: &[u8], slot: Slot) -> &[u8] {
    let entry = &arena[slot.place.into()..];
    &entry[..LENGTH_BYTES + usize::from(entry[0]) + usize::from(entry[1])]
}
