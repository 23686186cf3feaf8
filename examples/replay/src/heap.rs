//! Counts the bytes asked of the allocator, and those in larder's own heap.
//!
//! Every request goes to the system allocator unchanged. The count is a plain thread-local
//! addition, with no atomic or lock, and misses other threads' work. Timed code pays for it too:
//! about 3 ns for each block allocated and freed, whichever cache asked.

use std::alloc::System;

use alloc_metrics::{MetricAlloc, thread_metrics};

#[global_allocator]
static ALLOCATOR: MetricAlloc<System> = MetricAlloc::new(System);

/// Runs `work`, and adds to `total` the bytes that it allocated less those that it freed.
pub fn tally<T>(total: &mut isize, work: impl FnOnce() -> T) -> T {
    let before = allocated_bytes();
    let result = work();
    *total += allocated_bytes() - before;
    result
}

fn allocated_bytes() -> isize {
    thread_metrics().allocated_bytes + larder::heap_usage().allocated as isize
}
