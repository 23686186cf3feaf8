//! With a seed, the same calls give the same results: in any process, and on any threads.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::mpsc::channel;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, thread};

use larder::Builder;
use larder::prelude::*;

/// Commands whose replies Redis leaves to chance or to the order of a hash table.
const UNORDERED: &str = "\
    SPOP set; SPOP set 20; SRANDMEMBER set; SRANDMEMBER set 20; SRANDMEMBER set -20; \
    HRANDFIELD hash 20; HRANDFIELD hash -20; ZRANDMEMBER zset 20; ZRANDMEMBER zset -20; \
    RANDOMKEY; KEYS *; SCAN 0 COUNT 50; SSCAN set 0; HSCAN hash 0; ZSCAN zset 0; SMEMBERS set; \
    HGETALL hash; SUNION set other; SINTER set set; SDIFF set other; SORT set BY nothing";

/// Runs commands on one keyspace, a few at a time on each of some threads that all stay alive.
fn replies(builder: Builder, start: u64, threads: usize, commands: &[String]) -> Vec<Reply> {
    let clock = ManualClock::new();
    clock.set(UNIX_EPOCH + Duration::from_millis(start));
    let db = &builder.clock(clock.clone()).build().unwrap();
    thread::scope(|scope| {
        let (answer, answers) = channel();
        let spawn = |_| {
            let (sender, lines) = channel::<&String>();
            let (answer, mut connection) = (answer.clone(), db.connect());
            let run = move |line: &String| answer.send(connection.execute(line.split(' ')));
            scope.spawn(|| lines.into_iter().try_for_each(run));
            sender
        };
        let threads = Vec::from_iter((0..threads).map(spawn));
        let turns = commands.chunks(10).zip(threads.iter().cycle()).enumerate();
        Vec::from_iter(turns.flat_map(|(turn, (lines, thread))| {
            if turn % 5 == 0 {
                clock.advance(Duration::from_millis(90));
            }
            lines.iter().for_each(|line| thread.send(line).unwrap());
            answers.iter().take(lines.len())
        }))
    })
}

fn unordered(seed: u64, threads: usize) -> Vec<Reply> {
    let words = |each: fn(i32) -> String| String::from_iter((0..600).map(each));
    let mut commands = vec![
        format!("MSET{}", words(|id| format!(" k{id} v"))),
        format!("SADD set{}", words(|id| format!(" m{id}"))),
        format!("HSET hash{}", words(|id| format!(" f{id} v"))),
        format!("ZADD zset{}", words(|id| format!(" 1 m{id}"))),
    ];
    commands.extend(UNORDERED.split("; ").map(String::from));
    replies(Keyspace::builder().seed(seed), 0, threads, &commands).split_off(4)
}

/// The hits, misses and survivors of a cache with values of mixed sizes.
fn evictions(limited: Builder, policy: Eviction, start: u64, threads: usize) -> Vec<Reply> {
    let command = |turn: usize| match turn % 5 {
        0 | 1 => {
            let value = "v".repeat(1 + turn * 7 % 600);
            format!("SET {turn} {value} EX {}", 1000 + turn * 13 % 500)
        }
        _ if turn.is_multiple_of(97) => format!("DEL {}", turn / 5 * 5),
        _ => format!("STRLEN {}", turn / 5 * 5 - turn * 31 % (turn / 5 + 1) * 5),
    };
    let commands = Vec::from_iter((0..3000).map(command).chain(["KEYS *".into()]));
    replies(limited.eviction(policy).seed(7), start, threads, &commands)
}

fn limits() -> [Builder; 2] {
    let builder = Keyspace::builder;
    [builder().max_keys(600), builder().max_memory(150_000)]
}

#[test]
fn the_seed_alone_decides_picks_and_order() {
    let (first, again, other) = (unordered(1, 1), unordered(1, 3), unordered(2, 1));
    for (at, command) in UNORDERED.split("; ").enumerate() {
        assert_eq!(first[at], again[at], "{command}");
        assert_ne!(first[at], other[at], "{command}");
    }
}

#[test]
fn eviction_depends_on_neither_the_calling_threads_nor_when_the_clock_started() {
    let mut differing = Vec::new();
    for &policy in Eviction::ALL {
        for (limited, same) in limits().into_iter().zip(limits()) {
            let setting = format!("{policy} {limited:?}");
            let alone = evictions(limited, policy, 1000, 1);
            assert!((100..1000).contains(&alone[3000].as_array().unwrap().len()));
            if alone != evictions(same, policy, 1170, 3) {
                differing.push(setting);
            }
        }
    }
    assert!(differing.is_empty(), "{differing:#?}");
}

#[test]
fn another_process_gets_the_same_results() {
    const IS_CHILD: &str = "LARDER_DETERMINISM_CHILD";
    let mut all = unordered(1, 1);
    for &policy in Eviction::ALL {
        let [_, by_memory] = limits();
        all.extend(evictions(by_memory, policy, 0, 1));
    }
    let script = "local t = {} for i = 1, 50 do t['k' .. math.random(1000)] = i end \
                  return cjson.encode(t)";
    let mut connection = Keyspace::builder().seed(1).build().unwrap().connect();
    all.push(connection.execute(["EVAL", script, "0"]));
    let mut hasher = DefaultHasher::new();
    format!("{all:?}").hash(&mut hasher);
    let digest = format!("digest {}", hasher.finish());
    if env::var_os(IS_CHILD).is_some() {
        return println!("{digest}");
    }
    let child = Command::new(env::current_exe().unwrap())
        .args(["--nocapture", "another_process_gets_the_same_results"])
        .env(IS_CHILD, "1")
        .output();
    let output = String::from_utf8(child.unwrap().stdout).unwrap();
    assert!(output.contains(&digest), "{digest} is not in {output}");
}

#[test]
fn keyspaces_share_nothing() {
    let [mut first, mut second] = [(); 2].map(|()| Keyspace::new().connect());
    let mut run = |line: &str| first.execute(line.split(' '));
    for line in [
        "SET a 1",
        "CONFIG SET maxmemory-samples 9",
        "SUBSCRIBE news",
    ] {
        assert!(!run(line).is_error());
    }
    let mut run = |line: &str| second.execute(line.split(' '));
    assert_eq!([run("DBSIZE"), run("PUBLISH news x")], [0.into(), 0.into()]);
    assert_eq!(run("CLIENT ID").as_integer(), Some(1));
    let samples = Reply::map([("maxmemory-samples", "5")]);
    assert_eq!(run("CONFIG GET maxmemory-samples"), samples);
}

#[test]
#[cfg(feature = "lua")]
fn each_keyspace_has_its_own_scripts_and_random_numbers() {
    let [mut first, mut second] = [(); 2].map(|()| Keyspace::new().connect());
    let draw = ["EVAL", "return math.random(1e9)", "0"];
    let digest = first.execute(["SCRIPT", "LOAD", draw[1]]);
    let is_known = second.execute(["SCRIPT", "EXISTS", digest.as_str().unwrap()]);
    assert_eq!(is_known, Reply::array([0]));
    let draws = first.execute_batch([draw; 2]);
    assert_ne!(draws[0], draws[1]);
    assert_eq!(second.execute_batch([draw; 2]), draws);
}
