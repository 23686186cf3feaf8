//! The real code under a model checker, which runs each scenario in many orders of its threads.
//!
//! ```sh
//! RUSTFLAGS="--cfg shuttle" cargo test --lib interleavings
//! ```
//!
//! `LARDER_SCHEDULES` sets how many schedules each scenario gets, and `SHUTTLE_RANDOM_SEED` picks
//! others. The same settings repeat a failure. A lost wake-up is reported as a deadlock.
//!
//! Every atomic operation is sequentially consistent here, so too weak an `Ordering` goes unseen.

mod blocking;
mod disk;
mod eviction;
mod explorer;
mod group_commit;
mod linearizability;
mod loads;
mod namespaces;
mod reads;
mod snapshots;
mod transactions;
mod watch;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::prelude::*;
use crate::sync::{Instant, entropy, thread};
use crate::{Builder, Clock, Result};
use explorer::{TICK, explore};

/// Goes by the schedule's time, and has to be polled as the system's clock has.
struct ScheduleClock(Instant);

impl Clock for ScheduleClock {
    fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.0.elapsed()
    }
}

/// A keyspace with a limit that no scenario reaches. That gives it the fewest shards, so keys often
/// share one, and locking them all takes few steps. Each schedule hashes the keys anew.
fn builder() -> Builder {
    let clock = ScheduleClock(Instant::now());
    Keyspace::builder().clock(clock).max_keys(1000)
}

/// Like [`builder`], but with the limit lifted.
fn keyspace() -> Result<Keyspace> {
    let db = builder().build()?;
    db.set_max_keys(None)?;
    Ok(db)
}

/// Runs each of `bodies` on a thread of its own, and returns their results.
fn together<T: Send, const N: usize>(bodies: [&(dyn Fn() -> Result<T> + Sync); N]) -> [T; N] {
    thread::scope(|scope| {
        let threads = bodies.map(|body| scope.spawn(|| body().expect("a thread failed")));
        threads.map(|thread| thread.join().expect("a thread panicked"))
    })
}

/// Stops the background threads by dropping the last handle, and checks every invariant.
fn validate(db: Keyspace) {
    let engine = db.engine().clone();
    drop(db);
    engine.validate();
    assert_eq!(engine.stats().blocked, 0);
}

/// One of `choices`, as the schedule has it.
fn any<T: Clone>(choices: &[T]) -> T {
    choices[entropy() as usize % choices.len()].clone()
}

/// The numbers under `keys` at one instant, with 0 for a missing one.
fn numbers<const N: usize>(db: &impl StringMethods, keys: [&str; N]) -> Result<[i64; N]> {
    let values = db.mget(keys)?;
    Ok(std::array::from_fn(|at| {
        values[at].as_ref().map_or(0, number)
    }))
}

fn number(text: &Bytes) -> i64 {
    text.parse().expect("only numbers are stored")
}

/// A list of numbers.
fn list(db: &impl ListMethods, key: &str) -> Result<Vec<i64>> {
    Ok(db.lrange(key, ..)?.iter().map(number).collect())
}

fn transfer(db: &Keyspace, from: &str, to: &str, amount: i64) -> Result<()> {
    db.atomically([from, to], |tx| {
        tx.decrby(from, amount)?;
        tx.incrby(to, amount).map(drop)
    })
}
