//! The standard library's cells, with places for the scheduler to switch threads.

use std::ops::Deref;
use std::sync::atomic::{self, Ordering};

use super::{Mutex, switch};

/// Entries and slots have room for four bytes, and shuttle's own is far larger.
#[derive(Debug, Default)]
#[repr(transparent)]
pub(crate) struct AtomicU32(atomic::AtomicU32);

impl AtomicU32 {
    pub(crate) const fn new(value: u32) -> Self {
        Self(atomic::AtomicU32::new(value))
    }

    /// Through `deref`, the switch would come before `value` is computed, perhaps from a load.
    pub(crate) fn store(&self, value: u32, order: Ordering) {
        switch();
        self.0.store(value, order);
    }
}

impl From<u32> for AtomicU32 {
    fn from(value: u32) -> Self {
        Self::new(value)
    }
}

impl Deref for AtomicU32 {
    type Target = atomic::AtomicU32;

    fn deref(&self) -> &Self::Target {
        switch();
        &self.0
    }
}

/// For the same reason. No thread switches at it.
pub(crate) type InlineAtomicI64 = atomic::AtomicI64;

/// Slots have room for one pointer.
#[repr(transparent)]
pub(crate) struct AtomicPtr<T>(atomic::AtomicPtr<T>);

impl<T> Default for AtomicPtr<T> {
    fn default() -> Self {
        Self(atomic::AtomicPtr::default())
    }
}

impl<T> Deref for AtomicPtr<T> {
    type Target = atomic::AtomicPtr<T>;

    fn deref(&self) -> &Self::Target {
        switch();
        &self.0
    }
}

/// Rivals wait where the scheduler sees them, and not in the one real thread.
pub(crate) struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    creating: Mutex<()>,
}

impl<T> OnceLock<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: std::sync::OnceLock::new(),
            creating: Mutex::new(()),
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub(crate) fn get_or_init(&self, create: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _alone = self.creating.lock();
            self.value.get_or_init(create)
        })
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}
