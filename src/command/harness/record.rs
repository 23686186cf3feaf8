//! A record of the commands that connections send.

use std::fmt;

use crate::Keyspace;
use crate::command::groups::server_state;
use crate::command::state::{RecordedCommand, Recording, ServerState};
use crate::sync::{Arc, Mutex};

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
        let server = server_state(self);
        let recording = server.recordings.start(&server.hooks);
        CommandRecord { server, recording }
    }
}

/// The commands since [`Keyspace::record_commands`], in the order in which they began.
///
/// A command inside `MULTI` is recorded when it is queued. The record holds 64 MiB, and beyond
/// that forgets its oldest commands.
#[must_use = "recording ends when this is dropped"]
pub struct CommandRecord {
    server: Arc<ServerState>,
    recording: Arc<Mutex<Recording>>,
}

impl CommandRecord {
    /// Takes the commands so far, oldest first. Recording goes on.
    pub fn take(&self) -> Vec<RecordedCommand> {
        self.recording.lock().take()
    }

    /// How many commands have been forgotten for lack of room.
    pub fn missed(&self) -> u64 {
        self.recording.lock().missed
    }
}

impl Drop for CommandRecord {
    fn drop(&mut self) {
        (self.server.recordings).stop(&self.recording, &self.server.hooks);
    }
}

impl fmt::Debug for CommandRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let recording = self.recording.lock();
        f.debug_struct("CommandRecord")
            .field("commands", &recording.commands)
            .field("missed", &recording.missed)
            .finish()
    }
}
