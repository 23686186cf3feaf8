use std::time::Duration;

use super::*;
use crate::engine::Removal;
use crate::prelude::*;
use crate::sync::{Mutex, Weak};

type Heard = Arc<Mutex<Vec<(Vec<u8>, RemovalCause)>>>;

fn listening() -> (NamespaceOptions, Heard) {
    let (heard, mut options) = (Heard::default(), NamespaceOptions::default());
    let log = heard.clone();
    let listener = move |it: &Removal| log.lock().push((it.key().into(), it.cause()));
    options.listener = Some(Box::new(listener));
    (options, heard)
}

fn limited(max_entries: Option<usize>, max_weight: Option<usize>) -> NamespaceOptions {
    NamespaceOptions {
        max_entries,
        max_weight,
        listener: None,
    }
}

fn put<V: Any + Send + Sync>(cache: &Namespace, id: u32, value: V, weight: usize) -> Result<bool> {
    let name = id.to_le_bytes();
    let key = cache.key(&name);
    cache.put_if(&key, cache.entry(&key, value, weight, None), |_| true)
}

fn get(cache: &Namespace, id: u32) -> Result<Option<u32>> {
    cache.get(Name::Bytes(&id.to_le_bytes()), |entry| {
        *entry.live().unwrap()
    })
}

fn set(db: &Keyspace, cache: &Namespace, id: u32, len: usize) -> Result<()> {
    let name = format!("c:{id}");
    cache.with_room(&cache.key(name.as_bytes()), len, || {
        db.set(&name, vec![0; len])
    })
}

fn names(cache: &Namespace) -> Result<Vec<String>> {
    let mut names = Vec::new();
    cache.for_each(|entry| names.push(String::from_utf8_lossy(entry.key()).into()))?;
    names.sort();
    assert_eq!(names.len(), cache.len()?);
    Ok(names)
}

/// Another test's thread may have reclaimed a value, and be about to drop it.
fn once_dropped(is_dropped: impl Fn() -> bool) {
    let wait = |_| {
        std::thread::yield_now();
        is_dropped()
    };
    assert!((0..1_000_000).any(wait));
}

#[test]
fn a_prefix_follows_its_keys_whoever_changes_them() -> Result<()> {
    let db = Keyspace::new();
    db.mset([("c:old", 1), ("b:1", 1), ("d:1", 1), ("c", 1)])?;
    let prefixed = |prefix| Namespace::prefixed(db.engine(), 0, prefix, <_>::default());
    let (cache, twin, _neighbour) = (prefixed(b"c:")?, prefixed(b"c:")?, prefixed(b"d:")?);
    db.set_ex("c:timed", 1, Duration::from_secs(3600))?;
    db.rename("b:1", "c:moved")?;
    db.append("c:old", "x".repeat(1000))?;
    let undone = db.atomically(["c:old", "c:new"], |tx| {
        tx.del("c:old").and(tx.set("c:new", 1))?;
        Err::<(), _>(Error::NoSuchKey)
    });
    assert!(undone.is_err());
    assert_eq!(names(&cache)?, ["c:moved", "c:old", "c:timed"]);
    assert_eq!(names(&twin)?, names(&cache)?);
    let mut bytes = 0;
    cache.for_each(|entry| bytes += entry.size())?;
    assert_eq!(cache.weight()?, bytes);

    let swap = || (db.engine()).transact(Scope::Everything, |txn| txn.swap(0, 1));
    swap()?;
    db.set("c:other", 1)?;
    assert_eq!(names(&cache)?, ["c:other"]);
    swap()?;
    cache.clear()?;
    assert_eq!((cache.len()?, cache.weight()?, db.dbsize()?), (0, 0, 2));
    db.set("c:1", 1).and(db.flushall()).and(db.set("c:2", 1))?;
    assert_eq!(names(&cache)?, ["c:2"]);
    db.engine().validate();
    Ok(())
}

#[test]
fn an_encoded_cache_evicts_only_its_own_keys_for_its_limit() -> Result<()> {
    let (db, (mut options, heard)) = (Keyspace::new(), listening());
    options.max_entries = Some(10);
    let cache = Namespace::prefixed(db.engine(), 0, b"c:", options)?;
    (0..100).try_for_each(|id| db.set(id, 1).and(set(&db, &cache, id, 1)))?;
    db.del(0)?;
    assert_eq!(
        (cache.len()?, db.dbsize()?, db.exists("c:99")?),
        (10, 109, true)
    );
    assert_eq!(heard.lock().len(), 90);
    assert!(heard.lock().iter().all(|it| it.1 == RemovalCause::Evicted));
    Ok(())
}

#[test]
fn entries_make_room_for_each_other_where_nothing_may_be_evicted() -> Result<()> {
    for is_live in [false, true] {
        let db = Keyspace::builder().max_memory(100_000).build()?;
        (0..100).try_for_each(|id| db.set(id, "kept"))?;
        let cache = match is_live {
            true => Namespace::live(db.engine(), <_>::default())?,
            false => Namespace::prefixed(db.engine(), 0, b"c:", <_>::default())?,
        };
        let add = |id, size| match is_live {
            true => put(&cache, id, id, size).map(drop),
            false => set(&db, &cache, id, size),
        };
        (0..500).try_for_each(|id| add(id, 1000))?;
        let len = cache.len()?;
        assert!((60..100).contains(&len) && db.stats().used_memory <= 100_000);
        assert_eq!(
            (add(500, 99_000), cache.len()?),
            (Err(Error::OutOfMemory), len)
        );
        assert!((0..100).all(|id| db.exists(id) == Ok(true)));
        db.engine().validate();
    }
    Ok(())
}

#[test]
fn a_limit_of_its_own_counts_entries_and_weights_exactly() -> Result<()> {
    let db = Keyspace::builder().seed(1).build()?;
    for options in [limited(Some(100), None), limited(None, Some(300))] {
        let cache = Namespace::live(db.engine(), options)?;
        (0..1000).try_for_each(|id| put(&cache, id, id, 3).map(drop))?;
        assert_eq!((cache.len()?, cache.weight()?), (100, 300));
        assert_eq!(get(&cache, 999)?, Some(999));
        cache.engine().validate();
    }
    let cache = Namespace::live(db.engine(), limited(None, Some(5)))?;
    assert_eq!(
        (put(&cache, 1, 1u32, 5), put(&cache, 2, 2u32, 6)),
        (Ok(true), Err(Error::OutOfMemory))
    );
    assert_eq!((get(&cache, 1)?, db.stats().keys), (Some(1), 0));
    Ok(())
}

#[test]
fn live_values_obey_the_keyspace_and_are_not_part_of_its_data() -> Result<()> {
    let db = Keyspace::builder()
        .max_keys(50)
        .eviction(Eviction::AllKeysLru)
        .build()?;
    let cache = Namespace::live(db.engine(), <_>::default())?;
    (0..200).try_for_each(|id| put(&cache, id, id, 7).map(drop))?;
    db.flushall()?;
    assert_eq!((cache.len()?, cache.weight()?, db.dbsize()?), (50, 350, 0));
    assert_eq!(db.engine().capture(|| ())?.0.count(), 0);

    // Ordinary writes evict them, and drop their values before they return.
    let value = Arc::new(());
    cache.clear()?;
    put(&cache, 0, value.clone(), 1)?;
    (0..500).try_for_each(|id| db.set(id, 1))?;
    assert_eq!(cache.len()?, 0);
    once_dropped(|| Arc::strong_count(&value) == 1);

    put(&cache, 0, value.clone(), 1)?;
    drop(cache);
    assert_eq!(db.stats().keys, 49);
    once_dropped(|| Arc::strong_count(&value) == 1);
    db.engine().validate();
    Ok(())
}

#[test]
fn a_live_value_expires_unless_its_deadline_is_extended() -> Result<()> {
    for max_entries in [None, Some(10)] {
        let (clock, (mut options, heard)) = (ManualClock::new(), listening());
        let db = Keyspace::builder().clock(clock.clone()).build()?;
        options.max_entries = max_entries;
        let (cache, now) = (Namespace::live(db.engine(), options)?, db.engine().now());
        for key in [cache.key(b"idle"), cache.key(b"used")] {
            cache.put_if(&key, cache.entry(&key, (), 1, Some(now + 10)), |_| true)?;
        }
        cache.get(Name::Bytes(b"used"), |it| it.extend_deadline(now + 30))?;
        clock.advance(Duration::from_millis(20));
        assert_eq!(*heard.lock(), [(b"idle".into(), RemovalCause::Expired)]);
        clock.advance(Duration::from_millis(20));
        assert_eq!((heard.lock().len(), cache.len()?), (2, 0));
    }
    Ok(())
}

#[test]
fn a_value_may_use_the_cache_and_panic_when_it_is_dropped() -> Result<()> {
    struct Meddler(Weak<Namespace>, Arc<Mutex<Vec<Result<usize>>>>);
    impl Drop for Meddler {
        fn drop(&mut self) {
            let len = self.0.upgrade().map(|cache| cache.len());
            self.1.lock().extend(len);
            panic!("a destructor fails");
        }
    }
    let db = Keyspace::new();
    let (cache, lens) = (
        Arc::new(Namespace::live(db.engine(), limited(Some(1), None))?),
        Arc::default(),
    );
    let meddler = || Meddler(Arc::downgrade(&cache), Arc::clone(&lens));
    for id in [1, 1, 2] {
        put(&cache, id, meddler(), 1)?;
    }
    cache.clear()?;
    once_dropped(|| lens.lock().len() == 3);
    assert!(lens.lock().iter().all(|len| matches!(len, Ok(0 | 1))));
    Ok(())
}

#[test]
fn the_database_of_a_dropped_cache_serves_the_next() -> Result<()> {
    let db = Keyspace::new();
    let live = || Namespace::live(db.engine(), <_>::default());
    let mut caches = Vec::from_iter(std::iter::from_fn(|| live().ok()));
    assert_eq!(caches.len(), 239);
    put(&caches[238], 1, 1u32, 1)?;
    assert_eq!(get(&caches[238], 1)?, Some(1));
    caches.pop();
    assert_eq!(get(&live()?, 1)?, None);
    Ok(())
}
