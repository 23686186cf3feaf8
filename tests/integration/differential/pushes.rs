//! Compares what is pushed: keyspace notifications, invalidations, and pub/sub between connections.
//!
//! Both servers are behind sockets. After each command, every connection is sent a `PING`, and all
//! that it receives before the answer is compared.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use larder::{Keyspace, resp};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::generator::Generator;
use super::grammar::Grammar;
use super::{EPISODE_LEN, Settings};
use crate::frame::{self, bulk, children, is_error};
use crate::redis_server::RedisServer;
use crate::server::{Argv, Server, Step};

const MARK: &str = "end of the exchange";

const PATIENCE: Duration = Duration::from_secs(20);

type Frames = Vec<Vec<u8>>;

struct Client(BufReader<UnixStream>);

impl Client {
    /// Sends `commands`, and returns every reply and push up to then.
    fn exchange(&mut self, commands: &[Argv]) -> Frames {
        let mut requests = Vec::new();
        for argv in commands {
            resp::encode_request(argv, &mut requests);
        }
        resp::encode_request(&["PING", MARK], &mut requests);
        self.0.get_mut().write_all(&requests).unwrap();
        let mut read = || {
            let mut frame = Vec::new();
            frame::read(&mut self.0, &mut frame).unwrap();
            Some(frame).filter(|frame| !frame.trim_ascii_end().ends_with(MARK.as_bytes()))
        };
        std::iter::from_fn(&mut read).collect()
    }
}

/// A connection to each server: Redis's, then larder's.
struct Twins([Client; 2]);

impl Twins {
    fn open(redis: &RedisServer, db: &Keyspace) -> Self {
        let ((near, far), connection) = (UnixStream::pair().unwrap(), db.connect());
        thread::spawn(move || connection.serve(&far, &far, || _ = far.shutdown(Shutdown::Both)));
        let streams = [UnixStream::connect(redis.socket()).unwrap(), near];
        for stream in &streams {
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
        }
        Self(streams.map(|stream| Client(BufReader::new(stream))))
    }

    fn exchange(&mut self, commands: &[Argv]) -> [Frames; 2] {
        self.0.each_mut().map(|client| client.exchange(commands))
    }
}

fn words(line: &str) -> Argv {
    let word = |word: &str| word.replace("''", "").into_bytes();
    line.split_whitespace().map(word).collect()
}

fn show(parts: &[Vec<u8>]) -> String {
    let shown = |part: &Vec<u8>| part[..part.len().min(200)].escape_ascii().to_string();
    parts
        .iter()
        .take(24)
        .map(shown)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The channel and the payload of each message.
fn events(frames: &Frames) -> Frames {
    let event = |frame: &Vec<u8>| {
        let parts: Vec<_> = children(frame)[2..]
            .iter()
            .flat_map(|it| bulk(it))
            .collect();
        parts.join(&b'=')
    };
    frames.iter().map(event).collect()
}

/// Removes the differences in misses that docs/commands.md lists.
fn level_misses(step: &Step, reply: &[u8], events: &mut Frames) {
    let is_miss = |event: &Vec<u8>| event.windows(7).any(|it| it == b"keymiss");
    let misses = events.iter().take_while(|event| is_miss(event)).count();
    match step.name().as_str() {
        name if is_error(reply) || name == "OBJECT" => events.retain(|event| !is_miss(event)),
        // Redis looks up in the order of a hash table, which also decides what a limit leaves.
        "SORT" | "SORT_RO" if step.has("LIMIT") => _ = events.drain(..misses),
        "SORT" | "SORT_RO" => events[..misses].sort(),
        "XREAD" => {
            events.sort();
            events.dedup();
        }
        _ => {}
    }
}

/// Whether it stores keys that are due already, which each server tells of when it next sweeps.
fn stores_expired_keys(step: &Step) -> bool {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let is_past = |option, now| {
        step.after(&[option], 1)
            .filter_map(frame::number)
            .any(|time| time <= now)
    };
    step.name() == "MSETEX" && (is_past("EXAT", now) || is_past("PXAT", now * 1000))
}

#[test]
#[ignore = "needs Redis 8.8"]
fn larder_notifies_as_redis_does() {
    let (settings, grammar) = (Settings::from_env(), Grammar::load());
    let (setup, mut tested) = settings.select(&grammar);
    // Inside `MULTI` the `PING` would be queued. The other test has whole transactions.
    tested.retain(|line| line.group != "transactions" && line.name != "MULTI");
    let mut redis = RedisServer::start();
    let (mut compared, mut published, mut diverged) = (0, 0, 0);
    let mut findings = BTreeMap::<_, Vec<String>>::new();
    for seed in settings.seed.. {
        if compared >= settings.commands {
            break;
        }
        redis.reset();
        let db = Keyspace::new();
        let (mut writer, mut listener) = (Twins::open(&redis, &db), Twins::open(&redis, &db));
        let classes = ["AKnmocS", "AKEnmocSTIV", "AKnmocS", "Eg$", "Klhn", "Kszo"];
        let classes = classes[seed as usize % classes.len()];
        writer.exchange(&[words(&format!(
            "CONFIG SET notify-keyspace-events {classes}"
        ))]);
        listener.exchange(&[words("PSUBSCRIBE *")]);

        let mut steps = Generator::new(&grammar, seed).steps(&setup, &tested, EPISODE_LEN, 1);
        steps.retain(|step| !stores_expired_keys(step));
        for step in steps {
            let replies = writer.exchange(std::slice::from_ref(&step.argv));
            let [mut expected, mut actual] = listener.exchange(&[]).each_ref().map(events);
            level_misses(&step, &replies[0][0], &mut expected);
            level_misses(&step, &replies[0][0], &mut actual);
            compared += 1;
            published += expected.len();
            if expected != actual {
                // The data has come to differ, by an order that Redis leaves undefined.
                if replies[0] != replies[1] {
                    println!("seed {seed} is cut short at {}", show(&step.argv));
                    diverged += 1;
                    break;
                }
                findings.entry(step.name()).or_default().push(format!(
                    "seed {seed}: {} -> {}\n  Redis:  {}\n  larder: {}",
                    show(&step.argv),
                    show(&replies[0]),
                    show(&expected),
                    show(&actual),
                ));
            }
            // Each server chose its own members.
            if step.name() == "SPOP" {
                writer.exchange(&[vec![b"DEL".into(), step.argument(1).into()]]);
                listener.exchange(&[]);
            }
        }
    }
    println!("{compared} commands, {published} messages, {diverged} episodes cut short");
    for (name, cases) in &findings {
        let shortest = cases.iter().min_by_key(|case| case.len()).unwrap();
        println!("{name}, {} times; {shortest}", cases.len());
    }
    assert!(findings.is_empty());
}

/// The keys that `frames` invalidate, in order and each once. A flush is an empty name.
fn invalidated(frames: &Frames) -> Frames {
    let pushes = frames
        .iter()
        .filter(|frame| frame.starts_with(b">2\r\n$10\r\ninvalidate"));
    let keys = pushes.flat_map(|push| frame::leaves(children(push)[1]));
    BTreeSet::from_iter(keys.map(|key| bulk(key).unwrap_or_default().to_vec()))
        .into_iter()
        .collect()
}

/// A writer tracks what it reads, and a listener gets broadcasts.
#[test]
#[ignore = "needs Redis 8.8"]
fn larder_invalidates_and_finds_keys_as_redis_does() {
    let (settings, grammar) = (Settings::from_env(), Grammar::load());
    let (setup, mut tested) = settings.select(&grammar);
    tested.retain(|line| line.group != "transactions" && line.name != "MULTI");
    let mut redis = RedisServer::start();
    let mut findings = BTreeMap::<_, Vec<String>>::new();
    for seed in (settings.seed..).take(settings.commands.div_ceil(10 * EPISODE_LEN)) {
        redis.reset();
        let db = Keyspace::new();
        let (mut writer, mut listener) = (Twins::open(&redis, &db), Twins::open(&redis, &db));
        writer.exchange(&["HELLO 3", "CLIENT TRACKING ON"].map(words));
        listener.exchange(&["HELLO 3", "CLIENT TRACKING ON BCAST"].map(words));
        let mut steps = Generator::new(&grammar, seed).steps(&setup, &tested, EPISODE_LEN, 1);
        steps.retain(|step| !stores_expired_keys(step) && step.name() != "SPOP");
        // Larder may track the keys of a malformed command, where Redis finds none.
        let (mut in_errors, mut admin) = (BTreeSet::new(), db.connect());
        let mut changes = || admin.execute(["INFO", "persistence"]);
        for step in steps {
            let before = changes();
            let replies = writer.exchange(std::slice::from_ref(&step.argv));
            // Redis broadcasts after the replies of the same turn of its loop.
            let broadcast = listener.exchange(&[]).each_ref().map(invalidated);
            let own = replies.each_ref().map(invalidated);
            let mut keys = Default::default();
            if replies.iter().any(|frames| is_error(&frames[0])) {
                in_errors.extend(step.argv.iter().cloned());
            } else {
                let query = [words("COMMAND GETKEYSANDFLAGS"), step.argv.clone()].concat();
                keys = listener.exchange(&[query]);
            }

            let compared = [("keys", keys), ("broadcast", broadcast), ("own", own)];
            let differing = compared.into_iter().find(|(_, [a, b])| a != b);
            let Some((what, [expected, actual])) = differing else {
                continue;
            };
            // The differences that docs/commands.md lists.
            let mut extra = actual.iter().filter(|key| !expected.contains(key));
            let is_listed = match expected.iter().any(|key| !actual.contains(key)) {
                true => changes() == before,
                false if what == "own" && extra.all(|key| in_errors.contains(key)) => true,
                false => ["PFCOUNT", "PFDEBUG", "BITFIELD"].contains(&&*step.name()),
            };
            if what == "keys" || !is_listed {
                let [command, expected, actual] =
                    [&step.argv, &expected, &actual].map(|it| show(it));
                let case =
                    format!("seed {seed}: {command}\n  Redis:  {expected}\n  larder: {actual}");
                findings.entry((what, step.name())).or_default().push(case);
            }
            // What each server tracks differs from here on.
            break;
        }
    }
    for ((what, name), cases) in &findings {
        let shortest = cases.iter().min_by_key(|case| case.len()).unwrap();
        println!("{what} of {name}, {} times; {shortest}", cases.len());
    }
    assert!(findings.is_empty());
}

/// A command, or a transaction. Each `@` becomes a channel, each `%` a pattern.
#[rustfmt::skip]
const LINES: &[&str] = &[
    "SUBSCRIBE @", "SUBSCRIBE @ @ @", "PSUBSCRIBE %", "PSUBSCRIBE % %", "SSUBSCRIBE @ @", "SUBSCRIBE",
    "UNSUBSCRIBE", "UNSUBSCRIBE", "UNSUBSCRIBE @ @", "PUNSUBSCRIBE", "PUNSUBSCRIBE", "PUNSUBSCRIBE %",
    "SUNSUBSCRIBE", "SUNSUBSCRIBE", "SUNSUBSCRIBE @",
    "PUBLISH @ @", "PUBLISH @ @", "PUBLISH @ @", "PUBLISH @ @", "SPUBLISH @ @", "PUBLISH @",
    "PUBSUB CHANNELS", "PUBSUB CHANNELS %", "PUBSUB channels % %", "PUBSUB SHARDCHANNELS",
    "PUBSUB SHARDCHANNELS %", "PUBSUB SHARDCHANNELS % %", "PUBSUB NUMSUB", "PUBSUB NUMSUB @ @",
    "PUBSUB SHARDNUMSUB @ @", "PUBSUB NUMPAT", "PUBSUB NUMPAT @", "PUBSUB", "PUBSUB @",
    "PING", "PING @", "PING @ @", "RESET", "HELLO 3", "HELLO 3", "HELLO 2", "SELECT 1", "CLIENT GETNAME",
    "SET a 1", "DEL a", "GET", "NONSENSE", "EXEC",
    "MULTI;PUBLISH @ 1;SET a 2;PUBLISH @ 3;DEL a;SPUBLISH @ 4;EXEC", "MULTI;PUBLISH @ 1;DISCARD",
    "MULTI;SUBSCRIBE @ @;PING;PUBLISH @ 1;SSUBSCRIBE @;EXEC",
];

fn random_commands(rng: &mut Xoshiro256PlusPlus) -> Vec<Argv> {
    let line = *LINES.choose(rng).unwrap();
    let mut fill = |word| match word {
        "@" => *["a", "ab", "b", "*", "''", "__keyspace@0__:a"]
            .choose(rng)
            .unwrap(),
        "%" => *["*", "a*", "?", "[ab]", "''", "__key*:a", "\\*"]
            .choose(rng)
            .unwrap(),
        word => word,
    };
    let line: Vec<_> = line.split(' ').map(&mut fill).collect();
    line.join(" ").split(';').map(words).collect()
}

/// Removes the orders that come from Redis's hash tables, and what `HELLO` says of the server.
fn normalize(commands: &[Argv], mut frames: Frames) -> Frames {
    match &commands[0][..] {
        [name, ..] if name == b"HELLO" => frames.iter_mut().for_each(|frame| frame.truncate(3)),
        [name] | [_, name, ..] if name.ends_with(b"UNSUBSCRIBE") || name.ends_with(b"CHANNELS") => {
            let leaves = frames.iter().flat_map(|frame| frame::leaves(frame));
            let headers = frames.iter().map(|frame| frame::header(frame));
            let mut parts: Frames = leaves.chain(headers).map(Vec::from).collect();
            parts.sort();
            return parts;
        }
        _ => {}
    }
    let matched_channel = |frame: &[u8]| match children(frame)[..] {
        [kind, _, channel, _] if bulk(kind) == Some(b"pmessage") => Some(channel.to_vec()),
        _ => None,
    };
    let same_message = |a: &Vec<u8>, b: &Vec<u8>| {
        matched_channel(a).is_some_and(|it| Some(it) == matched_channel(b))
    };
    frames.chunk_by_mut(same_message).for_each(<[_]>::sort);
    frames
}

#[test]
#[ignore = "needs Redis 8.8"]
fn larder_publishes_as_redis_does() {
    let settings = Settings::from_env();
    for seed in (settings.seed..).take(settings.commands.div_ceil(2000)) {
        let (redis, db) = (RedisServer::start(), Keyspace::new());
        let mut connections = [(); 4].map(|()| Twins::open(&redis, &db));
        connections[0].exchange(&[words("CONFIG SET notify-keyspace-events KEA")]);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        for _ in 0..2000 {
            let commands = random_commands(&mut rng);
            connections.swap(0, rng.random_range(0..4));
            let mut compare = |connection: usize, sent: &[Argv]| {
                let [expected, actual] = connections[connection]
                    .exchange(sent)
                    .map(|it| normalize(&commands, it));
                assert_eq!(
                    show(&actual),
                    show(&expected),
                    "seed {seed}: {}",
                    show(&commands.concat())
                );
                assert_eq!(actual, expected);
            };
            compare(0, &commands);
            (1..4).for_each(|other| compare(other, &[]));
        }
    }
}
