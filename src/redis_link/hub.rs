//! Where a link's users and its threads meet: the queue of jobs, and what is known of the servers.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use redis::{ErrorKind, RedisError, RedisResult, Value};

use super::audience::Audience;
use super::layout::{Layout, Request};
use crate::sync::{Arc, Background, Condvar, Instant, Mutex, thread_local};

/// About the most requests that are sent before their replies are read.
pub(super) const PIPELINE_LENGTH: usize = 256;

thread_local! {
    static IS_OF_A_LINK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    pub(super) timeout: Duration,
    pub(super) ping_interval: Duration,
}

/// Requests, and who wants their replies. A server's refusal is a reply like any other.
pub(super) struct Job {
    pub(super) requests: Vec<Request>,
    done: Box<dyn FnOnce(RedisResult<Vec<Value>>) + Send>,
}

impl Job {
    pub(super) fn new(
        requests: Vec<Request>,
        done: impl FnOnce(RedisResult<Vec<Value>>) + Send + 'static,
    ) -> Self {
        let done = Box::new(done);
        Self { requests, done }
    }

    pub(super) fn finish(self, replies: RedisResult<Vec<Value>>) {
        let _ = catch_unwind(AssertUnwindSafe(|| (self.done)(replies)));
    }
}

pub(super) struct Hub {
    pub(super) timing: Timing,
    pub(super) audience: Audience,
    state: Mutex<State>,
    for_dispatcher: Condvar,
    for_scout: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Why the last attempt to connect failed. While there is one, jobs fail at once.
    outage: Option<RedisError>,
    /// The scout's latest report.
    layout: Option<RedisResult<Arc<Layout>>>,
    has_news: bool,
    is_layout_doubted: bool,
    is_stopped: bool,
}

impl Hub {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            audience: Audience::default(),
            state: Mutex::default(),
            for_dispatcher: Condvar::new(),
            for_scout: Condvar::new(),
        }
    }

    pub(super) fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> RedisResult<Background> {
        let (hub, thread) = (self.clone(), Background::default());
        thread.start("larder-redis", move || {
            IS_OF_A_LINK.with(|it| it.set(true));
            work(&hub);
        })?;
        Ok(thread)
    }

    pub(super) fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.for_dispatcher.notify_one();
        self.for_scout.notify_one();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }

    pub(super) fn submit(&self, job: Job) {
        let mut state = self.state.lock();
        if let Some(error) = state.outage.clone() {
            drop(state);
            return job.finish(Err(error));
        }
        state.jobs.push_back(job);
        drop(state);
        self.for_dispatcher.notify_one();
    }

    /// Waits for jobs, for news or until `deadline`. `None` once it is stopped and all is done.
    pub(super) fn next_jobs(&self, deadline: Instant) -> Option<Vec<Job>> {
        let mut state = self.state.lock();
        let idle = |it: &mut State| it.jobs.is_empty() && !it.has_news && !it.is_stopped;
        (self.for_dispatcher).wait_while_until(&mut state, idle, deadline);
        state.has_news = false;
        let (mut jobs, mut length) = (Vec::new(), 0);
        while length < PIPELINE_LENGTH
            && let Some(job) = state.jobs.pop_front()
        {
            length += job.requests.len();
            jobs.push(job);
        }
        (!state.is_stopped || !jobs.is_empty()).then_some(jobs)
    }

    /// Has the dispatcher look at its listeners.
    pub(super) fn alert(&self) {
        self.state.lock().has_news = true;
        self.for_dispatcher.notify_one();
    }

    /// Fails the jobs that wait, and all that come before [`end_outage`](Self::end_outage).
    pub(super) fn begin_outage(&self, error: &RedisError) {
        let mut state = self.state.lock();
        state.outage = Some(error.clone());
        let jobs = mem::take(&mut state.jobs);
        drop(state);
        for job in jobs {
            job.finish(Err(error.clone()));
        }
    }

    pub(super) fn end_outage(&self) {
        self.state.lock().outage = None;
    }

    /// Where the primaries are. The scout's first report is waited for.
    pub(super) fn layout(&self) -> RedisResult<Arc<Layout>> {
        let mut state = self.state.lock();
        if state.layout.is_none() {
            let unknown = |it: &mut State| it.layout.is_none() && !it.is_stopped;
            (self.for_dispatcher).wait_while_for(&mut state, unknown, self.timing.timeout);
        }
        let unknown = || Err((ErrorKind::Io, "no server has named the primary yet").into());
        state.layout.clone().unwrap_or_else(unknown)
    }

    pub(super) fn publish(&self, layout: RedisResult<Arc<Layout>>) {
        let mut state = self.state.lock();
        state.has_news |= match (&state.layout, &layout) {
            (Some(Ok(old)), Ok(new)) => !Arc::ptr_eq(old, new),
            (Some(Err(_)), Err(_)) => false,
            _ => true,
        };
        state.layout = Some(layout);
        self.for_dispatcher.notify_one();
    }

    /// Has the scout look again now.
    pub(super) fn doubt_layout(&self) {
        self.state.lock().is_layout_doubted = true;
        self.for_scout.notify_one();
    }

    /// Waits for `period` or for a doubt, and returns whether there was one. `None` once stopped.
    pub(super) fn next_doubt(&self, period: Duration) -> Option<bool> {
        let mut state = self.state.lock();
        let idle = |it: &mut State| !it.is_layout_doubted && !it.is_stopped;
        self.for_scout.wait_while_for(&mut state, idle, period);
        (!state.is_stopped).then(|| mem::take(&mut state.is_layout_doubted))
    }
}

/// A link's threads run users' code, such as a removal listener. That must not wait for them.
pub(crate) fn check_may_wait() -> RedisResult<()> {
    match IS_OF_A_LINK.with(Cell::get) {
        true => Err((ErrorKind::Client, "a link's own thread cannot wait for it").into()),
        false => Ok(()),
    }
}

pub(crate) fn closed() -> RedisError {
    (ErrorKind::Io, "the link is closed").into()
}
