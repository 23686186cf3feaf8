//! Hit ratios on recorded traces, on steady popularity, and after shifts in the workload.
//!
//! The traces' folder and its subfolder `more` hold the traces and a `reference.tsv` each, with a
//! line for each trace and capacity and a column for each other policy. Those figures are read, not
//! measured again. The generated workloads need no files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use comfy_table::Table;
use flate2::read::MultiGzDecoder;
use larder::prelude::*;

use crate::delimited::Layout;
use crate::options::Options;
use crate::replay::{Capacity, Entrant, Requests};
use crate::report::{self, Report, Target};
use crate::shifts::Shift;
use crate::statistics::{mean, median};
use crate::{curves, output, workload};

const MEASURED: [Eviction; 3] = [
    Eviction::Adaptive,
    Eviction::AllKeysLru,
    Eviction::AllKeysLfu,
];
/// The policies of the references that `adaptive` is held against.
#[rustfmt::skip]
const OTHERS: [&str; 10] =
    ["lru", "quick_cache", "moka", "s3_fifo", "sieve", "arc", "lirs", "w_tinylfu", "lhd", "gdsf"];
/// The columns that are shown and drawn beside ours.
const SHOWN: [&str; 4] = ["quick_cache", "moka", "lru", "optimum"];
/// moka holds up to 32 keys too many, which flatters it in a smaller cache than this.
const LEAST_COMPARED_CAPACITY: usize = 100;

/// One trace and capacity, with the hit percent of each policy.
struct Case {
    trace: String,
    capacity: usize,
    has_sizes: bool,
    /// Whether it is in the folder itself, not in `more`.
    is_main: bool,
    percents: BTreeMap<String, f64>,
}

pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    recorded(options, &mut report)?;
    steady(options, &mut report)?;
    shifting(options, &mut report)?;
    Ok(report)
}

fn recorded(options: &Options, report: &mut Report) -> Result<()> {
    // A relative path starts at the crate, wherever the program was started.
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(&options.traces);
    if !folder.try_exists()? {
        report.paragraph(format!(
            "No recorded traces: there is no folder {}. Name theirs with `--traces`.",
            options.traces.display()
        ));
        return Ok(());
    }
    let mut cases = Vec::new();
    read_references(&folder, true, &mut cases)?;
    read_references(&folder.join("more"), false, &mut cases)?;
    let all = cases.len();
    let largest = options.full_or_quick(usize::MAX, 1 << 20);
    cases.retain(|case| {
        let bytes = case.path(&folder).metadata().map_or(0, |file| file.len());
        bytes as usize <= largest && options.picks_row(&case.label())
    });
    if cases.is_empty() {
        return Ok(());
    }
    for same_trace in cases.chunk_by_mut(|a, b| a.trace == b.trace) {
        let path = same_trace[0].path(&folder);
        let requests = read_trace(&path, same_trace[0].has_sizes)
            .with_context(|| format!("cannot read {}", path.display()))?;
        same_trace
            .iter_mut()
            .try_for_each(|it| it.measure(&requests))?;
    }

    let caption = "Hit percent from an empty cache: get, then set on a miss. The columns from \
                   `quick_cache` on are those of reference.tsv.";
    report.table(caption, percents(&cases));
    let caption = format!("Means over {} of the {all} cases:", cases.len());
    report.table(caption, scores(&cases));
    match &options.charts {
        Some(folder) => curves::draw(&folder.join("hit-ratio.svg"), &panels(&cases)),
        None => Ok(()),
    }
}

fn percents(cases: &[Case]) -> Table {
    let columns = Vec::from_iter(MEASURED.map(Eviction::name).into_iter().chain(SHOWN));
    let mut table = output::table([""].iter().chain(&columns));
    for case in cases {
        let cells = columns
            .iter()
            .map(|&it| format!("{:.2}", case.percents[it]));
        table.add_row([case.label()].into_iter().chain(cells));
    }
    table
}

fn scores(cases: &[Case]) -> Table {
    let mut table = report::scorecard();
    let mut score = |label: &str, figure, least| {
        table.add_row(report::score(label, figure, Some(Target::AtLeast(least))));
    };
    let main = Vec::from_iter(cases.iter().filter(|case| case.is_main));
    if !main.is_empty() {
        score(
            "adaptive on the main traces",
            mean_of(&main, "adaptive"),
            59.0,
        );
        for (ours, theirs, least) in [
            ("allkeys-lru", "lru", -0.5),
            ("allkeys-lfu", "redis_lfu", -1.0),
        ] {
            let lead = mean_of(&main, ours) - mean_of(&main, theirs);
            score(&format!("{ours} less {theirs} on them"), lead, least);
        }
    }
    for same_trace in cases.chunk_by(|a, b| a.trace == b.trace) {
        let compared = same_trace
            .iter()
            .filter(|it| it.capacity >= LEAST_COMPARED_CAPACITY);
        let compared = Vec::from_iter(compared);
        let Some(Case {
            trace, has_sizes, ..
        }) = compared.first()
        else {
            continue;
        };
        let ours = mean_of(&compared, "adaptive");
        let others = OTHERS.map(|name| (name, mean_of(&compared, name)));
        let best = others.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let (name, theirs) = best.expect("there are others");
        score(
            &format!("adaptive less the best other ({name}) on {trace}"),
            ours - theirs,
            -1.0,
        );
        if *has_sizes {
            score(&format!("adaptive on {trace}"), ours, 40.0);
        }
    }
    table
}

fn mean_of(cases: &[&Case], policy: &str) -> f64 {
    mean(&Vec::from_iter(cases.iter().map(|it| it.percents[policy])))
}

fn panels(cases: &[Case]) -> Vec<curves::Panel> {
    let panel = |same_trace: &[Case]| {
        let curve = |name: &str| {
            let label = if name == "adaptive" { "larder" } else { name };
            (
                label.into(),
                same_trace.iter().map(|it| it.percents[name]).collect(),
            )
        };
        curves::Panel {
            title: same_trace[0].trace.clone(),
            capacities: same_trace.iter().map(|it| it.capacity as f64).collect(),
            capacity_label: if same_trace[0].has_sizes {
                |bytes| format!("{:.0} MB", bytes / 1e6)
            } else {
                |keys| format!("{keys:.0}")
            },
            percents: ["adaptive"].into_iter().chain(SHOWN).map(curve).collect(),
        }
    };
    cases
        .chunk_by(|a, b| a.trace == b.trace)
        .map(panel)
        .collect()
}

/// Adds the lines of the folder's `reference.tsv`, or their columns to the cases that are there.
fn read_references(folder: &Path, is_main: bool, cases: &mut Vec<Case>) -> Result<()> {
    let path = folder.join("reference.tsv");
    let mut read = || {
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(b'\t')
            .from_path(&path)?;
        for row in reader.deserialize() {
            let row: BTreeMap<String, String> = row?;
            let field = |name| row.get(name).with_context(|| format!("no column {name}"));
            let (trace, capacity) = (field("trace")?, field("capacity")?.parse()?);
            let percents = row
                .iter()
                .filter_map(|(name, it)| Some((name.clone(), it.parse().ok()?)));
            match cases
                .iter_mut()
                .find(|it| (&it.trace, it.capacity) == (trace, capacity))
            {
                Some(case) => case.percents.extend(percents),
                None => cases.push(Case {
                    trace: trace.clone(),
                    capacity,
                    has_sizes: folder.join(format!("{trace}.csv.gz")).exists(),
                    is_main,
                    percents: percents.collect(),
                }),
            }
        }
        anyhow::Ok(())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn read_trace(path: &Path, has_sizes: bool) -> Result<Requests> {
    let mut text = Vec::new();
    MultiGzDecoder::new(File::open(path)?).read_to_end(&mut text)?;
    let layout = Layout {
        key: has_sizes.then(|| "key".into()),
        size: has_sizes.then(|| "size".into()),
        delimiter: None,
    };
    layout.parse(&text)
}

impl Case {
    fn label(&self) -> String {
        let unit = if self.has_sizes { " bytes" } else { "" };
        format!("{}, room for {}{unit}", self.trace, self.capacity)
    }

    fn path(&self, folder: &Path) -> PathBuf {
        let folder = folder.join(if self.is_main { "" } else { "more" });
        let format = if self.has_sizes { "csv" } else { "txt" };
        folder.join(format!("{}.{format}.gz", self.trace))
    }

    fn measure(&mut self, requests: &Requests) -> Result<()> {
        let capacity = match requests.sizes {
            Some(_) => Capacity::Bytes(self.capacity),
            None => Capacity::Keys(self.capacity),
        };
        for policy in MEASURED {
            let outcome = Entrant::Larder(policy).replay(requests, capacity, drop)?;
            self.percents
                .insert(policy.to_string(), outcome.hit_percent());
        }
        Ok(())
    }
}

fn steady(options: &Options, report: &mut Report) -> Result<()> {
    const LEAD: Target = Target::AtLeast(-0.3);
    let keys = options.full_or_quick(1_000_000, 100_000);
    let mut table = output::table([
        "",
        "adaptive",
        "quick_cache",
        "moka",
        "lead",
        "target",
        "met",
    ]);
    for skew in [0.8, 0.9, 1.0, 1.1] {
        for percent in [1, 10] {
            let label = format!("Zipf {skew:.1}, room for {percent}%");
            if !options.picks_row(&label) {
                continue;
            }
            let requests = workload::zipf_with_skew(skew, keys, 10 * keys, 0).into();
            let hit_percent = |entrant: Entrant| {
                let capacity = Capacity::Keys(keys * percent / 100);
                anyhow::Ok(entrant.replay(&requests, capacity, drop)?.hit_percent())
            };
            let ours = hit_percent(Entrant::Larder(Eviction::Adaptive))?;
            let (quick_cache, moka) = (
                hit_percent(Entrant::QuickCache)?,
                hit_percent(Entrant::Moka)?,
            );
            let mut row = report::score(&label, ours - quick_cache.max(moka), Some(LEAD)).to_vec();
            row.splice(1..1, [ours, quick_cache, moka].map(|it| format!("{it:.2}")));
            table.add_row(row);
        }
    }
    let caption = format!(
        "Hit percent of {} accesses to {keys} keys, from an empty cache:",
        10 * keys
    );
    report.table(caption, table);
    Ok(())
}

fn shifting(options: &Options, report: &mut Report) -> Result<()> {
    let shifts = options.full_or_quick(300, 30);
    let mut table = output::table(["", "median", "worst", "over 1", "met"]);
    for keys in [500_usize, 2000, 20_000] {
        let label = format!("shifts, room for {keys}");
        if !options.picks_row(&label) {
            continue;
        }
        // The tests have the first seeds.
        let seeds = (keys as u64..).take(shifts / keys.div_ceil(5000));
        let shares = seeds.map(|seed| Shift::random(keys, seed).share_of_allowed_misses());
        let shares = shares.collect::<larder::Result<Vec<_>>>()?;
        let over = shares.iter().filter(|&&share| share > 1.0).count();
        table.add_row([
            label,
            format!("{:.2}", median(shares.iter().copied())),
            format!("{:.2}", shares.iter().copied().fold(0.0, f64::max)),
            format!("{over} of {}", shares.len()),
            report::verdict(over == 0),
        ]);
    }
    let caption = "Misses in the ten turnovers after a generated shift of keys, sizes and pattern, as \
                   a share of twice exact LRU's plus 3% of the reads:";
    report.table(caption, table);
    Ok(())
}
