//! Saving and loading many keys.

use std::time::Instant;

use anyhow::{Result, ensure};
use larder::persistence::Durability;
use larder::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::options::Options;
use crate::output;
use crate::report::Target::AtMost;
use crate::report::{self, Report};
use crate::statistics::median;
use crate::types::redis::Redis;
use crate::workload::key;

const MILLION: usize = 1_000_000;

/// The seconds that saving and loading took.
type Times = [f64; 2];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let labels = [
        "save and load 1M keys, against Redis",
        "save and load 10M keys, against 1M",
    ];
    let [against_redis, at_scale] = labels.map(|label| options.picks_row(label));
    if !(against_redis || at_scale) {
        return Ok(());
    }
    let turns = options.full_or_quick(3, 1);
    let mut table = output::table(["", "larder", "peer", "×", "target", "met"]);
    let mut add_rows = |what: &str, ours: Times, theirs: Times, target| {
        for (index, verb) in ["save", "load"].into_iter().enumerate() {
            let (label, ratio) = (format!("{verb} {what}"), ours[index] / theirs[index]);
            let [label, ratio, target, met] = report::score(&label, ratio, Some(AtMost(target)));
            let [ours, theirs] = [ours, theirs].map(|it| format!("{:.2}", it[index]));
            table.add_row([label, ours, theirs, ratio, target, met]);
        }
    };
    let million = in_larder(MILLION, turns)?;
    if against_redis && let Some(mut redis) = Redis::start()? {
        add_rows(
            "1M keys, against Redis",
            million,
            in_redis(&mut redis, turns)?,
            1.0,
        );
    }
    if at_scale && !options.quick {
        add_rows(
            "10M keys, against 1M",
            in_larder(10 * MILLION, 1)?,
            million,
            12.0,
        );
    }
    let caption = format!(
        "Seconds to save and to load 16-byte keys with 64 random hexadecimal digits each, the \
         median of {turns}, or one run of 10M."
    );
    report.table(caption, table);
    Ok(())
}

fn pairs(count: usize) -> impl Iterator<Item = ([u8; 16], String)> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut half = move || rng.random::<u128>();
    (0..count).map(move |id| (key(id), format!("{:032x}{:032x}", half(), half())))
}

fn medians(turns: usize, mut turn: impl FnMut() -> Result<Times>) -> Result<Times> {
    let times = (0..turns).map(|_| turn()).collect::<Result<Vec<_>>>()?;
    Ok([0, 1].map(|index| median(times.iter().map(|it| it[index]))))
}

fn in_larder(count: usize, turns: usize) -> Result<Times> {
    let folder = tempfile::tempdir()?;
    let durability = Durability::default().log(false).save([]);
    let open = || {
        Keyspace::builder()
            .durability(durability.clone())
            .open(&folder)
    };
    let mut db = Some(open()?);
    pairs(count).try_for_each(|(key, value)| db.iter().try_for_each(|db| db.set(key, &value)))?;
    medians(turns, || {
        let start = Instant::now();
        db.iter().try_for_each(Keyspace::save)?;
        let saving = start.elapsed();
        db = None;
        let start = Instant::now();
        let loaded = db.insert(open()?);
        let loading = start.elapsed();
        ensure!(loaded.dbsize()? == count, "keys are missing");
        Ok([saving, loading].map(|it| it.as_secs_f64()))
    })
}

fn in_redis(redis: &mut Redis, turns: usize) -> Result<Times> {
    for pairs in Vec::from_iter(pairs(MILLION)).chunks(10_000) {
        let sets = pairs
            .iter()
            .map(|(key, value)| vec![b"SET", &key[..], value.as_bytes()]);
        redis.pipeline(&Vec::from_iter(sets))?;
    }
    let mut time = |command: &str| {
        let (time, replies) = redis.pipeline(&[command.split(' ').map(str::as_bytes).collect()])?;
        ensure!(replies[0].is_ok(), "{command}: {}", replies[0]);
        Ok(time.as_secs_f64())
    };
    medians(turns, || {
        let saving = time("SAVE")?;
        time("FLUSHALL SYNC")?;
        Ok([saving, time("DEBUG RELOAD NOSAVE")?])
    })
}
