//! Pages of equal blocks, and the choice of those that compaction should vacate.
//!
//! ```text
//! | block | block | ... | never handed out, and so not yet resident |
//! ```

use std::cell::UnsafeCell;
use std::mem;
use std::ptr::NonNull;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;

use super::class::{self, Class};
use super::free_list::FreeList;
use super::{extent, thread_cache};
use crate::sync::fork::StaticMutex;

/// Compaction is due when it could free this part of the heap, and at least [`MIN_GAIN`].
const GAIN_SHARE: usize = 10;
const MIN_GAIN: usize = 256 << 10;
/// It should visit this many bytes for each that becomes reclaimable meanwhile.
const PACE: usize = 20;

static BINS: [CachePadded<StaticMutex<Bin>>; class::COUNT] =
    [const { CachePadded::new(StaticMutex::new(Bin::EMPTY)) }; class::COUNT];

/// The bytes of the pages that would be empty if each class's blocks lay side by side.
static RECLAIMABLE: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));
/// As much of that as the last compaction left, because its blocks could not be moved.
static PINNED: AtomicUsize = AtomicUsize::new(0);
/// As much of it as the running compaction's progress allows for.
static ALLOWED: AtomicUsize = AtomicUsize::new(0);
static IS_DUE: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
static IS_COMPACTING: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));

const _: () = assert!(size_of::<Header>() <= extent::HEADER_SIZE);

struct Header {
    /// Which of its bin's lists the page is in. Whoever holds one of its blocks may read this.
    is_sparse: AtomicBool,
    state: UnsafeCell<State>,
}

struct State {
    free: FreeList,
    /// The blocks that callers and caches hold.
    used: u16,
    /// The blocks that have ever been handed out.
    carved: u16,
    /// The place in its bin's list, unless it is full.
    position: u32,
}

/// Points to a page that has a block in use, or is about to.
#[derive(Clone, Copy)]
struct Page(NonNull<u8>);

// SAFETY: a page belongs to no thread, and its state is behind its bin's lock.
unsafe impl Send for Page {}

impl Page {
    fn new(class: Class) -> Self {
        let start = extent::allocate(class.page_size(), class.page_size());
        let header = Header {
            is_sparse: AtomicBool::new(false),
            state: UnsafeCell::new(State {
                free: FreeList::EMPTY,
                used: 0,
                carved: 0,
                position: 0,
            }),
        };
        // SAFETY: the extent is new, so no other page has this room for its header.
        unsafe { extent::header_of(start).cast().write(header) };
        Self(start)
    }

    /// # Safety
    /// `block` is of `class`, and the caller holds it.
    #[inline]
    unsafe fn of(block: NonNull<u8>, class: Class) -> Self {
        let offset = block.addr().get() & (class.page_size() - 1);
        // SAFETY: a page is aligned to its length, so this is its start.
        Self(unsafe { block.sub(offset) })
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the page lives while it has a block in use.
        unsafe { extent::header_of(self.0).cast().as_ref() }
    }

    #[inline]
    fn is_sparse(self) -> bool {
        self.header().is_sparse.load(Relaxed)
    }
}

/// The pages of one class. Only those with a free block are listed.
struct Bin {
    /// New blocks come from the last of these.
    dense: Vec<Page>,
    /// The pages to vacate, which are used again only before a new one would be.
    sparse: Vec<Page>,
    pages: usize,
    free_blocks: usize,
    /// This bin's part of [`RECLAIMABLE`].
    reclaimable: usize,
}

impl Bin {
    const EMPTY: Self = Self {
        dense: Vec::new(),
        sparse: Vec::new(),
        pages: 0,
        free_blocks: 0,
        reclaimable: 0,
    };

    fn lock(class: Class) -> MutexGuard<'static, Self> {
        BINS[class.index()].lock()
    }

    /// `page` is one of this bin's.
    fn state(&mut self, page: Page) -> &mut State {
        // SAFETY: the state is behind this bin's lock, and the result borrows the whole bin.
        unsafe { &mut *page.header().state.get() }
    }

    fn list(&mut self, is_sparse: bool) -> &mut Vec<Page> {
        if is_sparse {
            &mut self.sparse
        } else {
            &mut self.dense
        }
    }

    fn link(&mut self, page: Page, is_sparse: bool) {
        page.header().is_sparse.store(is_sparse, Relaxed);
        self.state(page).position = self.list(is_sparse).len() as u32;
        self.list(is_sparse).push(page);
    }

    fn unlink(&mut self, page: Page) {
        let position = self.state(page).position;
        let list = self.list(page.is_sparse());
        list.swap_remove(position as usize);
        if let Some(&moved) = list.get(position as usize) {
            self.state(moved).position = position;
        }
    }

    /// Takes a block from the page in use, if there is one.
    fn take(&mut self, class: Class, blocks_in_page: usize) -> Option<NonNull<u8>> {
        let page = *self.dense.last()?;
        let state = self.state(page);
        let block = state.free.pop().unwrap_or_else(|| {
            let offset = usize::from(state.carved) * class.size();
            state.carved += 1;
            // SAFETY: a listed page has a free block, and none of those carved so far is free.
            unsafe { page.0.add(offset) }
        });
        state.used += 1;
        if usize::from(state.used) == blocks_in_page {
            self.dense.pop();
        }
        self.free_blocks -= 1;
        Some(block)
    }

    #[cold]
    fn add_dense_page(&mut self, class: Class) {
        let page = self.sparse.pop().unwrap_or_else(|| {
            self.pages += 1;
            self.free_blocks += class.blocks_in_page();
            Page::new(class)
        });
        self.link(page, false);
    }

    /// # Safety
    /// `block` is of `class`, as this bin is, and the caller gives it up.
    unsafe fn put(&mut self, class: Class, blocks_in_page: usize, block: NonNull<u8>) {
        // SAFETY: the caller's promise.
        let page = unsafe { Page::of(block, class) };
        self.free_blocks += 1;
        let state = self.state(page);
        // SAFETY: the caller's promise.
        unsafe { state.free.push(block) };
        state.used -= 1;
        if usize::from(state.used) == blocks_in_page - 1 {
            self.link(page, false);
        } else if state.used == 0 {
            self.unlink(page);
            self.pages -= 1;
            self.free_blocks -= blocks_in_page;
            // SAFETY: nobody holds a block of the page, and no list has it.
            unsafe { extent::free(page.0, class.page_size()) };
        }
    }

    /// Updates [`RECLAIMABLE`], which moves by whole pages and so is seldom written.
    fn publish(&mut self, class: Class, blocks_in_page: usize) {
        let new = self.free_blocks / blocks_in_page * class.page_size();
        let old = mem::replace(&mut self.reclaimable, new);
        if new != old {
            let change = new.wrapping_sub(old);
            let total = RECLAIMABLE.fetch_add(change, Relaxed).wrapping_add(change);
            PINNED.fetch_min(total, Relaxed);
            Compaction::update_is_due();
        }
    }

    /// Marks as many of the emptiest pages as the others have room for.
    fn choose_sparse_pages(&mut self, class: Class) {
        let mut pages = mem::take(&mut self.dense);
        pages.append(&mut self.sparse);
        pages.sort_by_cached_key(|&page| self.state(page).used);
        let count = self.free_blocks / class.blocks_in_page();
        for (rank, page) in pages.into_iter().enumerate() {
            self.link(page, rank < count);
        }
    }
}

/// A block, a list of up to `spares` more, and that list's length.
pub(super) fn allocate(class: Class, spares: usize) -> (NonNull<u8>, FreeList, usize) {
    let blocks_in_page = class.blocks_in_page();
    let mut bin = Bin::lock(class);
    if bin.dense.is_empty() {
        bin.add_dense_page(class);
    }
    let mut blocks = std::iter::from_fn(|| bin.take(class, blocks_in_page));
    let first = blocks.next().expect("a listed page has a free block");
    let (mut list, mut count) = (FreeList::EMPTY, 0);
    for block in blocks.take(spares) {
        // SAFETY: the block has just been taken, and goes nowhere else.
        unsafe { list.push(block) };
        count += 1;
    }
    bin.publish(class, blocks_in_page);
    (first, list, count)
}

/// # Safety
/// The blocks are of `class`.
pub(super) unsafe fn free(class: Class, mut blocks: FreeList) {
    let blocks_in_page = class.blocks_in_page();
    let mut bin = Bin::lock(class);
    while let Some(block) = blocks.pop() {
        // SAFETY: the list held the block, and the caller vouches for its class.
        unsafe { bin.put(class, blocks_in_page, block) };
    }
    bin.publish(class, blocks_in_page);
}

/// # Safety
/// `block` is of `class`, and the caller gives it up.
#[cold]
pub(super) unsafe fn free_one(class: Class, block: NonNull<u8>) {
    let mut list = FreeList::EMPTY;
    // SAFETY: the caller's promise.
    unsafe {
        list.push(block);
        free(class, list);
    }
}

/// Whether a [`Compaction`] wants this block moved, to empty its page.
///
/// # Safety
/// `block` came from [`allocate`](super::allocate) for `size`, and is not freed meanwhile.
#[inline]
pub(crate) unsafe fn is_sparse(block: NonNull<u8>, size: usize) -> bool {
    // SAFETY: the caller's promise.
    Class::of(size).is_some_and(|class| unsafe { is_being_vacated(block, class) })
}

/// # Safety
/// `block` is of `class`, and is not freed meanwhile.
#[inline(always)]
pub(super) unsafe fn is_being_vacated(block: NonNull<u8>, class: Class) -> bool {
    // SAFETY: the caller's promise.
    IS_COMPACTING.load(Relaxed) && unsafe { Page::of(block, class) }.is_sparse()
}

/// While this lives, the emptiest pages are [sparse](is_sparse): a block that is freed there is not
/// handed out again. Their owners empty them by replacing each block with a copy.
pub(crate) struct Compaction(());

impl Compaction {
    /// Whether one is running, or enough pages could be emptied to pay for a look at every block.
    #[inline(always)]
    pub(crate) fn is_due() -> bool {
        IS_DUE.load(Relaxed)
    }

    /// Whether half of the heap could be freed.
    pub(crate) fn is_overdue() -> bool {
        Self::gain() > extent::used_bytes() / 2
    }

    /// Chooses the pages, unless a compaction is running or is not due.
    pub(crate) fn begin() -> Option<Self> {
        if !Self::update_is_due() || IS_COMPACTING.swap(true, Relaxed) {
            return None;
        }
        thread_cache::flush_all();
        Class::all().for_each(|class| Bin::lock(class).choose_sparse_pages(class));
        ALLOWED.store(RECLAIMABLE.load(Relaxed) + MIN_GAIN, Relaxed);
        Some(Self(()))
    }

    /// The owners of this many more bytes have moved their blocks.
    pub(crate) fn note_progress(&self, bytes: usize) {
        ALLOWED.fetch_add(bytes / PACE, Relaxed);
    }

    /// Whether blocks are being freed faster than the compaction advances.
    pub(crate) fn is_behind() -> bool {
        RECLAIMABLE.load(Relaxed) > ALLOWED.load(Relaxed)
    }

    fn gain() -> usize {
        (RECLAIMABLE.load(Relaxed)).saturating_sub(PINNED.load(Relaxed))
    }

    /// A race may leave the flag wrong until the next page's worth of blocks changes hands.
    fn update_is_due() -> bool {
        let least_gain = (extent::used_bytes() / GAIN_SHARE).max(MIN_GAIN);
        let is_due = IS_COMPACTING.load(Relaxed) || Self::gain() > least_gain;
        if is_due != Self::is_due() {
            IS_DUE.store(is_due, Relaxed);
        }
        is_due
    }
}

impl Drop for Compaction {
    fn drop(&mut self) {
        let pinned = |class: Class| Bin::lock(class).sparse.len() * class.page_size();
        let pinned: usize = Class::all().map(pinned).sum();
        PINNED.store(pinned.min(RECLAIMABLE.load(Relaxed)), Relaxed);
        ALLOWED.store(0, Relaxed);
        IS_COMPACTING.store(false, Relaxed);
        Self::update_is_due();
    }
}

/// The bytes of pages that are not in blocks that callers or caches hold.
pub(super) fn unused_bytes() -> usize {
    let unused = |class: Class| {
        let bin = Bin::lock(class);
        let used = bin.pages * class.blocks_in_page() - bin.free_blocks;
        bin.pages * class.page_size() - used * class.size()
    };
    Class::all().map(unused).sum()
}
