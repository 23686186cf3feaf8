//! What `redis.call` runs: the commands of the table, under Redis's rules for scripts.

use std::cell::Cell;
use std::time::Duration;

use crate::command::dispatch::Dispatcher;
use crate::command::groups::prelude::*;
use crate::command::intercept::{self, ScriptRules};
use crate::command::script::{self, Host, Stopped, Watchdog};
use crate::command::state::{RunningFunction, ServerState, Tunable};
use crate::command::table::Row;
use crate::engine::{DynamicTxn, Engine, Scope};
use crate::keyspace::Few;
use crate::sync::OnDrop;
use crate::{Bytes, Error};

/// What a script may do.
pub(super) struct Permissions {
    may_write: bool,
    /// Whether commands that add memory run. Once a script has written, they always do.
    may_grow: bool,
    rules: Option<ScriptRules>,
}

impl Permissions {
    /// A script that declares `flags` is admitted here or not at all. One without is refused only
    /// when it first tries to write.
    pub(super) fn new(
        engine: &Engine,
        session: &Session,
        flags: Option<script::Flags>,
        keys: &[&[u8]],
        may_write: bool,
    ) -> Outcome<Self> {
        let rules = ScriptRules::new(session, flags, keys)?;
        let may_grow = !engine.is_over_limit();
        let Some(flags) = flags else {
            return Ok(Self {
                may_write,
                may_grow,
                rules,
            });
        };
        let writes = !flags.contains(script::Flags::NO_WRITES);
        if writes && engine.is_replica() {
            Err(Error::ReadOnly.into())
        } else if writes && !may_grow && !flags.contains(script::Flags::ALLOW_OOM) {
            Err(Error::OutOfMemory.into())
        } else if writes && !may_write {
            Err(Refusal::Err(
                "Can not execute a script with write flag using *_ro command.",
            ))
        } else {
            Ok(Self {
                may_write: writes,
                may_grow: true,
                rules,
            })
        }
    }
}

/// One run of a script or a function.
pub(super) struct Run<'a> {
    pub(super) dispatcher: Dispatcher<'a>,
    pub(super) server: &'a ServerState,
    /// The script's SHA-1, or the function's name.
    pub(super) name: &'a [u8],
    /// Describes a function, for `FUNCTION STATS` while it is busy.
    pub(super) function: &'a dyn Fn() -> Option<RunningFunction>,
}

/// Runs a script. Once it has taken `busy-reply-threshold`, other clients are told that it is busy,
/// and may kill it.
pub(super) fn run(
    run: Run,
    session: &mut Session,
    txn: &mut DynamicTxn,
    permissions: Permissions,
    script: impl FnOnce(&mut dyn Host) -> script::Outcome,
) -> Outcome {
    let (server, while_busy) = (run.server, session.while_busy.clone());
    let (has_written, was_busy) = (Cell::new(false), Cell::new(false));
    let _no_longer_busy = OnDrop(|| {
        if was_busy.get() {
            server.busy.clear(&server.hooks);
        }
    });
    let must_stop = |elapsed| {
        was_busy.set(true);
        let is_killed =
            (server.busy).report(&server.hooks, run.function, elapsed, has_written.get());
        is_killed || while_busy.as_ref().is_some_and(|serve| serve())
    };
    let threshold = server.parameters.number(Tunable::BusyMillis).unsigned_abs();
    let watchdog = Watchdog {
        after: (threshold > 0).then(|| Duration::from_millis(threshold)),
        must_stop: &must_stop,
        position: Cell::new(None),
    };
    let script = |host: &mut dyn Host| watchdog.watch(|| script(host));
    match run_or_undo(
        run.dispatcher,
        session,
        txn,
        permissions,
        &has_written,
        script,
    ) {
        Ok(Reply::Error(line)) => Err(Refusal::Line(line)),
        Ok(reply) => Ok(reply),
        Err(Stopped::Killed) => {
            let position = watchdog.position.take().unwrap_or("?".into());
            let (start, end) = (Stopped::KILLED.as_bytes(), format!(", on {position}."));
            Err(Refusal::err(
                [start, b" script: ", run.name, end.as_bytes()].concat(),
            ))
        }
        Err(stopped) => Err(stopped.into()),
    }
}

/// Undoes the script's writes if it is stopped.
fn run_or_undo(
    dispatcher: Dispatcher,
    session: &mut Session,
    txn: &mut DynamicTxn,
    permissions: Permissions,
    has_written: &Cell<bool>,
    script: impl FnOnce(&mut dyn Host) -> script::Outcome,
) -> script::Outcome {
    let (db, growth_before) = (session.db(), txn.growth());
    txn.step(Scope::NOTHING, |txn| txn.admit_the_rest());
    session.in_script = true;
    let ended = session.with_time_frozen(|session| {
        txn.all_or_nothing(|txn| {
            txn.step(Scope::NOTHING, |txn| txn.undo_all_if_not_durable());
            let mut host = Commands {
                dispatcher,
                has_written,
                session,
                txn,
                permissions,
                growth_before,
                last_error: None,
            };
            let ended = script(&mut host);
            // An error that the script passes on is counted as its reply.
            let passed_on = ended
                .as_ref()
                .ok()
                .and_then(Reply::as_error)
                .unwrap_or_default();
            host.last_error.take_if(|line| passed_on.starts_with(line));
            host.note_error(None);
            ended
        })
    });
    session.in_script = false;
    if session.db() != db {
        session.select(db);
    }
    ended
}

struct Commands<'a, 'r, 'e> {
    dispatcher: Dispatcher<'a>,
    has_written: &'a Cell<bool>,
    session: &'a mut Session,
    txn: &'a mut DynamicTxn<'r, 'e>,
    permissions: Permissions,
    growth_before: i64,
    /// Not counted yet.
    last_error: Option<Bytes>,
}

impl Commands<'_, '_, '_> {
    fn admit(&mut self, argv: &[&[u8]]) -> Result<&'static Row, Reply> {
        let unknown = |_| Reply::error("ERR Unknown Redis command called from script");
        let row = self
            .dispatcher
            .handlers
            .table
            .resolve(argv)
            .map_err(unknown)?;
        let refusal = if !row.accepts(argv.len()) {
            Refusal::Err("Wrong number of args calling Redis command from script")
        } else if row.has(NOSCRIPT) {
            Refusal::Err("This Redis command is not allowed from script")
        } else if !self.permissions.may_write && row.may_replicate() {
            Refusal::Err("Write commands are not allowed from read-only scripts.")
        } else if row.has(WRITE) && self.dispatcher.engine.is_replica() {
            Error::ReadOnly.into()
        } else if !self.permissions.may_grow && row.has(DENYOOM) {
            Error::OutOfMemory.into()
        } else if let Some(rules) = &mut self.permissions.rules
            && let Err(refusal) = rules.admit(self.session, row, argv)
        {
            refusal
        } else {
            self.permissions.may_grow |= row.has(WRITE);
            self.has_written.update(|it| it || row.has(WRITE));
            return Ok(row);
        };
        self.session.server.counters.count_rejection(row);
        Err(refusal.into_reply(row.name))
    }

    fn run(&mut self, row: &'static Row, argv: &[&[u8]]) -> Reply {
        let (engine, db, mut keys) = (self.dispatcher.engine, self.session.db(), Few::new());
        row.for_each_key(argv, |name| keys.push(engine.key(db, name)));
        let scope = if (row.reaches_any_key)(argv) {
            Scope::Everything
        } else {
            Scope::Keys(&keys)
        };
        self.txn.step(scope, |txn| {
            self.dispatcher.call_within(self.session, txn, row, argv)
        })
    }

    fn note_error(&mut self, line: Option<Bytes>) {
        if let Some(earlier) = std::mem::replace(&mut self.last_error, line) {
            self.session.server.counters.count_error(&earlier);
        }
    }
}

impl Host for Commands<'_, '_, '_> {
    fn call(&mut self, argv: &[&[u8]]) -> Reply {
        let admitted = self.admit(argv);
        if self.permissions.rules.is_some() {
            intercept::record(self.session, argv, admitted.is_err());
        }
        let reply = match admitted {
            Ok(row) => self.run(row, argv),
            Err(refusal) => refusal,
        };
        if let Reply::Error(line) = &reply {
            self.note_error(Some(line.clone()));
        }
        reply
    }

    fn permits(&mut self, argv: &[&[u8]]) -> Reply {
        match self.dispatcher.handlers.table.resolve(argv) {
            Ok(row) if row.accepts(argv.len()) => {
                Reply::Boolean(intercept::check_rights(&self.session.client, row, argv).is_ok())
            }
            Ok(_) => Reply::error("ERR Wrong number of args for redis.acl_check_cmd()"),
            Err(_) => Reply::error("ERR Invalid command passed to redis.acl_check_cmd()"),
        }
    }

    fn stored(&self) -> usize {
        size((self.txn.growth() - self.growth_before).max(0))
    }
}
