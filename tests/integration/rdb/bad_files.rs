//! A file that cannot be imported is named for what it is, and changes nothing.

use std::io::{self, Read, Write};

use flate2::{Compression, write::GzEncoder};
use larder::Error;
use larder::prelude::*;
use larder::rdb::{RdbError, RdbFault};

use super::{REDIS_FILE, exported, file_of};

#[track_caller]
fn refusal(file: &[u8]) -> RdbError {
    let db = Keyspace::new();
    db.set("text", "mine").unwrap();
    let (before, outcome) = (exported(&db), db.import_rdb(file));
    assert_eq!(exported(&db), before);
    match outcome {
        Err(Error::Rdb(error)) => *error,
        other => panic!("{} gave {other:?}", file.escape_ascii()),
    }
}

#[test]
fn other_kinds_of_file_are_told_apart() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(REDIS_FILE).unwrap();
    let commands = b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n";
    let preamble = file_of(&[b"\xfa\x0caof-preamble\xc0\x01", b"\0\x01k\x01v"]);
    let cases: [(&[u8], &str); 8] = [
        (&gzip.finish().unwrap(), "gzip"),
        (commands, "AOF"),
        (&[&preamble[..], commands].concat(), "AOF"),
        (b"file appendonly.aof.1.base.rdb seq 1 type b\n", "manifest"),
        (b"", "empty"),
        (b"key,value\n", "text"),
        (b"REDIS IS A STORE", "text"),
        (&[0; 64], "does not begin with REDIS"),
    ];
    for (file, cause) in cases {
        let error = refusal(file);
        assert!(matches!(error.fault, RdbFault::NotRdb(_)), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn larders_own_files_are_told_apart() -> larder::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let db = Keyspace::open(&folder)?;
    db.set("key", "value")?;
    db.save()?;
    drop(db);
    let files = std::fs::read_dir(&folder).unwrap();
    let files = files.map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let files = Vec::from_iter(files.filter(|file| !file.is_empty()));
    assert!(!files.is_empty());
    for file in files {
        assert!(refusal(&file).to_string().contains("larder's own"));
    }
    Ok(())
}

#[test]
fn a_file_that_is_cut_anywhere_says_where() {
    for len in 1..REDIS_FILE.len() {
        let outcome = Keyspace::new().import_rdb(&REDIS_FILE[..len]);
        let Err(Error::Rdb(error)) = outcome else {
            panic!("{len} bytes gave {outcome:?}");
        };
        assert_eq!(
            (error.fault, error.offset),
            (RdbFault::Truncated, len as u64)
        );
    }
    refusal(&REDIS_FILE[..REDIS_FILE.len() - 1]);
}

#[test]
fn a_changed_byte_fails_the_checksum() {
    let mut file = REDIS_FILE.to_vec();
    let at = file.windows(5).position(|it| it == b"hello").unwrap();
    file[at] = b'j';
    let error = refusal(&file);
    assert_eq!(error.fault, RdbFault::WrongChecksum);
    assert_eq!(error.offset, file.len() as u64 - 8);
}

#[test]
fn a_newer_version_is_named() {
    assert_eq!(refusal(b"REDIS0015\xff").fault, RdbFault::NewerVersion(15));
    assert_eq!(refusal(b"VALKEY081\xff").fault, RdbFault::NewerVersion(81));
}

#[test]
fn a_key_that_larder_cannot_hold_is_named() {
    let cases: [(&[u8], u64, &str); 3] = [
        (b"\x1c\x01k\0\0", 14, "an array"),
        (b"\x63\x01k", 14, "a value of the unknown type 99"),
        (b"\xfe\x10\0\x01k\x01v", 16, "in database 16"),
    ];
    for (record, offset, reason) in cases {
        let error = refusal(&file_of(&[b"\0\x01a\x01b", record]));
        let message = format!("at byte {offset}: the key \"k\" is {reason}, which larder lacks");
        assert!(error.to_string().ends_with(&message), "{error}");
    }
}

#[test]
fn forged_counts_run_into_the_end() {
    for tag in [1, 2, 3, 4, 5, 14, 15, 18, 22, 27] {
        let file = [b"REDIS0014", &[tag][..], b"\x01k\x81", &[0x7f; 8]].concat();
        assert_eq!(refusal(&file).fault, RdbFault::Truncated, "{tag}");
    }
}

#[test]
fn malformed_values_are_refused() {
    let cases: [(&[u8], &str); 8] = [
        (b"\0\x01k\x81\x7f\0\0\0\0\0\0\0", "longer than 512 MiB"),
        (b"\0\x01k\xc3\x02\x80\x10\0\0\0\0a", "compressed string"),
        (b"\0\x01k\xc3\x02\x02\0a", "compressed string"),
        (b"\x02\x01k\x02\x01a\x01a", "member twice"),
        (b"\x03\x01k\x02\x01a\x011\x01a\x012", "member twice"),
        (b"\x03\x01k\x01\x01a\xfd", "not a number"),
        (b"\x04\x01k\x02\x01a\0\x01a\0", "field twice"),
        (
            b"\x10\x01k\x09\x09\0\0\0\x01\0\x01\x01\xff",
            "middle of a row",
        ),
    ];
    for (record, problem) in cases {
        let error = refusal(&file_of(&[record]));
        assert!(error.to_string().contains(problem), "{error}");
        assert_eq!(error.offset, 9);
    }
}

#[test]
fn a_failing_reader_is_reported_with_the_offset() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    let db = Keyspace::new();
    let error = db.import_rdb(REDIS_FILE[..500].chain(Failing)).unwrap_err();
    assert!(error.to_string().ends_with("at byte 500: the disk is gone"));
    assert_eq!(db.stats().keys, 0);
}
