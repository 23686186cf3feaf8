//! A pair of fences of which the frequent one is free, where the system can fence other threads.

use crate::heap;
use crate::sync::Ordering::{Acquire, SeqCst};
use crate::sync::{AtomicBool, compiler_fence, fence, global};

global! {
    static IS_UNEVEN: AtomicBool = AtomicBool::new(false);
}

/// Makes the [`light`] fence free, if that can be done.
pub(super) fn prepare() {
    if cfg!(not(shuttle)) && !IS_UNEVEN.load(Acquire) && heap::can_fence_all_threads() {
        IS_UNEVEN.store(true, SeqCst);
    }
}

/// A full fence, but only as far as a [`heavy`] one can tell.
#[inline(always)]
pub(super) fn light() {
    if !IS_UNEVEN.load(Acquire) {
        fence(SeqCst);
    }
    compiler_fence(SeqCst);
}

/// Returns false if the system has refused. Light fences are then full ones from now on.
pub(super) fn heavy() -> bool {
    fence(SeqCst);
    let is_done = !IS_UNEVEN.load(SeqCst) || heap::fence_all_threads();
    if !is_done {
        IS_UNEVEN.store(false, SeqCst);
    }
    is_done
}
