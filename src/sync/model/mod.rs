//! What `--cfg shuttle` uses: shuttle's primitives, and stand-ins where it has none that fit.
//!
//! All threads are coroutines of one real thread, which switch only inside these primitives.

#![allow(dead_code, unused_imports, reason = "only features use some of it")]
#![allow(clippy::disallowed_types, reason = "stand-ins wrap the originals")]

mod cells;
mod condvar;
pub(crate) mod thread;
mod time;

use shuttle::rand::{RngCore, thread_rng};

pub(crate) use cells::{AtomicPtr, AtomicU32, InlineAtomicI64, OnceLock};
pub(crate) use condvar::Condvar;
pub(crate) use shuttle::sync::atomic::{
    AtomicBool, AtomicI64, AtomicU8, AtomicU64, AtomicUsize, fence,
};
pub(crate) use shuttle::{sync::mpsc, thread_local};
pub(crate) use shuttle_parking_lot::Mutex as GlobalMutex;
pub(crate) use shuttle_parking_lot::{
    Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};
pub(crate) use time::{Instant, advance_time};

macro_rules! global {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        shuttle::lazy_static!($(#[$doc])* static ref $name: $type = $value;);
    };
}
pub(crate) use global;

/// Part of the schedule, so that a failure repeats.
pub(crate) fn entropy() -> u64 {
    thread_rng().next_u64()
}

/// Lets the scheduler run another thread. Unlike a yield, it costs this one no priority.
fn switch() {
    shuttle::thread::sleep(std::time::Duration::ZERO);
}
