//! Who waits for the log, and what that costs.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use larder::Result;
use larder::persistence::{Durability, Fsync};
use larder::prelude::*;

use super::eventually;
use super::rigged::{Call, RiggedStore};

fn cost(store: &RiggedStore) -> (usize, usize) {
    (store.count(Call::Append), store.count(Call::Sync))
}

#[test]
fn in_each_mode_a_write_is_in_the_store_when_it_returns() -> Result<()> {
    for fsync in [Fsync::Always, Fsync::EverySec, Fsync::No] {
        let (db, store, _) = RiggedStore::open(fsync);
        for count in 1..=3 {
            db.incr("count")?;
            assert_eq!(store.survivor().get_as("count")?, Some(count));
        }
        match fsync {
            Fsync::Always => assert_eq!(cost(&store), (3, 3)),
            Fsync::EverySec => eventually(|| db.persistence().unwrap().unsynced_bytes == 0),
            Fsync::No => assert_eq!(cost(&store), (3, 0)),
        }
        drop(db);
        assert!(store.count(Call::Sync) > 0);
    }
    Ok(())
}

/// The syncer writes out what has lain in the buffer for a tick, so a batch that this machine was
/// slow to run may cost more. Some try will not.
fn costs_one_write_and_one_sync(batch: impl Fn(&Keyspace)) {
    eventually(|| {
        let (db, store, _) = RiggedStore::open(Fsync::Always);
        batch(&db);
        assert_eq!(store.survivor().get_as("count"), Ok(Some(64)));
        cost(&store) == (1, 1)
    });
}

#[test]
fn a_batch_costs_one_write_and_one_sync() {
    costs_one_write_and_one_sync(|db| {
        db.batch(|db| (0..64).try_for_each(|_| db.incr("count").map(drop)))
            .unwrap();
    });
}

#[test]
fn a_batch_of_commands_costs_one_write_and_one_sync() {
    costs_one_write_and_one_sync(|db| _ = db.connect().execute_batch([["INCR", "count"]; 64]));
}

#[test]
fn a_served_pipeline_costs_one_write_and_one_sync() {
    let input = "INCR count\r\n".repeat(64);
    costs_one_write_and_one_sync(|db| {
        db.connect()
            .serve(input.as_bytes(), Vec::new(), || ())
            .unwrap()
    });
}

#[test]
fn threads_that_write_during_a_sync_share_the_next() {
    let (db, store, _) = RiggedStore::open(Fsync::Always);
    thread::scope(|scope| {
        let hold = store.hold(Call::Sync);
        let first = scope.spawn(|| db.incr("count").unwrap());
        hold.until_reached();
        let others: Vec<_> = (0..8)
            .map(|_| scope.spawn(|| db.incr("count").unwrap()))
            .collect();
        eventually(|| db.get_as("count") == Ok(Some(9)));
        assert!(!first.is_finished() && !others.iter().any(|it| it.is_finished()));
    });
    assert_eq!(cost(&store), (2, 2));
}

#[test]
fn a_write_that_finds_its_work_done_waits_until_that_is_safe() {
    let (db, store, _) = RiggedStore::open(Fsync::Always);
    thread::scope(|scope| {
        let hold = store.hold(Call::Sync);
        scope.spawn(|| db.sadd("set", ["member"]));
        hold.until_reached();
        let mut again = Task::new(db.batch_async(|db| db.sadd("set", ["member"])));
        assert!(again.poll().is_pending());
        drop(hold);
        assert_eq!(again.finish(), Ok(0));
    });
}

#[test]
fn reads_and_expiry_do_not_wait_for_a_store_that_is_stuck() -> Result<()> {
    for call in [Call::Append, Call::Sync] {
        let (db, store, clock) = RiggedStore::open(Fsync::Always);
        db.set_ex("brief", 1, Duration::from_secs(1))?;
        db.pfadd("visitors", ["ann"])?;
        thread::scope(|scope| {
            let hold = store.hold(call);
            let writer = scope.spawn(|| db.set("key", "value"));
            hold.until_reached();
            clock.advance(Duration::from_secs(2));
            assert_eq!(db.mget(["key", "brief"])?, [Some("value".into()), None]);
            assert_eq!(db.atomically(["key"], |tx| tx.strlen("key"))?, 5);
            assert_eq!((db.pfcount("visitors")?, db.dbsize()?), (1, 2));
            let replies =
                db.connect()
                    .execute_batch([&["MULTI"][..], &["GET", "key"], &["EXEC"], &["INFO"]]);
            assert!(!replies.iter().any(Reply::is_error));
            assert!(db.persistence().unwrap().unsynced_bytes > 0);
            db.save_to(Vec::new())?;
            assert!(!writer.is_finished());
            Result::<()>::Ok(())
        })?;
    }
    Ok(())
}

/// A future that is polled only when it has asked to be.
struct Task<F>(Pin<Box<F>>, Arc<Woken>);

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<F: Future> Task<F> {
    fn new(future: F) -> Self {
        Self(Box::pin(future), Arc::default())
    }

    fn poll(&mut self) -> Poll<F::Output> {
        (self.0.as_mut()).poll(&mut Context::from_waker(&Waker::from(self.1.clone())))
    }

    fn until_woken(&self) {
        eventually(|| self.1.0.swap(false, SeqCst));
    }

    fn finish(mut self) -> F::Output {
        loop {
            self.until_woken();
            if let Poll::Ready(output) = self.poll() {
                return output;
            }
        }
    }
}

#[test]
fn a_task_waits_for_the_log_without_blocking_its_thread() {
    for (fsync, call) in [(Fsync::Always, Call::Sync), (Fsync::No, Call::Append)] {
        let (db, store, _) = RiggedStore::open(fsync);
        let (hold, mut connection) = (store.hold(call), db.connect());
        let mut pop = Task::new(db.blpop(["jobs"], None));
        assert!(pop.poll().is_pending());
        let mut typed = Task::new(db.batch_async(|db| db.rpush("jobs", ["job"])));
        assert!(typed.poll().is_pending());
        hold.until_reached();
        let mut command = Task::new(connection.execute_async(["INCR", "count"]));
        assert!(command.poll().is_pending() && pop.poll().is_pending());
        let read = pin!(db.batch_async(|db| db.get_as("count")));
        assert_eq!(
            read.poll(&mut Context::from_waker(Waker::noop())),
            Poll::Ready(Ok(Some(1)))
        );
        drop(hold);
        assert_eq!((typed.finish(), command.finish()), (Ok(1), 1.into()));
        assert_eq!(pop.finish(), Ok(Some(("jobs".into(), "job".into()))));
    }
}

#[test]
fn a_task_whose_write_is_safe_does_not_wait_for_another_write() {
    let (db, store, _) = RiggedStore::open(Fsync::No);
    let mut task = Task::new(db.batch_async(|db| db.incr("count")));
    assert!(task.poll().is_pending());
    task.until_woken();
    thread::scope(|scope| {
        let hold = store.hold(Call::Append);
        let writer = scope.spawn(|| db.incr("count"));
        hold.until_reached();
        assert_eq!(task.poll(), Poll::Ready(Ok(1)));
        assert!(!writer.is_finished());
    });
    assert_eq!(db.persistence().unwrap().log_error, None);
}

#[test]
fn sync_waits_for_the_snapshot_that_turns_the_log_on() -> Result<()> {
    let without_log = Keyspace::builder().durability(Durability::default().log(false));
    let (db, store, _) = RiggedStore::open_with(without_log);
    thread::scope(|scope| {
        let hold = store.hold(Call::Save);
        scope.spawn(|| db.set_durability(Durability::default()));
        hold.until_reached();
        db.set("key", "value")?;
        // The snapshot is let go once `sync` has had ample time to return too soon.
        scope.spawn(move || {
            thread::sleep(Duration::from_millis(50));
            drop(hold);
        });
        db.sync()?;
        assert!(db.persistence().unwrap().saves > 1);
        Result::<()>::Ok(())
    })?;
    assert!(store.survivor().exists("key")?);
    Ok(())
}

#[test]
fn save_and_waitaof_suspend_a_task_until_the_store_is_done() -> Result<()> {
    let context = &mut Context::from_waker(Waker::noop());
    for (line, call, reply) in [
        ("SAVE", Call::Save, Reply::ok()),
        ("WAITAOF 1 0 0", Call::Sync, Reply::array([1, 0])),
    ] {
        let (db, store, _) = RiggedStore::open(Fsync::No);
        db.set("key", "value")?;
        let (mut connection, hold) = (db.connect(), store.hold(call));
        let mut task = pin!(connection.execute_async(line.split(' ')));
        assert!(task.as_mut().poll(context).is_pending());
        hold.until_reached();
        assert!(task.as_mut().poll(context).is_pending());
        drop(hold);
        eventually(|| task.as_mut().poll(context) == Poll::Ready(reply.clone()));
    }
    Ok(())
}

#[test]
fn waitaof_ends_at_its_timeout() -> Result<()> {
    let (db, store, _) = RiggedStore::open(Fsync::No);
    db.set("key", "value")?;
    let _hold = store.hold(Call::Sync);
    let reply = db.connect().execute(["WAITAOF", "1", "0", "1"]);
    assert_eq!(reply, Reply::array([0, 0]));
    Ok(())
}

#[test]
fn waitaof_counts_no_log_whose_first_snapshot_is_still_to_come() -> Result<()> {
    let builder = Keyspace::builder().durability(Durability::default().log(false));
    let (db, store, _) = RiggedStore::open_with(builder);
    db.set("key", "value")?;
    let (mut connection, hold) = (db.connect(), store.hold(Call::Save));
    connection.execute(["CONFIG", "SET", "appendonly", "yes"]);
    let mut wait = |local| connection.execute(["WAITAOF", local, "0", "0"]);
    assert_eq!(wait("0"), Reply::array([0, 0]));
    drop(hold);
    assert_eq!(wait("1"), Reply::array([1, 0]));
    assert!(store.survivor().exists("key")?);
    Ok(())
}

#[test]
fn save_and_waitaof_report_a_failure_of_the_store() -> Result<()> {
    for (line, call) in [("SAVE", Call::Save), ("WAITAOF 1 0 0", Call::Sync)] {
        let (db, store, _) = RiggedStore::open(Fsync::No);
        db.set("key", "value")?;
        store.fail(&[call]);
        let reply = db.connect().execute(line.split(' '));
        assert!(reply.to_string().contains("the disk is broken"), "{reply}");
    }
    Ok(())
}

#[test]
fn a_client_that_has_finished_sending_is_answered_after_a_wait_for_the_store() -> Result<()> {
    for (input, call, replies) in [
        ("SAVE\nPING\n", Call::Save, "+OK\r\n+PONG\r\n"),
        (
            "BRPOPLPUSH jobs taken 0\nPING\n",
            Call::Sync,
            "$1\r\na\r\n+PONG\r\n",
        ),
    ] {
        let (db, store, _) = RiggedStore::open(Fsync::Always);
        db.rpush("jobs", ["a"])?;
        let (mut output, hold) = (Vec::new(), store.hold(call));
        thread::scope(|scope| {
            scope.spawn(|| db.connect().serve(input.as_bytes(), &mut output, || ()));
            hold.until_reached();
            drop(hold);
        });
        assert_eq!(output, replies.as_bytes());
    }
    Ok(())
}
