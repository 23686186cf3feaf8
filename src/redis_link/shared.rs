//! What a link's users and its threads share: the queue of jobs, and what is known of the servers.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use redis::{ConnectionAddr, Value};

use super::LinkResult;
use super::request::Request;
use super::subscribers::Subscribers;
use super::topology::Topology;
use crate::Cause;
use crate::sync::{Arc, Background, Instant, Mutex, Oneshot, PerProcess, WorkQueue};
use crate::sync::{block_until, contain_panic, thread_local};

/// The most attempts to connect to one address that may be hanging at once.
const MAX_ATTEMPTS: usize = 4;

thread_local! {
    static IS_LINK_THREAD: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) timeout: Duration,
    pub(super) ping_interval: Duration,
    pub(super) prefix: String,
}

/// One reply for each request, which may be the server's refusal, or why there are none.
pub(crate) type Replies = LinkResult<Vec<LinkResult<Value>>>;

/// Requests, and who wants their replies.
pub(super) struct Job {
    pub(super) requests: Vec<Request>,
    pub(super) done: Box<dyn FnOnce(Replies) + Send>,
}

impl Job {
    pub(super) fn finish(self, replies: Replies) {
        contain_panic(|| (self.done)(replies));
    }
}

pub(super) struct Shared {
    pub(super) settings: Settings,
    pub(super) subscribers: Subscribers,
    /// The dispatcher waits here. It is interrupted when a connection ends or the topology changes.
    pub(super) jobs: WorkQueue<Job>,
    /// The discovery thread waits here for a reason to look again at once.
    pub(super) lookups: WorkQueue<()>,
    /// Why a primary does not report changes, if one does not.
    pub(super) tracking_refusal: Mutex<Option<Cause>>,
    /// Why the last attempt to connect failed. While there is a reason, jobs fail at once.
    outage: Mutex<Option<Cause>>,
    topology: Mutex<LinkResult<Arc<Topology>>>,
    first_lookup: Oneshot<()>,
    /// Each attempt to connect holds a clone of its address's `Arc`.
    attempts: Mutex<HashMap<String, Arc<()>>>,
    /// A forked child has none of the link's threads.
    process: PerProcess<()>,
}

impl Shared {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            subscribers: Subscribers::new(settings.prefix.as_bytes()),
            settings,
            jobs: WorkQueue::default(),
            lookups: WorkQueue::default(),
            tracking_refusal: Mutex::default(),
            outage: Mutex::default(),
            topology: Mutex::new(Err("no server has named the primary yet".into())),
            first_lookup: Oneshot::default(),
            attempts: Mutex::default(),
            process: PerProcess::default(),
        }
    }

    pub(super) fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> LinkResult<Background> {
        let (shared, thread) = (self.clone(), Background::default());
        let started = thread.start("larder-redis", move || {
            IS_LINK_THREAD.with(|it| it.set(true));
            work(&shared);
        });
        started.map(|()| thread).map_err(Cause::new)
    }

    /// Runs `connect` on a thread of its own, and gives up on it after the timeout. Neither the
    /// lookup of a host name nor native TLS's handshake can be given a timeout.
    pub(super) fn connect_in_time<T: Send + 'static>(
        self: &Arc<Self>,
        address: &ConnectionAddr,
        connect: impl FnOnce(&Arc<Self>) -> LinkResult<T> + Send + 'static,
    ) -> LinkResult<T> {
        let mut attempts = self.attempts.lock();
        attempts.retain(|_, attempt| Arc::strong_count(attempt) > 1);
        let attempt = attempts.entry(address.to_string()).or_default().clone();
        drop(attempts);
        let outcome = Arc::new(Oneshot::default());
        if Arc::strong_count(&attempt) <= 1 + MAX_ATTEMPTS {
            let outcome = outcome.clone();
            self.spawn(move |shared| {
                outcome.set(connect(shared));
                drop(attempt);
            })?;
        }
        block_until(Some(self.deadline()), outcome.wait());
        outcome.take().unwrap_or_else(|| Err(self.timed_out()))
    }

    /// When a wait that begins now must end.
    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.settings.timeout
    }

    pub(super) fn timed_out(&self) -> Cause {
        format!("timed out after {:?}", self.settings.timeout).into()
    }

    /// Tells the threads to end once the queued jobs are done.
    pub(super) fn stop(&self) {
        self.jobs.close();
        self.lookups.close();
        self.first_lookup.set(());
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.jobs.is_closed()
    }

    pub(super) fn submit(&self, job: Job) {
        if self.process.is_inherited() {
            let cause = "the link belongs to the process that this one was forked from";
            return job.finish(Err(cause.into()));
        }
        let outage = self.outage.lock();
        let refused = match &*outage {
            Some(cause) => Err((job, cause.clone())),
            None => self.jobs.push(job).map_err(|job| (job, closed())),
        };
        drop(outage);
        if let Err((job, cause)) = refused {
            job.finish(Err(cause));
        }
    }

    /// Fails the jobs that wait, and all that come before [`end_outage`](Self::end_outage).
    pub(super) fn begin_outage(&self, cause: &Cause) {
        *self.outage.lock() = Some(cause.clone());
        for job in self.jobs.drain() {
            job.finish(Err(cause.clone()));
        }
    }

    pub(super) fn end_outage(&self) {
        *self.outage.lock() = None;
    }

    pub(super) fn topology(&self) -> LinkResult<Arc<Topology>> {
        self.topology.lock().clone()
    }

    pub(super) fn await_first_lookup(&self) {
        block_until(Some(self.deadline()), self.first_lookup.wait());
    }

    pub(super) fn set_topology(&self, new: LinkResult<Arc<Topology>>) {
        let mut topology = self.topology.lock();
        let address = |it: &LinkResult<_>| it.as_ref().ok().map(Arc::as_ptr);
        let has_changed = address(&topology) != address(&new);
        *topology = new;
        drop(topology);
        self.first_lookup.set(());
        if has_changed {
            self.jobs.interrupt();
        }
    }

    /// Has the discovery thread, if there is one, look again now.
    pub(super) fn doubt_topology(&self) {
        if self.lookups.backlog() == 0 {
            let _ = self.lookups.push(());
        }
    }
}

/// A link's threads run users' code, such as a removal listener. That must not wait for them.
pub(crate) fn check_may_wait() -> LinkResult<()> {
    match IS_LINK_THREAD.with(Cell::get) {
        true => Err("a link's own thread cannot wait for it".into()),
        false => Ok(()),
    }
}

pub(super) fn closed() -> Cause {
    "the link is closed".into()
}
