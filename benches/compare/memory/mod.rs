//! What keys cost, and whether larder's own count and its limit hold.
//!
//! Each row is measured in a fresh child process, where no earlier row has left memory to reuse.

mod churn;

use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use comfy_table::Table;
use larder::prelude::*;

use crate::contender::{self, Contender};
use crate::options::Options;
use crate::report::Target::{self, AtMost, Within};
use crate::report::{self, Report};
use crate::workload::{self, VALUE};
use crate::{heap, lineup, output};
use churn::Values::{Hashes, Lists, MixedStrings, Sets, SortedSets, Streams, Strings};
use churn::Writers::{AtOnce, InTurn};
use churn::{Churn, Values, Writers};

const KEYS: usize = 1_000_000;
const LIMIT: usize = 64 << 20;
const KEYSPACES: usize = 2_000;

struct Probe {
    label: &'static str,
    target: Option<Target>,
    measure: fn() -> Result<f64>,
}

const PROBES: &[Probe] = &[
    Probe {
        label: "resident bytes per string, in a cache with a limit",
        target: Some(AtMost(110.0)),
        measure: || resident_per_key(strings),
    },
    Probe {
        label: "resident bytes per string in quick_cache",
        target: None,
        measure: || resident_per_key(|| filled(contender::quick_cache(lineup::room_for(KEYS)))),
    },
    Probe {
        label: "resident bytes per string in moka",
        target: None,
        measure: || resident_per_key(|| filled(contender::moka(lineup::room_for(KEYS)))),
    },
    Probe {
        label: "resident bytes per string in dashmap",
        target: None,
        measure: || resident_per_key(|| filled(lineup::dashmap())),
    },
    Probe {
        label: "counted bytes against the allocator's, strings, %",
        target: Some(Within(5.0)),
        measure: || miscount_percent(strings),
    },
    Probe {
        label: "counted bytes against the allocator's, with TTLs, %",
        target: Some(Within(5.0)),
        measure: || miscount_percent(strings_with_ttls),
    },
    Probe {
        label: "counted bytes against the allocator's, counters, %",
        target: Some(Within(5.0)),
        measure: || miscount_percent(counters),
    },
    Probe {
        label: "counted bytes against the allocator's, after churn, %",
        target: Some(Within(5.0)),
        // On one thread, because the allocator's count is this thread's alone.
        measure: || miscount_percent(churned),
    },
    Probe {
        label: "resident KiB for each of 2,000 keyspaces with one key",
        target: Some(AtMost(70.0)),
        measure: || {
            let one = |_| {
                let db = Keyspace::new();
                db.set("key", "value").map(|()| db)
            };
            let all = || {
                Ok((0..KEYSPACES)
                    .map(one)
                    .collect::<larder::Result<Vec<_>>>()?)
            };
            Ok(resident_growth(all)? / 1024.0 / KEYSPACES as f64)
        },
    },
];

const SHIFTING_STRINGS: &[Values] = &[
    Strings(40),
    Strings(100_000),
    Strings(40),
    Strings(1000),
    Strings(100_000),
];

/// Resident memory, as a multiple of [`LIMIT`].
#[rustfmt::skip]
const CHURN_PROBES: &[Probe] = &[
    at_most("strings of 64 bytes, in turn", 1.3, || peak_of(InTurn, &[Strings(64)])),
    at_most("strings of 64 bytes, at once", 1.3, || peak_of(AtOnce, &[Strings(64)])),
    at_most("mixed strings, in turn", 1.3, || peak_of(InTurn, &[MixedStrings])),
    at_most("mixed strings, at once", 1.3, || peak_of(AtOnce, &[MixedStrings])),
    at_most("mixed strings, 512 threads in turn", 1.3, || peak_of_many(InTurn)),
    at_most("mixed strings, 512 threads at once", 1.3, || peak_of_many(AtOnce)),
    at_most("small hashes, in turn", 1.3, || peak_of(InTurn, &[Hashes(10, 16)])),
    at_most("large hashes, in turn", 1.3, || peak_of(InTurn, &[Hashes(100, 200)])),
    at_most("sets, in turn", 1.3, || peak_of(InTurn, &[Sets(500, 32)])),
    at_most("lists, in turn", 1.3, || peak_of(InTurn, &[Lists(100, 64)])),
    at_most("sorted sets, in turn", 1.3, || peak_of(InTurn, &[SortedSets(500, 64)])),
    at_most("streams, in turn", 1.3, || peak_of(InTurn, &[Streams(20, 200)])),
    at_most("strings that shift between 40 bytes and 100 KB, in turn", 1.4, || peak_of(InTurn, SHIFTING_STRINGS)),
    at_most("strings that shift between 40 bytes and 100 KB, at once", 1.4, || peak_of(AtOnce, SHIFTING_STRINGS)),
    at_most("collections that shift in type and size, at once", 1.4, || peak_of(AtOnce, &[
        Hashes(4, 40), Lists(100, 1000), Sets(4, 40), Hashes(50, 2000), Lists(40, 40), SortedSets(200, 200),
    ])),
    at_most("left 3 s after flushall", 0.15, || MIXED_THEN_SMALL.left_after(LIMIT, |db| Ok(db.flushall().map(|()| db)?))),
    at_most("left 3 s after the drop", 0.15, || MIXED_THEN_SMALL.left_after(LIMIT, |_dropped| Ok(()))),
];

const MIXED_THEN_SMALL: Churn = Churn::new(InTurn, &[MixedStrings, Strings(64)]);

const fn at_most(label: &'static str, most: f64, measure: fn() -> Result<f64>) -> Probe {
    Probe {
        label,
        target: Some(AtMost(most)),
        measure,
    }
}

fn peak_of(writers: Writers, phases: &'static [Values]) -> Result<f64> {
    Churn::new(writers, phases).peak(LIMIT)
}

/// With as many threads as tokio's blocking pool may have.
fn peak_of_many(writers: Writers) -> Result<f64> {
    let mut churn = Churn::new(writers, &[MixedStrings]);
    churn.threads = 512;
    churn.peak(LIMIT)
}

pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let caption =
        "A million 16-byte keys and strings of 64 bytes, with the system allocator's defaults.";
    report.table(caption, scorecard(PROBES, options)?);
    if cfg!(target_os = "linux") {
        let caption = format!(
            "Peak resident growth, × the limit, while 16 threads write eight times a limit of {} MiB.\n\
             Mixed strings have 16 bytes to 16 KiB. What the threads take before they write is left out.",
            LIMIT >> 20,
        );
        report.table(caption, scorecard(CHURN_PROBES, options)?);
    }
    Ok(report)
}

fn scorecard(probes: &[Probe], options: &Options) -> Result<Table> {
    let mut table = report::scorecard();
    // The rows without a target show the peers, which tuning cannot move.
    let wanted = |probe: &&Probe| {
        options.picks_row(probe.label) && (probe.target.is_some() || !options.quick)
    };
    for probe in probes.iter().filter(wanted) {
        let figure = in_child_process(probe.label, options, None).context(probe.label)?;
        table.add_row(report::score(probe.label, figure, probe.target));
    }
    Ok(table)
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
pub fn run_probe(label: &str) -> Result<()> {
    let probe = PROBES
        .iter()
        .chain(CHURN_PROBES)
        .find(|probe| probe.label == label);
    output::print((probe.context("no such memory row")?.measure)()?)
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

/// Only Linux tells this.
pub fn peak_resident_bytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kilobytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kilobytes.context("no peak is recorded")?.parse::<f64>()? * 1024.0)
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

fn churned() -> Result<Keyspace> {
    let db = Keyspace::cache(LIMIT);
    churn::write(&db, MixedStrings, 0, 8 * LIMIT)?;
    Ok(db)
}
