//! What persistence promises, tried through the public API. The library's `persist::tests` add a
//! simulated disk, and its `command::replay_test` every write command.

mod damage;
mod directory;
mod failures;
#[cfg(unix)]
mod forking;
mod golden;
mod instants;
mod ownership;
mod processes;
mod read_only;
mod repair;
mod rigged;
mod rules;
mod undoing;
mod waiting;

use std::thread;
use std::time::{Duration, Instant};

use crate::fixtures::PATIENCE;

/// Waits for what another thread or process is about to do.
#[track_caller]
fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "it did not happen");
        thread::sleep(Duration::from_millis(1));
    }
}
