//! What a connection remembers between commands.

mod blocked;
mod multi;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::SystemTime;

pub(super) use blocked::{AfterWait, BlockedCommand, BlockingCall};
pub(super) use multi::Queue;

use super::reply::Reply;
use super::resp::Protocol;
use super::state::{Client, ServerState};
use super::table::Row;
use crate::engine::{Engine, SubscriptionCounts};
use crate::keyspace::{Instance, Keyspace};
use crate::sync::Arc;
use multi::Multi;

/// Serves other clients for a moment, and returns whether to stop the script that holds them up.
pub(crate) type WhileBusy = Arc<dyn Fn() -> bool + Send + Sync>;

/// Commands read these fields without a lock. A setter also updates the client's `info`.
pub(super) struct Session {
    db: u8,
    protocol: Protocol,
    no_touch: bool,
    pub(super) reply_mode: ReplyMode,
    pub(super) multi: Multi,
    time: Time,
    pub(super) in_script: bool,
    pub(super) subscriptions: SubscriptionCounts,
    /// The clients to wake once the command has unlocked its shards.
    pub(super) to_wake: Vec<Arc<Client>>,
    /// The last command, if it is waiting. Its reply was silence, and the real one is to come.
    pub(super) blocked: Option<BlockedCommand>,
    pub(super) intercepted: Intercepted,
    /// Set by a driver whose thread serves other connections too.
    #[cfg_attr(
        not(feature = "lua"),
        allow(dead_code, reason = "only scripts are busy")
    )]
    pub(super) while_busy: Option<WhileBusy>,
    pub(super) client: Arc<Client>,
    pub(super) server: Arc<ServerState>,
    pub(super) instance: Arc<Instance>,
}

/// What is remembered of the requests that were intercepted.
#[derive(Default)]
pub(super) struct Intercepted {
    /// Whether the running request was, which a typed method's script never is.
    pub(super) is_active: bool,
    /// Under cluster rules, the slot of its keys.
    pub(super) slot: Option<u16>,
    /// The faults from this number on came too late to see all that `MULTI` has queued.
    pub(super) faults_at_multi: u64,
}

/// Which replies the client wants, as it said with `CLIENT REPLY`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReplyMode {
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
    pub(super) fn new(client: Arc<Client>, server: Arc<ServerState>, db: &Keyspace) -> Self {
        let mut session = Self {
            db: 0,
            protocol: Protocol::default(),
            no_touch: false,
            reply_mode: ReplyMode::All,
            multi: Multi::default(),
            time: Time::Passing,
            in_script: false,
            subscriptions: SubscriptionCounts::default(),
            to_wake: Vec::new(),
            blocked: None,
            intercepted: Intercepted::default(),
            while_busy: None,
            client,
            server,
            instance: db.instance().clone(),
        };
        session.select(db.database() as u8);
        session
    }

    #[inline]
    pub(super) fn db(&self) -> u8 {
        self.db
    }

    pub(super) fn select(&mut self, db: u8) {
        self.db = db;
        self.client.info.lock().db = db;
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub(super) fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
        self.client.info.lock().protocol = protocol;
    }

    /// Whether the command runs for `EXEC` or a script.
    pub(super) fn is_nested(&self) -> bool {
        matches!(self.time, Time::Frozen(_))
    }

    /// Whether messages could be taken for replies, so that most commands are refused.
    #[inline]
    pub(super) fn is_in_subscriber_mode(&self) -> bool {
        self.subscriptions.total() > 0 && self.protocol == Protocol::Resp2
    }

    /// Whether the eviction policy is not to hear of this connection's reads.
    #[inline]
    pub(super) fn no_touch(&self) -> bool {
        self.no_touch
    }

    pub(super) fn set_no_touch(&mut self, no_touch: bool) {
        self.no_touch = no_touch;
        self.client.info.lock().no_touch = no_touch;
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
        self.reply_mode = ReplyMode::All;
        self.subscriptions = SubscriptionCounts::default();
        self.client.unsubscribe_from_all();
        self.server.stop_pushing_to(&self.client);
        self.server.users.log_out(&self.client);
        let mut info = self.client.info.lock();
        info.name.clear();
        info.no_evict = false;
    }

    pub(super) fn close(&self) {
        if self.instance.engine.check_process().is_ok() {
            self.server.close(&self.client);
        }
    }

    /// Closes the connections of `clients`.
    pub(super) fn kill(&mut self, clients: Vec<Arc<Client>>) {
        clients.iter().for_each(|client| self.server.close(client));
        self.to_wake.extend(clients);
    }

    /// Leaves a command waiting, and gives its reply for now.
    pub(super) fn block(&mut self, command: BlockedCommand) -> Reply {
        self.client.block(command.wait.waiter());
        self.blocked = Some(command);
        Reply::SILENCE
    }

    /// What follows every command once it has its reply and holds no lock.
    #[inline(always)]
    pub(super) fn after_command(&mut self, reply: &mut Reply) {
        self.server.counters.count_if_error(reply);
        self.wake_others();
        if self.reply_mode != ReplyMode::All {
            self.apply_reply_mode(reply);
        }
    }

    #[inline(always)]
    pub(super) fn wake_others(&mut self) {
        if !self.to_wake.is_empty() {
            self.wake_in_order();
        }
    }

    #[cold]
    fn wake_in_order(&mut self) {
        self.to_wake.drain(..).for_each(|client| client.wake());
    }

    /// Withholds the reply to the command that just ran, unless the client wants it.
    #[cold]
    fn apply_reply_mode(&mut self, reply: &mut Reply) {
        self.reply_mode = match self.reply_mode {
            ReplyMode::All => return,
            ReplyMode::None => ReplyMode::None,
            ReplyMode::AfterNext => ReplyMode::AfterThis,
            ReplyMode::AfterThis => ReplyMode::All,
        };
        // Confirmations of subscriptions are pushes, not replies.
        match reply {
            Reply::Sequence(parts) => parts.retain(|part| matches!(part, Reply::Push(_))),
            _ => *reply = Reply::SILENCE,
        }
    }
}

/// Transactions.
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
        if !self.multi.has_errors && !self.multi.queue.push(row, argv) {
            self.multi.has_errors = true;
            return Reply::error("ERR transaction exceeds maximum allowed size (1 GiB)");
        }
        self.update_client_multi();
        Reply::status("QUEUED")
    }

    /// The reply to a command that was refused before it ran, which fails or ends a transaction.
    #[cold]
    pub(super) fn reject(&mut self, argv: &[&[u8]], refusal: Reply) -> Reply {
        let row = argv.first().and_then(|name| self.server.table.find(name));
        if row.is_some_and(|row| row.name == "exec") {
            self.end_multi();
            let line = refusal.as_error().unwrap_or_default();
            let reason = line.strip_prefix(b"ERR ").unwrap_or(line);
            return Reply::error(
                [b"EXECABORT Transaction discarded because of: ", reason].concat(),
            );
        }
        self.multi.has_errors = self.multi.is_open;
        refusal
    }

    /// Forgets the queue and the watched keys.
    pub(super) fn end_multi(&mut self) {
        let multi = &mut self.multi;
        (multi.is_open, multi.has_errors, multi.watch) = (false, false, None);
        multi.queue.clear();
        self.update_client_multi();
    }

    /// Brings what `CLIENT LIST` says of the transaction up to date.
    pub(super) fn update_client_multi(&self) {
        let multi = &self.multi;
        let watched = multi.watch.as_ref().map_or(0, |watch| watch.keys().len());
        self.client
            .set_transaction(multi.is_open.then(|| multi.queue.len()), watched);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}
