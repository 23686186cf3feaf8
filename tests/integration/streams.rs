//! Streams through the typed methods: time, rollback, limits and bad input.

use std::ops::Bound;
use std::time::{Duration, UNIX_EPOCH};

use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::{MILLISECOND, MINUTE, seeded, with_clock};

const FIELD: [(&str, &str); 1] = [("name", "value")];

fn ids(entries: &[StreamEntry]) -> Vec<StreamId> {
    entries.iter().map(|entry| entry.id).collect()
}

/// Adds `count` entries to "jobs", which has the group "mail".
fn jobs(db: &Keyspace, count: usize) -> Result<Vec<StreamId>> {
    db.xgroup_create("jobs", "mail", GroupPosition::START)?;
    (0..count).map(|_| db.xadd("jobs", FIELD)).collect()
}

#[test]
fn generated_ids_follow_the_clock_and_never_go_back() -> Result<()> {
    let (db, clock) = with_clock()?;
    for (now, id) in [
        (500, "500-0"),
        (500, "500-1"),
        (400, "500-2"),
        (501, "501-0"),
    ] {
        clock.set(UNIX_EPOCH + Duration::from_millis(now));
        assert_eq!(db.xadd("log", FIELD)?.to_string(), id);
    }
    Ok(())
}

#[test]
fn an_emptied_stream_keeps_its_key_and_its_last_id() -> Result<()> {
    let db = Keyspace::new();
    let id = db.xadd("log", FIELD)?;
    assert_eq!(db.xdel("log", [id, id])?, 1);
    assert_eq!(db.xinfo_stream("log")?.max_deleted_id, Some(id));
    assert_eq!(
        db.xadd_with("log", FIELD, XaddOptions::new().id(id)),
        Err(Error::IdNotIncreasing)
    );
    Ok(())
}

#[test]
fn ranges_take_every_kind_of_bound() -> Result<()> {
    let db = Keyspace::new();
    let all = jobs(&db, 250)?;
    assert_eq!(
        ids(&db.xrange("jobs", all[90]..all[210], 500)?),
        all[90..210]
    );
    assert_eq!(
        ids(&db.xrevrange("jobs", ..=all[100], 2)?),
        [all[100], all[99]]
    );
    let after = |id| (Bound::Excluded(id), Bound::Unbounded);
    assert_eq!(ids(&db.xrange("jobs", after(all[248]), 500)?), all[249..]);
    assert_eq!(db.xrange("jobs", after(StreamId::MAX), 500)?, []);
    assert_eq!(db.xrange("jobs", all[9]..all[3], 500)?, []);
    Ok(())
}

#[test]
fn an_entry_can_be_claimed_once_it_has_waited_or_was_released() -> Result<()> {
    let (db, clock) = with_clock()?;
    let all = jobs(&db, 3)?;
    db.xreadgroup("jobs", "mail", "ann", 3)?;
    clock.advance(MINUTE - MILLISECOND);
    db.xnack("jobs", "mail", [all[1]], Release::Fail)?;
    let claim = || {
        db.xautoclaim(
            "jobs",
            "mail",
            "bob",
            StreamId::MIN,
            10,
            ClaimOptions::min_idle(MINUTE),
        )
    };
    assert_eq!(ids(&claim()?.entries), [all[1]]);

    clock.advance(MILLISECOND);
    db.xdel("jobs", [all[2]])?;
    let claimed = claim()?;
    assert_eq!(
        (ids(&claimed.entries), claimed.deleted),
        (vec![all[0]], vec![all[2]])
    );
    let waiting = db.xpending_with(
        "jobs",
        "mail",
        PendingQuery::new(.., 10).min_idle(MILLISECOND),
    )?;
    let (consumer, since) = waiting[0].holder.clone().unwrap();
    assert_eq!((waiting.len(), waiting[0].deliveries), (1, 2));
    assert_eq!((consumer, since.ago), ("bob".into(), MILLISECOND));
    Ok(())
}

#[test]
fn a_message_is_remembered_for_a_while_and_then_gives_its_memory_back() -> Result<()> {
    let (db, clock) = with_clock()?;
    let send = || db.xadd_with("log", FIELD, XaddOptions::new().once_by_content("app"));
    let first = send()?;
    clock.advance(Duration::from_secs(100) - MILLISECOND);
    assert_eq!(send()?, first);
    clock.advance(MILLISECOND);
    assert_eq!(db.xinfo_stream("log")?.idempotence.messages, 0);
    let before = db.stats().used_memory;
    db.xadd("log", FIELD)?;
    assert!(db.stats().used_memory < before);
    assert!(send()? > first);
    Ok(())
}

#[test]
fn a_failed_transaction_restores_entries_and_groups() -> Result<()> {
    let (db, _clock) = with_clock()?;
    let all = jobs(&db, 300)?;
    db.xreadgroup("jobs", "mail", "ann", 150)?;
    let before = db.xinfo_stream_full("jobs", usize::MAX)?;
    let outcome = db.atomically(["jobs", "new"], |tx| {
        tx.xadd("new", FIELD)?;
        tx.xreadgroup("jobs", "mail", "bob", 100)?;
        tx.xack("jobs", "mail", all[..50].iter().copied())?;
        let trim = Trim::max_len(120).references(References::Delete);
        tx.xadd_with(
            "jobs",
            FIELD,
            XaddOptions::new().once("app", "1").trim(trim),
        )?;
        tx.xreadgroup("jobs", "missing", "bob", 1)
    });
    assert_eq!(outcome, Err(Error::NoSuchGroup));
    assert_eq!(db.xinfo_stream_full("jobs", usize::MAX)?, before);
    assert_eq!(db.xinfo_stream("new"), Err(Error::NoSuchKey));
    Ok(())
}

#[test]
fn a_full_keyspace_refuses_entries_and_lets_consumers_drain_them() -> Result<()> {
    let db = seeded(Eviction::NoEviction).max_memory(200_000).build()?;
    let refusal = jobs(&db, 100_000).unwrap_err();
    assert!(matches!(
        refusal,
        Error::OutOfMemory | Error::ExceedsLimit { .. }
    ));
    let len = db.xlen("jobs")?;
    let delivered = ids(&db.xreadgroup("jobs", "mail", "ann", len)?);
    assert_eq!(
        db.xackdel("jobs", "mail", delivered, References::Keep)?
            .len(),
        len
    );
    assert!(len > 1000 && db.xadd("jobs", FIELD).is_ok());
    Ok(())
}

#[test]
fn a_growing_stream_evicts_other_keys() -> Result<()> {
    let db = seeded(Eviction::AllKeysLru).max_memory(400_000).build()?;
    (0..300).try_for_each(|key| db.set(key, [0; 1000]))?;
    jobs(&db, 6000)?;
    assert_eq!(db.xlen("jobs")?, 6000);
    assert!(db.stats().used_memory <= 400_000);
    Ok(())
}

#[test]
fn a_refused_entry_creates_no_stream() -> Result<()> {
    let db = Keyspace::new();
    let options = XaddOptions::new();
    assert!(db.xadd("log", FIELD.into_iter().take(0)).is_err());
    assert!(
        db.xadd_with("log", FIELD, options.id(StreamId::MIN))
            .is_err()
    );
    assert!(
        db.xadd_with("log", FIELD, options.once("", "message"))
            .is_err()
    );
    assert_eq!(db.xadd_with("log", FIELD, options.if_present())?, None);
    assert_eq!(db.xinfo_stream("log"), Err(Error::NoSuchKey));
    Ok(())
}

#[test]
fn repeating_a_stream_or_an_entry_cannot_exhaust_memory() -> Result<()> {
    let db = Keyspace::new();
    jobs(&db, 0)?;
    let id = db.xadd("jobs", [("name", vec![0; 1 << 20])])?;
    assert_eq!(
        db.xread([("jobs", StreamId::MIN); 600], 1),
        Err(Error::TooManyRepeats)
    );
    let force = ClaimOptions::min_idle(Duration::ZERO).force();
    assert_eq!(
        db.xclaim("jobs", "mail", "ann", [id; 600], force),
        Err(Error::TooManyRepeats)
    );
    Ok(())
}

#[test]
fn a_watch_notices_entries_and_not_their_delivery() -> Result<()> {
    let db = Keyspace::new();
    jobs(&db, 2)?;
    let mut connection = db.connect();
    let mut trips = |command: &str| {
        connection.execute(["WATCH", "jobs"]);
        assert!(!connection.execute(command.split(' ')).is_error());
        connection.execute(["MULTI"]);
        connection.execute(["EXEC"]).is_null()
    };
    assert!(!trips("XREADGROUP GROUP mail ann STREAMS jobs >"));
    assert!(trips("XTRIM jobs MAXLEN 1") && trips("XADD jobs * a b"));
    Ok(())
}
