//! Reads that take no lock, and the values that they hand out, on real threads.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::thread;

use larder::prelude::*;
use larder::{Eviction, Result};
use rand::prelude::*;

/// Its first byte says what all of it has to be.
fn value(version: u8) -> Vec<u8> {
    vec![version; 24 + usize::from(version % 4) * 100]
}

fn assert_whole(found: &Bytes) {
    assert_eq!(**found, value(found[0]));
}

#[test]
fn values_stay_whole_while_their_keys_are_replaced_evicted_and_flushed() -> Result<()> {
    let db = Keyspace::builder()
        .max_keys(40)
        .eviction(Eviction::Adaptive)
        .build()?;
    let work = |seed| -> Result<_> {
        let (mut rng, mut kept) = (SmallRng::seed_from_u64(seed), VecDeque::new());
        for _ in 0..10_000 {
            let key = rng.random_range(0..60);
            match rng.random_range(0..1000) {
                0 => db.flushall()?,
                1..400 => db.set(key, value(rng.random()))?,
                400..450 => _ = db.del(key)?,
                _ => kept.extend(db.get(key)?),
            }
            // More than a thread has hazards for.
            if kept.len() > 20 {
                kept.pop_front().iter().for_each(assert_whole);
            }
        }
        Ok(kept)
    };
    let kept = thread::scope(|scope| {
        let threads = [1, 2, 3].map(|seed| scope.spawn(move || work(seed)));
        threads.map(|it| it.join().unwrap())
    });
    drop(db);
    for kept in kept {
        kept?.iter().for_each(assert_whole);
    }
    Ok(())
}

#[test]
fn a_value_outlives_its_thread_its_key_and_its_keyspace() -> Result<()> {
    let db = Keyspace::new();
    db.set("key", value(1))?;
    let read = || thread::scope(|scope| scope.spawn(|| db.get("key")).join().unwrap());
    let first = read()?.unwrap();
    // The threads that follow inherit the first one's hazards.
    for version in 2..200 {
        db.set("key", value(version))?;
        assert_eq!(*read()?.unwrap(), value(version));
    }
    let copy = first.clone();
    drop(db);
    assert_eq!(*first, value(1));
    drop(first);
    drop(Keyspace::new());
    assert_eq!(*copy, value(1));
    Ok(())
}

#[test]
fn a_reader_never_sees_a_write_that_is_undone() -> Result<()> {
    let db = Keyspace::new();
    db.set("key", value(1))?;
    let (begun, has_begun) = mpsc::channel();
    let db = &db;
    thread::scope(|scope| {
        let reader = scope.spawn(move || has_begun.recv().map(|()| db.get("key")));
        let undone = db.atomically(["key"], |tx| {
            tx.set("key", value(2))?;
            begun.send(()).unwrap();
            (0..100).for_each(|_| thread::yield_now());
            tx.incr("key")
        });
        assert!(undone.is_err());
        assert_eq!(*reader.join().unwrap().unwrap()?.unwrap(), value(1));
        Ok(())
    })
}
