//! The three ways to run an operation, and a race between them.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use larder::prelude::*;

use super::redis::Redis;
use super::rows::Row;
use super::script::{Input, Inputs, Script, Template};
use crate::statistics::median;

/// Each side has data of its own.
pub enum Side<'a> {
    Typed(Keyspace),
    Execute(Keyspace),
    Redis(&'a mut Redis),
}

/// A keyspace that accounts against a memory limit and tracks recency, but has room for every row.
///
/// Like Redis it has no fixed seed, with which every command would have to read the clock.
pub fn keyspace() -> Result<Keyspace> {
    let builder = Keyspace::builder().max_memory(1 << 30);
    Ok(builder.eviction(Eviction::Adaptive).build()?)
}

impl Side<'_> {
    /// Replaces the data by `size` elements, each added by `template`.
    pub fn fill(&mut self, template: Template, size: usize) -> Result<()> {
        self.run(&[vec![b"FLUSHALL"]])?;
        let mut inputs = Inputs::new(size);
        let mut batches = inputs.all();
        batches.try_for_each(|batch| self.run(&Script::new(template, &batch).commands()))
    }

    fn run(&mut self, commands: &[Vec<&[u8]>]) -> Result<()> {
        let replies = match self {
            Self::Typed(db) | Self::Execute(db) => db.connect().execute_batch(commands),
            Self::Redis(redis) => redis.pipeline(commands)?.1,
        };
        replies.iter().try_for_each(check)
    }

    fn time(&mut self, row: &Row, batch: &[Input]) -> Result<Duration> {
        self.run(&Script::new(row.before_batch, &batch[..1]).commands())?;
        let elapsed = match self {
            Self::Typed(db) => time_typed(db, row, batch)?,
            Self::Execute(db) => {
                let script = Script::new(row.commands, batch);
                time_execute(&mut db.connect(), &script.commands())?
            }
            Self::Redis(redis) => {
                let script = Script::new(row.commands, batch);
                let (elapsed, replies) = redis.pipeline(&script.commands())?;
                replies.iter().try_for_each(check)?;
                elapsed
            }
        };
        self.run(&Script::new(row.undo, batch).commands())?;
        Ok(elapsed)
    }
}

// The two timed loops stay out of line, so that a profiler can name them.
#[inline(never)]
fn time_typed(db: &Keyspace, row: &Row, batch: &[Input]) -> Result<Duration> {
    let start = Instant::now();
    for input in batch {
        (row.typed)(db, black_box(b"key"), input)?;
    }
    Ok(start.elapsed())
}

#[inline(never)]
fn time_execute(connection: &mut Connection, commands: &[Vec<&[u8]>]) -> Result<Duration> {
    let start = Instant::now();
    for command in commands {
        check(black_box(&connection.execute(command)))?;
    }
    Ok(start.elapsed())
}

/// No row asks for what is not there, so a miss is as wrong as an error.
#[inline]
pub fn check(reply: &Reply) -> Result<()> {
    if let Reply::Error(_) | Reply::Null = reply {
        bail!("a command answered {reply}");
    }
    Ok(())
}

/// Sides take turns, so that a slow spell of the machine falls on all of them.
pub struct Race {
    pub turns: usize,
    /// How many batches make a turn, after one that is not counted.
    pub batches: usize,
}

impl Race {
    /// The median nanoseconds an operation of each side, on data of the size given with it.
    ///
    /// Sides of equal size get the same inputs.
    pub fn run(&self, row: &Row, sides: &mut [(Side, usize)]) -> Result<Vec<f64>> {
        let mut lanes = Vec::new();
        for (side, size) in sides {
            side.fill(row.data, *size)?;
            side.run(&Script::new(row.setup, &Inputs::new(1).sample(1)).commands())?;
            let inputs = Inputs::new(*size).with_others(row.others);
            lanes.push((side, inputs, Vec::new()));
        }
        for _ in 0..self.turns {
            for (side, inputs, nanos) in &mut lanes {
                // The other sides' turns have pushed this one out of the processor's caches.
                side.time(row, &inputs.sample(row.batch))?;
                let times = (0..self.batches).map(|_| side.time(row, &inputs.sample(row.batch)));
                let total = times.sum::<Result<Duration>>()?;
                nanos.push(total.as_nanos() as f64 / (self.batches * row.batch) as f64);
            }
        }
        Ok(lanes.into_iter().map(|(.., nanos)| median(nanos)).collect())
    }
}
