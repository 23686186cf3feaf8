//! What `fork` does to larder's state.
//!
//! A forked child has a copy of all memory and open files, but only the thread that forked. A lock
//! that another thread held stays locked there for ever, over data that may be half changed. So
//! state is of two kinds:
//!
//! - What belongs to one keyspace or directory is given up in the child. Its owner registers a
//!   [`ChildHook`] to mark it, so that no call has to ask which process it is in.
//! - What the whole process shares is behind a [`StaticMutex`]. A fork waits for those to be free,
//!   so the child can make keyspaces of its own.

// A model checker cannot fork. And unlike std's, a lock of parking_lot's may be handed over to a
// waiting thread, which the child does not have.
#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    clippy::disallowed_macros
)]
#![cfg_attr(any(not(unix), miri), allow(dead_code))]

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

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
    #[cfg(all(unix, not(miri)))]
    install_handlers();
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(all(unix, not(miri)))]
#[allow(unsafe_code)]
fn install_handlers() {
    // A `Once` that was running at the fork would never end in the child.
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.swap(true, Ordering::Relaxed) {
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
    registry().hooks.values().for_each(|hook| hook());
}
