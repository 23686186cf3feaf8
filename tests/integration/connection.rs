//! Connections, and the commands that concern them or the whole keyspace.

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use larder::prelude::*;
use larder::resp::Protocol;
use larder::{Error, Result};

use crate::fixtures::with_clock;

fn run(connection: &mut Connection, line: &str) -> Reply {
    connection.execute(line.split(' '))
}

fn text(connection: &mut Connection, line: &str) -> String {
    run(connection, line).as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

#[test]
fn a_connection_starts_in_the_database_of_its_handle_and_moves_between_threads() -> Result<()> {
    let db = Keyspace::new().select(4)?;
    let mut connection = db.connect();
    assert_has(&format!("{connection:?}"), &["database: 4"]);
    thread::spawn(move || run(&mut connection, "SET key value"))
        .join()
        .unwrap();
    assert!(db.exists("key")?);
    Ok(())
}

#[test]
fn a_command_without_words_is_an_error() {
    assert!(Keyspace::new().connect().execute([""; 0]).is_error());
}

#[test]
fn a_command_inside_a_transaction_of_the_same_thread_is_refused() -> Result<()> {
    let db = Keyspace::new();
    let mut connection = db.connect();
    let reply = db.atomically(["key"], |_| Ok::<_, Error>(run(&mut connection, "INFO")))?;
    assert!(reply.is_error());
    Ok(())
}

#[test]
fn a_failed_hello_changes_nothing() {
    let mut connection = Keyspace::new().connect();
    assert!(run(&mut connection, "HELLO 3 SETNAME ann AUTH ann secret").is_error());
    assert_eq!(connection.protocol(), Protocol::Resp2);
    assert!(run(&mut connection, "CLIENT GETNAME").is_null());

    let hello = run(&mut connection, "HELLO 3 SETNAME ann AUTH default secret");
    assert_eq!(hello.get("id"), Some(&connection.id().into()));
    assert_eq!(connection.protocol(), Protocol::Resp3);
    assert_eq!(text(&mut connection, "CLIENT GETNAME"), "ann");
}

#[test]
fn reset_forgets_the_settings_and_keeps_the_library() {
    let mut connection = Keyspace::new().connect();
    for line in [
        "HELLO 3 SETNAME ann",
        "SELECT 2",
        "CLIENT SETINFO LIB-NAME lib",
        "CLIENT NO-EVICT ON",
        "CLIENT NO-TOUCH ON",
    ] {
        assert!(!run(&mut connection, line).is_error());
    }
    assert_has(
        &text(&mut connection, "CLIENT INFO"),
        &["name=ann ", "flags=eT ", "db=2 ", "resp=3 "],
    );
    run(&mut connection, "CLIENT REPLY OFF");
    assert_eq!(text(&mut connection, "RESET"), "RESET");
    assert_has(
        &text(&mut connection, "CLIENT INFO"),
        &[" name= ", "flags=N ", "db=0 ", "resp=2 ", "lib-name=lib "],
    );
}

#[test]
fn client_reply_withholds_replies_and_still_runs_the_commands() {
    let mut connection = Keyspace::new().connect();
    let script = [
        ("CLIENT REPLY SKIP", false),
        ("NOPE", false),
        ("PING", true),
        ("CLIENT REPLY OFF", false),
        ("CLIENT REPLY SKIP", false),
        ("PING", false),
        ("SET key value", false),
        ("CLIENT REPLY ON", true),
        ("CLIENT REPLY SKIP", false),
        ("CLIENT REPLY ON", true),
    ];
    for (line, is_answered) in script {
        assert_eq!(
            run(&mut connection, line) != Reply::SILENCE,
            is_answered,
            "{line}"
        );
    }
    assert_eq!(text(&mut connection, "GET key"), "value");
}

#[test]
fn client_list_shows_the_open_connections_of_one_keyspace() {
    let (db, clock) = with_clock().unwrap();
    let (mut first, mut second, _elsewhere) =
        (db.connect(), db.connect(), Keyspace::new().connect());
    drop(db.connect());
    run(&mut first, "GET key");
    assert_eq!(text(&mut second, "CLIENT LIST").lines().count(), 2);
    clock.advance(Duration::from_secs(7));
    assert_has(
        &text(&mut second, "CLIENT LIST ID 1"),
        &["id=1 ", "age=7 idle=7 ", "cmd=get ", "tot-cmds=1\n"],
    );
}

#[test]
fn client_kill_closes_those_that_pass_every_filter() -> Result<()> {
    let (db, clock) = with_clock().unwrap();
    let mut old = db.connect();
    clock.advance(Duration::from_secs(10));
    let (young, mut killer) = (db.connect(), db.connect());

    assert_eq!(run(&mut killer, "CLIENT KILL MAXAGE 5 ID 2"), 0.into());
    assert_eq!(run(&mut killer, "CLIENT KILL TYPE pubsub"), 0.into());
    assert_eq!(run(&mut killer, "CLIENT KILL MAXAGE 5"), 1.into());
    assert!(run(&mut old, "SET key value").is_error() && !db.exists("key")?);
    assert!(!young.is_closed());

    assert_eq!(run(&mut killer, "CLIENT KILL USER default"), 1.into());
    assert!(young.is_closed() && !killer.is_closed());
    assert!(run(&mut killer, "CLIENT KILL larder:3").is_ok());
    assert!(killer.is_closed());
    Ok(())
}

#[test]
fn reads_under_no_touch_do_not_save_a_key_from_eviction() -> Result<()> {
    let survivors = |mode: &str| -> Result<usize> {
        let db = Keyspace::builder()
            .seed(1)
            .max_keys(100)
            .eviction(Eviction::AllKeysLru)
            .build()?;
        let mut connection = db.connect();
        connection.execute(["CLIENT", "NO-TOUCH", mode]);
        db.set("read", 0)?;
        for key in 0..2000 {
            db.set(key, 0)?;
            run(&mut connection, "GET read");
        }
        Ok(db.exists("read")?.into())
    };
    assert_eq!((survivors("OFF")?, survivors("ON")?), (1, 0));
    Ok(())
}

#[test]
fn swapped_keys_keep_their_deadlines() -> Result<()> {
    let (db, clock) = with_clock().unwrap();
    db.set_ex("brief", 1, Duration::from_secs(5))?;
    db.select(9)?.set("lasting", 1)?;
    assert!(run(&mut db.connect(), "SWAPDB 0 9").is_ok());
    assert!(db.exists("lasting")? && db.select(9)?.exists("brief")?);
    clock.advance(Duration::from_secs(6));
    assert_eq!(db.stats().keys, 1);
    assert_eq!(db.swapdb(0, 16), Err(Error::NoSuchDatabase));
    Ok(())
}

#[test]
fn time_follows_the_clock() {
    let (db, clock) = with_clock().unwrap();
    clock.set(UNIX_EPOCH + Duration::from_millis(12_345));
    assert_eq!(run(&mut db.connect(), "TIME"), ("12", "345000").into());
}

#[test]
fn config_set_changes_the_limit_and_evicts_by_the_new_policy() -> Result<()> {
    let db = Keyspace::new();
    db.mset((0..1000).map(|key| (key, [0; 1000])))?;
    let mut connection = db.connect();
    assert!(run(&mut connection, "CONFIG SET maxmemory 200kb").is_ok());
    assert!(
        run(&mut connection, "SET a b")
            .as_error()
            .unwrap()
            .starts_with(b"OOM ")
    );
    assert_has(
        &text(&mut connection, "INFO commandstats"),
        &["cmdstat_set:calls=0,", "rejected_calls=1"],
    );

    assert!(run(&mut connection, "CONFIG SET maxmemory-policy ALLKEYS-LFU").is_ok());
    assert_eq!(db.eviction(), Some(Eviction::AllKeysLfu));
    assert!(db.stats().used_memory <= 200 << 10 && db.stats().keys > 0);

    assert!(run(&mut connection, "CONFIG SET maxmemory 0 maxkeys 3").is_ok());
    assert_eq!((db.max_memory(), db.dbsize()?), (None, 3));
    db.set_eviction_samples(9)?;
    assert_eq!(
        run(&mut connection, "CONFIG GET *-samples"),
        Reply::map([("maxmemory-samples", "9")])
    );
    Ok(())
}

#[test]
fn config_set_changes_nothing_if_any_value_is_refused() {
    let db = Keyspace::new();
    let mut connection = db.connect();
    let before = run(&mut connection, "CONFIG GET *");
    for refused in [
        "timeout 5",
        "appendonly yes",
        "maxmemory-policy allkeys-lrm",
        "maxkeys -1",
        "repl-backlog-size 99999999999999999999gb",
    ] {
        assert!(
            run(
                &mut connection,
                &format!("CONFIG SET maxmemory 1mb hz 50 {refused}")
            )
            .is_error()
        );
        assert_eq!(run(&mut connection, "CONFIG GET *"), before);
    }
    assert!(
        connection
            .execute(["CONFIG", "SET", "save", "", "appendonly", "no"])
            .is_ok()
    );
}

#[test]
fn a_parameter_is_shared_by_connections_and_by_its_two_names() {
    let db = Keyspace::new();
    run(&mut db.connect(), "CONFIG SET hash-max-ziplist-value 1kb");
    let read = |db: &Keyspace| run(&mut db.connect(), "CONFIG GET hash-max-listpack-value");
    assert_eq!(read(&db), Reply::map([("hash-max-listpack-value", "1024")]));
    assert_eq!(
        read(&Keyspace::new()),
        Reply::map([("hash-max-listpack-value", "64")])
    );
}

#[test]
fn info_counts_the_work_of_every_thread_until_it_is_reset() -> Result<()> {
    let (db, _clock) = with_clock().unwrap();
    db.set_ex("key", "value", Duration::from_secs(9))?;
    db.sadd("set", ["member"])?;
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let lines = ["GET key"; 100]
                    .into_iter()
                    .chain(["GET set", "GET", "NOPE"]);
                db.connect()
                    .execute_batch(lines.map(|line| line.split(' ')))
            });
        }
    });
    let mut connection = db.connect();
    assert_has(
        &text(&mut connection, "INFO everything"),
        &[
            "connected_clients:1\r",
            "total_connections_received:4\r",
            "total_commands_processed:303\r",
            "keyspace_hits:303\r",
            "total_error_replies:9\r",
            "cmdstat_get:calls=303,",
            "rejected_calls=3,failed_calls=3\r",
            "errorstat_ERR:count=6\r",
            "errorstat_WRONGTYPE:count=3\r",
            "db0:keys=2,expires=1,avg_ttl=9000\r",
            &format!("used_memory:{}\r", db.stats().used_memory),
        ],
    );

    run(&mut connection, "CONFIG RESETSTAT");
    assert_eq!((db.stats().hits, db.stats().keys), (0, 2));
    let info = text(&mut connection, "INFO all");
    assert_has(
        &info,
        &[
            "total_commands_processed:1\r",
            "cmdstat_config|resetstat:calls=1,",
        ],
    );
    assert!(!info.contains("cmdstat_get") && !info.contains("errorstat_"));
    Ok(())
}

#[test]
fn memory_usage_follows_the_size_of_the_value() -> Result<()> {
    let db = Keyspace::new();
    db.set("key", [0; 1000])?;
    let usage = run(&mut db.connect(), "MEMORY USAGE key SAMPLES 0");
    assert!((1000..1100).contains(&usage.as_integer().unwrap()));
    Ok(())
}

#[test]
fn help_names_every_subcommand() {
    let mut connection = Keyspace::builder()
        .cluster_rules()
        .build()
        .unwrap()
        .connect();
    let names = run(&mut connection, "COMMAND LIST FILTERBY PATTERN *|*");
    for name in names.as_array().unwrap() {
        let name = name.as_str().unwrap().to_uppercase();
        let (command, subcommand) = name.split_once('|').unwrap();
        assert_has(
            &connection.execute([command, "HELP"]).to_string(),
            &[&format!(") {subcommand}")],
        );
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs Redis 8.8"]
fn server_commands_answer_as_in_redis() {
    use crate::larder_server::LarderServer;
    use crate::redis_server::RedisServer;
    use crate::server::{Server, Step};

    let mut mismatches = Vec::new();
    for protocol in [2, 3] {
        let (mut larder, mut redis) = (LarderServer::default(), RedisServer::start());
        larder.start_over(protocol, 1);
        redis.start_over(protocol, 1);
        for line in include_str!("server_commands.txt").lines().skip(1) {
            let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
            let step = Step::new(0, &words);
            let replies = [larder.call(&step), redis.call(&step)];
            if replies[0] != replies[1] {
                mismatches.push((line, replies.map(|it| it.escape_ascii().to_string())));
            }
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}
