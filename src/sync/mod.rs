//! The one source of locks, atomics, threads, thread-locals and monotonic time, and of the ways to
//! wait: a [`Timer`], a [`Oneshot`], a [`WorkQueue`] and [`block_on`].
//!
//! Under `--cfg shuttle` they are a model checker's, and the same code runs one step at a time in
//! the order that a scheduler chooses. Clippy then refuses the originals, as `clippy.toml` lists them.

mod background;
mod block;
pub(crate) mod fork;
#[cfg(shuttle)]
mod model;
#[cfg(not(shuttle))]
mod native;
mod oneshot;
mod per_thread;
mod queue;
mod timer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

pub(crate) use background::Background;
pub(crate) use block::{Caller, block_on, block_until};
pub(crate) use fork::PerProcess;
#[cfg(shuttle)]
pub(crate) use model::*;
#[cfg(not(shuttle))]
pub(crate) use native::*;
pub(crate) use oneshot::Oneshot;
pub(crate) use per_thread::{Cached, Merge, Mine, PerThread, Tally};
pub(crate) use queue::{Pool, WorkQueue};
pub(crate) use std::sync::{Arc, Weak, atomic::Ordering, atomic::compiler_fence};
pub(crate) use timer::{Action, Deadline, Timeout, Timer, TimerGuard};

/// Wakes a task. A panic is left to the panic hook, since others have still to be woken.
pub(crate) fn wake(waker: Option<Waker>) {
    contain_panic(|| waker.into_iter().for_each(Waker::wake));
}

pub(crate) fn wake_all(wakers: Vec<Waker>) {
    wakers.into_iter().map(Some).for_each(wake);
}

/// A full fence, for a thread that has stored nothing since it released a lock.
#[inline(always)]
pub(crate) fn fence_after_unlock() {
    // There, the unlocking instruction is one.
    match cfg!(all(target_arch = "x86_64", not(shuttle))) {
        true => compiler_fence(Ordering::SeqCst),
        false => fence(Ordering::SeqCst),
    }
}

/// Runs `job`, and leaves a panic in it to the panic hook.
pub(crate) fn contain_panic(job: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(job));
}

/// Tells other threads that this one is done, even if it panics.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
