//! A command that may have to wait, from its request to its late reply.
//!
//! Dispatch leaves such a command in the session as [`Parked`]. Whoever drives the connection
//! waits for it in their own way, and runs nothing else on it meanwhile.

use std::time::Duration;

use super::dispatch;
use super::harness::Sequel;
use super::refusal::{Outcome, Refusal};
use super::reply::Reply;
use super::session::Session;
use super::table::{self, Row};
use crate::engine::{Request, Txn, Wait};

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
        Ok(session.park(wait, row, None))
    }
}

impl Session {
    /// Leaves a command waiting, and gives its reply for now.
    pub(super) fn park(
        &mut self,
        wait: Wait<Reply>,
        row: &'static Row,
        sequel: Option<Sequel>,
    ) -> Reply {
        self.client.block(wait.waiter());
        let sequel = sequel.map(Box::new);
        self.parked = Some(Parked {
            wait,
            row,
            sequel,
            offset: None,
        });
        Reply::SILENCE
    }

    /// Leaves `WAIT` waiting for replicas to reach `offset`.
    pub(super) fn park_for_replicas(&mut self, wait: Wait<Reply>, offset: u64) -> Reply {
        let row = table::find(b"wait").expect("it is in the table");
        let reply = self.park(wait, row, None);
        self.parked
            .iter_mut()
            .for_each(|it| it.offset = Some(offset));
        reply
    }
}

/// A command that waits. Unless the wait is kept, dropping this gives back what it was served.
pub(super) struct Parked {
    pub(super) wait: Wait<Reply>,
    row: &'static Row,
    pub(super) sequel: Option<Box<Sequel>>,
    /// For `WAIT`, which tells at its timeout how many replicas have got this far.
    offset: Option<u64>,
}

impl Parked {
    /// The reply once the wait has ended, unless the connection has been closed. A command that a
    /// fault has delayed runs only now, and may be parked again.
    pub(super) fn reply(&self, session: &mut Session) -> Option<Reply> {
        let is_refused = session.client.resume();
        if session.client.is_closed() {
            return None;
        } else if let Some(sequel) = &self.sequel {
            return sequel.play(self, session);
        }
        let mut reply = match self.wait.outcome() {
            Ok(None) if is_refused => Reply::error("UNBLOCKED client unblocked via CLIENT UNBLOCK"),
            Ok(Some(reply)) => reply,
            Ok(None) => self.offset.map_or(Reply::NullArray, |offset| {
                self.wait.engine().count_acknowledged(offset).into()
            }),
            Err(error) => Refusal::from(error).into_reply(self.row.name),
        };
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
