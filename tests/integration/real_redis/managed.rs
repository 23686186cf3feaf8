//! On a Redis that is shared with others and restricted, a link does no harm and says what it lacks.

use std::convert::Infallible;
use std::time::Duration;

use larder::cache::{Cache, Locks, RedisClient, RedisLink};
use larder::prelude::*;
use redis::cluster::ClusterClient;
use redis::{Client, Value};

use super::deployments::{Cluster, Watched, sentinel_client};
use super::patient_link;
use super::server::{PASSWORD, PATIENCE, Server, eventually};
use super::traffic::cache;

/// The rights that the manual lists for `uses`.
fn documented_rights(uses: &[&str]) -> String {
    let manual = include_str!("../../../docs/second-level.md");
    let rights = |name| {
        let mut lines = manual.lines();
        let line = lines.find_map(|line| line.strip_prefix(&format!("{name}: ")));
        line.unwrap().trim()
    };
    Vec::from_iter(uses.iter().map(rights)).join(" ")
}

/// Adds the user `shop`, and returns a URL that logs in as that.
fn add_user(server: &Server, rights: &str) -> String {
    server.run(&format!("ACL SETUSER shop reset on >{PASSWORD} {rights}"));
    server.url().replace("//:", "//shop:")
}

fn prefixed_link(client: impl Into<RedisClient>) -> RedisLink {
    let builder = RedisLink::builder(client).prefix("shop:");
    let link = builder.timeout(PATIENCE).build().unwrap();
    eventually("the link is up", || link.ping().is_ok());
    link
}

fn use_caches(link: impl Fn() -> RedisLink) {
    let links = [link(), link()];
    let [here, there] = links.clone().map(cache);
    here.get_or_load(1, || Ok::<_, Infallible>(Some(1)))
        .unwrap();
    here.insert(2, &2).unwrap();
    assert_eq!(
        [1, 2, 3].map(|key| there.get(key).unwrap()),
        [Some(1), Some(2), None]
    );
    here.invalidate(1).unwrap();
    eventually("one copy is gone", || there.get(1) == Ok(None));
    here.invalidate_all().unwrap();
    eventually("the other is gone", || there.get(2) == Ok(None));
    assert_eq!(
        (here.stats().remote_errors, there.stats().remote_errors),
        (0, 0)
    );
    links[0].ping().unwrap();
}

fn use_locks(link: &RedisLink) {
    let guard = Locks::new(link).try_lock("job").unwrap().unwrap();
    assert!(guard.renew().unwrap() && guard.release().unwrap());
}

#[track_caller]
fn check_nothing_was_refused(server: &Server) {
    let log: Vec<Value> = server.ask("ACL LOG");
    // redis-rs names itself to a primary that it looks up, and ignores a refusal.
    let refused = log.iter().map(|entry| format!("{entry:?}"));
    let refused = Vec::from_iter(refused.filter(|it| !it.contains("\"client|setinfo")));
    assert!(refused.is_empty(), "{refused:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn the_documented_rights_are_enough_on_a_lone_server() {
    let server = Server::start();
    let client = |uses| Client::open(add_user(&server, &documented_rights(uses)) + "/3").unwrap();
    use_locks(&prefixed_link(client(&["locks"])));
    let client = client(&["caches"]);
    use_caches(|| prefixed_link(client.clone()));
    check_nothing_was_refused(&server);
    assert!(server.says("INFO keyspace", "db3:keys=1,"));
}

#[test]
#[ignore = "needs redis-server"]
fn the_documented_rights_are_enough_behind_sentinels() {
    let watched = Watched::start();
    add_user(
        &watched.primary,
        &documented_rights(&["caches", "locks", "sentinel"]),
    );
    let urls = Vec::from_iter(
        watched
            .sentinels
            .iter()
            .map(|it| add_user(it, "+role +sentinel")),
    );
    let link = || prefixed_link(sentinel_client(urls.clone(), "shop"));
    use_caches(link);
    use_locks(&link());
    check_nothing_was_refused(&watched.primary);
    watched.sentinels.iter().for_each(check_nothing_was_refused);
}

#[test]
#[ignore = "needs redis-server"]
fn the_documented_rights_are_enough_in_a_cluster() {
    let cluster = Cluster::start();
    let rights = documented_rights(&["caches", "locks", "cluster"]);
    let urls = Vec::from_iter(cluster.nodes.iter().map(|node| add_user(node, &rights)));
    let link = || prefixed_link(ClusterClient::new(urls.clone()).unwrap());
    use_caches(link);
    use_locks(&link());
    cluster.nodes.iter().for_each(check_nothing_was_refused);
}

#[test]
#[ignore = "needs redis-server"]
fn ping_names_the_key_or_the_command_that_is_refused() {
    let server = Server::start();
    let rights = documented_rights(&["caches"]);
    let refusal = |prefix: &str, rights: &str| {
        let client = Client::open(add_user(&server, rights) + "/3").unwrap();
        let link = RedisLink::builder(client).prefix(prefix).timeout(PATIENCE);
        let link = link.build().unwrap();
        let builder = Cache::<u64>::builder(&Keyspace::new(), "row");
        let _cache = builder.second_level(link.clone()).build().unwrap();
        link.ping().unwrap_err().to_string()
    };
    let why = refusal("", &rights);
    assert!(why.contains("key \"cache:3:row"), "{why}");

    let is_optional = |right: &&str| ["info", "getex"].contains(right);
    let commands = rights.split(" +").skip(1);
    for command in commands.filter(|it| !is_optional(it)) {
        let why = refusal("shop:", &format!("{rights} -{command}"));
        assert!(
            why.contains(&command.replace('|', " ").to_uppercase()),
            "{why}"
        );
    }
    let client = Client::open(add_user(&server, &format!("{rights} -info -getex"))).unwrap();
    use_caches(|| prefixed_link(client.clone()));
}

#[test]
#[ignore = "needs redis-server"]
fn missing_keys_leave_nothing_in_the_tracking_table() {
    let server = Server::start();
    let cache = cache(patient_link(server.client()));
    for key in 0..300 {
        assert_eq!(cache.get(key), Ok(None));
        cache.invalidate(key + 1000).unwrap();
        let overtaken = || cache.invalidate(key + 2000).map(|()| Some(1));
        cache.get_or_load(key + 2000, overtaken).unwrap();
    }
    assert_eq!(server.info("tracking_total_keys"), 0);
    cache.insert(0, &0).unwrap();
    assert_eq!(server.info("tracking_total_keys"), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn invalidations_come_over_the_one_connection() {
    let server = Server::start();
    let _cache = cache(patient_link(server.client()));
    let clients: String = server.ask("CLIENT LIST");
    let own = Vec::from_iter(clients.lines().filter(|it| it.contains(" addr=127.0.0.1")));
    assert!(
        matches!(own[..], [it] if it.contains("flags=t ") && it.contains(" redir=0")),
        "{own:?}"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn refused_tracking_leaves_locks_and_invalidations_working() {
    let server = Server::start();
    let other = cache(patient_link(server.client()));
    other.insert(1, &1).unwrap();
    let url = add_user(&server, "~* +@all -client|tracking");
    let link = patient_link(Client::open(url).unwrap());
    let locks = Locks::builder(&link).lease(Duration::from_secs(3));
    let locks = locks.build().unwrap();
    let guard = locks.try_lock("job").unwrap().unwrap();

    let builder = Cache::<u64>::builder(&Keyspace::new(), "row");
    let cache = builder.second_level(link.clone()).build().unwrap();
    assert_eq!((cache.get(1), cache.invalidate(1)), (Ok(None), Ok(())));
    eventually("the other process hears of it", || other.get(1) == Ok(None));
    eventually("the lease is renewed twice", || locks.stats().renewed >= 2);
    assert!(guard.is_held() && locks.stats().failed == 0);
    assert_eq!(cache.stats().parts_offline, 1);

    server.run("ACL SETUSER shop +client|tracking");
    eventually("tracking is tried again", || {
        cache.stats().parts_offline == 0
    });
    link.ping().unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_sends_only_the_missing_key_of_a_batch_to_the_loader() {
    let server = Server::start();
    let [writer, reader] = [(); 2].map(|()| cache(patient_link(server.client())));
    (0..100).for_each(|key| writer.insert(key, &key).unwrap());
    server.run("CONFIG SET maxmemory 1");
    let load = |keys: Vec<u64>| {
        assert_eq!(keys, [100]);
        Ok::<_, Infallible>([(100, 100)])
    };
    let values = reader.get_or_load_many(0..=100, load).unwrap();
    assert_eq!(values, Vec::from_iter((0..=100).map(Some)));
    assert_eq!(server.ask::<u32>("DBSIZE"), 100);
}

#[test]
#[ignore = "needs redis-server"]
fn an_insert_into_a_full_server_costs_only_its_own_key() {
    let server = Server::start();
    let cache = cache(patient_link(server.client()));
    (0..2).for_each(|key| cache.insert(key, &1).unwrap());
    server.run("CONFIG SET maxmemory 1");
    let refusal = cache.insert(0, &2).unwrap_err();
    assert!(refusal.to_string().contains("full"), "{refusal}");
    assert_eq!([cache.get(0), cache.get(1)], [Ok(None), Ok(Some(1))]);
    let stats = cache.stats();
    assert_eq!((stats.hits, stats.undelivered, stats.queued), (1, 0, 0));
}
