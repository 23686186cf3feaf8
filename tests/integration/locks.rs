//! Locks in a keyspace, and the checks that locks in Redis must pass too.

use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use larder::Error;
use larder::cache::{LockGuard, Locks};
use larder::prelude::*;

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

fn stopped() -> (Keyspace, ManualClock) {
    let clock = ManualClock::new();
    let db = Keyspace::builder().clock(clock.clone()).build().unwrap();
    (db, clock)
}

fn take(locks: &Locks, name: &str) -> LockGuard {
    locks.try_lock(name).unwrap().expect("it is free")
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Two users of one store, neither of which has been used yet.
pub fn check_ownership(first: &Locks, second: &Locks) {
    let names = ["", "a", "a}", "}", "{a}", "a}:fence", "a\r\n\0*"];
    let guards = names.map(|name| take(first, name));
    for (name, guard) in names.into_iter().zip(guards) {
        assert!(first.try_lock(name).unwrap().is_none());
        assert!(second.lock(name, 5 * MILLISECOND).unwrap().is_none());
        assert!(guard.is_held() && guard.renew().unwrap());

        let token = guard.token();
        drop(guard);
        let next = take(second, name);
        assert!(next.token() > token);
        assert!(next.release().unwrap());
    }
    let stats = first.stats();
    assert_eq!([stats.acquired, stats.busy, stats.released], [7; 3]);
    assert_eq!([stats.lost, stats.failed], [0; 2]);
}

/// Threads and tasks take turns, in the order of their tokens.
pub fn check_exclusion(for_threads: &Locks, for_tasks: &Locks) {
    let tokens = Mutex::new(Vec::new());
    let work = |guard: &LockGuard| {
        let mut tokens = tokens.try_lock().expect("nobody else is inside");
        thread::yield_now();
        tokens.push(guard.token());
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let task = || async {
        for _ in 0..25 {
            work(&for_tasks.lock_async("turn", None).await.unwrap().unwrap());
        }
    };
    thread::scope(|scope| {
        for _ in 0..2 {
            let turn = || work(&for_threads.lock("turn", None).unwrap().unwrap());
            scope.spawn(move || (0..25).for_each(|_| turn()));
        }
        runtime
            .unwrap()
            .block_on(async { tokio::join!(task(), task()) });
    });
    let tokens = tokens.into_inner().unwrap();
    assert!(tokens.len() == 100 && tokens.is_sorted_by(|a, b| a < b));
}

#[test]
fn a_lock_has_one_owner_at_a_time() {
    let db = Keyspace::new();
    check_ownership(&Locks::new(&db), &Locks::new(&db));
    check_exclusion(&Locks::new(&db), &Locks::new(&db));
    assert_eq!(db.dbsize(), Ok(1), "only the counter is left");
}

#[tokio::test]
async fn the_futures_can_be_spawned() {
    let locks = Locks::new(&Keyspace::new());
    let task = tokio::spawn(async move {
        let guard = locks.try_lock_async("job").await?.unwrap();
        tokio::select! {
            () = guard.lost() => unreachable!(),
            renewed = guard.renew_async() => assert!(renewed?),
        }
        guard.release_async().await
    });
    assert_eq!(task.await.unwrap(), Ok(true));
}

#[test]
fn waiters_are_served_in_order_and_one_that_gives_up_passes_it_on() {
    let locks = Locks::new(&stopped().0);
    let holder = take(&locks, "job");
    let [mut first, mut second, mut third] = [(); 3].map(|()| {
        let mut call = Box::pin(locks.lock_async("job", None));
        assert!(poll(call.as_mut()).is_pending());
        call
    });
    drop(holder);
    assert!(locks.try_lock("job").unwrap().is_none());
    assert!(poll(second.as_mut()).is_pending());
    assert!(matches!(poll(first.as_mut()), Poll::Ready(Ok(Some(_)))));

    drop(second);
    assert!(matches!(poll(third.as_mut()), Poll::Ready(Ok(Some(_)))));
}

#[test]
fn waiting_times_out_by_the_keyspaces_clock() {
    let (db, clock) = stopped();
    let locks = Locks::builder(&db).lease(9000 * SECOND).build().unwrap();
    let _holder = take(&locks, "job");
    let mut call = pin!(locks.lock_async("job", 600 * SECOND));
    assert!(poll(call.as_mut()).is_pending());
    assert_eq!(db.stats().blocked, 1, "the holder is not blocked");
    clock.advance(600 * SECOND);
    assert!(matches!(poll(call), Poll::Ready(Ok(None))));
}

#[test]
fn a_lease_without_a_watchdog_passes_to_the_next_waiter() {
    let (db, clock) = stopped();
    let locks = Locks::builder(&db).watchdog(false).build().unwrap();
    let holder = take(&locks, "job");
    let mut call = pin!(locks.lock_async("job", None));
    clock.advance(20 * SECOND);
    assert!(holder.renew().unwrap());
    assert!(poll(call.as_mut()).is_pending());
    clock.advance(30 * SECOND);
    assert!(poll(pin!(holder.lost())).is_pending() && poll(call.as_mut()).is_pending());

    clock.advance(MILLISECOND);
    assert!(poll(pin!(holder.lost())).is_ready());
    let Poll::Ready(Ok(Some(next))) = poll(call) else {
        panic!("the waiter was not served");
    };
    assert!(!holder.renew().unwrap() && !holder.release().unwrap());
    assert!(next.is_held());
    assert_eq!((locks.stats().lost, locks.stats().released), (1, 0));
}

#[test]
fn the_watchdog_renews_at_each_third_of_the_lease() {
    let (db, clock) = stopped();
    let locks = Locks::new(&db);
    let holder = take(&locks, "job");
    let mut call = pin!(locks.lock_async("job", None));
    for _ in 0..100 {
        assert!(poll(call.as_mut()).is_pending());
        clock.advance(5 * SECOND);
    }
    assert_eq!(locks.stats().renewed, 50);

    // It also keeps up with a deadline that somebody else has shortened.
    db.expire("larder:{lock:job}", SECOND).unwrap();
    (0..10).for_each(|_| clock.advance(10 * SECOND));
    assert!(holder.release().unwrap());
}

#[test]
fn the_watchdog_works_by_the_systems_clock() {
    let locks = Locks::builder(&Keyspace::new()).lease(3 * SECOND);
    let locks = locks.build().unwrap();
    let holder = take(&locks, "job");
    while locks.stats().renewed == 0 {
        assert!(!holder.wait_lost(10 * MILLISECOND));
    }
}

#[test]
fn a_flush_is_noticed_at_once_and_tokens_still_rise() {
    let (db, _clock) = stopped();
    let locks = Locks::new(&db);
    let holder = take(&locks, "job");
    db.flushall().unwrap();
    assert_eq!(locks.stats().lost, 1);
    assert!(holder.wait_lost(Duration::MAX));

    let next = take(&Locks::new(&db), "job");
    assert!(next.token() > holder.token());
    drop(holder);
    assert!(next.is_held());
}

#[test]
fn neither_a_lock_nor_its_counter_is_evicted() {
    for policy in [Eviction::AllKeysLru, Eviction::VolatileTtl] {
        let db = Keyspace::builder().max_keys(4).eviction(policy);
        let db = db.build().unwrap();
        let holder = take(&Locks::new(&db), "job");
        (0..1000).for_each(|key| db.set_ex(key, "filler", 3600 * SECOND).unwrap());
        assert!(holder.is_held());
        assert_eq!(db.get_as("larder:lock-fence"), Ok(Some(holder.token())));
    }
}

#[test]
fn a_full_keyspace_refuses_a_lock_and_keeps_no_half_of_it() {
    let db = Keyspace::builder()
        .max_keys(1)
        .eviction(Eviction::NoEviction);
    let db = db.build().unwrap();
    let locks = Locks::new(&db);
    db.set("other", 1).unwrap();
    assert_eq!(locks.try_lock("job").unwrap_err(), Error::OutOfMemory);
    assert_eq!((db.dbsize(), locks.stats().failed), (Ok(1), 1));
}

#[test]
fn a_guard_that_is_dropped_in_a_transaction_still_releases() {
    let (db, _clock) = stopped();
    let locks = Locks::new(&db);
    let holder = take(&locks, "job");
    let body = |tx: &Transaction| tx.set("key", holder.token()).map(|()| drop(holder));
    db.atomically(["key"], body).unwrap();
    assert!(locks.lock("job", 60 * SECOND).unwrap().is_some());
}

#[test]
fn tokens_go_on_rising_in_a_keyspace_that_is_opened_again() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    let tokens = [(); 2].map(|()| {
        let db = Keyspace::builder().clock(clock.clone()).open(folder.path());
        let holder = take(&Locks::new(&db.unwrap()), "job");
        assert!(holder.renew().unwrap());
        holder.token()
    });
    assert_eq!(tokens[1], tokens[0] + 1);
}

#[test]
fn a_lease_that_cannot_be_kept_is_refused() {
    let builder = |lease| Locks::builder(&Keyspace::new()).lease(lease);
    for builder in [
        builder(299 * MILLISECOND),
        builder(MILLISECOND / 2).watchdog(false),
        builder(Duration::MAX),
    ] {
        assert!(matches!(builder.build(), Err(Error::InvalidSetting(_))));
    }
}
