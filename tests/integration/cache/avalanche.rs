//! When everything is missing at once, or the source is down.

use larder::Error;
use larder::cache::Served;

use super::*;

#[test]
fn loads_beyond_the_bound_take_turns_in_order() -> Result<()> {
    let (cache, _clock) = built(|it| it.max_concurrent_loads(1))?;
    let sources: [Source; 4] = Default::default();
    let read = |key: usize| {
        Task::begin(cache.get_or_load_async(key, {
            let it = &sources[key];
            || it.load()
        }))
    };
    let [running, cancelled, mut next, mut last] = [0, 1, 2, 3].map(read);
    let asked = || sources.each_ref().map(|it| it.is_asked.get());
    assert_eq!(
        (asked(), cache.stats().throttled),
        ([true, false, false, false], 3)
    );
    drop((running, cancelled));
    assert!(last.step().is_pending() && next.step().is_pending());
    assert_eq!(asked(), [true, false, true, false]);
    sources[2].answer(fails());
    sources[3].answer(Ok(Some(3)));
    assert!(next.finish().is_err());
    assert_eq!(last.finish()?, Some(3));
    Ok(())
}

#[test]
fn a_loader_lends_its_turn_to_the_load_that_it_waits_for() -> Result<()> {
    let (cache, _clock) = built(|it| it.max_concurrent_loads(1))?;
    let (source, other) = (Source::default(), Source::default());
    let mut outer = Task::begin(cache.get_or_load_async("outer", || async {
        source.load().await?;
        let inner = cache.get_or_load_async("inner", || async { must_not_load() });
        inner.await.map_err(|_| "stranded")
    }));
    let mut unrelated = Task::begin(cache.get_or_load_async("unrelated", || other.load()));
    let mut inner = Task::begin(cache.get_or_load_async("inner", || async { gives(2)() }));
    source.answer(Ok(None));
    assert!(outer.step().is_pending());
    assert_eq!(inner.step(), Poll::Ready(Ok(Some(2))));
    assert!(unrelated.step().is_pending() && !other.is_asked.get());
    assert_eq!(outer.finish()?, Some(2));
    assert!(unrelated.step().is_pending() && other.is_asked.get());
    Ok(())
}

#[test]
fn waiting_for_a_turn_times_out_and_a_refresh_does_not_wait() -> Result<()> {
    let (cache, clock) = built(|it| it.max_concurrent_loads(1).refresh_ahead(10 * SECOND))?;
    let source = Source::default();
    cache.insert("due", &1)?;
    let _running = source.asked_by(&cache, "a");
    let waiting = Task::begin(cache.get_or_load_async("b", || async { must_not_load() }));
    clock.advance(55 * SECOND);
    assert_eq!(cache.get_or_load("due", must_not_load)?, Some(1));
    clock.advance(5 * SECOND);
    assert_eq!(waiting.finish(), Err(Error::WaitTimedOut.into()));
    Ok(())
}

#[test]
fn the_circuit_opens_after_failures_in_a_row_and_one_trial_closes_it() -> Result<()> {
    let (cache, clock) = built(|it| it.circuit_breaker(2, 5 * SECOND))?;
    let (down, open) = (Err(down()), Err(Error::CircuitOpen.into()));
    assert_eq!(cache.get_or_load("a", fails), down);
    assert_eq!(cache.get_or_load("cached", gives(1))?, Some(1));
    assert_eq!(cache.get_or_load("a", fails), down);
    assert!(!cache.stats().circuit_open);
    assert_eq!(cache.get_or_load("b", fails), down);
    assert!(cache.stats().circuit_open);
    assert_eq!(cache.get_or_load("c", must_not_load), open);
    assert_eq!(cache.get_or_load("cached", must_not_load)?, Some(1));

    clock.advance(5 * SECOND);
    assert_eq!(cache.get_or_load("a", fails), down);
    assert_eq!(cache.get_or_load("a", must_not_load), open);
    clock.advance(5 * SECOND);
    drop(Source::default().asked_by(&cache, "cancelled trial"));
    clock.advance(5 * SECOND);
    let source = Source::default();
    let trial = source.asked_by(&cache, "a");
    assert_eq!(cache.get_or_load("b", must_not_load), open);
    source.answer(Ok(Some(2)));
    assert_eq!(
        (trial.finish()?, cache.get_or_load("b", gives(3))?),
        (Some(2), Some(3))
    );
    assert_eq!(
        (cache.stats().circuit_trips, cache.stats().rejected),
        (1, 3)
    );
    Ok(())
}

#[test]
fn stale_values_and_fallbacks_are_served_only_by_choice_and_marked() -> Result<()> {
    let fallback = |key: &Bytes| (key == "k").then_some(0);
    let (cache, clock) = built(|it| it.serve_stale(MINUTE).fallback(fallback))?;
    cache.insert("k", &1)?;
    assert_eq!(
        cache.get_or_stale("k", must_not_load)?,
        Served::Fresh(Some(1))
    );
    clock.advance(MINUTE);
    assert_eq!(cache.get("k")?, None);
    assert_eq!(cache.get_or_load("k", fails), Err(down()));
    assert_eq!(cache.get_or_stale("k", fails)?, Served::Stale(1));
    clock.advance(MINUTE);
    assert_eq!(cache.get_or_stale("k", fails)?, Served::Fallback(0));
    assert_eq!(cache.get_or_stale("other", fails), Err(down()));
    assert_eq!(cache.get_or_stale("k", gives(2))?, Served::Fresh(Some(2)));
    assert_eq!(
        (cache.stats().stale_served, cache.stats().fallbacks_served),
        (1, 1)
    );
    Ok(())
}

#[test]
fn a_waiter_that_times_out_gets_the_stale_value() -> Result<()> {
    let (cache, clock) = built(|it| it.serve_stale(10 * MINUTE))?;
    cache.insert("k", &1)?;
    clock.advance(MINUTE);
    let source = Source::default();
    let _hanging = source.asked_by(&cache, "k");
    let waiter = Task::begin(cache.get_or_stale_async("k", || async { must_not_load() }));
    clock.advance(PATIENCE);
    assert_eq!(waiter.finish()?, Served::Stale(1));
    Ok(())
}

#[test]
fn what_was_invalidated_or_has_gone_from_the_source_is_not_served_stale() -> Result<()> {
    let (cache, clock) = built(|it| {
        let it = it.serve_stale(MINUTE).absent_ttl(Duration::ZERO);
        it.fallback(|_| Some(0))
    })?;
    let keys = ["stale", "invalidated", "gone"];
    keys.iter().try_for_each(|key| cache.insert(key, &1))?;
    clock.advance(MINUTE);
    cache.invalidate("invalidated")?;
    cache.get_or_load("gone", || Loaded::Ok(None))?;
    let served = cache.get_or_stale_many(keys, |_| Err::<Vec<_>, _>("down"))?;
    assert_eq!(
        served,
        [Served::Stale(1), Served::Fallback(0), Served::Fallback(0)]
    );
    Ok(())
}

#[test]
fn warming_up_loads_the_missing_keys_in_batches() -> Result<()> {
    let (cache, _clock) = built(|it| it)?;
    cache.insert(0, &0)?;
    let mut batches = Vec::new();
    let present = cache.warm_up(0..1200, |keys: Vec<u32>| {
        batches.push(keys.len());
        Ok::<_, &str>(
            keys.into_iter()
                .filter(|key| key % 2 == 0)
                .map(|key| (key, key)),
        )
    })?;
    assert_eq!((present, batches), (600, vec![499, 500, 200]));
    assert_eq!(cache.keys()?.len(), 600);
    Ok(())
}
