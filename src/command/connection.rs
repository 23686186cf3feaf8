//! A client's view of a keyspace, without a socket.

use std::fmt;
use std::future::poll_fn;

use super::dispatch::Dispatcher;
use super::groups::{handlers, server_state};
use super::intercept;
use super::reply::Reply;
use super::resp::Protocol;
use super::session::{BlockedCommand, Session};
use super::state::SocketInfo;
use super::unsynced::UnsyncedReplies;
use crate::keyspace::with_slices;
use crate::{Keyspace, ToBytes};

/// Runs Redis commands by name, and remembers what a Redis connection would: the selected
/// database, the protocol version, its name.
///
/// Commands run on the calling thread, on the same data as the typed methods. A connection can
/// move between threads, and keeps its keyspace alive. To speak RESP, see [`serve`](Self::serve).
///
/// ```
/// use larder::prelude::*;
///
/// let db = Keyspace::new();
/// let mut connection = db.connect();
/// assert!(connection.execute(["SET", "lock", "token", "NX", "PX", "10000"]).is_ok());
/// assert!(connection.execute(["SET", "lock", "other", "NX"]).is_null());
/// assert_eq!(db.get("lock")?.unwrap(), "token");
/// # Ok::<(), larder::Error>(())
/// ```
pub struct Connection {
    pub(super) session: Session,
    pub(super) db: Keyspace,
}

impl Keyspace {
    /// Opens a connection, with this handle's database selected. O(log connections).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// let mut connection = Keyspace::new().connect();
    /// assert_eq!(connection.execute(["PING"]).as_str(), Some("PONG"));
    /// ```
    pub fn connect(&self) -> Connection {
        self.connect_over(None)
    }

    pub(crate) fn connect_over(&self, socket: Option<SocketInfo>) -> Connection {
        let server = server_state(self);
        let client = server.open(socket, self.engine().time());
        Connection {
            session: Session::new(client, server, self),
            db: self.clone(),
        }
    }
}

impl Connection {
    /// Runs one command: its name, then its arguments.
    ///
    /// A failure is a [`Reply::Error`] with Redis's text. A reply that `CLIENT REPLY` withholds is
    /// [`Reply::SILENCE`]. A blocking command such as `BLPOP` blocks the thread.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let mut connection = Keyspace::new().connect();
    /// assert_eq!(connection.execute(["EXISTS", "key"]).as_integer(), Some(0));
    /// assert_eq!(
    ///     connection.execute(["SELECT", "99"]),
    ///     Reply::error("ERR DB index is out of range"),
    /// );
    /// ```
    pub fn execute(&mut self, command: impl IntoIterator<Item: ToBytes>) -> Reply {
        let reply = with_slices(command, |argv| self.execute_words(argv));
        match self.session.blocked {
            None => reply,
            Some(_) => self.wait_out(reply),
        }
    }

    /// [`execute`](Self::execute) for a task, on any runtime: a blocking command, or a wait for
    /// the disk, suspends the task and not the thread. All else is done in the first poll.
    ///
    /// Dropping the future cancels a blocked command. That loses no element, as with
    /// [`Blocked`](crate::data::Blocked), and the connection can be used again.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// async fn next_job(connection: &mut Connection) -> Reply {
    ///     connection.execute_async(["BLPOP", "jobs", "5"]).await
    /// }
    /// ```
    pub async fn execute_async(&mut self, command: impl IntoIterator<Item: ToBytes>) -> Reply {
        let engine = self.db.engine().clone();
        let (mut reply, mut ticket) =
            engine.defer(|| with_slices(command, |argv| self.execute_words(argv)));
        while let Some(blocked) = self.session.blocked.take() {
            poll_fn(|context| blocked.wait.poll(context)).await;
            let (late, its_ticket) = engine.defer(|| self.deliver(blocked));
            (reply, ticket) = (late, ticket.max(its_ticket));
        }
        let mut unsynced = UnsyncedReplies::new();
        unsynced.add((), ticket);
        poll_fn(|context| unsynced.poll(&engine, context.waker())).await;
        unsynced.confirm(&engine, |(), error| reply = error);
        reply
    }

    /// Runs commands in order, and returns a reply for each.
    ///
    /// As in a Redis pipeline, a failure stops nothing, and other threads may act in between.
    /// With a log, the whole batch costs one write and one sync.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let mut connection = Keyspace::new().connect();
    /// let replies = connection.execute_batch([&["SET", "a", "1"][..], &["NOPE"], &["GET", "a"]]);
    /// assert!(replies[0].is_ok() && replies[1].is_error());
    /// assert_eq!(replies[2].as_str(), Some("1"));
    /// ```
    #[doc(alias = "pipeline")]
    pub fn execute_batch(
        &mut self,
        commands: impl IntoIterator<Item: IntoIterator<Item: ToBytes>>,
    ) -> Vec<Reply> {
        let (engine, mut unsynced) = (self.db.engine().clone(), UnsyncedReplies::new());
        let execute = |(index, command)| {
            let (reply, ticket) = engine.defer(|| self.execute(command));
            unsynced.add(index, ticket);
            reply
        };
        let mut replies: Vec<_> = commands.into_iter().enumerate().map(execute).collect();
        unsynced.confirm(&engine, |index, error| replies[index] = error);
        replies
    }

    /// The number by which `CLIENT LIST` and `CLIENT KILL` know this connection.
    pub fn id(&self) -> u64 {
        self.session.client.id
    }

    /// The database that `SELECT` chose.
    pub fn database(&self) -> usize {
        self.session.db().into()
    }

    /// The protocol version that `HELLO` chose.
    pub fn protocol(&self) -> Protocol {
        self.session.protocol()
    }

    /// Switches to a protocol version, as `HELLO` does.
    ///
    /// ```
    /// # use larder::{prelude::*, resp::Protocol};
    /// let connection = Keyspace::new().connect().with_protocol(Protocol::Resp3);
    /// assert_eq!(connection.protocol().version(), 3);
    /// ```
    #[must_use]
    pub fn with_protocol(mut self, protocol: Protocol) -> Self {
        self.session.set_protocol(protocol);
        self
    }

    /// Whether `QUIT`, `CLIENT KILL`, a [`Fault`](crate::testing::Fault) or too many unreceived messages
    /// have ended the connection. Every command then fails.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let mut connection = Keyspace::new().connect();
    /// connection.execute(["QUIT"]);
    /// assert!(connection.is_closed() && connection.execute(["PING"]).is_error());
    /// ```
    pub fn is_closed(&self) -> bool {
        self.session.client.is_closed()
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn keyspace(&self) -> &Keyspace {
        &self.db
    }

    #[inline]
    pub(super) fn execute_words(&mut self, argv: &[&[u8]]) -> Reply {
        let (dispatcher, session) = self.parts();
        if !(session.client.is_plain() && session.server.hooks.is_empty()) {
            return intercept::execute(dispatcher, session, argv);
        }
        let admitted = dispatcher.admit(session, argv);
        dispatcher.perform::<false>(session, admitted, argv)
    }

    /// The reply of a command whose wait has ended, unless the connection has been closed.
    pub(super) fn resume(&mut self, command: &BlockedCommand) -> Option<Reply> {
        let (dispatcher, session) = self.parts();
        intercept::resume(dispatcher, session, command)
    }

    /// Blocks the thread until the last command has its real reply.
    #[cold]
    fn wait_out(&mut self, mut reply: Reply) -> Reply {
        while let Some(blocked) = self.session.blocked.take() {
            blocked.wait.block();
            reply = self.deliver(blocked);
        }
        reply
    }

    /// [`resume`](Self::resume), for a caller who has the reply as soon as this returns.
    fn deliver(&mut self, command: BlockedCommand) -> Reply {
        let reply = self.resume(&command).inspect(|_| command.wait.keep());
        reply.unwrap_or_else(intercept::closed)
    }

    #[inline(always)]
    pub(super) fn parts(&mut self) -> (Dispatcher<'_>, &mut Session) {
        let (engine, handlers) = (&**self.db.engine(), handlers());
        (Dispatcher { engine, handlers }, &mut self.session)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("id", &self.id())
            .field("database", &self.database())
            .field("protocol", &self.protocol())
            .field("closed", &self.is_closed())
            .finish()
    }
}
