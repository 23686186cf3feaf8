//! What a connection has watched, and what it has queued since `MULTI`.
//!
//! Every queued command has passed the checks that come before running. One that did not spoils
//! the queue, and `EXEC` then runs none of it.

use std::mem;

use super::reply::Reply;
use super::session::Session;
use super::table::{self, Row, flag};
use crate::engine::Watch;

/// The most that a queue may take, as Redis's `client-query-buffer-limit`.
const MAX_QUEUE: usize = 1 << 30;

/// The most room that an idle connection keeps for its next queue.
const KEPT: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Multi {
    pub(super) is_open: bool,
    pub(super) is_spoiled: bool,
    pub(super) queue: Queue,
    pub(super) watch: Option<Watch>,
}

/// Commands with their words laid end to end, so that queueing seldom allocates.
#[derive(Default)]
pub(super) struct Queue {
    /// Each with its number of words.
    commands: Vec<(&'static Row, usize)>,
    word_lens: Vec<usize>,
    text: Vec<u8>,
    /// An upper bound of the bytes in use.
    size: usize,
    /// Whether any command is refused while the keyspace is over its limit.
    pub(super) needs_memory: bool,
    pub(super) writes: bool,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.commands.len()
    }

    /// The words of all the commands.
    pub(super) fn words(&self) -> impl Iterator<Item = &[u8]> {
        let mut text = &self.text[..];
        (self.word_lens.iter()).map(move |&len| text.split_off(..len).unwrap_or_default())
    }

    /// Each command with its part of [`words`](Self::words).
    pub(super) fn commands<'a>(
        &self,
        mut words: &'a [&'a [u8]],
    ) -> impl Iterator<Item = (&'static Row, &'a [&'a [u8]])> {
        (self.commands.iter())
            .map(move |&(row, len)| (row, words.split_off(..len).unwrap_or_default()))
    }

    /// Adds a command if there is room for it.
    fn push(&mut self, row: &'static Row, argv: &[&[u8]]) -> bool {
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

    fn clear(&mut self) {
        if mem::take(&mut self.size) > KEPT {
            *self = Self::default();
        }
        self.commands.clear();
        self.word_lens.clear();
        self.text.clear();
        (self.needs_memory, self.writes) = (false, false);
    }
}

impl Session {
    /// Whether `row` has to wait for `EXEC`.
    #[inline]
    pub(super) fn defers(&self, row: &Row) -> bool {
        self.multi.is_open
            && !matches!(
                row.name,
                "exec" | "discard" | "multi" | "watch" | "quit" | "reset"
            )
    }

    pub(super) fn enqueue(&mut self, row: &'static Row, argv: &[&[u8]]) -> Reply {
        if !self.multi.is_spoiled && !self.multi.queue.push(row, argv) {
            self.multi.is_spoiled = true;
            return Reply::error("ERR transaction exceeds maximum allowed size (1 GiB)");
        }
        self.show_multi();
        Reply::status("QUEUED")
    }

    /// The reply to a command that was refused before it ran, which spoils or ends a transaction.
    #[cold]
    pub(super) fn reject(&mut self, argv: &[&[u8]], refusal: Reply) -> Reply {
        let row = argv.first().and_then(|name| table::find(name));
        if row.is_some_and(|row| row.name == "exec") {
            self.end_multi();
            let line = refusal.as_error().unwrap_or_default();
            let reason = line.strip_prefix(b"ERR ").unwrap_or(line);
            return Reply::error(
                [b"EXECABORT Transaction discarded because of: ", reason].concat(),
            );
        }
        self.multi.is_spoiled = self.multi.is_open;
        refusal
    }

    /// Forgets the queue and the watched keys.
    pub(super) fn end_multi(&mut self) {
        let multi = &mut self.multi;
        (multi.is_open, multi.is_spoiled, multi.watch) = (false, false, None);
        multi.queue.clear();
        self.show_multi();
    }

    /// Brings what `CLIENT LIST` says of the transaction up to date.
    pub(super) fn show_multi(&self) {
        let multi = &self.multi;
        let watched = multi.watch.as_ref().map_or(0, |watch| watch.keys().len());
        self.client
            .set_transaction(multi.is_open.then(|| multi.queue.len()), watched);
    }
}
