//! What replication costs a primary, and whether a replica keeps up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use larder::prelude::*;
use larder::replication::{Feed, Replica};

use crate::options::Options;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{self, Report};
use crate::statistics::median;
use crate::trace::Trace;
use crate::workload::{self, SKEW};

const KEY_COUNTS: [(usize, &str); 2] = [(10_000, "10k keys"), (1_000_000, "1M keys")];
const SETS: usize = 500_000;

/// Millions of sets a second, in one turn.
struct Rates {
    alone: f64,
    primary: f64,
    replica: f64,
}

pub fn run(options: &Options) -> Result<Report> {
    let (turns, mut table) = (options.full_or_quick(11, 5), report::scorecard());
    for (keys, label) in KEY_COUNTS.into_iter().filter(|it| options.picks_row(it.1)) {
        let (rates, sync_seconds) = measure(keys, turns)?;
        let mut row = |name, figure: &dyn Fn(&Rates) -> f64, target| {
            let figure = median(rates.iter().map(figure));
            table.add_row(report::score(&format!("{label}: {name}"), figure, target));
        };
        row("M sets/s without a replica", &|it| it.alone, None);
        row("M sets/s of a primary", &|it| it.primary, None);
        row("M sets/s applied by a replica", &|it| it.replica, None);
        let cost = |it: &Rates| 100.0 * (1.0 - it.primary / it.alone);
        row("% of the set rate lost", &cost, Some(AtMost(30.0)));
        let keeps_up = |it: &Rates| it.replica / it.primary;
        row("replica ÷ primary", &keeps_up, Some(AtLeast(1.0)));
        row("full sync on one thread, s", &|_| sync_seconds, None);
    }
    let mut report = Report::default();
    let caption = format!(
        "One thread sets 16-byte keys to 64-byte values, Zipf {SKEW}; the median of {turns} turns \
         of {SETS}.\nA second thread reads the primary's feed meanwhile. The replica is timed \
         afterwards, as if on another machine."
    );
    report.table(caption, table);
    Ok(report)
}

fn measure(keys: usize, turns: u64) -> Result<(Vec<Rates>, f64)> {
    let [alone, primary, copy] = [(); 3].map(|()| Keyspace::new());
    let names: Trace = (0..keys).map(workload::key).collect();
    set_all(&alone, &names, 0)?;
    set_all(&primary, &names, 0)?;

    let start = Instant::now();
    let (feed, mut replica) = (Feed::new(&primary), Replica::new(&copy)?);
    feed.receive(&replica.connect()?)?;
    while let Some(bytes) = feed.try_next()? {
        feed.receive(&replica.receive(&bytes)?)?;
    }
    let sync_seconds = start.elapsed().as_secs_f64();

    let mut rates = Vec::new();
    for turn in 1..=turns {
        let trace = workload::zipf(keys, SETS, turn);
        let alone = set_all(&alone, &trace, turn as u8)?;
        let (rate, stream) = with_feed(&primary, &feed, || set_all(&primary, &trace, turn as u8))?;
        let start = Instant::now();
        for bytes in &stream {
            feed.receive(&replica.receive(bytes)?)?;
        }
        rates.push(Rates {
            alone,
            primary: rate,
            replica: millions_a_second(SETS, start),
        });
        ensure!(
            copy.get(workload::key(0))? == primary.get(workload::key(0))?,
            "the replica differs"
        );
    }
    Ok((rates, sync_seconds))
}

/// Runs `write` while another thread collects the feed's bytes.
fn with_feed(
    primary: &Keyspace,
    feed: &Feed,
    write: impl FnOnce() -> Result<f64>,
) -> Result<(f64, Vec<Vec<u8>>)> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut stream = Vec::new();
            while !is_done.load(Relaxed) {
                stream.push(feed.next()?);
            }
            while let Some(bytes) = feed.try_next()? {
                stream.push(bytes);
            }
            anyhow::Ok(stream)
        });
        let rate = write();
        is_done.store(true, Relaxed);
        primary.incr("turns")?;
        Ok((rate?, reader.join().expect("it does not panic")?))
    })
}

fn set_all(db: &Keyspace, trace: &Trace, filler: u8) -> Result<f64> {
    let (value, start) = ([filler; 64], Instant::now());
    trace
        .all()
        .keys()
        .try_for_each(|key| db.set(key, &value[..]))?;
    Ok(millions_a_second(trace.len(), start))
}

fn millions_a_second(count: usize, start: Instant) -> f64 {
    count as f64 / start.elapsed().as_secs_f64() / 1e6
}
