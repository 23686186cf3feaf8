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

/// The hit percents of one trace and capacity: the columns of the reference, and [`OURS`].
struct Case {
    trace: String,
    percents: HashMap<String, f64>,
}

const OURS: &str = "ours";

fn replay(policy: Eviction) -> Vec<Case> {
    let folder =
        PathBuf::from(env::var_os("LARDER_TRACES").expect("$LARDER_TRACES names the traces"));
    let reference = fs::read_to_string(folder.join("reference.tsv")).unwrap();
    let mut lines = reference.lines().map(|line| line.split('\t'));
    let header = lines.next().unwrap();
    let case = |row: HashMap<&str, &str>| {
        let file = File::open(folder.join(format!("{}.txt.gz", row["trace"]))).unwrap();
        let trace = io::read_to_string(GzDecoder::new(file)).unwrap();
        let ours = hit_percent(&trace, row["capacity"].parse().unwrap(), policy);
        let theirs = row
            .iter()
            .filter_map(|(&name, cell)| Some((name.into(), cell.parse().ok()?)));
        Case {
            trace: row["trace"].into(),
            percents: theirs.chain([(OURS.into(), ours)]).collect(),
        }
    };
    lines
        .map(|cells| case(header.clone().zip(cells).collect()))
        .collect()
}

/// The points by which our mean is above that of a column of the reference.
fn lead(cases: &[Case], column: &str) -> f64 {
    let leads = cases
        .iter()
        .map(|case| case.percents[OURS] - case.percents[column]);
    let lead = leads.sum::<f64>() / cases.len() as f64;
    println!("{lead:+.2} on {column}, from {} on", cases[0].trace);
    lead
}

#[test]
#[ignore = "needs the traces in $LARDER_TRACES"]
fn lru_is_within_half_a_point_of_exact_lru() {
    assert!(lead(&replay(Eviction::AllKeysLru), "lru") >= -0.5);
}

#[test]
#[ignore = "needs the traces in $LARDER_TRACES"]
fn lfu_is_within_a_point_of_redis() {
    assert!(lead(&replay(Eviction::AllKeysLfu), "redis_lfu") >= -1.0);
}

#[test]
#[ignore = "needs the traces in $LARDER_TRACES"]
fn a_cache_is_well_ahead_of_its_peers_and_on_no_trace_behind_lru() {
    let cases = replay(Keyspace::cache(1 << 20).eviction().unwrap());
    for peer in ["quick_cache", "moka", "redis_lfu"] {
        assert!(lead(&cases, peer) >= 2.5);
    }
    for trace in cases.chunk_by(|a, b| a.trace == b.trace) {
        assert!(lead(trace, "lru") >= -0.5);
    }
}
