//! A `RedisLink` keeps the contract of `SecondLevel`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use larder::Error;
use larder::cache::{Change, Observer, Record, RedisLink, SecondLevel};

use super::deployments::{Cluster, Watched};
use super::patient_link;
use super::server::{Server, eventually};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Reports(Mutex<Vec<String>>);

impl Reports {
    fn of(link: &RedisLink) -> (Arc<Self>, Box<dyn Send + Sync>) {
        let reports = Arc::new(Self::default());
        let subscription = link.subscribe(b"k", reports.clone()).unwrap();
        reports.expect("back");
        (reports, subscription)
    }

    /// Waits for `report`, and takes it and those before it.
    #[track_caller]
    fn expect(&self, report: &str) -> Vec<String> {
        let position = || self.0.lock().unwrap().iter().position(|it| it == report);
        eventually(report, || position().is_some());
        let last = position().unwrap();
        self.0.lock().unwrap().drain(..=last).collect()
    }

    fn note(&self, report: &str) {
        self.0.lock().unwrap().push(report.into());
    }
}

impl Observer for Reports {
    fn changed(&self, key: &[u8]) {
        self.note(&String::from_utf8_lossy(key));
    }

    fn all_changed(&self, _: usize) {
        self.note("all");
    }

    fn link_lost(&self, _: usize) {
        self.note("lost");
    }

    fn rolled_back(&self, _: usize) {
        self.note("rolled back");
    }

    fn link_back(&self, _: usize) {
        self.note("back");
    }
}

fn record(text: &str, ttl: Option<Duration>) -> Record {
    let bytes = text.into();
    Record { bytes, ttl }
}

fn set<'a>(key: &'a str, text: &str) -> Change<'a> {
    Change {
        key: key.as_bytes(),
        expected: None,
        record: Some(record(text, None)),
    }
}

fn read(link: &RedisLink, key: &str) -> Option<Record> {
    link.fetch(&[key.as_bytes()], None).unwrap().remove(0)
}

#[test]
fn a_server_that_is_absent_is_named_in_the_error() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("unix://{}/absent", folder.path().display());
    let link = RedisLink::new(redis::Client::open(url).unwrap()).unwrap();
    let reports = Arc::new(Reports::default());
    let _subscription = link.subscribe(b"", reports.clone()).unwrap();
    assert!(reports.0.lock().unwrap().is_empty());
    assert!(matches!(link.ping(), Err(Error::Redis(why)) if why.contains("absent")));
    assert!(matches!(
        link.fetch(&[b"k"], None),
        Err(Error::SecondLevel(_))
    ));
}

#[test]
fn bad_settings_are_refused() {
    let builder = || RedisLink::builder(redis::Client::open("unix:///unused").unwrap());
    for time in [Duration::ZERO, Duration::MAX] {
        for builder in [
            builder().timeout(time),
            builder().ping_interval(time),
            builder().prefix("a{}"),
        ] {
            assert!(matches!(builder.build(), Err(Error::InvalidSetting(_))));
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_fill_needs_its_lease() {
    let server = Server::start();
    let link = patient_link(server.client());
    server.run("SET held value");
    server.run("LPUSH list element");
    assert_eq!(read(&link, "new"), None);

    let lease = record("lease", Some(HOUR));
    let found = link.fetch(&[b"held", b"list", b"new", b"gone"], Some(&lease));
    let found: Vec<_> = found.unwrap().into_iter().flatten().collect();
    assert_eq!(found[..2], [record("value", None), record("", None)]);
    assert!(found[2].bytes == "lease" && found[2].ttl.is_some_and(|ttl| ttl <= HOUR));

    server.run("DEL gone");
    let fills = ["held", "list", "new", "gone"].map(|key| Change {
        expected: Some(b"lease"),
        ..set(key, "")
    });
    assert_eq!(link.apply(&fills).unwrap(), [false, false, true, false]);
    assert_eq!(read(&link, "new"), Some(record("", None)));

    let deletions = ["list", "gone"].map(|key| Change {
        record: None,
        ..set(key, "")
    });
    assert_eq!(link.apply(&deletions).unwrap(), [true, true]);
    assert_eq!(server.ask::<u32>("DBSIZE"), 2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_serves_what_it_has_and_refuses_a_lease() {
    let server = Server::start();
    let link = patient_link(server.client());
    server.run("SET held value");
    server.run("CONFIG SET maxmemory 1");
    let lease = record("lease", Some(HOUR));
    let held = link.fetch(&[b"held"], Some(&lease));
    assert_eq!(held.unwrap(), [Some(record("value", None))]);
    assert_eq!(link.fetch(&[b"new"], Some(&lease)).unwrap(), [None]);
    let fill = Change {
        expected: Some(b"value"),
        ..set("held", "more")
    };
    let refusal = link.apply(&[fill]).unwrap_err();
    assert!(refusal.to_string().contains("maxmemory"), "{refusal}");
}

#[test]
#[ignore = "needs redis-server"]
fn writes_flushes_and_evictions_are_reported() {
    let server = Server::start();
    // No ping comes to the rescue.
    let link = RedisLink::builder(server.client()).timeout(HOUR);
    let link = link.ping_interval(HOUR).build().unwrap();
    let (reports, _subscription) = Reports::of(&link);
    server.run("MSET other 0 k1 0 k2 0");
    link.fetch(&[b"other", b"k1", b"k2"], None).unwrap();
    server.run("MSET other 1 k1 1");
    assert_eq!(reports.expect("k1"), ["k1"]);

    link.apply(&[set("k2", "own")]).unwrap();
    assert_eq!(reports.0.lock().unwrap().pop().unwrap(), "k2");

    read(&link, "k2");
    server.run("CONFIG SET maxmemory-policy allkeys-lru");
    server.run("CONFIG SET maxmemory 1");
    reports.expect("k2");

    server.run("FLUSHALL");
    reports.expect("all");
}

#[test]
#[ignore = "needs redis-server"]
fn tracking_resumes_after_a_killed_connection_and_a_restart_counts_as_a_rollback() {
    let mut server = Server::start();
    let link = patient_link(server.client());
    let (reports, _subscription) = Reports::of(&link);
    server.run("SET k 0");
    server.run("CLIENT KILL TYPE normal");
    assert_eq!(reports.expect("back"), ["lost", "back"]);
    read(&link, "k");
    server.run("INCR k");
    reports.expect("k");

    server.save_and_stop();
    server.revive();
    assert_eq!(reports.expect("back"), ["lost", "rolled back", "back"]);

    // A server that does not say who it is may be another each time.
    server.run("ACL SETUSER default -info");
    for _ in 0..2 {
        server.run("CLIENT KILL TYPE normal");
        assert_eq!(reports.expect("back"), ["lost", "rolled back", "back"]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_silent_server_and_a_demoted_one_count_as_lost() {
    let (server, other) = (Server::start(), Server::start());
    let link = RedisLink::new(server.client()).unwrap();
    let (reports, _subscription) = Reports::of(&link);
    server.signal("STOP");
    reports.expect("lost");
    assert!(link.fetch(&[b"k"], None).is_err());
    server.signal("CONT");
    reports.expect("back");

    server.run(&format!("REPLICAOF 127.0.0.1 {}", other.port));
    eventually("the demotion is noticed", || {
        (link.ping()).is_err_and(|error| error.to_string().contains("not a primary"))
    });
    reports.expect("lost");
}

#[test]
#[ignore = "needs redis-server"]
fn dropping_the_link_closes_its_connections() {
    let server = Server::start();
    let link = patient_link(server.client());
    let (reports, subscription) = Reports::of(&link);
    assert!(server.says("INFO clients", "tracking_clients:1"));
    drop((subscription, link));
    assert_eq!(Arc::strong_count(&reports), 1);
    eventually("only the test is connected", || {
        server.says("INFO clients", "connected_clients:1\r")
    });
}

#[test]
#[ignore = "needs redis-server"]
fn the_switch_is_followed_while_the_old_primary_still_serves() {
    let mut watched = Watched::start();
    let link = patient_link(watched.client());
    let (reports, _subscription) = Reports::of(&link);
    // The one that introduced the others. Nobody can demote the old primary either.
    watched.sentinels[0].kill();
    watched
        .primary
        .run("ACL SETUSER default -replicaof -slaveof");
    watched.order_failover();
    assert_eq!(reports.expect("back"), ["lost", "rolled back", "back"]);
    assert!(watched.primary.says("INFO replication", "role:master"));

    watched.replica.run("SET k old");
    read(&link, "k");
    watched.replica.run("SET k new");
    reports.expect("k");
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_is_tracked_followed_and_cleared_on_every_node() {
    let mut cluster = Cluster::start();
    let empty = cluster.add_node();
    let link = patient_link(cluster.client());
    let (reports, _subscription) = Reports::of(&link);

    let (slot, key) = (cluster.nodes[0].ask("CLUSTER KEYSLOT k2"), "k2");
    link.apply(&[set(key, "moved")]).unwrap();
    read(&link, key);
    cluster.move_slot(slot, 0, empty, || {
        reports.expect(key);
        assert_eq!(read(&link, key), Some(record("moved", None)));
    });
    reports.expect("lost");
    assert_eq!(reports.expect("back"), ["back"]);
    read(&link, key);
    cluster.nodes[empty].run("DEL k2");
    reports.expect(key);

    let names = |prefix| (0..1500).map(move |number| format!("{prefix}{number}"));
    let keys: Vec<_> = names("[a]*\\").chain(names("a\\")).collect();
    let changes: Vec<_> = keys.iter().map(|key| set(key, key)).collect();
    link.apply(&changes).unwrap();
    link.clear(0, b"[a]*\\").unwrap();
    let found = link.fetch(&Vec::from_iter(keys.iter().map(String::as_bytes)), None);
    let kept = names("a\\").map(|key| Some(record(&key, None)));
    assert_eq!(
        found.unwrap(),
        Vec::from_iter(vec![None; 1500].into_iter().chain(kept))
    );
}

#[test]
#[ignore = "needs redis-server"]
fn clearing_reaches_a_node_that_is_being_sent_its_first_slot() {
    let mut cluster = Cluster::start();
    let empty = cluster.add_node();
    let link = patient_link(cluster.client());
    link.apply(&[set("k2", "moved")]).unwrap();
    cluster.move_slot(cluster.nodes[0].ask("CLUSTER KEYSLOT k2"), 0, empty, || {
        assert_eq!(cluster.nodes[empty].ask::<u32>("DBSIZE"), 1);
        link.clear(0, b"k").unwrap();
        assert_eq!(cluster.nodes[empty].ask::<u32>("DBSIZE"), 0);
    });
}
