//! The same commands on a keyspace with stores: each write comes back from the log and from a
//! snapshot, leaves a snapshot under way alone, and is refused whole while writes are suspended.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use super::generator::Generator;
use super::grammar::{Grammar, Line};
use super::server::Step;
use super::{is_write, screen, small, snapshot};
use crate::command::Connection;
use crate::command::groups::handlers;
use crate::command::table::{Row, flag};
use crate::engine::{DenyReason, Engine, Scope, Txn};
use crate::persist::MemoryStore;
use crate::{Bytes, Error, Keyspace, ManualClock, Reply};

const EPISODE_LEN: usize = 60;
const MOST_ROUNDS: u64 = 300;

/// Commands that the grammar lacks, or seldom gets right. A bar separates the words.
const OPENING: [&str; 5] = [
    "SCRIPT|LOAD|return 1",
    "EVALSHA_RO|e0e1f9fabfc9d4800c877a703b823ac0578ff8db|0",
    "FUNCTION|LOAD|#!lua name=a\nredis.register_function{function_name='r', callback=function() end, flags={'no-writes'}}",
    "FCALL_RO|r|0",
    "MEMORY|USAGE|key",
];

/// Plays episodes until each command that `is_wanted` has been counted by `play`, which is given a
/// seed and the steps. Later episodes dwell on the commands that are left.
fn cover(
    is_wanted: impl Fn(&Row) -> bool,
    least_rounds: u64,
    mut play: impl FnMut(u64, &[Step]) -> Vec<String>,
) {
    let grammar = Grammar::load();
    let can_work = |row: &Row| cfg!(feature = "lua") || !is_scripting(row);
    let wanted = handlers()
        .table
        .rows()
        .iter()
        .filter(|row| is_wanted(row) && can_work(row));
    let mut left: BTreeSet<String> = wanted.map(|row| row.name.to_owned()).collect();
    let is_left = |line: &Line, left: &BTreeSet<String>| {
        let mut names = left.iter().filter_map(|name| name.split('|').next());
        names.any(|name| name.eq_ignore_ascii_case(line.name))
    };
    let opening =
        OPENING.map(|line| Step::new(0, &Vec::from_iter(line.split('|').map(str::as_bytes))));
    for name in play(0, &opening) {
        left.remove(&name);
    }
    let groups = BTreeSet::from_iter(grammar.lines.iter().map(|line| line.group));
    for seed in 0..MOST_ROUNDS {
        for &group in &groups {
            let in_group = || grammar.lines.iter().filter(|line| line.group == group);
            let mut lines = Vec::from_iter(in_group().filter(|line| is_left(line, &left)));
            if seed < least_rounds {
                lines = in_group().collect();
            } else if lines.is_empty() {
                continue;
            } else {
                lines = lines.repeat(5);
                lines.extend(in_group().filter(|line| is_write(line.name)));
            }
            let is_needed =
                |line: &&Line| [group, "string"].contains(&line.group) || group == "generic";
            let setup = grammar.lines.iter().filter(|line| line.creates_data);
            let setup = Vec::from_iter(setup.filter(is_needed));
            let steps = Generator::new(&grammar, seed).steps(&setup, &lines, EPISODE_LEN, 1);
            for name in play(seed, &steps) {
                left.remove(&name);
            }
        }
    }
    assert!(left.is_empty(), "never seen to work: {left:?}");
}

fn is_scripting(row: &Row) -> bool {
    ["eval", "fcall", "function"]
        .iter()
        .any(|it| row.name.starts_with(it))
}

fn row_of(step: &Step) -> Option<&'static Row> {
    let argv = Vec::from_iter(step.argv.iter().map(Vec::as_slice));
    handlers()
        .table
        .resolve(&argv)
        .ok()
        .filter(|row| row.accepts(argv.len()))
}

fn execute(connection: &mut Connection, step: &Step) -> Reply {
    let blocks = row_of(step).is_some_and(|row| row.has(flag::BLOCKING));
    if blocks {
        // Inside a transaction it does not wait.
        connection.execute(["MULTI"]);
    }
    let reply = connection.execute(&step.argv);
    if blocks {
        connection.execute(["EXEC"])
    } else {
        reply
    }
}

fn state(engine: &Engine) -> impl PartialEq + std::fmt::Debug + use<> {
    let libraries: Vec<(Bytes, Bytes)> = engine.libraries().sources.clone().into_iter().collect();
    (snapshot(engine), libraries)
}

fn changes(db: &Keyspace) -> u64 {
    db.persistence().unwrap().changes_since_save
}

/// Runs `meanwhile` after a snapshot's instant, and before any of its keys has been read.
struct Interrupted<F>(Option<F>, Vec<u8>);

impl<F: FnOnce()> Write for Interrupted<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(meanwhile) = self.0.take() {
            meanwhile();
        }
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the commands that changed something.
fn reopen_after(seed: u64, steps: &[Step]) -> Vec<String> {
    let (clock, store, mut names) = (ManualClock::new(), MemoryStore::new(), Vec::new());
    let builder = |seed| small(seed).clock(clock.clone());
    let open = |seed| builder(seed).log_store(store.clone()).build().unwrap();
    let mut db = open(seed);
    for (index, part) in steps.chunks(15).enumerate() {
        let context = format!("seed {seed}, from step {}: {}", index * 15, part[0].name());
        let before = state(db.engine());
        let meanwhile = || {
            let mut connection = db.connect();
            for step in part {
                let changes_before = changes(&db);
                execute(&mut connection, step);
                let row = row_of(step).filter(|_| changes(&db) > changes_before);
                names.extend(row.map(|row| row.name.to_owned()));
            }
        };
        let mut backup = Interrupted(Some(meanwhile), Vec::new());
        db.save_to(&mut backup).unwrap();
        let restored = builder(seed + 1).load_from(&backup.1[..]).unwrap();
        assert_eq!(
            state(restored.engine()),
            before,
            "from a snapshot, {context}"
        );

        if index % 4 == 3 {
            clock.advance(Duration::from_millis(screen::lifetime(seed as i64) as u64));
        }
        // What has expired is freed on opening, and so has to be here.
        db.engine().sweep_everything().unwrap();
        let after = state(db.engine());
        // Odd seeds go on from a snapshot, and even ones from the log alone.
        if seed % 2 == 1 && index % 2 == 1 {
            db.save().unwrap();
        }
        drop(db);
        db = open(seed + index as u64);
        db.engine().validate();
        assert_eq!(state(db.engine()), after, "reopened, {context}");
    }
    names
}

#[test]
fn every_write_command_comes_back_from_the_log_and_from_a_snapshot() {
    cover(|row| row.has(flag::WRITE), 1, reopen_after);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn many_more_sequences_come_back() {
    cover(|row| row.has(flag::WRITE), 60, reopen_after);
}

/// Tries each step with writes suspended, and then runs it. Returns the commands that were seen to
/// behave: reads that succeeded, and writes that were refused where they would have changed a key.
fn suspend_before_each(seed: u64, steps: &[Step]) -> Vec<String> {
    let builder = small(seed).clock(ManualClock::new());
    let db = builder.log_store(MemoryStore::new()).build().unwrap();
    let (engine, mut connection, mut names) = (db.engine(), db.connect(), Vec::new());
    let is_refusal = |reply: &Reply| {
        reply
            .as_error()
            .is_some_and(|it| it.starts_with(b"MISCONF"))
    };
    for (index, step) in steps.iter().enumerate() {
        let context = format!("seed {seed}, step {index}: {}", step.name());
        // What is queued would be refused only later.
        let Some(row) = row_of(step).filter(|row| row.name != "multi") else {
            continue;
        };
        let changes_before = changes(&db);

        engine.deny_writes(
            DenyReason::Storage,
            Some(Error::WritesSuspended("test".into())),
        );
        let reply = if row.has(flag::WRITE) {
            // The typed methods have no table to refuse them, only the operation itself.
            let argv = Vec::from_iter(step.argv.iter().map(Vec::as_slice));
            let (dispatcher, session) = connection.parts();
            let run = |txn: &mut Txn| Ok(dispatcher.call_within(session, txn, row, &argv));
            engine.transact(Scope::Everything, run).unwrap()
        } else {
            execute(&mut connection, step)
        };
        assert_eq!(changes(&db), changes_before, "{context}");
        engine.deny_writes(DenyReason::Storage, None);

        let runs_others = ["eval", "evalsha", "fcall"].contains(&row.name);
        assert!(
            row.has(flag::WRITE) || runs_others || !is_refusal(&reply),
            "{context}"
        );
        execute(&mut connection, step);
        let would_change = changes(&db) > changes_before;
        if row.has(flag::WRITE) && would_change {
            assert!(is_refusal(&reply), "{context}: {reply}");
        }
        if (row.has(flag::WRITE) && would_change) || (!row.has(flag::WRITE) && !reply.is_error()) {
            names.push(row.name.to_owned());
        }
    }
    names
}

#[test]
fn while_writes_are_suspended_reads_succeed_and_operations_change_nothing() {
    cover(
        |row| row.has(flag::WRITE) || row.has(flag::READONLY),
        2,
        suspend_before_each,
    );
}
