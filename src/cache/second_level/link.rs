//! Whether each part of a second level can be trusted, and getting it there again.
//!
//! A part is online while its changes are being reported and it has received every invalidation.
//! Only then is it read. Each time it comes online, the local copies of its keys are dropped.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::backlog::Backlog;
use crate::cache::shared::Shared;
use crate::cache::stats::Event;
use crate::cache::{Change, Observer, SecondLevel};
use crate::engine::{Millis, random_id};
use crate::sync::{Arc, AtomicU64, Mutex, Ordering, Weak};
use crate::{Error, Result};

pub(crate) const MAX_PARTS: usize = 1 << 16;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Link {
    pub(crate) level: Box<dyn SecondLevel>,
    max_queued: usize,
    parts: Box<[Mutex<Part>]>,
    /// For each part, its number in the low bits and its era above. A copy counts only while its
    /// stamp is current, so a new era drops all of a part's copies in O(1). No era outlasts a
    /// restart, since nobody has been listening for changes.
    stamps: Box<[AtomicU64]>,
}

/// When, and under which stamp, an entry of the second level was known to be right.
#[derive(Clone, Copy)]
pub(crate) struct AsOf {
    pub(crate) stamp: u64,
    pub(crate) time: Millis,
}

/// What a local copy is worth, going by its stamp.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trust {
    Full,
    /// It may be out of date, so it is served only as stale.
    #[allow(dead_code)]
    Stale,
    None,
}

fn new_stamp(part: usize) -> u64 {
    (random_id() as u64).wrapping_mul(MAX_PARTS as u64) | part as u64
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
            stamps: (0..level.parts()).map(|it| new_stamp(it).into()).collect(),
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

    pub(crate) fn parts_offline(&self) -> usize {
        (0..self.parts()).filter(|&it| !self.is_online(it)).count()
    }

    #[inline]
    pub(crate) fn trust(&self, stamp: u64) -> Trust {
        let current = self.stamps.get(stamp as usize % MAX_PARTS);
        match current.is_some_and(|current| current.load(Ordering::Acquire) == stamp) {
            true => Trust::Full,
            false => Trust::None,
        }
    }
}

impl Shared {
    #[inline]
    pub(in crate::cache) fn linked(self: &Arc<Self>) -> Option<Linked<'_>> {
        let link = self.link.as_ref()?;
        Some(Linked { shared: self, link })
    }
}

/// A cache that has a second level. Its methods take users' keys, without the prefix.
#[derive(Clone, Copy)]
pub(crate) struct Linked<'a> {
    pub(crate) shared: &'a Arc<Shared>,
    pub(crate) link: &'a Link,
}

impl Linked<'_> {
    pub(crate) fn part_of(self, key: &[u8]) -> usize {
        self.link.level.part_of(&self.shared.full_key(key)) % self.link.parts()
    }

    pub(crate) fn is_offline(self, key: &[u8]) -> bool {
        !self.link.is_online(self.part_of(key))
    }

    /// The part's era, and whether the part is online in it.
    pub(crate) fn status(self, part: usize) -> (AsOf, bool) {
        let time = self.shared.now();
        let state = self.link.parts[part].lock();
        let stamp = self.link.stamps[part].load(Ordering::Acquire);
        (AsOf { stamp, time }, state.is_online())
    }

    /// Drops the copies of `part`, and what is being read for it.
    pub(crate) fn begin_era(self, part: usize) {
        self.link.stamps[part].store(new_stamp(part), Ordering::Release);
        (self.shared.flights).void_where(|key| self.part_of(key) == part);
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
        .inspect_err(|error| self.shared.counters.warn(Event::RemoteError, error))
    }

    pub(crate) fn apply(self, changes: &[Change]) -> Result<Vec<bool>> {
        self.call(changes.len(), |level| level.apply(changes))
    }

    pub(crate) fn deliver(self, part: usize, invalidations: &Backlog) -> Result<()> {
        let Backlog::Keys(keys) = invalidations else {
            let prefix = &self.shared.prefix;
            let clear = |level: &dyn SecondLevel| level.clear(part, prefix).map(|()| vec![()]);
            return self.call(1, clear).map(drop);
        };
        let keys = Vec::from_iter(keys.iter().map(|key| self.shared.full_key(key)));
        let deletions = keys.iter().map(|key| Change {
            key,
            expected: None,
            record: None,
        });
        self.apply(&Vec::from_iter(deletions)).map(drop)
    }

    /// Takes the part offline until it has received `invalidations`. Returns the error to report.
    pub(crate) fn queue(self, part: usize, invalidations: Backlog, cause: &Error) -> Error {
        self.link.owe(part, invalidations);
        self.shared.counters.warn(Event::Undelivered, cause);
        self.retry_later(part);
        Error::Undelivered(cause.to_string().into())
    }

    pub(crate) fn replay_all(self) {
        (0..self.link.parts()).for_each(|part| self.replay(part));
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
                self.shared.counters.add(Event::Replayed, backlog.len());
            }
            state = self.link.parts[part].lock();
            state.replaying = 0;
            if delivered.is_err() {
                state.backlog.add(backlog, self.link.max_queued);
                drop(state);
                return self.retry_later(part);
            }
            self.begin_era(part);
        }
    }

    fn retry_later(self, part: usize) {
        if !mem::replace(&mut self.link.parts[part].lock().retry_is_set, true) {
            self.shared.after(RETRY_PAUSE, move |shared| {
                shared.linked().inspect(|linked| linked.retry(part));
            });
        }
    }

    pub(crate) fn retry(self, part: usize) {
        self.link.parts[part].lock().retry_is_set = false;
        self.replay(part);
    }

    fn lose(self, part: usize) {
        let mut state = self.link.parts[part].lock();
        if mem::take(&mut state.is_tracked) {
            self.begin_era(part);
            drop(state);
            let cause = format_args!("part {part} no longer reports its changes");
            self.shared.counters.warn(Event::LinkLoss, &cause);
        }
    }

    fn regain(self, part: usize) {
        let mut state = self.link.parts[part].lock();
        self.begin_era(part);
        state.is_tracked = true;
        let is_owed = !state.backlog.is_empty();
        drop(state);
        if is_owed {
            self.shared.in_background(move |shared| {
                shared.linked().inspect(|linked| linked.replay(part));
            });
        }
    }
}

/// The cache, as its second level knows it.
pub(crate) struct InvalidationListener(pub(crate) Weak<Shared>);

impl InvalidationListener {
    fn with_part(&self, part: usize, react: impl FnOnce(Linked)) {
        if let Some(shared) = self.0.upgrade()
            && let Some(linked) = shared.linked().filter(|it| part < it.link.parts())
        {
            react(linked);
        }
    }
}

impl Observer for InvalidationListener {
    fn changed(&self, key: &[u8]) {
        if let Some(shared) = self.0.upgrade()
            && let Some(key) = key.strip_prefix(&*shared.prefix)
        {
            // No copy outlasts a restart, so nobody waits for this to be durable.
            let _ = shared.engine().defer(|| shared.remove(key));
            shared.counters.count(Event::RemoteChange);
        }
    }

    fn all_changed(&self, part: usize) {
        self.with_part(part, |linked| {
            linked.begin_era(part);
            linked.shared.counters.count(Event::RemoteChange);
        });
    }

    fn link_lost(&self, part: usize) {
        self.with_part(part, |linked| linked.lose(part));
    }

    fn link_back(&self, part: usize) {
        self.with_part(part, |linked| linked.regain(part));
    }
}
