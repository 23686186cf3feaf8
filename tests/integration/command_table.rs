//! The command table against Redis's, and against `docs/commands.md`.

use std::collections::BTreeSet;
use std::{env, fs};

use larder::prelude::*;

/// What follows this line of the page is generated.
const MARKER: &str = "<!-- Generated from here on: LARDER_UPDATE_DOCS=1 cargo test the_docs -->";

/// The group and name of each command and subcommand of Redis 8.8.
fn redis_commands() -> Vec<(&'static str, &'static str)> {
    let lines = include_str!("redis_commands.txt").lines();
    lines
        .map(|line| line.split_once(": ").unwrap())
        .flat_map(|(group, names)| names.split(' ').map(move |name| (group, name)))
        .collect()
}

fn names(list: &Reply) -> BTreeSet<String> {
    let names = list.as_array().unwrap().iter();
    names
        .map(|name| name.as_str().unwrap().to_owned())
        .collect()
}

fn larder_commands() -> BTreeSet<String> {
    names(&Keyspace::new().connect().execute(["COMMAND", "LIST"]))
}

fn support_tables() -> String {
    let (redis, larder) = (redis_commands(), larder_commands());
    let mut text = String::new();
    for (title, supported) in [("Supported", true), ("Not supported", false)] {
        text += &format!("\n## {title}\n\n| group | commands |\n|---|---|\n");
        let is_listed = |name: &str| {
            let is_container = larder.iter().any(|it| it.starts_with(&format!("{name}|")));
            // The subcommands of a missing command go without saying.
            let has_parent = name
                .split_once('|')
                .is_none_or(|(it, _)| larder.contains(it));
            larder.contains(name) == supported && has_parent && !is_container
        };
        for group in redis.chunk_by(|a, b| a.0 == b.0) {
            let listed: Vec<_> = (group.iter().filter(|(_, name)| is_listed(name)))
                .map(|(_, name)| format!("`{}`", name.to_uppercase().replace('|', " ")))
                .collect();
            if !listed.is_empty() {
                text += &format!("| {} | {} |\n", group[0].0, listed.join(", "));
            }
        }
    }
    text
}

#[test]
fn the_docs_list_what_the_table_holds() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
    let page = fs::read_to_string(path).unwrap();
    let (written, _) = page.split_once(MARKER).unwrap();
    let current = format!("{written}{MARKER}\n{}", support_tables());
    if env::var_os("LARDER_UPDATE_DOCS").is_some() {
        fs::write(path, current).unwrap();
    } else {
        assert!(
            page.lines().eq(current.lines()),
            "{path} is stale: rerun with LARDER_UPDATE_DOCS=1"
        );
    }
}

#[test]
fn every_command_is_one_of_redis_and_in_its_group() {
    let redis = redis_commands();
    let mut connection = Keyspace::new().connect();
    for name in larder_commands() {
        let docs = connection.execute(["COMMAND", "DOCS", &name]);
        let group = docs.get(&name).unwrap().get("group").unwrap();
        assert!(
            redis.contains(&(group.as_str().unwrap(), &name)),
            "{name} in {group}"
        );
    }
}

#[cfg(unix)]
mod with_redis {
    use super::*;
    use crate::frame;
    use crate::larder_server::LarderServer;
    use crate::redis_server::RedisServer;
    use crate::server::{Server, Step};

    #[test]
    #[ignore = "needs Redis 8.8"]
    fn the_list_of_commands_is_that_of_redis() {
        let list = RedisServer::start().call(&Step::new(0, &[b"COMMAND", b"LIST"]));
        let names = frame::children(&list).into_iter().flat_map(frame::bulk);
        let listed = redis_commands()
            .into_iter()
            .map(|(_, name)| name.as_bytes());
        assert_eq!(names.collect::<BTreeSet<_>>(), listed.collect());
    }

    #[test]
    #[ignore = "needs Redis 8.8"]
    fn every_row_has_the_arity_flags_and_key_positions_of_redis() {
        let (mut larder, mut redis) = (LarderServer::default(), RedisServer::start());
        let row = |server: &mut dyn Server, name: &str| {
            let reply = server.call(&Step::new(0, &[b"COMMAND", b"INFO", name.as_bytes()]));
            let fields = frame::children(frame::children(&reply)[0]);
            fields[..6].concat().escape_ascii().to_string()
        };
        let mismatches: Vec<_> = (larder_commands().iter())
            .map(|name| (row(&mut larder, name), row(&mut redis, name)))
            .filter(|(ours, theirs)| ours != theirs)
            .collect();
        assert!(mismatches.is_empty(), "{mismatches:#?}");
    }
}
