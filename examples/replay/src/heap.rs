//! Counts the bytes asked of the allocator.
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
    let before = thread_metrics();
    let result = work();
    *total += (thread_metrics() - before).allocated_bytes;
    result
}
