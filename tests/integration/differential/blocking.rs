//! Compares connections that block: who waits, who is served by which command, and with what.
//!
//! After each step, every reply that larder has is read from Redis too, and Redis must then have
//! as many blocked clients. No timeout is short enough to fire.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use larder::prelude::*;
use larder::resp::encode_reply;

use super::generator::Generator;
use super::grammar::Grammar;
use super::{EPISODE_LEN, Settings};
use crate::frame;
use crate::redis_server::RedisServer;
use crate::server::{Argv, Server, Step};

/// The grammar's group whose lines are played here, and nowhere else.
pub const GROUP: &str = "blocking";

const CLIENTS: usize = 6;
/// The connection to Redis that watches the others.
const OBSERVER: usize = usize::MAX;

type Call = Pin<Box<dyn Future<Output = (Connection, Reply)>>>;

/// One client of both servers.
struct Client {
    larder_id: String,
    redis_id: String,
    idle: Option<Connection>,
    call: Option<Call>,
    in_multi: bool,
}

struct Game<'a> {
    db: Keyspace,
    redis: &'a mut RedisServer,
    clients: Vec<Client>,
    transcript: String,
    late_replies: usize,
}

impl<'a> Game<'a> {
    fn start(redis: &'a mut RedisServer, seed: u64) -> Self {
        let (db, protocol) = (Keyspace::new(), 2 + (seed % 2) as u8);
        redis.start_over(protocol, CLIENTS);
        let client = |number| {
            let mut connection = db.connect();
            connection.execute(["HELLO", &protocol.to_string()]);
            let id = redis.call(&Step::new(number, &[b"CLIENT", b"ID"]));
            Client {
                larder_id: connection.id().to_string(),
                redis_id: frame::integer(&id).unwrap().to_string(),
                idle: Some(connection),
                call: None,
                in_multi: false,
            }
        };
        Self {
            clients: (0..CLIENTS).map(client).collect(),
            db,
            redis,
            transcript: format!("LARDER_DIFF_SEED={seed}, RESP{protocol}\n"),
            late_replies: 0,
        }
    }

    /// Gives the step to the next client that is free, or makes its own client free.
    fn play(&mut self, step: &Step) {
        let mut turns = (0..CLIENTS).map(|turn| (step.connection + turn) % CLIENTS);
        let free = turns.find(|&number| self.clients[number].idle.is_some());
        let number = free.unwrap_or_else(|| {
            self.unblock(step.connection, ["TIMEOUT", "ERROR"][step.argv.len() % 2]);
            step.connection
        });
        // Redis leaves clients blocked when it stores over a value of another type, which is a bug.
        let stored = step.after(&["STORE", "ZUNIONSTORE", "ZRANGESTORE"], 1);
        for destination in stored {
            self.send(number, vec!["DEL".into(), destination.into()]);
        }
        // Redis visits the keys of a swapped database in the order of a randomly seeded table.
        let is_racy = self.db.stats().blocked > 1 || self.clients[number].in_multi;
        if step.name() != "SWAPDB" || !is_racy {
            self.send(number, step.argv.clone());
        }
    }

    fn send(&mut self, number: usize, argv: Argv) {
        let words = argv.join(&b' ');
        self.transcript += &format!("{number}> {}\n", words.escape_ascii());
        let step = Step {
            connection: number,
            argv,
        };
        self.redis.send(&step);
        let client = &mut self.clients[number];
        match step.name().as_str() {
            "MULTI" => client.in_multi = true,
            "EXEC" | "DISCARD" if step.argv.len() == 1 => client.in_multi = false,
            _ => {}
        }
        let mut connection = client.idle.take().unwrap();
        client.call = Some(Box::pin(async move {
            let reply = connection.execute_async(&step.argv).await;
            (connection, reply)
        }));
        self.compare_reply(number);
        self.compare_waits();
    }

    fn unblock(&mut self, number: usize, reason: &str) {
        self.transcript += &format!("{number} is unblocked by {reason}\n");
        let client = &self.clients[number];
        let ours = ["CLIENT", "UNBLOCK", &client.larder_id, reason];
        let theirs = ["CLIENT", "UNBLOCK", &client.redis_id, reason].map(str::as_bytes);
        assert_eq!(
            self.db.connect().execute(ours).as_integer(),
            frame::integer(&self.redis.call(&Step::new(OBSERVER, &theirs)))
        );
        self.compare_waits();
    }

    /// Compares the client's reply, if larder has one, and returns whether it had.
    fn compare_reply(&mut self, number: usize) -> bool {
        let client = &mut self.clients[number];
        let context = &mut Context::from_waker(Waker::noop());
        let polled = client.call.as_mut().map(|call| call.as_mut().poll(context));
        let Some(Poll::Ready((connection, reply))) = polled else {
            return false;
        };
        let mut ours = Vec::new();
        encode_reply(&reply, connection.protocol(), &mut ours);
        (client.idle, client.call) = (Some(connection), None);
        self.transcript += &format!("{number}< {}\n", ours.escape_ascii());
        let theirs = (self.redis.receive(number)).unwrap_or_else(|error| error.to_string().into());
        assert!(
            ours == theirs,
            "{}but Redis gave {}",
            self.transcript,
            theirs.escape_ascii()
        );
        true
    }

    fn compare_waits(&mut self) {
        self.late_replies += (0..CLIENTS).filter(|&it| self.compare_reply(it)).count();
        let expected = format!("\nblocked_clients:{}\r", self.db.stats().blocked);
        let (info, started) = (Step::new(OBSERVER, &[b"INFO", b"clients"]), Instant::now());
        // Redis may not have read the last command yet.
        while !String::from_utf8_lossy(&self.redis.call(&info)).contains(&expected) {
            let is_patient = started.elapsed() < Duration::from_secs(10);
            assert!(is_patient, "{}but Redis has no{expected}", self.transcript);
        }
    }

    fn compare_what_is_left(&mut self) {
        (0..CLIENTS).for_each(|number| self.unblock(number, "TIMEOUT"));
        let mut ask = |line: &str| self.send(0, line.split(' ').map(Vec::from).collect());
        for db in 0..2 {
            ask(&format!("SELECT {db}"));
            for key in ["q1", "q2", "q3", "z1", "z2"] {
                ask(&format!("LRANGE {key} 0 -1"));
                ask(&format!("ZRANGE {key} 0 -1 WITHSCORES"));
            }
            for pending in ["x1 g1", "x1 g2", "x2 g1", "x2 g2"] {
                ask(&format!("XPENDING {pending}"));
            }
        }
    }
}

#[test]
#[ignore = "needs Redis 8.8"]
fn larder_blocks_as_redis_does() {
    let (grammar, settings) = (Grammar::load(), Settings::from_env());
    let lines: Vec<_> = (grammar.lines.iter())
        .filter(|line| line.group == GROUP && !settings.excludes(line.name))
        .collect();
    let (mut redis, mut commands, mut late_replies) = (RedisServer::start(), 0, 0);
    for seed in (settings.seed..).take(settings.commands.div_ceil(EPISODE_LEN)) {
        let steps = Generator::new(&grammar, seed).steps(&[], &lines, EPISODE_LEN, CLIENTS);
        let mut game = Game::start(&mut redis, seed);
        steps.iter().for_each(|step| game.play(step));
        game.compare_what_is_left();
        commands += steps.len();
        late_replies += game.late_replies;
    }
    println!("{commands} commands agreed, {late_replies} of them after waiting");
    assert!(late_replies > 0);
}
