//! Times the contenders against each other.
//!
//! They take short turns in rotation, so a change in the machine's speed falls on all of them.
//! Each walks the same accesses, drawn beforehand.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use super::racer::{Operation, Racer};
use crate::statistics::median;
use crate::trace::{Batch, Trace};

pub const ACCESSES_PER_CLOCK_READ: usize = 1024;

pub struct Race {
    /// How many turns count for each racer; one more comes first, to warm up.
    pub turns: usize,
    pub turn: Duration,
}

/// One racer's medians.
pub struct Standing {
    pub name: &'static str,
    pub per_second: f64,
    pub hit_percent: f64,
    /// The keys held at the end.
    pub keys: usize,
}

/// The work of one or more threads, and when it was done.
#[derive(Clone)]
struct Stint {
    start: Instant,
    end: Instant,
    accesses: usize,
    hits: usize,
}

impl Race {
    /// Runs one thread for each of the `traces`.
    pub fn run(
        &self,
        racers: &[Box<dyn Racer>],
        operation: Operation,
        traces: &[Trace],
    ) -> Vec<Standing> {
        // A racer resumes where its last turn ended: starting over would shrink the working set.
        let start: Vec<_> = traces
            .iter()
            .map(|trace| trace.batches(ACCESSES_PER_CLOCK_READ).cycle())
            .collect();
        let mut cursors = vec![start; racers.len()];
        let mut stints = vec![Vec::new(); racers.len()];

        for round in 0..=self.turns {
            for index in (0..racers.len()).map(|place| (place + round) % racers.len()) {
                stints[index].push(self.take_turn(&*racers[index], operation, &mut cursors[index]));
            }
        }
        let standings = racers.iter().zip(&stints).map(|(racer, stints)| Standing {
            name: racer.name(),
            per_second: median(stints[1..].iter().map(Stint::per_second)),
            hit_percent: median(stints[1..].iter().map(Stint::hit_percent)),
            keys: racer.settled_len(),
        });
        standings.collect()
    }

    fn take_turn<'a>(
        &self,
        racer: &dyn Racer,
        operation: Operation,
        cursors: &mut [impl Iterator<Item = Batch<'a>> + Send],
    ) -> Stint {
        let barrier = Barrier::new(cursors.len());
        let work = |cursor| {
            barrier.wait();
            self.work(racer, operation, cursor)
        };
        thread::scope(|scope| {
            let threads: Vec<_> = cursors
                .iter_mut()
                .map(|cursor| scope.spawn(move || work(cursor)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a racer panicked"))
                .reduce(Stint::merge)
                .expect("a race has a thread")
        })
    }

    fn work<'a>(
        &self,
        racer: &dyn Racer,
        operation: Operation,
        cursor: impl Iterator<Item = Batch<'a>>,
    ) -> Stint {
        let (mut accesses, mut hits) = (0, 0);
        let start = Instant::now();
        for batch in cursor {
            hits += racer.perform(operation, batch);
            accesses += batch.len();
            if start.elapsed() >= self.turn {
                break;
            }
        }
        Stint {
            start,
            end: Instant::now(),
            accesses,
            hits,
        }
    }
}

impl Stint {
    fn merge(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
            accesses: self.accesses + other.accesses,
            hits: self.hits + other.hits,
        }
    }

    fn per_second(&self) -> f64 {
        self.accesses as f64 / (self.end - self.start).as_secs_f64()
    }

    fn hit_percent(&self) -> f64 {
        100.0 * self.hits as f64 / self.accesses as f64
    }
}
