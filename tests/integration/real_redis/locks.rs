//! Locks in real Redis.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use larder::Error;
use larder::cache::{Locks, RedisLink};

use super::deployments::{Cluster, Watched};
use super::patient_link;
use super::server::{PATIENCE, Server, eventually};
use crate::locks::{check_exclusion, check_ownership};

const KEY: &str = "larder:{lock:job}";

fn locks_with_lease(link: &RedisLink, seconds: u64) -> Locks {
    let builder = Locks::builder(link).lease(Duration::from_secs(seconds));
    builder.build().unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn a_lone_server_keeps_the_rules_of_a_keyspace() {
    let server = Server::start();
    let [first, second] = [(); 2].map(|()| Locks::new(&patient_link(server.client())));
    check_ownership(&first, &second);
    check_exclusion(&first, &second);
}

#[test]
#[ignore = "needs redis-server"]
fn a_lock_in_a_cluster_moves_with_its_slot() {
    let cluster = Cluster::start();
    let [first, second] = [(); 2].map(|()| Locks::new(&patient_link(cluster.client())));
    check_ownership(&first, &second);

    cluster.nodes.iter().for_each(|node| node.run("FLUSHALL"));
    let guard = first.try_lock("job").unwrap().unwrap();
    let from = (0..3).find(|&node| cluster.nodes[node].ask("DBSIZE"));
    let from = from.unwrap();
    cluster.move_slot(cluster.used_slots(from)[0], from, (from + 1) % 3, || {
        assert!(guard.renew().unwrap());
        assert!(second.try_lock("job").unwrap().is_none());
    });
    let token = guard.token();
    assert!(guard.release().unwrap());
    assert!(second.try_lock("job").unwrap().unwrap().token() > token);
}

#[test]
#[ignore = "needs redis-server"]
fn a_lock_that_the_replica_has_survives_a_failover() {
    let watched = Watched::start();
    let locks = locks_with_lease(&patient_link(watched.client()), 3600);
    let guard = locks.try_lock("job").unwrap().unwrap();
    let is_on_replica = || watched.replica.ask::<bool>(&format!("EXISTS {KEY}"));
    eventually("the lock is replicated", is_on_replica);
    watched.order_failover();
    watched.await_promotion();

    eventually("the link has moved", || {
        let probe = locks.try_lock("probe");
        probe.is_ok() && watched.replica.says("CLIENT LIST", "cmd=eval")
    });
    assert!(locks.try_lock("job").unwrap().is_none());
    assert!(guard.release().unwrap() && !is_on_replica());
}

#[test]
#[ignore = "needs redis-server"]
fn the_watchdog_outlasts_a_killed_connection_and_notices_a_theft() {
    let server = Server::start();
    let locks = locks_with_lease(&patient_link(server.client()), 6);
    let guard = locks.try_lock("job").unwrap().unwrap();
    server.run("CLIENT KILL TYPE normal");
    eventually("it is renewed", || locks.stats().renewed > 0);
    assert!(guard.is_held());

    server.run(&format!("SET {KEY} thief"));
    assert!(guard.wait_lost(PATIENCE));
    assert!(!guard.release().unwrap());
    assert_eq!(server.ask::<String>(&format!("GET {KEY}")), "thief");
    assert_eq!(server.ask::<i64>(&format!("TTL {KEY}")), -1);
    assert_eq!((locks.stats().lost, locks.stats().released), (1, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_ends_on_time_while_redis_is_silent() {
    let server = Server::start();
    let locks = locks_with_lease(&patient_link(server.client()), 1);
    let guard = locks.try_lock_async("job").await.unwrap().unwrap();
    server.signal("STOP");
    let lost = tokio::time::timeout(PATIENCE / 2, guard.lost()).await;
    server.signal("CONT");
    assert!(lost.is_ok() && !guard.is_held() && !guard.renew_async().await.unwrap());
}

#[test]
#[ignore = "needs redis-server"]
fn tokens_rise_across_a_restart_that_loses_everything() {
    let mut server = Server::start();
    let link = patient_link(server.client());
    let locks = Locks::new(&link);
    let before = locks.try_lock("job").unwrap().unwrap();
    server.kill();
    assert!(matches!(locks.lock("job", None), Err(Error::Redis(_))));

    server.revive();
    eventually("the link is back", || link.ping().is_ok());
    let after = locks.try_lock("job").unwrap().unwrap();
    assert!(after.token() > before.token());
    assert!(!before.renew().unwrap() && !before.is_held());
    drop(before);
    assert!(after.release().unwrap());

    // Nor do they fall when the server's clock is behind the counter.
    server.run(&format!("SET {KEY}:fence 9000000000000000"));
    let token = || locks.try_lock("job").unwrap().unwrap().token();
    assert_eq!([token(), token()], [9000000000000001, 9000000000000002]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_is_cancelled_in_flight_leaves_the_lock_free() {
    let server = Server::start();
    let locks = Locks::new(&patient_link(server.client()));
    server.run("CLIENT PAUSE 60000 WRITE");
    {
        let call = pin!(locks.try_lock_async("job"));
        let mut context = Context::from_waker(Waker::noop());
        assert!(call.poll(&mut context).is_pending());
    }
    server.run("CLIENT UNPAUSE");
    assert!(locks.try_lock("job").unwrap().is_some());
}
