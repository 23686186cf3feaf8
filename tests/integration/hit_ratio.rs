//! Hit ratios on real traces, against reference implementations of the policies.
//!
//! `$LARDER_TRACES` names a folder of `NAME.txt.gz` files with one key per line, and a
//! `reference.tsv` with the hit percent of each reference policy by trace and capacity.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::{env, io};

use flate2::read::GzDecoder;
use larder::prelude::*;

use crate::fixtures::seeded;

fn hit_percent(trace: &str, capacity: usize, policy: Eviction) -> f64 {
    let db = seeded(policy).max_keys(capacity).build().unwrap();
    for key in trace.lines() {
        if db.get(key).unwrap().is_none() {
            db.set(key, "").unwrap();
        }
    }
    100.0 * db.stats().hit_ratio()
}

/// The mean hit percent of `policy`, and that of a column of the reference.
fn means(policy: Eviction, column: &str) -> (f64, f64) {
    let folder =
        PathBuf::from(env::var_os("LARDER_TRACES").expect("$LARDER_TRACES names the traces"));
    let reference = fs::read_to_string(folder.join("reference.tsv")).unwrap();
    let mut lines = reference.lines().map(|line| line.split('\t'));
    let header = lines.next().unwrap();
    let rows: Vec<HashMap<_, _>> = lines
        .map(|cells| header.clone().zip(cells).collect())
        .collect();
    let (mut ours, mut theirs) = (0.0, 0.0);
    for row in &rows {
        let file = File::open(folder.join(format!("{}.txt.gz", row["trace"]))).unwrap();
        let trace = io::read_to_string(GzDecoder::new(file)).unwrap();
        ours += hit_percent(&trace, row["capacity"].parse().unwrap(), policy);
        theirs += row[column].parse::<f64>().unwrap();
    }
    let means = (ours / rows.len() as f64, theirs / rows.len() as f64);
    println!("{policy} and {column}: {means:.2?}");
    means
}

#[test]
#[ignore = "needs the traces in $LARDER_TRACES"]
fn lru_is_within_half_a_point_of_exact_lru() {
    let (ours, exact) = means(Eviction::AllKeysLru, "lru");
    assert!(ours >= exact - 0.5);
}

#[test]
#[ignore = "needs the traces in $LARDER_TRACES"]
fn lfu_is_within_a_point_of_redis() {
    let (ours, redis) = means(Eviction::AllKeysLfu, "redis_lfu");
    assert!(ours >= redis - 1.0);
}

#[test]
#[ignore = "needs the traces in $LARDER_TRACES"]
fn a_cache_has_the_policy_with_the_most_hits() {
    let chosen = Keyspace::cache(1 << 20).eviction().unwrap();
    let (best, _) = means(chosen, "belady");
    for &rival in Eviction::ALL {
        if rival != chosen && rival.name().starts_with("allkeys") {
            assert!(means(rival, "belady").0 <= best, "{rival}");
        }
    }
}
