//! The array of a table, which lock holders borrow as usual while readers load from it.

use std::mem::{self, ManuallyDrop, offset_of};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;

use smallvec::SmallVec;

use super::retired::{Block, retire};
use crate::engine::store::Millis;
use crate::engine::store::entry::Entry;
use crate::engine::store::slot::{PRIVATE, Slot, Tag};
use crate::heap;
use crate::sync::{AtomicPtr, AtomicU32, Ordering::Relaxed};
use crate::types::object::Object;

/// A [`Slot`] as a writer stores to it and a lock-free reader loads from it.
#[repr(C)]
pub(super) struct AtomicSlot {
    pub(super) bits: AtomicU32,
    pub(super) word: AtomicU32,
    pub(super) entry: AtomicPtr<u8>,
}

const _: () = assert!(
    size_of::<AtomicSlot>() == size_of::<Slot>()
        && offset_of!(AtomicSlot, bits) == offset_of!(Slot, bits)
        && offset_of!(AtomicSlot, word) == offset_of!(Slot, word)
        && offset_of!(AtomicSlot, entry) == offset_of!(Slot, entry)
);

/// A slot on its way from one place to another.
type Parts = (u32, u32, *mut u8);

impl AtomicSlot {
    #[inline(always)]
    fn load(&self) -> Parts {
        let Self { bits, word, entry } = self;
        (bits.load(Relaxed), word.load(Relaxed), entry.load(Relaxed))
    }

    #[inline(always)]
    fn store(&self, (bits, word, entry): Parts) {
        self.bits.store(bits, Relaxed);
        self.word.store(word, Relaxed);
        self.entry.store(entry, Relaxed);
    }
}

/// Readers may follow the result, since they may have had its entry before.
#[inline(always)]
fn into_parts(slot: Slot) -> Parts {
    (slot.bits & !PRIVATE, slot.word(), into_pointer(slot.entry))
}

#[inline(always)]
fn into_pointer(entry: Option<Entry>) -> *mut u8 {
    entry.map_or(ptr::null_mut(), |it| ManuallyDrop::new(it).start().as_ptr())
}

/// # Safety
/// The parts were a slot's, which no longer has them.
#[inline(always)]
unsafe fn from_parts((bits, word, entry): Parts) -> Slot {
    Slot {
        bits,
        word: AtomicU32::new(word),
        // SAFETY: the slot owned the entry.
        entry: NonNull::new(entry).map(|start| unsafe { Entry::from_start(start) }),
    }
}

/// Owns its slots as a `Box<[Slot]>` would, but never lends one mutably.
pub(in crate::engine::store) struct Slots {
    pub(super) start: NonNull<AtomicSlot>,
    pub(super) len: u32,
    pub(super) homes: u32,
}

// SAFETY: it owns its slots, which are `Send + Sync`, and only `&mut self` stores to them.
unsafe impl Send for Slots {}
// SAFETY: as above.
unsafe impl Sync for Slots {}

impl Slots {
    /// Empty slots, of which a probe may begin at the first `homes`.
    pub(in crate::engine::store) fn new(len: usize, homes: u32) -> Self {
        assert!(len > homes as usize && len <= u32::MAX as usize / size_of::<Slot>() * 8);
        let start = heap::allocate(len * size_of::<Slot>()).cast::<Slot>();
        // SAFETY: the block is new, aligned, and has room for `len` slots.
        (0..len).for_each(|index| unsafe { start.add(index).write(Slot::empty()) });
        Self {
            start: start.cast(),
            len: len as u32,
            homes,
        }
    }

    #[inline(always)]
    pub(in crate::engine::store) fn homes(&self) -> u32 {
        self.homes
    }

    /// Puts `slot` at `index`, where readers may follow it, and returns what was there.
    #[inline(always)]
    pub(in crate::engine::store) fn replace(&mut self, index: usize, slot: Slot) -> Slot {
        let place = &self.atomics()[index];
        let old = place.load();
        place.store(into_parts(slot));
        // SAFETY: they have been written over.
        unsafe { from_parts(old) }
    }

    /// Puts `slot` at `index`, and moves the slots from there to the next empty one up by one.
    #[inline(always)]
    pub(in crate::engine::store) fn shift_in(&mut self, index: usize, slot: Slot) {
        let mut carried = into_parts(slot);
        for place in &self.atomics()[index..] {
            let old = place.load();
            place.store(carried);
            if old.2.is_null() {
                return;
            }
            carried = old;
        }
        unreachable!("the last slot is empty");
    }

    /// Takes the slot at `index`, and moves those after it down by one, until one is at its `home`.
    #[inline(always)]
    pub(in crate::engine::store) fn shift_out(
        &mut self,
        index: usize,
        home: impl Fn(Tag) -> usize,
    ) -> Slot {
        let (mut hole, rest) = self.atomics()[index..]
            .split_first()
            .expect("it is in the table");
        let removed = hole.load();
        for (place, hole_index) in rest.iter().zip(index..) {
            let next = place.load();
            if next.2.is_null() | (home(Tag::from_hash(next.0)) > hole_index) {
                break;
            }
            hole.store(next);
            hole = place;
        }
        hole.store((Slot::empty().bits, 0, ptr::null_mut()));
        // SAFETY: they have been written over.
        unsafe { from_parts(removed) }
    }

    /// The object at `index`, after copying its entry if that is shared.
    #[inline]
    pub(in crate::engine::store) fn object_mut(&mut self, index: usize) -> Option<&mut Object> {
        let entry = self[index].entry();
        entry.object()?;
        if !entry.is_unique() {
            self.swap_in_copy(index);
        }
        // SAFETY: the slot is the entry's only owner and stays borrowed. No reader looks at objects.
        Some(unsafe { self[index].entry().object_ptr().as_mut() })
    }

    /// The inline string at `index`, after copying its entry if anybody else may have it.
    pub(in crate::engine::store) fn text_mut(&mut self, index: usize) -> Option<&mut [u8]> {
        if !self[index].entry().shape().has_inline_text() {
            return None;
        }
        if !self.is_exclusive(index) {
            self.swap_in_copy(index);
            self.set_private(index, true);
        }
        // SAFETY: the slot is the entry's only owner and stays borrowed. No reader has ever had it.
        Some(unsafe { self[index].entry().inline_text().as_mut() })
    }

    /// Replaces an inline string and its deadline. Returns false, having done nothing, if the entry
    /// would need another size or other parts.
    ///
    /// A private entry is written over, and another is [replaced](Self::replace_text).
    #[inline(always)]
    pub(in crate::engine::store) fn overwrite(
        &mut self,
        index: usize,
        text: &[u8],
        deadline: Option<Millis>,
        hide: impl FnOnce() -> bool,
    ) -> bool {
        let entry = self[index].entry();
        let Some(shape) = entry.reshaped(text.len(), deadline.is_some()) else {
            return false;
        };
        if self.is_exclusive(index) {
            // SAFETY: the slot is the entry's only owner, and no reader has ever had it.
            unsafe { entry.overwrite(shape, text, deadline) };
        } else {
            self.replace_text(index, text, deadline, hide);
        }
        true
    }

    /// Gives the key at `index` a new entry. It is private if the old was, or if `hide` says so.
    #[inline(always)]
    pub(in crate::engine::store) fn replace_text(
        &mut self,
        index: usize,
        text: &[u8],
        deadline: Option<Millis>,
        hide: impl FnOnce() -> bool,
    ) {
        let was_exclusive = self.is_exclusive(index);
        let new = Entry::with_text(self[index].entry().key(), text, deadline);
        match self.swap_entry(index, Some(new)) {
            // SAFETY: the slot was the entry's only owner, and no reader has ever had it.
            Some(old) if was_exclusive => unsafe { old.free_at_once() },
            _ => self.set_private(index, hide()),
        }
    }

    /// Moves the entry at `index` to a new block. Readers keep the old one, as after any write.
    pub(in crate::engine::store) fn move_entry(&mut self, index: usize) {
        let entry = self[index].entry();
        let (key, deadline) = (
            SmallVec::<[u8; 64]>::from_slice(entry.key()),
            entry.deadline(),
        );
        let moved = (self.swap_entry(index, None)).map(|old| old.move_as(&key, deadline));
        self.swap_entry(index, moved);
    }

    /// Whether a compaction wants the array moved.
    pub(in crate::engine::store) fn should_move(&self) -> bool {
        // SAFETY: unless it is empty, the array is a whole block.
        !self.is_empty() && unsafe { heap::is_sparse(self.start.cast(), size_of_val(&**self)) }
    }

    /// Lets readers follow the slot at `index`.
    pub(in crate::engine::store) fn make_public(&mut self, index: usize) {
        self.set_private(index, false);
    }

    #[inline(always)]
    fn is_exclusive(&self, index: usize) -> bool {
        self[index].bits & PRIVATE != 0 && self[index].entry().is_unique()
    }

    /// Only a slot whose entry has just been made may become private.
    #[inline(always)]
    fn set_private(&mut self, index: usize, is_private: bool) {
        let bits = self[index].bits & !PRIVATE | (u32::from(is_private) * PRIVATE);
        self.atomics()[index].bits.store(bits, Relaxed);
    }

    #[cold]
    fn swap_in_copy(&mut self, index: usize) {
        let copy = self[index].entry().copy();
        self.swap_entry(index, Some(copy));
    }

    #[inline(always)]
    fn swap_entry(&mut self, index: usize, entry: Option<Entry>) -> Option<Entry> {
        // SAFETY: the slot gives up its entry, since it is written over at once.
        let old = unsafe { ptr::read(&self[index].entry) };
        self.atomics()[index]
            .entry
            .store(into_pointer(entry), Relaxed);
        old
    }

    #[inline(always)]
    fn atomics(&mut self) -> &[AtomicSlot] {
        // SAFETY: the slots are initialised, and `&mut self` shows that none is lent as a `Slot`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            start: NonNull::dangling(),
            len: 0,
            homes: 0,
        }
    }
}

impl Deref for Slots {
    type Target = [Slot];

    #[inline(always)]
    fn deref(&self) -> &[Slot] {
        // SAFETY: the layouts agree. While this is borrowed, only the atomic words can change.
        unsafe { slice::from_raw_parts(self.start.cast().as_ptr(), self.len as usize) }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        for slot in self.iter() {
            // SAFETY: each entry is read once, and no slot is used again.
            drop(unsafe { ptr::read(&slot.entry) });
        }
        if !self.is_empty() {
            // SAFETY: the block has this size. A shard's lock stops publishing a table that has
            // left it before it lets readers back in.
            unsafe { retire(Block::table(self.start.cast(), mem::size_of_val(&**self))) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(key: &[u8], text: &[u8], deadline: Option<Millis>) -> Slots {
        let (mut slots, entry) = (Slots::new(2, 1), Entry::with_text(key, text, deadline));
        slots.replace(0, Slot::new(Tag::default(), entry, false, 0));
        slots
    }

    #[test]
    fn only_a_private_entry_that_nobody_shares_is_written_over() {
        let mut slots = holding(b"key", b"9", Some(1));
        let mut is_in_place = |text: &[u8], hide, share: bool| {
            let (start, old) = (slots[0].entry().start(), share.then(|| slots[0].clone()));
            assert!(slots.overwrite(0, text, Some(2), || hide));
            assert_eq!(slots[0].entry().text(), Some(text));
            assert!(old.is_none_or(|old| old.entry().text() != Some(text)));
            slots[0].entry().start() == start
        };
        assert!(!is_in_place(b"10", false, false));
        assert!(!is_in_place(b"11", true, false));
        assert!(is_in_place(b"12", true, false));
        assert!(!is_in_place(b"13", true, true));
        assert!(!slots.overwrite(0, b"8", None, || true));
        assert!(!slots.overwrite(0, b"too long for it", Some(1), || true));
    }

    #[test]
    fn a_write_leaves_other_owners_their_value() {
        for len in [3, 30] {
            let (old, new) = (vec![b'o'; len], vec![b'n'; len]);
            let mut slots = holding(b"key", &new, None);
            slots.text_mut(0).unwrap().copy_from_slice(&old);
            let reader = slots[0].entry().clone();
            slots.text_mut(0).unwrap().copy_from_slice(&new);
            assert_eq!(
                (reader.text(), slots[0].entry().text()),
                (Some(&*old), Some(&*new))
            );
        }
    }

    #[test]
    fn an_overwrite_of_any_length_keeps_the_key_and_the_size() {
        let (keys, texts) = (b"0123456789abcdefg", b"ABCDEFGHIJ");
        for key in (0..=keys.len()).map(|len| &keys[..len]) {
            for (old, new) in (0..10).flat_map(|old| (0..10).map(move |new| (old, new))) {
                let (old, new) = (&texts[..old], &texts[1..=new]);
                let mut slots = holding(key, old, None);
                assert!(slots.overwrite(0, old, None, || true));
                let size = slots[0].entry().size();
                let done = slots.overwrite(0, new, None, || true);
                assert!(done || old.len() != new.len());
                let (entry, text) = (slots[0].entry(), if done { new } else { old });
                assert_eq!((entry.key(), entry.text()), (key, Some(text)));
                assert_eq!(entry.size(), size);
            }
        }
    }
}
