//! The time, memory and stack that a running script may use.
//!
//! Lua code is checked by an instruction hook and by its allocator. Rust code that works for a
//! script reports here. A stop is final: once a limit is passed, every later check fails too.

use std::cell::Cell;
use std::ops::Deref;
use std::time::Duration;

use mlua::Error;
use scoped_tls_hkt::scoped_thread_local;

use super::exception::Result;
use crate::Reply;
use crate::command::refusal::Refusal;
use crate::sync::Instant;

/// Steps of work, each a few nanoseconds long, between two looks at the clock.
pub(super) const STEPS_PER_CHECK: usize = 4096;

/// The least that a [`Buffer`] reserves at a time.
const BUFFER_STEP: usize = 256;

const WATCHDOG_PERIOD: Duration = Duration::from_micros(500);

/// Stack enough for Lua's own 200 nested C calls with a command on top.
const STACK_RESERVE: usize = 512 << 10;
const STACK_SEGMENT: usize = 2 << 20;

/// How much one run of a script or function may use. One that goes further is stopped, whatever it
/// does to catch errors, and its writes are undone.
///
/// Needs the feature `lua`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScriptLimits {
    /// Real time, commands included: 5 seconds by default.
    pub time: Duration,
    /// Bytes in the Lua heap: 256 MiB by default. Text and replies being built outside it, together
    /// with what the run adds to the keyspace, may take as much again.
    pub memory: usize,
}

impl Default for ScriptLimits {
    fn default() -> Self {
        Self {
            time: Duration::from_secs(5),
            memory: 256 << 20,
        }
    }
}

/// What ended a script before its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stopped {
    Time,
    Memory,
    /// By its [`Watchdog`].
    Killed,
}

impl Stopped {
    pub(crate) const KILLED: &str = "Script killed by user with SCRIPT KILL...";
}

impl From<Stopped> for crate::Error {
    fn from(stopped: Stopped) -> Self {
        match stopped {
            Stopped::Time => Self::ScriptOutOfTime,
            Stopped::Memory => Self::ScriptOutOfMemory,
            Stopped::Killed => Self::Script(Stopped::KILLED.into()),
        }
    }
}

impl From<Stopped> for Refusal {
    fn from(stopped: Stopped) -> Self {
        Self::Failed(stopped.into())
    }
}

impl From<Stopped> for Reply {
    fn from(stopped: Stopped) -> Self {
        Self::error(format!("ERR {}", crate::Error::from(stopped)))
    }
}

/// Is asked whether to stop a script that runs long.
pub(crate) struct Watchdog<'a> {
    /// When it is first asked, if ever.
    pub(crate) after: Option<Duration>,
    /// It is given the time that the script has run.
    pub(crate) must_stop: &'a dyn Fn(Duration) -> bool,
    /// Where the script was stopped, such as `@user_script:3`.
    pub(crate) position: Cell<Option<String>>,
}

scoped_thread_local!(static WATCHDOG: for<'a> &'a Watchdog<'a>);

impl Watchdog<'_> {
    /// Watches the scripts that `work` runs.
    pub(crate) fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        WATCHDOG.set(self, work)
    }
}

fn with_watchdog<T>(ask: impl FnOnce(&Watchdog) -> T) -> Option<T> {
    WATCHDOG.is_set().then(|| WATCHDOG.with(|it| ask(it)))
}

pub(super) fn note_position(position: impl FnOnce() -> Option<String>) {
    with_watchdog(|it| it.position.set(it.position.take().or_else(position)));
}

struct Budget {
    started: Instant,
    time: Duration,
    /// When either the time is up or the watchdog is to be asked.
    alarm: Cell<Option<Instant>>,
    bytes_left: Cell<usize>,
    steps: Cell<usize>,
    did_heavy_work: Cell<bool>,
    stopped: Cell<Option<Stopped>>,
}

impl Budget {
    #[cold]
    fn on_alarm(&self) -> Option<Stopped> {
        let elapsed = self.started.elapsed();
        if elapsed >= self.time {
            return Some(Stopped::Time);
        }
        let next = self.time.min(elapsed + WATCHDOG_PERIOD);
        self.alarm.set(self.started.checked_add(next));
        with_watchdog(|it| (it.must_stop)(elapsed))?.then_some(Stopped::Killed)
    }
}

scoped_thread_local!(static BUDGET: Budget);

/// Runs `work` under `limits`. Everything else in this module is called from inside it.
pub(super) fn enforce<T>(limits: ScriptLimits, work: impl FnOnce() -> T) -> Result<T, Stopped> {
    let (started, watched_after) = (Instant::now(), with_watchdog(|it| it.after).flatten());
    let alarm = watched_after.map_or(limits.time, |after| after.min(limits.time));
    let budget = Budget {
        started,
        time: limits.time,
        alarm: Cell::new(started.checked_add(alarm)),
        bytes_left: Cell::new(limits.memory),
        steps: Cell::new(0),
        did_heavy_work: Cell::new(false),
        stopped: Cell::new(None),
    };
    let result = BUDGET.set(&budget, || with_stack(work));
    budget.stopped.get().map_or(Ok(result), Err)
}

/// Runs a step of a bounded recursion, on a new stack if this one is nearly full.
pub(super) fn with_stack<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_RESERVE, STACK_SEGMENT, step)
}

/// Ends the run, and returns the error that unwinds it.
pub(super) fn stop(reason: Stopped) -> Error {
    BUDGET.with(|budget| budget.stopped.set(budget.stopped.get().or(Some(reason))));
    Error::external(crate::Error::from(reason))
}

/// Fails if the run has been stopped or its time is up.
pub(super) fn check() -> Result<()> {
    let reason = BUDGET.with(|budget| {
        let is_due = || budget.alarm.get().is_some_and(|at| Instant::now() >= at);
        (budget.stopped.get()).or_else(|| is_due().then(|| budget.on_alarm())?)
    });
    reason.map_or(Ok(()), |reason| Err(stop(reason)))
}

/// Fails unless `bytes` more would fit beside what is reserved.
pub(super) fn check_room(bytes: usize) -> Result<()> {
    let fits = BUDGET.with(|budget| bytes <= budget.bytes_left.get());
    fits.then_some(()).ok_or_else(|| stop(Stopped::Memory))
}

/// Whether enough was spent since the last call to have made a long string.
pub(super) fn did_heavy_work() -> bool {
    BUDGET.with(|budget| budget.did_heavy_work.take())
}

/// Counts work, and [`check`]s after each few microseconds of it.
pub(super) fn spend(steps: usize) -> Result<()> {
    let is_due = BUDGET.with(|budget| {
        let total = budget.steps.get().saturating_add(steps);
        let is_due = total >= STEPS_PER_CHECK;
        budget
            .did_heavy_work
            .set(budget.did_heavy_work.get() || is_due);
        budget.steps.set(if is_due { 0 } else { total });
        is_due
    });
    if is_due { check() } else { Ok(()) }
}

/// Memory outside the Lua heap, counted against the limit until this is dropped.
#[derive(Default)]
pub(super) struct Reservation(usize);

impl Reservation {
    /// Takes `bytes` more, and counts the work of filling them.
    pub(super) fn grow(&mut self, bytes: usize) -> Result<()> {
        BUDGET
            .with(|budget| {
                let left = budget.bytes_left.get().checked_sub(bytes)?;
                budget.bytes_left.set(left);
                Some(())
            })
            .ok_or_else(|| stop(Stopped::Memory))?;
        self.0 += bytes;
        spend(bytes)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        BUDGET.with(|budget| budget.bytes_left.set(budget.bytes_left.get() + self.0));
    }
}

/// Text being built for a script, which cannot outgrow the limits.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Buffer {
    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() > self.reservation.0 - self.bytes.len() {
            self.reserve(bytes.len().max(BUFFER_STEP))?;
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    #[cold]
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.reservation.grow(bytes)?;
        self.bytes.reserve(bytes);
        Ok(())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
