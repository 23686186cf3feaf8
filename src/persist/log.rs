//! Appending to the log, with group commit.
//!
//! A transaction adds its record to a buffer before it unlocks. Whoever then needs a record to be
//! safe writes out the whole buffer and, if the mode asks for it, syncs. So the records that
//! arrive meanwhile share the next write and the next sync. A ticket is a count of bytes.

use std::mem;

use super::frame::{Frame, Kind};
use super::header::Header;
use super::recovery::Tail;
use super::segments::Segments;
use super::settings::Fsync;
use crate::engine::{DenyReason, Engine, Record, Ticket};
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
    engine: Weak<Engine>,
}

#[derive(Default)]
struct State {
    /// Absent if there is no store, or once it has been let go.
    store: Option<Segments>,
    fsync: Fsync,
    /// Records are kept. They are not if the log is off, or has failed and is not being mended.
    accepting: bool,
    /// Recovery would not find this segment, since the snapshot that names it is still to come.
    is_adrift: bool,
    failure: Option<Cause>,
    segment: u64,
    /// The segment's length once `unwritten` has been written.
    offset: u64,
    unwritten: Vec<u8>,
    /// The segment before, and its unwritten end, until it has been synced.
    sealed: Option<(u64, Vec<u8>)>,
    syncing: bool,
    /// The ticket of the latest record.
    last_record: u64,
    progress: Progress,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Progress {
    pub(super) changes: u64,
    pub(super) appended: u64,
    pub(super) written: u64,
    pub(super) synced: u64,
    failures: u64,
}

/// The log as it was when it [switched](Log::switch_to).
#[derive(Clone, Copy)]
pub(super) struct Switch {
    pub(super) progress: Progress,
    pub(super) had_failed: bool,
    /// The new segment can be reached from the old, whatever becomes of the snapshot.
    pub(super) is_linked: bool,
}

impl State {
    fn push(&mut self, frame: &Frame) {
        let len = frame.write(self.offset, &mut self.unwritten);
        self.offset += len;
        self.progress.appended += len;
    }

    fn is_safe(&self, ticket: Ticket, fsync: Fsync) -> bool {
        match fsync {
            Fsync::Always => ticket.0 <= self.progress.synced,
            Fsync::EverySec | Fsync::No => ticket.0 <= self.progress.written,
        }
    }

    fn has_everything(&self) -> bool {
        self.accepting && !self.is_adrift
    }

    fn store(&self) -> Result<Segments> {
        self.check()?;
        self.store.clone().ok_or(Error::Closed)
    }

    fn check(&self) -> Result<()> {
        (self.failure.clone()).map_or(Ok(()), |cause| Err(Error::NotDurable(cause)))
    }
}

impl Log {
    /// A log that is off.
    pub(super) fn new(store: Option<Segments>, engine: Weak<Engine>) -> Self {
        Self {
            state: Mutex::new(State {
                store,
                ..State::default()
            }),
            writer: Mutex::default(),
            sync_ended: Condvar::new(),
            is_on: false.into(),
            engine,
        }
    }

    pub(super) fn append(&self, record: &Record) -> Ticket {
        let frame = Frame::new(Kind::Record, &record.bytes);
        let mut state = self.state.lock();
        state.progress.changes += record.effects as u64;
        if state.accepting && record.effects > 0 {
            state.push(&frame);
            state.last_record = state.progress.appended;
        } else if state.failure.is_some() {
            // A ticket that only mending will make safe.
            state.progress.appended += 1;
            state.last_record = state.progress.appended;
        }
        Ticket(state.last_record)
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Whether syncing is all that it takes to make the writes so far durable.
    pub(super) fn has_everything(&self) -> bool {
        self.state.lock().has_everything()
    }

    /// Whether the writes so far are durable.
    pub(super) fn is_synced(&self) -> bool {
        let state = self.state.lock();
        state.has_everything() && state.is_safe(Ticket(state.last_record), Fsync::Always)
    }

    pub(super) fn wait(&self, ticket: Ticket) -> Result<()> {
        let state = self.state.lock();
        let fsync = state.fsync;
        // What is safe already must not queue behind another thread's write.
        if state.is_safe(ticket, fsync) {
            return Ok(());
        }
        state.check()?;
        drop(state);
        match fsync {
            Fsync::Always => self.sync(ticket),
            Fsync::EverySec | Fsync::No => self.write(ticket),
        }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub(super) fn is_decided(&self, ticket: Ticket) -> bool {
        let state = self.state.lock();
        state.is_safe(ticket, state.fsync) || state.store().is_err()
    }

    /// The ticket of everything so far.
    pub(super) fn end(&self) -> Ticket {
        Ticket(self.progress().appended)
    }

    pub(super) fn progress(&self) -> Progress {
        self.state.lock().progress
    }

    pub(super) fn failure(&self) -> Option<Box<str>> {
        self.state.lock().failure.as_deref().map(Box::from)
    }

    pub(super) fn fsync(&self) -> Fsync {
        self.state.lock().fsync
    }

    pub(super) fn set_fsync(&self, fsync: Fsync) {
        self.state.lock().fsync = fsync;
    }

    /// Returns once the store has everything up to `ticket`.
    pub(super) fn write(&self, ticket: Ticket) -> Result<()> {
        let mut buffer = self.writer.lock();
        let mut state = self.state.lock();
        if state.is_safe(ticket, Fsync::No) {
            return Ok(());
        }
        let (store, segment, end) = (state.store()?, state.segment, state.progress.appended);
        let sealed = state.sealed.as_mut().map(|(it, end)| (*it, mem::take(end)));
        mem::swap(&mut *buffer, &mut state.unwritten);
        drop(state);

        let parts = sealed.iter().map(|(segment, bytes)| (*segment, bytes));
        let written = (parts.chain([(segment, &*buffer)]))
            .filter(|(_, bytes)| !bytes.is_empty())
            .try_for_each(|(segment, bytes)| store.append(segment, bytes));
        buffer.clear();
        buffer.shrink_to(SPARE_BUFFER);
        written.map_err(|error| self.fail(&error))?;
        let progress = &mut self.state.lock().progress;
        progress.written = progress.written.max(end);
        Ok(())
    }

    /// Returns once everything up to `ticket` has been synced.
    pub(super) fn sync(&self, ticket: Ticket) -> Result<()> {
        let mut state = self.state.lock();
        while !state.is_safe(ticket, Fsync::Always) {
            let store = state.store()?;
            if mem::replace(&mut state.syncing, true) {
                self.sync_ended.wait(&mut state);
                continue;
            }
            let synced = MutexGuard::unlocked(&mut state, || self.sync_alone(&store));
            state.syncing = false;
            self.sync_ended.notify_all();
            state.progress.synced = state.progress.synced.max(synced?);
        }
        Ok(())
    }

    /// Writes and syncs all there is, and returns how far that has got.
    fn sync_alone(&self, store: &Segments) -> Result<u64> {
        loop {
            self.write(self.end())?;
            let state = self.state.lock();
            state.store()?;
            let (segment, written) = (state.segment, state.progress.written);
            let sealed = state.sealed.as_ref().map(|(segment, _)| *segment);
            drop(state);
            let Some(sealed) = sealed else {
                store.sync(segment).map_err(|error| self.fail(&error))?;
                return Ok(written);
            };
            self.write(self.end())?;
            store.sync(sealed).map_err(|error| self.fail(&error))?;
            // Until the mark, recovery takes a predecessor without its seal for a loss of power.
            self.state.lock().sealed.take_if(|(it, _)| *it == sealed);
            self.mark_synced();
        }
    }

    /// Tells recovery that nothing before this point can be torn. All that has just been synced.
    fn mark_synced(&self) {
        let mut state = self.state.lock();
        if state.accepting && state.failure.is_none() {
            state.push(&Frame::new(Kind::Synced, &[]));
        }
    }

    /// Syncs, and marks the end, so that damage to the last record is not taken for a crash.
    pub(super) fn finish(&self) -> Result<()> {
        self.sync(self.end())?;
        let last_record = Ticket(self.state.lock().last_record);
        if last_record != Ticket::NONE && last_record == self.end() {
            self.mark_synced();
        }
        self.sync(self.end())
    }

    /// Goes on where recovery has stopped.
    pub(super) fn resume(&self, tail: &Tail) {
        let mut state = self.state.lock();
        (state.accepting, state.segment, state.offset) = (true, tail.segment, tail.len);
        state.progress = Progress {
            changes: tail.changes,
            appended: tail.log_bytes,
            written: tail.log_bytes,
            synced: tail.log_bytes,
            failures: 0,
        };
        self.is_on.store(true, Relaxed);
    }

    /// Sends further records to a new segment, or with `None` nowhere. No transaction is running.
    ///
    /// After a failure they are held back until the log has been [mended](Self::mend).
    pub(super) fn switch_to(&self, next: Option<u64>) -> Switch {
        let mut state = self.state.lock();
        let had_failed = state.failure.is_some();
        let is_linked = mem::replace(&mut state.accepting, next.is_some()) && !had_failed;
        self.is_on.store(next.is_some(), Relaxed);
        state.is_adrift = !is_linked;
        if let Some(next) = next {
            if is_linked {
                state.push(&Frame::new(Kind::Seal, &next.to_le_bytes()));
                state.sealed = Some((state.segment, mem::take(&mut state.unwritten)));
            }
            (state.segment, state.offset) = (next, Header::LEN);
        }
        Switch {
            progress: state.progress,
            had_failed,
            is_linked,
        }
    }

    /// Stops logging and refuses writes. Returns the error for those that were hit.
    pub(super) fn fail(&self, cause: &Error) -> Error {
        let cause = Cause::new(cause.clone());
        let mut state = self.state.lock();
        (state.accepting, state.unwritten, state.sealed) = (false, Vec::new(), None);
        self.deny_writes(Some(Error::WritesSuspended(cause.clone())));
        state.failure = Some(cause.clone());
        state.progress.failures += 1;
        Error::NotDurable(cause)
    }

    /// Notes that a snapshot of the instant of `switch` is durable, which ends an earlier failure.
    pub(super) fn mend(&self, switch: Switch) {
        let (mut state, then) = (self.state.lock(), switch.progress);
        state.is_adrift = false;
        if switch.had_failed && state.progress.failures == then.failures {
            state.failure = None;
            (state.progress.written, state.progress.synced) = (then.appended, then.appended);
            self.deny_writes(None);
        }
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

    fn deny_writes(&self, error: Option<Error>) {
        if let Some(engine) = self.engine.upgrade() {
            engine.deny_writes(DenyReason::Storage, error);
        }
    }
}
