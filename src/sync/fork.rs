//! What `fork` does to larder's state.
//!
//! A forked child has a copy of all memory and open files, but only the thread that forked. A lock
//! that another thread held stays locked there for ever, over data that may be half changed. So
//! state is of three kinds:
//!
//! - What belongs to one keyspace or directory is given up in the child. Its owner registers a
//!   [`ChildHook`] to mark it, so that no call has to ask which process it is in.
//! - What a child still reaches when it drops a keyspace, or makes a call that cannot fail, is
//!   [`PerProcess`]. The child finds it empty.
//! - What the whole process shares is behind a [`StaticMutex`]. A fork waits for those to be free,
//!   so the child can make keyspaces of its own.

// A model checker cannot fork. And unlike std's, a lock of parking_lot's may be handed over to a
// waiting thread, which the child does not have.
#![allow(clippy::disallowed_types, clippy::disallowed_methods)]
#![cfg_attr(any(not(unix), target_family = "wasm", miri), allow(dead_code))]

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    mutexes: Vec::new(),
    hooks: BTreeMap::new(),
    hooks_added: 0,
});

struct Registry {
    mutexes: Vec<&'static dyn TryLock>,
    hooks: BTreeMap<u64, Box<dyn Fn() + Send>>,
    hooks_added: u64,
}

/// Runs a function in each forked child, until it is dropped.
pub(crate) struct ChildHook(u64);

impl ChildHook {
    /// `hook` runs before `fork` returns. It must not wait for a lock, or add or drop a hook.
    pub(crate) fn new(hook: impl Fn() + Send + 'static) -> Self {
        let (hook, mut registry) = (Box::new(hook), registry());
        registry.hooks_added += 1;
        let id = registry.hooks_added;
        registry.hooks.insert(id, hook);
        Self(id)
    }
}

impl Drop for ChildHook {
    fn drop(&mut self) {
        let _dropped_after_unlocking = registry().hooks.remove(&self.0);
    }
}

/// A value that a forked child does not inherit. There it starts again as its default, and the
/// parent's is neither used nor dropped.
pub(crate) struct PerProcess<T: Default> {
    generation: u32,
    value: T,
    in_child: OnceLock<Box<Self>>,
}

impl<T: Default> PerProcess<T> {
    /// Whether it was made before the fork that began this process.
    #[inline(always)]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != GENERATION.load(Ordering::Relaxed)
    }

    #[cold]
    fn replacement(&self) -> &T {
        self.in_child.get_or_init(Box::default)
    }
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        install_handlers();
        Self {
            generation: GENERATION.load(Ordering::Relaxed),
            value: T::default(),
            in_child: OnceLock::new(),
        }
    }
}

impl<T: Default> Deref for PerProcess<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match self.is_inherited() {
            false => &self.value,
            true => self.replacement(),
        }
    }
}

impl<T: Default> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            mem::forget(mem::take(&mut self.value));
        }
    }
}

/// A mutex for a static, which a forked child always finds unlocked. Several may be held at once.
pub(crate) struct StaticMutex<T> {
    mutex: Mutex<T>,
    is_registered: AtomicBool,
}

impl<T: Send> StaticMutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            mutex: Mutex::new(value),
            is_registered: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn lock(&'static self) -> MutexGuard<'static, T> {
        if !self.is_registered.load(Ordering::Acquire) {
            self.register();
        }
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if it is taken.
    pub(crate) fn try_lock(&'static self) -> Option<MutexGuard<'static, T>> {
        if !self.is_registered.load(Ordering::Acquire) {
            self.register();
        }
        try_lock(&self.mutex)
    }

    #[cold]
    fn register(&'static self) {
        let mut registry = registry();
        if !self.is_registered.swap(true, Ordering::Release) {
            registry.mutexes.push(&self.mutex);
        }
    }
}

trait TryLock: Sync {
    /// The guard, unless the lock is taken.
    fn try_hold(&'static self) -> Option<Box<dyn Any>>;
}

impl<T: Send> TryLock for Mutex<T> {
    fn try_hold(&'static self) -> Option<Box<dyn Any>> {
        Some(Box::new(try_lock(self)?))
    }
}

fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(guard)) => Some(guard.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

fn registry() -> MutexGuard<'static, Registry> {
    install_handlers();
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(any(not(unix), target_family = "wasm", miri))]
fn install_handlers() {}

#[cfg(all(unix, not(any(target_family = "wasm", miri))))]
#[allow(unsafe_code)]
fn install_handlers() {
    // A `Once` that was running at the fork would never end in the child.
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.load(Ordering::Relaxed) && !IS_INSTALLED.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers are safe functions without arguments, which cannot unwind into C.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
}

type Guards = (MutexGuard<'static, Registry>, Vec<Box<dyn Any>>);

std::thread_local! {
    /// What the forking thread holds during the fork.
    static HELD: Cell<Option<Guards>> = const { Cell::new(None) };
}

/// Takes every lock or none, and so needs to know no order among them.
extern "C" fn before_fork() {
    let guards = loop {
        let registry = registry();
        match registry.mutexes.iter().map(|it| it.try_hold()).collect() {
            Some(guards) => break (registry, guards),
            None => drop(registry),
        }
        std::thread::yield_now();
    };
    let _ = HELD.try_with(|held| held.set(Some(guards)));
}

extern "C" fn in_parent() {
    let _ = HELD.try_with(Cell::take);
}

extern "C" fn in_child() {
    let _ = HELD.try_with(Cell::take);
    GENERATION.fetch_add(1, Ordering::Relaxed);
    registry().hooks.values().for_each(|hook| hook());
}
