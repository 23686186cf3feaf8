//! Limits that hold, and what counts toward them.

use larder::prelude::*;
use larder::{Error, Result};
use rand::prelude::*;

use crate::fixtures::{MINUTE, fill, seeded};

const LIMIT: usize = 64 << 10;

fn full_cache() -> Result<Keyspace> {
    let db = seeded(Eviction::AllKeysLru).max_memory(LIMIT).build()?;
    (0..600).try_for_each(|id| db.set(id, [0; 100]))?;
    assert!(db.stats().evicted > 0);
    Ok(db)
}

#[test]
fn all_databases_keep_to_one_limit_after_every_write() -> Result<()> {
    for &policy in Eviction::ALL {
        let db = seeded(policy).max_memory(LIMIT).build()?;
        let mut rng = SmallRng::seed_from_u64(1);
        for id in 0..2000 {
            let value = vec![0; 1 << rng.random_range(0..12)];
            let result = db.select(id % 16)?.set_ex(id, value, MINUTE);
            assert!(result.is_ok() || policy == Eviction::NoEviction);
            assert!(db.stats().used_memory <= LIMIT, "{policy}");
        }
        assert!(db.stats().used_memory > LIMIT * 9 / 10, "{policy}");
    }
    Ok(())
}

#[test]
fn keys_values_and_tables_are_counted() -> Result<()> {
    let db = Keyspace::new();
    (0..1000).try_for_each(|id| db.set(format!("{id:100}"), [0; 100]))?;
    assert!((216_000..300_000).contains(&db.stats().used_memory));
    Ok(())
}

#[test]
fn a_value_of_half_the_limit_is_cached() -> Result<()> {
    for db in [full_cache()?, Keyspace::cache(LIMIT)] {
        for key in ["first", "second", "third"] {
            db.set(key, vec![0; LIMIT / 2])?;
            assert!(db.exists(key)? && db.stats().used_memory <= LIMIT);
        }
    }
    Ok(())
}

#[test]
fn what_can_never_fit_is_refused_before_anything_is_evicted() -> Result<()> {
    let (db, huge) = (full_cache()?, vec![0; LIMIT]);
    let before = db.stats();
    for result in [
        db.set("new", &huge),
        db.set(&huge, "value"),
        db.set(599, &huge),
        db.append(599, &huge).map(drop),
        db.rename(599, &huge),
    ] {
        assert!(
            matches!(result, Err(Error::ExceedsLimit { .. })),
            "{result:?}"
        );
    }
    assert_eq!(
        (db.stats().keys, db.stats().evicted),
        (before.keys, before.evicted)
    );
    assert_eq!(db.strlen(599)?, 100);
    Ok(())
}

#[test]
fn a_write_that_is_undone_leaves_no_larger_table_to_evict_for() -> Result<()> {
    let (db, half) = (full_cache()?, vec![0; LIMIT / 2]);
    let evicted = db.stats().evicted;
    for id in 1000..1100 {
        let result = db.mset([(id, &half), (id + 100, &half)]);
        assert!(matches!(result, Err(Error::ExceedsLimit { .. })));
    }
    assert_eq!(db.stats().evicted, evicted);
    Ok(())
}

#[test]
fn a_full_cache_keeps_any_value_that_an_empty_one_would() -> Result<()> {
    for policy in [
        Eviction::Adaptive,
        Eviction::AllKeysLru,
        Eviction::AllKeysRandom,
    ] {
        for limit in [104, 200, 500, 8000] {
            let db = seeded(policy).max_memory(limit).build()?;
            for len in (limit.saturating_sub(400)..limit).step_by(7) {
                (0..limit / 25).try_for_each(|id| db.set(id, 1))?;
                let (keys, value) = (db.dbsize()?, vec![0; len]);
                let empty = seeded(policy).max_memory(limit).build()?;
                let outcome = db.set("large", &value);
                assert_eq!(outcome, empty.set("large", &value), "{len} of {limit}");
                match outcome {
                    Ok(()) => assert!(db.exists("large")?, "{len} of {limit}"),
                    Err(Error::ExceedsLimit { .. }) => {
                        let unlimited = Keyspace::new();
                        unlimited.set("large", &value)?;
                        assert!(
                            db.dbsize()? == keys && unlimited.stats().used_memory > limit,
                            "{len} of {limit}"
                        );
                    }
                    Err(error) => panic!("{len} of {limit}: {error}"),
                }
                assert!(db.stats().used_memory <= limit);
            }
        }
    }
    Ok(())
}

#[test]
fn pinned_keys_and_their_tables_keep_to_the_limit() -> Result<()> {
    let db = seeded(Eviction::AllKeysLru).max_memory(LIMIT).build()?;
    let store = |id: usize| db.atomically([id], |tx| tx.set(id, 1).and_then(|()| tx.pin(id)));
    assert_eq!(
        (0..LIMIT).find_map(|id| store(id).err()),
        Some(Error::OutOfMemory)
    );
    assert!((LIMIT * 9 / 10..=LIMIT).contains(&db.stats().used_memory));
    Ok(())
}

#[test]
fn a_string_may_grow_to_nearly_the_whole_limit() -> Result<()> {
    let db = full_cache()?;
    while db.append("log", [0; 500]).is_ok() {
        assert!(db.stats().used_memory <= LIMIT);
    }
    assert!(db.strlen("log")? > LIMIT - 1000);
    Ok(())
}

#[test]
fn a_full_keyspace_lets_a_transaction_use_the_room_that_it_frees() -> Result<()> {
    let db = seeded(Eviction::NoEviction).max_keys(1).build()?;
    db.set("old", 1)?;
    db.atomically(["old", "new"], |tx| {
        tx.del("old").and_then(|_| tx.set("new", 2))
    })?;
    assert_eq!(db.keys("*")?, ["new"]);
    Ok(())
}

#[test]
fn a_lower_limit_holds_at_once_and_none_lifts_it() -> Result<()> {
    let db = full_cache()?;
    db.set_max_memory(Some(LIMIT / 4))?;
    assert!((LIMIT / 5..=LIMIT / 4).contains(&db.stats().used_memory));
    db.set_max_keys(Some(7))?;
    assert_eq!(
        (db.dbsize()?, db.max_keys(), db.max_memory()),
        (7, Some(7), Some(LIMIT / 4))
    );
    db.set_max_memory(None)?;
    db.set_max_keys(None)?;
    fill(&db, 1000..6000)?;
    assert_eq!(db.dbsize()?, 5007);
    Ok(())
}

#[test]
fn limits_of_zero_admit_nothing_and_huge_ones_everything() -> Result<()> {
    for &policy in Eviction::ALL {
        assert!(seeded(policy).max_keys(0).build()?.set("", "").is_err());
        assert!(seeded(policy).max_memory(0).build()?.set("", "").is_err());
        for huge in [usize::MAX, usize::MAX / 2, usize::MAX / 2 - 1] {
            let db = seeded(policy).max_memory(huge).max_keys(huge).build()?;
            fill(&db, 0..10)?;
            assert_eq!(db.dbsize()?, 10);
        }
    }
    Ok(())
}

#[test]
fn tables_shrink_after_mass_deletion() -> Result<()> {
    let (db, fresh) = (Keyspace::new(), Keyspace::new());
    fill(&db, 0..50_000)?;
    (1000..50_000).try_for_each(|id| db.del(id).map(drop))?;
    fill(&fresh, 0..1000)?;
    assert!(db.stats().used_memory < 2 * fresh.stats().used_memory);
    Ok(())
}

#[test]
fn one_write_to_a_collection_takes_it_little_past_the_limit() -> Result<()> {
    type Write = fn(&Keyspace, &[String]) -> Result<()>;
    let writes: [Write; 5] = [
        |db, names| db.rpush("key", names).map(drop),
        |db, names| db.sadd("key", names).map(drop),
        |db, names| db.zadd("key", names.iter().map(|it| (1.0, it))).map(drop),
        |db, names| db.hset("key", names.iter().map(|it| (it, 1))).map(drop),
        |db, names| db.hset_ex("key", names.iter().map(|it| (it, 1)), MINUTE),
    ];
    for (kind, write) in writes.iter().enumerate() {
        for width in [6, 100, 1000] {
            let db = seeded(Eviction::NoEviction).max_memory(LIMIT).build()?;
            let names = Vec::from_iter((0..LIMIT / width).map(|id| format!("{id:x>width$}")));
            let mut len = names.len();
            while write(&db, &names[..len]).is_err() {
                len -= len.div_ceil(20);
            }
            let used = db.stats().used_memory;
            let expected = LIMIT / 3..LIMIT + LIMIT / 8;
            assert!(expected.contains(&used), "{kind}, {width} wide: {used}");
        }
    }
    Ok(())
}

#[test]
fn a_full_keyspace_moves_the_deadlines_of_a_large_hash_and_adds_none() -> Result<()> {
    let db = seeded(Eviction::NoEviction).build()?;
    db.hset("hash", (0..1000).map(|field| (field, 1)))?;
    db.hexpire("hash", [0], MINUTE)?;
    db.set_max_memory(Some(db.stats().used_memory + 1000))?;
    assert!(db.hexpire("hash", 0..1000, MINUTE).is_err());
    assert!(db.hgetex("hash", 0..1000, MINUTE).is_err());
    assert_eq!(db.httl("hash", [1])?, [Ttl::Persistent]);
    db.set_max_memory(Some(1))?;
    assert_eq!(db.hexpire("hash", [0], MINUTE * 2)?, [ExpireOutcome::Set]);
    Ok(())
}
