//! What an export writes.

use std::io::{self, Write};

use larder::prelude::*;
use larder::{Error, Result};

use super::contents::{Contents, Detail};
use super::{REDIS_FILE, exported, imported, run};
use crate::fixtures::{MINUTE, SilentClock, fill};

#[test]
fn an_export_imports_with_the_same_forms() {
    let original = imported(REDIS_FILE);
    let members = Vec::from_iter((0..3000).map(|id| format!("{id} m{id}"))).join(" ");
    for command in [
        "RPUSH big-list",
        "SADD big-set",
        "HSET big-hash",
        "ZADD big-scores",
    ] {
        run(&original, &format!("{command} {members}"));
    }
    run(&original, &"XADD big-stream * a b\n".repeat(250));
    run(
        &original,
        "SETRANGE big-text 200000 end\nSADD unsorted x 3 1 y\nSREM unsorted x",
    );
    let [actual, expected] = [imported(&exported(&original)), original]
        .map(|db| Contents::of_keyspace(&db, Detail::Forms));
    actual.assert_is(&expected, "round trip");
}

#[test]
fn the_version_is_the_oldest_that_holds_the_data() -> Result<()> {
    let steps = [
        (
            "SET k v EX 99\nRPUSH l a\nSADD s a\nHSET h a b\nZADD z 0.1 a",
            5,
        ),
        ("XADD x 1-1 a b", 9),
        ("XGROUP CREATE x g 0\nXREADGROUP GROUP g c STREAMS x >", 10),
        ("XGROUP CREATECONSUMER x g idle", 11),
        ("HEXPIRE h 99 FIELDS 1 a", 12),
        ("XADD x IDMP p m * a b", 13),
        ("XNACK x g FAIL IDS 1 1-1", 14),
    ];
    let db = Keyspace::builder().clock(ManualClock::new()).build()?;
    for (commands, version) in steps {
        run(&db, commands);
        let mut file = Vec::new();
        assert_eq!(db.export_rdb(&mut file)?.version, version, "{commands}");
        assert!(file.starts_with(format!("REDIS{version:04}").as_bytes()));
    }
    Ok(())
}

#[test]
fn what_has_expired_is_left_out_even_if_it_is_not_freed() -> Result<()> {
    let clock = ManualClock::new();
    let db = Keyspace::builder()
        .clock(SilentClock(clock.clone()))
        .build()?;
    run(&db, "SET k v EX 1\nHSET h a 1 b 2\nHEXPIRE h 1 FIELDS 1 a");
    clock.advance(MINUTE);
    let report = db.export_rdb(io::sink())?;
    assert_eq!((report.keys, report.version), (1, 5));
    assert_eq!(imported(&exported(&db)).hkeys("h")?, ["b"]);
    Ok(())
}

#[test]
fn writes_during_an_export_go_ahead_and_are_not_in_it() -> Result<()> {
    struct Meddler(Keyspace, Vec<u8>);
    impl Write for Meddler {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            (0..10_000).for_each(|id| _ = self.0.append(id, "!").unwrap());
            self.1.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut file = Meddler(Keyspace::new(), Vec::new());
    fill(&file.0, 0..10_000)?;
    file.0.clone().export_rdb(&mut file)?;
    let values = imported(&file.1).mget(0..10_000)?;
    assert!(values.iter().all(|value| *value == Some("value".into())));
    Ok(())
}

#[test]
fn a_full_disk_is_reported() {
    let (db, len) = (imported(REDIS_FILE), exported(&imported(REDIS_FILE)).len());
    for room in [0, len / 2, len - 1] {
        let outcome = db.export_rdb(&mut vec![0; room][..]);
        assert!(matches!(outcome, Err(Error::Storage { .. })), "{room}");
    }
}

#[test]
fn an_export_for_valkey_counts_the_streams_that_it_alters() -> Result<()> {
    let db = Keyspace::new();
    run(&db, "XADD plain * a 1\nXADD once IDMP me first * a 1");
    run(&db, "HSETEX timed EX 100 FIELDS 1 a 1");
    assert_eq!(db.export_rdb(io::sink())?.altered_streams, 0);
    assert_eq!(db.export_rdb_for_valkey(io::sink())?.altered_streams, 1);
    Ok(())
}
