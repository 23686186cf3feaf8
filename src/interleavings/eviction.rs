//! Eviction and the sweeper against writers: limits hold, and each value leaves exactly once.

use super::{TICK, any, builder, explore, together, validate};
use crate::eviction::RemovalCause;
use crate::prelude::*;
use crate::sync::{Arc, Mutex, thread};
use crate::{Builder, Error, Result};

const POLICIES: [Eviction; 4] = [
    Eviction::Adaptive,
    Eviction::AllKeysLru,
    Eviction::AllKeysLfu,
    Eviction::AllKeysRandom,
];

/// A keyspace, and what its listener has heard. Each value is one byte repeated, which names it.
struct Observed {
    db: Keyspace,
    removals: Arc<Mutex<Vec<(u8, RemovalCause)>>>,
}

impl Observed {
    fn new(builder: Builder) -> Result<Self> {
        let removals = Arc::new(Mutex::new(Vec::new()));
        let heard = removals.clone();
        let builder = builder.on_removal(move |_, removal| {
            let name = removal.value().map_or(0, |value| value[0]);
            heard.lock().push((name, removal.cause()));
        });
        let db = builder.build()?;
        Ok(Self { db, removals })
    }

    fn removed_as(&self, cause: RemovalCause) -> Vec<u8> {
        let removals = self.removals.lock();
        let matching = removals.iter().filter(|(_, it)| *it == cause);
        matching.map(|(name, _)| *name).collect()
    }

    /// Checks that each of the values from 1 to `last` is either stored or was announced once.
    fn account_for(self, last: u8) {
        let engine = self.db.engine().clone();
        validate(self.db);
        let stored = engine.contents().into_values();
        let mut names = Vec::from_iter(stored.filter_map(|(entry, _)| Some(entry.text()?[0])));
        names.extend(self.removals.lock().iter().map(|(name, _)| name));
        names.sort_unstable();
        assert_eq!(names, Vec::from_iter(1..=last));
    }
}

fn insert(db: &Keyspace, names: impl IntoIterator<Item = u8>) -> Result<()> {
    names
        .into_iter()
        .try_for_each(|name| db.set([name], [name]))
}

#[test]
fn a_full_cache_holds_exactly_its_limit_of_keys() {
    explore(|| {
        let observed = Observed::new(builder().max_keys(3).eviction(any(&POLICIES)))?;
        let db = &observed.db;
        insert(db, 1..=2)?;
        together([&|| insert(db, 3..=4), &|| insert(db, 5..=6), &|| {
            db.get([1]).and(db.mset([([7], [7]), ([8], [8])]))
        }]);
        assert_eq!((db.dbsize()?, db.stats().evicted), (3, 5));
        assert_eq!(observed.removed_as(RemovalCause::Evicted).len(), 5);
        observed.account_for(8);
        Ok(())
    });
}

#[test]
fn a_limit_of_bytes_holds_while_values_are_replaced_and_deleted() {
    const LIMIT: usize = 6000;
    let evictions = explore(|| {
        let observed = Observed::new(builder().max_memory(LIMIT).eviction(any(&POLICIES)))?;
        let db = &observed.db;
        let set = |key, name| db.set(key, vec![name; any(&[10, 1200, 2500])]);
        set("a", 1).and(set("b", 2))?;
        together([
            &|| set("c", 3).and(set("a", 4)),
            &|| set("a", 5).and(set("d", 6)),
            &|| db.del("b").and(set("e", 7)),
        ]);
        let stats = db.stats();
        assert!(stats.used_memory <= LIMIT, "{stats:?}");
        observed.account_for(7);
        Ok(stats.evicted > 0)
    });
    assert_eq!(evictions, [false, true]);
}

/// Whether there was room.
fn is_admitted(write: Result<()>) -> Result<bool> {
    match write {
        Err(Error::OutOfMemory) => Ok(false),
        other => other.map(|()| true),
    }
}

#[test]
fn without_eviction_the_last_places_go_to_exactly_as_many_writers() {
    explore(|| {
        let (db, room) = (builder().max_keys(3).build()?, any(&[1, 2]));
        insert(&db, 1..=3 - room)?;
        let write = |name| is_admitted(insert(&db, [name]));
        let admitted = together([&|| write(4), &|| write(5), &|| write(6)]);
        assert_eq!(admitted.iter().filter(|&&it| it).count(), room.into());
        assert_eq!(db.dbsize()?, 3);
        validate(db);
        Ok(())
    });
}

#[test]
fn two_writers_never_count_on_the_same_volatile_victim() {
    explore(|| {
        let db = builder()
            .max_keys(2)
            .eviction(Eviction::VolatileLru)
            .build()?;
        db.set("lasting", 1)?;
        db.set_ex("volatile", 1, 10_000 * TICK)?;
        let write = |name| is_admitted(insert(&db, [name]));
        let admitted = together([&|| write(1), &|| write(2), &|| write(3)]);
        assert_eq!(admitted.iter().filter(|&&it| it).count(), 1);
        assert_eq!((db.dbsize()?, db.exists("lasting")?), (2, true));
        validate(db);
        Ok(())
    });
}

#[test]
fn the_room_of_a_deleted_victim_goes_to_one_writer() {
    explore(|| {
        let policy = any(&[Eviction::VolatileLru, Eviction::NoEviction]);
        let db = builder().max_keys(2).eviction(policy).build()?;
        db.set("lasting", 1)?;
        db.set_ex("volatile", 1, 10_000 * TICK)?;
        let write = |name| is_admitted(insert(&db, [name]));
        let admitted = together([&|| write(1), &|| write(2), &|| {
            db.del("volatile").and(write(3))
        }]);
        assert_eq!(admitted.iter().filter(|&&it| it).count(), 1);
        assert_eq!(db.dbsize()?, 2);
        validate(db);
        Ok(())
    });
}

#[test]
fn a_lease_that_is_taken_back_while_it_is_spent_is_not_spent_twice() {
    explore(|| {
        let observed = Observed::new(builder().max_keys(9).eviction(Eviction::AllKeysRandom))?;
        let db = &observed.db;
        // Setting the limit has leased an eighth of it to this thread, and that is now the last room.
        together([&|| insert(db, 1..=8)]);
        thread::scope(|scope| {
            scope.spawn(|| insert(db, [9]).expect("a thread failed"));
            insert(db, [10])
        })?;
        assert_eq!(db.dbsize()?, 9);
        observed.account_for(10);
        Ok(())
    });
}

#[test]
fn a_limit_that_is_lowered_under_writers_holds_exactly() {
    explore(|| {
        let observed = Observed::new(builder().max_keys(4).eviction(any(&POLICIES)))?;
        let db = &observed.db;
        insert(db, 1..=3)?;
        together([&|| insert(db, 4..=5), &|| insert(db, 6..=7), &|| {
            db.set_max_keys(Some(2))
        }]);
        assert_eq!(db.dbsize()?, 2);
        observed.account_for(7);
        Ok(())
    });
}

#[test]
fn the_sweeper_frees_all_that_is_due_and_nothing_that_was_renewed() {
    let was_swept_first = explore(|| {
        let observed = Observed::new(builder())?;
        let db = &observed.db;
        for (key, name) in [
            ("replaced", 1),
            ("persisted", 2),
            ("read", 3),
            ("unread", 4),
        ] {
            db.set_ex(key, [name], 2 * TICK)?;
        }
        thread::sleep(any(&[TICK, 2 * TICK, 3 * TICK]));
        let [_, is_persisted, _] = together([
            &|| db.set("replaced", [5]).map(|()| true),
            &|| db.persist("persisted"),
            &|| db.set_ex("late", [6], TICK).and(db.exists("read")),
        ]);
        let due = [3, 4, 6].into_iter().chain((!is_persisted).then_some(2));
        let is_freed = |name| observed.removed_as(RemovalCause::Expired).contains(&name);
        while !due.clone().all(is_freed) {
            thread::sleep(2 * TICK);
        }
        assert_eq!(db.get("replaced")?.as_deref(), Some(&[5][..]));
        assert_eq!(db.exists("persisted")?, is_persisted);
        let was_swept_first = is_freed(1);
        observed.account_for(6);
        Ok(was_swept_first)
    });
    assert_eq!(was_swept_first, [false, true]);
}

#[test]
fn a_key_that_both_the_sweeper_and_eviction_want_leaves_once() {
    explore(|| {
        let observed = Observed::new(builder().max_keys(2).eviction(any(&POLICIES)))?;
        let db = &observed.db;
        db.set_ex([1], [1], TICK).and(db.set_ex([2], [2], TICK))?;
        thread::sleep(any(&[TICK, 2 * TICK]));
        together([&|| insert(db, 3..=4), &|| insert(db, [5])]);
        assert!(db.dbsize()? <= 2);
        observed.account_for(5);
        Ok(())
    });
}
