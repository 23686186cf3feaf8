//! Appending to the log, with group commit.
//!
//! A transaction adds its record to a buffer before it unlocks. Whoever then needs a record to be
//! safe writes out the whole buffer and, if the mode asks for it, syncs. So the records that
//! arrive meanwhile share the next write and the next sync. A ticket is a count of bytes.
//!
//! A record is *confirmed* once it is as safe as the mode demands, or a snapshot holds it. After a
//! failure, only a snapshot confirms anything. Until a record is confirmed, the log keeps the means
//! to undo it, if it has handed data out.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::frame::{Frame, Kind};
use super::header::Header;
use super::recovery::Tail;
use super::segments::Segments;
use super::settings::{Durability, Fsync};
use super::space::{Sizes, SpaceBudget, disk_full};
use super::store::is_out_of_space;
use crate::engine::{DenyReason, Effect, Engine, Record, Ticket};
use crate::sync::{AtomicBool, Condvar, Mutex, MutexGuard, Ordering::Relaxed, Weak};
use crate::{Cause, Error, Result};

/// An idle buffer shrinks to this.
const SPARE_BUFFER: usize = 1 << 20;

pub(super) struct Log {
    state: Mutex<State>,
    /// Held while writing, and before `state`. It keeps the buffer that is not being filled.
    writer: Mutex<Vec<u8>>,
    sync_ended: Condvar,
    /// Changes only while no transaction is running.
    is_on: AtomicBool,
    /// A copy of what the budget says, for writers.
    is_full: AtomicBool,
    /// Some ticket has been given up.
    has_abandoned: AtomicBool,
    engine: Weak<Engine>,
}

#[derive(Default)]
struct State {
    /// Absent if there is no store, or once it has been let go.
    store: Option<Segments>,
    fsync: Fsync,
    /// Records are kept. They are not if the log is off, or has failed and no snapshot has begun.
    accepting: bool,
    /// Recovery would not find this segment, since the snapshot that names it is still to come.
    is_unlinked: bool,
    failure: Option<Cause>,
    /// The segments since the last snapshot. Records go to the last.
    segments: Vec<SegmentStart>,
    /// That segment's length once `unwritten` has been written.
    offset: u64,
    unwritten: Vec<u8>,
    /// The segment before, and its unwritten end, until it has been synced.
    sealed: Option<(u64, Vec<u8>)>,
    syncing: bool,
    /// The ticket of the latest record.
    last_record: u64,
    progress: Progress,
    /// What the last snapshot holds.
    saved: Checkpoint,
    budget: SpaceBudget,
    /// How to undo the records that are not confirmed, with their tickets.
    undo: VecDeque<(u64, Effect)>,
    /// The tickets that have been given up. No later snapshot confirms them.
    abandoned: Vec<(Range<u64>, Cause)>,
}

/// Where this run began to write to a segment.
#[derive(Clone, Copy)]
struct SegmentStart {
    segment: u64,
    offset: u64,
    ticket: u64,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Progress {
    pub(super) changes: u64,
    pub(super) appended: u64,
    written: u64,
    pub(super) synced: u64,
    confirmed: u64,
    failures: u64,
}

/// A snapshot's length, and how far the log had got at its instant.
#[derive(Default, Clone, Copy)]
pub(super) struct Checkpoint {
    pub(super) progress: Progress,
    pub(super) bytes: u64,
}

/// The log as it was when it [switched](Log::switch_to).
#[derive(Clone, Copy)]
pub(super) struct Switch {
    progress: Progress,
    pub(super) had_failed: bool,
    /// The new segment can be reached from the old, whatever becomes of the snapshot.
    pub(super) is_linked: bool,
}

pub(super) enum LogError {
    /// The records would take the room of the next snapshot. They are still in the buffer.
    NoRoom,
    Failed(Error),
}

impl From<Error> for LogError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl State {
    fn push(&mut self, frame: &Frame) {
        let len = frame.write(self.offset, &mut self.unwritten);
        self.offset += len;
        self.progress.appended += len;
    }

    fn segment(&self) -> u64 {
        self.segments.last().map_or(0, |it| it.segment)
    }

    /// Why `ticket` has been given up, if it has.
    fn abandonment(&self, Ticket(ticket): Ticket) -> Option<&Cause> {
        let (tickets, cause) = self.abandoned.iter().rfind(|(it, _)| it.start <= ticket)?;
        tickets.contains(&ticket).then_some(cause)
    }

    /// The answer for `ticket`, if it has one yet.
    fn outcome_of(&self, ticket: Ticket) -> Option<Result<()>> {
        match self.abandonment(ticket) {
            Some(cause) => Some(Err(Error::NotDurable(cause.clone()))),
            None if ticket.0 <= self.progress.confirmed => Some(Ok(())),
            None => self.check().err().map(Err),
        }
    }

    fn confirm(&mut self, ticket: u64) {
        self.progress.confirmed = self.progress.confirmed.max(ticket);
        while self.undo.front().is_some_and(|(it, _)| *it <= ticket) {
            self.undo.pop_front();
        }
    }

    fn has_everything(&self) -> bool {
        self.accepting && !self.is_unlinked
    }

    fn sizes(&self) -> Sizes {
        let (now, saved) = (self.progress, self.saved);
        let with_log_to = |end: u64| saved.bytes + end.saturating_sub(saved.progress.appended);
        Sizes {
            stored: with_log_to(now.written),
            pending: with_log_to(now.appended),
        }
    }

    fn store(&self) -> Result<Segments> {
        self.check()?;
        self.store.clone().ok_or(Error::Closed)
    }

    fn check(&self) -> Result<()> {
        (self.failure.clone()).map_or(Ok(()), |cause| Err(Error::NotDurable(cause)))
    }
}

/// Writing.
impl Log {
    /// A log that is off, after a snapshot of `snapshot_bytes`.
    pub(super) fn new(
        store: Option<Segments>,
        holds_snapshots: bool,
        snapshot_bytes: u64,
        engine: Weak<Engine>,
    ) -> Self {
        let mut state = State::default();
        (state.store, state.saved.bytes) = (store, snapshot_bytes);
        state.budget.holds_snapshots = holds_snapshots;
        Self {
            state: Mutex::new(state),
            writer: Mutex::default(),
            sync_ended: Condvar::new(),
            is_on: false.into(),
            is_full: false.into(),
            has_abandoned: false.into(),
            engine,
        }
    }

    /// Goes on where recovery has stopped.
    pub(super) fn resume(&self, tail: &Tail) {
        let (mut state, ticket) = (self.state.lock(), tail.log_bytes);
        let (segment, offset) = (tail.segment, tail.len);
        (state.accepting, state.offset) = (true, offset);
        state.segments = vec![SegmentStart {
            segment,
            offset,
            ticket,
        }];
        state.progress = Progress {
            changes: tail.changes,
            appended: ticket,
            written: ticket,
            synced: ticket,
            confirmed: ticket,
            failures: 0,
        };
        self.is_on.store(true, Relaxed);
    }

    pub(super) fn configure(&self, durability: &Durability) {
        let mut state = self.state.lock();
        state.fsync = durability.fsync;
        state.budget.is_enforced = durability.log && durability.rewrite_percent > 0;
    }

    pub(super) fn append(&self, record: &mut Record) -> Ticket {
        let frame = Frame::new(Kind::Record, &record.bytes);
        let mut state = self.state.lock();
        state.progress.changes += record.effects as u64;
        if state.accepting && record.effects > 0 {
            state.push(&frame);
        } else if state.failure.is_some() {
            // A ticket that only a snapshot will confirm.
            state.progress.appended += 1;
        } else {
            return Ticket(state.last_record);
        }
        let ticket = state.progress.appended;
        state.last_record = ticket;
        if !record.undo.is_empty() {
            (state.undo).extend(record.undo.drain(..).map(|undo| (ticket, undo)));
        }
        Ticket(ticket)
    }

    /// Returns once `ticket` is confirmed.
    pub(super) fn wait(&self, ticket: Ticket) -> Result<(), LogError> {
        let state = self.state.lock();
        // What is confirmed already must not queue behind another thread's write.
        if let Some(outcome) = state.outcome_of(ticket) {
            return Ok(outcome?);
        }
        let fsync = state.fsync;
        drop(state);
        let outcome = match fsync {
            Fsync::Always => self.sync(ticket),
            Fsync::EverySec | Fsync::No => self.write(ticket),
        };
        let mut state = self.state.lock();
        if outcome.is_ok() && state.failure.is_none() {
            state.confirm(ticket.0);
        }
        state.outcome_of(ticket).map_or(outcome, |it| Ok(it?))
    }

    /// Returns once the store has everything up to `ticket`.
    fn write(&self, ticket: Ticket) -> Result<(), LogError> {
        let mut buffer = self.writer.lock();
        let mut state = self.state.lock();
        if ticket.0 <= state.progress.written {
            return Ok(());
        }
        let (store, len) = (
            state.store()?,
            state.progress.appended - state.progress.written,
        );
        if !state.budget.spend_credit(len) {
            let free = MutexGuard::unlocked(&mut state, || store.free_space());
            let sizes = state.check().map(|()| state.sizes())?;
            if !state.budget.allows(free, sizes) {
                return Err(LogError::NoRoom);
            }
        }
        let (segment, end) = (state.segment(), state.progress.appended);
        let sealed = state.sealed.as_mut().map(|(it, end)| (*it, mem::take(end)));
        mem::swap(&mut *buffer, &mut state.unwritten);
        drop(state);

        let parts = sealed.iter().map(|(segment, bytes)| (*segment, bytes));
        let written = (parts.chain([(segment, &*buffer)]))
            .filter(|(_, bytes)| !bytes.is_empty())
            .try_for_each(|(segment, bytes)| store.append(segment, bytes));
        buffer.clear();
        buffer.shrink_to(SPARE_BUFFER);
        written.map_err(|error| self.fail_to_write(error))?;
        let mut state = self.state.lock();
        state.check()?;
        state.progress.written = state.progress.written.max(end);
        if state.fsync != Fsync::Always {
            state.confirm(end);
        }
        Ok(())
    }

    /// Returns once everything up to `ticket` has been synced.
    pub(super) fn sync(&self, ticket: Ticket) -> Result<(), LogError> {
        let mut state = self.state.lock();
        while ticket.0 > state.progress.synced {
            let store = state.store()?;
            if mem::replace(&mut state.syncing, true) {
                self.sync_ended.wait(&mut state);
                continue;
            }
            let synced = MutexGuard::unlocked(&mut state, || self.write_and_sync(&store));
            state.syncing = false;
            self.sync_ended.notify_all();
            let synced = synced.and_then(|end| Ok(state.check().map(|()| end)?))?;
            state.progress.synced = state.progress.synced.max(synced);
            state.confirm(synced);
        }
        Ok(())
    }

    /// Writes and syncs all there is, and returns how far that has got.
    fn write_and_sync(&self, store: &Segments) -> Result<u64, LogError> {
        loop {
            self.write(self.end())?;
            let state = self.state.lock();
            state.store()?;
            let (segment, written) = (state.segment(), state.progress.written);
            let sealed = state.sealed.as_ref().map(|(segment, _)| *segment);
            drop(state);
            let Some(sealed) = sealed else {
                store.sync(segment).map_err(|error| self.fail(error))?;
                return Ok(written);
            };
            self.write(self.end())?;
            store.sync(sealed).map_err(|error| self.fail(error))?;
            // Until the mark, recovery takes a predecessor without its seal for a loss of power.
            let mut state = self.state.lock();
            state.sealed.take_if(|(it, _)| *it == sealed);
            state.check()?;
            let sealed_end = state.segments.iter().find(|it| it.segment > sealed);
            let sealed_end = sealed_end.map_or(0, |next| next.ticket);
            state.confirm(sealed_end);
            if state.accepting {
                state.push(&Frame::new(Kind::Synced, &[]));
            }
        }
    }
}

/// What it has got to.
impl Log {
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Whether only removals are accepted, for lack of space.
    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Whether it should be rewritten now, to make room.
    pub(super) fn is_running_out(&self) -> bool {
        let state = self.state.lock();
        (state.budget).is_running_out(state.sizes().pending - state.saved.bytes)
    }

    /// Whether syncing is all that it takes to make the writes so far durable.
    pub(super) fn has_everything(&self) -> bool {
        self.state.lock().has_everything()
    }

    /// Whether the writes so far are durable.
    pub(super) fn is_synced(&self) -> bool {
        let state = self.state.lock();
        state.has_everything() && state.last_record <= state.progress.synced
    }

    /// Whether `ticket` is confirmed or has failed, or `None` if that is still open.
    pub(super) fn outcome_of(&self, ticket: Ticket) -> Option<Result<()>> {
        self.state.lock().outcome_of(ticket)
    }

    pub(super) fn is_abandoned(&self, ticket: Ticket) -> bool {
        self.has_abandoned.load(Relaxed) && self.state.lock().abandonment(ticket).is_some()
    }

    /// The ticket of everything so far.
    pub(super) fn end(&self) -> Ticket {
        Ticket(self.state.lock().progress.appended)
    }

    /// How far it has got, and what the last snapshot holds.
    pub(super) fn progress(&self) -> (Progress, Checkpoint) {
        let state = self.state.lock();
        (state.progress, state.saved)
    }

    /// Why writes are suspended, if they are.
    pub(super) fn suspension(&self) -> Option<Cause> {
        let failure = self.state.lock().failure.clone();
        failure.or_else(|| self.is_full().then(|| Cause::new(disk_full())))
    }

    /// The number of the segment that records go to.
    pub(super) fn segment(&self) -> u64 {
        self.state.lock().segment()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state.lock().failure.is_some()
    }

    pub(super) fn fsync(&self) -> Fsync {
        self.state.lock().fsync
    }

    pub(super) fn free_space(&self) -> Option<u64> {
        let store = self.state.lock().store.clone();
        store?.free_space()
    }
}

/// Its part in a snapshot. One thread at a time makes these calls.
impl Log {
    /// Sends further records to a new segment, or with `None` nowhere. No transaction is running.
    ///
    /// After a failure they are held back until the snapshot has been [saved](Self::note_saved).
    pub(super) fn switch_to(&self, next: Option<u64>) -> Switch {
        let mut state = self.state.lock();
        let had_failed = state.failure.is_some();
        let is_linked = mem::replace(&mut state.accepting, next.is_some()) && !had_failed;
        self.is_on.store(next.is_some(), Relaxed);
        (state.is_unlinked, state.budget.is_saving) = (!is_linked, true);
        if let Some(segment) = next {
            if is_linked {
                state.push(&Frame::new(Kind::Seal, &segment.to_le_bytes()));
                state.sealed = Some((state.segment(), mem::take(&mut state.unwritten)));
            }
            let (offset, ticket) = (Header::LEN, state.progress.appended);
            state.offset = offset;
            state.segments.retain(|it| it.segment != segment);
            state.segments.push(SegmentStart {
                segment,
                offset,
                ticket,
            });
        }
        Switch {
            progress: state.progress,
            had_failed,
            is_linked,
        }
    }

    /// The most bytes for a snapshot that holds what the log could not take.
    pub(super) fn snapshot_limit(&self) -> Option<u64> {
        let (free, state) = (self.free_space()?, self.state.lock());
        state.budget.snapshot_limit(free, state.sizes())
    }

    /// Notes that a snapshot of the instant of `switch` is durable. It confirms every record
    /// before that instant, and ends an earlier failure.
    pub(super) fn note_saved(&self, switch: Switch, bytes: u64) {
        let (mut state, progress) = (self.state.lock(), switch.progress);
        (state.is_unlinked, state.saved) = (false, Checkpoint { progress, bytes });
        state.sealed = None;
        if !state.accepting {
            state.unwritten = Vec::new();
        }
        let earlier = state.segments.len().saturating_sub(1);
        state.segments.drain(..earlier);
        state.progress.written = state.progress.written.max(progress.appended);
        state.progress.synced = state.progress.synced.max(progress.appended);
        state.confirm(progress.appended);
        if switch.had_failed && state.progress.failures == progress.failures {
            state.failure = None;
        }
    }

    /// Ends an attempt at a snapshot, and decides which writes are accepted from now on. Returns
    /// the free space.
    pub(super) fn reassess_space(&self, is_saved: bool) -> Option<u64> {
        let (free, mut state) = (self.free_space(), self.state.lock());
        let (sizes, saved) = (state.sizes(), is_saved.then_some(state.saved.bytes));
        state.budget.is_saving = false;
        state.budget.reassess_space(free, sizes, saved);
        self.update_denials(&state);
        free
    }
}

/// Failing and ending.
impl Log {
    /// Stops logging and refuses writes. Returns the error for those that were hit.
    pub(super) fn fail(&self, cause: Error) -> Error {
        let (cause, mut state) = (Cause::new(cause), self.state.lock());
        (state.accepting, state.unwritten, state.sealed) = (false, Vec::new(), None);
        state.failure = Some(cause.clone());
        state.progress.failures += 1;
        self.update_denials(&state);
        Error::NotDurable(cause)
    }

    /// [`fail`](Self::fail) for a write. If that lacked space, removals are still accepted.
    pub(super) fn fail_to_write(&self, cause: Error) -> Error {
        if matches!(cause, Error::Storage { kind, .. } if is_out_of_space(kind)) {
            self.state.lock().budget.note_full();
        }
        self.fail(cause)
    }

    /// The outcome of a call for which no more room can be made.
    pub(super) fn fail_if_no_room(&self, outcome: Result<(), LogError>) -> Result<()> {
        outcome.map_err(|error| match error {
            LogError::Failed(error) => error,
            LogError::NoRoom => self.fail_to_write(Error::io("write", "the log", disk_full())),
        })
    }

    /// Whether it has failed with records that have to be undone.
    pub(super) fn has_undo(&self) -> bool {
        let state = self.state.lock();
        state.failure.is_some() && !state.undo.is_empty()
    }

    /// Cuts what is not confirmed from the store after a failure, so that a restart does not find
    /// what is about to be undone. The disk is failing, so this may well fail too.
    pub(super) fn cut_unconfirmed(&self) {
        self.await_idle();
        let state = self.state.lock();
        let (confirmed, segments) = (state.progress.confirmed, state.segments.clone());
        let Some(store) = state.store.clone() else {
            return;
        };
        drop(state);
        for start in segments.into_iter().rev() {
            let kept = confirmed.checked_sub(start.ticket);
            let _ = store.truncate(start.segment, start.offset + kept.unwrap_or(0));
            if kept.is_some() {
                break;
            }
        }
    }

    /// Gives up every record that is not confirmed, and returns how to undo them, latest first.
    /// The log has failed, and neither a transaction nor a snapshot is running.
    pub(super) fn abandon_unconfirmed(&self) -> Vec<Effect> {
        let mut state = self.state.lock();
        let tickets = state.progress.confirmed + 1..state.progress.appended + 1;
        let cause = state.failure.clone();
        self.has_abandoned.store(true, Relaxed);
        state.abandoned.pop_if(|(it, _)| it.start == tickets.start);
        state.abandoned.extend(cause.map(|cause| (tickets, cause)));
        state.undo.drain(..).rev().map(|(_, undo)| undo).collect()
    }

    /// Takes no more records, and syncs those that it has. Returns the last segment and its length
    /// if there are changes that no snapshot holds.
    pub(super) fn finish(&self) -> Result<Option<(u64, u64)>> {
        self.state.lock().accepting = false;
        self.fail_if_no_room(self.sync(self.end()))?;
        let state = self.state.lock();
        state.check()?;
        let has_changes = self.is_on() && state.progress.changes > state.saved.progress.changes;
        Ok(has_changes.then(|| (state.segment(), state.offset)))
    }

    /// Lets go of the store, so that another keyspace can have it.
    pub(super) fn release(&self) {
        let mut state = self.state.lock();
        let _dropped_last = state.store.take();
        state.accepting = false;
        drop(state);
        self.await_idle();
    }

    /// Waits for the calls of the store that are under way. After a failure no more begin.
    pub(super) fn await_idle(&self) {
        (self.sync_ended).wait_while(&mut self.state.lock(), |it| it.syncing);
        drop(self.writer.lock());
    }

    fn update_denials(&self, state: &State) {
        let (is_full, failure) = (
            state.budget.is_full() && self.is_on(),
            state.failure.clone(),
        );
        self.is_full.store(is_full, Relaxed);
        let Some(engine) = self.engine.upgrade() else {
            return;
        };
        let full = is_full.then(|| failure.clone().unwrap_or_else(|| Cause::new(disk_full())));
        let mut denials = [
            (DenyReason::Storage, failure.filter(|_| !is_full)),
            (DenyReason::DiskFull, full),
        ];
        // No write may slip through between lifting one denial and setting the other.
        denials.sort_by_key(|(_, cause)| cause.is_none());
        for (reason, cause) in denials {
            engine.deny_writes(reason, cause.map(Error::WritesSuspended));
        }
    }
}
