//! Accesses a second, beside quick_cache, moka and dashmap.

pub mod race;
pub mod racer;
pub mod scale;
pub mod sizes;

use std::iter;
use std::time::Duration;

use anyhow::Result;
use larder::Eviction::{self, Adaptive, AllKeysLru};

use self::Accesses::{Absent, OneKey, Zipf};
use self::Setup::{ATenth, EveryKey, EveryKeyExpiring};
use self::race::{Race, Standing};
use self::racer::Operation::{self, BorrowedRead, Get, MostlyGet, ReadThrough, Set};
use self::sizes::Sizes::{self, Fixed, Mixed};
use crate::options::Options;
use crate::report::{self, Report, Target};
use crate::statistics::median;
use crate::trace::Trace;
use crate::workload::SKEW;
use crate::{chart, output};

const SIZES: [(Sizes, &str); 2] = [(Fixed, "fixed sizes"), (Mixed, "mixed sizes")];
const KEY_COUNTS: [(usize, &str); 2] = [(10_000, "10k keys"), (1_000_000, "1M keys")];
const THREAD_COUNTS: [(usize, &str); 2] = [(1, "1 thread"), (2, "2 threads")];

const NAMES: [&str; 4] = ["larder", "quick_cache", "moka", "dashmap"];
const RIVALS: [&str; 2] = ["quick_cache", "moka"];
/// The share of a target that counts for mixed sizes.
const MIXED_SHARE: f64 = 0.9;
const MAX_TTL_COST_PERCENT: f64 = 15.0;

struct Workload {
    name: &'static str,
    operation: fn(Sizes) -> Operation,
    accesses: Accesses,
    setup: Setup,
    /// The ratio to reach over quick_cache, by thread count and then by key count.
    targets: Option<[[f64; 2]; 2]>,
}

#[derive(Clone, Copy)]
enum Accesses {
    Zipf,
    OneKey,
    Absent,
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
    Workload { name: "get", operation: |_| Get, accesses: Zipf, setup: EveryKey, targets: Some([[1.3, 1.5], [2.0, 1.7]]) },
    Workload { name: "one hot key", operation: |_| Get, accesses: OneKey, setup: EveryKey, targets: Some([[1.0; 2], [3.0; 2]]) },
    Workload { name: "absent key", operation: |_| Get, accesses: Absent, setup: EveryKey, targets: Some([[1.0; 2], [1.5; 2]]) },
    Workload { name: "borrowed read", operation: |_| BorrowedRead, accesses: Zipf, setup: EveryKey, targets: None },
    Workload { name: "5% writes", operation: MostlyGet, accesses: Zipf, setup: EveryKey, targets: Some([[1.3, 1.5], [1.7; 2]]) },
    Workload { name: "set", operation: Set, accesses: Zipf, setup: EveryKey, targets: Some([[2.0; 2], [1.2, 1.8]]) },
    Workload { name: "get with a TTL", operation: |_| Get, accesses: Zipf, setup: EveryKeyExpiring, targets: None },
    Workload { name: "set with a TTL", operation: Set, accesses: Zipf, setup: EveryKeyExpiring, targets: None },
    Workload { name: "read-through", operation: ReadThrough, accesses: Zipf, setup: ATenth(Adaptive), targets: Some([[1.0; 2], [1.3; 2]]) },
    Workload { name: "read-through under LRU", operation: ReadThrough, accesses: Zipf, setup: ATenth(AllKeysLru), targets: None },
];

struct Row {
    label: String,
    workload: &'static Workload,
    sizes: Sizes,
    keys: usize,
    threads: usize,
    target: Option<Target>,
    /// Each run's standings.
    runs: Vec<Vec<Standing>>,
}

pub fn run(options: &Options) -> Result<Report> {
    let race = Race {
        turns: 3,
        turn: Duration::from_millis(options.full_or_quick(40, 20)),
    };
    let runs = options.full_or_quick(5, 1);
    let mut rows = Vec::from_iter(rows().filter(|row| options.picks_row(&row.label)));
    for _ in 0..runs {
        for rows in rows.chunk_by_mut(|a, b| (a.sizes, a.keys) == (b.sizes, b.keys)) {
            measure(rows, &race, options)?;
        }
    }

    let mut report = Report::default();
    report_speeds(&mut report, &rows, &race, runs);
    report_ttl_costs(&mut report, &rows);
    report_hit_ratios(&mut report, &rows);
    if let Some(folder) = &options.charts {
        let names = &NAMES[..3];
        let is_drawn = |row: &&Row| {
            row.sizes == Fixed && matches!(row.workload.name, "get" | "set" | "read-through")
        };
        let speeds = |row: &Row| names.iter().map(|it| row.millions_a_second(it)).collect();
        let bars = rows.iter().filter(is_drawn);
        let bars = bars.map(|row| (row.label.trim_end_matches(", fixed sizes"), speeds(row)));
        chart::throughput(&folder.join("throughput.svg"), names, &Vec::from_iter(bars))?;
    }
    Ok(report)
}

fn rows() -> impl Iterator<Item = Row> {
    let data = SIZES.into_iter().flat_map(|it| [(it, 0), (it, 1)]);
    data.flat_map(|((sizes, sizes_label), at)| {
        let (keys, keys_label) = KEY_COUNTS[at];
        let share = if sizes == Mixed { MIXED_SHARE } else { 1.0 };
        let target = move |full: f64| Target::AtLeast((100.0 * full * share).round() / 100.0);
        WORKLOADS.iter().flat_map(move |workload| {
            THREAD_COUNTS.map(|(threads, threads_label)| Row {
                label: [workload.name, keys_label, threads_label, sizes_label].join(", "),
                workload,
                sizes,
                keys,
                threads,
                target: workload.targets.map(|it| target(it[threads - 1][at])),
                runs: Vec::new(),
            })
        })
    })
}

/// Adds one run to rows that have the same keys, on caches that are filled anew.
fn measure(rows: &mut [Row], race: &Race, options: &Options) -> Result<()> {
    let Row { sizes, keys, .. } = rows[0];
    let accesses = options.full_or_quick(2_000_000, 1_000_000);
    let draw = |kind, thread| -> Trace {
        match kind {
            Zipf => sizes.zipf(0, keys, accesses, thread),
            OneKey => iter::repeat_n(sizes.key(0), accesses / 100).collect(),
            Absent => sizes.zipf(keys, keys, accesses, thread),
        }
    };
    let mut traces = [None, None, None];

    // Filling takes longer than racing, so the rows that can share their caches do.
    for rows in rows.chunk_by_mut(|a, b| a.workload.setup == b.workload.setup) {
        let racers = match rows[0].workload.setup {
            EveryKey => racer::holding_every_key(keys, sizes, options)?,
            EveryKeyExpiring => racer::expiring_every_key(keys, sizes, options)?,
            ATenth(policy) => racer::holding_a_tenth(policy, keys, sizes, options)?,
        };
        for row in rows {
            let (kind, operation) = (row.workload.accesses, (row.workload.operation)(sizes));
            let traces =
                traces[kind as usize].get_or_insert_with(|| [draw(kind, 0), draw(kind, 1)]);
            (row.runs).push(race.run(&racers, operation, &traces[..row.threads]));
        }
    }
    Ok(())
}

fn report_speeds(report: &mut Report, rows: &[Row], race: &Race, runs: usize) {
    let mut header = vec![String::new()];
    header.extend(NAMES.map(String::from));
    header.extend(RIVALS.map(|rival| format!("× {rival}")));
    header.extend(["target", "met"].map(String::from));

    let mut table = output::table(header);
    table.add_rows(rows.iter().map(Row::speed_cells));
    let caption = format!(
        "Millions of accesses a second under Zipf {SKEW}: the median of {runs} runs, each of {} \
         turns of {:?}.\n\
         Fixed sizes are 16-byte keys and 64-byte values. Mixed sizes are keys of 20 to 100 bytes, \
         and for each write a value of 8 bytes to 4 KiB.\n\
         larder has a memory limit and `adaptive`. A read-through is a get, then a set on a \
         miss, with room for 10% of the keys;\n\
         elsewhere every key is present. quick_cache and moka have no borrowed read, so that row \
         shows their get.",
        race.turns, race.turn,
    );
    report.table(caption, table);
}

fn report_ttl_costs(report: &mut Report, rows: &[Row]) {
    let mut table = report::scorecard();
    for row in rows {
        if let Some(ratio) = row.ratio_to(racer::WITHOUT_TTL) {
            let is_get = (row.workload.operation)(row.sizes) == Get;
            let target = is_get.then_some(Target::AtMost(MAX_TTL_COST_PERCENT));
            table.add_row(report::score(&row.label, 100.0 * (1.0 - ratio), target));
        }
    }
    report.table("The percentage of larder's rate that a TTL costs:", table);
}

fn report_hit_ratios(report: &mut Report, rows: &[Row]) {
    let mut table = output::table(["", "larder", RIVALS[0], RIVALS[1]]);
    let evicts = |row: &&Row| matches!(row.workload.setup, ATenth(_));
    for row in rows.iter().filter(evicts) {
        let cell = |it: &Standing| format!("{:.1}% ({})", it.hit_percent, it.keys);
        let cells = iter::once(row.label.clone()).chain(row.runs[0].iter().map(cell));
        table.add_row(Vec::from_iter(cells));
    }
    report.table(
        "Hit ratios of the read-through rows (and keys held):",
        table,
    );
}

impl Row {
    /// The rate in each run, or `None` for a contender that sat this row out.
    fn rates(&self, name: &str) -> Option<Vec<f64>> {
        let rate = |run: &Vec<Standing>| Some(run.iter().find(|it| it.name == name)?.per_second);
        self.runs.iter().map(rate).collect()
    }

    fn millions_a_second(&self, name: &str) -> Option<f64> {
        Some(median(self.rates(name)?) / 1e6)
    }

    fn ratio_to(&self, rival: &str) -> Option<f64> {
        let runs = iter::zip(self.rates("larder")?, self.rates(rival)?);
        Some(median(runs.map(|(larder, rival)| larder / rival)))
    }

    fn speed_cells(&self) -> Vec<String> {
        let speeds = NAMES.map(|name| self.millions_a_second(name));
        let ratios = RIVALS.map(|rival| self.ratio_to(rival));
        let cell = |figure: &Option<f64>| figure.map_or_else(String::new, |f| format!("{f:.2}"));

        let mut cells = vec![self.label.clone()];
        cells.extend(speeds.iter().chain(&ratios).map(cell));
        if let Some((target, ratio)) = self.target.zip(ratios[0]) {
            cells.extend([target.to_string(), report::verdict(target.is_met_by(ratio))]);
        }
        cells
    }
}
