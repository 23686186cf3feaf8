//! Faults on demand, through `execute`, `execute_async` and `serve`.

use std::pin::pin;
use std::time::Duration;

use larder::prelude::*;
use larder::testing::Fault;
use larder::{Error, Result};

use crate::blocking::{finished, suspend};
use crate::fixtures::{MILLISECOND, with_clock};

const HOUR: Duration = Duration::from_secs(3600);

/// The code of each command's error, or `-` for any other reply.
fn codes(connection: &mut Connection, lines: &str) -> String {
    let code = |line: &str| {
        let reply = connection.execute(line.split(' '));
        let error = str::from_utf8(reply.as_error().unwrap_or(b"-")).unwrap();
        error.split(' ').next().unwrap().to_owned()
    };
    Vec::from_iter(lines.split("; ").map(code)).join(" ")
}

fn served(db: &Keyspace, requests: &str) -> String {
    let mut output = Vec::new();
    let connection = db.connect();
    connection
        .serve(requests.as_bytes(), &mut output, || ())
        .unwrap();
    String::from_utf8(output).unwrap()
}

#[test]
fn an_error_strikes_the_commands_that_the_real_one_would() -> Result<()> {
    for (fault, expected) in [
        (Fault::out_of_memory(), "OOM - - - - ERR"),
        (Fault::read_only(), "READONLY READONLY - - - ERR"),
        (Fault::loading(), "LOADING LOADING LOADING LOADING - ERR"),
        (Fault::moved("host:1"), "MOVED MOVED MOVED - - ERR"),
        (Fault::error("BUSY now"), "BUSY BUSY BUSY BUSY BUSY ERR"),
    ] {
        let db = Keyspace::new();
        let mut connection = db.connect();
        db.set("a", "old")?;
        db.inject(fault)?;
        let lines = "SET b 1; DEL c; GET a; PING; SELECT 0; SET a";
        assert_eq!(codes(&mut connection, lines), expected);
        assert_eq!(db.keys("*")?, ["a"]);
    }
    Ok(())
}

#[test]
fn commands_keys_and_counts_narrow_a_fault() -> Result<()> {
    let db = Keyspace::new();
    let fault = Fault::out_of_memory().command("mget").command("GET");
    let fault = db.inject(fault.key("cart:*").key("x").skip(1).times(2))?;
    let lines = "SET cart:1 1; GET user; GET cart:1; MGET user cart:2";
    assert_eq!(codes(&mut db.connect(), lines), "- - - OOM");
    assert_eq!(codes(&mut db.connect(), "GET x; GET x"), "OOM -");
    assert_eq!(fault.fired(), 2);

    db.inject(Fault::loading().times(0))?;
    db.inject(Fault::loading().command("config get"))?;
    db.inject(Fault::read_only().command("CLIENT"))?;
    let lines = "PING; CONFIG GET a; CONFIG RESETSTAT; CLIENT ID";
    assert_eq!(codes(&mut db.connect(), lines), "- LOADING - READONLY");
    Ok(())
}

#[test]
fn the_oldest_fault_strikes_until_it_is_removed_and_only_in_its_keyspace() -> Result<()> {
    let db = Keyspace::new();
    let (first, second) = (db.inject(Fault::read_only())?, db.inject(Fault::loading())?);
    assert_eq!(codes(&mut db.connect(), "SET a 1"), "READONLY");
    assert_eq!(codes(&mut Keyspace::new().connect(), "SET a 1"), "-");
    first.remove();
    assert_eq!(codes(&mut db.connect(), "SET a 1"), "LOADING");
    second.remove();
    assert_eq!(codes(&mut db.connect(), "SET a 1"), "-");
    assert_eq!((first.fired(), second.fired()), (1, 1));
    Ok(())
}

#[test]
fn threads_share_a_count_exactly() -> Result<()> {
    let db = Keyspace::new();
    let fault = db.inject(Fault::read_only().skip(50).times(300))?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| db.connect().execute_batch([["INCR", "n"]; 100]));
        }
    });
    assert_eq!((fault.fired(), db.get_as("n")?), (300, Some(100)));
    Ok(())
}

#[test]
fn a_fault_that_could_not_work_is_refused() {
    let db = Keyspace::new();
    for name in ["SETT", "", "SET key", "CONFIG NOPE"] {
        let error = db.inject(Fault::loading().command(name)).unwrap_err();
        assert_eq!(error.to_string(), format!("there is no command {name:?}"));
    }
    for fault in [
        Fault::error(""),
        Fault::error("A\r\n+OK"),
        Fault::moved("\n"),
    ] {
        assert!(matches!(db.inject(fault), Err(Error::InvalidArgument(_))));
    }
    assert_eq!(codes(&mut db.connect(), "PING"), "-");
}

#[test]
fn a_queued_command_meets_an_error_once_and_aborts_its_transaction() -> Result<()> {
    let db = Keyspace::new();
    let mut connection = db.connect();
    db.inject(Fault::out_of_memory().skip(1).times(1))?;
    let lines = "MULTI; INCR a; GET a; EXEC";
    assert_eq!(codes(&mut connection, lines), "- - - -");
    assert_eq!(codes(&mut connection, lines), "- OOM - EXECABORT");

    codes(&mut connection, "MULTI; INCR a");
    db.inject(Fault::read_only())?;
    assert_eq!(codes(&mut connection, "EXEC; EXEC"), "EXECABORT ERR");
    assert_eq!(db.get_as("a")?, Some(1));
    Ok(())
}

#[test]
#[cfg(feature = "lua")]
fn a_script_meets_the_faults_of_its_commands_and_a_typed_one_meets_none() -> Result<()> {
    let db = Keyspace::new();
    let fault = db.inject(Fault::read_only().key("b"))?;
    let script = "redis.call('set', 'a', 1) return redis.call('incr', 'b')";
    let reply = db.connect().execute(["EVAL", script, "0"]);
    assert!(reply.as_error().unwrap().starts_with(b"READONLY"));
    assert_eq!((fault.fired(), db.keys("*")?), (1, vec!["a".into()]));
    assert_eq!(db.eval(script, [""; 0], [""; 0])?.as_integer(), Some(1));
    Ok(())
}

#[test]
fn a_dropped_connection_gets_earlier_replies_and_runs_nothing_more() -> Result<()> {
    for (fault, count) in [(Fault::drop_before(), 1), (Fault::drop_after(), 2)] {
        let db = Keyspace::new();
        db.inject(fault.clone().skip(1).times(1))?;
        assert_eq!(served(&db, "INCR a\r\nINCR a\r\nINCR a\r\n"), ":1\r\n");
        assert_eq!(db.get_as("a")?, Some(count));

        let (fault, mut connection) = (db.inject(fault.skip(1))?, db.connect());
        assert_eq!(
            codes(&mut connection, "INCR b; INCR b; INCR b"),
            "- ERR ERR"
        );
        assert!(connection.is_closed());
        assert_eq!((db.get_as("b")?, fault.fired()), (Some(count), 1));
    }
    Ok(())
}

#[test]
fn a_drop_after_a_queued_command_waits_for_exec() -> Result<()> {
    let db = Keyspace::new();
    db.inject(Fault::drop_after().command("INCR"))?;
    assert_eq!(
        served(&db, "MULTI\r\nINCR a\r\nEXEC\r\n"),
        "+OK\r\n+QUEUED\r\n"
    );
    assert_eq!(db.get_as("a")?, Some(1));
    Ok(())
}

#[test]
fn a_drop_after_a_blocked_pop_loses_its_element() -> Result<()> {
    let db = Keyspace::new();
    let (fault, mut connection) = (db.inject(Fault::drop_after())?, db.connect());
    {
        let mut pop = pin!(connection.execute_async(["BLPOP", "jobs", "0"]));
        suspend(pop.as_mut());
        assert_eq!(fault.fired(), 0);
        db.rpush("jobs", ["lost", "next"])?;
        assert!(finished(pop).is_error());
    }
    assert!(connection.is_closed());
    assert_eq!((db.llen("jobs")?, fault.fired()), (1, 1));
    Ok(())
}

#[test]
fn a_delay_suspends_its_task_until_the_clock_passes_it() -> Result<()> {
    let (db, clock) = with_clock()?;
    let (fault, mut connection) = (db.inject(Fault::delay(HOUR).key("slow"))?, db.connect());
    let mut slow = pin!(connection.execute_async(["INCR", "slow"]));
    let woken = suspend(slow.as_mut());
    assert_eq!(codes(&mut db.connect(), "INCR fast"), "-");
    clock.advance(HOUR - MILLISECOND);
    assert!(woken.try_recv().is_err() && !db.exists("slow")?);
    clock.advance(MILLISECOND);
    assert!(woken.try_recv().is_ok());
    assert_eq!((finished(slow).as_integer(), fault.fired()), (Some(1), 1));
    Ok(())
}

#[test]
fn real_time_ends_a_delay_and_later_faults_follow_it() -> Result<()> {
    let (db, _clock) = with_clock()?;
    db.inject(Fault::delay(MILLISECOND))?;
    db.inject(Fault::delay(Duration::ZERO))?;
    db.inject(Fault::read_only().times(1))?;
    assert_eq!(codes(&mut db.connect(), "INCR a; INCR a"), "READONLY -");
    Ok(())
}

#[test]
fn a_delayed_command_may_go_on_to_block() -> Result<()> {
    let (db, clock) = with_clock()?;
    let mut connection = db.connect();
    db.inject(Fault::delay(HOUR))?;
    let mut pop = pin!(connection.execute_async(["BLPOP", "jobs", "0"]));
    suspend(pop.as_mut());
    clock.advance(HOUR);
    suspend(pop.as_mut());
    db.rpush("jobs", ["job"])?;
    assert_eq!(finished(pop), Reply::array(["jobs", "job"]));
    Ok(())
}

#[test]
fn a_delayed_command_that_is_cancelled_or_killed_never_runs() -> Result<()> {
    let (db, clock) = with_clock()?;
    let mut connection = db.connect();
    db.inject(Fault::delay(Duration::MAX).command("INCR"))?;
    suspend(pin!(connection.execute_async(["INCR", "a"])));
    assert_eq!(codes(&mut connection, "PING"), "-");

    let mut delayed = pin!(connection.execute_async(["INCR", "a"]));
    let woken = suspend(delayed.as_mut());
    db.connect().execute(["CLIENT", "KILL", "ID", "1"]);
    assert!(woken.try_recv().is_ok() && finished(delayed).is_error());
    clock.advance(HOUR);
    assert!(!db.exists("a")?);
    Ok(())
}

#[cfg(unix)]
mod over_a_socket {
    use std::io::{Read, Write};
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;

    #[test]
    fn a_delay_holds_back_the_rest_of_a_pipeline() -> anyhow::Result<()> {
        let (db, clock) = with_clock()?;
        let fault = db.inject(Fault::delay(HOUR).times(1))?;
        let ((mut client, socket), connection) = (UnixStream::pair()?, db.connect());
        let server = thread::spawn(move || {
            connection.serve(&socket, &socket, || _ = socket.shutdown(Shutdown::Both))
        });
        client.write_all(b"INCR a\r\nINCRBY a 10\r\nQUIT\r\n")?;
        while fault.fired() == 0 {
            thread::yield_now();
        }
        assert!(!db.exists("a")?);
        clock.advance(HOUR);
        let mut replies = String::new();
        client.read_to_string(&mut replies)?;
        assert_eq!(replies, ":1\r\n:11\r\n+OK\r\n");
        Ok(server.join().unwrap()?)
    }
}

#[cfg(all(unix, feature = "lua"))]
mod with_redis {
    use super::*;
    use crate::larder_server::LarderServer;
    use crate::redis_server::RedisServer;
    use crate::server::{Server, assert_same_replies, step};

    const BEFORE: &str = "SET|kept|1\nMULTI\nSET|a|1";
    const DURING: &str = "\
        SET|a|1\nGET|kept\nDEL|a\nPING\nPUBLISH|c|m\nPFCOUNT|a\nSET|a\nSELECT|0\nBLPOP|kept|1
        MULTI\nSET|a|1\nGET|a\nEXEC\nMULTI\nGET|kept\nEXEC\nEXEC
        EVAL|return redis.call('set', 'a', 1)|0
        EVAL|return redis.pcall('set', 'a', 1)|0
        EVAL|return redis.call('get', 'kept')|0
        EVAL|redis.call('del', 'a') return redis.call('set', 'b', 1)|0
        EVAL|#!lua~return 1|0
        EVAL|#!lua flags=no-writes~return 1|0
        EVAL|#!lua flags=allow-oom~return redis.call('set', 'b', 1)|0";

    fn compare(fault: Fault, cause: &str) {
        let (mut larder, mut redis) = (LarderServer::default(), RedisServer::start());
        assert_same_replies(&mut larder, &mut redis, BEFORE);
        larder.db.inject(fault).unwrap();
        assert_eq!(redis.call(&step(1, cause)), b"+OK\r\n");
        assert_same_replies(&mut larder, &mut redis, &format!("EXEC\n{DURING}"));
    }

    #[test]
    #[ignore = "needs Redis 8.8"]
    fn out_of_memory_is_a_full_redis() {
        compare(Fault::out_of_memory(), "CONFIG|SET|maxmemory|1");
    }

    #[test]
    #[ignore = "needs Redis 8.8"]
    fn read_only_is_a_replica() {
        let silent_primary = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = silent_primary.local_addr().unwrap().port();
        compare(Fault::read_only(), &format!("REPLICAOF|127.0.0.1|{port}"));
    }

    #[test]
    #[ignore = "needs Redis 8.8"]
    fn loading_is_a_redis_that_reads_its_file() {
        let mut saved = RedisServer::start();
        let fill = "EVAL|for i = 1, 50000 do redis.call('set', i, string.rep('x', 200)) end|0";
        for line in [fill, "CONFIG|SET|rdbcompression|no", "SAVE"] {
            saved.call(&step(0, line));
        }
        let mut redis = RedisServer::start_with(&[
            "--dir",
            saved.socket().parent().unwrap().to_str().unwrap(),
            "--key-load-delay",
            "1000",
            "--loading-process-events-interval-bytes",
            "1024",
        ]);
        let mut larder = LarderServer::default();
        larder.db.inject(Fault::loading()).unwrap();
        assert_same_replies(&mut larder, &mut redis, DURING);
    }
}
