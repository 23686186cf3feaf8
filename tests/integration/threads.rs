//! Many threads on one keyspace.

use std::cell::RefCell;
use std::sync::Barrier;
use std::thread;

use larder::prelude::*;
use larder::{Error, Result};
use rand::prelude::*;

use crate::fixtures::{MINUTE, fill, seeded};

const THREADS: usize = 4;

/// Runs `work` on threads that start together, each with its number and its own random numbers.
fn race<T: Send>(work: impl Fn(usize, &mut SmallRng) -> Result<T> + Sync) -> Result<Vec<T>> {
    let start = Barrier::new(THREADS);
    let run = &|number| {
        start.wait();
        work(number, &mut SmallRng::seed_from_u64(number as u64))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS)
            .map(|number| scope.spawn(move || run(number)))
            .collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn transfers_keep_the_sum_at_every_instant() -> Result<()> {
    let db = Keyspace::new();
    db.mset((0..10).map(|account| (account, 100)))?;
    race(|_, rng| {
        for _ in 0..1000 {
            let [from, to] = [(); 2].map(|()| rng.random_range(0..10));
            let amount = rng.random_range(0..80);
            db.atomically([from, to], |tx| {
                tx.incrby(to, amount)?;
                if tx.decrby(from, amount)? < 0 {
                    Err(Error::Overflow)
                } else {
                    Ok(())
                }
            })
            .ok();
            let balances = db.mget(0..10)?.into_iter().flatten();
            assert_eq!(
                balances.map(|it| it.parse::<u32>()).sum::<Result<u32>>()?,
                1000
            );
        }
        Ok(())
    })
    .map(drop)
}

#[test]
fn no_increment_and_no_hit_is_lost() -> Result<()> {
    let db = Keyspace::new();
    race(|_, _| (0..5000).try_for_each(|_| db.incr("count").and(db.get("count")).map(drop)))?;
    assert_eq!(db.stats().hits, 20_000);
    assert_eq!(db.get_as("count")?, Some(20_000));
    Ok(())
}

#[test]
fn mget_sees_all_of_an_mset_or_none() -> Result<()> {
    let (db, keys) = (Keyspace::new(), ["a", "b", "c", "a", "d"]);
    race(|thread, _| {
        for round in 0..2000 {
            if thread % 2 == 0 {
                db.mset(keys.map(|key| (key, round * THREADS + thread)))?;
            } else {
                let values = db.mget(keys)?;
                assert!(values.iter().all(|it| *it == values[0]), "{values:?}");
            }
        }
        Ok(())
    })?;
    Ok(())
}

#[test]
fn a_reader_never_sees_half_a_write() -> Result<()> {
    let db = Keyspace::new();
    race(|number, _| {
        (0..2000).try_for_each(|_| {
            db.set("key", [number as u8; 500])?;
            let value = db.get("key")?.unwrap();
            assert_eq!(value, [value[0]; 500]);
            Ok(())
        })
    })
    .map(drop)
}

/// Writers race for the room of `limit` keys, and overwrite what they got.
fn race_for_keys(policy: Eviction, limit: usize, writes: usize) -> Result<()> {
    let db = seeded(policy).max_keys(limit).build()?;
    let stored = race(|number, _| {
        let keys = (0..writes).map(|id| id * THREADS + number);
        let stored = keys.filter(|&key| db.set(key, 1).is_ok() && db.set(key, [0; 40]).is_ok());
        Ok(stored.count())
    })?;
    let expected = if policy == Eviction::Adaptive || policy.name().starts_with("allkeys") {
        THREADS * writes
    } else {
        limit
    };
    assert_eq!(
        (db.dbsize()?, stored.iter().sum()),
        (limit, expected),
        "{policy}"
    );
    Ok(())
}

/// Lasting keys race to take the place of the few that may be evicted.
fn race_for_victims(limit: usize) -> Result<()> {
    let db = seeded(Eviction::VolatileLru).max_keys(limit).build()?;
    (0..limit).try_for_each(|id| db.set_ex(id, 1, MINUTE))?;
    let stored = race(|number, _| {
        Ok((0..limit)
            .filter(|id| db.set(format!("{number}:{id}"), 1).is_ok())
            .count())
    })?;
    assert_eq!((db.dbsize()?, stored.iter().sum()), (limit, limit));
    Ok(())
}

fn race_for_bytes(policy: Eviction, writes: usize) -> Result<()> {
    const LIMIT: usize = 100_000;
    const LARGEST_WRITE: usize = 3000;
    // With a seed, threads would keep no small change to race for.
    let builder = Keyspace::builder().clock(ManualClock::new());
    let db = builder.eviction(policy).max_memory(LIMIT).build()?;
    race(|_, rng| {
        for _ in 0..writes {
            let key = rng.random_range(0..1000);
            let result = match rng.random_range(0..5) {
                0 => db.del(key).map(drop),
                _ => db.set_ex(key, vec![0; rng.random_range(0..2000)], MINUTE),
            };
            assert!(result.is_ok() || policy == Eviction::NoEviction, "{policy}");
            let used = db.stats().used_memory;
            assert!(
                used <= LIMIT + THREADS * LARGEST_WRITE,
                "{used} bytes under {policy}"
            );
        }
        Ok(())
    })?;
    assert!(
        db.stats().used_memory <= LIMIT,
        "{:?} under {policy}",
        db.stats()
    );
    db.del_many(0..1000)?;
    assert_eq!(db.stats().used_memory, 0);
    Ok(())
}

#[test]
fn exactly_as_many_writes_succeed_as_there_is_room_for() -> Result<()> {
    [1, 7, 100, 100 * THREADS]
        .into_iter()
        .try_for_each(|limit| race_for_keys(Eviction::NoEviction, limit, 100))
}

#[test]
fn evicting_writers_leave_exactly_the_limit() -> Result<()> {
    for policy in [Eviction::AllKeysLru, Eviction::Adaptive] {
        race_for_keys(policy, 20, 1000)?;
        race_for_keys(policy, 500, 1000)?;
    }
    Ok(())
}

#[test]
fn two_writers_never_count_on_the_same_victim() -> Result<()> {
    (1..20).try_for_each(race_for_victims)
}

#[test]
fn memory_exceeds_the_limit_only_by_the_writes_in_flight() -> Result<()> {
    Eviction::ALL
        .iter()
        .try_for_each(|&policy| race_for_bytes(policy, 500))
}

#[test]
#[ignore = "a stress test, for a release build on several cores"]
fn limits_hold_through_many_races() -> Result<()> {
    for round in 0..1000 {
        race_for_keys(Eviction::NoEviction, 1 + round, 250)?;
        race_for_keys(Eviction::AllKeysLru, 1 + round % 100, 250)?;
        race_for_victims(1 + round % 200)?;
        race_for_bytes(Eviction::ALL[round % Eviction::ALL.len()], 1000)?;
    }
    Ok(())
}

#[test]
fn room_that_a_rollback_needs_is_not_given_away() -> Result<()> {
    let db = seeded(Eviction::NoEviction).max_keys(1).build()?;
    db.set("kept", 1)?;
    // With this seed, the two keys have different locks.
    let result = db.atomically(["kept"], |tx| {
        tx.del("kept")?;
        on_another_thread(|| db.set("other", 2))
    });
    assert_eq!(result, Err(Error::OutOfMemory));
    assert_eq!(db.keys("*")?, ["kept"]);
    Ok(())
}

#[test]
fn room_that_another_thread_leased_or_freed_is_used_before_evicting() -> Result<()> {
    let db = seeded(Eviction::AllKeysLru).max_keys(1000).build()?;
    fill(&db, 0..1)?;
    on_another_thread(|| fill(&db, 1..1000))?;
    db.del_many(0..10)?;
    on_another_thread(|| fill(&db, 1000..1010))?;
    assert_eq!((db.dbsize()?, db.stats().evicted), (1000, 0));
    Ok(())
}

#[test]
fn settings_may_change_while_threads_write() -> Result<()> {
    let db = seeded(Eviction::AllKeysLru).max_keys(50).build()?;
    race(|number, rng| {
        for _ in 0..100 {
            if number == 0 {
                db.set_eviction(
                    *[Eviction::AllKeysLfu, Eviction::AllKeysRandom]
                        .choose(rng)
                        .unwrap(),
                )?;
                db.set_max_keys(Some(rng.random_range(10..100)))?;
            }
            (0..20).try_for_each(|_| db.set(rng.random::<u64>(), 1))?;
        }
        Ok(())
    })?;
    assert!(db.dbsize()? <= db.max_keys().unwrap());
    assert_eq!(db.stats().evicted as usize + db.dbsize()?, THREADS * 2000);
    Ok(())
}

#[test]
fn a_thread_local_destructor_may_use_the_keyspace() -> Result<()> {
    struct Farewell(Keyspace);

    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.incr("farewells").unwrap();
        }
    }

    thread_local!(static FAREWELL: RefCell<Option<Farewell>> = const { RefCell::new(None) });
    let db = Keyspace::cache(1 << 20);
    // Destructors run in an order that follows first use, so try both.
    for (before, after) in [(0, 0), (1, 0), (0, 1)] {
        on_another_thread(|| {
            fill(&db, 0..before)?;
            FAREWELL.set(Some(Farewell(db.clone())));
            fill(&db, 0..after)
        })?;
    }
    assert_eq!(db.get_as("farewells")?, Some(3));
    Ok(())
}
