//! Commands as data: every group's declarations in one table, and finding them by name.

mod command;
pub(super) mod flag;

use std::ops::{Deref, Range};
use std::sync::LazyLock;

use hashbrown::HashTable;

pub(super) use command::{Command, Handler, counted_keys};

use super::args::is_keyword;
use super::groups;

/// A command or subcommand in its place in the table.
pub(super) struct Row {
    command: Command,
    /// The index in [`rows`].
    pub(super) id: usize,
    pub(super) group: &'static str,
    /// How many words of a request name it: 2 for a subcommand.
    pub(super) name_words: usize,
    subcommands: Range<usize>,
}

impl Row {
    pub(super) fn subcommands(&self) -> &'static [Self] {
        &rows()[self.subcommands.clone()]
    }

    /// The subcommand of this name, in any letter case.
    pub(super) fn subcommand(&self, word: &[u8]) -> Option<&'static Self> {
        let is_named = |row: &&Self| is_keyword(word, &row.name[self.name.len() + 1..]);
        self.subcommands().iter().find(is_named)
    }

    #[inline]
    pub(super) fn has_subcommands(&self) -> bool {
        !self.subcommands.is_empty()
    }
}

impl Deref for Row {
    type Target = Command;

    fn deref(&self) -> &Command {
        &self.command
    }
}

struct Table {
    /// The commands, and then the subcommands.
    rows: Vec<Row>,
    /// The [`folded`] name and the ID of each command.
    by_name: HashTable<(u64, usize)>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut rows = Vec::new();
    for (group, commands) in groups::ALL {
        append(&mut rows, group, commands);
    }
    let mut by_name = HashTable::new();
    for id in 0..rows.len() {
        let Row { command, group, .. } = rows[id];
        let name = folded(command.name.as_bytes());
        by_name.insert_unique(hash(name), (name, id), |&(name, _)| hash(name));
        if let Handler::Subcommands(mut subcommands) = command.handler {
            if subcommands[0].name == command.name {
                rows[id].command.handler = subcommands[0].handler;
                subcommands = &subcommands[1..];
            }
            rows[id].subcommands = append(&mut rows, group, subcommands);
        }
    }
    Table { rows, by_name }
});

fn append(rows: &mut Vec<Row>, group: &'static str, commands: &[Command]) -> Range<usize> {
    let ids = rows.len()..rows.len() + commands.len();
    rows.extend(ids.clone().zip(commands).map(|(id, &command)| Row {
        command,
        name_words: command.name.split('|').count(),
        id,
        group,
        subcommands: 0..0,
    }));
    ids
}

/// Every command and subcommand.
pub(super) fn rows() -> &'static [Row] {
    &TABLE.rows
}

/// Every command, without the subcommands.
pub(super) fn commands() -> &'static [Row] {
    &TABLE.rows[..TABLE.by_name.len()]
}

/// The command of this name, in any letter case.
#[inline]
pub(super) fn find(name: &[u8]) -> Option<&'static Row> {
    let Table { rows, by_name } = &*TABLE;
    let short = folded(name);
    let (_, id) = by_name.find(hash(short), |&(other, id)| {
        other == short && (name.len() <= FOLDED_LEN || is_keyword(name, rows[id].name))
    })?;
    Some(&rows[*id])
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_rows_share_a_name() {
        let names: std::collections::BTreeSet<_> = rows().iter().map(|row| row.name).collect();
        assert_eq!(names.len(), rows().len());
    }
}
