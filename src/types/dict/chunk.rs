//! One chunk of a [`Dict`](super::Dict): a small linear-probing table over an arena of entries.
//!
//! A slot holds 16 bits of its key's hash, so probing and resizing hash nothing, and the place of
//! its entry. A short entry lies in the arena as two length bytes, the key and the value. A long
//! one has a shared allocation of its own, so copying a chunk never copies it.

use std::{mem, sync::Arc};

use crate::types::ARC_HEADER;

pub(super) const MAX_SLOTS: usize = 512;
pub(super) const MAX_ENTRIES: usize = capacity(MAX_SLOTS);
const MIN_SLOTS: usize = 8;
/// The most that a key and its value may measure together and still lie in the arena.
const MAX_SHORT: usize = 128;
const LENGTH_BYTES: usize = 2;
/// Places below this are offsets into the arena; the others count the long entries.
const FIRST_LONG: usize = u16::MAX as usize - MAX_ENTRIES;

// A full arena, with the quarter of garbage that `release` tolerates, can still be addressed.
const _: () = assert!(MAX_ENTRIES * (LENGTH_BYTES + MAX_SHORT) * 5 / 4 < FIRST_LONG);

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
        ARC_HEADER + self.key_and_value.len()
    }
}

#[derive(Clone)]
pub(super) struct Chunk {
    slots: Box<[Slot]>,
    arena: Vec<u8>,
    long: Vec<LongEntry>,
    long_bytes: usize,
    /// Bytes of the arena that belong to removed entries.
    garbage: usize,
    len: usize,
}

impl Chunk {
    pub(super) fn with_capacity(entries: usize) -> Self {
        let slots = (entries * 4).div_ceil(3).next_power_of_two();
        Self {
            slots: vec![Slot::VACANT; slots.max(MIN_SLOTS)].into(),
            arena: Vec::new(),
            long: Vec::new(),
            long_bytes: 0,
            garbage: 0,
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn slot_count(&self) -> usize {
        self.slots.len()
    }

    /// Counts the `Arc` that holds the chunk too.
    pub(super) fn heap_bytes(&self) -> usize {
        ARC_HEADER
            + size_of::<Self>()
            + size_of_val(&*self.slots)
            + self.arena.capacity()
            + self.long.capacity() * size_of::<LongEntry>()
            + self.long_bytes
    }

    /// The slot that holds `key`, and its value.
    #[inline]
    pub(super) fn find(&self, tag: u16, key: &[u8]) -> Option<(usize, &[u8])> {
        let mut index = self.wrap(tag.into());
        loop {
            let slot = self.slots[index];
            if slot.is_vacant() {
                return None;
            }
            if slot.tag == tag {
                let (candidate, value) = self.entry(slot);
                if candidate == key {
                    return Some((index, value));
                }
            }
            index = self.wrap(index + 1);
        }
    }

    pub(super) fn entry_at(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let slot = self.slots.get(index).filter(|slot| !slot.is_vacant())?;
        Some(self.entry(*slot))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.occupied().map(|slot| self.entry(slot))
    }

    /// Adds a key that is absent to a chunk that has fewer than `MAX_ENTRIES`.
    pub(super) fn add(&mut self, tag: u16, key: &[u8], value: &[u8]) {
        if self.len == capacity(self.slots.len()) {
            self.resize(self.slots.len() * 2);
        }
        let slot = self.store(tag, key, value);
        self.occupy(slot);
        self.len += 1;
    }

    /// Gives a new value to `key`, which is in slot `index`.
    pub(super) fn replace(&mut self, index: usize, key: &[u8], value: &[u8]) {
        let slot = self.slots[index];
        if slot.long_index().is_none() && self.entry(slot).1.len() == value.len() {
            let start = usize::from(slot.place) + LENGTH_BYTES + key.len();
            self.arena[start..][..value.len()].copy_from_slice(value);
        } else {
            self.remove(index);
            self.add(slot.tag, key, value);
        }
    }

    pub(super) fn remove(&mut self, index: usize) {
        let slot = self.slots[index];
        self.vacate(index);
        self.release(slot);
        self.len -= 1;
        if self.slots.len() > MIN_SLOTS && self.len < self.slots.len() / 8 {
            self.resize(self.slots.len() / 2);
        }
    }

    /// Copies each entry into the one of `targets` that `choose` picks for its key. They have room.
    pub(super) fn deal(&self, targets: &mut [Self], choose: impl Fn(&[u8]) -> usize) {
        let share = (self.arena.len() - self.garbage) / targets.len();
        for target in &mut *targets {
            target.arena.reserve_exact(share);
        }
        for slot in self.occupied() {
            let target = &mut targets[choose(self.entry(slot).0)];
            let copy = match slot.long_index() {
                Some(index) => target.store_long(self.long[index].clone()),
                None => target.store_short(slot.tag, &[short_entry(&self.arena, slot)]),
            };
            target.occupy(copy);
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
    fn entry(&self, slot: Slot) -> (&[u8], &[u8]) {
        if let Some(index) = slot.long_index() {
            let long = &self.long[index];
            return long.key_and_value.split_at(long.key_len as usize);
        }
        let entry = short_entry(&self.arena, slot);
        entry[LENGTH_BYTES..].split_at(entry[0].into())
    }

    /// The first index on the probe path of `tag` whose slot is `wanted`.
    fn probe(&self, tag: u16, wanted: Slot) -> usize {
        let mut index = self.wrap(tag.into());
        while self.slots[index] != wanted {
            index = self.wrap(index + 1);
        }
        index
    }

    fn occupy(&mut self, slot: Slot) {
        self.slots[self.probe(slot.tag, Slot::VACANT)] = slot;
    }

    /// Empties a slot and moves back those that had probed past it, so no tombstone is needed.
    fn vacate(&mut self, mut hole: usize) {
        let mut index = self.wrap(hole + 1);
        while !self.slots[index].is_vacant() {
            let slot = self.slots[index];
            let from_home = self.wrap(index.wrapping_sub(slot.tag.into()));
            if from_home >= self.wrap(index.wrapping_sub(hole)) {
                self.slots[hole] = slot;
                hole = index;
            }
            index = self.wrap(index + 1);
        }
        self.slots[hole] = Slot::VACANT;
    }

    fn resize(&mut self, slots: usize) {
        let old = mem::replace(&mut self.slots, vec![Slot::VACANT; slots].into());
        for slot in old.into_iter().filter(|slot| !slot.is_vacant()) {
            self.occupy(slot);
        }
    }

    fn store(&mut self, tag: u16, key: &[u8], value: &[u8]) -> Slot {
        if key.len() + value.len() <= MAX_SHORT {
            let lengths = [key.len() as u8, value.len() as u8];
            return self.store_short(tag, &[&lengths, key, value]);
        }
        self.store_long(LongEntry {
            key_and_value: [key, value].concat().into(),
            key_len: key.len() as u32,
            tag,
        })
    }

    #[inline]
    fn store_short(&mut self, tag: u16, parts: &[&[u8]]) -> Slot {
        let place = self.arena.len();
        let size: usize = parts.iter().map(|part| part.len()).sum();
        if place + size > self.arena.capacity() {
            // Doubling would leave a quarter of a large table's memory unused.
            self.arena.reserve_exact(size + place / 8);
        }
        for part in parts {
            self.arena.extend_from_slice(part);
        }
        Slot::new(tag, place)
    }

    fn store_long(&mut self, entry: LongEntry) -> Slot {
        let slot = Slot::new(entry.tag, FIRST_LONG + self.long.len());
        self.long_bytes += entry.heap_bytes();
        self.long.push(entry);
        slot
    }

    /// Frees the entry of a slot that has left the table.
    fn release(&mut self, slot: Slot) {
        let Some(index) = slot.long_index() else {
            self.garbage += short_entry(&self.arena, slot).len();
            if self.garbage > (self.arena.len() - self.garbage) / 4 {
                self.compact();
            }
            return;
        };
        self.long_bytes -= self.long.swap_remove(index).heap_bytes();
        if let Some(&LongEntry { tag, .. }) = self.long.get(index) {
            let moved = self.probe(tag, Slot::new(tag, FIRST_LONG + self.long.len()));
            self.slots[moved].place = slot.place;
        }
        if self.long.len() <= self.long.capacity() / 4 {
            self.long.shrink_to_fit();
        }
    }

    fn compact(&mut self) {
        let mut arena = Vec::with_capacity(self.arena.len() - self.garbage);
        for slot in &mut self.slots {
            if usize::from(slot.place) < FIRST_LONG {
                let entry = short_entry(&self.arena, *slot);
                *slot = Slot::new(slot.tag, arena.len());
                arena.extend_from_slice(entry);
            }
        }
        self.arena = arena;
        self.garbage = 0;
    }

    #[cfg(test)]
    pub(super) fn validate(&self) {
        assert_eq!(self.occupied().count(), self.len);
        assert!(self.len <= capacity(self.slots.len()) && self.slots.len() <= MAX_SLOTS);
        let short = self.occupied().filter(|slot| slot.long_index().is_none());
        assert_eq!(short.clone().count() + self.long.len(), self.len);
        let live: usize = short.map(|slot| short_entry(&self.arena, slot).len()).sum();
        assert_eq!(live + self.garbage, self.arena.len());
        let long_bytes: usize = self.long.iter().map(LongEntry::heap_bytes).sum();
        assert_eq!(long_bytes, self.long_bytes);
    }
}

/// An entry in the arena, length bytes included.
#[inline]
fn short_entry(arena: &[u8], slot: Slot) -> &[u8] {
    let entry = &arena[slot.place.into()..];
    &entry[..LENGTH_BYTES + usize::from(entry[0]) + usize::from(entry[1])]
}
