//! Runs generated commands on real Redis and on a subject, and compares replies and final state.
//!
//! A run is a series of short episodes, each from an empty keyspace, under RESP2 and RESP3 in turn.
//!
//! | variable | chooses | default |
//! |---|---|---|
//! | `LARDER_DIFF_SEED` | the first episode's seed; each later one adds 1 | 1 |
//! | `LARDER_DIFF_COMMANDS` | how many commands to compare | 50000 |
//! | `LARDER_DIFF_ONLY` | groups in lower case and commands in upper case, as in `list,SORT,-LPOS`; a minus leaves one out | all |
//! | `LARDER_DIFF_CONNECTIONS` | how many connections take turns | 1 |

mod blocking;
mod connection;
mod coverage;
mod episode;
pub mod generator;
pub mod grammar;
mod pushes;
mod report;
mod rule;
mod screen;
mod self_test;
mod shrink;
mod stream_rule;

use std::collections::HashMap;
use std::{env, fmt::Debug, str::FromStr};

use self::episode::{Episode, Outcome, Pair};
use self::generator::Generator;
use self::grammar::{Grammar, Line};
use self::report::{Finding, Report};
use crate::frame::number;
use crate::larder_server::LarderServer;
use crate::redis_server::RedisServer;
use crate::server::{Argv, Server, Step};

const EPISODE_LEN: usize = 300;

/// A command is muted once it has ended this many episodes.
const STRIKES: usize = 3;

/// The run ends after this many mismatches, distinct or not.
const MAX_MISMATCHES: usize = 60;

pub struct Settings {
    pub seed: u64,
    pub commands: usize,
    pub only: String,
    pub connections: usize,
}

impl Settings {
    pub fn from_env() -> Self {
        fn variable<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
            env::var(name).map_or(default, |text| text.parse().expect(name))
        }
        Self {
            seed: variable("LARDER_DIFF_SEED", 1),
            commands: variable("LARDER_DIFF_COMMANDS", 50_000),
            only: variable("LARDER_DIFF_ONLY", String::new()),
            connections: variable("LARDER_DIFF_CONNECTIONS", 1),
        }
    }

    fn filters(&self) -> impl Iterator<Item = &str> {
        self.only.split(',').filter(|filter| !filter.is_empty())
    }

    fn excludes(&self, name: &str) -> bool {
        self.filters()
            .any(|filter| filter.strip_prefix('-') == Some(name))
    }

    /// The lines that create an episode's first data, and the lines under test.
    fn select<'a>(&self, grammar: &'a Grammar) -> (Vec<&'a Line>, Vec<&'a Line>) {
        let names = |filter: &str, line: &Line| filter == line.group || filter == line.name;
        for filter in self.filters().map(|filter| filter.trim_start_matches('-')) {
            assert!(
                grammar.lines.iter().any(|line| names(filter, line)),
                "nothing is named {filter}"
            );
        }
        let wanted: Vec<&str> = self
            .filters()
            .filter(|filter| !filter.starts_with('-'))
            .collect();
        let allowed = grammar
            .lines
            .iter()
            .filter(|line| line.group != blocking::GROUP)
            .filter(|line| !self.excludes(line.name) && !self.excludes(line.group));
        let tested: Vec<&Line> = allowed
            .clone()
            .filter(|line| wanted.is_empty() || wanted.iter().any(|filter| names(filter, line)))
            .collect();
        // Strings are every group's wrong type, and generic commands work on every type.
        let needed = |group| {
            group == "string"
                || tested
                    .iter()
                    .any(|line| [group, "generic"].contains(&line.group))
        };
        (
            allowed
                .filter(|line| line.creates_data && needed(line.group))
                .collect(),
            tested,
        )
    }
}

/// Compares `subject` with a Redis started for the purpose.
pub fn run(subject: &mut dyn Server, settings: &Settings) -> Report {
    let grammar = Grammar::load();
    let (mut setup, mut tested) = settings.select(&grammar);
    let mut pair = Pair {
        oracle: &mut RedisServer::start(),
        subject,
    };
    let mut report = Report::default();
    let mut strikes = HashMap::<String, usize>::new();

    while report.commands < settings.commands
        && strikes.values().sum::<usize>() < MAX_MISMATCHES
        && !tested.is_empty()
    {
        let seed = settings.seed.wrapping_add(report.episodes as u64);
        let Settings { connections, .. } = *settings;
        let steps = Generator::new(&grammar, seed).steps(&setup, &tested, EPISODE_LEN, connections);
        let episode = Episode {
            protocol: 2 + (seed % 2) as u8,
            connections,
            steps,
        };
        report.episodes += 1;
        match pair.play(&episode, &|step| !settings.excludes(&step.name())) {
            Outcome::Agreed => report.commands += episode.steps.len(),
            Outcome::Diverged { after } => {
                report.commands += after;
                report.diverged += 1;
            }
            Outcome::Mismatch(mismatch) => {
                report.commands += mismatch.episode.steps.len().min(episode.steps.len());
                let finding = Finding {
                    seed,
                    mismatch: shrink::shrink(&mut pair, mismatch),
                };
                let name = finding.mismatch.step().name();
                let count = strikes.entry(name.clone()).or_default();
                *count += 1;
                if *count == STRIKES {
                    setup.retain(|line| line.name != name);
                    tested.retain(|line| line.name != name);
                    report.muted.push(name);
                }
                if report
                    .findings
                    .iter()
                    .all(|known| known.signature() != finding.signature())
                {
                    report.findings.push(finding);
                }
            }
        }
    }
    report
}

#[test]
#[ignore = "needs Redis 8.8"]
fn larder_answers_as_redis_does() {
    let report = run(&mut LarderServer::default(), &Settings::from_env());
    println!("{report}");
    assert!(report.findings.is_empty());
}
