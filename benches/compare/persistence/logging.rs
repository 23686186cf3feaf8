//! Logged sets.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use larder::persistence::{Durability, Fsync};
use larder::prelude::*;
use larder::resp;

use crate::options::Options;
use crate::output;
use crate::report::Target::AtLeast;
use crate::report::{self, Report};
use crate::statistics::median;
use crate::types::redis::{ABSENT, Redis};
use crate::workload::{VALUE, key};

const KEYS: usize = 64 << 10;

/// The mode, the sets in a batch, and the target.
const ROWS: [(Fsync, usize, f64); 4] = [
    (Fsync::EverySec, 1, 5.0),
    (Fsync::Always, 1, 1.0),
    (Fsync::EverySec, 64, 1.0),
    (Fsync::Always, 64, 1.0),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (turns, turn) = options.full_or_quick((7, 200), (3, 100));
    let turn = Duration::from_millis(turn);
    let mut table = output::table(["", "larder", "peer", "×", "target", "met"]);
    let mut add_row = |label: String, rates: Vec<[f64; 2]>, target| {
        let [ours, theirs] = [0, 1].map(|side| median(rates.iter().map(|it| it[side])));
        let [label, ratio, target, met] =
            report::score(&label, ours / theirs, Some(AtLeast(target)));
        let [ours, theirs] = [ours, theirs].map(|rate| format!("{:.1}", rate / 1e3));
        table.add_row([label, ours, theirs, ratio, target, met]);
    };
    for (fsync, batch, target) in ROWS {
        let label = format!("log at {fsync}, {batch} at a time, against Redis");
        if !options.picks_row(&label) {
            continue;
        }
        let Some(mut redis) = logging_redis(fsync)? else {
            report.paragraph(ABSENT);
            break;
        };
        let (db, _folder) = logging_keyspace(fsync)?;
        let requests = requests(batch);
        let rates = (0..turns).map(|_| {
            let ours = rate(turn, batch, |first| set(&db, first, batch))?;
            let replies = b"+OK\r\n".repeat(batch);
            let theirs = rate(turn, batch, |first| {
                redis.exchange(&requests[first / batch], &replies)
            })?;
            Ok([ours, theirs])
        });
        add_row(label, rates.collect::<Result<_>>()?, target);
    }
    let label = "log at always, 16 threads, against one";
    if options.picks_row(label) {
        let (db, _folder) = logging_keyspace(Fsync::Always)?;
        let rates = (0..turns).map(|_| Ok([on_threads(&db, 16, turn)?, on_threads(&db, 1, turn)?]));
        add_row(label.into(), rates.collect::<Result<_>>()?, 4.0);
    }
    let caption = format!(
        "Thousands of logged sets a second, the median of {turns} turns of {turn:?}. Redis has one \
         client on a Unix socket."
    );
    report.table(caption, table);
    Ok(())
}

/// Neither side rewrites its log, which would take a core from the other's turn.
fn logging_keyspace(fsync: Fsync) -> Result<(Keyspace, tempfile::TempDir)> {
    let folder = tempfile::tempdir()?;
    let durability = Durability::default().fsync(fsync).rewrite(0, 0);
    Ok((
        Keyspace::builder().durability(durability).open(&folder)?,
        folder,
    ))
}

fn logging_redis(fsync: Fsync) -> Result<Option<Redis>> {
    let Some(mut redis) = Redis::start()? else {
        return Ok(None);
    };
    let settings =
        format!("CONFIG SET auto-aof-rewrite-percentage 0 appendonly yes appendfsync {fsync}");
    let (_, replies) = redis.pipeline(&[settings.split(' ').map(str::as_bytes).collect()])?;
    ensure!(replies[0].is_ok(), "{}", replies[0]);
    while redis.info("aof_rewrite_in_progress")? != "0" {
        thread::sleep(Duration::from_millis(10));
    }
    Ok(Some(redis))
}

fn requests(batch: usize) -> Vec<Vec<u8>> {
    let request = |first| {
        let mut bytes = Vec::new();
        for id in first..first + batch {
            resp::encode_request(&[b"SET", &key(id)[..], VALUE], &mut bytes);
        }
        bytes
    };
    (0..KEYS).step_by(batch).map(request).collect()
}

fn set(db: &Keyspace, first: usize, batch: usize) -> Result<()> {
    Ok(match batch {
        1 => db.set(key(first), VALUE),
        _ => db.batch(|db| (first..first + batch).try_for_each(|id| db.set(key(id), VALUE))),
    }?)
}

fn rate(
    turn: Duration,
    batch: usize,
    mut set_from: impl FnMut(usize) -> Result<()>,
) -> Result<f64> {
    let (start, mut sets) = (Instant::now(), 0);
    while start.elapsed() < turn {
        set_from(sets % KEYS)?;
        sets += batch;
    }
    Ok(sets as f64 / start.elapsed().as_secs_f64())
}

fn on_threads(db: &Keyspace, threads: usize, turn: Duration) -> Result<f64> {
    thread::scope(|scope| {
        let write = |number| move || rate(turn, 1, |id| set(db, number * KEYS + id, 1));
        let writers: Vec<_> = (0..threads).map(|it| scope.spawn(write(it))).collect();
        writers.into_iter().map(|it| it.join().unwrap()).sum()
    })
}
