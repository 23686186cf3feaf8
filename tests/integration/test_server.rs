//! `testing::Server`, the loopback fixture.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use larder::cache::RedisLink;
use larder::persistence::{Durability, Fsync};
use larder::prelude::*;
use larder::pubsub::BufferLimit;
use larder::script::ScriptLimits;
use larder::testing::{Fault, ManualClock, Server};
use redis::{Client, TypedCommands};

use crate::fixtures::{MILLISECOND, MINUTE, PATIENCE, with_clock};

/// A client that sends inline commands and reads lines.
struct Raw(BufReader<TcpStream>);

impl Raw {
    fn to(server: &Server) -> Result<Self> {
        let stream = TcpStream::connect(server.address())?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn send(&mut self, command: &str) -> Result<()> {
        let request = format!("{command}\r\n");
        Ok(self.0.get_mut().write_all(request.as_bytes())?)
    }

    /// Empty once the connection is closed.
    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line.trim_end().into())
    }

    fn ask(&mut self, command: &str) -> Result<String> {
        self.send(command).and_then(|()| self.line())
    }
}

fn open(db: &Keyspace) -> Result<Server> {
    Ok(Server::builder().no_password().start(db)?)
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(MILLISECOND);
    }
}

#[test]
fn what_arrived_before_a_round_trip_runs_before_what_follows_it() -> Result<()> {
    let server = open(&Keyspace::new())?;
    let (mut publisher, mut old) = (Raw::to(&server)?, Raw::to(&server)?);
    for round in 0..500 {
        // The new connection may not even have been accepted.
        let mut new = Raw::to(&server)?;
        new.send(&format!("SUBSCRIBE {round}"))?;
        old.send(&format!("SUBSCRIBE {round}"))?;
        assert_eq!(publisher.ask("PING")?, "+PONG");
        assert_eq!(publisher.ask(&format!("PUBLISH {round} hi"))?, ":2");
    }
    Ok(())
}

#[test]
fn requests_run_in_the_order_in_which_they_arrived() -> Result<()> {
    let server = open(&Keyspace::new())?;
    let mut clients = [Raw::to(&server)?, Raw::to(&server)?, Raw::to(&server)?];
    for client in &mut clients {
        client.ask("PING")?;
    }
    for round in 0..500 {
        clients.rotate_left(1);
        let senders = [0, 0, 1, 2];
        (senders.iter()).try_for_each(|&sender| clients[sender].send("INCR n"))?;
        for (place, sender) in senders.into_iter().enumerate() {
            let expected = format!(":{}", senders.len() * round + place + 1);
            assert_eq!(clients[sender].line()?, expected);
        }
    }
    Ok(())
}

#[test]
fn what_a_pause_held_back_runs_in_order_and_before_what_follows() -> Result<()> {
    let server = open(&Keyspace::new())?;
    let mut admin = Raw::to(&server)?;
    let mut writers = [Raw::to(&server)?, Raw::to(&server)?];
    for round in 0..300 {
        writers.reverse();
        admin.ask("CLIENT PAUSE 600000 WRITE")?;
        for writer in &mut writers {
            writer.send(&format!("RPUSH {round} job"))?;
            admin.ask("PING")?;
        }
        admin.ask("CLIENT UNPAUSE")?;
        assert_eq!(admin.ask(&format!("LLEN {round}"))?, ":2");
        assert_eq!([writers[0].line()?, writers[1].line()?], [":1", ":2"]);
    }
    Ok(())
}

#[test]
fn only_the_url_lets_a_client_in() -> Result<()> {
    let db = Keyspace::builder().seed(1).build()?;
    let (server, second, unguarded) = (Server::start(&db)?, Server::start(&db)?, open(&db)?);
    assert_ne!(server.password(), second.password());
    let mut stranger = Raw::to(&server)?;
    assert!(stranger.ask("GET a")?.starts_with("-NOAUTH"));
    assert!(
        stranger
            .ask("AUTH default guess")?
            .starts_with("-WRONGPASS")
    );
    assert!(stranger.ask("AUTH \"\"")?.starts_with("-WRONGPASS"));
    drop(second);
    assert!(stranger.ask("GET a")?.starts_with("-NOAUTH"));
    for url in [
        server.url(),
        server.url() + "/3?protocol=resp3",
        unguarded.url(),
    ] {
        assert_eq!(Client::open(url)?.get_connection()?.ping()?, "PONG");
    }
    assert!(db.connect().execute(["SET", "a", "1"]).is_ok());
    Ok(())
}

#[test]
fn a_chosen_user_is_the_only_way_in() -> Result<()> {
    let db = Keyspace::new();
    let server = Server::builder().user("app@x", "p:w/?# %é").start(&db)?;
    let mut connection = Client::open(server.url())?.get_connection()?;
    let name: String = redis::cmd("ACL").arg("WHOAMI").query(&mut connection)?;
    assert_eq!(name, "app@x");
    let mut stranger = Raw::to(&server)?;
    assert!(stranger.ask("AUTH default x")?.starts_with("-WRONGPASS"));
    assert!(stranger.ask("PING")?.starts_with("-NOAUTH"));
    db.connect().execute(["ACL", "DELUSER", "app@x"]);
    assert!(connection.ping().is_err());
    assert!(Server::builder().user("a b", "c").start(&db).is_err());
    assert!(Server::builder().user("a", "").start(&db).is_err());
    Ok(())
}

#[test]
fn requirepass_replaces_the_password() -> Result<()> {
    let server = Server::builder().password("old").start(&Keyspace::new())?;
    let mut admin = Client::open(server.url())?.get_connection()?;
    let config = |words: &[&str]| redis::cmd("CONFIG").arg(words).clone();
    let shown: [String; 2] = config(&["GET", "requirepass"]).query(&mut admin)?;
    assert_eq!(shown[1], "old");
    config(&["SET", "requirepass", "new"]).exec(&mut admin)?;
    assert!(Raw::to(&server)?.ask("AUTH old")?.starts_with("-WRONGPASS"));
    assert_eq!(Raw::to(&server)?.ask("AUTH new")?, "+OK");
    Ok(())
}

#[tokio::test]
async fn the_clock_faults_and_the_record_work_for_a_sync_client_in_a_task() -> Result<()> {
    let (db, clock): (_, ManualClock) = with_clock()?;
    let server = Server::start(&db)?;
    let mut redis = Client::open(server.url())?.get_connection()?;
    let record = db.record_commands();
    redis.set_ex("code", 4711, 60)?;
    clock.advance(2 * MINUTE);
    assert!(!redis.exists("code")?);
    db.inject(Fault::drop_after().command("INCRBY"))?;
    assert!(redis.incr("n", 1).unwrap_err().is_connection_dropped());
    assert_eq!(
        record.take(),
        ["SETEX code 60 4711", "EXISTS code", "INCRBY n 1"]
    );
    Ok(())
}

#[test]
fn stopping_closes_everything_and_keeps_the_port_and_the_data() -> Result<()> {
    let db = Keyspace::new();
    let mut server = open(&db)?;
    let (url, mut blocked) = (server.url(), Raw::to(&server)?);
    blocked.send("BLPOP jobs 0")?;
    eventually(|| db.stats().blocked == 1);
    server.stop();
    assert_eq!((blocked.line()?.as_str(), db.stats().blocked), ("", 0));
    assert!(Raw::to(&server).is_err());
    db.rpush("jobs", ["kept"])?;
    server.restart()?;
    let mut client = Raw::to(&server)?;
    assert_eq!(
        (client.ask("LLEN jobs")?.as_str(), server.url()),
        (":1", url)
    );
    let address = server.address();
    let taken = Server::builder().port(server.port()).start(&db);
    let message = taken.unwrap_err().to_string();
    assert!(message.starts_with(&format!("cannot listen on {address}")));
    drop(server);
    assert_eq!(client.line()?, "");
    // A process that another test is starting has a copy of the socket for a moment.
    eventually(|| TcpListener::bind(address).is_ok());
    Ok(())
}

#[test]
fn a_client_that_has_left_is_sent_no_element() -> Result<()> {
    let db = Keyspace::new();
    let server = open(&db)?;
    let mut producer = Raw::to(&server)?;
    for round in 1..=100 {
        let mut worker = Raw::to(&server)?;
        worker.send(&format!("BLPOP {round} 0"))?;
        producer.ask("PING")?;
        worker.0.get_ref().shutdown(Shutdown::Both)?;
        producer.send(&format!("RPUSH {round} job"))?;
        producer.line()?;
        assert_eq!(producer.ask("DBSIZE")?, format!(":{round}"));
    }
    Ok(())
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody_and_loses_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let durability = Durability::default().fsync(Fsync::Always);
    let db = Keyspace::builder().durability(durability).open(&folder)?;
    db.set("large", vec![b'x'; 1 << 20])?;
    let server = open(&db)?;
    let mut hoarder = Raw::to(&server)?;
    hoarder.send(&"GET large\r\nINCR n\r\n".repeat(40))?;
    hoarder.0.get_ref().shutdown(Shutdown::Write)?;
    assert_eq!(Raw::to(&server)?.ask("SET a 1")?, "+OK");
    let mut replies = Vec::new();
    hoarder.0.read_to_end(&mut replies)?;
    assert!(replies.len() > 40 << 20 && replies.ends_with(b":40\r\n"));
    Ok(())
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped() -> Result<()> {
    let limit = BufferLimit {
        messages: 8,
        ..BufferLimit::default()
    };
    let db = Keyspace::builder().subscriber_buffer(limit).build()?;
    let server = open(&db)?;
    let (mut subscriber, mut other) = (Raw::to(&server)?, Raw::to(&server)?);
    subscriber.ask("SUBSCRIBE news")?;
    while db.publish("news", vec![0; 1 << 20])? == 1 {
        other.ask("PING")?;
    }
    eventually(|| subscriber.send("PING").is_err());
    Ok(())
}

#[test]
fn a_stranger_who_does_not_read_is_dropped() -> Result<()> {
    let server = Server::start(&Keyspace::new())?;
    let (mut stranger, requests) = (Raw::to(&server)?, "HELLO\r\n".repeat(10_000));
    assert!((0..2000).any(|_| stranger.send(&requests).is_err()));
    Ok(())
}

#[test]
fn a_panic_of_the_users_code_costs_one_connection() -> Result<()> {
    struct Fragile;
    impl larder::Clock for Fragile {
        fn now(&self) -> std::time::SystemTime {
            let is_broken = BROKEN.swap(false, std::sync::atomic::Ordering::Relaxed);
            assert!(!is_broken, "the clock breaks");
            std::time::SystemTime::now()
        }
    }
    static BROKEN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    let server = open(&Keyspace::builder().clock(Fragile).build()?)?;
    let (mut first, mut second) = (Raw::to(&server)?, Raw::to(&server)?);
    for client in [&mut first, &mut second] {
        client.ask("PING")?;
    }
    BROKEN.store(true, std::sync::atomic::Ordering::Relaxed);
    assert_eq!(first.ask("TIME").unwrap_or_default(), "");
    BROKEN.store(true, std::sync::atomic::Ordering::Relaxed);
    assert_eq!(Raw::to(&server)?.ask("PING").unwrap_or_default(), "");
    assert_eq!(second.ask("PING")?, "+PONG");
    Ok(())
}

#[test]
fn a_script_of_another_thread_is_busy_and_can_be_killed() -> Result<()> {
    let db = Keyspace::new();
    db.set_script_limits(ScriptLimits {
        time: 2 * PATIENCE,
        ..ScriptLimits::default()
    })?;
    let server = open(&db)?;
    let mut client = Raw::to(&server)?;
    client.ask("CONFIG SET busy-reply-threshold 1")?;
    let script = thread::spawn(move || db.eval("while true do end", [""; 0], [""; 0]));
    eventually(|| client.ask("PING").unwrap().starts_with("-BUSY"));
    assert_eq!(client.ask("SCRIPT KILL")?, "+OK");
    let error = script.join().unwrap().unwrap_err();
    assert!(error.to_string().contains("Script killed by user"));
    assert_eq!(client.ask("PING")?, "+PONG");
    Ok(())
}

#[test]
fn another_protocol_shares_the_port_only_without_a_password() -> Result<()> {
    let db = Keyspace::new();
    let greet = |mut socket: TcpStream| {
        socket.read_exact(&mut [0; 3]).unwrap();
        socket.write_all(b"hello\n").unwrap();
    };
    let builder = Server::builder().hand_over(|first| first[0] == b'!', greet);
    let (guarded, server) = (
        builder.clone().start(&db)?,
        builder.no_password().start(&db)?,
    );
    assert_eq!(Raw::to(&server)?.ask("!")?, "hello");
    assert_eq!(Raw::to(&server)?.ask("PING")?, "+PONG");
    assert!(Raw::to(&guarded)?.ask("!")?.starts_with("-ERR unknown"));
    Ok(())
}

#[test]
fn two_level_caches_keep_each_other_current_through_a_restart() -> Result<()> {
    let shared = Keyspace::new();
    let mut server = Server::start(&shared)?;
    let cache = || -> Result<Cache<String>> {
        let link = RedisLink::new(Client::open(server.url())?)?;
        eventually(|| link.ping().is_ok());
        Ok(Cache::builder(&Keyspace::new(), "name")
            .second_level(link)
            .build()?)
    };
    let (here, there) = (cache()?, cache()?);
    let becomes = |name: &str| {
        eventually(|| {
            let _while_the_link_is_down = here.insert(42, &name.into());
            there.get(42).is_ok_and(|it| it.as_deref() == Some(name))
        });
    };
    becomes("Ann");
    assert_eq!(shared.dbsize()?, 1);
    becomes("Bo");
    server.restart()?;
    becomes("Cy");
    shared.flushall()?;
    eventually(|| there.get(42).is_ok_and(|it| it.is_none()));
    Ok(())
}
