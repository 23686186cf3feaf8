//! What has settled when a move of a `ManualClock` returns, and what follows that clock.

use std::pin::pin;
use std::time::{Duration, UNIX_EPOCH};

use larder::Result;
use larder::eviction::RemovalCause;
use larder::prelude::*;

use crate::blocking::{finished, run, suspend};
use crate::fixtures::{MILLISECOND, MINUTE, with_clock, with_removals};

fn ask(db: &Keyspace, line: &str) -> Reply {
    db.connect().execute(line.split(' '))
}

#[test]
fn keys_and_fields_are_gone_and_everybody_has_heard() -> Result<()> {
    let clock = ManualClock::new();
    let (db, removals) = with_removals(Keyspace::builder().clock(clock.clone()))?;
    run(&db, "CONFIG SET notify-keyspace-events Ehx");
    for id in 0..1000 {
        db.set_ex(id, "value", MINUTE)?;
    }
    run(&db, "HSET part a 1 b 2; HEXPIRE part 60 FIELDS 1 a");
    run(&db, "SELECT 9; HSETEX whole EX 60 FIELDS 1 a 1");
    let mut listener = db.connect();
    listener.execute(["PSUBSCRIBE", "__keyevent*expired"]);

    clock.advance(MINUTE);
    assert_eq!((db.stats().keys, listener.try_recv_push()?), (1002, None));
    clock.advance(MILLISECOND);
    assert_eq!(db.stats().keys, 1);
    let pushes = std::iter::from_fn(|| listener.try_recv_push().unwrap());
    let (fields, keys): (Vec<_>, Vec<_>) =
        pushes.partition(|push| push.to_string().contains("hexpired"));
    assert_eq!((keys.len(), fields.len()), (1000, 2));
    let expired = removals
        .try_iter()
        .filter(|it| it.cause() == RemovalCause::Expired);
    assert_eq!(expired.count(), 1001);
    assert_eq!(ask(&db, "HKEYS part"), Reply::array(["b"]));
    Ok(())
}

#[test]
fn every_blocking_command_has_timed_out() -> Result<()> {
    let (db, clock) = with_clock()?;
    run(&db, "XGROUP CREATE s g $ MKSTREAM");
    let commands = "BLPOP a 60; BRPOP a 60; BLMOVE a b LEFT LEFT 60; BRPOPLPUSH a b 60; \
        BLMPOP 60 1 a LEFT; BZPOPMIN a 60; BZPOPMAX a 60; BZMPOP 60 1 a MIN; \
        XREAD BLOCK 60000 STREAMS s $; XREADGROUP GROUP g c BLOCK 60000 STREAMS s >";
    for command in commands.split("; ") {
        let mut connection = db.connect();
        let mut blocked = pin!(connection.execute_async(command.split(' ')));
        let woken = suspend(blocked.as_mut());
        clock.advance(MINUTE - MILLISECOND);
        assert!(woken.try_recv().is_err(), "{command}");
        clock.advance(MILLISECOND);
        assert!(
            woken.try_recv().is_ok() && finished(blocked).is_null(),
            "{command}"
        );
    }
    Ok(())
}

#[test]
fn a_jump_past_a_timeout_and_a_claim_ends_the_wait_with_the_earlier() -> Result<()> {
    for (timeout, times_out) in [(60_000, true), (180_000, false)] {
        let (db, clock) = with_clock()?;
        run(
            &db,
            "XADD s 1 k v; XGROUP CREATE s g 0; XREADGROUP GROUP g ann STREAMS s >",
        );
        let claim = format!("XREADGROUP GROUP g bob BLOCK {timeout} CLAIM 120000 STREAMS s >");
        let mut connection = db.connect();
        let mut blocked = pin!(connection.execute_async(claim.split(' ')));
        suspend(blocked.as_mut());
        clock.advance(10 * MINUTE);
        assert_eq!(finished(blocked).is_null(), times_out);
    }
    Ok(())
}

#[test]
fn time_stream_ids_and_the_idle_times_of_streams_follow() -> Result<()> {
    let (db, clock) = with_clock()?;
    clock.set(UNIX_EPOCH + Duration::from_millis(1_500));
    assert_eq!(ask(&db, "XADD s * k v").as_str(), Some("1500-0"));
    run(
        &db,
        "XGROUP CREATE s g 0; XREADGROUP GROUP g ann STREAMS s >",
    );
    clock.advance(MINUTE);
    assert_eq!(ask(&db, "TIME"), Reply::array(["61", "500000"]));
    assert_eq!(ask(&db, "XADD s * k v").as_str(), Some("61500-0"));
    let first = |line| ask(&db, line).as_array().unwrap()[0].clone();
    assert_eq!(
        first("XPENDING s g - + 1").as_array().unwrap()[2],
        60_000.into()
    );
    assert_eq!(
        first("XINFO CONSUMERS s g").get("idle"),
        Some(&60_000.into())
    );
    Ok(())
}

#[test]
fn the_idle_time_of_a_key_is_exact() -> Result<()> {
    let (db, clock) = with_clock()?;
    clock.set(UNIX_EPOCH);
    db.mset([("early", 1), ("late", 1)])?;
    clock.advance(MILLISECOND);
    db.get("late")?;
    clock.advance(MINUTE - MILLISECOND);
    assert_eq!(ask(&db, "OBJECT IDLETIME early").as_integer(), Some(60));
    assert_eq!(ask(&db, "OBJECT IDLETIME late").as_integer(), Some(59));
    Ok(())
}

#[test]
fn a_frequency_decays_from_the_first_move() -> Result<()> {
    let clock = ManualClock::new();
    let built = Keyspace::builder().clock(clock.clone());
    let built = built.eviction(Eviction::AllKeysLfu).build()?;
    let configured = Keyspace::builder().clock(clock.clone()).build()?;
    run(&built, "SET key 1");
    run(
        &configured,
        "CONFIG SET maxmemory-policy allkeys-lfu; SET key 1",
    );
    clock.advance(3 * MINUTE);
    for db in [built, configured] {
        assert_eq!(ask(&db, "OBJECT FREQ key").as_integer(), Some(2));
    }
    Ok(())
}

#[test]
fn the_age_and_idle_time_of_a_connection_follow() -> Result<()> {
    let (db, clock) = with_clock()?;
    let mut connection = db.connect();
    clock.advance(MINUTE);
    connection.execute(["PING"]);
    clock.advance(MINUTE);
    let line = ask(&db, "CLIENT LIST ID 1").to_string();
    assert!(line.contains(" age=120 idle=60 "), "{line}");
    Ok(())
}
