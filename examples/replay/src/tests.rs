//! Trace files as people save and publish them, the command line, and what each row counts.

use std::io::Write;
use std::path::Path;
use std::{env, fs, process};

use anyhow::Result;
use clap::Parser;
use flate2::Compression;
use flate2::write::GzEncoder;
use larder::prelude::*;

use crate::delimited::Layout;
use crate::replay::{Capacity, Entrant, Outcome, Requests};
use crate::trace::Trace;
use crate::{Arguments, input, workload};

/// The lines `a`, `bc` and `a`, as `xz` and `zstd` write them.
const XZ: &[u8] = b"\
    \xfd\x37\x7a\x58\x5a\x00\x00\x01\x69\x22\xde\x36\x02\x00\x21\x01\x16\x00\x00\x00\x74\x2f\xe5\
    \xa3\x01\x00\x06\x61\x0a\x62\x63\x0a\x61\x0a\x00\x00\xa7\xf1\xf3\x4a\x00\x01\x1b\x07\x12\xeb\
    \xd4\x17\x90\x42\x99\x0d\x01\x00\x00\x00\x00\x01\x59\x5a";
const ZSTD: &[u8] = b"\
    \x28\xb5\x2f\xfd\x04\x58\x39\x00\x00\x61\x0a\x62\x63\x0a\x61\x0a\x53\x69\xcb\x85";

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn arguments(flags: &str) -> Result<Arguments> {
    let words = ["replay", "trace"]
        .into_iter()
        .chain(flags.split_whitespace());
    Ok(Arguments::try_parse_from(words)?)
}

fn parse(file: impl AsRef<[u8]>, flags: &str) -> Result<Requests> {
    arguments(flags)?
        .layout
        .parse(&input::text(file.as_ref().to_vec())?)
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let message = format!("{:#}", result.err().expect("it should be refused"));
    assert!(message.contains(cause), "{message}");
}

fn replay(entrant: Entrant, requests: &Requests, capacity: Capacity) -> Outcome {
    entrant.replay(requests, capacity, drop).unwrap()
}

#[test]
fn a_list_of_keys_reads_the_same_however_it_was_saved() -> Result<()> {
    let files: [&[u8]; 14] = [
        b"a\nbc\na\n",
        b"a\nbc\na",
        b"a\r\nbc\r\na\r\n",
        b"a\rbc\ra\r",
        b"a \nbc\t\na\n",
        b"\"a\"\n\"bc\"\na\n",
        b"\na\n\n \t\nbc\na\n\n",
        b"\xef\xbb\xbfa\nbc\na\n",
        b"\xff\xfea\0\n\0b\0c\0\n\0a\0",
        &gzip(b"\xef\xbb\xbfa\r\nbc\r\na"),
        &[gzip(b"a\nb"), gzip(b"c\na\n")].concat(),
        XZ,
        ZSTD,
        &[b"\x50\x2a\x4d\x18\x01\0\0\0?", ZSTD].concat(),
    ];
    for file in files {
        assert_eq!(
            parse(file, "")?.keys,
            Trace::from_iter(["a", "bc", "a"]),
            "{file:?}"
        );
    }
    for stream in [XZ, ZSTD] {
        assert_eq!(parse(stream.repeat(2), "")?.keys.len(), 6);
    }
    Ok(())
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() -> Result<()> {
    let clean = Requests {
        keys: Trace::from_iter(["a", "b", "a"]),
        sizes: Some(vec![10, 20, 10]),
    };
    let with_header = [
        "time,size,key\n1,10,a\n2,20,b\n3,10,a\n",
        "\u{feff}Time,SIZE,Key\r\n1,10,a\r\n2,20,b\r\n3,10,a\r\n",
        "time;size;key\n1,5;10;a\n2,5;20;b\n3,5;10;a\n",
        "time\tsize\tkey\n1 am\t10\ta\n2 am\t20\tb\n3 am\t10\ta\n",
        "\"time\",\"size\",\"key\"\n\"1,0\",\"10\",\"a\"\n2,20,\"b\"\n3,10,a",
        "\n,,\ntime, size, key\n\n1, 10, a\n,,\n2, 20, b\n3, 10, a\n,,\n",
        "time|size|key\n1|10|a\n2|20|b\n3|10|a\n",
    ];
    for file in with_header {
        for flags in [
            "--key key --size size",
            "--key 3 --size 2",
            "--key 3 --size size",
        ] {
            assert_eq!(parse(file, flags)?, clean, "{file:?} {flags}");
        }
    }
    for file in [
        "1 a 10\n2 b 20\n3 a 10\n",
        "  1   a 10\n 20   b 20 \n300   a 10\n",
    ] {
        assert_eq!(parse(file, "--key 2 --size 3")?, clean, "{file:?}");
    }
    Ok(())
}

#[test]
fn a_word_over_a_column_of_numbers_is_its_header() -> Result<()> {
    assert_eq!(parse("key\n1\n2\n", "")?.keys, Trace::from_iter(["1", "2"]));
    assert_eq!(parse("key\n1\nb\n", "")?.keys.len(), 3);
    Ok(())
}

#[test]
fn a_key_may_hold_delimiters_and_need_not_be_utf_8() -> Result<()> {
    let keys: [&[u8]; 3] = [b"\xe9", b"\xe8", b"two words, or so"];
    assert_eq!(parse(keys.join(&b'\n'), "")?.keys, Trace::from_iter(keys));
    let whole_lines = parse("GET /a\nGET /b\n", "--delimiter none")?;
    assert_eq!(whole_lines.keys, Trace::from_iter(["GET /a", "GET /b"]));
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused_with_its_cause() {
    let sized = "--key key --size size";
    for (file, flags, cause) in [
        ("time,key\n1,a\n", "", r#"1 "time", 2 "key". Add `--key"#),
        (
            "1 a 10\n2 b 20\n",
            "",
            r#"1 "1", 2 "a", 3 "10". Add `--key"#,
        ),
        ("time,key\n1,a\n", "--key id", r#"--key: no column is "id""#),
        ("time,key\n1,a\n", "--key 0", r#"no column is "0""#),
        ("time,key\n1,a\n", "--key 2 --size 3", "--size: no column"),
        ("time,key\n1,a\n", "--key 2 --size key", "the same column"),
        ("key,key\n1,a\n", "--key key", "several columns"),
        ("Title\nkey,size\na,1\n", sized, "line 1 has 1 column but"),
        (
            "key,size\r\na,1\r\n\r\nb,c,2\r\n",
            sized,
            "line 4 has 3 columns",
        ),
        ("key,size\ra,1\r,2\r", sized, "line 3 has no key"),
        (
            "key;size\na;1,024\n",
            sized,
            r#"line 2 has the size "1,024""#,
        ),
        ("key,size\na,-1\n", sized, r#"the size "-1""#),
        ("a\n\"b\nc\nd\n", "", "line 2 does not close its quote"),
        ("key,size\n", sized, "no accesses"),
        ("", "", "empty"),
        ("\u{feff}\r\n\n", "", "empty"),
        ("\x07\0\0\0\n\x08\0\0\0", "", "binary data (byte 0 is 0x07)"),
        ("PK\x03\x04\0\0\0\0", "", "binary data (a zip file)"),
    ] {
        assert_refused(parse(file, flags), cause);
        assert_refused(parse(gzip(file.as_bytes()), flags), cause);
    }
}

#[test]
fn a_compressed_file_that_is_cut_or_damaged_is_refused() {
    for file in [&gzip(b"a\nbc\na\n"), XZ, ZSTD] {
        for length in 6..file.len() {
            assert_refused(parse(&file[..length], ""), "cut short");
        }
    }
    for file in [XZ, ZSTD] {
        let changed = file
            .iter()
            .map(|&byte| if byte == b'c' { b'd' } else { byte });
        assert_refused(parse(Vec::from_iter(changed), ""), "damaged");
    }
}

#[test]
fn a_missing_file_is_named() {
    let read = crate::read(Path::new("no-such-trace.txt"), &Layout::default());
    assert_refused(read, "no-such-trace.txt");
}

#[test]
fn bad_options_are_explained() {
    for (flags, cause) in [
        ("--capacity 0", "at least one key"),
        ("--capacity 0MiB", "at least one key"),
        ("--capacity 10k", "a number of keys"),
        ("--policy newest", "allkeys-lru"),
        ("--chart trace.csv", ".svg"),
        ("--chart a.svg --capacity 5", "two or more"),
        ("--chart a.svg --capacity 5,1MiB", "all in keys"),
    ] {
        assert_refused(
            arguments(flags).and_then(|it| it.capacities(100, None)),
            cause,
        );
    }
}

#[test]
fn capacities_are_keys_or_bytes_and_a_tenth_by_default() -> Result<()> {
    use Capacity::{Bytes, Keys};
    let chosen = arguments("--capacity 64MiB,7 --capacity 1kB")?.capacities(1, None)?;
    assert_eq!(chosen, [Keys(7), Bytes(1000), Bytes(64 << 20)]);
    for (bytes, tenth) in [
        (None, Keys(5)),
        (Some(900), Bytes(90)),
        (Some(1 << 50), Bytes(1 << 30)),
    ] {
        assert_eq!(arguments("")?.capacities(50, bytes)?, [tenth]);
    }
    Ok(())
}

#[test]
fn a_chart_names_each_cache_and_capacity() -> Result<()> {
    let trace = env::temp_dir().join(format!("larder-replay-{}.txt", process::id()));
    let chart = trace.with_extension("svg");
    fs::write(&trace, "a\nb\na\nc\na\n")?;
    crate::run(&Arguments {
        trace: Some(trace.clone()),
        chart: Some(chart.clone()),
        ..arguments("--capacity 2,30")?
    })?;
    let svg = fs::read_to_string(&chart)?;
    [trace, chart].iter().try_for_each(fs::remove_file)?;
    for label in [
        "larder adaptive",
        "quick_cache",
        "moka",
        "2 keys",
        "30 keys",
    ] {
        assert!(svg.contains(label), "{label}");
    }
    Ok(())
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
fn only_noeviction_makes_no_room_for_a_new_key() {
    let requests = Trace::from_iter(["a", "b", "b", "b"]).into();
    for &policy in Eviction::ALL {
        let outcome = replay(Entrant::Larder(policy), &requests, Capacity::Keys(1));
        let hits = if policy == Eviction::NoEviction { 0 } else { 2 };
        assert_eq!((outcome.hits, outcome.keys), (hits, 1), "{policy}");
    }
}

#[test]
fn every_cache_is_held_to_a_capacity_in_bytes() -> Result<()> {
    let mut file = String::from("huge,99999999999999\nhuge,99999999999999\n");
    file.extend((0..200).map(|id| format!("{id},10000\n{id},10000\n")));
    let requests = parse(file, "--key 1 --size 2")?;
    for entrant in arguments("--policy adaptive --policy volatile-ttl")?.entrants() {
        let outcome = replay(entrant, &requests, Capacity::Bytes(205_000));
        assert!(
            (15..=20).contains(&outcome.keys),
            "{entrant}: {}",
            outcome.keys
        );
        assert!(outcome.hits > 150 && outcome.hit_bytes == outcome.hits as u128 * 10_000);
    }
    Ok(())
}
