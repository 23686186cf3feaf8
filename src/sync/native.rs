//! What every build but the model checker's uses.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard, RwLock, RwLockWriteGuard};
pub(crate) use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
};
#[cfg(any(test, feature = "redis"))]
pub(crate) use std::sync::mpsc;
pub(crate) use std::time::Instant;
pub(crate) use std::{thread, thread_local};

/// A static that changes. The model checker makes it anew for each schedule.
pub(crate) struct Global<T>(LazyLock<T>);

impl<T> Global<T> {
    pub(crate) const fn new(create: fn() -> T) -> Self {
        Self(LazyLock::new(create))
    }

    pub(crate) fn get(&'static self) -> &'static T {
        &self.0
    }
}

/// A number that differs from call to call, and from process to process.
pub(crate) fn entropy() -> u64 {
    RandomState::new().hash_one(())
}
