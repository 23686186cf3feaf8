//! Counts the bytes asked of the allocator.
//!
//! Every request goes to the system allocator unchanged. The count is a plain thread-local
//! addition, with no atomic or lock to slow the timed code; it misses other threads' work.

use std::alloc::System;

use alloc_metrics::{MetricAlloc, thread_metrics};

#[global_allocator]
static ALLOCATOR: MetricAlloc<System> = MetricAlloc::new(System);

/// Runs `work`, and adds to `total` the bytes that it allocated less those that it freed.
pub fn tally<T>(total: &mut isize, work: impl FnOnce() -> T) -> T {
    let before = thread_metrics();
    let result = work();
    *total += (thread_metrics() - before).allocated_bytes;
    result
}
