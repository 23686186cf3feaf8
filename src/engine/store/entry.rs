//! A key, its deadline and its value in one reference-counted allocation behind a thin pointer.
//!
//! ```text
//! | shape: u32 | count: u32 | deadline: i64, if any | Object, if any | key | short string |
//! | shape: u16 | key | tiny string |
//! ```
//!
//! A shared entry never changes, so readers, rollback and snapshots keep one by counting it.
//! Against an `Arc` of separate parts, this saves two allocations and about 70 bytes a key, and
//! a cache miss on each read. It is the crate's only `unsafe` code.
//!
//! The second form is for counters and flags, where the header would be a third of the whole. It
//! has no count: it is never shared, and a clone is a copy.

#![allow(unsafe_code)]

use std::alloc;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{fmt, slice};

use super::shape::{ALIGN, HEADER_SIZE, Shape};
use crate::engine::time::Millis;
use crate::sync::{AtomicU32, Ordering};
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
        let header = allocate(shape, key, deadline);
        // SAFETY: the allocation is new, and was made for this shape, text and deadline.
        unsafe { write_inline_text(header, shape, text) };
        Self(header)
    }

    /// Like [`with_text`](Self::with_text), but a long string is not copied.
    pub(crate) fn with_owned_text(key: &[u8], text: Vec<u8>, deadline: Option<Millis>) -> Self {
        match Shape::inline(key.len(), text.len(), deadline.is_some()) {
            Some(_) => Self::with_text(key, &text, deadline),
            None => Self::with_object(key, Object::Text(text.into()), deadline),
        }
    }

    pub(crate) fn with_object(key: &[u8], object: Object, deadline: Option<Millis>) -> Self {
        let shape = Shape::with_object(key.len(), deadline.is_some());
        let header = allocate(shape, key, deadline);
        // SAFETY: the shape reserves aligned room for an object at this offset.
        unsafe { header.byte_add(shape.object_offset()).cast().write(object) };
        Self(header)
    }

    /// What [`size`](Self::size) will be for a string, before it is allocated.
    #[inline]
    pub(crate) fn size_with_text(key_len: usize, text_len: usize, has_deadline: bool) -> usize {
        match Shape::inline(key_len, text_len, has_deadline) {
            Some(shape) => shape.size(),
            None => Self::size_with_object(key_len, Text::heap_bytes_for(text_len), has_deadline),
        }
    }

    /// What [`size`](Self::size) will be for an object, before it is allocated.
    pub(crate) fn size_with_object(key_len: usize, heap_bytes: usize, has_deadline: bool) -> usize {
        Shape::with_object(key_len, has_deadline).size() + heap_bytes
    }

    /// The bytes asked of the allocator for this entry and its value.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.own_size() + self.object().map_or(0, Object::heap_bytes)
    }

    /// The same without what an object points to.
    #[inline]
    pub(in crate::engine) fn own_size(&self) -> usize {
        self.shape().size()
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        let (offset, key_len, _) = self.shape().tail();
        // SAFETY: the shape places the key here, and it does not change while borrowed.
        unsafe { slice::from_raw_parts(self.0.byte_add(offset).cast().as_ptr(), key_len) }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Millis> {
        // SAFETY: with this flag, an aligned deadline follows the header.
        (self.shape().has_deadline()).then(|| unsafe { self.0.add(1).cast().read() })
    }

    #[inline]
    pub(crate) fn object(&self) -> Option<&Object> {
        let shape = self.shape();
        // SAFETY: with this flag, an object lives at this offset; changing it takes `&mut self`.
        (shape.has_object())
            .then(|| unsafe { self.0.byte_add(shape.object_offset()).cast().as_ref() })
    }

    /// The value, if it is a string.
    #[inline]
    pub(crate) fn text(&self) -> Option<&[u8]> {
        match self.object() {
            Some(object) => object.as_text().map(|text| &text[..]),
            // SAFETY: the string is initialised, and changing it takes `&mut self`.
            None => Some(unsafe { self.inline_text().as_ref() }),
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.object().map_or(Kind::String, Object::kind)
    }

    /// The object, after copying the entry if it is shared.
    #[inline]
    pub(crate) fn object_mut(&mut self) -> Option<&mut Object> {
        self.object()?;
        self.unshare();
        let offset = self.shape().object_offset();
        // SAFETY: there is an object at this offset, and `self` is its only owner.
        Some(unsafe { self.0.byte_add(offset).cast().as_mut() })
    }

    /// The inline string, after copying the entry if it is shared.
    pub(crate) fn inline_text_mut(&mut self) -> Option<&mut [u8]> {
        if self.object().is_some() {
            return None;
        }
        self.unshare();
        // SAFETY: the string is initialised, and `self` is its only owner.
        Some(unsafe { self.inline_text().as_mut() })
    }

    /// Replaces an inline string and its deadline without allocating. Returns false, having done
    /// nothing, if the entry is shared or would need another size or other parts.
    #[inline(always)]
    pub(crate) fn overwrite(&mut self, text: &[u8], deadline: Option<Millis>) -> bool {
        let old = self.shape();
        let Some(new) = Shape::inline(self.key().len(), text.len(), deadline.is_some()) else {
            return false;
        };
        let Some(new) = old.becoming(new).filter(|_| self.is_unique()) else {
            return false;
        };
        // SAFETY: `self` is the only owner, so `text` lies elsewhere. The new shape has the same
        // layout and leaves the key in place, and every other part is written here.
        unsafe {
            self.0.cast().write(new.bits().to_le());
            if let Some(deadline) = deadline {
                self.0.add(1).cast().write(deadline);
            }
            write_inline_text(self.0, new, text);
        }
        true
    }

    /// The same value under another key or deadline. An object is cloned shallowly.
    pub(crate) fn copy_as(&self, key: &[u8], deadline: Option<Millis>) -> Self {
        match self.object() {
            Some(object) => Self::with_object(key, object.clone(), deadline),
            None => Self::with_text(key, self.text().unwrap_or_default(), deadline),
        }
    }

    /// Like [`copy_as`](Self::copy_as), but moves an object that is not shared.
    pub(crate) fn move_as(self, key: &[u8], deadline: Option<Millis>) -> Self {
        if self.object().is_none() || !self.is_unique() {
            return self.copy_as(key, deadline);
        }
        let old = ManuallyDrop::new(self);
        let shape = old.shape();
        // SAFETY: `old` is the only owner and is never dropped, so its object is read once and
        // its allocation is freed once, with the layout that it was made with.
        let object = unsafe {
            let object = old.0.byte_add(shape.object_offset()).cast().read();
            alloc::dealloc(old.0.cast().as_ptr(), shape.layout());
            object
        };
        Self::with_object(key, object, deadline)
    }

    #[inline]
    fn shape(&self) -> Shape {
        // SAFETY: every entry starts with these four bytes, and changing them takes `&mut self`.
        Shape::from_bits(u32::from_le(unsafe { self.0.cast().read() }))
    }

    /// The number of owners, unless the entry is tiny and so has just one.
    #[inline]
    fn count(&self) -> Option<&AtomicU32> {
        // SAFETY: any other entry has a whole header, which lives as long as it has an owner.
        (!self.shape().is_tiny()).then(|| unsafe { &(*self.0.as_ptr()).count })
    }

    #[inline]
    fn inline_text(&self) -> NonNull<[u8]> {
        let (offset, key_len, text_len) = self.shape().tail();
        // SAFETY: the end of the key is inside the allocation, or at its end.
        NonNull::slice_from_raw_parts(
            unsafe { self.0.byte_add(offset + key_len).cast() },
            text_len,
        )
    }

    #[inline]
    fn is_unique(&self) -> bool {
        // Acquire orders a write that follows after the reads of owners that have let go.
        self.count()
            .is_none_or(|count| count.load(Ordering::Acquire) == 1)
    }

    #[inline]
    fn unshare(&mut self) {
        if !self.is_unique() {
            self.become_copy();
        }
    }

    #[cold]
    fn become_copy(&mut self) {
        *self = self.copy();
    }

    #[inline(never)]
    fn copy(&self) -> Self {
        self.copy_as(self.key(), self.deadline())
    }

    /// # Safety
    /// There is no other owner, and `self` is not used again.
    #[inline(never)]
    unsafe fn free(&mut self) {
        let shape = self.shape();
        // SAFETY: no other owner is left, and the layout is the one that was allocated.
        unsafe {
            if shape.has_object() {
                self.0
                    .byte_add(shape.object_offset())
                    .cast::<Object>()
                    .drop_in_place();
            }
            alloc::dealloc(self.0.cast().as_ptr(), shape.layout());
        }
    }
}

/// Allocates an entry and writes all but its value. `shape` was made for this key and deadline.
#[inline(always)]
fn allocate(shape: Shape, key: &[u8], deadline: Option<Millis>) -> NonNull<Header> {
    let layout = shape.layout();
    // SAFETY: the layout holds at least a header, so its size is not zero.
    let Some(start) = NonNull::new(unsafe { alloc::alloc(layout) }) else {
        alloc::handle_alloc_error(layout)
    };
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
    header
}

/// # Safety
/// The caller alone owns `header`, an allocation of the layout of `shape`, which was made for `text`.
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
    #[inline]
    fn clone(&self) -> Self {
        let Some(count) = self.count() else {
            return self.copy();
        };
        if count.fetch_add(1, Ordering::Relaxed) > u32::MAX / 2 {
            // Leaked handles must not wrap the count around.
            count.fetch_sub(1, Ordering::Relaxed);
            return self.copy();
        }
        Self(self.0)
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        // A fence could do the acquiring, but ThreadSanitizer would not see it.
        let is_last = |count: &AtomicU32| count.fetch_sub(1, Ordering::AcqRel) == 1;
        if self.count().is_none_or(is_last) {
            // SAFETY: this was the last owner.
            unsafe { self.free() };
        }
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

    #[test]
    fn only_the_sole_owner_overwrites_in_place() {
        let mut entry = Entry::with_text(b"key", b"9", Some(1));
        let reader = entry.clone();
        assert!(!entry.overwrite(b"8", Some(1)));
        drop(reader);
        assert!(!entry.overwrite(b"8", None));
        assert!(!entry.overwrite(b"too long for it", Some(1)));
        assert!(entry.overwrite(b"10", Some(2)));
        assert_eq!(
            (entry.text(), entry.deadline()),
            (Some(&b"10"[..]), Some(2))
        );
    }

    #[test]
    fn a_write_leaves_other_owners_their_value() {
        for len in [3, 30] {
            let (old, new) = (vec![b'o'; len], vec![b'n'; len]);
            let mut entry = Entry::with_text(b"key", &old, None);
            let reader = entry.clone();
            entry.inline_text_mut().unwrap().copy_from_slice(&new);
            assert_eq!((reader.text(), entry.text()), (Some(&*old), Some(&*new)));
        }
    }

    #[test]
    fn an_overwrite_of_any_length_keeps_the_key_and_the_size() {
        let (keys, texts) = (b"0123456789abcdefg", b"ABCDEFGHIJ");
        for key in (0..=keys.len()).map(|len| &keys[..len]) {
            for (old, new) in (0..10).flat_map(|old| (0..10).map(move |new| (old, new))) {
                let (old, new) = (&texts[..old], &texts[1..=new]);
                let mut entry = Entry::with_text(key, old, None);
                let size = entry.size();
                let done = entry.overwrite(new, None);
                assert!(done || old.len() != new.len());
                let text = if done { new } else { old };
                assert_eq!((entry.key(), entry.text()), (key, Some(text)));
                assert_eq!(entry.size(), size);
            }
        }
    }
}
