//! A connection served over a byte stream.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use larder::prelude::*;

/// Keeps each write apart.
#[derive(Default)]
struct Writes(Vec<String>);

impl Write for Writes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(String::from_utf8_lossy(bytes).into_owned());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn writes_for(db: &Keyspace, input: &str) -> Vec<String> {
    let mut writes = Writes::default();
    db.connect()
        .serve(input.as_bytes(), &mut writes, || ())
        .unwrap();
    writes.0
}

fn client_of(db: &Keyspace) -> (UnixStream, JoinHandle<io::Result<()>>) {
    let (client, socket) = UnixStream::pair().unwrap();
    let connection = db.connect();
    let serve = move || connection.serve(&socket, &socket, || _ = socket.shutdown(Shutdown::Both));
    (client, thread::spawn(serve))
}

#[test]
fn a_pipeline_is_answered_in_one_write() {
    let input = "*1\r\n$4\r\nPING\r\n\r\nSET a 'b c'\r\nGET a\r\n*1\r\n$4\r\nPI";
    assert_eq!(
        writes_for(&Keyspace::new(), input),
        ["+PONG\r\n+OK\r\n$3\r\nb c\r\n"]
    );
}

#[test]
fn hello_changes_the_encoding_from_its_own_reply_on() {
    let output = writes_for(&Keyspace::new(), "GET a\r\nHELLO 3\r\nGET a\r\n").concat();
    assert!(output.starts_with("$-1\r\n%7\r\n") && output.ends_with("_\r\n"));
}

#[test]
fn nothing_runs_after_quit_a_protocol_error_or_an_http_request() {
    let db = Keyspace::new();
    for (first, reply) in [
        ("QUIT", "+OK\r\n"),
        (
            "*1\r\n$9999999999",
            "-ERR Protocol error: invalid bulk length\r\n",
        ),
        ("POST / HTTP/1.1", ""),
        ("Host: localhost", ""),
    ] {
        assert_eq!(
            writes_for(&db, &format!("{first}\r\nSET a b\r\n")).concat(),
            reply
        );
    }
    assert_eq!(db.stats().keys, 0);
}

#[test]
fn a_reply_too_large_to_encode_becomes_an_error() {
    let db = Keyspace::new();
    db.set("k", vec![0; 1 << 20]).unwrap();
    let output = writes_for(&db, &format!("MGET{}\r\nPING\r\n", " k".repeat(2000))).concat();
    assert_eq!(
        output,
        "-ERR reply exceeds maximum allowed size (1 GiB)\r\n+PONG\r\n"
    );
}

#[test]
fn a_client_may_send_everything_before_it_reads() {
    let (mut client, server) = client_of(&Keyspace::new());
    let word = "x".repeat(10_000);
    let echo = format!("*2\r\n$4\r\nECHO\r\n$10000\r\n{word}\r\n");
    client.write_all(echo.repeat(1000).as_bytes()).unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    assert!(io::read_to_string(client).unwrap() == format!("$10000\r\n{word}\r\n").repeat(1000));
    server.join().unwrap().unwrap();
}

#[test]
fn killing_an_idle_client_hangs_up_on_it() {
    let db = Keyspace::new();
    let (mut client, server) = client_of(&db);
    client.write_all(b"PING\r\n").unwrap();
    client.read_exact(&mut [0; 7]).unwrap();
    assert_eq!(
        db.connect().execute(["CLIENT", "KILL", "ID", "1"]),
        1.into()
    );
    server.join().unwrap().unwrap();
    assert_eq!(io::read_to_string(client).unwrap(), "");
}

#[test]
fn a_failed_write_ends_serving_with_its_error() {
    let (mut client, socket) = UnixStream::pair().unwrap();
    client.write_all(b"PING\r\n").unwrap();
    let hang_up = || _ = socket.shutdown(Shutdown::Both);
    let served = Keyspace::new()
        .connect()
        .serve(&socket, &mut [0; 2][..], hang_up);
    assert_eq!(served.unwrap_err().kind(), io::ErrorKind::WriteZero);
}

#[test]
fn a_failed_read_ends_serving_with_its_error() {
    let (_client, socket) = UnixStream::pair().unwrap();
    socket.set_nonblocking(true).unwrap();
    let served = Keyspace::new().connect().serve(&socket, io::sink(), || ());
    assert_eq!(served.unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

/// The reply to `PING` is sent once the command after it is waiting.
fn block(client: &mut UnixStream, then: &str) {
    let requests = format!("PING\r\nBLPOP jobs 0\r\n{then}");
    client.write_all(requests.as_bytes()).unwrap();
    client.read_exact(&mut [0; 7]).unwrap();
}

#[test]
fn commands_behind_a_blocked_one_run_after_it() {
    let db = Keyspace::new();
    let (mut client, server) = client_of(&db);
    block(&mut client, "LLEN jobs\r\nQUIT\r\n");
    db.rpush("jobs", ["a", "b"]).unwrap();
    assert_eq!(
        io::read_to_string(client).unwrap(),
        "*2\r\n$4\r\njobs\r\n$1\r\na\r\n:1\r\n+OK\r\n"
    );
    server.join().unwrap().unwrap();
    assert_eq!(db.llen("jobs"), Ok(1));
}

#[test]
fn a_blocked_client_that_leaves_or_is_killed_takes_nothing() {
    for is_killed in [false, true] {
        let db = Keyspace::new();
        let (mut client, server) = client_of(&db);
        block(&mut client, "DEL jobs\r\n");
        if is_killed {
            db.connect().execute(["CLIENT", "KILL", "ID", "1"]);
        } else {
            client.shutdown(Shutdown::Write).unwrap();
        }
        server.join().unwrap().unwrap();
        db.rpush("jobs", ["a"]).unwrap();
        assert_eq!((db.llen("jobs"), db.stats().blocked), (Ok(1), 0));
    }
}

#[test]
fn an_element_that_cannot_be_sent_goes_back() {
    let db = Keyspace::new();
    let (mut client, socket) = UnixStream::pair().unwrap();
    client.write_all(b"BLPOP jobs 0\r\n").unwrap();
    let hang_up = || _ = socket.shutdown(Shutdown::Both);
    thread::scope(|scope| {
        let server = scope.spawn(|| db.connect().serve(&socket, &mut [0; 2][..], hang_up));
        while db.stats().blocked == 0 {
            thread::yield_now();
        }
        db.rpush("jobs", ["a"]).unwrap();
        assert!(server.join().unwrap().is_err());
    });
    assert_eq!(db.lrange("jobs", ..).unwrap(), ["a"]);
}
