//! One line of `cases.jsonl`: commands, and the replies recorded from Redis 8.8.0.
//!
//! The commands are model-written or generated. Many retrace the public bug report in `source`.
//! In a command or a reply, the characters U+0000 to U+00FF stand for bytes.

use serde::{Deserialize, Serialize};

use crate::frame;
use crate::server::{Server, Step};

#[derive(Debug, Deserialize, Serialize)]
pub struct Case {
    pub name: String,
    pub group: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The RESP version, 2 unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<u8>,
    pub steps: Vec<Exchange>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Exchange {
    #[serde(default, skip_serializing_if = "is_default")]
    connection: usize,
    command: Vec<String>,
    reply: String,
    #[serde(default, skip_serializing_if = "is_default")]
    compare: Compare,
}

/// How much of a reply must match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Compare {
    #[default]
    Exact,
    /// The elements, in any order.
    Unordered,
    /// The pairs of elements, in any order.
    Pairs,
    /// An error's first word.
    ErrorCode,
    /// Only the type, for a reply that depends on time or chance.
    Kind,
}

impl Compare {
    pub fn accepts(self, expected: &[u8], actual: &[u8]) -> bool {
        let code = |reply: &[u8]| reply.split(u8::is_ascii_whitespace).next().map(Vec::from);
        match self {
            Self::Exact => expected == actual,
            Self::Unordered => frame::same_unordered(expected, actual, 1),
            Self::Pairs => frame::same_unordered(expected, actual, 2),
            Self::ErrorCode => code(expected) == code(actual),
            Self::Kind => expected.first() == actual.first(),
        }
    }
}

impl Case {
    /// Runs the case on an empty keyspace, and describes the first wrong reply.
    pub fn check(&self, server: &mut dyn Server) -> Result<(), String> {
        let connections = self
            .steps
            .iter()
            .map(|step| step.connection + 1)
            .max()
            .unwrap_or(1);
        server.start_over(self.protocol.unwrap_or(2), connections);
        for Exchange {
            connection,
            command,
            reply,
            compare,
        } in &self.steps
        {
            let argv = command.iter().map(|word| to_bytes(word)).collect();
            let actual = server.call(&Step {
                connection: *connection,
                argv,
            });
            if !compare.accepts(&to_bytes(reply), &actual) {
                let (name, actual) = (&self.name, to_text(&actual));
                return Err(format!(
                    "{name}: {command:?}\n  expected {reply:?}\n  got      {actual:?}"
                ));
            }
        }
        Ok(())
    }
}

impl Exchange {
    pub fn new(step: &Step, reply: &[u8], compare: Compare) -> Self {
        let command = step.argv.iter().map(|word| to_text(word)).collect();
        Self {
            connection: step.connection,
            command,
            reply: to_text(reply),
            compare,
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn to_bytes(text: &str) -> Vec<u8> {
    text.chars()
        .map(|character| u8::try_from(character).unwrap())
        .collect()
}

fn to_text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}
