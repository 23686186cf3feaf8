//! Which keys the built-in policies give up.

use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::{MINUTE, fill, seeded};

fn named(prefix: &str) -> impl Iterator<Item = Eviction> {
    Eviction::ALL
        .iter()
        .copied()
        .filter(move |policy| policy.name().starts_with(prefix))
}

#[test]
fn policies_parse_from_and_print_as_their_names() -> Result<()> {
    let names = "noeviction adaptive allkeys-lru allkeys-lfu allkeys-random \
                 volatile-lru volatile-lfu volatile-random volatile-ttl";
    for name in names.split(' ') {
        assert_eq!(name.parse::<Eviction>()?.to_string(), name);
    }
    assert!(
        "lru"
            .parse::<Eviction>()
            .unwrap_err()
            .to_string()
            .contains("allkeys-lru")
    );
    Ok(())
}

#[test]
fn by_default_a_full_keyspace_refuses_growth_and_says_how_to_choose_a_policy() -> Result<()> {
    let db = Keyspace::builder().max_keys(10).build()?;
    fill(&db, 0..10)?;
    assert_eq!(db.set("more", 1), Err(Error::OutOfMemory));
    assert!(Error::OutOfMemory.to_string().contains(".eviction("));
    db.set(0, "a longer value")?;
    db.rename(1, "renamed")?;
    assert!(db.get(0)?.is_some() && db.del(0)?);
    db.set("more", 1)
}

#[test]
fn lru_keeps_the_keys_in_use() -> Result<()> {
    for policy in [Eviction::AllKeysLru, Eviction::VolatileLru] {
        let db = seeded(policy).max_keys(500).build()?;
        for id in 0..5000 {
            db.set_ex(id, "value", MINUTE)?;
            db.get(id % 50)?;
        }
        assert_eq!(db.exists_many(0..50)?, 50);
        assert_eq!(db.exists_many(50..4000)?, 0);
    }
    Ok(())
}

#[test]
fn lfu_keeps_popular_keys_through_a_flood_of_new_ones() -> Result<()> {
    for policy in [Eviction::AllKeysLfu, Eviction::VolatileLfu] {
        let db = seeded(policy).max_keys(500).build()?;
        let write = |id| db.set_ex(id, "value", MINUTE);
        (0..50).try_for_each(write)?;
        (0..5000).try_for_each(|read| db.get(read % 50).map(drop))?;
        (50..1500).try_for_each(write)?;
        assert_eq!(db.exists_many(0..50)?, 50);
    }
    Ok(())
}

#[test]
fn volatile_ttl_gives_up_the_nearest_deadlines() -> Result<()> {
    let db = seeded(Eviction::VolatileTtl).build()?;
    (1..=1000)
        .rev()
        .try_for_each(|id| db.set_ex(id, "value", id * MINUTE))?;
    db.set_max_keys(Some(500))?;
    assert_eq!(
        (db.exists_many(1..200)?, db.exists_many(801..=1000)?),
        (0, 200)
    );
    Ok(())
}

#[test]
fn random_eviction_is_uniform_over_thirty_keys() -> Result<()> {
    let db = seeded(Eviction::AllKeysRandom).max_keys(30).build()?;
    let (mut times_evicted, mut absent) = ([0; 31], 30);
    fill(&db, 0..30)?;
    for _ in 0..3100 {
        db.set(absent, "value")?;
        absent = (0..31).find(|id| db.exists(id) == Ok(false)).unwrap();
        times_evicted[absent] += 1;
    }
    assert!(
        times_evicted.iter().all(|times| (60..=140).contains(times)),
        "{times_evicted:?}"
    );
    Ok(())
}

#[test]
fn volatile_policies_evict_only_keys_with_a_deadline_and_then_refuse() -> Result<()> {
    for policy in named("volatile") {
        let db = seeded(policy).max_keys(100).build()?;
        fill(&db, 0..90)?;
        (1000..1200).try_for_each(|id| db.set_ex(id, "value", MINUTE))?;
        assert!(db.mset((90..101).map(|id| (id, "value"))).is_err());
        db.mset((90..100).map(|id| (id, "value")))?;
        assert_eq!(db.set_ex("more", 1, MINUTE), Err(Error::OutOfMemory));
        assert_eq!((db.exists_many(0..100)?, db.stats().evicted), (100, 200));
    }
    Ok(())
}

#[test]
fn mset_does_not_count_on_evicting_a_key_that_it_makes_lasting() -> Result<()> {
    let db = seeded(Eviction::VolatileLru).max_keys(1).build()?;
    db.set_ex("timed", 1, MINUTE)?;
    assert_eq!(db.mset([("new", 2), ("timed", 3)]), Err(Error::OutOfMemory));
    assert_eq!(db.keys("*")?, ["timed"]);
    Ok(())
}

#[test]
fn a_pinned_key_is_never_evicted_until_it_is_unpinned() -> Result<()> {
    for policy in named("allkeys")
        .chain([Eviction::Adaptive])
        .chain(named("volatile"))
    {
        let db = seeded(policy).max_keys(5).build()?;
        db.set("pinned", 1)?;
        db.pin("pinned")?;
        db.set_ex("pinned", "a new value", MINUTE)?;
        (0..200).try_for_each(|id| db.set_ex(id, "value", 2 * MINUTE))?;
        db.set_max_keys(Some(1))?;
        assert_eq!(db.set("more", 1), Err(Error::OutOfMemory));
        assert_eq!(db.keys("*")?, ["pinned"]);
        db.unpin("pinned")?;
        db.set("more", 1)?;
        assert_eq!(db.keys("*")?, ["more"]);
    }
    Ok(())
}

#[test]
fn a_write_does_not_evict_its_own_keys() -> Result<()> {
    for policy in named("allkeys").chain([Eviction::Adaptive]) {
        let db = seeded(policy).max_keys(12).build()?;
        for ids in (0..50).map(|round| round * 10..round * 10 + 10) {
            db.mset(ids.clone().map(|id| (id, "value")))?;
            assert_eq!(db.exists_many(ids)?, 10);
        }
    }
    Ok(())
}

#[test]
fn a_new_policy_evicts_what_the_old_one_could_not() -> Result<()> {
    let db = Keyspace::new();
    fill(&db, 0..100)?;
    db.set_max_keys(Some(10))?;
    assert_eq!(
        (db.dbsize()?, db.set("more", 1)),
        (100, Err(Error::OutOfMemory))
    );
    db.set_eviction(Eviction::AllKeysLfu)?;
    assert_eq!(
        (db.dbsize()?, db.eviction()),
        (10, Some(Eviction::AllKeysLfu))
    );
    Ok(())
}

#[test]
fn the_sample_size_is_from_1_to_64() -> Result<()> {
    let db = Keyspace::new();
    db.set_eviction_samples(64)?;
    for samples in [0, 65, usize::MAX] {
        assert!(matches!(
            db.set_eviction_samples(samples),
            Err(Error::InvalidSetting(_))
        ));
        assert!(
            Keyspace::builder()
                .eviction_samples(samples)
                .build()
                .is_err()
        );
    }
    assert_eq!(db.eviction_samples(), 64);
    Ok(())
}

#[test]
fn the_same_seed_gives_the_same_evictions() -> Result<()> {
    let survivors = |policy| {
        let db = seeded(policy).max_keys(50).build()?;
        fill(&db, 0..1000)?;
        db.keys("*")
    };
    for policy in named("allkeys").chain([Eviction::Adaptive]) {
        assert_eq!(survivors(policy)?, survivors(policy)?);
    }
    Ok(())
}
