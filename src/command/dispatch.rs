//! From words to a reply: find the command, check it, lock what it needs, and run it.
//!
//! The parameter `OBSERVED` is true for a request that has been intercepted. Where it is false, the
//! code for tracking, monitors and exact timing is compiled out.

use std::slice;

use super::args::Args;
use super::handler::{Handler, Handlers};
use super::observe;
use super::refusal::{Outcome, Refusal};
use super::reply::Reply;
use super::session::Session;
use super::state::Hook;
use super::table::{Row, flag};
use crate::Error;
use crate::engine::{Engine, Key, Scope, Txn};
use crate::keyspace::Few;

#[derive(Clone, Copy)]
pub(super) struct Dispatcher<'e> {
    pub(super) engine: &'e Engine,
    pub(super) handlers: &'static Handlers,
}

impl<'e> Dispatcher<'e> {
    /// The command that `argv` names, unless it is refused before it runs.
    #[inline(always)]
    pub(super) fn admit(self, session: &Session, argv: &[&[u8]]) -> Result<&'static Row, Reply> {
        let row = self.handlers.table.resolve(argv)?;
        session.client.begin_command(row);
        let refusal = if !row.accepts(argv.len()) {
            Refusal::Arity
        } else if session.multi.is_open && row.has(flag::NO_MULTI) {
            Refusal::Err("Command not allowed inside a transaction")
        } else if self.engine.is_over_limit() && needs_memory(session, row) {
            Error::OutOfMemory.into()
        } else if let Err(barred) = self.engine.check_writable()
            && (row.has(flag::WRITE) || (row.name == "exec" && session.multi.queue.writes))
        {
            barred.into()
        } else if session.is_in_subscriber_mode() && !is_allowed_in_subscriber_mode(row) {
            Refusal::err(format!(
                "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
                 are allowed in this context",
                row.name
            ))
        } else {
            return Ok(row);
        };
        session.server.counters.count_rejection(row);
        Err(refusal.into_reply(row.name))
    }

    /// Runs, queues or rejects a command, as [`admit`](Self::admit) has decided.
    #[inline(always)]
    pub(super) fn perform<const OBSERVED: bool>(
        self,
        session: &mut Session,
        admitted: Result<&'static Row, Reply>,
        argv: &[&[u8]],
    ) -> Reply {
        let mut reply = match admitted {
            Ok(row) if session.defers(row) => session.enqueue(row, argv),
            Ok(row) => self.call::<OBSERVED>(
                session,
                row,
                argv,
                #[inline(always)]
                |session| {
                    // The busy script may be further up this thread's stack, and hold locks.
                    if !(OBSERVED && session.server.hooks.has(Hook::BusyScript)) {
                        self.engine.note_time()?;
                    }
                    self.lock_and_run(session, row, argv)
                },
            ),
            Err(refusal) => session.reject(argv, refusal),
        };
        if session.blocked.is_none() {
            session.after_command(&mut reply);
        }
        reply
    }

    /// Runs an admitted command for `EXEC` or a script, whose transaction has locked what it needs.
    pub(super) fn call_within(
        self,
        session: &mut Session,
        txn: &mut Txn,
        row: &Row,
        argv: &[&[u8]],
    ) -> Reply {
        let run = |session: &mut Session| self.run(session, txn, row, argv);
        match session.intercepted.is_active {
            true => self.call::<true>(session, row, argv, run),
            false => self.call::<false>(session, row, argv, run),
        }
    }

    /// Runs an admitted command, and counts it.
    #[inline(always)]
    fn call<const OBSERVED: bool>(
        self,
        session: &mut Session,
        row: &Row,
        argv: &[&[u8]],
        run: impl FnOnce(&mut Session) -> Outcome,
    ) -> Reply {
        // Commands that run others leave it to those.
        let may_touch = || row.name == "touch" || matches!(row.group, "transactions" | "scripting");
        let _untouched =
            (session.no_touch() && !may_touch()).then(|| self.engine.suspend_touching());
        if OBSERVED {
            observe::before(self.engine, session, row, argv);
        }
        let must_time = OBSERVED && session.server.hooks.has(Hook::SlowLog);
        let stopwatch = session.server.counters.begin_call(row, must_time);
        let outcome = run(session);
        if let Some(elapsed) = session.server.counters.end_call(row, stopwatch) {
            observe::log_if_slow(self.engine, session, row, argv, elapsed);
        }
        if OBSERVED {
            observe::after(self.engine, session, row, argv);
        }
        session.client.end_command();
        outcome.unwrap_or_else(|refusal| {
            session.server.counters.count_failure(row);
            refusal.into_reply(row.name)
        })
    }

    /// Runs a command. One that reads or writes a single key has a fast path here.
    #[inline(always)]
    pub(super) fn lock_and_run(self, session: &mut Session, row: &Row, argv: &[&[u8]]) -> Outcome {
        let (engine, db) = (self.engine, session.db());
        // These are made where they are passed, since a copy stalls on the stores that made them.
        let after_key = || Args {
            rest: &argv[row.name_words + 1..],
            ..self.arguments(session, row, argv)
        };
        // Handed back through the engine, a reply would be copied at every level.
        let mut outcome = None;
        match self.handlers.of(row) {
            Handler::Read(read) => engine.read(
                &engine.key(db, argv[row.name_words]),
                #[inline(always)]
                |key| {
                    outcome = Some(read(key, after_key()));
                    Ok(())
                },
            )?,
            Handler::LockFree(read) => engine.read_lock_free(
                &engine.key(db, argv[row.name_words]),
                #[inline(always)]
                |key| {
                    outcome = Some(read(key, after_key()));
                    Ok(())
                },
            )?,
            Handler::CountKeys(passes) if argv.len() == 2 => {
                let key = engine.key(db, argv[1]);
                return Ok(engine.read_lock_free(&key, |key| Ok(passes(key)))?.into());
            }
            Handler::Data(run)
                if row.only_key(argv.len()) == Some(1) && !(row.reaches_any_key)(argv) =>
            {
                let key = engine.key(db, argv[1]);
                engine.write(
                    &key,
                    #[inline(always)]
                    |txn| {
                        let args = Args {
                            hashed: slice::from_ref(&key),
                            ..self.arguments(session, row, argv)
                        };
                        outcome = Some(run(txn, args));
                        Ok(())
                    },
                )?;
            }
            _ => return self.lock_any_and_run(session, row, argv),
        }
        outcome.expect("the engine has run the command")
    }

    #[inline(never)]
    fn lock_any_and_run(self, session: &mut Session, row: &Row, argv: &[&[u8]]) -> Outcome {
        let (engine, args) = (self.engine, self.arguments(session, row, argv));
        let keys = || -> Few<Key> {
            let mut keys = Few::new();
            row.for_each_key(argv, |name| keys.push(engine.key(args.db, name)));
            keys
        };
        match self.handlers.of(row) {
            Handler::Session(run) => run(session, args),
            Handler::Exec(run) => run(self.handlers, session, args),
            Handler::ReadEach(read) => Ok(Reply::Array(engine.read_each(&keys(), read)?)),
            Handler::CountKeys(passes) => Ok(count(engine.read_each(&keys(), passes)?)),
            Handler::Publish(message) => Ok(engine.publish(&message(args)?)?.into()),
            Handler::Blocking(parse) => {
                let hashed = &keys();
                let mut body = |txn: &mut Txn| {
                    let answer = parse(txn, Args { hashed, ..args })?.answer_or_wait(txn)?;
                    Ok(answer.right_or_else(|blocked| session.block(blocked)))
                };
                let outcome = engine.transact(Scope::Keys(hashed), |txn| Ok(body(txn)));
                outcome.inspect_err(|_| session.blocked = None)?
            }
            Handler::Script(run) => {
                engine.transact_dynamic(&keys(), |txn| run(self.handlers, session, txn, args))?
            }
            Handler::Data(run) if !(row.reaches_any_key)(argv) => {
                let hashed = &keys();
                let body = |txn: &mut Txn| Ok(run(txn, Args { hashed, ..args }));
                engine.transact(Scope::Keys(hashed), body)?
            }
            _ => {
                let body = |txn: &mut Txn| Ok(self.run(session, txn, row, argv));
                match (row.reaches_any_key)(argv) {
                    true => engine.transact(Scope::Everything, body)?,
                    false => engine.transact(Scope::Keys(&keys()), body)?,
                }
            }
        }
    }

    /// Runs a command in a transaction that has locked what it needs.
    pub(super) fn run(
        self,
        session: &mut Session,
        txn: &mut Txn,
        row: &Row,
        argv: &[&[u8]],
    ) -> Outcome {
        let mut args = self.arguments(session, row, argv);
        match self.handlers.of(row) {
            Handler::Read(read) | Handler::LockFree(read) => read(txn.view(&args.key()?)?, args),
            Handler::ReadEach(read) => {
                Ok(Reply::Array(txn.view_each(&args.remaining_keys()?, read)?))
            }
            Handler::CountKeys(passes) => {
                Ok(count(txn.view_each(&args.remaining_keys()?, passes)?))
            }
            Handler::Publish(message) => Ok(txn.publish(message(args)?).into()),
            Handler::Data(run) => run(txn, args),
            Handler::Blocking(parse) => parse(txn, args)?.answer_now(txn),
            Handler::Session(run) => run(session, args),
            Handler::Server(run) => run(session, txn, args),
            Handler::Exec(run) => run(self.handlers, session, args),
            Handler::Script(run) => run(self.handlers, session, &mut txn.as_dynamic(), args),
            Handler::Subcommands(_) => Err(Refusal::Arity),
        }
    }

    #[inline(always)]
    fn arguments<'a>(self, session: &Session, row: &Row, argv: &'a [&'a [u8]]) -> Args<'a>
    where
        'e: 'a,
    {
        Args {
            name: argv[row.name_words - 1],
            rest: &argv[row.name_words..],
            hashed: &[],
            engine: self.engine,
            db: session.db(),
            in_script: session.in_script,
            has_cluster_rules: session.instance.has_cluster_rules,
        }
    }
}

fn count(passed: Vec<bool>) -> Reply {
    passed.into_iter().filter(|&it| it).count().into()
}

/// Whether a command is refused while the keyspace is over its limit.
#[cold]
fn needs_memory(session: &Session, row: &Row) -> bool {
    row.has(flag::DENYOOM) || (row.name == "exec" && session.multi.queue.needs_memory)
}

fn is_allowed_in_subscriber_mode(row: &Row) -> bool {
    row.name.ends_with("subscribe") || matches!(row.name, "ping" | "quit" | "reset")
}
