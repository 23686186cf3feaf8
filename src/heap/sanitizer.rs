//! Tells AddressSanitizer which bytes may be used. Without `--cfg asan` this does nothing.

use std::ptr::NonNull;

#[cfg(asan)]
unsafe extern "C" {
    fn __asan_poison_memory_region(start: NonNull<u8>, len: usize);
    fn __asan_unpoison_memory_region(start: NonNull<u8>, len: usize);
}

#[inline(always)]
pub(super) fn poison(_start: NonNull<u8>, _len: usize) {
    #[cfg(asan)]
    // SAFETY: it changes only the sanitizer's own records.
    unsafe {
        __asan_poison_memory_region(_start, _len);
    }
}

#[inline(always)]
pub(super) fn unpoison(_start: NonNull<u8>, _len: usize) {
    #[cfg(asan)]
    // SAFETY: as above.
    unsafe {
        __asan_unpoison_memory_region(_start, _len);
    }
}

/// Poisons a block that a caller frees, and has a second free reported.
#[inline(always)]
pub(super) fn poison_freed(_block: NonNull<u8>, _size: usize) {
    #[cfg(asan)]
    if _size > 0 {
        // SAFETY: the caller still holds the block, or else this read is what gets reported.
        unsafe { _block.cast::<std::mem::MaybeUninit<u8>>().read_volatile() };
        poison(_block, super::block_size(_size));
    }
}
