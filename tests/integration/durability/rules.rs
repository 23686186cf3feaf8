//! When snapshots are taken unasked.

use std::io;
use std::time::Duration;

use larder::Result;
use larder::persistence::{Durability, Fsync, LogStore, MemoryStore, SaveRule};
use larder::prelude::*;

use super::eventually;
use super::rigged::{Call, RiggedStore};
use crate::fixtures::{MILLISECOND, MINUTE, fill};

fn open(durability: Durability) -> (Keyspace, RiggedStore, ManualClock) {
    RiggedStore::open_with(Keyspace::builder().durability(durability))
}

#[test]
fn a_rule_needs_both_its_time_and_its_changes() -> Result<()> {
    let rules = [SaveRule::new(60, 10), SaveRule::new(600, 1)];
    let (db, store, clock) = open(Durability::default().log(false).save(rules));
    let saves_after = |time| {
        clock.advance(time);
        store.count(Call::Save)
    };
    fill(&db, 0..10)?;
    assert_eq!([MINUTE - MILLISECOND, MILLISECOND].map(saves_after), [0, 1]);
    fill(&db, 10..19)?;
    assert_eq!(
        [9 * MINUTE, MINUTE, 99 * MINUTE].map(saves_after),
        [1, 2, 2]
    );
    assert_eq!(store.survivor().dbsize()?, 19);
    Ok(())
}

#[test]
fn closing_takes_a_snapshot_only_if_something_has_changed() -> Result<()> {
    for keys in [0, 1] {
        let (db, store, _) = RiggedStore::open(Fsync::Always);
        fill(&db, 0..keys)?;
        db.close()?;
        assert_eq!(store.count(Call::Save), keys);
    }
    Ok(())
}

#[test]
fn the_log_is_rewritten_once_it_is_large_and_has_doubled() -> Result<()> {
    let (db, store, clock) = open(Durability::default().rewrite(100, 4000));
    let (mut rewrites, mut thresholds) = (0, Vec::new());
    for id in 0..400_u64 {
        // Only the write can make a rewrite due, so these are still true when that is decided.
        let before = db.persistence().unwrap();
        db.set(id, format!("{:x}", id.wrapping_mul(0x9e37_79b9_7f4a_7c15)))?;
        clock.advance(Duration::ZERO);
        let threshold = (before.snapshot_bytes).max(4000_u64.saturating_sub(before.snapshot_bytes));
        assert!(before.log_bytes < threshold);
        if store.count(Call::Save) > rewrites {
            rewrites += 1;
            thresholds.push(threshold);
            assert!(before.log_bytes + 100 > threshold);
            assert!(db.persistence().unwrap().log_bytes < 100);
            assert_eq!(store.segments().unwrap().len(), 1);
        }
    }
    assert!(
        thresholds[0] < 4000 && thresholds.last() > Some(&4000),
        "{thresholds:?}"
    );
    assert_eq!(store.survivor().dbsize()?, 400);
    Ok(())
}

#[test]
fn a_log_without_changes_is_not_rewritten_and_nor_is_any_at_0_percent() -> Result<()> {
    for (percent, saves) in [(1, 1), (0, 0)] {
        let (db, store, clock) = open(Durability::default().rewrite(percent, 0));
        db.set("key", "value")?;
        (0..5).for_each(|_| clock.advance(MINUTE));
        assert_eq!(store.count(Call::Save), saves);
    }
    Ok(())
}

#[test]
fn a_log_alone_is_rewritten_in_the_background_with_the_full_state() -> Result<()> {
    let store = MemoryStore::new();
    let builder = || Keyspace::builder().log_store(store.clone());
    let db = builder()
        .durability(Durability::default().rewrite(100, 2000))
        .build()?;
    db.batch(|db| (0..200).try_for_each(|_| db.incr("count").map(drop)))?;
    eventually(|| db.persistence().unwrap().saves == 1);
    drop(db);
    let len = |&segment| io::copy(&mut store.read(segment).unwrap(), &mut io::sink()).unwrap();
    assert!(store.segments().unwrap().iter().map(len).sum::<u64>() < 300);
    assert_eq!(builder().build()?.get_as("count")?, Some(200));
    Ok(())
}
