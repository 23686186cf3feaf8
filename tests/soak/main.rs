//! Everything at once, for a long time: every type, deadlines, a memory limit, the log with its
//! rewrites, a replica whose link is cut, subscribers, a cache and locks.
//!
//! `LARDER_SOAK_SECONDS` says how long. It is a program of its own because it measures the process.

#![cfg(target_os = "linux")]

mod actors;
mod gauges;
mod link;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use larder::persistence::{Durability, Fsync};
use larder::{eviction::RemovalCause, prelude::*, replication::Replica};

use crate::actors::{ACTORS, Stage};
use crate::gauges::{Gauges, Reading};

const LIMIT: usize = 8 << 20;
/// The allocator and the eviction policy take minutes to settle.
const SHORTEST_RUN_WITH_A_TREND: Duration = Duration::from_secs(300);

static HEARD_EVICTED: AtomicU64 = AtomicU64::new(0);
static HEARD_EXPIRED: AtomicU64 = AtomicU64::new(0);

#[test]
#[ignore = "runs for LARDER_SOAK_SECONDS, or a minute"]
fn everything_at_once_stays_flat_and_whole() -> Result<()> {
    let seconds = env::var("LARDER_SOAK_SECONDS").map_or(Ok(60), |it| it.parse())?;
    let length = Duration::from_secs(seconds);
    let (home, replica_home) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let gauges = Gauges::new([home.path(), replica_home.path()]);
    let before = gauges.read();

    let stage = Stage::new(primary(home.path())?, durable().open(&replica_home)?)?;
    let readings = perform(&stage, &gauges, length)?;
    gauges::print(&readings);
    check_that_everything_happened(&stage.db);
    let data = check_invariants(&stage)?;

    drop(stage);
    let after = gauges.read();
    assert_eq!((after.threads, after.files), (before.threads, before.files));
    for directory in [home.path(), replica_home.path()] {
        assert!(
            Keyspace::open(directory)?.describe()? == data,
            "{directory:?}"
        );
    }
    if length >= SHORTEST_RUN_WITH_A_TREND {
        gauges::assert_flat(&readings);
    }
    Ok(())
}

fn durable() -> larder::Builder {
    let durability = Durability::default().fsync(Fsync::EverySec);
    Keyspace::builder().durability(durability.rewrite(100, 4 << 20))
}

fn primary(directory: &Path) -> larder::Result<Keyspace> {
    let db = durable()
        .max_memory(LIMIT)
        .eviction(Eviction::Adaptive)
        .keyspace_events("KEA".parse()?)
        .on_removal(|_, removal| match removal.cause() {
            RemovalCause::Evicted => _ = HEARD_EVICTED.fetch_add(1, Relaxed),
            RemovalCause::Expired => _ = HEARD_EXPIRED.fetch_add(1, Relaxed),
            _ => {}
        });
    db.open(directory)
}

/// Runs the actors and reads the gauges. Returns once nothing can expire and the replica has it all.
fn perform(stage: &Stage, gauges: &Gauges, length: Duration) -> Result<Vec<Reading>> {
    let mut replica = Replica::new(&stage.copy)?;
    let readings = thread::scope(|scope| {
        scope.spawn(|| link::keep_cutting(stage, &mut replica));
        for (seed, (name, actor)) in (0..).zip(ACTORS) {
            scope.spawn(move || stage.run(name, *actor, seed));
        }
        let mut readings = Vec::with_capacity(length.as_secs() as usize * 4 + 1);
        let end = Instant::now() + length;
        while Instant::now() < end && stage.is_open() {
            thread::sleep(Duration::from_millis(250));
            readings.push(gauges.read());
        }
        stage.close();
        readings
    });
    thread::sleep(actors::LONGEST_TTL + Duration::from_secs(1));
    link::catch_up(&stage.db, &mut replica)?;
    Ok(readings)
}

fn check_that_everything_happened(db: &Keyspace) {
    let (stats, replication) = (db.stats(), db.replication());
    let persistence = db.persistence().expect("it is durable");
    println!("{stats:?}\n{persistence:?}\n{replication:?}");
    assert!(stats.evicted > 0 && stats.expired > 0 && persistence.saves > 0);
    assert!(replication.full_syncs > 0 && replication.partial_syncs > 0);
    assert_eq!((persistence.failed_saves, persistence.log_error), (0, None));
}

/// Returns the data, on which primary and replica agree.
fn check_invariants(stage: &Stage) -> Result<String> {
    let Stage { db, copy, .. } = stage;
    stage.check_books()?;
    let data = db.describe()?;
    assert!(copy.describe()? == data, "the replica differs");

    let stats = db.stats();
    assert!(stats.used_memory <= LIMIT && stats.blocked == 0);
    assert_eq!(HEARD_EVICTED.load(Relaxed), stats.evicted);
    assert_eq!(HEARD_EXPIRED.load(Relaxed), stats.expired);
    Ok(data)
}
