//! Operations on one element, typed and through `execute`, beside pipelined Redis.

use anyhow::{Context, Result};

use super::redis::{self, Redis};
use super::rows::ROWS;
use super::script::SMALL;
use super::side::{self, BATCH, Race, Side};
use crate::options::Options;
use crate::output;
use crate::report::{self, Report, Target};

pub fn run(options: &Options) -> Result<Report> {
    let race = Race {
        turns: options.full_or_quick(7, 3),
        batches: options.full_or_quick(6, 2),
    };
    let size = options.elements;
    let mut redis = Redis::start()?;
    let rival = match &mut redis {
        Some(redis) => format!(
            "Redis {} has one client on a Unix socket, which sends {BATCH} encoded requests at a \
             time and parses no reply on the clock.",
            redis.info("redis_version")?
        ),
        None => redis::ABSENT.into(),
    };
    let mut table = output::table([
        "",
        "typed",
        "execute",
        "Redis",
        "× typed",
        "target",
        "met",
        "× execute",
        "target",
        "met",
    ]);
    for row in ROWS.iter().filter(|row| options.picks_row(row.label)) {
        let mut sides = vec![
            (Side::Typed(side::keyspace()?), size),
            (Side::Execute(side::keyspace()?), size),
        ];
        sides.extend(redis.as_mut().map(|redis| (Side::Redis(redis), size)));
        let nanos = race.run(row, &mut sides).context(row.label)?;

        let mut cells = vec![row.label.to_string()];
        cells.extend(nanos.iter().map(|nanos| format!("{nanos:.0}")));
        if let [typed, execute, redis] = nanos[..] {
            for (ratio, target) in [redis / typed, redis / execute]
                .into_iter()
                .zip(row.targets.map(Target::AtLeast))
            {
                cells.push(format!("{ratio:.2}"));
                cells.push(target.to_string());
                cells.push(report::verdict(target.is_met_by(ratio)));
            }
        }
        table.add_row(cells);
    }
    let caption = format!(
        "Nanoseconds an operation on one thread, the median of {} turns of {}. Elements are 16 \
         bytes, chosen uniformly from {size};\nthe small rows spread them over collections of \
         {SMALL}. larder has a memory limit and `adaptive`.\n{rival}",
        race.turns,
        race.batches * BATCH,
    );
    let mut report = Report::default();
    report.table(caption, table);
    Ok(report)
}
