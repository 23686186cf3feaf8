//! A cache in a keyspace that is saved.

use std::io::{self, Read};
use std::sync::Mutex;

use larder::persistence::{Durability, Fsync, LogStore, MemoryStore};

use super::*;

/// A log whose `sync` waits for the lock, and fails while that holds true.
#[derive(Clone, Default)]
struct Disk {
    log: MemoryStore,
    is_broken: Arc<Mutex<bool>>,
}

impl LogStore for Disk {
    fn segments(&self) -> io::Result<Vec<u64>> {
        self.log.segments()
    }

    fn read(&self, segment: u64) -> io::Result<Box<dyn Read + '_>> {
        self.log.read(segment)
    }

    fn append(&self, segment: u64, bytes: &[u8]) -> io::Result<()> {
        self.log.append(segment, bytes)
    }

    fn sync(&self, segment: u64) -> io::Result<()> {
        match *self.is_broken.lock().unwrap() {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => self.log.sync(segment),
        }
    }

    fn truncate(&self, segment: u64, len: u64) -> io::Result<()> {
        self.log.truncate(segment, len)
    }

    fn remove(&self, segment: u64) -> io::Result<()> {
        self.log.remove(segment)
    }
}

fn cache_on(disk: &Disk) -> Result<Cache<u32>> {
    let always = Durability::default().fsync(Fsync::Always);
    let db = Keyspace::builder()
        .log_store(disk.clone())
        .durability(always);
    numbers(&db.clock(ManualClock::new()).build()?).build()
}

#[test]
fn a_snapshot_warms_a_cache_and_keeps_its_deadlines() -> Result<()> {
    let (db, clock) = with_clock()?;
    numbers(&db).build()?.get_or_load("k", gives(1))?;
    let mut snapshot = Vec::new();
    db.save_to(&mut snapshot)?;

    let restored = Keyspace::builder().clock(clock.clone());
    let cache = numbers(&restored.load_from(&snapshot[..])?).build()?;
    assert_eq!(cache.get_or_load("k", must_not_load)?, Some(1));
    clock.advance(MINUTE);
    assert_eq!(cache.get("k")?, None);
    Ok(())
}

#[test]
fn copies_are_not_trusted_after_a_restart() -> Result<()> {
    let (directory, shared) = (tempfile::tempdir().unwrap(), Keyspace::new());
    let open = || {
        numbers(&Keyspace::open(&directory)?)
            .second_level(shared.clone())
            .build()
    };
    Task::new(open()?.insert_async("k", &1)).finish()?;
    shared.flushall()?;
    assert_eq!(open()?.get("k")?, None);
    Ok(())
}

#[test]
fn a_load_does_not_wait_for_the_disk_and_a_write_does_without_blocking() -> Result<()> {
    let disk = Disk::default();
    let cache = cache_on(&disk)?;
    cache.insert("invalidated", &1)?;
    let stalled = disk.is_broken.lock().unwrap();
    assert_eq!(cache.get_or_load("loaded", gives(2))?, Some(2));
    let invalidation = Task::begin(cache.invalidate_async("invalidated"));
    drop(stalled);
    invalidation.finish()?;
    drop(cache);
    assert_eq!(cache_on(&disk)?.keys()?, ["loaded"]);
    Ok(())
}

#[test]
fn a_broken_disk_fails_writes_but_no_read_and_leaves_nothing_stale() -> Result<()> {
    let disk = Disk::default();
    let cache = cache_on(&disk)?;
    cache.insert("k", &1)?;
    *disk.is_broken.lock().unwrap() = true;
    assert!(cache.insert("other", &1).is_err());
    assert!(cache.invalidate("k").is_err());
    assert_eq!(cache.get_or_load("k", gives(2))?, Some(2));
    Ok(())
}

#[test]
fn what_was_invalidated_during_a_disk_fault_stays_gone_and_the_rest_stays() -> Result<()> {
    let invalidations: [fn(&Cache<u32>) -> _; 3] = [
        |cache| cache.invalidate("k"),
        |cache| cache.insert("k", &2),
        |cache| cache.invalidate_all(),
    ];
    for (invalidate, kept) in invalidations.into_iter().zip([Some(1), Some(1), None]) {
        let (disk, snapshots) = (Disk::default(), MemoryStore::default());
        let open = || {
            let db = Keyspace::builder().log_store(disk.clone());
            let always = Durability::default().fsync(Fsync::Always);
            (db.snapshot_store(snapshots.clone()).durability(always)).build()
        };
        let db = open()?;
        let cache = numbers(&db).build()?;
        cache.insert("k", &1)?;
        cache.insert("kept", &1)?;
        *disk.is_broken.lock().unwrap() = true;
        assert!(db.set("fault", 1).is_err());
        assert!(invalidate(&cache).is_err());
        drop(cache);
        let cache = numbers(&db).build()?;
        assert_eq!(cache.get("k")?, None);

        *disk.is_broken.lock().unwrap() = false;
        db.save()?;
        cache.insert("since", &3)?;
        db.close()?;
        let cache = numbers(&open()?).build()?;
        let found = [cache.get("k")?, cache.get("kept")?, cache.get("since")?];
        assert_eq!(found, [None, kept, Some(3)]);
    }
    Ok(())
}

#[test]
fn an_invalidation_that_a_replica_refuses_hides_nothing() -> Result<()> {
    let db = Keyspace::new();
    let cache = numbers(&db).build()?;
    cache.insert("other", &1)?;
    let _replica = larder::replication::Replica::new(&db)?;
    assert_eq!(cache.invalidate("k"), Err(larder::Error::ReadOnly));
    assert_eq!(cache.get("other")?, Some(1));
    Ok(())
}
