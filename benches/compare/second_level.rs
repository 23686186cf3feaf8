//! What real Redis behind a cache costs a hit, how soon another client's write shows, and how many
//! keys a new node of a ring moves.

use std::convert::Infallible;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use larder::cache::{RedisLink, Ring};
use larder::prelude::*;

use crate::cache::{Entrant, KEYS, users};
use crate::options::Options;
use crate::report::Target::{AtLeast, AtMost, Within};
use crate::report::{self, Report};
use crate::speed::race::Race;
use crate::speed::racer::{Operation, Racer};
use crate::statistics::quantile;
use crate::types::redis::{self as server, Redis};
use crate::{lineup, workload};

type Row = [String; 4];

const HIT: &str = "local hit with Redis behind it, × without";
const WRITE: &str = "ms until another client's write shows";
const RING: &str = "ring of 4, then 5";

pub fn run(options: &Options) -> Result<Report> {
    let (mut report, mut table) = (Report::default(), report::scorecard());
    match Redis::start_on_loopback()? {
        Some((_server, url)) => {
            let link = || -> Result<_> {
                let link = RedisLink::new(redis::Client::open(&*url)?)?;
                Ok(link.ping().map(|()| link)?)
            };
            table.add_rows(hits(options, link()?)?);
            if options.picks_row(WRITE) {
                table.add_rows(writes(options, [link()?, link()?])?);
            }
        }
        None => report.paragraph(server::ABSENT),
    }
    if options.picks_row(RING) {
        table.add_rows(ring(options)?);
    }
    let caption = "Redis is on loopback. The hits are those of the section `cache`. A write is timed \
                   from before one cache's `insert`\nuntil another, which had a local copy, returns \
                   the new value.";
    report.table(caption, table);
    Ok(report)
}

fn hits(options: &Options, link: RedisLink) -> Result<Vec<Row>> {
    let runs = [(1, "1 thread"), (2, "2 threads")].map(|(n, name)| (n, format!("{HIT}: {name}")));
    let runs = Vec::from_iter(runs.into_iter().filter(|run| options.picks_row(&run.1)));
    if runs.is_empty() {
        return Ok(Vec::new());
    }
    let backed = users().second_level(link).build()?;
    let racers: [Box<dyn Racer>; 2] = [
        Box::new(Entrant("alone", users().build()?)),
        Box::new(Entrant("backed", backed.clone())),
    ];
    for racer in &racers {
        lineup::fill(racer.as_ref(), 0..KEYS)?;
    }
    let race = Race {
        turns: options.full_or_quick(21, 3),
        turn: Duration::from_millis(options.full_or_quick(100, 20)),
    };
    let traces = [0, 1].map(|seed| workload::zipf(KEYS, 1_000_000, seed));
    let row = |(threads, label): (usize, String)| {
        let standings = race.run(&racers, Operation::Get, &traces[..threads]);
        ensure!(
            backed.stats().hit_ratio() > 0.999,
            "the hits were not local"
        );
        let ratio = standings[1].per_second / standings[0].per_second;
        Ok(report::score(&label, ratio, Some(AtLeast(0.8))))
    };
    runs.into_iter().map(row).collect()
}

fn writes(options: &Options, links: [RedisLink; 2]) -> Result<[Row; 2]> {
    let cache = |link| Cache::builder(&Keyspace::new(), "n").second_level(link);
    let [writer, reader] = links.map(|link| cache(link).build());
    let (writer, reader): (Cache<u64>, _) = (writer?, reader?);

    let mut millis = Vec::new();
    for version in 1..=options.full_or_quick(10_000, 1000) {
        let hits = reader.stats().hits;
        while reader.stats().hits == hits {
            reader.get_or_load("key", || Ok::<_, Infallible>(Some(0)))?;
        }
        let start = Instant::now();
        writer.insert("key", &version)?;
        while reader.get("key")? != Some(version) {
            ensure!(start.elapsed().as_secs() < 10, "a write never showed");
            thread::yield_now();
        }
        millis.push(start.elapsed().as_secs_f64() * 1e3);
    }
    let mut row = |name, share, target| {
        let label = format!("{WRITE}: {name}");
        report::score(&label, quantile(&mut millis, share), target)
    };
    Ok([
        row("median", 0.5, None),
        row("99th percentile", 0.99, Some(AtMost(5.0))),
    ])
}

fn ring(options: &Options) -> Result<[Row; 2]> {
    let ring = |nodes| Ring::new((1..=nodes).map(|n| (format!("redis-{n}"), Keyspace::new())));
    let (four, five) = (ring(4)?, ring(5)?);
    let keys = options.full_or_quick(1_000_000, 100_000);
    let names = (0..keys).map(|key| format!("user:{key}"));
    let moved = names.filter(|key| four.node_of(key) != five.node_of(key));
    let percent = 100.0 * moved.count() as f64 / f64::from(keys);
    let row = |name, figure, target| report::score(&format!("{RING}: {name}"), figure, target);
    Ok([
        row("% of keys moved", percent, None),
        row("points off 20%", percent - 20.0, Some(Within(2.0))),
    ])
}
