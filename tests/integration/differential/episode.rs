//! Runs one list of commands on both servers, from an empty keyspace, and compares.
//!
//! The subject goes first, so that the oracle can follow its random choices and still take the
//! whole episode as one pipeline.

use std::time::Instant;

use super::rule::{self, Evidence, Judge, Rule, Verdict};
use crate::case::{Compare, Exchange};
use crate::frame;
use crate::server::{Server, Step};

const DATABASES: usize = 16;

/// A scan that takes more pages than this is taken to be endless.
const MAX_PAGES: usize = 20_000;

#[derive(Clone)]
pub struct Episode {
    pub protocol: u8,
    pub connections: usize,
    pub steps: Vec<Step>,
}

pub enum Outcome {
    Agreed,
    /// The servers agreed until a write whose effect Redis leaves undefined.
    Diverged {
        after: usize,
    },
    Mismatch(Mismatch),
}

pub struct Mismatch {
    /// Ends with the step whose replies differ.
    pub episode: Episode,
    /// The oracle's reply to each step, and how to compare it.
    pub expected: Vec<(Vec<u8>, Compare)>,
    pub actual: Vec<u8>,
}

impl Mismatch {
    pub fn step(&self) -> &Step {
        self.episode.steps.last().unwrap()
    }

    pub fn expected_reply(&self) -> &[u8] {
        &self.expected.last().unwrap().0
    }

    pub fn exchanges(&self) -> Vec<Exchange> {
        let steps = self.episode.steps.iter().zip(&self.expected);
        steps
            .map(|(step, (reply, compare))| Exchange::new(step, reply, *compare))
            .collect()
    }
}

/// Real Redis, and the server that should behave like it.
pub struct Pair<'a> {
    pub oracle: &'a mut dyn Server,
    pub subject: &'a mut dyn Server,
}

impl Pair<'_> {
    /// Compares the replies to the episode's steps.
    pub fn replay(&mut self, episode: &Episode) -> Outcome {
        Run::start(self, episode)
            .compare(&episode.steps)
            .err()
            .unwrap_or(Outcome::Agreed)
    }

    /// Compares the replies and then the final state, as read by the commands that are `allowed`.
    pub fn play(&mut self, episode: &Episode, allowed: &dyn Fn(&Step) -> bool) -> Outcome {
        let mut run = Run::start(self, episode);
        let compared = run.compare(&episode.steps).and_then(|()| {
            let mut survey = survey(run.oracle);
            survey.retain(allowed);
            run.compare(&survey)
        });
        compared.err().unwrap_or(Outcome::Agreed)
    }
}

/// An episode under way.
struct Run<'a> {
    oracle: &'a mut dyn Server,
    subject: &'a mut dyn Server,
    started: Instant,
    judge: Judge,
    so_far: Episode,
    expected: Vec<(Vec<u8>, Compare)>,
}

impl<'a> Run<'a> {
    fn start(pair: &'a mut Pair, episode: &Episode) -> Self {
        let Episode {
            protocol,
            connections,
            ..
        } = *episode;
        pair.oracle.start_over(protocol, connections);
        pair.subject.start_over(protocol, connections);
        Self {
            oracle: pair.oracle,
            subject: pair.subject,
            started: Instant::now(),
            judge: Judge::default(),
            so_far: Episode {
                protocol,
                connections,
                steps: Vec::new(),
            },
            expected: Vec::new(),
        }
    }

    fn compare(&mut self, steps: &[Step]) -> Result<(), Outcome> {
        let rules: Vec<Rule> = steps.iter().map(Rule::of).collect();
        let answers = ask_subject(self.subject, steps);
        let (mut script, mut spans) = (Vec::new(), Vec::new());
        for ((step, rule), (actual, _)) in steps.iter().zip(&rules).zip(&answers) {
            let start = script.len();
            rule.brief_oracle(step, actual, &mut script);
            spans.push(start..script.len());
            script.extend(rule.clean_up(step));
        }
        let replies = self.oracle.pipeline(&script);
        self.judge.skew = self.started.elapsed();

        for (index, (actual, later_pages)) in answers.iter().enumerate() {
            let step = &steps[index];
            let (expected, probes) = replies[spans[index].clone()].split_last().unwrap();
            let seen = Evidence {
                step,
                probes,
                expected,
                actual,
                later_pages,
            };
            let (verdict, compare) = self.judge.judge(rules[index], &seen);
            self.so_far.steps.push(step.clone());
            self.expected.push((expected.clone(), compare));
            match verdict {
                Verdict::Same => {}
                Verdict::Diverged => {
                    return Err(Outcome::Diverged {
                        after: self.expected.len(),
                    });
                }
                Verdict::Different => {
                    return Err(Outcome::Mismatch(Mismatch {
                        episode: self.so_far.clone(),
                        expected: std::mem::take(&mut self.expected),
                        actual: actual.clone(),
                    }));
                }
            }
        }
        Ok(())
    }
}

/// The reply to each step, with the further pages of a scan that it starts.
fn ask_subject(subject: &mut dyn Server, steps: &[Step]) -> Vec<(Vec<u8>, Vec<Vec<u8>>)> {
    let cursor_of = |step: &Step| match Rule::of(step) {
        Rule::Scan(at) if step.argument(at) == b"0" => Some(at),
        _ => None,
    };
    let mut answers: Vec<(_, Vec<Vec<u8>>)> = Vec::with_capacity(steps.len());
    for batch in steps.split_inclusive(|step| cursor_of(step).is_some()) {
        answers.extend(
            subject
                .pipeline(batch)
                .into_iter()
                .map(|reply| (reply, Vec::new())),
        );
        let mut scan = batch.last().unwrap().clone();
        let Some(at) = cursor_of(&scan) else { continue };
        let (first, pages) = answers.last_mut().unwrap();
        while pages.len() < MAX_PAGES {
            match rule::page(pages.last().unwrap_or(first)) {
                Some((cursor, _)) if cursor != b"0" => scan.argv[at] = cursor.into(),
                _ => break,
            }
            pages.push(subject.call(&scan));
        }
    }
    answers
}

/// Commands that read all that the oracle holds: keys, types, values and deadlines.
fn survey(oracle: &mut dyn Server) -> Vec<Step> {
    let ask = |words: &[&[u8]]| Step::new(0, words);
    let list = |database: usize| {
        [
            ask(&[b"SELECT", database.to_string().as_bytes()]),
            ask(&[b"KEYS", b"*"]),
        ]
    };
    // A connection of its own leaves the episode's as they are.
    let mut peek = |mut steps: Vec<Step>| {
        steps
            .iter_mut()
            .for_each(|step| step.connection = usize::MAX);
        oracle.pipeline(&steps)
    };
    let listings = peek((0..DATABASES).flat_map(list).collect());
    let mut survey = Vec::new();
    for (database, listing) in listings.chunks(2).enumerate() {
        let [select, list_keys] = list(database);
        let mut keys: Vec<&[u8]> = frame::children(&listing[1])
            .into_iter()
            .filter_map(frame::bulk)
            .collect();
        keys.sort();
        survey.extend([select.clone(), list_keys]);
        if keys.is_empty() {
            continue;
        }
        let questions = keys
            .iter()
            .flat_map(|key| [ask(&[b"TYPE", key]), ask(&[b"HKEYS", key])]);
        let answers = peek(std::iter::once(select).chain(questions).collect());
        for (key, answers) in keys.iter().zip(answers[1..].chunks(2)) {
            survey.extend([ask(&[b"TYPE", key]), ask(&[b"PEXPIRETIME", key])]);
            match frame::header(&answers[0]) {
                b"+string" => survey.push(ask(&[b"GET", key])),
                b"+list" => survey.push(ask(&[b"LRANGE", key, b"0", b"-1"])),
                b"+set" => survey.push(ask(&[b"SMEMBERS", key])),
                b"+zset" => survey.push(ask(&[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"])),
                b"+hash" => {
                    survey.extend([ask(&[b"HGETALL", key]), field_deadlines(key, &answers[1])])
                }
                b"+stream" => {
                    survey.push(ask(&[b"XINFO", b"STREAM", key, b"FULL", b"COUNT", b"0"]))
                }
                other => panic!("the survey cannot read the type {}", other.escape_ascii()),
            }
        }
    }
    survey
}

fn field_deadlines(key: &[u8], fields: &[u8]) -> Step {
    let mut fields: Vec<&[u8]> = frame::children(fields)
        .into_iter()
        .filter_map(frame::bulk)
        .collect();
    fields.sort();
    let count = fields.len().to_string();
    Step::new(
        0,
        &[
            &[b"HPEXPIRETIME", key, b"FIELDS", count.as_bytes()],
            &fields[..],
        ]
        .concat(),
    )
}
