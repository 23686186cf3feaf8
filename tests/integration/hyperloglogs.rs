//! HyperLogLogs.

use std::time::Duration;

use larder::prelude::*;
use larder::{Error, Result};

const DENSE_LEN: usize = 12_304;

#[test]
fn counts_stay_close_and_the_deadline_stays_as_it_turns_dense() -> Result<()> {
    let db = Keyspace::builder().clock(ManualClock::new()).build()?;
    let minute = Duration::from_secs(60);
    db.pfadd("k", [0])?;
    db.expire("k", minute)?;
    for end in (500..=10_000_u64).step_by(500) {
        db.pfadd("k", end - 500..end)?;
        assert!(db.pfcount("k")?.abs_diff(end) <= end / 30);
    }
    assert_eq!(db.strlen("k")?, DENSE_LEN);
    assert_eq!(db.ttl("k")?, Ttl::Expires(minute));
    Ok(())
}

#[test]
fn merging_gives_the_count_of_the_union() -> Result<()> {
    let db = Keyspace::new();
    db.pfadd("dense", 0..5000)?;
    db.pfadd("sparse", 4950..5050)?;
    db.pfadd("all", 0..5050)?;
    assert_eq!(
        db.pfcount_many(["dense", "missing", "sparse"])?,
        db.pfcount("all")?
    );
    db.pfmerge("sparse", ["dense"])?;
    assert_eq!(db.pfcount("sparse")?, db.pfcount("all")?);
    Ok(())
}

#[test]
fn its_string_restores_it() -> Result<()> {
    let db = Keyspace::new();
    db.pfadd("k", ["a", "b", "c"])?;
    db.set("copy", db.get("k")?.unwrap())?;
    assert_eq!(db.pfcount("copy")?, 3);
    Ok(())
}

#[test]
fn other_values_are_refused_and_left_alone() -> Result<()> {
    let db = Keyspace::new();
    db.set("text", "hello")?;
    db.sadd("set", ["a"])?;
    db.pfadd("corrupt", ["a"])?;
    db.append("corrupt", "hello")?;
    assert_eq!(db.pfadd("text", ["a"]), Err(Error::NotAHyperLogLog));
    assert_eq!(db.pfcount("set"), Err(Error::WrongType));
    assert_eq!(
        db.pfmerge("new", ["corrupt"]),
        Err(Error::CorruptHyperLogLog)
    );
    assert_eq!(db.mget(["text", "new"])?, [Some("hello".into()), None]);
    Ok(())
}

#[test]
fn a_full_keyspace_refuses_growth_and_still_counts() -> Result<()> {
    let db = Keyspace::builder().eviction(Eviction::NoEviction).build()?;
    db.set("ballast", vec![0; 100_000])?;
    db.pfadd("k", 0..10)?;
    db.set_max_memory(Some(db.stats().used_memory + 1000))?;
    let before = db.get("k")?;
    assert_eq!(db.pfadd("k", 0..5000), Err(Error::OutOfMemory));
    assert_eq!(db.pfadd("new", 0..5000), Err(Error::OutOfMemory));
    assert_eq!(db.mget(["k", "new"])?, [before, None]);
    assert_eq!(db.pfcount("k")?, 10);
    Ok(())
}

#[test]
fn a_failed_transaction_restores_the_registers() -> Result<()> {
    let db = Keyspace::new();
    db.pfadd("sparse", 0..10)?;
    db.pfadd("dense", 0..5000)?;
    let keys = ["sparse", "dense"];
    let before = db.mget(keys)?;
    let failed = db.atomically(keys, |tx| {
        tx.pfadd("dense", 5000..5050)?;
        tx.pfmerge("sparse", ["dense"])?;
        tx.incr("dense")
    });
    assert_eq!(failed, Err(Error::NotAnInteger));
    assert_eq!(db.mget(keys)?, before);
    Ok(())
}

#[test]
fn the_self_test_passes() {
    assert!(Keyspace::new().connect().execute(["PFSELFTEST"]).is_ok());
}

#[test]
fn every_command_fits_a_stack_of_64_kib() {
    let run = || {
        let mut connection = Keyspace::new().connect();
        for line in [
            "PFADD a x y",
            "PFADD b y z",
            "PFCOUNT a",
            "PFDEBUG TODENSE a",
            "PFCOUNT a b",
            "PFMERGE c a b",
            "PFDEBUG GETREG c",
        ] {
            let reply = connection.execute(line.split(' '));
            assert!(!matches!(reply, larder::Reply::Error(_)), "{line}");
        }
        connection.execute(["PFCOUNT", "c"])
    };
    let thread = std::thread::Builder::new().stack_size(64 << 10).spawn(run);
    assert_eq!(thread.unwrap().join().unwrap(), larder::Reply::Integer(3));
}
