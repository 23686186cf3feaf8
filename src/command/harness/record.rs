//! A record of the commands that connections send.

use std::collections::VecDeque;
use std::{fmt, mem};

use crate::command::session::Session;
use crate::command::state::ServerState;
use crate::sync::{Arc, Mutex};
use crate::types::word::Word;
use crate::{Bytes, Keyspace};

/// The most bytes that one record holds.
const MAX_SIZE: usize = 64 << 20;

impl Keyspace {
    /// Records the commands of all connections, and those that their scripts call, until the
    /// result is dropped. The typed methods are not commands, and leave no trace.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let db = Keyspace::new();
    /// let record = db.record_commands();
    /// let mut connection = db.connect();
    /// connection.execute(["SET", "greeting", "good day"]);
    /// connection.execute(["GET", "greeting"]);
    /// assert_eq!(record.take(), [r#"SET greeting "good day""#, "GET greeting"]);
    /// ```
    #[doc(alias = "MONITOR")]
    pub fn record_commands(&self) -> CommandRecord {
        let (server, tape) = (ServerState::of(self.instance()), Arc::<Tape>::default());
        (server.harness).refit(|fittings| fittings.tapes.push(tape.clone()));
        CommandRecord { server, tape }
    }
}

/// The commands since [`Keyspace::record_commands`], in the order in which they began.
///
/// A command inside `MULTI` is recorded when it is queued. The record holds 64 MiB, and beyond
/// that forgets its oldest commands.
#[must_use = "recording ends when this is dropped"]
pub struct CommandRecord {
    server: Arc<ServerState>,
    tape: Arc<Tape>,
}

impl CommandRecord {
    /// Takes the commands so far, oldest first. Recording goes on.
    pub fn take(&self) -> Vec<RecordedCommand> {
        let mut reel = self.tape.0.lock();
        reel.size = 0;
        mem::take(&mut reel.commands).into()
    }

    /// How many commands have been forgotten for lack of room.
    pub fn missed(&self) -> u64 {
        self.tape.0.lock().missed
    }
}

impl Drop for CommandRecord {
    fn drop(&mut self) {
        let is_other = |tape: &Arc<Tape>| !Arc::ptr_eq(tape, &self.tape);
        (self.server.harness).refit(|fittings| fittings.tapes.retain(is_other));
    }
}

impl fmt::Debug for CommandRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reel = self.tape.0.lock();
        f.debug_struct("CommandRecord")
            .field("commands", &reel.commands)
            .field("missed", &reel.missed)
            .finish()
    }
}

/// One command of a [`CommandRecord`].
///
/// It displays as it would be typed into `redis-cli`, and is equal to that text.
#[derive(Clone, PartialEq, Eq)]
pub struct RecordedCommand {
    words: Box<[Bytes]>,
    connection: u64,
    db: u8,
    is_from_script: bool,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Accepted,
    Refused,
}

impl Fate {
    pub(super) fn of<T, E>(admitted: &Result<T, E>) -> Self {
        admitted.as_ref().map_or(Self::Refused, |_| Self::Accepted)
    }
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
    /// cluster rules, the memory limit, an unknown name or the number of its arguments.
    pub fn is_refused(&self) -> bool {
        self.fate == Fate::Refused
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
        let fate = if self.is_refused() { " refused" } else { "" };
        let (id, db) = (self.connection, self.db);
        write!(f, "[id={id} db={db}{source}{fate}] {self}")
    }
}

impl PartialEq<&str> for RecordedCommand {
    fn eq(&self, text: &&str) -> bool {
        self.to_string().as_str() == *text
    }
}

#[derive(Default)]
pub(super) struct Tape(Mutex<Reel>);

#[derive(Default)]
struct Reel {
    commands: VecDeque<RecordedCommand>,
    size: usize,
    missed: u64,
}

/// Adds a command to every record.
pub(super) fn note(session: &Session, argv: &[&[u8]], fate: Fate) {
    for tape in &session.server.harness.fittings.lock().tapes {
        let (mut reel, added) = (tape.0.lock(), size(argv));
        if added > MAX_SIZE {
            reel.missed += 1;
            continue;
        }
        reel.size += added;
        while reel.size > MAX_SIZE
            && let Some(oldest) = reel.commands.pop_front()
        {
            reel.size -= size(&oldest.words);
            reel.missed += 1;
        }
        reel.commands.push_back(RecordedCommand {
            words: argv.iter().map(|&word| word.into()).collect(),
            connection: session.client.id,
            db: session.db(),
            is_from_script: session.in_script,
            fate,
        });
    }
}

fn size(words: &[impl AsRef<[u8]>]) -> usize {
    let sizes = (words.iter()).map(|word| size_of::<Bytes>() + word.as_ref().len());
    sizes.fold(size_of::<RecordedCommand>(), usize::saturating_add)
}
