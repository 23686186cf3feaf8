//! The text of `INFO`, as its sections write it.

use std::fmt::Display;

use crate::command::state::ServerState;
use crate::engine::Engine;
use crate::keyspace::Instance;

pub(super) struct Report<'a> {
    pub(super) engine: &'a Engine,
    pub(super) instance: &'a Instance,
    pub(super) state: &'a ServerState,
    /// The one that the client has connected to, or 0.
    pub(super) port: u16,
    pub(super) text: String,
}

impl Report<'_> {
    pub(super) fn field(&mut self, name: impl Display, value: impl Display) {
        self.text += &format!("{name}:{value}\r\n");
    }

    /// A number of bytes, and a second field that gives it for people.
    pub(super) fn bytes(&mut self, name: &str, bytes: usize) {
        let human = match bytes.checked_ilog(1024).unwrap_or(0) {
            power @ 1..=5 => {
                let unit = ["K", "M", "G", "T", "P"][power as usize - 1];
                format!("{:.2}{unit}", bytes as f64 / 1024_u64.pow(power) as f64)
            }
            _ => format!("{bytes}B"),
        };
        self.field(name, bytes);
        self.field(format!("{name}_human"), human);
    }
}
