//! The records of commands that are being made for tests.

use std::collections::VecDeque;
use std::{fmt, mem};

use super::hooks::{Hook, Hooks};
use crate::Bytes;
use crate::sync::{Arc, Mutex};
use crate::types::word::Word;

/// The most bytes that one record holds.
const MAX_SIZE: usize = 64 << 20;

/// One command of a [`CommandRecord`](crate::testing::CommandRecord).
///
/// It displays as it would be typed into `redis-cli`, and is equal to that text.
#[derive(Clone, PartialEq, Eq)]
pub struct RecordedCommand {
    words: Box<[Bytes]>,
    connection: u64,
    db: u8,
    is_from_script: bool,
    is_refused: bool,
}

impl RecordedCommand {
    /// The name and the arguments, as they were sent.
    pub fn words(&self) -> &[Bytes] {
        &self.words
    }

    /// The [`id`](crate::Connection::id) of the connection that sent it.
    pub fn connection(&self) -> u64 {
        self.connection
    }

    /// The database that was selected when it was sent.
    pub fn database(&self) -> usize {
        self.db.into()
    }

    /// Whether a script called it.
    pub fn is_from_script(&self) -> bool {
        self.is_from_script
    }

    /// Whether it was stopped before it could run or be queued: by a [`Fault`](crate::testing::Fault),
    /// cluster rules, the memory limit, a missing password, an unknown name or the number of its
    /// arguments.
    pub fn is_refused(&self) -> bool {
        self.is_refused
    }
}

impl fmt::Display for RecordedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, word) in self.words.iter().enumerate() {
            write!(f, "{}{}", if at == 0 { "" } else { " " }, Word(word))?;
        }
        Ok(())
    }
}

impl fmt::Debug for RecordedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = if self.is_from_script { " lua" } else { "" };
        let refused = if self.is_refused() { " refused" } else { "" };
        let (id, db) = (self.connection, self.db);
        write!(f, "[id={id} db={db}{source}{refused}] {self}")
    }
}

impl PartialEq<&str> for RecordedCommand {
    fn eq(&self, text: &&str) -> bool {
        self.to_string().as_str() == *text
    }
}

/// Who sent a command.
#[derive(Clone, Copy)]
pub(in crate::command) struct Sender {
    pub(in crate::command) connection: u64,
    pub(in crate::command) db: u8,
    pub(in crate::command) is_script: bool,
}

#[derive(Default)]
pub(in crate::command) struct Recording {
    pub(in crate::command) commands: VecDeque<RecordedCommand>,
    size: usize,
    pub(in crate::command) missed: u64,
}

impl Recording {
    pub(in crate::command) fn take(&mut self) -> Vec<RecordedCommand> {
        self.size = 0;
        mem::take(&mut self.commands).into()
    }

    fn add(&mut self, sender: Sender, argv: &[&[u8]], is_refused: bool) {
        let added = size(argv);
        if added > MAX_SIZE {
            self.missed += 1;
            return;
        }
        self.size += added;
        while self.size > MAX_SIZE
            && let Some(oldest) = self.commands.pop_front()
        {
            self.size -= size(&oldest.words);
            self.missed += 1;
        }
        self.commands.push_back(RecordedCommand {
            words: argv.iter().map(|&word| word.into()).collect(),
            connection: sender.connection,
            db: sender.db,
            is_from_script: sender.is_script,
            is_refused,
        });
    }
}

fn size(words: &[impl AsRef<[u8]>]) -> usize {
    let sizes = (words.iter()).map(|word| size_of::<Bytes>() + word.as_ref().len());
    sizes.fold(size_of::<RecordedCommand>(), usize::saturating_add)
}

#[derive(Default)]
pub(in crate::command) struct Recordings(Mutex<Vec<Arc<Mutex<Recording>>>>);

impl Recordings {
    pub(in crate::command) fn start(&self, hooks: &Hooks) -> Arc<Mutex<Recording>> {
        let (mut all, recording) = (self.0.lock(), Arc::default());
        all.push(Arc::clone(&recording));
        hooks.set(Hook::Recordings, true);
        recording
    }

    pub(in crate::command) fn stop(&self, recording: &Arc<Mutex<Recording>>, hooks: &Hooks) {
        let mut all = self.0.lock();
        all.retain(|other| !Arc::ptr_eq(other, recording));
        hooks.set(Hook::Recordings, !all.is_empty());
    }

    /// Adds a command to every record.
    pub(in crate::command) fn add(&self, sender: Sender, argv: &[&[u8]], is_refused: bool) {
        for recording in &*self.0.lock() {
            recording.lock().add(sender, argv, is_refused);
        }
    }
}
