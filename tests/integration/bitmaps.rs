//! Bitmaps and bit fields.

use std::time::Duration;

use larder::prelude::*;
use larder::{Error, Result};

const LIMIT: usize = 1 << 20;

fn limited(eviction: Eviction) -> Result<Keyspace> {
    Keyspace::builder()
        .max_memory(LIMIT)
        .eviction(eviction)
        .build()
}

#[test]
fn clearing_a_bit_past_the_end_grows_the_string() -> Result<()> {
    let db = Keyspace::new();
    assert!(!db.setbit("k", 23, false)?);
    assert_eq!(db.get("k")?.unwrap(), [0; 3]);
    assert!(!db.getbit("k", u32::MAX)?);
    Ok(())
}

#[test]
fn a_string_that_was_read_keeps_its_bits() -> Result<()> {
    let db = Keyspace::new();
    for len in [100, 100_000] {
        db.set("k", vec![0; len])?;
        let before = db.get("k")?.unwrap();
        db.setbit("k", 7, true)?;
        assert_eq!((before[0], db.bitpos("k", true)?), (0, Some(7)));
    }
    Ok(())
}

#[test]
fn bitop_replaces_any_value_and_its_deadline() -> Result<()> {
    let db = Keyspace::new();
    db.set("source", [0x0f])?;
    db.sadd("k", ["a"])?;
    db.expire("k", Duration::from_secs(60))?;
    assert_eq!(db.bitop(BitOperator::Not, "k", ["source"])?, 1);
    assert_eq!(db.ttl("k")?, Ttl::Persistent);
    db.bitop(BitOperator::Xor, "k", ["k", "source"])?;
    assert_eq!(db.get("k")?.unwrap(), [0xff]);
    assert_eq!(db.bitop(BitOperator::Or, "k", ["missing"])?, 0);
    assert_eq!(db.get("k")?, None);
    Ok(())
}

#[test]
fn the_lowest_value_saturates_to_the_minimum() -> Result<()> {
    let db = Keyspace::new();
    let field = BitField::signed(8, 0)?;
    db.bitfield("k", [BitFieldOp::Set(field, i64::MIN, Overflow::Saturate)])?;
    assert_eq!(db.bitfield_ro("k", [field])?, [-128]);
    Ok(())
}

#[test]
fn widths_and_source_counts_are_checked() {
    let db = Keyspace::new();
    for (operator, count) in [
        (BitOperator::Not, 2),
        (BitOperator::Diff, 1),
        (BitOperator::And, 0),
    ] {
        assert!(matches!(
            db.bitop(operator, "k", 0..count),
            Err(Error::InvalidArgument(_))
        ));
    }
    assert!(BitField::signed(64, 0).is_ok());
    assert!(BitField::unsigned(64, 0).is_err());
    assert!(BitField::signed(0, 0).is_err());
}

#[test]
fn a_field_that_cannot_be_stored_stops_every_step() -> Result<()> {
    let db = limited(Eviction::AllKeysLru)?;
    db.set("k", [1])?;
    let set_at =
        |offset| BitField::unsigned(8, offset).map(|it| BitFieldOp::Set(it, 9, Overflow::Wrap));
    let beyond_the_limit = db.bitfield("k", [set_at(0)?, set_at(1 << 30)?]);
    assert!(matches!(beyond_the_limit, Err(Error::ExceedsLimit { .. })));
    assert_eq!(
        db.bitfield("k", [set_at(0)?, set_at(u32::MAX)?]),
        Err(Error::TooLong)
    );
    assert_eq!(db.get("k")?.unwrap(), [1]);
    Ok(())
}

#[test]
fn a_full_keyspace_refuses_growth_and_allows_changes() -> Result<()> {
    let db = limited(Eviction::NoEviction)?;
    db.set("big", vec![0xff; LIMIT * 2 / 3])?;
    db.set("k", "old")?;
    assert_eq!(
        db.bitop(BitOperator::Not, "k", ["big"]),
        Err(Error::OutOfMemory)
    );
    assert_eq!(
        db.setbit("k", LIMIT as u32 * 4, true),
        Err(Error::OutOfMemory)
    );
    assert_eq!(db.get("k")?.unwrap(), "old");
    assert!(db.setbit("big", 0, false)?);
    Ok(())
}

#[test]
fn a_growing_bitmap_evicts_other_keys() -> Result<()> {
    let db = limited(Eviction::AllKeysLru)?;
    (0..700).try_for_each(|key| db.set(key, [0; 1000]))?;
    for step in 0..100 {
        db.setbit("k", step * 50_000, true)?;
        assert!(db.stats().used_memory <= LIMIT);
    }
    assert_eq!(db.bitcount("k")?, 100);
    assert!(db.dbsize()? < 700);
    Ok(())
}

#[test]
fn a_failed_transaction_restores_bits() -> Result<()> {
    let db = Keyspace::new();
    db.set("k", [0x0f])?;
    let failed = db.atomically(["k", "new"], |tx| {
        tx.setbit("k", 0, true)?;
        tx.bitfield(
            "k",
            [BitFieldOp::Add(
                BitField::signed(16, 9000)?,
                1,
                Overflow::Wrap,
            )],
        )?;
        tx.bitop(BitOperator::Not, "new", ["k"])?;
        tx.incr("k")
    });
    assert_eq!(failed, Err(Error::NotAnInteger));
    assert_eq!(db.mget(["k", "new"])?, [Some(vec![0x0f].into()), None]);
    Ok(())
}
