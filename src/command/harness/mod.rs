//! What tests put between a connection and its commands: faults, records and cluster rules.
//!
//! Dispatch looks at one flag. While that is set, every request takes the longer way through
//! [`execute`]. A manual clock sets it too, so that a connection's idle time is exact.

mod cluster;
mod fault;
mod injection;
mod record;
#[cfg(feature = "lua")]
mod script;

use std::time::Duration;

pub use fault::Fault;
pub use injection::InjectedFault;
pub use record::{CommandRecord, RecordedCommand};
#[cfg(feature = "lua")]
pub(super) use script::ScriptRules;

use super::blocking::Parked;
use super::dispatch;
use super::refusal::Refusal;
use super::reply::Reply;
use super::session::Session;
use super::table::Row;
use crate::engine::Engine;
use crate::keyspace::{Few, Instance};
use crate::sync::{Arc, AtomicBool, Mutex, Ordering::Relaxed};
use cluster::CrossSlot;
use fault::{Action, Call};
use injection::Armed;
use record::{Fate, Tape};

pub(super) struct Harness {
    is_on: AtomicBool,
    is_always_on: bool,
    has_cluster_rules: bool,
    fittings: Mutex<Fittings>,
}

#[derive(Default)]
struct Fittings {
    /// Oldest first.
    faults: Vec<Arc<Armed>>,
    /// How many faults there have been, which is the number of the next.
    injected: u64,
    tapes: Vec<Arc<Tape>>,
}

impl Harness {
    pub(super) fn new(instance: &Instance) -> Self {
        let is_always_on = instance.has_cluster_rules || !instance.engine.polls_clock();
        Self {
            is_on: is_always_on.into(),
            is_always_on,
            has_cluster_rules: instance.has_cluster_rules,
            fittings: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    fn refit<R>(&self, change: impl FnOnce(&mut Fittings) -> R) -> R {
        let mut fittings = self.fittings.lock();
        let result = change(&mut fittings);
        let is_bare = fittings.faults.is_empty() && fittings.tapes.is_empty();
        self.is_on.store(self.is_always_on || !is_bare, Relaxed);
        result
    }
}

/// What the harness remembers of one connection.
#[derive(Default)]
pub(super) struct Notes {
    /// Whether the running command came this way, which a typed method's script does not.
    is_inside: bool,
    /// Under cluster rules, that of the running request's keys.
    slot: Option<u16>,
    /// The faults from this number on came too late to see all that `MULTI` has queued.
    injected_at_multi: u64,
}

/// What a fault has left to do when a parked command's wait ends.
pub(super) struct Sequel {
    fault: Arc<Armed>,
    /// The request that is delayed. Without one, the connection is to be dropped.
    delayed: Option<Vec<Vec<u8>>>,
}

impl Sequel {
    pub(super) fn play(&self, parked: &Parked, session: &mut Session) -> Option<Reply> {
        let Some(words) = &self.delayed else {
            // Taking the outcome is what keeps it from going back to its key.
            let _never_sent = parked.wait.outcome();
            parked.wait.keep();
            hang_up(session, &self.fault);
            return None;
        };
        let argv: Few<_> = words.iter().map(Vec::as_slice).collect();
        let (engine, next_fault) = (parked.wait.engine(), self.fault.number + 1);
        Some(proceed(engine, session, &argv, next_fault))
    }
}

#[cold]
pub(super) fn execute(engine: &Engine, session: &mut Session, argv: &[&[u8]]) -> Reply {
    proceed(engine, session, argv, 0)
}

/// Takes a request past the cluster rules and the faults from number `first_fault` on.
fn proceed(engine: &Engine, session: &mut Session, argv: &[&[u8]], first_fault: u64) -> Reply {
    let Some(row) = (dispatch::resolve(argv).ok()).filter(|row| row.accepts(argv.len())) else {
        return run(engine, session, argv);
    };
    if row.name == "multi" && !session.multi.is_open {
        session.harness.injected_at_multi = session.server.harness.fittings.lock().injected;
    }
    let Ok(Verdict { slot, struck }) = examine(session, row, argv, first_fault) else {
        return redirect(session, row, argv, Reply::error(cluster::CROSS_SLOT));
    };
    session.harness.slot = slot;
    match struck {
        Some((fault, action)) => suffer(engine, session, row, argv, fault, action),
        None => run(engine, session, argv),
    }
}

struct Verdict {
    slot: Option<u16>,
    struck: Option<(Arc<Armed>, Action)>,
}

/// Looks at a request, and for `EXEC` at its queue too.
fn examine(
    session: &Session,
    row: &Row,
    argv: &[&[u8]],
    first_fault: u64,
) -> Result<Verdict, CrossSlot> {
    let (mut words, mut queued) = (Vec::new(), Vec::new());
    let (harness, call) = (&session.server.harness, Call::new(row, argv));
    if row.name == "exec" {
        words.extend(session.multi.queue.words());
        let commands = session.multi.queue.commands(&words);
        queued.extend(commands.map(|(row, argv)| Call::new(row, argv)));
    }

    let mut slot = None;
    // Redis lets a client leave the channels of several slots at once.
    if harness.has_cluster_rules && row.name != "sunsubscribe" {
        let keys = queued.iter().chain([&call]).flat_map(|call| &call.keys);
        slot = cluster::common_slot(keys.copied())?;
    }
    let struck = harness.strike(|armed| {
        // A queued command meets each fault once: on arrival if it can, or else at `EXEC`.
        let (on_arrival, at_exec) = match armed.fault.action {
            _ if armed.number < first_fault => return None,
            Action::DropAfter => (!session.defers(row), true),
            _ => (true, armed.number >= session.harness.injected_at_multi),
        };
        let own = [&call].into_iter().filter(|_| on_arrival);
        let mut calls = own.chain(queued.iter().filter(|_| at_exec));
        Some(armed.fault.action.on(calls.find(|it| armed.covers(it))?))
    });
    Ok(Verdict { slot, struck })
}

fn suffer(
    engine: &Engine,
    session: &mut Session,
    row: &'static Row,
    argv: &[&[u8]],
    fault: Arc<Armed>,
    action: Action,
) -> Reply {
    match action {
        Action::Refuse(line) => {
            fault.note_fired();
            count_refusal(session, row, argv);
            let mut reply = session.reject(argv, Reply::error(line));
            dispatch::conclude(session, &mut reply);
            reply
        }
        Action::Redirect(line) => {
            fault.note_fired();
            redirect(session, row, argv, Reply::error(line))
        }
        Action::Delay(delay) => {
            let sequel = Sequel {
                fault: fault.clone(),
                delayed: Some(argv.iter().map(|word| word.to_vec()).collect()),
            };
            let reply = park(engine, session, row, delay, Some(sequel));
            // Whoever sees the count may move the clock, so the deadline had to be set first.
            fault.note_fired();
            reply
        }
        Action::DropBefore => {
            record::note(session, argv, Fate::Refused);
            hang_up(session, &fault);
            never_reply(engine, session, row)
        }
        Action::DropAfter => {
            run(engine, session, argv);
            if let Some(parked) = &mut session.parked {
                let delayed = None;
                parked.sequel = Some(Box::new(Sequel { fault, delayed }));
                return Reply::SILENCE;
            }
            hang_up(session, &fault);
            never_reply(engine, session, row)
        }
    }
}

fn run(engine: &Engine, session: &mut Session, argv: &[&[u8]]) -> Reply {
    let admitted = dispatch::admit(engine, session, argv);
    record::note(session, argv, Fate::of(&admitted));
    session.harness.is_inside = true;
    let reply = dispatch::perform(engine, session, admitted, argv);
    session.harness.is_inside = false;
    if !engine.polls_clock() {
        session.client.last_active(engine.time());
    }
    reply
}

/// Refuses as a cluster does, where `EXEC` gives the reason itself instead of `EXECABORT`.
fn redirect(session: &mut Session, row: &Row, argv: &[&[u8]], mut refusal: Reply) -> Reply {
    count_refusal(session, row, argv);
    session.reject(argv, refusal.clone());
    dispatch::conclude(session, &mut refusal);
    refusal
}

fn count_refusal(session: &Session, row: &Row, argv: &[&[u8]]) {
    session.client.begin_command(row);
    session.server.counters.count_rejection(row);
    record::note(session, argv, Fate::Refused);
}

fn hang_up(session: &mut Session, fault: &Armed) {
    fault.note_fired();
    session.end_multi();
    session.close();
}

/// Leaves the command as if it had been killed while it was blocked, which every driver of a
/// connection knows how to report.
fn never_reply(engine: &Engine, session: &mut Session, row: &'static Row) -> Reply {
    park(engine, session, row, Duration::ZERO, None)
}

fn park(
    engine: &Engine,
    session: &mut Session,
    row: &'static Row,
    delay: Duration,
    sequel: Option<Sequel>,
) -> Reply {
    match engine.sleep(delay) {
        Ok(wait) => {
            let mut parked = Parked::new(wait, row);
            parked.sequel = sequel.map(Box::new);
            session.park(parked)
        }
        Err(error) => Refusal::from(error).into_reply(row.name),
    }
}
