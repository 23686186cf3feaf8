//! The one source of locks, atomics and threads, so that a model checker can replace them.

mod background;
mod block;
mod per_thread;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

pub(crate) use background::{Background, join_others};
pub(crate) use block::{block_on, unparker};
pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard, RwLock, RwLockWriteGuard};
pub(crate) use per_thread::{PerThread, Tally};
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence,
};
pub(crate) use std::sync::{Arc, OnceLock, Weak};
pub(crate) use std::thread;

/// Wakes a task. A panic is left to the panic hook, since others have still to be woken.
pub(crate) fn wake(waker: Option<Waker>) {
    let _ = catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake)));
}
