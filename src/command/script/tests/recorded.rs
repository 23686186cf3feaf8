//! Replays `recorded.jsonl`: model-written commands, with the replies of Redis 8.8.0.
//!
//! A line is `[protocol, command, raw reply]`, where U+0000 to U+00FF stand for bytes. The lines
//! are one session, on a keyspace with the keys that the fake host pretends to have.

use super::Server;
use crate::Reply;
use crate::command::script::{Digest, Functions, Invocation, Retention};
use crate::resp::{Protocol, encode_reply};
use crate::types::integer;

impl Server {
    fn execute(&mut self, command: &[&[u8]]) -> Result<Reply, Reply> {
        let Self {
            scripts,
            functions,
            host,
            limits,
        } = self;
        let limits = *limits;
        Ok(match *command {
            [b"FUNCTION", b"LOAD", source] => Reply::Bulk(functions.load(source, false, limits)?),
            [b"FUNCTION", b"LOAD", b"REPLACE", source] => {
                Reply::Bulk(functions.load(source, true, limits)?)
            }
            [b"FUNCTION", b"LIST", ref options @ ..] => functions
                .libraries()
                .map(|library| library.describe(!options.is_empty()))
                .collect(),
            [b"FUNCTION", b"FLUSH"] => {
                *functions = Functions::default();
                Reply::ok()
            }
            [b"SCRIPT", b"LOAD", source] => Reply::bulk(
                scripts
                    .load(source, Retention::UntilFlushed, limits)??
                    .as_bytes(),
            ),
            [name, subject, key_count, ref inputs @ ..] => {
                let (keys, arguments) =
                    inputs.split_at(integer::parse(key_count).unwrap() as usize);
                let invocation = Invocation {
                    keys,
                    arguments,
                    host,
                    limits,
                };
                match name {
                    b"FCALL" => functions.call(subject, invocation)?,
                    b"EVALSHA" => scripts.run(&Digest::parse(subject).unwrap(), invocation)?,
                    _ => {
                        let digest = scripts.load(subject, Retention::WhileRecent, limits)??;
                        scripts.run(&digest, invocation)?
                    }
                }
            }
            _ => panic!("unknown command in the recording"),
        })
    }
}

/// The lines of `recording` that get another reply here.
fn differences(recording: &str) -> Vec<String> {
    let mut server = Server::default();
    let differs = |line| {
        let (version, command, expected): (u8, Vec<String>, String) =
            serde_json::from_str(line).unwrap();
        let words: Vec<Vec<u8>> = command
            .iter()
            .map(|word| word.chars().map(|byte| byte as u8).collect())
            .collect();
        let words: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
        let reply = server.execute(&words).unwrap_or_else(|refusal| refusal);
        let mut raw = Vec::new();
        encode_reply(
            &reply,
            if version == 3 {
                Protocol::Resp3
            } else {
                Protocol::Resp2
            },
            &mut raw,
        );
        let actual: String = raw.into_iter().map(char::from).collect();
        (actual != expected)
            .then(|| format!("{command:?}\n  Redis:  {expected:?}\n  larder: {actual:?}"))
    };
    recording.lines().filter_map(differs).collect()
}

#[test]
fn replies_are_those_of_redis() {
    let differences = differences(include_str!("recorded.jsonl"));
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
