//! A command that may have to wait, from its request to its late reply.
//!
//! Dispatch leaves such a command in the session as [`Parked`]. Whoever drives the connection
//! waits for it in their own way, and runs nothing else on it meanwhile.

use std::time::Duration;

use super::args::Args;
use super::dispatch;
use super::harness::Sequel;
use super::refusal::{Outcome, Refusal};
use super::reply::Reply;
use super::session::Session;
use super::table::{self, Row};
use crate::Result;
use crate::engine::{Engine, Request, Txn, Wait};
use crate::persist::{Errand, Persistence};
use crate::sync::{Arc, OnceLock};

const UNBLOCKED: &str = "UNBLOCKED client unblocked via CLIENT UNBLOCK";

/// What a blocking command asks for.
pub(super) struct Demand {
    pub(super) request: Request<Reply>,
    /// `None` waits for ever, and zero not at all.
    pub(super) timeout: Option<Duration>,
    /// The reply if there is nothing to take and the command may not wait.
    pub(super) otherwise: Reply,
}

impl Demand {
    pub(super) fn new(
        request: Request<impl Into<Reply> + 'static>,
        timeout: Option<Duration>,
    ) -> Self {
        Self {
            request: request.map(Into::into),
            timeout,
            otherwise: Reply::NullArray,
        }
    }

    /// The reply inside a wider transaction, where nothing blocks.
    pub(super) fn at_once(mut self, txn: &mut Txn) -> Outcome {
        let taken = self.request.attempt(txn)?;
        Ok(taken.map_or(self.otherwise, |taken| taken.value))
    }

    /// The reply, or silence if the command is now parked in `session`.
    pub(super) fn or_park(
        mut self,
        txn: &mut Txn,
        session: &mut Session,
        row: &'static Row,
    ) -> Outcome {
        if self.timeout == Some(Duration::ZERO) {
            return self.at_once(txn);
        }
        let wait = if txn.engine().has_sink() {
            // Even what is there at once waits for the log, and must not be lost meanwhile.
            txn.take_or_wait(self.request, self.timeout)?
        } else if let Some(taken) = self.request.attempt(txn)? {
            return Ok(taken.value);
        } else {
            txn.wait(self.request, self.timeout)
        };
        Ok(session.park(Parked {
            is_for_disk: !wait.waiter().is_open(),
            ..Parked::new(wait, row)
        }))
    }
}

impl Session {
    /// Leaves a command waiting, and gives its reply for now.
    pub(super) fn park(&mut self, parked: Parked) -> Reply {
        self.client.block(parked.wait.waiter());
        self.parked = Some(parked);
        Reply::SILENCE
    }
}

/// The reply of a command whose wait has ended with nothing handed over.
type LastWord = Box<dyn Fn(&Engine) -> Outcome + Send + Sync>;

/// A command that waits. Unless the wait is kept, dropping this gives back what it was served.
pub(super) struct Parked {
    pub(super) wait: Wait<Reply>,
    row: &'static Row,
    pub(super) sequel: Option<Box<Sequel>>,
    last_word: LastWord,
    /// It waits for nothing but the disk, so it is answered even if its client sends no more.
    pub(super) is_for_disk: bool,
}

impl Parked {
    pub(super) fn new(wait: Wait<Reply>, row: &'static Row) -> Self {
        Self {
            wait,
            row,
            sequel: None,
            last_word: Box::new(|_| Ok(Reply::NullArray)),
            is_for_disk: false,
        }
    }

    /// The command of `args`, which has `last_word` answer unless it is handed a reply.
    pub(super) fn or_else(
        wait: Wait<Reply>,
        args: Args,
        last_word: impl Fn(&Engine) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        let row = table::find(args.name).expect("it was found before it ran");
        Self {
            last_word: Box::new(last_word),
            ..Self::new(wait, row)
        }
    }

    /// The command of `args`, for which `order` has a background thread use the disk. `reply` is
    /// told whether that was done when the wait ended.
    pub(super) fn for_disk(
        persistence: &Persistence,
        args: Args,
        timeout: Option<Duration>,
        order: fn(&Persistence, Errand) -> Result<()>,
        reply: fn(bool) -> Outcome,
    ) -> Result<Self> {
        let wait = args.engine.sleep(timeout.unwrap_or(Duration::MAX))?;
        let (waiter, outcome) = (wait.waiter(), Arc::new(OnceLock::new()));
        let told = outcome.clone();
        order(persistence, Errand { waiter, outcome })?;
        let last_word = move |_: &Engine| reply(told.get().cloned().transpose()?.is_some());
        Ok(Self {
            is_for_disk: true,
            ..Self::or_else(wait, args, last_word)
        })
    }

    /// The reply once the wait has ended, unless the connection has been closed. A command that a
    /// fault has delayed runs only now, and may be parked again.
    pub(super) fn reply(&self, session: &mut Session) -> Option<Reply> {
        let is_refused = session.client.resume();
        if session.client.is_closed() {
            return None;
        } else if let Some(sequel) = &self.sequel {
            return sequel.play(self, session);
        }
        let outcome = match self.wait.outcome() {
            Ok(None) if is_refused => Err(Refusal::Line(UNBLOCKED.into())),
            Ok(None) => (self.last_word)(self.wait.engine()),
            Ok(Some(reply)) => Ok(reply),
            Err(error) => Err(error.into()),
        };
        let mut reply = outcome.unwrap_or_else(|refusal| refusal.into_reply(self.row.name));
        if reply.is_error() {
            session.server.counters.count_failure(self.row);
        }
        dispatch::conclude(session, &mut reply);
        Some(reply)
    }

    /// The reply for a caller who has it as soon as this returns.
    pub(super) fn deliver(self, session: &mut Session) -> Reply {
        let reply = self.reply(session).inspect(|_| self.wait.keep());
        reply.unwrap_or_else(dispatch::closed)
    }
}
