//! The replicas that read this keyspace's history, and how far each has got.
//!
//! They share the backlog, which stretches for the slowest. One that lags too far is dropped, so
//! no writer ever waits for a reader.

use std::net::SocketAddr;
use std::task::{Poll, Waker};
use std::time::SystemTime;

use super::{Piece, Position, State};
use crate::engine::Engine;
use crate::engine::changes::Encoding;
use crate::engine::read::Capture;
use crate::engine::standing::Flag;
use crate::{Error, Result};

pub(super) struct Reader {
    number: u64,
    pub(super) address: Option<SocketAddr>,
    /// The offset of the next byte for it.
    next: u64,
    /// `None` until it has loaded the snapshot.
    pub(super) acknowledged: Option<u64>,
    pub(super) heard_at: SystemTime,
    waker: Option<Waker>,
}

/// Where a new reader begins.
pub(crate) struct Start {
    pub(crate) reader: u64,
    pub(crate) position: Position,
    /// The data at that position, unless the replica has it.
    pub(crate) capture: Option<Capture>,
}

impl Engine {
    /// Adds a reader for a replica that is at `known`.
    pub(crate) fn add_reader(
        &self,
        known: Option<Position>,
        address: Option<SocketAddr>,
        encoding: &'static Encoding,
    ) -> Result<Start> {
        let now = self.enter().map(|_inside| self.time())?;
        let mut state = self.history.state.lock();
        if let Some(known) = known.filter(|&known| state.reaches_back_to(known)) {
            state.syncs.partial += 1;
            return Ok(state.add_reader(Some(known.offset), address, now));
        }
        drop(state);

        self.history.encoding.get_or_init(|| encoding);
        let (capture, start) = self.capture(|| {
            let mut state = self.history.state.lock();
            if state.upstream.is_none() {
                state.is_kept = true;
                self.standing.set(Flag::Leading, true);
            } else if !state.is_kept {
                return Err(Error::link(
                    "the primary is itself a replica, and has not synced",
                ));
            }
            state.syncs.full += 1;
            state.syncs.partial_refused += u64::from(known.is_some());
            Ok(state.add_reader(None, address, now))
        })?;
        let capture = Some(capture);
        start.map(|start| Start { capture, ..start })
    }

    pub(crate) fn remove_reader(&self, reader: u64) {
        let mut state = self.history.state.lock();
        state.readers.retain(|it| it.number != reader);
        state.trim();
    }

    /// Fails if the reader has been dropped.
    pub(crate) fn check_reader(&self, reader: u64) -> Result<()> {
        self.history.state.lock().reader(reader).map(drop)
    }

    /// The next transactions for a reader. If there are none, `waker` will hear of the first.
    pub(crate) fn read_history(&self, reader: u64, waker: Option<&Waker>) -> Result<Poll<Piece>> {
        let waker = waker.cloned();
        let mut state = self.history.state.lock();
        let next = state.reader(reader)?.next;
        if next < state.backlog.end() {
            let piece = state.backlog.read(next);
            state.reader(reader)?.next += piece.len() as u64;
            state.trim();
            return Ok(Poll::Ready(piece));
        }
        self.check_usable()?;
        if waker.is_some() {
            (state.reader(reader)?.waker, state.is_awaited) = (waker, true);
        }
        Ok(Poll::Pending)
    }

    /// Notes that a replica has applied everything before `offset`.
    pub(crate) fn acknowledge(&self, reader: u64, offset: u64) -> Result<()> {
        let now = self.enter().map(|_inside| self.time())?;
        let mut state = self.history.state.lock();
        let reader = state.reader(reader)?;
        if offset > reader.next {
            return Err(Error::link(
                "the replica acknowledged more than it was sent",
            ));
        }
        (reader.acknowledged, reader.heard_at) = (Some(offset), now);
        drop(state);
        self.serve_acknowledged()
    }
}

impl State {
    /// Drops the readers that lag too far, and then the bytes that nobody needs.
    pub(super) fn trim(&mut self) {
        let end = self.backlog.end();
        let max_lag = self.max_lag.max(self.backlog.size) as u64;
        // One that waits has read all but the latest transaction, and is about to be woken.
        (self.readers).retain(|it| end - it.next <= max_lag || it.waker.is_some());
        let needed = self.readers.iter().map(|it| it.next).min();
        self.backlog.trim(needed.unwrap_or(end));
    }

    #[cold]
    pub(super) fn take_wakers(&mut self, to_wake: &mut Vec<Waker>) {
        self.is_awaited = false;
        to_wake.extend(self.readers.iter_mut().filter_map(|it| it.waker.take()));
    }

    pub(super) fn outdate_readers(&mut self, to_wake: &mut Vec<Waker>) {
        self.take_wakers(to_wake);
        self.readers.clear();
        self.last_outdated = self.serial;
    }

    fn reaches_back_to(&self, Position { history, offset }: Position) -> bool {
        let is_before = |origin: Position| origin.history == history && offset <= origin.offset;
        self.is_kept
            && (history == self.id || self.origin.is_some_and(is_before))
            && (self.backlog.start()..=self.backlog.end()).contains(&offset)
    }

    /// It starts at the offset that it has, or else at the end.
    fn add_reader(
        &mut self,
        has: Option<u64>,
        address: Option<SocketAddr>,
        now: SystemTime,
    ) -> Start {
        let offset = has.unwrap_or(self.backlog.end());
        self.serial += 1;
        self.readers.push(Reader {
            number: self.serial,
            address,
            next: offset,
            acknowledged: has,
            heard_at: now,
            waker: None,
        });
        let history = self.id;
        Start {
            reader: self.serial,
            position: Position { history, offset },
            capture: None,
        }
    }

    fn reader(&mut self, number: u64) -> Result<&mut Reader> {
        let cause = match number <= self.last_outdated {
            true => "the primary has changed to another history",
            false => "the replica lags further than the primary allows",
        };
        let found = self.readers.iter_mut().find(|it| it.number == number);
        found.ok_or_else(|| Error::link(cause))
    }
}
