//! Eviction policies of a user's own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::mpsc::channel;

use larder::eviction::{Candidate, EvictionPolicy};
use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::fill;

const OWN_MEMORY: usize = 1000;

/// Evicts the key with the fewest hits, and reports each step to a closure.
struct Watched<F>(F);

impl<F: Fn(&'static str, &Candidate) + Send + Sync + 'static> EvictionPolicy for Watched<F> {
    fn name(&self) -> &str {
        "watched"
    }

    fn rank(&self, key: &Candidate) -> u64 {
        self.0("rank", key);
        key.word().into()
    }

    fn on_insert(&self, key: &Candidate) -> u32 {
        self.0("insert", key);
        0
    }

    fn on_hit(&self, hits: u32, _: &dyn Fn() -> u32) -> u32 {
        hits + 1
    }

    fn on_evict(&self, key: &Candidate) {
        self.0("evict", key);
    }

    fn memory(&self) -> usize {
        OWN_MEMORY
    }
}

#[test]
fn a_policy_sees_inserts_hits_and_evictions_with_hash_and_size() -> Result<()> {
    let (sender, steps) = channel();
    let policy = Watched(move |step, key: &Candidate| {
        if key.key() == b"cold" && step != "rank" {
            sender
                .send((step, key.hash(), key.size(), key.word()))
                .unwrap();
        }
    });
    let db = Keyspace::builder()
        .max_keys(2)
        .eviction_policy(policy)
        .build()?;
    db.mset([("cold", [0; 500]), ("hot", [0; 500])])?;
    db.mget(["hot", "cold", "hot"])?;
    db.set("new", 1)?;
    let steps: Vec<_> = steps.try_iter().collect();
    let (_, hash, size, _) = steps[0];
    assert_eq!(steps, [("insert", hash, size, 0), ("evict", hash, size, 1)]);
    assert!((504..550).contains(&size));
    assert_eq!((db.eviction(), &*db.eviction_name()), (None, "watched"));
    Ok(())
}

#[test]
fn the_memory_of_a_policy_counts_while_it_is_in_force() -> Result<()> {
    let db = Keyspace::builder()
        .max_memory(1500)
        .eviction_policy(Watched(|_, _: &Candidate| {}))
        .build()?;
    assert_eq!(db.stats().used_memory, OWN_MEMORY);
    assert_eq!(db.set("key", [0; 600]), Err(Error::OutOfMemory));
    db.set_eviction(Eviction::NoEviction)?;
    assert_eq!(db.stats().used_memory, 0);
    Ok(())
}

#[test]
fn a_policy_that_uses_the_keyspace_gets_an_error() -> Result<()> {
    static DB: OnceLock<Keyspace> = OnceLock::new();
    let db = DB.get_or_init(Keyspace::new);
    db.set_eviction_policy(Watched(|_, key: &Candidate| {
        assert_eq!(DB.wait().del(key.key()), Err(Error::Reentrant));
    }))?;
    db.set_max_keys(Some(5))?;
    fill(db, 0..20)?;
    assert_eq!(db.stats().evicted, 15);
    Ok(())
}

#[test]
fn a_policy_that_panics_leaves_the_books_right() -> Result<()> {
    for fatal in ["insert", "rank", "evict"] {
        let policy = Watched(move |step, _: &Candidate| assert_ne!(step, fatal));
        let db = Keyspace::builder()
            .max_keys(5)
            .eviction_policy(policy)
            .build()?;
        assert!(catch_unwind(AssertUnwindSafe(|| fill(&db, 0..20))).is_err());
        db.set_eviction(Eviction::AllKeysLru)?;
        fill(&db, 0..20)?;
        assert_eq!(db.del_many(0..20)?, 5);
        assert_eq!((db.stats().keys, db.stats().used_memory), (0, 0));
    }
    Ok(())
}

#[test]
fn a_policy_that_panics_while_taking_over_can_be_replaced() -> Result<()> {
    let db = Keyspace::new();
    fill(&db, 0..100)?;
    let policy = Watched(|_, _: &Candidate| panic!("broken"));
    assert!(catch_unwind(AssertUnwindSafe(|| db.set_eviction_policy(policy))).is_err());
    db.set_eviction(Eviction::NoEviction)?;
    fill(&db, 100..3000)?;
    assert_eq!(db.dbsize()?, 3000);
    Ok(())
}
