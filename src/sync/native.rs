//! What every build but the model checker's uses.

use std::hash::{BuildHasher, RandomState};

pub(crate) use parking_lot::{
    Condvar, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};
pub(crate) use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicI64, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
};
#[cfg(any(test, feature = "redis"))]
pub(crate) use std::sync::mpsc;
pub(crate) use std::time::Instant;
pub(crate) use std::{thread, thread_local};

pub(crate) use super::fork::StaticMutex as GlobalMutex;

pub(crate) type InlineAtomicI64 = AtomicI64;

/// A static that changes. The model checker makes it anew for each schedule.
macro_rules! global {
    ($static:item) => {
        $static
    };
}
pub(crate) use global;

/// A number that differs from call to call, and from process to process.
pub(crate) fn entropy() -> u64 {
    RandomState::new().hash_one(())
}
