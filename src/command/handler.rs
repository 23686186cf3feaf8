//! How a command is declared, and the kinds of code that it can have.

use super::args::Args;
use super::refusal::Outcome;
use super::reply::Reply;
use super::session::{BlockingCall, Session};
use super::table::{FindKeys, KeyRange, Row, Spec, Table, flag::Flags};
use crate::engine::{DynamicTxn, Message, Txn, View};

/// A command's code, by what it needs. Each kind can also run inside a wider transaction.
#[derive(Clone, Copy)]
pub(super) enum Handler {
    /// Reads its one key under the shared lock. Its arguments start after the key.
    Read(fn(View, Args) -> Outcome),
    /// The same, so briefly that a key with a short string needs no lock.
    LockFree(fn(View, Args) -> Outcome),
    /// Gives a reply for each of its arguments, which are keys, under their shared locks.
    ReadEach(fn(View) -> Reply),
    /// Counts those of its arguments, which are keys, that pass a brief test.
    CountKeys(fn(View) -> bool),
    /// Makes a message, which needs no transaction unless it is part of one.
    Publish(fn(Args) -> Outcome<Message>),
    /// Works on its keys in a transaction.
    Data(fn(&mut Txn, Args) -> Outcome),
    /// Works on its keys, and may wait for them unless it is part of a wider transaction.
    Blocking(fn(&mut Txn, Args) -> Outcome<BlockingCall>),
    /// Needs the connection's state and no lock.
    Session(fn(&mut Session, Args) -> Outcome),
    /// Needs the connection's state and every shard.
    Server(fn(&mut Session, &mut Txn, Args) -> Outcome),
    /// Runs other commands, and takes their locks itself.
    Exec(fn(&'static Handlers, &mut Session, Args) -> Outcome),
    /// Runs other commands, and locks their keys as it reaches them.
    Script(fn(&'static Handlers, &mut Session, &mut DynamicTxn, Args) -> Outcome),
    /// Is chosen by the first argument, among commands named like `object|encoding`. A first one
    /// with the plain name runs when there is no argument.
    Subcommands(&'static [Command]),
}

#[derive(Clone, Copy)]
pub(super) struct Command {
    spec: Spec,
    handler: Handler,
}

impl Command {
    /// A command whose first argument is its key if the handler works on keys.
    pub(super) const fn new(
        name: &'static str,
        arity: isize,
        flags: Flags,
        handler: Handler,
    ) -> Self {
        let spec = Spec {
            name,
            arity,
            flags,
            keys: None,
            movable_keys: None,
            reaches_any_key: |_| false,
        };
        let command = Self { spec, handler };
        match handler {
            Handler::Read(_) | Handler::LockFree(_) | Handler::Data(_) => command.keys(1, 1, 1),
            Handler::ReadEach(_) | Handler::CountKeys(_) => command.keys(1, -1, 1),
            Handler::Server(_) | Handler::Script(_) => command.whole_keyspace(),
            _ => command,
        }
    }

    pub(super) const fn keys(mut self, first: usize, last: isize, step: usize) -> Self {
        self.spec.keys = Some(KeyRange { first, last, step });
        self
    }

    pub(super) const fn no_fixed_keys(mut self) -> Self {
        self.spec.keys = None;
        self
    }

    pub(super) const fn movable_keys(mut self, find: FindKeys) -> Self {
        self.spec.movable_keys = Some(find);
        self
    }

    pub(super) const fn reaches_any_key(mut self, when: fn(&[&[u8]]) -> bool) -> Self {
        self.spec.reaches_any_key = when;
        self
    }

    /// A command on a whole database.
    pub(super) const fn whole_keyspace(self) -> Self {
        self.no_fixed_keys().reaches_any_key(|_| true)
    }
}

/// The table of commands, with the handler of each row.
#[derive(Default)]
pub(super) struct Handlers {
    pub(super) table: Table,
    by_row: Vec<Handler>,
}

impl Handlers {
    /// `groups` has lists of commands, each with the name of its group.
    pub(super) fn new(groups: &[(&'static str, &[Command])]) -> Self {
        let (mut all, mut nested) = (Self::default(), Vec::new());
        for &(group, commands) in groups {
            for &(mut command) in commands {
                if let Handler::Subcommands(mut subcommands) = command.handler {
                    if subcommands[0].spec.name == command.spec.name {
                        command.handler = subcommands[0].handler;
                        subcommands = &subcommands[1..];
                    }
                    nested.extend(subcommands.iter().map(|&it| (group, it)));
                }
                all.push(group, command);
            }
        }
        for (group, subcommand) in nested {
            all.push(group, subcommand);
        }
        all
    }

    fn push(&mut self, group: &'static str, command: Command) {
        self.table.push(group, command.spec);
        self.by_row.push(command.handler);
    }

    #[inline(always)]
    pub(super) fn of(&self, row: &Row) -> Handler {
        self.by_row[row.id]
    }
}
