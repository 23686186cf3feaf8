//! The commands and parameters of persistence.

use std::time::{Duration, UNIX_EPOCH};

use larder::persistence::{Durability, Fsync, MemoryStore, SaveRule};
use larder::prelude::*;
use larder::{Clock, Result};

fn say(connection: &mut Connection, line: &str) -> String {
    let reply = connection.execute(line.split(' ').map(|word| word.replace('_', " ")));
    match reply.as_error() {
        Some(line) => line.escape_ascii().to_string(),
        None => reply.as_str().map_or_else(|| reply.to_string(), Into::into),
    }
}

fn config(connection: &mut Connection, name: &str) -> String {
    let reply = connection.execute(["CONFIG", "GET", name]);
    reply.get(name).unwrap().as_str().unwrap().into()
}

fn info(connection: &mut Connection, field: &str) -> String {
    let text = say(connection, "INFO persistence");
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(name, _)| *name == field).unwrap().1.into()
}

#[test]
fn each_way_to_save_moves_lastsave_and_clears_the_changes() -> Result<()> {
    let clock = ManualClock::new();
    let builder = Keyspace::builder().clock(clock.clone());
    let mut connection = builder.store(MemoryStore::new()).build()?.connect();
    for (command, reply) in [
        ("SAVE", "OK"),
        ("BGSAVE", "Background saving started"),
        ("BGSAVE SCHEDULE", "Background saving started"),
        (
            "BGREWRITEAOF",
            "Background append only file rewriting started",
        ),
    ] {
        clock.advance(Duration::from_secs(10));
        say(&mut connection, "INCR count");
        assert_eq!(info(&mut connection, "rdb_changes_since_last_save"), "1");
        assert_eq!(say(&mut connection, command), reply);
        // This waits for a snapshot that has been asked for.
        clock.advance(Duration::ZERO);
        assert_eq!(info(&mut connection, "rdb_changes_since_last_save"), "0");
        assert_eq!(info(&mut connection, "rdb_bgsave_in_progress"), "0");
        let now = clock.now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        assert_eq!(
            connection.execute(["LASTSAVE"]).as_integer(),
            Some(now as i64)
        );
    }
    assert_eq!(say(&mut connection, "BGSAVE NOW"), "ERR syntax error");
    Ok(())
}

#[test]
fn a_transaction_schedules_a_background_save_and_refuses_a_blocking_one() -> Result<()> {
    let mut connection = Keyspace::builder()
        .store(MemoryStore::new())
        .build()?
        .connect();
    let replies = connection.execute_batch([["MULTI"], ["BGSAVE"], ["EXEC"]]);
    assert_eq!(
        replies[2],
        Reply::array([Reply::status("Background saving scheduled")])
    );
    say(&mut connection, "MULTI");
    assert_eq!(
        say(&mut connection, "SAVE"),
        "ERR Command not allowed inside a transaction"
    );
    assert!(say(&mut connection, "EXEC").starts_with("EXECABORT"));
    Ok(())
}

#[test]
fn a_keyspace_in_memory_does_not_pretend_to_save() {
    let mut connection = Keyspace::new().connect();
    for command in ["SAVE", "BGSAVE", "BGREWRITEAOF"] {
        assert!(say(&mut connection, command).contains("only in memory"));
    }
    assert!(say(&mut connection, "CONFIG SET appendonly yes").starts_with("ERR CONFIG SET failed"));
}

#[test]
fn config_reads_and_changes_the_durability() -> Result<()> {
    let (directory, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    let db = Keyspace::builder().clock(clock.clone()).open(&directory)?;
    let mut connection = db.connect();
    let defaults =
        ["appendonly", "appendfsync", "save", "dir"].map(|it| config(&mut connection, it));
    assert_eq!(
        defaults,
        ["yes", "always", "", directory.path().to_str().unwrap()]
    );

    let settings = "appendfsync NO save 60_5_10_0 auto-aof-rewrite-min-size 1kb appendonly no";
    assert_eq!(
        say(&mut connection, &format!("CONFIG SET {settings}")),
        "OK"
    );
    let expected = Durability::default()
        .fsync(Fsync::No)
        .rewrite(100, 1024)
        .log(false);
    let rules = [SaveRule::new(60, 5), SaveRule::new(10, 0)];
    assert_eq!(db.durability(), Some(expected.save(rules)));
    assert_eq!(config(&mut connection, "save"), "60 5 10 0");
    clock.advance(Duration::ZERO);
    assert_eq!(info(&mut connection, "aof_enabled"), "0");

    for rules in ["1", "0_1", "1_-1", "x_y"] {
        let refusal = say(&mut connection, &format!("CONFIG SET save {rules}"));
        assert!(refusal.ends_with("Invalid save parameters"), "{refusal}");
    }
    Ok(())
}

#[test]
fn waitaof_syncs_the_log() -> Result<()> {
    let builder = Keyspace::builder().durability(Durability::default().fsync(Fsync::No));
    let db = builder.store(MemoryStore::new()).build()?;
    db.set("key", "value")?;
    let wait = |local| db.connect().execute(["WAITAOF", local, "0", "0"]);
    assert_eq!(
        [wait("0"), wait("1")],
        [Reply::array([0, 0]), Reply::array([1, 0])]
    );
    assert_eq!(db.persistence().unwrap().unsynced_bytes, 0);
    Ok(())
}
