//! Tests of the harness: it accepts Redis, and finds and shrinks faults planted in Redis.

use std::collections::BTreeSet;

use larder::resp::{self, Protocol, ReplyParser};

use super::generator::Generator;
use super::grammar::{Grammar, Line};
use super::{Settings, blocking, run, screen};
use crate::case::Case;
use crate::frame;
use crate::redis_server::RedisServer;
use crate::server::{Server, Step};

fn step(text: &str) -> Step {
    Step {
        connection: 0,
        argv: text.split(' ').map(Vec::from).collect(),
    }
}

/// The lines that create data, and all that answer at once.
fn lines(grammar: &Grammar) -> (Vec<&Line>, Vec<&Line>) {
    let prompt = grammar
        .lines
        .iter()
        .filter(|line| line.group != blocking::GROUP);
    let setup = prompt.clone().filter(|line| line.creates_data);
    (setup.collect(), prompt.collect())
}

fn generate(grammar: &Grammar, seed: u64, len: usize) -> Vec<Step> {
    Generator::new(grammar, seed).steps(&[], &lines(grammar).1, len, 1)
}

#[test]
fn a_seed_fixes_the_commands_and_reaches_every_one() {
    let grammar = Grammar::load();
    let steps = generate(&grammar, 7, 10_000);
    assert_eq!(steps, generate(&grammar, 7, 10_000));
    let names: BTreeSet<String> = steps.iter().map(Step::name).collect();
    for line in lines(&grammar).1 {
        assert!(names.contains(line.name), "{}", line.name);
    }
}

#[test]
fn costly_and_racy_commands_are_kept_out() {
    for text in [
        "SETRANGE k 500000000 v",
        "SETBIT k 4294967295 1",
        "BITFIELD k set u8 #100000000 1",
        "SRANDMEMBER k -9999999999",
        "SET k v px 5",
        "HEXPIRE k 1 FIELDS 1 f",
        "WAIT 1 0",
    ] {
        assert!(!screen::admits(&step(text)), "{text}");
    }
}

/// A line that only ever gives errors would test next to nothing.
#[test]
#[ignore = "needs Redis 8.8"]
fn redis_accepts_each_line_of_the_grammar_often() {
    let grammar = Grammar::load();
    let (setup, lines) = lines(&grammar);
    let (mut redis, mut seldom) = (RedisServer::start(), Vec::new());
    for line in lines
        .into_iter()
        .filter(|line| line.name != "PFSELFTEST")
        // Most of these succeed only after one another.
        .filter(|line| !matches!(line.group, "transactions" | "scripting"))
    {
        // A line that creates data comes before those that build on it.
        let place = setup.iter().position(|&other| std::ptr::eq(other, line));
        let (setup, mut accepted) = (&setup[..place.unwrap_or(setup.len())], 0);
        for seed in 0..5 {
            redis.reset();
            let steps = Generator::new(&grammar, seed).steps(setup, &[line], 20, 1);
            let replies = redis.pipeline(&steps);
            let tries = steps.iter().zip(&replies).rev().take(20);
            accepted += tries
                .filter(|(step, reply)| step.name() == line.name && !frame::is_error(reply))
                .count();
        }
        if accepted < 10 {
            seldom.push((line.name, accepted));
        }
    }
    assert!(seldom.is_empty(), "of 100, Redis accepted only {seldom:?}");
}

#[test]
#[ignore = "needs Redis 8.8"]
fn episodes_reach_every_encoding() {
    let grammar = Grammar::load();
    let (setup, lines) = lines(&grammar);
    let probes =
        ["list1", "hash1", "set1", "zset1"].map(|key| step(&format!("OBJECT ENCODING {key}")));
    let (mut redis, mut seen) = (RedisServer::start(), BTreeSet::new());
    for seed in 0..100 {
        redis.reset();
        redis.pipeline(&Generator::new(&grammar, seed).steps(&setup, &lines, 100, 1));
        seen.extend(
            redis
                .pipeline(&probes)
                .iter()
                .filter_map(|it| frame::bulk(it))
                .map(Vec::from),
        );
    }
    for encoding in [
        "listpack",
        "listpackex",
        "intset",
        "quicklist",
        "hashtable",
        "skiplist",
    ] {
        assert!(seen.contains(encoding.as_bytes()), "{encoding}");
    }
}

#[test]
#[ignore = "needs Redis 8.8"]
fn replies_of_redis_parse_and_encode_back_to_the_same_bytes() {
    let (grammar, mut redis) = (Grammar::load(), RedisServer::start());
    for (version, protocol) in [(2, Protocol::Resp2), (3, Protocol::Resp3)] {
        redis.start_over(version, 1);
        for raw in redis.pipeline(&generate(&grammar, version.into(), 10_000)) {
            let (reply, _) = ReplyParser::new().parse(&raw).unwrap().unwrap();
            let mut encoded = Vec::new();
            resp::encode_reply(&reply, protocol, &mut encoded);
            assert!(
                encoded == raw,
                "{} became {}",
                raw.escape_ascii(),
                encoded.escape_ascii()
            );
        }
    }
}

#[test]
#[ignore = "needs Redis 8.8"]
fn redis_agrees_with_itself() {
    let report = run(&mut RedisServer::start(), &Settings::from_env());
    assert!(report.findings.is_empty(), "{report}");
    println!("{report}");
}

/// Redis, with some commands rewritten on their way in.
struct Faulty(RedisServer, Fault);

type Fault = fn(&mut Step);

impl Server for Faulty {
    fn reset(&mut self) {
        self.0.reset();
    }

    fn call(&mut self, step: &Step) -> Vec<u8> {
        self.pipeline(std::slice::from_ref(step)).remove(0)
    }

    fn pipeline(&mut self, steps: &[Step]) -> Vec<Vec<u8>> {
        let mut steps = steps.to_vec();
        steps.iter_mut().for_each(self.1);
        self.0.pipeline(&steps)
    }
}

fn run_faulty(only: &str, fault: Fault) -> (Faulty, super::Report) {
    let mut faulty = Faulty(RedisServer::start(), fault);
    let report = run(
        &mut faulty,
        &Settings {
            seed: 1,
            commands: 2000,
            only: only.into(),
            connections: 1,
        },
    );
    println!("{report}");
    (faulty, report)
}

#[test]
#[ignore = "needs Redis 8.8"]
fn several_faults_are_found_and_shrunk_to_cases() {
    let (mut faulty, report) = run_faulty("LLEN,RPOP", |step| match step.name().as_str() {
        "LLEN" if step.argv.len() == 2 => step.argv[0] = b"EXISTS".into(),
        "RPOP" if step.argv.len() == 2 => step.argv[0] = b"LPOP".into(),
        _ => {}
    });
    let names: BTreeSet<_> = report
        .findings
        .iter()
        .map(|it| it.mismatch.step().name())
        .collect();
    assert!(names.contains("LLEN") && names.contains("RPOP"));
    let mut redis = RedisServer::start();
    for finding in &report.findings {
        let printed = finding.to_string();
        let case: Case = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
        assert!(case.steps.len() <= 4, "{finding}");
        assert_eq!(case.check(&mut redis), Ok(()));
        assert!(case.check(&mut faulty).is_err());
    }
}

#[test]
#[ignore = "needs Redis 8.8"]
fn a_fault_that_no_reply_shows_is_found_in_the_final_state() {
    let (_, report) = run_faulty("HPEXPIRE", |step| {
        if step.name() == "HPEXPIRE"
            && frame::number(step.argument(2)).is_some_and(|ttl| ttl % 1000 == 0 && ttl > 0)
        {
            let digits = step.argv[2].len();
            step.argv[2][digits - 5] = b'5';
        }
    });
    assert_eq!(report.findings[0].mismatch.step().name(), "HPEXPIRETIME");
}

#[test]
#[ignore = "needs Redis 8.8"]
fn the_loose_rules_still_catch_faults() {
    let keeps_what_it_pops = |step: &mut Step| {
        if step.name() == "SPOP" && step.argv.len() == 2 {
            step.argv[0] = b"SRANDMEMBER".into();
        }
    };
    let repeats_members = |step: &mut Step| {
        if step.name() == "SRANDMEMBER" && step.argument(2) == b"2" {
            step.argv[2] = b"-2".into();
        }
    };
    let skips_keys = |step: &mut Step| {
        if step.name() == "SCAN" && step.argv.len() == 2 {
            step.argv.extend([b"TYPE".into(), b"list".into()]);
        }
    };
    let faults: [(&str, Fault); 3] = [
        ("SPOP", keeps_what_it_pops),
        ("SRANDMEMBER", repeats_members),
        ("SCAN", skips_keys),
    ];
    for (name, fault) in faults {
        assert!(!run_faulty(name, fault).1.findings.is_empty(), "{name}");
    }
}
