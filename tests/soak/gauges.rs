//! What the process uses, and whether that grows.

use std::alloc::System;
use std::fs;
use std::path::{Path, PathBuf};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub struct Gauges([PathBuf; 2]);

#[derive(Clone, Copy)]
pub struct Reading {
    heap: usize,
    resident: usize,
    disk: usize,
    pub threads: usize,
    pub files: usize,
}

struct Gauge {
    name: &'static str,
    read: fn(&Reading) -> usize,
    /// By how much its median may rise from the run's middle third to its last.
    tolerance_percent: usize,
}

#[rustfmt::skip]
const GAUGES: [Gauge; 5] = [
    Gauge { name: "heap KiB", read: |it| it.heap >> 10, tolerance_percent: 5 },
    Gauge { name: "resident KiB", read: |it| it.resident >> 10, tolerance_percent: 10 },
    Gauge { name: "disk KiB", read: |it| it.disk >> 10, tolerance_percent: 10 },
    Gauge { name: "threads", read: |it| it.threads, tolerance_percent: 10 },
    Gauge { name: "open files", read: |it| it.files, tolerance_percent: 10 },
];

impl Gauges {
    pub fn new(directories: [&Path; 2]) -> Self {
        Self(directories.map(Path::to_owned))
    }

    pub fn read(&self) -> Reading {
        let heap = ALLOCATOR.stats();
        let files = self.0.iter().flat_map(entries);
        // A rewrite may delete a file that has just been listed.
        let sizes = files.flat_map(|file| file.metadata()).map(|it| it.len());
        Reading {
            heap: heap.bytes_allocated - heap.bytes_deallocated + larder::heap_usage().allocated,
            resident: memory_stats::memory_stats().unwrap().physical_mem,
            disk: sizes.sum::<u64>() as usize,
            threads: entries("/proc/self/task").count(),
            files: entries("/proc/self/fd").count(),
        }
    }
}

fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).unwrap().flatten()
}

impl Gauge {
    /// The median and the peak of each of so many parts of the run.
    fn summarise(&self, readings: &[Reading], parts: usize) -> Vec<(usize, usize)> {
        let parts = readings.chunks(readings.len().div_ceil(parts));
        let summarise = |part: &[Reading]| {
            let mut values = Vec::from_iter(part.iter().map(self.read));
            values.sort_unstable();
            (values[values.len() / 2], values[values.len() - 1])
        };
        parts.map(summarise).collect()
    }
}

pub fn print(readings: &[Reading]) {
    println!("(median, peak) in each sixth of the run");
    for gauge in GAUGES {
        println!("{:>12}: {:?}", gauge.name, gauge.summarise(readings, 6));
    }
}

pub fn assert_flat(readings: &[Reading]) {
    for gauge in GAUGES {
        let [_, (middle, _), (last, _)] = gauge.summarise(readings, 3)[..] else {
            panic!("too few readings");
        };
        let most = middle + middle * gauge.tolerance_percent / 100;
        assert!(last <= most, "{} rose from {middle} to {last}", gauge.name);
    }
}
