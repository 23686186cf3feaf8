//! What is stored, under which key, and for how long.

use std::collections::{HashMap, HashSet};

use larder::Error;
use larder::cache::KeyFilter;

use super::*;
use crate::fixtures::{MILLISECOND, seeded};

#[test]
fn a_value_is_loaded_once_and_again_when_it_has_expired() -> Result<()> {
    let (cache, clock) = built(|it| it)?;
    assert_eq!(cache.get_or_load("k", gives(1))?, Some(1));
    clock.advance(MINUTE - MILLISECOND);
    assert_eq!(cache.get_or_load("k", must_not_load)?, Some(1));
    clock.advance(MILLISECOND);
    assert_eq!(cache.get("k")?, None);
    assert_eq!(cache.get_or_load("k", gives(2))?, Some(2));
    let stats = cache.stats();
    assert_eq!((stats.hits, stats.misses, stats.loads), (1, 3, 2));
    Ok(())
}

#[test]
fn names_and_keys_cannot_collide_or_act_as_patterns() -> Result<()> {
    let db = Keyspace::new();
    let texts = [
        "", "a", "a:", ":a", "a:b", "b", ":", "1:a", "*", "[a]", "{a}", "\\", "é",
    ];
    let caches = texts.map(|name| Cache::builder(&db, name).build().unwrap());
    let entries =
        || (caches.iter().zip(texts)).flat_map(|(it, name)| texts.map(|key| (it, name, key)));
    for (cache, name, key) in entries() {
        cache.insert(key, &[name.to_owned(), key.to_owned()])?;
    }
    db.set("cache:", "not a cache's")?;
    caches[8].invalidate_all()?;
    for (cache, name, key) in entries() {
        let kept = (name != "*").then(|| [name.to_owned(), key.to_owned()]);
        assert_eq!(cache.get(key)?, kept);
    }
    assert!(db.exists("cache:")?);
    Ok(())
}

#[test]
fn what_the_first_release_stored_is_read_and_written_alike() -> Result<()> {
    let (db, _clock) = with_clock()?;
    let format = twox_hash::XxHash3_64::oneshot(b"0 msgpack").to_le_bytes();
    let stored = |kind: &[u8], payload: &[u8]| [kind, &format, &[0; 12], payload].concat();
    db.set_ex("cache:1:n:42", stored(b"V", &[7]), MINUTE)?;
    db.set_ex("cache:1:n:gone", stored(b"A", &[]), SECOND)?;
    let cache = numbers(&db).build()?;
    assert_eq!(cache.get_or_load(42, must_not_load)?, Some(7));
    assert_eq!(cache.get_or_load("gone", must_not_load)?, None);
    assert_eq!(cache.len()?, 2);
    cache.insert(43, &8)?;
    assert_eq!(db.get("cache:1:n:43")?.unwrap(), stored(b"V", &[8]));
    Ok(())
}

#[test]
fn long_keys_and_values_are_kept_whole() -> Result<()> {
    let cache = Cache::builder(&Keyspace::new(), "text").build()?;
    for len in (90..140).chain(990..1030).chain([1 << 20]) {
        let text = "x".repeat(len);
        cache.insert(&text, &text)?;
        assert_eq!(cache.get(&text)?, Some(text));
    }
    Ok(())
}

#[test]
fn a_batch_loads_only_the_missing_keys_and_each_once() -> Result<()> {
    let (cache, _clock) = built(|it| it)?;
    cache.insert(1, &10)?;
    let mut asked = Vec::new();
    let mut loader = |keys: Vec<u32>| {
        asked.push(keys);
        Ok::<_, &str>(HashMap::from([(3, 30), (2, 20), (9, 90)]))
    };
    for _ in 0..2 {
        let found = cache.get_or_load_many([2, 1, 4, 2, 3, 4], &mut loader)?;
        assert_eq!(found, [Some(20), Some(10), None, Some(20), Some(30), None]);
    }
    assert_eq!(cache.get_or_load_many([], &mut loader)?, []);
    assert_eq!(asked, [[2, 4, 3]]);
    assert_eq!(cache.get(9)?, None);
    Ok(())
}

#[test]
fn an_absence_has_a_short_life_of_its_own() -> Result<()> {
    let (cache, clock) = built(|it| it.absent_ttl(5 * SECOND))?;
    assert_eq!(cache.get_or_load("k", || Loaded::Ok(None))?, None);
    clock.advance(4 * SECOND);
    assert_eq!(cache.get_or_load("k", must_not_load)?, None);
    assert_eq!(cache.stats().absent_hits, 1);
    clock.advance(SECOND);
    assert_eq!(cache.get_or_load("k", gives(1))?, Some(1));

    let (forgetful, _clock) = built(|it| it.absent_ttl(Duration::ZERO))?;
    assert_eq!(forgetful.get_or_load("k", || Loaded::Ok(None))?, None);
    assert_eq!(forgetful.get_or_load("k", gives(1))?, Some(1));
    Ok(())
}

#[test]
fn the_filter_turns_away_unknown_keys_but_none_that_was_added_or_written() -> Result<()> {
    let filter = KeyFilter::new(100, 1e-6)?;
    let (cache, clock) = built(|it| it.key_filter(filter.clone()))?;
    assert_eq!(cache.get_or_load("unknown", must_not_load)?, None);
    assert_eq!(cache.stats().filtered, 1);
    filter.add("added");
    cache.insert("inserted", &0)?;
    cache.invalidate("invalidated")?;
    cache
        .update("updated", gives(0))
        .unwrap()
        .invalidation
        .unwrap();
    clock.advance(2 * MINUTE);
    for key in ["added", "inserted", "invalidated", "updated"] {
        assert_eq!(cache.get_or_load(key, gives(1))?, Some(1));
    }
    Ok(())
}

#[test]
fn a_filter_errs_at_the_rate_that_it_was_sized_for() -> Result<()> {
    for rate in [0.9, 0.3, 0.01, 0.001] {
        let filter = KeyFilter::new(10_000, rate)?;
        (0..10_000).for_each(|key| filter.add(key));
        assert!((0..10_000).all(|key| filter.may_contain(key)));
        let errors = (10_000..110_000).filter(|key| filter.may_contain(key));
        let ratio = errors.count() as f64 / 1e5 / rate;
        assert!((0.7..1.3).contains(&ratio), "{rate}: {ratio}");
    }
    for (keys, rate) in [(1, 0.0), (1, 1.0), (1, f64::NAN), (usize::MAX, 0.5)] {
        assert!(matches!(
            KeyFilter::new(keys, rate),
            Err(Error::InvalidSetting(_))
        ));
    }
    Ok(())
}

#[test]
fn jitter_spreads_deadlines_below_the_ttl_and_follows_the_seed() -> Result<()> {
    let ttls = || -> Result<Vec<Duration>> {
        let db = seeded(Eviction::NoEviction).build()?;
        let cache = Cache::builder(&db, "n").ttl(100 * SECOND).build()?;
        (0..200).try_for_each(|key| cache.insert(key, &0))?;
        let ttl = |key| Ok(db.ttl(format!("cache:1:n:{key}"))?.expires().unwrap());
        (0..200).map(ttl).collect()
    };
    let first = ttls()?;
    assert!(
        first
            .iter()
            .all(|ttl| (90 * SECOND..=100 * SECOND).contains(ttl))
    );
    assert!(HashSet::<_>::from_iter(&first).len() > 150);
    assert_eq!(ttls()?, first);
    Ok(())
}

#[test]
fn a_pinned_key_outlasts_time_eviction_and_invalidation() -> Result<()> {
    let clock = ManualClock::new();
    let db = seeded(Eviction::AllKeysLru)
        .clock(clock.clone())
        .max_keys(10);
    let cache = numbers(&db.build()?).build()?;
    cache.insert("before", &1)?;
    cache.pin("before")?;
    cache.pin("after")?;
    cache.invalidate("after")?;
    cache.get_or_load("after", gives(2))?;
    (0..500).try_for_each(|key| cache.insert(key, &0))?;
    clock.advance(1000 * MINUTE);
    assert_eq!(
        (cache.get("before")?, cache.get("after")?),
        (Some(1), Some(2))
    );

    cache.unpin("after")?;
    assert_eq!(cache.get_or_load("after", gives(3))?, Some(3));
    clock.advance(MINUTE);
    assert_eq!(cache.get("after")?, None);
    Ok(())
}

#[test]
fn pinning_does_not_revive_a_stale_value() -> Result<()> {
    let (cache, clock) = built(|it| it.serve_stale(MINUTE))?;
    cache.insert("k", &1)?;
    clock.advance(MINUTE + SECOND);
    cache.pin("k")?;
    assert_eq!(cache.get("k")?, None);
    Ok(())
}

#[test]
fn a_full_keyspace_still_answers_and_keeps_no_old_value() -> Result<()> {
    let db = Keyspace::builder().max_memory(64 << 10).build()?;
    let cache = Cache::builder(&db, "text").build()?;
    let large = "x".repeat(100 << 10);
    let loaded = cache.get_or_load("k", || Ok::<_, &str>(Some(large.clone())))?;
    assert_eq!((loaded.as_ref(), cache.stats().refused), (Some(&large), 1));

    cache.insert("k", &"old".into())?;
    assert!(matches!(
        cache.insert("k", &large),
        Err(Error::ExceedsLimit { .. })
    ));
    assert_eq!(cache.get("k")?, None);
    Ok(())
}

#[test]
fn an_invalidation_that_the_keyspace_refuses_still_hides_the_value() -> Result<()> {
    let db = Keyspace::new();
    let cache = numbers(&db).build()?;
    cache.insert("k", &1)?;
    assert_eq!(
        db.atomically(["x"], |_| cache.invalidate("k")),
        Err(Error::Reentrant)
    );
    assert_eq!(cache.get_or_load("k", gives(2))?, Some(2));
    assert_eq!(cache.get("k")?, Some(2));

    cache.insert("other", &1)?;
    assert!(db.atomically(["x"], |_| cache.invalidate("k")).is_err());
    drop(cache);
    assert_eq!(numbers(&db).build()?.keys()?, ["other"]);
    Ok(())
}

#[test]
fn extreme_times_are_taken_and_senseless_settings_named() -> Result<()> {
    let for_ever = Duration::MAX;
    let (cache, clock) = built(|it| {
        let it = it.ttl(for_ever).absent_ttl(for_ever).wait_timeout(for_ever);
        it.second_delete(for_ever).circuit_breaker(1, for_ever)
    })?;
    cache.update("k", gives(0)).unwrap().invalidation.unwrap();
    cache.insert("k", &1)?;
    clock.advance(1_000_000 * MINUTE);
    assert_eq!(cache.get("k")?, Some(1));
    assert_eq!(
        cache.insert_for("k", &2, Duration::ZERO),
        Err(Error::InvalidExpiry)
    );

    let db = Keyspace::new();
    let flawed = [
        ("ttl", numbers(&db).ttl(Duration::ZERO)),
        ("jitter", numbers(&db).jitter(f64::NAN)),
        ("refresh_ahead", numbers(&db).refresh_ahead(MINUTE)),
        ("refresher", numbers(&db).refresher(|_| fails())),
        ("serve_stale", numbers(&db).serve_stale(for_ever)),
        ("max_concurrent_loads", numbers(&db).max_concurrent_loads(0)),
        ("circuit_breaker", numbers(&db).circuit_breaker(0, SECOND)),
        ("lease_ttl", numbers(&db).lease_ttl(Duration::ZERO)),
        ("second level", numbers(&db).second_level(db.clone())),
    ];
    for (setting, builder) in flawed {
        assert!(builder.build().unwrap_err().to_string().contains(setting));
    }
    Ok(())
}
