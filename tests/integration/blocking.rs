//! Blocking pops: who is served, when, and that giving up loses nothing.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use larder::prelude::End::{Back, Front};
use larder::prelude::*;
use larder::{Error, Result};

use crate::fixtures::{MILLISECOND, MINUTE, PATIENCE, with_clock};

struct Bell(Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// Polls a future that is not ready, and returns where its wake-up arrives.
pub fn suspend(future: Pin<&mut impl Future>) -> Receiver<()> {
    let (sender, woken) = channel();
    let waker = Waker::from(Arc::new(Bell(sender)));
    assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
    woken
}

pub fn finished<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("it is still waiting"),
    }
}

fn element(pop: Blocked<(Bytes, Bytes)>) -> Bytes {
    finished(pop).unwrap().unwrap().1
}

pub fn run(db: &Keyspace, commands: &str) {
    let mut connection = db.connect();
    for command in commands.split("; ") {
        let reply = connection.execute(command.split(' '));
        assert!(!reply.is_error(), "{command}: {reply}");
    }
}

#[test]
fn waiters_are_served_in_the_order_of_their_calls() -> Result<()> {
    let db = Keyspace::new();
    let first = db.blpop(["other", "jobs"], None);
    let second = db.blmove("jobs", "held", Front, Back, MINUTE);
    let third = db.brpop(["jobs", "jobs"], None);
    let fourth = db.blpop(["jobs"], None);
    assert_eq!(db.stats().blocked, 4);

    assert_eq!(db.rpush("jobs", ["a", "b", "c"])?, 3);
    assert_eq!((db.lpop("jobs")?, db.stats().blocked), (None, 1));
    assert!(!fourth.is_finished());
    assert_eq!(element(third), "c");
    assert_eq!(second.wait()?.unwrap(), "b");
    assert_eq!(element(first), "a");
    Ok(())
}

#[test]
fn deleting_a_key_does_not_move_it_up_the_order_of_serving() -> Result<()> {
    let db = Keyspace::new();
    let _moved = db.blmove("from", "jobs", Front, Front, None);
    let (first, second) = (db.blpop(["jobs"], None), db.blpop(["jobs"], None));
    db.set("from", "text")?;
    run(&db, "MULTI; DEL from; RPUSH jobs a; RPUSH from b; EXEC");
    assert_eq!([element(first), element(second)], ["a", "b"]);
    Ok(())
}

#[test]
fn whatever_makes_an_element_available_hands_it_over() {
    for commands in [
        "RPUSH from a; RENAME from jobs",
        "RPUSH from a; COPY from jobs",
        "RPUSH from a; LMOVE from jobs LEFT LEFT",
        "SELECT 1; RPUSH from a; COPY from jobs DB 0",
        "SELECT 1; RPUSH jobs a; SWAPDB 0 1",
        "SELECT 1; RPUSH jobs a; MOVE jobs 0",
        "SET jobs text; SADD from a; SORT from ALPHA STORE jobs",
        "SET jobs text; ZADD from 1 a; RENAME from jobs; FLUSHALL; RPUSH jobs a",
        "MULTI; RPUSH jobs b; DEL jobs; RPUSH jobs a; EXEC",
    ] {
        let db = Keyspace::new();
        let moved = db.blmove("jobs", "held", Front, Back, None);
        run(&db, commands);
        assert_eq!(finished(moved), Ok(Some("a".into())), "{commands}");
        assert_eq!(db.lrange("held", ..).unwrap(), ["a"]);
    }
}

#[test]
fn one_push_runs_a_chain_of_moves_through_many_shards() -> Result<()> {
    let db = Keyspace::new();
    let moves: Vec<_> = (0..2000)
        .map(|link| db.blmove(link, link + 1, Front, Back, None))
        .collect();
    db.rpush(0, ["baton"])?;
    assert_eq!(db.lrange(2000, ..)?, ["baton"]);
    for moved in moves {
        assert_eq!(finished(moved)?.unwrap(), "baton");
    }
    Ok(())
}

#[test]
fn a_move_that_fails_leaves_the_element_to_the_next_in_line() -> Result<()> {
    let db = Keyspace::new();
    let moved = db.blmove("jobs", "text", Front, Back, None);
    let next = db.blpop(["jobs"], None);
    db.set("text", "")?;
    db.rpush("jobs", ["a"])?;
    assert_eq!(finished(moved), Err(Error::WrongType));
    assert_eq!(element(next), "a");
    Ok(())
}

#[test]
fn a_transaction_serves_at_its_end_and_only_if_it_commits() -> Result<()> {
    let db = Keyspace::new();
    let job = db.blpop(["jobs"], None);
    let undone = db.atomically(["jobs"], |tx| {
        tx.rpush("jobs", ["undone"])?;
        tx.incr("jobs")
    });
    assert!(undone.is_err() && !job.is_finished());
    db.atomically(["jobs"], |tx| {
        tx.rpush("jobs", ["mine", "theirs"])?;
        assert_eq!(element(tx.blpop(["jobs"], None)), "mine");
        Ok(())
    })?;
    assert_eq!(element(job), "theirs");
    Ok(())
}

#[test]
fn nothing_waits_under_the_locks() -> Result<()> {
    let db = Keyspace::new();
    let begun_outside = db.blpop(["jobs"], None);
    db.atomically(["jobs"], |tx| {
        assert_eq!(tx.blpop(["jobs"], None).wait(), Ok(None));
        assert_eq!(db.blpop(["jobs"], None).wait(), Err(Error::Reentrant));
        assert_eq!(begun_outside.wait(), Err(Error::Reentrant));
        tx.rpush("jobs", ["a"])
    })?;
    assert_eq!((db.llen("jobs")?, db.stats().blocked), (1, 0));
    Ok(())
}

#[test]
fn a_hand_over_trips_those_who_watch_the_destination() -> Result<()> {
    let db = Keyspace::new();
    let _moved = db.blmove("jobs", "held", Front, Back, None);
    let mut watcher = db.connect();
    watcher.execute_batch([&["WATCH", "held"][..], &["MULTI"]]);
    db.rpush("jobs", ["a"])?;
    assert!(watcher.execute(["EXEC"]).is_null());
    Ok(())
}

#[test]
fn advancing_the_clock_times_out_and_wakes_those_who_are_due() -> Result<()> {
    let (db, clock) = with_clock()?;
    let mut soon = db.blpop(["jobs"], MINUTE);
    let later = db.blpop(["jobs"], Duration::MAX);
    let woken = suspend(Pin::new(&mut soon));
    clock.advance(MINUTE - MILLISECOND);
    assert!(woken.try_recv().is_err());
    clock.advance(MILLISECOND);
    assert!(woken.try_recv().is_ok());
    db.rpush("jobs", ["a"])?;
    assert_eq!(finished(soon), Ok(None));
    assert_eq!(element(later), "a");
    Ok(())
}

#[test]
fn real_time_ends_a_wait_though_the_clock_stands_still_and_the_keyspace_is_dropped() -> Result<()> {
    let (db, _clock) = with_clock()?;
    let mut job = db.blpop(["jobs"], 5 * MILLISECOND);
    drop(db);
    let (sender, woken) = channel();
    let waker = Waker::from(Arc::new(Bell(sender)));
    if Pin::new(&mut job)
        .poll(&mut Context::from_waker(&waker))
        .is_pending()
    {
        woken.recv_timeout(PATIENCE).unwrap();
        assert_eq!(finished(job), Ok(None));
    }
    Ok(())
}

#[test]
fn a_waker_may_use_the_keyspace() -> Result<()> {
    struct Counter(Keyspace);
    impl Wake for Counter {
        fn wake(self: Arc<Self>) {
            self.0.incr("wakes").unwrap();
        }
    }
    let db = Keyspace::new();
    let mut job = db.blpop(["jobs"], None);
    let waker = Waker::from(Arc::new(Counter(db.clone())));
    assert!(
        Pin::new(&mut job)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    db.rpush("jobs", ["a"])?;
    assert_eq!(db.get_as("wakes")?, Some(1));
    Ok(())
}

#[test]
fn dropping_a_served_call_puts_everything_back_in_order() -> Result<()> {
    let db = Keyspace::new();
    let front = db.blmpop(["other", "jobs"], Front, 2, None);
    let back = db.blmove("jobs", "held", Back, Front, None);
    let best = db.bzmpop(["board"], Extreme::Max, 2, None);
    db.rpush("jobs", ["a", "b", "c", "d"])?;
    db.zadd("board", [(1.0, "ann"), (2.0, "bo")])?;
    db.zadd("board", [(7.0, "bo")])?;
    drop((front, back, best));
    assert_eq!(db.lrange("jobs", ..)?, ["a", "b", "c", "d"]);
    assert!(!db.exists("held")?);
    assert_eq!(db.zmscore("board", ["ann", "bo"])?, [Some(1.0), Some(7.0)]);
    Ok(())
}

#[test]
fn a_moved_element_that_has_gone_further_is_not_put_back() -> Result<()> {
    let db = Keyspace::new();
    let moved = db.blmove("jobs", "held", Front, Back, None);
    db.rpush("jobs", ["a"])?;
    assert_eq!(db.lpop("held")?.unwrap(), "a");
    drop(moved);
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}

#[test]
fn a_key_that_is_put_back_has_its_deadline_again() -> Result<()> {
    let (db, clock) = with_clock()?;
    run(
        &db,
        "RPUSH a 1; ZADD b 1 m; RPUSH c 1; EXPIRE a 60; EXPIRE b 60; EXPIRE c 60",
    );
    drop(db.blpop(["none", "a"], None));
    drop(db.bzpopmin(["b"], None));
    let held_too_long = db.blmove("c", "d", Front, Back, None);
    assert_eq!(db.dbsize()?, 3);
    clock.advance(MINUTE + MILLISECOND);
    drop(held_too_long);
    assert_eq!(db.dbsize()?, 0);
    Ok(())
}

#[test]
fn an_element_is_put_back_into_a_full_keyspace() -> Result<()> {
    let db = Keyspace::builder()
        .max_keys(1)
        .eviction(Eviction::NoEviction)
        .build()?;
    let job = db.blpop(["jobs"], None);
    db.rpush("jobs", ["a"])?;
    db.set("filler", "")?;
    drop(job);
    assert_eq!(db.lrange("jobs", ..)?, ["a"]);
    Ok(())
}

#[test]
fn a_call_that_is_dropped_under_the_locks_gives_back_afterwards() -> Result<()> {
    let db = Keyspace::new();
    let (first, second) = (db.blpop(["jobs"], None), db.blpop(["jobs"], PATIENCE));
    db.rpush("jobs", ["a"])?;
    db.atomically(["jobs"], |_| {
        drop(first);
        Ok(())
    })?;
    assert_eq!(second.wait()?.unwrap().1, "a");
    Ok(())
}

#[test]
fn calls_that_could_never_be_served_are_refused() -> Result<()> {
    let db = Keyspace::new();
    db.set("text", "")?;
    let is_invalid = |error| matches!(error, Some(Error::InvalidArgument(_)));
    assert!(is_invalid(finished(db.blpop([""; 0], None)).err()));
    assert!(is_invalid(finished(db.blmpop(["a"], Back, 0, None)).err()));
    assert_eq!(finished(db.bzpopmax(["text"], None)), Err(Error::WrongType));
    assert_eq!(finished(db.blpop(["a"], Duration::ZERO)), Ok(None));
    Ok(())
}

#[test]
fn a_command_times_out_is_unblocked_or_is_killed_and_takes_nothing() -> Result<()> {
    let unblocked = Reply::error("UNBLOCKED client unblocked via CLIENT UNBLOCK");
    for (commands, reply) in [
        ("PING", Reply::NullArray),
        ("CLIENT UNBLOCK 1", Reply::NullArray),
        (
            "MULTI; CLIENT UNBLOCK 1 ERROR; RPUSH jobs a; EXEC; DEL jobs",
            unblocked,
        ),
        (
            "CLIENT KILL ID 1",
            Reply::error("ERR the connection is closed"),
        ),
    ] {
        let (db, clock) = with_clock()?;
        let mut connection = db.connect();
        let mut call =
            pin!(connection.execute_async(["BLMOVE", "jobs", "b", "LEFT", "LEFT", "60"]));
        let woken = suspend(call.as_mut());
        let report = db
            .connect()
            .execute_batch([["CLIENT", "LIST"], ["INFO", "clients"]]);
        assert!(report[0].as_str().unwrap().contains("flags=b "));
        assert!(report[1].as_str().unwrap().contains("blocked_clients:1\r"));

        run(&db, commands);
        clock.advance(MINUTE);
        db.rpush("jobs", ["a"])?;
        assert!(woken.try_recv().is_ok());
        assert_eq!(finished(call), reply);
        assert_eq!((db.llen("jobs")?, db.stats().blocked), (1, 0));
    }
    Ok(())
}

#[test]
fn a_served_command_that_is_dropped_or_killed_gives_back() -> Result<()> {
    let db = Keyspace::new();
    let mut connection = db.connect();
    for is_killed in [false, true] {
        let mut call = Box::pin(connection.execute_async(["BLPOP", "jobs", "0"]));
        suspend(call.as_mut());
        db.rpush("jobs", ["a"])?;
        if is_killed {
            run(&db, "CLIENT KILL ID 1");
            assert!(finished(call).is_error());
        } else {
            drop(call);
        }
        assert_eq!(db.lpop("jobs")?.unwrap(), "a");
    }
    Ok(())
}

#[test]
fn futures_can_move_between_threads() {
    fn is_send<T: Send>(_: T) {}
    let db = Keyspace::new();
    is_send(db.blpop(["jobs"], None));
    is_send(db.connect().execute_async(["PING"]));
    assert_eq!(db.stats().blocked, 0);
}
