//! Trace files as people save them, the command line's refusals, and what each row counts.

use std::io::Write;
use std::path::Path;

use clap::Parser;
use flate2::Compression;
use flate2::write::GzEncoder;
use indicatif::ProgressBar;
use larder::prelude::*;

use crate::Arguments;
use crate::replay::{Entrant, Outcome};
use crate::trace::Trace;
use crate::workload;

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn refusal(file: &[u8]) -> String {
    format!("{:#}", Trace::parse(file).unwrap_err())
}

fn replay(policy: Eviction, trace: &Trace, capacity: usize) -> Outcome {
    Entrant::Larder(policy)
        .replay(trace, capacity, &ProgressBar::hidden())
        .unwrap()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let files: [&[u8]; 10] = [
        b"a\nbc\na\n",
        b"a\nbc\na",
        b"a\r\nbc\r\na\r\n",
        b"a\rbc\ra\r",
        b"a \nbc\t\na\n",
        b"\na\n\n \t\nbc\na\n\n",
        b"\xef\xbb\xbfa\nbc\na\n",
        b"\xff\xfea\0\n\0b\0c\0\n\0a\0",
        &gzip(b"\xef\xbb\xbfa\r\nbc\r\na"),
        &[gzip(b"a\nb"), gzip(b"c\na\n")].concat(),
    ];
    for file in files {
        let trace = Trace::parse(file).unwrap();
        assert_eq!(trace, Trace::from_iter(["a", "bc", "a"]), "{file:?}");
    }
}

#[test]
fn keys_need_not_be_text() {
    let keys: [&[u8]; 3] = [b"\x80\0", b"\x81\0", b"two words"];
    let trace = Trace::parse(&keys.join(&b'\n')).unwrap();
    assert_eq!(trace, Trace::from_iter(keys));
}

#[test]
fn a_file_without_keys_is_refused() {
    for file in [&b""[..], b"\r\n\n", b"\xef\xbb\xbf", &gzip(b"")] {
        assert!(refusal(file).contains("empty"), "{file:?}");
    }
}

#[test]
fn a_gzip_file_cut_anywhere_is_refused() {
    let file = gzip(b"first\nsecond\nthird\n");
    for length in 2..file.len() {
        assert!(refusal(&file[..length]).contains("cut short"), "{length}");
    }
}

#[test]
fn a_missing_file_is_named() {
    let error = Trace::read(Path::new("no-such-trace.txt")).unwrap_err();
    assert!(error.to_string().contains("no-such-trace.txt"));
}

#[test]
fn bad_options_are_explained() {
    for (option, explanation) in [
        ("--capacity=0", "at least one key"),
        ("--capacity=many", "a number of keys"),
        ("--policy=newest", "allkeys-lru"),
    ] {
        let error = Arguments::try_parse_from(["replay", option]).err().unwrap();
        assert!(error.to_string().contains(explanation), "{error}");
    }
}

#[test]
fn batches_cover_the_trace_once() {
    let trace = workload::zipf(100, 10, 0);
    for size in 1..=11 {
        let keys = trace.batches(size).flat_map(|batch| batch.keys());
        assert_eq!(keys.collect::<Trace>(), trace);
    }
}

#[test]
fn a_key_refused_by_noeviction_stays_a_miss() {
    let trace = Trace::from_iter(["a", "b", "b", "a", "b"]);
    let outcome = replay(Eviction::NoEviction, &trace, 1);
    assert_eq!((outcome.hits, outcome.misses, outcome.keys), (1, 4, 1));
}

#[test]
fn every_other_policy_makes_room_for_a_new_key() {
    let trace = Trace::from_iter(["a", "b", "b", "b"]);
    for &policy in Eviction::ALL.iter().filter(|&p| *p != Eviction::NoEviction) {
        let outcome = replay(policy, &trace, 1);
        assert_eq!((outcome.hits, outcome.keys), (2, 1), "{policy}");
    }
}
