//! What elements cost beside Redis and Valkey, and whether larder counts each type truly.

use std::env;

use anyhow::{Context, Result};
use larder::Keyspace;

use super::redis::Redis;
use super::rows;
use super::script::{SMALL, Template};
use super::side::Side;
use crate::memory::{in_child_process, miscount_percent, resident_growth};
use crate::options::Options;
use crate::output;
use crate::report::{self, Report, Target};

const RESIDENT: Target = Target::AtMost(1.0);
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
    Resident { label: "string", data: &["SET $member $long"], items: 1_000_000, elements_per_item: 1 },
    Resident { label: "string with a TTL", data: &["SET $member $long EX 3600"], items: 1_000_000, elements_per_item: 1 },
    Resident { label: "counter", data: &["INCR $member"], items: 1_000_000, elements_per_item: 1 },
    Resident { label: "counter of up to six digits", data: &["INCRBY $member $index"], items: 1_000_000, elements_per_item: 1 },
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
    let target = RESIDENT.to_string();
    let header = [
        "",
        "larder",
        "with jemalloc",
        "Redis",
        "Valkey",
        "× the better",
        &target,
    ];
    let mut table = output::table(header);
    for row in RESIDENTS.iter().filter(|row| options.picks_row(row.label)) {
        let in_larder =
            |allocator| in_child_process(row.label, options, allocator).context(row.label);
        let (larder, jemalloc) = (in_larder(None)?, env::var_os("LARDER_JEMALLOC"));
        let with_jemalloc = jemalloc
            .as_deref()
            .map(|it| in_larder(Some(it)))
            .transpose()?;
        let in_server =
            |server: Option<Redis>| server.map(|mut it| row.in_redis(&mut it)).transpose();
        let servers = [
            in_server(Redis::start()?)?,
            in_server(Redis::start_valkey()?)?,
        ];
        let ratio = servers
            .into_iter()
            .flatten()
            .reduce(f64::min)
            .map(|better| larder / better);

        let figures = [Some(larder), with_jemalloc, servers[0], servers[1]];
        let mut cells = vec![row.label.to_string()];
        cells.extend(figures.map(|it| it.map(|it| format!("{it:.1}")).unwrap_or_default()));
        cells.extend(ratio.map(|it| format!("{it:.2}")));
        cells.extend(ratio.map(|it| report::verdict(RESIDENT.is_met_by(it))));
        table.add_row(cells);
    }
    let caption = "Resident bytes each, without a limit, at a million items or 200,000 hashes. Keys, \
                   members and elements have 16 bytes,\nstrings 64, and fields 8 with values of 16. \
                   A column is empty unless `LARDER_JEMALLOC`, `LARDER_REDIS_SERVER` or\n\
                   `LARDER_VALKEY_SERVER` names its file.";
    report.table(caption, table);
    Ok(())
}

impl Resident {
    pub fn labelled(label: &str) -> Option<&'static Self> {
        RESIDENTS.iter().find(|row| row.label == label)
    }

    pub fn in_this_process(&self) -> Result<f64> {
        self.warm_up(&mut Side::Execute(Keyspace::new()))?;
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
    let db = Keyspace::new();
    Side::Execute(db.clone()).fill(data, size)?;
    Ok(db)
}
