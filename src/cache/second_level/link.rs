//! Whether each part of a second level can be trusted, and getting it there again.
//!
//! A part is online while its changes are being reported and it has received every invalidation.
//! Only then is it read. An outage lasts from the loss of its link until it is online again. The
//! copies from before it are trusted for `offline_trust`, are stale after that, and end with it.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::invalidations::{Invalidations, RecentWrites};
use crate::cache::settings::Settings;
use crate::cache::shared::Shared;
use crate::cache::stats::Event;
use crate::cache::store::millis;
use crate::cache::{Change, Observer, SecondLevel};
use crate::engine::{Engine, Millis, random_id};
use crate::sync::{Arc, AtomicI64, AtomicU64, Mutex, Ordering, Weak};
use crate::{Bytes, Cause, Error, Result};

pub(crate) const MAX_PARTS: usize = 1 << 16;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Link {
    pub(crate) level: Box<dyn SecondLevel>,
    /// Those of the cache's first handle.
    pub(super) settings: Settings,
    parts: Box<[Mutex<Part>]>,
    epochs: Box<[Epochs]>,
    /// The longest time to live that the cache has been seen to have in the second level.
    longest_ttl: AtomicI64,
}

/// A stamp has a part's number in its low bits and an epoch above. A copy counts only while its stamp
/// is one of these, so a new epoch drops all of a part's copies in O(1). No epoch outlasts a restart,
/// since nobody has been listening for changes. They change under the lock of the [`Part`].
struct Epochs {
    current: AtomicU64,
    before_outage: AtomicU64,
    /// The uptime at which the copies from before the outage turn stale.
    trusted_until: AtomicI64,
}

/// When, and under which stamp, an entry of the second level was known to be right.
#[derive(Clone, Copy)]
pub(crate) struct AsOf {
    pub(crate) stamp: u64,
    pub(crate) time: Millis,
}

impl AsOf {
    pub(super) fn age_at(self, time: Millis) -> Duration {
        Duration::from_millis(time.saturating_sub(self.time).max(0) as u64)
    }
}

/// What a local copy is worth, going by its stamp.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trust {
    Full,
    /// It may be out of date, so it is served only as stale.
    Stale,
    None,
}

fn new_stamp(part: usize) -> u64 {
    (random_id() as u64).wrapping_mul(MAX_PARTS as u64) | part as u64
}

#[derive(Default)]
struct Part {
    is_tracked: bool,
    /// False from the start, and from each loss of the link, until the part is online again.
    has_recovered: bool,
    queue: Invalidations,
    recent: RecentWrites,
    /// How many invalidations have been taken from the queue to be delivered.
    replaying: usize,
    retry_is_set: bool,
}

impl Part {
    fn queued(&self) -> usize {
        self.queue.len() + self.replaying
    }

    fn is_online(&self) -> bool {
        self.is_tracked && self.queued() == 0
    }
}

impl Link {
    pub(in crate::cache) fn new(level: Box<dyn SecondLevel>, settings: Settings) -> Self {
        let epochs = |part| Epochs {
            current: new_stamp(part).into(),
            before_outage: new_stamp(part).into(),
            trusted_until: Millis::MIN.into(),
        };
        Self {
            parts: (0..level.parts()).map(|_| Mutex::default()).collect(),
            epochs: (0..level.parts()).map(epochs).collect(),
            longest_ttl: millis(settings.ttl.saturating_add(settings.serve_stale)).into(),
            level,
            settings,
        }
    }

    pub(crate) fn parts(&self) -> usize {
        self.parts.len()
    }

    pub(crate) fn queued(&self) -> usize {
        self.parts.iter().map(|part| part.lock().queued()).sum()
    }

    pub(crate) fn enqueue(&self, part: usize, invalidations: Invalidations) {
        let queue = &mut self.parts[part].lock().queue;
        queue.add(invalidations, self.settings.max_queued_invalidations);
    }

    pub(crate) fn is_online(&self, part: usize) -> bool {
        self.parts[part].lock().is_online()
    }

    pub(crate) fn parts_offline(&self) -> usize {
        (0..self.parts()).filter(|&it| !self.is_online(it)).count()
    }

    pub(super) fn note_ttl(&self, ttl: Option<Duration>) {
        let ttl = ttl.map_or(Millis::MAX, millis);
        if ttl > self.longest_ttl.load(Ordering::Relaxed) {
            self.longest_ttl.fetch_max(ttl, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn trust(&self, stamp: u64, engine: &Engine) -> Trust {
        match self.epochs.get(stamp as usize % MAX_PARTS) {
            Some(epochs) if epochs.current.load(Ordering::Acquire) == stamp => Trust::Full,
            Some(epochs) => epochs.trust_in_earlier(stamp, engine),
            None => Trust::None,
        }
    }
}

impl Epochs {
    #[cold]
    fn trust_in_earlier(&self, stamp: u64, engine: &Engine) -> Trust {
        let is_trusted = engine.uptime() < self.trusted_until.load(Ordering::Acquire);
        match self.before_outage.load(Ordering::Acquire) == stamp {
            true if is_trusted => Trust::Full,
            true => Trust::Stale,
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
        self.part_of_name(&self.shared.full_key(key))
    }

    /// The key under which the second level usually has the entry.
    pub(super) fn name_of(self, key: &[u8]) -> Bytes {
        self.shared.full_key(key)[..].into()
    }

    pub(super) fn part_of_name(self, name: &[u8]) -> usize {
        self.link.level.part_of(name) % self.link.parts()
    }

    pub(crate) fn is_offline(self, key: &[u8]) -> bool {
        !self.link.is_online(self.part_of(key))
    }

    /// The part's epoch, and whether the part is online in it.
    pub(crate) fn status(self, part: usize) -> (AsOf, bool) {
        let time = self.shared.now();
        let state = self.link.parts[part].lock();
        let stamp = self.link.epochs[part].current.load(Ordering::Acquire);
        (AsOf { stamp, time }, state.is_online())
    }

    /// How much longer the part's copies are trusted, if it has an outage.
    pub(super) fn trust_left(self, part: usize) -> Duration {
        let until = self.link.epochs[part].trusted_until.load(Ordering::Acquire);
        Duration::from_millis(until.saturating_sub(self.uptime()).max(0) as u64)
    }

    /// Drops the copies of `part`, and what is being read for it.
    pub(super) fn drop_copies(self, part: usize) {
        let _state = self.link.parts[part].lock();
        self.begin_epoch(part, new_stamp(part));
    }

    /// Of the present copies, it keeps only those that have the stamp `kept`.
    fn begin_epoch(self, part: usize, kept: u64) {
        let epochs = &self.link.epochs[part];
        epochs.before_outage.store(kept, Ordering::Release);
        epochs.current.store(new_stamp(part), Ordering::Release);
        (self.shared.flights).void_where(|key| self.part_of(key) == part);
    }

    fn uptime(self) -> Millis {
        self.shared.engine().uptime()
    }

    /// Notes writes that are about to be sent, in case the part loses them.
    pub(super) fn remember(self, part: usize, writes: &Invalidations) {
        let (now, bound) = (self.uptime(), self.link.settings.max_queued_invalidations);
        (self.link.parts[part].lock().recent).add(writes, now, self.horizon(now), bound);
    }

    fn repeat_recent_writes(self, part: usize) {
        let horizon = self.horizon(self.uptime());
        let invalidations = self.link.parts[part].lock().recent.to_repeat(horizon);
        self.link.enqueue(part, invalidations);
    }

    /// What was written before this has expired by `now`.
    fn horizon(self, now: Millis) -> Millis {
        now.saturating_sub(self.link.longest_ttl.load(Ordering::Relaxed))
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

    pub(crate) fn deliver(self, part: usize, invalidations: &Invalidations) -> Result<()> {
        let Invalidations::Keys(keys) = invalidations else {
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
    pub(crate) fn queue_undelivered(
        self,
        part: usize,
        invalidations: Invalidations,
        cause: Error,
    ) -> Error {
        self.link.enqueue(part, invalidations);
        self.shared.counters.warn(Event::Undelivered, &cause);
        self.retry_later(part);
        Error::Undelivered(Cause::new(cause))
    }

    pub(crate) fn replay_all(self) {
        (0..self.link.parts()).for_each(|part| self.replay(part));
    }

    /// Delivers the part's queue, unless another thread is doing that.
    pub(crate) fn replay(self, part: usize) {
        let mut state = self.link.parts[part].lock();
        while state.replaying == 0 && !state.queue.is_empty() {
            let queue = mem::take(&mut state.queue);
            state.replaying = queue.len();
            drop(state);
            let delivered = self.deliver(part, &queue);
            if delivered.is_ok() {
                self.shared.counters.add(Event::Replayed, queue.len());
            }
            state = self.link.parts[part].lock();
            state.replaying = 0;
            if delivered.is_err() {
                state
                    .queue
                    .add(queue, self.link.settings.max_queued_invalidations);
                drop(state);
                return self.retry_later(part);
            }
            self.recover_if_online(part, &mut state);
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

    fn on_link_lost(self, part: usize) {
        let (mut state, epochs) = (self.link.parts[part].lock(), &self.link.epochs[part]);
        if mem::take(&mut state.has_recovered) {
            let until = (self.uptime()).saturating_add(millis(self.link.settings.offline_trust));
            epochs.trusted_until.store(until, Ordering::Release);
            self.begin_epoch(part, epochs.current.load(Ordering::Acquire));
        }
        if mem::take(&mut state.is_tracked) {
            drop(state);
            let cause = format_args!("part {part} no longer reports its changes");
            self.shared.counters.warn(Event::LinkLoss, &cause);
        }
    }

    fn on_link_back(self, part: usize) {
        let mut state = self.link.parts[part].lock();
        state.is_tracked = true;
        self.recover_if_online(part, &mut state);
        let has_queue = !state.queue.is_empty();
        drop(state);
        if has_queue {
            self.shared.in_background(move |shared| {
                shared.linked().inspect(|linked| linked.replay(part));
            });
        }
    }

    /// Drops all that was kept or loaded while the part was offline, once it is not.
    fn recover_if_online(self, part: usize, state: &mut Part) {
        if state.is_online() {
            state.has_recovered = true;
            self.begin_epoch(part, new_stamp(part));
            (self.link.epochs[part].trusted_until).store(Millis::MIN, Ordering::Release);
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
            linked.drop_copies(part);
            linked.shared.counters.count(Event::RemoteChange);
        });
    }

    fn link_lost(&self, part: usize) {
        self.with_part(part, |linked| linked.on_link_lost(part));
    }

    fn rolled_back(&self, part: usize) {
        self.with_part(part, |linked| linked.repeat_recent_writes(part));
    }

    fn link_back(&self, part: usize) {
        self.with_part(part, |linked| linked.on_link_back(part));
    }
}
