//! Commands as data.

use std::ops::{Deref, Range};
use std::sync::LazyLock;

use hashbrown::HashTable;

use super::args::{Args, is_keyword};
use super::blocking::Demand;
use super::groups;
use super::refusal::Outcome;
use super::session::Session;
use crate::engine::{Roaming, Txn, View};
use crate::keyspace::Few;

/// A command's properties, under Redis's names and in the order in which it lists them.
pub(super) mod flag {
    pub(in crate::command) type Flags = u32;

    pub(in crate::command) const WRITE: Flags = 1 << 0;
    pub(in crate::command) const READONLY: Flags = 1 << 1;
    /// Refused while the keyspace is over its limit.
    pub(in crate::command) const DENYOOM: Flags = 1 << 2;
    pub(in crate::command) const ADMIN: Flags = 1 << 3;
    pub(in crate::command) const PUBSUB: Flags = 1 << 4;
    pub(in crate::command) const NOSCRIPT: Flags = 1 << 5;
    pub(in crate::command) const BLOCKING: Flags = 1 << 6;
    pub(in crate::command) const LOADING: Flags = 1 << 7;
    pub(in crate::command) const STALE: Flags = 1 << 8;
    pub(in crate::command) const SKIP_MONITOR: Flags = 1 << 9;
    pub(in crate::command) const SKIP_SLOWLOG: Flags = 1 << 10;
    pub(in crate::command) const FAST: Flags = 1 << 11;
    pub(in crate::command) const NO_AUTH: Flags = 1 << 12;
    pub(in crate::command) const NO_MANDATORY_KEYS: Flags = 1 << 13;
    pub(in crate::command) const NO_ASYNC_LOADING: Flags = 1 << 14;
    pub(in crate::command) const NO_MULTI: Flags = 1 << 15;
    pub(in crate::command) const ALLOW_BUSY: Flags = 1 << 16;

    pub(in crate::command) const NAMES: &[(Flags, &str)] = &[
        (WRITE, "write"),
        (READONLY, "readonly"),
        (DENYOOM, "denyoom"),
        (ADMIN, "admin"),
        (PUBSUB, "pubsub"),
        (NOSCRIPT, "noscript"),
        (BLOCKING, "blocking"),
        (LOADING, "loading"),
        (STALE, "stale"),
        (SKIP_MONITOR, "skip_monitor"),
        (SKIP_SLOWLOG, "skip_slowlog"),
        (FAST, "fast"),
        (NO_AUTH, "no_auth"),
        (NO_MANDATORY_KEYS, "no_mandatory_keys"),
        (NO_ASYNC_LOADING, "no_async_loading"),
        (NO_MULTI, "no_multi"),
        (ALLOW_BUSY, "allow_busy"),
    ];
}

use flag::Flags;

/// A command's code, by what it needs. Each kind can also run inside a wider transaction.
#[derive(Clone, Copy)]
pub(super) enum Handler {
    /// Reads its one key under the shared lock. Its arguments start after the key.
    Read(fn(View, Args) -> Outcome),
    /// Works on its keys in a transaction.
    Data(fn(&mut Txn, Args) -> Outcome),
    /// Works on its keys, and may wait for them unless it is part of a wider transaction.
    Blocking(fn(&mut Txn, Args) -> Outcome<Demand>),
    /// Needs the connection's state and no lock.
    Session(fn(&mut Session, Args) -> Outcome),
    /// Needs the connection's state and every shard.
    Server(fn(&mut Session, &mut Txn, Args) -> Outcome),
    /// Needs the connection's state, and may reach keys that it does not name.
    Script(fn(&mut Session, &mut Roaming, Args) -> Outcome),
    /// Is chosen by the first argument, among rows named like `object|encoding`. A first row
    /// with the plain name runs when there is no argument.
    Subcommands(&'static [Command]),
}

/// Adds the positions of keys that depend on the arguments. Where those are malformed it adds
/// what it can: the handler refuses them before it opens a key.
pub(super) type FindKeys = fn(argv: &[&[u8]], positions: &mut Few<usize>);

/// The positions `first, first + step, ...` up to `last`, which counts from the end if negative.
#[derive(Clone, Copy)]
pub(super) struct KeyRange {
    pub(super) first: usize,
    pub(super) last: isize,
    pub(super) step: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Command {
    pub(super) name: &'static str,
    /// The number of words, name included. A negative one is a minimum.
    pub(super) arity: isize,
    pub(super) flags: Flags,
    pub(super) keys: Option<KeyRange>,
    pub(super) movable_keys: Option<FindKeys>,
    /// Whether these arguments may reach keys that they do not name.
    pub(super) reaches_any_key: fn(argv: &[&[u8]]) -> bool,
    pub(super) handler: Handler,
}

impl Command {
    /// A row whose first argument is its key if the handler works on keys.
    pub(super) const fn new(
        name: &'static str,
        arity: isize,
        flags: Flags,
        handler: Handler,
    ) -> Self {
        let keys = match handler {
            Handler::Read(_) | Handler::Data(_) => Some(KeyRange {
                first: 1,
                last: 1,
                step: 1,
            }),
            _ => None,
        };
        Self {
            name,
            arity,
            flags,
            keys,
            movable_keys: None,
            reaches_any_key: |_| false,
            handler,
        }
    }

    pub(super) const fn keys(self, first: usize, last: isize, step: usize) -> Self {
        Self {
            keys: Some(KeyRange { first, last, step }),
            ..self
        }
    }

    pub(super) const fn no_fixed_keys(self) -> Self {
        Self { keys: None, ..self }
    }

    pub(super) const fn movable_keys(self, find: FindKeys) -> Self {
        Self {
            movable_keys: Some(find),
            ..self
        }
    }

    pub(super) const fn reaches_any_key(self, when: fn(&[&[u8]]) -> bool) -> Self {
        Self {
            reaches_any_key: when,
            ..self
        }
    }

    /// A command on a whole database.
    pub(super) const fn whole_keyspace(self) -> Self {
        self.no_fixed_keys().reaches_any_key(|_| true)
    }

    pub(super) fn has(&self, flag: Flags) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn accepts(&self, words: usize) -> bool {
        let arity = self.arity.unsigned_abs();
        words == arity || (self.arity < 0 && words > arity)
    }

    /// The position of the key, if a call of `words` words has exactly one.
    #[inline]
    pub(super) fn only_key(&self, words: usize) -> Option<usize> {
        let KeyRange { first, last, .. } = self.keys?;
        let is_only =
            first as isize == last || (last < 0 && first == words.saturating_add_signed(last));
        (is_only && first < words && self.movable_keys.is_none()).then_some(first)
    }

    /// Whether the locks of its keys are not enough for it.
    #[inline]
    pub(super) fn needs_every_shard(&self, argv: &[&[u8]]) -> bool {
        matches!(self.handler, Handler::Server(_) | Handler::Script(_))
            || (self.reaches_any_key)(argv)
    }

    #[inline]
    pub(super) fn for_each_key<'a>(&self, argv: &[&'a [u8]], mut visit: impl FnMut(&'a [u8])) {
        match self.only_key(argv.len()) {
            Some(at) => visit(argv[at]),
            None => self
                .key_positions(argv)
                .iter()
                .for_each(|&at| visit(argv[at])),
        }
    }

    pub(super) fn key_positions(&self, argv: &[&[u8]]) -> Few<usize> {
        let mut positions = Few::new();
        if let Some(KeyRange { first, last, step }) = self.keys {
            let last = if last < 0 {
                argv.len().saturating_add_signed(last)
            } else {
                last as usize
            };
            positions.extend((first..argv.len().min(last + 1)).step_by(step));
        }
        if let Some(find) = self.movable_keys {
            find(argv, &mut positions);
        }
        positions
    }
}

/// Finds the keys after a count at `argv[AT]`, each `STEP` words apart.
pub(super) fn counted_keys<const AT: usize, const STEP: usize>(
    argv: &[&[u8]],
    positions: &mut Few<usize>,
) {
    let count = argv
        .get(AT)
        .and_then(|count| crate::types::integer::parse(count));
    let count = count
        .and_then(|count| usize::try_from(count).ok())
        .unwrap_or(0);
    if count <= argv.len().saturating_sub(AT + 1) / STEP {
        positions.extend((AT + 1..).step_by(STEP).take(count));
    }
}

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
