//! A command that may have to wait, from its request to its late reply.
//!
//! Dispatch leaves such a command in the session. Whoever drives the connection waits for it in
//! their own way, and runs nothing else on it meanwhile.

use std::time::Duration;

use either::Either;

use crate::command::refusal::Outcome;
use crate::command::reply::Reply;
use crate::command::state::ActiveFault;
use crate::engine::{Engine, Request, Txn, Wait};
use crate::sync::Arc;

/// What a command such as `BLPOP` asks for.
pub(in crate::command) struct BlockingCall {
    pub(in crate::command) request: Request<Reply>,
    /// `None` waits for ever, and zero not at all.
    pub(in crate::command) timeout: Option<Duration>,
    /// The reply if there is nothing to take and the command may not wait.
    pub(in crate::command) otherwise: Reply,
}

impl BlockingCall {
    pub(in crate::command) fn new(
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
    pub(in crate::command) fn answer_now(mut self, txn: &mut Txn) -> Outcome {
        let taken = self.request.attempt(txn)?;
        Ok(taken.map_or(self.otherwise, |taken| taken.value))
    }

    pub(in crate::command) fn answer_or_wait(
        mut self,
        txn: &mut Txn,
    ) -> Outcome<Either<BlockedCommand, Reply>> {
        if self.timeout == Some(Duration::ZERO) {
            return self.answer_now(txn).map(Either::Right);
        }
        let wait = if txn.engine().has_sink() {
            // Even what is there at once waits for the log, and must not be lost meanwhile.
            txn.take_or_wait(self.request, self.timeout)?
        } else if let Some(taken) = self.request.attempt(txn)? {
            return Ok(Either::Right(taken.value));
        } else {
            txn.wait(self.request, self.timeout)
        };
        Ok(Either::Left(BlockedCommand {
            is_for_disk: !wait.is_open(),
            ..BlockedCommand::new(wait, |_| Ok(Reply::NullArray))
        }))
    }
}

/// A command that waits. Unless the wait is kept, dropping this gives back what it was served.
pub(in crate::command) struct BlockedCommand {
    pub(in crate::command) wait: Wait<Reply>,
    pub(in crate::command) then: AfterWait,
    /// It waits for nothing but the disk, so it is answered even if its client sends no more.
    pub(in crate::command) is_for_disk: bool,
}

type DefaultReply = Box<dyn Fn(&Engine) -> Outcome + Send + Sync>;

/// What happens when a blocked command's wait has ended.
pub(in crate::command) enum AfterWait {
    /// It replies with what it was served, or else with this.
    Reply(DefaultReply),
    /// A pause or a delay has held it back. It now runs, and meets the faults from this number on.
    Run {
        words: Vec<Vec<u8>>,
        first_fault: u64,
    },
    /// This fault closes the connection.
    Disconnect(Arc<ActiveFault>),
}

impl BlockedCommand {
    /// A command that answers with `default` unless it is served a reply.
    pub(in crate::command) fn new(
        wait: Wait<Reply>,
        default: impl Fn(&Engine) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        Self {
            wait,
            then: AfterWait::Reply(Box::new(default)),
            is_for_disk: false,
        }
    }

    /// A request that runs once `wait` has ended.
    pub(in crate::command) fn postponed(
        wait: Wait<Reply>,
        argv: &[&[u8]],
        first_fault: u64,
    ) -> Self {
        let words = argv.iter().map(|word| word.to_vec()).collect();
        Self {
            wait,
            then: AfterWait::Run { words, first_fault },
            is_for_disk: false,
        }
    }
}
