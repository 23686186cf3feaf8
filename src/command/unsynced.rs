//! Replies that may not be shown until the log has their writes.
//!
//! A batch collects them, so that all its commands share one write and one sync.

use std::task::{Poll, Waker};

use super::refusal::Refusal;
use super::reply::Reply;
use crate::engine::{Engine, Ticket};

/// Each with the place of its reply.
pub(super) struct UnsyncedReplies<P>(Vec<(P, Ticket)>);

impl<P> UnsyncedReplies<P> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn add(&mut self, place: P, ticket: Ticket) {
        if ticket != Ticket::NONE {
            self.0.push((place, ticket));
        }
    }

    /// Ready once [`confirm`](Self::confirm) would not block.
    pub(super) fn poll(&self, engine: &Engine, waker: &Waker) -> Poll<()> {
        let latest = self.0.iter().map(|(_, ticket)| *ticket).max();
        engine.poll_for(latest.unwrap_or_default(), waker)
    }

    /// Waits for the log, and has `replace` put an error in the place of each reply that it has
    /// failed, last first.
    pub(super) fn confirm(&mut self, engine: &Engine, mut replace: impl FnMut(P, Reply)) {
        for (place, ticket) in self.0.drain(..).rev() {
            if let Err(error) = engine.wait_for(ticket) {
                replace(place, Refusal::from(error).into_reply(""));
            }
        }
    }
}
