//! One load for all callers, and what becomes of them when it goes wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use larder::Error;

use super::*;

/// Has 1,000 threads and tasks read a cold key, whose load ends only when all the others wait.
pub(super) fn stampede(cache: &Cache<u32>) {
    let load = || {
        eventually(|| cache.stats().joined >= 999);
        Loaded::Ok(Some(7))
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    thread::scope(|scope| {
        for _ in 0..500 {
            let thread = thread::Builder::new().stack_size(256 << 10);
            let read = || assert_eq!(cache.get_or_load("k", load), Ok(Some(7)));
            thread.spawn_scoped(scope, read).unwrap();
        }
        eventually(|| cache.stats().loads > 0);
        let task = |_| {
            let cache = cache.clone();
            runtime.spawn(async move { cache.get_or_load_async("k", || async { fails() }).await })
        };
        for task in Vec::from_iter((0..500).map(task)) {
            assert_eq!(runtime.block_on(task).unwrap(), Ok(Some(7)));
        }
    });
    assert_eq!(cache.stats().loads, 1);
}

#[test]
fn a_thousand_callers_of_a_cold_key_cause_one_load() -> Result<()> {
    stampede(&numbers(&Keyspace::new()).build()?);
    Ok(())
}

#[test]
fn waiters_share_a_failure_and_nothing_is_cached() -> Result<()> {
    let ((cache, _clock), source) = (built(|it| it)?, Source::default());
    let (leader, waiter) = (source.asked_by(&cache, "k"), waiter(&cache, "k", 2));
    let stranger = Task::begin(cache.get_or_load_async("k", || async { Err(String::new()) }));
    source.answer(fails());
    assert_eq!(
        [leader.finish(), waiter.finish()],
        [Err(down()), Err(down())]
    );
    let message = Error::LoadFailed("down".into());
    assert_eq!(stranger.finish(), Err(LoadError::Cache(message)));
    assert_eq!(cache.get_or_load("k", gives(3))?, Some(3));
    assert_eq!(cache.stats().load_failures, 1);
    Ok(())
}

#[test]
fn a_loader_s_error_is_the_source_of_the_cache_s() -> Result<()> {
    use std::io::{self, ErrorKind::PermissionDenied};
    let (cache, denied) = (built(|it| it)?.0, || io::Error::from(PermissionDenied));
    let boxed = || Box::<dyn std::error::Error + Send + Sync>::from(denied());
    let wrapped = || anyhow::Error::new(denied()).context("selecting");
    let errors: [anyhow::Error; 4] = [
        cache.get_or_load(1, || Err(denied())).unwrap_err().into(),
        cache.get_or_load(1, || Err(boxed())).unwrap_err().into(),
        cache.get_or_load(1, || Err(wrapped())).unwrap_err().into(),
        Error::from(cache.get_or_load(1, || Err(denied())).unwrap_err()).into(),
    ];
    for error in errors {
        let cause = error.root_cause().downcast_ref::<io::Error>();
        assert_eq!(cause.map(io::Error::kind), Some(PermissionDenied));
    }
    Ok(())
}

#[test]
fn one_waiter_takes_over_from_a_cancelled_loader() -> Result<()> {
    let ((cache, _clock), source) = (built(|it| it)?, Source::default());
    let leader = source.asked_by(&cache, "k");
    let [gone, first, second] = [1, 2, 3].map(|value| waiter(&cache, "k", value));
    drop((gone, leader));
    assert_eq!([first.finish()?, second.finish()?], [Some(2); 2]);
    assert_eq!(cache.stats().load_failures, 0);
    Ok(())
}

#[test]
fn a_waiter_takes_over_from_a_loader_that_panics() -> Result<()> {
    let (cache, _clock) = built(|it| it.max_concurrent_loads(1))?;
    let mut waiting = None;
    let panicking = || {
        cache.get_or_load("k", || {
            // The waiter is a stranger, not a call from inside this loader.
            waiting = Some(thread::spawn({
                let cache = cache.clone();
                move || cache.get_or_load("k", gives(2))
            }));
            eventually(|| cache.stats().joined == 1);
            must_not_load()
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    assert_eq!(waiting.unwrap().join().unwrap(), Ok(Some(2)));
    assert_eq!(cache.stats().load_failures, 1);
    Ok(())
}

#[test]
fn waiting_threads_and_tasks_time_out_by_the_clock() -> Result<()> {
    let ((cache, clock), source) = (built(|it| it)?, Source::default());
    let (leader, mut task) = (source.asked_by(&cache, "k"), waiter(&cache, "k", 2));
    thread::scope(|scope| {
        let thread = scope.spawn(|| cache.get_or_load("k", must_not_load));
        eventually(|| cache.stats().joined == 2);
        clock.advance(PATIENCE - SECOND);
        assert!(task.step().is_pending());
        clock.advance(SECOND);
        assert_eq!(thread.join().unwrap(), Err(Error::WaitTimedOut.into()));
    });
    assert_eq!(task.step(), Poll::Ready(Err(Error::WaitTimedOut.into())));
    source.answer(Ok(Some(1)));
    assert_eq!((leader.finish()?, cache.stats().timeouts), (Some(1), 2));
    Ok(())
}

#[test]
fn waiters_time_out_in_real_time_too() -> Result<()> {
    let cache = numbers(&Keyspace::new())
        .max_concurrent_loads(1)
        .wait_timeout(SECOND / 200)
        .build()?;
    let source = Source::default();
    let _running = source.asked_by(&cache, "k");
    let task = Task::new(cache.get_or_load_async("a", || async { must_not_load() }));
    assert_eq!(task.finish(), Err(Error::WaitTimedOut.into()));
    assert_eq!(
        cache.get_or_load("b", must_not_load),
        Err(Error::WaitTimedOut.into())
    );
    Ok(())
}

#[test]
fn a_loader_may_read_other_keys_but_not_its_own() -> Result<()> {
    let (cache, _clock) = built(|it| it.max_concurrent_loads(1))?;
    let outer = cache.get_or_load("outer", || cache.get_or_load("inner", gives(1)));
    assert_eq!(outer, Ok(Some(1)));

    let recursive = LoadError::Cache(Error::RecursiveLoad);
    let recursive = Err(LoadError::Source(SharedError::new(recursive)));
    assert_eq!(
        cache.get_or_load("k", || cache.get_or_load("k", gives(1))),
        recursive
    );
    let inner = || cache.get_or_load_async("k", || async { must_not_load() });
    assert_eq!(
        Task::new(cache.get_or_load_async("k", inner)).finish(),
        recursive
    );
    Ok(())
}

#[test]
fn a_batch_loads_its_own_keys_before_it_waits_for_others() -> Result<()> {
    let (cache, _clock) = built(|it| it)?;
    let (finishing, cancelled) = (Source::default(), Source::default());
    let leaders = (
        finishing.asked_by(&cache, "a"),
        cancelled.asked_by(&cache, "b"),
    );
    let (asked, questions) = mpsc::channel();
    let batch = Task::begin(cache.warm_up_async(["a", "b", "c"], |keys| {
        asked.send(keys.clone()).unwrap();
        async { Ok::<_, &str>(keys.into_iter().map(|key| (key, 2))) }
    }));
    assert_eq!(cache.get("c")?, Some(2));
    finishing.answer(Ok(Some(1)));
    leaders.0.finish()?;
    drop(leaders.1);
    assert_eq!(batch.finish()?, 3);
    assert_eq!([cache.get("a")?, cache.get("b")?], [Some(1), Some(2)]);
    assert_eq!(Vec::from_iter(questions.try_iter()), [["c"], ["b"]]);
    Ok(())
}

#[derive(Default)]
struct Database {
    queries: Vec<Vec<String>>,
}

impl Database {
    async fn select<Q: ToString>(&mut self, keys: Vec<Q>) -> Result<Vec<(Q, u32)>, &'static str> {
        self.queries.push(keys.iter().map(Q::to_string).collect());
        Ok(keys.into_iter().map(|key| (key, 2)).collect())
    }
}

#[test]
fn an_async_batch_takes_over_and_loads_in_one_call() -> Result<()> {
    let ((cache, _clock), mut database) = (built(|it| it)?, Database::default());
    let (finishing, cancelled) = (Source::default(), Source::default());
    let leaders = (
        finishing.asked_by(&cache, "a"),
        cancelled.asked_by(&cache, "b"),
    );
    let keys = ["c", "a", "b", "c"];
    let batch = Task::begin(cache.get_or_load_many_async(keys, |keys| database.select(keys)));
    finishing.answer(Ok(Some(1)));
    leaders.0.finish()?;
    drop(leaders.1);
    assert_eq!(batch.finish()?, [2, 1, 2, 2].map(Some));
    assert_eq!(database.queries, [["c", "b"]]);
    Ok(())
}

#[tokio::test]
async fn a_spawned_task_can_map_its_keys_and_lend_its_connection() {
    let task = async {
        let (cache, mut database) = (built(|it| it)?.0, Database::default());
        let items = [(1, "a".to_owned()), (2, "b".to_owned())];
        let select = |ids| async { Database::default().select(ids).await };
        cache
            .warm_up_async(items.iter().map(|it| it.0), select)
            .await?;
        let names = items.iter().map(|it| it.1.as_str());
        cache
            .get_or_load_many_async(names, |names| database.select(names))
            .await?;
        let ids = items.iter().map(|it| it.0 + 1);
        cache
            .get_or_stale_many_async(ids, async |ids| database.select(ids).await)
            .await?;
        Result::<_>::Ok(database.queries)
    };
    let queries = tokio::spawn(task).await.unwrap().unwrap();
    assert_eq!(queries, [vec!["a", "b"], vec!["3"]]);
}

#[test]
fn others_get_the_old_value_while_one_caller_refreshes() -> Result<()> {
    let (cache, clock) = built(|it| it.refresh_ahead(10 * SECOND))?;
    cache.insert("k", &1)?;
    clock.advance(49 * SECOND);
    assert_eq!(cache.get_or_load("k", must_not_load)?, Some(1));
    clock.advance(SECOND);
    assert_eq!(cache.get_or_load("k", fails)?, Some(1));
    clock.advance(SECOND);

    let source = Source::default();
    let refresher = source.asked_by(&cache, "k");
    assert_eq!(cache.get_or_load("k", must_not_load)?, Some(1));
    source.answer(Ok(Some(2)));
    assert_eq!(refresher.finish()?, Some(2));
    clock.advance(49 * SECOND);
    assert_eq!(cache.get_or_load("k", must_not_load)?, Some(2));
    assert_eq!(cache.stats().refreshes, 2);
    Ok(())
}

#[test]
fn a_refresher_makes_nobody_wait_and_ends_with_the_cache() -> Result<()> {
    let (answer, answers) = mpsc::channel();
    let answers = Arc::new(std::sync::Mutex::new(answers));
    let held = Arc::downgrade(&answers);
    let (cache, clock) = built(|it| {
        it.refresh_ahead(10 * SECOND).refresher(move |key| {
            assert_eq!(key, "k");
            answers.lock().unwrap().recv()
        })
    })?;
    cache.insert("k", &1)?;
    clock.advance(55 * SECOND);
    for _ in 0..10 {
        assert_eq!(cache.get("k")?, Some(1));
        assert_eq!(cache.get_or_load("k", must_not_load)?, Some(1));
    }
    answer.send(Some(2)).unwrap();
    eventually(|| cache.get("k") == Ok(Some(2)));
    assert_eq!(cache.stats().loads, 1);
    drop(cache);
    eventually(|| held.strong_count() == 0);
    Ok(())
}

#[test]
fn nobody_waits_for_a_refresh_that_has_not_begun() -> Result<()> {
    const REFRESHERS: u64 = 16;
    let gate = Arc::new(std::sync::RwLock::new(()));
    let (cache, clock) = built(|it| {
        let gate = gate.clone();
        (it.refresh_ahead(10 * SECOND))
            .refresher(move |_| gate.read().map_or(fails(), |_| Ok(None)))
    })?;
    let _shut = gate.write();
    (0..=REFRESHERS).try_for_each(|key| cache.insert(key, &1))?;
    clock.advance(55 * SECOND);
    (0..=REFRESHERS).try_for_each(|key| cache.get(key).map(drop))?;
    eventually(|| cache.stats().loads == REFRESHERS);
    clock.advance(10 * SECOND);
    let mut read = Task::new(cache.get_or_load_async(REFRESHERS, || async { gives(2)() }));
    assert_eq!(read.step(), Poll::Ready(Ok(Some(2))));
    Ok(())
}

#[test]
fn every_future_can_move_between_threads() -> Result<()> {
    fn send(_: impl Send) {}
    let (cache, _clock) = built(|it| it)?;
    let one = || async { fails() };
    let many = |keys: Vec<String>| async { Ok::<_, &str>(keys.into_iter().map(|key| (key, 1))) };
    let keys = || [String::new()];
    send((
        cache.get_async(1),
        cache.get_or_load_async(1, one),
        cache.get_or_stale_async(1, one),
    ));
    send((
        cache.get_or_load_many_async(keys(), many),
        cache.get_or_stale_many_async(keys(), many),
    ));
    send((
        cache.insert_async(1, &1),
        cache.invalidate_async(1),
        cache.invalidate_all_async(),
    ));
    send((
        cache.update_async(1, one),
        cache.pin_async(1),
        cache.unpin_async(1),
    ));
    let warm_up = cache.warm_up_async(keys(), many);
    let warmed = thread::scope(|scope| scope.spawn(|| Task::new(warm_up).finish()).join());
    assert_eq!((warmed.unwrap()?, cache.get("")?), (1, Some(1)));
    Ok(())
}
