//! Counts of calls, errors and traffic, for `INFO`.
//!
//! Each thread counts on its own. Nobody else may write its tallies, so a reset only notes the
//! totals that later readings subtract.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::command::table::{MAX_ROWS, Row};
use crate::sync::{Instant, Merge, Mine, Mutex, PerThread, Tally};
use crate::{Bytes, Reply};

/// Reading the clock twice costs more than a `GET`, so after this many calls of a command on a
/// thread, one call in this many is timed and stands for all of them.
const TIMED_ONE_IN: i64 = 61;

/// How many different error codes a thread keeps apart.
const MAX_ERROR_CODES: usize = 128;

#[derive(Default, Clone, Copy, PartialEq)]
pub(in crate::command) struct Calls<T = i64> {
    pub(in crate::command) made: T,
    pub(in crate::command) nanoseconds: T,
    /// Refused before they ran, and so not among those made.
    pub(in crate::command) rejected: T,
    pub(in crate::command) failed: T,
}

#[derive(Default, Clone, Copy)]
pub(in crate::command) struct Traffic<T = i64> {
    pub(in crate::command) connections: T,
    pub(in crate::command) bytes_in: T,
    pub(in crate::command) bytes_out: T,
    pub(in crate::command) errors: T,
}

struct ThreadCounts {
    /// By the row's ID.
    calls: Box<[Calls<Tally>; MAX_ROWS]>,
    traffic: Traffic<Tally>,
    error_codes: Mutex<BTreeMap<Bytes, u64>>,
}

impl Default for ThreadCounts {
    fn default() -> Self {
        Self {
            calls: Box::new(std::array::from_fn(|_| Calls::default())),
            traffic: Traffic::default(),
            error_codes: Mutex::default(),
        }
    }
}

impl Merge for ThreadCounts {
    fn merge_into(&self, total: &Self) -> bool {
        for (code, count) in std::mem::take(&mut *self.error_codes.lock()) {
            *total.error_codes.lock().entry(code).or_default() += count;
        }
        std::iter::zip(self.tallies(), total.tallies()).all(|(it, total)| it.merge_into(total))
    }
}

impl ThreadCounts {
    fn tallies(&self) -> impl Iterator<Item = &Tally> {
        let (calls, it) = (self.calls.iter(), &self.traffic);
        let calls = calls.flat_map(|it| [&it.made, &it.nanoseconds, &it.rejected, &it.failed]);
        calls.chain([&it.connections, &it.bytes_in, &it.bytes_out, &it.errors])
    }
}

#[derive(Default)]
pub(in crate::command) struct Totals {
    /// In the order of the table's rows.
    pub(in crate::command) calls: Vec<Calls>,
    pub(in crate::command) traffic: Traffic,
}

pub(in crate::command) struct Counters {
    threads: PerThread<ThreadCounts>,
    at_reset: Mutex<Totals>,
}

/// When a timed call began, and how many calls it stands for.
pub(in crate::command) struct Stopwatch(Option<(Instant, i64)>);

impl Counters {
    pub(super) fn new() -> Self {
        Self {
            threads: PerThread::new(),
            at_reset: Mutex::default(),
        }
    }

    #[inline(always)]
    pub(in crate::command) fn begin_call(&self, row: &Row, must_time: bool) -> Stopwatch {
        let made = self.with_calls(row, |calls| calls.made.get());
        Stopwatch(match made {
            _ if must_time => Some((Instant::now(), 1)),
            ..TIMED_ONE_IN => Some((Instant::now(), 1)),
            _ => (made % TIMED_ONE_IN == 0).then(|| (Instant::now(), TIMED_ONE_IN)),
        })
    }

    /// Returns how long the call took, if it was timed.
    #[inline(always)]
    pub(in crate::command) fn end_call(&self, row: &Row, stopwatch: Stopwatch) -> Option<Duration> {
        self.with_calls(row, |calls| calls.made.add(1));
        let (began, weight) = stopwatch.0?;
        Some(self.count_time(row, began, weight))
    }

    #[cold]
    fn count_time(&self, row: &Row, began: Instant, weight: i64) -> Duration {
        let elapsed = began.elapsed();
        let nanoseconds = (elapsed.as_nanos() as i64).saturating_mul(weight);
        self.with_calls(row, |calls| calls.nanoseconds.add(nanoseconds));
        elapsed
    }

    /// For a call that is also counted as made.
    #[cold]
    pub(in crate::command) fn count_failure(&self, row: &Row) {
        self.with_calls(row, |calls| calls.failed.add(1));
    }

    pub(in crate::command) fn count_rejection(&self, row: &Row) {
        self.with_calls(row, |calls| calls.rejected.add(1));
    }

    #[inline]
    pub(in crate::command) fn count_if_error(&self, reply: &Reply) {
        if let Reply::Error(line) = reply {
            self.count_error(line);
        }
    }

    #[cold]
    pub(in crate::command) fn count_error(&self, line: &[u8]) {
        let mine = self.threads.mine();
        mine.traffic.errors.add(1);
        let code = line.split(u8::is_ascii_whitespace).next().unwrap_or(line);
        let mut codes = mine.error_codes.lock();
        if codes.len() < MAX_ERROR_CODES || codes.contains_key(code) {
            *codes.entry(code.into()).or_default() += 1;
        }
    }

    /// The calling thread's tallies.
    pub(in crate::command) fn traffic(&self) -> Mine<'_, Traffic<Tally>> {
        self.threads.mine().map(|it| &it.traffic)
    }

    /// What was counted since the last reset.
    pub(in crate::command) fn totals(&self) -> Totals {
        self.totals_since(&self.at_reset.lock())
    }

    pub(in crate::command) fn error_codes(&self) -> BTreeMap<Bytes, u64> {
        let mut totals = BTreeMap::new();
        for thread in self.threads.iter() {
            for (code, count) in &*thread.error_codes.lock() {
                *totals.entry(code.clone()).or_default() += count;
            }
        }
        totals
    }

    pub(in crate::command) fn reset(&self) {
        let mut at_reset = self.at_reset.lock();
        *at_reset = self.totals_since(&Totals::default());
        for thread in self.threads.iter() {
            thread.error_codes.lock().clear();
        }
    }

    fn totals_since(&self, start: &Totals) -> Totals {
        // Nothing is merged while the visit lasts.
        let mut visit = self.threads.iter();
        let threads: Vec<_> = visit.by_ref().collect();
        let sum = |tally: &dyn Fn(&ThreadCounts) -> &Tally| -> i64 {
            threads.iter().map(|thread| tally(thread).get()).sum()
        };
        let calls = |id: usize| {
            let start = start.calls.get(id).copied().unwrap_or_default();
            Calls {
                made: sum(&|it| &it.calls[id].made) - start.made,
                nanoseconds: sum(&|it| &it.calls[id].nanoseconds) - start.nanoseconds,
                rejected: sum(&|it| &it.calls[id].rejected) - start.rejected,
                failed: sum(&|it| &it.calls[id].failed) - start.failed,
            }
        };
        Totals {
            calls: (0..MAX_ROWS).map(calls).collect(),
            traffic: Traffic {
                connections: sum(&|it| &it.traffic.connections) - start.traffic.connections,
                bytes_in: sum(&|it| &it.traffic.bytes_in) - start.traffic.bytes_in,
                bytes_out: sum(&|it| &it.traffic.bytes_out) - start.traffic.bytes_out,
                errors: sum(&|it| &it.traffic.errors) - start.traffic.errors,
            },
        }
    }

    #[inline(always)]
    fn with_calls<R>(&self, row: &Row, count: impl FnOnce(&Calls<Tally>) -> R) -> R {
        // Checked first, so that nothing can panic while the thread's guard is alive.
        let id = row.id;
        assert!(id < MAX_ROWS);
        count(&self.threads.mine().calls[id])
    }
}
