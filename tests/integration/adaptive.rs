//! The adaptive policy on generated workloads.

use std::thread;

use larder::prelude::*;
use larder::{Error, Result};
use rand::prelude::*;

use crate::fixtures::{fill, seeded};

const LIMIT: usize = 128 << 10;

fn room_for(keys: usize) -> Result<Keyspace> {
    seeded(Eviction::Adaptive).max_keys(keys).build()
}

/// Gets each key, sets it on a miss, and returns the percentage of hits.
fn hit_percent(db: &Keyspace, ids: impl Iterator<Item = u32>) -> Result<usize> {
    let (mut hits, mut accesses) = (0, 0);
    for id in ids {
        accesses += 1;
        match db.get(id)? {
            Some(_) => hits += 1,
            None => db.set(id, [0; 50])?,
        }
    }
    Ok(100 * hits / accesses)
}

/// Numbers below `keys`, each about as frequent as its reciprocal.
fn skewed(keys: u32, seed: u64) -> impl Iterator<Item = u32> {
    let draws = SmallRng::seed_from_u64(seed).random_iter();
    draws.map(move |draw| f64::from(keys).powf(draw) as u32)
}

/// How many bytes more `db` uses than it does once its policy is replaced by one without memory.
fn bookkeeping(db: &Keyspace) -> Result<usize> {
    let with = db.stats().used_memory;
    db.set_eviction(Eviction::AllKeysRandom)?;
    Ok(with - db.stats().used_memory)
}

#[test]
fn a_cache_has_it_and_config_knows_it() -> Result<()> {
    assert_eq!(Keyspace::cache(LIMIT).eviction(), Some("adaptive".parse()?));
    let db = Keyspace::new();
    let mut connection = db.connect();
    connection.execute(["CONFIG", "SET", "maxmemory-policy", "Adaptive"]);
    assert_eq!(db.eviction(), Some(Eviction::Adaptive));
    let reply = connection.execute(["CONFIG", "GET", "maxmemory-policy"]);
    assert!(reply.to_string().contains("adaptive"));
    Ok(())
}

#[test]
fn popular_keys_get_more_hits_than_under_lru() -> Result<()> {
    let lru = seeded(Eviction::AllKeysLru).max_keys(300).build()?;
    let [ours, lru] =
        [room_for(300)?, lru].map(|db| hit_percent(&db, skewed(5000, 1).take(20_000)));
    assert!(ours? >= lru? + 4);
    Ok(())
}

#[test]
fn a_loop_hits_nearly_as_often_as_its_share_that_fits() -> Result<()> {
    for (length, best) in [(250, 80), (400, 50), (1000, 20)] {
        let (db, laps) = (room_for(200)?, |count| {
            (0..length * count).map(|at| at % length)
        });
        hit_percent(&db, laps(8))?;
        let percent = hit_percent(&db, laps(4))?;
        assert!(percent >= best * 4 / 5, "{percent}% of {length}");
    }
    Ok(())
}

#[test]
fn a_scan_leaves_the_keys_in_use() -> Result<()> {
    let db = room_for(300)?;
    for round in 1..=10 {
        let percent = hit_percent(&db, 0..100)?;
        assert!(round < 5 || percent >= 95, "{percent}% in round {round}");
        hit_percent(&db, (0..600).map(|id| round * 1000 + id))?;
    }
    Ok(())
}

#[test]
fn new_favourites_replace_the_old() -> Result<()> {
    let db = room_for(300)?;
    hit_percent(&db, skewed(3000, 1).take(20_000))?;
    let favourites = || (0..2000).map(|at| 10_000 + at * 7 % 250);
    hit_percent(&db, favourites())?;
    let percent = hit_percent(&db, favourites())?;
    assert!(percent >= 95, "{percent}%");
    Ok(())
}

#[test]
fn what_a_long_loop_taught_is_unlearned_when_recency_pays() -> Result<()> {
    let db = room_for(300)?;
    hit_percent(&db, (0..20_000).map(|at| at % 900))?;
    let mut rng = SmallRng::seed_from_u64(1);
    // At best, four accesses in five hit.
    let mut window = (10_000..).map(|at| at / 5 + rng.random_range(0..200));
    hit_percent(&db, window.by_ref().take(6000))?;
    let percent = hit_percent(&db, window.take(4000))?;
    assert!(percent >= 75, "{percent}%");
    Ok(())
}

#[test]
fn large_cold_values_push_out_each_other_however_they_grew() -> Result<()> {
    type Write = fn(&Keyspace, &str) -> Result<()>;
    const PART: [u8; 4 << 10] = [0; 4 << 10];
    let writes: [Write; 4] = [
        |db, key| db.set(key, PART.repeat(4)),
        |db, key| db.set(key, "").and_then(|()| db.set(key, PART.repeat(4))),
        |db, key| (0..3).try_for_each(|_| db.append(key, PART).map(drop)),
        |db, key| (0..4).try_for_each(|_| db.rpush(key, [PART]).map(drop)),
    ];
    for (number, write) in writes.into_iter().enumerate() {
        let db = seeded(Eviction::Adaptive).max_memory(LIMIT).build()?;
        hit_percent(&db, 0..700)?;
        for id in 0..60 {
            write(&db, &format!("large:{id}"))?;
            // Each small key is read again too late for LRU.
            hit_percent(&db, (0..700).skip(id % 10).step_by(10))?;
        }
        let kept = db.exists_many(0..700)?;
        assert!(kept >= 560 && db.exists("large:59")?, "{number}: {kept}");
    }
    Ok(())
}

#[test]
fn size_does_not_count_against_a_limit_on_keys() -> Result<()> {
    let db = room_for(200)?;
    (0..3000).try_for_each(|id| db.set(id, vec![0; id % 2 * 2000]))?;
    let large = db.exists_many((1..3000).step_by(2))?;
    assert!((70..=130).contains(&large), "{large}");
    Ok(())
}

#[test]
fn bookkeeping_is_counted_and_starts_with_the_first_eviction() -> Result<()> {
    let cache = |keys| {
        let db = seeded(Eviction::Adaptive).max_memory(LIMIT).build()?;
        fill(&db, 0..keys).map(|()| db)
    };
    assert_eq!(bookkeeping(&cache(1000)?)?, 0);
    let full = cache(6000)?;
    assert!(full.stats().used_memory <= LIMIT);
    assert!((4..=9).contains(&(bookkeeping(&full)? / full.dbsize()?)));
    Ok(())
}

#[test]
fn bookkeeping_makes_way_for_a_value_that_needs_all_the_room() -> Result<()> {
    let db = Keyspace::cache(LIMIT);
    fill(&db, 0..6000)?;
    db.set("whole", vec![0; LIMIT - 500])?;
    assert!(db.exists("whole")? && db.stats().used_memory <= LIMIT);
    Ok(())
}

#[test]
fn it_follows_a_limit_down_and_up() -> Result<()> {
    let db = seeded(Eviction::Adaptive).max_memory(4 * LIMIT).build()?;
    fill(&db, 100_000..115_000)?;
    for limit in [LIMIT / 8, LIMIT / 2] {
        let fresh = seeded(Eviction::Adaptive).max_memory(limit).build()?;
        db.set_max_memory(Some(limit))?;
        assert!(db.stats().used_memory <= limit && db.dbsize()? >= 100);
        let [changed, fresh] = [&db, &fresh].map(|db| {
            hit_percent(db, skewed(10_000, 1).take(8000))?;
            hit_percent(db, skewed(10_000, 2).take(4000))
        });
        let (changed, fresh) = (changed?, fresh?);
        assert!(changed + 4 >= fresh, "{changed}% against {fresh}%");
    }
    Ok(())
}

#[test]
fn a_tiny_cache_is_full_and_keeps_its_one_hot_key() -> Result<()> {
    for room in 1..=9 {
        let (db, mut hot_hits) = (room_for(room)?, 0);
        for id in 1..=300 {
            hot_hits += hit_percent(&db, 0..1)? / 100;
            db.set(id, "value")?;
            assert!(db.exists(id)?);
        }
        assert_eq!(db.dbsize()?, room);
        assert!(room < 3 || hot_hits >= 280, "{hot_hits} in {room}");
    }
    let db = Keyspace::cache(500);
    fill(&db, 0..100)?;
    assert!(db.exists(99)? && db.stats().used_memory <= 500);
    Ok(())
}

#[test]
fn deleting_or_flushing_frees_the_bookkeeping_and_it_learns_on() -> Result<()> {
    let db = room_for(300)?;
    let workload = || skewed(5000, 1).take(8000);
    let at_first = hit_percent(&db, workload())?;
    db.flushall()?;
    assert_eq!(db.stats().used_memory, 0);
    assert!(hit_percent(&db, workload())? + 2 >= at_first);
    db.del_many(0..5000)?;
    assert_eq!(db.stats().used_memory, 0);
    Ok(())
}

#[test]
fn threads_learn_together() -> Result<()> {
    let (db, lru) = (
        room_for(300)?,
        seeded(Eviction::AllKeysLru).max_keys(300).build()?,
    );
    let [ours, lru] = [&db, &lru].map(|db| {
        thread::scope(|scope| {
            for seed in 0..4 {
                scope.spawn(move || hit_percent(db, skewed(5000, seed).take(6000)).unwrap());
            }
        });
        db.stats().hit_ratio()
    });
    assert!(ours >= lru + 0.02, "{ours} against {lru}");
    assert_eq!(db.dbsize()?, 300);
    Ok(())
}

#[test]
fn the_same_seed_leaves_the_same_keys() -> Result<()> {
    let survivors = || {
        // With the system's clock, which must not matter.
        let builder = Keyspace::builder().seed(7).max_memory(LIMIT / 4);
        let db = builder.eviction(Eviction::Adaptive).build()?;
        hit_percent(&db, skewed(5000, 1).take(8000))?;
        db.keys("*")
    };
    assert_eq!(survivors()?, survivors()?);
    Ok(())
}

#[test]
fn it_tells_how_often_a_key_was_used_and_not_when() -> Result<()> {
    let db = room_for(100)?;
    db.set("key", 1)?;
    fill(&db, 0..20)?;
    db.get("key")?;
    assert_eq!(db.frequency("key")?, Some(1));
    assert_eq!(db.idle_time("key"), Err(Error::NotTracked));
    Ok(())
}
