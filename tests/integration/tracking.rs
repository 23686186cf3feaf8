//! Client-side caching, monitors and pauses in process, where the typed methods and the clock join in.

use std::thread;

use larder::Result;
use larder::prelude::*;
use larder::resp::Protocol;

use crate::fixtures::{MINUTE, PATIENCE, with_clock};

fn tracking(db: &Keyspace, options: &str) -> Connection {
    let mut connection = db.connect().with_protocol(Protocol::Resp3);
    let command = format!("CLIENT TRACKING ON {options}");
    assert!(connection.execute(command.split_whitespace()).is_ok());
    connection
}

fn invalidation(key: &str) -> Option<Reply> {
    Some(Reply::Push(vec!["invalidate".into(), Reply::array([key])]))
}

fn info(connection: &mut Connection, field: &str) -> u64 {
    let info = connection.execute(["INFO"]);
    let mut lines = info.as_str().unwrap().lines();
    let value = lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.expect(field).parse().unwrap()
}

#[test]
fn typed_writes_and_expiry_invalidate() -> Result<()> {
    let (db, clock) = with_clock()?;
    let mut reader = tracking(&db, "NOLOOP");
    reader.execute(["GET", "code"]);
    db.set_ex("code", 4711, MINUTE)?;
    assert_eq!(reader.try_recv_push()?, invalidation("code"));
    reader.execute(["GET", "code"]);
    assert_eq!(reader.try_recv_push()?, None);
    clock.advance(2 * MINUTE);
    assert_eq!(reader.try_recv_push()?, invalidation("code"));
    Ok(())
}

#[test]
fn an_eviction_invalidates_even_for_the_client_that_caused_it() -> Result<()> {
    let builder = Keyspace::builder().max_keys(1);
    let db = builder.eviction(Eviction::AllKeysLru).build()?;
    db.set("old", 1)?;
    let mut reader = tracking(&db, "NOLOOP");
    reader.execute(["GET", "old"]);
    reader.execute(["SET", "new", "1"]);
    assert_eq!(reader.try_recv_push()?, invalidation("old"));
    Ok(())
}

#[test]
fn a_transaction_that_is_undone_invalidates_nothing() -> Result<()> {
    let db = Keyspace::new();
    db.rpush("list", ["a"])?;
    let mut reader = tracking(&db, "BCAST");
    let failed = db.atomically(["a", "list"], |tx| tx.set("a", 1).and(tx.incr("list")));
    assert!(failed.is_err());
    assert_eq!(reader.try_recv_push()?, None);
    Ok(())
}

#[test]
fn a_copy_that_is_read_during_writes_is_never_left_stale() -> Result<()> {
    const LAST: i64 = 5000;
    let db = Keyspace::new();
    db.set("counter", 0)?;
    let mut reader = tracking(&db, "");
    thread::scope(|scope| {
        scope.spawn(|| (0..LAST).for_each(|_| _ = db.incr("counter").unwrap()));
        while reader.execute(["GET", "counter"]).as_str() != Some(&LAST.to_string()) {
            assert_eq!(reader.recv_push_timeout(PATIENCE)?, invalidation("counter"));
        }
        Ok(())
    })
}

#[test]
fn nothing_is_tracked_once_the_last_reader_has_gone() {
    let db = Keyspace::new();
    let (mut reader, mut other) = (tracking(&db, ""), db.connect());
    reader.execute(["MGET", "a", "b"]);
    assert_eq!(info(&mut other, "tracking_total_keys"), 2);
    drop(reader);
    assert_eq!(info(&mut other, "tracking_total_keys"), 0);
    assert_eq!(info(&mut other, "tracking_clients"), 0);
}

#[test]
fn a_monitor_gets_a_line_of_any_length() -> Result<()> {
    let db = Keyspace::new();
    let (mut monitor, value) = (db.connect(), "v".repeat(100_000));
    monitor.execute(["MONITOR"]);
    db.connect().execute(["SET", "a", &value]);
    let line = monitor.try_recv_push()?.unwrap();
    let end = format!(r#"[0 larder:2] "SET" "a" "{value}""#);
    assert!(matches!(line, Reply::Status(line) if line.ends_with(end.as_bytes())));
    Ok(())
}

#[test]
fn a_pause_ends_by_the_clock_and_spares_the_typed_methods() -> Result<()> {
    let (db, clock) = with_clock()?;
    let (mut writer, mut admin) = (db.connect(), db.connect());
    admin.execute(["CLIENT", "PAUSE", "3600000", "WRITE"]);
    let writing = thread::spawn(move || writer.execute(["INCR", "a"]));
    while info(&mut admin, "blocked_clients") == 0 {
        thread::yield_now();
    }
    clock.advance(59 * MINUTE);
    assert_eq!(db.incr("a")?, 1);
    clock.advance(MINUTE);
    assert_eq!(writing.join().unwrap(), Reply::Integer(2));
    Ok(())
}

#[test]
fn changes_are_counted_without_a_store() -> Result<()> {
    let db = Keyspace::new();
    let mut connection = db.connect();
    let mut changes = || info(&mut connection, "rdb_changes_since_last_save");
    db.set("a", 1)?;
    db.set("a", 2)?;
    db.incr("a")?;
    db.sadd("b", ["member"])?;
    assert_eq!(changes(), 4);
    db.sadd("b", ["member"])?;
    db.del("missing")?;
    assert_eq!(changes(), 4);
    db.flushall()?;
    assert_eq!(changes(), 6);
    Ok(())
}

#[test]
fn large_values_are_counted_as_they_are_freed() -> Result<()> {
    let db = Keyspace::new();
    let mut connection = db.connect();
    db.rpush("list", vec![[0; 1000]; 2000])?;
    connection.execute(["UNLINK", "list"]);
    while info(&mut connection, "lazyfree_pending_objects") > 0 {
        thread::yield_now();
    }
    assert_eq!(info(&mut connection, "lazyfreed_objects"), 1);
    Ok(())
}

#[test]
fn rules_that_would_not_be_enforced_are_refused() {
    let mut connection = Keyspace::new().connect();
    for rule in [
        "+get",
        "-flushall",
        "+@read",
        "~cache:*",
        "%R~*",
        "&news",
        "(+@all)",
        "#00",
    ] {
        let reply = connection.execute(["ACL", "SETUSER", "ann", "on", "+@all", rule]);
        assert!(reply.to_string().contains(rule), "{reply}");
    }
    assert_eq!(
        connection.execute(["ACL", "USERS"]),
        Reply::array(["default"])
    );
}

#[test]
fn streams_with_other_node_sizes_survive_a_restart() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let db = Keyspace::open(&folder)?;
    let mut connection = db.connect();
    let limits = "CONFIG SET stream-node-max-entries 300 stream-node-max-bytes 0";
    assert!(connection.execute(limits.split(' ')).is_ok());
    for _ in 0..700 {
        connection.execute(["XADD", "s", "*", "field", &"v".repeat(500)]);
    }
    assert!(connection.execute(["SAVE"]).is_ok());
    let before = db.describe()?;
    drop((db, connection));
    let db = Keyspace::open(&folder)?;
    assert_eq!(db.describe()?, before);
    assert_eq!(db.xtrim("s", Trim::max_len(200).approximately())?, 300);
    Ok(())
}

#[cfg(feature = "lua")]
#[test]
fn libraries_count_toward_the_memory_limit() -> Result<()> {
    use larder::Error::OutOfMemory;
    use larder::script::RestorePolicy;

    let library = |name| {
        let comment = "-".repeat(60_000);
        format!("#!lua name={name}\nredis.register_function('{name}', function() end){comment}")
    };
    let other = Keyspace::new();
    other.function_load(library("b"))?;
    for policy in [
        Eviction::NoEviction,
        Eviction::AllKeysLru,
        Eviction::VolatileLru,
    ] {
        let db = Keyspace::builder()
            .max_memory(100_000)
            .eviction(policy)
            .build()?;
        let empty = db.stats().used_memory;
        db.function_load(library("a"))?;
        assert!(db.stats().used_memory > empty + 60_000);
        db.function_load(library("a"))?;
        assert_eq!(db.function_load(library("b")), Err(OutOfMemory));
        let restore = |policy| db.function_restore(other.function_dump()?, policy);
        assert_eq!(restore(RestorePolicy::Append), Err(OutOfMemory));
        restore(RestorePolicy::Flush)?;
        assert!(db.function_delete("b")?);
        assert_eq!(db.stats().used_memory, empty);
    }
    Ok(())
}
