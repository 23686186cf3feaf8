//! Turns the grammar and a seed into commands, some of them damaged on purpose.
//!
//! What is generated never depends on a reply, so any part of it can be replayed. The library's
//! `command::replay_test` includes this file, `grammar` and `screen`, so they import only from `super`.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::grammar::{Grammar, Line, Pattern, Times};
use super::{Argv, Step, screen};

const DAMAGED_SHARE: f64 = 0.15;
const LARGE_SHARE: f64 = 0.25;

/// Redis unpacks collections past 128 or 512 elements, and past 64 bytes in one.
const BURSTS: [usize; 11] = [20, 60, 120, 126, 127, 128, 129, 200, 510, 512, 513];
const WIDE_LEN: std::ops::RangeInclusive<usize> = 62..=65;
/// A node of a list holds 8 KiB.
const HUGE_LEN: std::ops::RangeInclusive<usize> = 2000..=9000;

/// Generates the commands of one episode.
pub struct Generator<'a> {
    grammar: &'a Grammar,
    rng: Xoshiro256PlusPlus,
    /// Whether collections may outgrow their packed form. Most do not, so that order is checked.
    large: bool,
    lifetimes_used: i64,
    last_times: usize,
    serial: usize,
}

impl<'a> Generator<'a> {
    pub fn new(grammar: &'a Grammar, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (large, lifetimes_used) = (rng.random_bool(LARGE_SHARE), rng.random_range(0..10_000));
        Self {
            grammar,
            rng,
            large,
            lifetimes_used,
            last_times: 1,
            serial: 0,
        }
    }

    /// Some of `setup` as written, then `len` tries at `lines`, spread over the connections.
    pub fn steps(
        &mut self,
        setup: &[&Line],
        lines: &[&Line],
        len: usize,
        connections: usize,
    ) -> Vec<Step> {
        let mut turns = Vec::new();
        for line in setup {
            for _ in 0..self.rng.random_range(0..6) {
                turns.push(vec![self.words(&line.pattern)]);
            }
        }
        let weighted: Vec<&Line> = lines
            .iter()
            .flat_map(|&line| std::iter::repeat_n(line, line.weight as usize))
            .collect();
        for _ in 0..len {
            let line = weighted
                .choose(&mut self.rng)
                .expect("a command is selected");
            let words = self.words(&line.pattern);
            let mut commands: Vec<Argv> = words.split(|word| word == b";").map(Vec::from).collect();
            let share = DAMAGED_SHARE / commands.len() as f64;
            for argv in &mut commands {
                // A second fault shows which of two errors comes first.
                let mut chance = share;
                while self.rng.random_bool(chance) {
                    self.damage(argv);
                    chance = 0.3;
                }
            }
            let with_repack = |argv: Argv| {
                let repack = repack_after_sort(&argv);
                [argv].into_iter().chain(repack)
            };
            turns.push(commands.into_iter().flat_map(with_repack).collect());
        }
        turns
            .into_iter()
            .flat_map(|commands| {
                let connection = self.rng.random_range(0..connections);
                commands
                    .into_iter()
                    .map(move |argv| Step { connection, argv })
            })
            .filter(screen::admits)
            .collect()
    }

    /// One command that follows `pattern`.
    pub fn words(&mut self, pattern: &Pattern) -> Argv {
        let mut argv = Vec::new();
        self.expand(pattern, &mut argv);
        argv
    }

    fn expand(&mut self, pattern: &Pattern, argv: &mut Argv) {
        match pattern {
            Pattern::Literal(bytes) => argv.push(bytes.clone()),
            Pattern::Term(name) => self.term(name, argv),
            Pattern::Integer(range) => argv.push(decimal(self.rng.random_range(range.clone()))),
            Pattern::Joined(left, right) => {
                argv.push([self.words(left).concat(), self.words(right).concat()].concat());
            }
            Pattern::Sequence(parts) => parts.iter().for_each(|part| self.expand(part, argv)),
            Pattern::Choice(alternatives) => {
                let (_, chosen) = alternatives
                    .choose_weighted(&mut self.rng, |it| it.0)
                    .unwrap();
                self.expand(chosen, argv);
            }
            Pattern::Optional(inner) => {
                if self.rng.random_bool(0.4) {
                    self.expand(inner, argv);
                }
            }
            Pattern::Repeated(times, inner) => self.repeat(*times, inner, argv),
        }
    }

    fn repeat(&mut self, times: Times, pattern: &Pattern, argv: &mut Argv) {
        self.last_times = match times {
            Times::Few | Times::Counted => *[1, 1, 2, 2, 2, 3, 4].choose(&mut self.rng).unwrap(),
            Times::AsBefore => self.last_times,
            Times::Burst if self.large => *BURSTS.choose(&mut self.rng).unwrap(),
            Times::Burst => self.rng.random_range(3..12),
        };
        if times == Times::Counted {
            argv.push(decimal(self.last_times));
        }
        for serial in 0..self.last_times {
            self.serial = serial;
            self.expand(pattern, argv);
        }
    }

    fn term(&mut self, name: &str, argv: &mut Argv) {
        match name {
            "serial" => argv.push(decimal(self.serial)),
            "lifetime" => {
                self.lifetimes_used += 1;
                argv.push(decimal(screen::lifetime(self.lifetimes_used)));
            }
            "wide" if self.large => argv.push(vec![b'w'; self.rng.random_range(WIDE_LEN)]),
            "huge" if self.large => argv.push(vec![b'h'; self.rng.random_range(HUGE_LEN)]),
            "wide" | "huge" => argv.push(name.into()),
            _ => {
                let term = self.grammar.terms.get(name);
                self.expand(
                    term.unwrap_or_else(|| panic!("no term is named {name}")),
                    argv,
                );
            }
        }
    }

    /// Makes one mistake. The command's name stays what it is, but for its case.
    fn damage(&mut self, argv: &mut Argv) {
        let garbage = self.words(&Pattern::Term("garbage")).concat();
        let len = argv.len();
        if len == 1 {
            return argv.push(garbage);
        }
        let (at, other) = (self.rng.random_range(1..len), self.rng.random_range(1..len));
        match self.rng.random_range(0..11) {
            0 => _ = argv.remove(at),
            1 => argv.truncate(at),
            2 => argv.insert(at, argv[other].clone()),
            3 => argv.extend_from_within(at..len.min(at + 2)),
            4 => argv.swap(at, other),
            5 => argv[at..].rotate_right(1 + other % 2 % (len - at)),
            6 => argv.insert(at + 1, garbage),
            7 => argv.iter_mut().for_each(|word| word.make_ascii_lowercase()),
            _ => argv[at] = garbage,
        }
    }
}

/// Redis unpacks a sorted set for good in order to sort it, and larder does not. Storing the set
/// anew leaves both with the same encoding.
fn repack_after_sort(argv: &Argv) -> Option<Argv> {
    let is_sort = argv[0].to_ascii_uppercase().starts_with(b"SORT");
    let key = argv.get(1).filter(|_| is_sort)?;
    Some(
        [&b"ZRANGESTORE"[..], key, key, b"0", b"-1"]
            .map(Vec::from)
            .into(),
    )
}

fn decimal(number: impl ToString) -> Vec<u8> {
    number.to_string().into_bytes()
}
