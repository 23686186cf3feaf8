//! Keyspaces to start a test from.

use std::ops::Range;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, SystemTime};

use larder::eviction::Removal;
use larder::prelude::*;
use larder::{Builder, Clock, ClockObserver, Result};

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const MINUTE: Duration = Duration::from_secs(60);
/// How long to wait for another thread. Only a failing test waits it out.
pub const PATIENCE: Duration = MINUTE;

/// Repeatable, and with time standing still.
pub fn seeded(policy: Eviction) -> Builder {
    Keyspace::builder()
        .seed(1)
        .clock(ManualClock::new())
        .eviction(policy)
}

pub fn with_clock() -> Result<(Keyspace, ManualClock)> {
    let clock = ManualClock::new();
    Ok((Keyspace::builder().clock(clock.clone()).build()?, clock))
}

pub fn with_removals(builder: Builder) -> Result<(Keyspace, Receiver<Removal>)> {
    let (sender, removals) = channel();
    let builder = builder.on_removal(move |_, removal| _ = sender.send(removal.clone()));
    Ok((builder.build()?, removals))
}

pub fn fill(db: &Keyspace, mut ids: Range<usize>) -> Result<()> {
    ids.try_for_each(|id| db.set(id, "value"))
}

/// Promises to report its moves and never does, so keys expire only when they are looked up.
pub struct SilentClock(pub ManualClock);

impl Clock for SilentClock {
    fn now(&self) -> SystemTime {
        self.0.now()
    }

    fn observe(&self, _: ClockObserver) -> bool {
        true
    }
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(future)
}
