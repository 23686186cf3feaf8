//! A key, its deadline and its value in one reference-counted allocation behind a thin pointer.
//!
//! ```text
//! | shape: u32 | count: u32 | deadline: i64, if any | Object, if any | key | short string |
//! | shape: u16 | key | tiny string |
//! ```
//!
//! A shared entry never changes, so readers, rollback and snapshots keep one by counting it.
//! Against an `Arc` of separate parts, this saves two allocations and about 70 bytes a key, and
//! a cache miss on each read. A [lock-free reader](super::lock_free) may be looking at an entry that
//! it has not counted, so the last owner retires the block instead of freeing it.
//!
//! The second form is for counters and flags, where the header would be a third of the whole. It
//! has no count: it is never shared, and a clone is a copy. A third form is [live](super::live).

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{fmt, slice};

use super::live::{self, Unreachable};
use super::lock_free::{Block, retire};
use super::shape::{ALIGN, HEADER_SIZE, Shape};
use super::{Millis, Name};
use crate::heap;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU32, InlineAtomicI64};
use crate::types::equality::same_bytes;
use crate::types::object::{Kind, Object};
use crate::types::text::Text;

const _: () = assert!(size_of::<Header>() == HEADER_SIZE && align_of::<Object>() <= ALIGN);

/// Of a tiny entry's, only `shape` may be touched, and its upper half belongs to key and string.
#[repr(C)]
struct Header {
    /// Little-endian.
    shape: u32,
    count: AtomicU32,
}

/// An owning pointer to an allocation whose parts, as its [`Shape`] lists them, are initialised.
#[repr(transparent)]
pub(crate) struct Entry(NonNull<Header>);

// SAFETY: as for `Arc`: the count is atomic, the contents change only through the sole owner,
// and `Object` is `Send + Sync`, which is checked below.
unsafe impl Send for Entry {}
// SAFETY: as above.
unsafe impl Sync for Entry {}
const _: fn(&Object) -> &(dyn Send + Sync) = |object| object;

impl Entry {
    #[inline(always)]
    pub(crate) fn with_text(key: &[u8], text: &[u8], deadline: Option<Millis>) -> Self {
        let Some(shape) = Shape::inline(key.len(), text.len(), deadline.is_some()) else {
            let text = Text::with_capacity(text, text.len());
            return Self::with_object(key, Object::Text(text), deadline);
        };
        let header = allocate(shape, shape.size(), key, deadline).cast();
        // SAFETY: the allocation is new, and was made for this shape, text and deadline.
        unsafe { write_inline_text(header, shape, text) };
        Self(header)
    }

    pub(crate) fn with_object(key: &[u8], object: Object, deadline: Option<Millis>) -> Self {
        let shape = Shape::with_object(key.len(), deadline.is_some());
        let header = allocate(shape, shape.size(), key, deadline).cast::<Header>();
        // SAFETY: the shape reserves aligned room for an object at this offset.
        unsafe { header.byte_add(shape.object_offset()).cast().write(object) };
        Self(header)
    }

    /// What [`size`](Self::size) will be for a string, before it is allocated.
    #[inline(always)]
    pub(crate) fn size_with_text(key_len: usize, text_len: usize, has_deadline: bool) -> usize {
        match Shape::inline(key_len, text_len, has_deadline) {
            Some(shape) => heap::block_size(shape.size()),
            None => Self::size_with_object(key_len, Text::heap_bytes_for(text_len), has_deadline),
        }
    }

    /// What [`size`](Self::size) will be for an object, before it is allocated.
    pub(crate) fn size_with_object(key_len: usize, heap_bytes: usize, has_deadline: bool) -> usize {
        heap::block_size(Shape::with_object(key_len, has_deadline).size()) + heap_bytes
    }

    /// What the blocks of this entry and its value take.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        match self.object() {
            Some(object) => self.own_size() + object.heap_bytes(),
            None => self.live_size().unwrap_or(self.own_size()),
        }
    }

    /// The same without what an object points to.
    #[inline]
    pub(in crate::engine) fn own_size(&self) -> usize {
        heap::block_size(self.shape().size())
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        let (offset, key_len, _) = self.shape().tail();
        // SAFETY: the shape places the key here, and it does not change while borrowed.
        unsafe { slice::from_raw_parts(self.0.byte_add(offset).cast().as_ptr(), key_len) }
    }

    /// Whether the entry has this name, and no object.
    #[inline(always)]
    pub(super) fn is_plain_at(&self, name: Name) -> bool {
        let (shape, name) = match name {
            Name::Bytes(name) => (self.shape(), name),
            Name::Number(number) => return self.is_live_at(number),
        };
        let key = match shape.starts_with_key_of(name.len()) {
            // SAFETY: such a shape places a key of this length here.
            true => unsafe {
                slice::from_raw_parts(self.start().add(shape.object_offset()).as_ptr(), name.len())
            },
            false if shape.has_object() => return false,
            false => self.key(),
        };
        same_bytes(key, name)
    }

    #[inline(always)]
    pub(crate) fn has_inline_text(&self) -> bool {
        self.shape().has_inline_text()
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Millis> {
        Some(self.stored_deadline()?.load(Relaxed))
    }

    /// Moves the deadline of a live entry that has one, if `later` is later.
    #[inline]
    pub(crate) fn extend_deadline(&self, later: Millis) {
        let deadline = self.stored_deadline().filter(|_| self.is_live());
        if let Some(deadline) = deadline.filter(|it| it.load(Relaxed) < later) {
            deadline.fetch_max(later, Relaxed);
        }
    }

    #[inline(always)]
    fn stored_deadline(&self) -> Option<&InlineAtomicI64> {
        // SAFETY: with this flag, an aligned deadline follows the header.
        (self.shape().has_deadline()).then(|| unsafe { self.0.add(1).cast().as_ref() })
    }

    /// The object of an entry that is in no table, after copying the entry if it is shared.
    pub(crate) fn object_mut(&mut self) -> Option<&mut Object> {
        self.object()?;
        if !self.is_unique() {
            *self = self.copy();
        }
        // SAFETY: `self` is the object's only owner, and no lock-free reader looks at objects.
        Some(unsafe { self.object_ptr().as_mut() })
    }

    #[inline]
    pub(crate) fn object(&self) -> Option<&Object> {
        // SAFETY: there is an object, and changing it takes the only owner's leave.
        (self.has_object()).then(|| unsafe { self.object_ptr().as_ref() })
    }

    /// The value, if it is a string.
    #[inline(always)]
    pub(crate) fn text(&self) -> Option<&[u8]> {
        match self.shape().has_inline_text() {
            // SAFETY: the string is initialised, and only the only owner changes it.
            true => Some(unsafe { self.inline_text().as_ref() }),
            false => Some(self.object()?.as_text()?),
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.object().map_or(Kind::String, Object::kind)
    }

    #[inline(always)]
    pub(super) fn has_object(&self) -> bool {
        self.shape().has_object()
    }

    /// The shape for another inline string and deadline, if the entry has just the room for them.
    #[inline(always)]
    pub(super) fn reshaped(&self, text_len: usize, has_deadline: bool) -> Option<Shape> {
        let new = Shape::inline(self.key().len(), text_len, has_deadline)?;
        self.shape().becoming(new)
    }

    /// # Safety
    /// `shape` is [`reshaped`](Self::reshaped) for this text and deadline. Nothing else owns,
    /// borrows or reads the entry.
    #[inline(always)]
    pub(super) unsafe fn overwrite(&self, shape: Shape, text: &[u8], deadline: Option<Millis>) {
        // SAFETY: `text` lies elsewhere, since nothing borrows the entry. The new shape has the
        // same size and leaves the key in place, and every other part is written here.
        unsafe {
            self.0.cast().write(shape.bits().to_le());
            if let Some(deadline) = deadline {
                self.0.add(1).cast().write(deadline);
            }
            write_inline_text(self.0, shape, text);
        }
    }

    /// The same value under another key or deadline. An object is cloned shallowly.
    pub(crate) fn copy_as(&self, key: &[u8], deadline: Option<Millis>) -> Self {
        match self.object() {
            Some(object) => Self::with_object(key, object.clone(), deadline),
            None => Self::with_text(key, self.text().expect("no live entry is copied"), deadline),
        }
    }

    /// Like [`copy_as`](Self::copy_as), but moves an object that is not shared.
    pub(crate) fn move_as(self, key: &[u8], deadline: Option<Millis>) -> Self {
        if self.object().is_none() || !self.is_unique() {
            return self.copy_as(key, deadline);
        }
        let old = ManuallyDrop::new(self);
        // SAFETY: `old` is the only owner and is never dropped, so its object is read once and its
        // block is retired once.
        let object = unsafe {
            let object = old.object_ptr().read();
            retire(Block::entry(old.start(), old.shape().size()));
            object
        };
        Self::with_object(key, object, deadline)
    }

    /// Frees a retired entry, or returns it if it has a live value to drop.
    ///
    /// # Safety
    /// The caller has the entry's last count, and no reader can reach it. It was retired as `size`.
    #[inline(always)]
    pub(super) unsafe fn free_retired(start: NonNull<u8>, size: usize) -> Option<Unreachable> {
        // SAFETY: the caller's promise. Only a live entry is retired as another size than its own.
        unsafe {
            let entry = ManuallyDrop::new(Self::from_start(start));
            if entry.is_live() {
                return Some(Unreachable::new(entry));
            }
            heap::free(start, size);
        }
        None
    }

    /// Drops the entry without retiring it, if it is a plain block.
    ///
    /// # Safety
    /// The entry has no other owner, and no lock-free reader can reach it.
    #[inline(always)]
    pub(super) unsafe fn free_at_once(self) {
        if self.has_inline_text() {
            let entry = ManuallyDrop::new(self);
            // SAFETY: the block has this size, and nothing in it needs dropping.
            unsafe { heap::free(entry.start(), entry.shape().size()) };
        }
    }

    /// Whether a compaction wants the entry moved, and moving it would free its block.
    #[inline]
    pub(super) fn should_move(&self) -> bool {
        // SAFETY: unless the entry is live, its block has this size. It lives as long as this owner.
        !self.is_live()
            && unsafe { heap::is_sparse(self.start(), self.shape().size()) }
            && self.is_unique()
    }

    #[inline(always)]
    pub(super) fn start(&self) -> NonNull<u8> {
        self.0.cast()
    }

    /// # Safety
    /// `start` is an entry's, which outlives the result. Only an owner may drop the result.
    #[inline(always)]
    pub(super) unsafe fn from_start(start: NonNull<u8>) -> Self {
        Self(start.cast())
    }

    /// Gives up a count of the entry at `start`, unless it is the last. Returns whether it is.
    ///
    /// # Safety
    /// The caller has that count. If it is not the last, the caller does not use the entry again.
    #[inline(always)]
    pub(super) unsafe fn release(start: NonNull<u8>) -> bool {
        let entry = ManuallyDrop::new(Self(start.cast()));
        // The last count stays, so that a reader that holds the entry by a hazard can add another.
        let one_less = |count| (count > 1).then(|| count - 1);
        (entry.count()).is_none_or(|count| count.fetch_update(Release, Acquire, one_less).is_err())
    }

    #[inline]
    pub(super) fn shape(&self) -> Shape {
        // SAFETY: every entry starts with these four bytes, and changing them takes `&mut self`.
        Shape::from_bits(u32::from_le(unsafe { self.0.cast().read() }))
    }

    /// The number of owners, unless the entry is tiny and so has just one.
    #[inline]
    fn count(&self) -> Option<&AtomicU32> {
        // SAFETY: any other entry has a whole header, which lives as long as it has an owner.
        (!self.shape().is_tiny()).then(|| unsafe { &(*self.0.as_ptr()).count })
    }

    /// Where the object is, if there is one.
    #[inline]
    pub(super) fn object_ptr(&self) -> NonNull<Object> {
        // SAFETY: the offset is that of the end of the header and the deadline, inside the block.
        unsafe { self.0.byte_add(self.shape().object_offset()).cast() }
    }

    #[inline]
    pub(super) fn inline_text(&self) -> NonNull<[u8]> {
        let (offset, key_len, text_len) = self.shape().tail();
        // SAFETY: the end of the key is inside the allocation, or at its end.
        NonNull::slice_from_raw_parts(
            unsafe { self.0.byte_add(offset + key_len).cast() },
            text_len,
        )
    }

    #[inline]
    pub(super) fn is_unique(&self) -> bool {
        // Acquire orders a write that follows after the reads of owners that have let go.
        self.count().is_none_or(|count| count.load(Acquire) == 1)
    }

    #[inline(always)]
    pub(super) fn copy(&self) -> Self {
        // By value, so that a caller's entry can stay in a register.
        #[inline(never)]
        fn copy(entry: ManuallyDrop<Entry>) -> Entry {
            entry.copy_as(entry.key(), entry.deadline())
        }
        copy(ManuallyDrop::new(Self(self.0)))
    }
}

impl Drop for Entry {
    #[inline(never)]
    fn drop(&mut self) {
        let shape = self.shape();
        // SAFETY: `self` is being dropped. If no other owner is left, then no slot leads here any
        // more, and readers that are still here do not look at the object.
        unsafe {
            if !Self::release(self.start()) {
                return;
            } else if shape.has_object() {
                self.object_ptr().drop_in_place();
            }
            let size = self.live_size().map_or(shape.size(), live::size_in_batch);
            retire(Block::entry(self.start(), size));
        }
    }
}

/// Allocates an entry of `size` bytes, and writes all but its value.
#[inline(always)]
pub(super) fn allocate(
    shape: Shape,
    size: usize,
    key: &[u8],
    deadline: Option<Millis>,
) -> NonNull<u8> {
    debug_assert!(size >= shape.size() && shape.tail().1 == key.len());
    let start = heap::allocate(size);
    let header = start.cast::<Header>();
    let count = AtomicU32::new(1);
    // SAFETY: the shape reserves aligned room for each of these parts at these offsets. A tiny
    // entry too has room for a header, which its key and string then write over.
    unsafe {
        header.write(Header {
            shape: shape.bits().to_le(),
            count,
        });
        if let Some(deadline) = deadline {
            header.add(1).cast().write(deadline);
        }
        let key_start = start.add(shape.tail().0).as_ptr();
        key_start.copy_from_nonoverlapping(key.as_ptr(), key.len());
    }
    start
}

/// # Safety
/// The caller alone owns `header`, a block of the size of `shape`, which was made for `text`.
#[inline]
unsafe fn write_inline_text(header: NonNull<Header>, shape: Shape, text: &[u8]) {
    let (offset, key_len, _) = shape.tail();
    // SAFETY: the shape reserves `text.len()` bytes after the key.
    unsafe {
        let text_start = header.byte_add(offset + key_len).cast::<u8>().as_ptr();
        text_start.copy_from_nonoverlapping(text.as_ptr(), text.len());
    }
}

impl Clone for Entry {
    #[inline(always)]
    fn clone(&self) -> Self {
        let Some(count) = self.count() else {
            return self.copy();
        };
        if count.fetch_add(1, Relaxed) > u32::MAX / 2 {
            // Leaked handles must not wrap the count around.
            count.fetch_sub(1, Relaxed);
            return self.copy();
        }
        Self(self.0)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} \"{}\"",
            self.kind().name(),
            self.key().escape_ascii()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTHS: [usize; 11] = [0, 1, 2, 7, 8, 63, 64, 255, 8191, 8192, 70_000];

    #[test]
    fn every_shape_reads_back_and_has_the_predicted_size() {
        for (key_len, text_len) in LENGTHS.iter().flat_map(|&k| LENGTHS.map(|t| (k, t))) {
            for deadline in [None, Some(-1), Some(Millis::MAX)] {
                let (key, text) = (vec![b'k'; key_len], vec![b'v'; text_len]);
                let entry = Entry::with_text(&key, &text, deadline);
                assert_eq!((entry.key(), entry.text()), (&key[..], Some(&text[..])));
                assert_eq!(entry.deadline(), deadline);
                let predicted = Entry::size_with_text(key_len, text_len, deadline.is_some());
                assert_eq!(entry.size(), predicted);

                let moved = entry.move_as(b"other", Some(7));
                assert_eq!(
                    (moved.key(), moved.text()),
                    (&b"other"[..], Some(&text[..]))
                );
                assert_eq!(moved.deadline(), Some(7));
            }
        }
    }
}
