//! Sequences of commands keep the invariants, and come out alike on a replica and from files.
//!
//! An input has a command on each line, with tabs between the words and `\x1e` for a line break in
//! one. `LATER millis` moves the clock. A command that blocks keeps its connection, and the next
//! lines get a new one.

#![no_main]

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use larder::replication::{Feed, Replica};
use larder::resp::{self, ReplyParser};
use larder::{Connection, Reply};
use larder_fuzz::episodes::{self, Argv, Step};
use larder_fuzz::{checks, clock, keyspace, seeds};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const LINE_BREAK: u8 = 0x1e;

fuzz_target!(init: seeds::offer(seeds), |input: &[u8]| check(&parse(input)));

fn check(commands: &[Argv]) {
    let clock = clock();
    let (db, copy) = (keyspace(&clock), keyspace(&clock));
    let (feed, mut replica) = (Feed::new(&db), Replica::new(&copy).unwrap());
    feed.receive(&replica.connect().unwrap()).unwrap();
    let mut catch_up = || -> larder::Result<()> {
        while let Some(bytes) = feed.try_next()? {
            replica.receive(&bytes).unwrap();
        }
        Ok(())
    };
    catch_up().unwrap();

    let (mut idle, mut blocked) = (None, Vec::new());
    let mut context = Context::from_waker(Waker::noop());
    for argv in commands.iter().filter(|argv| is_affordable(argv)) {
        if let [name, millis] = &argv[..]
            && name == b"LATER"
        {
            let millis = number(millis).unwrap_or(1).unsigned_abs();
            clock.advance(Duration::from_millis(millis.min(1 << 40)));
            continue;
        }
        let open = idle.take().filter(|it: &Connection| !it.is_closed());
        let mut connection = open.unwrap_or_else(|| db.connect());
        let mut call = Box::pin(async move {
            let reply = connection.execute_async(argv).await;
            check_reply(&reply, &connection);
            connection
        });
        match call.as_mut().poll(&mut context) {
            Poll::Ready(connection) => idle = Some(connection),
            Poll::Pending => blocked.push(call),
        }
    }
    // The others are given up, with whatever they have been handed.
    for call in blocked.iter_mut().step_by(2) {
        _ = call.as_mut().poll(&mut context);
    }
    drop((idle, blocked));

    checks::assert_saves(&db, &clock);
    // A command may have dropped the replica.
    if catch_up().is_ok() {
        larder::fuzz::validate(&copy);
        checks::assert_same(&db, &copy);
    }
    checks::assert_exports(&db, &clock);
}

/// Whatever a reply holds, it is framed so that a client can read it.
fn check_reply(reply: &Reply, connection: &Connection) {
    let mut output = Vec::new();
    resp::encode_reply(reply, connection.protocol(), &mut output);
    if !matches!(reply, Reply::Sequence(_)) {
        let parsed = ReplyParser::new().parse(&output).unwrap();
        assert!(parsed.is_some());
    }
}

/// Keeps out what is meant to take much memory or time. Scripts relay their arguments, so a name
/// counts wherever it stands.
fn is_affordable(argv: &Argv) -> bool {
    let step = Step {
        connection: 0,
        argv: argv.clone(),
    };
    let names = |names: &[&str]| names.iter().any(|&it| step.name() == it || step.has(it));
    // The replica and the RDB copy would have other nodes.
    if names(&["stream-node-max-entries", "stream-node-max-bytes"]) {
        return false;
    }
    let has_number_in = |range: std::ops::Range<i64>| {
        let mut numbers = argv.iter().filter_map(|word| number(word));
        numbers.any(|number| range.contains(&number))
    };
    let is_far = |offset: &[u8]| {
        let offset = number(offset.strip_prefix(b"#").unwrap_or(offset));
        offset.is_some_and(|offset| (10_000..1 << 32).contains(&offset))
    };
    !(names(&["SETRANGE", "SETBIT"]) && has_number_in(50_000..1 << 32)
        || names(&["BITFIELD"]) && step.after(&["SET", "INCRBY"], 2).any(is_far)
        || names(&["SRANDMEMBER", "HRANDFIELD", "ZRANDMEMBER"]) && has_number_in(-(1 << 32)..-2000)
        || names(&["PFSELFTEST", "WAITAOF", "SLEEP"]))
}

fn number(word: &[u8]) -> Option<i64> {
    str::from_utf8(word).ok()?.parse().ok()
}

fn replace(bytes: &[u8], from: u8, to: u8) -> Vec<u8> {
    let replace = |&byte| if byte == from { to } else { byte };
    bytes.iter().map(replace).collect()
}

fn parse(input: &[u8]) -> Vec<Argv> {
    let words = |line: &[u8]| {
        let words = line.split(|&byte| byte == b'\t');
        words.map(|word| replace(word, LINE_BREAK, b'\n')).collect()
    };
    input.split(|&byte| byte == b'\n').map(words).collect()
}

fn print(commands: &[Argv]) -> Vec<u8> {
    let line = |argv: &Argv| replace(&argv.join(&b'\t'), b'\n', LINE_BREAK);
    Vec::from_iter(commands.iter().map(line)).join(&b'\n')
}

// Most changes to bytes only misspell a name, so most mutations here are of words and lines.
fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed.into());
    let mut commands = parse(&data[..len]);
    let [line, other] = [(); 2].map(|()| rng.random_range(0..commands.len()));
    let word = rng.random_range(0..commands[line].len()).max(1);
    let place = word..commands[line].len().min(word + rng.random_range(0..2));
    match rng.random_range(0..12) {
        0..4 => {
            let name = if rng.random_ratio(3, 4) {
                &commands[line][0][..]
            } else {
                b""
            };
            let words = episodes::command_near(name, rng.random());
            let new = words.split(|word| word == b";").filter(|it| !it.is_empty());
            commands.splice(line + 1..line + 1, new.map(Vec::from));
        }
        4..6 => _ = commands[line].splice(place, [episodes::odd_word(rng.random())]),
        6 => {
            let borrowed = commands[other][rng.random_range(0..commands[other].len())].clone();
            commands[line].splice(place, [borrowed]);
        }
        7 => _ = commands.remove(line),
        8 => {
            let millis = 10_u64.pow(rng.random_range(0..13)).to_string();
            let later = vec!["LATER".into(), millis.into()];
            let new = if rng.random() {
                later
            } else {
                commands[other].clone()
            };
            commands.insert(line + 1, new);
        }
        _ => return fuzzer_mutate(data, len, max_len),
    }
    let mutated = print(&commands);
    let len = mutated.len().min(max_len);
    data[..len].copy_from_slice(&mutated[..len]);
    len
});

/// Commands that the grammar lacks. A bar ends each, and `~` is a space within a word.
const OTHERS: [&str; 16] = [
    "HELLO 3 AUTH default x SETNAME n|CLIENT INFO|CLIENT LIST TYPE normal|CLIENT LIST ID 1|RESET",
    "CLIENT SETINFO lib-name x|CLIENT REPLY SKIP|CLIENT NO-TOUCH ON|CLIENT KILL ID 1 SKIPME no",
    "BLPOP list1 0|CLIENT UNBLOCK 1 ERROR|CLIENT KILL MAXAGE 1|CLIENT PAUSE 10 WRITE|QUIT",
    "HELLO 3|CLIENT TRACKING ON OPTIN NOLOOP|CLIENT CACHING YES|GET k|SET k v|CLIENT TRACKINGINFO",
    "HELLO 3|CLIENT TRACKING ON BCAST PREFIX k REDIRECT 1|SET k v|FLUSHALL|MONITOR|PING|RESET",
    "ACL SETUSER u on >p +@all allkeys|AUTH u p|PUBLISH a b|ACL DELUSER u|CONFIG SET requirepass p",
    "CONFIG SET slowlog-log-slower-than 0|COMMAND GETKEYSANDFLAGS SORT a STORE b|SLOWLOG GET -1",
    "CONFIG SET notify-keyspace-events KEA|HELLO 3|PSUBSCRIBE *|SET k v PX 1|LATER 5|PUNSUBSCRIBE",
    "HELLO 3|SUBSCRIBE a|SSUBSCRIBE a|PUBLISH a b|SPUBLISH a b|PUBSUB NUMSUB a|PUBSUB CHANNELS *",
    "CONFIG SET maxmemory 9kb maxmemory-policy allkeys-lfu|SETRANGE a 4000 x|SETRANGE b 4000 x",
    "SET k v EX 9|CONFIG SET maxmemory-policy volatile-ttl maxmemory-samples 3|CONFIG SET maxmemory 1",
    "CONFIG GET *max*|CONFIG SET save 1|CONFIG SET repl-backlog-size 1mb|CONFIG RESETSTAT",
    "CONFIG SET client-output-buffer-limit pubsub~1mb~1kb~5|CONFIG SET save 10~1",
    "COMMAND GETKEYS EVAL x 1 k|COMMAND GETKEYSANDFLAGS SORT k STORE d|COMMAND INFO get|COMMAND LIST FILTERBY PATTERN a*",
    "INFO everything|ROLE|TIME|LASTSAVE|SLOWLOG GET 1|MEMORY USAGE k SAMPLES 0|WAIT 1 5|LATER 9",
    "CLUSTER KEYSLOT a{b}c|CLUSTER SLOTS|REPLICAOF NO ONE|BGSAVE SCHEDULE|DEBUG OBJECT k|ECHO a",
];

fn seeds() -> Vec<Vec<u8>> {
    let others = OTHERS.map(|it| it.replace(' ', "\t").replace('~', " ").replace('|', "\n"));
    let episodes = episodes::all(20, 10).into_iter().map(|it| print(&it));
    episodes.chain(others.map(Vec::from)).collect()
}
