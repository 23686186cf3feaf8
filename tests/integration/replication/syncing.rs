//! Full and partial syncs, damage, promotion, restarts and the bounds on memory.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use larder::persistence::MemoryStore;
use larder::prelude::*;
use larder::replication::{Feed, Link, Replica, Role};
use larder::{Error, Result};

use super::{Pair, syncs};
use crate::fixtures::fill;

fn keyspaces<const N: usize>() -> [Keyspace; N] {
    [(); N].map(|()| Keyspace::new())
}

fn is_broken<T>(outcome: Result<T>) -> bool {
    matches!(outcome, Err(Error::LinkBroken(_)))
}

fn link(db: &Keyspace) -> Option<Link> {
    match db.replication().role {
        Role::Replica { link, .. } => Some(link),
        Role::Primary => None,
    }
}

#[test]
fn the_old_data_is_served_until_a_full_sync_is_complete() -> Result<()> {
    let [primary, copy] = keyspaces();
    (0..3000).try_for_each(|id| primary.set(id, [id as u8; 100]))?;
    copy.select(3)?.set("old", 1)?;
    let (old, mut pair) = (copy.describe()?, Pair::connected(&primary, &copy)?);
    assert_eq!(link(&copy), Some(Link::Connecting));
    let at_the_request = primary.describe()?;
    primary.set("later", 1)?;

    let mut steps = 0;
    while pair.step()? && link(&copy) == Some(Link::Syncing) {
        assert_eq!(copy.describe()?, old);
        assert_eq!(primary.replication().replicas[0].offset, None);
        steps += 1;
    }
    assert!(steps > 3);
    assert_eq!(copy.describe()?, at_the_request);
    pair.catch_up()?;
    assert_eq!(copy.describe()?, primary.describe()?);
    drop(pair);
    assert_eq!(link(&copy), Some(Link::Down));
    assert_eq!(primary.replication().replicas, []);
    Ok(())
}

#[test]
fn a_break_is_mended_from_the_backlog_while_that_reaches_back() -> Result<()> {
    let [primary, copy] = keyspaces();
    Pair::synced(&primary, &copy)?;
    (0..900).try_for_each(|id| primary.set(id, [1; 1000]))?;
    Pair::synced(&primary, &copy)?;
    assert_eq!(syncs(&primary), [1, 1, 0]);

    (0..1100).try_for_each(|id| primary.set(id, [2; 1000]))?;
    Pair::synced(&primary, &copy)?;
    assert_eq!(syncs(&primary), [2, 1, 1]);
    assert_eq!(copy.describe()?, primary.describe()?);
    Ok(())
}

#[test]
fn a_full_sync_outlasts_the_backlog_and_a_stalled_replica_is_dropped() -> Result<()> {
    let [primary, copy] = keyspaces();
    primary.set_max_replica_lag(4 << 20);
    let kept = || primary.replication().backlog.unwrap().count();
    let write = |count| (0..count).try_for_each(|id| primary.set(id % 10, [id as u8; 10_000]));
    let mut pair = Pair::connected(&primary, &copy)?;
    write(300)?;
    assert!(kept() > 3_000_000);
    pair.catch_up()?;
    assert_eq!(copy.describe()?, primary.describe()?);
    assert!(kept() <= 1 << 20);

    write(500)?;
    assert!(kept() <= (1 << 20) + (64 << 10));
    assert!(primary.replication().replicas.is_empty() && is_broken(pair.step()));
    Ok(())
}

#[test]
fn every_damaged_byte_is_detected_before_anything_is_applied() -> Result<()> {
    let [primary, copy] = keyspaces();
    Pair::synced(&primary, &copy)?;
    primary.mset([("a", 1), ("b", 2)])?;
    for at in 0.. {
        let mut pair = Pair::connected(&primary, &copy)?;
        let mut bytes = [pair.feed.try_next()?, pair.feed.try_next()?]
            .map(Option::unwrap)
            .concat();
        let Some(byte) = bytes.get_mut(at) else { break };
        *byte ^= 1 << (at % 8);
        assert!(is_broken(pair.replica.receive(&bytes)), "at {at}");
        assert_eq!((copy.dbsize()?, link(&copy)), (0, Some(Link::Down)));
    }
    Pair::synced(&primary, &copy)?;
    assert_eq!((copy.dbsize()?, syncs(&primary)[0]), (2, 1));
    Ok(())
}

#[test]
fn the_bytes_of_another_conversation_are_refused() -> Result<()> {
    let [primary, copy] = keyspaces();
    let mut pair = Pair::connected(&primary, &copy)?;
    pair.replica.connect()?;
    assert!(is_broken(pair.step()));
    assert!(is_broken(
        Feed::new(&primary).receive(b"*1\r\n$4\r\nPING\r\n\r\n")
    ));
    Ok(())
}

#[test]
fn siblings_and_the_old_primary_continue_from_a_promoted_replica() -> Result<()> {
    let [old, new, behind, ahead] = keyspaces();
    fill(&old, 0..10)?;
    let mut pairs = [&new, &behind, &ahead].map(|copy| Pair::synced(&old, copy).unwrap());
    old.set("seen by the new primary", 1)?;
    pairs[0].catch_up()?;
    new.promote()?;
    new.set("written by the new primary", 1)?;
    old.set("lost", 1)?;
    pairs[2].catch_up()?;
    assert_eq!(pairs[0].step(), Err(Error::NotFollowing));
    assert!(!pairs[0].replica.is_following());

    Pair::synced(&new, &behind)?;
    assert_eq!(syncs(&new), [0, 1, 0]);
    Pair::synced(&new, &ahead)?;
    assert_eq!(syncs(&new), [1, 1, 1]);
    behind.promote()?;
    Pair::synced(&behind, &new)?;
    assert_eq!(syncs(&behind), [0, 1, 0]);
    for db in [&behind, &ahead] {
        assert!(db.describe()? == new.describe()? && !db.exists("lost")?);
    }
    Ok(())
}

#[test]
fn a_replica_feeds_replicas_of_its_own() -> Result<()> {
    let [primary, middle, leaf] = keyspaces();
    let mut upper = Pair::connected(&primary, &middle)?;
    assert!(is_broken(Pair::connected(&middle, &leaf)));
    upper.catch_up()?;
    let mut lower = Pair::synced(&middle, &leaf)?;
    primary.set("key", 1)?;
    upper.catch_up().and_then(|()| lower.catch_up())?;
    assert_eq!(leaf.get_as("key")?, Some(1));

    Pair::synced(&Keyspace::new(), &middle)?;
    assert!(is_broken(lower.step()));
    Ok(())
}

#[test]
fn a_restarted_primary_begins_a_new_history_even_with_a_seed() -> Result<()> {
    let (store, copy) = (MemoryStore::new(), Keyspace::new());
    for value in 1..=2 {
        let primary = Keyspace::builder().seed(1).store(store.clone()).build()?;
        let _recording = Pair::connected(&primary, &Keyspace::new())?;
        primary.set("key", value)?;
        Pair::synced(&primary, &copy)?;
        assert_eq!((copy.get_as("key")?, syncs(&primary)[1]), (Some(value), 0));
    }
    Ok(())
}

#[test]
fn a_full_sync_and_what_follows_reach_the_log_of_a_replica() -> Result<()> {
    let (primary, store) = (Keyspace::new(), MemoryStore::new());
    let open = || Keyspace::builder().store(store.clone()).build();
    let copy = open()?;
    copy.set("old", 1)?;
    primary.rpush("list", [1, 2])?;
    let mut pair = Pair::synced(&primary, &copy)?;
    primary.rpush("list", [3])?;
    primary.set("text", 4)?;
    pair.catch_up()?;
    drop((pair, copy));
    assert_eq!(open()?.describe()?, primary.describe()?);
    Ok(())
}

#[test]
fn a_closed_replica_ends_its_conversation_though_no_change_comes() -> Result<()> {
    let [primary, copy] = keyspaces();
    let mut pair = Pair::synced(&primary, &copy)?;
    copy.close()?;
    assert_eq!(pair.replica.receive(&[]), Err(Error::Closed));
    Ok(())
}

#[test]
fn an_undone_transaction_leaves_no_history() -> Result<()> {
    let [primary, copy] = keyspaces();
    let pair = Pair::synced(&primary, &copy)?;
    let undone = primary.atomically(["key"], |tx| tx.set("key", "text").and(tx.incr("key")));
    assert_eq!(
        (undone, pair.feed.try_next()?),
        (Err(Error::NotAnInteger), None)
    );
    Ok(())
}

#[test]
fn a_task_is_woken_by_the_request_by_a_write_and_by_closing() -> Result<()> {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }
    let [primary, copy] = keyspaces();
    let (feed, request) = (Feed::new(&primary), Replica::new(&copy)?.connect()?);
    let after = |event: &dyn Fn() -> Result<()>| {
        while feed.try_next()?.is_some() {}
        let flag = Arc::new(Flag(false.into()));
        let (waker, mut next) = (Waker::from(flag.clone()), pin!(feed.next_async()));
        assert!(
            next.as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        event()?;
        assert!(flag.0.load(Relaxed));
        Ok::<_, Error>(next.poll(&mut Context::from_waker(&waker)).map_ok(drop))
    };
    assert_eq!(after(&|| feed.receive(&request))?, Poll::Ready(Ok(())));
    assert_eq!(after(&|| primary.set("key", 1))?, Poll::Ready(Ok(())));
    assert_eq!(
        after(&|| primary.clone().close())?,
        Poll::Ready(Err(Error::Closed))
    );
    Ok(())
}

#[cfg(unix)]
#[test]
fn readers_see_whole_transactions_while_threads_write_over_a_socket() -> Result<()> {
    use crate::fixtures::PATIENCE;

    let [primary, copy] = keyspaces();
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    let hang_up = || _ = near.shutdown(std::net::Shutdown::Both);
    let mut replica = Replica::new(&copy)?;
    let transfer = || primary.atomically(["a", "b"], |tx| tx.incr("a").and(tx.decr("b")));
    let copies = thread::scope(|scope| {
        scope.spawn(|| Feed::new(&primary).serve(&near, &near, hang_up));
        scope.spawn(|| replica.follow(&far, &far));
        let write = || (0..2000).try_for_each(|_| transfer().map(drop));
        let writers = [scope.spawn(write), scope.spawn(write)];
        let mut is_whole = true;
        while !writers.iter().all(|it| it.is_finished()) {
            let both = super::run(&copy, "MGET a b");
            let numbers = both.as_array().unwrap().iter().flat_map(Reply::as_str);
            is_whole &= numbers.flat_map(str::parse::<i64>).sum::<i64>() == 0;
        }
        let copies = primary.wait_for_replicas(1, Some(PATIENCE)).wait();
        hang_up();
        assert!(is_whole);
        copies
    })?;
    assert_eq!((copies, copy.get_as("a")?), (Some(1), Some(4000)));
    Ok(())
}
