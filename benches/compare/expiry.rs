//! A million keys expire together, unread: how soon they are freed, and what other reads notice.
//!
//! The clock is the real one. Reads are due at a steady rate and timed from when they were due, so
//! a stall counts against every read that it holds up and not just the first.

use std::hint;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use larder::prelude::*;

use crate::contender::Contender;
use crate::lineup;
use crate::options::Options;
use crate::report::Target::{self, AtMost};
use crate::report::{self, Report};
use crate::statistics::{median, quantile};
use crate::trace::Trace;
use crate::workload;

const EXPIRING_KEYS: usize = 1_000_000;
const LASTING_KEYS: usize = 10_000;
const READ_INTERVAL: Duration = Duration::from_micros(20);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(15);
const REST: Duration = Duration::from_secs(1);

struct Sweep {
    /// Infinite if keys were left when [`PATIENCE`] ran out.
    seconds: f64,
    percent_of_memory_left: f64,
    tail_read_micros: f64,
    slowest_read_micros: f64,
    /// The same reads afterwards: what the machine's own pauses contribute.
    tail_read_micros_at_rest: f64,
}

struct Row {
    label: &'static str,
    target: Option<Target>,
    figure: fn(&Sweep) -> f64,
}

const ROWS: &[Row] = &[
    Row {
        label: "seconds until all are freed",
        target: Some(AtMost(5.0)),
        figure: |sweep| sweep.seconds,
    },
    Row {
        label: "counted bytes left by then, %",
        target: None,
        figure: |sweep| sweep.percent_of_memory_left,
    },
    Row {
        label: "99.9th percentile of other reads, µs",
        target: Some(AtMost(1000.0)),
        figure: |sweep| sweep.tail_read_micros,
    },
    Row {
        label: "99.9th percentile with nothing expiring, µs",
        target: None,
        figure: |sweep| sweep.tail_read_micros_at_rest,
    },
    Row {
        label: "slowest other read, µs",
        target: None,
        figure: |sweep| sweep.slowest_read_micros,
    },
];

pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let rows: Vec<_> = ROWS
        .iter()
        .filter(|row| options.picks_row(row.label))
        .collect();
    if rows.is_empty() {
        return Ok(report);
    }
    let runs = options.full_or_quick(5, 1);
    let sweeps = (0..runs).map(|_| sweep()).collect::<Result<Vec<_>>>()?;

    let mut table = report::scorecard();
    for row in rows {
        let figure = median(sweeps.iter().map(row.figure));
        table.add_row(report::score(row.label, figure, row.target));
    }
    let caption = format!(
        "A million keys expire together, unread. Meanwhile one of {LASTING_KEYS} other keys is read \
         every {READ_INTERVAL:?},\nand each read is timed from when it was due. The median of {runs}."
    );
    report.table(caption, table);
    Ok(report)
}

fn sweep() -> Result<Sweep> {
    let reads = workload::zipf(LASTING_KEYS, 100_000, 0);
    let (db, deadline) = about_to_expire()?;
    let memory_before = db.stats().used_memory;
    let lead = deadline.duration_since(SystemTime::now());
    thread::sleep(lead.context("the deadline passed while it was being set")?);

    let all_freed = |expired| expired >= EXPIRING_KEYS as u64;
    let (seconds, mut latencies) = while_reading(&db, &reads, || watch(&db, PATIENCE, all_freed));
    let memory_after = db.stats().used_memory;
    let (_, mut at_rest) = while_reading(&db, &reads, || watch(&db, REST, |_| false));
    Ok(Sweep {
        seconds,
        percent_of_memory_left: 100.0 * memory_after as f64 / memory_before as f64,
        tail_read_micros: quantile(&mut latencies, 0.999),
        slowest_read_micros: quantile(&mut latencies, 1.0),
        tail_read_micros_at_rest: quantile(&mut at_rest, 0.999),
    })
}

fn about_to_expire() -> Result<(Keyspace, SystemTime)> {
    let keys = LASTING_KEYS + EXPIRING_KEYS;
    let db = lineup::larder(lineup::room_for(keys))?;
    let start = Instant::now();
    lineup::fill(&db, 0..keys)?;

    // Setting the deadlines takes about as long as setting the keys did.
    let deadline = SystemTime::now() + 3 * start.elapsed() + Duration::from_millis(500);
    for id in LASTING_KEYS..keys {
        db.expire_at(workload::key(id), deadline)?;
    }
    Ok((db, deadline))
}

/// The seconds until the count of expired keys is `enough`; infinite if `patience` runs out.
fn watch(db: &Keyspace, patience: Duration, enough: impl Fn(u64) -> bool) -> f64 {
    let start = Instant::now();
    while start.elapsed() < patience {
        thread::sleep(POLL_INTERVAL);
        if enough(db.stats().expired) {
            return start.elapsed().as_secs_f64();
        }
    }
    f64::INFINITY
}

/// Runs `wait` while another thread reads, and also returns each read's latency in microseconds.
fn while_reading<T>(db: &Keyspace, reads: &Trace, wait: impl FnOnce() -> T) -> (T, Vec<f64>) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let reader = scope.spawn(|| read_steadily(db, reads, &done));
        let result = wait();
        done.store(true, Ordering::Relaxed);
        (result, reader.join().expect("the reader panicked"))
    })
}

fn read_steadily(db: &Keyspace, reads: &Trace, done: &AtomicBool) -> Vec<f64> {
    let mut latencies = Vec::with_capacity(PATIENCE.div_duration_f64(READ_INTERVAL) as usize);
    let mut due = Instant::now();
    for key in reads
        .batches(reads.len())
        .cycle()
        .flat_map(|batch| batch.keys())
    {
        while Instant::now() < due {
            hint::spin_loop();
        }
        assert!(db.lookup(key), "a key without a deadline is gone");
        latencies.push(due.elapsed().as_secs_f64() * 1e6);
        due += READ_INTERVAL;
        // Reads that a stall has left overdue are still made, and counted.
        if done.load(Ordering::Relaxed) && due > Instant::now() {
            break;
        }
    }
    latencies
}
