//! What is known of every command without running it, and finding a command by name.

pub(super) mod flag;
mod spec;

use std::ops::{Deref, Range};

use hashbrown::HashTable;

pub(super) use spec::{FindKeys, KeyRange, Spec, counted_keys};

use super::args::{is_keyword, until_nul};
use super::reply::Reply;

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
    /// The [`folded`] name and the ID of each command.
    by_name: HashTable<(u64, usize)>,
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
            let name = folded(spec.name.as_bytes());
            (self.by_name).insert_unique(hash(name), (name, id), |&(name, _)| hash(name));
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
    #[inline]
    pub(super) fn find(&self, name: &[u8]) -> Option<&Row> {
        let short = folded(name);
        let (_, id) = self.by_name.find(hash(short), |&(other, id)| {
            other == short && (name.len() <= FOLDED_LEN || is_keyword(name, self.rows[id].name))
        })?;
        Some(&self.rows[*id])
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

const FOLDED_LEN: usize = 7;

/// The start of `name` in lower case, behind a byte that says whether that is all of it.
#[inline]
fn folded(name: &[u8]) -> u64 {
    let add = |sum: u64, byte: &u8| sum << 8 | u64::from(byte.to_ascii_lowercase());
    let is_cut = u64::from(name.len() > FOLDED_LEN);
    name.iter().take(FOLDED_LEN).fold(1 + is_cut, add)
}

#[inline]
fn hash(folded: u64) -> u64 {
    let mixed = folded.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    mixed ^ (mixed >> 32)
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
