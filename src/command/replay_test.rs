//! Every write command can be undone, keeps the invariants, and replays from its effects alone.
//!
//! The commands come from the differential test's grammar, so a new one needs no line here.

#[path = "../../tests/integration/differential/generator.rs"]
mod generator;
#[path = "../../tests/integration/differential/grammar.rs"]
mod grammar;
#[path = "../../tests/integration/differential/screen.rs"]
mod screen;
#[path = "../../tests/integration/server.rs"]
#[expect(dead_code, reason = "only its steps are used")]
mod server;
mod stored;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::prelude::*;

use super::groups::handlers;
use super::refusal::READ_ONLY;
use super::table::flag;
use super::{Connection, Reply};
use crate::engine::{Engine, Entry, Millis, Scope};
use crate::keyspace::mirror::Mirror;
use crate::keyspace::silent_clock::SilentClock;
use crate::replication::{Feed, Replica};
use crate::types::integer::parse as number;
use crate::types::object::Object;
use crate::{Builder, Bytes, Eviction, Keyspace, ManualClock};
use generator::Generator;
use grammar::{Grammar, Line};
use server::{Argv, Step};

const EPISODES: u64 = 12;
const EPISODE_LEN: usize = 100;

#[test]
fn string_writes_replay_and_roll_back() {
    check_groups(&["string", "bitmap", "hyperloglog"]);
}

#[test]
fn list_writes_replay_and_roll_back() {
    check_groups(&["list"]);
}

#[test]
fn hash_writes_replay_and_roll_back() {
    check_groups(&["hash"]);
}

#[test]
fn set_writes_replay_and_roll_back() {
    check_groups(&["set"]);
}

#[test]
fn sorted_set_writes_replay_and_roll_back() {
    check_groups(&["sorted-set", "geo"]);
}

#[test]
fn stream_writes_replay_and_roll_back() {
    check_groups(&["stream"]);
}

#[test]
fn writes_of_all_groups_replay_and_roll_back_together() {
    check_lines(|_| true);
}

/// The replica answers first, while the primary has yet to notice what has expired.
#[test]
fn a_replica_reads_as_its_primary_does_and_changes_nothing() {
    let grammar = Grammar::load();
    let is_read = |name: &str| {
        let varies = ["RAND", "SCAN", "DBSIZE"]
            .iter()
            .any(|it| name.contains(it));
        let row = handlers().table.find(name.as_bytes());
        !varies && row.is_some_and(|row| row.has(flag::READONLY))
    };
    for (seed, group) in (0..4 * EPISODES).zip(["hash", "", "stream", ""].iter().cycle()) {
        let lines = grammar
            .lines
            .iter()
            .filter(|it| it.group.starts_with(group));
        let lines = Vec::from_iter(lines.filter(|it| is_read(it.name) || is_write(it.name)));
        let setup = Vec::from_iter(lines.iter().copied().filter(|line| line.creates_data));
        let (clock, mut rng) = (ManualClock::new(), SmallRng::seed_from_u64(seed));
        let primary = small(seed)
            .clock(SilentClock(clock.clone()))
            .build()
            .unwrap();
        let copy = small(seed).clock(clock.clone()).build().unwrap();
        let (feed, mut replica) = (Feed::new(&primary), Replica::new(&copy).unwrap());
        feed.receive(&replica.connect().unwrap()).unwrap();

        let steps = Generator::new(&grammar, seed).steps(&setup, &lines, 2 * EPISODE_LEN, 1);
        for step in steps {
            while let Some(bytes) = feed.try_next().unwrap() {
                replica.receive(&bytes).unwrap();
            }
            if rng.random_ratio(1, 10) {
                let lifetime = screen::lifetime(rng.random_range(0..10_000)) as u64;
                clock.advance(Duration::from_millis(lifetime << rng.random_range(0..10)));
            }
            let may_block = handlers()
                .table
                .find(&step.argv[0])
                .is_some_and(|it| it.has(flag::BLOCKING));
            // Inside a transaction it does not wait.
            let run = |db: &Keyspace| match may_block {
                true => {
                    let batch = [vec!["MULTI".into()], step.argv.clone(), vec!["EXEC".into()]];
                    db.connect().execute_batch(batch).remove(2)
                }
                false => db.connect().execute(&step.argv),
            };
            let seen = run(&copy);
            let context = format!("seed {seed}: {}", step.name());
            assert!(
                snapshot(copy.engine()) == snapshot(primary.engine()),
                "{context}"
            );
            copy.engine().validate();
            let mut expected = run(&primary);
            // As in Redis, a script that may write is refused for that before anything else.
            if expected
                == Reply::error("ERR Can not execute a script with write flag using *_ro command.")
            {
                expected = Reply::error(READ_ONLY);
            }
            if is_read(&step.name()) && seen != expected {
                let comparable = |reply| in_any_order_if_unpromised(&step.name(), reply);
                assert_eq!(comparable(seen), comparable(expected), "{context}");
            }
        }
    }
}

/// Two tables with the same elements may list them differently. [`snapshot`] compares the orders
/// that are promised.
fn in_any_order_if_unpromised(command: &str, mut reply: Reply) -> Reply {
    let lists_a_table = matches!(command, "HKEYS" | "HVALS" | "HGETALL" | "KEYS");
    match &mut reply {
        Reply::Set(members) => members.sort_by_cached_key(|it| format!("{it:?}")),
        Reply::Array(items) if lists_a_table => items.sort_by_cached_key(|it| format!("{it:?}")),
        Reply::Map(pairs) if lists_a_table => pairs.sort_by_cached_key(|it| format!("{it:?}")),
        _ => {}
    }
    reply
}

fn check_groups(groups: &[&str]) {
    check_lines(|line| groups.contains(&line.group));
}

fn check_lines(is_chosen: impl Fn(&Line) -> bool) {
    let grammar = Grammar::load();
    let is_chosen = |line: &&Line| is_chosen(line) && is_write(line.name);
    let lines: Vec<_> = grammar.lines.iter().filter(is_chosen).collect();
    let setup = Vec::from_iter(lines.iter().copied().filter(|line| line.creates_data));
    for seed in 0..EPISODES {
        let steps = Generator::new(&grammar, seed).steps(&setup, &lines, EPISODE_LEN, 1);
        check_episode(seed, &steps);
    }
}

/// `PFCOUNT` stores its count.
fn is_write(name: &str) -> bool {
    let row = handlers().table.find(name.as_bytes());
    name == "PFCOUNT" || row.is_some_and(|row| row.has(flag::WRITE))
}

fn check_episode(seed: u64, steps: &[Step]) {
    let (clock, mirror) = (ManualClock::new(), Mirror::new(small(seed)));
    // With a silent clock it is the commands that come upon what has expired.
    let builder = match seed % 2 {
        0 => small(seed).clock(clock.clone()),
        _ => small(seed).clock(SilentClock(clock.clone())),
    };
    let db = builder.build().unwrap();
    mirror.follow(&db);
    let (mut connection, mut rng) = (db.connect(), SmallRng::seed_from_u64(seed));

    for (index, step) in steps.iter().enumerate() {
        let context = format!("seed {seed}, step {index}: {}", step.name());
        if rng.random_ratio(1, 10) {
            let lifetime = screen::lifetime(rng.random_range(0..10_000)) as u64;
            clock.advance(Duration::from_millis(lifetime << rng.random_range(0..10)));
        }
        let before = snapshot(db.engine());
        run_and_undo(&mut connection, &step.argv);
        db.engine().validate();
        assert_eq!(snapshot(db.engine()), before, "undone at {context}");

        if handlers()
            .table
            .find(step.argument(0))
            .is_some_and(|row| row.has(flag::BLOCKING))
        {
            // Inside a transaction it does not wait.
            connection.execute(["MULTI"]);
            connection.execute(&step.argv);
            connection.execute(["EXEC"]);
        } else {
            connection.execute(&step.argv);
        }
        db.engine().validate();
        let copy = snapshot(mirror.catch_up());
        assert_eq!(copy, snapshot(db.engine()), "replayed at {context}");
    }
}

/// A limit that is never reached leaves few shards to validate. It has a policy because a keyspace
/// that can refuse writes sweeps before each, and no command would then come upon an expired key.
fn small(seed: u64) -> Builder {
    let builder = Keyspace::builder().seed(seed).max_keys(1000);
    builder.eviction(Eviction::AllKeysLru)
}

fn run_and_undo(connection: &mut Connection, argv: &Argv) {
    let argv: Vec<&[u8]> = argv.iter().map(Vec::as_slice).collect();
    let Ok(row) = handlers().table.resolve(&argv) else {
        return;
    };
    // Whole databases are out of the reach of `atomically`, and are not kept for undoing.
    if !row.accepts(argv.len()) || row.key_names(&argv).is_empty() {
        return;
    }
    let (dispatcher, session) = connection.parts();
    let undone = dispatcher.engine.transact(Scope::Everything, |txn| {
        Ok(txn.all_or_nothing(|txn| Err::<(), _>(dispatcher.run(session, txn, row, &argv))))
    });
    assert!(undone.is_ok_and(|outcome| outcome.is_err()));
}

/// Everything that can be seen of a key.
#[derive(Debug, PartialEq)]
struct Stored {
    encoding: &'static str,
    deadline: Option<Millis>,
    /// In their order, each with its value, deadline or score.
    elements: Vec<Bytes>,
}

/// Every stored key, expired or not.
fn snapshot(engine: &Engine) -> BTreeMap<(u8, Bytes), Stored> {
    let contents = engine.contents().into_iter();
    contents
        .map(|((db, name), (entry, _))| ((db, name.into()), Stored::of(&entry)))
        .collect()
}

impl Stored {
    fn of(entry: &Entry) -> Self {
        let (encoding, elements) = match entry.object() {
            None | Some(Object::Text(_)) => {
                ("string", Vec::from_iter(entry.text().map(Bytes::from)))
            }
            Some(Object::List(list)) => (list.encoding(), list.iter().map(Bytes::from).collect()),
            Some(Object::Set(set)) => {
                let members = in_promised_order(set.iter(), set.encoding());
                (set.encoding(), members.map(Bytes::from).collect())
            }
            Some(Object::Stream(stream)) => ("stream", vec![format!("{stream:?}").into()]),
            Some(Object::Hash(hash)) => {
                let rows =
                    in_promised_order(hash.iter(), hash.encoding()).flat_map(|(field, value)| {
                        let deadline = format!("{:?}", hash.deadline(field));
                        [field.into(), value.into(), deadline.into()]
                    });
                (hash.encoding(), rows.collect())
            }
            Some(Object::SortedSet(set)) => {
                let rows = set
                    .iter()
                    .flat_map(|(member, score)| [member.into(), format!("{score:e}").into()]);
                (set.encoding(), rows.collect())
            }
        };
        Self {
            encoding,
            deadline: entry.deadline(),
            elements,
        }
    }
}

/// A table promises no order, and has another once it is loaded.
fn in_promised_order<T: Ord>(
    items: impl Iterator<Item = T>,
    encoding: &str,
) -> impl Iterator<Item = T> {
    let mut items = Vec::from_iter(items);
    if encoding == "hashtable" {
        items.sort();
    }
    items.into_iter()
}
