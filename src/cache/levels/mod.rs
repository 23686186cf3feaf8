//! Both levels of one cache, in bytes: all that the handles with one name have in common.
//!
//! | module | job |
//! |---|---|
//! | `envelope` | what is stored, at either level |
//! | `local`, `flights` | the keyspace's entries, and the loads that are under way for them |
//! | `exchange`, `link`, `backlog` | calling the second level, knowing when to trust it, and what it is owed |
//! | `agenda`, `pool` | what is done later, and on which threads |

pub(super) mod agenda;
mod backlog;
pub(super) mod envelope;
pub(super) mod exchange;
pub(super) mod flights;
pub(super) mod link;
pub(super) mod local;
mod pool;

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use super::stats::{CacheStats, Counters, Event};
use super::waiting::{Caller, Promise};
use crate::sync::Arc;
use crate::{Bytes, Result};
use agenda::Agenda;
use backlog::Backlog;
use envelope::Envelope;
use flights::Marker;
use link::{Link, Linked};
use local::{Local, Sighting};
use pool::Pool;

const COURIERS: usize = 16;
const REFRESHERS: usize = 4;

/// A change to the levels, which may be made on another thread.
pub(crate) trait Write: FnOnce(&Arc<Levels>) -> Result<()> + Send + 'static {}

impl<F: FnOnce(&Arc<Levels>) -> Result<()> + Send + 'static> Write for F {}

pub(crate) struct Levels {
    pub(crate) local: Local,
    link: Option<Link>,
    pub(crate) counters: Counters,
    /// They call the second level for tasks and for the agenda.
    couriers: Pool,
    /// Apart from the couriers, so that a slow source does not hold up the second level.
    pub(crate) refreshers: Pool,
    pub(crate) agenda: Agenda,
}

impl Levels {
    pub(crate) fn new(name: &str, local: Local, link: Option<Link>) -> Self {
        Self {
            local,
            link,
            counters: Counters::new(name),
            couriers: Pool::new(COURIERS),
            refreshers: Pool::new(REFRESHERS),
            agenda: Agenda::default(),
        }
    }

    #[inline]
    pub(crate) fn linked(self: &Arc<Self>) -> Option<Linked<'_>> {
        let link = self.link.as_ref()?;
        Some(Linked { levels: self, link })
    }

    pub(crate) fn part_of(&self, key: &[u8]) -> usize {
        let part_of = |link: &Link| link.level.part_of(key) % link.parts();
        self.link.as_ref().map_or(0, part_of)
    }

    pub(crate) fn is_offline(&self, key: &[u8]) -> bool {
        (self.link.as_ref()).is_some_and(|link| !link.is_online(self.part_of(key)))
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let offline = |link: &Link| (0..link.parts()).filter(|&it| !link.is_online(it)).count();
        let (queued, parts_offline) = (self.link.as_ref())
            .map(|link| (link.queued(), offline(link)))
            .unwrap_or_default();
        CacheStats {
            queued,
            parts_offline,
            ..self.counters.totals()
        }
    }

    pub(crate) fn mark(&self, key: &[u8]) -> Marker {
        self.local.flights.mark(key, self.part_of(key))
    }

    /// Stores what was read under `marker` if the keyspace will have it. False if the marker is void.
    pub(crate) fn keep(&self, marker: &Marker, envelope: &Envelope, seen: Sighting) -> bool {
        (self.local.fill(marker, envelope, seen)).unwrap_or_else(|refusal| {
            self.counters.warn(Event::Refused, &refusal);
            true
        })
    }

    pub(crate) fn insert(
        self: &Arc<Self>,
        key: &Bytes,
        envelope: Envelope,
        offline_ttl: Duration,
    ) -> Result<()> {
        self.counters.count(Event::Insert);
        match self.linked() {
            Some(linked) => linked.insert(key, envelope, offline_ttl),
            None => (self.local.insert(key, &envelope, self.local.sighting(0)))
                .inspect_err(|refusal| self.counters.warn(Event::Refused, refusal)),
        }
    }

    pub(crate) fn invalidate(self: &Arc<Self>, key: &[u8]) -> Result<()> {
        self.counters.count(Event::Invalidation);
        let invalidate = |linked: Linked| linked.invalidate(self.part_of(key), Backlog::of(key));
        let remote = self.linked().map_or(Ok(()), invalidate);
        remote.and(self.local.remove(key))
    }

    pub(crate) fn invalidate_all(self: &Arc<Self>) -> Result<()> {
        self.counters.count(Event::Invalidation);
        let mut remote = Ok(());
        if let Some(linked) = self.linked() {
            for part in 0..linked.link.parts() {
                remote = remote.and(linked.invalidate(part, Backlog::Everything));
            }
        }
        remote.and(self.local.clear())
    }

    pub(crate) fn pin(self: &Arc<Self>, key: &Bytes) -> Result<()> {
        self.local.pin(key)?;
        self.linked().inspect(|linked| linked.persist(key));
        Ok(())
    }

    /// Runs a write that is durable when this returns, without blocking a task.
    pub(crate) async fn write(self: &Arc<Self>, caller: Caller, write: impl Write) -> Result<()> {
        let deferred = |levels: &Arc<Self>| levels.local.engine().defer(|| write(levels));
        let (written, ticket) = match self.link {
            Some(_) => self.blocking(caller, deferred).await,
            None => deferred(self),
        };
        let engine = self.local.engine();
        if caller == Caller::Task {
            poll_fn(|context| engine.poll_for(ticket, context.waker())).await;
        }
        written.and(engine.wait_for(ticket))
    }

    /// Runs a job that may block. Once begun it is finished, even if a task is dropped.
    pub(crate) async fn blocking<R: Send + 'static>(
        self: &Arc<Self>,
        caller: Caller,
        job: impl FnOnce(&Arc<Self>) -> R + Send + 'static,
    ) -> R {
        if caller == Caller::Thread {
            return job(self);
        }
        let result = Arc::new(Promise::new());
        let promise = result.clone();
        self.in_background(move |it| promise.keep(catch_unwind(AssertUnwindSafe(|| job(it)))));
        result.kept().await;
        let result = result.take().expect("the promise was kept");
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub(crate) fn in_background(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let levels = self.clone();
        self.couriers.run(move || job(&levels));
    }

    /// Ends the threads, and makes a last attempt at the invalidations that are owed.
    pub(crate) fn close(self: &Arc<Self>) {
        self.refreshers.discard_backlog();
        self.refreshers.close();
        self.couriers.close();
        for key in self.agenda.take_second_deletes() {
            let _ = self.local.remove(&key);
            if let Some(link) = &self.link {
                link.owe(self.part_of(&key), Backlog::of(&key));
            }
        }
        if let Some(linked) = self.linked() {
            (0..linked.link.parts()).for_each(|part| linked.replay(part));
            self.local.remove_pinned_copies();
        }
    }
}
