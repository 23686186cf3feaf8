//! What stands behind `redis.call`: the commands of the table, under Redis's rules for scripts.

use crate::command::dispatch;
use crate::command::groups::vocabulary::*;
use crate::command::harness::ScriptRules;
use crate::command::script::{self, Host};
use crate::command::table::Row;
use crate::engine::{DynamicTxn, Engine, Scope};
use crate::keyspace::Few;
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

/// Runs a script, and undoes its writes if a limit stops it.
pub(super) fn run(
    engine: &Engine,
    session: &mut Session,
    txn: &mut DynamicTxn,
    permissions: Permissions,
    script: impl FnOnce(&mut dyn Host) -> script::Outcome,
) -> Outcome {
    let (db, growth_before) = (session.db(), txn.growth());
    txn.step(Scope::NOTHING, |txn| txn.admit_the_rest());
    session.in_script = true;
    let ended = session.with_time_frozen(|session| {
        txn.all_or_nothing(|txn| {
            let mut host = Commands {
                engine,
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
    match ended? {
        Reply::Error(line) => Err(Refusal::Line(line)),
        reply => Ok(reply),
    }
}

struct Commands<'a, 'r, 'e> {
    engine: &'a Engine,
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
        let row = dispatch::resolve(argv).map_err(unknown)?;
        // Redis sends these three to replicas, although they are not flagged as writes.
        let writes = || row.has(WRITE) || matches!(row.name, "pfcount" | "publish" | "spublish");
        let refusal = if !row.accepts(argv.len()) {
            Refusal::Err("Wrong number of args calling Redis command from script")
        } else if row.has(NOSCRIPT) {
            Refusal::Err("This Redis command is not allowed from script")
        } else if !self.permissions.may_write && writes() {
            Refusal::Err("Write commands are not allowed from read-only scripts.")
        } else if row.has(WRITE) && self.engine.is_replica() {
            Error::ReadOnly.into()
        } else if !self.permissions.may_grow && row.has(DENYOOM) {
            Error::OutOfMemory.into()
        } else if let Some(rules) = &mut self.permissions.rules
            && let Err(refusal) = rules.admit(self.session, row, argv)
        {
            refusal
        } else {
            self.permissions.may_grow |= row.has(WRITE);
            return Ok(row);
        };
        self.session.server.counters.count_rejection(row);
        Err(refusal.into_reply(row.name))
    }

    fn run(&mut self, row: &'static Row, argv: &[&[u8]]) -> Reply {
        let (engine, db, mut keys) = (self.engine, self.session.db(), Few::new());
        row.for_each_key(argv, |name| keys.push(engine.key(db, name)));
        let scope = if row.needs_every_shard(argv) {
            Scope::Everything
        } else {
            Scope::Keys(&keys)
        };
        self.txn.step(scope, |txn| {
            dispatch::call_within(engine, self.session, txn, row, argv)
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
            ScriptRules::record(self.session, argv, &admitted);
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
        match dispatch::resolve(argv) {
            Ok(row) if row.accepts(argv.len()) => Reply::Boolean(true),
            Ok(_) => Reply::error("ERR Wrong number of args for redis.acl_check_cmd()"),
            Err(_) => Reply::error("ERR Invalid command passed to redis.acl_check_cmd()"),
        }
    }

    fn stored(&self) -> usize {
        size((self.txn.growth() - self.growth_before).max(0))
    }
}
