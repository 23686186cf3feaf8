//! A log whose sync takes as long as the test likes, under a runtime with one thread.

use std::io::{self, Read};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use larder::prelude::*;
use larder::{Builder, LogStore, MemoryStore, TokioClock};
use redis::AsyncTypedCommands;
use tokio::io::{AsyncWriteExt, duplex};

use super::asynchronous::until;
use super::replies::pipeline;
use crate::fixtures::{MINUTE, PATIENCE};

#[derive(Clone, Default)]
struct SlowLog {
    store: MemoryStore,
    gate: Arc<(Mutex<bool>, Condvar)>,
    syncs: Arc<AtomicUsize>,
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
