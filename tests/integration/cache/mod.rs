//! `Cache`. A race is staged by polling its callers by hand, so that it goes the same way each time.

mod avalanche;
mod codecs;
mod durable;
mod entries;
mod flaky;
mod key_bytes;
mod live;
mod loads;
#[cfg(all(feature = "metrics", feature = "tracing"))]
mod observed;
mod outages;
mod races;
mod refreshes;
mod tags;
mod two_levels;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use larder::Result;
use larder::cache::{CacheBuilder, LoadError, SharedError};
use larder::prelude::*;

use crate::fixtures::{MINUTE, PATIENCE, with_clock};

const SECOND: Duration = Duration::from_secs(1);

type Loaded = Result<Option<u32>, &'static str>;
type Read = Result<Option<u32>, LoadError<&'static str>>;

/// Fresh for exactly a minute.
fn numbers(db: &Keyspace) -> CacheBuilder<u32> {
    let builder = Cache::builder(db, "n").ttl(MINUTE).jitter(0.0);
    builder.wait_timeout(PATIENCE)
}

fn live_numbers(db: &Keyspace) -> CacheBuilder<u32> {
    let builder = Cache::live(db, "n").ttl(MINUTE).jitter(0.0);
    builder.wait_timeout(PATIENCE)
}

fn built(
    configure: impl FnOnce(CacheBuilder<u32>) -> CacheBuilder<u32>,
) -> Result<(Cache<u32>, ManualClock)> {
    let (db, clock) = with_clock()?;
    Ok((configure(numbers(&db)).build()?, clock))
}

fn gives(value: u32) -> impl Fn() -> Loaded {
    move || Ok(Some(value))
}

fn fails() -> Loaded {
    Err("down")
}

/// What a caller gets whose load [`fails`].
fn down() -> LoadError<&'static str> {
    LoadError::Source(SharedError::new("down"))
}

fn must_not_load() -> Loaded {
    panic!("the loader ran")
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A future that is polled only when the test says so, and only if it has been woken.
struct Task<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    woken: Arc<Woken>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<'a, T> Task<'a, T> {
    fn new(future: impl Future<Output = T> + 'a) -> Self {
        Self {
            future: Box::pin(future),
            woken: Arc::new(Woken(true.into())),
        }
    }

    /// Polls it once, and expects it to have to wait.
    #[track_caller]
    fn begin(future: impl Future<Output = T> + 'a) -> Self {
        let mut task = Self::new(future);
        assert!(task.step().is_pending());
        task
    }

    fn step(&mut self) -> Poll<T> {
        if !self.woken.0.swap(false, SeqCst) {
            return Poll::Pending;
        }
        let waker = Waker::from(self.woken.clone());
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }

    /// Lets it run until `holds`, which has to be before it ends.
    fn until(mut self, mut holds: impl FnMut() -> bool) -> Self {
        eventually(|| {
            assert!(self.step().is_pending());
            holds()
        });
        self
    }

    fn finish(mut self) -> T {
        let mut output = Poll::Pending;
        eventually(|| {
            output = self.step();
            output.is_ready()
        });
        match output {
            Poll::Ready(output) => output,
            Poll::Pending => unreachable!(),
        }
    }
}

/// A loader that does not return until it is told what to.
#[derive(Default)]
struct Source {
    answer: Cell<Option<Loaded>>,
    waker: Cell<Option<Waker>>,
    is_asked: Cell<bool>,
}

impl Source {
    async fn load(&self) -> Loaded {
        self.is_asked.set(true);
        poll_fn(|context| {
            self.waker.set(Some(context.waker().clone()));
            self.answer.get().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn answer(&self, answer: Loaded) {
        self.answer.set(Some(answer));
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// A read of `key` that has got as far as this source.
    fn asked_by<'a>(&'a self, cache: &'a Cache<u32>, key: &'a str) -> Task<'a, Read> {
        Task::new(cache.get_or_load_async(key, || self.load())).until(|| self.is_asked.get())
    }
}

/// A read of `key` that is waiting for another's load, and would itself load `value`.
fn waiter<'a>(cache: &'a Cache<u32>, key: &'a str, value: u32) -> Task<'a, Read> {
    let joined = cache.stats().joined;
    Task::new(cache.get_or_load_async(key, move || async move { Ok(Some(value)) }))
        .until(|| cache.stats().joined > joined)
}
