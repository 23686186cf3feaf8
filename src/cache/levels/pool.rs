//! A few threads for what a caller must not wait for. They start on demand.

use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sync::{Arc, Background, Condvar, Mutex};

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Pool {
    max_threads: usize,
    threads: Background,
    desk: Arc<Desk>,
}

#[derive(Default)]
struct Desk {
    state: Mutex<State>,
    new_job: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    idle: usize,
    closed: bool,
}

impl Pool {
    pub(crate) fn new(max_threads: usize) -> Self {
        Self {
            max_threads,
            threads: Background::default(),
            desk: Arc::default(),
        }
    }

    /// Runs `job` on a thread of the pool, or on this one if there is none to be had.
    pub(crate) fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.desk.state.lock();
        if state.jobs.len() >= state.idle {
            let desk = self.desk.clone();
            let _ =
                (self.threads).start_up_to(self.max_threads, "larder-cache", move || desk.work());
        }
        if state.closed || !self.threads.is_running() {
            drop(state);
            return job();
        }
        state.jobs.push_back(Box::new(job));
        self.desk.new_job.notify_one();
    }

    /// Drops the jobs that have not begun.
    pub(crate) fn discard_backlog(&self) {
        let _dropped_after_unlocking = mem::take(&mut self.desk.state.lock().jobs);
    }

    /// Ends the threads once every job is done, and waits for that.
    pub(crate) fn close(&self) {
        self.desk.state.lock().closed = true;
        self.desk.new_job.notify_all();
        self.threads.join();
    }
}

impl Desk {
    fn work(&self) {
        while let Some(job) = self.next_job() {
            let _left_to_the_panic_hook = catch_unwind(AssertUnwindSafe(job));
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = self.state.lock();
        state.idle += 1;
        let has_to_wait = |state: &mut State| state.jobs.is_empty() && !state.closed;
        self.new_job.wait_while(&mut state, has_to_wait);
        state.idle -= 1;
        state.jobs.pop_front()
    }
}
