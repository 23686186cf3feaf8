//! Replays `cases.jsonl`, one test per group.

use crate::case::Case;
use crate::larder_server::LarderServer;
use crate::redis_server::RedisServer;
use crate::server::Server;

fn check_group(group: &str, server: &mut dyn Server) {
    let cases: Vec<Case> = include_str!("cases.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .filter(|case: &Case| case.group == group)
        .collect();
    assert!(!cases.is_empty(), "no case is in the group {group}");
    let failures: Vec<String> = cases
        .iter()
        .filter_map(|case| case.check(server).err())
        .collect();
    assert!(
        failures.is_empty(),
        "{} of {} failed:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

#[test]
fn larder_gives_the_recorded_replies_for_types() {
    check_group("types", &mut LarderServer::default());
}

#[test]
fn larder_gives_the_recorded_replies_for_transactions() {
    check_group("transactions", &mut LarderServer::default());
}

#[test]
fn larder_gives_the_recorded_replies_for_streams() {
    check_group("streams", &mut LarderServer::default());
}

#[test]
#[cfg(feature = "lua")]
fn larder_gives_the_recorded_replies_for_scripts() {
    check_group("scripts", &mut LarderServer::default());
}

#[test]
#[ignore = "needs Redis 8.8"]
fn redis_gives_the_recorded_replies_for_types() {
    check_group("types", &mut RedisServer::start());
}

#[test]
#[ignore = "needs Redis 8.8"]
fn redis_gives_the_recorded_replies_for_transactions() {
    check_group("transactions", &mut RedisServer::start());
}

#[test]
#[ignore = "needs Redis 8.8"]
fn redis_gives_the_recorded_replies_for_streams() {
    check_group("streams", &mut RedisServer::start());
}

#[test]
#[ignore = "needs Redis 8.8"]
fn redis_gives_the_recorded_replies_for_scripts() {
    check_group("scripts", &mut RedisServer::start());
}
