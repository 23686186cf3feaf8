//! What a connection remembers between commands.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::SystemTime;

use super::blocking::Parked;
use super::harness::Notes;
use super::multi::Multi;
use super::reply::Reply;
use super::resp::Protocol;
use super::state::{Client, ServerState};
use crate::engine::{Engine, SubscriptionCounts};
use crate::keyspace::{Instance, Keyspace};
use crate::sync::Arc;

/// Commands read these fields without a lock. A setter also tells the client's profile.
pub(super) struct Session {
    db: u8,
    protocol: Protocol,
    no_touch: bool,
    pub(super) replies: Replies,
    pub(super) multi: Multi,
    time: Time,
    pub(super) in_script: bool,
    pub(super) subscriptions: SubscriptionCounts,
    /// The clients to wake once the command has unlocked its shards.
    pub(super) to_wake: Vec<Arc<Client>>,
    /// The last command, if it is waiting. Its reply was silence, and the real one is to come.
    pub(super) parked: Option<Parked>,
    pub(super) harness: Notes,
    pub(super) client: Arc<Client>,
    pub(super) server: Arc<ServerState>,
    pub(super) instance: Arc<Instance>,
}

/// Which replies the client wants, as it said with `CLIENT REPLY`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Replies {
    All,
    None,
    AfterNext,
    AfterThis,
}

/// What `TIME` answers.
#[derive(Clone, Copy)]
enum Time {
    Passing,
    /// Whatever it answered first in this transaction or script.
    Frozen(Option<SystemTime>),
}

impl Session {
    pub(super) fn open(db: &Keyspace) -> Self {
        let server = ServerState::of(db.instance());
        server.counters.traffic().connections.add(1);
        Self::of(server.clients.open(db.engine().time()), server, db)
    }

    /// A session for one call of a typed method, which is no connection.
    #[cfg(feature = "lua")]
    pub(super) fn unlisted(db: &Keyspace) -> Self {
        let server = ServerState::of(db.instance());
        Self::of(Arc::new(Client::new(0, server.started)), server, db)
    }

    fn of(client: Arc<Client>, server: Arc<ServerState>, db: &Keyspace) -> Self {
        let mut session = Self {
            db: 0,
            protocol: Protocol::default(),
            no_touch: false,
            replies: Replies::All,
            multi: Multi::default(),
            time: Time::Passing,
            in_script: false,
            subscriptions: SubscriptionCounts::default(),
            to_wake: Vec::new(),
            parked: None,
            harness: Notes::default(),
            client,
            server,
            instance: db.instance().clone(),
        };
        session.select(db.database() as u8);
        session
    }

    pub(super) fn db(&self) -> u8 {
        self.db
    }

    pub(super) fn select(&mut self, db: u8) {
        self.db = db;
        self.client.profile.lock().db = db;
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub(super) fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
        self.client.profile.lock().protocol = protocol;
    }

    /// Whether the command runs for `EXEC` or a script.
    pub(super) fn is_nested(&self) -> bool {
        matches!(self.time, Time::Frozen(_))
    }

    /// Whether messages could be taken for replies, so that most commands are refused.
    #[inline]
    pub(super) fn only_listens(&self) -> bool {
        self.subscriptions.total() > 0 && self.protocol == Protocol::Resp2
    }

    /// Whether the eviction policy is not to hear of this connection's reads.
    pub(super) fn no_touch(&self) -> bool {
        self.no_touch
    }

    pub(super) fn set_no_touch(&mut self, no_touch: bool) {
        self.no_touch = no_touch;
        self.client.profile.lock().no_touch = no_touch;
    }

    pub(super) fn time(&mut self, engine: &Engine) -> SystemTime {
        match &mut self.time {
            Time::Passing => engine.time(),
            Time::Frozen(time) => *time.get_or_insert_with(|| engine.time()),
        }
    }

    /// Runs the commands of a transaction or a script. Calls may nest.
    pub(super) fn with_time_frozen<R>(&mut self, run: impl FnOnce(&mut Self) -> R) -> R {
        if let Time::Frozen(_) = self.time {
            return run(self);
        }
        self.time = Time::Frozen(None);
        // The connection outlives a panic of the user's clock or policy.
        let outcome = catch_unwind(AssertUnwindSafe(|| run(self)));
        (self.time, self.in_script) = (Time::Passing, false);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Returns to the state of a new connection, but for the ID and the library's name.
    pub(super) fn reset(&mut self) {
        self.end_multi();
        self.select(0);
        self.set_protocol(Protocol::default());
        self.set_no_touch(false);
        self.replies = Replies::All;
        self.subscriptions = SubscriptionCounts::default();
        self.client.unsubscribe_from_all();
        let mut profile = self.client.profile.lock();
        profile.name.clear();
        profile.no_evict = false;
    }

    pub(super) fn close(&self) {
        self.server.clients.close(&self.client);
    }

    /// Withholds the reply to the command that just ran, unless the client wants it.
    #[inline]
    pub(super) fn filter(&mut self, reply: &mut Reply) {
        self.replies = match self.replies {
            Replies::All => return,
            Replies::None => Replies::None,
            Replies::AfterNext => Replies::AfterThis,
            Replies::AfterThis => Replies::All,
        };
        // Confirmations of subscriptions are pushes, not replies.
        match reply {
            Reply::Sequence(parts) => parts.retain(|part| matches!(part, Reply::Push(_))),
            _ => *reply = Reply::SILENCE,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}
