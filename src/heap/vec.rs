//! A vector and a boxed byte slice whose elements are in the heap.

use std::alloc::Layout;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::{fmt, mem};

use allocator_api2::alloc::{AllocError, Allocator};
use allocator_api2::{boxed, vec};

use super::{ALIGN, Aligned, allocate, block_size, free, is_sparse, sanitizer};

#[derive(Clone, Copy, Default)]
pub(crate) struct Heap;

impl Heap {
    /// Stays in place if the block has the right size already.
    ///
    /// # Safety
    /// As for [`Allocator::grow`], except that `new` may be smaller.
    #[inline]
    unsafe fn resize(
        self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        if new.align() <= ALIGN && taken_by(old.size()) == taken_by(new.size()) {
            sanitizer::poison(block, old.size());
            sanitizer::unpoison(block, new.size());
            return Ok(NonNull::slice_from_raw_parts(block, new.size()));
        }
        let copy = self.allocate(new)?;
        // SAFETY: the blocks are distinct and at least this long, and the caller gives up the old.
        unsafe {
            block.copy_to_nonoverlapping(copy.cast(), old.size().min(new.size()));
            self.deallocate(block, old);
        }
        Ok(copy)
    }
}

// SAFETY: a block is valid until it is freed, and all values of `Heap` stand for the same heap.
unsafe impl Allocator for Heap {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let block = match layout.size() {
            _ if layout.align() > ALIGN => return Err(AllocError),
            0 => NonNull::<Aligned>::dangling().cast(),
            size => allocate(size),
        };
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: the caller's promise.
            unsafe { free(block, layout.size()) }
        }
    }

    #[inline]
    unsafe fn grow(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe { self.resize(block, old, new) }
    }

    #[inline]
    unsafe fn shrink(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe { self.resize(block, old, new) }
    }
}

/// Like [`block_size`], but room for nothing takes no block.
#[inline]
fn taken_by(size: usize) -> usize {
    if size == 0 { 0 } else { block_size(size) }
}

/// A `Vec` in the heap. The library's copies slices an element at a time, so that is done here.
pub(crate) struct HeapVec<T>(vec::Vec<T, Heap>);

impl<T> HeapVec<T> {
    #[inline]
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self(vec::Vec::with_capacity_in(capacity, Heap))
    }

    /// What a vector of this capacity takes, without what its elements point to.
    #[inline]
    pub(crate) fn heap_bytes_for(capacity: usize) -> usize {
        taken_by(capacity * size_of::<T>())
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        Self::heap_bytes_for(self.capacity())
    }

    #[inline]
    pub(crate) fn extend_from_slice(&mut self, items: &[T])
    where
        T: Copy,
    {
        self.reserve(items.len());
        let len = self.len();
        // SAFETY: there is room for the items after the last element, and they lie elsewhere.
        unsafe {
            let end = self.as_mut_ptr().add(len);
            end.copy_from_nonoverlapping(items.as_ptr(), items.len());
            self.set_len(len + items.len());
        }
    }

    pub(crate) fn split_off(&mut self, at: usize) -> Self {
        Self(self.0.split_off(at))
    }

    /// Moves to another block of the same capacity, if a compaction wants this one.
    #[inline]
    pub(crate) fn relocate(&mut self) {
        let size = self.capacity() * size_of::<T>();
        // SAFETY: a vector with room for something owns a block of this size, where it starts.
        if size > 0 && unsafe { is_sparse(NonNull::from(&self[..]).cast(), size) } {
            let mut copy = Self::with_capacity(self.capacity());
            copy.append(self);
            *self = copy;
        }
    }
}

impl<T> Default for HeapVec<T> {
    fn default() -> Self {
        Self(vec::Vec::new_in(Heap))
    }
}

impl<T: Clone> Clone for HeapVec<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::with_capacity(self.len());
        // With the length set once at the end, this compiles to a block copy for plain data.
        for (room, item) in copy.spare_capacity_mut().iter_mut().zip(self.iter()) {
            room.write(item.clone());
        }
        // SAFETY: that many elements have just been written.
        unsafe { copy.set_len(self.len()) };
        copy
    }
}

impl<T> FromIterator<T> for HeapVec<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = items.into_iter();
        let mut all = Self::with_capacity(items.size_hint().0);
        all.extend(items);
        all
    }
}

impl<T> Deref for HeapVec<T> {
    type Target = vec::Vec<T, Heap>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for HeapVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T: fmt::Debug> fmt::Debug for HeapVec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A `Box<[u8]>` in the heap. It has no capacity, and so is a word shorter than a vector.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct BoxedBytes(boxed::Box<[u8], Heap>);

impl BoxedBytes {
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        taken_by(self.len())
    }

    /// Makes `range` `len` bytes long, moving what follows it, and returns it to be filled.
    #[inline]
    pub(crate) fn resize_range(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        if len != range.len() {
            let mut bytes = mem::take(&mut self.0).into_vec();
            let (old_len, new_len) = (bytes.len(), bytes.len() - range.len() + len);
            if new_len > old_len {
                bytes.reserve_exact(new_len - old_len);
                bytes.resize(new_len, 0);
            }
            bytes.copy_within(range.end..old_len, range.start + len);
            bytes.truncate(new_len);
            self.0 = bytes.into_boxed_slice();
        }
        &mut self[range.start..][..len]
    }

    /// Moves to another block, if a compaction wants this one.
    #[inline]
    pub(crate) fn relocate(&mut self) {
        // SAFETY: unless the bytes are none, they are a whole block.
        if !self.is_empty() && unsafe { is_sparse(NonNull::from(&self[..]).cast(), self.len()) } {
            *self = self.clone();
        }
    }
}

impl Clone for BoxedBytes {
    fn clone(&self) -> Self {
        let mut copy = HeapVec::with_capacity(self.len());
        copy.extend_from_slice(self);
        Self(copy.0.into_boxed_slice())
    }
}

impl Deref for BoxedBytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for BoxedBytes {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
