//! The memory that entries, strings and collections live in.
//!
//! A general allocator gives each thread its own pool, keeps what is freed, and cannot move
//! anything. A cache that many threads write then takes several times its limit. This heap's pages
//! belong to no thread, go back to the system when they are empty, and can be compacted. There is
//! one for the process, so a value may outlive its keyspace.
//!
//! ```text
//! arc.rs, vec.rs   safe owners of blocks, which values are built from
//! thread_cache.rs  a few free blocks of each size for each thread, which others can take back
//! page.rs          pages of equal blocks, for each size class of class.rs, and which to vacate
//! extent.rs        runs of memory, for pages and for blocks too large for a class
//! system.rs        the operating system's calls
//! ```
//!
//! Each of these gets its memory from the next, and their locks are taken in that order. They are
//! real locks even under the model checker, which never switches threads inside one. A fork
//! waits for them all. A cache that was in use at that instant is lost to the child.
//!
//! # Why it is sound
//!
//! - Every byte has one holder: the caller, a thread's cache, a page or the free extents. It passes
//!   to another thread only through a lock or a cache's flags, which order the accesses.
//! - The caller gives a block's size back with it, and the size alone says where it came from.
//! - A page is aligned to its length, and so is a region, so a block's address leads to its page's
//!   header. That is touched only under its class's lock, except for one atomic flag.
//! - A page counts the blocks that callers and caches hold, and lives until there are none.
//! - The heap writes to a block only while it is free, to link it to the next.
//!
//! Under `--cfg asan`, all that is free is poisoned and waits a while before it is used again, so
//! AddressSanitizer sees a use after free.

#![allow(unsafe_code)]
#![allow(clippy::disallowed_methods)]
#![allow(clippy::disallowed_types)]

mod arc;
mod class;
mod extent;
mod free_list;
mod page;
mod sanitizer;
mod system;
#[cfg(all(test, not(shuttle)))]
mod tests;
mod thread_cache;
mod vec;

use std::ptr::NonNull;

pub(crate) use arc::Arc;
use class::Class;
pub(crate) use extent::defer_release;
pub(crate) use page::{Compaction, is_sparse};
pub(crate) use system::{can_fence_all_threads, fence_all_threads};
pub(crate) use vec::{BoxedBytes, HeapVec};

/// Every block is aligned like this type.
#[repr(align(8))]
struct Aligned;
const ALIGN: usize = align_of::<Aligned>();

/// A block of `size` bytes, aligned to 8 and not initialised.
#[inline]
pub(crate) fn allocate(size: usize) -> NonNull<u8> {
    let block = match Class::of(size) {
        Some(class) => thread_cache::allocate(class),
        None => extent::allocate(size, extent::UNIT),
    };
    sanitizer::unpoison(block, size);
    block
}

/// Gives a block back, from any thread.
///
/// # Safety
/// `block` came from [`allocate`], for a size with the same [`block_size`], and is not used again.
#[inline]
pub(crate) unsafe fn free(block: NonNull<u8>, size: usize) {
    let Some((block, size)) = sanitizer::quarantine((block, size)) else {
        return;
    };
    // SAFETY: the caller gives the block up, and its size says where it came from.
    unsafe {
        match Class::of(size) {
            Some(class) if page::is_being_vacated(block, class) => page::free_one(class, block),
            Some(class) => thread_cache::free(class, block),
            None => extent::free(block, size),
        }
    }
}

/// The bytes that a block of `size` takes. Asking for that many costs no more.
#[inline]
pub(crate) const fn block_size(size: usize) -> usize {
    match Class::of(size) {
        Some(class) => class.size(),
        None => extent::rounded(size),
    }
}

/// Empties the threads' caches, and gives all free extents back to the system.
pub(crate) fn trim() {
    thread_cache::flush_all();
    extent::release_all();
}

/// What all keyspaces of the process have in larder's heap, from [`heap_usage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapUsage {
    /// The bytes of keys, values and tables, including values that only a [`Bytes`](crate::Bytes)
    /// still holds.
    pub allocated: usize,
    /// The bytes that larder holds of the system's memory for them, with the free room between.
    pub resident: usize,
}

/// Measures the heap that all keyspaces share.
///
/// Keys and values do not come from the global allocator, so its statistics and heap profilers
/// leave them out. This call takes a few microseconds, and is exact while no other thread writes.
///
/// ```
/// use larder::prelude::*;
///
/// let db = Keyspace::new();
/// db.set("page", vec![0; 1 << 20])?;
/// assert!(larder::heap_usage().allocated >= 1 << 20);
/// # Ok::<(), larder::Error>(())
/// ```
pub fn heap_usage() -> HeapUsage {
    let (used, unused) = (
        extent::used_bytes(),
        page::unused_bytes() + thread_cache::cached_bytes(),
    );
    HeapUsage {
        allocated: used.saturating_sub(unused),
        resident: used + extent::dirty_bytes(),
    }
}
