//! Listing keys.

use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::{MINUTE, fill, seeded};

fn sorted(keys: impl Iterator<Item = Result<Bytes>>) -> Result<Vec<Bytes>> {
    let mut keys = keys.collect::<Result<Vec<_>>>()?;
    keys.sort();
    Ok(keys)
}

#[test]
fn scan_and_keys_filter_the_selected_database_alike() -> Result<()> {
    let db = Keyspace::new();
    db.mset(["", "a*", "ab", "b"].map(|key| (key, 1)))?;
    db.select(1)?.set("ac", 1)?;
    for (pattern, expected) in [
        ("*", &["", "a*", "ab", "b"][..]),
        ("a?", &["a*", "ab"]),
        (r"a\*", &["a*"]),
        ("[^a]", &["b"]),
        ("", &[""]),
        ("z*", &[]),
    ] {
        assert_eq!(
            sorted(db.scan().matching(pattern).of_kind(Kind::String))?,
            expected
        );
        assert_eq!(sorted(db.keys(pattern)?.into_iter().map(Ok))?, expected);
    }
    Ok(())
}

#[test]
fn each_lasting_key_comes_once_while_tables_grow_and_shrink_and_deadlines_change() -> Result<()> {
    // Enough that a shard takes more than one step.
    const KEYS: usize = 45_000;
    let db = seeded(Eviction::NoEviction).build()?;
    fill(&db, 0..KEYS)?;
    let (mut times_seen, passing) = (vec![0; KEYS], KEYS..2 * KEYS);
    for (number, key) in db.scan().enumerate() {
        if let Some(times) = times_seen.get_mut(key?.parse::<usize>()?) {
            *times += 1;
        }
        db.expire(number * 7 % KEYS, MINUTE)?;
        match number {
            50 => fill(&db, passing.clone())?,
            20_000 => _ = db.del_many(passing.clone())?,
            _ => {}
        }
    }
    assert!(times_seen.iter().all(|&times| times == 1));
    Ok(())
}

#[test]
fn a_loop_may_delete_each_key_that_it_is_given() -> Result<()> {
    let db = Keyspace::new();
    fill(&db, 0..5000)?;
    for key in db.scan() {
        assert!(db.del(key?)?);
    }
    assert_eq!(db.stats().used_memory, 0);
    Ok(())
}

#[test]
fn a_scan_under_a_lock_ends_with_an_error() -> Result<()> {
    let db = Keyspace::new();
    let items: Vec<_> = db.atomically(["key"], |_| Ok(db.scan().collect()))?;
    assert_eq!(items, [Err(Error::Reentrant)]);
    Ok(())
}
