//! Caches in different keyspaces, with a second level between them that works.

use std::sync::mpsc;

use larder::cache::Served;

use super::flaky::{Site, site};
use super::*;

struct Trio {
    caches: [Cache<u32>; 2],
    shared: Keyspace,
    clock: ManualClock,
}

fn trio(configure: impl Fn(CacheBuilder<u32>) -> CacheBuilder<u32>) -> Result<Trio> {
    let (shared, clock) = with_clock()?;
    let cache = || {
        let db = Keyspace::builder().clock(clock.clone()).build()?;
        configure(numbers(&db).second_level(shared.clone())).build()
    };
    Ok(Trio {
        caches: [cache()?, cache()?],
        shared,
        clock,
    })
}

#[test]
fn reads_go_local_then_remote_then_to_the_loader() -> Result<()> {
    let [here, there] = trio(|it| it)?.caches;
    let counts = |it: &Cache<u32>| (it.stats().hits, it.stats().remote_hits, it.stats().loads);
    here.get_or_load("k", gives(1))?;
    here.get_or_load("absent", || Loaded::Ok(None))?;
    for cache in [&here, &there, &there] {
        assert_eq!(cache.get_or_load("k", must_not_load)?, Some(1));
        assert_eq!(cache.get_or_load("absent", must_not_load)?, None);
    }
    assert_eq!([counts(&here), counts(&there)], [(2, 0, 2), (2, 2, 0)]);
    Ok(())
}

#[test]
fn any_change_to_the_shared_keyspace_drops_the_copies() -> Result<()> {
    let Trio {
        caches: [here, there],
        shared,
        ..
    } = trio(|it| it)?;
    let key = "cache:1:n:k";
    let changes: [&dyn Fn() -> Result<()>; 6] = [
        &|| there.invalidate("k"),
        &|| there.invalidate_all(),
        &|| shared.del(key).map(drop),
        &|| shared.rename(key, "elsewhere"),
        &|| shared.swapdb(1, 0),
        &|| shared.flushall(),
    ];
    for change in changes {
        there.insert("k", &1)?;
        assert_eq!(here.get("k")?, Some(1));
        change()?;
        assert_eq!([here.get("k")?, there.get("k")?], [None; 2]);
    }
    Ok(())
}

#[test]
fn a_key_that_the_second_level_evicts_can_still_be_invalidated() -> Result<()> {
    let shared = crate::fixtures::seeded(Eviction::AllKeysLru)
        .max_keys(1)
        .build()?;
    let [here, there] = [(); 2].map(|()| built(|it| it.second_level(shared.clone())).unwrap().0);
    here.insert("k", &1)?;
    there.insert("other", &0)?;
    there.invalidate("k")?;
    assert_eq!(here.get("k")?, None);
    Ok(())
}

#[test]
fn another_database_of_the_keyspace_can_be_the_second_level() -> Result<()> {
    let db = Keyspace::new();
    let shared = db.select(2)?;
    let cache = |number| {
        numbers(&db.select(number)?)
            .second_level(shared.clone())
            .build()
    };
    races::churn([cache(0)?, cache(1)?]);
    Ok(())
}

#[test]
fn a_copy_does_not_outlive_the_original() -> Result<()> {
    let Site {
        here,
        there,
        link,
        clock,
    } = site(|it| it.ttl(100 * MINUTE))?;
    there.insert("k", &1)?;
    link.mute();
    let slow_reply = clock.clone();
    link.after_fetch(move || slow_reply.advance(20 * SECOND));
    assert_eq!(here.get("k")?, Some(1));
    there.invalidate("k")?;
    assert_eq!(here.get("k")?, Some(1));
    clock.advance(40 * SECOND);
    assert_eq!(here.get("k")?, None);
    Ok(())
}

#[test]
fn a_fetch_that_an_invalidation_overtakes_leaves_no_copy() -> Result<()> {
    let reads: [fn(&Cache<u32>) -> Read; 2] =
        [|it| Ok(it.get("k")?), |it| it.get_or_load("k", fails)];
    for read in reads {
        let Site {
            here, there, link, ..
        } = site(|it| it)?;
        there.insert("k", &1)?;
        link.after_fetch(move || there.insert("k", &2).unwrap());
        assert_eq!([read(&here)?, read(&here)?], [Some(1), Some(2)]);
    }
    Ok(())
}

#[test]
fn a_load_is_neither_stored_nor_joined_after_another_process_wrote() -> Result<()> {
    races::overtake(|| Ok(trio(|it| it)?.caches))
}

#[test]
fn the_lease_keeps_an_old_load_out_before_any_report_comes() -> Result<()> {
    let Site {
        here, there, link, ..
    } = site(|it| it)?;
    link.mute();
    let (old, new) = (Source::default(), Source::default());
    let early = old.asked_by(&here, "k");
    there.invalidate("k")?;
    let _holds_another_lease = new.asked_by(&there, "k");
    old.answer(Ok(Some(1)));
    early.finish()?;
    assert_eq!([here.get("k")?, there.get("k")?], [None; 2]);
    Ok(())
}

#[test]
fn own_writes_are_read_before_any_report_comes() -> Result<()> {
    let Site { here, link, .. } = site(|it| it)?;
    link.mute();
    here.insert("k", &1)?;
    let reader = here.clone();
    link.before_apply(move || assert_eq!(reader.get("k"), Ok(Some(1))));
    here.insert("k", &2)?;
    assert_eq!(here.get("k")?, Some(2));
    races::churn([here.clone(), here]);
    Ok(())
}

#[test]
fn a_writer_in_another_process_is_never_undone() -> Result<()> {
    races::churn(trio(|it| it)?.caches);
    Ok(())
}

#[test]
fn a_writer_with_another_version_is_never_undone() -> Result<()> {
    let shared = Keyspace::new();
    let cache = |version| {
        numbers(&Keyspace::new())
            .version(version)
            .second_level(shared.clone())
    };
    races::churn([cache(1).build()?, cache(2).build()?]);
    Ok(())
}

#[test]
fn a_batch_holds_no_lease_while_it_waits_for_another_process() -> Result<()> {
    let [here, there] = trio(|it| it.lease_wait(PATIENCE))?.caches;
    let source = Source::default();
    let mut theirs = Some(source.asked_by(&there, "theirs"));
    let load = |keys: Vec<&'static str>| {
        assert_eq!(keys, ["own"]);
        source.answer(Ok(Some(1)));
        theirs.take().unwrap().finish().unwrap();
        Ok::<_, &str>([("own", 2)])
    };
    assert_eq!(
        here.get_or_load_many(["theirs", "own"], load).unwrap(),
        [Some(1), Some(2)]
    );

    let source = Source::default();
    let _theirs = source.asked_by(&there, "a");
    let load_once = |keys: Vec<&'static str>| async { Ok::<_, &str>(keys.into_iter().zip(3..)) };
    let batch = Task::new(here.get_or_load_many_async(["a", "b"], load_once));
    assert_eq!(batch.finish()?, [Some(3), Some(4)]);
    assert_eq!(here.stats().joined, 0);
    Ok(())
}

#[test]
fn a_thousand_callers_cause_one_load_though_its_lease_is_reported_as_a_change() -> Result<()> {
    loads::stampede(&trio(|it| it)?.caches[0]);
    Ok(())
}

#[test]
fn a_caller_that_read_the_lease_just_before_it_was_filled_does_not_load() -> Result<()> {
    let Site { here, link, .. } = site(|it| it)?;
    let quicker = here.clone();
    link.after_fetch(move || assert_eq!(quicker.get_or_load("k", gives(1)), Ok(Some(1))));
    assert_eq!(here.get_or_load("k", must_not_load)?, Some(1));
    Ok(())
}

#[test]
fn a_lease_that_a_failed_load_left_blocks_nobody() -> Result<()> {
    let [here, there] = trio(|it| it)?.caches;
    assert!(here.get_or_load("k", fails).is_err());
    assert_eq!(there.get("k")?, None);
    there.get_or_load("k", gives(1))?;
    assert_eq!(here.get("k")?, Some(1));
    Ok(())
}

#[test]
fn one_process_refreshes_for_all_and_any_can_serve_stale() -> Result<()> {
    let Trio {
        caches: [here, there],
        clock,
        ..
    } = trio(|it| it.refresh_ahead(10 * SECOND).serve_stale(MINUTE))?;
    here.insert("k", &1)?;
    clock.advance(55 * SECOND);
    assert_eq!(there.get_or_load("k", must_not_load)?, Some(1));
    assert_eq!(there.get_or_load("k", gives(2))?, Some(2));
    assert_eq!(here.get_or_load("k", must_not_load)?, Some(2));
    there.insert("k", &3)?;
    clock.advance(MINUTE);
    assert_eq!(here.get("k")?, None);
    assert_eq!(here.get_or_stale("k", fails)?, Served::Stale(3));
    Ok(())
}

#[test]
fn a_pinned_key_has_no_deadline_at_either_level() -> Result<()> {
    let Trio {
        caches: [here, _],
        clock,
        ..
    } = trio(|it| it)?;
    here.insert("before", &1)?;
    here.pin("before")?;
    here.pin("after")?;
    here.get_or_load("after", gives(2))?;
    clock.advance(100 * MINUTE);
    assert_eq!(
        [here.get("before")?, here.get("after")?],
        [Some(1), Some(2)]
    );
    assert_eq!(here.stats().hits, 2);
    Ok(())
}

#[test]
fn a_dropped_cache_leaves_no_pinned_copy_behind() -> Result<()> {
    let (db, shared) = (Keyspace::new(), Keyspace::new());
    let cache = numbers(&db).second_level(shared.clone()).build()?;
    cache.pin("k")?;
    cache.insert("k", &1)?;
    assert_eq!(db.dbsize()?, 1);
    drop(cache);
    assert_eq!([db.dbsize()?, shared.dbsize()?], [0, 1]);
    Ok(())
}

#[test]
fn what_cannot_be_read_in_the_second_level_is_loaded_over() -> Result<()> {
    let Trio {
        caches: [here, there],
        shared,
        ..
    } = trio(|it| it)?;
    shared.set("cache:1:n:text", "nonsense")?;
    shared.rpush("cache:1:n:list", ["a"])?;
    for key in ["text", "list"] {
        assert_eq!(here.get_or_load(key, gives(1))?, Some(1));
        assert_eq!(there.get(key)?, Some(1));
    }
    assert_eq!(here.stats().unreadable, 2);
    Ok(())
}

#[test]
fn a_slow_second_level_blocks_no_task_and_a_dropped_write_is_finished() -> Result<()> {
    let Site {
        here, there, link, ..
    } = site(|it| it)?;
    here.insert("k", &1)?;
    let [(open_fetch, fetch), (open_apply, apply)] = [(); 2].map(|()| mpsc::channel::<()>());
    link.after_fetch(move || _ = fetch.recv());
    link.before_apply(move || _ = apply.recv());
    let read = Task::begin(here.get_async("other"));
    drop(Task::begin(here.invalidate_async("k")));
    drop((open_fetch, open_apply));
    assert_eq!(read.finish()?, None);
    drop(here);
    eventually(|| there.get("k") == Ok(None));
    Ok(())
}

#[test]
fn a_namesake_shares_the_second_level_and_cannot_add_one() -> Result<()> {
    let (db, shared) = (Keyspace::new(), Keyspace::new());
    let plain = numbers(&db).build()?;
    plain.insert("k", &1)?;
    assert!(numbers(&db).second_level(shared.clone()).build().is_err());
    drop(plain);
    let linked = numbers(&db).second_level(shared.clone()).build()?;
    assert_eq!(linked.get("k")?, None, "nobody was tracking that");
    numbers(&db).build()?.insert("k", &2)?;
    assert_eq!((linked.get("k")?, shared.dbsize()?), (Some(2), 1));
    Ok(())
}
