//! Refreshes that fail or hang, and a source that is slow.

use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, mpsc};

use larder::Clock;
use larder::cache::{RefreshTask, Served};

use super::*;
use crate::fixtures::MILLISECOND;

#[test]
fn a_failing_refresh_backs_off_and_leaves_the_circuit_closed() -> Result<()> {
    let (cache, clock) = built(|it| it.refresh_ahead(30 * SECOND).circuit_breaker(2, MINUTE))?;
    cache.insert("bad", &1)?;
    clock.advance(30 * SECOND);
    let mut tries = Vec::new();
    for second in 0..30 {
        for _ in 0..100 {
            let fail = || {
                tries.push(second);
                fails()
            };
            assert_eq!(cache.get_or_load("bad", fail)?, Some(1));
        }
        clock.advance(SECOND);
    }
    assert_eq!(tries, [0, 1, 3, 7, 15]);
    assert_eq!(cache.get_or_load("good", gives(2))?, Some(2));
    Ok(())
}

/// A cache whose refreshes are tasks that the test polls, and which get their answers from it.
struct Refreshed {
    cache: Cache<u32>,
    clock: ManualClock,
    spawned: mpsc::Receiver<RefreshTask>,
    /// Zero is a failure.
    source: Arc<AtomicU32>,
}

impl Refreshed {
    fn new(configure: impl FnOnce(CacheBuilder<u32>) -> CacheBuilder<u32>) -> Result<Self> {
        let ((spawn, spawned), source) = (mpsc::channel(), Arc::new(AtomicU32::new(0)));
        let load = {
            let source = source.clone();
            move |_| {
                let value = source.load(SeqCst);
                async move { Some(Some(value)).filter(|_| value > 0).ok_or("down") }
            }
        };
        let (cache, clock) =
            built(|it| configure(it).async_refresher(move |it| spawn.send(it), load))?;
        cache.insert("k", &1)?;
        Ok(Self {
            cache,
            clock,
            spawned,
            source,
        })
    }

    fn stale(soft_timeout: Duration) -> Result<Self> {
        let it = Self::new(|it| it.serve_stale(10 * MINUTE).soft_timeout(soft_timeout))?;
        it.clock.advance(MINUTE);
        Ok(it)
    }

    /// Runs what has been spawned, and returns how many that was.
    fn answer(&self, value: u32) -> usize {
        self.source.store(value, SeqCst);
        (self.spawned.try_iter())
            .map(|it| Task::new(it).finish())
            .count()
    }

    fn read(&self) -> Task<'_, Result<Served<u32>, LoadError<&'static str>>> {
        Task::begin(self.cache.get_or_stale_async("k", || async { gives(9)() }))
    }
}

#[test]
fn a_failing_refresher_backs_off_until_it_succeeds() -> Result<()> {
    let it = Refreshed::new(|it| it.refresh_ahead(30 * SECOND))?;
    it.clock.advance(30 * SECOND);
    let read_and_answer = |value| {
        (0..10).for_each(|_| assert_eq!(it.cache.get("k"), Ok(Some(1))));
        it.answer(value)
    };
    assert_eq!([read_and_answer(0), read_and_answer(0)], [1, 0]);
    it.clock.advance(SECOND);
    assert_eq!((read_and_answer(2), it.cache.get("k")?), (1, Some(2)));
    Ok(())
}

#[test]
fn a_slow_load_is_finished_after_its_callers_have_had_the_stale_value() -> Result<()> {
    let it = Refreshed::stale(25 * SECOND)?;
    let (mut patient, cancelled) = (it.read(), it.read());
    drop(cancelled);
    it.clock.advance(25 * SECOND - MILLISECOND);
    assert!(patient.step().is_pending());
    it.clock.advance(MILLISECOND);
    assert_eq!(patient.finish()?, Served::Stale(1));
    assert_eq!(it.cache.get_or_stale("k", must_not_load)?, Served::Stale(1));
    let many = it
        .cache
        .get_or_stale_many(["k"], |_| Err::<Vec<_>, _>("not asked"))?;
    assert_eq!(many, [Served::Stale(1)]);
    assert_eq!((it.answer(2), it.cache.get("k")?), (1, Some(2)));
    Ok(())
}

#[test]
fn within_the_soft_timeout_a_caller_gets_what_comes_of_the_load() -> Result<()> {
    for (answer, expected) in [(2, Served::Fresh(Some(2))), (0, Served::Stale(1))] {
        let it = Refreshed::stale(PATIENCE)?;
        let read = it.read();
        it.answer(answer);
        assert_eq!(read.finish()?, expected);
    }
    let it = Refreshed::stale(PATIENCE)?;
    let read = it.read();
    it.cache.invalidate("k")?;
    it.answer(2);
    assert_eq!(read.finish()?, Served::Fresh(Some(9)));
    Ok(())
}

#[test]
fn a_load_that_outlasts_the_wait_timeout_is_replaced_and_cannot_undo_that() -> Result<()> {
    for second_level in [None, Some(Keyspace::new())] {
        let (cache, clock) = built(|it| {
            let it = it.max_concurrent_loads(1 + usize::from(second_level.is_some()));
            second_level
                .into_iter()
                .fold(it, CacheBuilder::second_level)
        })?;
        let source = Source::default();
        let hanging = source.asked_by(&cache, "k");
        clock.advance(PATIENCE);
        assert_eq!(cache.get_or_load("k", gives(2))?, Some(2));
        source.answer(Ok(Some(1)));
        assert_eq!([hanging.finish()?, cache.get("k")?], [Some(1), Some(2)]);
    }
    Ok(())
}

#[test]
fn a_refresher_that_hangs_blocks_neither_its_key_nor_a_drop() -> Result<()> {
    let (release, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    let hang = move |_: &Bytes| gate.lock().unwrap().recv().map(|()| None);
    let (cache, clock) = built(|it| it.refresh_ahead(10 * SECOND).refresher(hang))?;
    cache.insert("k", &1)?;
    clock.advance(55 * SECOND);
    cache.get("k")?;
    eventually(|| cache.stats().loads == 1);
    clock.advance(2 * 24 * 60 * MINUTE);
    assert_eq!(cache.get_or_load("k", gives(2))?, Some(2));
    clock.advance(55 * SECOND);
    cache.get("k")?;
    eventually(|| cache.stats().refreshes == 2);
    drop(cache);
    drop(release);
    Ok(())
}

#[test]
fn callers_load_a_key_on_which_two_refreshes_hang() -> Result<()> {
    let it = Refreshed::stale(Duration::ZERO)?;
    for _ in 0..2 {
        assert_eq!(it.cache.get_or_stale("k", must_not_load)?, Served::Stale(1));
        it.clock.advance(PATIENCE);
    }
    assert_eq!(it.cache.get_or_stale("k", fails)?, Served::Stale(1));
    assert_eq!(
        it.cache.get_or_stale("k", gives(2))?,
        Served::Fresh(Some(2))
    );
    assert_eq!(it.answer(3), 2);

    it.clock.advance(MINUTE);
    assert_eq!(it.cache.get_or_stale("k", must_not_load)?, Served::Stale(2));
    assert_eq!((it.answer(3), it.cache.get("k")?), (1, Some(3)));
    Ok(())
}

#[test]
fn a_task_can_drop_a_cache_whose_refresher_waits_for_its_runtime() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let handle = runtime.handle().clone();
    let refresh = move |_: &Bytes| handle.block_on(handle.spawn(async { Some(2) }));
    let (cache, clock) = built(|it| it.refresh_ahead(10 * SECOND).refresher(refresh))?;
    cache.insert("k", &1)?;
    clock.advance(55 * SECOND);
    let task = runtime.spawn(async move {
        cache.get("k").unwrap();
        eventually(|| cache.stats().loads == 1);
        drop(cache);
    });
    runtime.block_on(task).unwrap();
    Ok(())
}

#[test]
fn pauses_and_timeouts_do_not_follow_a_clock_that_steps_back() -> Result<()> {
    let (cache, clock) = built(|it| it.circuit_breaker(1, 5 * SECOND))?;
    let source = Source::default();
    let (_hanging, waiting) = (source.asked_by(&cache, "slow"), waiter(&cache, "slow", 0));
    assert!(cache.get_or_load("k", fails).is_err());
    clock.set(clock.now() - 60 * MINUTE);
    assert!(cache.stats().circuit_open);
    clock.advance(10 * MINUTE);
    assert_eq!(cache.get_or_load("k", gives(1))?, Some(1));
    assert_eq!(waiting.finish(), Err(larder::Error::WaitTimedOut.into()));
    Ok(())
}
