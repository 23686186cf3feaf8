//! The typed methods for sorted sets.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use larder::prelude::*;
use larder::{Error, Result};

fn board() -> Keyspace {
    let db = Keyspace::new();
    db.zadd("board", [(1.0, "a"), (2.0, "b"), (3.0, "c"), (4.0, "d")])
        .unwrap();
    db
}

fn numbered(len: u32) -> impl Iterator<Item = (f64, u32)> {
    (0..len).map(|n| (n.into(), n))
}

fn scores(members: Vec<(Bytes, f64)>) -> Vec<f64> {
    members.into_iter().map(|(_, score)| score).collect()
}

#[test]
fn each_condition_picks_its_members() -> Result<()> {
    for (condition, added, updated, after) in [
        (AddIf::Always, 1, 2, [5.0, 0.0]),
        (AddIf::Absent, 1, 0, [1.0, 2.0]),
        (AddIf::Present, 0, 2, [5.0, 0.0]),
        (AddIf::AbsentOrGreater, 1, 1, [5.0, 2.0]),
        (AddIf::AbsentOrLess, 1, 1, [1.0, 0.0]),
        (AddIf::Greater, 0, 1, [5.0, 2.0]),
        (AddIf::Less, 0, 1, [1.0, 0.0]),
    ] {
        let db = board();
        let members = [(5.0, "a"), (0.0, "b"), (3.0, "c"), (9.0, "new")];
        let outcome = db.zadd_if("board", members, condition)?;
        assert_eq!((outcome.added, outcome.updated), (added, updated));
        assert_eq!(db.zmscore("board", ["a", "b"])?, after.map(Some));
    }
    Ok(())
}

#[test]
fn a_write_that_adds_nothing_creates_no_key() -> Result<()> {
    let db = Keyspace::new();
    db.zadd("key", numbered(0))?;
    db.zadd_if("key", numbered(200), AddIf::Present)?;
    db.zincrby_if("key", 1.0, "a", AddIf::Greater)?;
    assert!(!db.exists("key")?);
    Ok(())
}

#[test]
fn ranges_page_in_both_directions_at_any_size() -> Result<()> {
    for len in [20, 1000] {
        let db = Keyspace::new();
        db.zadd("key", numbered(len))?;
        let list = |range: ZRange| db.zrange_with_scores("key", range).map(scores);
        let top = f64::from(len - 1);
        assert_eq!(list(ZRange::by_rank(-2..))?, [top - 1.0, top]);
        assert_eq!(list(ZRange::by_rank(1..3).rev())?, [top - 1.0, top - 2.0]);
        assert_eq!(list(ZRange::by_score(3.0..9.0).limit(1, 2))?, [4.0, 5.0]);
        assert_eq!(
            list(ZRange::by_score(3.0..9.0).rev().limit(1, 2))?,
            [7.0, 6.0]
        );
        assert_eq!(
            list(ZRange::by_score((Excluded(top - 1.0), Unbounded)))?,
            [top]
        );
        assert_eq!(
            list(ZRange::by_rank(i64::MIN..=i64::MAX).limit(usize::MAX, usize::MAX))?,
            [0.0; 0]
        );
        assert_eq!(db.zcount("key", 9.0..3.0)?, 0);
        assert_eq!(db.zscan("key").count(), len as usize);
    }
    Ok(())
}

#[test]
fn removing_the_last_member_removes_the_key() -> Result<()> {
    let db = board();
    assert_eq!(db.zremrangebyscore("board", ..2.0)?, 1);
    assert_eq!(db.zremrangebyrank("board", -1..)?, 1);
    assert_eq!(scores(db.zpopmax_many("board", usize::MAX)?), [3.0, 2.0]);
    assert!(!db.exists("board")?);
    Ok(())
}

#[test]
fn nan_is_refused_and_changes_nothing() -> Result<()> {
    let db = board();
    db.zadd("board", [(f64::INFINITY, "d")])?;
    assert_eq!(
        db.zadd("board", [(9.0, "a"), (f64::NAN, "b")]),
        Err(Error::NotAFloat)
    );
    assert_eq!(db.zincrby("board", f64::NAN, "new"), Err(Error::NotAFloat));
    assert_eq!(
        db.zincrby("board", f64::NEG_INFINITY, "d"),
        Err(Error::UndefinedScore)
    );
    assert_eq!(
        db.zremrangebyscore("board", f64::NAN..),
        Err(Error::NotAFloat)
    );
    let inputs = ZInputs::weighted([("board", f64::NAN)]);
    assert_eq!(db.zunionstore("board", inputs), Err(Error::NotAFloat));
    assert_eq!(
        scores(db.zrange_with_scores("board", ..)?),
        [1.0, 2.0, 3.0, f64::INFINITY]
    );
    Ok(())
}

#[test]
fn another_type_is_refused() -> Result<()> {
    let db = board();
    db.set("text", "value")?;
    assert_eq!(db.zadd("text", [(1.0, "a")]), Err(Error::WrongType));
    assert_eq!(db.zrange("text", ..), Err(Error::WrongType));
    assert_eq!(
        db.zmpop(["text", "board"], Extreme::Min, 1),
        Err(Error::WrongType)
    );
    assert_eq!(
        db.zinterstore("board", ["missing", "text"]),
        Err(Error::WrongType)
    );
    assert_eq!(db.zcard("board")?, 4);
    Ok(())
}

#[test]
fn a_huge_number_of_repeating_picks_is_refused() {
    let picks = board().zrandmember_many("board", Picks::Repeating(usize::MAX));
    assert_eq!(picks, Err(Error::TooManyRepeats));
}

#[test]
fn plain_sets_combine_with_a_score_of_one() -> Result<()> {
    let db = board();
    db.sadd("set", ["b", "z"])?;
    assert_eq!(db.zinter(["board", "set"])?, [("b".into(), 3.0)]);
    assert_eq!(db.zdiff(["set", "board"])?, [("z".into(), 1.0)]);
    let counted = ZInputs::new(["board", "set"]).aggregate(Aggregate::Count);
    assert_eq!(scores(db.zunion(counted)?), [1.0, 1.0, 1.0, 1.0, 2.0]);
    assert_eq!(db.zintercard_up_to(["board", "board"], 3)?, 3);
    assert_eq!(db.zinter([""; 0])?, []);
    Ok(())
}

#[test]
fn sums_start_with_the_smallest_input() -> Result<()> {
    let db = Keyspace::new();
    db.zadd("large", [(0.1, "a"), (9.0, "b"), (9.0, "c")])?;
    db.zadd("medium", [(0.2, "a"), (9.0, "b")])?;
    db.zadd("small", [(0.3, "a")])?;
    assert_eq!(
        db.zunion(["large", "medium", "small"])?[0].1,
        0.3 + 0.2 + 0.1
    );
    assert_eq!(
        db.zinter(["large", "medium", "small"])?[0].1,
        0.3 + 0.2 + 0.1
    );
    Ok(())
}

#[test]
fn a_store_replaces_its_own_source_and_the_deadline() -> Result<()> {
    let db = board();
    db.expire("board", Duration::from_secs(60))?;
    assert_eq!(db.zrangestore("board", "board", 1..3)?, 2);
    assert_eq!(db.ttl("board")?.expires(), None);
    assert_eq!(db.zdiffstore("board", ["board", "board"])?, 0);
    assert!(!db.exists("board")?);
    Ok(())
}

#[test]
fn a_failed_transaction_restores_every_member() -> Result<()> {
    for len in [20, 1000] {
        let db = Keyspace::new();
        db.zadd("key", numbered(len))?;
        let before = db.zrange_with_scores("key", ..)?;
        let outcome = db.atomically(["key", "copy"], |tx| {
            tx.zincrby("key", 100.0, 3)?;
            tx.zadd("key", numbered(len + 200))?;
            tx.zunionstore("copy", ["key"])?;
            tx.zpopmin("key")?;
            tx.zremrangebyrank("key", ..)?;
            tx.zincrby("key", f64::NAN, 3)
        });
        assert_eq!(outcome, Err(Error::NotAFloat));
        assert_eq!(db.zrange_with_scores("key", ..)?, before);
        assert!(!db.exists("copy")?);
    }
    Ok(())
}

#[test]
fn growth_evicts_other_keys() -> Result<()> {
    const LIMIT: usize = 256 << 10;
    let db = Keyspace::cache(LIMIT);
    for key in 0..200 {
        db.set(key, [0; 1000])?;
    }
    for member in numbered(2000) {
        db.zadd("key", [member])?;
    }
    assert_eq!(db.zcard("key")?, 2000);
    assert!(db.stats().evicted > 0 && db.stats().used_memory <= LIMIT);
    Ok(())
}

#[test]
fn a_full_keyspace_refuses_growth_and_loses_nothing() -> Result<()> {
    let db = Keyspace::builder()
        .max_memory(128 << 10)
        .eviction(Eviction::NoEviction)
        .build()?;
    db.set("kept", [0; 20_000])?;
    let added = numbered(100_000)
        .take_while(|&member| db.zadd("key", [member]).is_ok())
        .count();
    assert_eq!(
        db.zadd("key", [(0.0, "one more member")]),
        Err(Error::OutOfMemory)
    );
    assert_eq!(db.zrangestore("kept", "key", ..), Err(Error::OutOfMemory));
    assert_eq!((db.zcard("key")?, db.strlen("kept")?), (added, 20_000));
    assert_eq!(db.zincrby_if("key", 0.5, 0, AddIf::Present)?, Some(0.5));
    assert_eq!(db.zpopmin("key")?, Some(("0".into(), 0.5)));
    Ok(())
}
