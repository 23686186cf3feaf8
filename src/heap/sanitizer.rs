//! Tells AddressSanitizer which bytes may be used. Without `--cfg asan` this does nothing.

use std::ptr::NonNull;

/// With its size.
type Block = (NonNull<u8>, usize);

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

/// Poisons a block that a caller frees, and returns the one to use again in its place, if any.
#[cfg(asan)]
pub(super) fn quarantine((block, size): Block) -> Option<Block> {
    use std::collections::VecDeque;

    use crate::sync::fork::StaticMutex;

    /// Handed out again at once, a block would hide a late use by its last holder.
    static QUARANTINE: StaticMutex<VecDeque<(usize, usize)>> = StaticMutex::new(VecDeque::new());
    const MAX_BLOCKS: usize = 4096;

    if size > 0 {
        // SAFETY: the caller still holds the block, or else this read reports a second free.
        unsafe { block.cast::<std::mem::MaybeUninit<u8>>().read_volatile() };
    }
    poison(block, super::block_size(size));
    if super::Class::of(size).is_none() {
        return Some((block, size));
    }
    let mut waiting = QUARANTINE.lock();
    waiting.push_back((block.as_ptr().expose_provenance(), size));
    let (address, size) = (waiting.len() > MAX_BLOCKS).then(|| waiting.pop_front())??;
    Some((super::extent::pointer(address), size))
}

#[cfg(not(asan))]
#[inline(always)]
pub(super) fn quarantine(block: Block) -> Option<Block> {
    Some(block)
}
