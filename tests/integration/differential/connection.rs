//! Compares generated commands for passwords, users, tracking and settings.
//!
//! They change what a connection may do, and may close it. So an episode is one pipeline, sent to a
//! new server.

use std::io::{Read, Write};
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

const EPISODE_LEN: usize = 60;

/// Each reply as text. That of `HELLO` has the client's ID, so only its header is kept.
fn replies(mut output: &[u8]) -> Vec<String> {
    let read = || {
        let mut reply = Vec::new();
        frame::read(&mut output, &mut reply).ok()?;
        let is_hello = reply.windows(10).any(|it| it == b"standalone");
        let kept = if is_hello {
            frame::header(&reply)
        } else {
            &reply
        };
        Some(kept.escape_ascii().to_string())
    };
    std::iter::from_fn(read).collect()
}

fn ask_redis(requests: &[u8]) -> Vec<String> {
    let (redis, mut output) = (RedisServer::start(), Vec::new());
    let mut stream = UnixStream::connect(redis.socket()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(requests).unwrap();
    // Closing a connection that has unread requests resets it.
    let _ = stream.read_to_end(&mut output);
    replies(&output)
}

fn ask_larder(requests: &[u8]) -> Vec<String> {
    let (connection, mut output) = (Keyspace::new().connect(), Vec::new());
    connection.serve(requests, &mut output, || ()).unwrap();
    replies(&output)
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
        commands.push(vec!["QUIT".into()]);
        let mut requests = Vec::new();
        (commands.iter()).for_each(|argv| resp::encode_request(argv, &mut requests));

        let (expected, actual) = (ask_redis(&requests), ask_larder(&requests));
        let mut history = format!("seed {seed}");
        for (at, argv) in commands.iter().enumerate() {
            history += &format!("\n{}", argv.join(&b' ').escape_ascii());
            assert_eq!(actual.get(at), expected.get(at), "{history}");
        }
    }
}
