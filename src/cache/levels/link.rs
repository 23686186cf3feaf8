//! Whether each part of a second level can be trusted, and getting it there again.
//!
//! A part is online while its changes are being reported and it has received every invalidation.
//! Only then is it read. Each time it comes online, the local copies of its keys are dropped.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::Levels;
use super::agenda::Chore;
use super::backlog::Backlog;
use super::local::Sighting;
use crate::cache::stats::Event;
use crate::cache::{Change, Observer, SecondLevel};
use crate::sync::{Arc, Mutex, Weak};
use crate::{Bytes, Error, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Link {
    pub(crate) level: Box<dyn SecondLevel>,
    max_queued: usize,
    parts: Box<[Mutex<Part>]>,
}

#[derive(Default)]
struct Part {
    is_tracked: bool,
    backlog: Backlog,
    /// How many invalidations have been taken from the backlog to be delivered.
    replaying: usize,
    retry_is_set: bool,
}

impl Part {
    fn queued(&self) -> usize {
        self.backlog.len() + self.replaying
    }

    fn is_online(&self) -> bool {
        self.is_tracked && self.queued() == 0
    }
}

impl Link {
    pub(crate) fn new(level: Box<dyn SecondLevel>, max_queued: usize) -> Self {
        Self {
            parts: (0..level.parts()).map(|_| Mutex::default()).collect(),
            level,
            max_queued,
        }
    }

    pub(crate) fn parts(&self) -> usize {
        self.parts.len()
    }

    pub(crate) fn queued(&self) -> usize {
        self.parts.iter().map(|part| part.lock().queued()).sum()
    }

    pub(crate) fn owe(&self, part: usize, invalidations: Backlog) {
        let backlog = &mut self.parts[part].lock().backlog;
        backlog.add(invalidations, self.max_queued);
    }

    pub(crate) fn is_online(&self, part: usize) -> bool {
        self.parts[part].lock().is_online()
    }
}

/// A cache that has a second level.
#[derive(Clone, Copy)]
pub(crate) struct Linked<'a> {
    pub(crate) levels: &'a Arc<Levels>,
    pub(crate) link: &'a Link,
}

impl Linked<'_> {
    /// The part's era, and whether the part is online in it.
    pub(crate) fn status(self, part: usize) -> (Sighting, bool) {
        loop {
            let seen = self.levels.local.sighting(part);
            let state = self.link.parts[part].lock();
            if self.levels.local.is_current(seen.stamp) {
                return (seen, state.is_online());
            }
        }
    }

    /// Makes a call of the second level that has `answers` answers. A panic is an error too.
    pub(crate) fn call<R>(
        self,
        answers: usize,
        call: impl FnOnce(&dyn SecondLevel) -> Result<Vec<R>>,
    ) -> Result<Vec<R>> {
        let broken = |how: &str| Err(Error::SecondLevel(how.into()));
        match catch_unwind(AssertUnwindSafe(|| call(&*self.link.level))) {
            Ok(Ok(given)) if given.len() != answers => {
                broken("it gave too few or too many answers")
            }
            Ok(result) => result,
            Err(_) => broken("it panicked"),
        }
        .inspect_err(|error| self.levels.counters.warn(Event::RemoteError, error))
    }

    pub(crate) fn apply(self, changes: &[Change]) -> Result<Vec<bool>> {
        self.call(changes.len(), |level| level.apply(changes))
    }

    pub(crate) fn deliver(self, part: usize, invalidations: &Backlog) -> Result<()> {
        let Backlog::Keys(keys) = invalidations else {
            let prefix = &self.levels.local.prefix;
            let clear = |level: &dyn SecondLevel| level.clear(part, prefix).map(|()| vec![()]);
            return self.call(1, clear).map(drop);
        };
        let deletion = |key| Change {
            key: Bytes::as_ref(key),
            expected: None,
            record: None,
        };
        self.apply(&Vec::from_iter(keys.iter().map(deletion)))
            .map(drop)
    }

    /// Takes the part offline until it has received `invalidations`. Returns the error to report.
    pub(crate) fn queue(self, part: usize, invalidations: Backlog, cause: &Error) -> Error {
        self.link.owe(part, invalidations);
        self.levels.counters.warn(Event::Undelivered, cause);
        self.retry_later(part);
        Error::Undelivered(cause.to_string().into())
    }

    /// Delivers the part's backlog, unless another thread is doing that.
    pub(crate) fn replay(self, part: usize) {
        let mut state = self.link.parts[part].lock();
        while state.replaying == 0 && !state.backlog.is_empty() {
            let backlog = mem::take(&mut state.backlog);
            state.replaying = backlog.len();
            drop(state);
            let delivered = self.deliver(part, &backlog);
            if delivered.is_ok() {
                self.levels.counters.add(Event::Replayed, backlog.len());
            }
            state = self.link.parts[part].lock();
            state.replaying = 0;
            if delivered.is_err() {
                state.backlog.add(backlog, self.link.max_queued);
                drop(state);
                return self.retry_later(part);
            }
            self.levels.local.begin_era(part);
        }
    }

    fn retry_later(self, part: usize) {
        if !mem::replace(&mut self.link.parts[part].lock().retry_is_set, true) {
            self.levels.schedule(RETRY_PAUSE, Chore::Retry { part });
        }
    }

    pub(crate) fn retry(self, part: usize) {
        self.link.parts[part].lock().retry_is_set = false;
        self.replay(part);
    }

    fn lose(self, part: usize) {
        let mut state = self.link.parts[part].lock();
        if mem::take(&mut state.is_tracked) {
            self.levels.local.begin_era(part);
            drop(state);
            let cause = format_args!("part {part} no longer reports its changes");
            self.levels.counters.warn(Event::LinkLoss, &cause);
        }
    }

    fn regain(self, part: usize) {
        let mut state = self.link.parts[part].lock();
        self.levels.local.begin_era(part);
        state.is_tracked = true;
        let is_owed = !state.backlog.is_empty();
        drop(state);
        if is_owed {
            self.levels.in_background(move |levels| {
                levels.linked().inspect(|linked| linked.replay(part));
            });
        }
    }
}

/// The cache, as its second level knows it.
pub(crate) struct Ear(pub(crate) Weak<Levels>);

impl Ear {
    fn hear(&self, part: usize, react: impl FnOnce(Linked)) {
        if let Some(levels) = self.0.upgrade()
            && let Some(linked) = levels.linked().filter(|it| part < it.link.parts())
        {
            react(linked);
        }
    }
}

impl Observer for Ear {
    fn changed(&self, key: &[u8]) {
        if let Some(levels) = self.0.upgrade()
            && key.starts_with(&levels.local.prefix)
        {
            // A copy that cannot be removed is disowned, and none outlasts a restart.
            let _ = levels.local.engine().defer(|| levels.local.remove(key));
            levels.counters.count(Event::RemoteChange);
        }
    }

    fn all_changed(&self, part: usize) {
        self.hear(part, |Linked { levels, .. }| {
            levels.local.begin_era(part);
            levels.counters.count(Event::RemoteChange);
        });
    }

    fn link_lost(&self, part: usize) {
        self.hear(part, |linked| linked.lose(part));
    }

    fn link_back(&self, part: usize) {
        self.hear(part, |linked| linked.regain(part));
    }
}
