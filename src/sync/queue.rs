//! The queue that every background thread waits on, and a pool of threads that share one.

use std::collections::VecDeque;
use std::mem;

use super::{Arc, Background, Instant, Mutex, MutexGuard, PerProcess, contain_panic, thread};

pub(super) type Job = Box<dyn FnOnce() + Send>;

/// A consumer's loop is `while let Some(items) = queue.take(limit, deadline)`.
///
/// Idle consumers park by themselves. A condition variable would keep them in parking_lot's global
/// table, where a forked child would find threads that it does not have.
pub(crate) struct WorkQueue<T> {
    state: PerProcess<Mutex<State<T>>>,
}

struct State<T> {
    items: VecDeque<T>,
    idle_consumers: usize,
    /// The idle consumers that nobody has unparked yet.
    parked: Vec<thread::Thread>,
    is_interrupted: bool,
    is_closed: bool,
}

impl<T> Default for WorkQueue<T> {
    fn default() -> Self {
        let state = PerProcess::default();
        Self { state }
    }
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self {
            items: VecDeque::new(),
            idle_consumers: 0,
            parked: Vec::new(),
            is_interrupted: false,
            is_closed: false,
        }
    }
}

fn unpark_one<T>(mut state: MutexGuard<State<T>>) {
    let consumer = state.parked.pop();
    drop(state);
    consumer.inspect(|it| it.unpark());
}

impl<T> WorkQueue<T> {
    /// Gives `item` back if the queue is closed. Otherwise a consumer will get it.
    pub(crate) fn push(&self, item: T) -> Result<(), T> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(item);
        }
        state.items.push_back(item);
        unpark_one(state);
        Ok(())
    }

    /// Waits for items, and takes up to `limit` of them. It takes none if `deadline` or an
    /// [interruption](Self::interrupt) comes first. `None` once the queue is closed and empty.
    pub(crate) fn take(&self, limit: usize, deadline: Option<Instant>) -> Option<Vec<T>> {
        let mut state = self.state.lock();
        state.idle_consumers += 1;
        while state.items.is_empty() && !state.is_interrupted && !state.is_closed {
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            if left.is_some_and(|it| it.is_zero()) {
                break;
            }
            let me = thread::current();
            state.parked.push(me.clone());
            drop(state);
            left.map_or_else(thread::park, thread::park_timeout);
            state = self.state.lock();
            state.parked.retain(|it| it.id() != me.id());
        }
        state.idle_consumers -= 1;
        state.is_interrupted = false;
        let count = limit.min(state.items.len());
        (count > 0 || !state.is_closed).then(|| state.items.drain(..count).collect())
    }

    /// Ends one wait, the present or the next, so that its consumer looks at something else.
    pub(crate) fn interrupt(&self) {
        let mut state = self.state.lock();
        state.is_interrupted = true;
        unpark_one(state);
    }

    /// Takes all that is queued, without waiting.
    pub(crate) fn drain(&self) -> VecDeque<T> {
        mem::take(&mut self.state.lock().items)
    }

    /// How many items no idle consumer is about to take.
    pub(crate) fn backlog(&self) -> usize {
        let state = self.state.lock();
        state.items.len().saturating_sub(state.idle_consumers)
    }

    /// Refuses new items. Consumers still get those that are queued.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let parked = mem::take(&mut state.parked);
        drop(state);
        parked.iter().for_each(thread::Thread::unpark);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }
}

/// Threads for jobs that may block. They start on demand. Once the pool is dropped, they finish
/// the jobs and end, and nobody waits for that.
pub(crate) struct Pool {
    name: &'static str,
    max_threads: usize,
    threads: Background,
    jobs: Arc<WorkQueue<Job>>,
}

impl Pool {
    pub(crate) fn new(name: &'static str, max_threads: usize) -> Self {
        Self {
            name,
            max_threads,
            threads: Background::default(),
            jobs: Arc::default(),
        }
    }

    /// Runs `job` on a thread of the pool, or on this one if there is none to be had.
    pub(crate) fn run(&self, job: impl FnOnce() + Send + 'static) {
        if let Err(job) = self.jobs.push(Box::new(job)) {
            return job();
        }
        if self.jobs.backlog() > 0 {
            let jobs = self.jobs.clone();
            let _ = (self.threads).start_up_to(self.max_threads, self.name, move || {
                while let Some(taken) = jobs.take(1, None) {
                    taken.into_iter().for_each(contain_panic);
                }
            });
        }
        if !self.threads.is_running() {
            self.jobs.drain().into_iter().for_each(contain_panic);
        }
    }

    /// Ends the threads once every job is done, and waits for that.
    #[cfg(all(test, not(shuttle)))]
    fn join(&self) {
        self.jobs.close();
        self.threads.join();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.jobs.close();
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_closed_queue_gives_what_it_has_and_then_ends() {
        let queue = WorkQueue::default();
        queue.interrupt();
        assert_eq!(queue.take(2, None), Some(vec![]));
        assert_eq!(queue.take(2, Some(Instant::now())), Some(vec![]));
        (1..=3).for_each(|item| queue.push(item).unwrap());
        queue.close();
        assert_eq!(queue.push(4), Err(4));
        assert_eq!(queue.take(2, None), Some(vec![1, 2]));
        assert_eq!(queue.take(2, None), Some(vec![3]));
        assert_eq!(queue.take(2, None), None);
    }

    #[test]
    fn a_pool_runs_jobs_side_by_side_and_survives_a_panic() {
        let (pool, all_running) = (Pool::new("test", 3), Arc::new(Barrier::new(4)));
        pool.run(|| panic!("a job fails"));
        for _ in 0..3 {
            let all_running = all_running.clone();
            pool.run(move || _ = all_running.wait());
        }
        all_running.wait();
        pool.join();
    }
}
