//! Invalidation by tag.

use larder::Error;
use larder::cache::MessagePack;

use super::*;

/// A key's tags are its letters.
fn tagged(builder: CacheBuilder<u32>) -> Result<Cache<u32>> {
    let letters = |key: Bytes| Vec::from_iter(key.iter().map(|&it| char::from(it)));
    builder.tags(letters).build()
}

/// Two handles of each kind of cache, which must see each other's invalidations.
fn pairs() -> Result<Vec<[Cache<u32>; 2]>> {
    let mut pairs = Vec::new();
    for builder in [numbers, live_numbers] {
        let (db, shared) = (Keyspace::new(), Keyspace::new());
        let process = || {
            let builder = builder(&Keyspace::new()).codec(MessagePack);
            let builder = builder.lease_wait(Duration::ZERO);
            tagged(builder.second_level(shared.clone()))
        };
        pairs.push([tagged(builder(&db))?, tagged(builder(&db))?]);
        pairs.push([process()?, process()?]);
    }
    Ok(pairs)
}

#[test]
fn a_tag_reaches_its_values_and_absences_and_no_others() -> Result<()> {
    for [here, there] in pairs()? {
        here.insert("a", &1)?;
        here.get_or_load("ab", gives(1))?;
        here.get_or_load("ac", || Loaded::Ok(None))?;
        here.compute("ad", |_| Some(1))?;
        there.insert("b", &1)?;
        there.insert("", &1)?;
        assert_eq!(there.get("ab")?, Some(1));
        assert_eq!(there.get_or_load("ac", must_not_load)?, None);

        there.invalidate_tag('a')?;
        for cache in [&here, &there] {
            let found = ["a", "ab", "ad", "b", ""].map(|key| cache.get(key).unwrap());
            assert_eq!(found, [None, None, None, Some(1), Some(1)]);
            assert_eq!(cache.iter()?.len(), 2);
        }
        assert_eq!(here.get_or_load("ac", gives(2))?, Some(2));
        assert_eq!(there.get_or_load("ac", must_not_load)?, Some(2));
    }
    Ok(())
}

#[test]
fn a_load_under_way_is_neither_served_later_nor_joined() -> Result<()> {
    for has_later_caller in [false, true] {
        for [here, there] in pairs()? {
            let source = Source::default();
            let (early, joined) = (source.asked_by(&here, "k"), waiter(&here, "k", 0));
            Task::new(there.write_async(|it| it.invalidate_tag('k'))).finish()?;
            if has_later_caller {
                assert_eq!(here.get_or_load("k", gives(2))?, Some(2));
            }
            source.answer(Ok(Some(1)));
            assert_eq!(early.finish()?, Some(1));
            // One who waits for a live value takes a newer copy, if there is one.
            let joined = joined.finish()?;
            assert!(joined == Some(1) || has_later_caller && joined == Some(2));
            assert_eq!(here.get_or_load("k", gives(2))?, Some(2));
            assert_eq!(there.get("k")?, Some(2));
        }
    }
    Ok(())
}

#[test]
fn invalidating_a_tag_writes_one_key_and_outlasts_a_restart() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let db = Keyspace::open(&directory)?;
    let cache = tagged(numbers(&db))?;
    (1..=100).try_for_each(|len| cache.insert("a".repeat(len), &1))?;
    cache.insert("b", &1)?;
    let before = db.dbsize()?;
    cache.invalidate_tag('a')?;
    assert_eq!(db.dbsize()?, before - 1);
    drop((cache, db));
    assert_eq!(
        tagged(numbers(&Keyspace::open(&directory)?))?.keys()?,
        ["b"]
    );
    Ok(())
}

#[test]
fn what_lost_its_tag_is_not_served_stale() -> Result<()> {
    let (db, clock) = with_clock()?;
    let cache = tagged(numbers(&db).serve_stale(MINUTE))?;
    ["a", "b"]
        .iter()
        .try_for_each(|key| cache.insert(key, &1))?;
    clock.advance(MINUTE);
    cache.invalidate_tag('a')?;
    assert_eq!(cache.get_or_stale("a", fails), Err(down()));
    assert_eq!(cache.get_or_stale("b", fails)?.into_value(), Some(1));
    Ok(())
}

#[test]
fn entries_without_tags_do_not_mix_with_those_that_have_them() -> Result<()> {
    let db = Keyspace::new();
    let plain = numbers(&db).build()?;
    plain.insert("a", &1)?;
    assert!(matches!(
        plain.invalidate_tag('a'),
        Err(Error::InvalidSetting(_))
    ));
    assert!(tagged(numbers(&db)).is_err());
    drop(plain);
    assert_eq!(tagged(numbers(&db))?.get("a")?, None);
    Ok(())
}

#[test]
fn a_byte_is_the_same_tag_as_any_other_integer() -> Result<()> {
    let builder = live_numbers(&Keyspace::new()).key_type::<(u8, u8)>();
    let cache = builder.tags(|(tenant, _)| [tenant]).build()?;
    cache.insert((7_u8, 1_u8), &1)?;
    cache.invalidate_tag(7_u64)?;
    assert_eq!(cache.get((7_u8, 1_u8))?, None);
    Ok(())
}
