//! Commands from the differential test's grammar, and the keyspaces that they make.

#[path = "../../integration/differential/generator.rs"]
mod generator;
#[path = "../../integration/differential/grammar.rs"]
mod grammar;
#[path = "../../integration/differential/screen.rs"]
mod screen;
#[path = "../../integration/server.rs"]
#[expect(dead_code, reason = "only its steps are used")]
mod server;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Waker};

use larder::Keyspace;

use generator::Generator;
use grammar::{Grammar, Line, Pattern};
pub use server::{Argv, Step};

static GRAMMAR: LazyLock<Grammar> = LazyLock::new(Grammar::load);

/// `rounds` sequences for each group of commands. Each makes some data and then has `len` more.
pub fn all(rounds: u64, len: usize) -> Vec<Vec<Argv>> {
    let groups = BTreeSet::from_iter(GRAMMAR.lines.iter().map(|line| line.group));
    let mut episodes = Vec::new();
    for group in groups {
        let lines = Vec::from_iter(GRAMMAR.lines.iter().filter(|line| line.group == group));
        let mut setup = Vec::from_iter(lines.iter().copied().filter(|line| line.creates_data));
        if setup.is_empty() {
            let creators = GRAMMAR.lines.iter().filter(|line| line.creates_data);
            setup.extend(creators.step_by(7));
        }
        for seed in 0..rounds {
            let steps = Generator::new(&GRAMMAR, seed).steps(&setup, &lines, len, 1);
            episodes.push(steps.into_iter().map(|step| step.argv).collect());
        }
    }
    episodes
}

/// A command of the same group as the one called `name`, or of any if there is none.
pub fn command_near(name: &[u8], seed: u64) -> Argv {
    let is_named = |line: &&Line| line.name.as_bytes() == name;
    let group = GRAMMAR.lines.iter().find(is_named).map(|line| line.group);
    let is_near = |line: &&Line| group.is_none_or(|group| line.group == group);
    let lines = Vec::from_iter(GRAMMAR.lines.iter().filter(is_near));
    Generator::new(&GRAMMAR, seed).words(&lines[seed as usize % lines.len()].pattern)
}

/// An argument that is extreme, malformed or out of place.
pub fn odd_word(seed: u64) -> Vec<u8> {
    let words = Generator::new(&GRAMMAR, seed).words(&Pattern::Term("garbage"));
    words.concat()
}

/// Runs the commands, and gives up those that block.
pub fn play(db: &Keyspace, commands: &[Argv]) {
    let (mut connection, mut context) = (db.connect(), Context::from_waker(Waker::noop()));
    for argv in commands {
        _ = pin!(connection.execute_async(argv)).poll(&mut context);
    }
}

/// Keyspaces with data of every kind.
pub fn keyspaces() -> impl Iterator<Item = Keyspace> {
    all(12, 12).into_iter().map(|commands| {
        let db = crate::keyspace(&crate::clock());
        play(&db, &commands);
        db
    })
}

fn number(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.parse().ok()
}
