//! Describing a fault: what goes wrong, and for which commands.

use std::time::Duration;

use super::refusal::{OUT_OF_MEMORY, READ_ONLY};
use super::table::{Row, flag};
use crate::keyspace::Few;
use crate::types::slot;
use crate::{Bytes, ToBytes};

/// Something that is to go wrong for a keyspace's connections, once it is
/// [injected](crate::Keyspace::inject).
///
/// Left as it is made, a fault hits every command that the real thing would, until it is
/// [removed](crate::testing::InjectedFault::remove). [`command`](Self::command), [`key`](Self::key),
/// [`skip`](Self::skip) and [`times`](Self::times) narrow that. The typed methods meet no faults,
/// so a test can use them to see what has happened.
///
/// ```
/// use larder::testing::Fault;
/// use larder::prelude::*;
///
/// let db = Keyspace::new();
/// let fault = db.inject(Fault::read_only().key("cart:*").times(1))?;
///
/// let mut connection = db.connect();
/// assert!(connection.execute(["SET", "user:1", "Ann"]).is_ok());
/// assert!(connection.execute(["SET", "cart:1", "tea"]).is_error());
/// assert!(connection.execute(["SET", "cart:1", "tea"]).is_ok());
/// assert_eq!(fault.fired(), 1);
/// # Ok::<(), larder::Error>(())
/// ```
///
/// # Transactions and scripts
///
/// A command inside `MULTI` meets a fault as it is queued, so an error makes `EXEC` fail with
/// `EXECABORT`. It meets [`drop_after`](Self::drop_after), and a fault that is injected after
/// `MULTI`, at `EXEC`.
///
/// As in Redis, [`out_of_memory`](Self::out_of_memory) and [`read_only`](Self::read_only) hit
/// the commands that a script calls, or a whole script whose flags let it write. The others hit
/// `EVAL`, `EVALSHA` or `FCALL` itself, by the keys that it declares.
#[derive(Debug, Clone)]
#[must_use = "a fault does nothing until it is passed to `Keyspace::inject`"]
pub struct Fault {
    pub(super) action: Action,
    pub(super) coverage: Coverage,
    pub(super) commands: Vec<String>,
    pub(super) patterns: Vec<Bytes>,
    pub(super) skip: u64,
    pub(super) times: u64,
}

#[derive(Debug, Clone)]
pub(super) enum Action {
    Refuse(String),
    /// Holds the address until [`on`](Self::on) makes it the whole line.
    Redirect(String),
    Delay(Duration),
    DropBefore,
    DropAfter,
}

impl Action {
    pub(super) fn on(&self, call: &Call) -> Self {
        let Self::Redirect(address) = self else {
            return self.clone();
        };
        let slot = call.keys.first().map_or(0, |key| slot::of_key(key));
        Self::Redirect(format!("MOVED {slot} {address}"))
    }
}

/// The commands that a fault hits unless it names some.
#[derive(Debug, Clone, Copy)]
pub(super) enum Coverage {
    All,
    With(flag::Flags),
    Without(flag::Flags),
    WithKeys,
}

/// A command, as far as faults tell one from another.
pub(super) struct Call<'a> {
    pub(super) name: &'static str,
    pub(super) flags: flag::Flags,
    pub(super) keys: Few<&'a [u8]>,
}

impl<'a> Call<'a> {
    pub(super) fn new(row: &Row, argv: &[&'a [u8]]) -> Self {
        let mut keys = Few::new();
        row.for_each_key(argv, |key| keys.push(key));
        Self {
            name: row.name,
            flags: row.flags,
            keys,
        }
    }
}

impl Fault {
    /// `OOM`, for the commands that can add memory, as from a server at its `maxmemory`.
    #[doc(alias = "OOM")]
    pub fn out_of_memory() -> Self {
        let action = Action::Refuse(OUT_OF_MEMORY.into());
        Self::new(action, Coverage::With(flag::DENYOOM))
    }

    /// `READONLY`, for the commands that write, as from a primary that has become a replica.
    #[doc(alias = "READONLY")]
    pub fn read_only() -> Self {
        Self::new(
            Action::Refuse(READ_ONLY.into()),
            Coverage::With(flag::WRITE),
        )
    }

    /// `LOADING`, as from a server that is starting. `SELECT`, `INFO`, pub/sub and the like go on.
    pub fn loading() -> Self {
        let line = "LOADING Redis is loading the dataset in memory";
        Self::new(
            Action::Refuse(line.into()),
            Coverage::Without(flag::LOADING),
        )
    }

    /// `MOVED`, for the commands that have keys, with the first key's slot and `address`.
    ///
    /// ```
    /// # use larder::testing::Fault;
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.inject(Fault::moved("127.0.0.1:7001"))?;
    /// assert_eq!(db.connect().execute(["GET", "a"]), Reply::error("MOVED 15495 127.0.0.1:7001"));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn moved(address: impl Into<String>) -> Self {
        Self::new(Action::Redirect(address.into()), Coverage::WithKeys)
    }

    /// Any other error, for every command. `line` starts with the code, as in
    /// `"CLUSTERDOWN The cluster is down"`.
    pub fn error(line: impl Into<String>) -> Self {
        Self::new(Action::Refuse(line.into()), Coverage::All)
    }

    /// Holds each command back for `delay`: of real time or of a
    /// [`ManualClock`](crate::ManualClock), whichever passes first. Faults that were injected later
    /// may then hit it too.
    ///
    /// The command waits as a blocked one does. Other connections and tasks go on, and it never
    /// runs if its connection is closed or its future is dropped meanwhile.
    ///
    /// ```
    /// # use larder::testing::Fault;
    /// # use larder::prelude::*;
    /// # use std::{thread, time::Duration};
    /// let clock = ManualClock::new();
    /// let db = Keyspace::builder().clock(clock.clone()).build()?;
    /// let fault = db.inject(Fault::delay(Duration::from_secs(3600)))?;
    ///
    /// let mut connection = db.connect();
    /// let slow = thread::spawn(move || connection.execute(["SET", "key", "value"]));
    /// while fault.fired() == 0 {
    ///     thread::yield_now();
    /// }
    /// assert!(!db.exists("key")?);
    /// clock.advance(Duration::from_secs(3600));
    /// assert!(slow.join().unwrap().is_ok());
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn delay(delay: Duration) -> Self {
        Self::new(Action::Delay(delay), Coverage::All)
    }

    /// Closes the connection instead of running the command.
    ///
    /// A stream ends without a reply. [`execute`](crate::Connection::execute) gives an error, and
    /// [`is_closed`](crate::Connection::is_closed) is true.
    pub fn drop_before() -> Self {
        Self::new(Action::DropBefore, Coverage::All)
    }

    /// Runs the command, and closes the connection instead of replying. The client cannot tell
    /// this from [`drop_before`](Self::drop_before), which is what makes a retry dangerous.
    ///
    /// ```
    /// # use larder::testing::Fault;
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.inject(Fault::drop_after().command("INCR").times(1))?;
    /// let mut connection = db.connect();
    /// assert!(connection.execute(["INCR", "orders"]).is_error() && connection.is_closed());
    /// assert_eq!(db.connect().execute(["INCR", "orders"]).as_integer(), Some(2));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn drop_after() -> Self {
        Self::new(Action::DropAfter, Coverage::All)
    }

    /// Hits this command and no other, whether or not the real thing would. Call it again to add
    /// more. A name is like `"SET"`, `"CONFIG"` or `"CONFIG SET"`, in any letter case.
    pub fn command(mut self, name: impl Into<String>) -> Self {
        self.commands.push(name.into());
        self
    }

    /// Hits only commands with a key that matches this glob pattern. Call it again to add more.
    pub fn key(mut self, pattern: impl ToBytes) -> Self {
        self.patterns.push(pattern.to_bytes().as_ref().into());
        self
    }

    /// Skips the first `commands` that it would hit, over all connections.
    pub fn skip(self, commands: u64) -> Self {
        Self {
            skip: commands,
            ..self
        }
    }

    /// Ends after it has hit this many times, over all connections.
    pub fn times(self, times: u64) -> Self {
        Self { times, ..self }
    }

    fn new(action: Action, coverage: Coverage) -> Self {
        Self {
            action,
            coverage,
            commands: Vec::new(),
            patterns: Vec::new(),
            skip: 0,
            times: u64::MAX,
        }
    }
}
