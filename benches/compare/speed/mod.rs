//! Accesses a second, beside quick_cache, moka and dashmap.

pub mod race;
pub mod racer;
pub mod scale;

use std::time::Duration;

use anyhow::Result;
use larder::Eviction::{self, Adaptive, AllKeysLru};

use self::Setup::{ATenth, EveryKey, EveryKeyExpiring};
use self::race::{Race, Standing};
use self::racer::Operation::{self, BorrowedRead, Get, ReadThrough, Set};
use crate::options::Options;
use crate::report::{self, Report, Target};
use crate::workload::{self, SKEW};
use crate::{chart, output};

const KEY_COUNTS: [(usize, &str); 2] = [(10_000, "10k keys"), (1_000_000, "1M keys")];
const THREAD_COUNTS: [(usize, &str); 2] = [(1, "1 thread"), (2, "2 threads")];

const NAMES: [&str; 4] = ["larder", "quick_cache", "moka", "dashmap"];
/// The peers that larder's targets are set against.
const RIVALS: [&str; 2] = ["quick_cache", "moka"];

struct Workload {
    name: &'static str,
    operation: Operation,
    setup: Setup,
    /// The ratios to reach over each of the [`RIVALS`], for each of the [`THREAD_COUNTS`].
    targets: Option<[[f64; 2]; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Setup {
    EveryKey,
    EveryKeyExpiring,
    ATenth(Eviction),
}

/// The reads come first, so they find the caches as they were filled.
#[rustfmt::skip]
const WORKLOADS: &[Workload] = &[
    Workload { name: "get", operation: Get, setup: EveryKey, targets: Some([[1.0, 3.0], [1.3, 3.0]]) },
    Workload { name: "borrowed read", operation: BorrowedRead, setup: EveryKey, targets: None },
    Workload { name: "set", operation: Set, setup: EveryKey, targets: Some([[1.5, 3.0]; 2]) },
    Workload { name: "get with a TTL", operation: Get, setup: EveryKeyExpiring, targets: Some([[0.0, 3.0]; 2]) },
    Workload { name: "set with a TTL", operation: Set, setup: EveryKeyExpiring, targets: Some([[0.0, 3.0]; 2]) },
    Workload { name: "read-through", operation: ReadThrough, setup: ATenth(Adaptive), targets: Some([[0.7, 3.0]; 2]) },
    Workload { name: "read-through under LRU", operation: ReadThrough, setup: ATenth(AllKeysLru), targets: Some([[1.0, 3.0]; 2]) },
];

struct Row {
    label: String,
    workload: &'static Workload,
    threads: usize,
    standings: Vec<Standing>,
}

pub fn run(options: &Options) -> Result<Report> {
    let race = Race {
        turns: options.full_or_quick(11, 3),
        turn: Duration::from_millis(options.full_or_quick(100, 20)),
    };
    let mut rows = Vec::new();
    for (keys, keys_label) in KEY_COUNTS {
        let first = rows.len();
        rows.extend(rows_for(keys_label).filter(|row| options.picks_row(&row.label)));
        measure(&mut rows[first..], keys, &race, options)?;
    }

    let mut report = Report::default();
    report_speeds(&mut report, &rows, &race);
    report_hit_ratios(&mut report, &rows);
    if let Some(folder) = &options.charts {
        let names = &NAMES[..3];
        let is_drawn = |row: &&Row| matches!(row.workload.name, "get" | "set" | "read-through");
        let speeds = |row: &Row| names.iter().map(|it| row.millions_a_second(it)).collect();
        let bars = rows
            .iter()
            .filter(is_drawn)
            .map(|row| (&*row.label, speeds(row)));
        chart::throughput(&folder.join("throughput.svg"), names, &Vec::from_iter(bars))?;
    }
    Ok(report)
}

fn rows_for(keys_label: &str) -> impl Iterator<Item = Row> {
    WORKLOADS.iter().flat_map(move |workload| {
        THREAD_COUNTS.map(|(threads, threads_label)| Row {
            label: format!("{}, {keys_label}, {threads_label}", workload.name),
            workload,
            threads,
            standings: Vec::new(),
        })
    })
}

fn measure(rows: &mut [Row], keys: usize, race: &Race, options: &Options) -> Result<()> {
    let threads = rows.iter().map(|row| row.threads).max().unwrap_or(0);
    let accesses = options.full_or_quick(4_000_000, 1_000_000);
    let traces: Vec<_> = (0..threads as u64)
        .map(|thread| workload::zipf(keys, accesses, thread))
        .collect();

    // Filling takes longer than racing, so the rows that can share their caches do.
    for rows in rows.chunk_by_mut(|a, b| a.workload.setup == b.workload.setup) {
        let racers = match rows[0].workload.setup {
            EveryKey => racer::holding_every_key(Adaptive, keys, options)?,
            EveryKeyExpiring => racer::expiring_every_key(Adaptive, keys)?,
            ATenth(policy) => racer::holding_a_tenth(policy, keys, options)?,
        };
        for row in rows {
            row.standings = race.run(&racers, row.workload.operation, &traces[..row.threads]);
        }
    }
    Ok(())
}

fn report_speeds(report: &mut Report, rows: &[Row], race: &Race) {
    let mut header = vec![String::new()];
    header.extend(NAMES.map(String::from));
    header.extend(RIVALS.map(|rival| format!("× {rival}")));
    header.extend(["target", "met"].map(String::from));

    let mut table = output::table(header);
    table.add_rows(rows.iter().map(Row::speed_cells));
    let caption = format!(
        "Millions of accesses a second, the median of {} turns of {:?}: 16-byte keys, 64-byte \
         values, Zipf {SKEW}.\n\
         larder has a memory limit and `adaptive`. A read-through is a get, then a set on a \
         miss, with room for 10% of the keys;\n\
         elsewhere every key is present. quick_cache and moka have no borrowed read, so that row \
         shows their get.",
        race.turns, race.turn,
    );
    report.table(caption, table);
}

fn report_hit_ratios(report: &mut Report, rows: &[Row]) {
    let mut table = output::table(["", "larder", RIVALS[0], RIVALS[1]]);
    for row in rows.iter().filter(|row| row.evicts()) {
        let cells = row
            .standings
            .iter()
            .map(|standing| format!("{:.1}% ({})", standing.hit_percent, standing.keys));
        table.add_row(Vec::from_iter([row.label.clone()].into_iter().chain(cells)));
    }
    report.table(
        "Hit ratios of the read-through rows (and keys held):",
        table,
    );
}

impl Row {
    fn evicts(&self) -> bool {
        self.workload.operation == Operation::ReadThrough
    }

    /// `None` for a contender that sat this row out.
    fn millions_a_second(&self, name: &str) -> Option<f64> {
        let standing = self
            .standings
            .iter()
            .find(|standing| standing.name == name)?;
        Some(standing.per_second / 1e6)
    }

    fn speed_cells(&self) -> Vec<String> {
        let speeds = NAMES.map(|name| self.millions_a_second(name));
        let ratios = RIVALS
            .map(|rival| Some(self.millions_a_second("larder")? / self.millions_a_second(rival)?));
        let cell = |figure: &Option<f64>| figure.map_or_else(String::new, |f| format!("{f:.2}"));

        let mut cells = vec![self.label.clone()];
        cells.extend(speeds.iter().chain(&ratios).map(cell));
        if let Some(targets) = self.workload.targets {
            let judged = || {
                let pairs = targets[self.threads - 1]
                    .map(Target::AtLeast)
                    .into_iter()
                    .zip(ratios);
                pairs.filter_map(|(target, ratio)| Some((target, ratio?)))
            };
            cells.push(Vec::from_iter(judged().map(|(target, _)| target.to_string())).join(", "));
            cells.push(report::verdict(
                judged().all(|(target, ratio)| target.is_met_by(ratio)),
            ));
        }
        cells
    }
}
