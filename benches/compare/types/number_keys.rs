//! Numbers as keys and values, which larder keeps as decimal text and quick_cache as they are.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use larder::prelude::*;

use super::side;
use crate::statistics::median;
use crate::workload;

pub const LABEL: &str = "get_as::<u64> with u64 keys";
pub const KEYS: usize = 10_000;
const READS: usize = 200_000;

/// The median nanoseconds of a read from larder, and from quick_cache.
pub fn race(turns: usize) -> Result<[f64; 2]> {
    let (db, peer) = (side::keyspace()?, quick_cache::sync::Cache::new(2 * KEYS));
    for key in 0..KEYS as u64 {
        db.set(key, key)?;
        peer.insert(key, key);
    }
    let ranks = workload::zipf_ranks(workload::SKEW, KEYS, 0).take(READS);
    let keys = Vec::from_iter(ranks.map(|rank| rank as u64));
    let mut nanos = [const { Vec::new() }; 2];
    for _ in 0..turns {
        nanos[0].push(time(&keys, |key| db.get_as(key).ok()?)?);
        nanos[1].push(time(&keys, |key| peer.get(&key))?);
    }
    Ok(nanos.map(median))
}

#[inline(never)]
fn time(keys: &[u64], get: impl Fn(u64) -> Option<u64>) -> Result<f64> {
    let start = Instant::now();
    for &key in keys {
        ensure!(get(black_box(key)) == Some(key), "key {key} is missing");
    }
    Ok(start.elapsed().as_nanos() as f64 / keys.len() as f64)
}
