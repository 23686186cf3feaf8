//! A cache's own keys: each live value is dropped once and never while it is read, and limits hold.

use std::time::Duration;

use super::{any, builder, explore, together, validate};
use crate::engine::{Name, Namespace, NamespaceOptions};
use crate::keyspace::silent_clock::SilentClock;
use crate::prelude::*;
use crate::sync::{Arc, Mutex, thread};
use crate::{Builder, Result};

/// The names of the values that have been dropped.
type Dropped = Arc<Mutex<Vec<u8>>>;

struct Value(u8, Dropped);

impl Drop for Value {
    fn drop(&mut self) {
        self.1.lock().push(self.0);
    }
}

struct Live {
    db: Keyspace,
    cache: Namespace,
    dropped: Dropped,
}

impl Live {
    /// A cache of two entries, by its own limit or by the keyspace's.
    fn new() -> Result<Self> {
        Self::of(builder())
    }

    fn of(builder: Builder) -> Result<Self> {
        let max_entries = any(&[None, Some(2)]);
        let db = builder.max_keys(2).eviction(Eviction::Adaptive).build()?;
        let options = NamespaceOptions {
            max_entries,
            ..NamespaceOptions::default()
        };
        let (cache, dropped) = (Namespace::live(db.engine(), options)?, Dropped::default());
        Ok(Self { db, cache, dropped })
    }

    fn put(&self, key: &[u8], name: u8, deadline: Option<i64>) -> Result<()> {
        let (key, value) = (self.cache.key(key), Value(name, self.dropped.clone()));
        let entry = self.cache.entry(&key, value, 1, deadline);
        self.cache.put_if(&key, entry, |_| true).map(drop)
    }

    fn get(&self, key: &[u8]) -> Result<Option<u8>> {
        self.cache.get(Name::Bytes(key), |entry| {
            let name = entry.live::<Value>().expect("it was put as one").0;
            thread::yield_now();
            assert!(!self.dropped.lock().contains(&name), "dropped while read");
            name
        })
    }

    /// Checks that dropping the cache leaves each of the values from 1 to `last` dropped once.
    fn account_for(self, last: u8) {
        drop(self.cache);
        validate(self.db);
        let mut dropped = self.dropped.lock().clone();
        dropped.sort_unstable();
        assert_eq!(dropped, Vec::from_iter(1..=last));
    }
}

#[test]
fn a_value_that_is_being_read_outlives_its_entry() {
    let seen = explore(|| {
        let live = Live::new()?;
        live.put(b"key", 1, None)?;
        let remove = || (live.cache).remove_if(&live.cache.key(b"key"), |_| true);
        let [seen, ..] = together([
            &|| live.get(b"key"),
            &|| live.put(b"key", 2, None).map(|()| None),
            &|| remove().map(|_| None),
        ]);
        live.account_for(2);
        Ok(seen)
    });
    assert_eq!(seen, [None, Some(1), Some(2)]);
}

#[test]
fn live_values_keep_to_the_limit_and_are_each_dropped_once() {
    explore(|| {
        let live = Live::new()?;
        let put = |names: [u8; 2]| {
            names
                .into_iter()
                .try_for_each(|it| live.put(&[it], it, None))
        };
        put([1, 2])?;
        together([&|| put([3, 4]), &|| put([5, 6]), &|| {
            live.get(&[1]).map(drop)
        }]);
        assert_eq!(live.cache.len()?, 2);
        live.account_for(6);
        Ok(())
    });
}

/// There is no sweeper here. Room that it frees during a write may come too late for that write.
#[test]
fn an_expired_value_goes_before_one_that_is_alive() {
    explore(|| {
        let clock = crate::ManualClock::new();
        let live = Live::of(builder().clock(SilentClock(clock.clone())))?;
        live.put(b"lasting", 1, None)?;
        live.put(b"brief", 2, Some(live.db.engine().now()))?;
        clock.advance(Duration::from_secs(1));
        together([&|| live.put(b"new", 3, None), &|| {
            live.get(b"brief").map(drop)
        }]);
        assert_eq!(
            (live.get(b"lasting")?, live.get(b"new")?),
            (Some(1), Some(3))
        );
        live.account_for(3);
        Ok(())
    });
}

#[test]
fn a_prefix_that_is_indexed_during_writes_misses_none() {
    explore(|| {
        let (db, cache) = (builder().build()?, Mutex::new(None));
        db.mset([("c:1", 1), ("c:2", 2)])?;
        let index = || Namespace::prefixed(db.engine(), 0, b"c:", NamespaceOptions::default());
        together([
            &|| index().map(|it| *cache.lock() = Some(it)),
            &|| db.set("c:3", 3).and(db.rename("c:1", "other")),
            &|| db.rename("c:2", "c:4"),
        ]);
        let cache = cache.lock().take().expect("it was made");
        assert_eq!(cache.len()?, 2);
        cache.clear()?;
        assert_eq!(db.dbsize()?, 1);
        drop(cache);
        validate(db);
        Ok(())
    });
}
