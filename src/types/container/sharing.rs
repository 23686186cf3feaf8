//! The pointer by which clones share their parts, and copying a part before a write.
//!
//! It has no weak count, so finding a part unshared is a plain load. For the standard `Arc` it is
//! an atomic exchange, which also waits for every cache miss before it.

pub(crate) use triomphe::Arc;

/// The reference count in front of whatever an `Arc` holds.
pub(crate) const ARC_HEADER: usize = size_of::<usize>();

/// What an `Arc` of this slice asks of the allocator.
#[inline]
pub(crate) fn shared_size<T>(slice: &[T]) -> usize {
    (2 * ARC_HEADER - 1 + size_of_val(slice)) & !(ARC_HEADER - 1)
}

/// `Arc::make_mut`, but a part that is not shared costs no call and no stack frame for its copy.
#[inline(always)]
pub(crate) fn unshared<T: Clone>(part: &mut Arc<T>) -> &mut T {
    #[cold]
    fn copy<T: Clone>(part: &mut Arc<T>) {
        Arc::make_mut(part);
    }
    if !part.is_unique() {
        copy(part);
    }
    Arc::get_mut(part).expect("it has no other owner")
}

/// [`unshared`] for a slice.
#[inline(always)]
pub(crate) fn unshared_slice<T: Copy>(slice: &mut Arc<[T]>) -> &mut [T] {
    if !slice.is_unique() {
        *slice = Arc::from(&slice[..]);
    }
    Arc::get_mut(slice).expect("it has no other owner")
}
