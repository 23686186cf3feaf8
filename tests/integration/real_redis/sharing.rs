//! What two caches with real Redis between them promise each other.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use larder::cache::{Cache, CacheBuilder, MessagePack};
use larder::prelude::*;

use super::deployments::Cluster;
use super::server::{PATIENCE, Server, eventually};
use super::traffic::cache;
use super::{MINUTE, fails, gives, must_not_load, patient_link, process};

fn two_caches(server: &Server) -> [Cache<u64>; 2] {
    [(); 2].map(|()| cache(patient_link(server.client())))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_thousand_callers_of_a_cold_key_cause_one_load() {
    let server = Server::start();
    let [first, second] = two_caches(&server);
    assert_eq!(first.get("cold"), Ok(None));
    let loads = Arc::new(AtomicUsize::new(0));
    let mut callers = tokio::task::JoinSet::new();
    for _ in 0..1000 {
        let (cache, loads) = (first.clone(), loads.clone());
        callers.spawn(async move {
            let load = || async {
                loads.fetch_add(1, SeqCst);
                while cache.stats().misses <= 1000 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                gives(7)()
            };
            cache.get_or_load_async("cold", load).await.unwrap()
        });
    }
    assert_eq!(callers.join_all().await, [Some(7); 1000]);
    assert_eq!(loads.load(SeqCst), 1);
    assert_eq!(second.get("cold"), Ok(Some(7)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_load_never_overwrites_what_another_process_did_meanwhile() {
    let server = Server::start();
    let [slow, other] = two_caches(&server);
    let races: [(&dyn Fn() -> larder::Result<()>, _); 3] = [
        (&|| other.invalidate(0), None),
        (&|| other.invalidate_all(), None),
        (&|| other.insert(2, &2), Some(2)),
    ];
    for (key, (interfere, expected)) in races.into_iter().enumerate() {
        let load = || interfere().map(|()| Some(1));
        slow.get_or_load(key, load).unwrap();
        assert_eq!(
            [slow.get(key), other.get(key)],
            [Ok(expected), Ok(expected)]
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_copy_ends_with_the_time_that_redis_gave_it() {
    let server = Server::start();
    cache(patient_link(server.client())).insert(1, &1).unwrap();
    let key: String = server.ask("RANDOMKEY");
    server.run(&format!("EXPIRE {key} 100"));

    let clock = ManualClock::new();
    let db = Keyspace::builder().clock(clock.clone()).build().unwrap();
    let builder = Cache::<u64>::builder(&db, "row").second_level(patient_link(server.client()));
    let reader = builder.build().unwrap();
    assert_eq!((reader.get(1), reader.get(1)), (Ok(Some(1)), Ok(Some(1))));
    assert_eq!(reader.stats().hits, 1);
    clock.advance(Duration::from_secs(101));
    reader.get(1).unwrap();
    assert_eq!(reader.stats().hits, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_batch_and_invalidating_all_span_a_cluster() {
    let cluster = Cluster::start();
    let [first, second] = [(); 2].map(|()| cache(patient_link(cluster.client())));
    let squares = |keys: Vec<u64>| Ok::<_, Infallible>(keys.into_iter().map(|n| (n, n * n)));
    let expected: Vec<_> = (0..600).map(|n| Some(n * n)).collect();
    for cache in [&first, &second] {
        assert_eq!(cache.get_or_load_many(0..600, squares).unwrap(), expected);
    }
    assert_eq!((first.stats().loads, second.stats().loads), (1, 0));

    first.invalidate_all().unwrap();
    for key in 0..600 {
        eventually("the copy is gone", || second.get(key) == Ok(None));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn two_versions_both_hit_and_hear_each_others_writes() {
    let server = Server::start();
    let [one, two, also_two] = [1, 2, 2].map(|number| process(&server, |it| it.version(number)).0);
    let writes: [&dyn Fn() -> larder::Result<()>; 4] = [
        &|| one.invalidate("k"),
        &|| two.invalidate("k"),
        &|| one.invalidate_all(),
        &|| two.invalidate_all(),
    ];
    for (round, write) in (0..).zip(writes) {
        for _ in 0..25 {
            assert_eq!(one.get_or_load("k", gives(round)), Ok(Some(round)));
            assert_eq!(
                two.get_or_load("k", gives(round + 10)),
                Ok(Some(round + 10))
            );
        }
        assert_eq!([one.stats().loads, two.stats().loads], [round + 1; 2]);
        assert_eq!(also_two.get("k"), Ok(Some(round + 10)));
        write().unwrap();
        for cache in [&one, &two, &also_two] {
            eventually("the copy is gone", || cache.get("k") == Ok(None));
        }
    }
    assert!(one.stats().hits >= 90 && two.stats().hits >= 90);

    one.insert("k", &1).unwrap();
    two.get_or_load("k", gives(2)).unwrap();
    one.insert("k", &3).unwrap();
    eventually("an insert reaches it", || two.get("k") == Ok(None));
    let overtaken = || one.invalidate("k").map(|()| Some(4));
    two.get_or_load("k", overtaken).unwrap();
    one.insert("k", &5).unwrap();
    assert_eq!([two.get("k"), also_two.get("k")], [Ok(None), Ok(None)]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_refresh_that_outlasts_the_old_value_is_stored_unless_invalidated() {
    let server = Server::start();
    let (here, _) = process(&server, |it| it.refresh_ahead(MINUTE));
    for (key, expected) in [("kept", Some(2)), ("invalidated", None)] {
        here.insert(key, &1).unwrap();
        server.run(&format!("PEXPIRE cache:3:row:{key} 1000"));
        let (refresher, _) = process(&server, |it| it.refresh_ahead(MINUTE));
        let slow = || {
            eventually("the old value has expired", || {
                process(&server, |it| it).0.get(key) == Ok(None)
            });
            if expected.is_none() {
                here.invalidate(key).unwrap();
            }
            gives(2)()
        };
        eventually("it is refreshed", || {
            refresher.get_or_load(key, slow) == Ok(Some(2))
        });
        assert_eq!(process(&server, |it| it).0.get(key), Ok(expected));
    }
}

/// Has `waiter` read the key while `loader` is loading it, and ends that load with `outcome`.
fn read_during_load(
    [loader, waiter]: &[Cache<u64>; 2],
    key: &str,
    outcome: fn() -> Result<Option<u64>, &'static str>,
) -> Option<u64> {
    thread::scope(|scope| {
        let (mut read, joined) = (None, waiter.stats().joined);
        let _ = loader.get_or_load(key, || {
            read = Some(scope.spawn(|| waiter.get_or_load(key, gives(2))));
            eventually("the other waits", || waiter.stats().joined > joined);
            outcome()
        });
        read.unwrap().join().unwrap().unwrap()
    })
}

#[test]
#[ignore = "needs redis-server"]
fn a_process_waits_for_anothers_load_and_takes_over_one_that_fails() {
    let server = Server::start();
    let patient = |it: CacheBuilder<u64>| it.lease_wait(MINUTE / 2).serve_stale(MINUTE);
    let caches = [(); 2].map(|()| process(&server, patient).0);
    for (key, outcome, expected) in [("a", (|| Ok(Some(1))) as fn() -> _, 1), ("b", fails, 2)] {
        assert_eq!(read_during_load(&caches, key, outcome), Some(expected));
        // The same goes for a value that has turned stale.
        server.run(&format!("PEXPIRE cache:3:row:{key} 59000"));
        for cache in &caches {
            eventually("it is stale", || cache.get(key) == Ok(None));
        }
        assert_eq!(read_during_load(&caches, key, outcome), Some(expected));
    }
    assert_eq!(caches[1].stats().loads, 2);
}

#[test]
#[ignore = "needs redis-server"]
fn the_wait_for_a_load_that_hangs_is_bounded() {
    let server = Server::start();
    let (hung, _) = process(&server, |it| it.lease_wait(PATIENCE));
    let (other, _) = process(&server, |it| it.lease_wait(Duration::from_millis(50)));
    let hangs = || other.get_or_load("k", gives(2)).map(|_| Some(1));
    hung.get_or_load("k", hangs).unwrap();
    assert_eq!((other.stats().joined, other.stats().loads), (1, 1));
    assert_eq!([hung.get("k"), other.get("k")], [Ok(Some(2)), Ok(Some(2))]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_copy_ends_with_the_local_ttl_and_the_shared_value_goes_on() {
    let server = Server::start();
    let (cache, clock) = process(&server, |it| it.local_ttl(MINUTE).refresh_ahead(2 * MINUTE));
    cache.get_or_load("k", gives(1)).unwrap();
    for (minutes, counts) in [(0, (1, 0)), (1, (1, 1)), (0, (2, 1)), (1, (2, 2))] {
        clock.advance(minutes * MINUTE);
        assert_eq!(cache.get_or_load("k", must_not_load), Ok(Some(1)));
        assert_eq!((cache.stats().hits, cache.stats().remote_hits), counts);
    }
    assert!(server.ask::<u32>("TTL cache:3:row:k") > 3000);
}

#[test]
#[ignore = "needs redis-server"]
fn a_tag_reaches_the_values_absences_and_loads_of_another_process() {
    let server = Server::start();
    let tagged = |it: CacheBuilder<u64>| it.key_type::<(u32, u32)>().tags(|(tenant, _)| [tenant]);
    let [here, there] = [(); 2].map(|()| process(&server, tagged).0);
    (0..50).for_each(|id| here.insert((1, id), &1).unwrap());
    here.insert((2, 0), &1).unwrap();
    (there.get_or_load((1, 50), || Ok::<_, Infallible>(None))).unwrap();
    assert_eq!(there.get((1, 0)), Ok(Some(1)));

    let overtaken = || {
        let keys = server.ask::<u32>("DBSIZE");
        here.invalidate_tag(1)?;
        assert_eq!(
            server.ask::<u32>("DBSIZE"),
            keys - 1,
            "one key stands for all"
        );
        Ok::<_, larder::Error>(Some(1))
    };
    there.get_or_load((1, 51), overtaken).unwrap();
    assert_eq!(here.get((1, 51)), Ok(None));
    eventually("it is reported", || there.get((1, 0)) == Ok(None));
    for id in [0, 1, 50, 51] {
        assert_eq!(there.get_or_load((1, id), gives(2)), Ok(Some(2)));
        assert_eq!(here.get_or_load((1, id), must_not_load), Ok(Some(2)));
    }
    assert_eq!(there.get((2, 0)), Ok(Some(1)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_live_value_is_decoded_once_for_each_copy() {
    static DECODED: AtomicUsize = AtomicUsize::new(0);

    #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
    #[serde(from = "u64", into = "u64")]
    struct Counted(u64);

    impl From<u64> for Counted {
        fn from(number: u64) -> Self {
            DECODED.fetch_add(1, SeqCst);
            Self(number)
        }
    }

    impl From<Counted> for u64 {
        fn from(counted: Counted) -> Self {
            counted.0
        }
    }

    let server = Server::start();
    let encoded = cache(patient_link(server.client()));
    let builder = Cache::live(&Keyspace::new(), "row").codec(MessagePack);
    let live = builder
        .second_level(patient_link(server.client()))
        .build()
        .unwrap();
    for version in 1..=2 {
        encoded.insert("k", &version).unwrap();
        eventually("it shows", || live.get("k") == Ok(Some(Counted(version))));
        (0..10).for_each(|_| assert_eq!(live.get("k"), Ok(Some(Counted(version)))));
        assert_eq!(DECODED.load(SeqCst) as u64, version);
    }
    live.insert("k", &Counted(3)).unwrap();
    eventually("its write shows", || encoded.get("k") == Ok(Some(3)));
}
