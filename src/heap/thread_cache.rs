//! Each thread's cache of free blocks, which it uses without an atomic read-modify-write.
//!
//! A thread may go idle with blocks in its cache, and each would keep a page from being freed. So
//! any thread can empty all caches. The two sides exclude each other as in Dekker's algorithm: each
//! raises its own flag, passes a fence, and stays out if it finds the other's flag raised. Nobody
//! waits. The fence is asymmetric where the system has such a thing: the rare visitor has it run on
//! every processor, and the owner pays nothing.

use std::cell::{Cell, UnsafeCell};
use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::time::{Duration, Instant};

use super::class::Class;
use super::free_list::FreeList;
use super::{extent, page, system};
use crate::sync::fork::StaticMutex;

/// Together the caches hold this part of the heap, within the bounds for each that follow.
const HEAP_SHARE: usize = 32;
/// With less, values of many sizes would keep emptying and refilling the lists.
const MIN_SHARE: usize = 512 << 10;
const MIN_CAPACITY: usize = 32 << 10;
const MAX_CAPACITY: usize = 1 << 20;
/// The bytes that an empty list takes from the pages at once.
const REFILL: usize = 2 << 10;
/// When capacities add up to more than their share and this, all caches are emptied and start over.
const MAX_EXCESS: usize = 1 << 20;
/// But no more often than this, since that many threads may really be running.
const MIN_RESET_INTERVAL: Duration = Duration::from_millis(2);

static ACTIVE: StaticMutex<Active> = StaticMutex::new(Active {
    caches: Vec::new(),
    capacity: 0,
    last_reset: None,
});

thread_local! {
    /// Points into `OWNER` while that lives. Having no destructor, it is cheaper to read.
    static CURRENT: Cell<Option<NonNull<Cache>>> = const { Cell::new(None) };
    static OWNER: Owner = Owner(Arc::new(Cache::new()));
}

#[repr(C, align(128))]
struct Cache {
    /// The owner's flag.
    is_in_use: AtomicBool,
    /// The visitor's flag, which only the holder of [`ACTIVE`] raises.
    is_visited: AtomicBool,
    is_fence_asymmetric: bool,
    blocks: UnsafeCell<Blocks>,
}

// SAFETY: the blocks are `Send`, and the flags let only one thread at them.
unsafe impl Sync for Cache {}

#[repr(C)]
struct Blocks {
    bytes: usize,
    /// Zero unless the cache is [`ACTIVE`].
    capacity: usize,
    /// By class. As long as a byte's range, so that indexing it needs no check.
    lists: [FreeList; 256],
}

/// The caches that may hold blocks.
struct Active {
    caches: Vec<Arc<Cache>>,
    /// The sum of theirs.
    capacity: usize,
    last_reset: Option<Instant>,
}

#[inline(always)]
pub(super) fn allocate(class: Class) -> NonNull<u8> {
    let block = enter().and_then(|mut guard| guard.blocks().pop(class));
    block.unwrap_or_else(|| refill(class))
}

/// # Safety
/// `block` is of `class`, and the caller gives it up.
#[inline(always)]
pub(super) unsafe fn free(class: Class, block: NonNull<u8>) {
    // SAFETY: the caller's promise.
    unsafe {
        match enter() {
            Some(guard) => guard.push(class, block),
            None => free_without_cache(class, block),
        }
    }
}

/// Gives the blocks of every cache that is not in use at this instant back to their pages.
pub(super) fn flush_all() {
    ACTIVE.lock().reset();
}

pub(super) fn cached_bytes() -> usize {
    let mut bytes = 0;
    ACTIVE.lock().visit(|blocks| bytes += blocks.bytes);
    bytes
}

#[cold]
fn refill(class: Class) -> NonNull<u8> {
    let Some(mut guard) = create_and_enter() else {
        return page::allocate(class, 0).0;
    };
    let blocks = guard.blocks();
    if let Some(block) = blocks.pop(class) {
        return block;
    }
    let (block, spares, count) = page::allocate(class, REFILL / class.size());
    *blocks.list(class) = spares;
    blocks.bytes += count * class.size();
    guard.keep_within_capacity();
    block
}

/// # Safety
/// As for [`free`].
#[cold]
unsafe fn free_without_cache(class: Class, block: NonNull<u8>) {
    // SAFETY: the caller's promise.
    unsafe {
        match create_and_enter() {
            Some(guard) => guard.push(class, block),
            None => page::free_one(class, block),
        }
    }
}

/// The thread's own cache, unless it has none or a visitor is there. Calls do not nest.
#[inline(always)]
fn enter() -> Option<Guard> {
    let guard = Guard(CURRENT.get()?);
    let cache = guard.cache();
    cache.is_in_use.store(true, Relaxed);
    if !cache.is_fence_asymmetric {
        fence(SeqCst);
    }
    compiler_fence(SeqCst);
    (!cache.is_visited.load(Acquire)).then_some(guard)
}

/// A thread that is ending gets no cache.
fn create_and_enter() -> Option<Guard> {
    CURRENT.set(OWNER.try_with(|owner| NonNull::from(&*owner.0)).ok());
    enter()
}

struct Guard(NonNull<Cache>);

impl Guard {
    #[inline(always)]
    fn cache(&self) -> &Cache {
        // SAFETY: a guard lives within one call, and `OWNER` clears `CURRENT` before it lets go.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn blocks(&mut self) -> &mut Blocks {
        // SAFETY: the owner's flag is raised, and no visitor's was.
        unsafe { &mut *self.cache().blocks.get() }
    }

    /// # Safety
    /// As for [`free`].
    #[inline(always)]
    unsafe fn push(mut self, class: Class, block: NonNull<u8>) {
        let blocks = self.blocks();
        // SAFETY: the caller's promise.
        unsafe { blocks.list(class).push(block) };
        blocks.bytes += class.size();
        self.keep_within_capacity();
    }

    #[inline(always)]
    fn keep_within_capacity(mut self) {
        let blocks = self.blocks();
        if blocks.bytes > blocks.capacity {
            self.make_room();
        }
    }

    #[cold]
    fn make_room(mut self) {
        let blocks = self.blocks();
        let mut active = ACTIVE.lock();
        if blocks.capacity == 0 {
            active.caches.push(OWNER.with(|owner| owner.0.clone()));
        }
        blocks.capacity = active.renew_capacity(blocks.capacity);
        drop(active);
        if blocks.bytes > blocks.capacity / 2 {
            blocks.flush();
        }
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        self.cache().is_in_use.store(false, Release);
    }
}

struct Owner(Arc<Cache>);

impl Drop for Owner {
    fn drop(&mut self) {
        CURRENT.set(None);
        let mut active = ACTIVE.lock();
        // SAFETY: this is the owner, and the lock keeps visitors out.
        let blocks = unsafe { &mut *self.0.blocks.get() };
        active.caches.retain(|cache| !Arc::ptr_eq(cache, &self.0));
        active.capacity -= blocks.capacity;
        drop(active);
        blocks.flush();
    }
}

impl Cache {
    fn new() -> Self {
        Self {
            is_in_use: AtomicBool::new(false),
            is_visited: AtomicBool::new(false),
            is_fence_asymmetric: system::can_fence_all_threads(),
            blocks: UnsafeCell::new(Blocks {
                bytes: 0,
                capacity: 0,
                lists: [FreeList::EMPTY; _],
            }),
        }
    }

    /// Whether its owner is another thread, which relies on the visitor's fence.
    fn needs_fence_from_visitor(&self) -> bool {
        self.is_fence_asymmetric && CURRENT.get() != Some(self.into())
    }
}

impl Blocks {
    #[inline(always)]
    fn list(&mut self, class: Class) -> &mut FreeList {
        &mut self.lists[class.index()]
    }

    #[inline(always)]
    fn pop(&mut self, class: Class) -> Option<NonNull<u8>> {
        let block = self.list(class).pop()?;
        self.bytes -= class.size();
        Some(block)
    }

    fn flush(&mut self) {
        for class in Class::all() {
            let blocks = mem::take(self.list(class));
            if !blocks.is_empty() {
                // SAFETY: only blocks of this class are pushed to its list.
                unsafe { page::free(class, blocks) };
            }
        }
        self.bytes = 0;
    }
}

impl Active {
    /// The capacity that a cache gets in place of `old`.
    fn renew_capacity(&mut self, old: usize) -> usize {
        let share = (extent::used_bytes() / HEAP_SHARE).max(MIN_SHARE);
        let is_recent = |reset: Instant| reset.elapsed() < MIN_RESET_INTERVAL;
        if self.capacity - old > share + MAX_EXCESS && !self.last_reset.is_some_and(is_recent) {
            self.reset();
            self.last_reset = Some(Instant::now());
        }
        let new = (share / self.caches.len()).clamp(MIN_CAPACITY, MAX_CAPACITY);
        self.capacity = self.capacity - old + new;
        new
    }

    fn reset(&mut self) {
        let mut capacity = 0;
        let were_visited = self.visit(|blocks| {
            blocks.flush();
            capacity += mem::take(&mut blocks.capacity);
        });
        let mut were_visited = were_visited.into_iter();
        self.caches.retain(|_| were_visited.next() == Some(false));
        self.capacity -= capacity;
    }

    /// Calls `visit` for each cache that is not in use, and returns which those were.
    fn visit(&mut self, mut visit: impl FnMut(&mut Blocks)) -> Vec<bool> {
        for cache in &self.caches {
            cache.is_visited.store(true, Relaxed);
        }
        fence(SeqCst);
        let mut caches = self.caches.iter();
        let is_fenced =
            caches.any(|cache| cache.needs_fence_from_visitor()) && system::fence_all_threads();
        let try_visit = |cache: &Arc<Cache>| {
            let is_free =
                (is_fenced || !cache.needs_fence_from_visitor()) && !cache.is_in_use.load(Acquire);
            if is_free {
                // SAFETY: the owner is outside, and will see the flag if it tries to enter.
                visit(unsafe { &mut *cache.blocks.get() });
            }
            cache.is_visited.store(false, Release);
            is_free
        };
        self.caches.iter().map(try_visit).collect()
    }
}
