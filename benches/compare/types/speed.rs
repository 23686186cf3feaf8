//! Every kind of operation, typed and through `execute`, beside pipelined Redis.

use anyhow::{Context, Result};
use comfy_table::Table;

use super::redis::{self, Redis};
use super::rows::{BATCH, OTHER_ROWS, OTHER_TARGETS, ROWS, Row};
use super::script::SMALL;
use super::side::{self, Race, Side};
use super::{messaging, number_keys};
use crate::options::Options;
use crate::output;
use crate::report::{self, Report, Target};

pub fn run(options: &Options) -> Result<Report> {
    let race = Race {
        turns: options.full_or_quick(7, 3),
        batches: options.full_or_quick(6, 2),
    };
    let (turns, size) = (race.turns, options.elements);
    let mut redis = Redis::start()?;
    let rival = match &mut redis {
        Some(redis) => format!(
            "Redis {} has one client on a Unix socket, which sends up to {BATCH} encoded requests \
             at a time and parses no reply on the clock.",
            redis.info("redis_version")?
        ),
        None => redis::ABSENT.into(),
    };
    let mut table_of = |rows: &[Row]| {
        let mut table = table();
        for row in rows.iter().filter(|row| options.picks_row(row.label)) {
            let mut sides = vec![
                (Side::Typed(side::keyspace()?), size),
                (Side::Execute(side::keyspace()?), size),
            ];
            sides.extend(redis.as_mut().map(|redis| (Side::Redis(redis), size)));
            let nanos = race.run(row, &mut sides).context(row.label)?;
            table.add_row(cells(row.label, &nanos, row.targets));
        }
        anyhow::Ok(table)
    };

    let mut report = Report::default();
    let caption = format!(
        "Nanoseconds an operation on one thread, the median of {turns} turns of {}. Elements are \
         16 bytes, chosen uniformly from {size};\nthe small rows spread them over collections of \
         {SMALL}. larder has a memory limit and `adaptive`.\n{rival}",
        race.batches * BATCH,
    );
    report.table(caption, table_of(ROWS)?);
    report.table(
        "Nanoseconds an operation on keys, groups or many elements. Two operands share half of their members.",
        table_of(OTHER_ROWS)?,
    );

    #[cfg(feature = "lua")]
    report.table(
        "Nanoseconds a script that makes ten calls on a JSON job of about 230 bytes.",
        table_of(super::lua::ROWS)?,
    );

    let mut messages = table();
    for row in (messaging::ROWS.iter()).filter(|row| options.picks_row(row.label)) {
        let nanos = row.race(turns, redis.as_ref()).context(row.label)?;
        messages.add_row(cells(row.label, &nanos, OTHER_TARGETS));
    }
    report.table(
        "Nanoseconds a message, until it is received. Redis has a client for each party, and \
         pipelines all but the last row.",
        messages,
    );

    if options.picks_row(number_keys::LABEL) {
        let [larder, peer] = number_keys::race(turns)?;
        let mut scores = report::scorecard();
        for (unit, figure, target) in [
            ("ns", larder, None),
            ("× quick_cache", peer / larder, Some(Target::AtLeast(0.35))),
        ] {
            let label = format!("{}, {unit}", number_keys::LABEL);
            scores.add_row(report::score(&label, figure, target));
        }
        let (keys, skew) = (number_keys::KEYS, crate::workload::SKEW);
        report.table(format!("{keys} keys, Zipf {skew}, one thread."), scores);
    }
    Ok(report)
}

fn table() -> Table {
    let ratios = ["× typed", "target", "met", "× execute", "target", "met"];
    output::table([&["", "typed", "execute", "Redis"][..], &ratios].concat())
}

fn cells(label: &str, nanos: &[f64], targets: [f64; 2]) -> Vec<String> {
    let mut cells = vec![label.to_string()];
    cells.extend(nanos.iter().map(|nanos| format!("{nanos:.0}")));
    if let [typed, execute, redis] = nanos[..] {
        let ratios = [redis / typed, redis / execute];
        for (ratio, target) in ratios.into_iter().zip(targets.map(Target::AtLeast)) {
            cells.push(format!("{ratio:.2}"));
            cells.push(target.to_string());
            cells.push(report::verdict(target.is_met_by(ratio)));
        }
    }
    cells
}
