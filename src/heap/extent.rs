//! Runs of memory of any length, cut from large regions of address space.
//!
//! A freed extent is *dirty*: it is still resident, and is used first. Beyond a small allowance,
//! dirty extents are released to the system and become *clean*. Holes between large blocks
//! therefore cost addresses but no memory, and those blocks never need to move.

use std::alloc::{Layout, handle_alloc_error};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::class::MIN_PAGE_SIZE;
use super::sanitizer;
use super::system::{self, REGION_SIZE};
use crate::sync::OnDrop;
use crate::sync::fork::StaticMutex;

/// Every extent's start and length are multiples of this.
pub(super) const UNIT: usize = 256;
/// A longer block has a mapping of its own.
const MAX_LEN: usize = REGION_SIZE / 2;
/// A region starts with this much room for each page that it may come to hold. A header inside the
/// page would cost a whole block where their size is a power of two.
pub(super) const HEADER_SIZE: usize = 32;
const HEADERS_SIZE: usize = (REGION_SIZE / MIN_PAGE_SIZE * HEADER_SIZE).next_multiple_of(UNIT);
/// This part of the heap may be dirty, or [`MIN_DIRTY`] if that is more.
const DIRTY_SHARE: usize = 16;
const MIN_DIRTY: usize = 512 << 10;

static FREE: StaticMutex<FreeExtents> = StaticMutex::new(FreeExtents {
    dirty: RangeSet::new(),
    clean: RangeSet::new(),
});
static USED: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));

thread_local! {
    static DEFERS_RELEASE: Cell<bool> = const { Cell::new(false) };
}

/// The bytes of all pages and large blocks.
#[inline]
pub(super) fn used_bytes() -> usize {
    USED.load(Relaxed)
}

pub(super) fn dirty_bytes() -> usize {
    FREE.lock().dirty.bytes
}

#[inline]
pub(super) const fn rounded(len: usize) -> usize {
    len.saturating_add(UNIT - 1) / UNIT * UNIT
}

/// `align` is [`UNIT`], or a page's length.
#[inline(never)]
pub(super) fn allocate(len: usize, align: usize) -> NonNull<u8> {
    let len = rounded(len);
    let start = if len > MAX_LEN {
        // SAFETY: the mapping is new.
        system::reserve(len).filter(|&start| unsafe { system::commit(start, len) })
    } else {
        FREE.lock().take(len, align)
    };
    let Some(start) = start else {
        handle_alloc_error(Layout::array::<u8>(len).expect("capacity overflow"))
    };
    USED.fetch_add(len, Relaxed);
    start
}

/// # Safety
/// `start` came from [`allocate`] for `len`, and is not used again.
#[inline(never)]
pub(super) unsafe fn free(start: NonNull<u8>, len: usize) {
    let len = rounded(len);
    USED.fetch_sub(len, Relaxed);
    if len > MAX_LEN {
        sanitizer::unpoison(start, len);
        // SAFETY: a block this long is a whole mapping, which the caller gives up.
        return unsafe { system::unreserve(start, len) };
    }
    let mut free = FREE.lock();
    free.dirty
        .insert(start.addr().get()..start.addr().get() + len);
    if !DEFERS_RELEASE.get() {
        // With room for this one, or a large value that is overwritten would be paged in each time.
        free.release_down_to(dirty_allowance() + len);
    }
}

fn dirty_allowance() -> usize {
    (used_bytes() / DIRTY_SHARE).max(MIN_DIRTY)
}

/// What this thread frees stays resident until the result is dropped. That keeps the system calls
/// out of a lock, and makes fewer of them, since neighbours merge meanwhile.
pub(crate) fn defer_release() -> impl Sized {
    let outer = DEFERS_RELEASE.replace(true);
    OnDrop(move || {
        DEFERS_RELEASE.set(outer);
        FREE.lock().release_down_to(dirty_allowance());
    })
}

pub(super) fn release_all() {
    while FREE.lock().release_shortest() {}
}

/// The room for the header of the page that starts at `page`.
#[inline]
pub(super) fn header_of(page: NonNull<u8>) -> NonNull<u8> {
    let offset = page.addr().get() % REGION_SIZE;
    pointer(page.addr().get() - offset + offset / MIN_PAGE_SIZE * HEADER_SIZE)
}

#[inline]
pub(super) fn pointer(address: usize) -> NonNull<u8> {
    NonNull::new(ptr::with_exposed_provenance_mut(address)).expect("no region starts at zero")
}

struct FreeExtents {
    dirty: RangeSet,
    clean: RangeSet,
}

impl FreeExtents {
    fn take(&mut self, len: usize, align: usize) -> Option<NonNull<u8>> {
        if let Some(start) = self.dirty.take(len, align) {
            return Some(pointer(start));
        }
        if align > UNIT {
            // Scraps that hold no page would stay for good in a heap that grows by pages.
            self.release_down_to(self.dirty.bytes.saturating_sub(len));
        }
        let start = self.clean.take(len, align).or_else(|| {
            self.add_region()?;
            self.clean.take(len, align)
        });
        // SAFETY: the extent lies in one region.
        start
            .map(pointer)
            .filter(|&start| unsafe { system::commit(start, len) })
    }

    fn add_region(&mut self) -> Option<()> {
        let region = system::reserve_region()?;
        // SAFETY: the region is new, and longer than its headers.
        unsafe { system::commit(region, HEADERS_SIZE) }.then_some(())?;
        let start = region.as_ptr().expose_provenance();
        let room = start + HEADERS_SIZE..start + REGION_SIZE;
        sanitizer::poison(pointer(room.start), room.len());
        self.clean.insert(room);
        Some(())
    }

    fn release_down_to(&mut self, dirty_bytes: usize) {
        while self.dirty.bytes > dirty_bytes && self.release_shortest() {}
    }

    /// Releases the dirty extent that is least likely to be of use, if there is any.
    fn release_shortest(&mut self) -> bool {
        let Some(extent) = self.dirty.pop_shortest() else {
            return false;
        };
        // The system takes only whole pages of its own, which clean neighbours may complete.
        let (clean, page) = (self.clean.insert(extent.clone()), system::page_size());
        let start = (extent.start / page * page).max(clean.start.next_multiple_of(page));
        let end = (extent.end.next_multiple_of(page)).min(clean.end / page * page);
        if start < end {
            // SAFETY: these pages lie in a clean extent, which nobody can take meanwhile.
            unsafe { system::release(pointer(start), end - start) };
        }
        true
    }
}

/// Ranges of addresses, of which no two touch.
struct RangeSet {
    ends_by_start: BTreeMap<usize, usize>,
    /// Each one's length and start.
    by_len: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl RangeSet {
    const fn new() -> Self {
        Self {
            ends_by_start: BTreeMap::new(),
            by_len: BTreeSet::new(),
            bytes: 0,
        }
    }

    /// Adds `range`, and returns it as merged with its neighbours.
    fn insert(&mut self, mut range: Range<usize>) -> Range<usize> {
        if let Some((&start, &end)) = self.ends_by_start.range(..range.start).next_back()
            && end == range.start
        {
            self.remove(start);
            range.start = start;
        }
        if let Some(next) = self.remove(range.end) {
            range.end = next.end;
        }
        self.insert_apart(range.clone());
        range
    }

    fn insert_apart(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.ends_by_start.insert(range.start, range.end);
            self.by_len.insert((range.len(), range.start));
            self.bytes += range.len();
        }
    }

    fn remove(&mut self, start: usize) -> Option<Range<usize>> {
        let range = start..self.ends_by_start.remove(&start)?;
        self.by_len.remove(&(range.len(), start));
        self.bytes -= range.len();
        Some(range)
    }

    fn pop_shortest(&mut self) -> Option<Range<usize>> {
        self.remove(self.by_len.first()?.1)
    }

    /// Cuts `len` aligned bytes from about the shortest range that has them.
    fn take(&mut self, len: usize, align: usize) -> Option<usize> {
        // Any number of ranges may be long enough but badly aligned, so only a few are tried.
        let close_fits = self.by_len.range((len, 0)..).take(16);
        let sure_fits = std::iter::once_with(|| self.by_len.range((len + align, 0)..)).flatten();
        let &(_, start) = (close_fits.chain(sure_fits))
            .find(|&&(room, start)| start.next_multiple_of(align) - start + len <= room)?;
        let (range, start) = (self.remove(start)?, start.next_multiple_of(align));
        self.insert_apart(range.start..start);
        self.insert_apart(start + len..range.end);
        Some(start)
    }
}
