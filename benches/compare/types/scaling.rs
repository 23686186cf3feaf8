//! How much slower a hash or sorted set gets when it has ten times the elements.

use anyhow::{Context, Result};

use super::rows::{BATCH, ROWS, Row};
use super::side::{self, Race, Side};
use crate::options::Options;
use crate::output;
use crate::report::{self, Report, Target};

const SIZES: [usize; 2] = [100_000, 1_000_000];
const TARGET: Target = Target::AtMost(3.0);

pub fn run(options: &Options) -> Result<Report> {
    // Turns are long enough for the smaller collection to get back into the processor's caches.
    let race = Race {
        turns: options.full_or_quick(5, 1),
        batches: 20,
    };
    let wanted = |row: &&Row| {
        ["hash ", "sorted set "]
            .iter()
            .any(|kind| row.label.starts_with(kind))
            && options.picks_row(row.label)
    };
    let mut table = output::table(["", "100k", "1M", "×", &TARGET.to_string()]);
    for row in ROWS.iter().filter(wanted) {
        let mut sides = Vec::new();
        for size in SIZES {
            sides.push((Side::Typed(side::keyspace()?), size));
        }
        let nanos = race.run(row, &mut sides).context(row.label)?;
        let ratio = nanos[1] / nanos[0];
        table.add_row([
            row.label.to_string(),
            format!("{:.0}", nanos[0]),
            format!("{:.0}", nanos[1]),
            format!("{ratio:.1}"),
            report::verdict(TARGET.is_met_by(ratio)),
        ]);
    }
    let caption = format!(
        "Nanoseconds a typed operation by the size of the collection, the median of {} turns of \
         {}. Elements are chosen uniformly.",
        race.turns,
        race.batches * BATCH,
    );
    let mut report = Report::default();
    report.table(caption, table);
    Ok(report)
}
