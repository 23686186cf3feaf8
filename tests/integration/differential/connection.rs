//! Compares generated commands for passwords, users, tracking and settings.
//!
//! They change what a connection may do, and may close it. So each episode has a new server.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use larder::{Keyspace, resp};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;

use super::Settings;
use super::generator::Generator;
use super::grammar::Grammar;
use crate::fixtures::PATIENCE;
use crate::frame;
use crate::redis_server::RedisServer;
use crate::server::Argv;

const EPISODE_LEN: usize = 60;

/// The next reply as text, unless the connection has ended. That of `HELLO` has the client's ID, so
/// only its header is kept.
fn read(input: &mut impl BufRead) -> Option<String> {
    let mut reply = Vec::new();
    frame::read(input, &mut reply).ok()?;
    let is_hello = reply.windows(10).any(|it| it == b"standalone");
    let kept = if is_hello {
        frame::header(&reply)
    } else {
        &reply
    };
    Some(kept.escape_ascii().to_string())
}

fn encode(argv: &Argv) -> Vec<u8> {
    let mut request = Vec::new();
    resp::encode_request(argv, &mut request);
    request
}

/// One command at a time, since Redis drops a `WRONGPASS` while earlier replies are unsent.
fn ask_redis(commands: &[Argv]) -> Vec<String> {
    let redis = RedisServer::start();
    let stream = UnixStream::connect(redis.socket()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut input = BufReader::new(&stream);
    let ask = |argv| {
        (&stream).write_all(&encode(argv)).ok()?;
        read(&mut input)
    };
    commands.iter().map_while(ask).collect()
}

fn ask_larder(commands: &[Argv]) -> Vec<String> {
    let requests = Vec::from_iter(commands.iter().flat_map(encode));
    let (connection, mut output) = (Keyspace::new().connect(), Vec::new());
    connection.serve(&requests[..], &mut output, || ()).unwrap();
    let mut output = &output[..];
    std::iter::from_fn(|| read(&mut output)).collect()
}

#[test]
#[ignore = "needs Redis 8.8"]
fn connections_change_as_those_of_redis_do() {
    let settings = Settings::from_env();
    let grammar = Grammar::parse(&[("connection", include_str!("grammar/connection.txt"))]);
    for seed in (settings.seed..).take(settings.commands.div_ceil(10 * EPISODE_LEN)) {
        let mut generator = Generator::new(&grammar, seed);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut commands = Vec::from_iter((0..EPISODE_LEN).map(|_| {
            let line = grammar.lines.choose_weighted(&mut rng, |line| line.weight);
            generator.words(&line.unwrap().pattern)
        }));
        // On a busy machine any command may be slow.
        let opening = ["CONFIG", "SET", "slowlog-log-slower-than", "-1"];
        commands.insert(0, opening.map(Vec::from).into());

        let (expected, actual) = (ask_redis(&commands), ask_larder(&commands));
        assert_eq!(expected[0], r"+OK\r\n");
        let mut history = format!("seed {seed}");
        for (at, argv) in commands.iter().enumerate() {
            history += &format!("\n{}", argv.join(&b' ').escape_ascii());
            assert_eq!(actual.get(at), expected.get(at), "{history}");
        }
    }
}
