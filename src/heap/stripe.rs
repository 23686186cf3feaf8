//! Caches of free blocks, so that most calls take no lock that another thread wants.
//!
//! Every thread starts at the first stripe, and moves on to the next whenever it finds its own
//! locked. So threads that run at once soon have one each, threads that take turns share one, and
//! a thread that ends leaves nothing behind. Nobody ever waits for a stripe.

use std::cell::{Cell, UnsafeCell};
use std::mem;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::class::Class;
use super::free_list::FreeList;
use super::{extent, page};

const STRIPE_COUNT: usize = 64;
/// Together the stripes cache this part of the heap, within the bounds for each that follow.
const HEAP_SHARE: usize = 16;
const MIN_CAPACITY: usize = 32 << 10;
const MAX_CAPACITY: usize = 1 << 20;
/// The bytes that an empty list takes from the pages at once.
const REFILL: usize = 2 << 10;

static STRIPES: [Stripe; STRIPE_COUNT] = [const { Stripe::new() }; STRIPE_COUNT];
/// How many stripes have a capacity.
static ACTIVE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CURRENT: Cell<&'static Stripe> = const { Cell::new(&STRIPES[0]) };
}

/// A lock of its own, because a `Mutex` would take a second atomic operation to unlock.
#[repr(C, align(128))]
struct Stripe {
    is_locked: AtomicBool,
    cache: UnsafeCell<Cache>,
}

// SAFETY: the cache is `Send`, and is reached only through the one `Guard`.
unsafe impl Sync for Stripe {}

impl Stripe {
    const fn new() -> Self {
        Self {
            is_locked: AtomicBool::new(false),
            cache: UnsafeCell::new(Cache {
                bytes: 0,
                capacity: 0,
                lists: [FreeList::EMPTY; _],
            }),
        }
    }

    #[inline(always)]
    fn try_lock(&'static self) -> Option<Guard> {
        (!self.is_locked.swap(true, Acquire)).then(|| Guard(self))
    }
}

pub(super) struct Guard(&'static Stripe);

impl Deref for Guard {
    type Target = Cache;

    #[inline(always)]
    fn deref(&self) -> &Cache {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.0.cache.get() }
    }
}

impl DerefMut for Guard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Cache {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.0.cache.get() }
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_locked.store(false, Release);
    }
}

#[repr(C)]
pub(super) struct Cache {
    bytes: usize,
    /// Zero until the stripe is used, and again after [`flush_all`].
    capacity: usize,
    /// By class. As long as a byte's range, so that indexing it needs no check.
    lists: [FreeList; 256],
}

impl Cache {
    /// # Safety
    /// `block` is of `class`, and the caller gives it up.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, class: Class, block: NonNull<u8>) {
        // SAFETY: the caller's promise.
        unsafe { self.lists[class.index()].push(block) };
        self.bytes += class.size();
        if self.bytes > self.capacity {
            self.make_room();
        }
    }

    #[inline(always)]
    fn pop(&mut self, class: Class) -> Option<NonNull<u8>> {
        let block = self.lists[class.index()].pop()?;
        self.bytes -= class.size();
        Some(block)
    }

    #[cold]
    fn make_room(&mut self) {
        if self.capacity == 0 {
            ACTIVE.fetch_add(1, Relaxed);
        }
        let share = extent::used_bytes() / HEAP_SHARE / ACTIVE.load(Relaxed);
        self.capacity = share.clamp(MIN_CAPACITY, MAX_CAPACITY);
        if self.bytes > self.capacity / 2 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        for class in Class::all() {
            let blocks = mem::take(&mut self.lists[class.index()]);
            if !blocks.is_empty() {
                // SAFETY: only blocks of this class are pushed to its list.
                unsafe { page::free(class, blocks) };
            }
        }
        self.bytes = 0;
    }
}

/// Locks the thread's stripe, or else chooses another for next time.
#[inline(always)]
pub(super) fn lock() -> Option<Guard> {
    let guard = CURRENT.get().try_lock();
    if guard.is_none() {
        move_on();
    }
    guard
}

#[cold]
fn move_on() {
    let offset = (&raw const *CURRENT.get()).addr() - STRIPES.as_ptr().addr();
    CURRENT.set(&STRIPES[(offset / size_of::<Stripe>() + 1) % STRIPE_COUNT]);
}

#[inline(always)]
pub(super) fn allocate(class: Class) -> NonNull<u8> {
    let mut stripe = lock();
    match stripe.as_mut().and_then(|stripe| stripe.pop(class)) {
        Some(block) => block,
        None => refill(stripe, class),
    }
}

#[cold]
fn refill(stripe: Option<Guard>, class: Class) -> NonNull<u8> {
    let Some(mut stripe) = stripe else {
        return page::allocate(class, 0).0;
    };
    let count = REFILL / class.size();
    let (block, spares, count) = page::allocate(class, count);
    stripe.lists[class.index()] = spares;
    stripe.bytes += count * class.size();
    if stripe.bytes > stripe.capacity {
        stripe.make_room();
    }
    block
}

fn unlocked() -> impl Iterator<Item = Guard> {
    STRIPES.iter().filter_map(Stripe::try_lock)
}

/// Gives the blocks of every stripe that is not locked back to their pages.
pub(super) fn flush_all() {
    for mut stripe in unlocked().filter(|stripe| stripe.capacity > 0) {
        stripe.flush();
        stripe.capacity = 0;
        ACTIVE.fetch_sub(1, Relaxed);
    }
}

pub(super) fn cached_bytes() -> usize {
    unlocked().map(|stripe| stripe.bytes).sum()
}
