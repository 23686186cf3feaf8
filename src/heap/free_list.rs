//! A stack of free blocks, linked through their first words.

use std::ptr::NonNull;

use super::sanitizer;

type Link = Option<NonNull<u8>>;

#[derive(Default)]
pub(super) struct FreeList(Link);

// SAFETY: the list alone holds its blocks, which belong to no thread.
unsafe impl Send for FreeList {}

impl FreeList {
    pub(super) const EMPTY: Self = Self(None);

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// # Safety
    /// `block` is a block of a page, and the caller gives it up.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, block: NonNull<u8>) {
        sanitizer::unpoison(block, size_of::<Link>());
        // SAFETY: every block is aligned and long enough for a link, and this one is ours now.
        unsafe { block.cast().write(self.0) };
        sanitizer::poison(block, size_of::<Link>());
        self.0 = Some(block);
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<NonNull<u8>> {
        let block = self.0?;
        sanitizer::unpoison(block, size_of::<Link>());
        // SAFETY: `push` wrote the link, and nobody else has held the block since.
        self.0 = unsafe { block.cast().read() };
        sanitizer::poison(block, size_of::<Link>());
        Some(block)
    }
}
