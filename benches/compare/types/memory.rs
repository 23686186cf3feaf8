//! What elements cost beside Redis, and whether larder counts each type truly.

use anyhow::{Context, Result};
use larder::Keyspace;

use super::redis::{self, Redis};
use super::rows;
use super::script::{SMALL, Template};
use super::side::{self, Side};
use crate::memory::{in_child_process, miscount_percent, resident_growth};
use crate::options::Options;
use crate::output;
use crate::report::{self, Report, Target};

const RESIDENT: Target = Target::AtMost(1.15);
const COUNTED: Target = Target::Within(5.0);

/// Data whose resident size is measured, in a fresh process on either side.
pub struct Resident {
    label: &'static str,
    data: Template,
    items: usize,
    elements_per_item: usize,
}

#[rustfmt::skip]
const RESIDENTS: &[Resident] = &[
    Resident { label: "hash of 10 fields", data: rows::SMALL_HASHES, items: 200_000, elements_per_item: SMALL },
    Resident { label: "member of a large sorted set", data: rows::SORTED_SET, items: 1_000_000, elements_per_item: 1 },
    Resident { label: "element of a large list", data: rows::LIST, items: 1_000_000, elements_per_item: 1 },
];

const COUNTED_DATA: &[(&str, Template)] = &[
    ("large list", rows::LIST),
    ("small lists", &["RPUSH $small $member"]),
    ("large hash", rows::HASH),
    ("small hashes", rows::SMALL_HASHES),
    (
        "large hash with deadlines",
        &["HSETEX key EX 3600 FIELDS 1 $member $value"],
    ),
    ("large set", rows::SET),
    ("small sets", rows::SMALL_SETS),
    ("small sets of integers", &["SADD $small $index"]),
    ("large sorted set", rows::SORTED_SET),
    ("small sorted sets", rows::SMALL_SORTED_SETS),
    ("appended strings", &["APPEND $small $value"]),
    ("large bitmap", &["SETBIT key $score 1"]),
    ("small HyperLogLogs", &["PFADD $small $member"]),
    ("geo", rows::PLACES),
];

pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    report_resident(&mut report, options)?;

    let size = options.full_or_quick(1_000_000, 300_000);
    let mut table = report::scorecard();
    for &(label, data) in COUNTED_DATA {
        if options.picks_row(label) {
            let percent = miscount_percent(|| filled(data, size)).context(label)?;
            table.add_row(report::score(label, percent, Some(COUNTED)));
        }
    }
    let caption = format!("Counted bytes against the allocator's, %, at {size} elements:");
    report.table(caption, table);
    Ok(report)
}

fn report_resident(report: &mut Report, options: &Options) -> Result<()> {
    let mut caption = "Resident bytes each, at a million elements of 16 bytes, or 200,000 hashes \
                       with 8-byte names and 16-byte values."
        .to_string();
    let mut table = output::table(["", "larder", "Redis", "×", &RESIDENT.to_string()]);
    let mut lacks_redis = false;
    for row in RESIDENTS.iter().filter(|row| options.picks_row(row.label)) {
        let larder = in_child_process(row.label, options).context(row.label)?;
        let mut cells = vec![row.label.to_string(), format!("{larder:.1}")];
        match Redis::start()? {
            Some(mut redis) => {
                let redis = row.in_redis(&mut redis).context(row.label)?;
                cells.push(format!("{redis:.1}"));
                cells.push(format!("{:.2}", larder / redis));
                cells.push(report::verdict(RESIDENT.is_met_by(larder / redis)));
            }
            None => lacks_redis = true,
        }
        table.add_row(cells);
    }
    if lacks_redis {
        caption = format!("{caption}\n{}", redis::ABSENT);
    }
    report.table(caption, table);
    Ok(())
}

impl Resident {
    pub fn labelled(label: &str) -> Option<&'static Self> {
        RESIDENTS.iter().find(|row| row.label == label)
    }

    pub fn in_this_process(&self) -> Result<f64> {
        self.warm_up(&mut Side::Execute(side::keyspace()?))?;
        Ok(resident_growth(|| filled(self.data, self.elements()))? / self.items as f64)
    }

    fn in_redis(&self, redis: &mut Redis) -> Result<f64> {
        self.warm_up(&mut Side::Redis(redis))?;
        let before = redis.resident_bytes()?;
        Side::Redis(redis).fill(self.data, self.elements())?;
        Ok((redis.resident_bytes()? - before) / self.items as f64)
    }

    /// Brings in the code and the buffers, which are no cost of the elements.
    fn warm_up(&self, side: &mut Side) -> Result<()> {
        side.fill(self.data, 1000)
    }

    fn elements(&self) -> usize {
        self.items * self.elements_per_item
    }
}

fn filled(data: Template, size: usize) -> Result<Keyspace> {
    let db = side::keyspace()?;
    Side::Execute(db.clone()).fill(data, size)?;
    Ok(db)
}
