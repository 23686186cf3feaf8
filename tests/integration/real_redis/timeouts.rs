//! A server that is frozen or down holds up no call, and no link for good.

use std::time::{Duration, Instant};

use larder::cache::{Cache, Locks, RedisLink};
use larder::prelude::*;

use super::deployments::Watched;
use super::server::{Server, eventually};

/// Long, so that a busy machine does not add half as much again.
const TIMEOUT: Duration = Duration::from_secs(2);

#[track_caller]
fn in_time<T>(call: impl FnOnce() -> T) -> T {
    let (start, output) = (Instant::now(), call());
    assert!(start.elapsed() < TIMEOUT * 3 / 2, "{:?}", start.elapsed());
    output
}

#[test]
#[ignore = "needs redis-server"]
fn no_call_outlasts_its_timeout_on_a_frozen_server() {
    let server = Server::start();
    let link = || {
        RedisLink::builder(server.client())
            .timeout(TIMEOUT)
            .build()
            .unwrap()
    };
    let cache = |link| {
        Cache::<u64>::builder(&Keyspace::new(), "row")
            .second_level(link)
            .build()
    };
    let early = link();
    let (rows, locks) = (cache(early.clone()).unwrap(), Locks::new(&early));
    let guard = locks.try_lock("held").unwrap().unwrap();
    server.signal("STOP");
    eventually("the server is frozen", || in_time(|| early.ping()).is_err());

    assert!(in_time(|| rows.invalidate(1)).is_err());
    assert!(in_time(|| locks.lock("job", None)).is_err());
    assert!(in_time(|| guard.release()).is_err());
    let late = in_time(|| cache(link())).unwrap();
    assert_eq!(in_time(|| late.get(1)), Ok(None));
    in_time(|| drop(late));
}

#[test]
#[ignore = "needs redis-server"]
fn a_link_that_starts_while_the_primary_is_frozen_follows_the_failover() {
    let mut watched = Watched::start();
    // The failed starts must not leave the link on this one either.
    watched.sentinels[0].kill();
    watched.primary.signal("STOP");
    let link = RedisLink::new(watched.client()).unwrap();
    eventually("the link has met the frozen primary", || {
        (link.ping()).is_err_and(|why| why.to_string().contains("answer"))
    });
    watched.order_failover();
    eventually("the link is up", || link.ping().is_ok());
    drop(Locks::new(&link).try_lock("job").unwrap().unwrap());
    assert_eq!(watched.replica.ask::<u32>("DBSIZE"), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_failed_start_does_not_leave_the_link_on_a_sentinel_that_is_down() {
    let mut watched = Watched::start();
    watched.sentinels[0].kill();
    watched.primary.kill();
    let link = RedisLink::new(watched.client()).unwrap();
    assert!(link.ping().is_err());
    watched.primary.revive();
    eventually("the link is up", || link.ping().is_ok());
}
