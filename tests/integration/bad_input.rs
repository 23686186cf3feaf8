//! No argument panics, hangs or outgrows the memory limit, and an error changes nothing.
//!
//! Well-formed commands come from the differential test's grammar, and each argument in turn is
//! replaced by each extreme one.

use larder::prelude::*;
use larder::resp::{Protocol, encode_reply};
use larder::{Error, Result};

use crate::differential::generator::Generator;
use crate::differential::grammar::Grammar;
use crate::server::Argv;

const MEMORY_LIMIT: usize = 1 << 20;

const EXTREMES: &[&str] = &[
    "",
    "\0\r\n",
    "0",
    "-1",
    "536870911",
    "4294967295",
    "-4294967296",
    "#67108863",
    "9223372036854775807",
    "-9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "1e308",
    "5e-324",
    "-inf",
    "nan",
    "str1",
    "list1",
];

const SETUP: &[&str] = &[
    "MSET str1 text num1 7 bits1 bits",
    "SET str2 text EX 1000",
    "RPUSH list1 3 1 2",
    "HSET hash1 a 1 b text",
    "HEXPIRE hash1 1000 FIELDS 1 a",
    "SADD set1 a b 1",
    "ZADD zset1 1 a 2 b inf c",
    "ZADD lex1 0 a 0 b",
    "PFADD hll1 a b",
    "GEOADD geo1 13.4 52.5 a 2.3 48.9 b",
    "XADD stream1 1-1 a b",
    "XADD stream1 2-1 a b",
    "XGROUP CREATE stream1 g1 0",
    "XREADGROUP GROUP g1 ann COUNT 1 STREAMS stream1 >",
];

/// A small keyspace with a key of each type, which is put back after each command that changes it.
struct Subject {
    db: Keyspace,
    contents: Vec<Reply>,
}

impl Subject {
    fn new() -> Self {
        let builder = Keyspace::builder().seed(1).clock(ManualClock::new());
        let db = builder.max_memory(MEMORY_LIMIT).build().unwrap();
        fill(&db);
        Self {
            contents: contents(&db),
            db,
        }
    }

    /// Tries `argv` with each extreme in each place from `first` on.
    fn sweep(&self, argv: &Argv, first: usize) {
        for at in first..argv.len() {
            for extreme in EXTREMES {
                let mut argv = argv.clone();
                argv[at] = extreme.as_bytes().into();
                self.check(&argv);
            }
        }
    }

    fn check(&self, argv: &Argv) {
        let shown = || argv.join(&b' ').escape_ascii().to_string();
        let reply = self.db.connect().execute(argv);
        let mut wire = Vec::new();
        encode_reply(&reply, Protocol::Resp2, &mut wire);
        assert!(wire.len() < MEMORY_LIMIT, "{}", shown());
        if reply.is_error() {
            let breaks = wire.iter().filter(|byte| b"\r\n".contains(byte));
            assert_eq!(breaks.count(), 2, "{}", shown());
            assert!(
                contents(&self.db) == self.contents,
                "{} gave {reply}",
                shown()
            );
        } else if contents(&self.db) != self.contents {
            assert!(self.db.stats().used_memory <= MEMORY_LIMIT, "{}", shown());
            self.db.flushall().unwrap();
            fill(&self.db);
        }
    }
}

fn fill(db: &Keyspace) {
    let mut connection = db.connect();
    for command in SETUP {
        assert!(!connection.execute(command.split(' ')).is_error());
    }
}

fn contents(db: &Keyspace) -> Vec<Reply> {
    const READS: &[&[&str]] = &[
        &["MGET", "str1", "str2", "num1", "bits1", "hll1"],
        &["PTTL", "str1"],
        &["PTTL", "str2"],
        &["PTTL", "num1"],
        &["LRANGE", "list1", "0", "-1"],
        &["HGETALL", "hash1"],
        &["HPTTL", "hash1", "FIELDS", "2", "a", "b"],
        &["SMEMBERS", "set1"],
        &["ZRANGE", "zset1", "0", "-1", "WITHSCORES"],
        &["ZRANGE", "lex1", "0", "-1", "WITHSCORES"],
        &["ZRANGE", "geo1", "0", "-1", "WITHSCORES"],
        &["XINFO", "STREAM", "stream1", "FULL"],
    ];
    let mut connection = db.connect();
    let values = READS.iter().map(|read| connection.execute(*read));
    values.chain([db.stats().keys.into()]).collect()
}

fn sweep_groups(groups: &[&str]) {
    let (grammar, subject) = (Grammar::load(), Subject::new());
    let mut generator = Generator::new(&grammar, 1);
    let lines = grammar
        .lines
        .iter()
        .filter(|line| groups.contains(&line.group));
    for line in lines {
        // The longest of several has the most options.
        let samples = (0..8).map(|_| generator.words(&line.pattern));
        let mut argv = samples.max_by_key(Vec::len).unwrap();
        argv.truncate(16);
        argv.iter_mut().for_each(|word| aim_at_first_key(word));
        subject.sweep(&argv, 2);
    }
}

/// Turns `list3` into `list1`, which exists.
fn aim_at_first_key(word: &mut [u8]) {
    let stems: [&[u8]; 8] = [
        b"str", b"num", b"list", b"hash", b"set", b"zset", b"hll", b"geo",
    ];
    if let Some((last, stem)) = word.split_last_mut()
        && stems.contains(&&*stem)
    {
        *last = b'1';
    }
}

#[test]
fn string_commands_survive_extreme_arguments() {
    sweep_groups(&["string", "bitmap", "hyperloglog"]);
}

#[test]
fn list_set_and_hash_commands_survive_extreme_arguments() {
    sweep_groups(&["list", "set", "hash"]);
}

#[test]
fn sorted_set_and_geo_commands_survive_extreme_arguments() {
    sweep_groups(&["sorted-set", "geo"]);
}

#[test]
fn stream_commands_survive_extreme_arguments() {
    sweep_groups(&["stream"]);
}

#[test]
fn generic_commands_survive_extreme_arguments() {
    sweep_groups(&["generic", "server"]);
}

#[test]
fn every_command_in_the_table_survives_any_number_of_extreme_arguments() {
    let subject = Subject::new();
    let names = subject.db.connect().execute(["COMMAND", "LIST"]);
    let names = names.as_array().unwrap().iter().filter_map(Reply::as_str);
    for name in names {
        for extreme in ["", "9223372036854775807", "-9223372036854775808"] {
            let mut argv: Argv = name.split('|').map(Vec::from).collect();
            for _ in 0..5 {
                argv.push(extreme.into());
                subject.check(&argv);
            }
        }
    }
}

#[test]
fn a_slow_pattern_is_refused_by_everything_that_takes_one() {
    let db = Subject::new().db;
    let pattern = format!("*{}b*", "?".repeat(1000));
    for command in [
        "KEYS",
        "SCAN 0 MATCH",
        "SSCAN set1 0 MATCH",
        "HSCAN hash1 0 MATCH",
        "ZSCAN zset1 0 MATCH",
        "CONFIG GET",
        "COMMAND LIST FILTERBY PATTERN",
    ] {
        let reply = db.connect().execute(command.split(' ').chain([&*pattern]));
        assert_eq!(
            reply,
            Reply::error(format!("ERR {}", Error::PatternTooComplex))
        );
    }
    let refusal = [Err(Error::PatternTooComplex)];
    assert!(db.scan().matching(&pattern).eq(refusal.clone()));
    assert!(db.sscan("set1").matching(&pattern).eq(refusal));
}

#[test]
fn sort_refuses_to_multiply_the_data() -> Result<()> {
    let db = Keyspace::builder().max_memory(4 << 20).build()?;
    db.rpush("list", [1; 5000].map(i64::from))?;
    db.set("large1", "x".repeat(1 << 20))?;
    let many = (0..5000).fold(Lookups::new(), |lookups, _| lookups.get("#"));
    let large = Lookups::new().get("large*");
    for lookups in [&many, &large] {
        let outcome = db.sort_with("list", SortOptions::new(), lookups);
        assert_eq!(outcome, Err(Error::TooManyLookups));
    }
    let outcome = db.sort_store_with("list", "list", SortOptions::new().limit(0, 900), &large);
    assert!(matches!(outcome, Err(Error::ExceedsLimit { .. })));
    assert_eq!(db.llen("list")?, 5000);
    Ok(())
}

#[test]
fn naming_a_large_key_again_costs_little() -> Result<()> {
    const LEN: usize = 20_000;
    let db = Keyspace::new();
    db.zadd("zset", (0..LEN).map(|member| (1.0, member)))?;
    db.sadd("set", 0..LEN)?;
    db.set("bits", vec![1; 8 << 20])?;
    db.pfadd("hll", 0..LEN)?;
    let often = |key| std::iter::repeat_n(key, LEN);

    assert_eq!(db.sunion(often("set"))?.len(), LEN);
    assert_eq!(db.sintercard(often("set"))?, LEN);
    assert_eq!(db.zintercard(often("zset"))?, LEN);
    assert_eq!(db.zdiff(often("zset"))?, []);
    let highest = ZInputs::new(often("zset")).aggregate(Aggregate::Max);
    assert_eq!(db.zunion(highest)?.len(), LEN);
    assert_eq!(db.pfcount_many(often("hll"))?, db.pfcount("hll")?);
    assert_eq!(db.mget(often("bits"))?.len(), LEN);
    db.bitop(BitOperator::Xor, "none", often("bits"))?;
    assert_eq!(db.bitpos("none", true)?, None);

    (0..LEN).try_for_each(|id| db.sadd(id, ["other"]).map(drop))?;
    let small = (0..LEN).map(|id| id.to_string());
    let keys = ["set".into()]
        .into_iter()
        .chain(small)
        .chain(often("set").map(String::from));
    assert_eq!(db.sdiff(keys)?.len(), 0);

    assert_eq!(db.zunion(often("zset")), Err(Error::TooManyRepeats));
    assert_eq!(
        db.zinterstore("sum", often("set")),
        Err(Error::TooManyRepeats)
    );
    assert_eq!(db.zunion(["zset"; 3])?[0].1, 3.0);
    Ok(())
}

#[test]
fn popping_no_elements_from_several_keys_is_refused() -> larder::Result<()> {
    let db = Keyspace::new();
    db.rpush("list", ["a"])?;
    db.zadd("board", [(1.0, "a")])?;
    let errors = [
        db.lmpop(["list"], End::Front, 0).err(),
        db.zmpop(["board"], Extreme::Min, 0).err(),
        db.blmpop(["missing"], End::Front, 0, None).wait().err(),
        db.bzmpop(["board"], Extreme::Min, 0, None).wait().err(),
    ];
    for error in errors {
        assert_eq!(
            error,
            Some(Error::InvalidArgument("the count must be at least 1"))
        );
    }
    Ok(())
}
