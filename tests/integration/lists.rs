//! The typed methods for lists.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use larder::prelude::*;
use larder::{Error, Result};

fn with_list(elements: impl IntoIterator<Item: larder::ToBytes>) -> Keyspace {
    let db = Keyspace::new();
    db.rpush("list", elements).unwrap();
    db
}

#[test]
fn ranges_count_from_either_end_and_ignore_what_is_outside() -> Result<()> {
    let db = with_list(["a", "b", "c"]);
    assert_eq!(db.lrange("list", ..-1)?, ["a", "b"]);
    assert_eq!(db.lrange("list", -2..=-2)?, ["b"]);
    assert_eq!(db.lrange("list", (Excluded(0), Unbounded))?, ["b", "c"]);
    assert_eq!(db.lrange("list", i64::MIN..=i64::MAX)?, ["a", "b", "c"]);
    for outside in [-9..=-4, 3..=9, -1..=0, i64::MAX..=i64::MAX] {
        assert!(db.lrange("list", outside)?.is_empty());
    }
    Ok(())
}

#[test]
fn an_index_outside_the_list_is_not_wrapped() -> Result<()> {
    let db = with_list(["a", "b", "c"]);
    for index in [3, -4, 1 << 32, i64::MIN, i64::MAX] {
        assert_eq!(db.lindex("list", index)?, None);
        assert_eq!(db.lset("list", index, "x"), Err(Error::IndexOutOfRange));
    }
    assert_eq!(db.lset("missing", 0, "x"), Err(Error::NoSuchKey));
    Ok(())
}

#[test]
fn a_list_exists_only_while_it_has_elements() -> Result<()> {
    let emptiers: [fn(&Keyspace) -> Result<()>; 4] = [
        |db| db.rpop_many("list", usize::MAX).map(drop),
        |db| db.lrem("list", "a").map(drop),
        |db| db.ltrim("list", 5..),
        |db| db.lmpop(["missing", "list"], End::Back, 2).map(drop),
    ];
    for empty in emptiers {
        let db = with_list(["a", "a"]);
        empty(&db)?;
        assert_eq!(db.rpush("list", [""; 0])?, 0);
        assert_eq!(db.lpushx("list", ["a"])?, 0);
        assert_eq!(db.linsert_after("list", "a", "b")?, None);
        assert!(!db.exists("list")?);
    }
    Ok(())
}

#[test]
fn a_limit_of_zero_means_none_rather_than_all() -> Result<()> {
    let db = with_list(["a", "a"]);
    assert_eq!(db.lrem_from("list", "a", End::Front, 0)?, 0);
    assert!(db.lpop_many("list", 0)?.is_empty());
    assert!(
        db.lpos_with("list", "a", PositionOptions::new().count(0))?
            .is_empty()
    );
    assert_eq!(db.llen("list")?, 2);
    Ok(())
}

#[test]
fn a_search_skips_matches_and_stops_at_its_length() -> Result<()> {
    let db = with_list([7, 0, 7, 7, 0, 7]);
    let options = PositionOptions::new().skip(1).max_len(4);
    assert_eq!(db.lpos_with("list", 7, options)?, [2, 3]);
    assert_eq!(
        db.lpos_with("list", 7, options.starting_at(End::Back))?,
        [3, 2]
    );
    Ok(())
}

#[test]
fn rotating_a_single_element_keeps_the_deadline() -> Result<()> {
    let db = with_list(["a"]);
    db.expire("list", Duration::from_secs(3600))?;
    db.lmove("list", "list", End::Back, End::Front)?;
    assert_eq!(db.lrange("list", ..)?, ["a"]);
    assert!(db.ttl("list")?.expires().is_some());
    Ok(())
}

#[test]
fn a_refused_move_leaves_the_element_in_its_source() -> Result<()> {
    let db = with_list(["a", "b"]);
    db.set("text", "x")?;
    db.set_eviction(Eviction::NoEviction)?;
    db.set_max_keys(Some(2))?;
    let move_to = |destination| db.lmove("list", destination, End::Front, End::Back);
    assert_eq!(move_to("text"), Err(Error::WrongType));
    assert_eq!(move_to("third"), Err(Error::OutOfMemory));
    assert_eq!(db.lrange("list", ..)?, ["a", "b"]);
    Ok(())
}

#[test]
fn a_failed_transaction_restores_small_and_large_lists() -> Result<()> {
    for len in [5, 5000] {
        let db = with_list(0..len);
        let before = db.lrange("list", ..)?;
        let outcome = db.atomically(["list", "other"], |tx| {
            tx.lset("list", 1, "x")?;
            tx.linsert_before("list", 3, "y")?;
            tx.lrem("list", 2)?;
            tx.lmove("list", "other", End::Back, End::Front)?;
            tx.ltrim("list", ..0)?;
            tx.incr("other")
        });
        assert_eq!(outcome, Err(Error::WrongType));
        assert_eq!(db.lrange("list", ..)?, before);
        assert!(!db.exists("other")?);
    }
    Ok(())
}

#[test]
fn a_growing_list_evicts_other_keys() -> Result<()> {
    let db = Keyspace::cache(1 << 20);
    for key in 0..800 {
        db.set(key, [0; 1000])?;
    }
    for _ in 0..5000 {
        db.rpush("list", [[0; 100]])?;
    }
    assert_eq!(db.llen("list")?, 5000);
    assert!(db.dbsize()? < 600 && db.stats().used_memory <= 1 << 20);
    Ok(())
}

#[test]
fn a_full_keyspace_refuses_only_growth() -> Result<()> {
    let db = Keyspace::builder()
        .max_memory(256 << 10)
        .eviction(Eviction::NoEviction)
        .build()?;
    db.set("ballast", [0; 50_000])?;
    let pushed = (0..5000)
        .take_while(|_| db.rpush("list", [[0; 100]]).is_ok())
        .count();
    assert_eq!(db.lpush("list", [[0; 100]]), Err(Error::OutOfMemory));
    assert_eq!(
        db.linsert_after("list", [0; 100], [1; 100]),
        Err(Error::OutOfMemory)
    );
    assert_eq!(db.lset("list", 0, [1; 20_000]), Err(Error::OutOfMemory));
    db.lset("list", 0, [1; 100])?;
    assert_eq!(db.lpop_many("list", usize::MAX)?.len(), pushed);
    Ok(())
}

#[test]
fn concurrent_moves_neither_lose_nor_repeat_an_element() -> Result<()> {
    let db = with_list(0..100);
    std::thread::scope(|scope| {
        for (from, to) in [("list", "other"), ("other", "list"), ("list", "list")] {
            let db = &db;
            scope.spawn(move || {
                for _ in 0..2000 {
                    db.lmove(from, to, End::Front, End::Back).unwrap();
                }
            });
        }
    });
    let both = [db.lrange("list", ..)?, db.lrange("other", ..)?].concat();
    let mut numbers = both
        .iter()
        .map(Bytes::parse)
        .collect::<Result<Vec<i32>>>()?;
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..100));
    Ok(())
}
