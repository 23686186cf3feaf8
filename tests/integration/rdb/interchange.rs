//! Files and payloads between larder and real servers, in both directions.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use larder::prelude::*;

use super::contents::{Contents, Detail, ask, for_each_key};
use super::{exported, imported};
use crate::differential::generator::Generator;
use crate::differential::grammar::Grammar;
use crate::frame::bulk;
use crate::larder_server::LarderServer;
use crate::redis_server::{Program, RedisServer};
use crate::server::{Server, Step};

const KEYSPACES: u64 = 60;

/// Commands of every data type, and then some that move keys and give them deadlines.
fn generated_commands(seed: u64) -> Vec<Step> {
    let grammar = Grammar::load();
    let is_data = |group| !matches!(group, "blocking" | "transactions" | "scripting" | "server");
    let lines = grammar.lines.iter().filter(|line| is_data(line.group));
    let setup = Vec::from_iter(lines.clone().filter(|line| line.creates_data));
    let focus = ["stream", "hash", "generic"][seed as usize % 3];
    let focused = Vec::from_iter(lines.clone().filter(|line| line.group == focus));
    let mut generator = Generator::new(&grammar, seed);
    let mut steps = generator.steps(&setup, &Vec::from_iter(lines), 300, 1);
    steps.extend(generator.steps(&setup, &focused, 150, 1));
    steps.retain(|step| !step.has("BLOCK") && !step.name().starts_with("WAIT"));
    steps
}

fn keyspace_after(steps: &[Step]) -> Keyspace {
    let db = Keyspace::new();
    LarderServer::from(db.clone()).pipeline(steps);
    db
}

fn assert_passes_the_check(file: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("export.rdb");
    fs::write(&path, file).unwrap();
    let checker = Program::Redis.path().with_file_name("redis-check-rdb");
    let check = Command::new(checker).arg(path).output().unwrap();
    let report = String::from_utf8_lossy(&check.stdout);
    assert!(
        check.status.success() && report.contains("Checksum OK"),
        "{report}"
    );
}

/// Copies each value through `DUMP` and `RESTORE`.
fn copy_keys(from: &mut dyn Server, to: &mut dyn Server) {
    for_each_key(from, |from, db, key| {
        let (payload, deadline) = (
            ask(from, &[b"DUMP", key]),
            ask(from, &[b"PEXPIRETIME", key]),
        );
        let deadline = crate::frame::integer(&deadline).unwrap().max(0).to_string();
        ask(to, &[b"SELECT", db.as_bytes()]);
        let payload = bulk(&payload).unwrap();
        let reply = ask(
            to,
            &[b"RESTORE", key, deadline.as_bytes(), payload, b"ABSTTL"],
        );
        assert_eq!(reply, b"+OK\r\n", "{}", payload.escape_ascii());
    });
}

/// The keyspace goes to the server and back unchanged, as a file and key by key.
fn assert_round_trips(program: Program, db: &Keyspace, context: &str) {
    let (file, original) = (exported(db), Contents::of_keyspace(db, Detail::Data));
    assert!(original.len() > 5);
    assert_passes_the_check(&file);
    let mut server = RedisServer::loading(program, &file);
    if program == Program::Redis {
        Contents::of(&mut server, Detail::Data).assert_is(&original, context);
    }
    Contents::of_keyspace(&imported(&server.save()), Detail::Data).assert_is(&original, context);

    let mut back = LarderServer::default();
    server.reset();
    copy_keys(&mut LarderServer::from(db.clone()), &mut server);
    copy_keys(&mut server, &mut back);
    Contents::of(&mut back, Detail::Data).assert_is(&original, context);
}

fn assert_loads_alike(program: Program, file: &[u8], context: &str) {
    let detail = match program {
        Program::Redis => Detail::Forms,
        Program::Valkey => Detail::Data,
    };
    let expected = Contents::of(&mut RedisServer::loading(program, file), detail);
    Contents::of_keyspace(&imported(file), detail).assert_is(&expected, context);
}

#[test]
#[ignore = "needs Redis 8.8, Valkey 9.1, and the files in LARDER_RDB"]
fn real_files_hold_what_real_servers_load() {
    let folder = PathBuf::from(env::var_os("LARDER_RDB").expect("LARDER_RDB"));
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension() == Some("rdb".as_ref())));
    assert!(!paths.is_empty());
    for path in paths {
        let (file, name) = (fs::read(&path).unwrap(), path.display().to_string());
        let is_valkeys = file.starts_with(b"VALKEY");
        let program = if is_valkeys {
            Program::Valkey
        } else {
            Program::Redis
        };
        assert_loads_alike(program, &file, &name);
        assert_loads_alike(Program::Redis, &exported(&imported(&file)), &name);
    }
}

#[test]
#[ignore = "needs Redis 8.8"]
fn generated_keyspaces_go_to_redis_and_back_unchanged() {
    for seed in 0..KEYSPACES {
        let db = keyspace_after(&generated_commands(seed));
        assert_round_trips(Program::Redis, &db, &format!("seed {seed}"));
        assert_loads_alike(Program::Redis, &exported(&db), &format!("seed {seed}"));
    }
}

#[test]
#[ignore = "needs Redis 8.8 and Valkey 9.1"]
fn generated_keyspaces_go_to_valkey_and_back_unchanged() {
    let is_beyond_valkey = |step: &Step| {
        let names = ["XNACK", "XCFGSET", "XIDMPRECORD", "HSETEX", "HGETEX"];
        let name = step.name();
        names.contains(&&*name)
            || name.starts_with('H') && name.contains("EXPIRE")
            || step.has("IDMP")
            || step.has("IDMPAUTO")
    };
    for seed in 0..KEYSPACES {
        let mut steps = generated_commands(seed);
        steps.retain(|step| !is_beyond_valkey(step));
        assert_round_trips(
            Program::Valkey,
            &keyspace_after(&steps),
            &format!("seed {seed}"),
        );
    }
}

#[test]
#[ignore = "needs Redis 8.8"]
fn what_redis_saves_loads_as_it_does_in_redis() {
    let mut redis = RedisServer::start();
    for seed in 0..KEYSPACES {
        redis.reset();
        redis.pipeline(&generated_commands(seed));
        assert_loads_alike(Program::Redis, &redis.save(), &format!("seed {seed}"));
    }
}

#[test]
#[ignore = "needs Redis 8.8 and Valkey 9.1"]
fn elements_at_the_edges_of_a_listpacks_lengths_go_there_and_back() {
    let lengths = [125..128, 4094..4098, 16_377..16_380, 2_097_145..2_097_148];
    let (db, mut lengths) = (Keyspace::new(), lengths.into_iter().flatten());
    let add = |len| db.xadd(len, [("long", "x".repeat(len)), ("next", "y".into())]);
    lengths.try_for_each(|len| add(len).map(drop)).unwrap();
    for program in [Program::Redis, Program::Valkey] {
        assert_round_trips(program, &db, "edges");
    }
}

#[test]
#[ignore = "needs Valkey 9.1"]
fn an_export_for_valkey_lacks_only_what_valkey_does() {
    let mut file = Vec::new();
    imported(super::REDIS_FILE)
        .export_rdb_for_valkey(&mut file)
        .unwrap();
    let back = imported(&RedisServer::loading(Program::Valkey, &file).save());

    let expected = Keyspace::new();
    let commands = include_str!("fixtures/redis.txt").lines();
    let commands = commands.map(|line| line.split(' ').collect::<Vec<_>>());
    let mut connection = expected.connect();
    for command in commands.filter(|it| !matches!(it[0], "XNACK" | "XCFGSET" | "XIDMPRECORD")) {
        connection.execute(command);
    }
    let claim = "XCLAIM stream readers  0 1-5 2-1 TIME 0 JUSTID";
    expected.connect().execute(claim.split(' '));
    let [back, expected] = [back, expected].map(|db| Contents::of_keyspace(&db, Detail::Timeless));
    back.assert_is(&expected, "through Valkey");
}

#[test]
#[ignore = "needs Valkey 9.1"]
fn a_payload_of_valkey_keeps_the_deadlines_of_fields() {
    let mut valkey = RedisServer::loading(Program::Valkey, include_bytes!("fixtures/valkey.rdb"));
    let mut larder = LarderServer::default();
    copy_keys(&mut valkey, &mut larder);
    let expected = Contents::of(&mut valkey, Detail::Data);
    Contents::of(&mut larder, Detail::Data).assert_is(&expected, "restored");
}

#[test]
#[ignore = "needs Redis 8.8 and Valkey 9.1"]
fn libraries_go_to_real_servers_and_back() {
    let db = imported(super::REDIS_FILE);
    db.flushall().unwrap();
    let ours = db.connect().execute(["FUNCTION", "DUMP"]);
    let call: &[&[u8]] = &[b"FCALL", b"one", b"0"];
    for program in [Program::Redis, Program::Valkey] {
        let mut server = RedisServer::loading(program, &exported(&db));
        assert_eq!(ask(&mut server, call), b":1\r\n");
        server.reset();
        ask(
            &mut server,
            &[b"FUNCTION", b"RESTORE", ours.as_bytes().unwrap()],
        );
        assert_eq!(ask(&mut server, call), b":1\r\n");
        if cfg!(feature = "lua") {
            let mut larder = LarderServer::default();
            let theirs = ask(&mut server, &[b"FUNCTION", b"DUMP"]);
            ask(
                &mut larder,
                &[b"FUNCTION", b"RESTORE", bulk(&theirs).unwrap()],
            );
            assert_eq!(ask(&mut larder, call), b":1\r\n");
        }
    }
}
