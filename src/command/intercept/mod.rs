//! The slow path of a request: everything that may refuse, delay or observe it.
//!
//! A request comes here only while its client has a [`Status`] or the keyspace has a [`Hook`]. In
//! order, it meets the client's rights, a busy script, a pause, cluster rules and injected faults.
//! Then it is dispatched like any other, and recorded and observed.

mod cluster;
mod rights;
#[cfg(feature = "lua")]
mod script;

use std::time::Duration;

#[cfg(feature = "lua")]
pub(super) use {rights::check as check_rights, script::ScriptRules};

use super::dispatch::Dispatcher;
use super::fault::{Action, Call};
use super::refusal::{Outcome, Refusal};
use super::reply::Reply;
use super::session::{AfterWait, BlockedCommand, Session};
use super::state::{ActiveFault, Hook, PauseMode, Sender, Status};
use super::table::{Row, flag};
use crate::keyspace::Few;
use crate::sync::Arc;
use cluster::CrossSlot;

const UNBLOCKED: &str = "UNBLOCKED client unblocked via CLIENT UNBLOCK";

pub(crate) fn closed() -> Reply {
    Reply::error("ERR the connection is closed")
}

#[cold]
pub(super) fn execute(dispatcher: Dispatcher, session: &mut Session, argv: &[&[u8]]) -> Reply {
    if session.client.is_closed() {
        return closed();
    } else if let Err(forked) = dispatcher.engine.check_process() {
        return Refusal::from(forked).into_reply("");
    }
    Interception::new(dispatcher, session, argv).proceed(0)
}

/// The reply of a command whose wait has ended, unless the connection has been closed. One that was
/// held back runs only now, and may block again.
pub(super) fn resume(
    dispatcher: Dispatcher,
    session: &mut Session,
    command: &BlockedCommand,
) -> Option<Reply> {
    let is_refused = session.client.resume();
    if session.client.is_closed() {
        return None;
    }
    let default = match &command.then {
        AfterWait::Reply(default) => default,
        AfterWait::Run { words, first_fault } => {
            let argv: Few<_> = words.iter().map(Vec::as_slice).collect();
            return Some(Interception::new(dispatcher, session, &argv).proceed(*first_fault));
        }
        AfterWait::Disconnect(fault) => {
            // Taking the outcome is what keeps it from going back to its key.
            let _never_sent = command.wait.outcome();
            command.wait.keep();
            disconnect(session, fault);
            return None;
        }
    };
    let outcome = match command.wait.outcome() {
        Ok(None) if is_refused => Err(Refusal::Line(UNBLOCKED.into())),
        Ok(None) => default(dispatcher.engine),
        Ok(Some(reply)) => Ok(reply),
        Err(error) => Err(error.into()),
    };
    let row = session.client.last_command(session.server.table)?;
    let mut reply = outcome.unwrap_or_else(|refusal| refusal.into_reply(row.name));
    if reply.is_error() {
        session.server.counters.count_failure(row);
    }
    session.after_command(&mut reply);
    Some(reply)
}

/// One request on the slow path.
struct Interception<'a> {
    dispatcher: Dispatcher<'a>,
    session: &'a mut Session,
    argv: &'a [&'a [u8]],
}

impl<'a> Interception<'a> {
    fn new(dispatcher: Dispatcher<'a>, session: &'a mut Session, argv: &'a [&'a [u8]]) -> Self {
        Self {
            dispatcher,
            session,
            argv,
        }
    }

    /// Makes every check, then dispatches. Only the faults from number `first_fault` on apply.
    fn proceed(&mut self, first_fault: u64) -> Reply {
        let row = self.session.server.table.resolve(self.argv).ok();
        let Some(row) = row.filter(|row| row.accepts(self.argv.len())) else {
            return self.dispatch();
        };
        self.session.client.begin_command(row);
        if row.name == "multi" && !self.session.multi.is_open {
            self.session.intercepted.faults_at_multi = self.session.server.faults.next_number();
        }
        if let Err(refusal) = self.check_client(row) {
            return self.refuse(row, refusal.into_reply(row.name));
        }
        #[cfg(feature = "lua")]
        if self.session.server.hooks.has(Hook::BusyScript)
            && let Some(script) = self.session.server.busy.get()
        {
            // `WATCH` would need a shard that the script may have.
            return match row.has(flag::ALLOW_BUSY) && row.name != "watch" {
                true => self.dispatch(),
                false => self.refuse(row, script.refusal().into_reply(row.name)),
            };
        }
        if self.is_paused(row) {
            return self.wait_out_pause(row, first_fault);
        }
        match self.check_slots_and_faults(row, first_fault) {
            Ok(None) => self.dispatch(),
            Ok(Some((fault, action))) => self.apply(row, fault, action),
            Err(CrossSlot) => self.redirect(row, Reply::error(cluster::CROSS_SLOT)),
        }
    }

    fn check_client(&self, row: &Row) -> Outcome<()> {
        let Session { client, server, .. } = &*self.session;
        if row.has(flag::NO_AUTH) {
            Ok(())
        } else if server.users.must_log_in(client) {
            Err(Refusal::Line("NOAUTH Authentication required.".into()))
        } else if let Err(reason) = rights::check(client, row, self.argv) {
            Err(Refusal::Line(format!("NOPERM {reason}").into()))
        } else if client.is(Status::Monitor)
            && (row.has(flag::READONLY) || row.may_replicate() || runs_script(row))
        {
            // Redis keeps its monitors among its replicas.
            Err(Refusal::Err("Replica can't interact with the keyspace"))
        } else {
            Ok(())
        }
    }

    fn is_paused(&self, row: &Row) -> bool {
        let Session { server, multi, .. } = &*self.session;
        let paused = server.hooks.has(Hook::Pause).then(|| server.pause.paused());
        match paused.flatten() {
            None => false,
            Some(PauseMode::Everything) => true,
            Some(PauseMode::Writes) if row.name == "exec" => {
                let words = Vec::from_iter(multi.queue.words());
                let queued = Vec::from_iter(multi.queue.commands(&words));
                queued.iter().any(|(row, argv)| self.may_write(row, argv))
            }
            Some(PauseMode::Writes) => self.may_write(row, self.argv),
        }
    }

    #[cfg_attr(not(feature = "lua"), expect(unused_variables))]
    fn may_write(&self, row: &Row, argv: &[&[u8]]) -> bool {
        #[cfg(feature = "lua")]
        if runs_script(row) && !row.has(flag::READONLY) {
            let mut runtime = self.session.server.lua.lock();
            return runtime.may_write(self.dispatcher.engine, row.name, argv[1]);
        }
        row.may_replicate()
    }

    fn wait_out_pause(&mut self, row: &Row, first_fault: u64) -> Reply {
        let reply = self.postpone(row, Duration::MAX, first_fault);
        if let Some(blocked) = &self.session.blocked {
            let Session { client, server, .. } = &*self.session;
            client.note_paused();
            server.pause.hold(client, blocked.wait.waiter());
        }
        reply
    }

    /// Looks at the request, and for `EXEC` at its queue too. Returns the fault that hits it.
    fn check_slots_and_faults(
        &mut self,
        row: &Row,
        first_fault: u64,
    ) -> Result<Option<(Arc<ActiveFault>, Action)>, CrossSlot> {
        let session = &mut *self.session;
        let (mut words, mut queued) = (Vec::new(), Vec::new());
        let (server, call) = (&session.server, Call::new(row, self.argv));
        if row.name == "exec" {
            words.extend(session.multi.queue.words());
            let commands = session.multi.queue.commands(&words);
            queued.extend(commands.map(|(row, argv)| Call::new(row, argv)));
        }
        // Redis lets a client leave the channels of several slots at once.
        if server.hooks.has(Hook::ClusterRules) && row.name != "sunsubscribe" {
            let keys = queued.iter().chain([&call]).flat_map(|call| &call.keys);
            session.intercepted.slot = cluster::common_slot(keys.copied())?;
        }
        Ok(server.faults.trigger(&server.hooks, |active| {
            // A queued command meets each fault once: on arrival if it can, or else at `EXEC`.
            let (on_arrival, at_exec) = match active.fault.action {
                _ if active.number < first_fault => return None,
                Action::DropAfter => (!session.defers(row), true),
                _ => (true, active.number >= session.intercepted.faults_at_multi),
            };
            let own = [&call].into_iter().filter(|_| on_arrival);
            let mut calls = own.chain(queued.iter().filter(|_| at_exec));
            Some(active.fault.action.on(calls.find(|it| active.covers(it))?))
        }))
    }

    fn apply(&mut self, row: &Row, fault: Arc<ActiveFault>, action: Action) -> Reply {
        match action {
            Action::Refuse(line) => {
                fault.count_firing();
                self.refuse(row, Reply::error(line))
            }
            Action::Redirect(line) => {
                fault.count_firing();
                self.redirect(row, Reply::error(line))
            }
            Action::Delay(delay) => {
                let reply = self.postpone(row, delay, fault.number + 1);
                // Whoever sees the count may move the clock, so the deadline had to be set first.
                fault.count_firing();
                reply
            }
            Action::DropBefore => {
                record(self.session, self.argv, true);
                self.disconnect(row, &fault)
            }
            Action::DropAfter => {
                self.dispatch();
                let Some(blocked) = &mut self.session.blocked else {
                    return self.disconnect(row, &fault);
                };
                blocked.then = AfterWait::Disconnect(fault);
                Reply::SILENCE
            }
        }
    }

    fn dispatch(&mut self) -> Reply {
        let (dispatcher, session) = (self.dispatcher, &mut *self.session);
        let admitted = dispatcher.admit(session, self.argv);
        record(session, self.argv, admitted.is_err());
        let is_client = (admitted.as_ref()).is_ok_and(|row| row.name.starts_with("client|"));
        if session.client.is(Status::Tracking) {
            session.server.tracking.begin_request(&session.client);
        }
        session.intercepted.is_active = true;
        let reply = dispatcher.perform::<true>(session, admitted, self.argv);
        session.intercepted.is_active = false;
        if session.client.is(Status::Tracking) {
            let keeps_caching = is_client || session.multi.is_open;
            (session.server.tracking).end_request(&session.client, keeps_caching);
        }
        // Monitors do not wait for a command that is blocked.
        session.wake_others();
        if session.server.hooks.has(Hook::ManualClock) {
            session.client.last_active(dispatcher.engine.time());
        }
        reply
    }

    fn refuse(&mut self, row: &Row, refusal: Reply) -> Reply {
        let mut reply = self.reject(row, refusal);
        self.session.after_command(&mut reply);
        reply
    }

    /// Refuses as a cluster does, where `EXEC` gives the reason itself instead of `EXECABORT`.
    fn redirect(&mut self, row: &Row, mut refusal: Reply) -> Reply {
        self.reject(row, refusal.clone());
        self.session.after_command(&mut refusal);
        refusal
    }

    fn reject(&mut self, row: &Row, refusal: Reply) -> Reply {
        self.session.server.counters.count_rejection(row);
        record(self.session, self.argv, true);
        self.session.reject(self.argv, refusal)
    }

    /// Leaves the command as if it had been killed while it was blocked, which every driver of a
    /// connection knows how to report.
    fn disconnect(&mut self, row: &Row, fault: &ActiveFault) -> Reply {
        disconnect(self.session, fault);
        self.postpone(row, Duration::ZERO, 0)
    }

    fn postpone(&mut self, row: &Row, delay: Duration, first_fault: u64) -> Reply {
        match self.dispatcher.engine.sleep(delay) {
            Ok(wait) => {
                (self.session).block(BlockedCommand::postponed(wait, self.argv, first_fault))
            }
            Err(error) => Refusal::from(error).into_reply(row.name),
        }
    }
}

fn runs_script(row: &Row) -> bool {
    row.group == "scripting" && row.name_words == 1
}

fn disconnect(session: &mut Session, fault: &ActiveFault) {
    fault.count_firing();
    session.end_multi();
    session.close();
}

/// Adds a command to the records that tests are making.
pub(super) fn record(session: &Session, argv: &[&[u8]], is_refused: bool) {
    if session.server.hooks.has(Hook::Recordings) {
        let sender = Sender {
            connection: session.client.id,
            db: session.db(),
            is_script: session.in_script,
        };
        session.server.recordings.add(sender, argv, is_refused);
    }
}
