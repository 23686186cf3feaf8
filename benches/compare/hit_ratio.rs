//! Hit ratios on recorded traces, beside those of reference policies and of the peers.
//!
//! The traces' folder holds `NAME.txt.gz` files and `reference.tsv`, which has a line per trace and
//! capacity and a column per reference. The references are read from it, not measured again.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use comfy_table::Table;
use larder::prelude::*;

use crate::contender::{self, Contender};
use crate::options::Options;
use crate::report::{self, Report, Target};
use crate::statistics::mean;
use crate::trace::Trace;
use crate::{chart, output};

/// The columns of `reference.tsv` that are shown.
const REFERENCES: [&str; 5] = ["lru", "redis_lfu", "quick_cache", "moka", "belady"];

/// A policy, its reference, and the least points by which its mean is to lead that one's.
const TARGETS: [(&str, &str, f64); 4] = [
    ("adaptive", "quick_cache", 2.5),
    ("adaptive", "moka", 2.5),
    ("allkeys-lru", "lru", -0.5),
    ("allkeys-lfu", "redis_lfu", -1.0),
];
/// The same, on each single trace.
const TRACE_TARGET: (&str, &str, f64) = ("adaptive", "lru", -0.5);

/// The columns that are drawn, and their labels.
const CHARTED: [(&str, &str); 5] = [
    ("adaptive", "larder"),
    ("quick_cache", "quick_cache"),
    ("moka", "moka"),
    ("lru", "LRU"),
    ("belady", "optimum"),
];

/// A quick run leaves out the traces that are longer than this.
const QUICK_ACCESSES: usize = 200_000;

/// A line of `reference.tsv`.
struct Case {
    trace: String,
    accesses: usize,
    distinct: usize,
    capacity: usize,
    references: Vec<f64>,
}

/// The hit percent of one policy or reference in each case.
struct Column {
    name: String,
    percents: Vec<f64>,
}

pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    // A relative path starts at the crate, wherever the program was started.
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(&options.traces);
    if !folder.try_exists()? {
        report.paragraph(format!(
            "Skipped: there is no folder {}. Name the traces' folder with `--traces`.",
            options.traces.display()
        ));
        return Ok(report);
    }

    let reference = folder.join("reference.tsv");
    let all_cases =
        read_cases(&reference).with_context(|| format!("cannot read {}", reference.display()))?;
    let longest = options.full_or_quick(usize::MAX, QUICK_ACCESSES);
    let cases: Vec<_> = all_cases
        .iter()
        .filter(|case| case.accesses <= longest && options.picks_row(&case.label()))
        .collect();
    if cases.is_empty() {
        return Ok(report);
    }

    let mut columns = measure(&cases, &folder)?;
    columns.extend(REFERENCES.iter().enumerate().map(|(index, name)| Column {
        name: name.to_string(),
        percents: cases.iter().map(|case| case.references[index]).collect(),
    }));
    let caption = format!(
        "Hit percent from an empty cache: get, then set on a miss. The columns from `{}` on are \
         those of reference.tsv.",
        REFERENCES[0]
    );
    report.table(caption, percents(&cases, &columns));
    let caption = format!(
        "Means over {} of the {} cases:",
        cases.len(),
        all_cases.len()
    );
    report.table(caption, scores(&cases, &columns)?);
    if let Some(folder) = &options.charts {
        chart::hit_ratios(&folder.join("hit-ratio.svg"), &curves(&cases, &columns))?;
    }
    Ok(report)
}

/// Replays every case through each policy that may evict any key.
fn measure(cases: &[&Case], folder: &Path) -> Result<Vec<Column>> {
    let mut columns: Vec<_> = Eviction::ALL
        .iter()
        .copied()
        .filter(|&policy| policy != Eviction::NoEviction && !contender::is_volatile(policy))
        .map(|policy| (policy, Vec::new()))
        .collect();
    for same_trace in cases.chunk_by(|a, b| a.trace == b.trace) {
        let trace = same_trace[0].read_trace(folder)?;
        for case in same_trace {
            for (policy, percents) in &mut columns {
                let hits = contender::larder(case.capacity, *policy)?.read_through(trace.all());
                percents.push(100.0 * hits as f64 / trace.len() as f64);
            }
        }
    }
    let column = |(policy, percents): (Eviction, _)| Column {
        name: policy.to_string(),
        percents,
    };
    Ok(columns.into_iter().map(column).collect())
}

fn percents(cases: &[&Case], columns: &[Column]) -> Table {
    let row = |label: String, cell: &dyn Fn(&Column) -> String| -> Vec<String> {
        [label]
            .into_iter()
            .chain(columns.iter().map(cell))
            .collect()
    };
    let mut table = output::table(row(String::new(), &|column| column.name.clone()));
    for (index, case) in cases.iter().enumerate() {
        table.add_row(row(case.label(), &|column| {
            format!("{:.2}", column.percents[index])
        }));
    }
    table.add_row(row("mean".into(), &|column| {
        format!("{:.2}", mean(&column.percents))
    }));
    table
}

fn scores(cases: &[&Case], columns: &[Column]) -> Result<Table> {
    let mut table = report::scorecard();
    let mut score = |(policy, reference, lead), rows: Range<usize>, place: &str| {
        let mean_of = |name: &str| {
            let column = columns.iter().find(|column| column.name == name);
            let column = column.with_context(|| format!("no column {name}"))?;
            anyhow::Ok(mean(&column.percents[rows.clone()]))
        };
        table.add_row(report::score(
            &format!("{policy} less {reference}{place}, points"),
            mean_of(policy)? - mean_of(reference)?,
            Some(Target::AtLeast(lead)),
        ));
        anyhow::Ok(())
    };
    for target in TARGETS {
        score(target, 0..cases.len(), "")?;
    }
    let mut first = 0;
    for same_trace in cases.chunk_by(|a, b| a.trace == b.trace) {
        let (end, place) = (
            first + same_trace.len(),
            format!(" on {}", same_trace[0].trace),
        );
        score(TRACE_TARGET, first..end, &place)?;
        first = end;
    }
    Ok(table)
}

fn curves<'a>(cases: &[&'a Case], columns: &'a [Column]) -> Vec<chart::Curves<'a>> {
    let mut end = 0;
    let curves = cases.chunk_by(|a, b| a.trace == b.trace).map(|same_trace| {
        end += same_trace.len();
        let percents = CHARTED.iter().filter_map(|&(name, label)| {
            let column = columns.iter().find(|column| column.name == name)?;
            Some((label, &column.percents[end - same_trace.len()..end]))
        });
        chart::Curves {
            trace: &same_trace[0].trace,
            capacities: same_trace.iter().map(|it| it.capacity as f64).collect(),
            percents: percents.collect(),
        }
    });
    curves.collect()
}

fn read_cases(path: &Path) -> Result<Vec<Case>> {
    let text = fs::read_to_string(path)?;
    let mut lines = text.lines().filter(|line| !line.is_empty());
    let header = lines.next().context("it is empty")?;
    let case = |line: &str| {
        let fields = header.split('\t').zip(line.split('\t')).collect();
        Case::parse(&fields).with_context(|| format!("in the line {line:?}"))
    };
    lines.map(case).collect()
}

impl Case {
    fn parse(fields: &HashMap<&str, &str>) -> Result<Self> {
        let field = |name: &str| {
            fields
                .get(name)
                .with_context(|| format!("no {name} column"))
        };
        Ok(Self {
            trace: field("trace")?.to_string(),
            accesses: field("accesses")?.parse()?,
            distinct: field("distinct")?.parse()?,
            capacity: field("capacity")?.parse()?,
            references: REFERENCES
                .iter()
                .map(|name| Ok(field(name)?.parse()?))
                .collect::<Result<_>>()?,
        })
    }

    fn label(&self) -> String {
        format!("{}, room for {}", self.trace, self.capacity)
    }

    fn read_trace(&self, folder: &Path) -> Result<Trace> {
        let path = folder.join(format!("{}.txt.gz", self.trace));
        let trace = Trace::read(&path)?;
        ensure!(
            (trace.len(), trace.distinct_keys()) == (self.accesses, self.distinct),
            "{} is not the trace that reference.tsv describes",
            path.display()
        );
        Ok(trace)
    }
}
