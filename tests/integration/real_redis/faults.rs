//! Whatever is done to Redis while two caches read and write, neither stays stale.

use std::time::Duration;

use larder::cache::{RedisLink, Ring};

use super::deployments::{Cluster, Watched};
use super::patient_link;
use super::server::{Server, eventually};
use super::traffic::Traffic;
use super::traffic::Writes::{AreKept, MayBeLost};

const KILL_CONNECTIONS: &str = "CLIENT KILL TYPE normal";

/// Redis comes back with values that were invalidated while it was away.
fn restart_with_data(traffic: &Traffic, server: &mut Server) {
    traffic.lose_link(|| server.save_and_stop());
    traffic.await_backlogs();
    server.revive();
}

#[test]
#[ignore = "needs redis-server"]
fn caches_outlast_killed_connections_and_restarts() {
    let mut server = Server::start();
    let traffic = Traffic::new(|| patient_link(server.client()));
    for _ in 0..3 {
        traffic.endure(AreKept, || {
            traffic.lose_link(|| server.run(KILL_CONNECTIONS));
        });
    }
    traffic.endure(AreKept, || server.run("FLUSHALL"));
    traffic.endure(AreKept, || {
        traffic.lose_link(|| server.kill());
        traffic.await_backlogs();
        server.revive();
    });
    traffic.endure(AreKept, || restart_with_data(&traffic, &mut server));
    assert!(traffic.caches.iter().all(|it| it.stats().replayed > 0));
}

#[test]
#[ignore = "needs redis-server"]
fn caches_outlast_a_server_that_falls_silent() {
    let server = Server::start();
    let traffic = Traffic::new(|| RedisLink::new(server.client()).unwrap());
    traffic.endure(AreKept, || {
        traffic.lose_link(|| server.signal("STOP"));
        traffic.await_backlogs();
        server.signal("CONT");
    });
}

#[test]
#[ignore = "needs redis-server"]
fn caches_outlast_an_ordered_failover() {
    let watched = Watched::start();
    let traffic = Traffic::new(|| patient_link(watched.client()));
    traffic.endure(AreKept, || {
        (watched.sentinels.iter()).for_each(|sentinel| sentinel.run(KILL_CONNECTIONS));
        traffic.lose_link(|| watched.primary.run(KILL_CONNECTIONS));
    });
    traffic.endure(MayBeLost, || {
        traffic.lose_link(|| watched.order_failover());
        watched.await_promotion();
    });
}

#[test]
#[ignore = "needs redis-server"]
fn caches_outlast_the_death_of_the_primary() {
    let mut watched = Watched::start();
    let traffic = Traffic::new(|| patient_link(watched.client()));
    traffic.endure(MayBeLost, || {
        traffic.lose_link(|| watched.primary.kill());
        traffic.await_backlogs();
        // Only now, or a busy machine could set off a failover too early.
        watched.give_up_primary_after(Duration::from_secs(1));
        watched.await_promotion();
    });
    assert!(traffic.caches.iter().all(|it| it.stats().replayed > 0));
}

#[test]
#[ignore = "needs redis-server"]
fn caches_outlast_moving_slots_and_a_restart_in_a_cluster() {
    let mut cluster = Cluster::start();
    let traffic = Traffic::new(|| patient_link(cluster.client()));
    traffic.endure(AreKept, || {
        traffic.lose_link(|| cluster.nodes[1].run(KILL_CONNECTIONS));
    });
    traffic.endure(AreKept, || {
        for (from, to) in [(0, 1), (1, 2), (2, 0)] {
            for slot in cluster.used_slots(from).into_iter().take(4) {
                cluster.move_slot(slot, from, to, || traffic.let_calls_pass());
            }
        }
    });
    traffic.endure(AreKept, || {
        traffic.lose_link(|| cluster.move_slots_atomically("12000 16383", 1));
    });
    // The only node that the clients were told of.
    traffic.endure(AreKept, || {
        restart_with_data(&traffic, &mut cluster.nodes[0])
    });
}

#[test]
#[ignore = "needs redis-server"]
fn caches_outlast_failovers_in_a_cluster() {
    let mut cluster = Cluster::start();
    let replica = cluster.add_replica_of(0);
    let traffic = Traffic::new(|| patient_link(cluster.client()));
    traffic.endure(AreKept, || {
        traffic.lose_link(|| cluster.promote(replica, "CLUSTER FAILOVER"));
    });
    cluster.nodes[0].await_sync();
    traffic.endure(MayBeLost, || {
        traffic.lose_link(|| cluster.nodes[replica].kill());
        traffic.await_backlogs();
        cluster.promote(0, "CLUSTER FAILOVER FORCE");
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_ring_does_without_only_the_node_that_is_down() {
    let mut servers = [Server::start(), Server::start()];
    let traffic = Traffic::new(|| {
        let links = servers.iter().map(|server| patient_link(server.client()));
        Ring::new(["a", "b"].into_iter().zip(links)).unwrap()
    });
    traffic.endure(AreKept, || {
        traffic.lose_link(|| servers[0].save_and_stop());
        traffic.await_backlogs();
        for cache in &traffic.caches {
            let before = cache.stats();
            assert_eq!(before.parts_offline, 1);
            eventually("the other node is read", || {
                cache.stats().remote_hits > before.remote_hits
            });
        }
        servers[0].revive();
    });
}
