//! Ten million keys, and many more threads than cores.

use std::time::{Duration, Instant};

use anyhow::Result;
use larder::Eviction::Adaptive;

use super::race::Race;
use super::racer::{self, Operation, Racer};
use super::sizes::Sizes::Fixed;
use crate::options::Options;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{self, Report};
use crate::workload::{self, VALUE};
use crate::{contender, lineup};

const CROWDED: [(Operation, &str); 3] = [
    (Operation::Get, "get"),
    (Operation::Set(Fixed), "set"),
    (Operation::ReadThrough(Fixed), "read-through"),
];

pub fn run(options: &Options) -> Result<Report> {
    let race = Race {
        turns: options.full_or_quick(7, 3),
        turn: Duration::from_millis(options.full_or_quick(200, 50)),
    };
    let mut table = report::scorecard();
    for (operation, name) in CROWDED {
        let label = format!("{name}, 1M keys: 16 threads, × 2 threads");
        if options.picks_row(&label) {
            let ratio = crowded(operation, &race)?;
            table.add_row(report::score(&label, ratio, Some(AtLeast(0.8))));
        }
    }
    let (keys, size) = options.full_or_quick((10_000_000, "10M keys"), (2_000_000, "2M keys"));
    if options.picks_row(size) {
        let racers: [Box<dyn Racer>; 2] = [
            Box::new(lineup::larder(lineup::room_for(keys))?),
            Box::new(contender::quick_cache(lineup::room_for(keys))),
        ];
        for (racer, target) in racers.iter().zip([Some(AtMost(5.0)), None]) {
            let label = format!("filling to {size}: {}'s slowest insert, ms", racer.name());
            table.add_row(report::score(
                &label,
                slowest_insert(&**racer, keys),
                target,
            ));
        }
        let standings = race.run(&racers, Operation::Get, &[workload::zipf(keys, keys, 0)]);
        let ratio = standings[0].per_second / standings[1].per_second;
        let label = format!("get, {size}, 1 thread, × quick_cache");
        table.add_row(report::score(&label, ratio, Some(AtLeast(0.9))));
    }
    let mut report = Report::default();
    let caption = format!(
        "The workload of `speed`, in {} turns of {:?}.",
        race.turns, race.turn
    );
    report.table(caption, table);
    Ok(report)
}

fn crowded(operation: Operation, race: &Race) -> Result<f64> {
    const KEYS: usize = 1_000_000;
    let evicts = operation == Operation::ReadThrough(Fixed);
    let capacity = if evicts {
        KEYS / 10
    } else {
        lineup::room_for(KEYS)
    };
    let larder: [Box<dyn Racer>; 1] = [Box::new(lineup::larder_under(Adaptive, capacity)?)];
    racer::shuffled(KEYS).for_each(|id| larder[0].store(&workload::key(id), VALUE));
    let traces = Vec::from_iter((0..16).map(|thread| workload::zipf(KEYS, KEYS, thread)));
    let rate = |threads| race.run(&larder, operation, &traces[..threads])[0].per_second;
    Ok(rate(16) / rate(2))
}

fn slowest_insert(racer: &dyn Racer, keys: usize) -> f64 {
    let insert = |id| {
        let (key, start) = (workload::key(id), Instant::now());
        racer.store(&key, VALUE);
        start.elapsed()
    };
    let slowest = racer::shuffled(keys).map(insert).max().unwrap_or_default();
    slowest.as_secs_f64() * 1e3
}
