//! What an import of a sound file stores.

use std::io::{self, Read};
use std::time::{Duration, UNIX_EPOCH};

use larder::prelude::*;
use larder::rdb::ImportOptions;
use larder::{Clock, Result};

use super::contents::{Contents, Detail};
use super::{REDIS_FILE, exported, file_of, imported, run};
use crate::fixtures::{PATIENCE, fill, seeded, with_clock};

#[track_caller]
fn assert_holds(file: &[u8], commands: &str) {
    let expected = Keyspace::new();
    run(&expected, commands);
    let [actual, expected] =
        [imported(file), expected].map(|db| Contents::of_keyspace(&db, Detail::Timeless));
    actual.assert_is(&expected, commands);
}

#[test]
fn a_file_of_redis_holds_what_its_commands_made() {
    assert_holds(REDIS_FILE, include_str!("fixtures/redis.txt"));
}

#[test]
fn a_file_of_valkey_keeps_the_deadlines_of_fields() {
    let commands = "HSET hash a 1 b 2\nHPEXPIREAT hash 4000000000000 FIELDS 1 b";
    assert_holds(include_bytes!("fixtures/valkey.rdb"), commands);
}

#[test]
fn the_encodings_of_old_releases_are_read() {
    let ziplist = b"\x14\x14\0\0\0\x0f\0\0\0\x03\0\0\x01a\x03\xf3\x02\xc0\x00\x80\xff";
    let pair = b"\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01a\x03\xf3\xff";
    let timed_row = b"\x16\x16\0\0\0\x03\0\x81a\x02\x01\x01\xf4\0\0\0\0\0\x04\0\0\x09\xff";
    let timed = "HSET k a 1\nHPEXPIREAT k 4398046511104 FIELDS 1 a";
    let cases: [(&[&[u8]], &str); 9] = [
        (&[b"\x09\x01k\x09\x01\x01a\x01\x02b??\xff"], "HSET k a b"),
        (&[b"\x0a\x01k", ziplist], "RPUSH k a 2 -32768"),
        (&[b"\x0e\x01k\x02", pair, pair], "RPUSH k a 2 a 2"),
        (&[b"\x0c\x01k", pair], "ZADD k 2 a"),
        (&[b"\x0d\x01k", pair], "HSET k a 2"),
        (&[b"\x12\x01k\x01\x01\x04lone"], "RPUSH k lone"),
        (
            &[b"\xfd\xff\xff\xff\x7f\0\x01k\x01v"],
            "SET k v EXAT 2147483647",
        ),
        (&[b"\x16\x01k\x01\x81\0\0\x04\0\0\0\0\0\x01a\x011"], timed),
        (&[b"\x17\x01k", timed_row], timed),
    ];
    for (records, commands) in cases {
        assert_holds(&file_of(records), commands);
    }
}

#[test]
fn the_records_of_clusters_and_modules_are_stepped_over() {
    let (slots, key) = (b"\xf4\x01\x02\x00", b"\0\x01k\x01v");
    let (module, metadata) = (b"\xf7\x09\x02\x01\x05\x02hi\0", b"\xf3\x01abcd\x02\x05\0");
    assert_holds(&file_of(&[slots, module, metadata, key]), "SET k v");
    let mut valkey = file_of(&[b"\xf3\x03job\x01\x05\x09", key]);
    valkey[..9].copy_from_slice(b"VALKEY080");
    assert_holds(&valkey, "SET k v");
}

#[test]
fn a_reader_may_give_a_byte_at_a_time_and_be_interrupted() -> Result<()> {
    struct Trickle(&'static [u8], bool);
    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.1 = !self.1;
            match self.1 {
                true => Err(io::ErrorKind::Interrupted.into()),
                false => self.0.read(&mut buffer[..1]),
            }
        }
    }
    let report = Keyspace::new().import_rdb(Trickle(REDIS_FILE, false))?;
    assert_eq!((report.version, report.keys, report.libraries), (14, 16, 1));
    Ok(())
}

#[test]
fn equal_keys_are_replaced_and_others_stay() -> Result<()> {
    let db = Keyspace::new();
    run(&db, "RPUSH text old\nEXPIRE text 100\nSET mine kept");
    db.select(3)?.import_rdb(REDIS_FILE)?;
    assert_eq!(db.get("text")?.unwrap(), "hello");
    assert_eq!(db.ttl("text")?, Ttl::Persistent);
    assert_eq!(db.get("mine")?.unwrap(), "kept");
    Ok(())
}

#[test]
fn a_key_that_comes_twice_has_its_last_value() -> Result<()> {
    let db = Keyspace::new();
    let report = db.import_rdb(&file_of(&[b"\0\x01k\x01a", b"\0\x01k\x01b"])[..])?;
    assert_eq!((report.keys, db.get("k")?), (1, Some("b".into())));
    Ok(())
}

#[test]
fn keys_and_fields_past_their_deadline_are_dropped() -> Result<()> {
    let (db, clock) = with_clock()?;
    let later = UNIX_EPOCH + Duration::from_millis(4_000_000_000_001);
    clock.advance(later.duration_since(clock.now()).unwrap());
    assert_eq!(db.import_rdb(REDIS_FILE)?.expired, 1);
    assert!(!db.exists("timed")?);
    assert_eq!(db.hkeys("timed-hash")?, ["a", "d"]);
    assert_eq!(db.hlen("wide-timed-hash")?, 2);
    assert_eq!(
        db.import_rdb(&file_of(&[b"\x02\x05empty\0"])[..])?.expired,
        1
    );
    Ok(())
}

#[test]
fn unsupported_keys_are_listed_if_they_may_be_skipped() -> Result<()> {
    let (db, options) = (Keyspace::new(), ImportOptions::new().skip_unsupported());
    let report = db.import_rdb_with(&include_bytes!("fixtures/foreign.rdb")[..], options)?;
    let mut skipped = Vec::from_iter(report.skipped.iter().map(|it| (&*it.key, &*it.reason)));
    skipped.sort();
    let vectors = (&b"vectors"[..], "a value of the module type vectorset");
    assert_eq!(skipped, [(&b"array"[..], "an array"), vectors]);
    assert_eq!(db.keys("*")?, ["text"]);
    Ok(())
}

#[test]
fn libraries_survive_with_or_without_lua() -> Result<()> {
    let db = imported(&exported(&imported(REDIS_FILE)));
    assert_eq!(db.export_rdb(io::sink())?.libraries, 1);
    #[cfg(feature = "lua")]
    assert_eq!(db.fcall("one", [""; 0], [""; 0])?, Reply::Integer(1));
    Ok(())
}

#[test]
fn an_import_trips_watches_and_serves_waiters() -> Result<()> {
    let db = Keyspace::new();
    let mut watcher = db.connect();
    watcher.execute(["WATCH", "text"]);
    let waiter = db.blpop(["list"], PATIENCE);
    db.import_rdb(REDIS_FILE)?;
    assert_eq!(waiter.wait()?, Some(("list".into(), "a".into())));
    watcher.execute(["MULTI"]);
    assert!(watcher.execute(["EXEC"]).is_null());
    Ok(())
}

#[test]
fn an_import_reaches_the_log() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    Keyspace::open(&folder)?.import_rdb(REDIS_FILE)?;
    let reopened = Keyspace::open(&folder)?;
    assert_eq!(reopened.export_rdb(io::sink())?.libraries, 1);
    let [actual, expected] =
        [reopened, imported(REDIS_FILE)].map(|db| Contents::of_keyspace(&db, Detail::Forms));
    actual.assert_is(&expected, "reopened");
    Ok(())
}

#[test]
fn an_import_is_one_transaction() -> Result<()> {
    let (source, folder) = (imported(REDIS_FILE), tempfile::tempdir().unwrap());
    fill(&source, 0..5000)?;
    Keyspace::open(&folder)?.import_rdb(&exported(&source)[..])?;
    let recovery = Keyspace::open(&folder)?.recovery().unwrap();
    assert_eq!((recovery.transactions, recovery.keys), (1, 5016));
    Ok(())
}

#[test]
fn idle_times_and_frequencies_reach_the_policy() -> Result<()> {
    let file = file_of(&[b"\xf8\x3c\0\x04idle\0", b"\xf9\x63\0\x04busy\0"]);
    let lru = seeded(Eviction::AllKeysLru).build()?;
    let lfu = seeded(Eviction::AllKeysLfu).build()?;
    lru.import_rdb(&file[..])?;
    lfu.import_rdb(&file[..])?;
    assert_eq!(lru.idle_time("idle")?, Some(Duration::from_secs(60)));
    assert_eq!(lru.idle_time("busy")?, Some(Duration::ZERO));
    assert_eq!(
        [lfu.frequency("idle")?, lfu.frequency("busy")?],
        [Some(5), Some(99)]
    );
    Ok(())
}
