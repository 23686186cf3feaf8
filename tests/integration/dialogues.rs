//! Plays `dialogues.txt` on a test server, and on Redis, whose replies it holds.

use std::collections::HashMap;
use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use larder::Keyspace;
use larder::script::ScriptLimits;
use larder::testing::Server;

use crate::fixtures::{MILLISECOND, PATIENCE};
use crate::frame;
use crate::redis_server::RedisServer;

/// Whether `reply` is `pattern`, in which `…` stands for any text.
fn matches(pattern: &str, reply: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else {
        return pattern == reply;
    };
    let reply = reply.strip_prefix(start);
    reply
        .is_some_and(|it| (0..=it.len()).any(|at| it.get(at..).is_some_and(|it| matches(rest, it))))
}

fn read(client: &mut BufReader<impl Read>) -> String {
    let mut reply = Vec::new();
    match frame::read(client, &mut reply) {
        Ok(()) => String::from_utf8_lossy(&reply)
            .replace("\r\n", " ")
            .trim()
            .into(),
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => "silence".into(),
        Err(_) => "closed".into(),
    }
}

/// Fails at the first reply that differs.
fn play<S: Read + Write>(dialogue: &str, connect: impl Fn() -> S) -> Result<(), String> {
    let (mut clients, mut ids) = (HashMap::new(), Vec::<(String, String)>::new());
    for line in dialogue.lines().skip(1).filter(|line| !line.is_empty()) {
        let line = (ids.iter()).fold(line.to_owned(), |line, (name, id)| line.replace(name, id));
        let (request, expected) = line.split_once(" => ").unwrap_or((&line, ""));
        let (number, mode, command) = (&request[..1], &request[1..2], request[2..].trim());
        let client =
            (clients.entry(number.to_owned())).or_insert_with(|| BufReader::new(connect()));
        let started = Instant::now();
        loop {
            if mode != "<" {
                let request = format!("{command}\r\n");
                client.get_mut().write_all(request.as_bytes()).unwrap();
            }
            let reply = if mode == ">" { "".into() } else { read(client) };
            if command == "CLIENT ID" {
                ids.push((format!("@{number}"), reply[1..].into()));
            }
            if matches(expected, &reply) {
                break;
            } else if mode != "?" || started.elapsed() > PATIENCE {
                return Err(format!("{line}\n  but got {reply}"));
            }
            std::thread::sleep(MILLISECOND);
        }
    }
    Ok(())
}

fn play_all(play: impl Fn(&str) -> Result<(), String>) {
    let dialogues = include_str!("dialogues.txt").split("\n## ").skip(1);
    let failures = Vec::from_iter(dialogues.filter_map(|it| play(it).err()));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn larder_says_what_redis_said() {
    play_all(|dialogue| {
        let db = Keyspace::new();
        let limits = ScriptLimits {
            time: 2 * PATIENCE,
            ..ScriptLimits::default()
        };
        db.set_script_limits(limits).unwrap();
        let server = Server::builder().no_password().start(&db).unwrap();
        play(dialogue, || {
            let stream = TcpStream::connect(server.address()).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream
        })
    });
}

#[test]
#[ignore = "needs Redis 8.8"]
fn redis_still_says_so() {
    play_all(|dialogue| {
        let redis = RedisServer::start();
        play(dialogue, || {
            let stream = UnixStream::connect(redis.socket()).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream
        })
    });
}
