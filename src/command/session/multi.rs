//! What a connection has watched, and what it has queued since `MULTI`.
//!
//! Every queued command has passed the checks that come before running. After one that has not,
//! `EXEC` runs none of them.

use std::mem;

use crate::command::table::{Row, flag};
use crate::engine::Watch;

/// The most that a queue may take, as Redis's `client-query-buffer-limit`.
const MAX_QUEUE: usize = 1 << 30;

/// The most room that an idle connection keeps for its next queue.
const MAX_IDLE_CAPACITY: usize = 16 << 10;

#[derive(Default)]
pub(in crate::command) struct Multi {
    pub(in crate::command) is_open: bool,
    pub(in crate::command) has_errors: bool,
    pub(in crate::command) queue: Queue,
    pub(in crate::command) watch: Option<Watch>,
}

/// Commands with their words laid end to end, so that queueing seldom allocates.
#[derive(Default)]
pub(in crate::command) struct Queue {
    /// Each with its number of words.
    commands: Vec<(&'static Row, usize)>,
    word_lens: Vec<usize>,
    text: Vec<u8>,
    /// An upper bound of the bytes in use.
    size: usize,
    /// Whether any command is refused while the keyspace is over its limit.
    pub(in crate::command) needs_memory: bool,
    pub(in crate::command) writes: bool,
}

impl Queue {
    pub(in crate::command) fn len(&self) -> usize {
        self.commands.len()
    }

    /// The words of all the commands.
    pub(in crate::command) fn words(&self) -> impl Iterator<Item = &[u8]> {
        let mut text = &self.text[..];
        (self.word_lens.iter()).map(move |&len| text.split_off(..len).unwrap_or_default())
    }

    /// Each command with its part of [`words`](Self::words).
    pub(in crate::command) fn commands<'a>(
        &self,
        mut words: &'a [&'a [u8]],
    ) -> impl Iterator<Item = (&'static Row, &'a [&'a [u8]])> {
        (self.commands.iter())
            .map(move |&(row, len)| (row, words.split_off(..len).unwrap_or_default()))
    }

    /// Adds a command if there is room for it.
    pub(super) fn push(&mut self, row: &'static Row, argv: &[&[u8]]) -> bool {
        let overhead = size_of::<(&Row, usize)>() + size_of::<usize>();
        let add = |size: usize, word: &&[u8]| size.saturating_add(word.len() + overhead);
        let size = argv.iter().fold(self.size, add);
        if size > MAX_QUEUE {
            return false;
        }
        self.size = size;
        self.needs_memory |= row.has(flag::DENYOOM);
        self.writes |= row.has(flag::WRITE);
        self.commands.push((row, argv.len()));
        for word in argv {
            self.word_lens.push(word.len());
            self.text.extend_from_slice(word);
        }
        true
    }

    pub(super) fn clear(&mut self) {
        if mem::take(&mut self.size) > MAX_IDLE_CAPACITY {
            *self = Self::default();
        }
        self.commands.clear();
        self.word_lens.clear();
        self.text.clear();
        (self.needs_memory, self.writes) = (false, false);
    }
}
