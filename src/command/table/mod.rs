//! What is known of every command without running it, and finding a command by name.

pub(super) mod flag;
mod names;
mod spec;

use std::ops::{Deref, Range};

pub(super) use spec::{FindKeys, KeyRange, Spec, counted_keys};

use super::args::{is_keyword, until_nul};
use super::reply::Reply;
use names::Names;

/// An upper bound of the number of rows, for those who keep something for each.
pub(super) const MAX_ROWS: usize = 384;

/// Redis quotes no more than this of a name, or of the arguments together.
const QUOTED: usize = 128;

/// A command or subcommand in its place in the table.
pub(super) struct Row {
    spec: Spec,
    /// The index in [`Table::rows`].
    pub(super) id: usize,
    pub(super) group: &'static str,
    /// How many words of a request name it: 2 for a subcommand.
    pub(super) name_words: usize,
    subcommands: Range<usize>,
}

impl Row {
    /// Whether it writes, or is one of the three that Redis treats as writes because it sends them
    /// to replicas.
    pub(super) fn may_replicate(&self) -> bool {
        self.has(flag::WRITE) || matches!(self.name, "pfcount" | "publish" | "spublish")
    }
}

impl Deref for Row {
    type Target = Spec;

    #[inline]
    fn deref(&self) -> &Spec {
        &self.spec
    }
}

#[derive(Default)]
pub(super) struct Table {
    /// The commands, and then the subcommands.
    rows: Vec<Row>,
    /// The ID of each command.
    by_name: Names,
}

impl Table {
    /// Adds a row. All commands come first, and then each command's subcommands together.
    pub(super) fn push(&mut self, group: &'static str, spec: Spec) {
        let (id, parent) = (self.rows.len(), spec.name.split_once('|'));
        assert!(id < MAX_ROWS);
        if let Some((parent, _)) = parent {
            let parent = self.find(parent.as_bytes()).expect("it came first").id;
            let siblings = &mut self.rows[parent].subcommands;
            *siblings = id - siblings.len()..id + 1;
        } else {
            self.by_name.push(spec.name);
        }
        self.rows.push(Row {
            spec,
            id,
            group,
            name_words: 1 + usize::from(parent.is_some()),
            subcommands: 0..0,
        });
    }

    /// Every command and subcommand.
    pub(super) fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Every command, without the subcommands.
    pub(super) fn commands(&self) -> &[Row] {
        &self.rows[..self.by_name.len()]
    }

    pub(super) fn subcommands(&self, command: &Row) -> &[Row] {
        &self.rows[command.subcommands.clone()]
    }

    /// The command of this name, in any letter case.
    #[inline(always)]
    pub(super) fn find(&self, name: &[u8]) -> Option<&Row> {
        Some(&self.rows[self.by_name.find(name)?])
    }

    /// The command or subcommand that `argv` names, or Redis's error.
    #[inline(always)]
    pub(super) fn resolve(&self, argv: &[&[u8]]) -> Result<&Row, Reply> {
        let name = argv.first().copied().unwrap_or_default();
        let row = self.find(name).ok_or_else(|| unknown_command(name, argv))?;
        match argv.get(1) {
            Some(word) if !row.subcommands.is_empty() => self.resolve_subcommand(row, word),
            _ => Ok(row),
        }
    }

    fn resolve_subcommand(&self, command: &Row, word: &[u8]) -> Result<&Row, Reply> {
        let is_named = |row: &&Row| is_keyword(word, &row.name[command.name.len() + 1..]);
        let found = self.subcommands(command).iter().find(is_named);
        found.ok_or_else(|| unknown_subcommand(command, word))
    }
}

#[cold]
fn unknown_command(name: &[u8], argv: &[&[u8]]) -> Reply {
    let mut line = [b"ERR unknown command '", clipped(name, QUOTED), b"'"].concat();
    let mut quoted = Vec::new();
    for argument in argv.iter().skip(1) {
        let Some(room @ 1..) = QUOTED.checked_sub(quoted.len()) else {
            break;
        };
        quoted.extend([b"'", clipped(argument, room), b"' "].concat());
    }
    if !quoted.is_empty() {
        line.extend([b", with args beginning with: ", &quoted[..]].concat());
    }
    Reply::error(line)
}

#[cold]
fn unknown_subcommand(command: &Row, word: &[u8]) -> Reply {
    let advice = format!("'. Try {} HELP.", command.name.to_uppercase());
    Reply::error(
        [
            b"ERR unknown subcommand '",
            clipped(word, QUOTED),
            advice.as_bytes(),
        ]
        .concat(),
    )
}

fn clipped(word: &[u8], limit: usize) -> &[u8] {
    until_nul(&word[..word.len().min(limit)])
}
