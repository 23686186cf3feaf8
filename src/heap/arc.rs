//! The pointer by which clones of a value share their parts.
//!
//! ```text
//! | count | value |
//!         ^ the pointer
//! ```
//!
//! It has no weak count, so finding a part unshared is a plain load. For the standard `Arc` that is
//! an atomic exchange, which also waits for every cache miss before it.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::{fmt, process};

use super::{ALIGN, allocate, block_size, free, is_sparse};

const HEADER_SIZE: usize = ALIGN;

pub(crate) struct Arc<T: ?Sized>(NonNull<T>, PhantomData<T>);

// SAFETY: as for the standard `Arc`: any owner may read the value, and the last one drops it.
unsafe impl<T: ?Sized + Send + Sync> Send for Arc<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Send + Sync> Sync for Arc<T> {}

/// Room for `len` items, behind a count of one.
#[inline]
fn allocate_counted<T>(len: usize) -> NonNull<T> {
    const { assert!(align_of::<T>() <= ALIGN) };
    let size = (size_of::<T>().checked_mul(len)).and_then(|size| size.checked_add(HEADER_SIZE));
    let block = allocate(size.expect("capacity overflow"));
    // SAFETY: the block is new and aligned, and starts with room for the count.
    unsafe {
        block.cast().write(AtomicUsize::new(1));
        block.add(HEADER_SIZE).cast()
    }
}

impl<T: ?Sized> Arc<T> {
    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        // Acquire orders a write that follows after the reads of owners that have let go.
        self.count().load(Acquire) == 1
    }

    /// What the block takes, without what the value points to.
    #[inline]
    pub(crate) fn block_size(&self) -> usize {
        block_size(self.size())
    }

    #[inline]
    fn get_mut(&mut self) -> Option<&mut T> {
        match self.is_unique() {
            // SAFETY: there is no other owner, and this one is borrowed.
            true => Some(unsafe { self.0.as_mut() }),
            false => None,
        }
    }

    /// The value, after `copy` has replaced it if it is shared.
    #[inline(always)]
    fn unshare(&mut self, copy: impl FnOnce(&T) -> Self) -> &mut T {
        #[cold]
        #[inline(never)]
        fn replace<T: ?Sized>(shared: &mut Arc<T>, copy: impl FnOnce(&T) -> Arc<T>) {
            *shared = copy(shared);
            assert!(shared.is_unique());
        }
        if !self.is_unique() {
            replace(self, copy);
        }
        // SAFETY: there is no other owner, and this one is borrowed.
        unsafe { self.0.as_mut() }
    }

    #[inline]
    fn should_move(&self) -> bool {
        // SAFETY: the block has this size, and lives as long as this owner.
        (unsafe { is_sparse(self.block(), self.size()) }) && self.is_unique()
    }

    #[inline]
    fn size(&self) -> usize {
        HEADER_SIZE + size_of_val::<T>(self)
    }

    #[inline]
    fn block(&self) -> NonNull<u8> {
        // SAFETY: the header lies before the value, in the same block.
        unsafe { self.0.cast().sub(HEADER_SIZE) }
    }

    #[inline]
    fn count(&self) -> &AtomicUsize {
        // SAFETY: the block starts with the count, and lives as long as this owner.
        unsafe { self.block().cast().as_ref() }
    }
}

impl<T> Arc<T> {
    pub(crate) const BLOCK_SIZE: usize = block_size(HEADER_SIZE + size_of::<T>());

    #[inline]
    pub(crate) fn new(value: T) -> Self {
        let room = allocate_counted::<T>(1);
        // SAFETY: the room is new, and made for one value.
        unsafe { room.write(value) };
        Self(room, PhantomData)
    }
}

impl<T: Clone> Arc<T> {
    /// The value, copied first if it is shared.
    #[inline(always)]
    pub(crate) fn make_mut(&mut self) -> &mut T {
        self.unshare(|value| Self::new(value.clone()))
    }

    pub(crate) fn unwrap_or_clone(self) -> T {
        if !self.is_unique() {
            return T::clone(&self);
        }
        let this = ManuallyDrop::new(self);
        // SAFETY: the only owner is never dropped, so the value is read and the block freed once.
        unsafe {
            let value = this.0.read();
            free(this.block(), HEADER_SIZE + size_of::<T>());
            value
        }
    }

    /// Moves to another block if a compaction wants this one, and returns the value so that its
    /// parts can follow. A shared value stays where it is.
    #[inline]
    pub(crate) fn relocate_block(&mut self) -> Option<&mut T> {
        if self.should_move() {
            let (old, room) = (self.block(), allocate_counted::<T>(1));
            // SAFETY: the only owner moves the value to new room, and frees the old without a drop.
            unsafe {
                room.copy_from_nonoverlapping(self.0, 1);
                self.0 = room;
                free(old, HEADER_SIZE + size_of::<T>());
            }
        }
        self.get_mut()
    }
}

impl<T: Copy> Arc<[T]> {
    pub(crate) fn filled(item: T, len: usize) -> Self {
        let room = allocate_counted::<T>(len);
        let mut items = NonNull::slice_from_raw_parts(room.cast::<MaybeUninit<T>>(), len);
        // SAFETY: the room is new, and made for this many items.
        unsafe { items.as_mut() }.fill(MaybeUninit::new(item));
        Self(NonNull::slice_from_raw_parts(room, len), PhantomData)
    }

    pub(crate) fn concat(front: &[T], back: &[T]) -> Self {
        let len = front.len() + back.len();
        let room = allocate_counted::<T>(len);
        // SAFETY: the room is new, and made for the items of both.
        unsafe {
            (room.as_ptr()).copy_from_nonoverlapping(front.as_ptr(), front.len());
            (room.add(front.len()).as_ptr()).copy_from_nonoverlapping(back.as_ptr(), back.len());
        }
        Self(NonNull::slice_from_raw_parts(room, len), PhantomData)
    }

    /// The most items that fit the block that `len` of them take.
    pub(crate) fn rounded_len(len: usize) -> usize {
        (block_size(HEADER_SIZE + len * size_of::<T>()) - HEADER_SIZE) / size_of::<T>()
    }

    /// The items, copied first if they are shared.
    #[inline(always)]
    pub(crate) fn make_mut(&mut self) -> &mut [T] {
        self.unshare(|items| items.into())
    }

    /// Moves to another block if a compaction wants this one, unless the items are shared.
    #[inline]
    pub(crate) fn relocate(&mut self) {
        if self.should_move() {
            *self = self[..].into();
        }
    }
}

impl<T: Copy> From<&[T]> for Arc<[T]> {
    fn from(items: &[T]) -> Self {
        Self::concat(items, &[])
    }
}

impl<T: ?Sized> Clone for Arc<T> {
    #[inline]
    fn clone(&self) -> Self {
        if self.count().fetch_add(1, Relaxed) > isize::MAX as usize {
            // Leaked owners must not wrap the count around.
            process::abort();
        }
        Self(self.0, PhantomData)
    }
}

impl<T: ?Sized> Drop for Arc<T> {
    fn drop(&mut self) {
        if self.is_unique() || self.count().fetch_sub(1, AcqRel) == 1 {
            let size = self.size();
            // SAFETY: this was the last owner, and the others' accesses are ordered before.
            unsafe {
                self.0.drop_in_place();
                free(self.block(), size);
            }
        }
    }
}

impl<T: ?Sized> Deref for Arc<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the value lives as long as this owner, and changes only through a sole owner.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Default> Default for Arc<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: ?Sized> AsRef<T> for Arc<T> {
    fn as_ref(&self) -> &T {
        self
    }
}

impl<T: ?Sized> Borrow<T> for Arc<T> {
    fn borrow(&self) -> &T {
        self
    }
}

impl<T: ?Sized + PartialEq> PartialEq for Arc<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: ?Sized + Eq> Eq for Arc<T> {}

impl<T: ?Sized + Ord> PartialOrd for Arc<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: ?Sized + Ord> Ord for Arc<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        T::cmp(self, other)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Arc<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
