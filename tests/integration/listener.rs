//! The removal listener, and the end of a keyspace that has one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, TryRecvError, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use larder::Result;
use larder::eviction::RemovalCause::*;
use larder::prelude::*;

use crate::fixtures::{MILLISECOND, MINUTE, PATIENCE, fill, seeded, with_removals};

#[test]
fn each_removal_is_reported_once_with_its_value_and_cause() -> Result<()> {
    let clock = ManualClock::new();
    let (db, removals) = with_removals(
        seeded(Eviction::AllKeysLru)
            .max_keys(1)
            .clock(clock.clone()),
    )?;
    let db = db.select(2)?;
    let assert_heard = |key: &str, value: &str, cause| {
        let removal = removals.try_recv().unwrap();
        assert_eq!(
            (removal.key(), removal.value()),
            (key.as_bytes(), Some(value.as_bytes()))
        );
        assert_eq!((removal.database(), removal.cause()), (2, cause));
    };
    db.set("a", 1)?;
    db.set("a", 2)?;
    assert_heard("a", "1", Replaced);
    db.set_ex("b", 3, MINUTE)?;
    assert_heard("a", "2", Evicted);
    clock.advance(2 * MINUTE);
    assert_heard("b", "3", Expired);
    db.set("c", 4)?;
    db.del("c")?;
    assert_heard("c", "4", Deleted);
    db.set("d", 5)?;
    db.flushall()?;
    assert_heard("d", "5", Flushed);
    assert!(removals.try_recv().is_err());
    Ok(())
}

#[test]
fn changing_or_moving_a_value_is_no_removal() -> Result<()> {
    let (db, removals) = with_removals(Keyspace::builder())?;
    db.set("key", 1)?;
    db.incrby("key", 1 << 60)?;
    db.append("key", [0; 1000])?;
    db.expire("key", 60 * MINUTE)?;
    db.rename("key", "other")?;
    assert!(removals.try_recv().is_err());
    Ok(())
}

#[test]
fn a_listener_may_use_the_keyspace_and_is_never_nested() -> Result<()> {
    let running = AtomicBool::new(false);
    let builder = Keyspace::builder().on_removal(move |db, removal| {
        assert!(!running.swap(true, Relaxed));
        db.del(Bytes::from(removal.key()).parse::<usize>().unwrap() + 1)
            .unwrap();
        running.store(false, Relaxed);
    });
    let db = builder.build()?.select(5)?;
    fill(&db, 0..10_000)?;
    db.del(0)?;
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}

#[test]
fn a_listener_that_writes_does_not_evict_the_key_that_room_is_made_for() -> Result<()> {
    let builder = seeded(Eviction::AllKeysRandom)
        .max_memory(20_000)
        .on_removal(|db, removal| {
            if removal.cause() == Evicted {
                db.atomically(["scratch"], |tx| {
                    tx.set("scratch", 1).and(tx.unlink("scratch"))
                })
                .unwrap();
            }
        });
    let db = builder.build()?;
    for _ in 0..10 {
        fill(&db, 0..300)?;
        db.set("large", [0; 18_000])?;
        assert!(db.del("large")?);
    }
    Ok(())
}

#[test]
fn a_listener_that_panics_harms_nothing_and_is_called_again() -> Result<()> {
    let (sender, calls) = channel();
    let builder = seeded(Eviction::AllKeysLru)
        .max_keys(3)
        .on_removal(move |_, _| {
            sender.send(()).unwrap();
            panic!("the listener is broken");
        });
    let db = builder.build()?;
    fill(&db, 0..6)?;
    assert_eq!(db.del_many(0..6)?, 3);
    assert_eq!((calls.try_iter().count(), db.stats().used_memory), (6, 0));
    Ok(())
}

#[test]
fn other_threads_go_on_while_the_listener_runs() -> Result<()> {
    let (sender, sizes) = channel();
    let builder = Keyspace::builder().on_removal(move |db, _| {
        thread::scope(|scope| _ = scope.spawn(|| sender.send(db.dbsize())));
    });
    let db = builder.build()?;
    db.mset([("a", 1), ("a", 2)])?;
    assert_eq!(sizes.try_recv(), Ok(Ok(1)));
    Ok(())
}

#[test]
fn dropping_the_last_handle_ends_the_thread_and_drops_the_listener() -> Result<()> {
    let (db, removals) = with_removals(Keyspace::builder())?;
    db.set_ex("key", 1, 60 * MINUTE)?;
    let other = db.select(1)?;
    drop(db);
    assert_eq!(removals.try_recv().err(), Some(TryRecvError::Empty));
    drop(other);
    assert_eq!(removals.try_recv().err(), Some(TryRecvError::Disconnected));
    Ok(())
}

#[test]
fn the_last_handle_may_be_dropped_on_the_sweepers_thread() -> Result<()> {
    let (sender, dropped) = channel();
    let handle = Arc::new(Mutex::new(None));
    let mut holder = handle.lock().unwrap();
    let last = handle.clone();
    let builder = Keyspace::builder().on_removal(move |_, _| {
        drop(last.lock().unwrap().take());
        sender.send(()).unwrap();
    });
    holder
        .insert(builder.build()?)
        .set_ex("key", 1, MILLISECOND)?;
    drop(holder);
    assert_eq!(dropped.recv_timeout(PATIENCE), Ok(()));
    assert_eq!(
        dropped.recv_timeout(PATIENCE),
        Err(RecvTimeoutError::Disconnected)
    );
    Ok(())
}

#[test]
fn the_listener_is_told_for_as_long_as_a_blocked_call_keeps_the_keyspace_open() -> Result<()> {
    let clock = ManualClock::new();
    let (db, removals) = with_removals(Keyspace::builder().clock(clock.clone()))?;
    db.set("key", "value")?;
    db.expire("key", MILLISECOND)?;
    let _blocked = db.blpop(["jobs"], None);
    drop(db);
    clock.advance(MINUTE);
    assert_eq!(removals.try_recv().unwrap().cause(), Expired);
    Ok(())
}
