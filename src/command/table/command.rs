//! What a command declares: its arity, its flags, where its keys are, and its handler.

use super::flag::Flags;
use crate::command::args::Args;
use crate::command::blocking::Demand;
use crate::command::refusal::Outcome;
use crate::command::session::Session;
use crate::engine::{DynamicTxn, Txn, View};
use crate::keyspace::Few;
use crate::types::integer;

/// A command's code, by what it needs. Each kind can also run inside a wider transaction.
#[derive(Clone, Copy)]
pub(in crate::command) enum Handler {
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
    Script(fn(&mut Session, &mut DynamicTxn, Args) -> Outcome),
    /// Is chosen by the first argument, among rows named like `object|encoding`. A first row
    /// with the plain name runs when there is no argument.
    Subcommands(&'static [Command]),
}

/// Adds the positions of keys that depend on the arguments. Where those are malformed it adds
/// what it can: the handler refuses them before it opens a key.
pub(in crate::command) type FindKeys = fn(argv: &[&[u8]], positions: &mut Few<usize>);

/// The positions `first, first + step, ...` up to `last`, which counts from the end if negative.
#[derive(Clone, Copy)]
pub(in crate::command) struct KeyRange {
    pub(in crate::command) first: usize,
    pub(in crate::command) last: isize,
    pub(in crate::command) step: usize,
}

#[derive(Clone, Copy)]
pub(in crate::command) struct Command {
    pub(in crate::command) name: &'static str,
    /// The number of words, name included. A negative one is a minimum.
    pub(in crate::command) arity: isize,
    pub(in crate::command) flags: Flags,
    pub(in crate::command) keys: Option<KeyRange>,
    pub(in crate::command) movable_keys: Option<FindKeys>,
    /// Whether these arguments may reach keys that they do not name.
    pub(in crate::command) reaches_any_key: fn(argv: &[&[u8]]) -> bool,
    pub(in crate::command) handler: Handler,
}

impl Command {
    /// A row whose first argument is its key if the handler works on keys.
    pub(in crate::command) const fn new(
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

    pub(in crate::command) const fn keys(self, first: usize, last: isize, step: usize) -> Self {
        Self {
            keys: Some(KeyRange { first, last, step }),
            ..self
        }
    }

    pub(in crate::command) const fn no_fixed_keys(self) -> Self {
        Self { keys: None, ..self }
    }

    pub(in crate::command) const fn movable_keys(self, find: FindKeys) -> Self {
        Self {
            movable_keys: Some(find),
            ..self
        }
    }

    pub(in crate::command) const fn reaches_any_key(self, when: fn(&[&[u8]]) -> bool) -> Self {
        Self {
            reaches_any_key: when,
            ..self
        }
    }

    /// A command on a whole database.
    pub(in crate::command) const fn whole_keyspace(self) -> Self {
        self.no_fixed_keys().reaches_any_key(|_| true)
    }

    pub(in crate::command) fn has(&self, flag: Flags) -> bool {
        self.flags & flag != 0
    }

    pub(in crate::command) fn accepts(&self, words: usize) -> bool {
        let arity = self.arity.unsigned_abs();
        words == arity || (self.arity < 0 && words > arity)
    }

    /// The position of the key, if a call of `words` words has exactly one.
    #[inline]
    pub(in crate::command) fn only_key(&self, words: usize) -> Option<usize> {
        let KeyRange { first, last, .. } = self.keys?;
        let is_only =
            first as isize == last || (last < 0 && first == words.saturating_add_signed(last));
        (is_only && first < words && self.movable_keys.is_none()).then_some(first)
    }

    /// Whether the locks of its keys are not enough for it.
    #[inline]
    pub(in crate::command) fn needs_every_shard(&self, argv: &[&[u8]]) -> bool {
        matches!(self.handler, Handler::Server(_) | Handler::Script(_))
            || (self.reaches_any_key)(argv)
    }

    #[inline]
    pub(in crate::command) fn for_each_key<'a>(
        &self,
        argv: &[&'a [u8]],
        mut visit: impl FnMut(&'a [u8]),
    ) {
        match self.only_key(argv.len()) {
            Some(at) => visit(argv[at]),
            None => self
                .key_positions(argv)
                .iter()
                .for_each(|&at| visit(argv[at])),
        }
    }

    pub(in crate::command) fn key_positions(&self, argv: &[&[u8]]) -> Few<usize> {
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
pub(in crate::command) fn counted_keys<const AT: usize, const STEP: usize>(
    argv: &[&[u8]],
    positions: &mut Few<usize>,
) {
    let count = argv.get(AT).and_then(|count| integer::parse(count));
    let count = count
        .and_then(|count| usize::try_from(count).ok())
        .unwrap_or(0);
    if count <= argv.len().saturating_sub(AT + 1) / STEP {
        positions.extend((AT + 1..).step_by(STEP).take(count));
    }
}
