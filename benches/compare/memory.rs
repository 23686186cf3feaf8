//! What keys cost, and whether larder's own count and its limit hold.
//!
//! Each row is measured in a fresh child process, where no earlier row has left memory to reuse.

use std::env;
use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use larder::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::contender::{self, Contender, SEED};
use crate::options::Options;
use crate::report::Target::{self, AtMost, Within};
use crate::report::{self, Report};
use crate::workload::{self, VALUE};
use crate::{heap, lineup, output};

const KEYS: usize = 1_000_000;
const SMALLEST_MIXED_VALUE: usize = 16;
const LARGEST_MIXED_VALUE: usize = 16 << 10;

struct Probe {
    label: &'static str,
    target: Option<Target>,
    measure: fn(&Options) -> Result<f64>,
}

const PROBES: &[Probe] = &[
    Probe {
        label: "resident bytes per string, in a cache with a limit",
        target: Some(AtMost(140.0)),
        measure: |_| resident_per_key(strings),
    },
    Probe {
        label: "resident bytes per string in quick_cache",
        target: None,
        measure: |_| resident_per_key(|| filled(contender::quick_cache(lineup::room_for(KEYS)))),
    },
    Probe {
        label: "resident bytes per string in moka",
        target: None,
        measure: |_| resident_per_key(|| filled(contender::moka(lineup::room_for(KEYS)))),
    },
    Probe {
        label: "resident bytes per string in dashmap",
        target: None,
        measure: |_| resident_per_key(|| filled(lineup::dashmap())),
    },
    Probe {
        label: "counted bytes against the allocator's, strings, %",
        target: Some(Within(5.0)),
        measure: |_| miscount_percent(strings),
    },
    Probe {
        label: "counted bytes against the allocator's, with TTLs, %",
        target: Some(Within(5.0)),
        measure: |_| miscount_percent(strings_with_ttls),
    },
    Probe {
        label: "counted bytes against the allocator's, counters, %",
        target: Some(Within(5.0)),
        measure: |_| miscount_percent(counters),
    },
    Probe {
        label: "counted bytes against the allocator's, after churn, %",
        target: Some(Within(5.0)),
        // On one thread, because the allocator's count is this thread's alone.
        measure: |options| miscount_percent(|| churned(churn_limit(options), 1)),
    },
    Probe {
        label: "resident growth after churn on 2 threads, × the limit",
        target: Some(AtMost(1.25)),
        measure: |options| {
            let limit = churn_limit(options);
            Ok(resident_growth(|| churned(limit, 2))? / limit as f64)
        },
    },
    Probe {
        label: "resident growth when one thread takes over from another, × the limit",
        target: None,
        measure: |options| {
            let limit = churn_limit(options);
            Ok(resident_growth(|| churned_in_turn(limit))? / limit as f64)
        },
    },
];

pub fn run(options: &Options) -> Result<Report> {
    let mut table = report::scorecard();
    // The rows without a target show the peers and the allocator, which tuning cannot move.
    let wanted = |probe: &&Probe| {
        options.picks_row(probe.label) && (probe.target.is_some() || !options.quick)
    };
    for probe in PROBES.iter().filter(wanted) {
        let figure = in_child_process(probe.label, options, None).context(probe.label)?;
        table.add_row(report::score(probe.label, figure, probe.target));
    }
    let caption = format!(
        "A million 16-byte keys, strings of 64 bytes, the system allocator. Churn writes ten times \
         a limit of {} MiB,\nin values of {SMALLEST_MIXED_VALUE} to {LARGEST_MIXED_VALUE} bytes.",
        churn_limit(options) >> 20,
    );
    let mut report = Report::default();
    report.table(caption, table);
    Ok(report)
}

/// The figure of the row with this label, from a process that has measured nothing else.
pub fn in_child_process(label: &str, options: &Options, allocator: Option<&OsStr>) -> Result<f64> {
    Ok(ask_child_process(label, options, allocator)?
        .trim()
        .parse()?)
}

/// What this program prints for `--probe label`.
pub fn ask_child_process(
    label: &str,
    options: &Options,
    allocator: Option<&OsStr>,
) -> Result<String> {
    let child = Command::new(env::current_exe()?)
        .envs(allocator.map(|library| ("LD_PRELOAD", library)))
        .args(["--bench", "--probe", label])
        .args(options.quick.then_some("--quick"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(
        child.status.success(),
        "the child ended with {}",
        child.status
    );
    Ok(String::from_utf8(child.stdout)?)
}

/// The child's side of [`in_child_process`].
pub fn run_probe(label: &str, options: &Options) -> Result<()> {
    let probe = PROBES.iter().find(|probe| probe.label == label);
    output::print((probe.context("no such memory row")?.measure)(options)?)
}

fn resident_per_key<T>(build: impl FnOnce() -> Result<T>) -> Result<f64> {
    Ok(resident_growth(build)? / KEYS as f64)
}

pub fn resident_growth<T>(build: impl FnOnce() -> Result<T>) -> Result<f64> {
    let before = resident_bytes()?;
    let _alive = build()?;
    Ok(resident_bytes()? - before)
}

pub fn resident_bytes() -> Result<f64> {
    let stats =
        memory_stats::memory_stats().context("this system does not tell resident memory")?;
    Ok(stats.physical_mem as f64)
}

/// How far `used_memory` lies above the bytes that the allocator handed out.
pub fn miscount_percent(build: impl FnOnce() -> Result<Keyspace>) -> Result<f64> {
    let mut allocated = 0;
    let db = heap::tally(&mut allocated, build)?;
    Ok(100.0 * (db.stats().used_memory as f64 / allocated as f64 - 1.0))
}

fn filled<C: Contender>(cache: C) -> Result<C> {
    lineup::fill(&cache, 0..KEYS)?;
    Ok(cache)
}

fn strings() -> Result<Keyspace> {
    filled(lineup::larder(lineup::room_for(KEYS))?)
}

fn strings_with_ttls() -> Result<Keyspace> {
    written_by(|db, key| db.set_ex(key, VALUE, Duration::from_secs(3600)))
}

fn counters() -> Result<Keyspace> {
    written_by(|db, key| db.incr(key))
}

fn written_by<T>(write: impl Fn(&Keyspace, &[u8]) -> larder::Result<T>) -> Result<Keyspace> {
    let db = lineup::larder(lineup::room_for(KEYS))?;
    for id in 0..KEYS {
        write(&db, &workload::key(id))?;
    }
    ensure!(db.stats().keys == KEYS, "the keyspace lost keys");
    Ok(db)
}

fn churn_limit(options: &Options) -> usize {
    options.full_or_quick(256 << 20, 32 << 20)
}

fn limited_to(limit: usize) -> Result<Keyspace> {
    let builder = Keyspace::builder().max_memory(limit).seed(SEED);
    Ok(builder.eviction(Eviction::Adaptive).build()?)
}

/// Like [`churned`] on two threads, but the second starts when the first is done.
fn churned_in_turn(limit: usize) -> Result<Keyspace> {
    let db = limited_to(limit)?;
    let write_share = |thread| write_mixed_sizes(&db, thread, 2, 10 * limit as u64);
    write_share(0)?;
    thread::scope(|scope| {
        scope
            .spawn(|| write_share(1))
            .join()
            .expect("the writer panicked")
    })?;
    Ok(db)
}

/// A keyspace that has been written ten times its limit, all under new keys.
fn churned(limit: usize, threads: usize) -> Result<Keyspace> {
    let db = limited_to(limit)?;
    let write_share = |thread| write_mixed_sizes(&db, thread, threads, 10 * limit as u64);
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads)
            .map(|thread| scope.spawn(move || write_share(thread)))
            .collect();
        write_share(0)?;
        others
            .into_iter()
            .try_for_each(|other| other.join().expect("a writer panicked"))
    })?;
    Ok(db)
}

/// Writes one thread's share of `bytes`. Every doubling of the value's size is equally likely.
fn write_mixed_sizes(db: &Keyspace, thread: usize, threads: usize, bytes: u64) -> Result<()> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(thread as u64);
    let value = [b'v'; LARGEST_MIXED_VALUE];
    let (mut id, mut written) = (thread, 0);
    while written < bytes / threads as u64 {
        let least = 1 << random.random_range(SMALLEST_MIXED_VALUE.ilog2()..value.len().ilog2());
        let size = random.random_range(least..=2 * least);
        db.set(workload::key(id), &value[..size])?;
        id += threads;
        written += size as u64;
    }
    Ok(())
}
