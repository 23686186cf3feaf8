//! A log whose sync takes as long as the test likes, under a runtime with one thread.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use larder::Builder;
use larder::persistence::{Durability, Fsync, LogStore, MemoryStore};
use larder::prelude::*;
use larder::testing::{Fault, TokioClock};
use redis::AsyncTypedCommands;
use tokio::io::{AsyncWriteExt, duplex};
use tokio::task::yield_now;

use super::asynchronous::until;
use super::replies::{command, pipeline};
use crate::fixtures::{MILLISECOND, MINUTE, PATIENCE};

#[derive(Clone, Default)]
struct SlowLog {
    store: MemoryStore,
    gate: Arc<(Mutex<bool>, Condvar)>,
    syncs: Arc<AtomicUsize>,
    has_given_up: Arc<AtomicBool>,
}

impl SlowLog {
    fn open(builder: Builder) -> Result<(Keyspace, Self)> {
        let log = Self::default();
        let db = builder.log_store(log.clone()).build()?;
        Ok((db, log))
    }

    fn hold(&self, is_held: bool) {
        *self.gate.0.lock().unwrap() = is_held;
        self.gate.1.notify_all();
    }

    /// How many have begun.
    fn syncs(&self) -> usize {
        self.syncs.load(SeqCst)
    }
}

impl LogStore for SlowLog {
    /// If this blocks the test's thread, nobody releases it, and the log fails.
    fn sync(&self, segment: u64) -> io::Result<()> {
        self.syncs.fetch_add(1, SeqCst);
        let (is_held, released) = &*self.gate;
        let waited = released.wait_timeout_while(is_held.lock().unwrap(), PATIENCE, |it| *it);
        if waited.unwrap().1.timed_out() {
            self.has_given_up.store(true, SeqCst);
            return Err(io::Error::other("the sync was never released"));
        }
        self.store.sync(segment)
    }

    fn segments(&self) -> io::Result<Vec<u64>> {
        self.store.segments()
    }

    fn read(&self, segment: u64) -> io::Result<Box<dyn Read + '_>> {
        self.store.read(segment)
    }

    fn append(&self, segment: u64, bytes: &[u8]) -> io::Result<()> {
        self.store.append(segment, bytes)
    }

    fn truncate(&self, segment: u64, len: u64) -> io::Result<()> {
        self.store.truncate(segment, len)
    }

    fn remove(&self, segment: u64) -> io::Result<()> {
        self.store.remove(segment)
    }
}

#[tokio::test]
async fn the_runtime_goes_on_while_writes_wait_for_their_sync() -> Result<()> {
    let (db, log) = SlowLog::open(Keyspace::builder())?;
    let mut worker = db.connect_multiplexed().await?;
    let job = tokio::spawn(async move { worker.blpop("jobs", 0.0).await });
    until(|| db.stats().blocked == 1).await;

    let (mut producer, before) = (db.connect_multiplexed().await?, log.syncs());
    log.hold(true);
    let push = tokio::spawn(async move { producer.rpush("jobs", "resize").await });
    until(|| log.syncs() > before).await;
    let mut other = db.connect_multiplexed().await?;
    for _ in 0..10 {
        assert_eq!(other.ping().await?, "PONG");
    }
    assert!(!push.is_finished() && !job.is_finished());

    log.hold(false);
    assert_eq!(push.await??, 1);
    assert_eq!(job.await??, Some(["jobs".into(), "resize".into()]));
    Ok(())
}

#[tokio::test]
async fn giving_back_an_element_does_not_wait_for_the_sync() -> Result<()> {
    let (db, log) = SlowLog::open(Keyspace::builder())?;
    let (mut client, server) = duplex(64);
    let serving = tokio::spawn(db.connect().serve_async(server));
    client.write_all(b"BLPOP jobs 0\r\n").await?;
    until(|| db.stats().blocked == 1).await;
    db.rpush("jobs", ["kept"])?;

    let before = log.syncs();
    log.hold(true);
    drop(client);
    serving.await??;
    until(|| log.syncs() > before).await;
    log.hold(false);
    assert_eq!(db.rpush("jobs", ["next"])?, 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn expiry_by_tokios_time_does_not_wait_for_the_sync() -> Result<()> {
    let builder = Keyspace::builder().keyspace_events("Ex".parse()?);
    let (db, log) = SlowLog::open(builder.clock(TokioClock::new()))?;
    db.set_ex("code", 1, Duration::from_secs(1))?;
    log.hold(true);
    tokio::time::sleep(MINUTE).await;
    log.hold(false);
    assert_eq!(db.stats().expired, 1);
    Ok(db.sync()?)
}

/// A keyspace with a write that only a request for it will sync.
fn with_unsynced_write() -> Result<(Keyspace, SlowLog)> {
    let builder = Keyspace::builder().snapshot_store(MemoryStore::default());
    let (db, log) = SlowLog::open(builder.durability(Durability::default().fsync(Fsync::No)))?;
    db.save()?;
    db.set("key", "value")?;
    Ok((db, log))
}

#[tokio::test]
async fn the_runtime_goes_on_while_a_command_waits_for_the_disk() -> Result<()> {
    for (line, delays) in [("WAITAOF 1 0 0", 0), ("SAVE", 0), ("WAITAOF 1 0 0", 1)] {
        let (db, log) = with_unsynced_write()?;
        db.inject(Fault::delay(MILLISECOND).times(delays))?;
        let (mut redis, before) = (db.connect_multiplexed().await?, log.syncs());
        log.hold(true);
        let waiting = tokio::spawn(async move { command(line).exec_async(&mut redis).await });
        until(|| log.syncs() > before).await;
        assert_eq!(db.connect_multiplexed().await?.ping().await?, "PONG");
        assert!(!waiting.is_finished(), "{line}");
        log.hold(false);
        waiting.await??;
    }
    Ok(())
}

#[tokio::test]
async fn a_command_that_waits_for_the_disk_keeps_its_place_in_a_pipeline() -> Result<()> {
    let (db, _) = with_unsynced_write()?;
    let mut redis = db.connect_multiplexed().await?;
    let commands = pipeline("INCR n;WAITAOF 1 0 0;INCR n;SAVE;GET n");
    let replies: (u8, (u8, u8), u8, String, u8) = commands.query_async(&mut redis).await?;
    assert_eq!(replies, (1, (1, 0), 2, "OK".into(), 2));
    Ok(())
}

#[tokio::test]
async fn the_runtime_goes_on_while_the_last_connection_closes_its_keyspace() -> Result<()> {
    for is_aborted in [false, true] {
        let (db, log) = with_unsynced_write()?;
        let (client, server) = duplex(64);
        let serving = tokio::spawn(db.connect().serve_async(server));
        yield_now().await;
        let before = log.syncs();
        log.hold(true);
        drop(db);
        match is_aborted {
            true => serving.abort(),
            false => drop(client),
        }
        until(|| log.syncs() > before).await;
        assert!(is_aborted || !serving.is_finished());
        assert!(!log.has_given_up.load(SeqCst));
        log.hold(false);
        assert_eq!(serving.await.is_err(), is_aborted);
    }
    Ok(())
}

#[tokio::test]
async fn the_directory_is_free_once_the_last_connection_has_been_served() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let connection = Keyspace::open(&directory)?.connect();
    let stream = tokio::io::join(&b"INCR n\r\n"[..], tokio::io::sink());
    connection.serve_async(stream).await?;
    assert_eq!(Keyspace::open(&directory)?.incr("n")?, 2);
    Ok(())
}

#[tokio::test]
async fn delays_and_drops_strike_a_durable_keyspace_too() -> Result<()> {
    let (db, _) = SlowLog::open(Keyspace::builder())?;
    db.inject(Fault::delay(MILLISECOND))?;
    db.inject(Fault::drop_after().skip(1))?;
    let mut redis = db.connect_multiplexed().await?;
    assert_eq!(redis.incr("n", 1).await?, 1);
    let lost = redis.incr("n", 1).await.unwrap_err();
    assert!(lost.is_connection_dropped());
    assert!(db.connect().execute_async(["INCR", "n"]).await.is_error());
    assert_eq!(db.get_as("n")?, Some(3));
    Ok(())
}

#[tokio::test]
async fn a_pipeline_costs_one_sync() -> Result<()> {
    let (db, log) = SlowLog::open(Keyspace::builder())?;
    let (writes, before) = (pipeline(&["INCR n"; 100].join(";")), log.syncs());
    writes.exec(&mut db.connect())?;
    assert_eq!(log.syncs() - before, 1);
    writes
        .exec_async(&mut db.connect_multiplexed().await?)
        .await?;
    assert_eq!((log.syncs() - before, db.get_as("n")?), (2, Some(200)));
    Ok(())
}
