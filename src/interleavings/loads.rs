//! A cache's loads: callers share one, and none outlives an invalidation.

use std::future::{pending, ready};
use std::pin::pin;
use std::task::{Context, Waker};

use super::{TICK, any, explore, keyspace, together};
use crate::cache::CacheBuilder;
use crate::prelude::*;
use crate::sync::{Arc, AtomicU64, Ordering::SeqCst, block_on, thread};
use crate::{Error, Result};

/// Nothing expires or times out in a schedule, so a wait that nobody ends is a deadlock.
fn cache() -> Result<CacheBuilder<u64>> {
    let builder = match any(&["encoded", "live"]) {
        "encoded" => Cache::builder(&keyspace()?, "cache"),
        _ => Cache::live(&keyspace()?, "cache"),
    };
    Ok(builder.ttl(20_000 * TICK).wait_timeout(10_000 * TICK))
}

/// A database with one number in it.
#[derive(Default)]
struct Source {
    value: AtomicU64,
    loads: AtomicU64,
}

impl Source {
    fn load(&self) -> Result<Option<u64>> {
        self.loads.fetch_add(1, SeqCst);
        Ok(Some(self.value.load(SeqCst)))
    }

    /// Reads through `cache`, as a thread or as a task.
    fn read(&self, cache: &Cache<u64>) -> Result<u64> {
        let value = match any(&["thread", "task"]) {
            "thread" => cache.get_or_load("key", || self.load()),
            _ => block_on(cache.get_or_load_async("key", || ready(self.load()))),
        };
        Ok(value
            .expect("the source does not fail")
            .expect("it has a value"))
    }
}

#[test]
fn callers_share_one_load() {
    explore(|| {
        let (cache, source) = (cache()?.build()?, Source::default());
        source.value.store(7, SeqCst);
        let read = || source.read(&cache);
        assert_eq!(together([&read, &read, &read]), [7; 3]);
        assert_eq!(source.loads.load(SeqCst), 1);
        Ok(())
    });
}

#[test]
fn a_cancelled_load_is_taken_over_by_one_of_those_who_wait() {
    explore(|| {
        let (cache, source) = (cache()?.max_concurrent_loads(1).build()?, Source::default());
        let give_up = || {
            let load = pin!(cache.get_or_load_async("key", pending::<Result<_>>));
            let _ = load.poll(&mut Context::from_waker(Waker::noop()));
            Ok(0)
        };
        let read = || source.read(&cache);
        together([&give_up, &read, &read]);
        assert_eq!(source.loads.load(SeqCst), 1);
        Ok(())
    });
}

type Change = fn(&Cache<u64>, &Source) -> Result<()>;

/// The ways to change the source to 1 and tell the cache.
const CHANGES: [Change; 5] = [
    |cache, source| {
        source.value.store(1, SeqCst);
        cache.invalidate("key")
    },
    |cache, source| {
        source.value.store(1, SeqCst);
        cache.invalidate_all()
    },
    |cache, source| {
        source.value.store(1, SeqCst);
        cache.insert("key", &1)
    },
    |cache, source| {
        source.value.store(1, SeqCst);
        cache.compute("key", |_| Some(1)).map(drop)
    },
    |cache, source| {
        let write = || Ok::<_, Error>(source.value.swap(1, SeqCst));
        cache.update("key", write)?.invalidation
    },
];

/// Changes the source under two readers, and returns what the first has read.
fn race(cache: &Cache<u64>, source: &Source, change: Change) -> Result<u64> {
    let announced = AtomicU64::new(0);
    let read = || {
        let at_least = announced.load(SeqCst);
        let value = source.read(cache)?;
        assert!(value >= at_least, "a stale value after the change returned");
        Ok(value)
    };
    let change = || {
        change(cache, source)?;
        announced.store(1, SeqCst);
        read()
    };
    let [first, ..] = together([&read, &read, &change]);
    read()?;
    Ok(first)
}

#[test]
fn no_stale_value_is_served_once_an_invalidation_has_returned() {
    let values = explore(|| race(&cache()?.build()?, &Source::default(), any(&CHANGES)));
    assert_eq!(values, [0, 1]);
}

#[test]
fn no_stale_value_is_served_once_its_tag_has_been_invalidated() {
    let values = explore(|| {
        let cache = cache()?.tags(|_| ["tag"]).build()?;
        race(&cache, &Source::default(), |cache, source| {
            source.value.store(1, SeqCst);
            cache.invalidate_tag("tag")
        })
    });
    assert_eq!(values, [0, 1]);
}

#[test]
fn no_count_is_lost_or_taken_twice() {
    explore(|| {
        let cache = cache()?.build()?;
        let count = || {
            cache
                .compute("key", |it| Some(it.unwrap_or(0) + 1))
                .map(|_| 0)
        };
        let take = || Ok(cache.remove("key")?.unwrap_or(0));
        let taken: u64 = together([&count, &count, &take]).iter().sum();
        assert_eq!(taken + take()?, 2);
        Ok(())
    });
}

#[test]
fn a_refresh_in_the_background_does_not_bring_back_a_stale_value() {
    let was_refreshed = explore(|| {
        let source = Arc::new(Source::default());
        let shared = source.clone();
        let builder = cache()?.jitter(0.0).refresh_ahead(19_999 * TICK);
        let cache = builder.refresher(move |_| shared.load()).build()?;
        source.read(&cache)?;
        thread::sleep(2 * TICK);
        race(&cache, &source, any(&CHANGES))?;
        thread::sleep(TICK);
        assert_eq!(cache.get("key")?, Some(1));
        Ok(cache.stats().refreshes > 0)
    });
    assert!(was_refreshed.contains(&true));
}
