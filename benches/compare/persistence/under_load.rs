//! A snapshot while one thread writes as fast as it can.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{iter, thread};

use alloc_metrics::thread_metrics;
use anyhow::Result;
use larder::persistence::{Durability, FileStore, Fsync, SnapshotStore};
use larder::prelude::*;

use crate::options::Options;
use crate::report::Target::AtMost;
use crate::report::{self, Report};
use crate::statistics::median;
use crate::trace::Batch;
use crate::workload::{self, VALUE};

const SIZE: usize = 1_000_000;

type WriteOne = fn(&Keyspace, &[u8], usize) -> larder::Result<()>;

const SET: WriteOne = |db, key, _| db.set(key, VALUE);
const ZADD: WriteOne = |db, member, turn| db.zadd("board", [(turn as f64, member)]).map(drop);

/// The label, the write, and whether it is logged.
const ROWS: [(&str, WriteOne, bool); 3] = [
    ("snapshot of 1M keys", SET, false),
    ("snapshot of 1M keys, log at everysec", SET, true),
    ("snapshot of a sorted set of 1M", ZADD, false),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let turns = options.full_or_quick(5, 1);
    let mut table = report::scorecard();
    for (label, write, is_logged) in ROWS.into_iter().filter(|row| options.picks_row(row.0)) {
        let (folder, gauge) = (tempfile::tempdir()?, Arc::new(Gauge::default()));
        let files = FileStore::open(&folder)?;
        let durability = Durability::default().fsync(Fsync::EverySec).log(is_logged);
        let builder = Keyspace::builder().durability(durability.save([]).rewrite(0, 0));
        let snapshots = Gauged(files.clone(), gauge.clone());
        let db = builder.log_store(files).snapshot_store(snapshots).build()?;
        db.batch(|db| (0..SIZE).try_for_each(|id| write(db, &workload::key(id), id)))?;
        let (keys, used) = (workload::zipf(SIZE, 2 * SIZE, 1), db.stats().used_memory);

        let turn = |_| {
            let (saved, mut slowest) = (AtomicBool::new(false), Duration::ZERO);
            let before = thread_metrics().allocated_bytes;
            gauge.peak.store(0, Relaxed);
            gauge.writers.store(0, Relaxed);
            thread::scope(|scope| {
                let saver = scope.spawn(|| (db.save(), saved.store(true, Relaxed)).0);
                let writes = iter::repeat(keys.all()).flat_map(Batch::keys).enumerate();
                for (turn, key) in writes.take_while(|_| !saved.load(Relaxed)) {
                    let start = Instant::now();
                    write(&db, key, turn)?;
                    slowest = slowest.max(start.elapsed());
                    (gauge.writers).store(thread_metrics().allocated_bytes - before, Relaxed);
                }
                saver.join().unwrap()
            })?;
            let extra = gauge.peak.load(Relaxed) as f64 / used as f64;
            Ok([slowest.as_secs_f64() * 1e3, extra * 100.0])
        };
        let figures = (0..turns).map(turn).collect::<Result<Vec<_>>>()?;
        let columns = [("slowest write, ms", 10.0), ("extra memory, %", 25.0)];
        for (column, (what, target)) in columns.into_iter().enumerate() {
            let figure = median(figures.iter().map(|it| it[column]));
            let label = format!("{label}: {what}");
            table.add_row(report::score(&label, figure, Some(AtMost(target))));
        }
    }
    let caption = format!(
        "Snapshots while one thread writes without pause, Zipf 0.99; the median of {turns}. Memory \
         is the allocator's peak, against the keyspace's."
    );
    report.table(caption, table);
    Ok(())
}

/// Adds up what the writing and the saving thread have allocated, which each counts for itself.
#[derive(Default)]
struct Gauge {
    writers: AtomicIsize,
    peak: AtomicIsize,
}

/// Reads the gauge at each block of a snapshot. The saving thread is new, so it counts from 0.
struct Gauged<T>(T, Arc<Gauge>);

impl SnapshotStore for Gauged<FileStore> {
    fn load(&self) -> io::Result<Option<Box<dyn Read + '_>>> {
        self.0.load()
    }

    fn save(&self, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        (self.0).save(&mut |file| write(&mut Gauged(file, self.1.clone())))
    }
}

impl<W: Write> Write for Gauged<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let total = self.1.writers.load(Relaxed) + thread_metrics().allocated_bytes;
        self.1.peak.fetch_max(total, Relaxed);
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
