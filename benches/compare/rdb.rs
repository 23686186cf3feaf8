//! Importing an RDB file: the time beside Redis's, and the peak of memory beside what is left.
//!
//! Redis saves the file, if there is one to ask. Each side loads it in a fresh process.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use larder::prelude::*;

use crate::memory::{ask_child_process, peak_resident_bytes, resident_bytes, resident_growth};
use crate::options::Options;
use crate::report::Target::AtMost;
use crate::report::{self, Report};
use crate::statistics::median;
use crate::types::redis::{ABSENT, Redis};
use crate::workload::{self, VALUE};

type Write = fn(&Keyspace, usize) -> larder::Result<()>;

const DATA: &[(&str, Write)] = &[
    ("strings", |db, id| db.set(workload::key(id), VALUE)),
    ("mixed", write_mixed),
];

/// Half are strings with a deadline, and the rest collections of five elements.
fn write_mixed(db: &Keyspace, id: usize) -> larder::Result<()> {
    let key = workload::key(id);
    let word = |index: usize| format!("{:x}", (id * 5 + index).wrapping_mul(0x9e37_79b9));
    let five = 0..5;
    match id % 8 {
        0 => db
            .hset(key, five.map(|it| (format!("field{it}"), word(it))))
            .map(drop),
        1 => db.rpush(key, five.map(word)).map(drop),
        2 => db.sadd(key, five.map(word)).map(drop),
        3 => db
            .zadd(key, five.map(|it| ((id + it) as f64, word(it))))
            .map(drop),
        _ => db.set_ex(
            key,
            String::from_iter(five.map(word)),
            Duration::from_secs(3600),
        ),
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let (keys, runs) = (key_count(options), options.full_or_quick(3, 1));
    let (mut report, mut table) = (Report::default(), report::scorecard());
    let (folder, mut has_redis) = (tempfile::tempdir()?, true);
    for (name, _) in DATA.iter().filter(|(name, _)| options.picks_row(name)) {
        let path = folder.path().join(name);
        let probe = |verb: &str| -> Result<Vec<f64>> {
            let figures =
                ask_child_process(&format!("rdb {verb} {}", path.display()), options, None)?;
            figures
                .split_whitespace()
                .map(|it| Ok(it.parse()?))
                .collect()
        };
        let written = probe("export")?[0];
        if let Some((mut redis, _)) = load_in_redis(&path, keys)? {
            redis.pipeline(&[vec![b"SAVE"]])?;
            fs::copy(redis.rdb_file(), &path)?;
        }
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            ours.push(probe("import")?);
            theirs.extend(load_in_redis(&path, keys)?.map(|(_, seconds)| seconds));
        }
        let [seconds, peak, after] = [0, 1, 2].map(|at| median(ours.iter().map(|it| it[at])));
        let mut add = |label: &str, figure, target| {
            table.add_row(report::score(&format!("{name}: {label}"), figure, target));
        };
        add("seconds", seconds, None);
        has_redis = !theirs.is_empty();
        if has_redis {
            add(
                "time, × Redis's",
                seconds / median(theirs),
                Some(AtMost(1.0)),
            );
        }
        add(
            "peak memory, × final",
            peak / after.min(written),
            Some(AtMost(1.25)),
        );
    }
    let caption = format!(
        "A file of {keys} keys, the median of {runs}. Memory is resident. The final figure is that \
         after the import,\nor after writing the same keys one by one if that is less."
    );
    report.table(caption, table);
    if !has_redis {
        report.paragraph(ABSENT);
    }
    Ok(report)
}

fn key_count(options: &Options) -> usize {
    options.full_or_quick(1_000_000, 100_000)
}

/// A new Redis that has loaded the file, and the seconds that this took.
fn load_in_redis(path: &Path, keys: usize) -> Result<Option<(Redis, f64)>> {
    let Some(mut redis) = Redis::start()? else {
        return Ok(None);
    };
    fs::copy(path, redis.rdb_file())?;
    let (time, replies) =
        redis.pipeline(&[vec![b"DEBUG", b"RELOAD", b"NOSAVE"], vec![b"DBSIZE"]])?;
    ensure!(replies[1] == Reply::from(keys), "Redis answers {replies:?}");
    Ok(Some((redis, time.as_secs_f64())))
}

/// The child's side. An export gives the bytes that its keys took, and an import its seconds, its
/// peak bytes and its final bytes.
pub fn run_probe(request: &str, options: &Options) -> Result<String> {
    let (verb, path) = request.split_once(' ').context("no file is named")?;
    let (db, keys) = (Keyspace::new(), key_count(options));
    if verb == "export" {
        let data = DATA.iter().find(|(name, _)| path.ends_with(name));
        let (_, write) = data.context("no such data")?;
        let bytes = resident_growth(|| Ok((0..keys).try_for_each(|id| write(&db, id))?))?;
        db.export_rdb(File::create(path)?)?;
        return Ok(bytes.to_string());
    }
    let (before, start) = (resident_bytes()?, Instant::now());
    ensure!(db.import_rdb(File::open(path)?)?.keys == keys);
    let (seconds, after) = (start.elapsed().as_secs_f64(), resident_bytes()?);
    Ok(format!(
        "{seconds} {} {}",
        peak_resident_bytes()? - before,
        after - before
    ))
}
